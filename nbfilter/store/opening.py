"""From a model's location to its database."""

from contextlib import closing, suppress
from importlib import import_module

from nbfilter.errors import MissingModelError, StoreError
from nbfilter.store.database import WAIT, Database, Migration, is_url, redact
from nbfilter.store.schema import MIGRATIONS, VERSION
from nbfilter.store.sqlite import SQLite


def connect(location: str, wait: float = WAIT) -> Database:
    """Open a model of this release's format."""
    return _opened(location, wait, None, VERSION)


def create(location: str, finish: Migration = lambda _: None, version: int = VERSION) -> Database:
    """Open a model, after making or migrating it. `finish` is a part of any migration."""
    return _opened(location, WAIT, finish, version)


def connect_to_backup(location: str) -> Database:
    """Open a model of this format or an earlier one, and leave it as it is."""
    return _opened(location, WAIT, None, 1)


def stored_format(location: str) -> int:
    """0 where no model can be opened."""
    with suppress(StoreError), closing(connect_to_backup(location)) as database:
        return database.schema_version()
    return 0


def _opened(location: str, wait: float, finish: Migration | None, least: int) -> Database:
    database = _driver(location, finish is not None, wait)
    try:
        if finish and database.schema_version() < least:
            database.migrate(MIGRATIONS[:least], finish)
        version = database.schema_version()
        if version == 0:
            raise MissingModelError.at(database.location)
        if not least <= version <= VERSION:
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
    if is_url(location):
        check_url(location)
        from nbfilter.store.postgres import Postgres

        return Postgres(location, wait)
    return SQLite(location, create, wait)


def check_url(location: str) -> None:
    """Raises MissingModelError unless the PostgreSQL driver can take it."""
    if not location.startswith(("postgresql://", "postgres://")):
        raise MissingModelError(f"{redact(location)} is neither a path nor a postgresql:// URL")
    try:
        import_module("psycopg")
    except ImportError:
        raise MissingModelError(
            "the PostgreSQL driver is missing; install nbfilter with its `postgres` extra: "
            'pip install ".[postgres]" in its checkout'
        ) from None
