"""Decodes tensors into arrays.

A tensor arrives as nested lists, or is encoded as a record that carries its shape: Open Inference's `{shape,
datatype, data}`, json_numpy's `__numpy__`, or openpi's `__ndarray__`. An array that needs no decoding is
wrapped as one more such record by `in_memory`. An error's path is relative to the tensor.
"""

import math
import operator
import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import pybase64
from numpy.typing import NDArray

from demur.reading.wire.columns import (
    are_numbered,
    column_names,
    matching_order,
    names_in,
    refuse_misplaced,
    reordered,
)
from demur_core.arrays import BFLOAT16, Array, host, namespace
from demur_core.errors import InputError, TooLargeError

MAX_RANK = 6
MAX_ELEMENTS = 2**27

# Open Inference datatype -> how its bytes are laid out.
DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    "BF16": BFLOAT16,
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_NUMPY_DTYPES = {dtype.name: dtype for dtype in DATATYPES.values()} | {
    ordered.str: ordered
    for dtype in DATATYPES.values()
    if dtype != BFLOAT16
    for ordered in (dtype, dtype.newbyteorder(">"))
}
MINUS_INFINITY = ("-inf", "-Infinity")

_INTEGERS = frozenset({int})
_FEW_VALUES = 64  # up to which a look at each one's type is quicker than NumPy
_IN_MEMORY = object()  # a datatype that no body can spell


def in_memory(array: Array) -> dict[str, Any]:
    """Wrap an array that this process already holds as a record, like the encoded ones."""
    return {"datatype": _IN_MEMORY, "array": array}


def is_encoded(value: object) -> bool:
    """Say whether `value` is a tensor in one of the forms that carry a shape."""
    return isinstance(value, dict) and (
        "__numpy__" in value or b"__ndarray__" in value or "datatype" in value
    )


def decode_tensor(value: object) -> NDArray[Any]:
    """Decode a tensor in any form as a NumPy array.

    Lists become float64 (or bool), with null as NaN, and bytes keep the type they were sent in. The array may
    be a view of the request, so nothing writes to it.
    """
    array = decode_where_it_lies(value)
    return array if isinstance(array, np.ndarray) else host(array)


def decode_where_it_lies(value: object) -> Array:
    """Decode a tensor as `decode_tensor` does, but leave a CUDA tensor on its GPU."""
    if isinstance(value, list):
        return _from_lists(value)
    if isinstance(value, dict):
        if value.get("datatype") is _IN_MEMORY:
            if value["array"].ndim > MAX_RANK:
                raise TooLargeError((), f"has more than {MAX_RANK} dimensions")
            return value["array"]
        if "__numpy__" in value:
            return _from_numpy_record(value["__numpy__"], value.get("dtype"), value.get("shape"))
        if b"__ndarray__" in value:
            return _from_numpy_record(value.get(b"data"), value.get(b"dtype"), value.get(b"shape"))
        if "datatype" in value:
            return _from_open_inference(value)
    raise InputError((), "must be a list of numbers, or a tensor such as {shape, datatype, data}")


def unwrap_json_numpy_scalars(value: Any) -> Any:
    """Replace each of json_numpy's scalars in a document, which are arrays with no shape, by its number."""
    if isinstance(value, list) and not {list, dict}.isdisjoint(map(type, value)):
        return list(map(unwrap_json_numpy_scalars, value))
    if not isinstance(value, dict):
        return value
    if "__numpy__" in value and value.get("shape") == []:
        with suppress(InputError):  # a faulty one is named by the field that reads it
            return decode_tensor(value).item()
    return {key: unwrap_json_numpy_scalars(each) for key, each in value.items()}


def _from_open_inference(record: Mapping[str, object]) -> Array:
    """Decode `{shape, datatype, data}`, whose data is bytes, base64, or a flat or nested list."""
    datatype = record["datatype"]
    data = record.get("data")
    if not isinstance(datatype, str) or datatype not in DATATYPES:
        raise InputError(("datatype",), f"must be one of {', '.join(DATATYPES)}")
    shape = _checked_shape(record.get("shape"))
    if not isinstance(data, list | np.ndarray):  # long JSON lists come already read
        return _from_bytes(data, DATATYPES[datatype], shape)
    try:
        tensor = _from_lists(data) if isinstance(data, list) else data
    except InputError as error:
        raise type(error)(("data", *error.path), error.problem) from None
    if list(tensor.shape) not in (shape, [math.prod(shape)]):
        raise InputError(("data",), f"has shape {list(tensor.shape)}, which does not fill shape {shape}")
    return tensor.reshape(shape)


def _from_numpy_record(data: object, dtype: object, shape: object) -> Array:
    if not isinstance(dtype, str) or dtype not in _NUMPY_DTYPES:
        raise InputError(("dtype",), "must be a NumPy float, integer or bool type, such as <f4")
    return _from_bytes(data, _NUMPY_DTYPES[dtype], _checked_shape(shape))


def _checked_shape(shape: object) -> list[int]:
    """Return a record's shape, or refuse one that is malformed or too large."""
    if (
        not isinstance(shape, list)
        or len(shape) > MAX_RANK
        or not _INTEGERS.issuperset(map(type, shape))
        or min(shape, default=0) < 0
    ):
        raise InputError(("shape",), f"must be a list of at most {MAX_RANK} whole numbers, none negative")
    # No bytes back an empty tensor's other extents, so [10**9, 0] would be a billion rows for free.
    if 0 in shape[1:]:
        raise InputError(("shape",), "may be 0 only in its first place")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise TooLargeError(("shape",), f"spans over {MAX_ELEMENTS} elements; send fewer items at a time")
    return shape


def _from_bytes(data: object, dtype: np.dtype[Any], shape: list[int]) -> Array:
    """Read bytes, or their base64 text, as an array in this machine's byte order."""
    if isinstance(data, str):
        text = data
        try:
            data = pybase64.b64decode(text, validate=True)
        except ValueError:
            raise InputError((), f"has data that is not base64: {_base64_fault(text)}") from None
    if not isinstance(data, bytes):
        raise InputError((), "needs its data: base64 text in JSON, bin in MessagePack")
    needed = math.prod(shape) * dtype.itemsize
    if len(data) != needed:
        raise InputError((), f"has {len(data)} bytes of data, but its shape {shape} and type take {needed}")
    values = np.frombuffer(data, dtype).reshape(shape)
    if dtype.kind == "b":
        return values.view(np.uint8) != 0
    if not dtype.isnative:
        return values.astype(dtype.newbyteorder("="))
    return values


def _base64_fault(text: str) -> str:
    """Say why the text is not base64, and how to mend it."""
    stray = re.search(r"[^A-Za-z0-9+/=]", text)
    if stray is None:
        return "it must come in fours, with = only to pad its end; encode all the bytes at once"
    if stray[0] in "\r\n":
        return "it has line breaks; put it on one line, as base64 -w0 does"
    if stray[0] in "-_":
        return "it is in the URL-safe alphabet; use the standard one, with + and /"
    return f"character {stray.start()} is {stray[0]!a}; send the encoded text alone"


def _from_lists(values: list[Any]) -> Array:
    """Read nested lists of numbers, of flags or of encoded tensors. Refuse ragged ones."""
    shape = [len(values)]
    while values and isinstance(values[0], list):
        width = len(values[0])
        if len(shape) == MAX_RANK:
            raise TooLargeError((), f"is nested more than {MAX_RANK} deep")
        if set(map(type, values)) != {list} or set(map(len, values)) != {width}:
            ragged = next(i for i, row in enumerate(values) if not isinstance(row, list) or len(row) != width)
            raise InputError(
                _index(ragged, shape),
                f"must be a list of {width}, like the first; pad it (logits with -Infinity)",
            )
        shape.append(width)
        values = reduce(operator.iadd, values, [])  # flattens one level
    if values and is_encoded(values[0]):
        return _stack(values, shape)

    if values and type(values[0]) is bool:
        if set(map(type, values)) != {bool}:
            stray = next(i for i, value in enumerate(values) if type(value) is not bool)
            raise InputError(_index(stray, shape), "must be true or false, like the first")
        return np.array(values, dtype=np.bool_).reshape(shape)
    return _numbers(values, shape).reshape(shape)


def _numbers(values: list[Any], shape: list[int]) -> NDArray[np.float64]:
    """Convert a flat list to float64. `shape` serves only to name the place of a fault."""
    pack = struct.Struct(f"{len(values)}d").pack  # twice as fast as NumPy's own conversion
    with suppress(struct.error, OverflowError):
        numbers = np.frombuffer(pack(*values))
        # It takes booleans too, but only a 0 or a 1 can have been one.
        suspects = values
        if len(values) > _FEW_VALUES:
            is_zero_or_one = np.abs(numbers - 0.5) == 0.5
            suspects = list(map(values.__getitem__, np.flatnonzero(is_zero_or_one).tolist()))
        if bool not in map(type, suspects):
            return numbers
    converted = [
        value if type(value) in (int, float) else _special_number(value, position, shape)
        for position, value in enumerate(values)
    ]
    try:
        return np.array(converted, np.float64)
    except OverflowError:
        raise InputError((), "holds a number too large for float64") from None


def _special_number(value: object, position: int, shape: list[int]) -> float:
    """Read null as NaN, and the words for minus infinity as that. Refuse any other value."""
    if value is None:
        return math.nan
    if value in MINUS_INFINITY:
        return -math.inf
    hint = ", without quotes" if isinstance(value, str) else ""
    raise InputError(_index(position, shape), f"must be a number{hint}")


def _stack(records: list[Any], shape: list[int]) -> Array:
    """Stack encoded tensors, as an encoder writes a Python list of arrays. `shape` is that of their list."""
    parts: list[Array] = []
    for position, record in enumerate(records):
        # Listed data is not followed further, which bounds the recursion.
        if not is_encoded(record) or _lists_tensors(record):
            raise InputError(_index(position, shape), "must be a tensor of numbers, like the first")
        try:
            parts.append(decode_where_it_lies(record))
        except InputError as error:
            raise type(error)((*_index(position, shape), *error.path), error.problem) from None
        if tuple(parts[-1].shape) != tuple(parts[0].shape):
            raise InputError(_index(position, shape), f"must have the first's shape, {list(parts[0].shape)}")
    parts = _in_one_order(parts, records, shape)
    types_and_devices = {(part.dtype, getattr(part, "device", None)) for part in parts}
    if len(types_and_devices) > 1:
        mixed = np.stack(list(map(host, parts)), dtype=np.float64, casting="unsafe")
        return mixed.reshape(*shape, *parts[0].shape)
    return namespace(parts[0]).stack(parts).reshape(*shape, *parts[0].shape)


def _in_one_order(parts: list[Array], records: list[Any], shape: list[int]) -> list[Array]:
    """Give the parts whose columns have names the order of the first such part."""
    aligned = []
    first_names = None
    for position, (part, record) in enumerate(zip(parts, records, strict=True)):
        names = names_in(record, may_be_a_row=True)
        if names is not None:
            first_names = first_names or names
            if names != first_names and matching_order(names, [first_names]) is None:
                raise InputError(_index(position, shape), "must have the columns that the others have")
            part = reordered(part, names, first_names)
        aligned.append(part)
    return aligned


def in_named_order(value: Any, orders: Sequence[Sequence[object] | None]) -> Any:
    """Put a table's columns in the first of `orders` that has their names.

    If none has, or if the value names no columns, it is returned as it was sent.
    """
    names = column_names(value)
    if names is None or are_numbered(names):
        return value
    if (order := matching_order(names, orders)) is None:
        refuse_misplaced(names, orders)
        return value
    return in_memory(reordered(decode_tensor(value), names, order))


def _lists_tensors(record: Mapping[str, object]) -> bool:
    """Say whether a record's data is itself a list of records."""
    first = record.get("data")
    while isinstance(first, list) and first:
        first = first[0]
    return isinstance(first, dict)


def _index(position: int, shape: list[int]) -> tuple[int, ...]:
    """Turn a position in the flattened lists into a path through the nested ones."""
    return tuple(int(i) for i in np.unravel_index(position, shape))
