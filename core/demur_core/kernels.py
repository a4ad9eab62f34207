"""Holds the CPU's exact loops for the scores of distributions. `gpu.reference` has the same in torch.

`distributions` calls `exact_rows`, or `wide_rows` for very wide logits. Which loop runs depends on the row's
width alone, and each reads one row at a time, so a row's scores do not depend on its batch. Both fill a
column of `table` per row, in the order of `row_scores.ROWS`, and put its top class in `tops`.

A row's *peak* is its largest logit. A class's *ratio* w is its probability over the top class's, which is
exp(logit - peak). Every score follows from a few sums of the other classes' ratios, which `scores_of` names.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_core import arrays
from demur_core.arrays import Floats, Integers
from demur_core.compiled import compiled, inlined
from demur_core.row_scores import ENERGY, PEAK, SURPRISE

Singles = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# A loop that takes raw bytes is told their float type by one of these codes.
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = range(4)
FLOAT_CODES = {
    np.dtype(np.float16): FLOAT16,
    arrays.BFLOAT16: BFLOAT16,
    np.dtype(np.float32): FLOAT32,
    np.dtype(np.float64): FLOAT64,
}

_BLOCK = 1024  # short enough for float32 sums and the first cache
_NEGLIGIBLE = np.float32(-40)  # e^-40 is lost in any sum, and its square would be a slow subnormal
_LOG2_E = np.float32(1 / math.log(2))
_LN_2 = np.float32(math.log(2))
_CERTAIN_LEAD = 1000  # e^-1000 is 0 in float64, so a top logit with that lead leaves the others nothing
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the nearest whole number in the low bits
# exp(r) within half a ln 2 of 0, to 3e-7: Taylor's series to the sixth power.
_C2, _C3, _C4, _C5, _C6 = (np.float32(1 / math.factorial(power)) for power in range(2, 7))
# Plain numbers would turn a loop's float32 into float64.
_ZERO = np.float32(0)
_ONE = np.float32(1)


@inlined
def scores_of(
    width: int,
    log_width: float,
    nats_per_unit: float,
    second: Any,
    rest: Any,
    squares: Any,
    entropies: Any,
    surprise: Any,
) -> tuple[Any, ...]:
    """Return `row_scores.SCORES` for one row of `width` classes, or for a vector of rows.

    Args:
        second: The largest ratio w among the classes other than the top one.
        rest: The sum of w over those classes. The top probability is then 1 / (1 + rest).
        squares: The sum of w^2 over them.
        entropies: The sum of -w log w over them.
        surprise: log(1 + rest), which is -log of the top probability.
    """
    total = 1 + rest
    uniform_miss = 1 - 1 / width  # the most that 1 - max p, or the Gini impurity, can be
    entropy = surprise + entropies / total
    gini = (rest * (2 + rest) - squares) / (total * total)
    return (
        entropy / nats_per_unit,
        1 / total,  # max_prob
        (1 - second) / total,  # margin
        gini,
        min(entropy / log_width, 1.0),  # entropy_norm
        min(rest / total / uniform_miss, 1.0),  # max_prob_inv
        min((rest + second) / total, 1.0),  # margin_inv
        min(gini / uniform_miss, 1.0),  # gini_norm
    )


@compiled()
def _write_scores(
    table: Floats,
    row: int,
    width: int,
    nats_per_unit: float,
    peak: float,
    second: float,
    rest: float,
    squares: float,
    entropies: float,
) -> None:
    """Write a row's column of the table, from its peak and the sums that `scores_of` takes."""
    surprise = math.log1p(rest)
    scores = scores_of(width, math.log(width), nats_per_unit, second, rest, squares, entropies, surprise)
    for place in range(len(scores)):
        table[place, row] = scores[place]
    table[ENERGY, row] = -(peak + surprise)
    table[PEAK, row] = peak
    table[SURPRISE, row] = surprise


@compiled()
def _top_two(values: NDArray[np.floating]) -> tuple[int, float, float]:
    """Return the first largest's index, its value (NaN if any is), and the largest of the others."""
    top = 0
    peak = -math.inf
    second = -math.inf
    for index in range(len(values)):
        value = values[index]
        if not value <= second:
            if math.isnan(value):
                return index, math.nan, second
            if value > peak:
                top, peak, second = index, value, peak
            else:
                second = value
    return top, peak, second


@compiled()
def exact_rows(values: Floats, are_probs: bool, nats_per_unit: float, table: Floats, tops: Integers) -> None:
    """Score `[N, C]` logits or probabilities in float64, and turn them into probabilities in place.

    The peak that is written for probabilities is their sum, or NaN if one is negative.
    """
    for row in range(len(values)):
        outputs = values[row]
        top, peak, _ = _top_two(outputs)
        second = rest = squares = entropies = 0.0
        for index in range(len(outputs)):
            value = outputs[index]
            ratio = value / peak if are_probs else math.exp(value - peak)
            outputs[index] = value if are_probs else ratio
            if index != top and ratio > 0:
                second = max(second, ratio)
                rest = rest + ratio
                squares = squares + ratio * ratio
                entropies -= ratio * (math.log(ratio) if are_probs else value - peak)
        if are_probs:
            peak = outputs.sum() if outputs.min() >= 0 else math.nan
        outputs /= peak if are_probs else 1 + rest
        tops[row] = top
        _write_scores(table, row, len(outputs), nats_per_unit, peak, second, rest, squares, entropies)


@compiled()
def exact_probs(passes: NDArray[np.floating], are_probs: bool, means: Floats) -> None:
    """Fill `[B, C]` with the mean probabilities of valid `[S, B, C]` outputs, and work out no scores.

    The steps are those of `exact_rows`, on each pass and then on their sum, so every bit is the same.
    """
    n_passes, n_items, width = passes.shape
    terms = np.empty(width)
    for item in range(n_items):
        mean = means[item]
        for index in range(width):
            mean[index] = 0.0
        for number in range(n_passes):
            for index in range(width):
                terms[index] = passes[number, item, index]
            total = terms.sum() if are_probs else _exponentiate(terms)
            for index in range(width):
                mean[index] += terms[index] / total
        if n_passes > 1:
            total = mean.sum()
            for index in range(width):
                mean[index] /= total


@inlined
def _exponentiate(logits: Floats) -> float:
    """Turn each logit into its ratio, in place, and return the sum of the ratios."""
    top = 0
    peak = logits[0]
    for index in range(len(logits)):  # with no NaN to heed, it needs no branch, unlike `_top_two`
        top = index if logits[index] > peak else top
        peak = max(peak, logits[index])
    rest = 0.0
    for index in range(len(logits)):
        ratio = math.exp(logits[index] - peak)
        logits[index] = ratio
        if index != top:
            rest += ratio
    return 1 + rest


@compiled()
def as_singles(raw: Bytes, float_code: int, scratch: Singles) -> Singles:
    """Read the bytes of 16- or 32-bit floats as float32. Those of 16 bits are widened into `scratch`.

    numba has no 16-bit floats. A bfloat16 is the upper half of a float32. A float16 has its exponent
    rebiased, unless it is subnormal: its bits then count units of 2^-24.
    """
    if float_code == FLOAT32:
        return raw.view(np.float32)
    halves = raw.view(np.uint16)
    bits = scratch.view(np.uint32)
    if float_code == BFLOAT16:
        for index in range(len(halves)):
            bits[index] = np.uint32(halves[index]) << 16
    else:
        for index in range(len(halves)):
            half = np.uint32(halves[index])
            size = np.uint32(half & 0x7FFF)
            # From 0x7C00 on it is infinity or NaN, whose exponent must stay all ones.
            normal = np.uint32((size << 13) + np.uint32(0x70000000 if size >= 0x7C00 else 0x38000000))
            subnormal = np.float32(np.float32(np.int32(size)) * np.float32(2**-24)).view(np.uint32)
            bits[index] = (normal if size >= 0x400 else subnormal) | np.uint32((half & 0x8000) << 16)
    return scratch[: len(halves)]


@compiled()
def _largest(values: Singles) -> float:
    """Return the largest value, or NaN if any is.

    Their bits are compared as integers, since a float maximum that heeds NaN does not vectorise. Flipping all
    but the sign bit of a negative number puts the integers in the floats' order.
    """
    bits = values.view(np.int32)
    best = np.int32(-(2**31))
    widest = np.int32(0)
    for index in range(len(bits)):
        word = bits[index]
        best = max(best, np.int32(word ^ ((word >> 31) & 0x7FFFFFFF)))
        widest = max(widest, np.int32(word & 0x7FFFFFFF))
    if widest > 0x7F800000:  # only a NaN's bits are above infinity's
        return math.nan
    return float(np.int32(best ^ ((best >> 31) & 0x7FFFFFFF)).view(np.float32))


@compiled()
def _wide_top_two(raw: Bytes, float_code: int, step: int, scratch: Singles) -> tuple[int, float, float]:
    """Return what `_top_two` does, for a row of raw bytes that is read `step` bytes at a time."""
    if float_code == FLOAT64:
        return _top_two(raw.view(np.float64))
    best = 0
    peak = -math.inf
    second = -math.inf
    for start in range(0, len(raw), step):
        largest = _largest(as_singles(raw[start : start + step], float_code, scratch))
        if math.isnan(largest):
            return 0, largest, second
        if largest > peak:
            best, peak, second = start, largest, peak
        else:
            second = max(second, largest)
    top, _, runner_up = _top_two(as_singles(raw[best : best + step], float_code, scratch))
    return best // step * _BLOCK + top, peak, max(second, runner_up)


@compiled(fastmath={"contract"})
def _exponentials(values: Singles, shift: np.float32, gaps: Singles, ratios: Singles) -> None:
    """Fill `gaps` with each value less `shift`, and `ratios` with e to the power of that.

    Both get 0 where the gap is positive or negligible. A gap is split into n ln 2 + r: a series gives e^r,
    and n is added to the exponent's bits.
    """
    for index in range(len(values)):
        gap = values[index] - shift
        is_kept = (gap <= _ZERO) & (gap >= _NEGLIGIBLE)
        gap = gap if is_kept else _ZERO
        rounded = np.float32(gap * _LOG2_E + _ROUNDER)
        r = gap - (rounded - _ROUNDER) * _LN_2
        series = _ONE + r * (_ONE + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * _C6)))))
        ratio = np.int32(np.float32(series).view(np.int32) + (rounded.view(np.int32) << 23)).view(np.float32)
        gaps[index] = gap
        ratios[index] = ratio if is_kept else _ZERO


@compiled(fastmath={"contract", "reassoc"})
def _sums(gaps: Singles, ratios: Singles, count: int) -> tuple[Any, Any, Any]:
    """Return the sums of w, of w^2 and of w log w, over the first `count` ratios."""
    total = squares = moment = _ZERO
    for index in range(count):
        ratio = ratios[index]
        total = total + ratio
        squares = squares + ratio * ratio
        moment = moment + ratio * gaps[index]
    return total, squares, moment


@compiled()
def wide_rows(
    raw: Bytes, float_code: int, width: int, nats_per_unit: float, table: Floats, tops: Integers
) -> None:
    """Score logits that come as rows of bytes, in float32 blocks, with no temporary as long as a row.

    Terms are taken relative to the second largest logit and scaled in float64 afterwards. However sure the
    row, they then neither underflow nor drown in the top one.
    """
    step = _BLOCK * (raw.shape[1] // width)
    scratch = np.empty(_BLOCK, np.float32)
    gaps = np.empty(_BLOCK, np.float32)
    ratios = np.empty(_BLOCK, np.float32)
    for row in range(len(raw)):
        top, peak, second = _wide_top_two(raw[row], float_code, step, scratch)
        tops[row] = top
        lead = peak - second
        if not (math.isfinite(peak) and lead < _CERTAIN_LEAD):
            _write_scores(table, row, width, nats_per_unit, peak, 0.0, 0.0, 0.0, 0.0)
            continue
        total = squares = -1.0 if lead == 0 else 0.0  # a tied top one is among the terms
        moment = 0.0
        for start in range(0, raw.shape[1], step):
            block = raw[row, start : start + step]
            if float_code == FLOAT64:
                doubles = block.view(np.float64)
                for index in range(len(doubles)):
                    scratch[index] = doubles[index] - second
                values = scratch[: len(doubles)]
                shift = _ZERO
                if lead < 1e-30 and lead > 0 and start // step == top // _BLOCK:
                    values[top % _BLOCK] = _ONE  # so slight a lead may round to a tie
            else:
                values = as_singles(block, float_code, scratch)
                shift = np.float32(second)
            _exponentials(values, shift, gaps, ratios)
            sums = _sums(gaps, ratios, len(values))
            total = total + sums[0]
            squares = squares + sums[1]
            moment = moment + sums[2]
        scale = math.exp(-lead)
        entropies = scale * (lead * total - moment)
        _write_scores(
            table, row, width, nats_per_unit, peak, scale, scale * total, scale * scale * squares, entropies
        )
