"""Takes the long lists of numbers out of a JSON body, so that the general parser reads only the rest.

Each list is read by compiled code, and a short text stands in for it. Once `body.py` has parsed the rest, the
arrays take the places of those stand-ins.
"""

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
LEAST_BYTES = 2**13  # a shorter body is parsed whole

_NAMES = "|".join(FIELDS).encode()
# Matches up to the bracket that opens such a field's list, or the list in its `data`.
_START = re.compile(rb'"(?:%b)"\s*+:\s*+(?:\{[^{}]{0,256}?"data"\s*+:\s*+)?(?=\[)' % _NAMES)
_SEARCHED_BYTES = 2**18  # before each tensor; searching holds the GIL
_STAND_IN = secrets.token_hex(16)  # so that no caller can write it


class Split(NamedTuple):
    """Holds a body whose tensors have been taken out, and each tensor by its stand-in."""

    rest: bytes  # the body, with a text standing in for each tensor
    tensors: dict[str, Floats]

    def insert_into(self, document: object) -> bool:
        """Put the tensors into the parsed rest of the body, and say whether each one found its place.

        One does not if it lay where it may be no tensor, or if a repeated key hid it.
        """
        waiting = dict(self.tensors)
        for fields in (document, _entry(document, "inputs")):
            for name in FIELDS:
                _replace(fields, name, waiting)
        return not waiting


def split_off_tensors(body: bytes | bytearray) -> Split | None:
    """Read a body's tensors, and cut them out of it.

    Return None unless they are most of the body, so that little is parsed twice if they cannot be put back.
    """
    text = as_text(body)
    tensors = {}
    pieces: list[bytes | memoryview] = []
    copied_to = searched_to = tensor_bytes = 0
    for _ in FIELDS:
        match = _START.search(body, searched_to, searched_to + _SEARCHED_BYTES)
        if match is None:
            break
        load()
        start = searched_to = match.end()
        next_field = body.find(b":", start)  # only the commas before it need room
        stop = next_field if next_field > 0 else len(body)
        tensor_and_size = read_lists(text[start:stop])
        if tensor_and_size is None:
            continue
        stand_in = f"{_STAND_IN}{start}"
        tensors[stand_in], size = tensor_and_size
        pieces += [text[copied_to:start].data, f'"{stand_in}"'.encode()]
        copied_to = searched_to = start + size
        tensor_bytes += size
    if 2 * tensor_bytes <= len(body):
        return None
    pieces.append(text[copied_to:].data)
    return Split(b"".join(pieces), tensors)


@cache
def load() -> None:
    """Compile on a text of our own: the compiler may keep its arguments, and a body must be let go."""
    read_lists(as_text(b"[0]"))


def _entry(record: object, name: str) -> Any:
    return record.get(name) if isinstance(record, dict) else None


def _replace(fields: Any, name: str, waiting: dict[str, Floats]) -> None:
    """Move a tensor from `waiting` into a field, if its stand-in is the field's value or its `data`."""
    value = _entry(fields, name)
    data = _entry(value, "data")
    if isinstance(value, str) and value in waiting:
        fields[name] = in_memory(waiting.pop(value))
    elif isinstance(data, str) and data in waiting and "datatype" in value:
        value["data"] = waiting.pop(data)
