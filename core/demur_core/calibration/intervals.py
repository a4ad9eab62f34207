"""Makes a regressor's conformal prediction intervals, and the scores that calibrate them.

Around a mean, an interval reaches a calibrated *multiple* of the row's *scale*, which is its floored standard
deviation. From a pair of quantiles, both ends move out by a calibrated *margin*, as in conformalised quantile
regression. Arrays are `[B, D]`, for B rows and D outputs, unless a shape is given.
"""

import numpy as np

from demur_core.arrays import Floats
from demur_core.compiled import compiled

_FLOOR_SHARE = 0.1  # an output's floor, as a share of its median standard deviation
# The scale of a new row that has a variance, in an output where no calibration row had one. Among them, its
# deviation alone would have set the floor, and so its scale would have been this many times theirs.
UNSEEN_VARIANCE_SCALE = 1 / _FLOOR_SHARE


def scale_floors(std: Floats | None, n_outputs: int) -> tuple[Floats, Floats]:
    """Return two `[D]` floors: a tenth of the lower and of the upper median of the positive deviations.

    A new row could move the median from the upper to the lower one. Calibrating with the lower floor and
    serving with the upper covers both, so the conformal proof holds. 0 means that the output is not scaled.
    """
    lower_floor = np.zeros(n_outputs)
    upper_floor = np.zeros(n_outputs)
    if std is None:
        return lower_floor, upper_floor
    for output, deviations in enumerate(std.T):
        positive = np.sort(deviations[deviations > 0])
        if len(positive):
            lower_floor[output] = _FLOOR_SHARE * positive[(len(positive) - 1) // 2]
            upper_floor[output] = _FLOOR_SHARE * positive[len(positive) // 2]
    return lower_floor, upper_floor


def interval_scale(std: Floats | None, floor: Floats, unseen: float = UNSEEN_VARIANCE_SCALE) -> Floats:
    """Return the floored standard deviations, so that a row with no variance gets no empty interval.

    An output whose floor is 0 has the scale 1 or, in a row that does have a variance, the scale `unseen`.
    """
    if std is None:
        return np.ones_like(floor)
    if floor.all():
        return np.maximum(std, floor)
    without_floor = np.where(std > 0, unseen, 1.0)
    return np.where(floor > 0, np.maximum(std, floor), without_floor)


def interval_ends(mean: Floats, scale: Floats, multiple: Floats | float) -> tuple[Floats, Floats]:
    """Return the lower and the upper ends, which lie that multiple of the scale from the mean."""
    with np.errstate(over="ignore"):
        half_width = multiple * scale
    return mean - half_width, mean + half_width


@compiled()
def paired_ends(mean: Floats, scale: Floats, multiple: float) -> Floats:
    """Return `interval_ends` of `[N]` means and scales side by side, as `[N, 2]`."""
    ends = np.empty(2 * len(mean))
    for place in range(len(mean)):
        half_width = multiple * scale[place]
        ends[2 * place] = mean[place] - half_width
        ends[2 * place + 1] = mean[place] + half_width
    return ends.reshape(-1, 2)


@compiled()
def moved_out(pairs: Floats, margin: float) -> tuple[Floats, Floats]:
    """Move `[N, 2]` ends, given flat, out by the margin. Return them flat, and the `[N]` widths."""
    ends = np.empty(len(pairs))
    widths = np.empty(len(pairs) // 2)
    for place in range(len(widths)):
        low = pairs[2 * place] - margin
        high = pairs[2 * place + 1] + margin
        ends[2 * place] = low
        ends[2 * place + 1] = high
        widths[place] = high - low
    return ends, widths


def residual_scores(targets: Floats, mean: Floats, scale: Floats) -> Floats:
    """Return, for each row, the least multiple whose intervals hold all of its targets."""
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
    """Return, for each row, how far its `[D, 2]` ends must move out to hold all of its targets.

    That is max(lower - y, y - upper), negative where they have room to spare (Romano et al., 2019).

    >>> quantile_scores(np.array([[4.0], [13.0]]), np.array([[[0.0, 10.0]], [[0.0, 10.0]]]))
    array([-4.,  3.])
    """
    lower = quantiles[..., 0]
    upper = quantiles[..., 1]
    margins = np.maximum(lower - targets, targets - upper)
    # As above, rounding must not leave a target outside its own interval.
    while True:
        outside = (targets < lower - margins) | (targets > upper + margins)
        if not outside.any():
            scores: Floats = margins.max(axis=1)
            return scores
        margins[outside] = np.nextafter(margins[outside], np.inf)
