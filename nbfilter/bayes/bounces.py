"""The features that the model knows as spam mainly from bounces.

Once people junk bounces of forged mail, every mail server's wording points to spam. A bounce of a
user's own letter is weighed without it. What is known from other spam still counts.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.weights import Weights


def wording(in_bounces: NDArray[np.int32], in_spam: NDArray[np.int32]) -> bytes:
    """From each slot's count of spam lessons that are bounces, and of all spam lessons."""
    is_theirs = 2 * in_bounces > in_spam
    return zlib.compress(np.packbits(is_theirs).data, 1) if is_theirs.any() else b""


def without(weights: Weights, wording: bytes) -> Weights:
    slots = np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(wording), np.uint8)))
    table, textbook = weights.table.copy(), weights.textbook.copy()
    table[slots] = textbook[slots] = 0
    return weights._replace(table=table, textbook=textbook)
