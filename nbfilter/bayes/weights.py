"""What one fit gives: a term for each slot. A margin, about -1 for ham and +1 for spam, sums them.

docs/model.md explains the formulas.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.layout import (
    HEADER,
    ORIGIN,
    SCRIPT_SLOTS,
    SLOTS,
    TEXT,
    VIEWS,
    Features,
    Floats,
    Slots,
)

# For each view. It keeps one of which little is known near the middle.
MIN_SQUARED_LENGTHS = (50.0, 100.0, 60.0)
LENGTH_POWER = 0.6
# What a site has seen only in spam also marks the first good mail of its kind. So neither a route
# nor a script adds more than this, which is below every tag threshold.
UNFAMILIAR_MARGIN = 0.15
MARGIN_PER_HAM_IN_SCRIPT = 0.1
# A language or a style that only spam has shown looks the same in an honest letter. So from the
# first of these shares of foreign features to the second, a text loses up to MOST_DOUBTED.
FOREIGN_SHARES = 0.01, 0.02
MOST_DOUBTED = 0.4
# But no more than this times its share of new features, so that learned spam counts in full.
DOUBT_PER_NEW = 5

Halves = NDArray[np.float16]
# Every half as a float. To look one up is quicker than numpy's conversion.
_FLOATS = np.arange(1 << 16, dtype="<u2").view("<f2").astype(np.float32)


class Totals(msgspec.Struct, frozen=True):
    ham: int = 0
    spam: int = 0
    ham_in_script: dict[int, int] = {}
    """By the script's slot."""


class Weighing(NamedTuple):
    """Of one message."""

    margin: float
    unfamiliar: float = 0.0
    """How much of the margin is for text in an unfamiliar script."""
    scales: Sequence[float] = ()
    """Each view's factor."""


class Weights(NamedTuple):
    totals: Totals
    table: Halves
    """A row a slot: its evidence times its weight, and the square of its evidence."""
    textbook: Halves
    """Each slot's plain log-likelihood ratio."""
    foreign: NDArray[np.bool]
    """Whether it is frequent in spam, and ham has hardly shown it."""

    @staticmethod
    def blank(totals: Totals) -> "Weights":
        table = np.zeros((SLOTS, 2), "<f2")
        return Weights(totals, table, np.zeros(SLOTS, "<f2"), np.zeros(SLOTS, bool))

    def margins(self, features: Features) -> list[float]:
        return [weighing.margin for weighing in self.weigh(features)]

    def terms(self, features: Features) -> Floats:
        """For each slot of a single message. They add up to its margin."""
        [weighing] = self.weigh(features)
        scales = np.array(weighing.scales, np.float32).repeat(np.diff(features.view_bounds))
        return self.table.take(features.slots, axis=0)[:, 0].astype(np.float32) * scales

    def weigh(self, features: Features) -> list[Weighing]:
        slots, view_bounds = features
        rows = _FLOATS.take(self.table.take(slots, axis=0).view("<u2"))
        # As one complex number, a term and its square are summed in a single pass.
        sums = np.add.reduceat(rows.view(np.complex64).ravel(), view_bounds[:-1]).tolist()
        # From here on plain numbers are faster than arrays.
        bounds, found = view_bounds.tolist(), []
        for at in range(0, len(sums), VIEWS):
            origin, header, text = sums[at : at + VIEWS]
            if bounds[at] == bounds[at + HEADER]:  # For an empty range, reduceat gives an element.
                origin = 0j
            most = math.inf
            start, end = bounds[at + TEXT : at + TEXT + 2]
            # A text without a new feature is no unfamiliar letter, but a copy of what was learned.
            if (script := slots.item(start)) in SCRIPT_SLOTS and not rows[start:end, 1].all():
                hams = self.totals.ham_in_script.get(script, 0)
                most = UNFAMILIAR_MARGIN + MARGIN_PER_HAM_IN_SCRIPT * hams
            share = 1 - self._doubt(slots[start:end], rows[start:end, 1]) if text.real > 0 else 1
            scales = (
                _scale(origin, ORIGIN, UNFAMILIAR_MARGIN),
                _scale(header, HEADER, math.inf),
                _scale(text, TEXT, most, share),
            )
            of_text = text.real * scales[TEXT]
            margin = origin.real * scales[ORIGIN] + header.real * scales[HEADER] + of_text
            found.append(Weighing(margin, max(of_text, 0) if most < math.inf else 0.0, scales))
        return found

    def _doubt(self, text: Slots, squares: Floats) -> float:
        least, most = FOREIGN_SHARES
        foreign = int(np.count_nonzero(self.foreign.take(text))) / len(text)
        if foreign <= least:
            return 0
        new = 1 - int(np.count_nonzero(squares)) / len(text)
        return min(MOST_DOUBTED * min((foreign - least) / (most - least), 1), DOUBT_PER_NEW * new)


def _scale(sums: complex, view: int, most: float, share: float = 1) -> float:
    """What turns the sum of a view's terms into a margin of at most `most`."""
    scale: float = share * (sums.imag + MIN_SQUARED_LENGTHS[view]) ** -LENGTH_POWER
    return scale if sums.real * scale <= most else most / sums.real
