"""Holds the Triton kernels for wide rows of logits. `fused` launches them, and `reference` defines them.

A row is cut into tiles, and each tile is read once, by a *program* (one instance of a kernel) of its own, so
a lone row fills the GPU as a batch does. A second kernel joins each row's tile summaries in float64. The
tiles, and the order of every sum, depend on the row's width alone: neither its batch, its address nor its
float type moves a bit.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from demur_core.gpu.triton_scores import MINUS_INFINITY, N_RESULTS, below, powers_of_ten, store_row

# A tile is STEPS loads of LANES logits, all held in registers. These sizes were the fastest on an H100.
STEPS = 16
LANES = 128
WARPS = 1
TILE = STEPS * LANES
TILES_AT_ONCE = 128

_VECTOR = 8  # logits to one load, where rows start on such a boundary
_N_SUMS = tl.constexpr(6)  # the numbers in a tile's summary
_NEGLIGIBLE = tl.constexpr(-40.0)  # e^-40 is lost in any sum that holds a 1
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _pairwise_sum(terms: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Sum COUNT terms, neighbours first.

    `tl.sum` alone would follow the registers' layout, which varies with alignment.
    """
    for level in tl.static_range(1, 12):
        if COUNT >> level > 1:
            terms = tl.sum(tl.reshape(terms, (COUNT >> level, 2)), 1)
    return tl.sum(terms, 0)


@triton.jit(
    do_not_specialize=["n_positions", "sequence_stride", "stride", "class_stride", "width", "n_tiles"]
)
def summarise_tiles(
    logits: tl.tensor,
    summaries: tl.tensor,
    n_positions: tl.tensor,
    sequence_stride: tl.tensor,
    stride: tl.tensor,
    class_stride: tl.tensor,
    width: tl.tensor,
    n_tiles: tl.tensor,
    IS_SPACED: tl.constexpr,
    VECTOR: tl.constexpr,
    STEPS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Store the six numbers that summarise one tile of a row.

    They are its largest logit, the first place of that, the largest of the others, and over those others the
    sums of w, w^2 and w log w. Each w is a probability relative to the largest of the others, so however sure
    the row, its terms neither underflow nor drown in the top one. A NaN reaches the sums.

    The rows' strides and `width` count vectors, which tells the compiler that wide loads are safe.
    """
    program = tl.program_id(0)
    first = program % n_tiles * (STEPS * LANES)
    lanes = tl.arange(0, LANES)
    row = program // n_tiles
    sequence = (row // n_positions).to(tl.int64)
    position = (row % n_positions).to(tl.int64)
    start = logits + (sequence * sequence_stride + position * stride) * VECTOR
    if IS_SPACED:
        start += (first + lanes) * class_stride.to(tl.int64)
        leap = LANES * class_stride.to(tl.int64)
    else:
        start += first + lanes
        leap = LANES
    left = width * VECTOR - first

    # Each lane keeps its winner, and sets aside the loser of each comparison.
    winners = tl.load(start, lanes < left, MINUS_INFINITY).to(tl.float32)
    won_at = tl.zeros((LANES,), tl.int32)
    runners_up = tl.full((LANES,), MINUS_INFINITY, tl.float32)
    others = ()
    for step in tl.static_range(1, STEPS):
        values = tl.load(start + step * leap, lanes < left - step * LANES, MINUS_INFINITY).to(tl.float32)
        losers = tl.minimum(winners, values, propagate_nan=tl.PropagateNan.ALL)
        won_at = tl.where(values > winners, step * LANES, won_at)
        winners = tl.maximum(winners, values)
        runners_up = tl.maximum(runners_up, losers)
        others += (losers,)
    peak = tl.max(winners, 0)
    top = tl.min(tl.where(winners == peak, won_at + lanes, STEPS * LANES), 0)
    winners = tl.where(won_at + lanes == top, MINUS_INFINITY, winners)
    others += (winners,)
    second = tl.max(tl.maximum(runners_up, winners), 0)

    shift = tl.where(second > MINUS_INFINITY, second, 0.0)
    total = tl.zeros((LANES,), tl.float32)
    squares = tl.zeros((LANES,), tl.float32)
    moment = tl.zeros((LANES,), tl.float32)
    for step in tl.static_range(STEPS):
        gaps = tl.maximum(others[step] - shift, _NEGLIGIBLE, propagate_nan=tl.PropagateNan.ALL)
        ratios = tl.exp2(gaps * _LOG2_E)
        total = total + ratios
        squares = tl.fma(ratios, ratios, squares)
        moment = tl.fma(ratios, gaps, moment)

    summary = summaries + program.to(tl.int64) * _N_SUMS
    tl.store(summary, peak)
    tl.store(summary + 1, top.to(tl.float32))
    tl.store(summary + 2, second)
    tl.store(summary + 3, _pairwise_sum(total, LANES))
    tl.store(summary + 4, _pairwise_sum(squares, LANES))
    tl.store(summary + 5, _pairwise_sum(moment, LANES))


@triton.jit(do_not_specialize=["n_rows", "width", "n_tiles", "in_bits", "rounds"])
def join_tiles(
    summaries: tl.tensor,
    results: tl.tensor,
    powers: tl.tensor,
    n_rows: tl.tensor,
    width: tl.tensor,
    n_tiles: tl.tensor,
    in_bits: tl.tensor,
    rounds: tl.tensor,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Join one row's tile summaries, each rescaled to the row's peak, and fill its column of `results`."""
    row = tl.program_id(0).to(tl.int64)
    row_summaries = summaries + row * n_tiles * _N_SUMS
    block = tl.arange(0, BLOCK)

    highest = tl.full((), MINUS_INFINITY, tl.float32)
    top_tile = tl.full((), 0, tl.int32)
    for first in range(0, n_tiles, BLOCK):
        peaks = tl.load(row_summaries + (first + block) * _N_SUMS, first + block < n_tiles, MINUS_INFINITY)
        block_peak = tl.max(peaks, 0)
        top_tile = tl.where(
            block_peak > highest, first + tl.min(tl.where(peaks == block_peak, block, BLOCK), 0), top_tile
        )
        highest = tl.maximum(highest, block_peak)
    peak = highest.to(tl.float64)

    rests = tl.zeros((BLOCK,), tl.float64)
    all_squares = tl.zeros((BLOCK,), tl.float64)
    entropies = tl.zeros((BLOCK,), tl.float64)
    seconds = tl.zeros((BLOCK,), tl.float64)
    for first in range(0, n_tiles, BLOCK):
        tiles = first + block
        summary = row_summaries + tiles * _N_SUMS
        exists = tiles < n_tiles
        top_depth, top_ratio = below(tl.load(summary, exists & (tiles != top_tile), MINUS_INFINITY), peak)
        depth, scale = below(tl.load(summary + 2, exists, MINUS_INFINITY), peak)
        sums = tl.load(summary + 3, exists, 0.0).to(tl.float64)
        moments = tl.load(summary + 5, exists, 0.0).to(tl.float64)
        rests += top_ratio + scale * sums
        tile_squares = tl.load(summary + 4, exists, 0.0).to(tl.float64)
        all_squares += top_ratio * top_ratio + scale * scale * tile_squares
        entropies += top_ratio * top_depth + scale * (depth * sums - moments)
        seconds = tl.maximum(seconds, tl.maximum(top_ratio, scale))
    rest = tl.sum(rests, 0)
    squares = tl.sum(all_squares, 0)
    second = tl.max(seconds, 0)

    peak = tl.where(rest == rest, peak, rest)  # a NaN in the sums marks the row as invalid
    top = top_tile.to(tl.int64) * TILE + tl.load(row_summaries + top_tile * _N_SUMS + 1).to(tl.int64)
    whole = peak, top, second, rest, squares, tl.sum(entropies, 0)
    store_row(results + row, n_rows.to(tl.int64), row < n_rows, whole, width, in_bits, powers, rounds)


def wide_rows(logits: Tensor, in_bits: bool, rounds: bool) -> Tensor:
    """Return `[N_RESULTS, N]` for the N rows of `[V]`, `[N, V]` or `[B, T, V]` logits of 16 or 32 bits."""
    n_sequences, n_positions, width = (1, 1, *logits.shape)[-3:]
    sequence_stride, stride, class_stride = (0, 0, *logits.stride())[-3:]
    count = n_sequences * n_positions
    n_tiles = math.ceil(width / TILE)
    is_spaced = class_stride != 1
    vector = _VECTOR
    if is_spaced or width % _VECTOR or stride % _VECTOR or sequence_stride % _VECTOR:
        vector = 1
    layout = (n_positions, sequence_stride // vector, stride // vector, class_stride, width // vector)
    summaries = logits.new_empty((count * n_tiles, _N_SUMS.value), dtype=torch.float32)
    summarise_tiles[(count * n_tiles,)](
        logits, summaries, *layout, n_tiles, is_spaced, vector, STEPS, LANES, num_warps=WARPS
    )
    results = logits.new_empty((N_RESULTS, count), dtype=torch.float64)
    settings = (count, width, n_tiles, int(in_bits), int(rounds), TILE, TILES_AT_ONCE)
    join_tiles[(count,)](summaries, results, powers_of_ten(logits.device), *settings, num_warps=1)
    return results
