"""Reading `notes`: text about each item, for whoever labels it."""

from typing import Annotated

from pydantic import PlainValidator

from demur.scoring.items.scored import Items
from demur_core.errors import InputError, TooLargeError

MAX_NOTE_LENGTH = 20_000

Notes = str | list[str | None]


def _read(value: object) -> Notes:
    if not isinstance(value, str | list):
        raise InputError((), "must be text for each item, or one text for all")
    is_one_for_all = isinstance(value, str)
    for number, note in enumerate([value] if is_one_for_all else value):
        path = () if is_one_for_all else (number,)
        if note is None:
            continue
        if not isinstance(note, str):
            raise InputError(path, "must be text or null")
        if len(note) > MAX_NOTE_LENGTH:
            raise TooLargeError(path, f"has {len(note)} characters; the limit is {MAX_NOTE_LENGTH}")
    return value


NotesField = Annotated[Notes, PlainValidator(_read, json_schema_input_type=Notes)]


def check_notes(notes: Notes, items: Items) -> None:
    """Refuse a list that has not one note for each bundle. Whoever labels would see another item's."""
    if isinstance(notes, list) and len(notes) != items.n_bundles:
        bundles = f"{items.bundles.name}s" if items.bundles else "items"
        raise InputError(
            ("notes",),
            f"has {len(notes)} entries for {items.n_bundles} {bundles}; give one for each, or one for all",
        )


def note_on(notes: Notes | None, bundle: int) -> str | None:
    """Give a bundle's note. Half of a surrogate pair, which no reply could hold, becomes a question mark."""
    note = notes[bundle] if isinstance(notes, list) else notes
    return note and note.encode(errors="replace").decode()
