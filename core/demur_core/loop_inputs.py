"""Hands arrays of any type and layout to loops that are compiled for contiguous float32 and float64.

numba compiles a loop anew for each type and layout that it meets, which takes seconds, so inputs are first
brought to those two. The `@inlined` functions help a loop to work through `[S, N]` passes, a few columns at a
time, in a *scratch* array that stays in the cache. A *vector* is the 64 bytes that such a loop takes at once,
and each number in it is a *lane*.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import Array, Floats, in_blocks
from demur_core.compiled import inlined
from demur_core.simd.vectors import BYTES, lanes_of, prefetch

Reals = NDArray[np.floating[Any]]
Lane = TypeVar("Lane", bound=np.floating[Any])

LANES = BYTES // 8  # of float64

_FEW_COLUMNS = 12  # up to this many, `row_maxima` goes column by column
_SCRATCH_NUMBERS = 4096  # they stay in the first cache


def _float_type(values: Array) -> type:
    """Choose float32 where it holds every value exactly, and else float64."""
    if values.itemsize <= 2 or values.dtype == np.float32:
        return np.float32
    return np.float64


def for_loops(values: Array) -> Reals:
    """Return the same numbers as a read-only, contiguous float array, copying only if that is needed."""
    view: Reals = np.ascontiguousarray(values, _float_type(values)).view()
    view.flags.writeable = False  # else numba would compile once more for an array that can be written
    return view


def apply_loop(loop: Callable[[Reals], Sequence[Array]], batch: Array, axis: int = 0) -> Sequence[Array]:
    """Apply `loop` to a batch whose items lie along `axis`. One that must be copied goes in blocks."""
    if batch.flags.c_contiguous and batch.dtype == _float_type(batch):
        return loop(for_loops(batch))
    return in_blocks(lambda block: loop(for_loops(block)), batch, axis)


@inlined
def in_whole_vectors(count: int) -> int:
    """Round a count of float64 numbers up to whole vectors."""
    return count + -count % LANES


@inlined
def scratch_for(passes: Reals) -> Floats:
    """Make a float64 scratch array for some columns of `[S, N]` passes."""
    return scratch_like(np.empty(0), passes)


@inlined
def scratch_like(like: NDArray[Lane], passes: Reals) -> NDArray[Lane]:
    """Make a scratch array, in the type of `like`, for some columns of `[S, N]` passes.

    Its rows are whole vectors, unless the passes have fewer columns than that. A vector may then reach into
    the next rows, so some spare ones follow.
    """
    n_passes, n_columns = passes.shape
    lanes = lanes_of(like)
    width = min((_SCRATCH_NUMBERS // n_passes // lanes + 1) * lanes, n_columns)
    n_spare_rows = lanes // width + 1
    return np.zeros((n_passes + n_spare_rows, width), like.dtype)


@inlined
def widen_columns(passes: Reals, first: int, scratch: Reals) -> int:
    """Copy as many columns of `[S, N]` as fit into `scratch`, from `first` on, and return their count."""
    count: int = min(scratch.shape[1], passes.shape[1] - first)
    for number in range(len(passes)):
        source = passes[number, first:]
        target = scratch[number]
        for column in range(count):
            target[column] = source[column]
        # Rows that lie far apart are too many streams for the CPU to foresee.
        for column in range(count, min(2 * count, len(source)), lanes_of(passes)):
            prefetch(source, column)
    return count


def row_maxima(rows: NDArray[Any]) -> NDArray[Any]:
    """Return the highest of each row of `[B, D]`, or NaN if it has one. For one column it is a view."""
    if rows.shape[1] > _FEW_COLUMNS:
        return np.asarray(rows.max(axis=1))
    return np.asarray(reduce(np.maximum, rows.T))  # NumPy is slow to reduce many short rows
