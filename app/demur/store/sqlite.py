"""Keeps the store in SQLite: in a file that one machine's processes share, or in memory.

`opening.py` chooses between the two. `Database` says what each method is for.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from sqlalchemy import URL, Connection, StaticPool, create_engine, event

from demur.errors import ConfigurationError, StoreUnavailableError
from demur.store.database import OWNER_ONLY, PATIENCE_SECONDS, Database

# Closing any descriptor of a file drops all of the process's locks on it, SQLite's among them. So no thread
# may connect to a new file until the thread that created it has closed it.
_CREATING = threading.Lock()
_BRIEF_WAIT_SECONDS = 0.2


class SqliteFile(Database):
    """A store in an SQLite file."""

    def __init__(self, url: URL) -> None:
        self._path = Path(url.database or "").expanduser().absolute()
        self._inode: int | None = None
        # With no isolation level the driver begins no transaction by itself; `writing` does.
        engine = create_engine(
            url.set(database=str(self._path)),
            connect_args={"timeout": PATIENCE_SECONDS, "isolation_level": None},
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(engine, "connect", _configure)
        super().__init__(engine, f"sqlite:///{self._path}")

    def exists(self) -> bool:
        with suppress(PermissionError):  # connecting will say so
            if not self._path.exists() or self._path.stat().st_size == 0:
                return False  # without connecting, which would create the file
        return super().exists()

    def make_room(self) -> None:
        """Create the store's folder and, if there is none, an empty file that only its owner can read."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot make the store's folder {self._path.parent}: {error.strerror}."
            ) from None
        # SQLite takes an empty file for a new database, and gives its mode to the -wal and -shm files.
        target = Path(os.path.realpath(self._path))
        with _CREATING, suppress(OSError):  # it exists already, or connecting will say what is wrong
            target.touch(OWNER_ONLY, exist_ok=False)

    def forget_what_was_erased(self) -> None:
        """Empty the write-ahead log, which still holds copies of deleted rows."""
        with self.reading() as connection:
            connection.exec_driver_sql(_busy_timeout(_BRIEF_WAIT_SECONDS))  # writers wait meanwhile
            try:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
            finally:
                connection.exec_driver_sql(_busy_timeout(PATIENCE_SECONDS))

    def _lock(self, connection: Connection, due: float) -> None:
        connection.exec_driver_sql(_busy_timeout(due - time.monotonic()))
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        finally:
            connection.exec_driver_sql(_busy_timeout(PATIENCE_SECONDS))

    def _check_is_there(self) -> None:
        """Raise StoreUnavailableError if the file is gone, and once if another has taken its place.

        An open connection would go on working with the old file, and what it wrote would be lost.
        """
        try:
            inode = self._path.stat().st_ino
        except OSError as error:
            if self._inode is None:  # it is about to be made
                return
            raise StoreUnavailableError from error
        known_inode, self._inode = self._inode, inode
        if known_inode not in (None, inode):
            self.engine.dispose()
            self.epoch += 1
            raise StoreUnavailableError from OSError("another file has taken the store's place")


def _busy_timeout(seconds: float) -> str:
    """Return the statement that sets how long a connection waits for another's lock."""
    milliseconds = max(1, int(1000 * seconds))
    return f"PRAGMA busy_timeout = {milliseconds}"


def _configure(connection: sqlite3.Connection, _: object) -> None:
    """Set up a new connection."""
    connection.text_factory = partial(bytes.decode, errors="replace")  # else one bad byte fails a whole query
    # With WAL, readers never wait for a writer. If several switch a new file to it at once, one is enough.
    connection.execute(_busy_timeout(_BRIEF_WAIT_SECONDS))
    with suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA journal_mode=WAL")
    connection.execute(_busy_timeout(PATIENCE_SECONDS))
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA secure_delete=ON")  # an erased note is overwritten


class Memory(Database):
    """A store in memory. It has one connection, which threads take in turn to read or to write."""

    def __init__(self) -> None:
        engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
        super().__init__(engine, "memory")
        self._turn = threading.RLock()
        self._written_at = time.monotonic()

    def is_unchanged_since(self, moment: float) -> bool:
        return self._written_at < moment

    def close(self) -> None:
        """Leave the connection open, since the calibrations would go with it."""

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._turn, self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, patience: float | None = None) -> Iterator[Connection]:
        with self._turn, self.engine.begin() as connection:
            yield connection
            self._written_at = time.monotonic()
