"""The two classifiers behind one face: points for each feature, and a constant."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import calibration, textbook, weighted
from nbfilter.bayes.state import State
from nbfilter.features.hashing import Features
from nbfilter.settings import Thresholds

Points = NDArray[np.float64]


class Classifier(Protocol):
    constant: float

    def scores(self, features: Features) -> Points:
        """For each message."""

    def terms(self, features: Features) -> Points:
        """For each slot of a single message. With the constant they add up to its score."""

    def probability(self, score: float) -> float: ...


class Weighted:
    def __init__(self, state: State) -> None:
        self._state = state
        self._slope, self.constant = calibration.calibrate(state.unseen)

    def scores(self, features: Features) -> Points:
        terms, squares = weighted.evidence(self._state, features.slots)
        starts = features.bounds[:-1]
        margins = np.add.reduceat(terms, starts) / weighted.lengths(squares, starts)
        return self._slope * margins + self.constant

    def terms(self, features: Features) -> Points:
        terms, squares = weighted.evidence(self._state, features.slots)
        return terms * (self._slope / weighted.lengths(squares, features.bounds[:-1]))

    def probability(self, score: float) -> float:
        return calibration.probability(score)


class Textbook:
    """Points are its log-odds, moved so that even odds fall on the default tag threshold."""

    _EVEN = Thresholds().tag

    def __init__(self, state: State) -> None:
        self._state = state
        ham, spam = state.lessons
        self.constant = self._EVEN + math.log(max(spam, 1) / max(ham, 1))

    def scores(self, features: Features) -> Points:
        return np.add.reduceat(self.terms(features), features.bounds[:-1]) + self.constant

    def terms(self, features: Features) -> Points:
        state = self._state
        counts = state.table[:2].take(features.slots, axis=1)
        ham, spam = (
            textbook.log_likelihoods(seen, tokens, state.vocabulary)
            for seen, tokens in zip(counts, state.tokens, strict=True)
        )
        return (spam - ham) * counts.any(axis=0)

    def probability(self, score: float) -> float:
        return 0.5 + 0.5 * math.tanh((score - self._EVEN) / 2)


CLASSIFIERS: dict[str, type[Weighted | Textbook]] = {"weighted": Weighted, "textbook": Textbook}
