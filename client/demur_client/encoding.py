"""Writing a request's body as MessagePack, with arrays in the numeric type that they already have.

An array is sent as a *tensor*, `{shape, datatype, data}` with its numbers as bytes. Objects of torch, pandas,
JAX and pydantic are known by what they offer, so that the client imports none of those.
"""

import os
import sys
from collections.abc import AsyncIterable, Callable, Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from demur_client.errors import EncodingError

_DATATYPE_PREFIXES = {"f": "FP", "i": "INT", "u": "UINT"}  # by NumPy's `dtype.kind`
_MOST_NAMED = 2**14  # a longer Series is taken for a table's column, and its index is not sent
_LEAST_UNCOPIED = 2**16  # bytes; for a shorter array, a copy costs less than a write of its own
_PLACEHOLDER = os.urandom(16)  # it holds a long array's place, and is never sent
_BIN_32 = b"\xc6"  # MessagePack's mark for bytes, before their count
_BIN_32_LIMIT = 2**32  # the count has four bytes

Part = bytes | memoryview


def pack(body: Mapping[str, Any]) -> bytes:
    """Return a request's body as MessagePack."""
    return b"".join(pack_in_parts(body))


def pack_in_parts(body: Mapping[str, Any]) -> list[Part]:
    """Return a body's MessagePack in parts, to be sent one after another.

    A long array is not copied. A placeholder is packed in its stead, and the array's own memory becomes the
    part that goes there.
    """
    long_arrays: list[memoryview] = []

    def encode(value: Any) -> Any:
        encoded = _encode(value)
        data = encoded.get("data") if isinstance(encoded, dict) else None
        if not isinstance(data, memoryview) or not _LEAST_UNCOPIED <= data.nbytes < _BIN_32_LIMIT:
            return encoded
        long_arrays.append(data.cast("B"))
        return encoded | {"data": _PLACEHOLDER}

    packed = _packed(body, encode)
    if not long_arrays:
        return [packed]
    *before_arrays, tail = packed.split(msgpack.packb(_PLACEHOLDER))
    parts: list[Part] = []
    for before, data in zip(before_arrays, long_arrays, strict=True):
        header = _BIN_32 + len(data).to_bytes(4, "big")
        parts += [before + header, data]
    if tail:
        parts.append(tail)
    return parts


def _packed(body: Mapping[str, Any], encode: Callable[[Any], Any]) -> bytes:
    """Pack a body, with `encode` for each value that MessagePack does not know."""
    if _has_logits_by_step(body) or _has_logits_by_step(body.get("inputs")):
        raise EncodingError(
            "token_logits may hold a [B,V] for each step, as generate() gives; "
            "send one [B,T,V], as from torch.stack(logits, dim=1)."
        )
    try:
        packed: bytes = msgpack.packb(body, default=encode)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise EncodingError(f"The request cannot be sent: {error}") from error
    return packed


def _has_logits_by_step(fields: object) -> bool:
    """Say whether `token_logits` looks like one `[B,V]` for each step, as transformers' `generate` gives.

    The server would stack those as `[T,B,V]`, and mistake the steps for the batch.
    """
    if not isinstance(fields, Mapping):
        return False
    logits = fields.get("token_logits")
    if not isinstance(logits, tuple | list) or not logits or getattr(logits[0], "ndim", None) != 2:
        return False
    # A list may also hold a [T,V] for each text, unless its matrices have a single row.
    return isinstance(logits, tuple) or (len(logits) > 1 and logits[0].shape[0] == 1)


def is_torch_tensor(value: object) -> bool:
    """Say whether a value is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    return torch is not None and isinstance(value, torch.Tensor)


def as_floats(value: Any) -> NDArray[np.float64]:
    """Return a copy of any array, tensor or nested list as float64 on the CPU, with None as NaN."""
    if is_torch_tensor(value):
        value = value.detach().cpu().double().numpy()
    elif isinstance(value, list | tuple):
        value = [entry if isinstance(entry, float) else as_floats(entry) for entry in value]
    elif isinstance(value, np.ma.MaskedArray):
        value = value.tolist()
    return np.array(value, dtype=np.float64)


def _encode(value: Any) -> Any:
    """Turn a value that MessagePack does not know into one that it does, or raise a `TypeError`."""
    if type(value) is np.ndarray:
        return _encode_array(value)
    if is_torch_tensor(value):
        torch = sys.modules["torch"]
        tensor = value.detach().cpu()
        if tensor.ndim == 0:
            return tensor.item()
        if tensor.dtype == torch.bfloat16:  # NumPy has no such type, so its bits are sent
            return _tensor(tensor.contiguous().view(torch.int16).numpy(), "BF16")
        value = tensor.numpy()
    elif isinstance(value, np.ma.MaskedArray):
        return value.tolist()  # what is masked becomes null
    elif hasattr(value, "model_dump"):  # such as a reply of OpenAI's client
        return _encode_model(value)
    elif isinstance(value, Mapping):
        return dict(value)
    elif not hasattr(value, "__array__"):
        if isinstance(value, Sequence | Iterator):  # a stream's chunks come from an iterator
            return list(value)
        if isinstance(value, AsyncIterable):
            raise TypeError("a stream is asynchronous; send [chunk async for chunk in stream]")
        if type(value).__name__ == "NAType":  # pandas' null
            return None
        raise TypeError(f"a {type(value).__name__} is not an array, a number or text")
    array = np.asarray(value)
    names = names_of(value)
    if names and array.dtype == object and all(isinstance(cell, Real | np.bool_) for cell in array.flat):
        array = array.astype(np.float64)  # a table that mixes flags and numbers
    encoded = _encode_array(array)
    if names and isinstance(encoded, dict):
        return encoded | names
    return encoded


def names_of(value: Any) -> dict[str, list[str]]:
    """Return the names that a value gives its numbers, as fields of a tensor.

    That is `{"columns": ...}` for a pandas, Polars or Arrow table, `{"index": ...}` for a Series of named
    values, and `{}` for anything else.
    """
    if type(value) in (np.ndarray, list):
        return {}
    for attribute in ("column_names", "columns"):
        if hasattr(type(value), attribute):
            return {"columns": list(map(str, getattr(value, attribute)))}
    index = getattr(value, "index", None)
    if isinstance(index, Collection) and len(index) <= _MOST_NAMED and set(map(type, index)) == {str}:
        return {"index": list(index)}
    return {}


def _encode_model(model: Any) -> Any:
    """Return the fields of a pydantic model, or of another object that has `model_dump`, as plain values."""
    if not hasattr(model, "__pydantic_serializer__"):
        return model.model_dump(mode="json")
    # The SDKs do not validate replies, so pydantic would warn of every value that is newer than they are.
    # An event's snapshot repeats the stream so far, which would make the body quadratic.
    # LangChain declares a field as a base class, which lacks the tool calls.
    fields = model.model_dump(mode="json", warnings=False, exclude={"snapshot"}, serialize_as_any=True)
    if hasattr(model, "snapshot"):
        return fields | {"snapshot": None}
    return fields


def _encode_array(array: NDArray[Any]) -> Any:
    """Return an array as a tensor or, if it is a scalar, is empty or holds no numbers, as plain values."""
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # JAX's
        return _tensor(array.view(np.int16), "BF16") if array.ndim else float(array)
    if array.dtype.names:
        raise TypeError("a record array would lose its columns' names; send a DataFrame")
    if array.dtype.kind == "f" and array.itemsize > 8:
        array = array.astype(np.float64)
    if array.ndim == 0 or array.size == 0 or array.dtype.kind not in "fiub":
        return array.tolist()
    kind = array.dtype.kind
    if kind == "b":
        return _tensor(array, "BOOL")
    return _tensor(array, f"{_DATATYPE_PREFIXES[kind]}{8 * array.itemsize}")


def _tensor(array: NDArray[Any], datatype: str) -> dict[str, Any]:
    """Return an array in a tensor's form. Its memory is shared if it is contiguous and little-endian."""
    little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return {"shape": array.shape, "datatype": datatype, "data": little_endian.reshape(-1).view(np.uint8).data}
