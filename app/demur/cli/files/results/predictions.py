"""Reads a classifier's table as `Predictions`: its outputs, its true classes and any further columns.

A report reads these directly, and `classifier.py` makes the source for calibrating from them. The multi-label
reader shares the functions that read probabilities and further columns.

The *rows that count* are those of the chosen split, which the model was not trained on. A further column's
*role* is what it is for, such as the id, the segment, an expert's `rating` of the row, or the `noise` that
was added to its input.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from demur.cli.files.independence import SubjectAndSplit
from demur.cli.files.layout import ClassifierLayout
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

_NAME_ROLES = ("id", "subject", "split", "segment")
_MOST_DIGITS = 17  # of a class that is sent as a number
_LARGEST_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Predictions:
    """Holds a classifier's table, cut to the rows that count."""

    outputs: Floats | TopLabels  # `[B, C]` probabilities, or only each predicted class and its confidence
    truth: Integers  # each row's true class, as its place in `classes`
    classes: list[str]
    columns: dict[str, "pd.Series[Any]"]  # the further ones, by their role, such as segment
    notes: list[str]  # for the user, on how the file was read
    unmatched: list[dict[str, str]]  # ids that only one of two joined files has
    is_one_probability: bool  # the file has only that of the second class
    logits: Floats | None  # as the file has them, if it does
    sampling: SubjectAndSplit  # the options that choose these rows
    left_out: pd.DataFrame  # the label and the split of each row that a guessed split left out
    places: Places  # rewords an error about a row so that it names the file's line

    @property
    def correct(self) -> Flags:
        """Whether each row's prediction is its true class."""
        outputs = self.outputs
        predicted = outputs.predicted if isinstance(outputs, TopLabels) else outputs.argmax(1)
        correct: Flags = self.truth == predicted
        return correct

    @property
    def remarks(self) -> list[str]:
        """The notes from reading, and any sign that columns and labels were paired wrongly."""
        remarks = list(self.notes)
        order = excerpt(", ".join(self.classes), 100)
        if np.ptp(self.truth) == 0:
            remarks.append(f"Every row has one label, of the classes {order}.")
        if isinstance(self.outputs, TopLabels):
            advice = "Check that labels and predictions name the classes alike."
        else:
            if len(self.classes) == 2 and self.outputs[:, 1].min() >= 0.5:
                remarks.append(f"The probability of {self.classes[1]!r} is never under 0.5; {IF_CONFIDENCE}.")
            advice = (
                f"The probabilities were read as those of {order}, a single --prob being the last; "
                "if that is wrong, give --positive or --class."
            )
        if self.correct.mean() < 1 / len(self.classes):
            remarks.append(f"Accuracy is below chance. {advice}")
        return remarks

    @property
    def class_names(self) -> list[Any] | None:
        """The classes as a request's `classes` field gives them."""
        return requested_names(self.classes)


def requested_names(classes: Sequence[str]) -> list[Any] | None:
    """Return the classes as a request gives them: whole numbers as numbers, and None for 0, 1, 2 in order."""
    if not all(map(_is_whole_number, classes)):
        return list(classes)
    numbers = list(map(int, classes))
    if numbers == list(range(len(numbers))):
        return None
    return numbers


def _is_whole_number(name: str) -> bool:
    """Say whether a name is a number that would be written just so, as 007 would not."""
    return name.removeprefix("-").isdecimal() and len(name) <= _MOST_DIGITS and str(int(name)) == name


def outputs_to_send(probs: Floats, logits: Floats | None) -> tuple[str, Floats]:
    """Return the request's field and its values: the logits if the file has them, else the probabilities."""
    if logits is None:
        return "probs", probs
    return "logits", logits


def read_predictions(path: Path, layout: ClassifierLayout) -> Predictions:
    """Read the rows that count of a classifier's table, whose columns `layout` names."""
    needed_columns = [*layout.label_columns, *layout.probs]
    if len(set(needed_columns)) < len(needed_columns):
        raise FileError("A column is given twice. --label, --prediction and each --prob need their own.")
    sheet, optional, sampling, left_out = rows.read_chosen(path, layout, layout.label_columns, layout.probs)
    # A label such as NA is a gap, unless --class or --positive declares a class of such a name.
    declared = {cells.canonical(name).lower() for name in (*layout.classes, layout.positive or "")} - {""}
    taken_as_written = layout.label_columns if declared.intersection(cells.MISSING) else []
    rows.require_complete(sheet, needed_columns, taken_as_written, optional, layout.skip_incomplete)

    commas = cells.uses_decimal_commas(sheet, list(layout.probs))
    probs, logits, headings = read_probabilities(sheet, layout, commas)
    outputs: Floats | TopLabels
    if layout.prediction is None:
        outputs, truth, classes = read_distributions(sheet, layout, probs, headings)
    else:
        outputs, truth, classes = read_top_labels(sheet, layout, layout.prediction, probs)
    columns = {
        role: read_optional(sheet, role, name, commas, layout.dates) for role, name in optional.items()
    }
    unmatched: list[dict[str, str]] = []
    if layout.join:
        columns["rating"], unmatched = _joined_ratings(sheet, columns["id"], layout.join, layout, commas)
    return Predictions(
        outputs=outputs,
        truth=truth,
        classes=classes,
        columns=columns,
        notes=sheet.notes,
        unmatched=unmatched,
        is_one_probability=len(headings) == 1,
        logits=logits,
        sampling=sampling,
        left_out=left_out,
        places=sheet.places(),
    )


def read_probabilities(
    sheet: Sheet, layout: ClassifierLayout, commas: bool, are_independent: bool = False
) -> tuple[Floats, Floats | None, list[str]]:
    """Return the columns' probabilities, their logits if the file has those, and the heading of each.

    `commas` says that the file has decimal commas. With `are_independent`, each logit has its own sigmoid.
    """
    names = layout.probs
    first = sheet.columns[names[0]]
    # A single column may hold a whole array, with a row of numbers for each item.
    is_one_matrix = len(names) == 1 and not isinstance(first, pd.Series) and first.dtype.kind in "fiu"
    if is_one_matrix:
        values = first.astype(np.float64)
        headings = [str(place) for place in range(first.shape[1])]
    else:
        values = np.column_stack([np.asarray(cells.numbers(sheet, name, commas)) for name in names])
        headings = list(names)
    is_probability = (values >= 0) & (values <= 1 + PROBABILITY_SUM_TOLERANCE)

    if not layout.are_logits:
        if not is_probability.all():
            row, place = np.argwhere(~is_probability)[0]
            column = names[0] if is_one_matrix else names[place]
            problem = f"{values[row, place]:g} is no probability from 0 to 1; a percentage needs its % sign"
            raise sheet.fault(column, int(row), f"{problem}, and logits go with --logit")
        return values, None, headings

    if is_probability.all():
        raise sheet.fault(names[0], None, "all lie from 0 to 1, like probabilities. Name those with --prob")
    is_finite = np.isfinite(values).all(axis=1)
    if not is_finite.all():
        raise sheet.fault(names[0], int(is_finite.argmin()), "is infinite")
    if are_independent or len(headings) == 1:
        return special.expit(values), values, headings
    return special.softmax(values, axis=1), values, headings


def read_optional(
    sheet: Sheet, role: str, column: str, commas: bool, dates: DateOrder | None
) -> "pd.Series[Any]":
    """Read a further column as its role needs: as names, as numbers or as dates.

    A rating or a noise level is numbers if it can be, and else names. A time is numbers, or else dates.
    """
    if role in _NAME_ROLES:
        return cells.names(sheet, column, fold_case=role in ("split", "subject"))
    if role == "time" and _holds_months(sheet.columns[column]):
        return _dates(sheet, column, dates)
    values = cells.numbers(sheet, column, commas, or_none=role != "uncertainty")
    if values is not None:
        are_whole = ((values % 1 == 0) & (values.abs() < _LARGEST_EXACT_FLOAT)).all()
        if are_whole and role != "uncertainty":
            return values.astype(np.int64)
        return values
    if role == "time":
        return _dates(sheet, column, dates)
    is_missing = cells.is_missing(sheet, column, words=True)
    return cells.names(sheet, column, fold_case=True).where(~is_missing, None)


def _holds_months(column: Any) -> bool:
    """Say whether every cell is a month and a year, such as 03.2024, which would pass for a number."""
    return bool(pd.api.types.is_string_dtype(column) and column.str.fullmatch(MONTH_AND_YEAR).all())


def _dates(sheet: Sheet, column: str, order: DateOrder | None) -> "pd.Series[Any]":
    try:
        return read_dates(sheet.columns[column], order)
    except InputError as error:
        raise sheet.fault(column, int(error.path[0]), error.problem) from None


def _joined_ratings(
    sheet: Sheet, ids: "pd.Series[Any]", path: Path, layout: ClassifierLayout, commas: bool
) -> tuple["pd.Series[Any]", list[dict[str, str]]]:
    """Return each row's rating from the table of --join, and the ids that only one table has."""
    id_column = layout.optional["id"]
    rating_column = layout.optional["rating"]
    ratings = read_sheet(path, [id_column, rating_column], layout.encoding)
    commas = commas or cells.uses_decimal_commas(ratings, [rating_column])
    rated = pd.DataFrame(
        {
            "id": cells.names(ratings, id_column),
            "rating": read_optional(ratings, "rating", rating_column, commas, None),
        }
    )
    rated = rated.dropna(subset="rating").drop_duplicates()
    faulty = rated[rated["id"].isna() | rated["id"].duplicated()]
    if len(faulty):
        name = faulty["id"].iloc[0]
        problem = (
            "has no value" if pd.isna(name) else f"{excerpt(name, 40)!r} has two different ratings; keep one"
        )
        raise ratings.fault(id_column, int(faulty.index[0]), problem)
    unrated = ids[~ids.isin(rated["id"])]
    unused = rated["id"][~rated["id"].isin(ids)]
    if len(unrated) == len(ids):
        raise ratings.fault(id_column, None, f"none of its rated ids is in {sheet.path.name}")
    unmatched = []
    for unmatched_ids, here, there in ((unrated, sheet, ratings), (unused, ratings, sheet)):
        if len(unmatched_ids):
            examples = excerpt(", ".join(map(str, unmatched_ids.iloc[:5])), 100)
            sheet.notes.append(
                f"{len(unmatched_ids)} rows of {here.path.name} have no match in {there.path.name}, "
                f"such as {examples}."
            )
            unmatched += [{"id": name, "only_in": here.path.name} for name in unmatched_ids.unique()]
    sheet.notes += [f"{path.name}: {note}" for note in ratings.notes]
    return ids.map(rated.set_index("id")["rating"]), unmatched
