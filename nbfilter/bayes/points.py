"""From margins to points and probabilities. docs/model.md says how the constants were chosen."""

import math
from typing import NamedTuple

TAG_POINTS = 5.0
UNSURE_POINTS = 1.0
POINTS_PER_MARGIN = 12.5
# Mail of which nothing is known has a margin near 0, and must not be tagged.
LOWEST_TAG_MARGIN = 0.2
# The fit pulls spam no further than this.
_HIGHEST_TAG_MARGIN = 1.0

_TAG_MARGIN = 0.41
# The less ham there is, the more likely is ham of a kind that has not been seen.
_FOR_LITTLE_HAM = 1.5
# Each feature is first seen in the larger class, so new mail leans towards that.
_PER_LOG_RATIO = 0.2
# Good mail of a new kind can come close to a margin of 1, and must stay below 15 points.
_SURE_MARGIN, _SURE_POINTS, _STEEPEST = 1.15, 15.0, 20.0

_FIRST_GUESS = 0.3
# A handful of lessons gives wild margins.
_POINTS_PER_GUESSED_MARGIN = POINTS_PER_MARGIN / 2

_LOG_ODDS_AT_TAG = 2.4
_LOG_ODDS_PER_POINT = 0.65


class Scale(NamedTuple):
    tag_margin: float
    slope_below: float
    """Points for each unit of margin below the tag threshold."""
    slope_above: float

    def slope(self, margin: float) -> float:
        return self.slope_below if margin < self.tag_margin else self.slope_above

    def points(self, margin: float) -> float:
        return TAG_POINTS + self.slope(margin) * (margin - self.tag_margin)


def scale(ham: int, spam: int) -> Scale:
    """For so many lessons."""
    tag = _TAG_MARGIN + _FOR_LITTLE_HAM / math.sqrt(ham) + _PER_LOG_RATIO * math.log(spam / ham)
    tag = min(max(tag, LOWEST_TAG_MARGIN), _HIGHEST_TAG_MARGIN)
    # A model that knows little ham is unsure of a wider band of margins. The band ends at a margin
    # of 0: most good mail of a small site lies not far below that.
    band = min(0.2 + 6 / math.sqrt(ham), tag)
    rise = _SURE_POINTS - TAG_POINTS
    return Scale(
        tag,
        min((TAG_POINTS - UNSURE_POINTS) / band, POINTS_PER_MARGIN),
        rise / max(_SURE_MARGIN - tag, rise / _STEEPEST),
    )


def guess_scale(ham: int, spam: int) -> Scale:
    """For a model that tags nothing yet. While it lacks a class, the prior odds are all it has."""
    tag = _FIRST_GUESS
    if min(ham, spam) < 2:
        tag -= math.log((spam + 1) / (ham + 1)) / _LOG_ODDS_PER_POINT / POINTS_PER_MARGIN
    return Scale(tag, _POINTS_PER_GUESSED_MARGIN, _POINTS_PER_GUESSED_MARGIN)


def probability(points: float) -> float:
    return logistic(_LOG_ODDS_AT_TAG + _LOG_ODDS_PER_POINT * (points - TAG_POINTS))


def logistic(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
