"""The arithmetic of evaluation. A figure that the sample leaves undefined is None."""

import time
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from math import ceil, floor, sqrt
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbfilter.model import Model
from nbfilter.values import LABELS, Label, Result, Verdict

Z_95 = 1.959963984540054

ENOUGH = 30
"""Messages of a class, below which a sample is called too small."""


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

    @property
    def rates(self) -> dict[str, Rate]:
        names = ("precision", "recall", "false_positive_rate", "accuracy")
        return {name: getattr(self, name) for name in names}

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


class Cut(NamedTuple):
    """A threshold, and the mail that reaches it."""

    threshold: float
    false_positive_rate: Rate
    recall: Rate


class Advice(NamedTuple):
    """Which threshold gives a chosen false-positive rate, and what it costs in spam caught."""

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


class Run(msgspec.Struct, frozen=True):
    """A past report, as the store keeps it: figures only, and nothing from any mail."""

    timestamp_seconds: float
    ham: int
    spam: int
    tp: int
    fp: int
    precision: float | None
    recall: float | None
    false_positive_rate: float | None
    one_minus_roca_percent: float | None

    @property
    def confusion(self) -> Confusion:
        return Confusion(self.tp, self.fp, self.spam - self.tp, self.ham - self.fp)


def past_runs(model: Model, limit: int = 52) -> list[Run]:
    """Oldest first."""
    reports = model.records.reports(limit)
    return [msgspec.json.decode(report, type=Run) for _, report in reversed(reports)]


def latest_figures(model: Model) -> dict[str, float]:
    """For metrics. Empty before the first report; an undefined figure is absent, never 0."""
    return {
        name: float(figure)
        for run in past_runs(model, limit=1)
        for name, figure in msgspec.structs.asdict(run).items()
        if figure is not None
    }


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


def day(when: float) -> str:
    return time.strftime("%-d %b %Y", time.localtime(when))


def one_minus_roca_percent(ham_scores: ArrayLike, spam_scores: ArrayLike) -> float | None:
    """The percentage of ham/spam pairs that are ranked in the wrong order; a tie counts half."""
    ham, spam = np.asarray(ham_scores), np.sort(spam_scores)
    if not (ham.size and spam.size):
        return None
    twice_wrong = spam.searchsorted(ham, "left").sum() + spam.searchsorted(ham, "right").sum()
    return float(50 * twice_wrong / (ham.size * spam.size))
