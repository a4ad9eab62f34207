"""Rows copied out of requests, so that they can be measured later, many at once.

The audit copies the row or two that it picks from a request. Preparing one row for the store takes longer
than scoring it did, but in a batch each row takes only a few microseconds.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.scoring.kept import KeptBundle, keep, membership_of, names_of
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.runtime import Runtime
from demur_core.arrays import Integers

_MOST_ROWS = 64  # more than these gain nothing by waiting for others
_MOST_NUMBERS = 4096  # of one request, so that the copies take less memory than their records will


class _Setting(NamedTuple):
    """Holds all that two requests must share for their rows to be joined into one request."""

    kind: type[ScoreRequest]
    axis: int  # along which the rows lie
    fields: dict[str, Any]  # the options and the context
    fields_sent: set[str]
    column_names: Any
    row_types: list[tuple[Any, ...]]  # for each array: its field, its type and the shape of a row
    has_segments: bool
    has_subjects: bool


@dataclass(slots=True)
class CopiedRows:
    """Holds rows of requests that share a setting. They are copies, so callers may reuse their arrays."""

    setting: _Setting
    arrays: dict[str, list[NDArray[Any]]]  # for each field, the rows of each request
    segments: list[str | None]
    subjects: list[str | None]
    n_bytes: int

    def extend(self, other: "CopiedRows") -> None:
        """Add the rows of another copy, which has the same setting."""
        for field, parts in other.arrays.items():
            self.arrays[field] += parts
        self.segments += other.segments
        self.subjects += other.subjects
        self.n_bytes += other.n_bytes


def copy_rows(request: ScoreRequest, rows: Integers) -> CopiedRows | None:
    """Copy those rows of a request. Return None unless they are few, small, and nothing but arrays."""
    axis = request.row_axis()
    if axis is None or request.features is not None or len(rows) > _MOST_ROWS:
        return None
    arrays = {}
    row_types = []
    n_numbers = 0
    for field, array in request.data_of(rows).items():
        if array is None:
            continue
        n_numbers += array.size
        if n_numbers > _MOST_NUMBERS:
            return None
        arrays[field] = [array]
        row_types.append((field, array.dtype, array.shape[:axis], array.shape[axis + 1 :]))

    fields = {field: getattr(request, field) for field in (*request.kept_options, "context")}
    setting = _Setting(
        type(request),
        axis,
        fields,
        request.__pydantic_fields_set__,
        request.column_names,
        row_types,
        request.segments is not None,
        request.subjects is not None,
    )
    segments = names_of(request.segments, rows)
    subjects = names_of(request.subjects, rows)
    return CopiedRows(setting, arrays, segments, subjects, 8 * n_numbers)


def keep_copies(rows: CopiedRows, runtime: Runtime) -> list[KeptBundle]:
    """Measure the rows in one batch, and return what is kept of each."""
    request = _as_one_request(rows)
    measurement = request.measure(runtime)
    every_row = np.arange(len(measurement.items))
    return keep(request, measurement, every_row, runtime)


def _as_one_request(rows: CopiedRows) -> ScoreRequest:
    """Make a request that holds all the rows."""
    setting = rows.setting
    arrays: dict[str, Any] = {
        field: np.concatenate(parts, axis=setting.axis) for field, parts in rows.arrays.items()
    }
    request = setting.kind.model_construct(
        setting.fields_sent,
        **setting.fields,
        **arrays,
        segments=membership_of(rows.segments),
        subjects=membership_of(rows.subjects),
    )
    request.__dict__["column_names"] = setting.column_names
    return request
