"""Which threshold gives a chosen false-positive rate, and what it costs in spam caught."""

from bisect import bisect_right
from math import ceil, floor
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbfilter.report.measures import Z_95, Rate


class Cut(NamedTuple):
    """A threshold, and the mail that reaches it."""

    threshold: float
    false_positive_rate: Rate
    recall: Rate


class Advice(NamedTuple):
    name: Literal["tag", "reject"]
    target: float
    current: Cut
    advised: Cut | None
    """None if one error alone would be past the target: the sample is too small to tell."""

    @property
    def confirmed(self) -> bool:
        """Whether the whole 95% interval at the advised threshold is within the target."""
        return bool(self.advised and self.advised.false_positive_rate.interval[1] <= self.target)

    @property
    def exceeded(self) -> bool:
        """Whether the current threshold misses the target beyond chance, as one error may be."""
        rate = self.current.false_positive_rate
        return rate.hits > 1 and rate.interval[0] > self.target

    @property
    def ham_to_estimate(self) -> int:
        return ceil(1 / self.target)

    @property
    def ham_to_confirm(self) -> int:
        return ceil(Z_95**2 * (1 / self.target - 1))


def cut(threshold: float, ham: ArrayLike, spam: ArrayLike) -> Cut:
    def reaching(scores: ArrayLike) -> Rate:
        return Rate(int(np.count_nonzero(np.asarray(scores) >= threshold)), np.size(scores))

    return Cut(threshold, reaching(ham), reaching(spam))


def just_above(score: float) -> float:
    """The next threshold that one decimal can write."""
    tenths = floor(score * 10)
    return next(step / 10 for step in range(tenths, tenths + 3) if step / 10 > score)


def advise(
    name: Literal["tag", "reject"], threshold: float, target: float, ham: ArrayLike, spam: ArrayLike
) -> Advice:
    """The lowest threshold that is confirmed to meet the target, or else one above all the ham."""
    advice = Advice(name, target, cut(threshold, ham, spam), None)
    falling = np.sort(ham)[::-1]
    count = len(falling)
    if count < advice.ham_to_estimate:
        return advice
    within = bisect_right(range(count), target, key=lambda errors: Rate(errors, count).interval[1])
    return advice._replace(advised=cut(just_above(falling[max(within - 1, 0)]), ham, spam))
