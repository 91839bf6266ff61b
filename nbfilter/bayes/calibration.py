"""From margins to points and probabilities, by the margins of mail that was not yet learned.

Only quantiles of those margins are used: unlike extremes or a fitted curve, they ignore a few wrong
labels. docs/model.md says how the constants were chosen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BINS = 400
_BINS_PER_MARGIN = 50
_BIN_EDGES = (np.arange(BINS + 1) - BINS // 2) / _BINS_PER_MARGIN

# A lesson is fitted as if it were not counted, which takes another of its class.
MIN_LESSONS_TO_FIT = 2

TAG_POINTS = 5.0
UNSURE_POINTS = 1.0
POINTS_PER_MARGIN = 12.5

# Mail of which nothing is known has a margin near 0, and must not be tagged.
_FLOOR = 0.25
_CEILING = 1.0
_PLAINLY_SPAM = 0.7
_SPARED_BY_OBSERVING = 0.8
_UNCALIBRATED = 0.65
_FIRST_GUESS = 0.3
# A handful of lessons gives wild margins.
_POINTS_PER_GUESSED_MARGIN = POINTS_PER_MARGIN / 2
# How far the threshold stays clear of the quarter of the site's ham that looks most like spam.
_CLEARANCE = 0.45

_LOG_ODDS_AT_TAG = 2.4
_LOG_ODDS_PER_POINT = 0.65


class Scale(NamedTuple):
    tag_margin: float
    slope_below: float
    """Points for each unit of margin below the tag threshold."""
    slope_above: float = POINTS_PER_MARGIN

    def slope(self, margin: float) -> float:
        return self.slope_below if margin < self.tag_margin else self.slope_above

    def points(self, margin: float) -> float:
        return TAG_POINTS + self.slope(margin) * (margin - self.tag_margin)


def bin_of(margin: float) -> int:
    return min(max(math.floor(margin * _BINS_PER_MARGIN) + BINS // 2, 0), BINS - 1)


def tag_margin(held_out_margins: NDArray[np.int64], observed_share: float = 0.0) -> float:
    """The margin that is worth TAG_POINTS.

    `observed_share` is the share of the lessons that were taken from users' mailboxes.
    """
    ham, spam = held_out_margins
    if not (ham.any() and spam.any()):
        return _UNCALIBRATED
    low_spam, usual_spam = _quantiles(spam, (0.25, 0.5))
    # A new site learns much spam as ham, since users read it. Such ham scores as spam does.
    believed = ham * (_BIN_EDGES[:-1] < max(low_spam, _PLAINLY_SPAM))
    [high_ham] = _quantiles(believed if believed.any() else ham, (0.75,))
    margin = 0.85 * low_spam + 0.36 * high_ham
    # That leaves room for mail to change. A model that follows the mailboxes changes with it.
    margin -= _SPARED_BY_OBSERVING * min(observed_share, 1) * max(margin - _FLOOR, 0)
    # The less ham there is, the more likely is ham of a kind that has not been seen.
    margin += 3.5 / math.sqrt(ham.sum())
    # With hardly any ham, a threshold above most spam would never bring a correction to lower it.
    clear_of_ham = min(high_ham + _CLEARANCE, max(usual_spam, _CEILING))
    return max(min(margin, max(0.9 * low_spam, _CEILING)), clear_of_ham, _FLOOR)


def scale(held_out_margins: NDArray[np.int64], lessons: Sequence[int], observed: int) -> Scale:
    """A model that knows little ham is unsure of a wider band of margins."""
    tag = tag_margin(held_out_margins, observed / max(sum(lessons), 1))
    # The band ends at a margin of 0: most good mail of a small site lies not far below that.
    band = min(0.2 + 6 / math.sqrt(max(lessons[0], 1)), tag)
    return Scale(tag, min((TAG_POINTS - UNSURE_POINTS) / band, POINTS_PER_MARGIN))


def guess_scale(ham_lessons: int, spam_lessons: int) -> Scale:
    """With too few lessons to calibrate on. Until steps absorb the prior odds, they count here."""
    tag = _FIRST_GUESS
    if min(ham_lessons, spam_lessons) < MIN_LESSONS_TO_FIT:
        log_odds = math.log((spam_lessons + 1) / (ham_lessons + 1))
        tag -= log_odds / _LOG_ODDS_PER_POINT / POINTS_PER_MARGIN
    return Scale(tag, _POINTS_PER_GUESSED_MARGIN, _POINTS_PER_GUESSED_MARGIN)


def probability(points: float) -> float:
    return logistic(_LOG_ODDS_AT_TAG + _LOG_ODDS_PER_POINT * (points - TAG_POINTS))


def logistic(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def _quantiles(histogram: NDArray[np.int64], shares: tuple[float, ...]) -> list[float]:
    below = np.concatenate(([0], histogram.cumsum()))
    return [float(np.interp(share * below[-1], below, _BIN_EDGES)) for share in shares]
