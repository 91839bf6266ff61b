"""From the points of slots back to the words of the message."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.hashing import SECTION_MARK, locate
from nbfilter.bayes.layout import Slots
from nbfilter.bayes.sections import NAMES, fold, origin_words, sections
from nbfilter.values import Clue, Excerpt


def clues(
    excerpt: Excerpt, slots: Slots, points: NDArray[np.float64], authserv_ids: Collection[str] = ()
) -> list[Clue]:
    """Each slot's points are shared among the words that it came from, so none are lost."""
    occurrences, offsets = locate(excerpt, authserv_ids)
    index = slots.searchsorted(occurrences)
    shares = (points / np.bincount(index))[index]
    starts, words = _words_as_written(excerpt, authserv_ids)
    by_word = np.bincount(np.searchsorted(starts, offsets, "right") - 1, shares, len(words))
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for word, share in zip(words, by_word.tolist(), strict=True):
        totals[word] += share
    return [
        Clue(field, text, total)
        for (field, text), total in totals.items()
        if total or text not in ("(present)", "(absent)")
    ]


def _words_as_written(
    excerpt: Excerpt, authserv_ids: Collection[str]
) -> tuple[list[int], list[tuple[str, str]]]:
    starts, words = [], []
    end = 0
    for name, text in zip(NAMES, sections(excerpt), strict=True):
        offset, end = end, end + len(SECTION_MARK) + len(fold(text))
        starts.append(offset)
        words.append((name, "(present)" if text else "(absent)"))
        offset += len(SECTION_MARK) - 1
        for word in text.split(b" "):
            if word:
                starts.append(offset)
                words.append((name, word.decode(errors="ignore").lower()))
            offset += len(fold(word)) + 1
    for offset, word in enumerate(origin_words(excerpt, authserv_ids), end + 1):
        starts.append(offset)
        words.append(("origin", word.decode(errors="ignore")))
    return starts, words
