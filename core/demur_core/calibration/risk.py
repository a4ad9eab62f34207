"""Bounds the share of a draw's items that a threshold loses, by conformal risk control.

A *draw* is an independent group of items, and its loss is the share of them that score over the threshold.
The threshold is the strictest at which (sum of losses + 1) / (n + 1) <= alpha, over the n draws (Angelopoulos
et al., 2024). A new draw's expected loss is then at most alpha.

For recall, the items are the *positives*: the things that the model should find, such as true objects.
"""

import math
from fractions import Fraction

import numpy as np

from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.conformal import (
    as_written,
    conformal_threshold,
    has_margin,
    items_needed,
    require_enough,
    require_usable,
)
from demur_core.errors import NotEnoughEvidenceError

_ROUNDING = 1e-9  # so that three thirds are one


def threshold_by_draw(scores: Floats, draw_of: Integers, alpha: float | Fraction, draws: str) -> float:
    """Find the threshold that a new draw's items exceed in a share of at most alpha, on average.

    `scores` and `draw_of` are `[N]`, and `draws` is what to call the draws in a refusal. With one item to a
    draw this is `conformal_threshold`, and NaN and infinity mean what they do there.

    >>> threshold_by_draw(np.arange(38.0) // 2, np.arange(38) // 2, 0.1, "patients")
    17.0
    """
    _, draw_of, sizes = np.unique(draw_of, return_inverse=True, return_counts=True)
    if len(sizes) == len(scores):
        return conformal_threshold(scores, alpha, draws)
    require_enough(len(sizes), alpha, draws)
    threshold = _strictest_passing(scores, draw_of, sizes, alpha)
    unscorable_shares = np.bincount(draw_of, np.isnan(scores)) / sizes
    require_usable(threshold, scores, unscorable_shares, alpha, f"items of these {draws}")
    return threshold


def recall_threshold(
    scores: Floats, draw_of: Integers, n_positives: Integers, alpha: float, draws: str = "items"
) -> float:
    """Find the threshold at which a new draw loses at most alpha of its positives, on average.

    A draw's loss is the share of its positives that score over the threshold, and n counts the draws that
    hold any.

    Args:
        scores: `[P]`, of the positives that the model found. NaN is missed at every threshold.
        draw_of: `[P]`, the draw that each belongs to.
        n_positives: `[N]`, how many each draw holds, found or not.
        draws: What to call them in a refusal.

    >>> recall_threshold(np.arange(19.0), np.arange(19), np.ones(19, int), 0.1)
    17.0
    """
    holds_any = n_positives > 0
    n = int(holds_any.sum())
    _require_positives(n, alpha, draws)
    n_found = np.bincount(draw_of[scores < np.inf], minlength=len(n_positives))
    never_found = 1 - n_found[holds_any] / n_positives[holds_any]
    n_items = int(n_positives.sum())
    threshold = _strictest_passing(scores, draw_of, n_positives, alpha)
    if threshold == math.inf or not has_margin(never_found, n_items, alpha):
        raise NotEnoughEvidenceError(
            f"No threshold is sure to miss at most {alpha} of the positives. The best recall on these {n} "
            f"{draws}, with nothing dropped, is {1 - never_found.mean():.3f}.{_advice(never_found, n_items)}"
        )
    return max(threshold, float(np.finfo(np.float64).min))  # a stored threshold must be finite


def first_passing_cut(positives: Integers, alpha: float, draws: str) -> int:
    """Find the first of some fixed cuts at which a new draw loses at most alpha of its positives, on average.

    A *cut* is a threshold, and they run from strict to loose. `positives` is `[N,K]`: how many of each draw's
    are first kept at each cut. The last cut keeps them all.

    >>> first_passing_cut(np.eye(19, dtype=int), 0.1, "images")
    17
    """
    positives = positives[positives.any(axis=1)]
    _require_positives(len(positives), alpha, draws)
    recalls = positives.cumsum(axis=1) / positives.sum(axis=1, keepdims=True)
    passes = _keeps_enough(recalls.sum(axis=0), len(positives), alpha)
    return int(np.argmax(passes))


def _keeps_enough(kept: Floats, n_draws: int, alpha: float | Fraction) -> Flags:
    """Flag the thresholds that pass, given at each the sum over the draws of the share that it keeps."""
    needed = float((n_draws + 1) * (1 - as_written(alpha)))
    return kept >= needed - _ROUNDING


def _require_positives(n: int, alpha: float, draws: str) -> None:
    if n < items_needed(alpha):
        raise NotEnoughEvidenceError(
            f"Recall at alpha {alpha} needs at least {items_needed(alpha)} {draws} that hold a positive, and "
            f"there are {n}. Send more, or raise alpha."
        )


def _strictest_passing(scores: Floats, draw_of: Integers, sizes: Integers, alpha: float | Fraction) -> float:
    """Return the lowest score that loses little enough, or infinity. `sizes` counts each draw's items."""
    n = int(np.count_nonzero(sizes))
    n_scorable = np.count_nonzero(scores < np.inf)
    order = np.argsort(scores)[:n_scorable]
    kept = (1 / sizes[draw_of[order]]).cumsum()  # the sum of the draws' shares at or under each score
    passing = np.flatnonzero(_keeps_enough(kept, n, alpha))
    if len(passing) == 0:
        return math.inf
    return float(scores[order[passing[0]]])


def _advice(never_found: Floats, n_items: int) -> str:
    """Return a sentence with the least alpha, in thousandths, that these draws would certify, if any."""
    least = (never_found.sum() + 1) / (len(never_found) + 1)
    for thousandths in range(math.ceil(1000 * least - _ROUNDING), 1000):
        if has_margin(never_found, n_items, thousandths / 1000):
            return f" Data like this would support alpha {thousandths / 1000:g}."
    return ""
