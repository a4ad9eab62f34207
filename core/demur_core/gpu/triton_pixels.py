"""Holds the Triton kernels for a segmentation's `[S,B,C,H,W]` outputs, of any strides.

A *program*, which is one instance of a kernel, takes one *part* of an image, a tile of every class by some
pixels at a time, and leaves its sums. Each logit is read once. A second kernel joins each image's parts in
float64, in an order that its batch does not change. `gpu.pixels` launches them, and the arithmetic is that of
`pixels.kernels`.

The three *maps* are each pixel's class, its *doubt* (1 less its top probability), and its probability of
being in a class that `is_positive` flags. A pixel is *plainly valid* if its outputs surely give
probabilities, and otherwise counts as a *fault*. `adjoining` names what follows on in memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from demur_core import checks

TILE = 2048  # the numbers in a tile
STEPS = 16  # the tiles in a part
WARPS = 4
OPTIONS = {"enable_fp_fusion": False}  # so that the order of two passes cannot break a tie

_SLACK = tl.constexpr(checks.PLAIN_SUM_SLACK)
_SIZES = ["n_passes", "n_classes", "n_pixels", "width", "n_parts"]
_STRIDES = [f"{axis}_stride" for axis in ("pass", "image", "class", "row", "column")]


@triton.jit
def _weigh(values: tl.tensor, classes: tl.tensor, is_class: tl.tensor, ARE_PROBS: tl.constexpr) -> tl.tensor:
    """Return a tile's probabilities, and each pixel's top class, doubt, entropy and plain validity."""
    values = tl.where(is_class, values, 0.0 if ARE_PROBS else float("-inf"))
    peak = tl.max(values, 0)
    top = tl.min(tl.where(values == peak[None, :], classes, classes.shape[0]), 0)
    if ARE_PROBS:
        weights = values
        top_weight = peak
        gaps = tl.log(values / peak[None, :])
    else:
        gaps = values - peak[None, :]
        weights = tl.exp(gaps)
        top_weight = 1.0
    others = tl.where(classes == top[None, :], 0.0, weights)
    rest = tl.sum(others, 0)
    moment = tl.sum(tl.where(gaps > float("-inf"), others * gaps, 0.0), 0)
    whole = top_weight + rest
    if ARE_PROBS:
        is_plain = (tl.abs(whole - 1) <= _SLACK) & (tl.min(values, 0) >= 0)
    else:
        is_plain = (whole >= 1) & (tl.abs(peak) < float("inf"))

    odds = rest / top_weight
    rounded = (1 + odds) - 1
    surprise = tl.where(rounded == 0, odds, tl.log(1 + odds) * (odds / rounded))  # log1p
    scale = 1 / whole
    return weights * scale[None, :], top, rest / whole, surprise - moment * scale, is_plain


@triton.jit(do_not_specialize=["outputs", *_SIZES, *_STRIDES])
def score_parts(
    outputs: tl.tensor,
    is_positive: tl.tensor,
    prediction: tl.tensor,
    doubts: tl.tensor,
    positive_probs: tl.tensor,
    sums: tl.tensor,
    n_passes: tl.tensor,
    n_classes: tl.tensor,
    n_pixels: tl.tensor,
    width: tl.tensor,
    n_parts: tl.tensor,
    pass_stride: tl.tensor,
    image_stride: tl.tensor,
    class_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    ARE_PROBS: tl.constexpr,
    IS_SIGMOID: tl.constexpr,
    HAS_PASSES: tl.constexpr,
    HAS_POSITIVE: tl.constexpr,
    ADJOINING: tl.constexpr,
    CLASSES: tl.constexpr,
    PIXELS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Fill one part of the maps, and its `[4, CLASSES]` sums.

    Three rows have each class's predicted pixels, their doubt, and its probability in the other pixels.
    The last begins with the entropy, the passes' expected entropy, and the count of faults.
    """
    real: tl.constexpr = tl.float64 if outputs.dtype.element_ty == tl.float64 else tl.float32
    program = tl.program_id(0).to(tl.int64)
    image = program // n_parts
    part = program % n_parts
    labels = tl.arange(0, CLASSES)
    classes = labels[:, None]
    is_class = classes < n_classes
    # A stride that is known to be 1 tells the compiler along which axis to lay its threads.
    channels = classes if ADJOINING == "classes" else classes * class_stride.to(tl.int64)
    sizes = tl.zeros((CLASSES, PIXELS), real)
    missing = sizes
    strays = sizes
    entropies = tl.zeros((PIXELS,), real)
    expected_entropies = entropies
    faults = entropies
    for step in range(STEPS):
        pixels = (part * STEPS + step) * PIXELS + tl.arange(0, PIXELS)
        exists = pixels < n_pixels
        if ADJOINING == "pixels":
            offsets = pixels
        elif ADJOINING == "classes":
            offsets = pixels * column_stride
        else:
            offsets = pixels // width * row_stride + pixels % width * column_stride
        places = outputs + image * image_stride + channels + offsets[None, :]

        probs = tl.zeros((CLASSES, PIXELS), real)
        top = tl.zeros((PIXELS,), tl.int32)
        doubt = tl.zeros((PIXELS,), real)
        entropy = tl.zeros((PIXELS,), real)
        for _number in range(n_passes if HAS_PASSES else 1):
            values = tl.load(places, is_class & exists[None, :], 1.0).to(real)
            if IS_SIGMOID and ARE_PROBS:
                values = tl.where(classes == 0, 1 - values, values)
            elif IS_SIGMOID:
                values = tl.where(classes == 0, -values, values)
                values = tl.where(values > 0, 0.0, values)  # neither is +inf, though the logit may be
            pass_probs, top, doubt, entropy, is_plain = _weigh(values, classes, is_class, ARE_PROBS)
            probs += pass_probs
            expected_entropies += tl.where(exists, entropy, 0.0)
            faults += tl.where(exists & ~is_plain, 1.0, 0.0)
            places += pass_stride
        if HAS_PASSES:
            probs, top, doubt, entropy, _is_plain = _weigh(probs, classes, is_class, True)

        is_top = (classes == top[None, :]) & exists[None, :]
        sizes += tl.where(is_top, 1.0, 0.0)
        missing += tl.where(is_top, doubt[None, :], 0.0)
        strays += tl.where(exists[None, :] & ~is_top, probs, 0.0)
        entropies += tl.where(exists, entropy, 0.0)
        cells = image * n_pixels + pixels
        tl.store(prediction + cells, top.to(tl.int64), exists)
        tl.store(doubts + cells, doubt.to(tl.float32), exists)
        if HAS_POSITIVE:
            chance = tl.sum(tl.where(tl.load(is_positive + classes, is_class, 0) != 0, probs, 0.0), 0)
            tl.store(positive_probs + cells, tl.minimum(chance, 1.0).to(tl.float32), exists)

    part_sums = sums + program * (4 * CLASSES) + labels
    tl.store(part_sums, tl.sum(sizes.to(tl.float64), 1))
    tl.store(part_sums + CLASSES, tl.sum(missing.to(tl.float64), 1))
    tl.store(part_sums + 2 * CLASSES, tl.sum(strays.to(tl.float64), 1))
    totals = tl.where(labels == 0, tl.sum(entropies.to(tl.float64), 0), tl.sum(faults.to(tl.float64), 0))
    totals = tl.where(labels == 1, tl.sum(expected_entropies.to(tl.float64), 0) / n_passes, totals)
    tl.store(part_sums + 3 * CLASSES, totals)


@triton.jit(do_not_specialize=["n_pixels", "n_parts"])
def join_parts(
    sums: tl.tensor,
    results: tl.tensor,
    n_pixels: tl.tensor,
    n_parts: tl.tensor,
    CLASSES: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Fill one image's row of `results`.

    It has 1 less the soft Dice; the pixels' mean entropy, doubt and expected entropy; and 1 if all are valid.
    """
    image = tl.program_id(0).to(tl.int64)
    labels = tl.arange(0, CLASSES)
    size = tl.zeros((CLASSES,), tl.float64)
    missing = size
    stray = size
    totals = size
    for first in range(0, n_parts, PARTS):
        parts = first + tl.arange(0, PARTS)[:, None]
        places = sums + (image * n_parts + parts) * (4 * CLASSES) + labels[None, :]
        exists = parts < n_parts
        size += tl.sum(tl.load(places, exists, 0.0), 0)
        missing += tl.sum(tl.load(places + CLASSES, exists, 0.0), 0)
        stray += tl.sum(tl.load(places + 2 * CLASSES, exists, 0.0), 0)
        totals += tl.sum(tl.load(places + 3 * CLASSES, exists, 0.0), 0)
    shortfalls = tl.where(size > 0, (missing + stray) / (2 * size - missing + stray), 0.0)
    row = results + 5 * image
    tl.store(row, tl.sum(shortfalls, 0) / tl.sum((size > 0).to(tl.float64), 0))
    tl.store(row + 1, tl.sum(tl.where(labels == 0, totals, 0.0), 0) / n_pixels)
    tl.store(row + 2, tl.sum(missing, 0) / n_pixels)
    tl.store(row + 3, tl.sum(tl.where(labels == 1, totals, 0.0), 0) / n_pixels)
    tl.store(row + 4, (tl.sum(tl.where(labels == 2, totals, 0.0), 0) == 0).to(tl.float64))


def score_images(
    outputs: Tensor,
    are_probs: bool,
    is_positive: Tensor | None,
    maps: tuple[Tensor, ...],
    classes: int,
    adjoining: str,
) -> Tensor:
    """Fill the three maps, and return the `[B, 5]` table. A tile has room for `classes`: 4 or more."""
    n_passes, n_images, n_channels, height, width = outputs.shape
    if n_channels == 1:  # a sigmoid's one channel is read as both classes
        outputs = outputs.expand(-1, -1, 2, -1, -1)
    n_pixels = height * width
    pixels = TILE // classes
    n_parts = triton.cdiv(n_pixels, pixels * STEPS)
    sums = outputs.new_empty((n_images, n_parts, 4, classes), dtype=torch.float64)
    table = outputs.new_empty((n_images, 5), dtype=torch.float64)
    sizes = (n_passes, outputs.shape[2], n_pixels, width, n_parts)
    variant = (are_probs, n_channels == 1, n_passes > 1, is_positive is not None, adjoining)
    score_parts[(n_images * n_parts,)](
        outputs,
        is_positive,
        *maps,
        sums,
        *sizes,
        *outputs.stride(),
        *variant,
        classes,
        pixels,
        STEPS,
        num_warps=WARPS,
        **OPTIONS,
    )
    join_parts[(n_images,)](sums, table, n_pixels, n_parts, classes, pixels, num_warps=WARPS)
    return table
