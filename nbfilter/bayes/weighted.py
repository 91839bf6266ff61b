"""Naive Bayes with a learned weight on each feature's log-likelihood ratio.

docs/model.md explains the formulas. A margin is about -1 for ham and +1 for spam.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import familiarity
from nbfilter.bayes.state import SPAM, Slots, State
from nbfilter.bayes.views import EDGES, HAS_ORIGIN, ORIGIN

# Each has a value for the origin, the header and the text.
VIEW_WEIGHTS = np.array([0.65, 1.75, 2.0])
# Keeps a view of which little is known near the middle.
MIN_SQUARED_LENGTHS = np.array([50.0, 100.0, 60.0])
LENGTH_POWER = 0.6
MAX_ORIGIN_MARGIN = 0.2

SMOOTHING = 0.025
SMOOTHING_POWER = 0.7
# Learned weights need many lessons, so the weight that all features start with fades slowly.
BASE_WEIGHT = 0.3
BASE_WEIGHT_POWER = 0.2
# A feature that one lesson in this many has gets half the weight that a rare one could.
COMMON_ONE_IN = 60
# Among few lessons every feature would seem common.
IMAGINED_LESSONS = 100
# With so many lessons of their rarer class, the origin and the header have half of their weight.
HALF_TRUSTED_LESSONS = 10

# A label that the model is this sure against is more often a slip than news.
DOUBT_BEYOND = 0.4
MAX_DOUBTED_MOVE = 0.15
STEP_UNIT = 2.0**-18

_HAS_ORIGIN = np.array([HAS_ORIGIN], np.uint32)

Floats = NDArray[np.float32]
Reals = NDArray[np.float64]


class Evidence(NamedTuple):
    terms: Floats
    """Each feature's weighted log-likelihood ratio."""
    sums: Floats
    """A row for each message: the sum of each view's terms."""
    squares: Floats
    """Likewise, the sum of the squared ratios, each times its rarity."""
    scales: Reals
    """Likewise, what the view's terms are multiplied by."""

    def margins(self) -> Reals:
        return (self.sums * self.scales).sum(axis=1)  # type: ignore[no-any-return]


class Standing(NamedTuple):
    margin: float
    per_step: float
    """How far one unit of step on the message's own slots moves its margin."""

    def step_to(self, margin: float) -> int:
        return round((margin - self.margin) / self.per_step) if self.per_step > 1e-6 else 0


def evidence(
    state: State, slots: Slots, view_bounds: NDArray[np.intp], without: int | None = None
) -> Evidence:
    """`without` is the label of one counted message, to weigh it as if it were not counted."""
    sizes = view_bounds[1:] - view_bounds[:-1]
    ham, spam, weights = rows = state.columns(slots)
    lessons = state.lessons
    with_origin = state.columns(_HAS_ORIGIN)[:2, 0].tolist()
    if without is not None:
        rows[without] -= 1
        lessons[without] -= 1
        with_origin[without] -= bool(sizes[0])
    per_view, view_weights = _per_view(*lessons, *with_origin)
    if len(sizes) > len(VIEW_WEIGHTS):
        per_view = np.tile(per_view, len(sizes) // len(VIEW_WEIGHTS))
    per_slot = per_view.repeat(sizes, axis=1)

    # Fitting goes without familiarity, as larger steps would only undo it.
    summed = np.empty((5 if without is None else 2, len(slots)), np.float32)
    terms, squares = summed[:2]
    commonness = ham + spam
    if without is None:
        familiarity.tally(ham, spam, lessons, out=summed[2:])
    commonness *= per_slot[3]
    commonness += 1
    rows[:2] *= per_slot[:2]
    # The same share for both classes, so that an unseen feature says nothing.
    rows[:2] += per_slot[2]
    spam /= ham
    ratios = np.log(spam, out=spam)
    rare_ratios = np.divide(ratios, commonness, out=commonness)
    np.multiply(rare_ratios, ratios, out=squares)
    weights *= STEP_UNIT
    weights *= ratios
    weights += BASE_WEIGHT / max(sum(lessons), 1) ** BASE_WEIGHT_POWER
    np.multiply(weights, rare_ratios, out=terms)

    totals = np.add.reduceat(summed, view_bounds[:-1], axis=1)
    totals *= sizes > 0  # For an empty range, reduceat gives the next element.
    sums, squared = totals[:2].reshape(2, -1, len(VIEW_WEIGHTS))
    scales = (squared + MIN_SQUARED_LENGTHS) ** -LENGTH_POWER
    scales *= view_weights
    if without is None:
        scales *= familiarity.factors(state, slots, view_bounds, totals[2:])
        # A route or a signer that happens to be seen only in spam cannot tag mail by itself.
        against = sums[:, ORIGIN] * scales[:, ORIGIN]
        scales[:, ORIGIN] *= MAX_ORIGIN_MARGIN / np.maximum(against, MAX_ORIGIN_MARGIN)
    return Evidence(terms, sums, squared, scales)


def standing(state: State, slots: Slots, without: int | None = None) -> Standing:
    _, sums, squares, scales = evidence(state, slots, slots.searchsorted(EDGES), without)
    return Standing(float(sums[0] @ scales[0]), float(squares[0] @ scales[0]) * STEP_UNIT)


def goal(now: Standing, label: int, max_move: float, doubt: bool) -> float:
    """Towards the class's side until the margin is 1. The caps keep a wrong label cheap."""
    side = 1 if label == SPAM else -1
    if doubt and side * now.margin < -DOUBT_BEYOND:
        max_move = min(max_move, MAX_DOUBTED_MOVE)
    return now.margin + side * min(max_move, max(0.0, 1 - side * now.margin))


@lru_cache(maxsize=16)
def _per_view(ham: int, spam: int, *with_origin: float) -> tuple[Floats, Reals]:
    """Each view's rates, as a column, and its weight."""
    # Lessons that have no origin say nothing of how often its features occur.
    rates = np.array((_rates(*with_origin), _rates(ham, spam), _rates(ham, spam)), np.float32)
    return rates.T.copy(), VIEW_WEIGHTS * (_trust(*with_origin), _trust(ham, spam), 1)


def _trust(ham: float, spam: float) -> float:
    rarer = max(min(ham, spam), 0)
    return rarer / (rarer + HALF_TRUSTED_LESSONS)


def _rates(ham: float, spam: float) -> tuple[float, float, float, float]:
    """One lesson's share of ham and of spam, the smoothing, and one lesson's commonness."""
    ham, spam = max(ham, 1), max(spam, 1)
    smoothing = SMOOTHING / min(ham, spam) ** SMOOTHING_POWER
    return 1 / ham, 1 / spam, smoothing, COMMON_ONE_IN / (ham + spam + IMAGINED_LESSONS)
