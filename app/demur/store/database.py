"""A database and its transactions. No call waits for it longer than a few seconds."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, inspect
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from demur.errors import StoreUnavailableError

OWNER_ONLY = 0o600  # the mode of a new store or export, since an audit's notes are users' prompts and replies
PATIENCE_SECONDS = 3.5
_AFTER_A_TIMEOUT_SECONDS = 0.1  # so that writes which queued behind it do not each wait as long again


class Database:
    _snapshot_statement = "BEGIN"

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine, self.name = engine, name
        self.epoch = 0  # counts the times that another store has taken this one's place
        self.is_writable = True  # as far as the last write shows
        self._writer, self._patience = threading.Lock(), PATIENCE_SECONDS

    def __str__(self) -> str:
        """With no password."""
        return self.name

    def close(self) -> None:
        self.engine.dispose()

    def exists(self) -> bool:
        """Say whether a store has been set up here."""
        with self.reading() as connection:
            return inspect(connection).has_table("alembic_version")

    def make_room(self) -> None:
        """Create what must be there before a store can be."""

    def forget_what_was_erased(self) -> None:
        """Clear the copies of deleted rows that the database still has, where that is up to its users."""

    def is_unchanged_since(self, moment: float) -> bool:
        """Say whether it is known, without asking, that nothing was written since that monotonic time."""
        return False

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        self._check_is_there()
        with _unavailable_on_failure(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Reading, with every query seeing the store as the first did."""
        with self.reading() as connection:
            connection.exec_driver_sql(self._snapshot_statement)
            yield connection

    @contextmanager
    def writing(self, patience: float | None = None) -> Iterator[Connection]:
        """One writer at a time, among all replicas. What it wrote is on disk when the block ends."""
        patience = patience or self._patience
        due, has_turn = time.monotonic() + patience, self._writer.acquire(timeout=patience)
        try:
            if not has_turn:
                raise StoreUnavailableError from TimeoutError("other writes take too long")
            self._check_is_there()
            with _unavailable_on_failure(), self.engine.begin() as connection:
                self._lock(connection, due)
                yield connection
            self._check_is_there()
        except StoreUnavailableError:
            self.is_writable = False
            if time.monotonic() > due - 0.05:
                self._patience = _AFTER_A_TIMEOUT_SECONDS
            raise
        else:
            self.is_writable, self._patience = True, PATIENCE_SECONDS
        finally:
            if has_turn:
                self._writer.release()

    def _lock(self, connection: Connection, due: float) -> None:
        """Keep other processes' writers out until the transaction ends."""
        raise NotImplementedError

    def _check_is_there(self) -> None:
        pass


@contextmanager
def _unavailable_on_failure() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, TimeoutError) as error:
        raise StoreUnavailableError from (error.orig if isinstance(error, DBAPIError) else error)
