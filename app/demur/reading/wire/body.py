"""Request bodies: JSON or MessagePack in, a plain document out."""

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
MAX_VALUES, MAX_CONTAINERS = 30_000_000, 5_000_000
_TOO_DEEP = f"The body is nested over {MAX_NESTING} deep."
_TOO_MANY = (
    f"The body lists over {MAX_VALUES} values or {MAX_CONTAINERS} lists and objects. "
    "Send tensors as bytes, or fewer items."
)
_NO_SHAPE = re.compile(rb'"shape"\s*:\s*\[\s*\]')
_BRIEF_LENGTHS: dict[str, Any] = {"max_array_len": 64, "max_map_len": 64, "max_str_len": 2**16}
_BRIEF_CONTAINERS, _TOO_SMALL_TO_COUNT = 64, 2**12


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_msgpack(content_type: str) -> bool:
    return _media_type(content_type) in _MSGPACK_TYPES


def unpack_if_brief(body: Body) -> Document | None:
    """The document of a MessagePack body that is a few fields and tensors. Else None, quickly."""
    with suppress(LimitError, *_MSGPACK_FAULTS):
        if len(body) <= _TOO_SMALL_TO_COUNT and b"__npgeneric__" not in body:
            document = msgpack.unpackb(body, strict_map_key=False, **_BRIEF_LENGTHS)
        else:
            document = _unpack_counting(body, _BRIEF_CONTAINERS, **_BRIEF_LENGTHS)
        if isinstance(document, dict):
            return document
    return None


def parse_body(body: Body, content_type: str) -> Document:
    media_type = _media_type(content_type)
    if body.startswith(b"\x1f\x8b"):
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
    if body.startswith(codecs.BOM_UTF8):
        body = body[len(codecs.BOM_UTF8) :]
    if len(body) > MAX_CONTAINERS and (
        body.count(b",") > MAX_VALUES or body.count(b"[") + body.count(b"{") > MAX_CONTAINERS
    ):
        raise LimitError(_TOO_MANY)
    return (len(body) >= LEAST_BYTES and _parse_around_tensors(body)) or _parse_any_json(body)


def _parse_around_tensors(body: Body) -> object | None:
    if (split := split_off_tensors(body)) is not None:
        with suppress(UnparsableError, LimitError):  # a fault is to be named by its place in the whole body
            if split.insert_into(document := _parse_any_json(split.rest)):
                return document
    return None


def _parse_any_json(body: Body) -> object:
    try:
        # This parser reads the bare -Infinity that Python writes for a masked logit.
        document = pydantic_core.from_json(body, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise LimitError(_TOO_DEEP) from None
        raise UnparsableError(f"The body is not UTF-8 JSON: {error}.") from None
    return (
        unwrap_json_numpy_scalars(document) if b"__numpy__" in body and _NO_SHAPE.search(body) else document
    )


def _parse_msgpack(body: Body) -> object:
    if len(body) > SMALL_BODY_BYTES and (document := unpack_if_brief(body)) is not None:
        return document  # spared the copy that the walk makes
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
    """Unpacking makes room for a list as soon as it reads its length, so walk the body first."""
    walker = msgpack.Unpacker(max_buffer_size=max(1, len(body)))
    walker.feed(body)
    walker.skip()


def _unpack_counting(body: Body, most_containers: int, **lengths: Any) -> object:
    containers = values = 0

    def counted(container: Any) -> object:
        nonlocal containers, values
        containers, values = containers + 1, values + len(container)
        if containers > most_containers or values > MAX_VALUES:
            raise LimitError(_TOO_MANY)
        return _unwrap_numpy_scalar(container) if isinstance(container, dict) else container

    return msgpack.unpackb(body, strict_map_key=False, object_hook=counted, list_hook=counted, **lengths)


def _unwrap_numpy_scalar(record: dict[Any, Any]) -> object:
    """openpi's packer wraps scalars as well as arrays."""
    return record.get(b"data") if b"__npgeneric__" in record else record
