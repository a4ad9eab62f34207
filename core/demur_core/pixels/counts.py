"""Labelled images as counts on a fixed grid of thresholds, which is all that calibrating needs of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from demur_core.arrays import Floats, Integers, host
from demur_core.errors import InputError
from demur_core.pixels.outputs import PixelScores

# Even in logit, and exact in float32, in which the maps are compared with it. Stored thresholds lie on it.
GRID: Floats = np.unique(
    np.concatenate([[0, 1], special.expit(np.linspace(-16, 16, 1025))]).astype(np.float32)
).astype(np.float64)


class PixelCounts(NamedTuple):
    """For each image and threshold, `[B,K]`: the labelled pixels that it is the first to put in the mask.

    The thresholds run from the smallest mask to the largest.
    """

    thresholds: Floats  # [K]: the most doubt or, for positive classes, their least probability
    pixels: Integers
    marked: Integers  # those of them that are wrong or, for positive classes, truly positive

    def take(self, images: Integers) -> "PixelCounts":
        return PixelCounts(self.thresholds, self.pixels[images], self.marked[images])


class Comparison(NamedTuple):
    """What labels say of each image."""

    counts: PixelCounts
    dice: Floats  # averaged over the classes in its prediction or its label; NaN if no pixel is labelled


def compare(
    scored: PixelScores, labels: NDArray[Any], n_classes: int, ignore_label: int, positive: list[int]
) -> Comparison:
    """Compare predictions with `[B,H,W]` labels, one image at a time."""
    pixels, marked = np.empty((2, len(labels), len(GRID)), np.int64)
    dice = np.empty(len(labels))
    for image, given in enumerate(labels):
        is_labelled = given != ignore_label
        true = _classes(given, is_labelled, image, n_classes, ignore_label)
        predicted = host(scored.prediction[image])[is_labelled]
        if scored.positive_prob is None:
            places = GRID.searchsorted(host(scored.doubt[image])[is_labelled]).clip(max=len(GRID) - 1)
            is_marked = predicted != true
        else:
            places = len(GRID) - GRID.searchsorted(host(scored.positive_prob[image])[is_labelled], "right")
            is_marked = np.isin(true, positive)
        pixels[image] = np.bincount(places, minlength=len(GRID))
        marked[image] = np.bincount(places[is_marked], minlength=len(GRID))
        dice[image] = _mean_dice(predicted, true, n_classes)
    thresholds = GRID if scored.positive_prob is None else GRID[::-1]
    return Comparison(PixelCounts(thresholds, pixels, marked), dice)


def _classes(
    given: NDArray[Any], is_labelled: Any, image: int, n_classes: int, ignore_label: int
) -> Integers:
    """Give the labelled pixels' classes, or refuse a label that is none."""
    values = given[is_labelled]
    is_class = (values >= 0) & (values < n_classes) & (values % 1 == 0)
    if not is_class.all():
        raise InputError(
            ("labels", image),
            f"has {values[is_class.argmin()]:g}, which is no class from 0 to {n_classes - 1}, nor the "
            f"ignore_label, {ignore_label}",
        )
    return np.asarray(values, np.int64)


def _mean_dice(predicted: Integers, true: Integers, n_classes: int) -> float:
    sizes = np.bincount(predicted, minlength=n_classes) + np.bincount(true, minlength=n_classes)
    overlaps = np.bincount(true[predicted == true], minlength=n_classes)
    is_present = sizes > 0
    return float(np.mean(2 * overlaps[is_present] / sizes[is_present])) if len(true) else np.nan
