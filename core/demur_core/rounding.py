"""Rounds scores to 12 significant digits, so that equal scores compare equal.

Every score passes through here before it meets a threshold. A number is multiplied by its *scale*, the power
of ten that puts 12 digits before the point, rounded to a whole number, and divided again.
"""

import bisect
import math

import numpy as np

from demur_core.arrays import Floats
from demur_core.compiled import called, compiled, inlined
from demur_core.simd.vectors import (
    Vector,
    binary_exponent,
    lanes_of,
    load,
    look_up,
    nearest_whole,
    smallest,
    store,
    where,
)

SIGNIFICANT_DIGITS = 12
_MOST_EXACT_POWER_OF_TEN = 1e22
_BLOCK = 512  # numbers whose scales stay in the first cache
_LOG10_2 = math.log10(2)
POWERS_OF_TEN = np.array([float(10**power) for power in range(305)])


def _start_of_decade(exponent: int) -> float:
    """Find the least number whose logarithm, once rounded, reaches the exponent."""
    power = 10.0**exponent
    step = math.ulp(power) / 2
    steps = range(-4096, 4096)
    first = bisect.bisect_left(steps, float(exponent), key=lambda count: math.log10(power + count * step))
    return power + steps[first] * step


# For each number of decimal places: the size from which one fewer is kept.
_NEXT_DECADES = np.array([_start_of_decade(SIGNIFICANT_DIGITS - places) for places in range(305)])


def rounded(scores: Floats) -> Floats:
    """Round scores of any shape to 12 significant digits. What has overflowed becomes NaN, as undefined.

    The order of a sum changes with the batch's shape and the order of the classes, and moves its last
    bit. A threshold often sits exactly on a group of tied scores, where that bit would flip a decision.

    >>> rounded(np.array([0.1 + 0.2, np.inf])).tolist()
    [0.3, nan]
    """
    return round_in_place(np.array(scores, np.float64, order="C"))


def round_in_place(scores: Floats) -> Floats:
    """Round a contiguous array as `rounded` does, but in place, which spares a large one its copy."""
    _round_flat(scores.reshape(-1))
    return scores


@inlined
def _round_vector(scores: Vector) -> Vector:
    """Round each lane as `rounded` does."""
    # Clipping keeps the scale finite, and leaves whole numbers of any size as they are. It also clips NaN.
    sizes = max(scores, 0 - scores)
    sizes = min(where(sizes > 1e-290, sizes, 1e-290), 10.0 ** (SIGNIFICANT_DIGITS - 1))
    # The binary exponent gives the decimal one, or one less.
    decimal_exponent = nearest_whole(binary_exponent(sizes) * _LOG10_2 - 0.4999)
    places = SIGNIFICANT_DIGITS - 1 - decimal_exponent
    has_a_digit_more = sizes >= look_up(_NEXT_DECADES, places)
    scale = look_up(POWERS_OF_TEN, where(has_a_digit_more, places - 1, places))
    zero_or_nan = scores - scores  # adding it turns -0.0 into 0.0, and inf into NaN
    return nearest_whole(scores * scale) / scale + zero_or_nan


@inlined
def _plain_scale(size: float) -> float:
    """Find a number's scale with no table, if it is *plain*: not tiny, huge or next to a power of ten.

    Return 0 for any other.
    """
    least = 10.0 ** (SIGNIFICANT_DIGITS - 1)
    most = 10.0**SIGNIFICANT_DIGITS
    scale = 1.0
    for factor in (1e16, 1e8, 1e4, 1e2, 1e1):
        scale = scale * factor if size * scale < most / factor else scale
    is_plain = (size * scale > least + 1) & (size * scale < most - 1) & (scale <= _MOST_EXACT_POWER_OF_TEN)
    return scale if is_plain | (size == 0) else 0.0


@called
def round_block(scores: Floats, scales: Floats) -> None:
    """Round whole vectors in place, within a compiled loop. `scales` is room for as many numbers.

    Where every scale is plain, that takes half as long as with the tables.
    """
    n_hard = 0
    for place in range(len(scores)):
        scales[place] = _plain_scale(abs(scores[place]))
        n_hard += scales[place] == 0
    for start in range(0, len(scores), lanes_of(scores)):
        vector = load(scores, start)
        scale = load(scales, start)
        if n_hard and smallest(scale) == 0:
            store(scores, start, _round_vector(vector))
        else:
            store(scores, start, nearest_whole(vector * scale) / scale + 0)  # adding 0 turns -0.0 into 0.0


@compiled()
def _round_flat(scores: Floats) -> None:
    """Round `[N]` scores in place: the whole vectors in blocks, and then the rest in a padded vector."""
    lanes = lanes_of(scores)
    in_whole_vectors = len(scores) - len(scores) % lanes
    scales = np.empty(min(in_whole_vectors, _BLOCK))
    for start in range(0, in_whole_vectors, _BLOCK):
        round_block(scores[start : min(start + _BLOCK, in_whole_vectors)], scales)
    if in_whole_vectors == len(scores):
        return
    last = np.zeros(lanes)
    for place in range(in_whole_vectors, len(scores)):
        last[place - in_whole_vectors] = scores[place]
    store(last, 0, _round_vector(load(last, 0)))
    for place in range(in_whole_vectors, len(scores)):
        scores[place] = last[place - in_whole_vectors]
