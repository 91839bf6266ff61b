"""Working through much mail in batches, so that memory does not grow with it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Self, TypeVar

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
        self._file: IO[bytes] | None = None
        self._written = 0
        self._unwritten = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def put(self, data: bytes) -> int:
        """Returns the place at which `get` finds it."""
        place = (self._written + len(self._unwritten)) * _SIZES + len(data)
        self._unwritten += data
        if len(self._unwritten) > IN_MEMORY_BYTES:
            self._write()
        return place

    def get(self, place: int) -> bytes:
        start, size = divmod(place, _SIZES)
        if self._file and start < self._written:
            return os.pread(self._file.fileno(), size, start)
        start -= self._written
        return bytes(self._unwritten[start : start + size])

    def close(self) -> None:
        self._unwritten.clear()
        if self._file:
            with suppress(OSError):  # It tries again to write what did not fit.
                self._file.close()

    def _write(self) -> None:
        from tempfile import TemporaryFile  # Slow to import, and scoring never needs it.

        try:
            self._file = self._file or TemporaryFile()  # noqa: SIM115
            self._written += self._file.write(self._unwritten)
            self._file.flush()
        except OSError as error:
            raise StoreError(
                f"cannot write a temporary file: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None
        self._unwritten.clear()
