"""Works out a regressor's predictive moments, from one model or from the members of an ensemble.

The *epistemic* variance is that between the members' means, and the *aleatoric* one is the noise that the
model itself predicts. The total is their sum. S counts the members, B the items and D the outputs. Credible
intervals, and the outputs of a quantile regressor, are read here too.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from demur_core import checks
from demur_core.arrays import (
    Array,
    Flags,
    Floats,
    copy_back,
    doubles,
    for_computing,
    host,
    in_blocks,
    mean_in_order,
    variance_in_order,
)
from demur_core.checks import MAX_MAGNITUDE
from demur_core.compiled import compiled
from demur_core.errors import InputError
from demur_core.loop_inputs import (
    LANES,
    Reals,
    apply_loop,
    for_loops,
    in_whole_vectors,
    row_maxima,
    scratch_for,
    widen_columns,
)
from demur_core.rounding import round_in_place, rounded
from demur_core.simd.vectors import filled, largest, load, store, total, where

if TYPE_CHECKING:
    from demur_core.gpu.members import DeviceMoments


class Moments(NamedTuple):
    """Holds the mean and the variances, each `[B]` or `[B, D]`. A variance that nothing tells us is None."""

    mean: Floats
    epistemic_var: Floats | None
    aleatoric_var: Floats | None
    total_var: Floats | None

    def stds(self) -> tuple[Floats | None, dict[str, Floats]]:
        """Return the `[B, D]` total standard deviations, and the scores by name.

        A score is the rounded root of each row's mean variance, `[B]`, and NaN where that is unknown.
        """
        total = self.total_var
        epistemic = self.epistemic_var
        if total is None:
            return None, {"total_std": self._score(None), "epistemic_std": self._score(None)}
        std = _roots(total.ravel()).reshape(len(total), -1)
        # Neither root is taken twice: not a lone output's, nor that of a variance that is all epistemic.
        total_std = rounded(std[:, 0]) if std.shape[1] == 1 else self._score(total)
        epistemic_std = total_std.copy() if epistemic is total else self._score(epistemic)
        return std, {"total_std": total_std, "epistemic_std": epistemic_std}

    def _score(self, variance: Floats | None) -> Floats:
        """Return the rounded root of each row's mean variance, or NaN for each if there is none."""
        if variance is None:
            return np.full(len(self.mean), np.nan)
        has_one_output = variance.size == len(variance)
        of_rows = variance.ravel() if has_one_output else variance.mean(-1)
        return round_in_place(_roots(of_rows))


@compiled()
def _roots(variances: Floats) -> Floats:
    """Return the square roots of `[N]`, which NumPy takes four times as long over."""
    roots = np.empty(len(variances))
    for place in range(len(variances)):
        roots[place] = np.sqrt(variances[place])
    return roots


def members_rows_outputs(values: Array, name: str) -> tuple[int, int, int]:
    """Return the (S, B, D) that `members`, or one model's `predictions`, stand for, or refuse the shape."""
    shape = tuple(values.shape) if name == "members" else (1, *values.shape)
    if len(shape) not in (2, 3) or 0 in shape:
        forms = "[S,B] or [S,B,D]" if name == "members" else "[B] or [B,D]"
        raise InputError((name,), f"must be a non-empty {forms}, not {checks.describe_shape(values.shape)}")
    members, rows, outputs = (*shape, 1)[:3]
    return members, rows, outputs


def moments_of_predictions(predictions: Array, variances: Array | None = None) -> Moments:
    """Return the moments of one model's `[B]` or `[B, D]` predictions, and any variances in that shape.

    >>> moments_of_predictions(np.array([20.0]), np.array([4.0])).total_var
    array([4.])
    """
    members_rows_outputs(predictions, "predictions")
    _require_same_shape(variances, predictions)
    aleatoric = None
    if variances is not None:
        _require_variances(variances)
        aleatoric = host(variances).astype(np.float64)
    return Moments(checks.finite(predictions, "predictions"), None, aleatoric, aleatoric)


def moments_of_members(members: Array, variances: Array | None = None) -> Moments:
    """Combine members by the law of total variance: the variance of the means, plus the mean variance.

    This is how Lakshminarayanan et al. (2017) combine a deep ensemble.

    Args:
        members: `[S, B]` or `[S, B, D]`: S members' means. A CUDA tensor is reduced where it lies.
        variances: Each member's own, in the same shape.

    >>> moments_of_members(np.array([[1.0], [3.0]]), np.array([[1.0], [3.0]])).total_var
    array([3.])
    """
    members = for_computing(members)
    if variances is not None:
        variances = for_computing(variances)
    n_members, _, _ = members_rows_outputs(members, "members")
    _require_same_shape(variances, members)
    reduced = reduce_on_gpu(members, variances)
    if reduced is not None:
        return Moments(*copy_back(*reduced.moments))
    mean, epistemic = _mean_and_variance_of(members)
    aleatoric = None if variances is None else _mean_of_variances(variances)
    mean, epistemic, aleatoric = copy_back(mean, epistemic, aleatoric)
    if n_members == 1:
        return Moments(mean, None, aleatoric, aleatoric)
    if aleatoric is None:
        return Moments(mean, epistemic, None, epistemic)
    return Moments(mean, epistemic, aleatoric, epistemic + aleatoric)


def reduce_on_gpu(members: Array, variances: Array | None) -> "DeviceMoments | None":
    """Return a tensor's moments, the CPU's to the bit, by the Triton kernel; or None if that cannot run."""
    if isinstance(members, np.ndarray):
        return None
    from demur_core.gpu.members import reduce_members

    return reduce_members(members, variances)


def _mean_and_variance_of(members: Array) -> Sequence[Array]:
    """Return the mean and the variance over the members, and refuse what is not finite."""
    if not isinstance(members, np.ndarray):
        checks.require_finite(members, "members")
        return in_blocks(_mean_and_variance_in_torch, members, axis=1)

    def of_block(block: Reals) -> list[Floats]:
        mean, variance, is_moderate = _mean_and_variance(block.reshape(len(block), -1))
        if not is_moderate:
            checks.require_finite(members, "members")
        return [mean.reshape(block.shape[1:]), variance.reshape(block.shape[1:])]

    return apply_loop(of_block, members, axis=1)


def _mean_and_variance_in_torch(members: Array) -> tuple[Array, Array]:
    members = doubles(members)
    return members[0] + mean_in_order(members - members[0]), variance_in_order(members)


@compiled()
def _mean_and_variance(members: Reals) -> tuple[Floats, Floats, bool]:
    """Return the `[N]` means and variances of `[S, N]`, and whether no number is NaN or too large.

    It takes the steps of `variance_in_order`, so the bits are the same.
    """
    n_members, n_columns = members.shape
    means = np.empty(in_whole_vectors(n_columns))
    variances = np.empty(in_whole_vectors(n_columns))
    scratch = scratch_for(members)
    stride = scratch.shape[1]
    zeros = filled(scratch, 0)
    sizes = faults = zeros
    for first in range(0, n_columns, stride):
        for start in range(0, widen_columns(members, first, scratch), LANES):
            origin = load(scratch, start)
            offsets = zeros
            squares = zeros
            for member in range(n_members):
                values = load(scratch, member * stride + start)
                offsets += values - origin
                sizes = max(sizes, max(values, 0 - values))
            mean_offset = offsets / n_members
            for member in range(n_members):
                deviations = load(scratch, member * stride + start) - origin - mean_offset
                squares += deviations * deviations
            faults += squares - squares  # NaN unless they are finite
            store(means, first + start, origin + mean_offset)
            store(variances, first + start, squares / n_members)
    is_moderate = total(faults) == 0 and largest(sizes) <= MAX_MAGNITUDE
    return means[:n_columns], variances[:n_columns], is_moderate


def _mean_of_variances(variances: Array) -> Array:
    """Average the first axis, adding in order, and refuse what is no variance."""
    if not isinstance(variances, np.ndarray):
        _require_variances(variances)
        return in_blocks(lambda block: [mean_in_order(doubles(block))], variances, axis=1)[0]

    def of_block(block: Reals) -> list[Floats]:
        mean, are_valid = _mean(block.reshape(len(block), -1))
        if not are_valid:
            _require_variances(variances)
        return [mean.reshape(block.shape[1:])]

    return apply_loop(of_block, variances, axis=1)[0]


@compiled()
def _mean(variances: Reals) -> tuple[Floats, bool]:
    """Return the `[N]` means of `[S, N]` variances, and whether none is NaN, negative or too large."""
    n_members, n_columns = variances.shape
    means = np.empty(in_whole_vectors(n_columns))
    scratch = scratch_for(variances)
    stride = scratch.shape[1]
    faults = filled(scratch, 0)
    for first in range(0, n_columns, stride):
        for start in range(0, widen_columns(variances, first, scratch), LANES):
            sums = filled(scratch, 0)
            for member in range(n_members):
                values = load(scratch, member * stride + start)
                sums += values
                faults = where((values >= 0) & (values <= MAX_MAGNITUDE), faults, 1)
            store(means, first + start, sums / n_members)
    return means[:n_columns], total(faults) == 0


def credible_interval(members: Array, level: float) -> Floats:
    """Return the members' central quantiles, linearly interpolated: `[S, B, ...]` gives `[B, ..., 2]`.

    >>> credible_interval(np.array([[0.0], [4.0]]), 0.5)
    array([[1., 3.]])
    """
    shares = [(1 - level) / 2, (1 + level) / 2]

    def ends(block: Array) -> list[Floats]:
        return [np.stack(list(np.quantile(doubles(host(block)), shares, axis=0)), axis=-1)]

    return np.asarray(in_blocks(ends, members, axis=1)[0])


class Quantiles(NamedTuple):
    """Holds a quantile regressor's lower and upper outputs, and what follows from them."""

    pairs: Floats  # [B, D, 2]; those that cross stay as they are
    middle: Floats  # [B] or [B, D]
    widest: Floats  # [B]: the greatest distance between the two, whichever is higher
    crossed: Flags  # [B]: the rows where some lower is above its upper


def read_quantiles(lower: Array, upper: Array) -> Quantiles:
    """Pair a quantile regressor's `[B]` or `[B, D]` outputs.

    >>> read_quantiles(np.array([1.0]), np.array([3.0])).pairs
    array([[[1., 3.]]])
    """
    _, rows, outputs = members_rows_outputs(lower, "lower")
    require_shape_of_lower(upper, "upper", lower)
    checks.require_finite(lower, "lower")
    checks.require_finite(upper, "upper")
    if lower.dtype != upper.dtype:
        lower = doubles(lower)
        upper = doubles(upper)
    pairs, middle, widths = _pair(for_loops(lower).reshape(-1), for_loops(upper).reshape(-1))
    crossed = row_maxima((widths < 0).reshape(rows, outputs))
    # With its sign, the row whose quantiles cross the most would be the surest.
    widest = row_maxima(np.abs(widths, out=widths).reshape(rows, outputs))
    return Quantiles(pairs.reshape(rows, outputs, 2), middle.reshape(lower.shape), widest, crossed)


@compiled()
def _pair(lower: Reals, upper: Reals) -> tuple[Floats, Floats, Floats]:
    """Return `[N]` lower and upper ends interleaved, their middles, and upper less lower."""
    pairs = np.empty(2 * len(lower))
    middles = np.empty(len(lower))
    widths = np.empty(len(lower))
    for place in range(len(lower)):
        low = np.float64(lower[place])
        high = np.float64(upper[place])
        pairs[2 * place] = low
        pairs[2 * place + 1] = high
        middles[place] = (low + high) / 2
        widths[place] = high - low
    return pairs, middles, widths


def require_shape_of_lower(values: Array, name: str, lower: Array) -> None:
    """Refuse an argument whose shape is not that of the lower quantiles."""
    if values.shape != lower.shape:
        raise InputError(
            (name,), f"must have the shape of lower, {list(lower.shape)}, not shape {list(values.shape)}"
        )


def _require_same_shape(variances: Array | None, means: Array) -> None:
    if variances is not None and tuple(variances.shape) != tuple(means.shape):
        raise InputError(
            ("variances",),
            f"must have the predictions' shape {list(means.shape)}, not shape {list(variances.shape)}",
        )


def _require_variances(variances: Array) -> None:
    checks.require_finite(variances, "variances")
    if variances.min() < 0:
        checks.refuse_where(
            host(variances < 0), "variances", "is negative; send variances, not their logarithms"
        )
