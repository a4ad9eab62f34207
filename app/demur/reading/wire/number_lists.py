"""Nested JSON lists of numbers, read straight into an array: no object for each number, and no GIL.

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
_MEANINGS = {"-Infinity": -math.inf, "Infinity": math.inf, "NaN": math.nan, "null": math.nan} | {
    f'"{word}"': -math.inf for word in MINUS_INFINITY
}
_WORDS = np.array([[*word.encode().ljust(16, b"\0")] for word in _MEANINGS], np.uint8)
_WORDS_BITS = np.array([*_MEANINGS.values()]).view(np.uint64)


def as_text(body: bytes | bytearray) -> Text:
    text = np.frombuffer(body, np.uint8)
    text.flags.writeable = False  # else numba would compile once more for a bytearray
    return text


def read_lists(text: Text) -> tuple[NDArray[np.float64], int] | None:
    """The array that `text` starts with, and the bytes that it takes.

    None unless the lists are rectangular and not empty.
    """
    bits, shape = np.empty(count_marks(text)[0] + 1, np.uint64), np.zeros(MAX_RANK, np.int64)
    if (end := _fill(text, bits, shape, np.zeros_like(shape))) == DECLINED:
        return None
    extents = shape[shape > 0].tolist()
    array = bits[: math.prod(extents)].view(np.float64).reshape(extents)
    array.flags.writeable = False
    return array, end


@compiled(_nrt=False)
def count_marks(text: Text) -> tuple[int, int, int, int]:
    """Commas, quotes, opening brackets and opening braces."""
    commas = quotes = brackets = braces = 0
    for start in range(0, len(text), 128):
        a = b = c = d = np.uint8(0)  # counts as narrow as the text, so that a whole vector is counted at once
        for at in range(min(128, len(text) - start)):
            code = text[np.uint64(start + at)]
            a, b = np.uint8(a + (code == 0x2C)), np.uint8(b + (code == 0x22))
            c, d = np.uint8(c + (code == 0x5B)), np.uint8(d + (code == 0x7B))
        commas, quotes, brackets, braces = (
            commas + int(a),
            quotes + int(b),
            brackets + int(c),
            braces + int(d),
        )
    return commas, quotes, brackets, braces


@compiled(forceinline=True, _nrt=False)
def _past_spaces(text: Text, at: int) -> int:
    code = byte_at(text, at)
    while (code == _SPACE) | (code == _NEWLINE) | (code == _TAB) | (code == _RETURN):
        at += 1
        code = byte_at(text, at)
    return at


@compiled(_nrt=False)
def _read_word(text: Text, at: int) -> tuple[int, Any]:
    for word in range(len(_WORDS)):
        length = 0
        while _WORDS[word, length] and _WORDS[word, length] == byte_at(text, at + length):
            length += 1
        if not _WORDS[word, length]:
            return at + length, _WORDS_BITS[word]
    return DECLINED, np.uint64(0)


@compiled(_nrt=False)
def _fill(text: Text, bits: NDArray[np.uint64], shape: NDArray[np.int64], seen: NDArray[np.int64]) -> int:
    """`seen` counts the entries so far of the list that is open at each depth. Gives where the lists end."""
    at = depth = rank = 0
    for count in range(len(bits)):
        at = _past_spaces(text, at)
        while byte_at(text, at) == _OPEN and depth < len(shape):
            seen[depth] = 0
            at, depth = _past_spaces(text, at + 1), depth + 1
        rank = rank or depth
        end, value = read_number(text, at)
        if end == DECLINED:
            end, value = _read_word(text, at)
        if end == DECLINED or depth != rank or not depth:
            return DECLINED
        bits[count], at = value, _past_spaces(text, end)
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
