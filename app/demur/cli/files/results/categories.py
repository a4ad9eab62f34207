"""Matches a detector's classes to the annotations' classes by name, for the COCO reader.

A detector often numbers its classes otherwise than the annotations do. Judged by number, all its detections
would be wrong. Where its results also name the classes, the names decide.
"""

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
    """Return each detected category_id with its name, or None if nothing names it.

    The name comes from a key of the result itself, or else from the `categories` of the results' file.
    """
    names: dict[Label, str | None] = {}
    for place, record in enumerate(results):
        try:
            number = as_identifier(record["category_id"])
        except InputError:
            continue  # it is refused when the record is read
        candidates = [*(record.get(key) for key in _NAME_KEYS), categories.get(number, {}).get("name")]
        name = next(filter(_is_name, candidates), None)
        earlier_name = names.get(number)
        if (
            name
            and earlier_name
            and name != earlier_name
            and without_marks(name) != without_marks(earlier_name)
        ):
            raise FileError(
                f"{file}, results[{place}]: it calls the category_id {number!r} {excerpt(name, 40)!r}, "
                f"and an earlier result calls it {excerpt(earlier_name, 40)!r}."
            )
        names[number] = earlier_name or name
    return names


def renumbering(
    file: str, detected: Mapping[Label, str | None], annotated: Mapping[Label, str]
) -> dict[Label, Label]:
    """Map each annotated category_id to the detector's id for that class, or return {} if they agree.

    Both arguments map ids to names. The detector's ids are kept, because requests will have those.
    """
    annotated_ids: dict[str, list[Label]] = {}
    for annotated_id, annotated_name in annotated.items():
        annotated_ids.setdefault(without_marks(annotated_name), []).append(annotated_id)

    names: dict[Label, str] = {}
    for detected_id, name in detected.items():
        if name:
            names[detected_id] = name
        elif _is_name(detected_id) and detected_id not in annotated:  # an id such as "cat" is its own name
            names[detected_id] = str(detected_id)
    # For each named class of the detector, the ids of the annotated classes that have its name.
    matches = {detected_id: annotated_ids.get(without_marks(name), []) for detected_id, name in names.items()}

    ids_agree = all(detected_id in ids for detected_id, ids in matches.items() if ids)
    if not ids_agree:
        return _renumbered(file, list(detected), annotated, matches)
    for detected_id, ids in matches.items():
        if not ids and detected_id in annotated:
            raise FileError(
                f"{file} calls the category_id {detected_id!r} {excerpt(names[detected_id], 40)!r}, and the "
                f"annotations call it {excerpt(annotated[detected_id], 40)!r}. "
                "Name the classes alike in both."
            )
    return {}


def _renumbered(
    file: str, detected: list[Label], annotated: Mapping[Label, str], matches: Mapping[Label, list[Label]]
) -> dict[Label, Label]:
    """Give every annotated class its detector's id. A class that was never detected gets an unused id."""
    renumbered: dict[Label, Label] = {}
    for detected_id in detected:
        ids = matches.get(detected_id, [])
        is_taken = not renumbered.keys().isdisjoint(ids)
        if detected_id not in matches or len(ids) > 1 or is_taken:
            raise FileError(
                f"{file} numbers its classes otherwise than the annotations, and its category_id "
                f"{detected_id!r} has no name that is one class's in both. Name or number the classes alike."
            )
        renumbered |= dict.fromkeys(ids, detected_id)
    if any(isinstance(detected_id, str) for detected_id in detected):
        return {old_id: renumbered.get(old_id, name) for old_id, name in annotated.items()}
    unused_ids = count(1 + max(map(int, detected)))
    return {old_id: renumbered[old_id] if old_id in renumbered else next(unused_ids) for old_id in annotated}


def _is_name(value: object) -> bool:
    return isinstance(value, str) and not _PLACEHOLDER.fullmatch(without_marks(value))
