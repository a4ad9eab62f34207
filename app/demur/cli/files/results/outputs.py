"""The model's outputs and the true classes, from a file's probabilities or from its predicted labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.layout import Layout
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


def read_distributions(
    sheet: Sheet, layout: Layout, given: Floats, headings: list[str]
) -> tuple[Floats, Integers, list[str]]:
    """`[B, C]` probabilities, each row's true column, and the columns' classes."""
    single = len(headings) == 1
    if layout.is_sigmoid and not single:
        raise sheet.fault(layout.probs[0], None, "has several sigmoid outputs to a row; give --multi-label")
    if not single and (off := np.abs(given.sum(1) - 1) > PROBABILITY_SUM_TOLERANCE + 1e-7).any():
        row = int(off.argmax())
        problem = f"the probabilities sum to {given[row].sum():.3g}, not 1; give --prob for every class"
        problem += ", or --multi-label if a row may have several"
        raise sheet.fault(layout.probs[0], row, problem)
    labels = cells.names(sheet, layout.label, fold_case=True)
    found = _commonest_first(labels)
    with _naming_the_row(sheet, layout.label, labels):
        if layout.classes if single else (layout.positive and not layout.positive_is_sought):
            raise UnclearClassesError("--positive goes with one --prob, and --class with several")
        if single:
            classes = _either_class(sheet, layout, given[:, 0], labels)
        else:
            classes = class_of_each_column(found, headings, layout.classes)
    probs = np.column_stack([(1 - given[:, 0]).clip(0), given[:, 0]]) if single else given
    truth = _numbered(labels, classes)
    correct = probs.argmax(1) == truth
    if not (layout.positive if single else layout.classes) and misreading.far_below_chance(
        correct, len(classes)
    ):
        reading, fix = (
            (f"the probability of {classes[1]!r}", "Say whose it is with --positive")
            if single
            else (f"the probabilities of {listed(classes)}", "Give --class for each column, in order")
        )
        problem = f"read as {reading}, accuracy is {correct.mean():.1%}, which is below chance. {fix}"
        raise sheet.fault(layout.probs[0], None, problem)
    return probs, truth, classes


def _either_class(sheet: Sheet, layout: Layout, prob: Floats, labels: "pd.Series[Any]") -> list[str]:
    """[negative, positive], unless the column seems to be the probability of neither."""
    column, found = layout.probs[0], _commonest_first(labels)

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
        classes = two_classes(found, column, layout.positive)
    except UnclearClassesError:
        if layout.positive is None and len(found) == 2:
            refuse_confidence(found[0])
        raise
    if layout.positive is None:
        refuse_confidence(classes[1])
    return classes


def read_top_labels(
    sheet: Sheet, layout: Layout, column: str, given: Floats
) -> tuple[TopLabels, Integers, list[str]]:
    """The predictions in `column` with their confidence, each row's true class, and the classes."""
    if given.shape[1] > 1:
        raise FileError(
            "--prediction goes with one --prob, its confidence. "
            "With a probability for each class, leave it out."
        )
    labels, predictions = _spelt_alike(sheet, layout, column)
    true_names, predicted_names = _commonest_first(labels), _commonest_first(predictions)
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
    """A name that the other column lacks makes its rows wrong. That may be the model, or a slip."""
    stray = ~names.isin([*others, *declared])
    if not stray.any():
        return
    strays, alike = _commonest_first(names[stray]), {misreading.without_marks(name): name for name in others}
    for name in strays:
        twin = alike.get(misreading.without_marks(name))
        if twin or below_chance or stray.all():
            raise sheet.fault(
                column,
                int((names == name).argmax()),
                f"the {role} {excerpt(name, 40)!r} is not in the other column, which has "
                f"{listed([twin] if twin else others)}. Name the classes alike in both or, if this is a "
                "class of its own, give it with --class",
            )
    sheet.notes.append(
        f"{stray.sum()} rows count as wrong because their {role} is never in the other column: "
        f"{listed(strays)}."
    )


def _spelt_alike(sheet: Sheet, layout: Layout, column: str) -> tuple["pd.Series[Any]", "pd.Series[Any]"]:
    """Labels and predictions. Case is mere spelling, unless a and A may be classes of their own."""
    labels, predictions = cells.names(sheet, layout.label), cells.names(sheet, column)
    if len({name.casefold() for name in layout.classes}) < len(set(layout.classes)):
        return labels, predictions
    folded = cells.in_commonest_case(pd.concat([labels, predictions])).to_numpy()
    folded_labels, folded_predictions = (pd.Series(half, dtype=object) for half in np.split(folded, 2))
    if not layout.classes:
        true_names, predicted_names = set(labels), set(predictions)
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
    try:
        yield
    except UnclearClassesError as error:
        row = None if error.label is None else int((labels == error.label).argmax())
        raise sheet.fault(column, row, str(error)) from None


def _commonest_first(names: "pd.Series[Any]") -> list[str]:
    return [str(name) for name in names.value_counts().index]


def _numbered(names: "pd.Series[Any]", classes: list[str]) -> Integers:
    return pd.Index(classes, dtype=object).get_indexer(pd.Index(names)).astype(np.int64)
