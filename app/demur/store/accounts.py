"""Reads and writes watches. A watch is the account of the feedback on one version.

It is stored as a row for the version as a whole, and a row for each segment with feedback, so that a batch
rewrites only its own segments. Each function works within its caller's transaction.

An account holds *wagers*, which are running bets against the promise. Their capital is the *evidence*.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from demur.deciding.calibration.watch import Account, Totals, Watch
from demur.errors import MisfitError
from demur.store.tables import of_version, segment_accounts, watches

_SEGMENTS_AT_ONCE = 5000
_ROW = segment_accounts.c


def read_watch(connection: Connection, name: str, number: int, segments: Collection[str] = ()) -> Watch:
    """Read a version's watch, with the accounts of the given segments and no others."""
    stored = connection.scalar(select(watches.c.watch).where(of_version(watches, name, number)))
    with _refusing_the_unreadable(name, number):
        watch = Watch() if stored is None else Watch.model_validate_json(stored)
        accounts = {}
        for condition in _segment_conditions(name, number, segments):
            query = select(_ROW.segment, _ROW.account).where(condition)
            for segment, account in connection.execute(query).all():
                accounts[segment.decode()] = Account.model_validate_json(account)
    return watch.model_copy(update={"segments": accounts})


def write_watch(connection: Connection, name: str, number: int, watch: Watch) -> None:
    """Write a watch. The accounts of the segments that it leaves out stay as they are."""
    for condition in _segment_conditions(name, number, watch.segments):
        connection.execute(delete(segment_accounts).where(condition))
    _write(connection, name, number, *_as_rows(watch))


def read_totals(connection: Connection, name: str, number: int) -> Totals:
    """Read what the feedback adds up to, without the segments' wagers."""
    query = select(_ROW.segment, _ROW.n, _ROW.total_loss, _ROW.evidence, _ROW.violated)
    rows = connection.execute(query.where(of_version(segment_accounts, name, number)).order_by(_ROW.segment))
    segments = {
        segment.decode(): (n, loss, evidence, violated) for segment, n, loss, evidence, violated in rows.all()
    }
    return Totals(read_watch(connection, name, number), segments)


def export_watch(connection: Connection, name: str, number: int) -> str | None:
    """Return a version's watch with all its segments as one JSON text, or None if it has no feedback.

    One that this release cannot read is returned as it is stored.
    """
    stored: str | None = connection.scalar(select(watches.c.watch).where(of_version(watches, name, number)))
    query = select(_ROW.segment, _ROW.account).where(of_version(segment_accounts, name, number))
    rows = connection.execute(query.order_by(_ROW.segment)).all()
    if stored is None or not rows:
        return stored
    accounts = {segment.decode(): account for segment, account in rows}
    with suppress(ValueError, TypeError):
        accounts = {segment: json.loads(account) for segment, account in accounts.items()}
        return json.dumps(json.loads(stored) | {"segments": accounts})
    return json.dumps({"damaged": stored, "segments": accounts})


def import_watch(connection: Connection, name: str, number: int, text: str) -> None:
    """Replace the whole watch by one that `export_watch` gave."""
    connection.execute(delete(segment_accounts).where(of_version(segment_accounts, name, number)))
    _write(connection, name, number, *split_watch(text))


def split_watch(text: str) -> tuple[str, list[dict[str, Any]]]:
    """Return a whole watch's JSON without its segments, and a row for each segment.

    One that this release cannot read stays whole, with no rows.
    """
    try:
        return _as_rows(Watch.model_validate_json(text))
    except ValidationError:
        return text, []


def _as_rows(watch: Watch) -> tuple[str, list[dict[str, Any]]]:
    """Return a watch's JSON without its segments, and a row of `segment_accounts` for each segment."""
    rows = [
        {
            "segment": segment.encode(),
            "n": account.n_bet_on,
            "total_loss": account.total_loss,
            "evidence": account.evidence,
            "violated": account.violated,
            "account": account.model_dump_json(),
        }
        for segment, account in watch.segments.items()
    ]
    return watch.model_dump_json(exclude={"segments"}), rows


def _write(
    connection: Connection, name: str, number: int, watch_json: str, segment_rows: list[dict[str, Any]]
) -> None:
    """Replace a version's row in `watches`, and insert segments' rows that the caller has made room for."""
    connection.execute(delete(watches).where(of_version(watches, name, number)))
    connection.execute(insert(watches).values(name=name, version=number, watch=watch_json))
    if segment_rows:
        connection.execute(insert(segment_accounts).values(name=name, version=number), segment_rows)


def _segment_conditions(name: str, number: int, segments: Collection[str]) -> Iterator[ColumnElement[bool]]:
    """Yield conditions that together select the segments' rows, each small enough for one query."""
    keys = [segment.encode() for segment in segments]
    for start in range(0, len(keys), _SEGMENTS_AT_ONCE):
        chunk = keys[start : start + _SEGMENTS_AT_ONCE]
        yield of_version(segment_accounts, name, number) & _ROW.segment.in_(chunk)


@contextmanager
def _refusing_the_unreadable(name: str, number: int) -> Iterator[None]:
    try:
        yield
    except ValidationError:
        raise MisfitError(
            f"This release cannot read the feedback on {name}@{number}. Calibrate again."
        ) from None
