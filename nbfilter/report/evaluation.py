"""Putting labelled mail before a model, and working out the figures from its answers."""

import pickle
import time
from bisect import insort
from collections.abc import Iterable, Iterator
from itertools import chain, tee
from typing import Any, Literal, NamedTuple, Self

from nbfilter.batches import SpillFile
from nbfilter.bayes.fingerprint import header_digest
from nbfilter.mail.unwrapping import read_original
from nbfilter.mailboxes.files import Message
from nbfilter.model import Model
from nbfilter.report.live import Live
from nbfilter.report.measures import ENOUGH, Advice, Cut, Run, Scores, advise, day
from nbfilter.report.settings import ReportSettings
from nbfilter.settings import Thresholds
from nbfilter.store.log.reader import MessageLog
from nbfilter.values import (
    LABELS,
    Assessment,
    Clue,
    Excerpt,
    Label,
    Mail,
    Result,
    Selection,
    Vote,
)

Replay = Literal["all", "errors"]

MISTAKES_KEPT = 8
"""Of each class."""
CLUES_KEPT = 8
# A replay fits whenever its lessons have grown by this factor, so its time grows as they do.
REPLAY_GROWTH = 1.05

# Of each class in the ledger, the share that is held out.
_NEWEST = 0.2
# The work is that of learning the sample, so a large ledger gives only about so many lessons.
MOST_LESSONS = 15_000
# A rare class keeps more than its share, or there would be too little of it to learn and measure.
LEAST_OF_A_CLASS = 1_000
STALE_SECONDS = 60 * 86_400

_TOO_FEW = (
    "it has learned too little mail to spare a sample; run `nbfilter sync` or `nbfilter train`"
)


class Specimen(NamedTuple):
    """A message that may be reduced to its excerpt."""

    source: str
    raw: Mail


Labelled = Iterable[tuple[Label, Message | Specimen]]


class Pupil:
    """The model of a replay, which is fitted only now and then."""

    def __init__(self, model: Model) -> None:
        self._model, self._learned, self._fitted = model, 0, 0

    def teach(self, votes: list[Vote]) -> None:
        self._model.teach(votes, fit=False)
        self._learned += len(votes)
        if self._learned > REPLAY_GROWTH * self._fitted:
            self._model.fit()
            self._fitted = self._learned


class _Dated(NamedTuple):
    date: float
    place: int
    label: Label


class Holdout:
    """Splits mail by date. It reads the mail once, and its excerpts wait in a temporary file.

    Undated mail is the oldest; on equal dates the order given decides.
    """

    def __init__(self, mail: Labelled, fraction: float) -> None:
        self._file = SpillFile()
        try:
            dated = [self._put(label, Specimen(*message)) for label, message in mail]
        except BaseException:
            self._file.close()
            raise
        self._newest: list[_Dated] = []
        for label in LABELS:
            of_class = sorted(one for one in dated if one.label == label)
            self._newest += of_class[len(of_class) - round(fraction * len(of_class)) :]
        self._newest.sort()
        held_out = set(self._newest)
        self._older = [one for one in dated if one not in held_out]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def last_date(self) -> float | None:
        """Of the ham, as spam often lies about its date."""
        dates = (one.date for one in self._newest if one.label == "ham")
        return max(dates, default=0) or None

    def older(self) -> Iterator[tuple[Label, Specimen]]:
        """What is left to train on, in the order given."""
        return map(self._get, self._older)

    def newest(self) -> Iterator[tuple[Label, Specimen]]:
        """The newest `fraction` of each class, by date."""
        return map(self._get, self._newest)

    def _put(self, label: Label, specimen: Specimen) -> _Dated:
        excerpt = read_original(specimen.raw)
        place = self._file.put(pickle.dumps(specimen._replace(raw=excerpt)))
        return _Dated(excerpt.date or 0, place, label)

    def _get(self, one: _Dated) -> tuple[Label, Specimen]:
        return one.label, pickle.loads(self._file.get(one.place))


def by_date(mail: Labelled) -> Labelled:
    with Holdout(mail, 1) as everything:
        yield from everything.newest()


class Mistake(NamedTuple):
    """Spam that was not tagged, or ham that was tagged or nearly so."""

    source: str
    excerpt: Excerpt
    result: Result
    clues: list[Clue]
    """Those that pulled hardest the wrong way."""
    id: str = ""
    """In the log, if it is there."""

    def name(self, discreet: bool) -> str:
        """A file's name can be its subject."""
        if self.id or not discreet:
            return f"id {self.id}" if self.id else self.source
        # A sender writes the date, and may write one that no calendar has.
        date = self.excerpt.date or 0
        dated = f", dated {day(date)}" if 0 < date < 2**33 else ""
        return f"key {self.excerpt.key.hex()[:12]}{dated}"


class ScoredSet:
    def __init__(self, method: str, explain: bool) -> None:
        self.method = method
        """Where the mail came from and how it was scored, as a sentence."""
        self.scores = Scores()
        self.baseline = Scores()
        self.mistakes: dict[Label, list[Mistake]] = {label: [] for label in LABELS}
        """Worst first."""
        self.overlap = 0
        self.repeats = 0
        self.contradictions = 0
        """Repeats whose first copy had the other label."""
        self.not_ready_reason: str | None = None
        self.telltales: tuple[str, ...] = ()
        """How the model's own ham and spam differ by their storage alone."""
        self.stale_since: float | None = None
        """The date of the newest mail, where that is too long ago to speak for today's."""
        self._explain = explain
        self._seen: dict[bytes, Label] = {}

    def hold_out(self, model: Model, mail: Labelled) -> None:
        """Score the mail, and leave the model as it is."""
        read, ahead = tee((label, m.source, read_original(m.raw)) for label, m in mail)
        assessments = model.assess(excerpt for _, _, excerpt in ahead)
        for assessment, (label, source, excerpt) in zip(assessments, read, strict=True):
            if assessment.learned:
                self.overlap += 1
            elif self._is_new(label, assessment):
                self._add(model, label, source, excerpt, assessment)
        self._note_state(model)

    def replay(self, scratch: Model, mail: Labelled, learn: Replay) -> None:
        """Score each message, then learn it. An unsure verdict counts as an error to learn from."""
        pupil = Pupil(scratch)
        for label, message in mail:
            excerpt = read_original(message.raw)
            (assessment,) = scratch.assess([excerpt])
            if self._is_new(label, assessment):
                self._add(scratch, label, message.source, excerpt, assessment)
                if learn == "all" or assessment.result.verdict != label:
                    pupil.teach([Vote(excerpt, label)])
        scratch.fit()
        self._note_state(scratch)

    def find_mistakes_in(self, log: MessageLog) -> None:
        for mistakes in self.mistakes.values():
            digests = [header_digest(mistake.excerpt) for mistake in mistakes]
            ids = {brief.header_digest: brief.id for brief in log.briefs_of(digests)}
            for place, digest in enumerate(digests):
                mistakes[place] = mistakes[place]._replace(id=ids.get(digest, ""))

    def _note_state(self, model: Model) -> None:
        status = model.status()
        self.not_ready_reason, self.telltales = status.not_ready_reason, status.telltales

    def _is_new(self, label: Label, assessment: Assessment) -> bool:
        if earlier := self._seen.get(assessment.key):
            self.repeats += 1
            self.contradictions += earlier != label
            return False
        self._seen[assessment.key] = label
        return True

    def _add(
        self, model: Model, label: Label, source: str, excerpt: Excerpt, assessment: Assessment
    ) -> None:
        result = assessment.result
        self.scores.add(label, result)
        self.baseline.add(label, assessment.baseline)
        if result.verdict in (label, "unscored"):
            return
        wrong_way = 1 if label == "ham" else -1
        worst = self.mistakes[label]
        if len(worst) == MISTAKES_KEPT and wrong_way * (result.score - worst[-1].result.score) <= 0:
            return
        # Explained at once, because in a replay the model is about to change.
        clues = model.explain(excerpt).clues if self._explain else []
        decisive = [clue for clue in clues if wrong_way * clue.points > 0 and clue.field[0] != "("]
        mistake = Mistake(source, excerpt, result, decisive[:CLUES_KEPT])
        insort(worst, mistake, key=lambda kept: -wrong_way * kept.result.score)
        del worst[MISTAKES_KEPT:]


def ledger_holdout(model: Model) -> ScoredSet:
    """Let a scratch model learn all but the newest lessons, and score those.

    Marks are the filter's errors, and observed mail its successes. Only together are they a fair
    sample, so marks are left out of it on a site that observes nothing.
    """
    observes = next(model.history(Selection(kind="observed"), limit=1), None) is not None
    counts = model.status().lessons
    share = MOST_LESSONS / max(sum(counts.values()), 1)
    shares = {
        label: min(1, max(share, LEAST_OF_A_CLASS / max(count, 1)))
        for label, count in counts.items()
    }
    method = (
        f"The newest {_NEWEST:.0%} of the {'learned' if observes else 'training'} mail of each "
        "class, scored by a model that learned all the rest."
    )
    if min(shares.values()) < 1:
        method += (
            f" There is much mail, so both parts come from a random {shares['ham']:.0%} "
            f"of its ham and {shares['spam']:.0%} of its spam."
        )
    scored = ScoredSet(method, explain=True)

    def lessons(sampled: bool) -> Labelled:
        for excerpt, label, kinds in model.lessons(shares):
            if sampled == (observes or "training" in kinds):
                yield label, Specimen(f"a message from {excerpt.sender or 'nobody'}", excerpt)

    with (
        Holdout(lessons(sampled=True), _NEWEST) as split,
        Model.scratch(model.settings, model.thresholds) as scratch,
    ):
        rest = chain(split.older(), () if observes else lessons(sampled=False))
        scratch.teach(Vote(specimen.raw, label) for label, specimen in rest)
        if scratch.scorer().not_ready_reason:
            scored.not_ready_reason = model.scorer().not_ready_reason or _TOO_FEW
            return scored
        scored.hold_out(scratch, split.newest())
        if split.last_date and split.last_date < time.time() - STALE_SECONDS:
            scored.stale_since = split.last_date
    return scored


class Evaluation:
    """The figures of one scored set: what the text, the page and the JSON all show."""

    def __init__(self, scored: ScoredSet, thresholds: Thresholds, settings: ReportSettings) -> None:
        self.time = time.time()
        self.scored = scored
        self.thresholds = thresholds
        self.settings = settings
        self.confusion = scored.scores.confusion()
        ham, spam = scored.scores.points["ham"], scored.scores.points["spam"]
        self.tag = advise("tag", thresholds.tag, settings.tag_fpr, ham, spam)
        self.reject = advise("reject", thresholds.reject, settings.reject_fpr, ham, spam)
        # What `report` adds
        self.live: Live | None = None
        self.previous: Run | None = None

    @property
    def measured(self) -> bool:
        """Whether there was mail, and a model that could score it."""
        return bool(self.confusion.ham + self.confusion.spam) and not self.scored.not_ready_reason

    @property
    def too_small(self) -> bool:
        return min(self.confusion.ham, self.confusion.spam) < ENOUGH

    @property
    def shortfalls(self) -> list[tuple[str, float | None, float]]:
        """The name, value and minimum of each figure under its minimum. Undefined is under."""
        floors = [
            ("precision", self.confusion.precision.value, self.settings.min_precision),
            ("recall", self.confusion.recall.value, self.settings.min_recall),
        ]
        return [(name, value, least) for name, value, least in floors if (value or 0) < least]

    def as_run(self) -> Run:
        confusion = self.confusion
        return Run(
            timestamp_seconds=self.time,
            ham=confusion.ham,
            spam=confusion.spam,
            tp=confusion.tp,
            fp=confusion.fp,
            precision=confusion.precision.value,
            recall=confusion.recall.value,
            false_positive_rate=confusion.false_positive_rate.value,
            one_minus_roca_percent=self.scored.scores.one_minus_roca_percent(),
        )

    def as_json(self) -> dict[str, Any]:
        scored = self.scored
        return {
            **_scores_json(scored.scores, self.settings.beta),
            "beta": self.settings.beta,
            "overlap": scored.overlap,
            "repeats": scored.repeats,
            "telltales": scored.telltales,
            "too_small": self.too_small,
            "baseline": _scores_json(scored.baseline, self.settings.beta),
            "advice": {advice.name: _advice_json(advice) for advice in (self.tag, self.reject)},
            "under_minimum": [name for name, _, _ in self.shortfalls],
            "mistakes": [
                {"source": m.source, "label": label, "verdict": m.result.verdict}
                | {"score": m.result.score, "id": m.id or None}
                for label, mistakes in scored.mistakes.items()
                for m in mistakes
            ],
        }


def _scores_json(scores: Scores, beta: float) -> dict[str, Any]:
    confusion = scores.confusion()
    named = confusion.rates.items()
    return {
        **confusion._asdict(),
        **{name: rate.value for name, rate in named},
        "f1": confusion.f_beta(),
        "f_beta": confusion.f_beta(beta),
        "one_minus_roca_percent": scores.one_minus_roca_percent(),
        "intervals": {name: rate.interval if rate.trials else None for name, rate in named},
    }


def _advice_json(advice: Advice) -> dict[str, Any]:
    return {
        "target": advice.target,
        "current": _cut_json(advice.current),
        "advised": _cut_json(advice.advised) if advice.advised else None,
        "confirmed": advice.confirmed,
        "ham_to_confirm": advice.ham_to_confirm,
    }


def _cut_json(cut: Cut) -> dict[str, Any]:
    return {
        "threshold": cut.threshold,
        "false_positive_rate": cut.false_positive_rate.value,
        "recall": cut.recall.value,
    }
