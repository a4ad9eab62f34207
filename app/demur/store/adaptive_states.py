"""Reads and writes the states of adaptive gates, whose thresholds move as the audit's labels come.

A gate has one row, or one for each of its segments. A row holds the position (where the gate stands), the
memory that the next position also needs (together they are a `Tracker`), and a history of positions for the
plots. Each function works within its caller's transaction.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack
import numpy as np
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from demur.deciding.audit.following import AdaptiveUpdate
from demur.deciding.calibration.adaptive import WHOLE
from demur.deciding.calibration.version import Refuted, now
from demur.errors import MisfitError
from demur.store.tables import adaptive_states, of_version
from demur_core.calibration.adaptive import Position, Tracker

_ROW = adaptive_states.c
_POSITION = _ROW[Position._fields]
_MOST_MOMENTS = 200


class Moment(NamedTuple):
    """Holds where a gate stood after one call that brought labels."""

    at: str  # ISO 8601
    position: Position


def _of_segment(name: str, number: int, segment: str) -> ColumnElement[bool]:
    return of_version(adaptive_states, name, number) & (_ROW.segment == segment.encode())


def read_positions(connection: Connection, name: str, number: int) -> dict[str, Position]:
    """Return a version's position in each segment. A gate with no segments has one, under `WHOLE`."""
    query = select(_ROW.segment, *_POSITION).where(of_version(adaptive_states, name, number))
    rows = connection.execute(query.order_by(_ROW.segment))
    return {segment.decode(): Position(*position) for segment, *position in rows}


def read_history(connection: Connection, name: str, number: int, segment: str = WHOLE) -> list[Moment]:
    """Give up to 200 moments, evenly spread over the labels, from the gate's beginning to now."""
    stored = connection.scalar(select(_ROW.history).where(_of_segment(name, number, segment)))
    return [Moment(at, Position(*position)) for at, position in json.loads(stored or "[]")]


def begin(connection: Connection, name: str, number: int, trackers: Mapping[str, Tracker]) -> None:
    """Store the states with which a new version begins."""
    rows = [_as_row(segment, tracker, []) for segment, tracker in trackers.items()]
    if rows:
        connection.execute(insert(adaptive_states).values(name=name, version=number), rows)


def follow(connection: Connection, name: str, followed: AdaptiveUpdate) -> Refuted:
    """Count labels and move the thresholds, and return what that refutes.

    The promise of an `error` gate, or of a segment of one, is refuted when its balance (`alpha` for each
    labelled answer, less the wrong ones) falls under the floor that `Position.floor` gives.
    """
    number, rule, alpha, by_segment = followed
    under_the_floor = set()
    for segment, labels in by_segment.items():
        this_segment = _of_segment(name, number, segment)
        row = connection.execute(select(adaptive_states).where(this_segment)).first()
        try:
            tracker, history = _as_tracker(row), json.loads(row.history)  # type: ignore[union-attr]
        except (AttributeError, TypeError, ValueError):
            raise MisfitError(f"The state of {name}@{number} is damaged. Calibrate again.") from None
        tracker = tracker.after(rule, alpha, labels)
        connection.execute(adaptive_states.update().where(this_segment), _as_row(segment, tracker, history))
        if rule == "error" and tracker.position.balance < tracker.position.floor(alpha):
            under_the_floor.add(segment)
    return Refuted(whole=WHOLE in under_the_floor, segments=frozenset(under_the_floor - {WHOLE}))


def _as_tracker(row: Any) -> Tracker:
    scores, wrong, seats = msgpack.unpackb(row.memory)
    position = Position(*(getattr(row, field) for field in Position._fields))
    return Tracker(position, np.frombuffer(scores, "<f8"), np.frombuffer(wrong, np.bool_), seats)


def _as_row(segment: str, tracker: Tracker, history: list[Any]) -> dict[str, Any]:
    """Return the columns for a tracker, with its present position added to the history."""
    position, scores, wrong, seats = tracker
    return position._asdict() | {
        "segment": segment.encode(),
        "history": json.dumps(_thinned([*history, (now(), tuple(position))])),
        "memory": msgpack.packb((scores.astype("<f8").tobytes(), wrong.tobytes(), seats)),
    }


def _thinned(history: list[Any]) -> list[Any]:
    """Keep a history short by dropping the moment whose neighbours are the fewest labels apart."""
    if len(history) <= _MOST_MOMENTS:
        return history
    counts = np.array([Position(*position).n_labelled for _, position in history])
    gaps_if_dropped = counts[2:] - counts[:-2]  # for each moment but the first and the last, which stay
    place = int(gaps_if_dropped.argmin()) + 1
    return history[:place] + history[place + 1 :]


def export_states(connection: Connection, name: str, number: int) -> bytes | None:
    """Give a version's rows as MessagePack, or None if it is not adaptive."""
    query = select(_ROW.segment, *_POSITION, _ROW.history, _ROW.memory)
    rows = connection.execute(query.where(of_version(adaptive_states, name, number)).order_by(_ROW.segment))
    states = [row._asdict() for row in rows]
    return msgpack.packb(states) if states else None


def import_states(connection: Connection, name: str, number: int, packed: bytes) -> None:
    """Take each state that has counted more labels than the one here, so that an old backup undoes none."""
    stored = read_positions(connection, name, number)
    for state in msgpack.unpackb(packed):
        segment = state["segment"].decode()
        if segment not in stored or state["n_labelled"] > stored[segment].n_labelled:
            connection.execute(delete(adaptive_states).where(_of_segment(name, number, segment)))
            connection.execute(insert(adaptive_states).values(name=name, version=number), state)
