"""Where a text writes its last number, which `last_number` gives without its typesetting."""

import re
import unicodedata

from demur_core.language import spelling
from demur_core.language.excerpts import Span
from demur_core.language.last_number import last_number

_DIGIT = re.compile(r"[\d²³¹⁰⁴-⁹₀-₉]")
_TO_LAST_DIGIT = re.compile(rf".*{_DIGIT.pattern}", re.DOTALL)
_REACH = 2000  # well beyond what `last_number` reads
_MOST_TRIES = 4
_MOST_TYPESETTING = 16  # characters between two of the number's own
_COMMANDS = re.compile(r"\\(?:circ|degree)")


def span_of_number(number: str, text: str) -> Span | None:
    """Find the last number of the text by its digits. Give None if its place is in doubt.

    >>> span_of_number("-2", "2 less 4 is -2 m^2.")
    (12, 14)
    """
    own = list(_DIGIT.finditer(number))
    if not own:  # a constant, such as π
        start = text.rfind(number)
        return None if start < 0 else (start, start + len(number))
    if not (last := _TO_LAST_DIGIT.match(text)):
        return None
    offset = max(0, last.end() - _REACH)
    text = _COMMANDS.sub(lambda degree: "°".rjust(len(degree[0])), text[offset:])
    places = [digit.start() for digit in _DIGIT.finditer(text)]
    wanted, written = _digits(number), _digits(text)
    end = len(written)
    for _ in range(_MOST_TRIES):
        if (first := written.rfind(wanted, 0, end)) < 0:
            return None
        end = first + len(wanted) - 1
        if _decide_the_number(places[first : end + 1], text):
            before = _reach(number[: own[0].start()][::-1], text[: places[first]][::-1])
            after = _reach(number[own[-1].end() :], text[places[end] + 1 :])
            if before is None or after is None:
                return None
            return offset + places[first] - before, offset + places[end] + 1 + after
    return None


def _digits(text: str) -> str:
    return "".join(str(unicodedata.digit(digit)) for digit in _DIGIT.findall(text))


def _decide_the_number(places: list[int], text: str) -> bool:
    """Say whether the number changes with the digits at these places, as it does with no copy of them."""
    place = next((place for place in reversed(places) if text[place].isdecimal()), None)
    if place is None:
        return False
    step = -1 if int(text[place]) in (2, 4, 9) else 1  # a unit's power stays one that is read as such
    changed = text[:place] + chr(ord(text[place]) + step) + text[place + 1 :]
    return _digits(last_number(changed) or "") == _digits(changed[places[0] : places[-1] + 1])


def _reach(marks: str, text: str) -> int | None:
    """Say how far into the text the marks reach, such as a number's sign or its "million"."""
    position = 0
    for mark in marks:
        if mark.isspace() or mark in "{}":
            continue
        nearby = text[position : position + _MOST_TYPESETTING]
        distance = next((n for n, each in enumerate(nearby) if mark in spelling.unify(each)), None)
        if distance is None:
            return None
        position += distance + 1
    return position
