"""Uncertainty of a classifier, from one pass or from several (MC dropout, an ensemble)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from demur_core import checks
from demur_core.arrays import (
    Array,
    ScoreTable,
    beside,
    doubles,
    in_blocks,
    is_tensor,
    mean_in_order,
    namespace,
    sum_in_order,
    to_device,
    variance_in_order,
    where_it_lies,
)
from demur_core.distributions import mutual_information, score_and_normalise
from demur_core.errors import InputError
from demur_core.row_scores import ENERGY, PEAK, SCORES, Unit

OF_PASSES = ("expected_entropy", "mutual_information", "variation_ratio")


class Classification(NamedTuple):
    prediction: Array  # [B]
    probs: Array  # [B, C], the mean over passes
    probs_var: Array | None  # [B, C], dividing by S; None for one pass
    scores: ScoreTable  # each [B]


def passes_rows_classes(outputs: Array, name: str) -> tuple[int, int, int]:
    """The (S, B, C) that a `[C]`, `[B, C]` or `[S, B, C]` array stands for."""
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
    return _like(logits, _score(where_it_lies(logits), "logits", unit))


def score_probs(probs: Array, unit: Unit = "bits") -> Classification:
    """`score_logits` for probabilities of the same shapes. Rows that sum to 1 within 0.02 are renormalised.

    >>> score_probs(np.array([[[1.0, 0.0]], [[0.0, 1.0]]])).scores["mutual_information"]
    array([1.])
    """
    return _like(probs, _score(where_it_lies(probs), "probs", unit))


def _like(given: Array, result: Classification) -> Classification:
    if isinstance(given, np.ndarray) or not is_tensor(given):
        return result
    top, probs, variance, table = (
        None if each is None else to_device(each, given.device) for each in (*result[:3], result.scores.table)
    )
    return Classification(top, probs, variance, ScoreTable(result.scores.names, table))


def _score(outputs: Array, name: str, unit: Unit) -> Classification:
    shape, are_probs = passes_rows_classes(outputs, name), name == "probs"
    names, variance = [*SCORES], None
    if shape[0] == 1:
        (table, top), probs = score_and_normalise(outputs.reshape(shape[1:]), are_probs, unit)
        table, peaks = table[: ENERGY if are_probs else PEAK], table[PEAK]
    else:
        combine = partial(_combine_passes, are_probs=are_probs, unit=unit)
        with np.errstate(all="ignore"):  # a faulty row is named below
            columns, top, probs, variance, peaks = in_blocks(combine, outputs, axis=1)
        table, peaks = columns.T, peaks.T
        names += OF_PASSES
    if are_probs:
        checks.refuse_unusable_probabilities(outputs, peaks, name)
    else:
        checks.refuse_unusable_logits(outputs, peaks, name)
        names.append("energy")
    return Classification(top, probs, variance, ScoreTable(names, table))


def _combine_passes(passes: Array, are_probs: bool, unit: Unit) -> tuple[Array, ...]:
    """Each result has a row per item."""
    (n_passes, n_rows, n_classes), xp = passes.shape, namespace(passes)
    each, probs = score_and_normalise(passes.reshape(-1, n_classes), are_probs, unit)
    per_pass, probs = each.table.reshape(-1, n_passes, n_rows), probs.reshape(passes.shape)
    overall, mean = score_and_normalise(sum_in_order(probs), True, unit)
    expected_entropy = mean_in_order(per_pass[0])
    cells = each.top.reshape(n_passes, n_rows) + beside(n_classes * np.arange(n_rows), passes)
    votes = xp.bincount(cells.ravel(), minlength=n_rows * n_classes).reshape(n_rows, n_classes)
    scores = [
        *overall.table[:ENERGY],
        expected_entropy,
        mutual_information(overall.table[0], expected_entropy),
        doubles(n_passes - xp.amax(votes, -1)) / n_passes,
    ]
    if not are_probs:
        scores.append(sum_in_order(per_pass[ENERGY] / n_passes))
    return xp.stack(scores, 1), overall.top, mean, variance_in_order(probs), per_pass[PEAK].T
