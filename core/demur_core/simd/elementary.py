"""Computes exponentials and logarithms of vectors, inside compiled loops, to the precision of their lanes.

Each function takes a power of two out of its argument, and sums a short series for what is left.
"""

import math

from demur_core.compiled import inlined
from demur_core.simd.vectors import (
    Vector,
    binary_exponent,
    is_double,
    multiply_add,
    nearest_whole,
    power_of_two,
    where,
)

_LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN_2_HIGH = 355 / 512
_LN_2_LOW = -2.12194440054690582767e-4
# Taylor's series, from the highest power down: of e^r, and of atanh(s) / s in the square of s.
_EXP_SINGLE = tuple(1 / math.factorial(n) for n in range(6, -1, -1))
_EXP_DOUBLE = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_ATANH_SINGLE = tuple(1 / (2 * n + 1) for n in range(4, -1, -1))
_ATANH_DOUBLE = tuple(1 / (2 * n + 1) for n in range(10, -1, -1))
_LIFT_BITS = 60  # makes a subnormal number normal


@inlined
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Evaluate a polynomial by Horner's rule, given its coefficients from the highest power down."""
    value = multiply_add(x, coefficients[0], coefficients[1])
    for place in range(2, len(coefficients)):
        value = multiply_add(value, x, coefficients[place])
    return value


@inlined
def exp(x: Vector) -> Vector:
    """Return e^x, as 2^n e^r with r near 0. A lane whose result is no normal number gets nonsense."""
    exponent = nearest_whole(x * _LOG2_E)
    rest = multiply_add(exponent, -_LN_2_LOW, multiply_add(exponent, -_LN_2_HIGH, x))
    series = _polynomial(rest, _EXP_DOUBLE) if is_double(x) else _polynomial(rest, _EXP_SINGLE)
    return series * power_of_two(exponent)


@inlined
def log(x: Vector) -> Vector:
    """Return the natural logarithm of numbers from 0 to 2^60. That of 0 is minus infinity.

    With x = 2^n m and m near 1, it is n ln 2 + 2 atanh(s), where s = (m - 1) / (m + 1).
    """
    lifted = x * 2.0**_LIFT_BITS
    exponent = binary_exponent(lifted * math.sqrt(2))
    near_one = lifted * power_of_two(0 - exponent)
    s = (near_one - 1) / (near_one + 1)
    series = _polynomial(s * s, _ATANH_DOUBLE) if is_double(x) else _polynomial(s * s, _ATANH_SINGLE)
    halvings = exponent - _LIFT_BITS
    logarithm = multiply_add(halvings, _LN_2_HIGH, multiply_add(halvings, _LN_2_LOW, 2 * s * series))
    return where(x > 0, logarithm, -math.inf)


@inlined
def log1p(x: Vector) -> Vector:
    """Return log(1 + x) for x from 0 up, without losing a small x in the sum."""
    rounded = (1 + x) - 1
    return where(rounded == 0, x, log(1 + x) * (x / rounded))
