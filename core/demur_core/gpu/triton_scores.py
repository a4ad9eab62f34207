"""Holds the last steps of the Triton kernels for distributions: from a row's summary to its scores.

A kernel fills `results`, in float64, with a column for each row of its input. The last entry of a column
holds the bits of an int64, the top class, so that everything leaves the GPU in one copy. `exists` masks the
rows past the input's end.

In these kernels `x == x` stands for "is not NaN", and adding `x - x` carries a fault into a result.
A Python float that is no operand of a float64 tensor would be read as float32, hence the uses of `tl.full`.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from demur_core import rounding, row_scores

N_RESULTS = len(row_scores.ROWS) + 1
ENERGY = tl.constexpr(row_scores.ENERGY)
PEAK = tl.constexpr(row_scores.PEAK)
SURPRISE = tl.constexpr(row_scores.SURPRISE)
TOP = tl.constexpr(N_RESULTS - 1)
MINUS_INFINITY = tl.constexpr(float("-inf"))

_DIGITS = tl.constexpr(rounding.SIGNIFICANT_DIGITS)
_LOG10_E = tl.constexpr(0.4342944819032518)
_LOSES_FRACTIONS = tl.constexpr(1.5 * 2**52)  # a float64 of this size is a whole number


@cache
def powers_of_ten(device: torch.device) -> Tensor:
    """Return the table that `rounded` reads."""
    return torch.tensor(rounding.POWERS_OF_TEN, device=device)


@triton.jit
def rounded(scores: tl.tensor, powers: tl.tensor) -> tl.tensor:
    """Round as `rounding.rounded` does, but for a rare unit in the last digit kept."""
    sizes = tl.abs(scores)
    sizes = tl.where(sizes > 1e-290, sizes, 1e-290)  # NaN too, which keeps the look-up inside its table
    sizes = tl.where(sizes < 1e20, sizes, 1e20)
    exponents = tl.floor(tl.log(sizes) * _LOG10_E).to(tl.int32)
    scale = tl.load(powers + tl.maximum(-exponents + (_DIGITS - 1), 0))
    digits = (scores * scale + _LOSES_FRACTIONS) - _LOSES_FRACTIONS
    return digits / scale + (scores - scores)


@triton.jit
def below(values: tl.tensor, peak: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return how far each value is under the peak, and e to minus that. Both are 0 where that underflows."""
    depths = peak - values.to(tl.float64)
    are_kept = depths < 1000
    return tl.where(are_kept, depths, 0.0), tl.where(are_kept, tl.exp(-depths), 0.0)


@triton.jit
def log1p(values: tl.tensor) -> tl.tensor:
    """Return log(1 + x), undoing what the sum loses of a small x."""
    total = 1 + values
    return tl.where(total == 1, values, tl.log(total) * (values / (total - 1)))


@triton.jit
def store_score(
    place: tl.tensor, score: tl.tensor, exists: tl.tensor, powers: tl.tensor, rounds: tl.tensor
) -> None:
    """Store one score of each row that exists, rounded if `rounds` is set."""
    if rounds != 0:
        score = rounded(score, powers)
    tl.store(place, score, exists)


@triton.jit
def store_top(place: tl.tensor, top: tl.tensor, exists: tl.tensor) -> None:
    """Store each row's top class as the bits of an int64."""
    tl.store(place, top.to(tl.int64).to(tl.float64, bitcast=True), exists)


@triton.jit
def store_scores(
    column: tl.tensor,
    n_rows: tl.tensor,
    exists: tl.tensor,
    summary: tl.tuple,
    width: tl.tensor,
    in_bits: tl.tensor,
    powers: tl.tensor,
    rounds: tl.tensor,
) -> tl.tensor:
    """Store `row_scores.SCORES` as `kernels.scores_of` defines them, and return the entropy, not rounded.

    A summary is the *peak*, or largest logit, the top class, and over the other classes the largest w and the
    sums of w, w^2 and -w log w, where w is a probability over the top one. A row whose peak is not finite
    gets a NaN entropy.
    """
    peak, _, second, rest, squares, entropies = summary
    total = 1 + rest
    classes = width.to(tl.float64)
    nats = log1p(rest) + entropies / total + (peak - peak)
    entropy = tl.where(in_bits != 0, nats / tl.log(tl.full((), 2, tl.float64)), nats)
    gini = (rest * (2 + rest) - squares) / (total * total)
    uniform_miss = 1 - 1 / classes
    scores = (
        entropy,
        1 / total,
        (1 - second) / total,
        gini,
        tl.minimum(nats / tl.log(classes), 1.0),
        tl.minimum(rest / total / uniform_miss, 1.0),
        tl.minimum((rest + second) / total, 1.0),
        tl.minimum(gini / uniform_miss, 1.0),
    )
    for place in tl.static_range(ENERGY):
        store_score(column + place * n_rows, scores[place], exists, powers, rounds)
    return entropy


@triton.jit
def store_row(
    column: tl.tensor,
    n_rows: tl.tensor,
    exists: tl.tensor,
    summary: tl.tuple,
    width: tl.tensor,
    in_bits: tl.tensor,
    powers: tl.tensor,
    rounds: tl.tensor,
) -> None:
    """Store `row_scores.ROWS`, then the top class."""
    peak, top, _, rest, _, _ = summary
    surprise = log1p(rest)
    store_scores(column, n_rows, exists, summary, width, in_bits, powers, rounds)
    store_score(column + ENERGY * n_rows, -(peak + surprise), exists, powers, rounds)
    tl.store(column + PEAK * n_rows, peak, exists)
    tl.store(column + SURPRISE * n_rows, surprise, exists)
    store_top(column + TOP * n_rows, top, exists)
