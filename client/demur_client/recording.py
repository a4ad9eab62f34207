"""Keeping a monitor's episodes, and writing each as a line that `demur episodes` reads."""

import json
import math
import os
import threading
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import Any

import numpy as np

from demur_client.encoding import is_torch_tensor
from demur_client.errors import DemurError
from demur_client.ledger import InvalidStepError, Rows
from demur_client.line_file import LineFile
from demur_client.results import Decision, Json

MAX_RECORDED_BYTES = 2**28  # of one episode, in memory
_BYTES_PER_CALL, _BYTES_PER_ROW, _BYTES_PER_NUMBER = 700, 150, 40  # what Python's own objects take

# A later step may go on after these. Every other stop stands until the episode's end.
_PASSING_REASONS = ("timeout", "unreachable", "unavailable", "error")
# What a calibration keeps, so that a monitor need not be told. Its `two_valued` is found anew each time.
_KEPT_OPTIONS = (
    *("stride", "action_keys", "columns", "angles", "angle_unit", "quaternions"),
    *("bounds", "stall_tolerance", "rate_hz"),
)
_RECORDED_OPTIONS = (*_KEPT_OPTIONS, "two_valued", "context")


class Run:
    """One episode's steps, and what its monitor said of them."""

    def __init__(self, options: Json, is_free: bool) -> None:
        self.options, self.is_free = options, is_free
        self.has_begun = False
        self.calls: list[Rows] = []
        self.last: Decision | None = None
        self.stop: Decision | None = None  # the first that stands
        self.went_past_its_stop = False
        self.has_a_hole = False  # a step could not be kept, so none after it is
        self.is_cut_short = False  # by the limit on memory
        self._bytes = 0
        self._columns: dict[str, set[str]] = {}

    def add(self, rows: Rows) -> None:
        """Keep a call's steps, which are copies already."""
        if self.has_a_hole or self.is_cut_short:
            return
        for stream, steps in rows.streams.items():
            for names in (set(step.columns) for step in steps if hasattr(step, "columns")):
                if self._columns.setdefault(stream, names) != names:
                    self.has_a_hole = True
                    raise InvalidStepError(f"A step of {stream} has other column names than the first.")
        self._bytes += _size_of(rows)
        self.is_cut_short = self._bytes > MAX_RECORDED_BYTES
        if not self.is_cut_short:
            self.calls.append(rows)

    def note(self, decision: Decision) -> Decision:
        """Remember the decision that a call returns."""
        self.last = decision
        if self.stop is not None:
            self.went_past_its_stop = True
        elif not decision and decision.reason not in _PASSING_REASONS:
            self.stop = decision
        return decision

    @property
    def ended_by(self) -> str | None:
        """Give the reason why the monitor stopped it, unless it went on after that."""
        if self.last is None or self.last or self.went_past_its_stop:
            return None
        return self.last.reason


class Recorder:
    """Writes one monitor's runs to a file."""

    def __init__(self, path: "str | os.PathLike[str]", options: Json, stretch: int | None) -> None:
        self._file, self._stretch = LineFile(path), stretch
        self._unwritten: deque[bytes] = deque()
        self._lock, self._process = threading.Lock(), os.getpid()
        self._kept: Json = {}
        self._kept_by: str | None = None
        self.run = Run(options, is_free=False)
        try:
            _json(options)
        except (TypeError, ValueError) as error:
            raise DemurError(f"The monitor's options cannot be recorded: {error}") from error

    def calibration_to_read(self, run: Run) -> str | None:
        """Name the calibration whose options this run's line needs, unless they are known."""
        reference: str | None = getattr(run.last, "calibration", None) or run.options["calibration"]
        return reference if run.calls and reference != self._kept_by else None

    def keep_options_of(self, reference: str, calibration: Json) -> None:
        """Take in what a calibration supplies to its requests, such as the stride."""
        self._kept = {name: calibration["options"].get(name) for name in _KEPT_OPTIONS}
        self._kept_by = reference

    def write(self, run: Run, success: bool | None) -> None:
        """Append the run, unless it has no step. A line that cannot be written is tried again next time."""
        with self._lock:
            if run.has_begun:
                self._unwritten.append("".join(self._line(run, success)).encode())
            while self._unwritten:
                self._file.append(self._unwritten[0])
                self._unwritten.popleft()
        if run.is_cut_short:
            limit = f"{MAX_RECORDED_BYTES // 2**20} MiB"
            warnings.warn(f"Only a run's first {limit} were recorded. Call finish more often.", stacklevel=3)

    def abandon(self, run: Run) -> None:
        """Drop a run that was never finished, unless it was stopped: without those, a file is biased."""
        if run.last is not None and not run.last:
            self.write(run, None)

    def close(self) -> None:
        """Abandon the last run of a monitor that is gone. That may be noticed during another's step."""
        if os.getpid() != self._process or self.run.last is None or self.run.last:
            return
        if threading.main_thread().is_alive():
            threading.Thread(
                target=self.abandon, args=[self.run], name="demur-recorder", daemon=False
            ).start()
        else:  # Python is exiting, and would not wait for a thread
            self.abandon(self.run)

    def _line(self, run: Run, success: bool | None) -> Iterator[str]:
        """Give a run's line in small parts, so that other threads run between them."""
        stopped = self._why_unknown(run, success)
        given = {name: run.options[name] for name in _RECORDED_OPTIONS if run.options.get(name) is not None}
        options = {name: value for name, value in self._kept.items() if value} | given
        stride = options.pop("stride", None)
        about = {
            "calibration": run.options["calibration"],
            "free_run": run.is_free,
            "stopped": stopped,
            "alarm_step": None if run.stop is None else run.stop.step,
            "cut_short": run.is_cut_short,
            "ended_at": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "options": options | ({"stretch": self._stretch} if self._stretch else {}),
        }
        labels = {
            "task": run.options.get("segments"),
            "subject": run.options.get("subjects"),
            "stride": stride,
        }
        head = {"success": None if stopped else success, "monitor": about}
        head |= {name: value for name, value in labels.items() if value is not None}
        streams, signals = _joined(run.calls)
        yield _json(head | ({"signals": signals} if signals else {})).removesuffix("}")
        for name, rows in streams.items():
            yield f',"{name}":'
            yield from _stream(rows)
        yield "}\n"

    def _why_unknown(self, run: Run, success: bool | None) -> str | None:
        """Say what ended a run, or its recording, before its outcome could show."""
        if run.has_a_hole:
            return "invalid_step"
        if run.is_cut_short and self._stretch is None:  # whole stretches are as good without the later ones
            return "too_long"
        return None if success else run.ended_by


def read_outcome(success: Any) -> bool | None:
    """Read a flag in any of its usual types. None and NaN stand for an outcome that is not known."""
    is_one_number = hasattr(success, "item") and math.prod(success.shape) == 1
    value = success.item() if is_one_number else success
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if not isinstance(value, int | float) or value not in (0, 1):
        raise DemurError(f"success must be True, False or None, and not {success!r:.40}.")
    return bool(value)


def _size_of(rows: Rows) -> int:
    size = _BYTES_PER_CALL + _BYTES_PER_NUMBER * sum(map(len, rows.signals.values()))
    for steps in rows.streams.values():
        for row in steps:
            for part in row.values() if isinstance(row, dict) else (row,):
                size += _BYTES_PER_ROW + getattr(part, "nbytes", 0)
    return size


def _joined(calls: list[Rows]) -> tuple[dict[str, list[Any]], dict[str, list[float | None]]]:
    """Join the calls' streams and signals. A signal that a later call left out is null there, as if sent."""
    streams: dict[str, list[Any]] = {}
    signals: dict[str, list[float | None]] = {}
    for call in calls:
        for name, rows in call.streams.items():
            if rows:
                streams.setdefault(name, []).extend(rows)
        for name in {**signals, **call.signals}:
            values = call.signals.get(name) or [math.nan]
            signals.setdefault(name, []).extend(None if math.isnan(value) else value for value in values)
    return streams, {str(name): values for name, values in signals.items()}


def _stream(rows: list[Any]) -> Iterator[str]:
    """Give a list of steps or, where their columns have names, a tensor that keeps those."""
    columns = getattr(rows[0], "columns", None)
    if columns is not None:
        shape = [len(rows), *np.shape(rows[0])]
        yield _json({"columns": columns, "shape": shape, "datatype": "FP64"}).removesuffix("}") + ',"data":'
    for number, row in enumerate(rows):
        yield "," if number else "["
        if columns is not None:
            yield _json(_in_order(row, columns).ravel())[1:-1]
        else:
            yield _json(row if isinstance(row, dict) else np.atleast_1d(row))
    yield "]" if columns is None else "]}"


def _in_order(row: Any, columns: list[str]) -> Any:
    own = getattr(row, "columns", columns)
    if own == columns:
        return np.asarray(row)
    return np.asarray(row)[..., [own.index(name) for name in columns]]


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if is_torch_tensor(value):
        return value.tolist()
    if hasattr(value, "__array__") or isinstance(value, range):
        return np.asarray(value).tolist()
    raise TypeError(f"a {type(value).__name__} is not an array, a number or text")
