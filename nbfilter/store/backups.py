"""Copying a whole model between any two stores."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from nbfilter.errors import DamagedModelError, StoreError
from nbfilter.ownership import owner_of, real_path
from nbfilter.store.database import ROWS_AT_ONCE, Database, Migration, Row, is_url, places
from nbfilter.store.opening import connect_to_backup, create
from nbfilter.store.schema import TABLES, VERSION
from nbfilter.store.sqlite import is_model_file

_SUFFIXES = ("", "-wal", "-shm")
_PARTIAL = re.compile(r".+\.(\d{1,9})\.partial")


def back_up(source: Database, path: str, verify: Callable[[Database], None]) -> None:
    """Writes an SQLite model, which appears under its name only when `verify` has passed it."""
    if is_url(path):
        raise StoreError("a backup is a file; move a model with `nbfilter --db URL restore FILE`")
    if path.endswith("/"):
        raise StoreError(f"{path} names a folder; name the backup's file")
    if os.path.exists(path) and not _may_overwrite(path):
        raise StoreError(f"{path} exists and is no backup; name another file")
    path = real_path(path)
    with _private_copy(source, path) as partial:
        with closing(connect_to_backup(partial)) as copy:
            verify(copy)
        with owner_of(path).acting():
            os.replace(partial, path)


@contextmanager
def upgraded(location: str, finish: Migration) -> Iterator[Database]:
    """A backup in this release's format. One of an earlier format is migrated in a copy."""
    from tempfile import gettempdir

    with closing(connect_to_backup(location)) as backup:
        if backup.schema_version() == VERSION:
            yield backup
            return
        with (
            _private_copy(
                backup, os.path.join(gettempdir(), f"nbfilter-{os.urandom(8).hex()}")
            ) as partial,
            closing(create(partial, finish)) as copy,
        ):
            yield copy


def replace(source: Database, location: str, finish: Migration) -> None:
    """In one transaction, so readers see the old model or the new. A damaged file is set aside."""

    def fill(target: Database) -> None:
        with target.writing():
            [(ahead,)] = target.query("SELECT coalesce(max(revision), 0) + 1 FROM fit")
            _copy(source, target)
            # So that a fit of the old votes, which may be under way, counts as overtaken.
            target.query(
                "UPDATE fit SET revision = revision + ?, fitted_revision = fitted_revision + ?",
                [ahead, ahead],
            )
            finish(target)  # A backup of this format may still have another release's features.

    try:
        with closing(create(location, finish)) as target:
            if target.location == source.location:
                raise StoreError(f"{target.location} is the model itself; name a backup")
            fill(target)
    except DamagedModelError:
        location = real_path(location)
        for suffix in _SUFFIXES:
            with suppress(FileNotFoundError), owner_of(location).acting():
                os.replace(location + suffix, f"{location}.damaged{suffix}")
        with closing(create(location)) as target:
            fill(target)


@contextmanager
def _private_copy(source: Database, beside: str) -> Iterator[str]:
    """The path of a copy in the source's own format, which is gone afterwards."""
    owner = owner_of(beside)
    with owner.acting():
        _remove_leftovers(os.path.dirname(beside))
    partial = f"{beside}.{os.getpid()}.partial"
    try:
        with closing(create(partial, version=source.schema_version())) as target:
            with owner.acting():
                os.chmod(partial, 0o600)
            # Without a log, the commit fails unless all is in the one file, and that file
            # can be read from a read-only disk.
            target.query("PRAGMA journal_mode = MEMORY")
            _copy(source, target)
        yield partial
    finally:
        with owner.acting():
            _remove(partial)


def _remove_leftovers(folder: str) -> None:
    """The partial copies of processes that were killed hold people's mail."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (named := _PARTIAL.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    ours = not entry.stat().st_size or is_model_file(entry.path)
                    if ours and not _is_another_process(int(named[1])):
                        _remove(entry.path)


def _is_another_process(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return pid != os.getpid()


def _remove(path: str) -> None:
    for suffix in _SUFFIXES:
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


def _may_overwrite(path: str) -> bool:
    """An empty file or an earlier backup. A model in use differs from that in having a log."""
    if not os.path.isfile(path):
        return False
    if not os.path.getsize(path):
        return True
    try:
        with closing(connect_to_backup(path)) as database:
            return database.query("PRAGMA journal_mode") != [("wal",)]
    except StoreError:
        return False


def _copy(source: Database, target: Database) -> None:
    with source.reading(), target.writing():
        for table, key in TABLES[target.schema_version()].items():
            target.query(f"DELETE FROM {table}")
            for rows in _pieces(source, table, key):
                target.execute_many(f"INSERT INTO {table} VALUES ({places(rows[0])})", rows)


def _pieces(source: Database, table: str, key: str | None) -> Iterator[list[Row]]:
    """The key is the table's first column."""
    order = f"ORDER BY {key} LIMIT {ROWS_AT_ONCE}" if key else ""
    try:
        rows = source.query(f"SELECT * FROM {table} {order}")
        while rows:
            yield rows
            if not key:
                return
            rows = source.query(f"SELECT * FROM {table} WHERE {key} > ? {order}", [rows[-1][0]])
    except DamagedModelError as error:  # It must not pass for damage to the target.
        raise StoreError(str(error)) from None
