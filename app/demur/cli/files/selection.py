"""Chooses which of a file's rows count, and which column names their subject, for any format.

It acts on the signs that `independence.py` finds. Calibrating stops until the options settle both questions.
A report goes on with the cautious reading, and says so in a note.

The rows that *count* are those of a split that the model was not trained on. A *subject* is what several
related rows come from, such as a patient. `sampling` holds what the options say of both.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from demur.cli.files import independence
from demur.cli.files.independence import Columns, SubjectAndSplit
from demur.errors import FileError, excerpt


class FileRows(NamedTuple):
    """Describes a file of any format, as far as choosing its rows goes."""

    file: str
    size: int
    unused: Columns  # those that no option names
    column: Callable[[str], Sequence[object]]  # gives a value, or None, for every row
    row_word: str = "row"  # what messages call a row
    column_word: str = "column"


class Selection(NamedTuple):
    """Holds the rows that count, and the options that would choose just those."""

    kept: list[bool]  # for each row of the file
    sampling: SubjectAndSplit
    notes: list[str]


def select(
    rows: FileRows, sampling: SubjectAndSplit, may_assume: bool, id_column: str | None = None
) -> Selection:
    """Choose the rows, or refuse the file if its split or its subject is in doubt.

    With `may_assume`, a plain split or subject need not be named. `id_column` may then be the subject too.
    """
    if may_assume and sampling.split is None:
        sampling = replace(sampling, split=independence.plain_split(rows.unused))
    independence.require_held_out(rows.file, rows.unused, sampling, rows.column_word)
    kept, sampling, notes = _by_split(rows, sampling)

    def in_kept_rows(name: str) -> Iterator[object]:
        yield from compress(rows.column(name), kept)

    if may_assume and sampling.subject is None and not sampling.independent:
        suspects = list(independence.repeated_subjects({name: in_kept_rows(name) for name in rows.unused}))
        if id_column is not None and independence.repeated_subjects({"id": in_kept_rows(id_column)}):
            suspects.append(id_column)
        if suspects and not independence.has_gaps(in_kept_rows(suspects[0])):
            sampling = replace(sampling, subject=suspects[0])
            notes.append(
                f"The {rows.column_word} {suspects[0]!r} repeats, so it is taken for --subject. "
                f"If the {rows.row_word}s are unrelated, give --independent."
            )
    unused = {name: in_kept_rows(name) for name in rows.unused}
    independence.require_independent(rows.file, unused, sampling, rows.column_word, rows.row_word)
    return Selection(kept, sampling, notes)


def _by_split(rows: FileRows, sampling: SubjectAndSplit) -> Selection:
    """Keep the splits that --only names, or else all that are held out."""
    if sampling.split is None:
        return Selection([True] * rows.size, sampling, [])
    splits = rows.column(sampling.split)
    if sampling.only:
        return Selection(sampling.chosen(splits, rows.row_word), sampling, [])
    held_out = independence.held_out_splits(sampling.split, splits)
    if held_out is None:
        return Selection([True] * rows.size, replace(sampling, split=None), [])
    if not held_out:
        raise FileError(
            f"{rows.file}, {rows.column_word} {sampling.split!r}: it marks no {rows.row_word} as held out. "
            "If the model was not trained on some of them, choose those with "
            f"--split {shlex.quote(sampling.split)} --only VALUE."
        )
    sampling = replace(sampling, only=held_out)
    kept = sampling.chosen(splits, rows.row_word)
    note = (
        f"The figures are of the {sum(kept)} {rows.row_word}s whose {sampling.split!r} is "
        f"{excerpt(' or '.join(held_out), 100)}. The other {rows.size - sum(kept)} are left out, "
        "as the model may have been trained on them."
    )
    return Selection(kept, sampling, [note])
