"""Scores the uncertainty of sigmoid outputs. Each is a classifier with two classes: absent and present.

This is the exact code, which defines the scores. `quick_sigmoids` gets the same ones faster.
"""

from functools import partial

from demur_core import checks
from demur_core.arrays import Array, ScoreTable, doubles, for_computing, host, in_blocks, namespace
from demur_core.classification import OF_PASSES, Classification, score_logits, score_probs
from demur_core.errors import InputError
from demur_core.row_scores import SCORES, Unit

_CONFIDENCES = ("max_prob", "margin")  # the scores in which lower is less sure
_ROUNDING = 1e-3  # by which a stored probability may pass 1


def passes_rows_outputs(outputs: Array, name: str) -> tuple[int, int, int]:
    """Return the (S, B, C) that a `[B]`, `[B, C]` or `[S, B, C]` array stands for, or refuse its shape."""
    if not 1 <= outputs.ndim <= 3 or 0 in outputs.shape:
        raise InputError(
            (name,), f"must be a non-empty [B], [B,C] or [S,B,C], not {checks.describe_shape(outputs.shape)}"
        )
    if outputs.ndim == 1:
        return 1, len(outputs), 1
    passes, rows, width = (1, *outputs.shape)[-3:]
    return passes, rows, width


def score_sigmoids(outputs: Array, are_probs: bool = False, unit: Unit = "bits") -> Classification:
    """Score logits that a sigmoid reads, or the probabilities that it gave.

    Args:
        outputs: `[B]`, `[B, C]` or `[S, B, C]`, for S passes. A CUDA tensor is scored where it lies.
        are_probs: Whether the sigmoid has been applied.
        unit: Of the entropies.

    Returns:
        With one output, what `score_logits` gives for two classes, less the energy. With several, `[B, C]`
        flags for the labels at 0.5 or more, their probabilities, and of each score the worst label's.

    >>> import numpy as np
    >>> found = score_sigmoids(np.array([[0.875, 0.25]]), are_probs=True)
    >>> found.prediction, found.scores["margin"]
    (array([[ True, False]]), array([0.5]))
    """
    outputs = for_computing(outputs)
    name = "probs" if are_probs else "logits"
    shape = passes_rows_outputs(outputs, name)
    check_outputs(outputs, name)
    passes = outputs.reshape(shape)
    if shape[2] == 1:
        return _as_two_classes(passes, are_probs, unit)
    names = [*SCORES]
    if len(passes) > 1:
        names += OF_PASSES
    score_block = partial(_worst_labels, are_probs=are_probs, unit=unit)
    scores_by_item, probs, *variances = in_blocks(score_block, passes, axis=1)
    variance = variances[0] if variances else None
    return Classification(probs >= 0.5, probs, variance, ScoreTable(names, scores_by_item.T))


def check_outputs(outputs: Array, name: str) -> None:
    """Refuse NaN, and probabilities outside 0 to 1."""
    checks.refuse_where(host(outputs != outputs), name, "is NaN or null; send a number")
    if name == "probs":
        checks.refuse_where(
            host((outputs < 0) | (outputs > 1 + _ROUNDING)),
            name,
            "must be from 0 to 1; if these are logits, send them as such",
        )


def _as_two_classes(passes: Array, are_probs: bool, unit: Unit) -> Classification:
    """Score each output of `[S, B, C]` as a classifier with two classes. The result has B x C rows."""
    values = doubles(passes.reshape(len(passes), -1))
    xp = namespace(passes)
    if are_probs:
        return score_probs(xp.stack([(1 - values).clip(min=0), values], -1), unit)
    # The pair (0, z) less its larger member, which also serves an infinite z.
    scored = score_logits(xp.stack([(-values).clip(max=0), values.clip(max=0)], -1), unit)
    without_energy = ScoreTable(scored.scores.names[:-1], scored.scores.table[:-1])
    return scored._replace(scores=without_energy)


def _worst_labels(passes: Array, are_probs: bool, unit: Unit) -> list[Array]:
    """Score each item of `[S, B, C]` by its least sure label.

    Return the `[B, scores]` table, the labels' `[B, C]` probabilities and, with passes, their variances.
    """
    shape = tuple(passes.shape[1:])
    xp = namespace(passes)
    _, probs, variance, scores = _as_two_classes(passes, are_probs, unit)
    worst_scores = []
    for name, of_labels in scores.items():
        least_sure = xp.amin if name in _CONFIDENCES else xp.amax
        worst_scores.append(least_sure(of_labels.reshape(shape), 1))
    results = [xp.stack(worst_scores, 1), probs[:, 1].reshape(shape)]
    if variance is not None:
        results.append(variance[:, 1].reshape(shape))
    return results
