"""What the shared model says of a message, for every user. It reads memory, and never writes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from nbfilter.bayes.calibration import UNSURE_POINTS
from nbfilter.bayes.state import Buffer, State
from nbfilter.decision.classifiers import CLASSIFIERS, Classifier
from nbfilter.decision.passages import Passage, find_pitch
from nbfilter.errors import DamagedModelError
from nbfilter.features import hashing
from nbfilter.features.clues import clues
from nbfilter.settings import ModelSettings
from nbfilter.values import LABELS, Clue, Excerpt


class Score(NamedTuple):
    points: float
    settled: float
    """By the model without its fresh lessons, which alone may refuse mail."""


class Scorer:
    def __init__(self, state: State, settings: ModelSettings, leftovers: bytes = b"") -> None:
        """What was stripped from the lessons is stripped here too: a gateway may still add it."""
        self._strip: Callable[[Excerpt], Excerpt] | None = None
        if leftovers:  # Most models have none, and need not import it.
            from nbfilter.features.leftovers import Leftovers

            self._strip = Leftovers.load(leftovers).strip
        self._state = state
        self._settings = settings
        self.authserv_ids = settings.authserv_ids or ()
        self.not_ready_reason = _not_ready_reason(state, settings.min_lessons)
        """Why the model tags nothing by itself; None once it is ready."""
        self._classifier = CLASSIFIERS[settings.classifier](state, not self.not_ready_reason)
        self._blank = not any(state.lessons)
        self.probability = self._classifier.probability

    @classmethod
    def load(cls, buffer: Buffer, settings: ModelSettings) -> Self:
        """Scores straight from the buffer, so processes that map one file share one copy."""
        try:
            state = State.load(buffer)
        except ValueError:
            raise DamagedModelError("the saved copy of the model is damaged") from None
        if state.features_version != hashing.VERSION:
            raise DamagedModelError("the saved copy of the model is of another release")
        return cls(state, settings)

    def dump(self) -> bytes:
        return self._state.dump()

    def scores(self, excerpts: Sequence[Excerpt], settle_from: float = 0.0) -> list[Score]:
        """Takes up to a batch. Only a score of `settle_from` or more is sure to be settled."""
        if self._blank:
            return [Score(0.0, 0.0)] * len(excerpts)
        if self._strip:
            excerpts = list(map(self._strip, excerpts))
        features = hashing.extract(excerpts, self.authserv_ids)
        points, pitches = self._weigh(excerpts, features)
        settled = points  # Always of the whole message, so that no passage gets it refused.
        if max(points) >= settle_from and self._settled is not self._classifier:
            settled = (
                self._settled.scores(features).tolist() if self._settled else [0] * len(points)
            )
        points = [pitch.points if pitch else p for p, pitch in zip(points, pitches, strict=True)]
        return list(map(Score, points, settled))

    def clues(self, excerpt: Excerpt) -> list[Clue]:
        """Their points add up to the score."""
        if self._blank:
            return []
        if self._strip:
            excerpt = self._strip(excerpt)
        features = hashing.extract([excerpt], self.authserv_ids)
        _, [pitch] = self._weigh([excerpt], features)
        handicap = []
        if pitch:
            excerpt = pitch.excerpt
            features = hashing.extract([excerpt], self.authserv_ids)
            handicap = [Clue("(passage)", "scored without the text around it", -pitch.handicap)]
        words = clues(excerpt, features.slots, self._classifier.terms(features), self.authserv_ids)
        # Taken as the remainder, the constant also absorbs the rounding of the terms.
        constant = float(self._classifier.scores(features)[0]) - sum(clue.points for clue in words)
        return [*words, *handicap, Clue("(start)", "before any evidence", constant)]

    def _weigh(
        self, excerpts: Sequence[Excerpt], features: hashing.Features
    ) -> tuple[list[float], Sequence[Passage | None]]:
        """Each message's points as a whole, and any passage that takes its place."""
        scores, ceilings = self._classifier.scores_and_ceilings(features)
        points = scores.tolist()
        if ceilings is None or self.not_ready_reason:
            return points, [None] * len(points)
        return points, [
            find_pitch(excerpt, ceiling, self._classifier, self.authserv_ids)
            if whole < UNSURE_POINTS
            else None
            for excerpt, whole, ceiling in zip(excerpts, points, ceilings.tolist(), strict=True)
        ]

    @cached_property
    def _settled(self) -> Classifier | None:
        settled = self._state.settled()
        if _not_ready_reason(settled, self._settings.min_lessons):
            return None
        if settled is self._state:
            return self._classifier
        return CLASSIFIERS[self._settings.classifier](settled, True)


def _not_ready_reason(state: State, min_lessons: int) -> str | None:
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
