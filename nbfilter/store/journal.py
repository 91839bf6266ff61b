"""The model's state as it is stored: a checkpoint, and the changes made since.

A mark then writes a few kilobytes, and a reader that is a little behind reads only those.
Each commit gets a random id and names its parent's, so a reader also notices a model that
was restored or replaced.
"""

import os
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from nbfilter.bayes.state import Buffer, Change, State
from nbfilter.errors import DamagedModelError
from nbfilter.store.database import Database

# Bounds the work of opening a model.
MAX_CHANGES = 400
# Read in pieces, a checkpoint is in memory once instead of three times.
_PIECE_BYTES = 256 * 1024

_Stored = tuple[int, bytes, bool, int, float | None, int, bool, int]


class Head(NamedTuple):
    sequence: int
    commit_id: int
    """Its column is `stamp`."""
    checkpointed: int
    features_version: int


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database

    def head(self) -> Head:
        rows = self._database.query("SELECT * FROM journal")
        if not rows:
            raise self._damaged()
        return Head(*rows[0])

    def changes_since(self, known: Head) -> list[Change] | None:
        """None if the stored changes do not lead on from there."""
        rows = self._rows_after(known.sequence)
        if not rows or rows[0][0] != known.commit_id:
            return None
        return self._decode(rows)

    def load(self, head: Head) -> State:
        if head.sequence == 0:
            return State.empty(head.features_version)
        try:
            state = State.load(self._read_checkpoint())
        except ValueError:
            raise self._damaged() from None
        for change in self._decode(self._rows_after(head.checkpointed)):
            state.apply(change)
        return state

    def commit(self, state: State, changes: Sequence[Change] | None) -> Head:
        """`changes` led to `state`. None stores the state whole and erases all earlier changes."""
        query = self._database.query
        old = self.head()
        sequence = old.sequence + (len(changes) if changes else 1)
        checkpointed = old.checkpointed
        if changes:
            query(
                "INSERT INTO changes VALUES (?, ?, ?)",
                [sequence, old.commit_id, encode_changes(changes)],
            )
        if not changes or old.sequence == 0 or sequence - checkpointed > MAX_CHANGES:
            query(
                "DELETE FROM changes WHERE sequence <= ?", [checkpointed if changes else sequence]
            )
            self._write_checkpoint(state.dump())
            checkpointed = sequence
        return self._set_head(sequence, checkpointed, state.features_version)

    def clear(self, features_version: int) -> None:
        """The state of an empty ledger, which takes no room."""
        for table in ("checkpoint", "changes"):
            self._database.query(f"DELETE FROM {table}")
        self._set_head(0, 0, features_version)

    def _set_head(self, sequence: int, checkpointed: int, features_version: int) -> Head:
        head = Head(sequence, int.from_bytes(os.urandom(7)), checkpointed, features_version)
        self._database.query(
            "UPDATE journal SET sequence = ?, stamp = ?, checkpointed = ?, features_version = ?",
            head,
        )
        return head

    def _write_checkpoint(self, dump: bytes) -> None:
        pieces = (dump[start : start + _PIECE_BYTES] for start in range(0, len(dump), _PIECE_BYTES))
        self._database.query("DELETE FROM checkpoint")
        self._database.execute_many("INSERT INTO checkpoint VALUES (?, ?)", enumerate(pieces))

    def _read_checkpoint(self) -> memoryview:
        sizes = self._database.query("SELECT piece, length(state) FROM checkpoint ORDER BY piece")
        # numpy asks for huge pages, in which a slot is found sooner.
        dump = np.empty(sum(size for _, size in sizes), np.uint8).data
        start = 0
        for piece, size in sizes:
            [(data,)] = self._database.query(
                "SELECT state FROM checkpoint WHERE piece = ?", [piece]
            )
            dump[start : start + size] = data
            start += size
        return dump

    def _rows_after(self, sequence: int) -> list[tuple[int, bytes]]:
        sql = "SELECT parent_stamp, change FROM changes WHERE sequence > ? ORDER BY sequence"
        return self._database.query(sql, [sequence])

    def _decode(self, rows: list[tuple[int, bytes]]) -> list[Change]:
        try:
            return [change for _, data in rows for change in decode_changes(data)]
        except zlib.error:
            raise self._damaged() from None

    def _damaged(self) -> DamagedModelError:
        return DamagedModelError(
            f"the counts in {self._database.location} are damaged; "
            "rebuild them with `nbfilter retrain`, or use `nbfilter restore` with a backup"
        )


def decode_changes(data: Buffer) -> list[Change]:
    stored = msgspec.msgpack.decode(zlib.decompress(data), type=list[_Stored])
    return [
        Change(label, np.frombuffer(slots, "<u4"), *rest)  # type: ignore[arg-type]
        for label, slots, *rest in stored
    ]


def encode_changes(changes: Sequence[Change]) -> bytes:
    stored = [(c.label, c.slots.astype("<u4").tobytes(), *c[2:]) for c in changes]
    return zlib.compress(msgspec.msgpack.encode(stored), level=0)  # For zlib's checksum.
