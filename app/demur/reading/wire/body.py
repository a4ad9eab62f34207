"""Parses a request's body, in JSON or MessagePack, into a document: a dict of plain values and tensors.

No field is validated here. A body is refused only if it cannot be parsed, or would take too much memory.
"""

import codecs
import re
from contextlib import suppress
from typing import Any

import msgpack
import pydantic_core

from demur.errors import LimitError, UnparsableError, UnsupportedMediaTypeError, excerpt
from demur.reading.wire.json_tensors import LEAST_BYTES, split_off_tensors
from demur.reading.wire.tensors import unwrap_json_numpy_scalars

Body = bytes | bytearray
Document = dict[str, Any]

# curl labels a body as a form unless it is told otherwise.
_JSON_TYPES = {"", "application/json", "application/x-www-form-urlencoded"}
_MSGPACK_FAULTS = ValueError, TypeError, OverflowError, msgpack.UnpackException
_MSGPACK_TYPES = {"application/msgpack", "application/x-msgpack", "application/vnd.msgpack"}


SMALL_BODY_BYTES = 32 * 1024
MAX_NESTING = 200  # the JSON parser's own
# Each becomes a Python object many times its size. Tensors sent as bytes count as one.
MAX_VALUES = 30_000_000
MAX_CONTAINERS = 5_000_000
_TOO_DEEP = f"The body is nested over {MAX_NESTING} deep."
_TOO_MANY = (
    f"The body lists over {MAX_VALUES} values or {MAX_CONTAINERS} lists and objects. "
    "Send tensors as bytes, or fewer items."
)
_NO_SHAPE = re.compile(rb'"shape"\s*:\s*\[\s*\]')  # the sign of a scalar that json-numpy has wrapped
_GZIP_START = b"\x1f\x8b"

# A brief body is a few fields and tensors. Within these limits it unpacks quickly, however many its bytes.
_BRIEF_LENGTHS: dict[str, Any] = {"max_array_len": 64, "max_map_len": 64, "max_str_len": 2**16}
_BRIEF_CONTAINERS = 64
_TOO_SMALL_TO_COUNT = 2**12  # bytes, which cannot hold enough containers to matter


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_msgpack(content_type: str) -> bool:
    """Say whether a Content-Type header names MessagePack."""
    return _media_type(content_type) in _MSGPACK_TYPES


def unpack_if_brief(body: Body) -> Document | None:
    """Unpack a MessagePack body that is a few fields and tensors. For any other, return None quickly."""
    with suppress(LimitError, *_MSGPACK_FAULTS):
        if len(body) <= _TOO_SMALL_TO_COUNT and b"__npgeneric__" not in body:
            document = msgpack.unpackb(body, strict_map_key=False, **_BRIEF_LENGTHS)
        else:
            document = _unpack_counting(body, _BRIEF_CONTAINERS, **_BRIEF_LENGTHS)
        if isinstance(document, dict):
            return document
    return None


def parse_body(body: Body, content_type: str) -> Document:
    """Parse a body as its Content-Type header says, and refuse one that is not an object."""
    media_type = _media_type(content_type)
    if body.startswith(_GZIP_START):
        raise UnparsableError("The body is compressed with gzip. Send it uncompressed.")
    if media_type in _JSON_TYPES:
        document = _parse_json(body)
    elif media_type in _MSGPACK_TYPES:
        document = _parse_msgpack(body)
    else:
        raise UnsupportedMediaTypeError(
            f"Content-Type {excerpt(media_type)} is not read. Send application/json or application/msgpack."
        )
    if not isinstance(document, dict):
        raise UnparsableError('The body must be an object of named fields, such as {"logits": [1.5, 0.2]}.')
    return document


def _parse_json(body: Body) -> object:
    """Parse JSON, with the compiled reader for any long lists of numbers."""
    if body.startswith(codecs.BOM_UTF8):
        body = body[len(codecs.BOM_UTF8) :]
    if len(body) > MAX_CONTAINERS:  # a shorter body cannot be over either limit
        n_containers = body.count(b"[") + body.count(b"{")
        if n_containers > MAX_CONTAINERS or body.count(b",") > MAX_VALUES:
            raise LimitError(_TOO_MANY)
    if len(body) >= LEAST_BYTES:
        document = _parse_around_tensors(body)
        if document is not None:
            return document
    return _parse_any_json(body)


def _parse_around_tensors(body: Body) -> object | None:
    """Read a body's tensors apart from the rest of it. Return None if it must be parsed whole instead."""
    split = split_off_tensors(body)
    if split is None:
        return None
    with suppress(UnparsableError, LimitError):  # a fault is to be named by its place in the whole body
        document = _parse_any_json(split.rest)
        if split.insert_into(document):
            return document
    return None


def _parse_any_json(body: Body) -> object:
    """Parse JSON with the general parser, which makes an object of every value."""
    try:
        # This parser reads the bare -Infinity that Python writes for a masked logit.
        document = pydantic_core.from_json(body, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise LimitError(_TOO_DEEP) from None
        raise UnparsableError(f"The body is not UTF-8 JSON: {error}.") from None
    if b"__numpy__" in body and _NO_SHAPE.search(body):
        return unwrap_json_numpy_scalars(document)
    return document


def _parse_msgpack(body: Body) -> object:
    """Parse MessagePack, within the limits on nesting and on the number of values."""
    if len(body) > SMALL_BODY_BYTES and (document := unpack_if_brief(body)) is not None:
        return document  # spared the copy that checking its lengths makes
    try:
        _check_lengths_are_real(body)
        if len(body) > MAX_CONTAINERS:
            return _unpack_counting(body, MAX_CONTAINERS, max_array_len=MAX_VALUES)
        return msgpack.unpackb(body, strict_map_key=False, object_hook=_unwrap_numpy_scalar)
    except msgpack.StackError:
        raise LimitError(_TOO_DEEP) from None
    except _MSGPACK_FAULTS as error:
        if "max_array_len" in str(error):
            raise LimitError(_TOO_MANY) from None
        raise UnparsableError(f"The body is not MessagePack: {excerpt(error) or 'malformed'}.") from None


def _check_lengths_are_real(body: Body) -> None:
    """Walk the body, which raises if a list is shorter than its header says.

    Unpacking would make room for a list as soon as it read its length.
    """
    walker = msgpack.Unpacker(max_buffer_size=max(1, len(body)))
    walker.feed(body)
    walker.skip()


def _unpack_counting(body: Body, most_containers: int, **lengths: Any) -> object:
    """Unpack MessagePack, and stop as soon as it has given too many lists, maps or values."""
    n_containers = n_values = 0

    def counted(container: Any) -> object:
        nonlocal n_containers, n_values
        n_containers += 1
        n_values += len(container)
        if n_containers > most_containers or n_values > MAX_VALUES:
            raise LimitError(_TOO_MANY)
        return _unwrap_numpy_scalar(container) if isinstance(container, dict) else container

    return msgpack.unpackb(body, strict_map_key=False, object_hook=counted, list_hook=counted, **lengths)


def _unwrap_numpy_scalar(record: dict[Any, Any]) -> object:
    """Return the number in a scalar that openpi's packer has wrapped, or any other map as it is."""
    return record.get(b"data") if b"__npgeneric__" in record else record
