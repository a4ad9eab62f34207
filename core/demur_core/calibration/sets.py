"""Prediction sets: every class whose nonconformity is at most a conformal threshold."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from demur_core.arrays import Floats, Integers, in_blocks, rows_by_value
from demur_core.calibration.conformal import items_needed, too_many_unscorable
from demur_core.calibration.risk import threshold_by_draw
from demur_core.compiled import compiled
from demur_core.errors import NotEnoughEvidenceError
from demur_core.rounding import round_in_place, rounded

SetMethod = Literal["lac", "aps", "raps"]

_RAPS_PENALTY = 0.01


def nonconformity(probs: Floats, method: SetMethod) -> Floats:
    """How strange each class of `[B, C]` would be as the truth. A row of NaN stays NaN.

    `lac` is 1 - p (Sadinle et al., 2019). `aps` is the mass of the more probable classes (Romano et al.,
    2020), and `raps` adds 0.01 for each of them (Angelopoulos et al., 2021). None is randomised.
    """
    (scores,) = in_blocks(lambda rows: [_nonconformity(rows, method)], probs)
    return np.asarray(scores)


def _nonconformity(probs: Floats, method: SetMethod) -> Floats:
    if method == "lac" and probs.shape[1] == 2:  # NumPy is slow to reduce so many short rows
        return round_in_place(_lac_of_two(np.ascontiguousarray(probs, np.float64)))
    if method == "lac":
        is_top = np.arange(probs.shape[1]) == probs.argmax(1, keepdims=True)
        others = np.where(is_top, 0, probs).sum(1, keepdims=True)  # keeps very sure rows apart
        return rounded(np.where(is_top, others, 1 - probs))

    order = np.argsort(-probs, axis=1)
    ranked = np.take_along_axis(probs, order, axis=1)
    starts_tie = np.diff(ranked, axis=1, prepend=np.inf) != 0
    n_above = np.maximum.accumulate(np.where(starts_tie, np.arange(probs.shape[1]), 0), axis=1)
    mass_before = np.cumsum(ranked, axis=1) - ranked
    ranked_scores = np.take_along_axis(mass_before, n_above, axis=1)
    if method == "raps":
        ranked_scores += _RAPS_PENALTY * n_above
    scores = np.empty_like(probs)
    np.put_along_axis(scores, order, ranked_scores, axis=1)
    return rounded(scores)


@compiled()
def _lac_of_two(probs: Floats) -> Floats:
    """For the top class, 1 - p is the other's probability."""
    scores = np.empty((len(probs), 2))
    for row in range(len(probs)):
        first, second = probs[row, 0], probs[row, 1]
        scores[row, 0] = 1 - first if second > first else second
        scores[row, 1] = first if second > first else 1 - second
    return scores


def per_class_thresholds(
    scores: Floats,
    labels: Integers,
    names: Sequence[object],
    alpha: float,
    draw_of: Integers | None = None,
    draws: str = "rows",
) -> Floats:
    """Find a threshold from each true class's own scores; it is infinite for a class with too few draws.

    A row that cannot be scored gets no set, so no threshold covers a class that has too many of those.
    By default each row is a draw.
    """
    draw_of = np.arange(len(scores)) if draw_of is None else draw_of
    thresholds = np.full(len(names), np.inf)
    for number, rows in rows_by_value(labels).items():
        of_class = f"{draws} of the class {names[number]!s:.60}"
        if len(np.unique(draw_of[rows])) >= items_needed(alpha):
            thresholds[number] = threshold_by_draw(scores[rows], draw_of[rows], alpha, of_class)
        elif np.isnan(scores[rows]).any():
            raise too_many_unscorable(scores[rows], alpha, f"rows of the class {names[number]!s:.60}")
    if np.isinf(thresholds).all():
        raise NotEnoughEvidenceError(
            f"Per-class sets at alpha {alpha} need at least {items_needed(alpha)} {draws} of a class, "
            "and no class has them. Send more, or raise alpha."
        )
    return thresholds
