"""Copies of the steps that a control loop gives its monitor, made because a controller reuses its buffers.

A *stream* is one thing that is recorded at each step, such as the actions, and a *row* is one step of one
stream. A *signal* is a number of the user's own for each step. The copies are sent by `step_queue.py`, and
written to a file by `recording.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur_client.encoding import as_floats, names_of
from demur_client.errors import DemurError

RowCounts = Mapping[str, int]  # by the stream's name, or by `signals/<name>` for a signal


class InvalidStepError(DemurError):
    """A step cannot be kept, such as one that holds NaN."""

    reason = "invalid_step"


class Steps(NamedTuple):
    """Holds the rows that one call of `step` or `extend` gave."""

    streams: dict[str, list[Any]]
    signals: dict[str, list[float]]
    missing_signals: Sequence[str] = ()  # those that earlier calls had, and this one lacks

    @property
    def counts(self) -> RowCounts:
        """The number of rows in each stream and signal that has any."""
        named = self.streams | {f"signals/{name}": values for name, values in self.signals.items()}
        return {name: len(values) for name, values in named.items() if values}

    def between(self, starts: RowCounts, ends: RowCounts) -> "Steps":
        """Return the rows from `starts` up to `ends`. A stream that either lacks is not cut at that end."""

        def cut(rows_by_name: Mapping[str, list[Any]], prefix: str) -> dict[str, list[Any]]:
            return {
                name: rows[starts.get(prefix + name) : ends.get(prefix + name)]
                for name, rows in rows_by_name.items()
            }

        return Steps(cut(self.streams, ""), cut(self.signals, "signals/"), self.missing_signals)


def copy_steps(streams: Mapping[str, Any], signals: Mapping[str, Any] | None) -> Steps:
    """Copy the rows of each stream that is not None, and the values of each signal."""
    try:
        return Steps(
            {name: _copy_stream(rows, name) for name, rows in streams.items() if rows is not None},
            {name: [as_floats(value).item() for value in values] for name, values in (signals or {}).items()},
        )
    except (TypeError, ValueError) as error:
        raise InvalidStepError(f"A step is not made of numbers: {error}") from error


class _NamedRow:
    """Holds a row with the names of its columns, so that the server can put them in order."""

    __slots__ = ("_values", "columns", "nbytes")

    def __init__(self, values: Any, columns: list[str]) -> None:
        self._values = values
        self.columns = columns
        self.nbytes = values.nbytes

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._values


def _copy_stream(rows: Any, stream: str) -> list[Any]:
    """Copy each row, with the column names of the whole table or of the row itself, if there are any."""
    columns = names_of(rows).get("columns")
    if columns is not None:
        return [_NamedRow(_copy_row(row, stream), columns) for row in as_floats(rows)]
    copies = []
    for row in rows:
        names = names_of(row)
        copy = _copy_row(row, stream)
        if names:
            (columns,) = names.values()  # a table's columns, or a Series' index
            copy = _NamedRow(copy, columns)
        copies.append(copy)
    return copies


def _copy_row(row: Any, stream: str) -> Any:
    """Copy a row as an array of finite floats or, if it is a record of named fields, as a dict."""
    if isinstance(row, Mapping):
        return {str(key): _copy_field(value, stream) for key, value in row.items()}
    values = as_floats(row)
    if not np.isfinite(values).all():
        raise InvalidStepError(f"A step of {stream} holds NaN or infinity.")
    return values


def _copy_field(value: Any, stream: str) -> Any:
    """Copy one field of a record, as text if it is not made of numbers.

    Every field is sent: the server knows which count, and refuses one that it cannot read.
    """
    if value is None or isinstance(value, str):
        return value
    try:
        return _copy_row(value, stream)
    except (TypeError, ValueError):
        if isinstance(value, list | tuple):
            return [_copy_field(entry, stream) for entry in value]
        return repr(value)
