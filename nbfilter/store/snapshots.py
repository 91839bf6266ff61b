"""The stored snapshot, and how far it is behind the votes."""

import os
import time
import zlib
from typing import NamedTuple

import numpy as np

from nbfilter.bayes.layout import Buffer
from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.store.database import Database, places

# Read in pieces, a snapshot is in memory once instead of three times.
_PIECE_BYTES = 256 * 1024
# In seconds. A longer rest comes from a wrong clock.
_LONGEST_REST = 1200


class Head(NamedTuple):
    """The one row of `fit`."""

    snapshot_id: int
    """Random, so that a reader also notices a model that was restored or replaced."""
    features_version: int
    revision: int
    """Of the ledger. It rises by one for each message whose votes change."""
    fitted_revision: int
    fitted_at: float
    cpu_seconds: float
    """What that fit took."""
    due_at: float | None
    """Since when, or from when, the snapshot is not what the votes give."""
    resting_until: float
    """No daemon begins a fit before then, as one is under way or has just ended."""

    @property
    def is_due(self) -> bool:
        has_expired = self.due_at is not None and self.due_at <= time.time()
        return has_expired or self.revision != self.fitted_revision

    @property
    def is_resting(self) -> bool:
        return 0 < self.resting_until - time.time() < _LONGEST_REST


class Snapshots:
    """Changes belong inside a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._query = database.query

    def head(self) -> Head:
        if not (rows := self._query("SELECT * FROM fit")):
            raise self._damaged()
        return Head(*rows[0])

    def check_release(self, features_version: int) -> None:
        if self.head().features_version != features_version:
            raise StoreError(
                f"the model at {self._database.location} has another release's features; "
                "run `nbfilter init` to rebuild it, and then restart the daemon"
            )

    def set_head(self, head: Head) -> None:
        self._query("DELETE FROM fit")
        self._query(f"INSERT INTO fit VALUES ({places(head)})", head)

    def fall_behind(self, messages: int) -> None:
        """The votes on so many messages have changed."""
        head, now = self.head(), time.time()
        due_at = min(head.due_at or now, now)
        self.set_head(head._replace(revision=head.revision + messages, due_at=due_at))

    def load(self) -> Buffer:
        """The dump. It belongs inside `reading`."""
        sizes = self._query("SELECT piece, length(data) FROM snapshot ORDER BY piece")
        packed, start = bytearray(sum(size for _, size in sizes)), 0
        for piece, size in sizes:
            [(data,)] = self._query("SELECT data FROM snapshot WHERE piece = ?", [piece])
            packed[start : start + size] = data
            start += size
        try:
            return unpack(memoryview(packed))
        except ValueError:
            raise self._damaged() from None

    def save(self, packed: bytes) -> int:
        """Returns an id for the head."""
        starts = range(0, len(packed), _PIECE_BYTES)
        self._query("DELETE FROM snapshot")
        self._database.execute_many(
            "INSERT INTO snapshot VALUES (?, ?)",
            enumerate(packed[start : start + _PIECE_BYTES] for start in starts),
        )
        return int.from_bytes(os.urandom(7))

    def _damaged(self) -> DamagedModelError:
        return DamagedModelError(
            f"the weights in {self._database.location} are damaged; "
            "fit them again with `nbfilter retrain`, or use `nbfilter restore` with a backup"
        )


def pack(dump: Buffer) -> bytes:
    """Without its words of zeros, which most of a small model is. zlib would take far longer."""
    words = np.frombuffer(dump, np.uint32)
    kept = words != 0
    body = b"".join((len(words).to_bytes(4), np.packbits(kept).data, words.compress(kept).data))
    return zlib.crc32(body).to_bytes(4) + body


def unpack(packed: memoryview) -> memoryview:
    """SQLite does not notice a damaged page, and damaged weights could junk good mail."""
    if len(packed) < 8 or zlib.crc32(packed[4:]).to_bytes(4) != packed[:4]:
        raise ValueError("wrong checksum")
    words = np.zeros(int.from_bytes(packed[4:8]), np.uint32)
    end = 8 + (len(words) + 7) // 8
    kept = np.unpackbits(np.frombuffer(packed[8:end], np.uint8)).view(bool)
    words[np.flatnonzero(kept)] = np.frombuffer(packed[end:], np.uint32)
    return words.data.cast("B")
