"""Tests whether an image notices a mutated detector (Lu et al., arXiv 2602.20334).

Each pass of the *mutant* is a repetition, and is compared with the original detector's. An original detection
that it lacks is a *miss*, and one that only it has is a *ghost*. An image *kills* the mutant if such faults
come significantly more often than by chance.

A *pass* is one run of a detector over the image. An *object* is one thing as the passes found it, and those
detections are its *members*. `object_of` numbers each detection's object. A score that is undefined is NaN.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from demur_core.arrays import Floats, Integers
from demur_core.detections.grouping import by_matching
from demur_core.detections.image import Detections
from demur_core.detections.objects import summarize
from demur_core.detections.overlap import assign, overlapping
from demur_core.errors import InputError

FAULTS = ("miss", "ghost", "either")
# The paper's name for each measure of an object's uncertainty, and ours.
MEASURES = {
    "vr": "variation_ratio",
    "ie": "entropy",
    "mi": "mutual_information",
    "var": "box_variance",
    "ps": "surface",
}
_CHANCE = 0.01  # that a repetition has a fault though the mutation did nothing
_SIGNIFICANCE = 0.05
_MATCHING_IOU = 0.5  # a match must overlap by more


def kill_test(count: int, repetitions: int) -> dict[str, float]:
    """Test whether a fault in `count` of the repetitions is more than chance, by the exact binomial test.

    Return the count, its p-value, the effect's size as Cohen's h, and the test's power at the observed share.
    """
    share = count / repetitions
    tails = special.bdtrc(np.arange(repetitions + 1) - 1, repetitions, _CHANCE)  # of so many faults or more
    critical = int(np.argmax(tails <= _SIGNIFICANCE))  # the fewest faults that are significant
    return {
        "count": count,
        "p_value": float(tails[count]),
        "cohens_h": 2 * (math.asin(math.sqrt(share)) - math.asin(math.sqrt(_CHANCE))),
        "power": float(special.bdtrc(critical - 1, repetitions, share)),
    }


def killed(images: Sequence[dict[str, Any]]) -> dict[str, bool]:
    """Say, for each sort of fault, whether any one of the compared images kills the mutant.

    Bonferroni's correction is applied. Without it, enough images would kill any mutant.
    """
    level = _SIGNIFICANCE / len(images)
    return {fault: any(image["kill"][fault]["p_value"] <= level for image in images) for fault in FAULTS}


def compare(original: Detections, mutant: Detections) -> dict[str, Any]:
    """Compare the two detectors on one image, and return its kill tests and its scores.

    Both must come from `Detections.ordered`, with their labels numbered alike. An original with one pass
    serves for every repetition.

    `kill` and `object_score` have, for each sort of fault, its test and its share of the detections. `match`,
    `miss` and `ghost` have the mean scores of the objects of that sort.
    """
    repetitions = mutant.n_passes
    if original.n_passes not in (1, repetitions):
        raise InputError(
            (), f"has {repetitions} passes and the original {original.n_passes}; give as many, or one"
        )
    object_of = by_matching(original)
    original_passes = original.pass_rows() * (repetitions // original.n_passes)

    # For each of the mutant's detections: the original object that it matches, or -1, and their IoU.
    matched_object = np.full(len(mutant.boxes), -1)
    ious = np.zeros(len(mutant.boxes))
    n_sightings = np.zeros(object_of.max(initial=-1) + 1)  # the repetitions in which each original object is
    matches, misses, ghosts = np.zeros((3, repetitions))
    for repetition, (before, after) in enumerate(zip(original_passes, mutant.pass_rows(), strict=True)):
        rows, columns, overlaps = overlapping(original.boxes[before], mutant.boxes[after], _MATCHING_IOU)
        have_one_label = original.labels[before][rows] == mutant.labels[after][columns]
        allowed = (overlaps > _MATCHING_IOU) & have_one_label
        rows, columns, overlaps = assign(rows[allowed], columns[allowed], overlaps[allowed])
        matched_object[after][columns] = object_of[before][rows]
        ious[after][columns] = overlaps
        n_sightings[object_of[before]] += 1
        matches[repetition] = len(rows)
        misses[repetition] = (before.stop - before.start) - len(rows)
        ghosts[repetition] = (after.stop - after.start) - len(rows)

    everything = matches + misses + ghosts
    faults = {"miss": misses, "ghost": ghosts, "either": misses + ghosts}
    totals = {"miss": matches + misses, "ghost": everything, "either": everything}
    original_measures = _squashed(original, object_of)
    return {
        "kill": {fault: kill_test(int(np.count_nonzero(faults[fault])), repetitions) for fault in FAULTS},
        "object_score": {fault: _mean_and_std(faults[fault], totals[fault]) for fault in FAULTS},
        "match": _means(_match_scores(original_measures, mutant, matched_object, ious)),
        "miss": _means(_miss_scores(original_measures, n_sightings, matched_object, repetitions)),
        "ghost": _means(_ghost_scores(mutant, matched_object)),
    }


def _mean_and_std(faults: Floats, totals: Floats) -> dict[str, float]:
    """Summarise the share of detections that are faults, over the repetitions that have any detection."""
    shares = faults[totals > 0] / totals[totals > 0]
    if len(shares) == 0:
        return {"mean": math.nan, "std": math.nan}
    return {"mean": float(shares.mean()), "std": float(shares.std())}


def _match_scores(
    original: dict[str, Floats], mutant: Detections, matched_object: Integers, ious: Floats
) -> dict[str, Floats]:
    """Score each original object that the mutant finds by how far its measures moved from `original`.

    In the repetitions in which the mutant lacks the object, a measure counts as 1, the least sure.
    """
    rows = np.flatnonzero(matched_object >= 0)
    objects, object_of, n_matches = np.unique(matched_object[rows], return_inverse=True, return_counts=True)
    mutated = _squashed(mutant.take(rows), object_of)
    rate = n_matches / mutant.n_passes
    scores = {name: np.abs(original[name][objects] - (rate * mutated[name] + 1 - rate)) for name in MEASURES}
    mean_iou = np.bincount(object_of, ious[rows]) / n_matches
    return scores | {"iou": 1 - mean_iou, "rate": rate}


def _miss_scores(
    original: dict[str, Floats], n_sightings: Floats, matched_object: Integers, repetitions: int
) -> dict[str, Floats]:
    """Score each original object that the mutant misses by how often it does, and the original's sureness."""
    n_matches = np.bincount(matched_object[matched_object >= 0], minlength=len(n_sightings))
    rate = (n_sightings - n_matches) / repetitions
    is_missed = rate > 0
    scores = {name: (rate * (1 - original[name]))[is_missed] for name in MEASURES}
    return scores | {"rate": rate[is_missed]}


def _ghost_scores(mutant: Detections, matched_object: Integers) -> dict[str, Floats]:
    """Score each object that only the mutant finds by how often it does, and how sure it is."""
    ghosts = mutant.take(np.flatnonzero(matched_object < 0))
    object_of = by_matching(ghosts)
    rate = np.bincount(object_of) / mutant.n_passes
    scores = {name: rate * (1 - values) for name, values in _squashed(ghosts, object_of).items()}
    return scores | {"rate": rate}


def _squashed(detections: Detections, object_of: Integers) -> dict[str, Floats]:
    """Return each object's measures u as u / (1 + u), which lies from 0 to 1. Entropies are in bits.

    A measure is 0 for an object with too few members, and an entropy is NaN without class probabilities.
    """
    scores = summarize(detections, object_of).scores
    values = {name: np.nan_to_num(scores[score]) for name, score in MEASURES.items()}
    for name in ("ie", "mi"):
        values[name] = np.where(np.isnan(scores["entropy"]), np.nan, values[name] / math.log(2))
    return {name: u / (1 + u) for name, u in values.items()}


def _means(scores: dict[str, Floats]) -> dict[str, float]:
    """Average each score over the objects, giving NaN where there are none."""
    return {name: float(values.mean()) if len(values) else math.nan for name, values in scores.items()}
