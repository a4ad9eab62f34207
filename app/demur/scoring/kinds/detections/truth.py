"""Matching each image's objects to its true boxes, as COCO does."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from demur.reading.formats.detections import BoxFormat, read_pass
from demur.reading.wire.fields import at_path
from demur.scoring.items.truth import Truth
from demur.scoring.kinds.detections.images import check_is_of_image, number_labels
from demur.scoring.kinds.labels import check_one_per_item
from demur.scoring.kinds.measurement import Measurement
from demur_core.detections import overlap
from demur_core.errors import InputError


def match_labels(
    image_ids: Sequence[str | None],
    measured: Measurement,
    labels: Any,
    box_format: BoxFormat,
    least_iou: float,
    heed_labels: bool,
) -> Truth:
    assert measured.items.bundles is not None
    assert measured.items.boxes is not None
    assert measured.prediction is not None
    sizes, predicted = measured.items.bundles.sizes, measured.prediction
    if not isinstance(labels, list):
        raise InputError(("labels",), "must hold a list of true {box, label} for each image")
    check_one_per_item(len(labels), len(sizes), "labels", "images")
    matched, matched_boxes, in_crowd, sought, start = [], [], [], [], 0
    true_types: set[type] = set()
    for number, (image_id, given, size) in enumerate(zip(image_ids, labels, sizes, strict=True)):
        with at_path("labels", number):
            true = read_pass(given, scored=False)
            check_is_of_image([true], image_id)
            true_boxes, crowds = true.corners(box_format), true.crowds
        assert crowds is not None
        own, boxes = predicted[start : start + size], measured.items.boxes[start : start + size]
        start += size
        numbers = number_labels([*true.labels, *own])
        own_labels, true_labels = (
            np.array([numbers[label] for label in side], np.int64) * heed_labels
            for side in (own, true.labels)
        )
        ious, partners = overlap.match_truth(
            boxes, own_labels, true_boxes[~crowds], true_labels[~crowds], least_iou
        )
        matched.append(ious)
        matched_boxes.append(partners)
        in_crowd.append(
            np.isnan(ious)
            & overlap.in_crowds(boxes, own_labels, true_boxes[crowds], true_labels[crowds], least_iou)
        )
        sought.append(list(compress(true.labels, ~crowds)))
        true_types.update(map(type, true.labels))
    if true_types and start and true_types.isdisjoint(map(type, predicted)):
        raise InputError(
            ("labels",), "must name classes as the detections do: both by number, or both by text"
        )
    ious = np.concatenate(matched)
    return Truth(
        ~np.isnan(ious),
        ~np.concatenate(in_crowd),
        ious=ious,
        n_true=np.array(list(map(len, sought))),
        true_labels=sought,
        true_boxes=np.concatenate(matched_boxes),
    )
