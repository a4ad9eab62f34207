"""Splits a text into sentences, with Wikimedia's sentencex, for the modules that score claims.

Reasoning is left out. The rest is cut into *blocks* at blank lines, list items and headings, and sentencex
splits each block.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from demur_core.language.reasoning import answer_spans

# A list item or a heading ends a sentence without a full stop; other line breaks may be mere wrapping.
_BLOCK_EDGE = re.compile(r"^[ \t]*(?:[-*+•]|\d{1,3}[.)]|#{1,6})[ \t]+|\n[ \t\r]*\n", re.MULTILINE)
# A script -> the language whose abbreviations and marks are used for it.
_LANGUAGES = {"ru": re.compile("[\u0400-\u04ff]"), "el": re.compile("[\u0370-\u03ff]")}
# sentencex compares each quotation or piece of code with every other. So it is given a window at a time,
# with only so many *marks*: characters that may open one, which are any but words, spaces and plain
# punctuation. Hardly any paragraph of prose fills a window.
_UP_TO_A_MARK = r"[\w\s.,;:!?。、\uff0c]*+."
_SETTLED = re.compile(rf"(?:{_UP_TO_A_MARK}){{0,6000}}+")
_MARKS_AHEAD = 2000
_LOOKAHEAD = re.compile(rf"(?:{_UP_TO_A_MARK}){{{_MARKS_AHEAD}}}+")  # shows where a quotation closes


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Return each sentence's start and end, without outer space, list markers or reasoning.

    >>> sentence_spans("Dr. Lee left. She sailed.")
    [(0, 13), (14, 25)]
    """
    spans = []
    for block_start, block_end in _blocks(text):
        starts = [block_start + start for start in _sentence_starts(text[block_start:block_end])]
        for start, end in pairwise([*starts, block_end]):
            sentence = text[start:end]
            if any(map(str.isalnum, sentence)):
                spans.append((end - len(sentence.lstrip()), start + len(sentence.rstrip())))
    return spans


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each paragraph, list item and heading outside the reasoning."""
    for start, end in answer_spans(text):
        position = start
        for edge in _BLOCK_EDGE.finditer(text, start, end):
            yield position, edge.start()
            position = edge.end()
        yield position, end


def _sentence_starts(block: str) -> Iterator[int]:
    """Yield the offset of each sentence of a block, in time that is linear in its length."""
    language = _language_of(block)
    yield 0
    position = 0
    while len(block) >= _MARKS_AHEAD:
        # A window is a settled part, whose sentences are kept, and a part ahead of that.
        settled = _SETTLED.match(block, position)
        assert settled is not None
        ahead = _LOOKAHEAD.match(block, settled.end())
        if ahead is None:  # the rest fits in one window
            break
        starts = _later_starts(block, position, ahead.end(), language)
        sure = [start for start in starts if start <= settled.end()]
        yield from sure
        # Go on from the last sentence's start, unless that sentence takes most of the window.
        halfway = (position + settled.end()) // 2
        position = sure[-1] if sure and sure[-1] > halfway else settled.end()
    yield from _later_starts(block, position, len(block), language)


def _language_of(block: str) -> str:
    """Return the language whose script makes up over a third of the block, or else English."""
    if not block.isascii():
        for name, script in _LANGUAGES.items():
            if 3 * len(script.findall(block)) > len(block):
                return name
    return "en"


def _later_starts(block: str, position: int, end: int, language: str) -> list[int]:
    """Find where each sentence but the first starts, from `position` to `end`."""
    import sentencex

    starts = []
    for piece in sentencex.segment(language, block[position:end]):
        if sentence := piece.strip():
            starts.append(block.index(sentence, position))
            position = starts[-1] + len(sentence)
    return starts[1:]
