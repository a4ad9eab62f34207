"""Holds the Triton kernel for the `[S, B, D]` outputs of an ensemble's members, of any strides.

It takes the steps of `regression.moments_of_members` in their order and in float64, with no fused
multiply-add, so the moments are the CPU's to the bit. `gpu.members` launches it.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from demur_core import checks

BLOCK = 256  # the outputs that one instance of the kernel takes
WARPS = 4
OPTIONS = {"enable_fp_fusion": False}

_LIMIT = tl.constexpr(checks.MAX_MAGNITUDE)
_AXES = ("member", "item", "output")
_STRIDES = [f"{axis}_stride" for axis in _AXES] + [f"{axis}_variance_stride" for axis in _AXES]


@triton.jit(do_not_specialize=["members", "variances", "n_members", "n_items", "n_outputs", *_STRIDES])
def combine_members(
    members: tl.tensor,
    variances: tl.tensor,
    moments: tl.tensor,
    sums: tl.tensor,
    n_members: tl.tensor,
    n_items: tl.tensor,
    n_outputs: tl.tensor,
    member_stride: tl.tensor,
    item_stride: tl.tensor,
    output_stride: tl.tensor,
    member_variance_stride: tl.tensor,
    item_variance_stride: tl.tensor,
    output_variance_stride: tl.tensor,
    HAS_VARIANCES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill one block of items by outputs of each moment, and each item's sums over those outputs."""
    n_parts = tl.cdiv(n_outputs, COLUMNS)
    part = (tl.program_id(0) % n_parts).to(tl.int64)
    items = (tl.program_id(0) // n_parts).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    outputs = part * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    exists = (items[:, None] < n_items) & (outputs < n_outputs)
    count = n_members.to(tl.float64)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float64)

    firsts = members + items[:, None] * item_stride + outputs * output_stride
    first = tl.load(firsts, exists, 0.0).to(tl.float64)
    places = firsts
    offset_sum = zeros
    are_valid = zeros == 0
    differ = zeros != 0
    for _member in range(n_members):
        values = tl.load(places, exists, 0.0).to(tl.float64)
        offset_sum += values - first
        are_valid &= tl.abs(values) <= _LIMIT
        differ |= values != first
        places += member_stride
    mean_offset = offset_sum / count

    places = firsts
    square_sum = zeros
    for _member in range(n_members):
        deviations = (tl.load(places, exists, 0.0).to(tl.float64) - first) - mean_offset
        square_sum += deviations * deviations
        places += member_stride
    epistemic = square_sum / count

    cells = moments + items[:, None] * n_outputs + outputs
    size = n_items.to(tl.int64) * n_outputs
    tl.store(cells + size, first + mean_offset, exists)
    tl.store(cells + 2 * size, epistemic, exists)
    total = epistemic
    if HAS_VARIANCES:
        variance_places = variances + items[:, None] * item_variance_stride + outputs * output_variance_stride
        variance_sum = zeros
        for _member in range(n_members):
            variance = tl.load(variance_places, exists, 0.0).to(tl.float64)
            variance_sum += variance
            are_valid &= (variance >= 0) & (variance <= _LIMIT)
            variance_places += member_variance_stride
        aleatoric = variance_sum / count
        total = epistemic + aleatoric
        tl.store(cells + 3 * size, aleatoric, exists)
        tl.store(cells + 4 * size, total, exists)
    tl.store(cells, tl.sqrt(total), exists)

    column = sums + part * n_items + items
    n_sums = n_parts.to(tl.int64) * n_items
    tl.store(column, tl.sum(tl.where(are_valid, total, float("nan")), 1), items < n_items)
    tl.store(column + n_sums, tl.sum(epistemic, 1), items < n_items)
    tl.store(column + 2 * n_sums, tl.sum(differ.to(tl.float64), 1), items < n_items)


def member_moments(members: Tensor, variances: Tensor | None, columns: int) -> tuple[Tensor, Tensor]:
    """Return the moments of `[S, B]` or `[S, B, D]` members, and `[3, B]` sums over each item's outputs.

    The moments are the total standard deviation, the mean and the epistemic variance, then with `variances`
    the aleatoric and the total one. The sums are of the total variance, NaN where an input is invalid, of the
    epistemic one, and of the outputs on which the members differ.
    """
    shape = (*members.shape, 1)[:3]
    _, n_items, n_outputs = shape
    has_variances = variances is not None
    rows = BLOCK // columns
    n_parts = math.ceil(n_outputs / columns)
    if variances is None:
        variances = members  # the kernel needs some pointer, and will not read it
    strides = (*members.stride(), 0)[:3] + (*variances.stride(), 0)[:3]
    moments = members.new_empty((5 if has_variances else 3, *members.shape[1:]), dtype=torch.float64)
    sums = members.new_empty((3, n_parts, n_items), dtype=torch.float64)
    n_programs = math.ceil(n_items / rows) * n_parts
    combine_members[(n_programs,)](
        members,
        variances,
        moments,
        sums,
        *shape,
        *strides,
        has_variances,
        rows,
        columns,
        num_warps=WARPS,
        **OPTIONS,
    )
    if n_parts == 1:
        return moments, sums[:, 0]
    return moments, sums.sum(1)
