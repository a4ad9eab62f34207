"""Reads the last numeric expression of a text, for `extraction`. It gives all of it, or nothing.

The expression grows from the last number over every neighbour that could change its value. What then hangs
loose at its ends, such as a unit or a comma, is trimmed. If an operator still lacks its operand, or a
bracket its pair, part of the expression lies in words that cannot be read, and there is no answer.

The text is read as *lexemes*: numbers, words and signs, each with a kind from `number_lexemes`. A *link*,
such as "to" or a comma, joins two numbers, and a *modifier*, such as "million", changes one. The expression
is always `lexemes[left:right]`.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from demur_core.language import maths
from demur_core.language.denial import is_denied
from demur_core.language.number_lexemes import CONSTANT, COUNT_WORD, HAN_NUMERAL, SILENT, Lexeme, lexemes_of
from demur_core.language.units import unit_beside

# Only this many characters either side of the last digit are read.
_REACH = 400
_TO_LAST_DIGIT = re.compile(rf".*(?:\d|{CONSTANT})", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[a-z]{4}\.)\s(?=[A-Z])|(?<=[.:])\n\n|。")
# After the last digit, any of these shows that the answer is something else: "... so the answer is seven."
_ANSWER_IN_WORDS = re.compile(
    rf"""\\boxed | [Aa]nswer(?:\ is|:)\s*+(?!correct|right)\S | 答案[是为:]
    | (?:\b(?:is|are|be)|[=:])\ (?:(?:{COUNT_WORD}|hundred|thousand|half)[-\ ]?){{1,6}}(?:\.|$)
    | [是为]负?{HAN_NUMERAL}{{1,20}}(?:。|$)""",
    re.VERBOSE,
)
# Markdown's bold and italics, and not the stars of 2*3*4.
_EMPHASIS = r"(?<![A-Za-z\d)}*_])(\*{1,3}|_{1,2})([^\s*_](?:[^*\n]*?[^\s*_])?)\1(?![A-Za-z\d({*_])"
# Each pattern is replaced, in this order, before a sentence is read.
_MARKUP = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"<<[^<>=\n]*=[^<>\n]*>>(?=-?[$\d.])", ""),  # GSM8K's calculator notes
        (r"<<([^<>=\n]*=[^<>\n]*)>>", r"\1"),
        (_EMPHASIS, r"\2"),
        (r"(\$\d[\d,.]*)!(?= [A-Z]|$)", r"\1"),  # a price has no factorial
        (r"([$€£]\d[\d,.]*) m\b", r"\1m"),  # nor is it in metres
        (r"&nbsp;", " "),
        (r"^ *\* ", ""),  # a bullet
        (r"^( *- [^\n]*\n+ *)- (?=[^\n]*\s*\Z)", r"\1. "),  # one dash may be a sign; several are a list
        (r"\b(?!(?:are|was|ratio|and|the)\b)([A-Za-z]{3,20}) \d+: ", r"\1: "),  # Day 3: 18 is no ratio
    )
]
# Kinds of lexeme: those at which an expression ends, and those that are dropped from its ends.
_BOUNDARIES = frozenset({"word", "prose", "other", "equals"})
_LINKS = frozenset({"link", "unit"})
_BRACKETS = frozenset({"opening", "closing"})
_SIMPLE_FRACTION = re.compile(r"\A(-?)\\frac\{(\d+)\}\{(\d+)\}\Z")


def last_number(reply: str) -> str | None:
    """Return the last expression as it is written, less its currency sign, unit and typesetting.

    >>> [last_number(text) for text in ("It takes 3 1/4 hours.", "So x = 5√2.", "It is width + 2.")]
    ['3 1/4', '5√2', None]
    """
    quantity = last_quantity(reply)
    if quantity is None:
        return None
    return quantity.number


class Quantity(NamedTuple):
    """An extracted answer, such as a number or a box's content, with the unit that stood beside it."""

    number: str
    unit: str | None  # in one spelling; None unless it is a known measure or currency


def last_quantity(reply: str) -> Quantity | None:
    """Return what `last_number` does, with the unit that it leaves out.

    >>> last_quantity("About 5 kilometres."), last_quantity("It is 5 apples.")
    (Quantity(number='5', unit='km'), Quantity(number='5', unit=None))
    """
    tidied = maths.tidy(reply)
    to_last_digit = _TO_LAST_DIGIT.match(tidied)
    if to_last_digit is None or _ANSWER_IN_WORDS.search(tidied, to_last_digit.end()):
        return None
    text, is_cut_before, is_cut_after = _sentence_at(tidied, to_last_digit.end())
    lexemes = lexemes_of(text)
    numbers = [place for place, lexeme in enumerate(lexemes) if lexeme.kind in ("number", "constant")]
    if not numbers:
        return None
    left = _reach_left(lexemes, numbers[-1])
    right = _reach_right(lexemes, numbers[-1])
    if (is_cut_before and left <= 1) or (is_cut_after and right == len(lexemes)):
        return None  # the expression may go on beyond what was read
    if _is_part_of_equation(lexemes, left, right):
        return None
    left, right = _trim(lexemes, left, right)
    if not _is_whole(text, lexemes[left:right]) or _touches_word(lexemes, left, right):
        return None
    start, end = lexemes[left].start, lexemes[right - 1].end
    if is_denied(text[:start], text[end:]):
        return None
    written = re.sub(SILENT, "", text[start:end])
    return Quantity(_SIMPLE_FRACTION.sub(r"\1\2/\3", written), unit_beside(text, start, end))


class _Sentence(NamedTuple):
    text: str
    is_cut_before: bool  # its start lay out of reach
    is_cut_after: bool  # its end did


def _sentence_at(text: str, position: int) -> _Sentence:
    """Return as much of the sentence at `position` as lies within reach, without its markup."""
    first = max(0, position - _REACH)
    last = min(len(text), position + _REACH)
    start = max((edge.end() for edge in _SENTENCE_END.finditer(text, first, position)), default=first)
    next_edge = _SENTENCE_END.search(text, position, last)
    end = next_edge.start() if next_edge else last
    sentence = text[start:end]
    for pattern, replacement in _MARKUP:
        sentence = pattern.sub(replacement, sentence)
    return _Sentence(sentence, is_cut_before=start == first > 0, is_cut_after=end == last < len(text))


def _reach_left(lexemes: list[Lexeme], place: int) -> int:
    """Return where the expression that ends at `place` starts."""
    while place > 0 and lexemes[place - 1].kind not in _BOUNDARIES:
        place -= 1
    return place


def _reach_right(lexemes: list[Lexeme], place: int) -> int:
    """Return where the expression that holds the lexeme at `place` ends."""
    for end, (previous, lexeme) in enumerate(pairwise(lexemes[place:]), place + 1):
        # The "one" of "$18 in one day" counts something else.
        counts_another = lexeme.kind == "modifier" and previous.text in ("in", "per", "by", ",", "a", "(")
        if lexeme.kind in _BOUNDARIES or counts_another:
            return end
    return len(lexemes)


def _is_part_of_equation(lexemes: list[Lexeme], left: int, right: int) -> bool:
    """Say whether the expression is only a piece of an answer that is an equation, or several.

    So are the 0 of `x + y - 1 = 0`, the 5 of `x = 6, y = 5` and the `x^2` of `x^2 = a`.
    """
    if right < len(lexemes) and lexemes[right].kind == "equals" and right - left > 1:
        return True
    if left == 0 or lexemes[left - 1].kind != "equals":
        return False
    equals = left - 1
    start = _reach_left(lexemes, equals)
    left_side = lexemes[start:equals]
    last_link = -1  # such as the comma of "6, y"
    for place, lexeme in enumerate(left_side):
        if lexeme.kind == "link" and lexeme.depth <= lexemes[equals].depth:
            last_link = place
    name = [lexeme for lexeme in left_side[last_link + 1 :] if lexeme.kind not in _BRACKETS]
    if not any(lexeme.kind == "variable" for lexeme in name):
        return False
    follows_another = last_link > 0 and start > 0 and lexemes[start - 1].kind == "equals"
    is_curve = len(name) > 1 and name[1].text != "_" and any(lexeme.text in ("x", "y") for lexeme in name)
    return follows_another or is_curve


def _trim(lexemes: list[Lexeme], left: int, right: int) -> tuple[int, int]:
    """Drop what hangs loose at the ends of an expression, and return its new `left` and `right`."""
    while True:
        first, last = lexemes[left], lexemes[right - 1]
        n_unclosed = last.depth_after - first.depth
        if _is_loose_at_end(lexemes, right, n_unclosed):
            right -= 1
        elif first.kind in _LINKS or (first.kind == "opening" and n_unclosed > 0):
            left += 1
        elif first.text + last.text in ("{}", "()") and _is_wrapped(lexemes[left:right]):
            left += 1
            right -= 1
        else:
            break
    # A quantity such as 2 hours 30 minutes keeps its last unit.
    is_compound = any(lexeme.kind == "unit" for lexeme in lexemes[left:right])
    if is_compound and right < len(lexemes) and lexemes[right].kind == "unit":
        right += 1
    return left, right


def _is_loose_at_end(lexemes: list[Lexeme], right: int, n_unclosed: int) -> bool:
    """Say whether the last lexeme of an expression is no part of its value."""
    last = lexemes[right - 1]
    if last.kind in _LINKS or last.kind == "operator_word":  # 5 times a week
        return True
    if last.text in ("-", "/", "—") and right < len(lexemes):  # $5/hour
        following = lexemes[right].text
        return len(following) > 2 and following[:3].isalpha()
    if last.text == "(":  # after a space, it opens a remark
        return lexemes[right - 2].end < last.start
    return last.kind == "closing" and n_unclosed < 0


def _is_wrapped(run: list[Lexeme]) -> bool:
    """Say whether the outer brackets pair with each other, and make no tuple."""
    is_tuple = run[0].text == "(" and any("," in lexeme.text or ";" in lexeme.text for lexeme in run)
    return not is_tuple and all(lexeme.depth > run[0].depth for lexeme in run[1:])


def _is_whole(text: str, run: list[Lexeme]) -> bool:
    """Say whether the lexemes are one expression, with every bracket paired and every operand there."""
    first, last = run[0], run[-1]
    is_balanced = last.depth_after == first.depth == min(lexeme.depth for lexeme in run)
    starts_with_operator = first.kind in ("operator", "operator_word")
    lacks_operand = last.kind == "operator" or (starts_with_operator and not _is_sign(text, run))
    is_run_on = any(one.kind == other.kind == "number" for one, other in pairwise(run))
    is_citation = len(run) == 3 and first.text + last.text == "[]"
    return is_balanced and not (lacks_operand or is_run_on or is_citation)


def _is_sign(text: str, run: list[Lexeme]) -> bool:
    """Say whether the operator that begins an expression is its sign.

    Outside maths, a dash with a space after it may be a bullet, a pause or a subtraction.
    """
    sign = run[0]
    if sign.text in ("±", r"\pm"):
        return True
    in_maths = text[: sign.start].rstrip().endswith(tuple("$={([")) or run[1].text.startswith("\\")
    is_attached = not text[sign.end].isspace()
    return sign.text in ("-", "+") and run[1].kind != "operator" and (in_maths or is_attached)


def _touches_word(lexemes: list[Lexeme], left: int, right: int) -> bool:
    """Say whether a word stands right against the expression, as in `max(2)` or `2ab`."""
    while left > 0 and lexemes[left - 1].kind == "opening":
        left -= 1
    if (
        right < len(lexemes)
        and lexemes[right].kind == "word"
        and lexemes[right].start == lexemes[right - 1].end
    ):
        return True
    if left == 0 or lexemes[left - 1].end < lexemes[left].start:
        return False
    before = lexemes[left - 1].text[-1]
    return before.islower() or before.isupper()  # a script with no case has no spaces either
