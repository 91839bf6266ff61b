"""Where a message's features lie in the model's table."""

from collections.abc import Sequence
from itertools import pairwise
from mmap import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SLOT_BITS = 21
SLOTS = 1 << SLOT_BITS
# A message is weighed in three views, so that a long text cannot drown who sent it.
ORIGIN, HEADER, TEXT = range(VIEWS := 3)
SCRIPTS = 128
"""The text's first slots. A message of which much is not in Latin letters has one of them."""
_PART = SLOTS // 16
EDGES = np.array([0, _PART - SCRIPTS, 3 * _PART - SCRIPTS, SLOTS], np.uint32)
"""Where each view's slots begin, and where the last one's end."""
SCRIPT_SLOTS = range(EDGES[TEXT], EDGES[TEXT] + SCRIPTS)

Slots = NDArray[np.uint32]
Floats = NDArray[np.float32]
Buffer = bytes | mmap | memoryview


class Features(NamedTuple):
    """Of one or more messages. Each has slots in the header and the text, but maybe no origin."""

    slots: Slots
    """Each message's distinct slots in rising order, one message after another."""
    view_bounds: NDArray[np.intp]
    """Where each view of each message begins, and where the last one ends."""

    @property
    def bounds(self) -> NDArray[np.intp]:
        """Where each message's slots begin, and where the last one's end."""
        return self.view_bounds[::VIEWS]

    def split(self) -> list["Features"]:
        views = self.view_bounds
        return [
            Features(self.slots[start:end], views[n * VIEWS : (n + 1) * VIEWS + 1] - start)
            for n, (start, end) in enumerate(pairwise(self.bounds.tolist()))
        ]

    @staticmethod
    def join(singles: Sequence["Features"]) -> "Features":
        sizes = np.diff([one.view_bounds for one in singles])
        return Features(
            np.concatenate([one.slots for one in singles]), np.append(0, sizes.cumsum())
        )
