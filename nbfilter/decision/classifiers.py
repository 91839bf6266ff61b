"""The two classifiers behind one face: points for each feature, and a constant."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import calibration, textbook, weighted
from nbfilter.bayes.calibration import TAG_POINTS
from nbfilter.bayes.state import State
from nbfilter.bayes.views import EDGES, TEXT
from nbfilter.features.hashing import Features

Points = NDArray[np.float64]


class Classifier(Protocol):
    def scores(self, features: Features) -> Points:
        """For each message."""

    def scores_and_ceilings(self, features: Features) -> tuple[Points, Points | None]:
        """A ceiling is the score without the words in the text's favour. Not all have one."""

    def terms(self, features: Features) -> Points:
        """For each slot of a single message. With a constant they add up to its score."""

    def probability(self, score: float) -> float: ...


class Weighted:
    def __init__(self, state: State, ready: bool) -> None:
        self._state = state
        ham, spam = state.lessons
        self._scale = (
            calibration.scale(state.held_out_margins, state.lessons, state.observed)
            if ready
            else calibration.guess_scale(ham, spam)
        )

    def scores(self, features: Features) -> Points:
        return self._scale.points(weighted.evidence(self._state, *features).margins())

    def scores_and_ceilings(self, features: Features) -> tuple[Points, Points]:
        found = weighted.evidence(self._state, *features)
        in_favour = np.add.reduceat(np.minimum(found.terms, 0), features.view_bounds[:-1])
        margins = found.margins()
        raised = margins - in_favour[TEXT :: len(EDGES) - 1] * found.scales[:, TEXT]
        scores, ceilings = self._scale.points(np.array((margins, raised)))
        return scores, ceilings

    def terms(self, features: Features) -> Points:
        found = weighted.evidence(self._state, *features)
        scales = found.scales * self._scale.slopes(found.margins())
        return found.terms * scales.repeat(np.diff(features.view_bounds))

    def probability(self, score: float) -> float:
        return calibration.probability(score)


class Textbook:
    """Points are its log-odds, moved so that even odds fall on the default tag threshold."""

    def __init__(self, state: State, ready: bool) -> None:
        self._state = state
        ham, spam = state.lessons
        self._constant = TAG_POINTS + math.log(max(spam, 1) / max(ham, 1))

    def scores(self, features: Features) -> Points:
        return np.add.reduceat(self.terms(features), features.bounds[:-1]) + self._constant

    def scores_and_ceilings(self, features: Features) -> tuple[Points, None]:
        return self.scores(features), None

    def terms(self, features: Features) -> Points:
        state = self._state
        counts = state.columns(features.slots)[:2]
        ham, spam = (
            textbook.log_likelihoods(seen, tokens, state.vocabulary)
            for seen, tokens in zip(counts, state.tokens, strict=True)
        )
        return (spam - ham) * counts.any(axis=0)

    def probability(self, score: float) -> float:
        return calibration.logistic(score - TAG_POINTS)


CLASSIFIERS: dict[str, Callable[[State, bool], Classifier]] = {
    "weighted": Weighted,
    "textbook": Textbook,
}
