"""Works out the moments of an ensemble's members, and intervals around them, which stay on their GPU.

`regression` calls this for a CUDA tensor. The kernel is in `triton_members`, and is used only once it has
passed a trial against torch (see `fused`).

The *members* are the S models' predictions for B items, of D outputs each. Their *moments* are the mean and
three variances: the epistemic one between members, the aleatoric one that they predict, and the total.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from demur_core.arrays import Array, Flags, Floats, host, to_device_of
from demur_core.gpu import fused

BLOCK_WIDTHS = (1, 8, 64)  # in outputs; the kernel is compiled anew for each, so they are few


class DeviceMoments(NamedTuple):
    """Holds an ensemble's moments on the GPU, and on the host the little that a gate needs of them."""

    moments: tuple[Array, ...]  # tensors or None, in the order of `regression.Moments`
    std: Tensor  # the root of the total variance
    # These are on the host.
    mean_variances: Floats  # [2, B]: the total and the epistemic one, over each item's outputs
    identical: Flags  # [B]: the items on which all members agree


def reduce_members(members: Tensor, variances: Array | None) -> DeviceMoments | None:
    """Reduce `[S, B]` or `[S, B, D]` members to their moments, with one small copy to the host.

    `variances` are those that the members predict. Return None where the kernel cannot be used or an input is
    invalid, so that `regression` does the work or names the fault.
    """
    if len(members) < 2 or members.dtype not in fused.ALL_FLOAT_TYPES:
        return None
    variance_type = None
    if variances is not None:
        if variances.shape != members.shape:
            return None
        variances = to_device_of(variances, members)
        variance_type = variances.dtype
        if variance_type not in fused.ALL_FLOAT_TYPES:
            return None
    n_outputs = (*members.shape, 1)[2]  # D, or 1 for [S, B]
    # Take the widest block of which the outputs fill at least half.
    columns = max(width for width in BLOCK_WIDTHS if width <= 2 * n_outputs)
    if not fused.passes_trial(_try_members, members.device, members.dtype, variance_type, columns):
        return None

    moments, sums_on_device = _launch(members, variances, columns)
    sums = host(sums_on_device)
    total_variances, _, n_differing = sums  # each is summed over an item's outputs
    if np.isnan(total_variances).any():  # some input is invalid
        return None
    std, mean, epistemic, *others = moments.unbind()
    aleatoric = None
    total = epistemic
    if variances is not None:
        aleatoric, total = others
    return DeviceMoments((mean, epistemic, aleatoric, total), std, sums[:2] / n_outputs, n_differing == 0)


def intervals_around(mean: Array, std: Array, floor: Floats, multiple: float) -> tuple[Floats, Tensor]:
    """Return each row's largest scale, on the host, and the intervals' `[B, D, 2]` ends, on the GPU.

    An interval is mean ± multiple * scale, and its *scale* is the larger of `std` and its output's `floor`.
    Every floor must be positive, since only `calibration.intervals` has the rule for a floor of 0.
    """
    scale = torch.maximum(std, to_device_of(floor, std))
    half_width = multiple * scale
    return host(scale.amax(1)), torch.stack([mean - half_width, mean + half_width], -1)


def _launch(members: Tensor, variances: Tensor | None, columns: int) -> tuple[Tensor, Tensor]:
    from demur_core.gpu import triton_members

    with torch.cuda.device(members.get_device()):
        return triton_members.member_moments(members, variances, columns)


def _try_members(
    device: torch.device, dtype: torch.dtype, variance_type: torch.dtype | None, columns: int
) -> bool:
    """Say whether the kernel gives torch's own moments. One item's members agree, and one has a NaN."""
    drawn = torch.randn(2, 3, 5, columns + 1, generator=torch.Generator().manual_seed(0), device="cpu")
    members = drawn[0].to(dtype)
    members[:, 0] = members[0, 0].clone()
    members[2, -1, -1] = torch.nan
    variance, mean = torch.var_mean(members.double(), 0, correction=0)
    expected = [mean, variance]
    variances = None
    if variance_type is not None:
        variances = drawn[1].abs().to(device, variance_type)
        aleatoric = variances.cpu().double().mean(0)
        expected += [aleatoric, variance + aleatoric]
    moments, sums = (result.cpu() for result in _launch(members.to(device), variances, columns))
    total = expected[-1]
    expected_moments = torch.stack([total.sqrt(), *expected])
    expected_sums = torch.stack([total.sum(1), variance.sum(1)])
    are_identical = sums[2] == 0
    return (
        torch.allclose(moments, expected_moments, rtol=1e-12, atol=1e-14, equal_nan=True)
        and torch.allclose(sums[:2], expected_sums, rtol=1e-12, atol=1e-14, equal_nan=True)
        and are_identical.tolist() == [True, False, False, False, False]
    )
