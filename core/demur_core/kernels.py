"""Fused CPU loops for the distribution scores. `demur_core.gpu.reference` has the same in torch.

Which loop runs depends on the row's width alone, and each reads one row at a time, so a row's scores do not
depend on its batch. Both fill a column of `table` per row, in the order of `row_scores.ROWS`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_core import arrays
from demur_core.arrays import Floats, Integers
from demur_core.compiled import compiled
from demur_core.row_scores import ENERGY, PEAK, SURPRISE
from demur_core.simd.inlining import inlined

Singles = NDArray[np.float32]
Bytes = NDArray[np.uint8]

FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = range(4)
FORMS = {
    np.dtype(np.float16): FLOAT16,
    arrays.BFLOAT16: BFLOAT16,
    np.dtype(np.float32): FLOAT32,
    np.dtype(np.float64): FLOAT64,
}

_BLOCK = 1024  # short enough for float32 sums and the first cache
_NEGLIGIBLE = np.float32(-40)  # e^-40 is lost in any sum, and its square would be a slow subnormal
_LOG2_E = np.float32(1 / math.log(2))
_LN_2 = np.float32(math.log(2))
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the nearest whole number in the low bits
# exp(r) within half a ln 2 of 0, to 3e-7: Taylor's series to the sixth power.
_C2, _C3, _C4, _C5, _C6 = (np.float32(1 / math.factorial(power)) for power in range(2, 7))
_ZERO, _ONE = np.float32(0), np.float32(1)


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
    """Give `row_scores.SCORES` of one row, or of a vector of rows.

    `rest`, `squares` and `entropies` sum w, w^2 and -w log w over the others, w being p over the top p.
    `second` is the largest w, and `surprise` is log(1 + rest).
    """
    total, uniform_miss = 1 + rest, 1 - 1 / width
    entropy = surprise + entropies / total
    gini = (rest * (2 + rest) - squares) / (total * total)
    return (
        entropy / nats_per_unit,
        1 / total,
        (1 - second) / total,
        gini,
        min(entropy / log_width, 1.0),
        min(rest / total / uniform_miss, 1.0),
        min((rest + second) / total, 1.0),
        min(gini / uniform_miss, 1.0),
    )


@compiled()
def _fill(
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
    """Write a row's column of the table."""
    surprise = math.log1p(rest)
    scores = scores_of(width, math.log(width), nats_per_unit, second, rest, squares, entropies, surprise)
    for place in range(len(scores)):
        table[place, row] = scores[place]
    table[ENERGY, row] = -(peak + surprise)
    table[PEAK, row] = peak
    table[SURPRISE, row] = surprise


@compiled()
def _top_two(values: NDArray[np.floating]) -> tuple[int, float, float]:
    """The first largest's index and value, and the largest of the others. The value is NaN if any is."""
    top, peak, second = 0, -math.inf, -math.inf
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
    """In float64, turning `values` into probabilities. For those the peak is their sum, or NaN."""
    for row in range(len(values)):
        given = values[row]
        top, peak, _ = _top_two(given)
        second = rest = squares = entropies = 0.0
        for index in range(len(given)):
            value = given[index]
            ratio = value / peak if are_probs else math.exp(value - peak)
            given[index] = value if are_probs else ratio
            if index != top and ratio > 0:
                second, rest, squares = max(second, ratio), rest + ratio, squares + ratio * ratio
                entropies -= ratio * (math.log(ratio) if are_probs else value - peak)
        if are_probs:
            peak = given.sum() if given.min() >= 0 else math.nan
        given /= peak if are_probs else 1 + rest
        tops[row] = top
        _fill(table, row, len(given), nats_per_unit, peak, second, rest, squares, entropies)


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
    """Turn each logit into its probability over the top one's, and give the sum of those."""
    top, peak = 0, logits[0]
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
def as_singles(raw: Bytes, form: int, scratch: Singles) -> Singles:
    if form == FLOAT32:
        return raw.view(np.float32)
    halves, bits = raw.view(np.uint16), scratch.view(np.uint32)
    if form == BFLOAT16:
        for index in range(len(halves)):
            bits[index] = np.uint32(halves[index]) << 16
    else:
        for index in range(len(halves)):
            half = np.uint32(halves[index])
            size = np.uint32(half & 0x7FFF)
            normal = np.uint32((size << 13) + np.uint32(0x70000000 if size >= 0x7C00 else 0x38000000))
            subnormal = np.float32(np.float32(np.int32(size)) * np.float32(2**-24)).view(np.uint32)
            bits[index] = (normal if size >= 0x400 else subnormal) | np.uint32((half & 0x8000) << 16)
    return scratch[: len(halves)]


@compiled()
def _largest(values: Singles) -> float:
    """NaN if any is. Compared as integers, since a float maximum that heeds NaN does not vectorise."""
    bits, best, widest = values.view(np.int32), np.int32(-(2**31)), np.int32(0)
    for index in range(len(bits)):
        word = bits[index]
        best = max(best, np.int32(word ^ ((word >> 31) & 0x7FFFFFFF)))
        widest = max(widest, np.int32(word & 0x7FFFFFFF))
    if widest > 0x7F800000:
        return math.nan
    return float(np.int32(best ^ ((best >> 31) & 0x7FFFFFFF)).view(np.float32))


@compiled()
def _wide_top_two(raw: Bytes, form: int, step: int, scratch: Singles) -> tuple[int, float, float]:
    if form == FLOAT64:
        return _top_two(raw.view(np.float64))
    best, peak, second = 0, -math.inf, -math.inf
    for start in range(0, len(raw), step):
        largest = _largest(as_singles(raw[start : start + step], form, scratch))
        if math.isnan(largest):
            return 0, largest, second
        if largest > peak:
            best, peak, second = start, largest, peak
        else:
            second = max(second, largest)
    top, _, runner_up = _top_two(as_singles(raw[best : best + step], form, scratch))
    return best // step * _BLOCK + top, peak, max(second, runner_up)


@compiled(fastmath={"contract"})
def _exponentials(values: Singles, shift: np.float32, gaps: Singles, ratios: Singles) -> None:
    """d = x - shift and e^d, both 0 where d is positive or negligible."""
    for index in range(len(values)):
        gap = values[index] - shift
        counts = (gap <= _ZERO) & (gap >= _NEGLIGIBLE)
        gap = gap if counts else _ZERO
        rounded = np.float32(gap * _LOG2_E + _ROUNDER)
        r = gap - (rounded - _ROUNDER) * _LN_2
        series = _ONE + r * (_ONE + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * _C6)))))
        ratio = np.int32(np.float32(series).view(np.int32) + (rounded.view(np.int32) << 23)).view(np.float32)
        gaps[index], ratios[index] = gap, ratio if counts else _ZERO


@compiled(fastmath={"contract", "reassoc"})
def _sums(gaps: Singles, ratios: Singles, count: int) -> tuple[Any, Any, Any]:
    total = squares = moment = _ZERO
    for index in range(count):
        ratio = ratios[index]
        total, squares, moment = total + ratio, squares + ratio * ratio, moment + ratio * gaps[index]
    return total, squares, moment


@compiled()
def wide_rows(raw: Bytes, form: int, width: int, nats_per_unit: float, table: Floats, tops: Integers) -> None:
    """Logits as rows of bytes, in vectorised float32 blocks with no temporary as long as a row.

    Terms are taken relative to the second largest logit and scaled in float64 afterwards. However sure
    the row, they then neither underflow nor drown in the top one.
    """
    step = _BLOCK * (raw.shape[1] // width)
    scratch, gaps, ratios = (
        np.empty(_BLOCK, np.float32),
        np.empty(_BLOCK, np.float32),
        np.empty(_BLOCK, np.float32),
    )
    for row in range(len(raw)):
        top, peak, second = _wide_top_two(raw[row], form, step, scratch)
        tops[row], lead = top, peak - second
        if not (math.isfinite(peak) and lead < 1000):
            _fill(table, row, width, nats_per_unit, peak, 0.0, 0.0, 0.0, 0.0)
            continue
        total = squares = -1.0 if lead == 0 else 0.0  # a tied top one is among the terms
        moment = 0.0
        for start in range(0, raw.shape[1], step):
            block = raw[row, start : start + step]
            if form == FLOAT64:
                doubles = block.view(np.float64)
                for index in range(len(doubles)):
                    scratch[index] = doubles[index] - second
                values, shift = scratch[: len(doubles)], _ZERO
                if lead < 1e-30 and lead > 0 and start // step == top // _BLOCK:
                    values[top % _BLOCK] = _ONE  # so slight a lead may round to a tie
            else:
                values, shift = as_singles(block, form, scratch), np.float32(second)
            _exponentials(values, shift, gaps, ratios)
            sums = _sums(gaps, ratios, len(values))
            total, squares, moment = total + sums[0], squares + sums[1], moment + sums[2]
        scale = math.exp(-lead)
        entropies = scale * (lead * total - moment)
        _fill(
            table, row, width, nats_per_unit, peak, scale, scale * total, scale * scale * squares, entropies
        )
