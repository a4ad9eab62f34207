"""Writes shares, numbers and users' own text for a reader, in the same way on every part of a report."""

import unicodedata

from demur.cli.files.percentages import to_a_tenth
from demur.errors import excerpt

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian words and of emoji


def percent(share: float) -> str:
    """Write a share to a tenth of a percent, without a needless .0."""
    return to_a_tenth(share).replace(".0%", "%")


def level(alpha: float) -> str:
    """Write a rate that is promised, such as alpha, as a percentage that is not rounded."""
    return f"{100 * alpha:.10g}%"


def number(value: float) -> str:
    """Write about four digits of a number, or as many as it takes to tell it from 1."""
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    text = f"{value:.4g}"
    if text == "1":
        return f"{value:.10g}"
    return text


def readable(value: object, longest: int = 120) -> str:
    """Shorten a user's text to a line. A control character, as one that reverses text, is spelt out."""
    line = excerpt(" ".join(str(value)[: 4 * longest].split()), longest)
    return "".join(map(_visible, line))


def _visible(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    return ascii(character)[1:-1]


def in_quotes(name: object) -> str:
    """Write a user's name for a class, a column or a segment, to stand in a sentence."""
    return f"'{readable(name, 60)}'"


def plot_label(value: object, widest: int = 40) -> str:
    """Write a user's value so that it fits a plot. `widest` counts Latin letters, and a kanji is two."""
    if value is None or value != value:
        return "(none)"
    text = f"{value:g}" if isinstance(value, float) else readable(value)
    width = 0
    for place, character in enumerate(text):
        width += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if width > widest:
            return text[:place] + "…"
    return text
