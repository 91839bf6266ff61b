"""Where a database is, and all that is asked of it. SQLite and PostgreSQL each provide that."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from nbfilter.batches import batched

T = TypeVar("T")
Row = tuple[Any, ...]

# Seconds to wait for another writer: longer than it needs to migrate a full ledger.
WAIT = 600.0
ROWS_AT_ONCE = 500

_URL = re.compile(r"://|^postgres(?:ql)?:|\bpassword\s*=", re.I)
_URL_PASSWORD = re.compile(r"(:/*[^:/]*:).*@", re.S)
_QUERY_PASSWORD = re.compile(r"(password\s*=).*?(?=&\w+=|\Z)", re.I | re.S)


class Database(Protocol):
    """Statements use `?` for values. Every failure is a StoreError."""

    location: str
    """Without a password."""
    types: dict[str, str]
    """Its names for the column types `id` and `bytes`, and `by_key` to store rows in key order."""

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]: ...

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def reading(self) -> AbstractContextManager[None]:
        """One unchanging view, which waits for no writer. Inside `writing` it does nothing."""

    def writing(self) -> AbstractContextManager[None]:
        """One transaction, while no other writer on any host has one. An inner one joins it."""

    def migrate(self, migrations: Sequence["Migration"], finish: "Migration") -> None:
        """Run the migrations that it has not had, and then `finish`, all in one transaction."""

    def schema_version(self) -> int:
        """How many migrations it has had: 0 where there is no model."""

    def size_bytes(self) -> int: ...

    def close(self) -> None: ...


Migration = Callable[[Database], None]


def is_url(location: str) -> bool:
    """Also a mistyped one, or libpq's `key=value` form: as a path its password would be shown."""
    return _URL.search(location) is not None


def redact(location: str) -> str:
    """The location without its password, even one that should have been percent-encoded."""
    if not is_url(location):
        return location
    return _URL_PASSWORD.sub(r"\1***@", _QUERY_PASSWORD.sub(r"\1***", location))


def places(values: Sized) -> str:
    return ", ".join("?" * len(values))


def in_pieces(values: Iterable[T], size: int = ROWS_AT_ONCE) -> Iterator[tuple[list[T], str]]:
    """For `IN (...)`: a few at a time, with their places."""
    return ((piece, places(piece)) for piece in batched(values, size))
