"""Finding the answer in a reasoned reply."""

import re
from collections.abc import Callable
from typing import Literal

from demur_core.language.boxes import boxed_quantity, boxed_spans
from demur_core.language.excerpts import Span
from demur_core.language.last_number import Quantity, last_quantity
from demur_core.language.number_places import span_of_number
from demur_core.language.reasoning import with_code_hidden, without_reasoning

Extract = Literal["last_number", "boxed", "last_line"]

# A line of these would make all answers agree.
_CLOSING_LINE = re.compile(
    r"""(?: </[\w:-]+> | \[/\w+\] | \\end\{[\w*]+\} | \\right | \\[\])}] | \\qed | \\(?:black)?square
    | [-=*_~#"'\u2500-\u257f]{2,}+ | [\s`$)\]},;.|∎□■] )*+""",
    re.VERBOSE,
)
_ANSWER_TAG = re.compile(r"</?(?:final[-_]?)?(?:answer|solution|response|result|output)>", re.IGNORECASE)
_OPENING_LINE = re.compile(r"<[\w:-]+>|```\w+")
_END_OF_ROWS = re.compile(r"\\end\{(\w?matrix|cases|array)\}")


def extract_answer(reply: str | None, method: Extract | None = None) -> str | None:
    """The trimmed answer; None if there is none.

    >>> extract_answer("<think>6 x 7</think> From 40-45, I pick 42.", "last_number")
    '42'
    """
    found = extract_quantity(reply, method)
    return found and found.number


def extract_quantity(reply: str | None, method: Extract | None = None) -> Quantity | None:
    """`extract_answer`, with the unit that stands beside a number or a box."""
    text = without_reasoning(reply or "")
    found = _METHODS[method](text) if text and method is not None else Quantity(text, None)
    return Quantity(answer, found.unit) if found and (answer := found.number.strip()) else None


def extracted_spans(text: str, method: Extract | None) -> list[Span]:
    """Find what the method takes from a text that has no reasoning. Give nothing if its place is in doubt.

    >>> extracted_spans("42 and 0 make 42.", "last_number")
    [(14, 16)]
    """
    if method is None:
        return [(0, len(text))]
    if method == "boxed":
        return boxed_spans(text)
    if method == "last_line":
        return _spans_of_last_line(text)
    found = last_quantity(text)
    span = found and span_of_number(found.number.strip(), text)
    return [span] if span else []


def _last_line(text: str) -> Quantity | None:
    return Quantity("".join(text[start:end] for start, end in _spans_of_last_line(text)), None)


def _spans_of_last_line(text: str) -> list[Span]:
    lines, end = text.splitlines(keepends=True), len(text)
    while lines and _CLOSING_LINE.fullmatch(lines[-1]):
        end -= len(lines.pop())
    if not lines or _OPENING_LINE.fullmatch(lines[-1].strip()):
        return []
    start = end - len(lines[-1])
    if rows := _END_OF_ROWS.search(text, start):  # a matrix is one answer, whatever lines it takes
        opening = text.rfind(rf"\begin{{{rows[1]}}}", 0, rows.start())
        start, end = min(start, text.rfind("\n", 0, max(opening, 0)) + 1), max(end, rows.end())
    tags = _ANSWER_TAG.finditer(with_code_hidden(text[start:end]))
    edges = [start, *(start + edge for tag in tags for edge in tag.span()), end]
    return list(zip(edges[::2], edges[1::2], strict=True))


_METHODS: dict[Extract, Callable[[str], Quantity | None]] = {
    "last_number": last_quantity,
    "boxed": boxed_quantity,
    "last_line": _last_line,
}
