"""Sums of squares, added in NumPy's order. Stored thresholds depend on that to the last bit."""

import math

import numpy as np

from demur_core.arrays import Floats
from demur_core.compiled import compiled

_LANES, _BLOCK = 8, 128


def mean_squares(rows: Floats, count: int, rooted: bool = False) -> Floats:
    """For each of `[T, N]`, the sum of its squares over `count`, or its root. NumPy is slow on one row.

    >>> mean_squares(np.array([[3.0, 4.0]]), 2).tolist()
    [12.5]
    """
    _fill(means := np.empty(len(rows)), np.ascontiguousarray(rows), count, rooted)
    return means


@compiled(nogil=False)
def _fill(means: Floats, rows: Floats, count: int, rooted: bool) -> None:
    for number in range(len(rows)):
        mean = sum_of_squares(rows[number]) / count
        means[number] = math.sqrt(mean) if rooted else mean


@compiled(nogil=False)
def sum_of_squares(row: Floats) -> float:
    return _of_a_block(row) if len(row) <= _BLOCK else _of_many_blocks(row)


@compiled(nogil=False)
def _of_many_blocks(row: Floats) -> float:
    """A long row is halved until its parts are blocks, whose sums are added in pairs."""
    pending, sums = [(0, len(row))], [0.0]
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
    """Eight lanes each take every eighth value, and are added in pairs. The values left over come last."""
    a = b = c = d = e = f = g = h = 0.0
    n_rounds = len(row) // _LANES
    for number in range(n_rounds):
        at = number * _LANES
        a, b, c, d = a + row[at] ** 2, b + row[at + 1] ** 2, c + row[at + 2] ** 2, d + row[at + 3] ** 2
        e, f, g, h = e + row[at + 4] ** 2, f + row[at + 5] ** 2, g + row[at + 6] ** 2, h + row[at + 7] ** 2
    total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for at in range(n_rounds * _LANES, len(row)):
        total += row[at] ** 2
    return total
