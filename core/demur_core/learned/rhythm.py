"""Lines up streams that come at different rates, such as a chunk per query and an action per control step.

A *tick* is a step of the slowest stream, and a stream's *period* is its rows per tick. Tick k takes, of a
stream with period p, the rows up to number floor(k p). The failure detector reads an episode tick by tick.
"""

import math
from collections.abc import Sequence

import numpy as np

from demur_core.arrays import Floats, Integers
from demur_core.compiled import compiled

_USUAL = 0.98  # the share of calibration episodes whose lag counts as usual
_FRACTION_PENALTY = 0.25  # in ticks: by how much a period that is no whole number must fit better


def rows_for(ticks: int, period: float) -> int:
    """Count the rows of a stream that the first `ticks` take."""
    if ticks == 0:
        return 0
    return math.floor((ticks - 1) * period) + 1


def ticks_in(rows: int, period: float) -> int:
    """Count the ticks that so many rows of a stream complete.

    >>> [ticks_in(rows, 8) for rows in (0, 1, 8, 9)]
    [0, 1, 1, 2]
    """
    if period == 1:
        return rows
    ticks = math.ceil(rows / period) + 1
    while rows_for(ticks, period) > rows:
        ticks -= 1
    return ticks


def find_periods(lengths: Integers, stride: int) -> list[float]:
    """Estimate each stream's period from `[episodes, streams]` counts of rows.

    A whole number is preferred, and of those the `stride`, which is the actions executed of each chunk.
    """
    slowest = lengths[:, lengths.sum(0).argmin()]
    return [_period(n_rows, slowest, stride) for n_rows in lengths.T]


def _period(n_rows: Integers, n_ticks: Integers, stride: int) -> float:
    """Choose the period that best turns each episode's rows of one stream into its ticks."""
    # The last tick may have all of its rows after it, or none.
    low = n_rows.sum() / n_ticks.sum()
    high = (n_rows - 1).sum() / max((n_ticks - 1).sum(), 1)
    ratios = [max(1.0, float(ratio)) for ratio in (low, high, (low + high) / 2)]
    whole_numbers = [float(round(ratio)) for ratio in ratios]

    def misfit(period: float) -> float:
        mean_error = float(np.abs(np.ceil(n_rows / period) - n_ticks).mean())
        if period.is_integer():
            return mean_error
        return mean_error + _FRACTION_PENALTY

    return min([float(stride), 1.0, *whole_numbers, *ratios], key=misfit)  # the first wins a tie


def usual_lag(lags: Sequence[int], periods: Sequence[float]) -> int:
    """Return the ticks by which a stream may be behind, given the lags of the calibration's episodes.

    An episode's *lag* is the most ticks that any of its streams completes, less the fewest.
    """
    lag = int(np.quantile(lags, _USUAL, method="higher"))
    if max(periods) > 1:  # at unequal rates, either stream may be the first to arrive
        return max(lag, 1)
    return lag


@compiled()
def pooled(rows: Floats, first_tick: int, n_ticks: int, period: float) -> Floats:
    """Return `[n_ticks, D]`: the mean of each tick's rows, nulls aside, or NaN if all are null.

    `rows` begin with those of `first_tick`.
    """
    means = np.full((n_ticks, rows.shape[1]), np.nan)
    taken = math.floor((first_tick - 1) * period) + 1 if first_tick else 0
    start = 0
    for tick in range(n_ticks):
        end = math.floor((first_tick + tick) * period) + 1 - taken
        for column in range(rows.shape[1]):
            total = 0.0
            count = 0
            for row in range(start, end):
                if not math.isnan(rows[row, column]):
                    total = total + rows[row, column]
                    count = count + 1
            if count:
                means[tick, column] = total / count
        start = end
    return means
