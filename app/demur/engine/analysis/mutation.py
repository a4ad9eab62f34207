"""Declares and answers POST /mutation, which tests whether some images can tell a detector from its mutants.

A *mutant* is the detector with a fault put in, such as dropout. It is *killed* if, on some image, it misses
objects that the original finds or finds ghosts that it does not. The maths is in `demur_core.detections`. A
*pass* is one run of a detector on one image.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from demur.reading.cost import Cost
from demur.reading.formats.detections import BoxFormat
from demur.reading.wire.fields import Schema, at_path
from demur.scoring.kinds.detections.images import Image, MinScore, check_is_of_image, number_labels
from demur.scoring.kinds.detections.request import EXAMPLE_PASSES
from demur_core.detections import mutation
from demur_core.errors import InputError, TooLargeError

MAX_COMPARISONS = 20_000_000  # the original's boxes in a pass, summed over every pass of every mutant


class MutationRequest(Schema):
    """The original model's passes over the test images, and each mutant's over the same ones."""

    example: ClassVar = {
        "original": [{"passes": EXAMPLE_PASSES[:1]}],
        "mutants": {"dropout 0.3": [{"passes": EXAMPLE_PASSES * 3}]},
    }

    original: list[Image] = Field(min_length=1, fail_fast=True)
    mutants: dict[str, Annotated[list[Image], Field(fail_fast=True)]] = Field(min_length=1, fail_fast=True)
    box_format: BoxFormat = "xyxy"
    min_score: MinScore = 0.01

    def cost(self) -> Cost:
        """Estimate the seconds that the work will take."""
        seconds = 0.0
        for images in self.mutants.values():
            for original, mutant in zip(self.original, images, strict=False):
                passes = [*original.passes, *mutant.passes]
                most_boxes = max(len(one_pass.labels) for one_pass in passes)
                per_pass = 2e-4 + 1e-5 * most_boxes + 3e-8 * len(passes) * most_boxes**2
                seconds += 2e-3 + len(passes) * per_pass
        return Cost(seconds)


class ImageComparison(BaseModel):
    kill: dict[str, dict[str, float]] = Field(description="For miss, ghost and either: the kill test.")
    object_score: dict[str, dict[str, float | None]]
    match: dict[str, float | None]
    miss: dict[str, float | None]
    ghost: dict[str, float | None]


class MutantResult(BaseModel):
    killed: dict[str, bool]
    images: list[ImageComparison]


class MutationResult(BaseModel):
    image_score: dict[str, float] = Field(description="The share of mutants killed.")
    mutants: dict[str, MutantResult]


def compare_images(
    original: Image,
    mutant: Image,
    box_format: BoxFormat,
    min_score: float,
    paths: Sequence[Sequence[str | int]] = ((), ()),
) -> dict[str, Any]:
    """Compare the original's passes over one image with a mutant's. Return the fields of ImageComparison.

    `paths` say where each of the two lies in the request, for naming a fault.
    """
    original_path, mutant_path = paths
    numbers = number_labels(original.labels | mutant.labels)
    with at_path(*original_path):
        before = original.detections(numbers, box_format, min_score)
    with at_path(*mutant_path):
        check_is_of_image(mutant.passes, original.image_id)
        original_types = set(map(type, original.labels))
        mutant_types = set(map(type, mutant.labels))
        if original_types and mutant_types and original_types.isdisjoint(mutant_types):
            raise InputError((), "must name classes as the original does: both by number, or both by text")
        if len((original.vector_widths | mutant.vector_widths) - {0}) > 1:
            raise InputError((), "must have class vectors as long as the original's")
        return mutation.compare(before, mutant.detections(numbers, box_format, min_score))


def image_score(kills: Sequence[Mapping[str, bool]]) -> dict[str, float]:
    """Return the share of the mutants that each sort of fault killed, given each mutant's kills."""
    return {fault: sum(killed[fault] for killed in kills) / len(kills) for fault in mutation.FAULTS}


def analyse(request: MutationRequest) -> dict[str, Any]:
    """Compare each mutant with the original on every image. Return the fields of MutationResult."""
    _check_size(request)
    mutants: dict[str, dict[str, Any]] = {}
    for name, images in request.mutants.items():
        if len(images) != len(request.original):
            raise InputError(("mutants", name), f"must have the original's {len(request.original)} images")
        compared = []
        for place, (original, mutant) in enumerate(zip(request.original, images, strict=True)):
            paths = (("original", place), ("mutants", name, place))
            compared.append(compare_images(original, mutant, request.box_format, request.min_score, paths))
        mutants[name] = {"killed": mutation.killed(compared), "images": compared}
    kills = [result["killed"] for result in mutants.values()]
    return {"image_score": image_score(kills), "mutants": mutants}


def _check_size(request: MutationRequest) -> None:
    """Refuse too much work. The original is sent once, but is gone through for every mutant's every pass."""
    boxes_per_pass = [fmean(len(one_pass.labels) for one_pass in image.passes) for image in request.original]
    n_comparisons = 0.0
    for images in request.mutants.values():
        for n_boxes, image in zip(boxes_per_pass, images, strict=False):
            n_comparisons += n_boxes * len(image.passes)
    if n_comparisons > MAX_COMPARISONS:
        raise TooLargeError(("mutants",), f"need over {MAX_COMPARISONS} boxes compared; send fewer at a time")
