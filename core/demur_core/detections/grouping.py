"""Decides which detections, from several passes over an image, are the same object.

Each `by_` function takes detections that are `ordered`, and returns `[N]`: the number of each one's object,
from 0 with no gaps. An object's *fused box* is the mean of its members' boxes, weighted by their scores.
"""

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
_EPS_SHARE_OF_DIAGONAL = 0.2  # DBSCAN's default radius, as a share of the median box's diagonal
_MOST_RADIUS = 4.0  # beyond any distance between two boxes in the unit square
_LEAST_IOU_WITH_CLUSTER = 0.1  # a box that overlaps its HDBSCAN cluster's median box by less is taken out
_NO_OBJECT = -1
# A row of ensemble-boxes has a label, a weight, its model's weight, its model's number, and a box.
_WBF_WEIGHT = 1
_WBF_BOX = slice(4, 8)


def by_matching(detections: Detections, iou: float = 0.5) -> Integers:
    """Group by assigning each pass optimally to the objects' fused boxes so far, whatever the labels."""
    n = len(detections.boxes)
    all_boxes = np.ascontiguousarray(detections.boxes, np.float64)
    weights = detections.weights
    object_of = np.full(n, _NO_OBJECT)
    fused = np.empty((n, 4))
    total_weights = np.zeros(n)
    n_objects = 0
    for rows in detections.pass_rows():
        if rows.start == rows.stop:
            continue
        boxes = all_boxes[rows]
        matched_rows, their_objects, _ = assign(*overlapping(boxes, fused[:n_objects], iou))
        objects = object_of[rows]  # a view, so `_fuse` numbers the new objects in place
        objects[matched_rows] = their_objects
        n_objects = _fuse(boxes, weights[rows], objects, fused, total_weights, n_objects)
    return object_of


@compiled(nogil=False)
def _fuse(
    boxes: Floats, weights: Floats, objects: Integers, fused: Floats, total_weights: Floats, n_objects: int
) -> int:
    """Add each box to its object's fused box, or start an object if it has none. Return the new count."""
    for row in range(len(boxes)):
        if objects[row] < 0:
            objects[row] = n_objects
            for side in range(4):
                fused[n_objects, side] = boxes[row, side]
            n_objects += 1
        number = objects[row]
        total_weights[number] += weights[row]
        share = weights[row] / total_weights[number]
        for side in range(4):
            fused[number, side] += (boxes[row, side] - fused[number, side]) * share
    return n_objects


def by_weighted_fusion(detections: Detections, iou: float = 0.5) -> Integers:
    """Group by weighted boxes fusion: within each label, a box joins the fused box that it overlaps most.

    ensemble-boxes' own function does not say which boxes it fused, so this drives its two steps.
    """
    from ensemble_boxes.ensemble_boxes_wbf import find_matching_box_fast, get_weighted_box

    _check_size(detections)
    n = len(detections.boxes)
    boxes, _ = _in_unit_square(detections.boxes)
    rows = np.column_stack([np.zeros(n), detections.weights, np.ones(n), detections.passes, boxes])
    order = np.lexsort((-detections.scores, detections.labels))
    has_area = (boxes[order, 2:] > boxes[order, :2]).all(1)
    order = order[has_area]
    starts_a_label = np.diff(detections.labels[order], prepend=-1) != 0

    object_of = np.arange(n, 2 * n)  # a box with no area keeps its number, and so stays alone
    fused = np.empty_like(rows)
    first_of_label = n_objects = 0
    for row, is_new_label in zip(order, starts_a_label, strict=True):
        if is_new_label:
            first_of_label = n_objects
        index, _ = find_matching_box_fast(fused[first_of_label:n_objects], rows[row], iou)
        if index < 0:
            object_of[row] = n_objects
            fused[n_objects] = rows[row]
            n_objects += 1
        else:
            number = first_of_label + index
            object_of[row] = number
            fused[number, _WBF_BOX] = get_weighted_box([fused[number], rows[row]])[_WBF_BOX]
            fused[number, _WBF_WEIGHT] += rows[row, _WBF_WEIGHT]
    return _numbered_from_zero(object_of)


def by_dbscan(detections: Detections, eps: float | None = None) -> tuple[Integers, float | None, Floats]:
    """Group by DBSCAN over the four coordinates, within the radius `eps`.

    Return the objects' numbers, the eps that was used, and the sorted distances from each box to its k-th
    nearest, whose plot helps to choose an eps. k is the fewest boxes in a cluster.
    """
    from sklearn.cluster import DBSCAN
    from sklearn.neighbors import KDTree

    if len(detections.boxes) == 0:
        return np.empty(0, np.int64), eps, np.empty(0)
    points, scale = _in_unit_square(detections.boxes)
    if eps is None:
        widths, heights = (detections.boxes[:, 2:] - detections.boxes[:, :2]).T
        eps = _EPS_SHARE_OF_DIAGONAL * float(np.median(np.hypot(widths, heights)))
    # The slack keeps a pair that is exactly eps apart within it, though the points are rounded.
    radius = min(round(eps / scale, 9) + 5e-9, _MOST_RADIUS)
    least_members = min(3, max(2, detections.n_passes))
    tree = KDTree(points)
    if tree.two_point_correlation(points, radius)[0] > MAX_NEIGHBOUR_PAIRS:
        raise TooLargeError(
            (), f"has over {MAX_NEIGHBOUR_PAIRS} pairs of boxes within eps; lower it, or use match"
        )
    k_distances = np.empty(0)
    if len(points) >= least_members:
        distances, _ = tree.query(points, least_members)
        k_distances = np.sort(distances[:, -1]) * scale
    clusters = DBSCAN(radius, min_samples=least_members).fit_predict(points)
    return _numbered_from_zero(clusters), eps, k_distances


def by_hdbscan(detections: Detections) -> Integers:
    """Group by HDBSCAN over the four coordinates, which needs no radius."""
    from sklearn.cluster import HDBSCAN

    _check_size(detections)
    n = len(detections.boxes)
    least_members = int(np.clip(detections.n_passes // 2 + 1, 2, 5))
    if n < least_members:
        return np.arange(n)
    points, _ = _in_unit_square(detections.boxes)
    # HDBSCAN never takes the root of its tree, so an image's only object needs a distant sibling.
    sibling = 100 + np.arange(least_members)[:, None] * np.ones(4) / 100
    clusterer = HDBSCAN(min_cluster_size=least_members, copy=True)
    clusters: Integers = clusterer.fit_predict(np.concatenate([points, sibling]))[:n]
    # It also hands a stray box to a cluster however far away that is.
    for cluster in np.unique(clusters[clusters >= 0]):
        members = np.flatnonzero(clusters == cluster)
        centre = np.median(points[members], axis=0, keepdims=True)
        near_centre, _, _ = overlapping(points[members], centre, _LEAST_IOU_WITH_CLUSTER)
        strays = np.delete(members, near_centre)
        clusters[strays] = _NO_OBJECT
    return _numbered_from_zero(clusters)


def _check_size(detections: Detections) -> None:
    n = len(detections.boxes)
    if n > MAX_CLUSTERED_BOXES:
        raise TooLargeError(
            (), f"has {n} boxes; the limit for this grouping is {MAX_CLUSTERED_BOXES}, so use match"
        )


def _in_unit_square(boxes: Floats) -> tuple[Floats, float]:
    """Move and shrink boxes into the unit square. Return them, and the length that became 1.

    They are rounded, so that ties are the same at every scale.
    """
    if len(boxes) == 0:
        return boxes, 1.0
    shifted = boxes - np.tile(boxes[:, :2].min(0), 2)
    scale = float(shifted.max()) or 1.0
    return (shifted / scale).round(9), scale


def _numbered_from_zero(clusters: Integers) -> Integers:
    """Renumber clusters from 0 with no gaps. Each box that is in none becomes an object of its own."""
    distinct_negatives = -1 - np.arange(len(clusters))
    _, numbers = np.unique(np.where(clusters < 0, distinct_negatives, clusters), return_inverse=True)
    return numbers.astype(np.int64)
