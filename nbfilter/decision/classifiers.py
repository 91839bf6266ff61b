"""The two classifiers behind one face: points for each feature, and a constant."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import calibration, textbook, weighted
from nbfilter.bayes.calibration import TAG_POINTS
from nbfilter.bayes.state import State
from nbfilter.features.hashing import Features

Points = NDArray[np.float64]


class Classifier(Protocol):
    sure_points: float
    """The score that learning aims to give a spam."""

    def scores(self, features: Features) -> list[tuple[float, float]]:
        """For each message its score, and its ceiling: that without the words in its favour."""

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
        self.sure_points = self._scale.points(1)

    def scores(self, features: Features) -> list[tuple[float, float]]:
        points = self._scale.points
        _, found = weighted.weigh(self._state, *features)
        return [(points(one.margin), points(one.ceiling)) for one in found]

    def terms(self, features: Features) -> Points:
        terms, [found] = weighted.weigh(self._state, *features)
        slope, bounds = self._scale.slope(found.margin), features.view_bounds
        scales: Points = (slope * np.array(found.scales)).repeat(bounds[1:] - bounds[:-1])
        return terms * scales

    def probability(self, score: float) -> float:
        return calibration.probability(score)


class Textbook:
    """Points are its log-odds, moved so that even odds fall on the default tag threshold."""

    sure_points = math.inf

    def __init__(self, state: State, ready: bool) -> None:
        self._state = state
        ham, spam = state.lessons
        self._constant = TAG_POINTS + math.log(max(spam, 1) / max(ham, 1))

    def scores(self, features: Features) -> list[tuple[float, float]]:
        """The plain baseline searches no passages, so its ceilings are the lowest."""
        scores = np.add.reduceat(self.terms(features), features.bounds[:-1]) + self._constant
        return [(score, -math.inf) for score in scores.tolist()]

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
