"""The log in an SQLite file."""

import os
import shutil
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from nbfilter.batches import batched
from nbfilter.errors import MissingModelError, StoreError
from nbfilter.store.sqlite import SQLite

# The mail queue and the model may be on this disk, and need the last of it more.
LEAST_FREE_BYTES, LEAST_FREE_SHARE = 100 * 2**20, 0.05
_VALUES_AT_ONCE = 200


class LogFile(SQLite):
    holds = "the message log"
    application_id = int.from_bytes(b"nbfl")
    page_size = 4096
    when_damaged = "delete that file, and a new log begins"

    def _identify(self) -> tuple[int, int]:
        try:
            return super()._identify()
        except MissingModelError:
            raise StoreError(f"the message log at {self.location} is gone; try again") from None

    def insert(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        disk = shutil.disk_usage(os.path.dirname(self.location))
        if disk.free < min(LEAST_FREE_BYTES, LEAST_FREE_SHARE * disk.total):
            raise StoreError(f"the disk of {self.location} is nearly full; free some disk space")
        if not (rows := list(rows)):
            return
        places = f"({', '.join('?' * len(rows[0]))})"
        # A statement costs more than a narrow row does.
        at_once = _VALUES_AT_ONCE // len(rows[0])
        whole = len(rows) - len(rows) % at_once
        self.execute_many(
            f"INSERT INTO {table} VALUES {', '.join([places] * at_once)}",
            (list(chain.from_iterable(piece)) for piece in batched(rows[:whole], at_once)),
        )
        self.execute_many(f"INSERT INTO {table} VALUES {places}", rows[whole:])
