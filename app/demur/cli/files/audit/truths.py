"""Makes an audited item's label from the rows of a file that are about it, for `labelling.py`.

A label is a verdict (`correct`) or the truth itself (`label`). What a cell means depends on the request that
the item came in, which its stored layout describes: a class, several classes, a number or boxes.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from demur.cli.files.audit.classes import ClassMatcher
from demur.cli.files.audit.rows import LabelFile, LabelRow
from demur.cli.files.results.cells import canonical, infer_decimal_commas, numbers
from demur.cli.files.results.sheets import Sheet
from demur.deciding.audit.records import Label, Record
from demur.scoring.kept import Layout
from demur.scoring.kinds.table import KINDS


class TruthReader:
    """Reads a file's rows about the items of one layout."""

    def __init__(self, file: LabelFile, layout: Layout, rows: Sequence[LabelRow]) -> None:
        self._file = file
        self._layout = layout
        # Such as ("image", "objects"), or None where an audited item has no parts to judge one by one.
        self._whole_and_parts = KINDS[layout.kind].bundles_of_items
        self._has_truths = any(row.label is not None for row in rows)
        self._classes: ClassMatcher | None = None
        self._numbers: Mapping[int, float] = {}
        if "probs" in layout.shapes:  # a classifier
            # Without a 0 among them, column numbers might count from 1.
            counts_from_zero = any(canonical(row.label) == "0" for row in rows)
            self._classes = ClassMatcher.of(layout, counts_from_zero)
        elif "mean" in layout.shapes:  # a regressor
            self._numbers = _numbers_by_line(file, rows)

    def labels_of(self, record: Record, rows: Sequence[LabelRow]) -> list[tuple[LabelRow, Label]]:
        """Give the labels that these rows make, each with the row to name if it is refused."""
        predictions = record.content().bundle.predictions
        if self._whole_and_parts is not None and self._file.is_a_table:
            return [(rows[0], self._label_of_parts(rows, len(predictions)))]
        filled = [row for row in rows if not row.is_blank]
        if self._classes is not None:
            return [(row, self._class_label(row, record, predictions[0])) for row in filled]
        labels = [(row, self._other_label(row)) for row in filled]
        return [(row, label) for row, label in labels if label.value is not None]

    def _label_of_parts(self, rows: Sequence[LabelRow], size: int) -> Label:
        """Gather the verdicts on an image's objects, or on a response's claims."""
        assert self._whole_and_parts is not None
        whole, parts = self._whole_and_parts
        numbered = [str(number) for number in range(1, size + 1)] or ["0"]  # an empty one has a row too
        verdicts: dict[str, Any] = {}
        for row in rows:
            item = row.item
            if not item and len(numbered) == 1:
                item = numbered[0]
            if row.label is not None:
                problem = f"in a table, {parts} take only correct. A label for the {whole} needs JSON Lines"
            elif item is None or item not in numbered:
                problem = f"item must be the number of one of this {whole}'s {size} {parts}"
            elif row.correct is None:
                problem = f"correct is empty. Label all the {parts} of this {whole}, or none"
            elif verdicts.setdefault(item, row.correct) != row.correct:
                problem = f"an earlier row says the opposite of item {item}"
            else:
                continue
            raise self._file.fault(row.line, problem)
        missing = [item for item in numbered if item not in verdicts]
        if missing:
            raise self._file.fault(rows[0].line, f"this {whole} has no row for its item {missing[0]}")
        return Label("correct", [verdicts[item] for item in numbered[:size]])

    def _class_label(self, row: LabelRow, record: Record, predicted: Any) -> Label:
        """Make a classifier's label of one row. Refuse a verdict that its true class contradicts."""
        earlier = record.given_label()
        if row.label is None:
            # If other rows give true classes, a yes is stored as one too: the predicted class. An item that
            # has a label already keeps that sort of label, since a stored label cannot be changed.
            takes_truth = self._has_truths
            if earlier is not None:
                takes_truth = earlier.field == "label"
            if row.correct is True and takes_truth and predicted is not None:
                return Label("label", self._as_sent(predicted))
            return Label("correct", row.correct)

        is_multi_label = bool(self._layout.shapes["predicted"])
        if is_multi_label:
            truth = self._label_set(row)
            is_right = predicted is not None and set(truth) == set(predicted)
        else:
            truth = self._one_class(row.label, row)
            is_right = truth == predicted
        if row.correct not in (None, is_right):
            said, relation = ("no", "is") if is_right else ("yes", "is not")
            raise self._file.fault(row.line, f"correct says {said}, but the label {relation} the prediction")
        if earlier == Label("correct", is_right):
            return earlier
        return Label("label", self._as_sent(truth))

    def _one_class(self, given: Any, row: LabelRow) -> Any:
        assert self._classes is not None
        matched = self._classes.find(given)
        if matched is None:
            raise self._file.fault(row.line, f"the label {self._classes.about_unknown(given)}")
        return matched

    def _label_set(self, row: LabelRow) -> list[Any]:
        """Read a multi-label item's classes, from `cat; dog`, a list of them, or a flag for each."""
        assert self._classes is not None
        given = _list_or_text(row.label)
        names = self._classes.names
        if not isinstance(given, list):
            if self._classes.find(given) is not None:  # a class's own name may hold a comma
                given = [given]
            else:
                given = [part for part in re.split(r"[;,|]", str(given)) if part.strip()]
        elif len(given) == len(names) and all(each in (0, 1) for each in given):
            could_be_names = len(set(given)) == len(given) and all(
                type(each) is int and each in names for each in given
            )
            if could_be_names:
                raise self._file.fault(
                    row.line,
                    f"the label {given} could be classes or flags; write classes as text such as "
                    '"0; 1", and flags as true and false',
                )
            if not self._layout.order_is_guessed:
                return [name for name, flag in zip(names, given, strict=True) if flag]
        return list(dict.fromkeys(self._one_class(each, row) for each in given))

    def _as_sent(self, truth: Any) -> Any:
        """Turn a list of classes into a flag for each class, if the classes' order is known.

        The engine could mistake a list of class numbers, such as [0, 1], for flags.
        """
        assert self._classes is not None
        if isinstance(truth, list) and not self._layout.order_is_guessed:
            return [name in truth for name in self._classes.names]
        return truth

    def _other_label(self, row: LabelRow) -> Label:
        """Make the label of an item that is no classifier's.

        Where a row has both a verdict and a truth, the truth is taken only if a guarantee may need it: a
        regressor's value, or boxes.
        """
        label = row.label
        if row.line in self._numbers:
            label = None if math.isnan(self._numbers[row.line]) else self._numbers[row.line]
        elif self._file.is_a_table:
            label = _list_or_text(label)
        truth_is_needed = "mean" in self._layout.shapes or "boxes" in self._layout.shapes
        if label is not None and (row.correct is None or truth_is_needed):
            return Label("label", label)
        return Label("correct", row.correct)


def _list_or_text(cell: Any) -> Any:
    """Return a cell that holds a JSON list as that list, and any other as it is."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _numbers_by_line(file: LabelFile, rows: Sequence[LabelRow]) -> dict[int, float]:
    """Return the number in each label that is text, by its line.

    They are read together, since one of them may show whether a comma is a decimal mark.
    """
    texts = {row.line: row.label for row in rows if isinstance(_list_or_text(row.label), str)}
    cells = pd.Series(list(texts.values()), dtype="str").str.strip()
    sheet = Sheet(file.path, {"label": cells}, list(texts), file.row_word)
    values = numbers(sheet, "label", infer_decimal_commas(sheet, ["label"]))
    assert values is not None
    return dict(zip(texts, values.tolist(), strict=True))
