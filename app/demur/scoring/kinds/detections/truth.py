"""Judges detected objects, by matching each image's to its true boxes as COCO does.

An object is right if it is matched to a true box of its class. One that is not, but lies in a box that is
marked as a crowd, counts for nothing.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from demur.reading.formats.detections import BoxFormat, Label, Pass, read_pass
from demur.reading.wire.fields import at_path
from demur.scoring.items.truth import Truth
from demur.scoring.kinds.detections.images import check_is_of_image, number_labels
from demur.scoring.kinds.labels import check_one_per_item
from demur.scoring.kinds.measurement import Measurement
from demur_core.arrays import Flags, Floats
from demur_core.detections import overlap
from demur_core.errors import InputError


class _ImageMatch(NamedTuple):
    """How the objects of one image match its true boxes."""

    ious: Floats  # of each object with its true box; NaN where it has none
    true_boxes: Floats  # of each object
    is_in_crowd: Flags  # of each object that has no true box
    true_labels: list[Label]  # of the boxes that were to be found, which are not the crowds


def match_labels(
    image_ids: Sequence[str | None],
    measured: Measurement,
    labels: Any,
    box_format: BoxFormat,
    least_iou: float,
    heed_labels: bool,
) -> Truth:
    """Judge the objects against `labels`, which hold each image's true boxes.

    Without `heed_labels` a box of any class may match, which helps to explain why hardly any did.
    """
    bundles = measured.items.bundles
    boxes = measured.items.boxes
    predicted = measured.prediction
    assert bundles is not None
    assert boxes is not None
    assert predicted is not None
    if not isinstance(labels, list):
        raise InputError(("labels",), "must hold a list of true {box, label} for each image")
    check_one_per_item(len(labels), len(bundles.sizes), "labels", "images")

    matches = []
    true_label_types: set[type] = set()
    end = 0
    for number, (image_id, size) in enumerate(zip(image_ids, bundles.sizes, strict=True)):
        with at_path("labels", number):
            true = read_pass(labels[number], scored=False)
            check_is_of_image([true], image_id)
            true = true._replace(boxes=true.corners(box_format))
        start, end = end, end + size
        matches.append(_match_image(boxes[start:end], predicted[start:end], true, least_iou, heed_labels))
        true_label_types.update(map(type, true.labels))
    if true_label_types and len(predicted) and true_label_types.isdisjoint(map(type, predicted)):
        raise InputError(
            ("labels",), "must name classes as the detections do: both by number, or both by text"
        )

    ious = np.concatenate([match.ious for match in matches])
    return Truth(
        correct=~np.isnan(ious),
        counted=~np.concatenate([match.is_in_crowd for match in matches]),
        ious=ious,
        n_true=np.array([len(match.true_labels) for match in matches]),
        true_labels=[match.true_labels for match in matches],
        true_boxes=np.concatenate([match.true_boxes for match in matches]),
    )


def _match_image(
    boxes: Floats, predicted: Any, true: Pass, least_iou: float, heed_labels: bool
) -> _ImageMatch:
    """Match one image's objects, which have those boxes and labels, to its true boxes. All are corners."""
    numbers = number_labels([*true.labels, *predicted])
    if not heed_labels:
        numbers = dict.fromkeys(numbers, 0)
    classes = np.array([numbers[label] for label in predicted], np.int64)
    true_classes = np.array([numbers[label] for label in true.labels], np.int64)
    crowds = true.crowds
    assert crowds is not None
    ious, partners = overlap.match_truth(
        boxes, classes, true.boxes[~crowds], true_classes[~crowds], least_iou
    )
    touches_crowd = overlap.in_crowds(boxes, classes, true.boxes[crowds], true_classes[crowds], least_iou)
    return _ImageMatch(ious, partners, np.isnan(ious) & touches_crowd, list(compress(true.labels, ~crowds)))
