"""The names of a tensor's columns, as a DataFrame has them, and putting columns in another order."""

from collections.abc import Iterable, Sequence
from typing import Any

from demur_core.arrays import Array
from demur_core.errors import InputError

# A table has `columns`. A lone row or column, as a Series is, has an `index`.
COLUMNS, INDEX = "columns", "index"


def names_in(record: dict[Any, Any], may_be_a_row: bool) -> list[str] | None:
    """Read the names that an encoded tensor gives to its last axis."""
    key = INDEX if may_be_a_row and COLUMNS not in record else COLUMNS
    if (names := record.get(key)) is None:
        return None
    shape = record["array"].shape if "array" in record else record.get("shape")
    width = shape[-1] if isinstance(shape, list | tuple) and shape else None
    if not isinstance(names, list) or len(names) != width or not {str, int}.issuperset(map(type, names)):
        raise InputError((key,), "must be a name for each column")
    return list(map(str, names))


def column_names(value: object, may_be_a_row: bool = False) -> list[str] | None:
    """Find the column names of a tensor as it was sent, or of the first in a list that has them."""
    if isinstance(value, dict):
        return names_in(value, may_be_a_row)
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if not isinstance(value, list) or not isinstance(first, dict) or "datatype" not in first:
        return None
    return next(filter(None, (column_names(part, may_be_a_row=True) for part in value)), None)


def are_numbered(names: Sequence[str]) -> bool:
    """Say whether these are only the columns' places, which a DataFrame made from a bare array has."""
    return all(name == str(place) for place, name in enumerate(names))


def matching_order(names: Sequence[str], orders: Iterable[Sequence[object] | None]) -> list[str] | None:
    """Pick the first of the orders that holds just these names, each once."""
    if len(set(names)) != len(names):
        return None
    for order in orders:
        as_text = list(map(str, order or ()))
        if len(as_text) == len(names) and set(as_text) == set(names):
            return as_text
    return None


def reordered(tensor: Array, names: Sequence[str], order: Sequence[str]) -> Array:
    """Put the last axis, whose columns have those names, in that order."""
    if list(names) == list(order):
        return tensor
    places = {name: place for place, name in enumerate(names)}
    return tensor[..., [places[name] for name in order]]
