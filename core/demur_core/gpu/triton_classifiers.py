"""Holds the Triton kernels for a classifier's `[S, B, C]` outputs, of any width and any strides.

A *program*, which is one instance of a kernel, takes a block of rows by columns and moves it along the rows:
many narrow rows fit in one block, and a wide row takes several. The first kernel scores each pass's rows.
Where there are several passes, a second scores their mean, which it never stores. All sums are in float64.
`fused` launches them.

The compiler is told nothing of strides and addresses. So it lays every input out alike in the registers, and
a row's scores depend on neither its batch, its layout nor its float type.
"""

import math

import triton
import triton.language as tl
from torch import Tensor, float64

from demur_core import checks
from demur_core.gpu.triton_scores import (
    ENERGY,
    MINUS_INFINITY,
    N_RESULTS,
    PEAK,
    SURPRISE,
    TOP,
    below,
    powers_of_ten,
    store_row,
    store_score,
    store_scores,
    store_top,
)

BLOCK = 256  # numbers: a program takes as many rows as fill a block, and at least one
WARPS = 4

# After `row_scores.SCORES`, several passes have `classification.OF_PASSES`, the energy and the top class.
_EXPECTED, _INFORMATION, _VARIATION, _MEAN_ENERGY, _TOP_OF_MEAN = (
    tl.constexpr(ENERGY.value + place) for place in range(5)
)
_SUM_SLACK = tl.constexpr(checks.PLAIN_SUM_SLACK)
_INFINITY = tl.constexpr(float("inf"))
_NUMBERS = ["n_passes", "n_items", "width", "pass_stride", "item_stride", "class_stride"]
_FLAGS = ["are_probs", "in_bits"]


@triton.jit
def _read_logits(places: tl.tensor, exists: tl.tensor, are_probs: tl.tensor) -> tl.tensor:
    """Read a block as logits. NaN, and so a negative probability, becomes a peak of infinity."""
    logits = tl.load(places, exists, 0.0).to(tl.float64)
    if are_probs != 0:
        logits = tl.log(logits)
    logits = tl.where(logits == logits, logits, _INFINITY)
    return tl.where(exists, logits, MINUS_INFINITY)


@triton.jit
def _empty_summary(ROWS: tl.constexpr) -> tl.tuple:
    """Return the summaries of rows of which no class has been read yet."""
    zeros = tl.zeros((ROWS,), tl.float64)
    return (
        tl.full((ROWS,), MINUS_INFINITY, tl.float64),
        tl.zeros((ROWS,), tl.int64),
        zeros,
        zeros,
        zeros,
        zeros,
    )


@triton.jit
def _add_block(summary: tl.tuple, logits: tl.tensor, classes: tl.tensor) -> tl.tuple:
    """Add a block of later classes to its rows' summaries, as an online log-sum-exp does.

    A *summary* is the largest logit so far, its class, and over the other classes the largest w and the sums
    of w, w^2 and -w log w, where w is a probability over the top one.
    """
    old_peak, old_top, second, rest, squares, entropies = summary
    block_peak = tl.max(logits, 1)
    block_top = tl.min(tl.where(logits == block_peak[:, None], classes, 2**62), 1)
    has_new_top = block_peak > old_peak
    peak = tl.where(has_new_top, block_peak, old_peak)
    top = tl.where(has_new_top, block_top, old_top)

    # A top class that is overtaken joins the others, and they all shrink.
    lead, scale = below(old_peak, peak)
    joined = has_new_top.to(tl.float64)
    second = scale * tl.maximum(second, joined)
    entropies = scale * (entropies + lead * (rest + joined))
    rest = scale * (rest + joined)
    squares = scale * scale * (squares + joined)

    depths, ratios = below(logits, peak[:, None])
    ratios = tl.where(classes == top[:, None], 0.0, ratios)
    second = tl.maximum(second, tl.max(ratios, 1))
    rest += tl.sum(ratios, 1)
    squares += tl.sum(ratios * ratios, 1)
    entropies += tl.sum(ratios * depths, 1)
    return peak, top, second, rest, squares, entropies


@triton.jit(do_not_specialize=["outputs", *_NUMBERS, *_FLAGS])
def score_each_pass(
    outputs: tl.tensor,
    results: tl.tensor,
    powers: tl.tensor,
    n_passes: tl.tensor,
    n_items: tl.tensor,
    width: tl.tensor,
    pass_stride: tl.tensor,
    item_stride: tl.tensor,
    class_stride: tl.tensor,
    are_probs: tl.tensor,
    in_bits: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill a column of `results` for each of the S x B rows. Those of a lone pass are rounded."""
    n_rows = n_passes.to(tl.int64) * n_items
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = rows < n_rows
    starts = outputs + rows // n_items * pass_stride + rows % n_items * item_stride

    summary = _empty_summary(ROWS)
    for first in range(0, width, COLUMNS):
        classes = first + tl.arange(0, COLUMNS).to(tl.int64)[None, :]
        places = starts[:, None] + classes * class_stride
        logits = _read_logits(places, exists[:, None] & (classes < width), are_probs)
        summary = _add_block(summary, logits, classes)

    peak, top, second, rest, squares, entropies = summary
    if are_probs != 0:
        probability_sum = tl.exp(peak) * (1 + rest)
        peak = tl.where(tl.abs(probability_sum - 1) <= _SUM_SLACK, peak, _INFINITY)
    summary = peak, top, second, rest, squares, entropies
    store_row(results + rows, n_rows, exists, summary, width, in_bits, powers, n_passes == 1)


@triton.jit(do_not_specialize=["outputs", *_NUMBERS, *_FLAGS])
def score_mean_of_passes(
    outputs: tl.tensor,
    of_each_pass: tl.tensor,
    results: tl.tensor,
    powers: tl.tensor,
    n_passes: tl.tensor,
    n_items: tl.tensor,
    width: tl.tensor,
    pass_stride: tl.tensor,
    item_stride: tl.tensor,
    class_stride: tl.tensor,
    are_probs: tl.tensor,
    in_bits: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill a column of `results` for each item, given what `score_each_pass` found."""
    n_columns = n_items.to(tl.int64)
    n_rows = n_columns * n_passes
    count = n_passes.to(tl.float64)
    items = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = items < n_items

    summary = _empty_summary(ROWS)
    most_votes = tl.zeros((ROWS,), tl.int32)
    for first in range(0, width, COLUMNS):
        classes = first + tl.arange(0, COLUMNS).to(tl.int64)[None, :]
        places = outputs + items[:, None] * item_stride + classes * class_stride
        pass_results = of_each_pass + items[:, None]
        sums = tl.zeros((ROWS, COLUMNS), tl.float64)
        votes = tl.zeros((ROWS, COLUMNS), tl.int32)
        for _number in range(n_passes):
            logits = _read_logits(places, exists[:, None] & (classes < width), are_probs)
            _depths, ratios = below(logits, tl.load(pass_results + PEAK * n_rows, exists[:, None], 0.0))
            sums += ratios * tl.exp(-tl.load(pass_results + SURPRISE * n_rows, exists[:, None], 0.0))
            voted = tl.load(pass_results + TOP * n_rows, exists[:, None], 0.0).to(tl.int64, bitcast=True)
            votes += (classes == voted).to(tl.int32)
            places += pass_stride
            pass_results += n_items
        summary = _add_block(summary, tl.log(sums), classes)
        most_votes = tl.maximum(most_votes, tl.max(votes, 1))

    entropy_sum = tl.zeros((ROWS,), tl.float64)
    energy = tl.zeros((ROWS,), tl.float64)
    for number in range(n_passes):
        pass_column = of_each_pass + number * n_columns + items
        entropy_sum += tl.load(pass_column, exists, 0.0)
        energy += tl.load(pass_column + ENERGY * n_rows, exists, 0.0) / count
    expected = entropy_sum / count

    peak, top, second, rest, squares, entropies = summary
    peak = tl.where(expected == expected, peak, _INFINITY)  # one invalid pass makes its item so
    summary = (peak, top, second, rest, squares, entropies)
    column = results + items
    rounds = n_passes > 0  # always true, but a tensor
    entropy = store_scores(column, n_columns, exists, summary, width, in_bits, powers, rounds)
    information = tl.where(entropy - expected > entropy * 1e-12, entropy - expected, 0.0)
    variation = (n_passes - most_votes).to(tl.float64) / count
    store_score(column + _EXPECTED * n_columns, expected, exists, powers, rounds)
    store_score(column + _INFORMATION * n_columns, information, exists, powers, rounds)
    store_score(column + _VARIATION * n_columns, variation, exists, powers, rounds)
    store_score(column + _MEAN_ENERGY * n_columns, energy, exists, powers, rounds)
    store_top(column + _TOP_OF_MEAN * n_columns, top, exists)


def classifier_rows(outputs: Tensor, are_probs: bool, in_bits: bool, columns: int) -> Tensor:
    """Return the rounded results of `[C]`, `[B, C]` or `[S, B, C]` outputs, in blocks of so many columns."""
    n_passes, n_items, width = (1, 1, *outputs.shape)[-3:]
    strides = (0, 0, *outputs.stride())[-3:]
    rows = max(BLOCK // columns, 1)
    powers = powers_of_ten(outputs.device)
    settings = (powers, n_passes, n_items, width, *strides, int(are_probs), int(in_bits), rows, columns)
    n_rows = n_passes * n_items
    of_each_pass = outputs.new_empty((N_RESULTS, n_rows), dtype=float64)
    n_programs = math.ceil(n_rows / rows)
    score_each_pass[(n_programs,)](outputs, of_each_pass, *settings, num_warps=WARPS)
    if n_passes == 1:
        return of_each_pass
    results = outputs.new_empty((_TOP_OF_MEAN.value + 1, n_items), dtype=float64)
    n_programs = math.ceil(n_items / rows)
    score_mean_of_passes[(n_programs,)](outputs, of_each_pass, results, *settings, num_warps=WARPS)
    return results
