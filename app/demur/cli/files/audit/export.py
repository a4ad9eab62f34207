"""Writes an audit's waiting items to a file with empty places for their labels, for `demur audit export`.

JSON Lines has a line for each item. A table has a row for each, or for each of an image's objects or a
response's claims. Text is written so that a spreadsheet neither runs it nor changes it.

An item *waits* until it has a label, and its *record* is what the audit stores of it. A *violation* is when
labels showed a gate's promise to be false. By default, only items from after the last one are written.
"""

import csv
import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from demur.cli.files.audit.spreadsheet_text import guarded
from demur.cli.files.places import Places
from demur.deciding.audit.labels import field_needed_by
from demur.deciding.audit.messages import MAX_LABELS
from demur.deciding.audit.records import Record, as_microseconds, as_text, shown
from demur.deciding.calibration.request import read_moment
from demur.engine.in_process import Engine
from demur.errors import FileError
from demur.reading.formats.detections import BoxFormat
from demur.reading.wire.fields import at_path
from demur.scoring.kept import Layout
from demur.scoring.kinds.table import KINDS
from demur.store.database import OWNER_ONLY

Item = dict[str, Any]

# `at` is last because some spreadsheets drop the empty cells that end a row.
_COLUMNS = ("id", "item", "segment", "note", "prediction", "box", "box_format", "correct", "label", "at")
_ALWAYS_WRITTEN = ("note", "prediction", "correct", "label")
_ROUNDED_BY_SPREADSHEETS = 10**11  # and any larger whole number
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_WIDTHS = {"id": 32, "note": 60, "prediction": 30, "box": 30, "label": 20, "at": 28}


def export_waiting(engine: Engine, name: str, path: Path, count: int | None, since: str | None) -> list[str]:
    """Draw waiting items at random, and write them. Give the lines that say what to do next."""
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise FileError(f"{path.name} must end in .csv, .xlsx or .jsonl.")
    if count is not None and count > MAX_LABELS:
        raise FileError(f"--count must be at most {MAX_LABELS}, as many labels as are stored at once.")

    audit = engine.resources.audits.read(name)
    after = audit.violated_at
    if since is not None:
        with Places(path.name).in_errors(), at_path("since"):
            after = as_microseconds(read_moment(since))
    period = ""
    if after is not None:
        period = f" that were decided after {as_text(after)}"
        if since is None:
            period += ", the last violation"
    records = engine.resources.audits.draw_waiting(name, count or MAX_LABELS, after or 0)
    if not records:
        raise FileError(f"The audit of {name} has no waiting items{period}. Score some under that name.")

    layout_of = cache(Layout.read)
    items = [_item(record, name, layout_of(record.form)) for record in records]
    path.touch(OWNER_ONLY)
    write(path, items)
    return [
        f"Wrote {len(records)} of the {audit.n_waiting} waiting items to {path}.",
        f"They are a random sample of those{period or ' that are waiting'}.",
        f"Fill in {_columns_to_fill(engine, name)}, from the top and skipping none.",
        f"Then run: {shlex.join(['demur', 'audit', 'label', name, str(path)])}",
    ]


def _columns_to_fill(engine: Engine, name: str) -> str:
    """Name the columns whose labels can check the promise of the name's active version."""
    active = engine.resources.calibrations.cache.peek(name)
    needed = None if active is None else field_needed_by(active)
    wordings = {"correct": "correct (yes or no)", "label": "label (the truth)"}
    return " or ".join(wordings.values()) if needed is None else wordings[needed]


def _item(record: Record, name: str, layout: Layout) -> Item:
    """Keep what a labeller needs of a record. The score and the decision would sway them."""
    whole = shown(record, name, layout)
    item = {key: whole[key] for key in ("id", "at", "kind", "segment", "note", "prediction")}
    if "boxes" in layout.shapes:  # as true boxes must be written, so that a right one can be copied
        item["box_format"] = layout.options["box_format"]
        for detection in item["prediction"]:
            detection["box"] = _in_format(detection["box"], item["box_format"])
    return item | {"correct": None, "label": None}


def _in_format(corners: list[float], box_format: BoxFormat) -> list[float]:
    """Write a box, given by its corners, in the format that the request used."""
    left, top, right, bottom = corners
    size = [right - left, bottom - top]
    if box_format == "xywh":
        return [left, top, *size]
    if box_format == "cxcywh":
        return [(left + right) / 2, (top + bottom) / 2, *size]
    return corners


def _rows_of(item: Item) -> Iterator[Item]:
    """Give an item's row or, for an image or a response, a numbered row for each object or claim."""
    if KINDS[item["kind"]].bundles_of_items is None:
        yield item
        return
    if not item["prediction"]:
        yield item | {"item": 0, "prediction": "(nothing)"}
    for number, part in enumerate(item["prediction"], 1):
        if isinstance(part, dict):
            box = [round(edge, 4) for edge in part["box"]]
            yield item | {"item": number, "prediction": part["label"], "box": box}
        else:
            yield item | {"item": number, "prediction": part}


def _table_of(items: Sequence[Item]) -> list[list[Any]]:
    """Give a header and its rows, without the columns that these items have no use for."""
    rows = [row for item in items for row in _rows_of(item)]
    header = [
        column
        for column in _COLUMNS
        if column in _ALWAYS_WRITTEN or any(row.get(column) is not None for row in rows)
    ]
    return [header, *([_cell(row.get(column)) for column in header] for row in rows)]


def _cell(value: Any) -> Any:
    """Return a value as a table can hold it: a list or an object as JSON, and a long number as text."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and abs(value) >= _ROUNDED_BY_SPREADSHEETS:
        return str(value)
    return value


def _write_csv(path: Path, items: Sequence[Item]) -> None:
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    with path.open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
        writer = csv.writer(file)
        for row in _table_of(items):
            writer.writerow(guarded(cell) if isinstance(cell, str) else cell for cell in row)


def _write_workbook(path: Path, items: Sequence[Item]) -> None:
    """Write an xlsx file, in which every cell that is no number is typed as text."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def as_cell(value: Any) -> Any:
        if isinstance(value, int | float):
            return value
        cell = WriteOnlyCell(sheet)
        cell.number_format = "@"  # so that a label typed as 007 stays text too
        if value is not None:
            cell.value = _NOT_IN_XML.sub("\ufffd", value)
            cell.data_type = "s"  # openpyxl takes text that starts with = for a formula
        return cell

    table = _table_of(items)
    with path.open("wb") as file:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet("labels")
        sheet.freeze_panes = "A2"
        for number, column in enumerate(table[0], 1):
            sheet.column_dimensions[get_column_letter(number)].width = _WIDTHS.get(column, 10)
        for row in table:
            sheet.append(list(map(as_cell, row)))
        book.save(file)


def _write_json_lines(path: Path, items: Sequence[Item]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


_WRITERS: dict[str, Callable[[Path, Sequence[Item]], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_workbook,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
