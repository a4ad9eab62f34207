"""Prediction intervals, around a mean or from a pair of quantiles. Arrays are `[B, D]`."""

import numpy as np

from demur_core.arrays import Floats
from demur_core.compiled import compiled

_FLOOR_SHARE = 0.1
# Where no calibration row had a variance, a new row's would have set the floor by itself. This multiple of
# the unscaled interval is what it would then get.
UNSEEN_VARIANCE_SCALE = 1 / _FLOOR_SHARE


def scale_floors(std: Floats | None, n_outputs: int) -> tuple[Floats, Floats]:
    """Per output, a tenth of the lower and of the upper median of the positive standard deviations.

    A new row could move the median from the upper to the lower one. Ranking with the lower floor and serving
    with the upper covers both, so the conformal proof holds. 0 means that the output is not scaled.
    """
    floors = np.zeros((2, n_outputs))
    for output, deviations in enumerate(() if std is None else std.T):
        if len(positive := np.sort(deviations[deviations > 0])):
            floors[:, output] = _FLOOR_SHARE * positive[[(len(positive) - 1) // 2, len(positive) // 2]]
    return floors[0], floors[1]


def interval_scale(std: Floats | None, floor: Floats, unseen: float = UNSEEN_VARIANCE_SCALE) -> Floats:
    """The floored standard deviation, so that a row with no variance gets no zero-width interval."""
    if std is None:
        return np.ones_like(floor)
    if floor.all():
        return np.maximum(std, floor)
    return np.where(floor > 0, np.maximum(std, floor), np.where(std > 0, unseen, 1.0))


def interval_ends(mean: Floats, scale: Floats, multiple: Floats | float) -> tuple[Floats, Floats]:
    with np.errstate(over="ignore"):
        half_width = multiple * scale
    return mean - half_width, mean + half_width


@compiled()
def paired_ends(mean: Floats, scale: Floats, multiple: float) -> Floats:
    """Give `interval_ends` of `[N]` means and scales side by side, as `[N, 2]`."""
    ends = np.empty(2 * len(mean))
    for place in range(len(mean)):
        half_width = multiple * scale[place]
        ends[2 * place], ends[2 * place + 1] = mean[place] - half_width, mean[place] + half_width
    return ends.reshape(-1, 2)


@compiled()
def moved_out(pairs: Floats, margin: float) -> tuple[Floats, Floats]:
    """Move each of the flattened `[N, 2]` ends out by the margin. Also give the `[N]` widths."""
    ends, widths = np.empty(len(pairs)), np.empty(len(pairs) // 2)
    for place in range(len(widths)):
        low, high = pairs[2 * place] - margin, pairs[2 * place + 1] + margin
        ends[2 * place], ends[2 * place + 1], widths[place] = low, high, high - low
    return ends, widths


def residual_scores(targets: Floats, mean: Floats, scale: Floats) -> Floats:
    """For each row, the least multiple whose intervals hold all of its targets."""
    multiples = np.abs(targets - mean) / scale
    # Rounding can leave a target just outside its own interval. With discrete targets many sit on that
    # edge at once, and coverage would fall well short.
    while True:
        low, high = interval_ends(mean, scale, multiples)
        outside = (targets < low) | (targets > high)
        if not outside.any():
            scores: Floats = multiples.max(axis=1)
            return scores
        multiples[outside] = np.nextafter(multiples[outside], np.inf)


def quantile_scores(targets: Floats, quantiles: Floats) -> Floats:
    """For each row, how far its `[D, 2]` ends must move out to hold all of its targets.

    That is max(lower - y, y - upper), negative where they have room to spare (Romano et al., 2019).

    >>> quantile_scores(np.array([[4.0], [13.0]]), np.array([[[0.0, 10.0]], [[0.0, 10.0]]]))
    array([-4.,  3.])
    """
    lower, upper = quantiles[..., 0], quantiles[..., 1]
    margins = np.maximum(lower - targets, targets - upper)
    # As above, rounding must not leave a target outside its own interval.
    while (outside := (targets < lower - margins) | (targets > upper + margins)).any():
        margins[outside] = np.nextafter(margins[outside], np.inf)
    scores: Floats = margins.max(axis=1)
    return scores
