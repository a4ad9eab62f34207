"""Opens the database that a URL names, and brings its schema up to date.

`Engine` calls `open_database`. Commands that should not create a store call `require_store` first.
"""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import insert, make_url, text
from sqlalchemy.exc import ArgumentError

from demur.errors import ConfigurationError, StoreUnavailableError
from demur.store import tables
from demur.store.database import Database
from demur.store.forks import close_before_each_fork
from demur.store.sqlite import Memory, SqliteFile

_MIGRATING = threading.Lock()  # Alembic keeps its context in a global
_MIGRATION_SECONDS = 120  # to wait for another replica's


def open_database(url: str | None) -> Database:
    """Open the store at `url`, creating or migrating it if need be. None gives a new store in memory."""
    if url is None:
        memory = Memory()
        with memory.writing() as connection:
            tables.metadata.create_all(connection)
            connection.execute(insert(tables.revisions).values(revision=0))
        return memory
    database = _database_at(url)
    close_before_each_fork(database)
    database.make_room()
    with _refusing_an_outage(database):
        if not _is_up_to_date(database):
            _migrate(database)
    return database


def require_store(url: str) -> None:
    """Refuse a URL at which there is no store yet. Nothing is created."""
    with closing(_database_at(url)) as database, _refusing_an_outage(database):
        if not database.exists():
            raise ConfigurationError(
                f"There is no store at {database}. Check DEMUR_DATABASE_URL, or calibrate or import first."
            )


@contextmanager
def _refusing_an_outage(database: Database) -> Iterator[None]:
    """Turn an outage into a ConfigurationError that names the store and the cause."""
    try:
        yield
    except StoreUnavailableError as error:
        cause_in_one_line = " ".join(str(error.__cause__).split())
        raise ConfigurationError(f"Cannot open {database}: {cause_in_one_line}") from None


def _database_at(url: str) -> Database:
    """Return the database that a URL names, without connecting to it."""
    scheme = str(url).partition(":")[0]
    dialect = scheme.partition("+")[0]
    try:
        if dialect in ("postgresql", "postgres"):
            from demur.store.postgresql import Postgresql

            return Postgresql(url)
        parsed = make_url(str(url))
        if parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
            return SqliteFile(parsed)
    except ImportError:
        raise ConfigurationError(
            "PostgreSQL needs Demur's postgres extra: pip install '.[postgres]'."
        ) from None
    except (ArgumentError, ValueError):
        pass
    raise ConfigurationError("DEMUR_DATABASE_URL must be sqlite:///PATH of a file, or postgresql://...")


def _is_up_to_date(database: Database) -> bool:
    if not database.exists():
        return False
    with database.reading() as connection:
        schema: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return schema == tables.SCHEMA


def _migrate(database: Database) -> None:
    """Run the migrations that the store lacks, all in one transaction that keeps other replicas out."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config()
    config.set_main_option("script_location", "demur.store:migrations")
    try:
        with _MIGRATING, database.writing(_MIGRATION_SECONDS) as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError:
        raise ConfigurationError(
            f"{database} was written by a newer Demur or by another program. "
            "Upgrade Demur, or set DEMUR_DATABASE_URL to another store."
        ) from None
