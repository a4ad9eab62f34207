"""Grows boxes on every side by a share of their own width or height, so that they hold the true ones.

The least share that would do is a box's nonconformity, from which a conformal calibration picks one share for
all. Boxes are `[N, 4]`, as x1, y1, x2, y2.
"""

import numpy as np

from demur_core.arrays import Flags, Floats

_OUTWARD = np.array([-1.0, -1.0, 1.0, 1.0])  # the way that each edge moves


def grown(boxes: Floats, shares: float | Floats) -> Floats:
    """Grow the boxes by one share, or each by its own.

    >>> grown(np.array([[100.0, 100, 300, 150]]), 0.1).tolist()
    [[80.0, 95.0, 320.0, 155.0]]
    """
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(boxes + _OUTWARD * _lengths(boxes) * np.reshape(shares, (-1, 1)))


def hold(outer: Floats, inner: Floats) -> Flags:
    """Flag the outer boxes that hold their inner one, edges included. One of NaN holds nothing."""
    return np.asarray((_OUTWARD * outer >= _OUTWARD * inner).all(axis=1))


def least_growth(boxes: Floats, true_boxes: Floats) -> Floats:
    """Return the least share by which each box must grow to hold its true one; infinity where none will do.

    >>> boxes = np.array([[0.0, 0, 8, 4], [0, 0, 8, 4]])
    >>> least_growth(boxes, np.array([[1.0, 0, 9, 5], [1, 1, 2, 2]])).tolist()
    [0.25, 0.0]
    """
    shares = _needed_shares(boxes, true_boxes, 0.0)
    # Rounding can leave an edge just short. Ties at the threshold would then all be missed.
    is_short = ~hold(grown(boxes, shares), true_boxes)
    margins = 8 * np.spacing(np.maximum(np.abs(boxes), np.abs(true_boxes)))
    return np.where(is_short, _needed_shares(boxes, true_boxes, margins), shares)


def _needed_shares(boxes: Floats, true_boxes: Floats, margins: float | Floats) -> Floats:
    """Return the least share that takes every edge that falls short to that margin past the true one."""
    gaps = _OUTWARD * (true_boxes - boxes)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        by_edge = np.where(gaps > 0, (gaps + margins) / _lengths(boxes), 0.0)
    return np.asarray(by_edge.max(axis=1))


def _lengths(boxes: Floats) -> Floats:
    """Return, for each edge, the length that it moves by a share of: width, height, width, height."""
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2)
