"""Finds the boxes that overlap, by intersection over union (IoU), and pairs them one to one.

Grouping uses it between passes, and judging uses it between objects and their true boxes. Boxes are `[N, 4]`,
as x1, y1, x2, y2.
"""

import numpy as np

from demur_core.arrays import Flags, Floats, Integers
from demur_core.compiled import compiled

Pairs = tuple[Integers, Integers, Floats]  # rows of the one set, rows of the other, their IoU


@compiled()
def _iou(boxes: Floats, row: int, others: Floats, column: int) -> float:
    """Return the IoU of `boxes[row]` and `others[column]`."""
    a = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
    b = others[column, 0], others[column, 1], others[column, 2], others[column, 3]
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    if width < 0 or height < 0:
        return 0.0
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    if union == 0:  # boxes with no area match only themselves
        return 1.0 if a == b else 0.0
    # Rounded, so that an IoU of exactly one half is that in any unit of length.
    return float(np.rint(width * height / union * 1e9) / 1e9)


@compiled()
def overlapping(boxes: Floats, others: Floats, least: float) -> Pairs:
    """List every pair with an IoU of `least` or more, which must be positive.

    Return the pairs' rows in `boxes`, their rows in `others`, and their IoUs. The boxes are sorted by their
    left edge, so that each of the others is compared only with those whose edges are near its own.
    """
    order = np.argsort(boxes[:, 0])  # the others are the many, so they are never sorted
    x1 = boxes[order, 0]
    y1 = boxes[order, 1]
    x2 = boxes[order, 2]
    y2 = boxes[order, 3]
    rows, columns, ious = [0][:0], [0][:0], [0.0][:0]  # empty lists whose types numba can tell
    candidates = np.empty(len(boxes), np.int64)
    slack = 1 / least - 1 + 1e-6  # an edge more box lengths away than this cannot overlap enough
    for column in range(len(others)):
        left = others[column, 0]
        top = others[column, 1]
        right = others[column, 2]
        bottom = others[column, 3]
        across = (right - left) * slack
        down = (bottom - top) * slack
        place = np.searchsorted(x1, left - across)
        count = 0
        while place < len(x1) and x1[place] <= left + across:
            candidates[count] = place  # kept or overwritten, with no branch to mispredict
            count += (
                (abs(y1[place] - top) <= down)
                & (abs(y2[place] - bottom) <= down)
                & (abs(x2[place] - right) <= across)
            )
            place += 1
        for candidate in range(count):
            row = order[candidates[candidate]]
            iou = _iou(boxes, row, others, column)
            if iou >= least:
                rows.append(row)
                columns.append(column)
                ious.append(iou)
    return np.array(rows), np.array(columns), np.array(ious)


def assign(rows: Integers, columns: Integers, ious: Floats) -> Pairs:
    """Choose, among the allowed pairs, the one-to-one matching with the largest summed IoU."""
    if _are_one_to_one(rows, columns):
        return rows, columns, ious
    from scipy.optimize import linear_sum_assignment

    used_rows = np.bincount(rows).nonzero()[0]
    used_columns = np.bincount(columns).nonzero()[0]
    table = np.zeros((len(used_rows), len(used_columns)))  # 0 for a pair that is not allowed
    table[used_rows.searchsorted(rows), used_columns.searchsorted(columns)] = ious
    table_rows, table_columns = linear_sum_assignment(table, maximize=True)
    chosen = table[table_rows, table_columns]
    allowed = chosen > 0
    return used_rows[table_rows[allowed]], used_columns[table_columns[allowed]], chosen[allowed]


@compiled(nogil=False)
def _are_one_to_one(rows: Integers, columns: Integers) -> bool:
    """Say whether no row and no column is in two pairs."""
    for numbers in (rows, columns):
        highest = 0
        for number in numbers:
            highest = max(highest, number)
        is_seen = np.zeros(highest + 1, np.bool_)
        for number in numbers:
            if is_seen[number]:
                return False
            is_seen[number] = True
    return True


def match_truth(
    boxes: Floats, labels: Integers, true_boxes: Floats, true_labels: Integers, least: float = 0.5
) -> tuple[Floats, Floats]:
    """Return each object's IoU with its true box, `[N]`, and that box, `[N, 4]`; NaN where it has none.

    In the order given, each object takes the unused true box of its label that it overlaps most.
    """
    rows, columns, ious = overlapping(boxes, true_boxes, least)
    matched_ious = np.full(len(boxes), np.nan)
    is_used = np.zeros(len(true_boxes), bool)
    matched_boxes = np.full((len(boxes), 4), np.nan)
    # By object, and then by falling IoU. A tie goes by the true box itself, not by the order of the labels.
    for pair in np.lexsort((*true_boxes[columns].T, -ious, rows)):
        row = rows[pair]
        column = columns[pair]
        if labels[row] == true_labels[column] and np.isnan(matched_ious[row]) and not is_used[column]:
            matched_ious[row] = ious[pair]
            is_used[column] = True
            matched_boxes[row] = true_boxes[column]
    return matched_ious, matched_boxes


def in_crowds(
    boxes: Floats, labels: Integers, crowds: Floats, crowd_labels: Integers, least: float = 0.5
) -> Flags:
    """Flag the boxes of which the share `least` or more lies inside a crowd of their label, as COCO does."""
    inside = np.zeros(len(boxes), np.bool_)
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    for crowd, label in zip(crowds, crowd_labels, strict=True):
        sides = (np.minimum(boxes[:, 2:], crowd[2:]) - np.maximum(boxes[:, :2], crowd[:2])).clip(0)
        share = np.prod(sides, axis=1) / np.where(areas > 0, areas, np.inf)
        inside |= (labels == label) & (share.round(9) >= least)
    return inside
