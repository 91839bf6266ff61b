"""Words, word pairs, 4-grams and their shapes, hashed to the slots of the model's table.

A batch of messages is one array, so no Python runs per token and little per message.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from nbfilter.bayes.layout import EDGES, HEADER, SCRIPT_SLOTS, SLOT_BITS, TEXT, Features, Slots
from nbfilter.bayes.sections import (
    BODY,
    LEADING_FIELDS,
    NAMES,
    SUBJECT,
    fold,
    origin_words,
    other_script,
    sections,
)
from nbfilter.values import Excerpt

# Raise this with any change to a stored excerpt's features, or to the rows that votes leave.
# `init` and `restore` then rebuild the model.
VERSION = 3

BATCH = 64
# How much of the body gives 4-grams.
FRONT_BYTES = 500

# Begins each section. UTF-8 never holds this byte, so mail cannot fake it.
SECTION_MARK = b" \xff "
_PADDING = b" " * 8
_IN_WORD = bytes(byte > 127 or chr(byte).isalnum() or chr(byte) in "$'_" for byte in range(256))
# A shape keeps punctuation, and of the rest only what is a capital, a digit or another letter.
_SHAPES = bytes(
    0xFC if 65 <= byte <= 90 else 0xFD if 48 <= byte <= 57 else 0xFE
    if 97 <= byte <= 122 or 127 < byte < 255 else byte
    for byte in range(256)
)  # fmt: skip
# As operands, arrays without dimensions are cheaper than numbers, which numpy converts each time.
_MIX, _PAIR_MIX, _MARK, _FOLD_BITS, _WORD_SHIFT = (
    np.array(number, np.uint64)
    for number in (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, SECTION_MARK[1], 29, 64 - SLOT_BITS)
)
_GRAM_MIX, _GRAM_SHIFT, _SIZE_BITS, _SLOT_MASK = (
    np.array(number, np.uint32) for number in (0x9E3779B1, 32 - SLOT_BITS, 4, (1 << SLOT_BITS) - 1)
)
_BITS_BEYOND_WORD = np.array([64 - 8 * length for length in range(9)], np.uint64)
_SALTS = [BODY if section == BODY - 1 else section for section in range(len(NAMES))]
_SECTION_SALTS = np.tile((np.array(_SALTS, np.uint64) + 1) * _PAIR_MIX, BATCH)
_ORIGIN_SLOTS = int(EDGES[HEADER])

# While a batch is sorted, each slot carries its message's number in the bits above it.
_TAGS = np.arange(BATCH + 1, dtype=np.uint32) << SLOT_BITS
_VIEW_STARTS = (_TAGS[:, None] + EDGES[:-1]).ravel()


def _ranges(views: list[int]) -> NDArray[np.uint32]:
    """For each of these views of each message: its size in 16ths of the table, and its start."""
    sizes = np.diff(EDGES)[views] >> (SLOT_BITS - _SIZE_BITS)
    # Whole 16ths up to the view's end, which leaves the scripts' slots free.
    starts = EDGES[1:][views] - (sizes << (SLOT_BITS - _SIZE_BITS))
    return np.stack((np.tile(sizes, BATCH), (_TAGS[:BATCH, None] + starts).ravel()))


_SECTION_RANGES = _ranges([HEADER] * SUBJECT + [TEXT] * (len(NAMES) - SUBJECT))
_PIECE_RANGES = _ranges([HEADER, TEXT])


class Occurrences(NamedTuple):
    slots: Slots
    offsets: NDArray[np.intp]
    """In the marked, folded sections. Past their end, each offset is one of the origin's words."""


def extract(excerpts: Sequence[Excerpt], authserv_ids: Collection[str] = ()) -> Features:
    """Takes 1 to BATCH excerpts."""
    pages: list[bytes] = []
    pieces: list[bytes] = []
    singles: list[int] = []
    for number, excerpt in enumerate(excerpts):
        texts = _folded(excerpt)
        pages += texts
        pieces += _gram_pieces(texts)
        singles += _origin(origin_words(excerpt, authserv_ids), number << SLOT_BITS)
        singles += _script(texts, number << SLOT_BITS)
    slots, _, is_word, is_pair = _words(SECTION_MARK.join((b"", *pages)).lower())
    words, pairs = slots[0][is_word], slots[1][is_pair]
    tagged = np.concatenate((words, pairs, _grams(pieces), np.array(singles, np.uint32)))
    tagged.sort()
    distinct = np.empty(len(tagged), bool)
    distinct[0] = True
    np.not_equal(tagged[1:], tagged[:-1], out=distinct[1:])
    tagged = tagged.compress(distinct)
    view_bounds = tagged.searchsorted(_VIEW_STARTS[: len(excerpts) * (len(EDGES) - 1) + 1])
    tagged &= _SLOT_MASK
    return Features(tagged, view_bounds)


def locate(excerpt: Excerpt, authserv_ids: Collection[str]) -> Occurrences:
    """Each occurrence of each feature that `extract` finds."""
    texts = _folded(excerpt)
    page = SECTION_MARK.join((b"", *texts)).lower()
    slots, starts, is_word, is_pair = _words(page)
    words, pairs = slots[0][is_word], slots[1][is_pair]
    sections_at = [0, *accumulate(len(SECTION_MARK) + len(text) for text in texts)]
    header, text = _gram_pieces(texts)
    grams = _grams([header, text])
    origin, script = _origin(origin_words(excerpt, authserv_ids), 0), _script(texts, 0)
    # A pair counts for both of its words, and a 4-gram for the word at its middle.
    offsets = (
        starts[is_word],
        starts[is_pair],
        np.arange(len(header)) + 1,
        np.tile(np.arange(len(text) // 2), 2) + sections_at[BODY - 1] + 1,
        np.roll(starts, -1)[is_pair],
        np.arange(len(origin)) + len(page) + 1,
        np.full(len(script), sections_at[BODY]),
    )
    singles = np.array(origin + script, np.uint32)
    found = np.concatenate((words, pairs, grams, pairs, singles))
    return Occurrences(found, np.concatenate(offsets))


def _folded(excerpt: Excerpt) -> list[bytes]:
    texts = sections(excerpt)
    if b"".join(texts).isascii():
        return texts
    return [text if text.isascii() else fold(text) for text in texts]


def _gram_pieces(texts: list[bytes]) -> tuple[bytes, bytes]:
    """What gives 4-grams: the header's shape, and the start of the text followed by its shape."""
    header = SECTION_MARK.join((b"", *texts[: len(LEADING_FIELDS)]))
    start = SECTION_MARK.join((b"", texts[SUBJECT], texts[BODY][:FRONT_BYTES].lower()))
    return header.translate(_SHAPES), start.lower() + start.translate(_SHAPES)


def _origin(words: list[bytes], tag: int) -> list[int]:
    return [tag + crc32(word) % _ORIGIN_SLOTS for word in words]


def _script(texts: list[bytes], tag: int) -> list[int]:
    script = other_script(texts[SUBJECT] + texts[BODY])
    return [tag + SCRIPT_SLOTS[script]] if script else []


def _words(pages: bytes) -> tuple[Slots, NDArray[np.intp], NDArray[np.bool], NDArray[np.bool]]:
    """For each word or mark: its tagged slot and its pair's, its offset, and which slots count."""
    text = b"".join((_PADDING, pages, SECTION_MARK, _PADDING))
    in_word = np.frombuffer(text.translate(_IN_WORD), bool)
    edges = (in_word[8:] != in_word[7:-1]).nonzero()[0]
    starts, ends = edges[::2], edges[1::2]
    # A word is known by its first and last eight bytes, which is all of nearly every word.
    eight_bytes = np.ndarray(len(text) - 7, "<u8", text, 0, (1,))
    beyond = _BITS_BEYOND_WORD.take(ends - starts, mode="clip")
    head = eight_bytes[8:][starts] << beyond >> beyond
    hashes = (eight_bytes[ends] >> beyond) * _PAIR_MIX + head
    is_mark = head == _MARK
    marks = is_mark.nonzero()[0]
    sizes = marks[1:] - marks[:-1]
    hashes[:-1] += _SECTION_SALTS[: len(sizes)].repeat(sizes)
    # The word after a message's last is the next message's first mark, the same as its own.
    hashes[-1] = hashes[0]
    hashes ^= hashes >> _FOLD_BITS
    hashes *= _MIX
    words = hashes[:-1]
    both = np.concatenate((words, words * _PAIR_MIX + hashes[1:]))
    both >>= _WORD_SHIFT
    slots = _place(both.astype(np.uint32).reshape(2, -1), _SECTION_RANGES, sizes)
    # A mark is no word, and two marks are no pair: that a field is absent says nothing.
    is_word = ~is_mark
    return slots, starts[:-1], is_word[:-1], is_word[:-1] | is_word[1:]


def _grams(pieces: Sequence[bytes]) -> Slots:
    """Takes each message's header piece and text piece."""
    # Every piece begins with a mark, so the last grams of one never depend on the next.
    text = b"".join((*pieces, SECTION_MARK))
    grams: Slots = np.ndarray(len(text) - 3, "<u4", text, 0, (1,)) * _GRAM_MIX
    grams >>= _GRAM_SHIFT
    return _place(grams, _PIECE_RANGES, list(map(len, pieces)))


def _place(hashes: Slots, ranges: NDArray[np.uint32], runs: NDArray[np.intp] | list[int]) -> Slots:
    """Moves hashes of SLOT_BITS into the slots of their message and view: a run to each range."""
    spread = ranges[:, : len(runs)].repeat(runs, axis=1)
    hashes *= spread[0]
    hashes >>= _SIZE_BITS
    hashes += spread[1]
    return hashes
