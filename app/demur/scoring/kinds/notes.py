"""Reads a request's `notes`: text for each bundle, or one text for all, to be shown to whoever labels it.

A note plays no part in scoring. It is stored only if an audit picks its bundle.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from typing import Annotated

from pydantic import PlainValidator

from demur.scoring.items.scored import Items
from demur_core.errors import InputError, TooLargeError

MAX_NOTE_LENGTH = 20_000

Notes = str | list[str | None]


def _read(value: object) -> Notes:
    """Check one text, or a list of texts and nulls."""
    if isinstance(value, str):
        _check_note(value, ())
    elif isinstance(value, list):
        for number, note in enumerate(value):
            if note is not None:
                _check_note(note, (number,))
    else:
        raise InputError((), "must be text for each item, or one text for all")
    return value


def _check_note(note: object, path: tuple[int, ...]) -> None:
    if not isinstance(note, str):
        raise InputError(path, "must be text or null")
    if len(note) > MAX_NOTE_LENGTH:
        raise TooLargeError(path, f"has {len(note)} characters; the limit is {MAX_NOTE_LENGTH}")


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
    if note is None:
        return None
    return note.encode(errors="replace").decode()
