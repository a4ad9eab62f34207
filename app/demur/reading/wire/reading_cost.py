"""Estimates what parsing and validating a body will take, from a glance at its bytes.

A server asks before it reads a request, so that a slow body is not read where it would hold up others.
"""

import re
from collections import Counter

from demur.reading.cost import Cost
from demur.reading.wire.body import SMALL_BODY_BYTES, Body, Document, is_msgpack, unpack_if_brief
from demur.reading.wire.number_lists import as_text, count_marks

# The seconds that each of these takes.
_PER_BYTE = 6e-9
_PER_VALUE = 1e-7
_PER_TEXT = 2e-6
_PER_LIST = 4e-6
_PER_RECORD = 2e-5
_COPYING_PER_BYTE = 4e-9
# A parser holds the GIL from start to end, so its seconds weigh more than validation's.
_PARSING = 4

_GLANCE_BYTES = 2**21  # up to which a body may be unpacked, or searched for a robot's step
_LARGEST_JSON, _LARGEST_PACKED = 2**23, 2**26  # a larger body is costed by its size alone
_LEAST_BYTES_FOR_THE_LOOP = 2**14  # in fewer, `bytes.count` counts marks sooner than compiled code
_MOST_HEADERS = 2000  # that are read of a MessagePack body

# Reading these fields turns each number of their tensors into an object, of up to 70 times its size.
_LISTED_FIELDS = (b"segments", b"subjects", b"images", b"prompts", b"responses")
_LONGEST_FIELD = 32
_STREAMING = re.compile(rb'"stream"\s*:\s*true')

# MessagePack's type codes: the bytes of a binary's or a text's length, and of a number.
_BINARY_CODES = (0xC4, 0xC5, 0xC6)
_LENGTH_WIDTHS = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}
_FIXED_WIDTHS = {0xCA: 4, 0xCB: 8} | {0xCC + n: 1 << n % 4 for n in range(8)}
# The first codes of the short maps, lists and texts, whose code holds their length; and the code after them.
_SHORT_MAP, _SHORT_LIST, _SHORT_TEXT, _NIL = 0x80, 0x90, 0xA0, 0xC0
# Of a list or a map: the bytes of its count, and the values in each entry.
_CONTAINERS = {0xDC: (2, 1), 0xDD: (4, 1), 0xDE: (2, 2), 0xDF: (4, 2)}


def glance(body: Body, content_type: str, is_scoring: bool) -> tuple[Cost, Document | None]:
    """Return the cost of reading a body and, if finding that out has parsed it, its document."""
    size = len(body)
    is_packed = is_msgpack(content_type)
    largest = _LARGEST_PACKED if is_packed else _LARGEST_JSON
    if size > largest:
        return Cost(_PER_VALUE * size), None
    # Scoring leaves most tensors as they are. Other operations may turn each of their bytes into an object.
    listing_seconds = 0 if is_scoring else _PER_VALUE * size
    if is_packed and size <= _GLANCE_BYTES and (document := unpack_if_brief(body)) is not None:
        if (
            is_scoring
            and size > SMALL_BODY_BYTES
            and any(field.decode() in document for field in _LISTED_FIELDS)
        ):
            listing_seconds = _listing_seconds(_binary_bytes(body))
        return Cost(listing_seconds), document
    if is_packed:
        # Tensors are only copied. What is left is structure, each byte of which may be a value.
        binary = _binary_bytes(body)
        structure_bytes = size - binary.total()
        parsing_seconds = _COPYING_PER_BYTE * size + _PARSING * _PER_VALUE * structure_bytes
        if is_scoring:
            listing_seconds = _listing_seconds(binary)
    else:
        parsing_seconds = _json_seconds(body)
    is_step = size <= _GLANCE_BYTES and _is_step(body, is_packed)
    return Cost(listing_seconds + parsing_seconds, is_urgent=is_step), None


def _is_step(body: Body, is_packed: bool) -> bool:
    """Say whether the body is a robot's streamed step: it has both `stream: true` and `episodes`.

    Either word alone may be just a token in a language model's reply.
    """
    if is_packed:
        return b"\xa6stream\xc3" in body and b"\xa8episodes" in body  # `stream: true`, and `episodes`
    start = body.find(b'"stream"')
    return start >= 0 and _STREAMING.search(body, start) is not None and b'"episodes"' in body


def _listing_seconds(binary: Counter[bytes]) -> float:
    """Estimate the time to turn the tensors of `_LISTED_FIELDS` into lists, from each field's bytes."""
    return _PER_VALUE * sum(binary[field] for field in _LISTED_FIELDS)


def _json_seconds(body: Body) -> float:
    """Estimate the time to read JSON, from the counts of its commas, quotes, brackets and braces."""
    if len(body) < _LEAST_BYTES_FOR_THE_LOOP:
        values, quotes, lists, records = map(body.count, b',"[{')
    else:
        values, quotes, lists, records = count_marks(as_text(body))
    # As if by the general parser: only reading the lists tells whether the compiled one will take them.
    parsing = _PER_BYTE * len(body) + _PER_VALUE * values
    return _PARSING * parsing + _PER_TEXT * quotes / 2 + _PER_LIST * lists + _PER_RECORD * records


def _binary_bytes(body: Body) -> Counter[bytes]:
    """Count the binary bytes under each of a body's fields, among its first few thousand values."""
    sizes: Counter[bytes] = Counter()
    position = _header(body, 0)[0]
    field = b""
    unread = 0  # values that remain of the current field
    for _ in range(_MOST_HEADERS):
        if position >= len(body):
            break
        start, length, inner = _header(body, position)
        if unread == 0:  # this is a field's name, and its value follows
            field = bytes(body[start : start + min(length, _LONGEST_FIELD)])
            unread = 1
        else:
            unread += inner - 1
        if body[position] in _BINARY_CODES:
            sizes[field] += min(length, len(body) - start)
        position = start + length
    return sizes


def _header(body: Body, position: int) -> tuple[int, int, int]:
    """Read a value's header: where the header ends, the bytes that follow it, and the values inside it."""
    start = position + 1
    code = int.from_bytes(body[position:start])
    if _SHORT_MAP <= code < _SHORT_LIST:
        return start, 0, 2 * (code - _SHORT_MAP)
    if _SHORT_LIST <= code < _SHORT_TEXT:
        return start, 0, code - _SHORT_LIST
    if _SHORT_TEXT <= code < _NIL:
        return start, code - _SHORT_TEXT, 0
    if code in _LENGTH_WIDTHS:
        end = start + _LENGTH_WIDTHS[code]
        return end, int.from_bytes(body[start:end]), 0
    if code in _CONTAINERS:
        width, values_per_entry = _CONTAINERS[code]
        return start + width, 0, values_per_entry * int.from_bytes(body[start : start + width])
    return start, _FIXED_WIDTHS.get(code, 0), 0
