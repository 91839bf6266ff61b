"""The four tables that a decision consults, and a log of which of their keys have changed.

A reader that is a little behind reads only those keys again. Each change gets a random stamp, so
the reader also notices a model that was restored or replaced.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from nbfilter.mail.authentication import Identity
from nbfilter.store.database import Database, Row, in_pieces
from nbfilter.values import Label

R = TypeVar("R", bound=Row)
Key = tuple[Any, ...]
ListName = Literal["allow", "block"]

SITE = ""
"""The owner of what holds for everyone."""

_ROWS_AT_ONCE = 100_000
# The sequence counts changed keys, and this many more for each commit.
_COMMIT = 100
_KEPT = 100_000


class Listed(NamedTuple):
    owner: str
    list: ListName


class Written(NamedTuple):
    sent_at: int
    is_unowned: int
    """Release 2.0 stored it, and did not note whose it is."""


class Mark(NamedTuple):
    owner: str
    sender: str
    identity: Identity
    network: str
    label: Label
    turn: int


class Past(NamedTuple):
    """What became of the mail from one address that came in one way."""

    identity: Identity
    network: str
    kept: int
    rescued: int
    junked: int
    junked_at: int


class Table(Generic[R]):
    """What is asked of a table: for one key, a few rows that sum up those stored under it."""

    def __init__(self, name: str, row: type[R], key: str, groups: str, totals: str = "") -> None:
        self.name, self.row = name, row
        self.first_column, self.key_length = key.partition(",")[0], key.count(",") + 1
        self.is_key = " AND ".join(f"{column} = ?" for column in key.split(","))
        self.decode = msgspec.msgpack.Decoder(list[row]).decode  # type: ignore[valid-type]
        grouped = ", ".join(filter(None, (key, groups)))
        shown = ", ".join(filter(None, (grouped, totals)))
        self.select = f"SELECT {shown} FROM {name} WHERE {{}} GROUP BY {grouped} ORDER BY {key}"


def _sums(*columns: str) -> str:
    return ", ".join(f"CAST(sum({column}) AS BIGINT)" for column in columns)


LISTS = Table("lists", Listed, "pattern", "owner, list")
CORRESPONDENTS = Table(
    "correspondents", Written, "digest", "", "max(sent_at), min(CAST(user_id = '' AS INTEGER))"
)
MARKS = Table("marks", Mark, "fingerprint", "owner, sender, identity, network, label", "max(turn)")
HISTORY = Table(
    "history",
    Past,
    "sender, owner",
    "identity, network",
    _sums("kept", "rescued", "junked") + ", max(junked_at)",
)
TABLES: dict[str, Table[Any]] = {one.name: one for one in (LISTS, CORRESPONDENTS, MARKS, HISTORY)}

Found = dict[Key, tuple[Row, ...]]


class Head(NamedTuple):
    sequence: int = 0
    stamp: int = 0


class StoredTables:
    """Whoever writes to a table calls `note` in the same transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._query = database.query

    def get(self, table: Table[R], *key: object) -> list[R]:
        rows = self._query(table.select.format(table.is_key), key)
        return [table.row(*row[len(key) :]) for row in rows]

    def get_many(self, table: Table[R], keys: Iterable[Key]) -> Found:
        found: Found = dict.fromkeys(keys, ())
        for piece, places in in_pieces({key[0] for key in found}):
            more = self._find(table, f"IN ({places})", piece)
            found |= {key: rows for key, rows in more.items() if key in found}
        return found

    def pieces(self, table: Table[R]) -> Iterator[Found]:
        """The whole table."""
        column = table.first_column
        after = f"SELECT {column} FROM {table.name} WHERE {column} > ? ORDER BY 1 LIMIT 1 OFFSET ?"
        [(start,)] = self._query(f"SELECT min({column}) FROM {table.name}")
        while start is not None and (ends := self._query(after, [start, _ROWS_AT_ONCE])):
            yield self._find(table, f">= ? AND {column} < ?", [start, *ends[0]])
            [(start,)] = ends
        if start is not None:
            yield self._find(table, ">= ?", [start])

    def has(self, table: Table[R]) -> bool:
        return bool(self._query(f"SELECT 1 FROM {table.name} LIMIT 1"))

    def first_column(self, table: Table[R], most: int) -> set[object] | None:
        """None if the table has more rows than that."""
        if self._query(f"SELECT 1 FROM {table.name} LIMIT 1 OFFSET ?", [most]):
            return None
        return set(
            map(itemgetter(0), self._query(f"SELECT {table.first_column} FROM {table.name}"))
        )

    def _find(self, table: Table[R], condition: str, values: Sequence[Any]) -> Found:
        found = self._query(table.select.format(f"{table.first_column} {condition}"), values)
        key, rest = itemgetter(slice(table.key_length)), itemgetter(slice(table.key_length, None))
        return {one: tuple(map(rest, rows)) for one, rows in groupby(found, key)}

    def head(self) -> Head:
        rows = self._query("SELECT sequence, stamp FROM table_changes ORDER BY 1 DESC LIMIT 1")
        return Head(*rows[0]) if rows else Head()

    def changes_since(self, known: Head) -> dict[str, set[Key]] | None:
        """The keys, by table. None if the log does not lead on from there."""
        rows = self._query(
            "SELECT parent_stamp, table_name, changed_keys FROM table_changes"
            " WHERE sequence > ? ORDER BY sequence",
            [known.sequence],
        )
        if not rows or rows[0][0] != known.stamp or not all(keys for *_, keys in rows):
            return None
        changes: dict[str, set[Key]] = {}
        for _, name, keys in rows:
            changes.setdefault(name, set()).update(msgspec.msgpack.decode(keys, type=list[Key]))
        return changes

    def note(self, table: Table[R], keys: Collection[Key]) -> None:
        if not keys:
            return
        old = self.head()
        sequence = old.sequence + _COMMIT + len(keys)
        packed = msgspec.msgpack.encode(list(keys)) if len(keys) < _KEPT else b""
        self._query("DELETE FROM table_changes WHERE sequence <= ?", [sequence - _KEPT])
        self._query(
            "INSERT INTO table_changes VALUES (?, ?, ?, ?, ?)",
            [sequence, int.from_bytes(os.urandom(7)), old.stamp, table.name, packed],
        )

    def erase_changes(self) -> None:
        """They still name what is gone. A reader that is behind then reads all anew."""
        sql = "UPDATE table_changes SET changed_keys = ? WHERE length(changed_keys) > 0"
        self._query(sql, [b""])
