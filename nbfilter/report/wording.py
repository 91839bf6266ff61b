"""Figures put into words, once for both the text and the page."""

from collections.abc import Sequence
from typing import NamedTuple

from nbfilter.report.evaluation import Evaluation
from nbfilter.report.live import Live, Survey, Trial
from nbfilter.report.measures import ENOUGH, Advice, Rate, Run, Scores, day
from nbfilter.store.log.reader import Brief

STATES = {
    "good": "All is well",
    "warning": "Worth a look",
    "bad": "Action needed",
    "unknown": "No answer yet",
}
NOT_MEASURED = "not measured"
TOO_FEW = "too few to tell"


class Figure(NamedTuple):
    value: str
    counts: str = ""
    interval: str = ""


class Measure(NamedTuple):
    name: str
    meaning: str
    model: Figure
    baseline: Figure


def percent(fraction: float) -> str:
    """With enough decimals that nothing is rounded to 0% or 100%."""
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    gap = min(fraction, 1 - fraction)
    decimals = next((places for places in range(1, 6) if gap >= 10 ** -(places + 1)), 6)
    return f"{fraction:.{decimals}%}"


def target(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def messages(number: int) -> str:
    return count(number, "message")


def share(rate: Rate) -> str:
    return f"{rate.hits:,} of {rate.trials:,}"


def figure(rate: Rate, small: bool | None = None) -> Figure:
    """`small` is whether the sample is too small; by default the rate's own trials decide."""
    if rate.value is None:
        return Figure(NOT_MEASURED)
    if rate.value in (0, 1) and (rate.trials < ENOUGH if small is None else small):
        return Figure(TOO_FEW, share(rate))
    # Fewer than a hundred messages cannot bear out "0%" or "100%".
    words: dict[float, str] = {0: "none", 1: "all"} if rate.trials < 100 else {}
    value = words.get(rate.value) or percent(rate.value)
    return Figure(value, share(rate), " to ".join(map(percent, rate.interval)))


def rows(evaluation: Evaluation) -> dict[str, Measure]:
    beta = evaluation.settings.beta
    names = {
        "recall": ("Recall", "spam that was tagged"),
        "precision": ("Precision", "tagged mail that was spam"),
        "false_positive_rate": ("False-positive rate", "good mail that was tagged"),
        "accuracy": ("Accuracy", "all mail that was treated rightly"),
        "f1": ("F1", "precision and recall, weighed alike"),
        "f_beta": (f"F-beta ({beta:g})", f"with recall weighed {beta:g} times precision"),
        "ranking": ("(1-ROCA)%", "pairs ranked the wrong way; lower is better"),
    }
    model = _figures(evaluation.scored.scores, beta, evaluation.too_small)
    baseline = _figures(evaluation.scored.baseline, beta, evaluation.too_small)
    return {key: Measure(*words, model[key], baseline[key]) for key, words in names.items()}


def _figures(scores: Scores, beta: float, small: bool) -> dict[str, Figure]:
    def number(value: float | None, most: float) -> Figure:
        if value is None:
            return Figure(NOT_MEASURED)
        if small and value in (0, most):
            return Figure(TOO_FEW)
        return Figure(f"{value:.{4 if value <= 1 else 2}f}")

    confusion = scores.confusion()
    of_both_classes = ("precision", "accuracy")
    return {
        name: figure(rate, small if name in of_both_classes else None)
        for name, rate in confusion.rates.items()
    } | {
        "f1": number(confusion.f_beta(), 1),
        "f_beta": number(confusion.f_beta(beta), 1),
        "ranking": number(scores.one_minus_roca_percent(), 100),
    }


def matrix(evaluation: Evaluation) -> dict[str, tuple[int, int]]:
    """For each verdict, the ham and the spam that got it."""
    c = evaluation.confusion
    unscored = c.unscored_ham, c.unscored_spam
    return {
        "ham": (c.tn - c.unsure_ham - c.unscored_ham, c.fn - c.unsure_spam - c.unscored_spam),
        "unsure": (c.unsure_ham, c.unsure_spam),
        "spam": (c.fp, c.tp),
    } | ({"unscored": unscored} if any(unscored) else {})


def sample(evaluation: Evaluation) -> str:
    scored, confusion = evaluation.scored, evaluation.confusion
    relabelled = (
        f" ({scored.contradictions:,} with the other label)" if scored.contradictions else ""
    )
    return (
        f"{scored.method} Measured: {confusion.ham:,} ham and {confusion.spam:,} spam. "
        f"Left out: {scored.overlap:,} already learned and {count(scored.repeats, 'repeat')}"
        f"{relabelled}."
    )


def counsel(advice: Advice) -> str:
    """What a threshold should be, or why the sample cannot tell."""
    ham = advice.current.false_positive_rate.trials
    if not (advised := advice.advised):
        return (
            f"The sample is too small to tell: it takes {advice.ham_to_estimate:,} good messages "
            f"to estimate this threshold, and it has {ham:,}."
        )
    text = (
        f"At {advised.threshold:.1f} points it would {advice.name} "
        f"{share(advised.false_positive_rate)} good messages"
    )
    if spam := advised.recall.trials:
        change = advised.recall.hits - advice.current.recall.hits
        cost = (
            f"{abs(change):,} {'more' if change > 0 else 'fewer'} than" if change else "the same as"
        )
        text += f" and {advised.recall.hits:,} of {spam:,} spam, {cost} now"
    if advice.confirmed:
        return f"{text}. That meets the target with 95% confidence."
    return (
        f"{text}. This is an estimate: confirming it takes {advice.ham_to_confirm:,} good messages."
    )


def changes(now: Run, previous: Run) -> dict[str, int]:
    """For each rate: 1 if better, -1 if worse, and 0 where the intervals overlap."""
    found = {}
    for name, better in (("recall", 1), ("false_positive_rate", -1)):
        low, high = now.confusion.rates[name].interval
        old_low, old_high = previous.confusion.rates[name].interval
        found[name] = better * ((low > old_high) - (high < old_low))
    return found


def comparison(evaluation: Evaluation) -> list[str]:
    if not (previous := evaluation.previous):
        return []
    named = rows(evaluation)
    verdicts = {1: "better", 0: "no clear change", -1: "worse"}
    return [
        f"{named[name].name}: {figure(previous.confusion.rates[name]).value} on "
        f"{day(previous.timestamp_seconds)}, now {named[name].model.value} ({verdicts[change]})."
        for name, change in changes(evaluation.as_run(), previous).items()
    ]


def period(live: Live) -> str:
    return "the last day" if live.days == 1 else f"the last {count(live.days, 'day')}"


def live_mail(live: Live, knows_corrections: bool = True) -> str:
    tagged, on_trial = live.tagged, live.on_trial
    if messages := live.messages:
        did = "tagged" if not on_trial else "tagged, or on trial would have tagged,"
        did = "would have tagged" if on_trial == messages else did
        text = f"In {period(live)} it {did} {tagged:,} of {count(messages, 'live message')}."
    else:
        text = f"In {period(live)} the daemon judged no mail."
    if not any(live.corrections.values()):
        # The marks of users who are set aside are not counted, yet they were made.
        is_known = messages and knows_corrections and not live.held_back
        return text + " Nobody corrected it." * bool(is_known)
    return (
        f"{text} People corrected {count(live.corrections['spam'], 'message')} to spam and "
        f"{live.corrections['ham']:,} to good."
    )


LOWER_BOUND = "Corrections are a lower bound on errors, as users do not mark every one."


def unjudged(survey: Survey, messages: int) -> str:
    return (
        f"Nobody has judged {survey.unjudged:,} of the {count(messages, 'message')} in the "
        f"log, and {survey.unjudged_tagged:,} of those got the verdict spam."
    )


def trial(compared: Trial) -> str:
    text = f"Of {count(compared.messages, 'message')} in the trial, "
    if not compared.other_verdicts:
        return (
            f"{text}none had another filter's verdict. To compare the two, nbfilter must come "
            "after the old filter."
        )
    return (
        f"{text}both filters called {compared.both:,} spam. Only nbfilter did so for "
        f"{compared.only_nbfilter:,}, and only the old filter for {compared.only_other:,}."
    )


def cases(live: Live) -> dict[str, Sequence[Brief]]:
    """The live messages that are worth a look, under their headings."""
    found = {
        "Tagged, and then marked as good": live.mistakes.get("ham"),
        "Missed, and then marked as spam": live.mistakes.get("spam"),
    }
    if live.survey and (compared := live.survey.trial) and compared.other_verdicts:
        found["Spam only to nbfilter"] = compared.latest["only_nbfilter"]
        found["Spam only to the old filter"] = compared.latest["only_other"]
    return {heading: briefs for heading, briefs in found.items() if briefs}
