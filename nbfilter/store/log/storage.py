"""Where the log is kept: apart from the model, so that neither waits for the other's writers.

Beside an SQLite model it has a file of its own. In PostgreSQL it has its own tables and lock. It is
in no backup, and whoever first writes to it makes it.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from nbfilter.errors import MissingModelError, StoreError
from nbfilter.ownership import real_path
from nbfilter.store.database import Database, is_url, places
from nbfilter.store.opening import check_url
from nbfilter.store.sqlite import SQLite

# The mail queue and the model may be on this disk, and need the last of it more.
LEAST_FREE_BYTES, LEAST_FREE_SHARE = 100 * 2**20, 0.05

SUFFIX = "-messages"


class LogFile(SQLite):
    holds = "the message log"
    application_id = int.from_bytes(b"nbfl")
    page_size = 4096
    json_texts = "SELECT value FROM json_each(?)"
    when_damaged = "delete that file, and a new log begins"

    _has_added = False

    def _connect(self) -> None:
        super()._connect()
        # A power cut may then cost the last rows, but does no damage.
        with suppress(sqlite3.Error):  # The first query will report it.
            self._execute("PRAGMA synchronous = NORMAL")

    def _empty_log(self) -> None:
        """Only after a change that erased. Otherwise SQLite does it, less often and so cheaper."""
        if not self._has_added:
            super()._empty_log()
        self._has_added = False

    def _identify(self) -> tuple[int, int]:
        try:
            return super()._identify()
        except MissingModelError:
            raise StoreError(f"the message log at {self.location} is gone; try again") from None

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        disk = shutil.disk_usage(os.path.dirname(self.location))
        if disk.free < min(LEAST_FREE_BYTES, LEAST_FREE_SHARE * disk.total):
            raise StoreError(f"the disk of {self.location} is nearly full; free some disk space")
        if rows:
            self._has_added |= table == "log"
            self.execute_many(f"INSERT INTO {table} VALUES ({places(rows[0])})", rows)


class LogDatabase(Database, Protocol):
    json_texts: str
    """A query for the strings in one value, which is a JSON array."""

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """In the store's quickest way."""


def _format_1(database: Database) -> None:
    for statement in (
        # entry.py explains the columns. `written` is the bytes of all the table's rows so far,
        # so the difference between two rows is the size of those between them.
        """CREATE TABLE log (
            number {id} PRIMARY KEY,
            written BIGINT NOT NULL,
            time DOUBLE PRECISION NOT NULL,
            id TEXT NOT NULL,
            queue_id TEXT NOT NULL,
            next_queue_id TEXT NOT NULL,
            message_id TEXT NOT NULL,
            client TEXT NOT NULL,
            envelope_sender TEXT NOT NULL,
            sender TEXT NOT NULL,
            user_id TEXT NOT NULL,
            verdict TEXT NOT NULL,
            score DOUBLE PRECISION NOT NULL,
            required DOUBLE PRECISION NOT NULL,
            reason TEXT NOT NULL,
            action TEXT NOT NULL,
            disposition TEXT NOT NULL,
            other_verdict TEXT,
            header_digest BIGINT NOT NULL,
            recipients TEXT NOT NULL,
            steps TEXT NOT NULL
        )""",
        "CREATE INDEX log_by_time ON log (time)",
        "CREATE INDEX log_by_header ON log (header_digest)",
        # `certainty` is the distance from the tag threshold in whole points, if that is small.
        """CREATE TABLE log_texts (
            number {id} PRIMARY KEY,
            written BIGINT NOT NULL,
            time DOUBLE PRECISION NOT NULL,
            certainty INTEGER,
            message_key {bytes} NOT NULL,
            excerpt {bytes} NOT NULL
        )""",
        """CREATE INDEX doubtful_texts ON log_texts (certainty, number DESC, message_key)
            WHERE certainty IS NOT NULL""",
        """CREATE TABLE log_terms (
            bucket INTEGER NOT NULL,
            first_row BIGINT NOT NULL,
            last_row BIGINT NOT NULL,
            postings {bytes} NOT NULL
        )""",
        "CREATE INDEX log_terms_by_bucket ON log_terms (bucket, last_row, first_row)",
        # A name is a verdict, `rejected`, `dropped`, the action `note` or `leave`, or a list entry.
        """CREATE TABLE log_counts (
            name TEXT NOT NULL,
            hour BIGINT NOT NULL,
            messages BIGINT NOT NULL,
            PRIMARY KEY (name, hour)
        )""",
        """CREATE TABLE log_reports (
            made_at BIGINT PRIMARY KEY,
            state TEXT NOT NULL,
            headline TEXT NOT NULL,
            users TEXT NOT NULL,
            page TEXT NOT NULL
        )""",
    ):
        database.query(statement.format_map(database.types))


def _format_2(database: Database) -> None:
    for statement in (
        "DROP TABLE log_terms",
        "ALTER TABLE log_texts ADD COLUMN joined_subject TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX log_by_id ON log (id)",
        # search.py explains these two.
        """CREATE TABLE log_search (
            number {id} PRIMARY KEY,
            time DOUBLE PRECISION NOT NULL,
            verdict TEXT NOT NULL,
            disposition TEXT NOT NULL,
            ids TEXT NOT NULL,
            senders TEXT NOT NULL,
            recipients TEXT NOT NULL,
            subject TEXT NOT NULL
        )""",
        "CREATE TABLE log_recipients (number BIGINT NOT NULL, recipient TEXT NOT NULL)",
        "CREATE INDEX log_recipients_by_name ON log_recipients (recipient, number)",
        "CREATE INDEX log_recipients_by_number ON log_recipients (number)",
        # What a `restore` must not roll back, and so is not kept with the model.
        "CREATE TABLE log_notes (name TEXT PRIMARY KEY, note TEXT NOT NULL)",
    ):
        database.query(statement.format_map(database.types))


MIGRATIONS = [_format_1, _format_2]


def open_log(
    model: str, wait: float, create: bool, upgrade: Callable[[LogDatabase], None]
) -> LogDatabase | None:
    """`model` is the model's location. None if there is no log, and none is to be made.

    `upgrade` completes a migration, in its transaction.
    """
    database: LogDatabase
    if is_url(model):
        check_url(model)
        from nbfilter.store.postgres import LogTables

        database = LogTables(model, wait)
    else:
        path = real_path(model) + SUFFIX
        if not (create or _may_exist(path)):
            return None
        database = LogFile(path, create, wait)
    try:
        version = database.schema_version()
        if version > len(MIGRATIONS):
            raise StoreError(
                f"the message log at {database.location} is of a later release; upgrade nbfilter"
            )
        if version < len(MIGRATIONS) and (version or create):
            database.migrate(MIGRATIONS, lambda _: upgrade(database))
    except BaseException:
        database.close()
        raise
    if version or create:
        return database
    database.close()
    return None


def _may_exist(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True
