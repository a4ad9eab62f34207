"""Scoring a segmentation: each pixel's class and doubt, and each image's scores."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from demur_core import checks
from demur_core.arrays import Floats, Integers, beside, host
from demur_core.errors import InputError
from demur_core.pixels.outputs import PixelOutputs, PixelScores, score_names
from demur_core.rounding import rounded
from demur_core.row_scores import Unit


def score_pixels(outputs: PixelOutputs, positive: Sequence[int], unit: Unit) -> PixelScores:
    """Score each image by itself. `positive` lists the classes whose probability is wanted."""
    n_passes, n_images, _, *size = outputs.values.shape
    prediction = np.empty((n_images, *size), np.int64)
    doubt, positive_prob = np.empty((2, n_images, *size), np.float32)
    table = np.empty((4, n_images))
    per_nat = 1 / math.log(2) if unit == "bits" else 1.0
    for image in range(n_images):
        probs = _probs_of(outputs, image)
        mean = probs.mean(0)
        top = mean.max(0)
        prediction[image], doubt[image] = mean.argmax(0), 1 - top
        positive_prob[image] = mean[list(positive)].sum(0)
        entropy = special.entr(mean).sum(0).mean() * per_nat
        information = max(entropy - special.entr(probs).sum(1).mean() * per_nat, 0)
        table[:, image] = _dice_doubt(mean, prediction[image]), entropy, 1 - top.mean(), information
    maps = [beside(each, outputs.values) for each in (prediction, doubt, positive_prob)]
    scores = dict(zip(score_names(n_passes), rounded(table), strict=False))
    return PixelScores(maps[0], maps[1], maps[2] if positive else None, scores)


def mean_probs(outputs: PixelOutputs) -> Floats:
    """Give every class's probability, `[B,C,H,W]`, averaged over the passes."""
    return np.stack([_probs_of(outputs, image).mean(0) for image in range(outputs.values.shape[1])])


def _probs_of(outputs: PixelOutputs, image: int) -> Floats:
    """Give one image's probabilities, `[S,C,H,W]`, or refuse outputs that have none."""
    values = host(outputs.values[:, image]).astype(np.float64)
    with np.errstate(invalid="ignore"):
        if outputs.is_sigmoid:
            second = values if outputs.are_probs else special.expit(values)
            probs = np.concatenate([1 - second, second], axis=1)
        else:
            probs = values if outputs.are_probs else special.softmax(values, axis=1)
        sums = probs.sum(1, keepdims=True)
        usable = (np.abs(sums[:, 0] - 1) <= checks.PROBABILITY_SUM_TOLERANCE + 1e-7) & (probs.min(1) >= 0)
    if not usable.all():
        _, row, column = checks.first_index(~usable)
        raise InputError((outputs.field,), f"{_fault(outputs)} in image {image}, row {row}, column {column}")
    return np.asarray(probs / sums)


def _fault(outputs: PixelOutputs) -> str:
    if not outputs.are_probs:
        return "has NaN, null or infinity"
    if outputs.is_sigmoid:
        return "must lie from 0 to 1, and does not"
    return "must be probabilities that sum to 1 over the second axis of [B,C,H,W], and is not"


def _dice_doubt(probs: Floats, prediction: Integers) -> float:
    """Give 1 less the Dice that the probabilities expect, averaged over the predicted classes."""
    classes = prediction.ravel()
    sizes = np.bincount(classes, minlength=len(probs))
    overlaps = np.bincount(classes, probs.max(0).ravel(), len(probs))
    is_predicted = sizes > 0
    dice = 2 * overlaps[is_predicted] / (sizes + probs.sum((1, 2)))[is_predicted]
    return float(1 - dice.mean())
