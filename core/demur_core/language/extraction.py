"""Finds the answer in a reasoned reply, by the method that a request's `extract` option names.

`extract_answer` gives the answer's text, and `extracted_spans` where that text stands.
"""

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
    r"""(?: </[\w:-]+> | \[/\w+\]                                                # closing tags
    | \\end\{[\w*]+\} | \\right | \\[\])}] | \\qed | \\(?:black)?square          # the end of LaTeX
    | [-=*_~\#"'\u2500-\u257f]{2,}+                                              # a rule
    | [\s`$)\]},;.|∎□■] )*+""",
    re.VERBOSE,
)
_ANSWER_TAG = re.compile(r"</?(?:final[-_]?)?(?:answer|solution|response|result|output)>", re.IGNORECASE)
_OPENING_LINE = re.compile(r"<[\w:-]+>|```\w+")
_END_OF_ROWS = re.compile(r"\\end\{(\w?matrix|cases|array)\}")


def extract_answer(reply: str | None, method: Extract | None = None) -> str | None:
    """Return the trimmed answer, or None if there is none. With no method, it is all but the reasoning.

    >>> extract_answer("<think>6 x 7</think> From 40-45, I pick 42.", "last_number")
    '42'
    """
    quantity = extract_quantity(reply, method)
    if quantity is None:
        return None
    return quantity.number


def extract_quantity(reply: str | None, method: Extract | None = None) -> Quantity | None:
    """Return what `extract_answer` does, with the unit that stands beside a number or a box."""
    text = without_reasoning(reply or "")
    if not text:
        return None
    if method is None:
        return Quantity(text, None)
    quantity = _METHODS[method](text)
    if quantity is None or not quantity.number.strip():
        return None
    return Quantity(quantity.number.strip(), quantity.unit)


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
    quantity = last_quantity(text)
    if quantity is None:
        return []
    span = span_of_number(quantity.number.strip(), text)
    return [span] if span else []


def _last_line(text: str) -> Quantity | None:
    return Quantity("".join(text[start:end] for start, end in _spans_of_last_line(text)), None)


def _spans_of_last_line(text: str) -> list[Span]:
    """Find the last line that says something, less any tags such as <answer> in it."""
    lines = text.splitlines(keepends=True)
    end = len(text)
    while lines and _CLOSING_LINE.fullmatch(lines[-1]):
        end -= len(lines.pop())
    if not lines or _OPENING_LINE.fullmatch(lines[-1].strip()):
        return []
    start = end - len(lines[-1])
    if rows := _END_OF_ROWS.search(text, start):  # a matrix is one answer, whatever lines it takes
        opening = text.rfind(rf"\begin{{{rows[1]}}}", 0, rows.start())
        start_of_opening_line = text.rfind("\n", 0, max(opening, 0)) + 1
        start = min(start, start_of_opening_line)
        end = max(end, rows.end())
    spans = []
    position = start
    for tag in _ANSWER_TAG.finditer(with_code_hidden(text[start:end])):
        spans.append((position, start + tag.start()))
        position = start + tag.end()
    return [*spans, (position, end)]


_METHODS: dict[Extract, Callable[[str], Quantity | None]] = {
    "last_number": last_quantity,
    "boxed": boxed_quantity,
    "last_line": _last_line,
}
