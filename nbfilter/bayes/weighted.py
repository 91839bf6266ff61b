"""Naive Bayes with a learned weight on each feature's log-likelihood ratio.

docs/model.md explains the formulas. A margin is about -1 for ham and +1 for spam.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes import familiarity
from nbfilter.bayes.state import EDGES, SPAM, Slots, State

# Each has a value for the origin, the header and the text.
VIEW_WEIGHTS = (0.65, 1.75, 2.0)
# Keeps a view of which little is known near the middle.
MIN_SQUARED_LENGTHS = (50.0, 100.0, 60.0)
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

Floats = NDArray[np.float32]
Bounds = NDArray[np.intp]

# As operands, arrays without dimensions are cheaper than numbers, which numpy converts each time.
_ZERO, _ONE, _STEP_UNIT = (np.array(number, np.float32) for number in (0, 1, STEP_UNIT))


class Weighing(NamedTuple):
    margin: float
    ceiling: float
    """The margin if the text were familiar, and lacked the features that speak for ham."""
    scales: tuple[float, float, float]
    """What the terms of each view are multiplied by."""


class Standing(NamedTuple):
    margin: float
    per_step: float
    """How far one unit of step on the message's own slots moves its margin."""

    def step_to(self, margin: float) -> int:
        return round((margin - self.margin) / self.per_step) if self.per_step > 1e-6 else 0


def weigh(state: State, slots: Slots, view_bounds: Bounds) -> tuple[Floats, list[Weighing]]:
    """Each feature's weighted log-likelihood ratio, and what they come to for each message."""
    rows = state.columns(slots)
    lessons = state.lessons
    summed = np.empty((6, len(slots)), np.float32)
    familiarity.tally(rows[0], rows[1], lessons, out=summed[3:])
    weights = _terms(rows, view_bounds, (*lessons, *state.with_origin), out=summed)
    np.minimum(summed[0], _ZERO, out=summed[2])
    views, bounds = _totals(summed, view_bounds), view_bounds.tolist()
    found = []
    for at in range(0, len(views), len(weights)):
        origin, header, text = own = views[at : at + len(weights)]
        of_origin, of_header, of_text = _scales(own, weights)
        # That only spam comes from a network or a domain is just what the origin should tell.
        # But a route or a signer that happens to be seen only in spam cannot tag mail by itself.
        of_origin *= MAX_ORIGIN_MARGIN / max(origin[0] * of_origin, MAX_ORIGIN_MARGIN)
        of_header *= familiarity.of_header(header[4], header[5])
        start, end = bounds[at + 2 : at + 4]
        others = origin[0] * of_origin + header[0] * of_header
        ceiling = others + (text[0] - text[2]) * of_text
        of_text *= familiarity.of_text(
            state, slots.item(start), text[0] * of_text, text[3] / (end - start), text[4], text[5]
        )
        found.append(Weighing(others + text[0] * of_text, ceiling, (of_origin, of_header, of_text)))
    return summed[0], found


def margin(state: State, slots: Slots) -> float:
    return weigh(state, slots, slots.searchsorted(EDGES))[1][0].margin


def standing(state: State, slots: Slots, without: int) -> Standing:
    """Of a message that is counted with the label `without`, as if it were not counted."""
    view_bounds = slots.searchsorted(EDGES)
    rows, lessons, with_origin = state.columns(slots), state.lessons, state.with_origin
    rows[without] -= 1
    lessons[without] -= 1
    with_origin[without] -= view_bounds.item(1) > 0
    # Fitting goes without familiarity, as larger steps would only undo it.
    summed = np.empty((2, len(slots)), np.float32)
    weights = _terms(rows, view_bounds, (*lessons, *with_origin), out=summed)
    views = _totals(summed, view_bounds)
    margin = per_step = 0.0
    for (terms, squares), scale in zip(views, _scales(views, weights), strict=True):
        margin += terms * scale
        per_step += squares * scale
    return Standing(margin, per_step * STEP_UNIT)


def goal(now: Standing, label: int, max_move: float, doubt: bool) -> float:
    """Towards the class's side until the margin is 1. The caps keep a wrong label cheap."""
    side = 1 if label == SPAM else -1
    if doubt and side * now.margin < -DOUBT_BEYOND:
        max_move = min(max_move, MAX_DOUBTED_MOVE)
    return now.margin + side * min(max_move, max(0.0, 1 - side * now.margin))


def _terms(
    rows: Floats, view_bounds: Bounds, lessons: tuple[int, ...], out: Floats
) -> tuple[float, ...]:
    """Fills in each slot's term, and its squared ratio times its rarity. Uses up `rows`.

    `lessons` are the ham, the spam, and those of each with an origin. Returns the views' weights.
    """
    rates, base_weight, view_weights = _per_view(len(view_bounds) // len(VIEW_WEIGHTS), *lessons)
    per_slot = rates.repeat(view_bounds[1:] - view_bounds[:-1], axis=1)
    counts, ham, spam, weights = rows[:2], rows[0], rows[1], rows[2]  # Unpacking is slower.
    commonness = ham + spam
    commonness *= per_slot[3]
    commonness += _ONE
    counts *= per_slot[:2]
    # The same share for both classes, so that an unseen feature says nothing.
    counts += per_slot[2]
    spam /= ham
    ratios = np.log(spam, out=spam)
    rare_ratios = np.divide(ratios, commonness, out=commonness)
    np.multiply(rare_ratios, ratios, out=out[1])
    weights *= _STEP_UNIT
    weights *= ratios
    weights += base_weight
    np.multiply(weights, rare_ratios, out=out[0])
    return view_weights


def _totals(summed: Floats, view_bounds: Bounds) -> list[list[float]]:
    """For each view, the sum of each row. From here on plain floats are faster than arrays."""
    totals = np.add.reduceat(summed, view_bounds[:-1], axis=1)
    totals *= view_bounds[1:] > view_bounds[:-1]  # For an empty range, reduceat gives one element.
    return totals.T.tolist()  # type: ignore[no-any-return]


def _scales(views: Sequence[Sequence[float]], weights: Sequence[float]) -> list[float]:
    return [
        weight * (view[1] + least) ** -LENGTH_POWER
        for view, weight, least in zip(views, weights, MIN_SQUARED_LENGTHS, strict=True)
    ]


@lru_cache(maxsize=16)
def _per_view(
    messages: int, ham: int, spam: int, *with_origin: int
) -> tuple[Floats, Floats, tuple[float, ...]]:
    """The rates as a column for each view of each message, the base weight, and views' weights."""
    # Lessons that have no origin say nothing of how often its features occur.
    rates = (_rates(*with_origin), _rates(ham, spam), _rates(ham, spam))
    of_origin, of_header, of_text = VIEW_WEIGHTS
    return (
        np.array(rates * messages, np.float32).T.copy(),
        np.array(BASE_WEIGHT / max(ham + spam, 1) ** BASE_WEIGHT_POWER, np.float32),
        (of_origin * _trust(*with_origin), of_header * _trust(ham, spam), of_text),
    )


def _trust(ham: float, spam: float) -> float:
    rarer = max(min(ham, spam), 0)
    return rarer / (rarer + HALF_TRUSTED_LESSONS)


def _rates(ham: float, spam: float) -> tuple[float, float, float, float]:
    """One lesson's share of ham and of spam, the smoothing, and one lesson's commonness."""
    ham, spam = max(ham, 1), max(spam, 1)
    smoothing = SMOOTHING / min(ham, spam) ** SMOOTHING_POWER
    return 1 / ham, 1 / spam, smoothing, COMMON_ONE_IN / (ham + spam + IMAGINED_LESSONS)
