"""The answer in a reply's `\\boxed{...}`: all of it, or nothing."""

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
_SIGN = re.compile(r"(?:\A|(?<=[=:$(\[\n])|(?<=[=:$(\[] )|(?<=[A-Za-z]{2} ))-(?:\\?\$)?\Z")
_PERCENT = re.compile(r"(?:[ $]|\\\))*(?:%|per ?cent\b)")
_PERCENT_SIGN = re.compile(r"[%\uff05\ufe6a]|per ?cent")
# What makes a box one piece of a larger expression. A dash outside the maths is a bullet or a pause.
_JOINED_BEFORE = re.compile(
    rf"""(?: {_OPERATOR} | (?<!-)-(?:\$|\\\()? | [\d)}}]\ ?\* | (?:\S\ |[\d)}}$]|\b[A-Za-z])(?<!<.)[<>]=? | !=
        | \\(?:frac|binom|sin|cos|tan|log|ln|exp|pi) | \}}\{{ | \d(?=[({{]*\Z)
        | \b(?:negative|minus|at\ (?:least|most)|(?:root|half)\ of|twice)\ (?:\$|\\\()? )
    [\ ({{]* \Z""",
    re.VERBOSE,
)
_JOINED_AFTER = re.compile(
    rf"""[\ )}}]* (?: (?!\^\ ?\{{?\\circ){_OPERATOR} | [-*]\ ?(?:[\d(\\]|[a-z]\b)
        | π | \\(?:pi|frac)(?![a-z]) )
    | \d | [a-z]\b | !\ ?(?:\$|\\[)\]])
    | (?:[\ $]|\\\))* (?:{"|".join(maths.SCALES)}|squared|cubed|and\ a\ half|or\ (?:more|less))(?![a-z])""",
    re.VERBOSE,
)


class _Box(NamedTuple):
    quantity: Quantity | None
    content: Span


def boxed_quantity(text: str) -> Quantity | None:
    r"""Several boxes are parts of one answer, unless a later one is said to replace the earlier.

    >>> boxed_quantity(r"It is $-\boxed{5}$ km."), boxed_quantity(r"It is $\sqrt{\boxed{5}}$.")
    (Quantity(number='-5', unit='km'), None)
    """
    parts = [box.quantity for box in _boxes_of_answer(text) if box.quantity]
    if len(parts) < 2:
        return next(iter(parts), None)
    return Quantity(", ".join(part.number for part in parts), None)


def boxed_spans(text: str) -> list[Span]:
    """Find what `boxed_quantity` takes, with a sign or a percent sign that stands outside its box."""
    spans = []
    for quantity, (start, end) in _boxes_of_answer(text):
        assert quantity is not None
        content = text[start:end].strip()
        spans.append((start, end))
        if quantity.number.startswith(f"-{content}"):
            nearby = range(start - 1, max(0, start - 2 * REACH) - 1, -1)
            spans += [(place, place + 1) for place in nearby if maths.tidy(text[place]) == "-"][:1]
        if quantity.number.endswith(f"{content}%") and (percent := _PERCENT_SIGN.search(text, end)):
            spans.append(percent.span())
    return sorted(spans)


def _boxes_of_answer(text: str) -> list[_Box]:
    """Give the boxes that make the answer, or none if any of them cannot be read."""
    parts: list[_Box] = []
    position = 0
    while box := _BOX.search(text, position):
        if (end := _closing_brace(text, box.end())) is None:
            return []
        if content := text[box.end() + 1 : end].strip():
            between = text[position : box.start()]
            if parts and _REVISION.search(between) and not _NEXT_PART.search(between):
                parts.clear()
            before = _COLOUR.sub("", text[max(0, box.start() - REACH) : box.start()])
            quantity = _in_context(maths.tidy(before), content, maths.tidy(text[end + 1 : end + REACH]))
            parts.append(_Box(quantity, (box.end() + 1, end)))
        position = end + 1
    whole = [part.quantity for part in parts if part.quantity is not None]
    if not whole or len(whole) < len(parts):
        return []
    is_one = len(whole) == 1 or len({maths.canonical(part.number) for part in whole}) == 1
    return parts[-1:] if is_one else parts


def _closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for brace in _BRACES.finditer(text, opening) if text.startswith("{", opening) else ():
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _in_context(before: str, content: str, after: str) -> Quantity | None:
    """With a sign or percent sign that was left outside. None if anything else there changes its value."""
    is_number = _PLAIN_NUMBER.fullmatch(maths.tidy(content))
    if is_number and (sign := _SIGN.search(before)):
        before, content = before[: sign.start()], f"-{content}"
    if is_number and (percent := _PERCENT.match(after)):
        content, after = f"{content}%", after[percent.end() :]
    if _JOINED_BEFORE.search(before) or _JOINED_AFTER.match(after) or is_denied(before, after):
        return None
    return Quantity(content, unit_beside(after, 0, 0) if is_number else None)
