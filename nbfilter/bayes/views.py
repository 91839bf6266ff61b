"""A message is weighed in three views, so that a long text cannot drown who sent it.

Each view has its own range of the table's slots.
"""

import numpy as np

from nbfilter.bayes.state import SLOT_BITS

ORIGIN, HEADER, TEXT = range(3)
EDGES = np.array([0, 1, 3, 16], np.uint32) << (SLOT_BITS - 4)
"""Where each view's slots begin, and where the last one's end."""

HAS_ORIGIN = 0
"""The slot of every message that has an origin. Each message has slots in the other views."""
OTHER_SCRIPT = int(EDGES[TEXT])
"""The slot of every message of which much is not in Latin letters."""
