"""Keeps the store in PostgreSQL, which replicas on many machines can share.

No lock, setting or prepared statement outlives a transaction, so it works behind a pooler such as PgBouncer.
"""

import re
import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Connection, create_engine, event, make_url

from demur.store.database import PATIENCE_SECONDS, Database

_WRITERS_LOCK = 0x64656D7572  # any number that no other program on the database uses
_LOCK_RETRY_SECONDS = 0.005
_COMMA_AMONG_THE_HOSTS = re.compile(r"[^/]*//(.*@)?[^/?@]*,[^/?@]*($|[/?])")
# So that a server that has vanished is noticed in seconds. The URL may set others.
_DEFAULTS = {
    "connect_timeout": "2",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}


class Postgresql(Database):
    """A store in a PostgreSQL database. Its writers take turns by an advisory lock."""

    _snapshot_statement = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        options = {**_DEFAULTS, **parsed.query}
        if _names_several_hosts(parsed):  # else the first that answers is taken, even a standby
            options.setdefault("target_session_attrs", "read-write")
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg", query=options),
            connect_args={"prepare_threshold": None},
            pool_pre_ping=True,
            pool_timeout=1,
            max_overflow=20,
            hide_parameters=True,
        )
        event.listen(engine, "do_connect", _connect)
        host = parsed.host or parsed.query.get("host", "")
        port = f":{parsed.port}" if parsed.port else ""
        super().__init__(engine, f"postgresql://{host}{port}/{parsed.database or ''}")

    def _lock(self, connection: Connection, due: float) -> None:
        # This makes a writer that freezes let go of the lock.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")
        # Poll for the lock, since a server that says nothing for long is taken to be frozen.
        while not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({_WRITERS_LOCK})").scalar():
            if time.monotonic() > due:
                raise TimeoutError("another writer holds the store")
            time.sleep(_LOCK_RETRY_SECONDS)


def _connect(_dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> Any:
    """Open a connection for SQLAlchemy's pool."""
    return _TimedConnection.connect(*arguments, **options)


def _names_several_hosts(url: URL) -> bool:
    listed = (url.normalized_query.get(option, ()) for option in ("host", "hostaddr"))
    return any("," in ",".join(hosts) for hosts in listed)


def _parse(url: str) -> URL:
    """Parse a URL. Several hosts, which libpq reads but SQLAlchemy does not, are moved into the query."""
    if not _COMMA_AMONG_THE_HOSTS.match(url):
        return make_url(url)
    without_driver = re.sub(r"^[^:]*", "postgresql", url)
    try:
        parts = {name: str(value) for name, value in conninfo_to_dict(without_driver).items()}
    except psycopg.Error:
        raise ValueError("not a URL") from None
    user, password, database = (parts.pop(name, None) for name in ("user", "password", "dbname"))
    return URL.create("postgresql", user, password, database=database, query=parts)


class _TimedConnection(psycopg.Connection[Any]):
    """A connection that gives up on a server which has stopped answering.

    A frozen server's kernel still acknowledges packets, so no setting of libpq's ends the wait for it.
    """

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **options: Any) -> Any:
        return super().wait(self._while_it_answers(gen), *args, **options)

    def _while_it_answers(self, operation: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Drive one of psycopg's operations, and close the connection if the socket stays silent too long."""
        ready = None
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < PATIENCE_SECONDS:
            try:
                ready = yield operation.send(ready)
            except StopIteration as end:
                return end.value
            if ready:
                heard_at = time.monotonic()
        self.pgconn.finish()
        raise TimeoutError("the database does not answer")
