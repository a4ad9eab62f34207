"""The names of a tensor's columns, as a DataFrame has them, and putting columns in another order."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from demur.errors import excerpt
from demur_core.arrays import Array
from demur_core.errors import InputError

# A table has `columns`. A lone row or column, as a Series is, has an `index`.
COLUMNS, INDEX = "columns", "index"
_LONGEST_AFFIX = 3  # words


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


def may_have_names(value: object) -> bool:
    """Rule out, at a glance, the tensors that name no columns."""
    if isinstance(value, dict):
        return COLUMNS in value or INDEX in value
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], (dict, list))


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
    """Say whether these are only the columns' places, which a table made from a bare array has."""
    return all(name in (str(place), f"column_{place}") for place, name in enumerate(names))


def matching_order(names: Sequence[str], orders: Iterable[Sequence[object] | None]) -> list[str] | None:
    """Pick the first of the orders that holds just these names, each once."""
    if len(set(names)) != len(names):
        return None
    for order in orders:
        as_text = list(map(str, order or ()))
        if len(as_text) == len(names) and set(as_text) == set(names):
            return as_text
    return None


def refuse_misplaced(names: Sequence[str], orders: Iterable[Sequence[object] | None]) -> None:
    """Refuse columns that would be read by place, where a name such as p_cat says that it is another's."""
    for order in orders:
        if not order or len(order) != len(names):
            continue
        places = {_words(each): place for place, each in enumerate(order)}
        meant = [next((places[part] for part in _parts(name) if part in places), None) for name in names]
        are_numbers = all(str(each).isdigit() for each in order)
        if are_numbers and None in meant:  # p_1 may then just be the second column
            continue
        if len(set(meant) - {None}) < len(meant) - meant.count(None):
            continue  # a word that several names share tells nothing
        for place, other in enumerate(meant):
            if other not in (None, place):
                raise InputError(
                    (),
                    f"has the column {excerpt(names[place])!r} in the place of {excerpt(order[place])!r}; "
                    "give the columns just those names, or put them in that order",
                )


def _words(name: object) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", str(name).casefold()))


def _parts(name: str) -> Iterator[tuple[str, ...]]:
    """Give a name's words, and then these without more and more of a prefix or a suffix."""
    words = _words(name)
    for n_dropped in range(min(len(words), _LONGEST_AFFIX + 1)):
        yield words[n_dropped:]
        yield words[: len(words) - n_dropped]


def reordered(tensor: Array, names: Sequence[str], order: Sequence[str]) -> Array:
    """Put the last axis, whose columns have those names, in that order."""
    if list(names) == list(order):
        return tensor
    places = {name: place for place, name in enumerate(names)}
    return tensor[..., [places[name] for name in order]]
