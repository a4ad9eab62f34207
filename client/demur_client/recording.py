"""Keeping a monitor's episodes, and writing each as a line of JSON that `demur episodes` reads.

A monitor has an `EpisodeLog` for the episode under way and, if it was given `record`, a `Recorder` that
writes each log when it ends. A *free run* is an episode that is recorded but not watched. An episode that
the monitor stopped has an unknown outcome, since it might have succeeded.
"""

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
from demur_client.line_file import LineFile
from demur_client.results import Decision, Json
from demur_client.steps import InvalidStepError, Steps

MAX_RECORDED_BYTES = 2**28  # of one episode, in memory
# Roughly what Python's own objects take.
_BYTES_PER_CALL = 700
_BYTES_PER_ROW = 150
_BYTES_PER_NUMBER = 40

# A later step may go on after these. Every other stop stands until the episode's end.
_TRANSIENT_REASONS = ("timeout", "unreachable", "unavailable", "error")
# The options that a calibration stores. An episode's line takes them from it, unless the monitor was given
# them. `two_valued` is left out, since each calibration finds those columns anew.
_KEPT_OPTIONS = (
    "stride",
    "action_keys",
    "columns",
    "angles",
    "angle_unit",
    "quaternions",
    "bounds",
    "stall_tolerance",
    "rate_hz",
)
_RECORDED_OPTIONS = (*_KEPT_OPTIONS, "two_valued", "context")


class EpisodeLog:
    """Holds one episode's steps, if they are recorded, and what its monitor said of them."""

    def __init__(self, options: Json, is_free: bool) -> None:
        self.options = options
        self.is_free = is_free
        self.has_begun = False
        self.calls: list[Steps] = []
        self.last_decision: Decision | None = None
        self.first_stop: Decision | None = None  # the first abstention that is not transient
        self.went_past_its_stop = False
        self.lost_a_step = False  # a step could not be kept, so none after it is
        self.is_cut_short = False  # by the limit on memory
        self._bytes = 0
        self._columns: dict[str, set[str]] = {}  # of each stream whose rows name theirs

    def add(self, steps: Steps) -> None:
        """Keep a call's steps, which are copies already. Refuse a row whose columns have other names."""
        if self.lost_a_step or self.is_cut_short:
            return
        for stream, rows in steps.streams.items():
            for row in rows:
                if not hasattr(row, "columns"):
                    continue
                names = set(row.columns)
                if self._columns.setdefault(stream, names) != names:
                    self.lost_a_step = True
                    raise InvalidStepError(f"A step of {stream} has other column names than the first.")
        self._bytes += _size_of(steps)
        self.is_cut_short = self._bytes > MAX_RECORDED_BYTES
        if not self.is_cut_short:
            self.calls.append(steps)

    def log_decision(self, decision: Decision) -> Decision:
        """Remember the decision that the monitor is about to return, and return it."""
        self.last_decision = decision
        if self.first_stop is not None:
            self.went_past_its_stop = True
        elif not decision and decision.reason not in _TRANSIENT_REASONS:
            self.first_stop = decision
        return decision

    @property
    def ends_in_abstention(self) -> bool:
        """Whether the monitor's last decision was to stop."""
        return self.last_decision is not None and not self.last_decision

    @property
    def stop_reason(self) -> str | None:
        """The reason why the monitor stopped the episode. None if it did not, or the robot went on."""
        if self.last_decision is None or self.last_decision or self.went_past_its_stop:
            return None
        return self.last_decision.reason


class Recorder:
    """Appends one monitor's episodes to a JSON Lines file. The monitor keeps `episode` up to date."""

    def __init__(self, path: "str | os.PathLike[str]", options: Json, stretch: int | None) -> None:
        self._file = LineFile(path)
        self._stretch = stretch
        self._unwritten: deque[bytes] = deque()
        self._lock = threading.Lock()
        self._process = os.getpid()  # a forked child must not write its parent's episode
        self._calibration_options: Json = {}
        self._options_source: str | None = None  # the calibration that those were read from
        self.episode = EpisodeLog(options, is_free=False)
        try:
            _json(options)
        except (TypeError, ValueError) as error:
            raise DemurError(f"The monitor's options cannot be recorded: {error}") from error

    def calibration_to_read(self, episode: EpisodeLog) -> str | None:
        """Return the calibration whose options the episode's line needs, or None if they are known."""
        deciding_version = getattr(episode.last_decision, "calibration", None)
        reference: str | None = deciding_version or episode.options["calibration"]
        if not episode.calls or reference == self._options_source:
            return None
        return reference

    def remember_options(self, reference: str, calibration: Json) -> None:
        """Keep the options that a calibration supplies to its requests, such as the stride."""
        self._calibration_options = {name: calibration["options"].get(name) for name in _KEPT_OPTIONS}
        self._options_source = reference

    def write(self, episode: EpisodeLog, success: bool | None) -> None:
        """Append the episode, unless it has no step. A line that fails is tried again next time."""
        with self._lock:
            if episode.has_begun:
                self._unwritten.append("".join(self._line_in_parts(episode, success)).encode())
            while self._unwritten:
                self._file.append(self._unwritten[0])
                self._unwritten.popleft()
        if episode.is_cut_short:
            limit = f"{MAX_RECORDED_BYTES // 2**20} MiB"
            warnings.warn(f"Only a run's first {limit} were recorded. Call finish more often.", stacklevel=3)

    def abandon(self, episode: EpisodeLog) -> None:
        """Drop an unfinished episode, but write one that was stopped: without those, a file is biased."""
        if episode.ends_in_abstention:
            self.write(episode, None)

    def close(self) -> None:
        """Abandon the last episode of a monitor that is gone.

        The garbage collector may call this during another monitor's step, so a thread does the writing.
        """
        if os.getpid() != self._process or not self.episode.ends_in_abstention:
            return
        if threading.main_thread().is_alive():
            threading.Thread(
                target=self.abandon, args=[self.episode], name="demur-recorder", daemon=False
            ).start()
        else:  # Python is exiting, and would not wait for a thread
            self.abandon(self.episode)

    def _line_in_parts(self, episode: EpisodeLog, success: bool | None) -> Iterator[str]:
        """Yield an episode's line in small parts, so that other threads run between them."""
        fields = self._describe(episode, success)
        streams, signals = _join_calls(episode.calls)
        if signals:
            fields["signals"] = signals
        yield _json(fields).removesuffix("}")
        for name, rows in streams.items():
            yield f',"{name}":'
            yield from _stream_in_parts(rows)
        yield "}\n"

    def _describe(self, episode: EpisodeLog, success: bool | None) -> Json:
        """Return the fields of an episode's line other than its steps."""
        options = {name: value for name, value in self._calibration_options.items() if value}
        for name in _RECORDED_OPTIONS:
            if episode.options.get(name) is not None:
                options[name] = episode.options[name]
        stride = options.pop("stride", None)
        if self._stretch:
            options["stretch"] = self._stretch

        why_unknown = self._why_unknown(episode, success)
        fields = {
            "success": None if why_unknown else success,
            "monitor": {
                "calibration": episode.options["calibration"],
                "free_run": episode.is_free,
                "stopped": why_unknown,
                "alarm_step": None if episode.first_stop is None else episode.first_stop.step,
                "cut_short": episode.is_cut_short,
                "ended_at": datetime.now(timezone.utc).isoformat(timespec="seconds"),
                "options": options,
            },
        }
        optional = {
            "task": episode.options.get("segments"),
            "subject": episode.options.get("subjects"),
            "stride": stride,
        }
        return fields | {name: value for name, value in optional.items() if value is not None}

    def _why_unknown(self, episode: EpisodeLog, success: bool | None) -> str | None:
        """Return what ended an episode, or its recording, before its outcome could show, if anything."""
        if episode.lost_a_step:
            return "invalid_step"
        if (
            episode.is_cut_short and self._stretch is None
        ):  # whole stretches are as good without the later ones
            return "too_long"
        return None if success else episode.stop_reason


def read_outcome(success: Any) -> bool | None:
    """Read `success` from a flag of any usual type. None and NaN give None, for an unknown outcome."""
    is_one_number = hasattr(success, "item") and math.prod(success.shape) == 1
    value = success.item() if is_one_number else success
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if not isinstance(value, int | float) or value not in (0, 1):
        raise DemurError(f"success must be True, False or None, and not {success!r:.40}.")
    return bool(value)


def _size_of(steps: Steps) -> int:
    """Estimate the bytes of memory that a call's steps take."""
    size = _BYTES_PER_CALL + _BYTES_PER_NUMBER * sum(map(len, steps.signals.values()))
    for rows in steps.streams.values():
        for row in rows:
            parts = row.values() if isinstance(row, dict) else (row,)
            for part in parts:
                size += _BYTES_PER_ROW + getattr(part, "nbytes", 0)
    return size


def _join_calls(calls: list[Steps]) -> tuple[dict[str, list[Any]], dict[str, list[float | None]]]:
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


def _stream_in_parts(rows: list[Any]) -> Iterator[str]:
    """Yield a stream's JSON: a list of rows or, where their columns have names, a tensor that keeps those."""
    columns = getattr(rows[0], "columns", None)
    if columns is None:
        yield from _list_in_parts(_json(row if isinstance(row, dict) else np.atleast_1d(row)) for row in rows)
        return
    header = {"columns": columns, "shape": [len(rows), *np.shape(rows[0])], "datatype": "FP64"}
    yield _json(header).removesuffix("}") + ',"data":'
    # A tensor's data is one flat list, so each row loses its own brackets.
    yield from _list_in_parts(_json(_in_order(row, columns).ravel()).strip("[]") for row in rows)
    yield "}"


def _list_in_parts(entries: Iterator[str]) -> Iterator[str]:
    """Yield some pieces of JSON with the brackets and commas that make them a list."""
    yield "["
    for number, entry in enumerate(entries):
        if number:
            yield ","
        yield entry
    yield "]"


def _in_order(row: Any, columns: list[str]) -> Any:
    """Return a row's values in the order of `columns`. A row with no names is taken to be in order."""
    row_columns = getattr(row, "columns", columns)
    if row_columns == columns:
        return np.asarray(row)
    positions = [row_columns.index(name) for name in columns]
    return np.asarray(row)[..., positions]


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=_plain)


def _plain(value: Any) -> Any:
    """Turn a value that `json` cannot write into a dict or a list."""
    if isinstance(value, Mapping):
        return dict(value)
    if is_torch_tensor(value):
        return value.tolist()
    if hasattr(value, "__array__") or isinstance(value, range):
        return np.asarray(value).tolist()
    raise TypeError(f"a {type(value).__name__} is not an array, a number or text")
