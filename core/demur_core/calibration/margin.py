"""The margin that a calibration needs where some of its loss is beyond any threshold.

A detector never finds some objects, and a dead signal always alarms. If that alone is over alpha, no
threshold keeps the promise, and only a lucky calibration set would seem to.
"""

from scipy import special

from demur_core.arrays import Floats

# Where such losses are exactly alpha, about this share of the sets that show some are certified.
_LUCKY = 0.15


def has_margin(losses: Floats, n_items: int, alpha: float) -> bool:
    """Say whether the draws' unavoidable losses are none at all, or are clearly under alpha on average.

    Losses of 0 and 1 get the exact binomial test. Shares vary less, so they count as the number of 0-or-1
    losses whose mean would vary as much, and never as more than the `n_items` behind them.

    >>> import numpy as np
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
    size = mean * (1 - mean) / max(variance_of_mean, least_variance)
    n_lost = mean * size
    chance_of_so_few = special.betainc(size - n_lost, n_lost + 1, 1 - alpha)
    return bool(chance_of_so_few <= _LUCKY)
