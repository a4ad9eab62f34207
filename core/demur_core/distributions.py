"""Scores categorical distributions, one per row of `[N, C]`, for classifiers and for tokens.

Every score is built from the classes other than the top one, so a very sure row keeps its rank where `1 - max
p` would round to zero. NumPy arrays go to `demur_core.kernels`, and tensors to `demur_core.gpu`.
"""

from typing import Any

import numpy as np

from demur_core import kernels
from demur_core.arrays import Array, copy_back, in_blocks, namespace
from demur_core.row_scores import LEAST_INFORMATION_SHARE, NATS_PER, ROWS, WIDE, RowScores, Unit


def score_rows(logits: Array, unit: Unit = "bits") -> RowScores:
    """Return the entropy, top probability, margin and Gini impurity of each softmax, also scaled to [0, 1].

    `logits` is `[N, C]`, or `[B, T, C]` for B x T rows, where minus infinity masks a class. The result, on
    the same device, has a row of `table` for each name in `ROWS`. No probabilities are kept, and a slice such
    as `logits[:, :-1]` is not copied whole, so wide rows need no large temporary.

    >>> score_rows(np.zeros((1, 4))).table[ROWS.index("entropy")]
    array([2.])
    """
    results = _by_triton(logits, unit)
    if results is not None:
        return RowScores.unpacked(results)
    if logits.ndim == 3:
        return _score_sequences(logits, unit)
    if logits.shape[1] >= WIDE and isinstance(logits, np.ndarray):
        return _score_wide_on_host(logits, unit)

    def without_probs(block: Array) -> tuple[Array, Array]:
        rows, _ = score_and_normalise(block, False, unit)
        return rows.table.T, rows.top

    columns, tops = in_blocks(without_probs, logits)
    return RowScores(columns.T, tops)


def score_rows_on_host(logits: Array, unit: Unit, *others: Array | None) -> list[Any]:
    """Return the table and top classes of `score_rows`, then the other arrays, in one copy from a GPU."""
    results = _by_triton(logits, unit)
    if results is None:
        return copy_back(*score_rows(logits, unit), *others)
    results, *copies = copy_back(results, *others)
    return [*RowScores.unpacked(results), *copies]


def _by_triton(logits: Array, unit: Unit) -> Array | None:
    """Return the results of the GPU's kernel for wide rows, or None where that does not apply."""
    if isinstance(logits, np.ndarray) or logits.shape[-1] < WIDE:
        return None
    from demur_core.gpu import fused

    return fused.wide_rows(logits, unit)


def _score_wide_on_host(logits: Array, unit: Unit) -> RowScores:
    """Score wide `[N, C]` logits. The loop takes their bytes, so that it is compiled once for all types."""
    n_rows, width = logits.shape
    float_type = logits.dtype if logits.dtype in kernels.FLOAT_CODES else np.dtype(np.float64)
    raw = np.ascontiguousarray(logits, float_type).view(np.uint8)
    raw.flags.writeable = False  # else numba would compile once more for an array that can be written
    table = np.empty((len(ROWS), n_rows))
    top = np.empty(n_rows, np.int64)
    kernels.wide_rows(raw, kernels.FLOAT_CODES[float_type], width, NATS_PER[unit], table, top)
    return RowScores(table, top)


def _score_sequences(logits: Array, unit: Unit) -> RowScores:
    """Score `[B, T, C]`. Where its rows are unevenly spaced, a few sequences are copied at a time."""
    _, n_positions, width = logits.shape
    is_contiguous = logits.flags.c_contiguous if isinstance(logits, np.ndarray) else logits.is_contiguous()
    if is_contiguous:
        return score_rows(logits.reshape(-1, width), unit)

    def by_sequence(block: Array) -> tuple[Array, Array]:
        table, top = score_rows(block.reshape(-1, width), unit)
        return table.T.reshape(-1, n_positions, len(ROWS)), top.reshape(-1, n_positions)

    columns, tops = in_blocks(by_sequence, logits)
    return RowScores(columns.reshape(-1, len(ROWS)).T, tops.reshape(-1))


def score_and_normalise(values: Array, are_probs: bool, unit: Unit = "bits") -> tuple[RowScores, Array]:
    """Return the scores of `[N, C]` logits or probabilities, and their probabilities, all in float64.

    >>> score_and_normalise(np.array([[0.25, 0.75]]), True)[0].top
    array([1])
    """
    if not isinstance(values, np.ndarray):
        from demur_core.gpu.reference import reference_rows

        return reference_rows(values, are_probs, unit)
    probs = np.array(values, np.float64, order="C")
    table = np.empty((len(ROWS), len(probs)))
    top = np.empty(len(probs), np.int64)
    kernels.exact_rows(probs, are_probs, NATS_PER[unit], table, top)
    return RowScores(table, top), probs


def mutual_information(entropy_of_mean: Array, expected_entropy: Array) -> Array:
    """Return the entropy of the passes' mean less the mean of their entropies (Houlsby et al., 2011).

    The arrays have one shape. A difference that is mere rounding gives exactly 0.

    >>> mutual_information(np.array([1.0, 1.0]), np.array([0.25, 1.0000001]))
    array([0.75, 0.  ])
    """
    gap = entropy_of_mean - expected_entropy
    return namespace(gap).where(gap > LEAST_INFORMATION_SHARE * entropy_of_mean, gap, 0.0)
