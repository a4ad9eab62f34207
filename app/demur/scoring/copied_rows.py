"""Rows copied out of requests, so that they can be measured later, many at once.

The audit copies the row or two that it picks from a request. Preparing one row for the store takes longer
than scoring it did, but in a batch each row takes only a few microseconds.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.scoring.kept import KeptBundle, keep, membership_of, names_of
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.runtime import Runtime
from demur_core.arrays import Integers

_MOST_ROWS = 64  # more than these gain nothing by waiting for others
_MOST_NUMBERS = 4096  # of one request, so that the copies take less memory than their records will
_MOST_COMPARED = 8  # earlier groups, besides the latest, in which a copy's setting is looked for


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


class CopiedRows(NamedTuple):
    """Holds some rows of one request. It shares no array with the request, so callers may reuse theirs."""

    setting: _Setting
    arrays: dict[str, NDArray[Any]]
    segments: Sequence[str | None]
    subjects: Sequence[str | None]
    n_bytes: int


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
        arrays[field] = array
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


def keep_copies(copies: Sequence[CopiedRows], runtime: Runtime) -> list[list[KeptBundle]]:
    """Measure the copies, those of like requests together, and return the kept rows of each."""
    kept_of_each: list[list[KeptBundle]] = [[] for _ in copies]
    for places in _places_of_like_copies(copies):
        request = _joined([copies[place] for place in places])
        measurement = request.measure(runtime)
        every_row = np.arange(len(measurement.items))
        kept = keep(request, measurement, every_row, runtime)
        start = 0
        for place in places:
            end = start + len(copies[place].segments)
            kept_of_each[place] = kept[start:end]
            start = end
    return kept_of_each


def _places_of_like_copies(copies: Sequence[CopiedRows]) -> list[list[int]]:
    """Group the copies by their settings, and return each group's places in `copies`."""
    groups: list[list[int]] = []
    # One calibration's requests have few settings. Should they have many, the limit keeps the time linear.
    recent: list[tuple[_Setting, list[int]]] = []
    for place, copy in enumerate(copies):
        for setting, places in recent:
            if setting == copy.setting:
                places.append(place)
                break
        else:
            groups.append([place])
            recent = [(copy.setting, groups[-1]), *recent[:_MOST_COMPARED]]
    return groups


def _joined(copies: Sequence[CopiedRows]) -> ScoreRequest:
    """Make one request that holds all the rows of copies with one setting."""
    setting = copies[0].setting
    arrays: dict[str, Any] = {
        field: np.concatenate([copy.arrays[field] for copy in copies], axis=setting.axis)
        for field in copies[0].arrays
    }
    request = setting.kind.model_construct(
        setting.fields_sent,
        **setting.fields,
        **arrays,
        segments=membership_of([name for copy in copies for name in copy.segments]),
        subjects=membership_of([name for copy in copies for name in copy.subjects]),
    )
    request.__dict__["column_names"] = setting.column_names
    return request
