"""Reads a table of a regressor's predictions, with any variance or quantiles, as a `Source`.

Each column has a role: label, prediction, variance, std, lower or upper. A table whose numbers look like
classes or probabilities is refused, since its options were more likely mistyped.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.layout import RegressionLayout
from demur.cli.files.results import cells, rows
from demur.cli.files.results.sheets import Sheet
from demur.cli.files.source import Source, groupings_of, what_to_send
from demur.errors import FileError
from demur_core.arrays import Floats

# The request's field for each role. Those for lower and upper have the role's own name.
_FIELDS = {"prediction": "predictions", "variance": "variances", "std": "variances"}
_MOST_CLASSES = 20  # with no more distinct whole numbers than this, a table looks like a classifier's
_IF_CLASSES = "If these are classes, give their confidence with --prob"


def read_regression(path: Path, layout: RegressionLayout) -> Source:
    """Read the rows that count of a regressor's table, whose columns `layout` names."""
    numeric = {"label": layout.label, **layout.outputs}
    if len(set(numeric.values())) < len(numeric):
        raise FileError("A column is given twice. The label and each output need their own.")
    sheet, optional, sampling, _ = rows.read_chosen(path, layout, [layout.label], [*layout.outputs.values()])
    rows.require_complete(sheet, numeric.values(), (), optional, layout.skip_incomplete)
    commas = cells.infer_decimal_commas(sheet, list(numeric.values()))
    values = {role: _numbers(sheet, column, commas) for role, column in numeric.items()}
    _refuse_misreadings(sheet, layout, values)

    targets = values.pop("label")
    inputs = {}
    described = []
    for role, column in layout.outputs.items():
        field = _FIELDS.get(role, role)
        if role == "std":
            inputs[field] = values[role] ** 2
            described.append(f"{field} as the square of the column {column!r}")
        else:
            inputs[field] = values[role]
            described.append(f"{field} as in the column {column!r}")
    columns = {role: cells.names(sheet, name, fold_case=role == "split") for role, name in optional.items()}
    data = ", ".join(f'"{field}": [...]' for field in inputs)
    return Source(
        kind="regression",
        inputs=inputs | groupings_of(columns),
        truth={"labels": targets, "tolerance": layout.tolerance},
        places=sheet.places(),
        size=f"{len(targets)} rows",
        notes=sheet.notes,
        how_to_call=partial(what_to_send, data, f"with {' and '.join(described)}"),
        sampling=sampling,
        columns={sheet.row_word: pd.Series(sheet.lines)} | columns,
    )


def _numbers(sheet: Sheet, column: str, commas: bool) -> Floats:
    """Read a column that must have one number in each row."""
    if not isinstance(sheet.columns[column], pd.Series):
        raise sheet.fault(column, None, "must have one number to a row; give one output at a time")
    values: Any = cells.numbers(sheet, column, commas, or_none=True)
    if values is None:
        raise sheet.fault(column, None, f"holds no numbers. {_IF_CLASSES}")
    return np.asarray(values, np.float64)


def _refuse_misreadings(sheet: Sheet, layout: RegressionLayout, values: dict[str, Floats]) -> None:
    """Refuse numbers that cannot be what their options say. `values` has them by role."""
    for role in values.keys() & {"variance", "std"}:
        negative = values[role] < 0
        if negative.any():
            problem = f"is negative; --{role} takes no logarithm"
            raise sheet.fault(layout.outputs[role], int(negative.argmax()), problem)
    if "lower" in values and np.mean(values["lower"] > values["upper"]) > 0.5:
        raise sheet.fault(layout.outputs["lower"], None, "is above --upper in most rows; swap the two")
    if list(layout.outputs) == ["prediction"] and not layout.is_surely_regression:
        distinct = np.unique([values["label"], values["prediction"]])
        if len(distinct) <= _MOST_CLASSES and (distinct % 1 == 0).all():
            raise sheet.fault(
                layout.outputs["prediction"],
                None,
                f"it and the label hold only {len(distinct)} whole numbers. {_IF_CLASSES}; "
                "if they are amounts, give --tolerance or --max-width",
            )
        has_binary_labels = np.array_equal(np.unique(values["label"]), (0, 1))
        if has_binary_labels and distinct.min() >= 0 and distinct.max() <= 1:
            raise sheet.fault(
                layout.outputs["prediction"],
                None,
                "it looks like the probability of the label 1. Name it with --prob; "
                "or if it is an amount, give --tolerance or --max-width",
            )
