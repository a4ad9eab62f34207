"""The split-conformal threshold: a new score exceeds it with probability alpha at most."""

import math
from fractions import Fraction

import numpy as np

from demur_core.arrays import Floats
from demur_core.calibration.margin import has_margin
from demur_core.errors import NotEnoughEvidenceError


def as_written(alpha: float | Fraction) -> Fraction:
    """0.18 as 18/100, where the float's own value would move a rank by one."""
    return Fraction(str(alpha))


def conformal_rank(n: int, alpha: float | Fraction) -> int:
    """k = ceil((n + 1)(1 - alpha)), exactly.

    >>> conformal_rank(149, 0.18)
    123
    """
    return math.ceil((n + 1) * (1 - as_written(alpha)))


def items_needed(alpha: float | Fraction) -> int:
    """The least n whose rank is at most n."""
    return math.ceil(1 / as_written(alpha)) - 1


def conformal_threshold(scores: Floats, alpha: float | Fraction, items: str = "items") -> float:
    """Give the k-th smallest score; scores equal to it are inside.

    NaN marks an item that cannot be scored. It will abstain when served, whatever the threshold, so it ranks
    highest, and such items must be clearly rarer than alpha. Infinity only ranks highest.
    `items` is what to call them in a refusal.
    """
    require_enough(len(scores), alpha, items)
    rank = conformal_rank(len(scores), alpha)
    threshold = float(np.partition(scores, rank - 1)[rank - 1])  # NaN sorts last
    require_usable(threshold, scores, np.isnan(scores).astype(np.float64), alpha, items)
    return threshold


def require_enough(n: int, alpha: float | Fraction, draws: str) -> None:
    """Refuse a set that is too small to have a threshold at this level."""
    if n < items_needed(alpha):
        raise NotEnoughEvidenceError(
            f"A level of {float(alpha):.4g} needs at least {items_needed(alpha)} {draws}, and there are {n}. "
            "Send more, or raise alpha."
        )


def require_usable(
    threshold: float, scores: Floats, unscorable_shares: Floats, alpha: float | Fraction, items: str
) -> None:
    """Refuse a threshold that is no number, or that only luck with the unscorable items would keep."""
    if not threshold < math.inf or not has_margin(unscorable_shares, len(scores), float(alpha)):
        raise too_many_unscorable(scores, alpha, items)
    if threshold == -math.inf:
        raise NotEnoughEvidenceError(
            f"Nearly all {items} end before their score has a value. Send longer ones."
        )


def too_many_unscorable(scores: Floats, alpha: float | Fraction, items: str) -> NotEnoughEvidenceError:
    return NotEnoughEvidenceError(
        f"{np.count_nonzero(~(scores < math.inf))} of the {len(scores)} {items} cannot be scored and would "
        f"abstain, which is too many to be sure of a level of {float(alpha):.4g}. Send what their score "
        "needs, or raise alpha."
    )
