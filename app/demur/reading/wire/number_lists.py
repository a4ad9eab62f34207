"""Reads nested JSON lists of numbers straight into an array, with no object for each number, and no GIL.

It refuses nothing. Whatever it is not sure of it declines, for the general parser to read or to refuse.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.reading.wire.decimals import DECLINED, Text, byte_at, read_number
from demur.reading.wire.tensors import MAX_RANK, MINUS_INFINITY
from demur_core.compiled import compiled

_OPEN, _CLOSE, _COMMA, _SPACE, _TAB, _NEWLINE, _RETURN = b"[], \t\n\r"
_QUOTE, _BRACE = b'"{'
_BLOCK = 128  # bytes counted at a time, so that each count fits in a uint8

# The words that may stand in the place of a number. Compiled code reads them from the two arrays.
_MEANINGS = {"-Infinity": -math.inf, "Infinity": math.inf, "NaN": math.nan, "null": math.nan} | {
    f'"{word}"': -math.inf for word in MINUS_INFINITY
}
_WORDS = np.array([[*word.encode().ljust(16, b"\0")] for word in _MEANINGS], np.uint8)
_WORDS_BITS = np.array([*_MEANINGS.values()]).view(np.uint64)


def as_text(body: bytes | bytearray) -> Text:
    """View a body as the array of bytes that the compiled readers take."""
    text = np.frombuffer(body, np.uint8)
    text.flags.writeable = False  # else numba would compile once more for a bytearray
    return text


def read_lists(text: Text) -> tuple[NDArray[np.float64], int] | None:
    """Return the array that `text` starts with, and the number of bytes that it takes.

    Return None unless the lists are rectangular and not empty.
    """
    n_commas = count_marks(text)[0]
    bits = np.empty(n_commas + 1, np.uint64)
    shape = np.zeros(MAX_RANK, np.int64)
    end = _fill(text, bits, shape, np.zeros_like(shape))
    if end == DECLINED:
        return None
    extents = shape[shape > 0].tolist()
    array = bits[: math.prod(extents)].view(np.float64).reshape(extents)
    array.flags.writeable = False
    return array, end


@compiled(_nrt=False)
def count_marks(text: Text) -> tuple[int, int, int, int]:
    """Count the text's commas, quotes, opening brackets and opening braces."""
    commas = quotes = brackets = braces = 0
    for start in range(0, len(text), _BLOCK):
        # These counts are as narrow as the text, so that a whole vector is counted at once.
        new_commas = new_quotes = new_brackets = new_braces = np.uint8(0)
        for at in range(min(_BLOCK, len(text) - start)):
            code = text[np.uint64(start + at)]
            new_commas = np.uint8(new_commas + (code == _COMMA))
            new_quotes = np.uint8(new_quotes + (code == _QUOTE))
            new_brackets = np.uint8(new_brackets + (code == _OPEN))
            new_braces = np.uint8(new_braces + (code == _BRACE))
        commas += int(new_commas)
        quotes += int(new_quotes)
        brackets += int(new_brackets)
        braces += int(new_braces)
    return commas, quotes, brackets, braces


@compiled(forceinline=True, _nrt=False)
def _past_spaces(text: Text, at: int) -> int:
    """Return the first position from `at` that holds no white space."""
    code = byte_at(text, at)
    while (code == _SPACE) | (code == _NEWLINE) | (code == _TAB) | (code == _RETURN):
        at += 1
        code = byte_at(text, at)
    return at


@compiled(_nrt=False)
def _read_word(text: Text, at: int) -> tuple[int, Any]:
    """Read a word such as `null`. Return where it ends, or `DECLINED`, and its float64's bits."""
    for word in range(len(_WORDS)):
        length = 0
        while _WORDS[word, length] and _WORDS[word, length] == byte_at(text, at + length):
            length += 1
        if not _WORDS[word, length]:
            return at + length, _WORDS_BITS[word]
    return DECLINED, np.uint64(0)


@compiled(_nrt=False)
def _fill(text: Text, bits: NDArray[np.uint64], shape: NDArray[np.int64], seen: NDArray[np.int64]) -> int:
    """Write the lists' numbers into `bits`, and their extents into `shape`.

    Return where they end, or `DECLINED`.

    `seen` is working room: it counts the entries so far of the list that is open at each depth.
    """
    at = depth = rank = 0
    for count in range(len(bits)):
        at = _past_spaces(text, at)
        while byte_at(text, at) == _OPEN and depth < len(shape):
            seen[depth] = 0
            depth += 1
            at = _past_spaces(text, at + 1)
        rank = rank or depth  # every number must lie as deep as the first
        end, value = read_number(text, at)
        if end == DECLINED:
            end, value = _read_word(text, at)
        if end == DECLINED or depth != rank or not depth:
            return DECLINED
        bits[count] = value
        at = _past_spaces(text, end)
        seen[depth - 1] += 1
        while byte_at(text, at) == _CLOSE:
            depth -= 1
            if shape[depth] and shape[depth] != seen[depth]:
                return DECLINED
            shape[depth] = seen[depth]
            if not depth:
                return at + 1
            seen[depth - 1] += 1
            at = _past_spaces(text, at + 1)
        if byte_at(text, at) != _COMMA:
            return DECLINED
        at += 1
    return DECLINED
