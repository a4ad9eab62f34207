"""The text that a generation's tokens spell, and which tokens stand behind each part of it.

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


def squeezed(text: str) -> str:
    return "".join(text.split())


class Transcript:
    """A generation's tokens, laid end to end."""

    def __init__(self, pieces: Sequence[str], logprobs: Sequence[float], leads_on: Sequence[bool]) -> None:
        """Each of the three has an entry for each token.

        Args:
            pieces: The characters that the token completes.
            logprobs: NaN where it is not known.
            leads_on: Whether it holds the start of a character that a later token completes.
        """
        self.text = "".join(pieces)
        self._ends = list(accumulate(map(len, pieces)))
        self._logprobs, self._leads_on = logprobs, leads_on

    def tokens_at(self, spans: Iterable[Span]) -> set[int]:
        """Give the numbers of the tokens that overlap these spans of the text."""
        found: set[int] = set()
        for start, end in spans:
            if start >= end:
                continue
            first, last = bisect_right(self._ends, start), bisect_left(self._ends, end)
            begins_its_token = first > 0 and self._ends[first - 1] == start
            while begins_its_token and first > 0 and self._leads_on[first - 1]:
                first -= 1
                begins_its_token = first > 0 and self._ends[first - 1] == start
            found.update(range(first, last + 1))
        return found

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
    """Characters of a text, and where the tokens spell them. Neither side counts white space."""

    start: int
    spelt: Span
    is_exact: bool  # or else the tokens show only that some characters stand there


class Alignment:
    """Where each character of a text stands in what the tokens spell."""

    def __init__(self, text: str, spelt: str, stretches: list[_Stretch]) -> None:
        self._text, self._spelt, self._stretches = _Spacing(text), _Spacing(spelt), stretches
        self._starts = [each.start for each in stretches]
        self.start = self._spelt.place_of(stretches[0].spelt[0])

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
        found = []
        for start, end in of_text:
            first, last = self._text.count_before(start), self._text.count_before(end) - 1
            if first <= last:
                spelt_first, spelt_last = self._spelling(first)[0], self._spelling(last)[1] - 1
                found.append((self._spelt.place_of(spelt_first), self._spelt.place_of(spelt_last) + 1))
        return found

    def _spelling(self, character: int) -> Span:
        stretch = self._stretches[bisect_right(self._starts, character) - 1]
        if not stretch.is_exact:
            return stretch.spelt
        place = stretch.spelt[0] + character - stretch.start
        return place, place + 1


def _stretches(text: str, spelt: str) -> list[_Stretch]:
    """Match from the end backwards. Give nothing if the two differ."""
    if spelt.endswith(text):
        return [_Stretch(0, (len(spelt) - len(text), len(spelt)), True)] if text else []
    runs = _UNKNOWN_RUN.split(spelt)
    stretches: list[_Stretch] = []
    left, end = len(text), len(spelt)
    while left and runs:
        run = runs.pop()
        is_exact = not run.startswith(UNKNOWN)
        if is_exact:
            count = covered = min(len(run), left)
            if not run.endswith(text[left - count : left]):
                return []
        else:
            count, covered = _hidden_characters(text, left, len(run), runs[-1]), len(run)
            if not count:
                return []
        if count:
            stretches.append(_Stretch(left - count, (end - covered, end), is_exact))
        left, end = left - count, end - covered
    return [] if left else stretches[::-1]


def _hidden_characters(text: str, end: int, most: int, before: str) -> int:
    """Count the characters up to `end` that a run of unknown ones stands for. `before` precedes the run."""
    for count in range(1, min(most, end) + 1):
        start = end - count
        if text[start].isascii():
            break
        shared = min(len(before), start, 64)
        if not start or (before and before.endswith(text[start - shared : start])):
            return count
    return 0


def spells(spelt: str, text: str) -> bool:
    """Say whether the two are the same text, but for characters that `spelt` shows as unknown."""
    if spelt == text or UNKNOWN not in spelt:
        return spelt == text
    stretches = _stretches(text, spelt)
    return bool(stretches) and stretches[0].spelt[0] == 0
