"""Relates a generation's text to its tokens, so that `value_nll` can score the tokens of one part of it.

A `Transcript` is what the tokens *spell*, laid end to end. An `Alignment` finds the reply's text in that.

Servers and tokenizers differ in the white space that they keep, so texts are compared without any.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from demur_core.language.excerpts import Span

UNKNOWN = "\ufffd"  # what a server writes for part of a character
_UNKNOWN_RUN = re.compile(f"({UNKNOWN}+)")
_WORD = re.compile(r"\S+")
_LONGEST_CONTEXT = 64  # characters before a run of unknown ones, by which its start is told


def squeezed(text: str) -> str:
    """Return the text with no white space at all."""
    return "".join(text.split())


class Transcript:
    """Holds a generation's tokens, laid end to end as `text`.

    >>> transcript = Transcript(["It", " is", " Os", "lo"], [-1, -1, -0.5, -0.25], [False] * 4)
    >>> transcript.nll(transcript.tokens_at([(6, 10)]))
    0.75
    """

    def __init__(self, pieces: Sequence[str], logprobs: Sequence[float], leads_on: Sequence[bool]) -> None:
        """Lay the tokens out. Each argument has an entry for each token.

        Args:
            pieces: The characters that the token completes.
            logprobs: NaN where it is not known.
            leads_on: Whether it holds the start of a character that a later token completes.
        """
        self.text = "".join(pieces)
        self._ends = list(accumulate(map(len, pieces)))
        self._logprobs = logprobs
        self._leads_on = leads_on

    def tokens_at(self, spans: Iterable[Span]) -> set[int]:
        """Give the numbers of the tokens that overlap these spans of the text."""
        numbers: set[int] = set()
        for start, end in spans:
            if start >= end:
                continue
            first = bisect_right(self._ends, start)
            last = bisect_left(self._ends, end)
            # Earlier tokens may hold the first bytes of the span's first character.
            while first > 0 and self._ends[first - 1] == start and self._leads_on[first - 1]:
                first -= 1
            numbers.update(range(first, last + 1))
        return numbers

    def nll(self, tokens: set[int]) -> float:
        """Give minus the tokens' summed log-prob. It is NaN if there are none, or one is not known."""
        total = math.fsum(self._logprobs[number] for number in tokens)
        if not tokens or math.isnan(total):
            return math.nan
        return max(0.0, -total)


class _Spacing:
    """Converts between places in a text and places in that text without its white space."""

    def __init__(self, text: str) -> None:
        words = [word.span() for word in _WORD.finditer(text)]
        self._starts = [start for start, _ in words]
        # How many characters come before each word, white space aside.
        self._before = [0, *accumulate(end - start for start, end in words)]

    def count_before(self, place: int) -> int:
        """Count the characters before this place that are not white space."""
        word = bisect_right(self._starts, place) - 1
        if word < 0:
            return 0
        return min(self._before[word] + place - self._starts[word], self._before[word + 1])

    def place_of(self, count: int) -> int:
        """Find the character that has this many before it, white space aside."""
        word = bisect_right(self._before, count) - 1
        return self._starts[word] + count - self._before[word]


class _Stretch(NamedTuple):
    """A run of a text's characters, and where the tokens spell it. Neither side counts white space."""

    start: int  # in the text
    spelt: Span
    is_exact: bool  # or else the tokens show only that some characters stand there


class Alignment:
    """Says where each character of a text stands in what the tokens spell."""

    def __init__(self, text: str, spelt: str, stretches: list[_Stretch]) -> None:
        self._text = _Spacing(text)
        self._spelt = _Spacing(spelt)
        self._stretches = stretches
        self._starts = [stretch.start for stretch in stretches]
        self.start = self._spelt.place_of(stretches[0].spelt[0])  # of the text, in what the tokens spell

    @classmethod
    def at_end(cls, text: str, spelt: str) -> "Alignment | None":
        """Align the text with the end of `spelt`. Give None if that does not end with it.

        >>> Alignment.at_end("a 😀 b", "so a\ufffd\ufffd  b").spans([(2, 3), (4, 5)])
        [(4, 6), (8, 9)]
        """
        stretches = _stretches(squeezed(text), squeezed(spelt))
        return cls(text, spelt, stretches) if stretches else None

    def spans(self, of_text: Iterable[Span]) -> list[Span]:
        """Give the spans that spell these spans of the text, less the white space at their ends."""
        spelt_spans = []
        for start, end in of_text:
            first = self._text.count_before(start)
            last = self._text.count_before(end) - 1
            if first <= last:
                spelt_start, _ = self._spelling(first)
                _, spelt_end = self._spelling(last)
                spelt_spans.append(
                    (self._spelt.place_of(spelt_start), self._spelt.place_of(spelt_end - 1) + 1)
                )
        return spelt_spans

    def _spelling(self, character: int) -> Span:
        """Return the span that spells one character of the text. Neither counts white space."""
        stretch = self._stretches[bisect_right(self._starts, character) - 1]
        if not stretch.is_exact:
            return stretch.spelt
        place = stretch.spelt[0] + character - stretch.start
        return place, place + 1


def _stretches(text: str, spelt: str) -> list[_Stretch]:
    """Match a text with the end of `spelt`, going backwards. Return no stretches if the two differ."""
    if not text:
        return []
    if spelt.endswith(text):
        return [_Stretch(0, (len(spelt) - len(text), len(spelt)), True)]
    runs = _UNKNOWN_RUN.split(spelt)  # of known and of unknown characters, in turn
    stretches: list[_Stretch] = []
    text_end, spelt_end = len(text), len(spelt)  # of what is still to be matched
    while text_end and runs:
        run = runs.pop()
        is_exact = not run.startswith(UNKNOWN)
        if is_exact:
            n_in_text = n_spelt = min(len(run), text_end)
            if not run.endswith(text[text_end - n_in_text : text_end]):
                return []
        else:
            n_in_text = _hidden_characters(text, text_end, len(run), runs[-1])
            n_spelt = len(run)
            if not n_in_text:
                return []
        if n_in_text:
            stretches.append(_Stretch(text_end - n_in_text, (spelt_end - n_spelt, spelt_end), is_exact))
        text_end -= n_in_text
        spelt_end -= n_spelt
    if text_end:
        return []
    return stretches[::-1]


def _hidden_characters(text: str, end: int, most: int, before: str) -> int:
    """Count the characters up to `end` that a run of unknown ones stands for. `before` precedes the run."""
    for count in range(1, min(most, end) + 1):
        start = end - count
        if text[start].isascii():
            break
        shared = min(len(before), start, _LONGEST_CONTEXT)
        if not start or (before and before.endswith(text[start - shared : start])):
            return count
    return 0


def spells(spelt: str, text: str) -> bool:
    """Say whether the two are the same text, but for characters that `spelt` shows as unknown."""
    if spelt == text or UNKNOWN not in spelt:
        return spelt == text
    stretches = _stretches(text, spelt)
    return bool(stretches) and stretches[0].spelt[0] == 0
