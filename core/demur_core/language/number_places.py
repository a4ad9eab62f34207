"""Finds where a text writes its last number, so that `value_nll` can find the number's tokens.

`last_number` gives the number without its typesetting, so it cannot simply be searched for. Its digits are. A
place is the right one if changing a digit there changes what `last_number` gives.
"""

import re
import unicodedata

from demur_core.language import spelling
from demur_core.language.excerpts import Span
from demur_core.language.last_number import last_number

_DIGIT = re.compile(r"[\d²³¹⁰⁴-⁹₀-₉]")
_TO_LAST_DIGIT = re.compile(rf".*{_DIGIT.pattern}", re.DOTALL)
_REACH = 2000  # well beyond what `last_number` reads
_MOST_TRIES = 4
_MOST_TYPESETTING = 16  # how far to look, in characters, for the next of the number's own
_DEGREE_COMMAND = re.compile(r"\\(?:circ|degree)")


def span_of_number(number: str, text: str) -> Span | None:
    """Find the last number of the text by its digits. Give None if its place is in doubt.

    >>> span_of_number("-2", "2 less 4 is -2 m^2.")
    (12, 14)
    """
    digits = list(_DIGIT.finditer(number))
    if not digits:  # a constant, such as π
        start = text.rfind(number)
        if start < 0:
            return None
        return start, start + len(number)
    to_last_digit = _TO_LAST_DIGIT.match(text)
    if to_last_digit is None:
        return None
    offset = max(0, to_last_digit.end() - _REACH)
    text = _DEGREE_COMMAND.sub(lambda degree: "°".rjust(len(degree[0])), text[offset:])  # at the same length
    span = _span_of_digits(_digits(number), text)
    if span is None:
        return None
    start, end = span
    # Take in what stands around the digits. What comes before them is read backwards.
    prefix, suffix = number[: digits[0].start()], number[digits[-1].end() :]
    n_before = _reach(prefix[::-1], text[:start][::-1])
    n_after = _reach(suffix, text[end:])
    if n_before is None or n_after is None:
        return None
    return offset + start - n_before, offset + end + n_after


def _span_of_digits(wanted: str, text: str) -> Span | None:
    """Find the run of these digits that makes the text's last number, trying the last few runs."""
    places = [digit.start() for digit in _DIGIT.finditer(text)]
    written = _digits(text)
    last = len(written)
    for _ in range(_MOST_TRIES):
        first = written.rfind(wanted, 0, last)
        if first < 0:
            return None
        last = first + len(wanted) - 1
        if _decide_the_number(places[first : last + 1], text):
            return places[first], places[last] + 1
    return None


def _digits(text: str) -> str:
    """Return a text's digits alone, in ASCII."""
    return "".join(str(unicodedata.digit(digit)) for digit in _DIGIT.findall(text))


def _decide_the_number(places: list[int], text: str) -> bool:
    """Say whether the last number is read from these places, by changing a digit there and reading again."""
    place = next((place for place in reversed(places) if text[place].isdecimal()), None)
    if place is None:
        return False
    step = -1 if int(text[place]) in (2, 4, 9) else 1  # a unit's power, as in m^2, must stay from 1 to 4
    changed = text[:place] + chr(ord(text[place]) + step) + text[place + 1 :]
    return _digits(last_number(changed) or "") == _digits(changed[places[0] : places[-1] + 1])


def _reach(marks: str, text: str) -> int | None:
    """Count the characters at the start of the text that spell these marks, such as a sign or "million".

    Return None if the text lacks one of them.
    """
    position = 0
    for mark in marks:
        if mark.isspace() or mark in "{}":
            continue
        nearby = text[position : position + _MOST_TYPESETTING]
        distance = next((n for n, character in enumerate(nearby) if mark in spelling.unify(character)), None)
        if distance is None:
            return None
        position += distance + 1
    return position
