"""Matching a detector's classes to the annotations' by name, where its results name them."""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from demur.cli.files.results.misreading import without_marks
from demur.errors import FileError, excerpt
from demur.reading.formats.detections import Label
from demur.reading.wire.fields import as_identifier
from demur_core.errors import InputError

_NAME_KEYS = ("category_name", "class_name", "label_name", "category", "class", "label", "name")
_PLACEHOLDER = re.compile(r"(?:label|class|category)?\d*")  # such as LABEL_3, which only repeats the number


def names_in_results(
    file: str, results: Iterable[Mapping[str, Any]], categories: Mapping[Label, Mapping[str, Any]]
) -> dict[Label, str | None]:
    """Find the name of each class that is detected: in its records, or else in the results' categories."""
    names: dict[Label, str | None] = {}
    for place, record in enumerate(results):
        try:
            number = as_identifier(record["category_id"])
        except InputError:
            continue  # it is refused when the record is read
        given = [*(record.get(key) for key in _NAME_KEYS), categories.get(number, {}).get("name")]
        name = next(filter(_is_name, given), None)
        known = names.get(number)
        if name and known and name != known and without_marks(name) != without_marks(known):
            raise FileError(
                f"{file}, results[{place}]: it calls the category_id {number!r} {excerpt(name, 40)!r}, "
                f"and an earlier result calls it {excerpt(known, 40)!r}."
            )
        names[number] = known or name
    return names


def renumbering(
    file: str, detected: Mapping[Label, str | None], annotated: Mapping[Label, str]
) -> dict[Label, Label]:
    """Give each annotated class the detector's number for it, or nothing if both number them alike.

    The detector's numbers are kept, because requests will have those.
    """
    numbers_of: dict[str, list[Label]] = {}
    for number, name in annotated.items():
        numbers_of.setdefault(without_marks(name), []).append(number)
    # A category_id such as "cat" is its own name.
    named = {
        own: name or (own if _is_name(own) and own not in annotated else None)
        for own, name in detected.items()
    }
    matches = {own: numbers_of.get(without_marks(str(name)), []) for own, name in named.items() if name}

    if all(own in numbers for own, numbers in matches.items() if numbers):
        for own, numbers in matches.items():
            if not numbers and own in annotated:
                raise FileError(
                    f"{file} calls the category_id {own!r} {excerpt(str(named[own]), 40)!r}, and the "
                    f"annotations call it {excerpt(annotated[own], 40)!r}. Name the classes alike in both."
                )
        return {}

    renumbered: dict[Label, Label] = {}
    for own in detected:
        numbers = matches.get(own, [])
        if own not in matches or len(numbers) > 1 or not renumbered.keys().isdisjoint(numbers):
            raise FileError(
                f"{file} numbers its classes otherwise than the annotations, and its category_id {own!r} "
                "has no name that is one class's in both. Name or number the classes alike."
            )
        renumbered |= dict.fromkeys(numbers, own)
    if any(isinstance(own, str) for own in detected):
        return {number: renumbered.get(number, name) for number, name in annotated.items()}
    spare = count(1 + max(map(int, detected)))
    return {number: renumbered[number] if number in renumbered else next(spare) for number in annotated}


def _is_name(value: object) -> bool:
    return isinstance(value, str) and not _PLACEHOLDER.fullmatch(without_marks(value))
