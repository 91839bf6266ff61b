"""All that the ledger asks of a database. SQLite and PostgreSQL each provide it."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from nbfilter.errors import MissingModelError, StoreError
from nbfilter.store.location import is_url, redact
from nbfilter.store.schema import VERSION

Row = tuple[Any, ...]

# Seconds to wait for another writer: longer than it needs to train on a full ledger.
WAIT = 120.0


class Database(Protocol):
    """Statements use `?` for values. Every failure is a StoreError."""

    location: str
    """Without a password."""

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]: ...

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def reading(self) -> AbstractContextManager[None]:
        """One unchanging view, which waits for no writer. Inside `writing` it does nothing."""

    def writing(self) -> AbstractContextManager[None]:
        """One transaction, while no other writer on any host has one."""

    def migrate(self) -> None: ...

    def schema_version(self) -> int:
        """0 where there is no model."""

    def size_bytes(self) -> int: ...

    def close(self) -> None: ...


def connect(location: str, create: bool = False, wait: float = WAIT) -> Database:
    """Open a model of this release's format; with `create`, make or migrate it first."""
    database = _driver(location, create, wait)
    try:
        if create and database.schema_version() < VERSION:
            database.migrate()
        version = database.schema_version()
        if version == 0:
            raise MissingModelError.at(database.location)
        if version != VERSION:
            remedy = "upgrade nbfilter" if version > VERSION else "run `nbfilter init` to migrate"
            raise StoreError(
                f"the model at {database.location} has format {version}, "
                f"and this nbfilter reads format {VERSION}; {remedy}"
            )
    except BaseException:
        database.close()
        raise
    return database


def _driver(location: str, create: bool, wait: float) -> Database:
    if not is_url(location):
        from nbfilter.store.sqlite import SQLite

        return SQLite(location, create, wait)
    if not location.startswith(("postgresql://", "postgres://")):
        raise MissingModelError(f"{redact(location)} is neither a path nor a postgresql:// URL")
    try:
        from nbfilter.store.postgres import Postgres
    except ImportError:
        raise MissingModelError(
            "the PostgreSQL driver is missing; install nbfilter with its `postgres` extra: "
            'pip install ".[postgres]" in its checkout'
        ) from None
    return Postgres(location, wait)
