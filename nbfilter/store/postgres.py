"""A model in a PostgreSQL database, which several hosts share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from nbfilter.errors import MissingModelError, StoreError
from nbfilter.store.database import Migration, Row, redact
from nbfilter.store.schema import TABLES, VERSION

# A server that vanishes must be noticed in seconds. The URL can override each of these.
_CONNECTION_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "application_name": "nbfilter",
    "client_encoding": "utf8",
}
# By SQLSTATE.
_REMEDIES = {
    "25006": "name the primary server",
    "42501": "connect as the owner of the database",
    "42P07": "give nbfilter a database or a schema of its own",
    "53100": "free some disk space on the server",
    "55P03": "another process holds it; try again when that ends",
}


class Postgres:
    # The message log is in the same database, with its own.
    holds = "the model"
    writer_lock = int.from_bytes(b"nbfilter")
    format_table = "nbfilter_format"

    def __init__(self, url: str, wait: float) -> None:
        self.location = redact(url)
        self._parameters: dict[str, Any] = _CONNECTION_DEFAULTS | _parse(url)
        self.types = {"id": "BIGINT", "bytes": "BYTEA", "by_key": ""}
        self._wait = wait
        self._is_writing = False
        self._in_transaction = False
        self._connect()

    def _connect(self) -> None:
        with self._errors():
            # Behind pgbouncer each transaction may get another session. So there are no prepared
            # statements, and no settings that outlast a transaction.
            self._connection = psycopg.connect(
                **self._parameters, autocommit=True, prepare_threshold=None
            )

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        with self._errors():
            cursor = self._connected().execute(sql.replace("?", "%s"), values, binary=True)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._errors():
            self._connected().cursor().executemany(sql.replace("?", "%s"), rows)

    @contextmanager
    def reading(self) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        with self._transaction("REPEATABLE READ READ ONLY"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        if self._is_writing:
            yield
            return
        # At this level each statement after the lock sees what the last writer did.
        with self._transaction("READ COMMITTED"):
            self.query("SELECT pg_advisory_xact_lock(?)", [self.writer_lock])
            self._is_writing = True
            yield

    def migrate(self, migrations: Sequence[Migration], finish: Migration) -> None:
        [(encoding,)] = self.query("SELECT current_setting('server_encoding')")
        if encoding not in ("UTF8", "SQL_ASCII"):  # One foreign address would stop all learning.
            raise StoreError(
                f"the database at {self.location} has the encoding {encoding}; make one with "
                "`createdb --encoding UTF8 --locale C --template template0`"
            )
        with self.writing():
            self.query(f"CREATE TABLE IF NOT EXISTS {self.format_table} (version INTEGER NOT NULL)")
            done = self.schema_version()
            for version, migration in enumerate(migrations[done:], done + 1):
                migration(self)
                self.query(f"INSERT INTO {self.format_table} VALUES (?)", [version])
            finish(self)

    def schema_version(self) -> int:
        found = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"
        if not self.query(found, [self.format_table]):
            return 0
        [(version,)] = self.query(f"SELECT coalesce(max(version), 0) FROM {self.format_table}")
        return int(version)

    def size_bytes(self) -> int:
        sql = "SELECT pg_total_relation_size(?::regclass)"
        return sum(self.query(sql, [table])[0][0] for table in TABLES[VERSION])

    def close(self) -> None:
        self._connection.close()

    def _connected(self) -> psycopg.Connection[Row]:
        """A lost connection fails one operation, and is made again for the next."""
        if self._connection.broken and not self._in_transaction:
            self._connect()
        return self._connection

    @contextmanager
    def _transaction(self, level: str) -> Iterator[None]:
        with self._errors(), self._connected().transaction():
            self._in_transaction = True
            try:
                # The server, too, must notice a vanished host, which may hold the writers' lock.
                self._connection.execute(
                    f"SET TRANSACTION ISOLATION LEVEL {level};"
                    f" SET LOCAL lock_timeout = {max(int(self._wait * 1000), 1)};"
                    " SET LOCAL tcp_keepalives_idle = 20; SET LOCAL tcp_keepalives_interval = 5"
                )
                yield
            finally:
                self._in_transaction = self._is_writing = False

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            usual = "check that the server runs and lets this user in"
            remedy = _REMEDIES.get(error.sqlstate or "", usual)
            raise StoreError(
                f"cannot use {self.holds} at {self.location}: {cause}; {remedy}"
            ) from None


def _parse(url: str) -> dict[str, Any]:
    """A URL that libpq would misread is refused, as its errors would quote the password."""
    try:
        parameters = conninfo_to_dict(url)
        shown = conninfo_to_dict(redact(url))
        if all(shown.get(key) == parameters[key] for key in parameters if "password" not in key):
            return parameters
    except (psycopg.Error, UnicodeError):
        pass
    raise MissingModelError(
        f"{redact(url)} is not a valid URL; percent-encode any @ / ? % or space in the password"
    )


class LogTables(Postgres):
    """The message log, which all relays write to."""

    holds = "the message log"
    writer_lock = int.from_bytes(b"nbfi-log")
    format_table = "log_format"
    json_texts = "SELECT json_array_elements_text(?::json)"

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._errors(), self._connected().cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
