"""The `pixels` kind: a segmentation network's outputs.

An item is an image, whose scores sum up its pixels. The maps of those pixels go with the measurement, for the
gates that answer or flag single pixels. The maths is in `demur_core.pixels`.

Outputs are `[S,B,C,H,W]`: S *passes*, or runs of the model, over B images with C classes. A *trait* is
something about a request that must match its calibration, such as the number of classes. An audit keeps no
pixels, only an image's scores and its *particulars*: the two flags from which `restore` rebuilds its warnings
and traits. `ScoreRequest` explains each class variable, and the order in which the methods are called.
"""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from demur.reading.cost import Cost
from demur.reading.wire.fields import DeviceTensor, at_path, one_of
from demur.reading.wire.tensors import decode_tensor
from demur.scoring.items.pixel_maps import PixelMaps
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import ClassView
from demur.scoring.kinds import probabilities
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.labels import ClassNames, Positive, check_class_count, positive_columns
from demur.scoring.kinds.measurement import GateNeeds, Measurement
from demur.scoring.kinds.passes import identical_passes_warnings, passes_traits
from demur.scoring.runtime import Runtime, device_of
from demur_core.arrays import Array, Flags, Integers, host
from demur_core.errors import InputError
from demur_core.pixels.counts import compare
from demur_core.pixels.outputs import PixelOutputs
from demur_core.pixels.scores import mean_probs, score_pixels

_SAMPLED = 5  # rows and columns of an image, in which to look for outputs that were sent by mistake
_PIXELS_PER_NUMBER = 4  # a class or a flag takes that much less room in a reply than a float
_WHITE = 255
_LIKE_PROBS = "These logits look like probabilities. If they are, send them as pixel_probs."


class PixelsRequest(ScoreRequest):
    """A segmentation network's outputs, from one pass or several. An item is an image."""

    kind_name = "pixels"
    data_fields = ("pixel_logits", "pixel_probs")
    kept_options = ("unit", "classes", "activation", "ignore_label", "positive")
    takes_tolerance = True
    tolerance_note = "An image is off by 1 less its Dice, averaged over the classes in it or its label."
    labels_need_inputs = True
    merges_copies = False
    scores_need = "several passes"
    example: ClassVar = {"pixel_logits": [[[[4.0, 0.5], [2.0, -1.0]], [[0.0, 0.4], [-1.0, 3.0]]]]}

    pixel_logits: DeviceTensor | None = Field(
        default=None, description="`[B,C,H,W]`, or `[S,B,C,H,W]` with passes; -inf masks a class."
    )
    pixel_probs: DeviceTensor | None = Field(
        default=None, description="The same shapes; each pixel's sum to 1 within 0.02."
    )
    classes: Annotated[ClassNames, Field(description="A name per channel, by which `positive` may go.")] = (
        None
    )
    activation: Literal["softmax", "sigmoid"] = Field(
        default="softmax", description="With `sigmoid`, one channel is two classes."
    )
    ignore_label: int = Field(
        default=255, gt=-(2**31), lt=2**31, description="Pixels with this label count for nothing."
    )
    positive: Positive = Field(default=None, description="A `recall` calibration fills this in.")

    @property
    def _tensor(self) -> Array:
        """The logits or the probabilities, as they were sent."""
        return getattr(self, one_of(self, *self.data_fields))

    def _outputs(self) -> PixelOutputs:
        """Check the tensor's shape, and return it as `[S,B,C,H,W]`."""
        return PixelOutputs.of(self._tensor, self.pixel_probs is not None, self.activation == "sigmoid")

    def _rough_shape(self) -> tuple[int, ...]:
        """Give the last four axes, with 1 for any that is missing. A wrong shape is refused later."""
        return (1, 1, 1, 1, *self._tensor.shape)[-4:]

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report the classes, the passes and which field holds the outputs. Images may be of any size."""
        outputs = self._outputs()
        traits: Traits = {
            "n_classes": outputs.n_classes,
            "n_passes": len(outputs.values),
            "input": outputs.field,
        }
        return traits | super().traits(reads, runtime)

    def reply_numbers(self, fields: frozenset[str]) -> int:
        """Count each image's scores, and the maps of its pixels that `fields` asks for."""
        n_images, n_channels, height, width = self._rough_shape()
        n_flags = ("prediction" in fields) + ("mask" in fields and self.calibration is not None)
        n_floats = int("pixel_uncertainty" in fields)
        if self._shows_probs:
            n_floats += max(n_channels, 2)
        per_pixel = n_flags / _PIXELS_PER_NUMBER + n_floats
        return int(n_images * (self.item_numbers(fields, scores=4) + height * width * per_pixel))

    def extent(self) -> tuple[int, int]:
        """Count what was sent, and the rows that a learned score would read. Both are the images."""
        n_images = self._rough_shape()[0]
        return n_images, n_images

    def measuring_cost(self) -> Cost:
        seconds_per_number = 6e-8 if self._shows_probs else 4e-9
        return Cost(seconds_per_number * math.prod(self._tensor.shape) + 2e-5 * self.extent()[0])

    @property
    def _shows_probs(self) -> bool:
        """Whether `fields` names the probabilities.

        They are as large as the input, so they come only then.
        """
        return self.fields is not None and "probs" in self.fields

    def measure(self, runtime: Runtime) -> Measurement:
        """Score every pixel and every image, and look in a sample of pixels for outputs sent by mistake."""
        outputs = self._outputs()
        check_class_count(self.classes, outputs.n_classes)
        positive = []
        if self.positive is not None:
            view = ClassView.without_probs(np.empty(0, np.int64), outputs.n_classes, self.classes)
            positive = positive_columns(self.positive, view)
        placed = outputs._replace(values=runtime.place(outputs.values))
        scored = score_pixels(placed, positive, self.unit)

        sample = _sample_of(outputs.values)
        identical = _identical_passes(outputs, sample)
        measured = _measured(Items(scored.scores), identical, _like_probs(outputs, sample))
        measured.prediction = scored.prediction
        measured.device = device_of(placed.values)
        measured.pixels = PixelMaps(scored, outputs.n_classes, positive)
        measured.counts = {"n_passes": len(outputs.values), "n_classes": outputs.n_classes}
        return measured

    def measure_for_reply(self, runtime: Runtime, needs: GateNeeds) -> Measurement:
        """Score as `measure` does, and add the mean probabilities if `fields` names them."""
        measured = self.measure(runtime)
        if self._shows_probs:
            measured.moments = {"probs": mean_probs(self._outputs())}
        return measured

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Count the pixels against their labels. With no tolerance, no image is wrong as a whole."""
        maps = measured.pixels
        if maps is None:
            raise InputError(("labels",), "cannot be judged, since the audit keeps no pixels; send correct")
        if tolerance is not None and tolerance >= 1:
            raise InputError(("tolerance",), "must be under 1: it is on 1 less an image's Dice")
        masks = _read_masks(labels, tuple(maps.scored.prediction.shape))
        if maps.n_classes == 2 and "ignore_label" not in self.model_fields_set:
            _refuse_black_and_white(masks, self.ignore_label)
        counts, dice = compare(maps.scored, masks, maps.n_classes, self.ignore_label, maps.positive)
        most_dice_lost = 1 if tolerance is None else tolerance + 1e-12
        return replace(Truth.of(1 - dice <= most_dice_lost), counted=~np.isnan(dice), pixels=counts)

    def mismatch(self, measured: Measurement, labels: Any, truth: Truth) -> str:
        """Advise the user what to look at, when hardly any image is right."""
        return "Check that the masks number the classes as the channels do, or raise tolerance."

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        """Give the outputs' field with only some images in it. `bundles` are their numbers."""
        outputs = self._outputs()
        return {outputs.field: outputs.values[:, bundles]}

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild the measurement from each image's two flags: identical passes, and like probabilities."""
        identical, like_probs = np.array(particulars, np.bool_).T
        has_passes = "mean_mutual_information" in items.scores
        return _measured(items, identical if has_passes else None, like_probs)


def _read_masks(labels: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Read `[B,H,W]` class numbers, which may have an axis for their one channel."""
    with at_path("labels"):
        masks = decode_tensor(labels)
    if masks.ndim == 4 and masks.shape[1] == 1:
        masks = masks[:, 0]
    if masks.shape != shape:
        raise InputError(
            ("labels",),
            f"must be class numbers of the prediction's shape, {list(shape)}, not {list(masks.shape)}. "
            "Outputs have their classes first, as [B,C,H,W]; resize them to their labels",
        )
    return masks.view(np.uint8) if masks.dtype == np.bool_ else masks


def _refuse_black_and_white(masks: NDArray[Any], ignore_label: int) -> None:
    """Refuse binary masks as a PNG holds them, whose whole second class would count for nothing."""
    if ignore_label == _WHITE and masks.max() == _WHITE and not (masks == 1).any():
        raise InputError(
            ("labels",),
            "hold 255 and never 1. If 255 is the second class, send labels == 255. If it marks pixels "
            "without a label, give ignore_label: 255",
        )


def _sample_of(values: Array) -> NDArray[np.float64]:
    """Give a few pixels from all over each image, as `[S,B,C,N]`."""
    row_step, column_step = (math.ceil(size / _SAMPLED) for size in values.shape[3:])
    sample = host(values[..., ::row_step, ::column_step])
    return sample.astype(np.float64).reshape(*sample.shape[:3], -1)


def _identical_passes(outputs: PixelOutputs, sample: NDArray[np.float64]) -> Flags | None:
    """Flag the images whose passes are all the same. Most differ in the sample already."""
    if len(sample) == 1:
        return None
    identical: Flags = (sample[1:] == sample[0]).all(axis=(0, 2, 3))
    for image in np.flatnonzero(identical):
        first, *others = outputs.values[:, image]
        identical[image] = all(bool((other == first).all()) for other in others)
    return identical


def _like_probs(outputs: PixelOutputs, sample: NDArray[np.float64]) -> Flags:
    """Flag the images whose logits look like probabilities."""
    if outputs.are_probs:
        return np.zeros(sample.shape[1], np.bool_)
    return probabilities.flag_images(sample.swapaxes(2, 3), outputs.is_sigmoid)


def _measured(items: Items, identical: Flags | None, like_probs: Flags) -> Measurement:
    """Gather the scores, with the warnings and traits that show outputs sent by mistake.

    `identical` is None for a single pass. The default score is `dice_doubt`: 1 less the Dice that the model's
    own probabilities expect.
    """

    def traits(reads: GateDependencies) -> Traits:
        likeness = probabilities.of_flags(like_probs)
        return passes_traits(identical, reads) | probabilities.traits_of(likeness, "send them as pixel_probs")

    def particulars() -> list[Any]:
        are_identical = np.zeros_like(like_probs) if identical is None else identical
        return list(np.stack([are_identical, like_probs], axis=1).tolist())

    warnings = identical_passes_warnings(identical)
    if like_probs.any():
        warnings.append(_LIKE_PROBS)
    return Measurement(items, "dice_doubt", warnings=warnings, traits=traits, particulars=particulars)
