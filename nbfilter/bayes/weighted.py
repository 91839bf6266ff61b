"""Naive Bayes with a learned weight on each feature's log-likelihood ratio.

docs/model.md explains the formulas. A margin is about -1 for ham and +1 for spam.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.state import SPAM, Slots, State

SMOOTHING = 0.05
BASE_WEIGHT = 0.015
# A feature that one lesson in this many has gets half the weight that a rare one could.
COMMON_ONE_IN = 30
# Among few lessons every feature would seem common.
IMAGINED_LESSONS = 300
# Keeps a message of which little is known near the middle.
MIN_SQUARED_LENGTH = 15.0
# A label that the model is this sure against is more often a slip than news.
DOUBT_BEYOND = 0.4
MAX_DOUBTED_MOVE = 0.15
STEP_UNIT = 2.0**-18

Floats = NDArray[np.float32]


class Evidence(NamedTuple):
    terms: Floats
    """Each feature's weighted log-likelihood ratio."""
    squares: Floats
    """Each feature's squared ratio, times its rarity."""


class Standing(NamedTuple):
    margin: float
    per_step: float
    """How far one unit of step on the message's own slots moves its margin."""

    def step_to(self, margin: float) -> int:
        return round((margin - self.margin) / self.per_step) if self.per_step > 1e-6 else 0


def evidence(state: State, slots: Slots, without: int | None = None) -> Evidence:
    """`without` is the label of a counted message, to weigh it as if it were not counted."""
    rows = state.columns(slots)
    lessons = state.lessons
    if without is not None:
        rows[without] -= 1
        lessons[without] -= 1
    lessons = [max(count, 1) for count in lessons]
    ham, spam, weights = rows
    commonness = ham + spam
    commonness *= COMMON_ONE_IN / (sum(lessons) + IMAGINED_LESSONS)
    commonness += 1
    spam *= 1 / lessons[1]
    ham *= 1 / lessons[0]
    # The same share for both classes, so that an unseen feature says nothing.
    rows[:2] += SMOOTHING / min(lessons)
    spam /= ham
    ratios = np.log(spam, out=spam)
    squares = np.square(ratios, out=ham)
    squares /= commonness
    weights *= squares
    weights *= STEP_UNIT
    ratios *= BASE_WEIGHT
    weights += ratios
    return Evidence(weights, squares)


def lengths(squares: Floats, starts: NDArray[np.intp]) -> NDArray[np.float64]:
    """The length of each message's vector of ratios, by which its terms are divided."""
    return np.sqrt(np.add.reduceat(squares, starts).astype(np.float64) + MIN_SQUARED_LENGTH)


def standing(state: State, slots: Slots, without: int | None = None) -> Standing:
    terms, squares = evidence(state, slots, without)
    squared = float(squares.sum())
    length = math.sqrt(squared + MIN_SQUARED_LENGTH)
    return Standing(float(terms.sum()) / length, squared * STEP_UNIT / length)


def goal(now: Standing, label: int, max_move: float, doubt: bool) -> float:
    """Towards the class's side until the margin is 1. The caps keep a wrong label cheap."""
    side = 1 if label == SPAM else -1
    if doubt and side * now.margin < -DOUBT_BEYOND:
        max_move = min(max_move, MAX_DOUBTED_MOVE)
    return now.margin + side * min(max_move, max(0.0, 1 - side * now.margin))
