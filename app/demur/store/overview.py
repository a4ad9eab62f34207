"""Reads what the pages show of versions and their feedback.

Each query covers many versions, and no step keeps the GIL for long, so a page does not hold up scoring.
A version's *watch* is the stored account of its feedback.
"""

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

_Key = tuple[str, int]  # a version's name and number


class Listed(NamedTuple):
    """A version, as a row in the list of a name's versions."""

    number: int
    created_at: str
    refuted: Refuted
    version: Version | None  # None if it is too large to read for a list


class FeedbackSeen(NamedTuple):
    """Sums up the feedback on a version.

    It leaves out the watch's bets against the promise, which for thousands of segments would keep the garbage
    collector busy.
    """

    n: int
    observed_error: float | None
    evidence: float  # against the promise, starting at 1; with segments, the most against any
    history: list[Period]
    segments: dict[str, tuple[int, float]]  # the items and total loss of each that has some


def feedback_on(connection: Connection, keys: Collection[_Key]) -> dict[_Key, FeedbackSeen | None]:
    """Return the feedback on each of the versions, or None where this release cannot read it."""
    stored = connection.execute(select(tables.watches).where(_is_among(tables.watches, keys))).all()
    texts = {(name, number): text for name, number, text in stored}
    segments: dict[_Key, dict[str, tuple[int, float]]] = {key: {} for key in keys}
    strongest: dict[_Key, float] = {}  # the most evidence against any segment
    columns = tables.segment_accounts.c["name", "version", "segment", "n", "total_loss", "evidence"]
    rows = connection.execute(select(*columns).where(_is_among(tables.segment_accounts, keys)))
    for name, number, segment, n, loss, evidence in with_rests(rows):
        strongest[name, number] = max(evidence, strongest.get((name, number), evidence))
        if n:
            segments[name, number][segment.decode()] = n, loss
    return {key: _seen(texts.get(key, "{}"), segments[key], strongest.get(key)) for key in with_rests(keys)}


def feedback_marks(connection: Connection) -> dict[_Key, int]:
    """Return a number for each version that has feedback. It changes whenever more of that has counted."""
    rows = connection.execute(select(tables.watches))
    return {(name, number): hash(text) for name, number, text in with_rests(rows)}


def _is_among(table: Table, keys: Collection[_Key]) -> ColumnElement[bool]:
    """Return the condition that selects the versions' rows. Its test of the names lets an index be used."""
    return table.c.name.in_({name for name, _ in keys}) & tuple_(table.c.name, table.c.version).in_(keys)


def _seen(text: str, segments: dict[str, tuple[int, float]], strongest: float | None) -> FeedbackSeen | None:
    """Sum up a stored watch with its segments' totals, or return None if it cannot be read."""
    try:
        watch = Watch.model_validate_json(text)
    except ValidationError:
        return None
    n = watch.n_bet_on + sum(n for n, _ in segments.values())
    evidence = watch.evidence if strongest is None else strongest
    return FeedbackSeen(n, watch.observed_error, evidence, watch.history, segments)


def count_versions(connection: Connection, name: str) -> int:
    """Count the versions that a name has."""
    return connection.scalar(select(func.count()).where(tables.versions.c.name == name)) or 0


def newest_versions(connection: Connection, name: str, skipped: int, most: int) -> Iterator[Listed]:
    """Yield up to `most` of a name's versions, newest first, after skipping the newest `skipped`."""
    row = tables.versions.c
    is_small = func.length(row.definition) + func.coalesce(func.length(row.fitted), 0) <= _QUICK_BYTES
    contents_if_small = case((is_small, row.definition)), case((is_small, row.fitted))
    query = select(row.version, row.created_at, row.violated, row.violated_segments, *contents_if_small)
    query = query.where(row.name == name).order_by(row.version.desc()).offset(skipped).limit(most)
    for number, created_at, violated, segments, text, fitted in with_rests(connection.execute(query).all()):
        refutation = refuted(violated, segments)
        version = None
        if text is not None:
            version = Version.read(name, number, str(created_at), refutation, text, fitted)
        yield Listed(number, str(created_at), refutation, version)
