"""POST /mutation."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from demur.reading.cost import Cost
from demur.reading.formats.detections import BoxFormat
from demur.reading.wire.fields import Schema, at_path
from demur.scoring.kinds.detections.images import Image, MinScore, check_is_of_image, number_labels
from demur.scoring.kinds.detections.request import EXAMPLE_PASSES
from demur_core.detections import mutation
from demur_core.errors import InputError, TooLargeError

MAX_COMPARISONS = 20_000_000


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
        pairs = (
            pair for images in self.mutants.values() for pair in zip(self.original, images, strict=False)
        )
        seconds = 0.0
        for original, mutant in pairs:
            largest = max(len(each.labels) for each in (*original.passes, *mutant.passes))
            passes = len(original.passes) + len(mutant.passes)
            seconds += 2e-3 + passes * (2e-4 + 1e-5 * largest + 3e-8 * passes * largest**2)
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
    """`paths` say where each of the two lies, for naming a fault."""
    numbers = number_labels(original.labels | mutant.labels)
    with at_path(*paths[0]):
        before = original.detections(numbers, box_format, min_score)
    with at_path(*paths[1]):
        check_is_of_image(mutant.passes, original.image_id)
        if (
            original.labels
            and mutant.labels
            and {*map(type, original.labels)}.isdisjoint(map(type, mutant.labels))
        ):
            raise InputError((), "must name classes as the original does: both by number, or both by text")
        if len((original.vector_widths | mutant.vector_widths) - {0}) > 1:
            raise InputError((), "must have class vectors as long as the original's")
        return mutation.compare(before, mutant.detections(numbers, box_format, min_score))


def image_score(kills: Sequence[Mapping[str, bool]]) -> dict[str, float]:
    return {fault: sum(each[fault] for each in kills) / len(kills) for fault in mutation.FAULTS}


def analyse(request: MutationRequest) -> dict[str, Any]:
    # The original is sent once, and gone through for every mutant's every pass.
    sizes = [sum(len(each.labels) for each in image.passes) / len(image.passes) for image in request.original]
    pairs = (pair for images in request.mutants.values() for pair in zip(sizes, images, strict=False))
    if sum(size * len(image.passes) for size, image in pairs) > MAX_COMPARISONS:
        raise TooLargeError(("mutants",), f"need over {MAX_COMPARISONS} boxes compared; send fewer at a time")
    mutants: dict[str, dict[str, Any]] = {}
    for name, images in request.mutants.items():
        if len(images) != len(request.original):
            raise InputError(("mutants", name), f"must have the original's {len(request.original)} images")
        compared = [
            compare_images(
                *pair, request.box_format, request.min_score, (("original", n), ("mutants", name, n))
            )
            for n, pair in enumerate(zip(request.original, images, strict=True))
        ]
        mutants[name] = {"killed": mutation.killed(compared), "images": compared}
    return {"image_score": image_score([each["killed"] for each in mutants.values()]), "mutants": mutants}
