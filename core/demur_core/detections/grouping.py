"""Which detections are the same object. Each function takes ordered detections, and numbers their objects."""

import numpy as np

from demur_core.arrays import Floats, Integers
from demur_core.compiled import compiled
from demur_core.detections.image import Detections
from demur_core.detections.overlap import assign, overlapping
from demur_core.errors import TooLargeError

# DBSCAN holds every pair of neighbours in memory.
MAX_NEIGHBOUR_PAIRS = 30_000_000
# The time of `wbf` and `hdbscan` grows with the square of an image's boxes.
MAX_CLUSTERED_BOXES = 10_000
_EPS_SHARE_OF_DIAGONAL = 0.2
_LEAST_IOU_WITH_CLUSTER = 0.1


def by_matching(found: Detections, iou: float = 0.5) -> Integers:
    """Assign each pass optimally to the objects' running fused boxes, whatever the labels."""
    n = len(found.boxes)
    object_of, fused, mass, n_objects = np.full(n, -1), np.empty((n, 4)), np.zeros(n), 0
    all_boxes, weights = np.ascontiguousarray(found.boxes, np.float64), found.weights
    for rows in found.pass_rows():
        if rows.start == rows.stop:
            continue
        boxes = all_boxes[rows]
        matched, known, _ = assign(*overlapping(boxes, fused[:n_objects], iou))
        objects = object_of[rows]
        objects[matched] = known
        n_objects = _fuse(boxes, weights[rows], objects, fused, mass, n_objects)
    return object_of


@compiled(nogil=False)
def _fuse(
    boxes: Floats, weights: Floats, objects: Integers, fused: Floats, mass: Floats, n_objects: int
) -> int:
    """Add each box to its object's weighted mean, or to a new one if that is -1. Count the objects."""
    for row in range(len(boxes)):
        if objects[row] < 0:
            objects[row] = n_objects
            for side in range(4):
                fused[n_objects, side] = boxes[row, side]
            n_objects += 1
        number = objects[row]
        mass[number] += weights[row]
        share = weights[row] / mass[number]
        for side in range(4):
            fused[number, side] += (boxes[row, side] - fused[number, side]) * share
    return n_objects


def by_weighted_fusion(found: Detections, iou: float = 0.5) -> Integers:
    """ensemble-boxes' fusion, per label. Its own function drops the members, so this drives its two steps."""
    from ensemble_boxes.ensemble_boxes_wbf import find_matching_box_fast, get_weighted_box

    _check_size(found)
    n, boxes = len(found.boxes), _in_unit_square(found.boxes)[0]
    rows = np.column_stack([np.zeros(n), found.weights, np.ones(n), found.passes, boxes])  # its row layout
    object_of, fused, first, end = np.arange(n, 2 * n), np.empty_like(rows), 0, 0
    order = np.lexsort((-found.scores, found.labels))
    order = order[(boxes[order, 2:] > boxes[order, :2]).all(1)]  # a box with no area stays alone
    for row, starts_label in zip(order, np.diff(found.labels[order], prepend=-1) != 0, strict=True):
        first = end if starts_label else first
        index, _ = find_matching_box_fast(fused[first:end], rows[row], iou)
        if index < 0:
            object_of[row], fused[end], end = end, rows[row], end + 1
        else:
            object_of[row] = number = first + index
            fused[number, 4:] = get_weighted_box([fused[number], rows[row]])[4:]
            fused[number, 1] += rows[row, 1]
    return _numbered(object_of)


def by_dbscan(found: Detections, eps: float | None = None) -> tuple[Integers, float | None, Floats]:
    """Density over the four coordinates. Also gives the eps used, and the sorted k-distances."""
    from sklearn.cluster import DBSCAN
    from sklearn.neighbors import KDTree

    if len(found.boxes) == 0:
        return np.empty(0, np.int64), eps, np.empty(0)
    points, scale = _in_unit_square(found.boxes)
    if eps is None:
        eps = _EPS_SHARE_OF_DIAGONAL * float(
            np.median(np.hypot(*(found.boxes[:, 2:] - found.boxes[:, :2]).T))
        )
    radius, least, tree = (
        min(round(eps / scale, 9) + 5e-9, 4.0),
        min(3, max(2, found.n_passes)),
        KDTree(points),
    )
    if tree.two_point_correlation(points, radius)[0] > MAX_NEIGHBOUR_PAIRS:
        raise TooLargeError(
            (), f"has over {MAX_NEIGHBOUR_PAIRS} pairs of boxes within eps; lower it, or use match"
        )
    distances = tree.query(points, least)[0][:, -1] if len(points) >= least else np.empty(0)
    return _numbered(DBSCAN(radius, min_samples=least).fit_predict(points)), eps, np.sort(distances) * scale


def by_hdbscan(found: Detections) -> Integers:
    """Hierarchical density over the four coordinates."""
    from sklearn.cluster import HDBSCAN

    _check_size(found)
    n, least = len(found.boxes), int(np.clip(found.n_passes // 2 + 1, 2, 5))
    if n < least:
        return np.arange(n)
    points = _in_unit_square(found.boxes)[0]
    # HDBSCAN never takes the root of its tree, so an image's only object needs a distant sibling.
    sibling = 100 + np.arange(least)[:, None] * np.ones(4) / 100
    clusters: Integers = HDBSCAN(min_cluster_size=least, copy=True).fit_predict(
        np.concatenate([points, sibling])
    )[:n]
    # It also hands a stray box to a cluster however far away that is.
    for cluster in np.unique(clusters[clusters >= 0]):
        members = np.flatnonzero(clusters == cluster)
        centre = np.median(points[members], axis=0, keepdims=True)
        clusters[np.delete(members, overlapping(points[members], centre, _LEAST_IOU_WITH_CLUSTER)[0])] = -1
    return _numbered(clusters)


def _check_size(found: Detections) -> None:
    if len(found.boxes) > MAX_CLUSTERED_BOXES:
        raise TooLargeError(
            (),
            f"has {len(found.boxes)} boxes; the limit for this grouping is {MAX_CLUSTERED_BOXES}, so use "
            "match",
        )


def _in_unit_square(boxes: Floats) -> tuple[Floats, float]:
    """And the length that became 1. Rounded, so that ties are the same at every scale."""
    if len(boxes) == 0:
        return boxes, 1.0
    shifted = boxes - np.tile(boxes[:, :2].min(0), 2)
    scale = float(shifted.max()) or 1.0
    return (shifted / scale).round(9), scale


def _numbered(clusters: Integers) -> Integers:
    """From 0 with no gaps; each noise point, marked -1, becomes an object of its own."""
    alone = np.where(clusters < 0, -1 - np.arange(len(clusters)), clusters)
    return np.unique(alone, return_inverse=True)[1].astype(np.int64)
