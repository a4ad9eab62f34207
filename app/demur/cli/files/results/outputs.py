"""Pairs a classifier's outputs with the true classes, for `predictions.py`.

A table has either probabilities of classes (`read_distributions`), or a predicted label with its confidence
(`read_top_labels`). Both refuse a file whose numbers show that it is being misread.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.layout import ClassifierLayout
from demur.cli.files.results import cells, misreading
from demur.cli.files.results.classes import (
    UnclearClassesError,
    class_of_each_column,
    listed,
    predicted_classes,
    two_classes,
)
from demur.cli.files.results.sheets import Sheet
from demur.engine.analysis.evaluation.outcomes import TopLabels
from demur.errors import FileError, excerpt
from demur_core.arrays import Floats, Integers
from demur_core.checks import PROBABILITY_SUM_TOLERANCE

_FLOAT32_ERROR = 1e-7


def read_distributions(
    sheet: Sheet, layout: ClassifierLayout, given: Floats, headings: list[str]
) -> tuple[Floats, Integers, list[str]]:
    """Return `[B, C]` probabilities, each row's true class as a column number, and the columns' classes.

    `given` has the table's probabilities under these `headings`. One column stands for two classes.
    """
    is_one_column = len(headings) == 1
    if not is_one_column:
        _require_distributions(sheet, layout, given)
    labels = cells.names(sheet, layout.label, fold_case=True)
    with _naming_the_row(sheet, layout.label, labels):
        _require_fitting_options(layout, is_one_column)
        if is_one_column:
            positive_prob = given[:, 0]
            classes = _either_class(sheet, layout, positive_prob, labels)
            probs = np.column_stack([(1 - positive_prob).clip(0), positive_prob])
            is_inferred = not layout.positive
            reading = f"the probability of {classes[1]!r}"
            advice = "Say whose it is with --positive"
        else:
            classes = class_of_each_column(_commonest_first(labels), headings, layout.classes)
            probs = given
            is_inferred = not layout.classes
            reading = f"the probabilities of {listed(classes)}"
            advice = "Give --class for each column, in order"
    truth = _numbered(labels, classes)
    correct = probs.argmax(1) == truth
    if is_inferred and misreading.far_below_chance(correct, len(classes)):
        problem = f"read as {reading}, accuracy is {correct.mean():.1%}, which is below chance. {advice}"
        raise sheet.fault(layout.probs[0], None, problem)
    return probs, truth, classes


def _require_distributions(sheet: Sheet, layout: ClassifierLayout, probs: Floats) -> None:
    """Refuse several columns that are not the probabilities of one choice among classes."""
    if layout.is_sigmoid:
        raise sheet.fault(layout.probs[0], None, "has several sigmoid outputs to a row; give --multi-label")
    is_off = np.abs(probs.sum(1) - 1) > PROBABILITY_SUM_TOLERANCE + _FLOAT32_ERROR
    if is_off.any():
        row = int(is_off.argmax())
        problem = f"the probabilities sum to {probs[row].sum():.3g}, not 1; give --prob for every class"
        raise sheet.fault(layout.probs[0], row, f"{problem}, or --multi-label if a row may have several")


def _require_fitting_options(layout: ClassifierLayout, is_one_column: bool) -> None:
    """Refuse --class with one column, and --positive with several unless recall is to find that class."""
    has_needless_classes = is_one_column and layout.classes
    has_needless_positive = not is_one_column and layout.positive and not layout.positive_is_sought
    if has_needless_classes or has_needless_positive:
        raise UnclearClassesError("--positive goes with one --prob, and --class with several")


def _either_class(
    sheet: Sheet, layout: ClassifierLayout, prob: Floats, labels: "pd.Series[Any]"
) -> list[str]:
    """Return [negative, positive] for one column, unless it seems to be neither class's probability."""
    column = layout.probs[0]
    label_names = _commonest_first(labels)

    def refuse_confidence(positive: str) -> None:
        if misreading.looks_like_confidence(prob, (labels == positive).to_numpy(), column, positive):
            raise sheet.fault(
                column,
                None,
                f"it is over 0.5 in {np.mean(prob > 0.5):.0%} of the rows, whatever their label, so it looks "
                "like the confidence of a predicted label. Name that label's column with --prediction or, "
                "if this is one class's probability, name the class with --positive",
            )

    try:
        classes = two_classes(label_names, column, layout.positive)
    except UnclearClassesError:
        if layout.positive is None and len(label_names) == 2:
            refuse_confidence(label_names[0])
        raise
    if layout.positive is None:
        refuse_confidence(classes[1])
    return classes


def read_top_labels(
    sheet: Sheet, layout: ClassifierLayout, column: str, given: Floats
) -> tuple[TopLabels, Integers, list[str]]:
    """Return the predicted labels with their confidence, each row's true class, and the classes.

    `column` holds the predicted labels, and `given` their confidence as `[B, 1]`.
    """
    if given.shape[1] > 1:
        raise FileError(
            "--prediction goes with one --prob, its confidence. "
            "With a probability for each class, leave it out."
        )
    labels, predictions = _spelt_alike(sheet, layout, column)
    true_names = _commonest_first(labels)
    predicted_names = _commonest_first(predictions)
    with _naming_the_row(sheet, layout.label, labels):
        classes, has_positive = predicted_classes(
            [*true_names, *predicted_names], layout.classes, layout.positive
        )
    top = TopLabels(_numbered(predictions, classes), given[:, 0], classes, has_positive)
    truth = _numbered(labels, classes)

    below_chance = misreading.far_below_chance(top.predicted == truth, len(classes))
    _check_strays(sheet, column, "prediction", predictions, true_names, layout.classes, below_chance)
    _check_strays(sheet, layout.label, "label", labels, predicted_names, layout.classes, below_chance)
    if len(classes) == 2 and misreading.looks_like_one_class(top.confidence, top.predicted):
        raise sheet.fault(
            layout.probs[0],
            int(top.confidence.argmin()),
            f"{top.confidence.min():g} is too low for the likelier of two classes, so this looks like one "
            "class's probability. Leave out --prediction or, if there is a third class, name it with --class",
        )
    return top, truth, classes


def _check_strays(
    sheet: Sheet,
    column: str,
    role: str,
    names: "pd.Series[Any]",
    others: list[str],
    declared: Sequence[str],
    below_chance: bool,
) -> None:
    """Note or refuse the names that are among the labels or the predictions, but not among both.

    Such a name makes its rows wrong. That may be the model's doing, and is then noted. It is refused where it
    looks like a slip. `role` says which column `names` is, and `others` are the other column's names.
    """
    stray = ~names.isin([*others, *declared])
    if not stray.any():
        return
    strays = _commonest_first(names[stray])
    alike = {misreading.without_marks(name): name for name in others}
    for name in strays:
        look_alike = alike.get(misreading.without_marks(name))
        if look_alike or below_chance or stray.all():
            raise sheet.fault(
                column,
                int((names == name).argmax()),
                f"the {role} {excerpt(name, 40)!r} is not in the other column, which has "
                f"{listed([look_alike] if look_alike else others)}. Name the classes alike in both or, "
                "if this is a class of its own, give it with --class",
            )
    sheet.notes.append(
        f"{stray.sum()} rows count as wrong because their {role} is never in the other column: "
        f"{listed(strays)}."
    )


def _spelt_alike(
    sheet: Sheet, layout: ClassifierLayout, column: str
) -> tuple["pd.Series[Any]", "pd.Series[Any]"]:
    """Return the labels and the predictions with one spelling for each class.

    Case is mere spelling, unless --class declares both a and A. Where the file suggests that they are two
    classes and --class is silent, it is refused.
    """
    labels = cells.names(sheet, layout.label)
    predictions = cells.names(sheet, column)
    case_matters = len({name.casefold() for name in layout.classes}) < len(set(layout.classes))
    if case_matters:
        return labels, predictions
    folded = cells.in_commonest_case(pd.concat([labels, predictions])).to_numpy()
    folded_labels, folded_predictions = (pd.Series(half, dtype=object) for half in np.split(folded, 2))
    if not layout.classes:
        true_names = set(labels)
        predicted_names = set(predictions)
        pairs = pd.DataFrame({"label": labels, "prediction": predictions})
        by_case_alone = pairs[(labels != predictions) & (folded_labels == folded_predictions)]
        for row, label, prediction in by_case_alone.drop_duplicates().itertuples():
            if prediction in true_names and (label in predicted_names or len(label) == 1):
                raise sheet.fault(
                    column,
                    int(row),
                    f"is {excerpt(prediction, 40)!r} right for the label {excerpt(label, 40)!r}? Name one of "
                    "them with --class if case is mere spelling, or both if they are two classes",
                )
    return folded_labels, folded_predictions


@contextmanager
def _naming_the_row(sheet: Sheet, column: str, labels: "pd.Series[Any]") -> Iterator[None]:
    """Raise an `UnclearClassesError` again, with the first row that has its label."""
    try:
        yield
    except UnclearClassesError as error:
        row = None if error.label is None else int((labels == error.label).argmax())
        raise sheet.fault(column, row, str(error)) from None


def _commonest_first(names: "pd.Series[Any]") -> list[str]:
    return [str(name) for name in names.value_counts().index]


def _numbered(names: "pd.Series[Any]", classes: list[str]) -> Integers:
    """Return each name's place among the classes."""
    return pd.Index(classes, dtype=object).get_indexer(pd.Index(names)).astype(np.int64)
