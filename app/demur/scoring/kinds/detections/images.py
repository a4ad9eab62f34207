"""An image's passes, joined into the core's columns."""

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
        for name in sorted(_OPTIONS.intersection(document) if isinstance(document, dict) else ()):
            raise InputError((name,), "belongs beside images, not inside one")
        return document

    @property
    def labels(self) -> set[Label]:
        return set[Label]().union(*(each.labels for each in self.passes))

    @property
    def vector_widths(self) -> set[int]:
        """0 stands for a detection with no vector."""
        widths = {each.probs.shape[1] for each in self.passes if each.probs is not None}
        lacking = any(
            each.labels and (each.probs is None or np.isnan(each.probs[:, 0]).any()) for each in self.passes
        )
        return widths | {0} if lacking else widths

    @property
    def image_id(self) -> str | None:
        return _image_id_in(self.passes)

    def detections(self, numbers: dict[Label, int], box_format: BoxFormat, min_score: float) -> Detections:
        sizes = [len(each.labels) for each in self.passes]
        for what, count, most in (
            ("passes", len(sizes), MAX_PASSES),
            ("boxes", sum(sizes), MAX_BOXES_IN_IMAGE),
        ):
            if count > most:
                raise TooLargeError((), f"has {count} {what}; the limit is {most}")
        if len({each.image_id for each in self.passes} - {None}) > 1:
            raise InputError(("passes",), "differ in image_id; give each image its own entry in images")
        all_widths = self.vector_widths
        widths = all_widths - {0}
        if len(widths) > 1:
            raise InputError(
                ("passes",), f"must agree on the number of classes, not {min(widths)} and {max(widths)}"
            )
        if widths and 0 in all_widths and sum(sizes) * max(widths) > _MAX_FILLED_ELEMENTS:
            raise TooLargeError(
                ("passes",), "give such long class vectors for only some boxes; give all or none"
            )
        vectors = [
            np.full((size, width), np.nan) if each.probs is None else each.probs
            for width in widths
            for each, size in zip(self.passes, sizes, strict=True)
        ]
        pass_of = np.arange(len(sizes)).repeat(sizes)
        return Detections(
            len(sizes),
            pass_of,
            np.arange(len(pass_of)) - pass_of.searchsorted(pass_of),
            self._corners(box_format),
            np.array([numbers[label] for each in self.passes for label in each.labels], dtype=np.int64),
            np.concatenate([each.scores for each in self.passes]),
            np.concatenate(vectors) if vectors else None,
        ).ordered(min_score)

    def _corners(self, box_format: BoxFormat) -> Floats:
        """Check all the boxes at once. Only if one is at fault does its pass need finding."""
        boxes = np.concatenate([each.unchecked_corners(box_format) for each in self.passes])
        if (boxes[:, 2:] < boxes[:, :2]).any():
            for number, each in enumerate(self.passes):
                with at_path("passes", number):
                    each.corners(box_format)
        return boxes


def _image_id_in(passes: Iterable[Pass]) -> str | None:
    return next((str(each.image_id) for each in passes if each.image_id is not None), None)


def check_is_of_image(passes: Iterable[Pass], image_id: str | None) -> None:
    """Refuse passes of another image. Lists are paired by place, so one that is left out shifts the rest."""
    theirs = _image_id_in(passes)
    if image_id is not None and theirs is not None and image_id != theirs:
        raise InputError(
            (),
            f"has image_id {excerpt(theirs)}, but is paired with image {excerpt(image_id)}. "
            "List the same images in the same order, even those with no boxes",
        )


def number_labels(labels: Iterable[Label]) -> dict[Label, int]:
    """In sorted order, so that a tie between labels never depends on which came first."""
    ordered = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    return {label: number for number, label in enumerate(ordered)}
