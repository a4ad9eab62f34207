"""Opens transactions on a database, and turns its failures into StoreUnavailableError.

`sqlite.py` and `postgresql.py` fill in what differs between the two. No call waits for the database longer
than a few seconds.
"""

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
_TIMER_SLACK_SECONDS = 0.05  # a failure this near to the deadline is taken for a timeout


class Database:
    """Gives connections for reading, and transactions for writing."""

    _snapshot_statement = "BEGIN"

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.epoch = 0  # counts the times that another store has taken this one's place
        self.is_writable = True  # as far as the last write shows
        self._writer = threading.Lock()  # lets one of this process's threads write at a time
        self._patience = PATIENCE_SECONDS  # how long the next write waits for its turn

    def __str__(self) -> str:
        """Return the database's URL without its password."""
        return self.name

    def close(self) -> None:
        """Close the idle connections. New ones are opened if the database is used again."""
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
        """Give a connection for queries. Each query may see writes that the one before did not."""
        self._check_is_there()
        with _unavailable_on_failure(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Give a connection on which every query sees the store as the first query did."""
        with self.reading() as connection:
            connection.exec_driver_sql(self._snapshot_statement)
            yield connection

    @contextmanager
    def writing(self, patience: float | None = None) -> Iterator[Connection]:
        """Give a transaction that is the only writer among all threads and replicas.

        It waits up to `patience` seconds in all: first for this process's other writers, and then for those
        of other processes. What it wrote is on disk when the block ends.
        """
        patience = patience or self._patience
        due = time.monotonic() + patience
        has_turn = self._writer.acquire(timeout=patience)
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
            if time.monotonic() > due - _TIMER_SLACK_SECONDS:
                self._patience = _AFTER_A_TIMEOUT_SECONDS
            raise
        else:
            self.is_writable = True
            self._patience = PATIENCE_SECONDS
        finally:
            if has_turn:
                self._writer.release()

    def _lock(self, connection: Connection, due: float) -> None:
        """Keep other processes' writers out until the transaction ends.

        Give up at the monotonic time `due`.
        """
        raise NotImplementedError

    def _check_is_there(self) -> None:
        """Raise StoreUnavailableError if the store has been removed or replaced, as a file can be."""


@contextmanager
def _unavailable_on_failure() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, TimeoutError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error  # the driver's own says it best
        raise StoreUnavailableError from cause
