"""Reads the rows of a file of labels, before anything is known of the items that they are about.

A labeller fills in `correct` (a verdict: yes or no) or `label` (the truth). Verdicts are read here. What a
label means depends on its item, so `truths.py` reads those.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from demur.cli.files.audit.spreadsheet_text import unguarded
from demur.cli.files.records import is_json_lines, read_records, require_key
from demur.cli.files.results.cells import MISSING, canonical
from demur.cli.files.results.sheets import read_sheet
from demur.errors import FileError, excerpt

# The last few of each are how spreadsheets in other languages save TRUE and FALSE.
_RIGHT = ("yes", "y", "true", "t", "1", "right", "correct", "wahr", "vrai", "verdadero", "vero", "waar")
_WRONG = ("no", "n", "false", "f", "0", "wrong", "incorrect", "falsch", "faux", "falso", "onwaar")
VERDICTS = dict.fromkeys(_RIGHT, True) | dict.fromkeys(_WRONG, False)


class LabelRow(NamedTuple):
    """Holds what one row of a file of labels says. None stands for an empty cell."""

    line: int
    id: str
    item: str | None  # the number of an image's object, or of a response's claim
    correct: Any
    label: Any

    @property
    def is_blank(self) -> bool:
        return self.correct is None and self.label is None


@dataclass
class LabelFile:
    """Holds a file's rows, and words the errors about them."""

    path: Path
    row_word: str  # what messages call a row
    rows: list[LabelRow]
    notes: list[str]

    @property
    def is_a_table(self) -> bool:
        return not is_json_lines(self.path)

    def place(self, line: int) -> str:
        return f"{self.path.name}, {self.row_word} {line}"

    def fault(self, line: int, problem: str) -> FileError:
        return FileError(f"{self.place(line)}: {problem}.")


def read_rows(path: Path, encoding: str, tab: str | None) -> LabelFile:
    """Read a table or JSON Lines. A file needs `id`, and one or both of `correct` and `label`."""
    if is_json_lines(path):
        records = read_records(path, encoding)
        require_key(path.name, records, "id")
        file = LabelFile(path, "line", [], [])
        lines = [record.line for record in records]
        cells = [record.fields for record in records]
    else:
        sheet = read_sheet(path, ["id"], encoding, tab, optional=["item", "correct", "label"])
        file = LabelFile(path, sheet.row_word, [], sheet.notes)
        lines = list(sheet.lines)
        cells = list(_cells_by_row(sheet.columns))
    if not any("correct" in each or "label" in each for each in cells):
        raise FileError(
            f"{path.name} has neither correct nor label. Put the labels under one of those names."
        )

    for line, fields in zip(lines, cells, strict=True):
        audit_id = _filled(fields.get("id"))
        item = _filled(fields.get("item"))
        if item is not None:
            item = canonical(item)
        correct = _verdict(_filled(fields.get("correct")), file, line)
        row = LabelRow(line, canonical(audit_id).lower(), item, correct, _filled(fields.get("label")))
        if audit_id is not None:
            file.rows.append(row)
        elif not row.is_blank:
            raise file.fault(line, "it has a label, and no id")
    return file


def _cells_by_row(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for values in zip(*(column.tolist() for column in columns.values()), strict=True):
        yield dict(zip(columns, map(_plain, values), strict=True))


def _plain(cell: Any) -> Any:
    """Return a table's cell without the apostrophe that exporting may have added, and NaN as None."""
    if isinstance(cell, str):
        return unguarded(cell)
    if not isinstance(cell, list) and pd.isna(cell):
        return None
    return cell


def _filled(value: Any) -> Any:
    """Return a value, or None if it is blank text."""
    if isinstance(value, str) and not canonical(value):
        return None
    return value


def _verdict(value: Any, file: LabelFile, line: int) -> Any:
    """Read `correct` as a flag, or as a list of them."""
    if isinstance(value, list):
        return [_verdict(each, file, line) for each in value]
    word = canonical(value).casefold()
    if value is None or word in MISSING:
        return None
    if word not in VERDICTS:
        raise file.fault(line, f"correct is {excerpt(value, 40)!r}; write yes or no, or leave it empty")
    return VERDICTS[word]
