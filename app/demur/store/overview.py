"""Reading for the pages: a query for many versions, and no step that keeps the GIL for long."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, Table, case, func, select, tuple_

from demur.deciding.calibration.version import Refuted, Version
from demur.deciding.calibration.watch import Period, Watch
from demur.store import tables
from demur.store.pacing import with_rests
from demur.store.versions import refuted

_QUICK_BYTES = 50_000  # parsed in under a millisecond


class Listed(NamedTuple):
    number: int
    created_at: str
    refuted: Refuted
    version: Version | None  # None if it is too large to read for a list


class FeedbackSeen(NamedTuple):
    """A watch without its wagers, which for thousands of segments would keep the collector busy."""

    n: int
    observed_error: float | None
    evidence: float  # with segments, the most against any
    history: list[Period]
    segments: dict[str, tuple[int, float]]  # the items and total loss of each that has some


def feedback_on(
    connection: Connection, keys: Collection[tuple[str, int]]
) -> dict[tuple[str, int], FeedbackSeen | None]:
    """None where this release cannot read it."""
    stored = connection.execute(select(tables.watches).where(_is_among(tables.watches, keys))).all()
    texts = {(name, number): text for name, number, text in stored}
    segments: dict[tuple[str, int], dict[str, tuple[int, float]]] = {key: {} for key in keys}
    strongest: dict[tuple[str, int], float] = {}
    columns = tables.segment_accounts.c["name", "version", "segment", "n", "total_loss", "evidence"]
    rows = connection.execute(select(*columns).where(_is_among(tables.segment_accounts, keys)))
    for name, number, segment, n, loss, evidence in with_rests(rows):
        strongest[name, number] = max(evidence, strongest.get((name, number), evidence))
        if n:
            segments[name, number][segment.decode()] = n, loss
    return {key: _seen(texts.get(key, "{}"), segments[key], strongest.get(key)) for key in with_rests(keys)}


def feedback_marks(connection: Connection) -> dict[tuple[str, int], int]:
    """Return a number for each version that has feedback. It changes whenever more of that has counted."""
    rows = connection.execute(select(tables.watches))
    return {(name, number): hash(text) for name, number, text in with_rests(rows)}


def _is_among(table: Table, keys: Collection[tuple[str, int]]) -> ColumnElement[bool]:
    return table.c.name.in_({name for name, _ in keys}) & tuple_(table.c.name, table.c.version).in_(keys)


def _seen(text: str, segments: dict[str, tuple[int, float]], strongest: float | None) -> FeedbackSeen | None:
    try:
        watch = Watch.model_validate_json(text)
    except ValidationError:
        return None
    n = watch.n_bet_on + sum(n for n, _ in segments.values())
    evidence = watch.evidence if strongest is None else strongest
    return FeedbackSeen(n, watch.observed_error, evidence, watch.history, segments)


def count_versions(connection: Connection, name: str) -> int:
    return connection.scalar(select(func.count()).where(tables.versions.c.name == name)) or 0


def newest_versions(connection: Connection, name: str, skipped: int, most: int) -> Iterator[Listed]:
    row = tables.versions.c
    is_small = func.length(row.definition) + func.coalesce(func.length(row.fitted), 0) <= _QUICK_BYTES
    contents = case((is_small, row.definition)), case((is_small, row.fitted))
    query = select(row.version, row.created_at, row.violated, row.violated_segments, *contents)
    query = query.where(row.name == name).order_by(row.version.desc()).offset(skipped).limit(most)
    for number, created_at, violated, segments, text, fitted in with_rests(connection.execute(query).all()):
        known = number, str(created_at), refuted(violated, segments)
        yield Listed(*known, None if text is None else Version.read(name, *known, text, fitted))
