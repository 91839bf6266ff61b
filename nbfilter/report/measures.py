"""The arithmetic of evaluation. A figure that the sample leaves undefined is None."""

from collections import Counter
from collections.abc import Iterable
from math import sqrt
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbfilter.values import Label, Verdict

Z_95 = 1.959963984540054


class Rate(NamedTuple):
    hits: int
    trials: int

    @property
    def value(self) -> float | None:
        return self.hits / self.trials if self.trials else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays honest at no hits and at no misses."""
        hits, trials = self
        if not trials:
            return 0.0, 1.0
        middle = (hits + Z_95**2 / 2) / (trials + Z_95**2)
        half = Z_95 * sqrt(hits * (trials - hits) / trials + Z_95**2 / 4) / (trials + Z_95**2)
        return middle - half if hits else 0.0, middle + half if hits < trials else 1.0


class Confusion(NamedTuple):
    """Only the verdict `spam` is positive: `tn` and `fn` include the unsure and the unscored."""

    tp: int
    fp: int
    fn: int
    tn: int
    unsure_ham: int = 0
    unsure_spam: int = 0
    unscored_ham: int = 0
    unscored_spam: int = 0

    @classmethod
    def of(cls, verdicts: Iterable[tuple[Label, Verdict]]) -> Self:
        """From each message's true label and the verdict that it got."""
        seen = Counter(verdicts)
        passed: tuple[Verdict, ...] = ("ham", "unsure", "unscored")
        return cls(
            tp=seen["spam", "spam"],
            fp=seen["ham", "spam"],
            fn=sum(seen["spam", verdict] for verdict in passed),
            tn=sum(seen["ham", verdict] for verdict in passed),
            unsure_ham=seen["ham", "unsure"],
            unsure_spam=seen["spam", "unsure"],
            unscored_ham=seen["ham", "unscored"],
            unscored_spam=seen["spam", "unscored"],
        )

    @property
    def ham(self) -> int:
        return self.fp + self.tn

    @property
    def spam(self) -> int:
        return self.tp + self.fn

    @property
    def precision(self) -> Rate:
        return self._of_both_classes(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Rate:
        return Rate(self.tp, self.spam)

    @property
    def false_positive_rate(self) -> Rate:
        return Rate(self.fp, self.ham)

    @property
    def accuracy(self) -> Rate:
        return self._of_both_classes(self.tp + self.tn, self.ham + self.spam)

    def f_beta(self, beta: float = 1.0) -> float | None:
        """Recall counts `beta` times as much as precision."""
        if not (self.ham and self.spam):
            return None
        weighted_hits = (1 + beta**2) * self.tp
        return weighted_hits / (weighted_hits + beta**2 * self.fn + self.fp)

    def _of_both_classes(self, hits: int, trials: int) -> Rate:
        # On spam alone any filter has a precision of 100%, and on ham alone one of 0.
        return Rate(hits, trials) if self.ham and self.spam else Rate(0, 0)


class Sweep(NamedTuple):
    """The ham and the spam that would be tagged with each distinct score as the threshold."""

    thresholds: NDArray[np.float64]
    """Falling."""
    fp: NDArray[np.intp]
    tp: NDArray[np.intp]


def sweep(ham_scores: ArrayLike, spam_scores: ArrayLike) -> Sweep:
    ham, spam = np.sort(ham_scores), np.sort(spam_scores)
    thresholds = np.union1d(ham, spam)[::-1]
    return Sweep(
        thresholds,
        ham.size - ham.searchsorted(thresholds),
        spam.size - spam.searchsorted(thresholds),
    )
