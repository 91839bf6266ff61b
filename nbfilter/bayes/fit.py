"""Naive Bayes with a learned weight on each feature's log-likelihood ratio.

The weights solve one convex problem, in which each lesson's pull is capped and all the others pull
back. So a wrong label does little harm. docs/model.md explains the formulas.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbfilter.batches import batched
from nbfilter.bayes import textbook
from nbfilter.bayes.layout import EDGES, SCRIPT_SLOTS, SLOTS, TEXT, VIEWS, Features, Floats
from nbfilter.bayes.weights import LENGTH_POWER, MIN_SQUARED_LENGTHS, Totals, Weights

# For the origin, the header and the text.
VIEW_WEIGHTS = (0.65, 1.5, 1.85)
# With so many lessons of their rarer class, the views have half of their weight.
HALF_TRUSTED_LESSONS = (10, 10, 0)

SMOOTHING = 0.025
SMOOTHING_POWER = 0.7
# Many weak signs mostly repeat each other. So a ratio below this shrinks, and one above it grows.
TELLING_RATIO = 5
# Learned weights need many lessons, so the weight that all features start with fades slowly.
BASE_WEIGHT = 0.35
BASE_WEIGHT_POWER = 0.2
# A feature that one lesson in this many has gets half the weight that a rare one could.
COMMON_ONE_IN = 60
# Among few lessons every feature would seem common.
IMAGINED_LESSONS = 100

# A feature is foreign if at least so many spam lessons have it, and at most so many ham lessons.
FOREIGN_IN_SPAM, FOREIGN_IN_HAM = 20, 2
# A larger class is scaled down to this for that count.
FOREIGN_AMONG = 3000

# A lesson pulls with all its strength once its margin is this far short of 1.
SOFTNESS = 0.2
ROUNDS, ROUGH_ROUNDS = 14, 7
# Small enough for the processor's cache.
_BATCH = 64

Labels = NDArray[np.bool]
"""True for spam."""
_Indices = NDArray[np.integer]


class Counts:
    """In how many ham and spam lessons each slot occurs, and each view."""

    def __init__(self) -> None:
        self.slots = np.zeros((2, SLOTS), np.int32)
        self.views = np.zeros((2, VIEWS), np.int32)

    def add(self, features: Features, is_spam: Labels, times: int = 1) -> None:
        places = (is_spam * SLOTS).repeat(np.diff(features.bounds)) + features.slots
        np.add.at(self.slots.reshape(-1), places, np.int32(times))
        has_view = times * (np.diff(features.view_bounds).reshape(-1, VIEWS) > 0)
        self.views += has_view[~is_spam].sum(axis=0), has_view[is_spam].sum(axis=0)

    def usual_count(self, features: Features, is_spam: Labels) -> Floats:
        """For each message: in how many lessons of its class its usual feature occurs."""
        sizes = np.diff(features.bounds)
        counts = self.slots.take((is_spam * SLOTS).repeat(sizes) + features.slots)
        logs = np.add.reduceat(np.log(counts.clip(1), dtype=np.float32), features.bounds[:-1])
        return np.exp(logs / sizes, dtype=np.float32)


class Fit:
    """The messages are among the counted ones. Each pulls with at most its strength."""

    def __init__(
        self,
        counts: Counts,
        mail: Sequence[Features],
        is_spam: Labels,
        strengths: Floats,
        rounds: int = ROUNDS,
    ) -> None:
        self.counts, self._mail, self._is_spam = counts, mail, is_spam
        self.alone = np.zeros(len(mail), np.float32)
        """The margin that each message has without its own pull."""
        self._used = used = np.flatnonzero(counts.slots[0] | counts.slots[1])
        self._views = np.arange(VIEWS).repeat(np.diff(used.searchsorted(EDGES)))
        # What all the pulls add to each slot's term.
        self._pulled, self._pulls = np.zeros(SLOTS), np.zeros(len(mail), np.float32)
        seen, lessons = self._seen(used, self._views)
        self._evidence, rarity = _evidence(seen, lessons)
        self._rows, lengths = _rows(mail, is_spam, used, seen, lessons, self._shares())
        if counts.views[:, TEXT].min() > 1:  # Or no feature of that class could say anything.
            start = self._rows @ self._base_weights(rarity)
            self._pulls = _pulls(self._rows, start, is_spam, strengths, rounds)
            pulled = self._rows.T @ self._pulls
            self._pulled[used] = pulled * self._evidence
            self.alone = start + self._rows @ pulled - self._pulls * lengths

    def weights(self) -> Weights:
        weights = Weights.blank(self._totals())
        seen = self._fill(weights, self._used, self._views)
        size = len(self._used)
        in_ham, in_spam = (textbook.log_likelihoods(c, int(c.sum(dtype=int)), size) for c in seen)
        weights.textbook[self._used] = in_spam - in_ham
        return weights

    def margins(self, features: Features) -> list[float]:
        """For a few messages, this is quicker than to work out all the weights."""
        weights = self._scratch._replace(totals=self._totals())
        views = (np.arange(len(features.view_bounds) - 1) % VIEWS).repeat(
            np.diff(features.view_bounds)
        )
        self._fill(weights, features.slots, views)
        return weights.margins(features)

    @contextmanager
    def without(self, numbers: Sequence[int]) -> Iterator[None]:
        """Meanwhile these messages are not counted and do not pull. The others pull as before."""
        self._add(numbers, -1)
        yield
        self._add(numbers, 1)

    def _add(self, numbers: Sequence[int], times: int) -> None:
        for batch in batched(numbers, _BATCH):
            features = Features.join([self._mail[number] for number in batch])
            self.counts.add(features, self._is_spam[batch], times)
            rows = self._rows[batch]
            pulls = (times * self._pulls[batch].astype(float)).repeat(np.diff(rows.indptr))
            terms = rows.data * self._evidence.take(rows.indices) * pulls
            np.add.at(self._pulled, self._used.take(rows.indices), terms)

    @cached_property
    def _scratch(self) -> Weights:
        return Weights.blank(Totals())

    def _fill(self, weights: Weights, slots: _Indices, views: _Indices) -> Floats:
        """Works out these slots, which are of these views. Returns their counts."""
        seen, lessons = self._seen(slots, views)
        evidence, rarity = _evidence(seen, lessons)
        terms = evidence * self._base_weights(rarity) + self._pulled.take(slots).astype(np.float32)
        terms *= self._shares().take(views)
        # Only a new feature has no square.
        squares = evidence**2 + np.float32(1e-4) * (seen[0] + seen[1] > 0)
        weights.table.view("<u4")[slots, 0] = (
            np.stack([terms, squares], axis=1).astype("<f2").view("<u4")[:, 0]
        )
        ham, spam = weights.totals.ham, weights.totals.spam
        hams = min(ham, FOREIGN_AMONG)
        weights.foreign[slots] = (seen[0] * hams <= FOREIGN_IN_HAM * ham) & (
            seen[1] * min(spam, hams) >= max(FOREIGN_IN_SPAM * spam, 1)
        )
        return seen

    def _seen(self, slots: _Indices, views: _Indices) -> tuple[Floats, Floats]:
        """For each class: how many lessons have each slot, and how many could have it."""
        # Lessons that lack a view say nothing of how often its features occur.
        lessons = np.maximum(self.counts.views, 1).astype(np.float32).take(views, axis=1)
        return self.counts.slots.take(slots, axis=1).astype(np.float32), lessons

    def _shares(self) -> Floats:
        rarer = self.counts.views.min(axis=0) + 1e-9
        return np.asarray(VIEW_WEIGHTS * rarer / (rarer + HALF_TRUSTED_LESSONS), np.float32)

    def _base_weights(self, rarity: Floats) -> Floats:
        lessons = max(self.counts.views[:, TEXT].sum(), 1)
        return np.asarray(np.float32(BASE_WEIGHT / lessons**BASE_WEIGHT_POWER) * rarity)

    def _totals(self) -> Totals:
        hams = self.counts.slots[0, SCRIPT_SLOTS.start : SCRIPT_SLOTS.stop].tolist()
        in_script = {slot: count for slot, count in zip(SCRIPT_SLOTS, hams, strict=True) if count}
        ham, spam = self.counts.views[:, TEXT].tolist()
        return Totals(ham, spam, in_script)


def _evidence(seen: Floats, lessons: Floats) -> tuple[Floats, Floats]:
    """Each feature's sharpened log-likelihood ratio times its rarity, and that rarity."""
    # The same for both classes, so that an unseen feature says nothing.
    smoothing = SMOOTHING / lessons.min(axis=0) ** SMOOTHING_POWER
    ham, spam = seen / lessons + smoothing
    commonness = COMMON_ONE_IN * seen.sum(axis=0) / (lessons.sum(axis=0) + IMAGINED_LESSONS)
    rarity = 1 / np.sqrt(1 + commonness)
    ratio = np.log(spam / ham)
    return ratio * np.sqrt(np.abs(ratio) / TELLING_RATIO) * rarity, rarity


def _rows(
    mail: Sequence[Features],
    is_spam: Labels,
    used: NDArray[np.intp],
    seen: Floats,
    lessons: Floats,
    shares: Floats,
) -> tuple[Any, Floats]:
    """A sparse row of scaled evidence for each lesson, and each row's squared length.

    A lesson is fitted as if it were not counted, so a feature that only it has says nothing.
    """
    from scipy import sparse  # Slow to import, and scoring never needs it.

    without_one = (np.maximum(seen - one[:, None], 0) for one in np.eye(2, dtype=np.float32))
    evidence = np.concatenate([_evidence(fewer, lessons)[0] for fewer in without_one])
    column_of = np.zeros(SLOTS, np.int32)
    column_of[used] = np.arange(len(used))
    size = sum(len(one.slots) for one in mail)
    columns, values = np.empty(size, np.int32), np.empty(size, np.float32)
    ends, lengths = np.zeros(len(is_spam) + 1, np.int32), np.empty(len(is_spam), np.float32)
    row = 0
    for batch in map(Features.join, batched(mail, _BATCH)):
        sizes, view_sizes = np.diff(batch.bounds), np.diff(batch.view_bounds)
        own = slice(row, row + len(sizes))
        part = slice(ends[row], ends[row] + len(batch.slots))
        columns[part] = column_of.take(batch.slots)
        values[part] = evidence.take((is_spam[own] * len(used)).repeat(sizes) + columns[part])
        squares = np.add.reduceat(values[part] ** 2, batch.view_bounds[:-1]) * (view_sizes > 0)
        squares = squares.reshape(-1, VIEWS)
        scales = shares * (squares + MIN_SQUARED_LENGTHS) ** -LENGTH_POWER
        values[part] *= scales.astype(np.float32).repeat(view_sizes)
        lengths[own] = (squares * scales**2).sum(axis=1)
        ends[1:][own] = part.start + batch.bounds[1:]
        row = own.stop
    return sparse.csr_array((values, columns, ends), (len(is_spam), len(used))), lengths


def _pulls(rows: Any, start: Floats, is_spam: Labels, strengths: Floats, rounds: int) -> Floats:
    """How much of each row is added to the weights: the dual of a smoothed hinge loss."""
    from scipy import optimize

    side, columns = np.where(is_spam, 1.0, -1.0), rows.T

    def loss(pulls: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        curve = side * (rows @ (columns @ (side * pulls).astype(np.float32))) + SOFTNESS * pulls
        shortfall = 1 - side * start
        return float((pulls * (curve / 2 - shortfall)).sum()), curve - shortfall

    bounds = optimize.Bounds(0, strengths)
    best = optimize.minimize(
        loss, 0 * side, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": rounds}
    )
    return np.asarray(side * best.x, np.float32)
