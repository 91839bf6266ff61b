"""How well scores rank spam above ham."""

import numpy as np
from numpy.typing import ArrayLike


def one_minus_roca_percent(ham_scores: ArrayLike, spam_scores: ArrayLike) -> float | None:
    """The percentage of ham/spam pairs that are ranked in the wrong order; a tie counts half."""
    ham, spam = np.asarray(ham_scores), np.sort(spam_scores)
    if not (ham.size and spam.size):
        return None
    twice_wrong = spam.searchsorted(ham, "left").sum() + spam.searchsorted(ham, "right").sum()
    return float(50 * twice_wrong / (ham.size * spam.size))
