"""Unfamiliar is not spam.

If a site has seen a script, a language or a kind of header only in spam, then every feature of it
points to spam, in an everyday letter too. So a view counts in full only if some ham is written like
it. A text also does if it has hardly anything but what has been learned, as a copy of spam has.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.state import HAM, SCRIPT_SLOTS, State

# A feature is established once it has been seen this often.
ESTABLISHED = 3
# For each so many ham lessons, one sighting in ham could be a stray, or a collision of hashes.
LESSONS_PER_STRAY = 100
# Even of spam, this share of the established features is seen in ham, if any ham is like it.
FAMILIAR_SHARE = 0.7
# Much ham holds a little of any language, so for a text the share grows from one to the other.
FAMILIAR_TEXT_SHARES = 0.65, 0.9
# From the first of these shares of new features to the second, a text becomes a known one.
STRANGE_SHARE, KNOWN_SHARE = 0.1, 0.04
# Little ham has few words of any language, so at first only another script is unfamiliar.
# With so many ham lessons, any text can lose half of its weight.
HALF_TELLING_LESSONS = 200
# A text in another script adds at most this to the margin, and more for each such ham.
MAX_SCRIPT_MARGIN, MARGIN_PER_HAM_IN_SCRIPT = 0.2, 0.1
# A script that more than this share of the ham is in counts as Latin does.
USUAL_SCRIPT_SHARE = 0.2

Floats = NDArray[np.float32]


def tally(ham: Floats, spam: Floats, lessons: list[int], out: Floats) -> None:
    """Three rows of 0 and 1: which features are new, established, and also seen in ham."""
    spam_share, none, enough, strays = _limits(*lessons)
    sightings = spam * spam_share
    sightings += ham
    out[0] = np.equal(sightings, none)
    out[1] = established = sightings >= enough
    out[2] = established & (ham > strays)


@lru_cache(maxsize=4)
def _limits(ham: int, spam: int) -> list[Floats]:
    """As arrays, because numpy converts a number anew for each operation."""
    # As if there were no more spam than ham, which could not have shown them all.
    spam_share = min(ham / max(spam, 1), 1)
    strays = min(ham // LESSONS_PER_STRAY, ESTABLISHED - 1)
    return [np.array(limit, np.float32) for limit in (spam_share, 0, ESTABLISHED, strays)]


def of_header(established: float, in_ham: float, familiar_share: float = FAMILIAR_SHARE) -> float:
    """From 0 to 1. Takes the view's sums of the rows of `tally`."""
    return min(((in_ham + 1) / ((established + 1) * familiar_share)) ** 2, 1)


def of_text(
    state: State,
    first_slot: int,
    margin: float,
    new_share: float,
    established: float,
    in_ham: float,
) -> float:
    ham_lessons = state.lessons[HAM]
    doubt = HALF_TELLING_LESSONS / (HALF_TELLING_LESSONS + ham_lessons)
    at_first, at_last = FAMILIAR_TEXT_SHARES
    found = of_header(established, in_ham, at_last + doubt * (at_first - at_last))
    in_script = state.table.item(first_slot, HAM)
    if first_slot in SCRIPT_SLOTS and in_script <= USUAL_SCRIPT_SHARE * ham_lessons:
        # Few lessons in a script establish hardly any of its features, so its lessons are counted.
        most = MAX_SCRIPT_MARGIN + MARGIN_PER_HAM_IN_SCRIPT * in_script
        # Its letters take several bytes, so even a new text has few new 4-grams.
        return min(found, most / max(margin, most)) if new_share else 1
    if (found := max(found, doubt)) == 1:
        return 1
    # The fuller the table, the more new features seem known.
    new_share /= 1 - state.vocabulary / (len(state.table) + 1)
    return min(max(found, (STRANGE_SHARE - new_share) / (STRANGE_SHARE - KNOWN_SHARE)), 1)
