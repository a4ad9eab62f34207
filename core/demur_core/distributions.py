"""Scores of categorical distributions, one per row of `[N, C]`.

Every score is built from the classes other than the top one, so a very sure row keeps its rank where
`1 - max p` would round to zero. NumPy arrays go to `demur_core.kernels`, and tensors to `demur_core.gpu`.
"""

import numpy as np

from demur_core import kernels
from demur_core.arrays import Array, in_blocks, namespace
from demur_core.row_scores import NATS_PER, ROWS, WIDE, Rows, Unit


def score_rows(logits: Array, unit: Unit = "bits") -> Rows:
    """Entropy, top probability, margin and Gini impurity of softmax(logits), and each scaled to [0, 1].

    `logits` is `[N, C]`, where minus infinity masks a class. The result, on the same device, has a row of
    `table` for each name in `ROWS`. No probabilities are kept, so wide rows need no large temporary.

    >>> score_rows(np.zeros((1, 4))).table[ROWS.index("entropy")]
    array([2.])
    """
    count, width = logits.shape
    if width >= WIDE and isinstance(logits, np.ndarray):
        logits = np.ascontiguousarray(logits, None if logits.dtype in kernels.FORMS else np.float64)
        table, top, raw = np.empty((len(ROWS), count)), np.empty(count, np.int64), logits.view(np.uint8)
        raw.flags.writeable = False  # else numba would compile once more for an array that can be written
        kernels.wide_rows(raw, kernels.FORMS[logits.dtype], width, NATS_PER[unit], table, top)
        return Rows(table, top)
    if width >= WIDE:
        from demur_core.gpu import fused

        if (rows := fused.wide_rows(logits, unit)) is not None:
            return rows

    def without_probs(block: Array) -> tuple[Array, Array]:
        rows, _ = score_and_normalise(block, False, unit)
        return rows.table.T, rows.top

    columns, tops = in_blocks(without_probs, logits)
    return Rows(columns.T, tops)


def score_and_normalise(values: Array, are_probs: bool, unit: Unit = "bits") -> tuple[Rows, Array]:
    """`score_rows` for `[N, C]` logits or probabilities, all in float64. Also gives the probabilities.

    >>> score_and_normalise(np.array([[0.25, 0.75]]), True)[0].top
    array([1])
    """
    if not isinstance(values, np.ndarray):
        from demur_core.gpu.reference import reference_rows

        return reference_rows(values, are_probs, unit)
    probs = np.array(values, np.float64, order="C")
    table, top = np.empty((len(ROWS), len(probs))), np.empty(len(probs), np.int64)
    kernels.exact_rows(probs, are_probs, NATS_PER[unit], table, top)
    return Rows(table, top), probs


def mutual_information(entropy_of_mean: Array, expected_entropy: Array) -> Array:
    """H(mean) - mean H (Houlsby et al., 2011), for arrays of one shape. Mere rounding gives exactly 0.

    >>> mutual_information(np.array([1.0, 1.0]), np.array([0.25, 1.0000001]))
    array([0.75, 0.  ])
    """
    gap = entropy_of_mean - expected_entropy
    return namespace(gap).where(gap > 1e-12 * entropy_of_mean, gap, 0.0)
