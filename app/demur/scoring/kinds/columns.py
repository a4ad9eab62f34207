"""Holds a table's named columns to its calibration: they are put in its order, or are refused.

The names of each field's columns are a trait, which the calibration keeps. `kept` is all the traits that it
has kept, and is empty where there is no calibration.
"""

from collections.abc import Sequence
from functools import cache

from demur.reading.wire.columns import are_numbered, matching_order, refuse_misplaced
from demur.reading.wire.fields import at_path
from demur.scoring.items.traits import Choice, KeptTraits, Traits, first_seen
from demur_core.errors import InputError

_REMEDY = "calibrate again on these columns"
_UNNAMED = Choice([None], _REMEDY)


def trait_name(field: str) -> str:
    """Name the trait that holds a field's column names."""
    return f"the columns of {field}"


def trait_of(names: Sequence[str] | None) -> Choice:
    """Make the trait of a tensor that has these column names, or none."""
    return _UNNAMED if names is None else Choice([[*names]], _REMEDY)


@cache
def traits_without_names(fields: tuple[str, ...]) -> Traits:
    """Give the traits of fields that name no columns. The dict is shared, so copy it."""
    return {trait_name(field): _UNNAMED for field in fields}


def wanted_order(
    names: Sequence[str], field: str, kept: KeptTraits, by_option: Sequence[object] | None
) -> list[str] | None:
    """Find the order for these columns: the calibration's, or else that of an option such as `classes`.

    Gives their own order where there is no other, and None where they turn out to have no names.
    """
    calibrated = first_seen(kept, trait_name(field))
    if are_numbered(names):  # such names count only beside a calibration that had them too
        if calibrated is None:
            return [*names]
        return matching_order(names, [calibrated])
    order = matching_order(names, [calibrated, by_option])
    if order is not None:
        return order
    if calibrated is None:  # else the trait refuses them
        with at_path(field):
            refuse_misplaced(names, [by_option])
    return [*names]


def as_calibrated(
    names: Sequence[str], field: str, kept: KeptTraits, classes: Sequence[object] | None
) -> list[str]:
    """Give columns that are named after the classes the names that their calibration has for them."""
    calibrated = first_seen(kept, trait_name(field))
    if calibrated is None or len(calibrated) != len(names) or set(calibrated) == set(names):
        return [*names]
    class_names = list(map(str, classes or range(len(names))))
    if set(class_names) != set(names):
        return [*names]
    if are_numbered(names) and list(names) != class_names:
        raise InputError(
            (field,),
            "has columns numbered from 0, which could be their places or their classes; "
            "name them as the calibration's were, or send a bare array",
        )
    name_of_class = dict(zip(class_names, calibrated, strict=True))
    return [name_of_class[name] for name in names]


def calibrated_orders(fields: Sequence[str], kept: KeptTraits) -> list[Sequence[str] | None]:
    """Give the column names that a calibration kept of each of those fields."""
    return [first_seen(kept, trait_name(field)) for field in fields]
