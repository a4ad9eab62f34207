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
from demur.scoring.items.traits import Reads, Traits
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
        seconds = 0.0
        for image in self.images:
            sizes = [len(each.labels) for each in image.passes]
            boxes, widths = (
                sum(sizes),
                sum(each.probs.size for each in image.passes if each.probs is not None),
            )
            pairs = boxes * max(sizes) if self.grouping == "match" else boxes * boxes
            per_box = {"wbf": 1e-4, "hdbscan": 1e-4}.get(self.grouping, 1e-5)
            seconds += 4e-4 + 1e-4 * len(sizes) + per_box * boxes + 3e-8 * pairs + 2e-7 * widths
        # The others' first call imports a library.
        return Cost(seconds if self.grouping == "match" else seconds + 0.03 + 3e-3 * len(self.images))

    def forms(self, runtime: Runtime) -> Sequence[ImageForm]:
        return list(map(ImageForm, self.images))

    def traits(self, reads: Reads, runtime: Runtime) -> Traits:
        return image_traits(self.forms(runtime), reads, self.eps is not None) | super().traits(reads, runtime)

    def measure(self, runtime: Runtime) -> Measurement:
        if self.eps is not None and self.grouping != "dbscan":
            raise InputError(("eps",), "applies only to grouping dbscan")
        frames = self._frames()
        starts = accumulate((len(each.order) for each in frames), initial=0)
        order = np.concatenate([each.order + start for each, start in zip(frames, starts, strict=False)])
        scores = {
            name: np.concatenate([each.fused.scores[name] for each in frames])[order]
            for name in objects.SCORES
        }
        scores |= {name: rounded(scores[name] / NATS_PER[self.unit]) for name in objects.ENTROPIES}
        bundles = Bundles(*self.bundles_of_items, [len(each.order) for each in frames])
        n_passes = np.array([each.found.n_passes for each in frames])
        undisturbed = np.array([_passes_are_identical(each.found) for each in frames])
        predicted = [label for each in frames for label in each.labels]
        boxes = np.concatenate([each.fused.boxes for each in frames])[order]
        measured = _measured(Items(scores, bundles=bundles, boxes=boxes), predicted, undisturbed)
        measured.details = partial(_details, frames, bundles)
        measured.counts = {"n_images": len(frames), "n_passes": int(n_passes.max())}
        measured.particulars = lambda: [
            _Particulars(image.image_id, flag)
            for image, flag in zip(self.images, undisturbed.tolist(), strict=True)
        ]
        return measured

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        of_images = [_Particulars(*each) for each in particulars]
        measured = _measured(items, prediction, np.array([each.is_undisturbed for each in of_images]))
        measured.particulars = lambda: of_images
        return measured

    def _frames(self) -> list["_Frame"]:
        """Group each image's detections into objects, and score those."""
        numbers = number_labels(label for image in self.images for label in image.labels)
        images, groupings = [], []
        for number, image in enumerate(self.images):
            with at_path("images", number):
                images.append(image.detections(numbers, self.box_format, self.min_score))
                groupings.append(self._group(images[-1]))
        summaries = objects.summarize_each(images, [object_of for object_of, _ in groupings])

        names, frames = list(numbers), []
        for found, (object_of, about_grouping), fused in zip(images, groupings, summaries, strict=True):
            order = fused.scores["doubt"].argsort(kind="stable")
            labels = [names[label] for label in fused.labels[order].tolist()]
            frames.append(_Frame(found, object_of, fused, order, labels, about_grouping))
        return frames

    def _group(self, found: Detections) -> tuple[Integers, dict[str, Any]]:
        if self.grouping == "dbscan":
            object_of, eps, distances = grouping.by_dbscan(found, self.eps)
            return object_of, {"eps": eps, "knn_distances": distances}
        if self.grouping == "hdbscan":
            return grouping.by_hdbscan(found), {}
        group = grouping.by_matching if self.grouping == "match" else grouping.by_weighted_fusion
        return group(found, self.iou), {}

    def fingerprints(self) -> Sequence[Hashable]:
        firsts = (image.passes[0] for image in self.images)
        return [(each.boxes.tobytes(), each.scores.tobytes()) if each.labels else None for each in firsts]

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        return self._match(measured, labels, heed_labels=True)

    def _match(self, measured: Measurement, labels: Any, heed_labels: bool) -> Truth:
        assert measured.particulars is not None
        image_ids = [each.image_id for each in measured.particulars()]
        return match_labels(image_ids, measured, labels, self.box_format, self.match_iou, heed_labels)

    def mismatch(self, measured: Measurement, labels: Any, truth: Truth) -> str:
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
    image_id: str | None
    is_undisturbed: bool  # its passes are identical


def _measured(items: Items, predicted: list[Any], undisturbed: Flags) -> Measurement:
    """Give the objects their classes, and the warnings and traits that show dropout left off."""
    assert items.bundles is not None
    sizes, numbers = items.bundles.sizes, number_labels(predicted)
    items.object_classes = Groups(list(numbers), np.array([numbers[label] for label in predicted], np.int64))
    warnings = []
    if undisturbed.any():
        warnings.append(
            f"{undisturbed.sum()} of the images, the first being {undisturbed.argmax()}, have identical "
            "passes: dropout was probably off."
        )

    def traits(reads: Reads) -> Traits:
        return passes_traits(np.repeat(undisturbed, sizes), reads)

    return Measurement(items, "doubt", predicted, warnings=warnings, traits=traits)


class _Frame(NamedTuple):
    found: Detections
    object_of: Integers
    fused: objects.Objects
    order: Integers  # of the objects, surest first
    labels: list[Any]  # in that order
    about_grouping: dict[str, Any]


def _details(frames: Sequence[_Frame], bundles: Bundles, decided: GateDecisions | None) -> dict[str, Any]:
    answered: list[Any] = [None] * len(frames)
    decisions = answered
    if decided is not None:
        decisions = decided.decisions.on_bundles(len(frames), decided.calibration)
        answered = np.bincount(bundles.of_item[decided.decisions.answered], minlength=len(frames)).tolist()
    described = [found for image, frame in enumerate(frames) for found in _describe(image, frame)]
    if decided is not None and (outer_boxes := decided.decisions.given_outer_boxes()) is not None:
        for found, outer in zip(described, outer_boxes.tolist(), strict=True):
            found["outer_box"] = None if math.isnan(outer[0]) else outer
    return {
        "objects": described,
        "images": [
            {"n_objects": len(frame.order), "n_answered": count, "decision": decision, **frame.about_grouping}
            for frame, count, decision in zip(frames, answered, decisions, strict=True)
        ],
    }


def _describe(image: int, frame: _Frame) -> list[dict[str, Any]]:
    found, members = frame.found, [list[tuple[int, int]]() for _ in frame.order]
    for number, in_pass, place in zip(
        frame.object_of.tolist(), found.passes.tolist(), found.places.tolist(), strict=True
    ):
        members[number].append((in_pass, place))
    boxes, probs = frame.fused.boxes.tolist(), frame.fused.probs
    return [
        {
            "image": image,
            "box": boxes[number],
            "outer_box": None,
            "label": label,
            "probs": None if probs is None or math.isnan(probs[number, 0]) else probs[number],
            "members": sorted(members[number]),
        }
        for number, label in zip(frame.order.tolist(), frame.labels, strict=True)
    ]


def _passes_are_identical(found: Detections) -> bool:
    """Whether there are several passes, which found something, and all the very same."""
    size, remainder = divmod(len(found.boxes), found.n_passes)
    if found.n_passes == 1 or size == 0 or remainder:
        return False
    # Each pass must then repeat the one before it.
    repeats = all(
        (column[size:] == column[:-size]).all() for column in (found.scores, found.boxes, found.labels)
    )
    return repeats and bool((np.bincount(found.passes) == size).all())
