"""Reads a table of a multi-label classifier's outputs, where a row may have several labels or none.

The truth is either a column of flags for each class, or one column of lists such as `cat; dog`.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from demur.cli.files.layout import ClassifierLayout
from demur.cli.files.results import cells, rows
from demur.cli.files.results.classes import UnclearClassesError, class_of_each_column, names_class, stems_of
from demur.cli.files.results.predictions import (
    outputs_to_send,
    read_optional,
    read_probabilities,
    requested_names,
)
from demur.cli.files.results.sheets import Sheet
from demur.cli.files.source import Source, groupings_of, what_to_send
from demur.errors import FileError, excerpt
from demur_core.arrays import Flags

_FLAG_VALUES = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "n": 0, "y": 1}
_SEPARATOR = re.compile(r"[,;|]")


def read_multi_label(path: Path, layout: ClassifierLayout) -> Source:
    """Read the table as a source whose labels are `[rows, classes]` flags."""
    label_columns = [layout.label, *layout.further_labels]
    judged = [*label_columns, *layout.probs]
    if len(set(judged)) < len(judged):
        raise FileError("A column is given twice. Each --label and each --prob need their own.")
    sheet, optional, sampling, _ = rows.read_chosen(path, layout, label_columns, layout.probs)
    are_lists = len(label_columns) == 1 and isinstance(sheet.columns[layout.label], pd.Series)
    needed = layout.probs if are_lists else judged  # an empty list is a row with no label
    rows.require_complete(sheet, needed, (), optional, layout.skip_incomplete)
    commas = cells.uses_decimal_commas(sheet, list(layout.probs))
    probs, logits, headings = read_probabilities(sheet, layout, commas, are_independent=True)
    if len(headings) < 2:
        raise FileError("A multi-label classifier has several outputs. Give --prob for each.")
    if are_lists:
        flags, classes = _from_lists(sheet, layout, headings)
    else:
        flags, classes = _from_flags(sheet, layout, label_columns, headings)
    columns = {
        role: read_optional(sheet, role, name, commas, layout.dates) for role, name in optional.items()
    }
    names = requested_names(classes)
    field, outputs = outputs_to_send(probs.clip(max=1), logits)
    meaning = f"with {field} in the order {', '.join(classes)}"
    return Source(
        kind="multi-label",
        inputs={field: outputs, "activation": "sigmoid", "classes": names, **groupings_of(columns)},
        truth={"labels": flags},
        places=sheet.places(),
        size=f"{len(flags)} rows",
        notes=sheet.notes,
        how_to_call=partial(what_to_send, f'"{field}": [[...], ...]', meaning),
        sampling=sampling,
        classes=dict(zip(classes, names or range(len(classes)), strict=True)),
        columns=columns,
        headings=layout.probs if len(layout.probs) > 1 else (),
    )


def _from_flags(
    sheet: Sheet, layout: ClassifierLayout, columns: list[str], headings: list[str]
) -> tuple[Flags, list[str]]:
    """Return the flags and the classes, from a column for each class or from one `[B, C]` array."""
    if layout.further_labels:
        flags = np.column_stack([_flags(sheet, column) for column in columns])
        classes = stems_of(columns)
    else:
        matrix = sheet.columns[layout.label]
        is_valid = np.isin(matrix, (0, 1)).all(axis=1)
        if not is_valid.all():
            raise sheet.fault(layout.label, int(is_valid.argmin()), "must hold only 0 and 1")
        flags = matrix == 1
        classes = stems_of(headings)
    if flags.shape[1] != len(headings):
        raise FileError(f"There are {flags.shape[1]} columns of labels for {len(headings)} of probabilities.")
    if len(layout.probs) > 1:
        _require_same_order(headings, classes)
    if layout.classes and not len(layout.classes) == len(set(layout.classes)) == len(classes):
        raise FileError(f"Give one --class for each of the {len(classes)} probability columns.")
    return flags, list(layout.classes or classes)


def _require_same_order(headings: list[str], classes: list[str]) -> None:
    """Refuse a column of probabilities whose heading names another class than the label in its place."""
    for heading, name in zip(headings, classes, strict=True):
        names_some_class = any(names_class(heading, other) for other in classes)
        if names_some_class and not names_class(heading, name):
            raise FileError(
                f"--prob {heading!r} stands where the --label for {name!r} does. Give both in the same order."
            )


def _flags(sheet: Sheet, column: str) -> Flags:
    """Read a column of 0 and 1, yes and no, or true and false."""
    spelt = cells.names(sheet, column)
    flags = spelt.str.casefold().map(_FLAG_VALUES)
    if flags.isna().any():
        row = int(flags.isna().argmax())
        raise sheet.fault(column, row, f"{excerpt(spelt[row], 40)!r} is not 0 or 1, yes or no, true or false")
    return np.asarray(flags == 1)


def _from_lists(sheet: Sheet, layout: ClassifierLayout, headings: list[str]) -> tuple[Flags, list[str]]:
    """Return the flags and the classes, from a column of cells such as `cat; dog` or `['cat', 'dog']`."""
    texts = sheet.columns[layout.label].astype("str").fillna("").str.strip("[]{}()")
    entries = texts.str.split(_SEPARATOR).explode().str.strip(" '\"").map(cells.canonical)
    entries = entries[entries != ""]
    row_of_entry = entries.index
    labels = cells.in_commonest_case(entries)
    if labels.empty:
        raise sheet.fault(layout.label, None, "no row has any label")
    try:
        classes = class_of_each_column(list(labels.value_counts().index), headings, layout.classes)
    except UnclearClassesError as error:
        row = None if error.label is None else int(row_of_entry[(labels == error.label).argmax()])
        raise sheet.fault(layout.label, row, str(error)) from None
    flags = np.zeros((len(texts), len(classes)), np.bool_)
    class_of_entry = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels))
    flags[row_of_entry, class_of_entry] = True
    if flags.sum() < len(labels):
        raise sheet.fault(
            layout.label, None, "a row names a label twice. For flags, give --label for each class"
        )
    return flags, classes
