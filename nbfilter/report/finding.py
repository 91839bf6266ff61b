"""The plain answer to "is it working, and what should I do?", and the report as text."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from nbfilter.bayes.leftovers import HEADLINE, describe_telltales
from nbfilter.learn.audit import describe_set_aside
from nbfilter.report import wording
from nbfilter.report.evaluation import Evaluation
from nbfilter.report.live import Live
from nbfilter.report.measures import ENOUGH, Advice, cut, day
from nbfilter.report.settings import ReportSettings
from nbfilter.report.wording import changes, count, live_mail, percent, share, target
from nbfilter.values import LABELS, printable

State = Literal["bad", "unknown", "warning", "good"]

LOW_RECALL = 0.8
WORTHWHILE_GAIN = 0.02
# Of live mail. Users mark only some errors, so a small share already means many more.
SEVERAL, MANY, SHARE_MISSED = 3, 10, 0.05
SOME_WOULD_BE_SPAM = 100

_TEXT_WIDTH = 88


class Point(NamedTuple):
    state: State
    headline: str
    action: str


NO_LIVE_MAIL = Point(
    "unknown",
    "The daemon has judged no mail",
    "So nothing shows how it does with live mail. `nbfilter doctor` checks the way to it.",
)


class Finding(NamedTuple):
    state: State
    headline: str
    evidence: str
    actions: list[str]


def finding(evaluation: Evaluation, discreet: bool = False) -> Finding:
    """The gravest point gives the headline, and each its action. `discreet` quotes no mail."""
    points = list(_obstacles(evaluation)) or [
        *_faults(evaluation, discreet),
        *_gaps(evaluation),
        *_warnings(evaluation),
    ]
    if live := evaluation.live:
        # What befell live mail weighs more than what a sample foretells.
        points = [*live_points(live, evaluation.settings), *points]
        points.sort(key=lambda point: point.state != "bad")
        if live.held_back:
            action = " ".join(f"{s[0].upper()}{s[1:]}." for s in describe_set_aside(live.held_back))
            points.append(Point("warning", "Some users' votes are set aside", action))
        if not (live.survey or any(live.traffic.values())):
            points.append(NO_LIVE_MAIL)
    first, *others = points or [
        Point("good", "The filter is working", _when_all_is_well(evaluation))
    ]
    actions = [first.action, *(f"{point.headline}. {point.action}" for point in others)]
    return Finding(first.state, first.headline, _evidence(evaluation), actions)


def live_points(live: Live, settings: ReportSettings) -> Iterator[Point]:
    """The gravest first."""
    tagged, messages = live.tagged, live.messages
    rescued, missed = (live.corrections[one] - live.doubted.get(one, 0) for one in LABELS)
    why = "see why with `nbfilter explain --id ID`"
    if refused := [one.id for one in live.mistakes.get("ham", ()) if one.disposition == "rejected"]:
        yield Point(
            "bad",
            "Good mail was refused",
            f"Ask the sender to send it again, and {why}: {', '.join(refused)}."
            + " If the model decided, raise `reject` in `[thresholds]`." * bool(rescued),
        )
    allowance = settings.tag_fpr * (messages - tagged + rescued)
    if rescued >= 2 and rescued > allowance:
        yield Point(
            "bad" if rescued >= MANY and rescued > 5 * allowance else "warning",
            "People keep rescuing good mail",
            f"They marked {count(rescued, 'tagged message')} as good; {why}. Allow senders who "
            "must always get through, or raise `tag` in `[thresholds]`.",
        )
    if missed >= SEVERAL and missed > SHARE_MISSED * (tagged + missed):
        yield Point(
            "bad" if missed >= MANY and missed > tagged else "warning",
            "People keep marking spam that it missed",
            f"They marked {count(missed, 'message')} as spam, and it tagged {tagged:,}; {why}. "
            "Their marks teach it. If that is not enough, train it on recent spam.",
        )
    if (doubted := live.doubted.get("ham", 0)) >= 2:
        yield Point(
            "warning",
            "People rescue mail that other people's mail shows to be spam",
            f"So {count(doubted, 'rescue')} hold for their users only. See them with `nbfilter "
            "history --kind mark --label ham --held-back`. If that mail is good, mark it yourself.",
        )
    if unscored := live.traffic["unscored"]:
        yield Point(
            "warning",
            "Some mail passed without a score",
            f"{count(unscored, 'message')} passed unscored. That is expected of mail that came "
            "before the model had learned enough. `nbfilter log --verdict unscored` gives the "
            "reason of each; if it is `error`, run `nbfilter doctor`.",
        )
    elif messages >= SOME_WOULD_BE_SPAM and not tagged:
        yield Point(
            "warning",
            "No live mail was tagged",
            "Unless another filter stops all spam before it, live spam differs from what it has "
            "learned. Let `nbfilter sync` learn from users' Junk folders.",
        )


def _evidence(evaluation: Evaluation) -> str:
    confusion = evaluation.confusion
    parts = [f"{share(confusion.recall)} spam"] if confusion.spam else []
    parts += [f"{share(confusion.false_positive_rate)} good messages"] if confusion.ham else []
    lead = f"{live_mail(evaluation.live)} In a sample, " if evaluation.live else ""
    text = f"it tagged {' and '.join(parts)}." if parts else "no message was measured."
    text = lead + text if lead else text.capitalize()
    if unscored := confusion.unscored_ham + confusion.unscored_spam:
        text += f" It passed {count(unscored, 'message')} unscored, for lack of training."
    if confusion.ham >= ENOUGH and evaluation.measured:
        most = percent(confusion.false_positive_rate.interval[1])
        text += f" On mail like this, expect it to tag at most {most} of good mail."
    return text


def _obstacles(evaluation: Evaluation) -> Iterator[Point]:
    """What makes every figure meaningless."""
    scored = evaluation.scored
    if scored.not_ready_reason:
        yield Point(
            "unknown", "Too little training to measure", f"So far {scored.not_ready_reason}."
        )
    elif not evaluation.measured:
        yield Point(
            "unknown",
            "There is nothing to measure",
            "The model has learned all of this mail. Use other mail, or `evaluate --replay all`."
            if scored.overlap
            else "The sample holds no mail: check its path.",
        )


def _faults(evaluation: Evaluation, discreet: bool) -> Iterator[Point]:
    if telltales := evaluation.scored.telltales:
        how = "`nbfilter status` says why" if discreet else printable(describe_telltales(telltales))
        action = f"Do not rely on these figures: {how}."
        yield Point("bad", HEADLINE.capitalize(), action)
    if evaluation.reject.exceeded:
        yield Point(
            "bad", "The filter could reject good mail", _check(evaluation.reject, evaluation)
        )
    if evaluation.tag.exceeded:
        yield Point("bad", "The filter tags too much good mail", _check(evaluation.tag, evaluation))
    for name, value, least in evaluation.shortfalls:
        if value is not None:
            yield Point(
                "bad",
                f"{name.capitalize()} is under your minimum",
                f"Train on more mail like the worst mistakes: {name} is {percent(value)}, "
                f"and the minimum {target(least)}.",
            )


def _check(advice: Advice, evaluation: Evaluation) -> str:
    text = (
        f"Check the worst mistakes: {share(advice.current.false_positive_rate)} good messages "
        f"reached the {advice.name} threshold, and the target is {target(advice.target)}. If the "
        "label is right, train on more mail of that kind"
    )
    if not (advice.exceeded and advice.advised):
        return f"{text}."
    higher = advice.advised.threshold
    past_reject = advice.name == "tag" and higher > evaluation.thresholds.reject
    return (
        f"{text}, or raise `{advice.name}` in `[thresholds]` to {higher:.1f}"
        f"{' (with `reject` no lower)' if past_reject else ''}, at a cost of "
        f"{advice.current.recall.hits - advice.advised.recall.hits:,} spam in this sample."
    )


def _gaps(evaluation: Evaluation) -> Iterator[Point]:
    confusion = evaluation.confusion
    for name, number, unknown in (
        ("ham", confusion.ham, "how often good mail is tagged"),
        ("spam", confusion.spam, "how much spam is caught"),
    ):
        if number < ENOUGH:
            yield Point(
                "unknown",
                f"The sample holds too little {name}" if number else f"The sample holds no {name}",
                f"Add {name} that the model has not learned: with {number or 'none'} in the "
                f"sample, it cannot tell {unknown}. It takes {ENOUGH} at least; hundreds are best.",
            )


def _warnings(evaluation: Evaluation) -> Iterator[Point]:
    confusion, previous = evaluation.confusion, evaluation.previous
    reject = evaluation.reject
    if (reject.current.false_positive_rate.value or 0) > reject.target and not reject.exceeded:
        yield Point("warning", "Good mail reached the reject threshold", _check(reject, evaluation))
    if previous and -1 in changes(evaluation.as_run(), previous).values():
        yield Point(
            "warning",
            "The filter does worse than last time",
            f"See what it has learned since {day(previous.timestamp_seconds)} with "
            "`nbfilter history`; `nbfilter undo` takes bad votes back.",
        )
    scored_spam = confusion.spam - confusion.unscored_spam
    if scored_spam >= ENOUGH and confusion.tp < LOW_RECALL * scored_spam:
        yield Point(
            "warning",
            "The filter misses much spam",
            "Teach it more recent spam with `nbfilter train --spam`, or from users' Junk folders "
            f"with `nbfilter sync`.{_room_to_lower(evaluation)}",
        )
    if evaluation.scored.stale_since:
        yield Point(
            "warning",
            "The sample is getting old",
            f"The newest good mail in it is of {day(evaluation.scored.stale_since)}. To measure "
            "today's mail, train on newer mail or set `folder` in `[report]`.",
        )


def _when_all_is_well(evaluation: Evaluation) -> str:
    if (evaluation.confusion.false_positive_rate.value or 0) > evaluation.tag.target:
        text = f"{_check(evaluation.tag, evaluation)} So few errors may be chance."
    else:
        text = f"Nothing needs to change.{_room_to_lower(evaluation)}"
    if not evaluation.tag.advised:
        text += (
            f" To confirm that it tags at most {target(evaluation.tag.target)} of good mail, "
            f"evaluate on {evaluation.tag.ham_to_confirm:,} good messages or more."
        )
    return text


def _room_to_lower(evaluation: Evaluation) -> str:
    """A lower threshold is proposed only on evidence that good mail stays safe."""
    tag = evaluation.tag
    if not (tag.advised and tag.confirmed):
        return ""
    threshold = max(tag.advised.threshold, evaluation.thresholds.unsure)
    lower = cut(threshold, *evaluation.scored.scores.points.values())
    gain = lower.recall.hits - tag.current.recall.hits
    if gain <= WORTHWHILE_GAIN * lower.recall.trials:
        return ""
    return (
        f" Lowering `tag` in `[thresholds]` to {lower.threshold:.1f} would catch {gain:,} more "
        "spam and stay within the target for good mail."
    )


def summary(evaluation: Evaluation, discreet: bool = False) -> str:
    """The whole evaluation, for a terminal or the body of a mail.

    `discreet` leaves out the names of files, and words that most of a class has in common.
    """
    return "\n\n".join("\n".join(section) for section in _sections(evaluation, discreet))


def _sections(evaluation: Evaluation, discreet: bool) -> Iterator[list[str]]:
    found = finding(evaluation, discreet)
    yield [_wrap(f"{found.headline}. {found.evidence}"), *map(_item, found.actions)]
    if evaluation.live:
        yield list(_live_section(evaluation.live))
    yield [_wrap(wording.sample(evaluation))]
    if evaluation.measured:
        yield from _measures(evaluation, discreet)
    if compared := wording.comparison(evaluation):
        yield ["Since the last report:", *map(_item, compared)]


def _live_section(live: Live) -> Iterator[str]:
    traffic = ", ".join(f"{number:,} {verdict}" for verdict, number in live.traffic.items())
    yield f"Live mail in {wording.period(live)}:"
    yield _item(f"Verdicts: {traffic}.")
    yield _item(wording.LOWER_BOUND)
    if live.survey:
        yield _item(wording.unjudged(live.survey, live.messages))
        if live.survey.trial:
            yield _item(wording.trial(live.survey.trial))
    for heading, briefs in (cases := wording.cases(live)).items():
        yield _item(f"{heading}: {', '.join(brief.id for brief in briefs)}.")
    if cases:
        yield _item("`nbfilter explain --id ID` says why.")


def _measures(evaluation: Evaluation, discreet: bool) -> Iterator[list[str]]:
    matrix = wording.matrix(evaluation)
    ham, spam = ([f"{number:,}" for number in row] for row in zip(*matrix.values(), strict=True))
    yield _table([["Verdict", *matrix], ["True ham", *ham], ["True spam", *spam]])
    yield _table(
        [["", "Model", "Messages", "95% interval", "Textbook"]]
        + [[row.name, *row.model, row.baseline.value] for row in wording.rows(evaluation).values()]
    )
    yield ["Thresholds:"] + [
        _item(
            f"{advice.name.capitalize()}, now {advice.current.threshold:.1f}, for at most "
            f"{wording.target(advice.target)} of good mail. {wording.counsel(advice)}"
        )
        for advice in (evaluation.tag, evaluation.reject)
    ]
    worst = [
        f"  {label:4} judged {m.result.verdict:6} {m.result.score:6.1f}  "
        f"{printable(m.name(discreet))}"
        for label, mistakes in evaluation.scored.mistakes.items()
        for m in mistakes[:3]
    ]
    if worst:
        yield ["Worst mistakes:", *worst]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "   ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]


def _wrap(text: str, lead: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _TEXT_WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _item(text: str) -> str:
    return _wrap(text, "  - ")
