"""Scores a segmentation: each pixel's class and doubt, and each image's scores.

The work is done by `pixels.kernels` on the CPU, or by `gpu.pixels` for a CUDA tensor. This module chooses
between them, names the fault in an image that they flag, and turns their sums into rounded scores.

Outputs are `[S,B,C,H,W]`: S *passes*, or runs of the model, over B images with C classes. A pixel's *doubt*
is 1 less its top probability. An image's `dice_doubt` is 1 less the soft Dice between its prediction and its
probabilities.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from demur_core import checks
from demur_core.arrays import Array, Floats, Integers, host
from demur_core.errors import InputError
from demur_core.loop_inputs import for_loops
from demur_core.pixels import kernels, tiles
from demur_core.pixels.outputs import PixelOutputs, PixelScores, score_names
from demur_core.rounding import rounded
from demur_core.row_scores import Unit

_CHECKED_AT_ONCE = 1 << 18  # numbers
_ROUNDING_STEPS = 4  # by which two ways to the same entropy may differ


def score_pixels(outputs: PixelOutputs, positive: Sequence[int], unit: Unit) -> PixelScores:
    """Score each image by itself. `positive` lists the classes whose probability is wanted."""
    classes = sorted(set(positive))
    if not all(0 <= label < outputs.n_classes for label in positive):
        raise InputError(("positive",), f"must name classes from 0 to {outputs.n_classes - 1}")
    maps: Sequence[Array]
    if isinstance(outputs.values, np.ndarray):
        maps, table = _score_on_host(outputs, np.array(classes, np.int64))
    else:
        from demur_core.gpu.pixels import score_on_device

        maps, table = score_on_device(outputs.values, outputs.are_probs, classes)
    dice_doubt, entropy, mean_doubt, expected_entropy, is_plainly_valid = table.T
    # The kernels' own check is quick and cautious, so an image that they flag may still pass the exact one.
    for image in np.flatnonzero(is_plainly_valid == 0):
        _check_image(outputs, int(image))

    precision = np.finfo(np.float64 if outputs.values.itemsize == 8 else np.float32).eps
    mutual_information = entropy - expected_entropy
    mutual_information[mutual_information <= _ROUNDING_STEPS * precision * entropy] = 0
    per_nat = 1 / math.log(2) if unit == "bits" else 1.0
    scores = rounded(np.array([dice_doubt, entropy * per_nat, mean_doubt, mutual_information * per_nat]))
    # One pass has no mutual information, so there is then no name for the last row.
    named = dict(zip(score_names(len(outputs.values)), scores, strict=False))
    prediction, doubt, positive_prob = maps
    return PixelScores(prediction, doubt, positive_prob if classes else None, named)


def mean_probs(outputs: PixelOutputs) -> Floats:
    """Return every class's probability, `[B,C,H,W]`, averaged over the passes."""
    return np.stack([_probs_of(outputs, image).mean(0) for image in range(outputs.values.shape[1])])


def _score_on_host(outputs: PixelOutputs, positive: Integers) -> tuple[Sequence[Array], Floats]:
    """Return each pixel's class, doubt and positive probability, and the table of `kernels.score_images`."""
    values = outputs.values
    _, n_images, _, height, width = values.shape
    prediction = np.empty((n_images, height, width), np.int64)
    doubt = np.empty(prediction.shape, np.float32)
    positive_prob = np.empty((n_images, height if len(positive) else 0, width), np.float32)
    maps = (prediction, doubt, positive_prob)
    table = np.empty((n_images, 5))

    def score(part: NDArray[Any], images: slice) -> None:
        """Fill in the maps and the table for those images, whose outputs are `part`."""
        source = tiles.StridedOutputs.of(part)
        # The kernel works on a run of pixels at a time, a tile, and keeps its results for them in `notes`.
        n_tiles = min(len(part), 2)  # a second one holds the mean of the passes
        work_tiles = source.make_tiles(n_tiles, outputs.n_classes)
        (notes,) = source.make_tiles(1, kernels.N_NOTES)
        class_sums = np.zeros((outputs.n_classes, 3))
        scratch = (work_tiles, notes, class_sums)
        flat_maps = tuple(pixel_map[images].reshape(part.shape[1], -1) for pixel_map in maps)
        source_fields = source[:]  # a loop takes only plain tuples
        kernels.score_images(source_fields, outputs.are_probs, positive, scratch, flat_maps, table[images])

    if tiles.is_readable(values):
        score(values, slice(None))
    else:  # they must be copied for the kernel, and one image at a time takes little memory
        for image in range(n_images):
            alone = slice(image, image + 1)
            score(for_loops(values[:, alone]), alone)
    return maps, table


def _check_image(outputs: PixelOutputs, image: int) -> None:
    """Refuse an image that has a fault, and name its place. A few rows are looked at at a time."""
    n_passes, _, n_channels, height, width = outputs.values.shape
    n_rows = max(_CHECKED_AT_ONCE // (n_passes * n_channels * width), 1)
    for first_row in range(0, height, n_rows):
        _probs_of(outputs, image, slice(first_row, first_row + n_rows))


def _probs_of(outputs: PixelOutputs, image: int, rows: slice = slice(0, None)) -> Floats:
    """Return one image's probabilities, `[S,C,H,W]`, or refuse outputs that have none."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = host(outputs.values[:, image, :, rows]).astype(np.float64)
        if outputs.is_sigmoid:
            second = values if outputs.are_probs else special.expit(values)  # the second class's probability
            probs = np.concatenate([1 - second, second], axis=1)
        else:
            probs = values if outputs.are_probs else special.softmax(values, axis=1)
        sums = probs.sum(1, keepdims=True)
        sums_to_one = np.abs(sums[:, 0] - 1) <= checks.PROBABILITY_SUM_TOLERANCE + 1e-7
        usable = sums_to_one & (probs.min(1) >= 0)
    if not usable.all():
        _, row, column = checks.first_index(~usable)
        place = f"image {image}, row {rows.start + row}, column {column}"
        raise InputError((outputs.field,), f"{_fault(outputs)} in {place}")
    return np.asarray(probs / sums)


def _fault(outputs: PixelOutputs) -> str:
    """Say what is wrong with outputs of this sort, if they give no probabilities."""
    if not outputs.are_probs:
        return "has NaN, null or infinity"
    if outputs.is_sigmoid:
        return "must lie from 0 to 1, and does not"
    return "must be probabilities that sum to 1 over the second axis of [B,C,H,W], and is not"
