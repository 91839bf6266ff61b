"""Copying a whole model between any two stores."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress

from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.store.database import Database, Row, connect
from nbfilter.store.location import is_url
from nbfilter.store.schema import TABLES

_ROWS_AT_ONCE = 500
_SUFFIXES = ("", "-wal", "-shm")


def back_up(source: Database, path: str) -> None:
    """Writes an SQLite model, which appears under its name only when it is complete."""
    if is_url(path):
        raise StoreError("a backup is a file; move a model with `nbfilter --db URL restore FILE`")
    if path.endswith("/"):
        raise StoreError(f"{path} names a folder; name the backup's file")
    if os.path.exists(path) and not _may_overwrite(path):
        raise StoreError(f"{path} exists and is no backup; name another file")
    path = os.path.realpath(path)
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with closing(connect(partial, create=True)) as target:
            os.chmod(partial, 0o600)
            # Without a log, the commit fails unless all is in the one file, and that file
            # can be read from a read-only disk.
            target.query("PRAGMA journal_mode = MEMORY")
            _copy(source, target)
        os.replace(partial, path)
    finally:
        for suffix in _SUFFIXES:
            with suppress(FileNotFoundError):
                os.unlink(partial + suffix)


def _may_overwrite(path: str) -> bool:
    """An empty file or an earlier backup. A model in use differs from that in having a log."""
    if not os.path.isfile(path):
        return False
    if not os.path.getsize(path):
        return True
    try:
        with closing(connect(path)) as database:
            return database.query("PRAGMA journal_mode") != [("wal",)]
    except StoreError:
        return False


def replace(source: Database, location: str) -> None:
    """In one transaction, so readers see the old model or the new. A damaged file is set aside."""
    try:
        with closing(connect(location, create=True)) as target:
            if target.location == source.location:
                raise StoreError(f"{target.location} is the model itself; name a backup")
            _copy(source, target)
    except DamagedModelError:
        location = os.path.realpath(location)
        for suffix in _SUFFIXES:
            with suppress(FileNotFoundError):
                os.replace(location + suffix, f"{location}.damaged{suffix}")
        with closing(connect(location, create=True)) as target:
            _copy(source, target)


def _copy(source: Database, target: Database) -> None:
    with source.reading(), target.writing():
        for table, key in TABLES.items():
            target.query(f"DELETE FROM {table}")
            for rows in _pieces(source, table, key):
                places = ", ".join("?" * len(rows[0]))
                target.execute_many(f"INSERT INTO {table} VALUES ({places})", rows)


def _pieces(source: Database, table: str, key: str | None) -> Iterator[list[Row]]:
    """The key is the table's first column."""
    order = f"ORDER BY {key} LIMIT {_ROWS_AT_ONCE}" if key else ""
    try:
        rows = source.query(f"SELECT * FROM {table} {order}")
        while rows:
            yield rows
            if not key:
                return
            rows = source.query(f"SELECT * FROM {table} WHERE {key} > ? {order}", [rows[-1][0]])
    except DamagedModelError as error:  # It must not pass for damage to the target.
        raise StoreError(str(error)) from None
