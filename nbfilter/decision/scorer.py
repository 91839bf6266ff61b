"""What the shared model says of a message, for every user. It reads memory, and never writes."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, Self

from nbfilter.bayes.calibration import TAG_POINTS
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
        """Takes up to a batch. A score below `settle_from` is not settled, so refuses nothing."""
        if self._blank:
            return [Score(0.0, 0.0)] * len(excerpts)
        if self._strip:
            excerpts = list(map(self._strip, excerpts))
        features = hashing.extract(excerpts, self.authserv_ids)
        scores = self._classifier.scores(features)
        # Always of the whole message, so that no passage gets it refused.
        settled = {n: points for n, (points, _) in enumerate(scores) if points >= settle_from}
        if settled and self._settled is not self._classifier:
            again = self._settled.scores(features.of(settled)) if self._settled else repeat((0, 0))
            settled = {n: points for n, (points, _) in zip(settled, again, strict=False)}
        found = []
        for n, (points, ceiling) in enumerate(scores):
            pitch = self._pitch(excerpts[n], points, ceiling)
            found.append(Score(pitch.points if pitch else points, settled.get(n, -math.inf)))
        return found

    def without_copies(self, excerpt: Excerpt, count: int, step: int) -> float:
        """The points that it would have if these ham lessons, its near copies, were not learned."""
        other = copy(self)
        state = self._state.without_copies(count, step)
        other._classifier = CLASSIFIERS[self._settings.classifier](state, True)
        return other.scores([excerpt], math.inf)[0].points

    def clues(self, excerpt: Excerpt) -> list[Clue]:
        """Their points add up to the score."""
        if self._blank:
            return []
        if self._strip:
            excerpt = self._strip(excerpt)
        features = hashing.extract([excerpt], self.authserv_ids)
        handicap = []
        if pitch := self._pitch(excerpt, *self._classifier.scores(features)[0]):
            excerpt = pitch.excerpt
            features = hashing.extract([excerpt], self.authserv_ids)
            handicap = [Clue("(passage)", "scored without the text around it", -pitch.handicap)]
        words = clues(excerpt, features.slots, self._classifier.terms(features), self.authserv_ids)
        # Taken as the remainder, the constant also absorbs the rounding of the terms.
        constant = self._classifier.scores(features)[0][0] - sum(clue.points for clue in words)
        return [*words, *handicap, Clue("(start)", "before any evidence", constant)]

    def _pitch(self, excerpt: Excerpt, points: float, ceiling: float) -> Passage | None:
        """A passage that takes the place of the whole message."""
        if points >= TAG_POINTS or self.not_ready_reason:
            return None
        return find_pitch(excerpt, ceiling, self._classifier, self.authserv_ids)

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
