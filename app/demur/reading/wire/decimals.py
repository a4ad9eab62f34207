"""Compiled reading of one JSON number, to the same bits as `float` gives.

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

_MOST_DIGITS, _LEAST_POWER, _MOST_POWER = 19, -342, 308
_MINUS, _PLUS, _POINT, _ZERO, _E = b"-+.0e"
_EACH_BYTE = 0x0101010101010101


def _leading_bits_of_five_to_the(power: int) -> tuple[int, int]:
    """128 of them, in two words."""
    value: int = 5 ** abs(power)
    if power < 0:
        width = value.bit_length()
        value = (1 << (width + 127 if power >= -27 else 2 * width + 128)) // value + 1
    return divmod((value << 128) >> value.bit_length(), 2**64)


_FIVES = np.array([*map(_leading_bits_of_five_to_the, range(_LEAST_POWER, _MOST_POWER + 1))], u64)
_TENS = np.array([10**power for power in range(_MOST_DIGITS + 1)], u64)


@intrinsic  # type: ignore[untyped-decorator]
def _high_word_of_product(_typing: Any, _left: Any, _right: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, words: Any) -> Any:
        wide = type(words[0].type)(128)
        product = builder.mul(*(builder.zext(word, wide) for word in words))
        return builder.trunc(builder.lshr(product, wide(64)), words[0].type)

    return numba.uint64(numba.uint64, numba.uint64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _zeros_at_each_end(_typing: Any, _word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, words: Any) -> Any:
        zero_is_undefined = context.get_constant(numba.boolean, False)
        counts = [count(words[0], zero_is_undefined) for count in (builder.ctlz, builder.cttz)]
        return context.make_tuple(builder, signature.return_type, counts)

    return numba.types.UniTuple(numba.int64, 2)(numba.uint64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _load_word(_typing: Any, text: Any, _at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(text)(context, builder, arguments[0]).data, arguments[1:])
        return builder.load(builder.bitcast(address, arguments[1].type.as_pointer()), align=1)

    return numba.uint64(text, numba.int64), emit


@compiled(forceinline=True, _nrt=False)
def byte_at(text: Text, at: int) -> int:
    """0 past the end."""
    return np.int64(text[u64(at)]) if at < len(text) else 0  # type: ignore[return-value]


@compiled(forceinline=True, _nrt=False)
def _digits(text: Text, at: int, value: Any) -> tuple[int, Any]:
    """Append the digits from `at` to `value`, eight at a time. Gives where they end."""
    while at + 8 <= len(text):
        word = _load_word(text, at) ^ u64(_ZERO * _EACH_BYTE)
        over_nine = (word | (word + u64(0x76 * _EACH_BYTE))) & u64(0x80 * _EACH_BYTE)
        count = _zeros_at_each_end(over_nine)[1] >> 3
        if value >= _TENS[u64(_MOST_DIGITS - count)]:
            return DECLINED, value
        half_the_rest = u64(32 - 4 * count)  # a shift by all 64 bits is undefined
        word = word << half_the_rest << half_the_rest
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
    while u64(byte_at(text, at) - _ZERO) < u64(10):
        if value >= _TENS[_MOST_DIGITS - 1]:
            return DECLINED, value
        at, value = at + 1, value * u64(10) + u64(byte_at(text, at) - _ZERO)
    return at, value


@compiled(forceinline=True, _nrt=False)
def _nearest_double(digits: Any, power: int) -> Any:
    """The bits of `digits * 10**power`, or 0 where that is no normal float64."""
    spare = _zeros_at_each_end(digits)[0]
    digits, row = digits << u64(spare), u64(power - _LEAST_POWER)
    high, low = _high_word_of_product(digits, _FIVES[row, 0]), digits * _FIVES[row, 0]
    if high & u64(0x1FF) == u64(0x1FF):  # the table's second word might carry into the bits that are kept
        more = _high_word_of_product(digits, _FIVES[row, 1])
        low += more
        high += u64(low < more)
    top = high >> u64(63)
    dropped = top + u64(9)
    kept = high >> dropped  # 53 bits, and one to round by
    if low <= u64(1) and -4 <= power <= 23 and kept & u64(3) == u64(1) and kept << dropped == high:
        kept -= u64(1)  # a tie goes to the even neighbour
    exponent = ((217_706 * power) >> 16) + 1086 + np.int64(top) - spare  # 217706 / 2**16 is log2(10)
    if not 0 < exponent < 2046:
        return u64(0)
    # The mantissa's leading one adds 1 to the exponent, or 2 if rounding has carried.
    return (u64(exponent - 1) << u64(52)) + ((kept + u64(1)) >> u64(1))


@compiled(forceinline=True, _nrt=False)
def read_number(text: Text, at: int) -> tuple[int, Any]:
    """Where the number ends, and its float64's bits.

    Declines bad syntax, more than 19 significant digits, and the very ends of float64's range.
    """
    is_negative = byte_at(text, at) == _MINUS
    first = at + is_negative
    at, digits = _digits_one_by_one(text, first, u64(0))
    if at <= first or (at > first + 1 and byte_at(text, first) == _ZERO):
        return DECLINED, digits
    whole_end, power = at, 0
    if byte_at(text, at) == _POINT:
        at, digits = _digits(text, at + 1, digits)
        power = whole_end + 1 - at
        if power >= 0:
            return DECLINED, digits
    if byte_at(text, at) | 0x20 == _E:
        sign = byte_at(text, at + 1)
        first = at + 1 + (sign == _MINUS) + (sign == _PLUS)
        at, written = _digits_one_by_one(text, first, u64(0))
        if not first < at <= first + 4:
            return DECLINED, digits
        power += (-1 if sign == _MINUS else 1) * np.int64(written)  # type: ignore[assignment]
    if not _LEAST_POWER <= power <= _MOST_POWER:
        return DECLINED, digits
    if digits == u64(0):
        return at, u64(is_negative and at > whole_end) << u64(63)  # -0 is an integer, which has one zero
    bits = _nearest_double(digits, power)
    return (at if bits else DECLINED), bits | u64(is_negative) << u64(63)
