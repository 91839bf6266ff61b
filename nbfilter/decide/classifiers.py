"""The two classifiers behind one face: points for each feature, and a constant."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import points
from nbfilter.bayes.layout import Features
from nbfilter.bayes.standing import MOST_OF_TAG_MARGIN
from nbfilter.bayes.weights import Weights

Points = NDArray[np.float64]


class Classifier(Protocol):
    def scores(self, features: Features, standings: Sequence[float]) -> list[float]:
        """`standings` has the margin that each message's standing asks for."""

    def terms(self, features: Features, standing: float) -> tuple[Points, float]:
        """Of a single message's slots and its standing. With a constant they give its score."""

    def probability(self, score: float) -> float: ...


class Weighted:
    def __init__(self, weights: Weights, scale: points.Scale) -> None:
        self._weights = weights
        self._scale = scale

    def scores(self, features: Features, standings: Sequence[float]) -> list[float]:
        margins = self._weights.margins_and_unfamiliar(features)
        return [
            self._scale.points(margin + self._granted(standing, unfamiliar))
            for (margin, unfamiliar), standing in zip(margins, standings, strict=True)
        ]

    def terms(self, features: Features, standing: float) -> tuple[Points, float]:
        [(margin, unfamiliar)] = self._weights.margins_and_unfamiliar(features)
        slope = self._scale.slope(margin + (granted := self._granted(standing, unfamiliar)))
        return self._weights.terms(features).astype(np.float64) * slope, granted * slope

    def probability(self, score: float) -> float:
        return points.probability(score)

    def _granted(self, standing: float, unfamiliar: float) -> float:
        """An unknown domain tags no mail, not even together with an unfamiliar script."""
        return min(standing, max(MOST_OF_TAG_MARGIN * self._scale.tag_margin - unfamiliar, 0))


class Textbook:
    """Points are its log-odds, moved so that even odds fall on the default tag threshold."""

    def __init__(self, weights: Weights, scale: points.Scale) -> None:
        self._ratios = weights.textbook
        ham, spam = weights.totals.ham, weights.totals.spam
        self._constant = points.TAG_POINTS + math.log(max(spam, 1) / max(ham, 1))

    def scores(self, features: Features, standings: Sequence[float]) -> list[float]:
        scores = np.add.reduceat(self.terms(features, 0)[0], features.bounds[:-1]) + self._constant
        return list(scores.tolist())

    def terms(self, features: Features, standing: float) -> tuple[Points, float]:
        return self._ratios.take(features.slots).astype(np.float64), 0.0

    def probability(self, score: float) -> float:
        return points.logistic(score - points.TAG_POINTS)


CLASSIFIERS: dict[str, Callable[[Weights, points.Scale], Classifier]] = {
    "weighted": Weighted,
    "textbook": Textbook,
}
