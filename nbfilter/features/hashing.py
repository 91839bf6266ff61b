"""Words, word pairs and 4-grams, hashed to the slots of the model's table.

A batch of messages is one array, so no Python runs per token and little per message.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.state import SLOT_BITS, Slots
from nbfilter.features.folding import fold
from nbfilter.features.sections import BODY, NAMES, sections
from nbfilter.values import Excerpt

# Raise this with any change to the features of a stored excerpt; models then ask for `retrain`.
VERSION = 2

BATCH = 64
GRAM_BYTES_OF_BODY = 700

# Begins each section. UTF-8 never holds this byte, so mail cannot fake it.
SECTION_MARK = b" \xff "
_PADDING = b" " * 8
_IN_WORD = bytes(byte > 127 or chr(byte).isalnum() or chr(byte) in "$'_" for byte in range(256))
_MIX = np.uint64(0x9E3779B97F4A7C15)
_PAIR_MIX = np.uint64(0xC2B2AE3D27D4EB4F)
_GRAM_MIX = np.uint32(0x9E3779B1)
_SECTION_SALTS = np.tile(np.arange(1, len(NAMES) + 1, dtype=np.uint64) * _PAIR_MIX, BATCH)
_MESSAGE_TAGS = np.arange(BATCH + 1, dtype=np.uint32) << SLOT_BITS
_SECTION_TAGS = _MESSAGE_TAGS.repeat(len(NAMES))
_BITS_BEYOND_WORD = np.array([64 - 8 * length for length in range(9)], np.uint64)


class Features(NamedTuple):
    slots: Slots
    """Each message's distinct slots, one message after another."""
    bounds: NDArray[np.intp]
    """Where each message's slots begin, and where the last one's end."""

    def split(self) -> list[Slots]:
        bounds = self.bounds.tolist()
        return [self.slots[start:end] for start, end in pairwise(bounds)]


def extract(excerpts: Sequence[Excerpt]) -> Features:
    """Takes 1 to BATCH excerpts."""
    pages, fronts = zip(*map(_page, excerpts), strict=True)
    words, pairs, _ = _words(b"".join(pages))
    tagged = np.concatenate((words, pairs, _grams(fronts)))
    tagged.sort()
    distinct = np.empty(len(tagged), bool)
    distinct[0] = True
    np.not_equal(tagged[1:], tagged[:-1], out=distinct[1:])
    tagged = tagged.compress(distinct)
    bounds = tagged.searchsorted(_MESSAGE_TAGS[: len(excerpts) + 1])
    tagged &= (1 << SLOT_BITS) - 1
    return Features(tagged, bounds)


def locate(excerpt: Excerpt) -> tuple[Slots, NDArray[np.intp]]:
    """Each occurrence of a feature: its slot, and its offset in the marked, folded sections."""
    page, front = _page(excerpt)
    words, pairs, starts = _words(page)
    grams = _grams([front])
    # A pair counts for both of its words, and a 4-gram for the word at its middle.
    slots = np.concatenate((words, pairs, pairs, grams))
    return slots, np.concatenate((starts, starts, np.roll(starts, -1), np.arange(len(grams)) + 1))


def _page(excerpt: Excerpt) -> tuple[bytes, bytes]:
    """All sections as one text, and the front of that text that gives 4-grams."""
    texts = sections(excerpt)
    if not b"".join(texts).isascii():
        texts = [text if text.isascii() else fold(text) for text in texts]
    page = SECTION_MARK.join((b"", *texts)).lower()
    before_body = sum(map(len, texts[:BODY])) + len(SECTION_MARK) * (BODY + 1)
    return page, page[: before_body + min(len(texts[BODY]), GRAM_BYTES_OF_BODY)]


def _words(pages: bytes) -> tuple[Slots, Slots, NDArray[np.intp]]:
    """The slots of words and of pairs, tagged with their message's number, and words' offsets."""
    text = _PADDING + pages + _PADDING
    in_word = np.frombuffer(text.translate(_IN_WORD), bool)
    edges = (in_word[8:] != in_word[7:-1]).nonzero()[0]
    starts, ends = edges[::2], edges[1::2]
    # A word is known by its first and last eight bytes, which is all of nearly every word.
    eight_bytes = np.ndarray(len(text) - 7, "<u8", text, 0, (1,))
    beyond = _BITS_BEYOND_WORD.take(ends - starts, mode="clip")
    head = eight_bytes[8:][starts] << beyond >> beyond
    hashes = (eight_bytes[ends] >> beyond) * _PAIR_MIX + head
    section = (head == SECTION_MARK[1]).cumsum()
    section -= 1
    hashes += _SECTION_SALTS.take(section)
    hashes ^= hashes >> 29
    hashes *= _MIX
    paired = hashes * _PAIR_MIX
    # The word after a message's last is the next message's first mark, the same as its own.
    paired[:-1] += hashes[1:]
    paired[-1:] += hashes[:1]
    tags = _SECTION_TAGS.take(section)
    words = (hashes >> (64 - SLOT_BITS)).astype(np.uint32) | tags
    return words, (paired >> (64 - SLOT_BITS)).astype(np.uint32) | tags, starts


def _grams(fronts: Sequence[bytes]) -> Slots:
    # Every front begins with a mark, so the last grams of one never depend on the next.
    text = b"".join((*fronts, SECTION_MARK))
    grams: Slots = np.ndarray(len(text) - 3, "<u4", text, 0, (1,)) * _GRAM_MIX
    grams >>= 32 - SLOT_BITS
    grams |= _MESSAGE_TAGS[: len(fronts)].repeat([len(front) for front in fronts])
    return grams
