"""An episode's steps, from when they are given until the server has counted them."""

import math
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from demur_client.encoding import as_floats, names_of
from demur_client.errors import DemurError, InvalidRequestError, MisfitError
from demur_client.results import Decision, Json, UQResult
from demur_client.stretches import Counts, Stretch

MAX_UNSENT_CALLS = 10_000
_MOST_CALLS_IN_PIECE, _PIECE_BYTES = 128, 2**20
_SHORTER_BY = 1.25


class InvalidStepError(DemurError):
    reason = "invalid_step"


class BacklogError(DemurError):
    reason = "backlog"


class UnwatchedError(DemurError):
    reason = "unscorable"


class Rows(NamedTuple):
    streams: dict[str, list[Any]]
    signals: dict[str, list[float]]
    silent: Sequence[str] = ()  # signals that earlier calls had, and this one lacks

    @property
    def counts(self) -> Counts:
        named = self.streams | {f"signals/{name}": values for name, values in self.signals.items()}
        return {name: len(values) for name, values in named.items() if values}

    def between(self, starts: Counts, ends: Counts) -> "Rows":
        def cut(given: Mapping[str, list[Any]], prefix: str) -> dict[str, list[Any]]:
            return {
                name: values[starts.get(prefix + name) : ends.get(prefix + name)]
                for name, values in given.items()
            }

        return Rows(cut(self.streams, ""), cut(self.signals, "signals/"), self.silent)


def copy_rows(streams: Mapping[str, Any], signals: Mapping[str, Any] | None) -> Rows:
    """Copy several steps of each stream, since a controller reuses its buffers."""
    try:
        return Rows(
            {name: _copy_stream(rows, name) for name, rows in streams.items() if rows is not None},
            {name: [as_floats(value).item() for value in values] for name, values in (signals or {}).items()},
        )
    except (TypeError, ValueError) as error:
        raise InvalidStepError(f"A step is not made of numbers: {error}") from error


class _Named:
    """A copy of one step that keeps the names of its columns, so that the server can put them in order."""

    __slots__ = ("_values", "columns", "nbytes")

    def __init__(self, values: Any, columns: list[str]) -> None:
        self._values, self.columns, self.nbytes = values, columns, values.nbytes

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._values


def _copy_stream(rows: Any, stream: str) -> list[Any]:
    if (columns := names_of(rows).get("columns")) is not None:
        return [_Named(_copy_row(row, stream), columns) for row in as_floats(rows)]
    copies = []
    for row in rows:
        names = [*names_of(row).values()]
        copies.append(_Named(_copy_row(row, stream), names[0]) if names else _copy_row(row, stream))
    return copies


def _copy_row(row: Any, stream: str) -> Any:
    if isinstance(row, Mapping):
        return {str(key): _copy_field(value, stream) for key, value in row.items()}
    values = as_floats(row)
    if not np.isfinite(values).all():
        raise InvalidStepError(f"A step of {stream} holds NaN or infinity.")
    return values


def _copy_field(value: Any, stream: str) -> Any:
    """Every field of a record is sent: the server knows which count, and refuses one that it cannot read."""
    if value is None or isinstance(value, str):
        return value
    try:
        return _copy_row(value, stream)
    except (TypeError, ValueError):
        return (
            [_copy_field(each, stream) for each in value] if isinstance(value, list | tuple) else repr(value)
        )


class Piece(NamedTuple):
    """The oldest unsent calls, joined into one episode."""

    episode: Json
    calls: int
    size: int
    stretch: Stretch | None  # as it stands once they are counted


class Ledger:
    """The server keeps nothing, so a piece whose reply is lost can simply be sent again.

    Stretches are cut as pieces are sent, so a new one begins only when all of the last has been answered.
    """

    def __init__(self, options: Json, stretch_length: int | None = None) -> None:
        self.options, self._stretch_length = options, stretch_length
        self._lock = threading.Lock()
        self._state: str | None = None
        self._answered = 0  # the requests that went into that state
        self._stretch: Stretch | None = None
        self._unsent: deque[Rows] = deque()
        self._signals: set[str] = set()
        self.result: UQResult | None = None
        self.decision: Decision | None = None  # the server's; no answer takes an abstention's place
        self.stopped: Decision | None = None  # set by a fault that no later step can mend

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    @property
    def needs_calibration(self) -> bool:
        """Control steps cannot be counted without its stride."""
        return self._stretch_length is not None and self._stretch is None

    def count_with(self, calibration: Json) -> None:
        assert self._stretch_length is not None
        stride = self.options.get("stride") or calibration["options"].get("stride")
        longest = calibration.get("longest_episode") or 0
        if longest > _SHORTER_BY * self._stretch_length + (stride or 1):
            raise UnwatchedError(
                f"The calibration's episodes have up to {longest} steps, so a stretch of "
                f"{self._stretch_length} would end before a score could rise. Calibrate on such stretches."
            )
        self._stretch = Stretch(self._stretch_length, stride)
        # A later stretch may get a newer version. One with another stride is then refused.
        self.options = self.options | {"stride": stride}

    def add(self, rows: Rows) -> None:
        with self._lock:
            if len(self._unsent) >= MAX_UNSENT_CALLS:
                raise BacklogError(f"{MAX_UNSENT_CALLS} steps could not be sent.")
            # Once calls are joined, a signal that one of them left out would otherwise leave no trace.
            self._signals.update(rows.signals)
            silent = [name for name in self._signals if not rows.signals.get(name)]
            self._unsent.append(rows._replace(silent=silent))

    def next_piece(self) -> Piece:
        """Small enough to be scored at once, however long the backlog, and within one stretch."""
        state, stretch = self._state, self._stretch
        if stretch is not None:
            first = self._unsent[0]
            if self.decision and stretch.is_full_for(first.counts):
                if self.decision.warming_up:  # every stretch would, and the robot would never be watched
                    raise UnwatchedError(
                        f"A whole stretch of {stretch.length} steps went by with nothing scored."
                    )
                state, stretch = None, stretch.following(first.counts)
            self._split_first(stretch)
        with self._lock:
            oldest = list(islice(self._unsent, _MOST_CALLS_IN_PIECE))
        episode: Json = {"state": state, "call": 0 if state is None else self._answered, "signals": {}}
        calls = size = 0
        # Only calls with the same streams are joined, so that one which lacks a stream is refused for that.
        for rows in next(groupby(oldest, _streams_of))[1]:
            if stretch is not None:
                counts = rows.counts
                if calls and self._may_go_on and (stretch.is_full_for(counts) or stretch.cuts(counts)):
                    break
                stretch = stretch.plus(counts)
            signals = rows.signals | {name: [math.nan] for name in rows.silent}
            for into, given in ((episode, rows.streams), (episode["signals"], signals)):
                for name, values in given.items():
                    into.setdefault(name, []).extend(values)
            calls += 1
            size += sum(getattr(row, "nbytes", 256) for values in rows.streams.values() for row in values)
            if size > _PIECE_BYTES:
                break
        return Piece(episode, calls, size, stretch)

    @property
    def _may_go_on(self) -> bool:
        """A stretch that was stopped never ends, so that its stop stands."""
        return self.decision is None or bool(self.decision)

    def _split_first(self, stretch: Stretch) -> None:
        first = self._unsent[0]
        if self._may_go_on and (cuts := stretch.cuts(first.counts)):
            *earlier, last = (first.between(*ends) for ends in pairwise([{}, *cuts, first.counts]))
            with self._lock:  # `unsent` is read without it, and must never dip to 0
                self._unsent[0] = last
                self._unsent.extendleft(reversed(earlier))

    def note(self, error: Exception) -> Exception:
        if isinstance(error, InvalidRequestError | MisfitError | UnwatchedError) and self.stopped is None:
            self.stopped = Decision.after(error)  # sending that step again cannot help
        return error

    def settle(self, piece: Piece, result: UQResult) -> None:
        state, decision = (result.details or {})["episodes"][0]["state"], result.decision
        if not isinstance(state, str):
            raise DemurError("The reply holds no state to go on from.")
        if decision.action != "abstain" and (decision.action, decision.reason) != ("answer", None):
            unknown = f"{decision.action!r} with the reason {decision.reason!r}"
            decision = Decision.after(DemurError(f"This client does not know the decision {unknown}."))
        if decision.reason in ("unscorable", "uncalibrated"):
            cause = [f"An input of {decision.by} is null or missing."] if decision.by else []
            decision = replace(decision, detail=" ".join(cause + result.metadata["warnings"]) or None)
        if piece.stretch is not None and decision.step is not None:
            decision = replace(decision, step=piece.stretch.start + decision.step)
        with self._lock:
            self._state, self._stretch, self.result = state, piece.stretch, result
            self._answered = piece.episode["call"] + 1
            if self._may_go_on or not decision:
                self.decision = decision
            for _ in range(piece.calls):
                self._unsent.popleft()


def _streams_of(rows: Rows) -> set[str]:
    return {name for name, values in rows.streams.items() if values} | {
        f"signals/{name}" for name in (*rows.signals, *rows.silent)
    }
