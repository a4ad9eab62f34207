"""A file of predictions, as the probabilities, labels and columns that /evaluate and /calibrate take."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from demur.cli.files.independence import Sampling
from demur.cli.files.layout import Layout
from demur.cli.files.places import Places
from demur.cli.files.results import cells, rows
from demur.cli.files.results.classes import IF_CONFIDENCE
from demur.cli.files.results.outputs import read_distributions, read_top_labels
from demur.cli.files.results.sheets import Sheet, read_sheet
from demur.engine.analysis.evaluation.outcomes import TopLabels
from demur.engine.analysis.evaluation.times import MONTH_AND_YEAR, DateOrder, read_dates
from demur.errors import FileError, excerpt
from demur_core.arrays import Flags, Floats, Integers
from demur_core.checks import PROBABILITY_SUM_TOLERANCE
from demur_core.errors import InputError


@dataclass(frozen=True)
class Predictions:
    outputs: Floats | TopLabels  # `[B, C]` probabilities, where the file has them
    truth: Integers
    classes: list[str]
    columns: dict[str, "pd.Series[Any]"]
    notes: list[str]
    unmatched: list[dict[str, str]]  # ids that only one of two joined files has
    is_one_probability: bool  # the file has only that of the second class
    logits: Floats | None  # as the file has them, if it does
    sampling: Sampling  # the options that choose these rows
    left_out: pd.DataFrame  # the label and the split of each row that is not held out
    places: Places

    @property
    def correct(self) -> Flags:
        outputs = self.outputs
        correct: Flags = self.truth == (
            outputs.predicted if isinstance(outputs, TopLabels) else outputs.argmax(1)
        )
        return correct

    @property
    def remarks(self) -> list[str]:
        """The notes, and any sign that columns and labels were paired wrongly."""
        remarks, order = list(self.notes), excerpt(", ".join(self.classes), 100)
        if np.ptp(self.truth) == 0:
            remarks.append(f"Every row has one label, of the classes {order}.")
        if (
            not isinstance(self.outputs, TopLabels)
            and len(self.classes) == 2
            and self.outputs[:, 1].min() >= 0.5
        ):
            remarks.append(f"The probability of {self.classes[1]!r} is never under 0.5; {IF_CONFIDENCE}.")
        if self.correct.mean() < 1 / len(self.classes):
            remarks.append(
                "Accuracy is below chance. Check that labels and predictions name the classes alike."
                if isinstance(self.outputs, TopLabels)
                else f"Accuracy is below chance. The probabilities were read as those of {order}, a single "
                "--prob being the last; if that is wrong, give --positive or --class."
            )
        return remarks

    @property
    def class_names(self) -> list[Any] | None:
        return requested_names(self.classes)


def requested_names(classes: Sequence[str]) -> list[Any] | None:
    """As a request would give them: whole numbers as numbers, and none for 0, 1, 2 in order."""
    numbered = all(
        name.lstrip("-").isdecimal() and len(name) < 18 and str(int(name)) == name for name in classes
    )
    names: list[Any] = [int(name) if numbered else name for name in classes]
    return None if names == list(range(len(names))) else names


def read_predictions(path: Path, layout: Layout) -> Predictions:
    judged = [*layout.label_columns, *layout.probs]
    if len(set(judged)) < len(judged):
        raise FileError("A column is given twice. --label, --prediction and each --prob need their own.")
    sheet, own, sampling, left_out = rows.read_chosen(path, layout, layout.label_columns, layout.probs)
    declared = {cells.canonical(name).lower() for name in (*layout.classes, layout.positive or "")} - {""}
    names = layout.label_columns if declared.intersection(cells.MISSING) else []
    rows.require_complete(sheet, judged, names, own, layout.skip_incomplete)
    commas = cells.uses_decimal_commas(sheet, list(layout.probs))
    probs, logits, headings = read_probabilities(sheet, layout, commas)
    outputs: Floats | TopLabels
    if layout.prediction is None:
        outputs, truth, classes = read_distributions(sheet, layout, probs, headings)
    else:
        outputs, truth, classes = read_top_labels(sheet, layout, layout.prediction, probs)
    columns = {role: read_optional(sheet, role, name, commas, layout.dates) for role, name in own.items()}
    unmatched: list[dict[str, str]] = []
    if layout.join:
        columns["rating"], unmatched = _joined_ratings(sheet, columns["id"], layout.join, layout, commas)
    is_one = len(headings) == 1
    return Predictions(
        outputs,
        truth,
        classes,
        columns,
        sheet.notes,
        unmatched,
        is_one,
        logits,
        sampling,
        left_out,
        sheet.places(),
    )


def read_probabilities(
    sheet: Sheet, layout: Layout, commas: bool, are_independent: bool = False
) -> tuple[Floats, Floats | None, list[str]]:
    """Give the columns' probabilities, their logits if the file has those, and the heading of each."""
    names = layout.probs
    first = sheet.columns[names[0]]
    if len(names) == 1 and not isinstance(first, pd.Series) and first.dtype.kind in "fiu":
        given, headings = first.astype(np.float64), [str(place) for place in range(first.shape[1])]
    else:
        given = np.column_stack([np.asarray(cells.numbers(sheet, name, commas)) for name in names])
        headings = list(names)
    is_probability = (given >= 0) & (given <= 1 + PROBABILITY_SUM_TOLERANCE)
    if layout.are_logits:
        if is_probability.all():
            raise sheet.fault(
                names[0], None, "all lie from 0 to 1, like probabilities. Name those with --prob"
            )
        if not (is_finite := np.isfinite(given).all(axis=1)).all():
            raise sheet.fault(names[0], int(is_finite.argmin()), "is infinite")
        is_sigmoid = are_independent or len(headings) == 1
        return special.expit(given) if is_sigmoid else special.softmax(given, axis=1), given, headings
    if len(outside := np.argwhere(~is_probability)):
        row, place = outside[0]
        problem = f"{given[row, place]:g} is no probability from 0 to 1; a percentage needs its % sign"
        raise sheet.fault(
            names[min(place, len(names) - 1)], int(row), f"{problem}, and logits go with --logit"
        )
    return given, None, headings


def read_optional(
    sheet: Sheet, role: str, column: str, commas: bool, dates: DateOrder | None
) -> "pd.Series[Any]":
    if role in ("id", "subject", "split", "segment"):
        return cells.names(sheet, column, fold_case=role in ("split", "subject"))
    given = sheet.columns[column]
    is_months = (
        role == "time" and pd.api.types.is_string_dtype(given) and given.str.fullmatch(MONTH_AND_YEAR).all()
    )
    values = None if is_months else cells.numbers(sheet, column, commas, or_none=role != "uncertainty")
    if values is not None:
        return (
            values.astype(np.int64)
            if role != "uncertainty" and ((values % 1 == 0) & (values.abs() < 2**53)).all()
            else values
        )
    if role != "time":
        return cells.names(sheet, column, fold_case=True).where(
            ~cells.is_missing(sheet, column, words=True), None
        )
    try:
        return read_dates(sheet.columns[column], dates)
    except InputError as error:
        raise sheet.fault(column, int(error.path[0]), error.problem) from None


def _joined_ratings(
    sheet: Sheet, ids: "pd.Series[Any]", path: Path, layout: Layout, commas: bool
) -> tuple["pd.Series[Any]", list[dict[str, str]]]:
    id_column, rating_column = layout.optional["id"], layout.optional["rating"]
    other = read_sheet(path, [id_column, rating_column], layout.encoding)
    commas = commas or cells.uses_decimal_commas(other, [rating_column])
    rated = pd.DataFrame(
        {
            "id": cells.names(other, id_column),
            "rating": read_optional(other, "rating", rating_column, commas, None),
        }
    )
    rated = rated.dropna(subset="rating").drop_duplicates()
    if len(faulty := rated[rated["id"].isna() | rated["id"].duplicated()]):
        name = faulty["id"].iloc[0]
        problem = (
            "has no value" if pd.isna(name) else f"{excerpt(name, 40)!r} has two different ratings; keep one"
        )
        raise other.fault(id_column, int(faulty.index[0]), problem)
    unrated, unused = ids[~ids.isin(rated["id"])], rated["id"][~rated["id"].isin(ids)]
    if len(unrated) == len(ids):
        raise other.fault(id_column, None, f"none of its rated ids is in {sheet.path.name}")
    unmatched = []
    for lone, here, there in ((unrated, sheet, other), (unused, other, sheet)):
        if len(lone):
            some = excerpt(", ".join(map(str, lone.iloc[:5])), 100)
            sheet.notes.append(
                f"{len(lone)} rows of {here.path.name} have no match in {there.path.name}, such as {some}."
            )
            unmatched += [{"id": name, "only_in": here.path.name} for name in lone.unique()]
    sheet.notes += [f"{path.name}: {note}" for note in other.notes]
    return ids.map(rated.set_index("id")["rating"]), unmatched
