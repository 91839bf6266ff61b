"""Working through much mail in batches, so that memory does not grow with it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Self, TypeVar

from nbfilter.errors import StoreError

T = TypeVar("T")

IN_MEMORY_BYTES = 512 * 1024
# A place tells where the bytes start, and how many they are.
_SIZES = 1 << 32


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class SpillFile:
    """Where bytes wait until they are needed."""

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile  # Slow to import, and scoring never needs it.

        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def put(self, data: bytes) -> int:
        """Returns the place at which `get` finds it."""
        try:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise StoreError(
                f"cannot write a temporary file: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None
        return start * _SIZES + len(data)

    def get(self, place: int) -> bytes:
        start, size = divmod(place, _SIZES)
        self._file.seek(start)
        return self._file.read(size)

    def close(self) -> None:
        with suppress(OSError):  # It tries again to write what did not fit.
            self._file.close()
