"""The `detections` kind: several passes of a detector over each image, as under MC dropout.

The detections of one thing in the different passes are grouped into an object, which is scored by how they
differ. The objects are the items, and each image is a bundle of them. The maths is in
`demur_core.detections`.

A *pass* is one run of the detector. The default score, `doubt`, is 1 less the mean over the passes of each
one's best score for the object's label.
"""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from demur.reading.cost import Cost
from demur.reading.formats.detections import BoxFormat
from demur.reading.wire.fields import at_path
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Bundles, Groups
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.detections.images import Image, MinScore, number_labels
from demur.scoring.kinds.detections.traits import ImageForm, image_traits
from demur.scoring.kinds.detections.truth import match_labels
from demur.scoring.kinds.measurement import GateDecisions, Measurement
from demur.scoring.kinds.passes import passes_traits
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags, Integers
from demur_core.detections import grouping, objects
from demur_core.detections.image import Detections
from demur_core.errors import InputError
from demur_core.rounding import rounded
from demur_core.row_scores import NATS_PER

EXAMPLE_PASSES = [
    [{"box": [10, 10, 50, 60], "label": "cat", "score": 0.9}],
    [
        {"box": [11, 9, 52, 60], "label": "cat", "score": 0.8},
        {"box": [70, 20, 90, 40], "label": "cup", "score": 0.3},
    ],
]


class DetectionsRequest(ScoreRequest):
    """A detector's passes over each image. An item is an object; they come by image, surest first."""

    kind_name = "detections"
    data_fields = ("images",)
    kept_options = ("unit", "box_format", "grouping", "iou", "min_score", "eps", "match_iou")
    bundles_of_items = ("image", "objects")
    confidences = frozenset({"detection_rate", "mean_score"})
    scores_need = "several passes, and class vectors for an entropy"
    example: ClassVar = {"images": [{"passes": EXAMPLE_PASSES}]}

    images: list[Image] = Field(min_length=1, fail_fast=True)
    box_format: BoxFormat = Field(default="xyxy", description="Of the request; replies use xyxy.")
    grouping: Literal["match", "wbf", "dbscan", "hdbscan"] = "match"
    iou: float = Field(default=0.5, ge=1e-6, le=1, description="For `match` and `wbf`.")
    min_score: MinScore = 0.01
    eps: float | None = Field(
        default=None, gt=0, description="For `dbscan`; by default from the boxes' size."
    )
    match_iou: float = Field(
        default=0.5, ge=1e-6, le=1, description="The least IoU of a right object with its true box."
    )

    def measuring_cost(self) -> Cost:
        """Estimate the time from each image's passes, boxes, pairs of boxes and class vectors."""
        by_matching = self.grouping == "match"
        per_box = 1e-4 if self.grouping in ("wbf", "hdbscan") else 1e-5
        seconds = 0.0
        for image in self.images:
            sizes = [len(one_pass.labels) for one_pass in image.passes]
            n_boxes = sum(sizes)
            n_probs = sum(one_pass.probs.size for one_pass in image.passes if one_pass.probs is not None)
            n_pairs = n_boxes * max(sizes) if by_matching else n_boxes * n_boxes
            seconds += 4e-4 + 1e-4 * len(sizes) + per_box * n_boxes + 3e-8 * n_pairs + 2e-7 * n_probs
        if not by_matching:  # the first call of any other grouping imports a library
            seconds += 0.03 + 3e-3 * len(self.images)
        return Cost(seconds)

    def forms(self, runtime: Runtime) -> Sequence[ImageForm]:
        return list(map(ImageForm, self.images))

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        return image_traits(self.forms(runtime), reads, self.eps is not None) | super().traits(reads, runtime)

    def measure(self, runtime: Runtime) -> Measurement:
        """Find and score the objects of every image, and list them by image, surest first."""
        if self.eps is not None and self.grouping != "dbscan":
            raise InputError(("eps",), "applies only to grouping dbscan")
        images = self._score_images()
        sizes = [len(image.order) for image in images]
        starts = accumulate(sizes, initial=0)
        order = np.concatenate([image.order + start for image, start in zip(images, starts, strict=False)])
        scores = {
            name: np.concatenate([image.fused.scores[name] for image in images])[order]
            for name in objects.SCORES
        }
        scores |= {name: rounded(scores[name] / NATS_PER[self.unit]) for name in objects.ENTROPIES}
        boxes = np.concatenate([image.fused.boxes for image in images])[order]
        predicted = [label for image in images for label in image.labels]
        bundles = Bundles(*self.bundles_of_items, sizes)
        identical = np.array([_passes_are_identical(image.detections) for image in images])

        measured = _measured(Items(scores, bundles=bundles, boxes=boxes), predicted, identical)
        measured.details = partial(_details, images, bundles)
        most_passes = max(image.detections.n_passes for image in images)
        measured.counts = {"n_images": len(images), "n_passes": most_passes}
        measured.particulars = lambda: [
            _Particulars(image.image_id, flag)
            for image, flag in zip(self.images, identical.tolist(), strict=True)
        ]
        return measured

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild the measurement from each image's `_Particulars`."""
        of_images = [_Particulars(*each) for each in particulars]
        measured = _measured(items, prediction, np.array([image.has_identical_passes for image in of_images]))
        measured.particulars = lambda: of_images
        return measured

    def _score_images(self) -> list["_ScoredImage"]:
        """Group each image's detections into objects, and score those."""
        numbers = number_labels(label for image in self.images for label in image.labels)
        joined, groupings = [], []
        for number, image in enumerate(self.images):
            with at_path("images", number):
                detections = image.detections(numbers, self.box_format, self.min_score)
                groupings.append(self._group(detections))
            joined.append(detections)
        summaries = objects.summarize_each(joined, [object_of for object_of, _ in groupings])

        names = list(numbers)
        images = []
        for detections, (object_of, about_grouping), fused in zip(joined, groupings, summaries, strict=True):
            order = fused.scores["doubt"].argsort(kind="stable")
            labels = [names[label] for label in fused.labels[order].tolist()]
            images.append(_ScoredImage(detections, object_of, fused, order, labels, about_grouping))
        return images

    def _group(self, detections: Detections) -> tuple[Integers, dict[str, Any]]:
        """Return the object of each detection, and what the image's details say of the grouping."""
        if self.grouping == "dbscan":
            object_of, eps, distances = grouping.by_dbscan(detections, self.eps)
            return object_of, {"eps": eps, "knn_distances": distances}
        if self.grouping == "hdbscan":
            return grouping.by_hdbscan(detections), {}
        group = grouping.by_matching if self.grouping == "match" else grouping.by_weighted_fusion
        return group(detections, self.iou), {}

    def fingerprints(self) -> Sequence[Hashable]:
        """Know an image by the boxes and scores of its first pass. One with none there has no fingerprint."""
        firsts = (image.passes[0] for image in self.images)
        return [(first.boxes.tobytes(), first.scores.tobytes()) if first.labels else None for first in firsts]

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        return self._match(measured, labels, heed_labels=True)

    def _match(self, measured: Measurement, labels: Any, heed_labels: bool) -> Truth:
        assert measured.particulars is not None
        image_ids = [each.image_id for each in measured.particulars()]
        return match_labels(image_ids, measured, labels, self.box_format, self.match_iou, heed_labels)

    def mismatch(self, measured: Measurement, labels: Any, truth: Truth) -> str:
        """Say whether the classes or the boxes are to blame, by matching again without the classes."""
        by_box = self._match(measured, labels, heed_labels=False)
        if by_box.correct.sum() > 2 * truth.correct.sum():
            return (
                "No detection matches a true box of its label, or hardly any, though boxes do overlap. "
                "Check that both number their classes alike, and that both list the images in one order."
            )
        return (
            "No detection matches any true box, or hardly any. Check that the true boxes are "
            f"{self.box_format} too, in the same scale, and in the images' order."
        )


class _Particulars(NamedTuple):
    """Holds what labels and warnings need of an image, besides its objects. An audit keeps it."""

    image_id: str | None
    has_identical_passes: bool


def _measured(items: Items, predicted: list[Any], identical: Flags) -> Measurement:
    """Give the objects their classes, and the warnings and traits that show dropout left off."""
    assert items.bundles is not None
    sizes = items.bundles.sizes
    numbers = number_labels(predicted)
    items.object_classes = Groups(list(numbers), np.array([numbers[label] for label in predicted], np.int64))
    warnings = []
    if identical.any():
        warnings.append(
            f"{identical.sum()} of the images, the first being {identical.argmax()}, have identical "
            "passes: dropout was probably off."
        )

    def traits(reads: GateDependencies) -> Traits:
        return passes_traits(np.repeat(identical, sizes), reads)

    return Measurement(items, "doubt", predicted, warnings=warnings, traits=traits)


class _ScoredImage(NamedTuple):
    """Holds one image's detections, and the scored objects that they were grouped into."""

    detections: Detections
    object_of: Integers  # of each detection
    fused: objects.Objects  # each object's box, class and scores
    order: Integers  # of the objects, surest first
    labels: list[Any]  # in that order
    about_grouping: dict[str, Any]  # for the reply's details


def _details(
    images: Sequence[_ScoredImage], bundles: Bundles, decided: GateDecisions | None
) -> dict[str, Any]:
    """Describe every object and every image for a reply, with what any gate decided of them."""
    described = []
    for number, image in enumerate(images):
        described += _describe_objects(number, image)
    summaries = [
        {"n_objects": len(image.order), "n_answered": None, "decision": None, **image.about_grouping}
        for image in images
    ]
    if decided is not None:
        calibration, decisions = decided
        n_answered = np.bincount(bundles.of_item[decisions.answered], minlength=len(images)).tolist()
        on_images = decisions.on_bundles(len(images), calibration)
        for summary, count, decision in zip(summaries, n_answered, on_images, strict=True):
            summary.update(n_answered=count, decision=decision)
        outer_boxes = decisions.given_outer_boxes()
        if outer_boxes is not None:
            for description, outer in zip(described, outer_boxes.tolist(), strict=True):
                description["outer_box"] = None if math.isnan(outer[0]) else outer
    return {"objects": described, "images": summaries}


def _describe_objects(image: int, scored: _ScoredImage) -> list[dict[str, Any]]:
    """Describe one image's objects, surest first. A member is a detection's pass, and its place in that."""
    detections = scored.detections
    members: list[list[tuple[int, int]]] = [[] for _ in scored.order]
    for number, in_pass, place in zip(
        scored.object_of.tolist(), detections.passes.tolist(), detections.places.tolist(), strict=True
    ):
        members[number].append((in_pass, place))
    boxes = scored.fused.boxes.tolist()
    probs = scored.fused.probs
    return [
        {
            "image": image,
            "box": boxes[number],
            "outer_box": None,
            "label": label,
            "probs": None if probs is None or math.isnan(probs[number, 0]) else probs[number],
            "members": sorted(members[number]),
        }
        for number, label in zip(scored.order.tolist(), scored.labels, strict=True)
    ]


def _passes_are_identical(detections: Detections) -> bool:
    """Say whether there are several passes, which found something, and all the very same."""
    size, remainder = divmod(len(detections.boxes), detections.n_passes)
    if detections.n_passes == 1 or size == 0 or remainder:
        return False
    # Each pass must then repeat the one before it.
    repeats = all(
        (column[size:] == column[:-size]).all()
        for column in (detections.scores, detections.boxes, detections.labels)
    )
    return repeats and bool((np.bincount(detections.passes) == size).all())
