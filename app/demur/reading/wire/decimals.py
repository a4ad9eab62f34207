"""Reads one JSON number in compiled code, to the same bits as `float` gives. `number_lists` calls it.

The rounding is Eisel and Lemire's ("Number parsing at a gigabyte per second", 2021), which is exact for up to
19 digits (Mushtak and Lemire, "Fast number parsing without fallback", 2023).
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy import uint64 as u64
from numpy.typing import NDArray

from demur_core.compiled import compiled

Text = NDArray[np.uint8]

DECLINED = -1  # in place of a position: the general parser must judge this text

_MOST_DIGITS = 19  # that always fit in 64 bits
_LEAST_POWER, _MOST_POWER = -342, 308  # of ten, beyond which any such digits give 0 or infinity
_MOST_EXPONENT_DIGITS = 4
_LOWER_CASE = 0x20  # the bit that turns E into e
_MINUS, _PLUS, _POINT, _ZERO, _E = b"-+.0e"
_EACH_BYTE = 0x0101010101010101  # a byte times this fills a word with that byte


def _leading_bits_of_five_to_the(power: int) -> tuple[int, int]:
    """Return the leading 128 bits of `5**power`, as a high and a low word."""
    value: int = 5 ** abs(power)
    if power < 0:  # a scaled reciprocal, rounded up, as in the paper's table
        width = value.bit_length()
        scale = width + 127 if power >= -27 else 2 * width + 128
        value = (1 << scale) // value + 1
    leading_bits = (value << 128) >> value.bit_length()
    return divmod(leading_bits, 2**64)


_FIVES = np.array([*map(_leading_bits_of_five_to_the, range(_LEAST_POWER, _MOST_POWER + 1))], u64)
_TENS = np.array([10**power for power in range(_MOST_DIGITS + 1)], u64)


@intrinsic  # type: ignore[untyped-decorator]
def _high_word_of_product(_typing: Any, _left: Any, _right: Any) -> Any:
    """Multiply two 64-bit words, and return the upper 64 bits of their product."""

    def emit(context: Any, builder: Any, _signature: Any, words: Any) -> Any:
        wide = type(words[0].type)(128)
        product = builder.mul(*(builder.zext(word, wide) for word in words))
        return builder.trunc(builder.lshr(product, wide(64)), words[0].type)

    return numba.uint64(numba.uint64, numba.uint64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _zeros_at_each_end(_typing: Any, _word: Any) -> Any:
    """Count a word's leading zero bits, and its trailing zero bits."""

    def emit(context: Any, builder: Any, signature: Any, words: Any) -> Any:
        zero_is_undefined = context.get_constant(numba.boolean, False)
        counts = [count(words[0], zero_is_undefined) for count in (builder.ctlz, builder.cttz)]
        return context.make_tuple(builder, signature.return_type, counts)

    return numba.types.UniTuple(numba.int64, 2)(numba.uint64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _load_word(_typing: Any, text: Any, _at: Any) -> Any:
    """Load the eight bytes of the text that start at a position, as one word."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(text)(context, builder, arguments[0]).data, arguments[1:])
        return builder.load(builder.bitcast(address, arguments[1].type.as_pointer()), align=1)

    return numba.uint64(text, numba.int64), emit


@compiled(forceinline=True, _nrt=False)
def byte_at(text: Text, at: int) -> int:
    """Return the byte at a position, or 0 past the end of the text."""
    return np.int64(text[u64(at)]) if at < len(text) else 0  # type: ignore[return-value]


@compiled(forceinline=True, _nrt=False)
def _digits(text: Text, at: int, value: Any) -> tuple[int, Any]:
    """Append the digits from `at` to `value`, eight at a time. Return where they end, and the new value."""
    while at + 8 <= len(text):
        # Each digit's byte becomes 0 to 9. Adding 0x76 then sets the top bit of any other byte.
        word = _load_word(text, at) ^ u64(_ZERO * _EACH_BYTE)
        over_nine = (word | (word + u64(0x76 * _EACH_BYTE))) & u64(0x80 * _EACH_BYTE)
        count = _zeros_at_each_end(over_nine)[1] >> 3  # the digits before the first such byte
        if value >= _TENS[u64(_MOST_DIGITS - count)]:
            return DECLINED, value
        half_the_rest = u64(32 - 4 * count)  # a shift by all 64 bits is undefined
        word = word << half_the_rest << half_the_rest
        # Neighbouring digits join into numbers of two digits, then of four, then of eight.
        word = (word * u64(10) + (word >> u64(8))) & u64(0x00FF00FF00FF00FF)
        word = (word * u64(100) + (word >> u64(16))) & u64(0x0000FFFF0000FFFF)
        word = (word * u64(10_000) + (word >> u64(32))) & u64(0xFFFFFFFF)
        value = value * _TENS[u64(count)] + word
        if count < 8:
            return at + count, value
        at += 8
    return _digits_one_by_one(text, at, value)


@compiled(forceinline=True, _nrt=False)
def _digits_one_by_one(text: Text, at: int, value: Any) -> tuple[int, Any]:
    """Append digits as `_digits` does, one at a time, which is quicker for a few."""
    while u64(byte_at(text, at) - _ZERO) < u64(10):
        if value >= _TENS[_MOST_DIGITS - 1]:
            return DECLINED, value
        value = value * u64(10) + u64(byte_at(text, at) - _ZERO)
        at += 1
    return at, value


@compiled(forceinline=True, _nrt=False)
def _nearest_double(digits: Any, power: int) -> Any:
    """Return the bits of the float64 nearest to `digits * 10**power`, or 0 where that is no normal one."""
    leading_zeros = _zeros_at_each_end(digits)[0]
    digits = digits << u64(leading_zeros)
    row = u64(power - _LEAST_POWER)
    high = _high_word_of_product(digits, _FIVES[row, 0])
    low = digits * _FIVES[row, 0]
    if high & u64(0x1FF) == u64(0x1FF):  # the table's second word might carry into the bits that are kept
        correction = _high_word_of_product(digits, _FIVES[row, 1])
        low += correction
        high += u64(low < correction)
    top_bit = high >> u64(63)
    n_dropped = top_bit + u64(9)
    kept = high >> n_dropped  # 53 bits, and one to round by
    if low <= u64(1) and -4 <= power <= 23 and kept & u64(3) == u64(1) and kept << n_dropped == high:
        kept -= u64(1)  # a tie goes to the even neighbour
    # 217706 / 2**16 is log2(10), and 1086 is float64's bias, 1023, and the place of a word's top bit, 63.
    exponent = (
        ((217_706 * power) >> 16) + 1086 + np.int64(top_bit) - leading_zeros
    )  # with the bias, as a float64 stores it
    if not 0 < exponent < 2046:
        return u64(0)
    # The mantissa's leading one adds 1 to the exponent, or 2 if rounding has carried.
    return (u64(exponent - 1) << u64(52)) + ((kept + u64(1)) >> u64(1))


@compiled(forceinline=True, _nrt=False)
def read_number(text: Text, at: int) -> tuple[int, Any]:
    """Read the number that starts at `at`. Return where it ends, and its float64's bits.

    The end is `DECLINED` for bad syntax, more than 19 significant digits, and the very ends of float64's
    range.
    """
    is_negative = byte_at(text, at) == _MINUS
    first = at + is_negative
    at, digits = _digits_one_by_one(text, first, u64(0))
    if at <= first or (at > first + 1 and byte_at(text, first) == _ZERO):
        return DECLINED, digits
    whole_end = at
    power = 0
    if byte_at(text, at) == _POINT:
        at, digits = _digits(text, at + 1, digits)
        power = whole_end + 1 - at
        if power >= 0:
            return DECLINED, digits
    if byte_at(text, at) | _LOWER_CASE == _E:
        sign = byte_at(text, at + 1)
        first = at + 1 + (sign == _MINUS) + (sign == _PLUS)
        at, exponent = _digits_one_by_one(text, first, u64(0))
        if not first < at <= first + _MOST_EXPONENT_DIGITS:
            return DECLINED, digits
        power += (-1 if sign == _MINUS else 1) * np.int64(exponent)  # type: ignore[assignment]
    if not _LEAST_POWER <= power <= _MOST_POWER:
        return DECLINED, digits
    if digits == u64(0):
        return at, u64(is_negative and at > whole_end) << u64(63)  # -0 is an integer, which has one zero
    bits = _nearest_double(digits, power)
    if not bits:
        return DECLINED, bits
    return at, bits | u64(is_negative) << u64(63)
