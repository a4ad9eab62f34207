"""The moments of an ensemble's members, and intervals around them, which stay on their GPU."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from demur_core.arrays import Array, Flags, Floats, beside, host
from demur_core.gpu import fused

BLOCK_WIDTHS = (1, 8, 64)  # each is compiled apart, so they are few


class DeviceMoments(NamedTuple):
    moments: tuple[Array, ...]  # tensors or None, in the order of `regression.Moments`
    std: Tensor  # the root of the total variance
    # These are on the host.
    mean_variances: Floats  # [2, B]: the total and the epistemic one, over each item's outputs
    identical: Flags  # [B]: the items on which all members agree


def reduce_members(members: Tensor, variances: Array | None) -> DeviceMoments | None:
    """Reduce `[S, B]` or `[S, B, D]` members with one small copy back.

    Give None where the general code must do it, or must name a fault.
    """
    if len(members) < 2 or (variances is not None and variances.shape != members.shape):
        return None
    variances = None if variances is None else beside(variances, members)
    variance_type = None if variances is None else variances.dtype
    if members.dtype not in fused.ALL_FLOAT_TYPES or variance_type not in (None, *fused.ALL_FLOAT_TYPES):
        return None
    n_outputs = (*members.shape, 1)[2]
    columns = max(width for width in BLOCK_WIDTHS if width <= 2 * n_outputs)
    if not fused.passes_trial(_try_members, members.device, members.dtype, variance_type, columns):
        return None

    moments, on_device = _launch(members, variances, columns)
    sums = host(on_device)
    if np.isnan(sums[0]).any():
        return None
    std, mean, epistemic, *others = moments.unbind()
    aleatoric, total = others or (None, epistemic)
    return DeviceMoments((mean, epistemic, aleatoric, total), std, sums[:2] / n_outputs, sums[2] == 0)


def intervals_around(mean: Array, std: Array, floor: Floats, multiple: float) -> tuple[Floats, Tensor]:
    """Give each row's largest scale, on the host, and the `[B, D, 2]` ends. Every floor must be positive."""
    scale = torch.maximum(std, beside(floor, std))
    half_width = multiple * scale
    return host(scale.amax(1)), torch.stack([mean - half_width, mean + half_width], -1)


def _launch(members: Tensor, variances: Tensor | None, columns: int) -> tuple[Tensor, Tensor]:
    from demur_core.gpu import triton_members

    with torch.cuda.device(members.get_device()):
        return triton_members.member_moments(members, variances, columns)


def _try_members(
    device: torch.device, dtype: torch.dtype, variance_type: torch.dtype | None, columns: int
) -> bool:
    """Hold the kernel to torch's own moments. The first item's members agree, and the last one has a NaN."""
    drawn = torch.randn(2, 3, 5, columns + 1, generator=torch.Generator().manual_seed(0), device="cpu")
    members = drawn[0].to(dtype)
    members[:, 0], members[2, -1, -1] = members[0, 0].clone(), torch.nan
    variance, mean = torch.var_mean(members.double(), 0, correction=0)
    expected, variances = [mean, variance], None
    if variance_type is not None:
        variances = drawn[1].abs().to(device, variance_type)
        aleatoric = variances.cpu().double().mean(0)
        expected += [aleatoric, variance + aleatoric]
    moments, sums = (each.cpu() for each in _launch(members.to(device), variances, columns))
    expected_sums = torch.stack([expected[-1].sum(1), variance.sum(1)])
    return (
        torch.allclose(
            moments, torch.stack([expected[-1].sqrt(), *expected]), rtol=1e-12, atol=1e-14, equal_nan=True
        )
        and torch.allclose(sums[:2], expected_sums, rtol=1e-12, atol=1e-14, equal_nan=True)
        and (sums[2] == 0).tolist() == [True, False, False, False, False]
    )
