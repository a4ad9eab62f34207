"""Scores a classifier with no probabilities kept: several times quicker, and with no large temporary.

`classification.score_logits`, the *exact code*, defines the scores. These agree with it to about 12 digits
for float64 or narrow rows, and to about 6 otherwise. A tensor is scored on its GPU, from which the scores
come in one copy. Whoever compares a score with a threshold first calls `settle_near`, so that every decision
is the exact code's.

Outputs are `[S, B, C]`: S *passes*, or runs of the model, over B rows of C classes. A row is *narrow* up to
`quick_kernels.NARROW` classes, and else *wide*.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from demur_core import kernels, quick_kernels
from demur_core.arrays import Array, Floats, Integers, ScoreTable, copy_back, host, to_device_of
from demur_core.classification import OF_PASSES, passes_rows_classes, score_logits, score_probs
from demur_core.compiled import compiled, inlined
from demur_core.errors import InputError
from demur_core.rounding import rounded
from demur_core.row_scores import NATS_PER, SCORES, RowScores, Unit
from demur_core.simd.vectors import BYTES

UNDERFLOW = 1e-280  # a difference under this may have been lost altogether, whatever the relative error

_SINGLE_ERROR, _DOUBLE_ERROR = 2e-5, 1e-10  # bounds on a score's relative error, in float32 and float64
_SINGLE = np.dtype(np.float32)
_DOUBLE = np.dtype(np.float64)
_BLOCK_NUMBERS = 2**16  # they stay in the cache
_EXACT_NUMBERS = 2**18  # that the exact code gets at once, since it keeps float64 probabilities
_TILED = 4096  # from this many classes, a GPU shares a row among several programs


class QuickScores(NamedTuple):
    """Holds a batch's quick scores, with the outputs to score any row again. Those must not change."""

    prediction: Integers  # [B]
    scores: ScoreTable  # rounded
    error: float  # a bound on a score's relative error
    outputs: Array
    are_probs: bool
    unit: Unit
    on_device: RowScores | None = None  # a GPU's own copy, whose table begins with the scores
    means: Array | None = None  # [B, C]: the probabilities over several passes, within `error`, if kept

    @property
    def passes(self) -> Array:
        """The outputs as `[S, B, C]`."""
        return self.outputs.reshape(passes_rows_classes(self.outputs, ""))

    def score_exactly(self, rows: Integers) -> None:
        """Replace those rows' scores and predictions by the exact code's."""
        score = score_probs if self.are_probs else score_logits
        passes = self.passes
        n_rows = max(_EXACT_NUMBERS // (passes.shape[0] * passes.shape[2]), 1)
        for first in range(0, len(rows), n_rows):
            block = rows[first : first + n_rows]
            try:
                exact = score(passes[:, block], self.unit)
            except InputError:
                score(self.outputs, self.unit)  # it names the fault by its place in the whole
                raise
            self.prediction[block], table = copy_back(exact.prediction, exact.scores.table)
            self.scores.table[:, block] = rounded(table)
        if self.on_device is not None:
            self.on_device.table[: len(self.scores), rows] = to_device_of(self.scores.table[:, rows], passes)
            self.on_device.top[rows] = to_device_of(self.prediction[rows], passes)

    def probs(self) -> Floats:
        """Return the exact code's probabilities, `[B, C]`, of outputs that lie on the host."""
        return exact_probs(self.passes, self.are_probs)

    def settle_near(self, score: str, thresholds: Floats) -> None:
        """Score exactly the rows whose score may lie on the other side of one of the sorted thresholds."""
        values = self.scores[score]
        # Mutual information and energy are differences, so their errors do not shrink as they do.
        sizes = self.scores["entropy"] if score == "mutual_information" else values
        rows = rows_near(values, sizes, thresholds, self.error, is_energy=score == "energy")
        if len(rows):
            self.score_exactly(rows)


def exact_probs(passes: Array, are_probs: bool) -> Floats:
    """Return the exact code's probabilities, `[B, C]`, of valid `[S, B, C]` outputs on the host."""
    means = np.empty(passes.shape[1:])
    for first, block in _blocks(passes.view(), _loop_type(passes)):
        kernels.exact_probs(block, are_probs, means[first:])
    return means


def contiguous(passes: Array, copy: bool) -> Array:
    """Return `[S, B, C]` outputs in one piece, and in the type in which the loops read them."""
    loop_type = _loop_type(passes)
    if passes.dtype == loop_type:
        return np.array(passes, order="C") if copy else np.ascontiguousarray(passes)
    whole = np.empty(passes.shape, loop_type)
    for first, block in _copied_blocks(passes, loop_type):
        whole[:, first : first + block.shape[1]] = block
    return whole


def rows_near(
    scores: Floats, sizes: Floats, thresholds: Floats, error: float, is_energy: bool = False
) -> Integers:
    """List the rows whose score is within its error of one of the sorted thresholds.

    A row's error is the share `error` of its size. An energy's size counts 1 more, as it may be near 0.
    """
    rows = np.empty(len(scores), np.int64)
    count = _list_near(scores, sizes, thresholds, error, is_energy, rows)
    return rows[:count]


def score_quickly(
    outputs: Array, are_probs: bool = False, unit: Unit = "bits", keep_means: bool = False
) -> QuickScores:
    """Score `[C]`, `[B, C]` or `[S, B, C]` logits or probabilities, and refuse what `score_logits` does.

    `keep_means` applies to several passes of wide rows on the host.

    >>> score_quickly(np.zeros((1, 4))).scores["entropy"]
    array([2.])
    """
    shape = passes_rows_classes(outputs, "probs" if are_probs else "logits")
    n_passes, n_items, width = shape
    names = [*SCORES]
    if n_passes > 1:
        names += OF_PASSES
    n_table_rows = len(names) + 1  # the loops write an energy last, even for probabilities
    if not are_probs:
        names.append("energy")
    if not isinstance(outputs, np.ndarray):
        return _score_on_device(outputs, names, are_probs, unit)

    padding = -n_items % quick_kernels.LANES
    table = np.empty((n_table_rows, n_items + padding))
    tops = np.empty(n_items, np.int64)
    passes = outputs.reshape(shape)
    loop_type = _loop_type(outputs)
    error = _DOUBLE_ERROR
    means = None
    if width <= quick_kernels.NARROW:
        for first, block in _blocks(passes, loop_type):
            quick_kernels.narrow_rows(block, are_probs, table, tops, first)
    else:
        if loop_type is _SINGLE:
            error = _SINGLE_ERROR
        if keep_means and n_passes > 1:
            means = np.empty((n_items, width), loop_type)
        _summarise_wide(passes, loop_type, are_probs, table, tops, means)

    any_in_doubt = quick_kernels.finish(table, n_items, width, n_passes, NATS_PER[unit], are_probs, error)
    scores = ScoreTable(names, table[: len(names), :n_items])
    quick = QuickScores(tops, scores, error, outputs, are_probs, unit, means=means)
    if any_in_doubt:
        quick.score_exactly(quick_kernels.rows_in_doubt(table, n_items, n_passes, are_probs, error))
    return quick


def _summarise_wide(
    passes: Array,
    loop_type: np.dtype[Any],
    are_probs: bool,
    table: Floats,
    tops: Integers,
    means: Array | None,
) -> None:
    """Fill `table`, `tops` and any `means` from wide `[S, B, C]` outputs, by the loop that suits them."""
    n_passes, _, width = passes.shape
    room = np.empty(3 * width + 4 * BYTES, loop_type)  # three rows, and enough to pad and align them
    scratch = _aligned_rows(room, 3, width)
    if n_passes == 1:
        for first, block in _blocks(passes, loop_type):
            quick_kernels.wide_rows(block, are_probs, scratch, table, tops, first)
        return
    votes = np.zeros(width + n_passes, np.int64)
    if means is None:
        means = scratch[:0]  # the loop keeps no means in an empty array
    for first, block in _blocks(passes, loop_type):
        quick_kernels.wide_passes(block, are_probs, scratch, votes, table, tops, means, first)


def _score_on_device(outputs: Array, names: list[str], are_probs: bool, unit: Unit) -> QuickScores:
    """Score a CUDA tensor by a Triton kernel or, where none can be used, by the exact code in torch."""
    from demur_core.gpu import fused

    n_passes, n_items, width = passes_rows_classes(outputs, "")
    results = None
    error = _SINGLE_ERROR
    if n_passes == 1 and width >= _TILED and not are_probs:
        results = fused.wide_rows(outputs, unit, rounds=True)
    if results is None:
        results = fused.classifier_rows(outputs, are_probs, unit)
        error = _DOUBLE_ERROR

    if results is None:
        table = np.empty((len(names), n_items))
        tops = np.empty(n_items, np.int64)
        on_device = None
        in_doubt = np.arange(n_items)
    else:
        table, tops = RowScores.unpacked(host(results))
        on_device = RowScores.unpacked(results)
        # Two float64 probabilities can have one logarithm. Narrower ones keep their order.
        may_merge = are_probs and outputs.itemsize == 8
        in_doubt = quick_kernels.rows_in_doubt(table, n_items, n_passes, may_merge, error)
    scores = ScoreTable(names, table[: len(names)])
    quick = QuickScores(tops, scores, error, outputs, are_probs, unit, on_device)
    if len(in_doubt):
        quick.score_exactly(in_doubt)
    return quick


def _loop_type(outputs: Array) -> np.dtype[Any]:
    """Choose the type in which the loops read the outputs. It holds each of them exactly."""
    is_single = outputs.itemsize <= 4 and outputs.dtype in kernels.FLOAT_CODES
    return _SINGLE if is_single else _DOUBLE


def _blocks(passes: Array, loop_type: np.dtype[Any]) -> Iterable[tuple[int, Array]]:
    """Split `[S, B, C]` into contiguous blocks of items in that type, each with its first item's number."""
    if passes.dtype == loop_type and passes.flags.c_contiguous:
        passes.setflags(write=False)  # of this view alone; numba would compile once more for a writable one
        return [(0, passes)]
    return _copied_blocks(passes, loop_type)


def _copied_blocks(passes: Array, loop_type: np.dtype[Any]) -> Iterator[tuple[int, Array]]:
    """Copy a few rows at a time, so that what is copied stays small."""
    n_passes, n_items, width = passes.shape
    n_rows = max(_BLOCK_NUMBERS // (n_passes * width), 1)
    if width <= quick_kernels.NARROW:
        n_rows += -n_rows % quick_kernels.LANES
    for first in range(0, n_items, n_rows):
        block = passes[:, first : first + n_rows]
        if block.dtype in kernels.FLOAT_CODES and block.itemsize == 2:  # NumPy widens these slowly
            halves = _read_only(np.ascontiguousarray(block).reshape(-1).view(np.uint8))
            room = np.empty(block.size, np.float32)
            widened = kernels.as_singles(halves, kernels.FLOAT_CODES[block.dtype], room)
            block = widened.reshape(block.shape)
        yield first, _read_only(np.ascontiguousarray(block, loop_type))


@compiled(nogil=False)
def _aligned_rows(room: Array, count: int, width: int) -> Array:
    """Lay out rows of whole vectors, none of which straddles two lines of the cache."""
    lanes = BYTES // room.itemsize
    padded = width + -width % lanes
    start = (BYTES - np.int64(room.ctypes.data % BYTES)) % BYTES // room.itemsize
    return room[start : start + count * padded].reshape(count, padded)


def _read_only(array: Array) -> Array:
    """Return a read-only view, since numba would compile once more for an array that can be written."""
    view = array.view()
    view.flags.writeable = False
    return view


@compiled(nogil=False)
def _list_near(
    scores: Floats, sizes: Floats, thresholds: Floats, error: float, is_energy: bool, rows: Integers
) -> int:
    """Put the rows that lie near a threshold at the start of `rows`, and count them."""
    count = 0
    if len(thresholds) == 1:  # mostly none is near, and counting alone is vectorised
        for row in range(len(scores)):
            count += abs(thresholds[0] - scores[row]) <= _error_bound(sizes[row], error, is_energy)
        if count == 0:
            return 0
    count = 0
    for row, score in enumerate(scores):
        bound = _error_bound(sizes[row], error, is_energy)
        place = np.searchsorted(thresholds, score - bound) if len(thresholds) > 1 else 0
        rows[count] = row
        count += place < len(thresholds) and abs(thresholds[place] - score) <= bound
    return count


@inlined
def _error_bound(size: float, error: float, is_energy: bool) -> float:
    """Return how far a quick score of that size may be from the exact one."""
    return error * (abs(size) + is_energy) + UNDERFLOW
