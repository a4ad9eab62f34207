"""Lays out an image's predicted boxes to scale, so that whoever labels can tell which object is which.

Demur has neither the image nor its size. The sketch therefore runs from the image's top left corner to the
furthest box.
"""

from typing import NamedTuple

import numpy as np

from demur_core.arrays import Floats

_MOST_WIDTH = 400
_MOST_HEIGHT = 260


class Box(NamedTuple):
    """One object's box, in the sketch's pixels."""

    number: int  # of its row in the form, from 1
    x: float
    y: float
    width: float
    height: float


class Sketch(NamedTuple):
    """The drawing of one image's boxes."""

    width: int
    height: int
    boxes: list[Box]


def sketch_of(corners: Floats) -> Sketch | None:
    """Lay out `[N, 4]` boxes, each as left, top, right and bottom. Returns None if none can be drawn."""
    if len(corners) == 0:
        return None
    origin = np.minimum(corners[:, :2].min(axis=0), 0)  # a box may reach out of the image
    with np.errstate(all="ignore"):
        extent = corners[:, 2:].max(axis=0) - origin
        zoom = min(_MOST_WIDTH / extent[0], _MOST_HEIGHT / extent[1])
    if not (np.isfinite(extent).all() and 0 < zoom < np.inf):
        return None
    top_lefts = zoom * (corners[:, :2] - origin)
    sizes = zoom * (corners[:, 2:] - corners[:, :2])
    rows = np.hstack([top_lefts, sizes]).round(1).tolist()
    boxes = [Box(number, *row) for number, row in enumerate(rows, start=1)]
    return Sketch(round(zoom * extent[0]), round(zoom * extent[1]), boxes)
