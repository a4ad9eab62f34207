"""Measures the prediction surface (Catak et al., 2021), one of the scores in `objects`.

Each corner of an object's box lands on a point in each pass. The surface is the summed area of the four
convex hulls of those points.
"""

import math

import numpy as np

from demur_core.arrays import Floats, Integers
from demur_core.compiled import compiled


@compiled()
def _area_and_perimeter(x: Floats, y: Floats) -> tuple[float, float]:
    """Return the area and the perimeter of some points' convex hull. Both are 0 for points on a line.

    Andrew's monotone chain finds the hull, and the shoelace formula its area.
    """
    order = np.argsort(y)
    order = order[np.argsort(x[order], kind="mergesort")]
    hull = np.empty(len(x), np.int64)
    area = 0.0
    perimeter = 0.0
    origin = order[0]
    for direction in (1, -1):  # the lower chain, then the upper
        size = 0
        for point in order[::direction]:
            while size >= 2:
                a = hull[size - 2]
                b = hull[size - 1]
                if (x[b] - x[a]) * (y[point] - y[a]) > (y[b] - y[a]) * (x[point] - x[a]):
                    break  # the chain turns left at b, so b stays
                size -= 1
            hull[size] = point
            size += 1
        for edge in range(size - 1):
            a = hull[edge]
            b = hull[edge + 1]
            area += ((x[a] - x[origin]) * (y[b] - y[origin]) - (x[b] - x[origin]) * (y[a] - y[origin])) / 2
            perimeter += math.hypot(x[b] - x[a], y[b] - y[a])
    is_flat = area <= perimeter * 1e-14 * (abs(x[origin]) + abs(y[origin]) + perimeter)  # but for rounding
    return (0.0, 0.0) if is_flat else (area, perimeter)


@compiled()
def corner_hulls(boxes: Floats, ends: Integers) -> tuple[Floats, Floats]:
    """Return each object's summed areas, and perimeters, of its four hulls; NaN under three boxes.

    The `[N, 4]` boxes go object by object, and `ends` has the row after each object's last.
    """
    areas = np.zeros(len(ends))
    perimeters = np.zeros(len(ends))
    start = 0
    for number, end in enumerate(ends):
        if end - start < 3:
            areas[number] = perimeters[number] = np.nan
        else:
            for x, y in ((0, 1), (2, 1), (0, 3), (2, 3)):
                area, perimeter = _area_and_perimeter(boxes[start:end, x], boxes[start:end, y])
                areas[number] += area
                perimeters[number] += perimeter
        start = end
    return areas, perimeters
