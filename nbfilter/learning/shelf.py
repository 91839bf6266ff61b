"""Where a batch's features and samples wait, so that memory does not grow with the mail."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from nbfilter.batches import batched
from nbfilter.bayes.state import Slots
from nbfilter.features import hashing
from nbfilter.store.ledger import Lesson, pack
from nbfilter.values import Sample

T = TypeVar("T")

_IN_MEMORY_BYTES = 16 * 1024 * 1024


def with_slots(items: Iterable[tuple[T, Sample]]) -> Iterator[tuple[T, Sample, Slots]]:
    for batch in batched(items, hashing.BATCH):
        features = hashing.extract([sample for _, sample in batch])
        for (item, sample), slots in zip(batch, features.split(), strict=True):
            yield item, sample, slots


class Shelf:
    """Holds one entry for each message and user."""

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile  # Slow to import, and only learning needs it.

        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._end = 0
        self._places: dict[tuple[bytes, str], tuple[int, int, int]] = {}

    def put(self, lesson: Lesson, slots: Slots, sample: Sample | None = None) -> None:
        data = slots.tobytes() + (pack(sample) if sample else b"")
        self._places[lesson.key, lesson.user] = self._end, slots.nbytes, len(data) - slots.nbytes
        self._file.seek(self._end)
        self._end += self._file.write(data)

    def slots(self, lesson: Lesson) -> Slots:
        start, slot_bytes, _ = self._places[lesson.key, lesson.user]
        self._file.seek(start)
        return np.frombuffer(self._file.read(slot_bytes), np.uint32)

    def packed_sample(self, lesson: Lesson) -> bytes:
        start, slot_bytes, sample_bytes = self._places[lesson.key, lesson.user]
        self._file.seek(start + slot_bytes)
        return self._file.read(sample_bytes)

    def close(self) -> None:
        self._file.close()
