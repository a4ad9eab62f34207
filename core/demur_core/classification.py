"""Scores the uncertainty of a classifier, from one pass or from several (MC dropout, an ensemble).

This is the *exact code*: it defines the scores, and keeps every probability in float64. `quick_scores` gets
the same scores faster, and comes here for the rows that it cannot settle.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from demur_core import checks
from demur_core.arrays import (
    Array,
    ScoreTable,
    doubles,
    for_computing,
    in_blocks,
    is_tensor,
    mean_in_order,
    namespace,
    sum_in_order,
    to_device,
    to_device_of,
    variance_in_order,
)
from demur_core.distributions import mutual_information, score_and_normalise
from demur_core.errors import InputError
from demur_core.row_scores import ENERGY, ENTROPY, PEAK, SCORES, Unit

# The scores that only several passes have.
OF_PASSES = ("expected_entropy", "mutual_information", "variation_ratio")


class Classification(NamedTuple):
    """Holds a classifier's predictions, probabilities and scores."""

    prediction: Array  # [B]
    probs: Array  # [B, C], the mean over passes
    probs_var: Array | None  # [B, C], dividing by S; None for one pass
    scores: ScoreTable  # each [B]


def passes_rows_classes(outputs: Array, name: str) -> tuple[int, int, int]:
    """Return the (S, B, C) that a `[C]`, `[B, C]` or `[S, B, C]` array stands for, or refuse its shape."""
    if not 1 <= outputs.ndim <= 3 or 0 in outputs.shape:
        shape = checks.describe_shape(outputs.shape)
        advice = f"; send a segmentation as pixel_{name}" if outputs.ndim > 3 else ""
        raise InputError((name,), f"must be a non-empty [C], [B,C] or [S,B,C], not {shape}{advice}")
    passes, rows, classes = (1, 1, *outputs.shape)[-3:]
    if classes < 2:
        raise InputError(
            (name,), 'needs at least 2 classes; for one sigmoid output, send activation: "sigmoid"'
        )
    return passes, rows, classes


def score_logits(logits: Array, unit: Unit = "bits") -> Classification:
    """Score a classifier's logits: take each pass's softmax, average them into p, and score p.

    Args:
        logits: `[C]`, `[B, C]` or `[S, B, C]`, for S passes over B items with C classes. Minus infinity
            masks a class. A torch tensor gives tensors on its own device; anything else gives NumPy arrays.
        unit: Of the entropies.

    Returns:
        The top class `[B]`, p `[B, C]`, its variance over the passes, and scores `[B]` by name: `entropy`,
        `max_prob`, `margin`, `gini`, those scaled to [0, 1], and `energy` (Liu et al., 2020). Several passes
        add `expected_entropy`, `mutual_information` and `variation_ratio` (Gal, 2016).

    >>> score_logits(np.array([[0.0, 0.0], [0.0, -np.inf]])).scores["entropy"]
    array([1., 0.])
    """
    return _on_device_of(logits, _score(for_computing(logits), "logits", unit))


def score_probs(probs: Array, unit: Unit = "bits") -> Classification:
    """Score probabilities as `score_logits` does logits. Rows that sum to 1 within 0.02 are renormalised.

    >>> score_probs(np.array([[[1.0, 0.0]], [[0.0, 1.0]]])).scores["mutual_information"]
    array([1.])
    """
    return _on_device_of(probs, _score(for_computing(probs), "probs", unit))


def _on_device_of(outputs: Array, result: Classification) -> Classification:
    """Turn a result into tensors on the outputs' device, if those were a tensor."""
    if isinstance(outputs, np.ndarray) or not is_tensor(outputs):
        return result
    device = outputs.device
    return Classification(
        prediction=to_device(result.prediction, device),
        probs=to_device(result.probs, device),
        probs_var=None if result.probs_var is None else to_device(result.probs_var, device),
        scores=ScoreTable(result.scores.names, to_device(result.scores.table, device)),
    )


def _score(outputs: Array, name: str, unit: Unit) -> Classification:
    """Score outputs whose `name` is "logits" or "probs", and refuse those that have a faulty row."""
    n_passes, n_items, n_classes = passes_rows_classes(outputs, name)
    are_probs = name == "probs"
    names = [*SCORES]
    if n_passes == 1:
        (table, top), probs = score_and_normalise(outputs.reshape(n_items, n_classes), are_probs, unit)
        peaks = table[PEAK]
        variance = None
    else:
        combine = partial(_combine_passes, are_probs=are_probs, unit=unit)
        with np.errstate(all="ignore"):  # a faulty row is named below
            scores_by_item, top, probs, variance, peaks_by_item = in_blocks(combine, outputs, axis=1)
        table = scores_by_item.T
        peaks = peaks_by_item.T
        names += OF_PASSES
    if are_probs:
        checks.refuse_unusable_probabilities(outputs, peaks, name)
    else:
        checks.refuse_unusable_logits(outputs, peaks, name)
        names.append("energy")
    return Classification(top, probs, variance, ScoreTable(names, table[: len(names)]))


def _combine_passes(passes: Array, are_probs: bool, unit: Unit) -> tuple[Array, ...]:
    """Score the mean probabilities of `[S, B, C]` outputs, and how far the passes disagree.

    Return the `[B, scores]` table, the `[B]` top classes, the `[B, C]` mean and variance of the
    probabilities, and each pass's *peak* as `[B, S]`: its largest logit or its probabilities' sum, which
    shows whether it was valid. The items come first, for `in_blocks` to join.
    """
    n_passes, n_items, n_classes = passes.shape
    xp = namespace(passes)
    of_passes, probs = score_and_normalise(passes.reshape(-1, n_classes), are_probs, unit)
    per_pass = of_passes.table.reshape(-1, n_passes, n_items)
    probs = probs.reshape(passes.shape)
    of_mean, mean = score_and_normalise(sum_in_order(probs), True, unit)
    expected_entropy = mean_in_order(per_pass[ENTROPY])

    # Each pass votes for its top class. A cell is one class of one item.
    first_cells = to_device_of(n_classes * np.arange(n_items), passes)
    voted_cells = of_passes.top.reshape(n_passes, n_items) + first_cells
    votes = xp.bincount(voted_cells.ravel(), minlength=n_items * n_classes).reshape(n_items, n_classes)
    variation_ratio = doubles(n_passes - xp.amax(votes, -1)) / n_passes

    information = mutual_information(of_mean.table[ENTROPY], expected_entropy)
    scores = [*of_mean.table[: len(SCORES)], expected_entropy, information, variation_ratio]
    if not are_probs:
        scores.append(sum_in_order(per_pass[ENERGY] / n_passes))
    return xp.stack(scores, 1), of_mean.top, mean, variance_in_order(probs), per_pass[PEAK].T
