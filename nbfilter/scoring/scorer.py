"""Scoring from one state of the model. It never reads the store and never writes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from nbfilter import policy
from nbfilter.bayes.state import Buffer, State
from nbfilter.errors import DamagedModelError
from nbfilter.features import hashing
from nbfilter.features.clues import clues
from nbfilter.features.fingerprint import fingerprint
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.scoring import marks
from nbfilter.scoring.classifiers import CLASSIFIERS
from nbfilter.settings import ModelSettings, Thresholds
from nbfilter.values import LABELS, Clue, Excerpt, Explanation, Mail, Reason, Result, user_id

GTUBE_POINTS = 1000.0


class Shared(NamedTuple):
    """What the shared model says of a message, for every user."""

    points: float
    rejectable: bool


class Scorer:
    def __init__(self, state: State, settings: ModelSettings, thresholds: Thresholds) -> None:
        self._state = state
        self._thresholds = thresholds
        self.lacking = _lacking(state, settings.min_lessons)
        """Why the model tags nothing by itself; None once it is ready."""
        self._classifier = CLASSIFIERS[settings.classifier](state, not self.lacking)
        self._blank = not any(state.lessons)
        settled = state.settled()
        self._settled = None
        """The model without its fresh lessons, if that is ready. It alone may refuse mail."""
        if not _lacking(settled, settings.min_lessons):
            same = settled is state
            self._settled = (
                self._classifier if same else CLASSIFIERS[settings.classifier](settled, True)
            )

    @classmethod
    def empty(cls, settings: ModelSettings, thresholds: Thresholds) -> Self:
        return cls(State.empty(hashing.VERSION), settings, thresholds)

    @classmethod
    def load(cls, buffer: Buffer, settings: ModelSettings, thresholds: Thresholds) -> Self:
        """Scores straight from the buffer, so processes that map one file share one copy."""
        try:
            state = State.load(buffer)
        except ValueError:
            raise DamagedModelError("the saved copy of the model is damaged") from None
        if state.features_version != hashing.VERSION:
            raise DamagedModelError("the saved copy of the model is of another release")
        return cls(state, settings, thresholds)

    def dump(self) -> bytes:
        return self._state.dump()

    def classify(self, raw: Mail, user: str | None = None) -> Result:
        return self.classify_for(raw, [user])[0]

    def classify_for(self, raw: Mail, users: Sequence[str | None]) -> list[Result]:
        excerpt = read_excerpt(raw, identify=False)
        [shared] = self._shared_scores(hashing.extract([excerpt]))
        copy = self._fingerprint(excerpt)
        return [self._judge(excerpt, copy, shared, user)[0] for user in users]

    def classify_batch(
        self, excerpts: Sequence[Excerpt], features: hashing.Features, user: str | None = None
    ) -> list[Result]:
        return [
            self._judge(excerpt, self._fingerprint(excerpt), score, user)[0]
            for excerpt, score in zip(excerpts, self._shared_scores(features), strict=True)
        ]

    def explain(self, raw: Mail, user: str | None = None) -> Explanation:
        excerpt = read_excerpt(raw, identify=False)
        features = hashing.extract([excerpt])
        [shared] = self._shared_scores(features)
        result, found = self._judge(excerpt, self._fingerprint(excerpt), shared, user)
        if not self._blank:
            words = clues(excerpt, features.slots, self._classifier.terms(features))
            # Taken as the remainder, the constant also absorbs the rounding of the terms.
            constant = shared.points - sum(clue.points for clue in words)
            found += [*words, Clue("(start)", "before any evidence", constant)]
        return Explanation(result, sorted(found, key=lambda clue: -abs(clue.points)))

    def _shared_scores(self, features: hashing.Features) -> list[Shared]:
        if self._blank:
            return [Shared(0.0, False)] * (len(features.bounds) - 1)
        scores = self._classifier.scores(features)
        rejectable = (scores >= self._thresholds.reject) & (self._settled is not None)
        if self._settled and self._settled is not self._classifier and rejectable.any():
            rejectable &= self._settled.scores(features) >= self._thresholds.reject
        return list(map(Shared, scores.tolist(), rejectable.tolist()))

    def _fingerprint(self, excerpt: Excerpt) -> int | None:
        return fingerprint(excerpt) if self._state.has_marks else None

    def _judge(
        self, excerpt: Excerpt, copy: int | None, shared: Shared, user: str | None
    ) -> tuple[Result, list[Clue]]:
        """The result, and the points that it has beyond the shared model's."""
        if excerpt.gtube:
            clue = Clue("(GTUBE)", "the standard test string", GTUBE_POINTS - shared.points)
            return Result("spam", 1.0, GTUBE_POINTS, "gtube", rejectable=True), [clue]
        score = shared.points
        reason: Reason = "model"
        extra = []
        if copy is not None:
            who = user_id(user)
            extra = marks.adjustments(
                self._state, who, copy, excerpt.sender, score, self._thresholds
            )
            for clue in extra:
                score += clue.points
                reason = "marked" if clue.field == marks.MARKED else reason
        if self.lacking and reason != "marked":
            # The score is a first guess that still ranks mail. Headers never show it.
            return Result("unscored", 0.5, score, "untrained"), extra
        verdict = policy.verdict(score, self._thresholds)
        rejectable = shared.rejectable and score >= self._thresholds.reject
        return Result(
            verdict, self._classifier.probability(score), score, reason, rejectable
        ), extra


def _lacking(state: State, min_lessons: int) -> str | None:
    missing = [
        f"{min_lessons - count} more {label}"
        for label, count in zip(LABELS, state.lessons, strict=True)
        if count < min_lessons
    ]
    if not missing:
        return None
    return (
        f"the model needs {' and '.join(missing)} before it tags mail; let `nbfilter sync` learn "
        "from users' mailboxes, or run `nbfilter train`"
    )
