"""Facts as they are stored: numbers under hashed keys, and the changes made of late.

A reader that is a little behind reads only those changes. Each gets a random id, so the reader
also notices a model that was restored or replaced. decision/facts.py says what the numbers mean.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from nbfilter.batches import batched
from nbfilter.store.database import Database

_KEYS_AT_ONCE = 500
_ROWS_AT_ONCE = 20_000
# The sequence counts changed facts, and this many more for each commit.
_COMMIT = 100
_KEPT = 100_000


class Head(NamedTuple):
    sequence: int = 0
    commit_id: int = 0


class StoredFacts:
    """A fact that is not stored is 0. Changes belong inside a transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._query = database.query

    def head(self) -> Head:
        rows = self._query("SELECT sequence, stamp FROM fact_changes ORDER BY 1 DESC LIMIT 1")
        return Head(*rows[0]) if rows else Head()

    def changes_since(self, known: Head) -> dict[int, int] | None:
        """None if the stored changes do not lead on from there."""
        sql = "SELECT parent_stamp, change FROM fact_changes WHERE sequence > ? ORDER BY sequence"
        rows = self._query(sql, [known.sequence])
        if not rows or rows[0][0] != known.commit_id or not all(change for _, change in rows):
            return None
        changes: dict[int, int] = {}
        for _, change in rows:
            changes |= msgspec.msgpack.decode(change, type=dict[int, int])
        return changes

    def get(self, key: int) -> int:
        rows = self._query("SELECT value FROM facts WHERE fact = ?", [key])
        return rows[0][0] if rows else 0

    def get_many(self, keys: Iterable[int]) -> dict[int, int]:
        return self._pairs("SELECT fact, value FROM facts WHERE fact IN ({})", keys)

    def count(self) -> int:
        return int(self._query("SELECT count(*) FROM facts")[0][0])

    def first_key(self, least: int) -> int | None:
        rows = self._query("SELECT fact FROM facts WHERE fact >= ? ORDER BY 1 LIMIT 1", [least])
        return rows[0][0] if rows else None

    def pieces(self, keys: range, where: str = "TRUE") -> Iterator[list[tuple[int, int]]]:
        """The facts in this range whose `value` meets a condition, in the order of their keys."""
        sql = (
            f"SELECT fact, value FROM facts WHERE fact >= ? AND fact < ? AND {where}"
            f" ORDER BY fact LIMIT {_ROWS_AT_ONCE}"
        )
        start = keys.start
        while rows := self._query(sql, [start, keys.stop]):
            yield rows
            start = rows[-1][0] + 1

    def put(self, changes: Mapping[int, int]) -> None:
        if not changes:
            return
        ordered = sorted(changes.items())
        self.database.execute_many(
            "INSERT INTO facts VALUES (?, ?)"
            " ON CONFLICT (fact) DO UPDATE SET value = excluded.value",
            (fact for fact in ordered if fact[1]),
        )
        gone = ((key,) for key, value in ordered if not value)
        self.database.execute_many("DELETE FROM facts WHERE fact = ?", gone)
        old = self.head()
        sequence = old.sequence + _COMMIT + len(changes)
        change = msgspec.msgpack.encode(dict(changes)) if len(changes) < _KEPT else b""
        self._query("DELETE FROM fact_changes WHERE sequence <= ?", [sequence - _KEPT])
        self._query(
            "INSERT INTO fact_changes VALUES (?, ?, ?, ?)",
            [sequence, int.from_bytes(os.urandom(7)), old.commit_id, change],
        )

    def erase_changes(self) -> None:
        """They still name the facts that are gone. A reader that is behind then reads all anew."""
        self._query("UPDATE fact_changes SET change = ? WHERE length(change) > 0", [b""])

    # Of the marks under one key, the latest is the fact. The rest wait, as `undo` may take it back.

    def marks(self) -> set[tuple[int, int]]:
        return set(self._query("SELECT fact, mark FROM marks"))

    def change_marks(self, gone: set[tuple[int, int]], new: set[tuple[int, int]]) -> dict[int, int]:
        """Returns the latest mark under each of their keys, or 0."""
        self.database.execute_many("DELETE FROM marks WHERE fact = ? AND mark = ?", sorted(gone))
        self.database.execute_many("INSERT INTO marks VALUES (?, ?)", sorted(new))
        latest = dict.fromkeys((key for key, _ in gone | new), 0)
        sql = "SELECT fact, max(mark) FROM marks WHERE fact IN ({}) GROUP BY fact"
        return latest | self._pairs(sql, latest)

    def _pairs(self, sql: str, keys: Iterable[int]) -> dict[int, int]:
        return {
            key: value
            for piece in batched(keys, _KEYS_AT_ONCE)
            for key, value in self._query(sql.format(", ".join("?" * len(piece))), piece)
        }
