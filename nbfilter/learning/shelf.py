"""Where a batch's features and excerpts wait, so that memory does not grow with the mail."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import numpy as np

from nbfilter.batches import batched
from nbfilter.bayes.state import Slots
from nbfilter.errors import StoreError
from nbfilter.features import hashing
from nbfilter.store.ledger import Lesson, pack
from nbfilter.values import Excerpt

T = TypeVar("T")

_IN_MEMORY_BYTES = 16 * 1024 * 1024
# Begins an entry: the bytes of its slots, and of its excerpt.
_SIZES = struct.Struct("II")


def with_slots(items: Iterable[tuple[T, Excerpt]]) -> Iterator[tuple[T, Excerpt, Slots]]:
    for batch in batched(items, hashing.BATCH):
        features = hashing.extract([excerpt for _, excerpt in batch])
        for (item, excerpt), slots in zip(batch, features.split(), strict=True):
            yield item, excerpt, slots


class Shelf:
    """Holds one entry for each message and user."""

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile  # Slow to import, and only learning needs it.

        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._end = 0
        self._places: defaultdict[str, dict[bytes, int]] = defaultdict(dict)

    def put(self, lesson: Lesson, slots: Slots, excerpt: Excerpt | None = None) -> None:
        packed = pack(excerpt) if excerpt else b""
        entry = b"".join((_SIZES.pack(slots.nbytes, len(packed)), slots.tobytes(), packed))
        self._places[lesson.user][lesson.key] = self._end
        try:
            self._file.seek(self._end)
            self._end += self._file.write(entry)
            self._file.flush()  # Or a full disk would show only at a later read.
        except OSError as error:
            raise StoreError(
                f"cannot write a temporary file: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None

    def slots(self, lesson: Lesson) -> Slots:
        slot_bytes, _ = self._seek(lesson)
        return np.frombuffer(self._file.read(slot_bytes), np.uint32)

    def packed_sample(self, lesson: Lesson) -> bytes:
        slot_bytes, sample_bytes = self._seek(lesson)
        return self._file.read(slot_bytes + sample_bytes)[slot_bytes:]

    def close(self) -> None:
        with suppress(OSError):  # It tries again to write what did not fit.
            self._file.close()

    def _seek(self, lesson: Lesson) -> tuple[int, ...]:
        self._file.seek(self._places[lesson.user][lesson.key])
        return _SIZES.unpack(self._file.read(_SIZES.size))
