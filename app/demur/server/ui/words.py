"""Writes numbers and times for the pages. The templates use most of these functions as filters."""

import math
from datetime import UTC, datetime

_USUAL_DIGITS = 4  # significant ones
_MOST_DIGITS = 17  # which tell any two floats apart


def share(value: float | None) -> str:
    """Write a share as a percentage, with enough decimals to tell it from none and from all.

    >>> share(0.07612), share(0.00041), share(0.99996)
    ('7.6%', '0.041%', '99.996%')
    """
    if value is None:
        return "\N{EN DASH}"
    percentage = round(100 * value, 10)  # a sum of shares may miss 1 by a rounding error
    gap = min(percentage, 100 - percentage)
    if gap <= 0:
        return f"{percentage:.0f}%"
    decimals = max(1, _decimals_to_show(gap))
    return f"{percentage:.{decimals}f}".rstrip("0").removesuffix(".") + "%"


def number(value: float | None) -> str:
    """Write a number to four digits, or to as many more as tell it from 1.

    >>> number(0.123456), number(0.99996123), number(12345.6)
    ('0.1235', '0.999961', '12,346')
    """
    if value is None:
        return "none"
    size = abs(value)
    if 1000 <= size < 1e9:
        return count(value)
    digits = _USUAL_DIGITS
    if 0 < abs(size - 1) < 0.01:
        digits_before_the_point = int(size > 1)
        digits = min(digits_before_the_point + _decimals_to_show(abs(size - 1)), _MOST_DIGITS)
    return f"{value:.{digits}g}"


def _decimals_to_show(gap: float) -> int:
    """Count the decimals that show two significant digits of a positive number."""
    return 1 - math.floor(math.log10(gap))


def count(value: float) -> str:
    """Write a whole number, with commas between its thousands."""
    return f"{value:,.0f}"


def counted(n: int, noun: str) -> str:
    """Write a count with its noun, as in "1 label" or "1,200 labels"."""
    if n == 1:
        return f"1 {noun}"
    return f"{count(n)} {noun}s"


def short(value: float) -> str:
    """Write a round number for an axis, such as 20k."""
    for size, mark in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e9:
            return f"{value / size:g}{mark}"
    return f"{value:g}"


def evidence(value: float) -> str:
    """Write the evidence against a promise, which may be anything from near 0 to 1e300."""
    if value < 10:
        return f"{value:.2g}"
    if value < 1e6:
        return count(value)
    return "over a million"


def moment(when: float | str, form: str = "%Y-%m-%d %H:%M UTC") -> str:
    """Write a time that is given in seconds since 1970, or in ISO 8601."""
    try:
        at = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)
    except ValueError:  # an imported version may hold any text there
        return str(when)
    return at.astimezone(UTC).strftime(form)


def whole_number(text: str | None) -> int:
    """Read a count from a page's address, or return 0 if the text is no such thing."""
    if text and text.isdecimal() and len(text) < 10:
        return int(text)
    return 0
