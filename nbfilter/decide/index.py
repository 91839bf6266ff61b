"""The tables that a decision consults, as one block of memory that workers share.

The block has a hash of each key in rising order, where each key's rows begin, and the packed rows.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any, Protocol, Self

import msgspec
import numpy as np

from nbfilter.bayes.layout import Buffer
from nbfilter.store.tables import TABLES, Found, Head, Key, R, StoredTables, Table

# Changes wait in a dict until they are this many, as to sort them in copies the whole block.
MAX_RECENT = 4096
# Nearly all queries find nothing. After this many, a command reads which keys there are.
_MANY_QUERIES, _MOST_PRESENT = 500, 100_000
_REMEMBERED = 4096

Packed = Mapping[int, bytes]
"""Rows by the hash of their key. Empty bytes stand for a key that is gone."""


class Tables(Protocol):
    @property
    def in_use(self) -> Collection[Table[Any]]:
        """The others have no rows, which spares the work of asking."""

    def get(self, table: Table[R], *key: object) -> list[R]: ...


class Index:
    """It never changes, and copies nothing of the block."""

    def __init__(self, block: Buffer, recent: Packed) -> None:
        self.block = block
        self.recent = recent
        """Newer than the block."""
        view = memoryview(block)
        count = view[:8].cast("q")[0]
        numbers = view[: 16 * (count + 1)].cast("q")
        self._hashes, self._starts = numbers[1 : count + 1], numbers[count + 1 :]
        self._rows = view[numbers.nbytes :]
        self.in_use = {table for table in TABLES.values() if self._packed(_hash(table, ()))}

    @classmethod
    def empty(cls) -> Self:
        return cls(bytes(16), {})

    def get(self, table: Table[R], *key: object) -> list[R]:
        packed = table in self.in_use and self._packed(_hash(table, key))
        return table.decode(packed) if packed else []

    def changed(self, table: Table[R], found: Found) -> "Index":
        recent = {**self.recent, _hash(table, ()): b"in use"}
        for key, rows in found.items():
            recent[_hash(table, key)] = msgspec.msgpack.encode(rows) if rows else b""
        if len(recent) <= MAX_RECENT:
            return Index(self.block, recent)
        return Index(self._merged(recent), {})

    def _packed(self, hash: int) -> Buffer:
        if hash in self.recent:
            return self.recent[hash]
        place = bisect_left(self._hashes, hash)
        if place == len(self._hashes) or self._hashes[place] != hash:
            return b""
        return self._rows[self._starts[place] : self._starts[place + 1]]

    def _merged(self, recent: Packed) -> bytes:
        new = np.array(sorted(hash for hash, rows in recent.items() if rows), np.int64)
        packed = [recent[hash] for hash in new.tolist()]
        hashes, sizes = np.asarray(self._hashes), np.diff(self._starts)
        changed, stays = np.array(list(recent), np.int64), np.ones(len(hashes), bool)
        places = hashes.searchsorted(changed)
        stays[places[hashes.searchsorted(changed, "right") > places]] = False
        rows = np.asarray(self._rows)[stays.repeat(sizes)]
        hashes, sizes = hashes[stays], sizes[stays]
        places, added = hashes.searchsorted(new), np.array(list(map(len, packed)), np.int64)
        offsets = np.append(0, sizes.cumsum())[places].repeat(added)
        rows = np.insert(rows, offsets, np.frombuffer(b"".join(packed), np.uint8))
        hashes, sizes = np.insert(hashes, places, new), np.insert(sizes, places, added)
        numbers = np.concatenate(([len(hashes)], hashes, [0], sizes.cumsum()))
        return b"".join((numbers.data, rows.data))


class _Queried:
    """Keys that are asked of the store one at a time. It is valid until a table changes."""

    def __init__(self, stored: StoredTables) -> None:
        self.in_use = set(filter(stored.has, TABLES.values()))
        self._stored = stored
        self._queries: Counter[Table[Any]] = Counter()
        self._present: dict[Table[Any], set[object] | None] = {
            table: None if table in self.in_use else set() for table in TABLES.values()
        }
        """The values of the first column, once they are known."""
        self._rows = lru_cache(_REMEMBERED)(self._query)

    def get(self, table: Table[R], *key: object) -> list[R]:
        present = self._present[table]
        return self._rows(table, *key) if present is None or key[0] in present else []

    def _query(self, table: Table[Any], *key: object) -> list[Any]:
        self._queries[table] += 1
        if self._queries[table] == _MANY_QUERIES:
            self._present[table] = self._stored.first_column(table, _MOST_PRESENT)
        return self._stored.get(table, *key)


class Replica:
    """Follows the store."""

    def __init__(self, stored: StoredTables) -> None:
        self._stored = stored
        self._index: tuple[Head, Index] | None = None
        self._queried: tuple[Head, _Queried] | None = None

    def go_on_from(self, other: "Replica") -> None:
        """For a store that was opened anew. The stamps tell whether the index is of use."""
        self._index = other._index

    def current(self) -> Tables:
        """For commands, which should not read a million rows to judge a few messages."""
        if self._index:
            return self.index()
        head = self._stored.head()
        if not self._queried or self._queried[0] != head:
            self._queried = head, _Queried(self._stored)
        return self._queried[1]

    def index(self) -> Index:
        if not self._index or self._index[0] != self._stored.head():
            with self._stored.database.reading():
                self._index = self._stored.head(), self._caught_up()
        return self._index[1]

    def _caught_up(self) -> Index:
        if self._index and (changes := self._stored.changes_since(self._index[0])) is not None:
            index = self._index[1]
            for name, keys in changes.items():
                index = index.changed(TABLES[name], self._stored.get_many(TABLES[name], keys))
            return index
        index = Index.empty()
        for table in TABLES.values():
            for found in self._stored.pieces(table):
                index = index.changed(table, found)
        return index


def _hash(table: Table[R], key: Key) -> int:
    """No sender can aim it at another's."""
    if key and isinstance(key[0], int):  # A digest or a fingerprint is one already.
        return key[0]
    return int.from_bytes(sha256(f"{table.name}{key}".encode()).digest()[:8], signed=True)
