"""Measures how new a row of features is: its cosine distance to the nearest of some reference rows.

The method is that of Sun and others (arXiv 2204.06507). A row's *direction* is the row at unit length, kept
as 16-bit whole numbers. Sums of their products are then exact in any order, so a row gets the same distance
in any batch.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import Floats
from demur_core.compiled import compiled

Directions = NDArray[np.int16]
FARTHEST = 2.0  # the distance between opposite directions

_UNIT = 2**15 - 1  # the length of a direction
_FEW_ROWS = 8
_ROWS_AT_ONCE = 512


def directions(rows: NDArray[Any]) -> Directions:
    """Return the directions of `[N, F]` rows. A row of zeros has none, and stays as it is."""
    return _directions(np.array(rows, np.float64, order="C"))


@compiled()
def _directions(rows: Floats) -> Directions:
    """Scale each row to the length `_UNIT`, dividing by its largest number first so as not to overflow."""
    result = np.zeros(rows.shape, np.int16)
    for number, row in enumerate(rows):
        largest = 0.0
        squares = 0.0
        for value in row:
            largest = max(largest, abs(value))
        if largest > 0:
            for value in row:
                squares += (value / largest) ** 2
            for column, value in enumerate(row):
                result[number, column] = np.rint(value / largest * (_UNIT / np.sqrt(squares)))
    return result


def distances(rows: NDArray[Any], reference: Directions) -> Floats:
    """Return, for each of `[N, F]` rows, 1 less its highest cosine with a reference row.

    That is half the squared distance between their directions. A row of zeros gets `FARTHEST`.

    >>> distances(np.array([[2.0, 0], [0, 5], [0, 0]]), directions(np.array([[1.0, 0]]))).tolist()
    [0.0, 1.0, 2.0]
    """
    if len(rows) <= _FEW_ROWS:  # a robot's step, which must not wait for a float64 copy of the reference
        return _nearest(directions(rows), reference)
    widened = reference.astype(np.float64)
    result = np.empty(len(rows))
    reference_squares = np.einsum("ij,ij->i", widened, widened)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = directions(rows[start : start + _ROWS_AT_ONCE]).astype(np.float64)
        row_squares = np.einsum("ij,ij->i", block, block)
        squares = (reference_squares - 2 * (block @ widened.T)).min(1) + row_squares
        result[start : start + len(block)] = np.where(row_squares > 0, squares / (2 * _UNIT**2), FARTHEST)
    return np.minimum(result, FARTHEST)


@compiled()
def _nearest(rows: Directions, reference: Directions) -> Floats:
    """Return what `distances` does, by a loop over the 16-bit directions themselves."""
    result = np.full(len(rows), FARTHEST)
    for number in range(len(rows)):
        row = rows[number]
        for other in range(len(reference) if row.any() else 0):
            neighbour = reference[other]
            squares = 0
            for column in range(len(row)):
                squares += (np.int32(row[column]) - np.int32(neighbour[column])) ** 2  # type: ignore[assignment]
            result[number] = min(result[number], squares / (2 * _UNIT**2))
    return result
