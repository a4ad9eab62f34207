r"""Reads the answer in a reply's `\boxed{...}`, for `extraction`. It gives all of the answer, or nothing.

A box may hold only part of an answer. A sign or a percent sign beside it is taken in. If anything else beside
it changes its value, as in `2 + \boxed{5}` or "not \boxed{5}", there is no answer.
"""

import re
from typing import NamedTuple

from demur_core.language import maths
from demur_core.language.denial import REACH, is_denied
from demur_core.language.excerpts import Span
from demur_core.language.last_number import Quantity
from demur_core.language.units import unit_beside

_BOX = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*")
_BRACES = re.compile(r"\\.|[{}]")
# Between two boxes, words which say that the second replaces the first; and those that start another part.
_REVISION = re.compile(
    r"\b(?:final answer|wait|actually|correction)\b|最终答案|\A\W*(?:so|thus|therefore|hence)\W*\Z",
    re.IGNORECASE,
)
_NEXT_PART = re.compile(r"(?<!\w)\(?(?:[a-h\d]|i{2,3})\)|\b(?:part|question|problem) \w\b", re.IGNORECASE)

_OPERATOR = (
    r"(?:[+/^≤≥≠±\u00d7÷·√]|\\(?:times|cdot|div|pm|mp|[lg]eq?(?:slant)?|[lg]t|neq?|sqrt|over)(?![A-Za-z]))"
)
_PLAIN_NUMBER = re.compile(r"[\d.,]+|\d+/\d+|\\frac\{\d+\}\{\d+\}")
_COLOUR = re.compile(r"\\(?:text)?color ?\{\w+\}")
# A dash is a sign only where no operand stands before it.
_SIGN = re.compile(
    r"""(?: \A | (?<=[=:$(\[\n]) | (?<=[=:$(\[]\ ) | (?<=[A-Za-z]{2}\ ) )
    - (?:\\?\$)? \Z  # a dollar sign may follow it""",
    re.VERBOSE,
)
_PERCENT = re.compile(r"(?:[ $]|\\\))*(?:%|per ?cent\b)")
_PERCENT_SIGN = re.compile(r"[%\uff05\ufe6a]|per ?cent")
# What makes a box one piece of a larger expression. A dash outside the maths is a bullet or a pause.
_JOINED_BEFORE = re.compile(
    rf"""(?: {_OPERATOR}
        | (?<!-)-(?:\$|\\\()?                                  # a subtraction
        | [\d)}}]\ ?\*                                         # a product, and not bold type
        | (?:\S\ |[\d)}}$]|\b[A-Za-z])(?<!<.)[<>]=? | !=       # a comparison, and not a tag
        | \\(?:frac|binom|sin|cos|tan|log|ln|exp|pi) | \}}\{{  # a function's first or second argument
        | \d(?=[({{]*\Z)                                       # a factor
        | \b(?:negative|minus|at\ (?:least|most)|(?:root|half)\ of|twice)\ (?:\$|\\\()? )
    [\ ({{]* \Z""",
    re.VERBOSE,
)
_JOINED_AFTER = re.compile(
    rf"""[\ )}}]* (?: (?!\^\ ?\{{?\\circ){_OPERATOR}  # an operator, and not a degree sign
        | [-*]\ ?(?:[\d(\\]|[a-z]\b)                  # a subtraction or a product
        | π | \\(?:pi|frac)(?![a-z]) )
    | \d | [a-z]\b                                    # a digit or a variable against the box
    | !\ ?(?:\$|\\[)\]])                              # a factorial, which stands inside the maths
    | (?:[\ $]|\\\))* (?:{"|".join(maths.SCALES)}|squared|cubed|and\ a\ half|or\ (?:more|less))(?![a-z])""",
    re.VERBOSE,
)


class _Box(NamedTuple):
    """One box of a reply, read together with what stands beside it."""

    quantity: Quantity | None  # None if what stands beside the box changes its value
    content: Span  # between its braces


def boxed_quantity(text: str) -> Quantity | None:
    r"""Return the boxed answer with its unit, or None if there is none that can be read whole.

    Several boxes are parts of one answer, unless a later one is said to replace the earlier.

    >>> boxed_quantity(r"It is $-\boxed{5}$ km."), boxed_quantity(r"It is $\sqrt{\boxed{5}}$.")
    (Quantity(number='-5', unit='km'), None)
    """
    parts = [box.quantity for box in _boxes_of_answer(text) if box.quantity]
    if not parts:
        return None
    if len(parts) == 1:
        return parts[0]
    return Quantity(", ".join(part.number for part in parts), None)


def boxed_spans(text: str) -> list[Span]:
    """Find what `boxed_quantity` takes, with a sign or a percent sign that stands outside its box."""
    spans = []
    for quantity, (start, end) in _boxes_of_answer(text):
        assert quantity is not None
        content = text[start:end].strip()
        spans.append((start, end))
        if quantity.number.startswith(f"-{content}"):
            for place in reversed(range(max(0, start - 2 * REACH), start)):
                if maths.tidy(text[place]) == "-":
                    spans.append((place, place + 1))
                    break
        if quantity.number.endswith(f"{content}%") and (percent := _PERCENT_SIGN.search(text, end)):
            spans.append(percent.span())
    return sorted(spans)


def _boxes_of_answer(text: str) -> list[_Box]:
    """Give the boxes that make the answer, or none if any of them cannot be read."""
    boxes: list[_Box] = []
    position = 0
    while command := _BOX.search(text, position):
        end = _closing_brace(text, command.end())
        if end is None:
            return []
        start = command.end() + 1
        content = text[start:end].strip()
        if content:
            since_last_box = text[position : command.start()]
            if boxes and _REVISION.search(since_last_box) and not _NEXT_PART.search(since_last_box):
                boxes.clear()
            before = _COLOUR.sub("", text[max(0, command.start() - REACH) : command.start()])
            after = text[end + 1 : end + REACH]
            quantity = _in_context(maths.tidy(before), content, maths.tidy(after))
            boxes.append(_Box(quantity, (start, end)))
        position = end + 1
    quantities = [box.quantity for box in boxes if box.quantity is not None]
    if len(quantities) < len(boxes):
        return []
    if len(boxes) > 1 and len({maths.canonical(quantity.number) for quantity in quantities}) == 1:
        return boxes[-1:]  # they repeat one answer
    return boxes


def _closing_brace(text: str, opening: int) -> int | None:
    """Find the brace that closes the one at `opening`. Return None if either is missing."""
    if not text.startswith("{", opening):
        return None
    depth = 0
    for brace in _BRACES.finditer(text, opening):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _in_context(before: str, content: str, after: str) -> Quantity | None:
    """Return a box's content, with a sign or a percent sign that was left outside it.

    Return None if anything else in the text before or after the box changes its value.
    """
    is_number = _PLAIN_NUMBER.fullmatch(maths.tidy(content))
    if is_number and (sign := _SIGN.search(before)):
        content = f"-{content}"
        before = before[: sign.start()]
    if is_number and (percent := _PERCENT.match(after)):
        content = f"{content}%"
        after = after[percent.end() :]
    if _JOINED_BEFORE.search(before) or _JOINED_AFTER.match(after) or is_denied(before, after):
        return None
    return Quantity(content, unit_beside(after, 0, 0) if is_number else None)
