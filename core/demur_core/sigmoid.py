"""Uncertainty of sigmoid outputs. Each is a classifier with two classes: absent and present."""

from functools import partial

from demur_core import checks
from demur_core.arrays import Array, ScoreTable, doubles, host, in_blocks, namespace, where_it_lies
from demur_core.classification import Classification, score_logits, score_probs
from demur_core.errors import InputError
from demur_core.row_scores import Unit

_CONFIDENCES = ("max_prob", "margin")
_ROUNDING = 1e-3  # by which a stored probability may pass 1


def passes_rows_outputs(outputs: Array, name: str) -> tuple[int, int, int]:
    """The (S, B, C) that a `[B]`, `[B, C]` or `[S, B, C]` array stands for."""
    if not 1 <= outputs.ndim <= 3 or 0 in outputs.shape:
        raise InputError(
            (name,), f"must be a non-empty [B], [B,C] or [S,B,C], not {checks.describe_shape(outputs.shape)}"
        )
    passes, rows, width = (1, len(outputs), 1) if outputs.ndim == 1 else (1, *outputs.shape)[-3:]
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
    outputs, name = where_it_lies(outputs), "probs" if are_probs else "logits"
    shape = passes_rows_outputs(outputs, name)
    check_outputs(outputs, name)
    passes = outputs.reshape(shape)
    if shape[2] == 1:
        return _as_two_classes(passes, are_probs, unit)
    names: list[str] = []
    worst = partial(_worst_labels, are_probs=are_probs, unit=unit, names=names)
    columns, probs, *variance = in_blocks(worst, passes, axis=1)
    return Classification(
        probs >= 0.5, probs, variance[0] if variance else None, ScoreTable(names, columns.T)
    )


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
    """A row for each output of each item."""
    values, xp = doubles(passes.reshape(len(passes), -1)), namespace(passes)
    if are_probs:
        return score_probs(xp.stack([(1 - values).clip(min=0), values], -1), unit)
    # The pair (0, z) less its larger member, which also serves an infinite z.
    found = score_logits(xp.stack([(-values).clip(max=0), values.clip(max=0)], -1), unit)
    return found._replace(scores=ScoreTable(found.scores.names[:-1], found.scores.table[:-1]))


def _worst_labels(passes: Array, are_probs: bool, unit: Unit, names: list[str]) -> list[Array]:
    """Each result has a row per item. It fills in the scores' `names`."""
    shape, xp = tuple(passes.shape[1:]), namespace(passes)
    _, probs, variance, scores = _as_two_classes(passes, are_probs, unit)
    names[:] = scores.names
    worst = [(xp.amin if name in _CONFIDENCES else xp.amax)(scores[name].reshape(shape), 1) for name in names]
    return [
        xp.stack(worst, 1),
        *(each[:, 1].reshape(shape) for each in (probs, variance) if each is not None),
    ]
