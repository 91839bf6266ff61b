"""From margins to points and probabilities, by the margins of mail that was not yet learned.

Where the classes meet depends on the site and on the balance of its training. How far ham strays
beyond that point hardly does. docs/model.md says how the constants were chosen.
"""

import math

import numpy as np
from numpy.typing import NDArray

BINS = 400
_BINS_PER_MARGIN = 50
_BIN_EDGES = (np.arange(BINS + 1) - BINS // 2) / _BINS_PER_MARGIN

# A lesson is fitted as if it were not counted, which takes another of its class.
MIN_LESSONS_TO_FIT = 2

TAG_POINTS = 5.0
POINTS_PER_MARGIN = 12.5
# From where the classes meet to the tag threshold: about one ham in a thousand gets so far.
SAFETY = 0.65
# Mail of which nothing is known has a margin near 0, and must not be tagged.
_FLOOR = 0.25
_LOWEST_CEILING = 1.0

_LOG_ODDS_AT_TAG = 4.0
_LOG_ODDS_PER_POINT = 0.6


def bin_of(margin: float) -> int:
    return min(max(math.floor(margin * _BINS_PER_MARGIN) + BINS // 2, 0), BINS - 1)


def tag_margin(unseen: NDArray[np.int64]) -> float:
    """The margin that is worth TAG_POINTS. Quartiles, unlike extremes, ignore wrong labels."""
    ham, spam = unseen
    if not (ham.any() and spam.any()):
        return SAFETY
    meeting_point = (_quantile(ham, 0.75) + _quantile(spam, 0.25)) / 2
    # With hardly any ham, a threshold above most spam would never bring a correction to lower it.
    ceiling = max(_quantile(spam, 0.5), _LOWEST_CEILING)
    return min(max(meeting_point + SAFETY + 1 / math.sqrt(ham.sum()), _FLOOR), ceiling)


def guess_tag_margin(ham_lessons: int, spam_lessons: int) -> float:
    """With too few lessons to calibrate on. Until steps absorb the prior odds, they count here."""
    if min(ham_lessons, spam_lessons) >= MIN_LESSONS_TO_FIT:
        return SAFETY
    log_odds = math.log((spam_lessons + 1) / (ham_lessons + 1))
    return SAFETY - log_odds / _LOG_ODDS_PER_POINT / POINTS_PER_MARGIN


def probability(points: float) -> float:
    return logistic(_LOG_ODDS_AT_TAG + _LOG_ODDS_PER_POINT * (points - TAG_POINTS))


def logistic(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def _quantile(histogram: NDArray[np.int64], share: float) -> float:
    below = np.concatenate(([0], histogram.cumsum()))
    return float(np.interp(share * below[-1], below, _BIN_EDGES))
