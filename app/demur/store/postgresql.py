"""PostgreSQL. Nothing outlives a transaction, so it works behind a pooler such as PgBouncer."""

import re
import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Connection, create_engine, event, make_url

from demur.store.database import PATIENCE_SECONDS, Database

_WRITERS_LOCK = 0x64656D7572  # any number that no other program on the database uses
# So that a server that has vanished is noticed in seconds. The URL may set others.
_DEFAULTS = {
    "connect_timeout": "2",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}


class Postgresql(Database):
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
        event.listen(engine, "do_connect", lambda _, __, args, options: _Impatient.connect(*args, **options))
        where = parsed.host or parsed.query.get("host", "")
        super().__init__(
            engine, f"postgresql://{where}{f':{parsed.port}' if parsed.port else ''}/{parsed.database or ''}"
        )

    def _lock(self, connection: Connection, due: float) -> None:
        connection.exec_driver_sql(
            "SET LOCAL idle_in_transaction_session_timeout = '20s'"
        )  # a frozen writer lets go
        # In short waits, since a server that says nothing for long is taken to be frozen.
        while not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({_WRITERS_LOCK})").scalar():
            if time.monotonic() > due:
                raise TimeoutError("another writer holds the store")
            time.sleep(0.005)


def _names_several_hosts(url: URL) -> bool:
    listed = (url.normalized_query.get(option, ()) for option in ("host", "hostaddr"))
    return any("," in ",".join(hosts) for hosts in listed)


def _parse(url: str) -> URL:
    if not re.match(r"[^/]*//(.*@)?[^/?@]*,[^/?@]*($|[/?])", url):
        return make_url(url)
    # Several hosts, which libpq reads and SQLAlchemy takes only as a query.
    try:
        parts = {
            name: str(value) for name, value in conninfo_to_dict(re.sub(r"^[^:]*", "postgresql", url)).items()
        }
    except psycopg.Error:
        raise ValueError("not a URL") from None
    user, password, database = (parts.pop(name, None) for name in ("user", "password", "dbname"))
    return URL.create("postgresql", user, password, database=database, query=parts)


class _Impatient(psycopg.Connection[Any]):
    """A frozen server's kernel still acknowledges packets, so no setting of libpq's ends the wait for it."""

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **options: Any) -> Any:
        return super().wait(self._while_it_answers(gen), *args, **options)

    def _while_it_answers(self, operation: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        ready, heard = None, time.monotonic()
        while time.monotonic() - heard < PATIENCE_SECONDS:
            try:
                ready = yield operation.send(ready)
            except StopIteration as end:
                return end.value
            heard = time.monotonic() if ready else heard
        self.pgconn.finish()
        raise TimeoutError("the database does not answer")
