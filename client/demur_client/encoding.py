"""Arrays and tensors as MessagePack bytes, in the type that they already have."""

import os
import sys
from collections.abc import AsyncIterable, Callable, Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from demur_client.errors import EncodingError

_TYPE_OF_KIND = {"f": "FP", "i": "INT", "u": "UINT"}
_MOST_NAMED = 2**14  # a longer Series is a column, whose index names rows
_LEAST_UNCOPIED = 2**16  # bytes; for a shorter array, a copy costs less than a write of its own
_STAND_IN = os.urandom(16)  # it holds a long array's place, and is never sent
_BIN_32 = b"\xc6"  # MessagePack's mark for bytes, before their count

Part = bytes | memoryview


def pack(body: Mapping[str, Any]) -> bytes:
    return b"".join(pack_in_parts(body))


def pack_in_parts(body: Mapping[str, Any]) -> list[Part]:
    """Give the bytes to be sent one after another. A long array is not copied, but is a part of its own."""
    long_arrays: list[memoryview] = []

    def encode(value: Any) -> Any:
        encoded = _encode(value)
        data = encoded.get("data") if isinstance(encoded, dict) else None
        if not isinstance(data, memoryview) or not _LEAST_UNCOPIED <= data.nbytes < 2**32:
            return encoded
        long_arrays.append(data.cast("B"))
        return encoded | {"data": _STAND_IN}

    packed = _packed(body, encode)
    if not long_arrays:
        return [packed]
    *befores, last = packed.split(msgpack.packb(_STAND_IN))
    parts: list[Part] = []
    for before, data in zip(befores, long_arrays, strict=True):
        parts += before + _BIN_32 + len(data).to_bytes(4, "big"), data
    return [*parts, last] if last else parts


def _packed(body: Mapping[str, Any], encode: Callable[[Any], Any]) -> bytes:
    if _holds_steps(body) or _holds_steps(body.get("inputs")):
        raise EncodingError(
            "token_logits may hold a [B,V] for each step, as generate() gives; "
            "send one [B,T,V], as from torch.stack(logits, dim=1)."
        )
    try:
        packed: bytes = msgpack.packb(body, default=encode)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise EncodingError(f"The request cannot be sent: {error}") from error
    return packed


def _holds_steps(fields: object) -> bool:
    """The server would stack them as they come, and time would be the batch."""
    given = fields.get("token_logits") if isinstance(fields, Mapping) else None
    if not isinstance(given, tuple | list) or not given or getattr(given[0], "ndim", None) != 2:
        return False
    return isinstance(given, tuple) or (len(given) > 1 and given[0].shape[0] == 1)


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    return torch is not None and isinstance(value, torch.Tensor)


def as_floats(value: Any) -> NDArray[np.float64]:
    """A copy on the CPU, with None as NaN."""
    if is_torch_tensor(value):
        value = value.detach().cpu().double().numpy()
    elif isinstance(value, list | tuple):
        value = [each if isinstance(each, float) else as_floats(each) for each in value]
    elif isinstance(value, np.ma.MaskedArray):
        value = value.tolist()
    return np.array(value, dtype=np.float64)


def _encode(value: Any) -> Any:
    if type(value) is np.ndarray:
        return _encode_array(value)
    if is_torch_tensor(value):
        torch, tensor = sys.modules["torch"], value.detach().cpu()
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
    array, names = np.asarray(value), names_of(value)
    if names and array.dtype == object and all(isinstance(each, Real | np.bool_) for each in array.flat):
        array = array.astype(np.float64)  # a table that mixes flags and numbers
    encoded = _encode_array(array)
    return encoded | names if names and isinstance(encoded, dict) else encoded


def names_of(value: Any) -> dict[str, list[str]]:
    """Read the column names of a pandas, Polars or Arrow table, or the index of a Series of named values."""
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
    if not hasattr(model, "__pydantic_serializer__"):
        return model.model_dump(mode="json")
    # The SDKs do not validate replies, so pydantic would warn of every value that is newer than they are.
    # An event's snapshot repeats the stream so far, which would make the body quadratic.
    # LangChain declares a field as a base class, which lacks the tool calls.
    fields = model.model_dump(mode="json", warnings=False, exclude={"snapshot"}, serialize_as_any=True)
    return fields | {"snapshot": None} if hasattr(model, "snapshot") else fields


def _encode_array(array: NDArray[Any]) -> Any:
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # JAX's
        return _tensor(array.view(np.int16), "BF16") if array.ndim else float(array)
    if array.dtype.names:
        raise TypeError("a record array would lose its columns' names; send a DataFrame")
    if array.dtype.kind == "f" and array.itemsize > 8:
        array = array.astype(np.float64)
    if array.ndim == 0 or array.size == 0 or array.dtype.kind not in "fiub":
        return array.tolist()
    kind = array.dtype.kind
    return _tensor(array, "BOOL" if kind == "b" else f"{_TYPE_OF_KIND[kind]}{8 * array.itemsize}")


def _tensor(array: NDArray[Any], datatype: str) -> dict[str, Any]:
    little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return {"shape": array.shape, "datatype": datatype, "data": little_endian.reshape(-1).view(np.uint8).data}
