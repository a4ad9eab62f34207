"""Finds the split-conformal threshold, which a new score exceeds with probability alpha at most.

It is the k-th smallest of n calibration scores, where k = ceil((n + 1)(1 - alpha)). The checks that every
conformal calibration must pass are here too: enough draws, and a margin over any loss that no threshold
avoids. A *draw* is an independent item or group of items, such as one patient's, and its *loss*, from 0 to 1,
is its part in the rate that alpha bounds.
"""

import math
from fractions import Fraction

import numpy as np
from scipy import special

from demur_core.arrays import Floats
from demur_core.errors import NotEnoughEvidenceError

# The p-value up to which `has_margin` passes. If the unavoidable losses are truly at alpha, about this share
# of the calibration sets that show any pass by luck.
_LUCKY = 0.15


def as_written(alpha: float | Fraction) -> Fraction:
    """Return the decimal that was typed: 0.18 as 18/100. The float's own value could move a rank by one."""
    return Fraction(str(alpha))


def conformal_rank(n: int, alpha: float | Fraction) -> int:
    """Return the threshold's rank among n scores, k = ceil((n + 1)(1 - alpha)), with no rounding error.

    >>> conformal_rank(149, 0.18)
    123
    """
    return math.ceil((n + 1) * (1 - as_written(alpha)))


def items_needed(alpha: float | Fraction) -> int:
    """Return the fewest scores that have a threshold: the least n whose conformal rank is at most n."""
    return math.ceil(1 / as_written(alpha)) - 1


def conformal_threshold(scores: Floats, alpha: float | Fraction, items: str = "items") -> float:
    """Return the score of conformal rank among `[N]`. A new score that equals it is inside.

    NaN marks an item that cannot be scored. It will abstain when served, whatever the threshold, so it ranks
    highest, and such items must be clearly rarer than alpha. Infinity only ranks highest. `items` is what to
    call them in a refusal.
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
    """Refuse a threshold that is no number, or that only luck with the unscorable items would keep.

    `unscorable_shares` has, for each draw, the share of its items whose score is NaN.
    """
    is_number = threshold < math.inf  # and so not NaN
    if not is_number or not has_margin(unscorable_shares, len(scores), float(alpha)):
        raise too_many_unscorable(scores, alpha, items)
    if threshold == -math.inf:
        raise NotEnoughEvidenceError(
            f"Nearly all {items} end before their score has a value. Send longer ones."
        )


def has_margin(losses: Floats, n_items: int, alpha: float) -> bool:
    """Say whether the draws' unavoidable losses are none at all, or are clearly under alpha on average.

    A detector never finds some objects, and a dead signal always alarms. If that alone is over alpha, no
    threshold keeps the promise, and only a lucky calibration set would seem to.

    Losses of 0 and 1 get the exact binomial test. Shares vary less, so they count as the number of 0-or-1
    losses whose mean would vary as much, and never as more than the `n_items` behind them.

    >>> one_in_ten, one_in_a_hundred = np.arange(10) == 0, np.arange(100) == 0
    >>> has_margin(one_in_ten * 1.0, 10, 0.2), has_margin(one_in_a_hundred * 1.0, 100, 0.2)
    (False, True)
    """
    mean = float(losses.mean())
    if mean == 0:
        return True
    if mean >= alpha:
        return False
    variance_of_mean = float(losses.var()) / len(losses)
    least_variance = mean * (1 - mean) / n_items
    effective_size = mean * (1 - mean) / max(variance_of_mean, least_variance)
    n_lost = mean * effective_size
    # This is the binomial's lower tail, for counts that need not be whole.
    chance_of_so_few = special.betainc(effective_size - n_lost, n_lost + 1, 1 - alpha)
    return bool(chance_of_so_few <= _LUCKY)


def too_many_unscorable(scores: Floats, alpha: float | Fraction, items: str) -> NotEnoughEvidenceError:
    """Make the refusal for a set in which too many scores are NaN or infinite."""
    return NotEnoughEvidenceError(
        f"{np.count_nonzero(~(scores < math.inf))} of the {len(scores)} {items} cannot be scored and would "
        f"abstain, which is too many to be sure of a level of {float(alpha):.4g}. Send what their score "
        "needs, or raise alpha."
    )
