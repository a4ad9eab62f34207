"""Scores a segmentation on its GPU, where its maps stay, for `pixels.scores`.

The kernels in `triton_pixels` do it, once they have passed a trial against torch (see `fused`). Otherwise
torch does. Outputs are `[S,B,C,H,W]`: S passes over B images with C classes.

The three *maps* are each pixel's class, its *doubt* (1 less its top probability), and its probability of
being in a *positive* class, which is one that the caller wants found. The *table* has a row for each image:
1 less its soft Dice; its pixels' mean entropy, doubt and expected entropy; and 1 if its outputs are *plainly
valid*, so that they need no exact check.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from demur_core.arrays import Floats, host
from demur_core.checks import PLAIN_SUM_SLACK
from demur_core.gpu import fused

# The classes that a tile, which the kernel reads at once, has room for.
# Each is compiled apart, so they are few.
CLASS_BLOCKS = (4, 8, 16, 32, 64, 128, 256)

_BLOCK_NUMBERS = 1 << 20  # of an image, that torch takes at once
_Maps = tuple[Tensor, ...]


class Variant(NamedTuple):
    """Holds what the kernel is compiled apart for, besides the float type. Each has a trial of its own."""

    are_probs: bool
    is_sigmoid: bool
    has_passes: bool
    has_positive: bool
    adjoining: str  # "pixels" or "classes", if these follow on in memory; else "neither"
    classes: int  # that a tile has room for, or 0 if there are too many for the kernel


def score_on_device(values: Tensor, are_probs: bool, positive: Sequence[int]) -> tuple[_Maps, Floats]:
    """Return the three maps, and on the host the `[B, 5]` table."""
    n_passes, _, n_channels, _, _ = values.shape
    classes = next((block for block in CLASS_BLOCKS if block >= n_channels), 0)
    variant = Variant(
        are_probs=are_probs,
        is_sigmoid=n_channels == 1,
        has_passes=n_passes > 1,
        has_positive=bool(positive),
        adjoining=_adjoining(values),
        classes=classes,
    )
    has_kernel = classes > 0 and values.dtype in fused.ALL_FLOAT_TYPES
    if has_kernel and fused.passes_trial(_try_pixels, values.device, values.dtype, variant):
        maps, table = _by_triton(values, positive, variant)
    else:
        maps, table = _by_torch(values, are_probs, positive)
    return maps, host(table)


def _adjoining(values: Tensor) -> str:
    """Name what follows on in memory, as `Variant.adjoining` does."""
    _, _, n_channels, height, width = values.shape
    _, _, class_stride, row_stride, column_stride = values.stride()
    if height > 1 and row_stride != width * column_stride:
        return "neither"
    if column_stride == 1:
        return "pixels"
    if class_stride == 1 and n_channels > 1:
        return "classes"
    return "neither"


def _empty_maps(values: Tensor, positive: Sequence[int]) -> _Maps:
    """Make room for the three `[B,H,W]` maps. The last is empty if no class is positive."""
    _, n_images, _, height, width = values.shape
    prediction = values.new_empty((n_images, height, width), dtype=torch.int64)
    doubt = torch.empty_like(prediction, dtype=torch.float32)
    positive_prob = torch.empty_like(doubt) if positive else doubt[:0]
    return prediction, doubt, positive_prob


def _by_triton(values: Tensor, positive: Sequence[int], variant: Variant) -> tuple[_Maps, Tensor]:
    """Return the maps and the table, by that variant of the kernel."""
    from demur_core.gpu import triton_pixels

    maps = _empty_maps(values, positive)
    is_positive = None
    if positive:
        flags = [label in positive for label in range(variant.classes)]
        is_positive = torch.tensor(flags, dtype=torch.int8, device=values.device)
    with torch.cuda.device(values.get_device()):
        table = triton_pixels.score_images(
            values, variant.are_probs, is_positive, maps, variant.classes, variant.adjoining
        )
    return maps, table


def _by_torch(values: Tensor, are_probs: bool, positive: Sequence[int]) -> tuple[_Maps, Tensor]:
    """Return the maps and the table by plain torch, in float64, some rows of an image at a time."""
    n_passes, n_images, n_channels, height, width = values.shape
    n_rows = max(_BLOCK_NUMBERS // (n_passes * n_channels * width), 1)
    prediction, doubt, positive_prob = maps = _empty_maps(values, positive)
    class_sums = values.new_zeros((3, n_images, max(n_channels, 2)), dtype=torch.float64)
    totals = values.new_zeros((3, n_images), dtype=torch.float64)
    labels = torch.arange(class_sums.shape[2], device=values.device)[:, None, None]
    for image in range(n_images):
        for first_row in range(0, height, n_rows):
            rows = slice(first_row, first_row + n_rows)
            probs, is_plain = _probs_of(values[:, image, :, rows].double(), are_probs)
            mean = probs.mean(0)
            top = mean.argmax(0)
            is_top = labels == top
            others = mean.masked_fill(is_top, 0)
            rest = others.sum(0)
            prediction[image, rows] = top
            doubt[image, rows] = rest
            if positive:
                positive_prob[image, rows] = mean[list(positive)].sum(0).clamp(max=1)
            by_pixel = (is_top, is_top * rest, others)
            class_sums[:, image] += torch.stack([terms.sum((1, 2)) for terms in by_pixel])
            entropy = (torch.special.entr(others).sum(0) - (1 - rest) * torch.log1p(-rest)).sum()
            expected_entropy = torch.special.entr(probs).sum() / n_passes
            totals[:, image] += torch.stack([entropy, expected_entropy, (~is_plain).sum()])

    # For each class: the pixels predicted to be of it, their doubt, and its probability in the other pixels.
    size, missing, stray = class_sums
    entropy_sum, expected_entropy_sum, n_faults = totals
    shortfalls = torch.where(size > 0, (missing + stray) / (2 * size - missing + stray), 0)
    dice_doubt = shortfalls.sum(1) / (size > 0).sum(1)
    means = torch.stack([entropy_sum, missing.sum(1), expected_entropy_sum]) / (height * width)
    return maps, torch.stack([dice_doubt, *means, n_faults == 0], 1)


def _probs_of(values: Tensor, are_probs: bool) -> tuple[Tensor, Tensor]:
    """Return `[S,C,H,W]` probabilities, and `[S,H,W]` flags of the pixels that are plainly valid."""
    is_sigmoid = values.shape[1] == 1
    if is_sigmoid and are_probs:
        weights = torch.cat([1 - values, values], 1)
    elif is_sigmoid:
        weights = torch.cat([(-values).sigmoid(), values.sigmoid()], 1)
    elif are_probs:
        weights = values
    else:
        weights = values.softmax(1)
    sums = weights.sum(1)
    is_plain = ((sums - 1).abs() <= PLAIN_SUM_SLACK) & (weights.amin(1) >= 0)
    return weights / sums[:, None], is_plain


def _try_pixels(device: torch.device, dtype: torch.dtype, variant: Variant) -> bool:
    """Compare the kernel with torch on two valid images. It must also see the faults of two others."""
    values = _trial_images(variant).to(dtype)
    positive = [1] if variant.has_positive else []
    on_device = values.to(device)
    if variant.adjoining == "classes":
        on_device = on_device.movedim(2, -1).contiguous().movedim(-1, 2)
    elif variant.adjoining == "neither":
        on_device = on_device.mT.contiguous().mT
    maps, table = _by_triton(on_device, positive, variant)
    wanted_maps, wanted_table = _by_torch(values[:, :2], variant.are_probs, positive)
    error = 1e-10 if dtype == torch.float64 else 1e-5
    marks_faults = table[:, -1].tolist() == [1, 1, 0, 0]
    tables_agree = torch.allclose(table[:2].cpu(), wanted_table, rtol=error, atol=0)
    maps_agree = all(
        torch.allclose(got[:2].cpu().double(), wanted.double(), rtol=1e-5, atol=1e-30)
        for got, wanted in zip(maps, wanted_maps, strict=True)
    )
    return marks_faults and tables_agree and maps_agree


def _trial_images(variant: Variant) -> Tensor:
    """Make four images, with a tie, a very sure pixel and a masked class in each.

    They are too large for one instance of the kernel. The last two also have a fault.
    """
    from demur_core.gpu.triton_pixels import STEPS, TILE

    n_channels = 1 if variant.is_sigmoid else variant.classes - 1
    height = TILE * STEPS // variant.classes // 7
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(4, n_channels, height + 2, 7, generator=generator, device="cpu")
    logits[:, :, 0, 0] = 0
    logits[:, -1, 0, 1] = 30
    logits[:, 0, 0, 2] = -math.inf
    # These passes rank the classes alike, so no rounding can change the top one.
    values = torch.stack([logits, logits / 2] if variant.has_passes else [logits])
    if variant.are_probs:
        values = values.sigmoid() if variant.is_sigmoid else values.softmax(2)
    values[-1, 2, -1, -1, -1] = math.nan
    values[0, 3, 0, 0, 3] = math.nan if variant.is_sigmoid else math.inf
    return values
