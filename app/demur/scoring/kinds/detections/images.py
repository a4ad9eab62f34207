"""One image of a request: its passes as they were sent, and those joined into the core's `Detections`.

A pass is one run of the detector on the image. The `detections` kind and mutation testing both read their
images here.
"""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from demur.errors import excerpt
from demur.reading.formats.detections import BoxFormat, Label, Pass, read_pass
from demur.reading.wire.fields import Record, at_path
from demur.scoring.kinds.base import ScoreRequest
from demur_core.arrays import Floats
from demur_core.detections.image import Detections
from demur_core.errors import InputError, TooLargeError

MAX_PASSES = 1000
MAX_BOXES_IN_IMAGE = 50_000

_MAX_FILLED_ELEMENTS = 50_000_000  # a missing vector takes as much room as one that was sent

_PassForms = list[dict[str, Any]] | dict[str, Any]
_Pass = Annotated[Pass, PlainValidator(lambda value: read_pass(value), json_schema_input_type=_PassForms)]
_OPTIONS = {*ScoreRequest.model_fields, "box_format", "grouping", "iou", "min_score", "eps"}
MinScore = Annotated[float, Field(ge=0, le=1, description="Detections under it are left out.")]


class Image(Record):
    """Other keys, such as the image's id and size, are ignored."""

    passes: list[_Pass] = Field(
        min_length=1,
        fail_fast=True,
        description="Each is a list or map of `{box, label, score}`, or `{boxes, labels, scores}`. "
        "COCO's, ultralytics' and transformers' own records serve too.",
    )

    @model_validator(mode="before")
    @classmethod
    def _options_belong_outside(cls, document: Any) -> Any:
        """Refuse a request's option inside an image, where it would be ignored like any other key."""
        if isinstance(document, dict) and not _OPTIONS.isdisjoint(document):
            raise InputError((min(_OPTIONS.intersection(document)),), "belongs beside images, not inside one")
        return document

    @property
    def labels(self) -> set[Label]:
        """The labels of the detections in all the passes."""
        return set[Label]().union(*(one_pass.labels for one_pass in self.passes))

    @property
    def vector_widths(self) -> set[int]:
        """The lengths of the detections' class vectors. 0 stands for a detection that has none."""
        widths = set()
        for one_pass in self.passes:
            probs = one_pass.probs
            if probs is not None:
                widths.add(probs.shape[1])
            if one_pass.labels and (probs is None or np.isnan(probs[:, 0]).any()):
                widths.add(0)
        return widths

    @property
    def image_id(self) -> str | None:
        """The id that COCO's records give the image, if any does."""
        return _image_id_in(self.passes)

    def detections(self, numbers: dict[Label, int], box_format: BoxFormat, min_score: float) -> Detections:
        """Check the passes against each other, and join them. `numbers` gives each label's number."""
        sizes = [len(one_pass.labels) for one_pass in self.passes]
        if len(sizes) > MAX_PASSES:
            raise TooLargeError((), f"has {len(sizes)} passes; the limit is {MAX_PASSES}")
        if sum(sizes) > MAX_BOXES_IN_IMAGE:
            raise TooLargeError((), f"has {sum(sizes)} boxes; the limit is {MAX_BOXES_IN_IMAGE}")
        if len({one_pass.image_id for one_pass in self.passes} - {None}) > 1:
            raise InputError(("passes",), "differ in image_id; give each image its own entry in images")
        vectors = self._class_vectors(sizes)
        pass_of = np.arange(len(sizes)).repeat(sizes)
        place_in_pass = np.arange(len(pass_of)) - pass_of.searchsorted(pass_of)
        labels = np.array([numbers[label] for one_pass in self.passes for label in one_pass.labels], np.int64)
        scores = np.concatenate([one_pass.scores for one_pass in self.passes])
        boxes = self._corners(box_format)
        return Detections(len(sizes), pass_of, place_in_pass, boxes, labels, scores, vectors).ordered(
            min_score
        )

    def _class_vectors(self, sizes: list[int]) -> Floats | None:
        """Join the passes' class vectors, with NaN for a box that has none. Return None if no box has one."""
        widths = self.vector_widths
        are_some_missing = 0 in widths
        widths.discard(0)
        if not widths:
            return None
        if len(widths) > 1:
            raise InputError(
                ("passes",), f"must agree on the number of classes, not {min(widths)} and {max(widths)}"
            )
        (width,) = widths
        if are_some_missing and sum(sizes) * width > _MAX_FILLED_ELEMENTS:
            raise TooLargeError(
                ("passes",), "give such long class vectors for only some boxes; give all or none"
            )
        vectors = [
            np.full((size, width), np.nan) if one_pass.probs is None else one_pass.probs
            for one_pass, size in zip(self.passes, sizes, strict=True)
        ]
        return np.concatenate(vectors)

    def _corners(self, box_format: BoxFormat) -> Floats:
        """Join the boxes as x1, y1, x2, y2, and check them at once. Only a fault needs its pass found."""
        boxes = np.concatenate([one_pass.unchecked_corners(box_format) for one_pass in self.passes])
        if (boxes[:, 2:] < boxes[:, :2]).any():
            for number, one_pass in enumerate(self.passes):
                with at_path("passes", number):
                    one_pass.corners(box_format)
        return boxes


def _image_id_in(passes: Iterable[Pass]) -> str | None:
    return next((str(one_pass.image_id) for one_pass in passes if one_pass.image_id is not None), None)


def check_is_of_image(passes: Iterable[Pass], image_id: str | None) -> None:
    """Refuse passes of another image. Lists are paired by place, so one that is left out shifts the rest."""
    their_id = _image_id_in(passes)
    if image_id is not None and their_id is not None and image_id != their_id:
        raise InputError(
            (),
            f"has image_id {excerpt(their_id)}, but is paired with image {excerpt(image_id)}. "
            "List the same images in the same order, even those with no boxes",
        )


def number_labels(labels: Iterable[Label]) -> dict[Label, int]:
    """Number the labels in sorted order, so that a tie between them never depends on which came first."""
    ordered = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    return {label: number for number, label in enumerate(ordered)}
