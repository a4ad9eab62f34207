"""A table of a multi-label classifier's probabilities, where a row may have several labels or none."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from demur.cli.files.layout import Layout
from demur.cli.files.results import cells, rows
from demur.cli.files.results.classes import UnclearClassesError, class_of_each_column, names_class, stems_of
from demur.cli.files.results.predictions import read_optional, read_probabilities, requested_names
from demur.cli.files.results.sheets import Sheet
from demur.cli.files.source import Source, groupings_of, what_to_send
from demur.errors import FileError, excerpt
from demur_core.arrays import Flags

_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "n": 0, "y": 1}
_SEPARATOR = re.compile(r"[,;|]")


def read_multi_label(path: Path, layout: Layout) -> Source:
    label_columns = [layout.label, *layout.further_labels]
    judged = [*label_columns, *layout.probs]
    if len(set(judged)) < len(judged):
        raise FileError("A column is given twice. Each --label and each --prob need their own.")
    sheet, optional, sampling, _ = rows.read_chosen(path, layout, label_columns, layout.probs)
    first = sheet.columns[layout.label]
    are_lists = not layout.further_labels and isinstance(first, pd.Series)  # where an empty cell is no label
    rows.require_complete(sheet, layout.probs if are_lists else judged, (), optional, layout.skip_incomplete)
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
    field, given = ("probs", probs.clip(max=1)) if logits is None else ("logits", logits)
    meaning = f"with {field} in the order {', '.join(classes)}"
    return Source(
        kind="multi-label",
        inputs={field: given, "activation": "sigmoid", "classes": names, **groupings_of(columns)},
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
    sheet: Sheet, layout: Layout, columns: list[str], headings: list[str]
) -> tuple[Flags, list[str]]:
    """A column for each class, or one `[B, C]` array."""
    if layout.further_labels:
        flags, classes = np.column_stack([_flags(sheet, column) for column in columns]), stems_of(columns)
    else:
        matrix = sheet.columns[layout.label]
        if not (valid := np.isin(matrix, (0, 1)).all(axis=1)).all():
            raise sheet.fault(layout.label, int(valid.argmin()), "must hold only 0 and 1")
        flags, classes = matrix == 1, stems_of(headings)
    if flags.shape[1] != len(headings):
        raise FileError(f"There are {flags.shape[1]} columns of labels for {len(headings)} of probabilities.")
    for heading, own in zip(headings, classes, strict=True) if len(layout.probs) > 1 else ():
        other = next((name for name in classes if names_class(heading, name)), None)
        if other and not names_class(heading, own):
            raise FileError(
                f"--prob {heading!r} stands where the --label for {own!r} does. Give both in the same order."
            )
    if layout.classes and not len(layout.classes) == len(set(layout.classes)) == len(classes):
        raise FileError(f"Give one --class for each of the {len(classes)} probability columns.")
    return flags, list(layout.classes or classes)


def _flags(sheet: Sheet, column: str) -> Flags:
    spelt = cells.names(sheet, column)
    flags = spelt.str.casefold().map(_FLAGS)
    if flags.isna().any():
        row = int(flags.isna().argmax())
        raise sheet.fault(column, row, f"{excerpt(spelt[row], 40)!r} is not 0 or 1, yes or no, true or false")
    return np.asarray(flags == 1)


def _from_lists(sheet: Sheet, layout: Layout, headings: list[str]) -> tuple[Flags, list[str]]:
    """One column, with cells such as `cat; dog` or `['cat', 'dog']`."""
    texts = sheet.columns[layout.label].astype("str").fillna("").str.strip("[]{}()")
    each = texts.str.split(_SEPARATOR).explode().str.strip(" '\"").map(cells.canonical)
    each = each[each != ""]
    labels = cells.in_commonest_case(each)
    if labels.empty:
        raise sheet.fault(layout.label, None, "no row has any label")
    try:
        classes = class_of_each_column(list(labels.value_counts().index), headings, layout.classes)
    except UnclearClassesError as error:
        row = None if error.label is None else int(each.index[(labels == error.label).argmax()])
        raise sheet.fault(layout.label, row, str(error)) from None
    flags = np.zeros((len(texts), len(classes)), np.bool_)
    flags[each.index, pd.Index(classes, dtype=object).get_indexer(pd.Index(labels))] = True
    if flags.sum() < len(labels):
        raise sheet.fault(
            layout.label, None, "a row names a label twice. For flags, give --label for each class"
        )
    return flags, classes
