"""Turns labelled images into counts on a fixed grid of thresholds, which is all that calibrating needs.

A threshold picks a *mask* of pixels: those whose doubt is at most that or, for recall, whose probability of
being positive is at least that. A pixel's *chance* is whichever of the two numbers applies. The counts are a
histogram of the chances, so their size does not grow with the image.

A pixel's *doubt* is 1 less its top probability. The *positive* classes are those that a caller wants found.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from demur_core.arrays import Array, Flags, Floats, Integers, host
from demur_core.checks import describe_shape
from demur_core.compiled import compiled, inlined
from demur_core.errors import InputError
from demur_core.pixels.outputs import PixelScores

# The thresholds, evenly spaced in logit. Each is exact in float32, as the pixels' chances are.
# Stored gates' thresholds lie on this grid.
GRID: Floats = np.unique(
    np.concatenate([[0, 1], special.expit(np.linspace(-16, 16, 1025))]).astype(np.float32)
).astype(np.float64)

_BUCKET_BITS = 16  # of a float32, left out of its bucket's number
_HALF_BUCKET = int(np.float32(0.5).view(np.int32)) >> _BUCKET_BITS


@inlined
def _bucket_of(chance: np.float32) -> int:
    """Number a chance by the leading bits of its distance from 0 or 1. No two of the grid share a bucket."""
    distance = np.float32(min(chance, np.float32(1) - chance))
    leading_bits = np.int64(np.float32(abs(distance)).view(np.int32) >> _BUCKET_BITS)
    return int(leading_bits if chance <= 0.5 else 2 * _HALF_BUCKET + 1 - leading_bits)


# `_N_BELOW` counts, for each bucket, the thresholds in lower ones. That and one comparison replace a search.
_GRID_BUCKETS = [_bucket_of(threshold) for threshold in GRID.astype(np.float32)]
_N_BELOW = np.searchsorted(_GRID_BUCKETS, np.arange(2 * _HALF_BUCKET + 2)).astype(np.uint16)


class PixelCounts(NamedTuple):
    """Counts, for each image and threshold, the labelled pixels that it is the first to put in the mask.

    The counts are `[B,K]`. The thresholds run from the smallest mask to the largest.
    """

    thresholds: Floats  # [K]: the most doubt or, for positive classes, their least probability
    pixels: Integers
    marked: Integers  # those of them that are wrong or, for positive classes, truly positive

    def take(self, images: Integers) -> "PixelCounts":
        """Return the counts of those images."""
        return PixelCounts(self.thresholds, self.pixels[images], self.marked[images])


class LabelComparison(NamedTuple):
    """Holds what the labels say of each image: its counts, and its Dice coefficient."""

    counts: PixelCounts
    dice: Floats  # averaged over the classes in its prediction or its label; NaN if no pixel is labelled


def compare(
    scored: PixelScores, labels: NDArray[Any], n_classes: int, ignore_label: int, positive: list[int]
) -> LabelComparison:
    """Compare predictions with `[B,H,W]` labels, one image at a time, and refuse a label that is no class.

    Pixels labelled `ignore_label` are not counted. The counts are for recall if `positive` classes were
    scored.
    """
    if labels.shape != tuple(scored.prediction.shape):
        wanted = list(scored.prediction.shape)
        raise InputError(("labels",), f"must have shape {wanted}, not {describe_shape(labels.shape)}")
    is_recall = scored.positive_prob is not None
    chances = scored.doubt if scored.positive_prob is None else scored.positive_prob
    is_positive = np.isin(np.arange(n_classes), positive)
    label_type = np.uint8 if np.can_cast(labels.dtype, np.uint8) else np.int64
    tallies = np.zeros((len(labels), len(GRID), 2), np.int64)
    dice = np.empty(len(labels))
    for image, image_labels in enumerate(labels):
        true = _flat(_whole_numbers(image_labels), label_type)
        predicted = _flat(scored.prediction[image], np.int64)
        image_chances = _flat(chances[image], np.float32)
        dice[image], faulty_pixel = _count(
            true, predicted, image_chances, ignore_label, is_recall, is_positive, tallies[image]
        )
        if faulty_pixel >= 0:
            raise InputError(
                ("labels", image),
                f"has {float(image_labels.flat[faulty_pixel]):g}, which is no class from 0 to "
                f"{n_classes - 1}, nor the ignore_label, {ignore_label}",
            )
    thresholds = GRID[::-1] if is_recall else GRID
    counts = PixelCounts(thresholds, pixels=tallies.sum(2), marked=tallies[..., 1].copy())
    return LabelComparison(counts, dice)


def _whole_numbers(labels: NDArray[Any]) -> NDArray[Any]:
    """Return labels as integers. One that is no whole number becomes the least, which is no class."""
    if np.can_cast(labels.dtype, np.int64):
        return labels
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
        whole[whole != labels] = np.iinfo(np.int64).min
    return whole


def _flat(image: Array, dtype: type) -> NDArray[Any]:
    """Return an image as the loop takes it, copying only if that is needed."""
    flat: NDArray[Any] = np.ascontiguousarray(host(image), dtype).reshape(-1)
    flat.flags.writeable = False  # else numba would compile once more for an array that can be written
    return flat


@inlined
def _place_of(chance: np.float32, is_recall: bool) -> int:
    """Find the first of `PixelCounts.thresholds` whose mask holds a pixel."""
    chance = max(np.float32(0), min(np.float32(1), chance))  # nothing below checks its bounds
    n_below = _N_BELOW[np.uintp(_bucket_of(chance))]
    if is_recall:
        return len(GRID) - int(n_below) - int(GRID[n_below] <= chance)
    return int(n_below) + int(GRID[n_below] < chance)


@compiled()
def _count(
    labels: NDArray[Any],
    prediction: Integers,
    chances: NDArray[np.float32],
    ignore_label: int,
    is_recall: bool,
    is_positive: Flags,
    tallies: Integers,
) -> tuple[float, int]:
    """Add an image's unmarked and marked pixels to `[K, 2]` tallies.

    Return its Dice, and the place of its first label that is no class, or else -1.
    """
    n_classes = len(is_positive)
    n_predicted = np.zeros(n_classes, np.int64)
    n_right_and_wrong = np.zeros((n_classes, 2), np.int64)
    for pixel in range(len(labels)):
        if labels[pixel] == ignore_label:
            continue
        if not 0 <= labels[pixel] < n_classes:
            return np.nan, pixel
        true = np.uintp(labels[pixel])  # an unsigned index needs no check of its sign
        predicted = np.uintp(prediction[pixel])
        is_wrong = predicted != true
        is_marked = is_positive[true] if is_recall else is_wrong
        tallies[np.uintp(_place_of(chances[pixel], is_recall)), np.uintp(is_marked)] += 1
        n_predicted[predicted] += 1
        n_right_and_wrong[true, np.uintp(is_wrong)] += 1

    dice_sum = 0.0
    n_present = 0
    for label in range(n_classes):
        n_right = n_right_and_wrong[label, 0]
        n_wrong = n_right_and_wrong[label, 1]
        size = n_predicted[label] + n_right + n_wrong
        if size > 0:
            dice_sum += 2 * n_right / size
            n_present += 1
    return dice_sum / n_present if n_present else np.nan, -1
