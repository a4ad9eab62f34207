"""Cuts a table to the rows that count, for the classifier, multi-label and regression readers.

`read_chosen` applies the split and the subject, and refuses a row of totals. `require_complete` then refuses
or leaves out the rows that lack a value. The *rows that count* are those of the chosen split, which the model
was not trained on. A *subject* is what several related rows come from, such as a patient.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from demur.cli.files import selection
from demur.cli.files.independence import SubjectAndSplit
from demur.cli.files.layout import TableLayout
from demur.cli.files.results import cells, totals
from demur.cli.files.results.sheets import Sheet, read_sheet
from demur.errors import FileError
from demur_core.arrays import Flags


class ChosenTable(NamedTuple):
    """A table, cut to the rows that count."""

    sheet: Sheet
    optional: dict[str, str]  # each role and its column, with any subject and split
    sampling: SubjectAndSplit
    left_out: pd.DataFrame  # the label and the split of each row that a guessed split left out


def read_chosen(
    path: Path, layout: TableLayout, labels: Sequence[str], outputs: Sequence[str]
) -> ChosenTable:
    """Read the rows that count. Refuse training rows, unnamed subjects and a row of totals.

    `labels` and `outputs` name the columns that hold the truth and the model's outputs.
    """
    optional = layout.own_columns | layout.sampling.columns
    wanted = list(dict.fromkeys([*labels, *outputs, *optional.values()]))
    sheet = read_sheet(path, wanted, layout.encoding, layout.tab)
    _require_no_total(sheet, layout, labels[0], outputs[0])

    def column(name: str) -> list[object]:
        if name in sheet.columns:
            return cells.names(sheet, name).tolist()
        return sheet.unused[name].tolist()

    unused = {name: values.to_numpy() for name, values in sheet.unused.items()}
    rows = selection.FileRows(path.name, len(sheet.lines), unused, column)
    chosen = selection.select(rows, layout.sampling, layout.may_assume, optional.get("id"))
    kept = np.array(chosen.kept)

    # A report may have taken an unnamed column for the split or the subject.
    optional |= chosen.sampling.columns
    sheet.columns |= {name: sheet.unused[name] for name in optional.values() if name not in sheet.columns}
    left_out = pd.DataFrame(columns=["label", "split"])
    split_was_assumed = not layout.sampling.only and not kept.all()
    if split_was_assumed and isinstance(sheet.columns[labels[0]], pd.Series):
        named = {"label": cells.names(sheet, labels[0]), "split": cells.names(sheet, optional["split"])}
        left_out = pd.DataFrame(named)[~kept]
    sheet.notes += chosen.notes
    _keep_rows(sheet, kept)
    return ChosenTable(sheet, optional, chosen.sampling, left_out)


def _require_no_total(sheet: Sheet, layout: TableLayout, label: str, output: str) -> None:
    """Stop on a row that sums up others, unless the options leave it out anyway."""
    sampling = layout.sampling
    is_summary = totals.summary_rows(sheet, label, output)
    if layout.skip_incomplete:
        is_summary &= ~cells.is_missing(sheet, label, words=True)
        is_summary &= ~cells.is_missing(sheet, output, words=True)
    if is_summary.any() and sampling.split is not None and sampling.only:
        is_summary &= sampling.chosen(cells.names(sheet, sampling.split))
    if is_summary.any():
        line = sheet.lines[int(is_summary.argmax())]
        raise FileError(
            f"{sheet.path.name}, {sheet.row_word} {line}: it looks like a total or an average of other rows, "
            "and not a prediction. Remove it, and any others like it."
        )


def require_complete(
    sheet: Sheet, values: Iterable[str], names: Iterable[str], optional: Mapping[str, str], skip: bool
) -> None:
    """Refuse the rows that lack a needed value or, with `skip`, leave them out and note that.

    In the columns `values`, a word such as NA is a gap. In the columns `names`, only an empty cell is. Of the
    `optional` columns, which come by role, a segment, a subject and a time are needed too.
    """
    named = list(names)
    if "segment" in optional:
        named.append(optional["segment"])
    needed = [*values, *named, *(optional[role] for role in ("subject", "time") if role in optional)]
    gaps = {name: cells.is_missing(sheet, name, words=name not in named) for name in needed}
    incomplete = np.any(list(gaps.values()), axis=0)
    if not incomplete.any():
        return
    first = int(incomplete.argmax())
    count = int(incomplete.sum())
    if not skip or incomplete.all():
        column = next(name for name, gap in gaps.items() if gap[first])
        raise sheet.fault(
            column,
            first,
            f"has no value. Fill it in, or give --skip-incomplete to leave out such rows ({count})",
        )
    sheet.notes.append(
        f"{count} incomplete rows were left out, the first on {sheet.row_word} {sheet.lines[first]}."
    )
    _keep_rows(sheet, ~incomplete)


def _keep_rows(sheet: Sheet, rows: Flags) -> None:
    """Cut the wanted columns to these rows, and drop the unused columns, which have been checked by now."""
    sheet.unused = {}
    if rows.all():
        return
    for name, column in sheet.columns.items():
        kept = column[rows]
        sheet.columns[name] = kept.reset_index(drop=True) if isinstance(kept, pd.Series) else kept
    sheet.lines = np.asarray(sheet.lines)[rows].tolist()
