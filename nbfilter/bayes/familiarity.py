"""Unfamiliar is not spam.

If a site has seen a script, a language or a kind of header only in spam, then every feature of it
points to spam, in an everyday letter too. So a view counts in full only if some ham is written like
it. A text also does if it has hardly anything but what has been learned, as a copy of spam has.
"""

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.state import HAM, Slots, State
from nbfilter.bayes.views import EDGES, ORIGIN, OTHER_SCRIPT, TEXT

# A feature is established once it has been seen this often.
ESTABLISHED = 3
# For each so many ham lessons, one sighting in ham could be a stray, or a collision of hashes.
LESSONS_PER_STRAY = 100
# Even of spam, this share of the established features is seen in ham, if any ham is like it.
FAMILIAR_SHARE = 0.7
# From the first of these shares of new features to the second, a text becomes a known one.
STRANGE_SHARE, KNOWN_SHARE = 0.1, 0.04
# Little ham has few words of any language, so at first only another script is unfamiliar.
# With so many ham lessons, any text can lose half of its weight.
HALF_TELLING_LESSONS = 500
# With so much ham in other scripts, such a text can count in full. With none it counts half.
ENOUGH_IN_SCRIPT = 10

_VIEWS = len(EDGES) - 1

Floats = NDArray[np.float32]


def tally(ham: Floats, spam: Floats, lessons: list[int], out: Floats) -> None:
    """Three rows of 0 and 1: which features are new, established, and also seen in ham."""
    new, established, in_ham = out
    # As if there were no more spam than ham, which could not have shown them all.
    sightings = spam * min(lessons[0] / max(lessons[1], 1), 1)
    sightings += ham
    np.equal(sightings, 0, out=new)
    np.greater_equal(sightings, ESTABLISHED, out=established)
    np.greater(ham, min(lessons[0] // LESSONS_PER_STRAY, ESTABLISHED - 1), out=in_ham)
    in_ham *= established


def factors(state: State, slots: Slots, view_bounds: NDArray[np.intp], tallies: Floats) -> Floats:
    """From 0 to 1, for each view of each message. Takes the views' sums of the rows of `tally`."""
    new, established, in_ham = tallies.reshape(3, -1, _VIEWS)
    found: Floats = np.square((in_ham + 1) / ((established + 1) * FAMILIAR_SHARE))
    # That only spam comes from a network or a domain is just what the origin should tell.
    found[:, ORIGIN] = 1
    text, starts = found[:, TEXT], view_bounds[TEXT::_VIEWS]
    in_other_script = slots.take(starts) == OTHER_SCRIPT
    if min(found.ravel().tolist()) >= 1 and not any(in_other_script.tolist()):
        return np.minimum(found, 1, out=found)
    least = HALF_TELLING_LESSONS / (HALF_TELLING_LESSONS + state.lessons[HAM])
    # Few lessons in a script establish hardly any of its features, so its lessons are counted.
    most = 0.5 + 0.5 * int(state.table[OTHER_SCRIPT, HAM]) / ENOUGH_IN_SCRIPT
    text = np.where(in_other_script, np.minimum(text, most), np.maximum(text, least))
    # The fuller the table, the more new features seem known.
    free = 1 - state.vocabulary / (len(state.table) + 1)
    new_share = new[:, TEXT] / ((view_bounds[_VIEWS::_VIEWS] - starts) * free)
    found[:, TEXT] = np.maximum(text, (STRANGE_SHARE - new_share) / (STRANGE_SHARE - KNOWN_SHARE))
    return np.minimum(found, 1, out=found)
