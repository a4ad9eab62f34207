"""Turns the Python objects that an `Engine` is given into a document, as if a client had sent them.

Arrays, tensors and tables are wrapped as in-memory tensors, without a copy. SDKs' models and streams become
plain values. `depth` counts the containers around a value, so that a cycle is refused.
"""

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
from demur_core.arrays import BFLOAT16, for_computing, is_tensor
from demur_core.collector import without_collections
from demur_core.errors import InputError

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_SPARSE = "is sparse; send its to_dense() or toarray()"
_LONGEST_NAMED_ROW = 2**14  # a longer Series is a column, whose index names rows
_MANY_ENTRIES = 256  # the garbage collector is paused while a list this long is copied

# The values of NumPy's `dtype.kind`.
_COMPLEX_OR_TIME = "cmM"
_OBJECTS_OR_TEXT = "OUST"
_RAW_BYTES = "V"


def as_document(body: object) -> Document:
    """Convert a body of Python objects to a document."""
    if not isinstance(body, (dict, Mapping)):  # the first is the quicker test
        raise UnparsableError('The body must be a dict of named fields, such as {"logits": [1.5, 0.2]}.')
    if "token_logits" in body:
        _refuse_logits_by_step(body, ())
    if "inputs" in body and isinstance(inputs := body["inputs"], Mapping):
        _refuse_logits_by_step(inputs, ("inputs",))
    return _from_mapping(body, 0)


class LazyDocuments:
    """Holds an iterable of bodies, and makes each into a document only when it is read."""

    def __init__(self, name: str, bodies: object) -> None:
        self._name = name  # of the field, for errors
        self._bodies = bodies

    def __iter__(self) -> Iterator[Document]:
        bodies = self._bodies
        # A torch Dataset can be iterated over by its __getitem__ alone.
        is_iterable = isinstance(bodies, Iterable) or hasattr(bodies, "__getitem__")
        if isinstance(bodies, Mapping | str) or not is_iterable:
            raise InputError((self._name,), "must be an iterable of dicts, each with inputs and labels")
        return map(self._as_document, count(), cast(Iterable[object], bodies))

    def _as_document(self, number: int, body: object) -> Document:
        """Convert one body, and name any fault in it by its number."""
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


def _refuse_logits_by_step(fields: Mapping[Any, Any], path: tuple[str, ...]) -> None:
    """Refuse the `[B,V]` for each step that transformers gives.

    Stacked as they come, time would be the batch.
    """
    steps = fields.get("token_logits")
    if not isinstance(steps, tuple | list) or not steps or getattr(steps[0], "ndim", None) != 2:
        return
    if isinstance(steps, tuple) or (len(steps) > 1 and steps[0].shape[0] == 1):
        raise InputError(
            (*path, "token_logits"),
            "may hold a [B,V] for each step, as generate() gives; "
            "send one [B,T,V], as from torch.stack(logits, dim=1)",
        )


def _as_plain(value: Any, depth: int) -> Any:
    """Convert any value to plain values and in-memory tensors. The commonest types are tried first."""
    value_type = type(value)
    if value_type in _PLAIN:
        return value
    if value_type is np.ndarray:
        return _from_array(value, depth)
    if depth > MAX_NESTING:
        raise LimitError(f"The body is nested over {MAX_NESTING} deep.")
    if value_type is dict:
        return _from_mapping(value, depth)
    if value_type is list and _PLAIN.issuperset(map(type, value)):
        return value
    if value_type is LazyDocuments:
        return value
    if is_tensor(value):
        return _from_array(_from_tensor(value), depth)
    if hasattr(value_type, "toarray"):
        raise InputError((), _SPARSE)
    if isinstance(value, Mapping):
        return _from_mapping(value, depth)
    if isinstance(value, np.ma.MaskedArray):
        return value.tolist()  # what is masked becomes null
    if hasattr(value, "__array__"):
        return _with_names(_as_array(value), _names_of(value), depth)
    if isinstance(value, str):
        return str.__str__(value)  # for an enum's member, its value and not its name
    if isinstance(value, Sequence):
        if _PLAIN.issuperset(map(type, value)):
            return list(value)
        if len(value) >= _MANY_ENTRIES:
            return without_collections(_from_entries)(value, depth)
        return _from_entries(value, depth)
    if hasattr(value, "model_dump"):  # such as a reply of OpenAI's client
        return _from_model(value)
    if isinstance(value, Iterator):  # such as its stream
        return _from_entries(value, depth)
    if isinstance(value, AsyncIterable):
        raise InputError((), "is an asynchronous stream; send [chunk async for chunk in stream]")
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if value_type.__name__ == "NAType":  # pandas' null
        return None
    raise InputError((), f"is a {value_type.__name__}, and not an array, a number or text")


def _from_entries(entries: Iterable[Any], depth: int) -> list[Any]:
    """Convert each entry of a list or a stream."""
    # A comprehension has a stack frame of its own, and a deeply nested body could then exhaust the stack.
    converted = []
    for index, entry in enumerate(entries):
        converted.append(_entry_as_plain(index, entry, depth))
    return converted


def _from_mapping(mapping: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
    """Convert a mapping's keys and values."""
    plain = {}
    for key, value in mapping.items():
        name = key if type(key) is str else _as_plain(key, depth)
        plain[name] = value if type(value) in _PLAIN else _entry_as_plain(key, value, depth)
    return plain


def _from_tensor(tensor: Any) -> Any:
    """Return a torch tensor as an array. Refuse one that is nested or sparse."""
    if tensor.is_nested:
        raise InputError((), "is a nested tensor; pad it")
    if tensor.layout != sys.modules["torch"].strided and "sparse" in str(tensor.layout):
        raise InputError((), _SPARSE)
    return _as_array(tensor)


def _as_array(value: Any) -> Any:
    """Return an array-like value as a NumPy array, or as a tensor if it lies on a GPU."""
    try:
        # A subclass, such as np.matrix, has its own rules for shapes.
        if isinstance(value, np.ndarray):
            return np.asarray(value)
        return for_computing(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError((), f"cannot be read as an array ({excerpt(error, 120)})") from None


def _names_of(value: Any) -> dict[str, list[str]]:
    """Read the column names of a pandas, Polars or Arrow table, or the index of a Series of named values."""
    for attribute in ("column_names", "columns"):
        if hasattr(type(value), attribute):
            return {COLUMNS: list(map(str, getattr(value, attribute)))}
    index = getattr(value, "index", None)
    if isinstance(index, Collection) and len(index) <= _LONGEST_NAMED_ROW and set(map(type, index)) == {str}:
        return {INDEX: list(index)}
    return {}


def _with_names(array: Any, names: dict[str, list[str]], depth: int) -> Any:
    """Wrap an array as an in-memory tensor, with any names that `_names_of` found for its columns."""
    if names and array.dtype == object and all(isinstance(cell, Real | np.bool_) for cell in array.flat):
        array = array.astype(np.float64)  # a table that mixes flags and numbers
    plain = _from_array(array, depth)
    if names and isinstance(plain, dict):
        return plain | names
    return plain


def _from_model(model: Any) -> Any:
    """Dump a pydantic model, or anything else that has `model_dump`, as JSON values."""
    if not hasattr(model, "__pydantic_serializer__"):
        return model.model_dump(mode="json")
    # The SDKs do not validate replies, so pydantic would warn of every value that is newer than they are.
    # An event's snapshot repeats the stream so far, which would make the work quadratic.
    # LangChain declares a field as a base class, which lacks the tool calls.
    fields = model.model_dump(mode="json", warnings=False, exclude={"snapshot"}, serialize_as_any=True)
    if hasattr(model, "snapshot"):
        return fields | {"snapshot": None}
    return fields


def _entry_as_plain(key: str | int, value: Any, depth: int) -> Any:
    """Convert one entry of a container, and put its key in the path of any fault."""
    try:
        return value if type(value) in _PLAIN else _as_plain(value, depth + 1)
    except InputError as error:
        raise InputError((key, *error.path), error.problem) from None


def _from_array(array: Any, depth: int) -> Any:
    """Wrap an array of numbers as an in-memory tensor. Any other, or a scalar, becomes plain values."""
    if isinstance(array, np.ndarray):
        type_code = array.dtype.kind
        if type_code in _COMPLEX_OR_TIME or (type_code == _RAW_BYTES and array.dtype != BFLOAT16):
            raise InputError((), f"has the type {array.dtype}; send real numbers")
        if type_code in _OBJECTS_OR_TEXT:
            return _as_plain(array.tolist(), depth + 1)
        if array.itemsize > 8 or not array.dtype.isnative:
            array = array.astype(np.float64)
    if array.ndim == 0 or 0 in array.shape:
        return array.tolist()
    return in_memory(array)
