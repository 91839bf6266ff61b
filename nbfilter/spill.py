"""Where a batch's bytes wait, so that memory does not grow with the mail."""

from contextlib import suppress
from typing import Self

from nbfilter.errors import StoreError

IN_MEMORY_BYTES = 512 * 1024


class SpillFile:
    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile  # Slow to import, and scoring never needs it.

        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._end = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def put(self, data: bytes) -> int:
        """Returns the place at which `get` finds it."""
        place = self._end
        try:
            self._file.seek(place)
            self._end += self._file.write(len(data).to_bytes(4) + data)
            self._file.flush()  # Or a full disk would show only at a later read.
        except OSError as error:
            raise StoreError(
                f"cannot write a temporary file: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None
        return place

    def get(self, place: int) -> bytes:
        self._file.seek(place)
        return self._file.read(int.from_bytes(self._file.read(4)))

    def close(self) -> None:
        with suppress(OSError):  # It tries again to write what did not fit.
            self._file.close()
