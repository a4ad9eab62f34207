"""Python objects as a document: what the client would have sent, without the copy."""

import sys
from collections.abc import AsyncIterable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from numbers import Real
from typing import Any, cast

import numpy as np

from demur.errors import LimitError, UnparsableError, excerpt
from demur.reading.wire.body import MAX_NESTING, Document
from demur.reading.wire.columns import COLUMNS, INDEX
from demur.reading.wire.tensors import in_memory
from demur_core.arrays import BFLOAT16, is_tensor, where_it_lies
from demur_core.errors import InputError

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_SPARSE = "is sparse; send its to_dense() or toarray()"
_MOST_NAMED = 2**14  # a longer Series is a column, whose index names rows


def as_document(body: object) -> Document:
    if not isinstance(body, (dict, Mapping)):  # the first is the quicker test
        raise UnparsableError('The body must be a dict of named fields, such as {"logits": [1.5, 0.2]}.')
    if "token_logits" in body:
        _refuse_steps(body, ())
    if "inputs" in body and isinstance(inputs := body["inputs"], Mapping):
        _refuse_steps(inputs, ("inputs",))
    return _from_mapping(body, 0)


class LazyDocuments:
    """Bodies that are made into documents one at a time, as they are read."""

    def __init__(self, name: str, bodies: object) -> None:
        self._name, self._bodies = name, bodies

    def __iter__(self) -> Iterator[Document]:
        bodies = self._bodies
        # A torch Dataset can be iterated over by its __getitem__ alone.
        if isinstance(bodies, Mapping | str) or not (
            isinstance(bodies, Iterable) or hasattr(bodies, "__getitem__")
        ):
            raise InputError((self._name,), "must be an iterable of dicts, each with inputs and labels")
        return map(self._as_document, count(), cast(Iterable[object], bodies))

    def _as_document(self, number: int, body: object) -> Document:
        if not isinstance(body, Mapping):
            raise InputError((self._name, number), "must be a dict, with inputs and labels")
        try:
            return as_document(body)
        except InputError as error:
            raise type(error)((self._name, number, *error.path), error.problem) from None


def torch_device_in(values: Iterable[Any]) -> Any:
    """Find the device of the first tensor among the values, or inside them. Give None if there is none.

    Of a list only the first entry is looked at, since the others are like it.
    """
    for value in values:
        if value is None or type(value) is np.ndarray:
            continue
        if is_tensor(value):
            return value.device
        inside: Iterable[Any] = ()
        if isinstance(value, Mapping):
            inside = value.values()
        elif isinstance(value, list | tuple):
            inside = value[:1]
        if (device := torch_device_in(inside)) is not None:
            return device
    return None


def _refuse_steps(fields: Mapping[Any, Any], path: tuple[str, ...]) -> None:
    """transformers gives a `[B,V]` for each step. Stacked as they come, time would be the batch."""
    given = fields.get("token_logits")
    if not isinstance(given, tuple | list) or not given or getattr(given[0], "ndim", None) != 2:
        return
    if isinstance(given, tuple) or (len(given) > 1 and given[0].shape[0] == 1):
        raise InputError(
            (*path, "token_logits"),
            "may hold a [B,V] for each step, as generate() gives; "
            "send one [B,T,V], as from torch.stack(logits, dim=1)",
        )


def _plain(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is np.ndarray:
        return _from_array(value, depth)
    if depth > MAX_NESTING:
        raise LimitError(f"The body is nested over {MAX_NESTING} deep.")
    if kind is dict:
        return _from_mapping(value, depth)
    if kind is list and _PLAIN.issuperset(map(type, value)):
        return value
    if kind is LazyDocuments:
        return value
    if is_tensor(value):
        return _from_array(_from_tensor(value), depth)
    if hasattr(kind, "toarray"):
        raise InputError((), _SPARSE)
    if isinstance(value, Mapping):
        return _from_mapping(value, depth)
    if isinstance(value, np.ma.MaskedArray):
        return value.tolist()  # what is masked becomes null
    if hasattr(value, "__array__"):
        return _with_names(_as_array(value), _names_of(value), depth)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Sequence):
        if _PLAIN.issuperset(map(type, value)):
            return list(value)
        return [_below(index, each, depth) for index, each in enumerate(value)]
    if hasattr(value, "model_dump"):  # such as a reply of OpenAI's client
        return _from_model(value)
    if isinstance(value, Iterator):  # such as its stream
        return [_below(index, each, depth) for index, each in enumerate(value)]
    if isinstance(value, AsyncIterable):
        raise InputError((), "is an asynchronous stream; send [chunk async for chunk in stream]")
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if kind.__name__ == "NAType":  # pandas' null
        return None
    raise InputError((), f"is a {kind.__name__}, and not an array, a number or text")


def _from_mapping(mapping: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
    plain = {}
    for key, value in mapping.items():
        name = key if type(key) is str else _plain(key, depth)
        plain[name] = value if type(value) in _PLAIN else _below(key, value, depth)
    return plain


def _from_tensor(tensor: Any) -> Any:
    if tensor.is_nested:
        raise InputError((), "is a nested tensor; pad it")
    if tensor.layout != sys.modules["torch"].strided and "sparse" in str(tensor.layout):
        raise InputError((), _SPARSE)
    return _as_array(tensor)


def _as_array(value: Any) -> Any:
    try:
        # A subclass, such as np.matrix, has its own rules for shapes.
        return np.asarray(value) if isinstance(value, np.ndarray) else where_it_lies(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError((), f"cannot be read as an array ({excerpt(error, 120)})") from None


def _names_of(value: Any) -> dict[str, list[str]]:
    """Read the column names of a pandas, Polars or Arrow table, or the index of a Series of named values."""
    for attribute in ("column_names", "columns"):
        if hasattr(type(value), attribute):
            return {COLUMNS: list(map(str, getattr(value, attribute)))}
    index = getattr(value, "index", None)
    if isinstance(index, Collection) and len(index) <= _MOST_NAMED and set(map(type, index)) == {str}:
        return {INDEX: list(index)}
    return {}


def _with_names(array: Any, names: dict[str, list[str]], depth: int) -> Any:
    if names and array.dtype == object and all(isinstance(each, Real | np.bool_) for each in array.flat):
        array = array.astype(np.float64)  # a table that mixes flags and numbers
    plain = _from_array(array, depth)
    return plain | names if names and isinstance(plain, dict) else plain


def _from_model(model: Any) -> Any:
    if not hasattr(model, "__pydantic_serializer__"):
        return model.model_dump(mode="json")
    # The SDKs do not validate replies, so pydantic would warn of every value that is newer than they are.
    # An event's snapshot repeats the stream so far, which would make the work quadratic.
    # LangChain declares a field as a base class, which lacks the tool calls.
    fields = model.model_dump(mode="json", warnings=False, exclude={"snapshot"}, serialize_as_any=True)
    return fields | {"snapshot": None} if hasattr(model, "snapshot") else fields


def _below(key: str | int, value: Any, depth: int) -> Any:
    try:
        return value if type(value) in _PLAIN else _plain(value, depth + 1)
    except InputError as error:
        raise InputError((key, *error.path), error.problem) from None


def _from_array(array: Any, depth: int) -> Any:
    if isinstance(array, np.ndarray):
        kind = array.dtype.kind
        if kind in "cmM" or (kind == "V" and array.dtype != BFLOAT16):
            raise InputError((), f"has the type {array.dtype}; send real numbers")
        if kind in "OUST":
            return _plain(array.tolist(), depth + 1)
        if array.itemsize > 8 or not array.dtype.isnative:
            array = array.astype(np.float64)
    return array.tolist() if array.ndim == 0 or 0 in array.shape else in_memory(array)
