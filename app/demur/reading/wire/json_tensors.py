"""Taking the long lists of numbers out of a JSON body, so that the general parser reads only the rest."""

import re
import secrets
from functools import cache
from typing import Any, NamedTuple

from demur.reading.wire.number_lists import as_text, read_lists
from demur.reading.wire.tensors import in_memory
from demur_core.arrays import Floats

# Wherever a body or its `inputs` may have one of these, it is read as a tensor and as nothing else.
FIELDS = (
    "token_logits",
    "logits",
    "probs",
    "members",
    "variances",
    "kernels",
    "embeddings",
    "centroids",
    "pixel_logits",
    "pixel_probs",
)
LEAST_BYTES = 2**13

_NAMES = "|".join(FIELDS).encode()
_START = re.compile(rb'"(?:%b)"\s*+:\s*+(?:\{[^{}]{0,256}?"data"\s*+:\s*+)?(?=\[)' % _NAMES)
_SEARCHED_BYTES = 2**18  # before each tensor; searching holds the GIL
_STAND_IN = secrets.token_hex(16)  # so that no caller can write it


class Split(NamedTuple):
    rest: bytes  # the body, with a text standing in for each tensor
    tensors: dict[str, Floats]

    def insert_into(self, document: object) -> bool:
        """Into the parsed rest. False if one lay where it may be no tensor, or a repeated key hid it."""
        waiting = dict(self.tensors)
        for fields in (document, _entry(document, "inputs")):
            for name in FIELDS:
                _replace(fields, name, waiting)
        return not waiting


def split_off_tensors(body: bytes | bytearray) -> Split | None:
    """None unless they are most of the body, so that little is parsed twice if they cannot be put back."""
    text, tensors = as_text(body), {}
    pieces: list[bytes | memoryview] = []
    copied = searched = taken = 0
    for _ in FIELDS:
        if (found := _START.search(body, searched, searched + _SEARCHED_BYTES)) is None:
            break
        load()
        start = searched = found.end()
        next_field = body.find(b":", start)  # only the commas before it need room
        if (read := read_lists(text[start : next_field if next_field > 0 else None])) is not None:
            stand_in = f"{_STAND_IN}{start}"
            tensors[stand_in], size = read
            pieces += [text[copied:start].data, f'"{stand_in}"'.encode()]
            copied = searched = start + size
            taken += size
    return Split(b"".join([*pieces, text[copied:].data]), tensors) if 2 * taken > len(body) else None


@cache
def load() -> None:
    """Compile on a text of our own: the compiler may keep its arguments, and a body must be let go."""
    read_lists(as_text(b"[0]"))


def _entry(record: object, name: str) -> Any:
    return record.get(name) if isinstance(record, dict) else None


def _replace(fields: Any, name: str, waiting: dict[str, Floats]) -> None:
    given = _entry(fields, name)
    if isinstance(given, str) and given in waiting:
        fields[name] = in_memory(waiting.pop(given))
    elif isinstance(data := _entry(given, "data"), str) and data in waiting and "datatype" in given:
        given["data"] = waiting.pop(data)
