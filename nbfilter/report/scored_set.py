"""Putting labelled mail before a model, and keeping what an evaluation needs of the answers."""

import time
from array import array
from bisect import insort
from collections import Counter
from itertools import tee
from typing import Literal, NamedTuple

from nbfilter.bayes.fingerprint import header_digest
from nbfilter.bayes.ranking import one_minus_roca_percent
from nbfilter.mail.unwrapping import read_original
from nbfilter.messagelog.log import MessageLog
from nbfilter.model import Model
from nbfilter.report.holdout import Labelled
from nbfilter.report.measures import Confusion
from nbfilter.values import LABELS, Assessment, Clue, Excerpt, Label, Result, Verdict, Vote

Replay = Literal["all", "errors"]

MISTAKES_KEPT = 8
"""Of each class."""
CLUES_KEPT = 8
# A replay fits whenever its lessons have grown by this factor, so its time grows as they do.
REPLAY_GROWTH = 1.05


class Scores:
    """One classifier's answers, by true label."""

    def __init__(self) -> None:
        self.points = {label: array("d") for label in LABELS}
        self.probabilities = {label: array("d") for label in LABELS}
        self._verdicts: Counter[tuple[Label, Verdict]] = Counter()

    def add(self, label: Label, result: Result) -> None:
        self.points[label].append(result.score)
        self.probabilities[label].append(result.probability)
        self._verdicts[label, result.verdict] += 1

    def confusion(self) -> Confusion:
        return Confusion.of(self._verdicts.elements())

    def one_minus_roca_percent(self) -> float | None:
        return one_minus_roca_percent(self.points["ham"], self.points["spam"])


class Mistake(NamedTuple):
    """Spam that was not tagged, or ham that was tagged or nearly so."""

    source: str
    sender: str
    subject: str
    result: Result
    clues: list[Clue]
    """Those that pulled hardest the wrong way."""
    header_digest: int = 0
    id: str = ""
    """In the log, if it is there."""
    key: bytes = b""
    date: float | None = None

    def name(self, discreet: bool) -> str:
        """A file's name can be its subject."""
        if self.id or not discreet:
            return f"id {self.id}" if self.id else self.source
        # A sender writes the date, and may write one that no calendar has.
        is_dated = self.date is not None and 0 < self.date < 2**33
        dated = time.strftime(", dated %-d %b %Y", time.localtime(self.date)) if is_dated else ""
        return f"key {self.key.hex()[:12]}{dated}"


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
        learned = fitted = 0
        for label, message in mail:
            excerpt = read_original(message.raw)
            (assessment,) = scratch.assess([excerpt])
            if self._is_new(label, assessment):
                self._add(scratch, label, message.source, excerpt, assessment)
                if learn == "all" or assessment.result.verdict != label:
                    scratch.teach([Vote(excerpt, label)], fit=False)
                    if (learned := learned + 1) > REPLAY_GROWTH * fitted:
                        scratch.fit()
                        fitted = learned
        scratch.fit()
        self._note_state(scratch)

    def find_mistakes_in(self, log: MessageLog) -> None:
        for mistakes in self.mistakes.values():
            logged = log.briefs_of(mistake.header_digest for mistake in mistakes)
            ids = {brief.header_digest: brief.id for brief in logged}
            mistakes[:] = [one._replace(id=ids.get(one.header_digest, "")) for one in mistakes]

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
        del decisive[CLUES_KEPT:]
        digest = header_digest(excerpt)
        mistake = Mistake(
            source,
            excerpt.sender,
            excerpt.subject,
            result,
            decisive,
            digest,
            "",
            excerpt.key,
            excerpt.date,
        )
        insort(worst, mistake, key=lambda kept: -wrong_way * kept.result.score)
        del worst[MISTAKES_KEPT:]
