"""Reads the names of a tensor's columns, as a DataFrame has them, and puts columns in another order.

An order is a list of names, such as a request's `classes` or a calibration's columns. Where several orders
are given, None stands for one that is not known.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from demur.errors import excerpt
from demur_core.arrays import Array
from demur_core.errors import InputError

# A table has `columns`. A lone row or column, as a Series is, has an `index`.
COLUMNS, INDEX = "columns", "index"
_LONGEST_AFFIX = 3  # the most words that may come before or after a class's name, as p does in p_cat


def names_in(record: dict[Any, Any], may_be_a_row: bool) -> list[str] | None:
    """Read the names that an encoded tensor gives to its last axis, or return None if it gives none.

    With `may_be_a_row`, a Series' index counts as such names.
    """
    key = INDEX if may_be_a_row and COLUMNS not in record else COLUMNS
    names = record.get(key)
    if names is None:
        return None
    shape = record["array"].shape if "array" in record else record.get("shape")
    width = None  # the shape has not been checked yet
    if isinstance(shape, list | tuple) and shape:
        width = shape[-1]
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
    for part in value:
        names = column_names(part, may_be_a_row=True)
        if names:
            return names
    return None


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
    """Refuse columns whose names hint at another order, as p_cat does in the place of the class dog."""
    for order in orders:
        if not order or len(order) != len(names):
            continue
        place_of_words = {_words(entry): place for place, entry in enumerate(order)}
        hinted_places = [_hinted_place(name, place_of_words) for name in names]
        are_numbers = all(str(entry).isdigit() for entry in order)
        if are_numbers and None in hinted_places:  # p_1 may then just be the second column
            continue
        hints = [place for place in hinted_places if place is not None]
        if len(set(hints)) < len(hints):  # a word that several names share tells nothing
            continue
        for place, hinted_place in enumerate(hinted_places):
            if hinted_place not in (None, place):
                raise InputError(
                    (),
                    f"has the column {excerpt(names[place])!r} in the place of {excerpt(order[place])!r}; "
                    "give the columns just those names, or put them in that order",
                )


def _words(name: object) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", str(name).casefold()))


def _hinted_place(name: str, place_of_words: Mapping[tuple[str, ...], int]) -> int | None:
    """Find the place whose words a name has, once as few as may be are dropped from its start or its end."""
    words = _words(name)
    for n_dropped in range(min(len(words), _LONGEST_AFFIX + 1)):
        for remaining in (words[n_dropped:], words[: len(words) - n_dropped]):
            if remaining in place_of_words:
                return place_of_words[remaining]
    return None


def reordered(tensor: Array, names: Sequence[str], order: Sequence[str]) -> Array:
    """Put the tensor's last axis, whose columns are called `names`, in `order`."""
    if list(names) == list(order):
        return tensor
    places = {name: place for place, name in enumerate(names)}
    return tensor[..., [places[name] for name in order]]
