"""Sums squares in compiled loops, in the order of NumPy's pairwise summation.

NumPy is slow on the one short row of a robot's step. Stored thresholds depend on its order of adding to the
last bit, so `chunks` and `motion` use these in its place.
"""

import math

import numpy as np

from demur_core.arrays import Floats
from demur_core.compiled import compiled

_LANES = 8
_BLOCK = 128


def mean_squares(rows: Floats, count: int, rooted: bool = False) -> Floats:
    """Return, for each row of `[T, N]`, the sum of its squares over `count`, or the root of that.

    >>> mean_squares(np.array([[3.0, 4.0]]), 2).tolist()
    [12.5]
    """
    means = np.empty(len(rows))
    _fill_means(means, np.ascontiguousarray(rows), count, rooted)
    return means


@compiled(nogil=False)
def _fill_means(means: Floats, rows: Floats, count: int, rooted: bool) -> None:
    for number in range(len(rows)):
        mean = sum_of_squares(rows[number]) / count
        means[number] = math.sqrt(mean) if rooted else mean


@compiled(nogil=False)
def sum_of_squares(row: Floats) -> float:
    """Return what `np.square(row).sum()` does, to the last bit."""
    return _of_a_block(row) if len(row) <= _BLOCK else _of_many_blocks(row)


@compiled(nogil=False)
def _of_many_blocks(row: Floats) -> float:
    """Sum a long row's squares: halve it until its parts are blocks, and add their sums in pairs.

    A stack of (start, size) parts takes the place of recursion.
    """
    pending = [(0, len(row))]
    sums = [0.0]
    while pending:
        start, size = pending.pop()
        if size == 0:  # both halves are done
            last = sums.pop()
            sums[-1] += last
        elif size <= _BLOCK:
            sums.append(_of_a_block(row[start : start + size]))
        else:
            half = size // 2 // _LANES * _LANES
            pending.extend([(0, 0), (start + half, size - half), (start, half)])
    return sums[-1]


@compiled(nogil=False)
def _of_a_block(row: Floats) -> float:
    """Sum a block's squares: eight lanes take every eighth value, and the values left over come last."""
    a = b = c = d = e = f = g = h = 0.0
    n_rounds = len(row) // _LANES
    for number in range(n_rounds):
        at = number * _LANES
        a = a + row[at] ** 2
        b = b + row[at + 1] ** 2
        c = c + row[at + 2] ** 2
        d = d + row[at + 3] ** 2
        e = e + row[at + 4] ** 2
        f = f + row[at + 5] ** 2
        g = g + row[at + 6] ** 2
        h = h + row[at + 7] ** 2
    total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for at in range(n_rounds * _LANES, len(row)):
        total += row[at] ** 2
    return total
