"""What the daemon did with live mail in a period, and what people then said of it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, get_args

from nbfilter.model import Model
from nbfilter.store.log.reader import DAY, HOUR, Brief, MessageLog
from nbfilter.values import ADMINISTRATOR, LABELS, Label, Selection, SetAside, Verdict

CASES_NAMED = 8
"""Of each kind, the latest."""
# Rows stay a little past their time, which must not make 31 days of 30.
_SLACK_DAYS = 0.1

Labels = Mapping[str, Label]
"""By user."""


class Corrections(NamedTuple):
    counts: dict[Label, int]
    latest: dict[Label, list[Brief]]


class Trial(NamedTuple):
    """Mail that came through a listener on trial, by which filters called it spam."""

    messages: int
    both: int
    only_nbfilter: int
    only_other: int
    other_verdicts: int
    """How many had another filter's verdict. Some filters write theirs only on spam."""
    latest: Mapping[str, Sequence[Brief]]
    """For `only_nbfilter` and `only_other`."""


class Survey(NamedTuple):
    """Of the incoming mail that the log holds."""

    verdicts: dict[Verdict, int]
    refused: int
    unjudged: int
    """Nobody has voted on it, not even by reading or keeping it."""
    unjudged_tagged: int
    trial: Trial | None


class Live(NamedTuple):
    days: int
    traffic: Mapping[Verdict, int]
    corrections: Mapping[Label, int]
    """Distinct messages, by the label that they were marked with: a lower bound on errors."""
    held_back: Sequence[SetAside] = ()
    mistakes: Mapping[Label, Sequence[Brief]] = MappingProxyType({})
    """The latest of the corrections."""
    survey: Survey | None = None
    """None where the log holds no mail of the period."""
    left_alone: int = 0
    on_trial: int = 0
    """How much of `traffic` was outgoing, and how much came through a listener on trial."""
    doubted: Mapping[Label, int] = MappingProxyType({})
    """How many of the corrections a guard holds back. No advice may rest on those."""

    @property
    def set_aside(self) -> list[str]:
        return sorted({one.user for one in self.held_back})

    @property
    def messages(self) -> int:
        return sum(self.traffic.values()) - self.left_alone

    @property
    def tagged(self) -> int:
        return self.traffic["spam"]

    def as_json(self) -> dict[str, Any]:
        survey = self.survey
        trial = survey and survey.trial
        compared = trial and trial._asdict() | {"latest": _ids(trial.latest)}
        figures = {"messages": self.messages, "tagged": self.tagged}
        figures |= {k: v for k, v in survey._asdict().items() if k != "verdicts"} if survey else {}
        return {
            "days": self.days,
            "traffic": self.traffic,
            "corrections": self.corrections,
            "set_aside": self.set_aside,
            "mistakes": _ids(self.mistakes),
            "log": survey and figures | {"trial": compared},
        }


def live_figures(model: Model, log: MessageLog, days: int, now: float) -> Live:
    since, oldest = now - days * DAY, log.oldest_time()
    # The figures are the log's, so the period cannot reach back to mail that it does not hold.
    if oldest and since < oldest and any(model.records.traffic(since, oldest - HOUR).values()):
        since, days = oldest, max(math.ceil((now - oldest) / DAY - _SLACK_DAYS), 1)
    traffic = model.records.traffic(since, now)
    survey = _survey(log.briefs(since), model.opinions.labels(since, marks_only=False))
    if survey:  # The model's own counts lag behind, and take in outgoing mail.
        traffic = survey.verdicts
    found, heeded = (
        corrections(model, log, since, only) if survey else _marks(model, since, only)
        for only in (False, True)
    )
    return Live(
        days,
        {verdict: traffic.get(verdict, 0) for verdict in get_args(Verdict)},
        found.counts,
        model.status().held_back,
        found.latest,
        survey,
        on_trial=survey.trial.messages if survey and survey.trial else 0,
        doubted={label: found.counts[label] - heeded.counts[label] for label in LABELS},
    )


def corrections(
    model: Model, log: MessageLog, since: float, heeded_only: bool = False
) -> Corrections:
    """Marks against the verdict of mail that the daemon judged since then.

    So the old mail that a first `sync` finds in Junk is none, nor is a mark that agrees.
    """
    labels = model.opinions.labels(since, marks_only=True, heeded_only=heeded_only)
    copies: dict[int, list[Brief]] = {}
    for brief in log.briefs_of(labels):
        if brief.time >= since:
            copies.setdefault(brief.header_digest, []).append(brief)
    wrong: dict[Label, list[Brief]] = {label: [] for label in LABELS}
    for digest, briefs in copies.items():
        for label, brief in _contradicted(model, briefs, labels[digest]).items():
            wrong[label].append(brief)
    return Corrections(
        {label: len(briefs) for label, briefs in wrong.items()},
        {label: _latest(briefs) for label, briefs in wrong.items()},
    )


def _contradicted(model: Model, copies: list[Brief], by_user: Labels) -> dict[Label, Brief]:
    """By the label that it should have had, a copy of this one message whose verdict was wrong."""
    found: dict[Label, Brief] = {}
    is_split = len({copy.verdict == "spam" for copy in copies}) > 1
    for copy in copies:
        said: Iterable[Label | None] = by_user.values()
        if ADMINISTRATOR in by_user:
            said = [by_user[ADMINISTRATOR]]
        elif is_split:  # Otherwise it is no matter that a user's name can differ from the address.
            decider = model.decider()
            users = map(decider.user, copy.recipients.split("\n"))
            said = [by_user.get(name) for one in users for name in (one, *decider.mailboxes(one))]
        if (opposite := LABELS[copy.verdict != "spam"]) in said:
            found.setdefault(opposite, copy)
    return found


def _marks(model: Model, since: float, heeded_only: bool) -> Corrections:
    """Without a log the verdicts are not known, so every mark counts but those that sync found."""
    marks = model.history(Selection(kind="mark", since=since))
    marked = {
        (mark.label, mark.key)
        for mark in marks
        if mark.source != "sync" and not (heeded_only and mark.held_back)
    }
    counts = Counter(label for label, _ in marked)
    return Corrections({label: counts[label] for label in LABELS}, {})


def _survey(briefs: Iterable[Brief], voted_on: Mapping[int, Labels]) -> Survey | None:
    count: Counter[str] = Counter()
    disagreed: dict[str, list[Brief]] = {"only_nbfilter": [], "only_other": []}
    for brief in briefs:
        ours, theirs = brief.verdict == "spam", brief.other_verdict == "spam"
        unjudged = brief.header_digest not in voted_on
        count[brief.verdict] += 1
        count["refused"] += brief.disposition == "rejected"
        count["unjudged"] += unjudged
        count["unjudged_tagged"] += unjudged and ours
        if brief.action == "note":
            count["trial"] += 1
            count["other_verdicts"] += brief.other_verdict is not None
            count["both"] += ours and theirs
            if ours != theirs:
                side = "only_nbfilter" if ours else "only_other"
                count[side] += 1
                disagreed[side] = [brief, *disagreed[side][: CASES_NAMED - 1]]
    if not count:
        return None
    sides = count["both"], count["only_nbfilter"], count["only_other"]
    trial = Trial(count["trial"], *sides, count["other_verdicts"], disagreed)
    verdicts = {verdict: count[verdict] for verdict in get_args(Verdict)}
    unseen = count["unjudged"], count["unjudged_tagged"]
    return Survey(verdicts, count["refused"], *unseen, trial if trial.messages else None)


def _latest(briefs: list[Brief]) -> list[Brief]:
    """Those that were refused come first, as they matter most."""
    briefs.sort(key=lambda brief: (brief.disposition != "rejected", -brief.time))
    return briefs[:CASES_NAMED]


def _ids(briefs: Mapping[Any, Sequence[Brief]]) -> dict[str, list[str]]:
    return {name: [brief.id for brief in some] for name, some in briefs.items()}
