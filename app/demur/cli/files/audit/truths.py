"""Making an item's label of the rows that are about it. Its record says what their cells mean."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from demur.cli.files.audit.classes import Classes
from demur.cli.files.audit.rows import LabelFile, Row
from demur.cli.files.results.cells import canonical, infer_decimal_commas, numbers
from demur.cli.files.results.sheets import Sheet
from demur.deciding.audit.records import Label, Record
from demur.scoring.kept import Layout
from demur.scoring.kinds.table import KINDS


class TruthReader:
    """Reads a file's rows about the items of one layout."""

    def __init__(self, file: LabelFile, layout: Layout, rows: Sequence[Row]) -> None:
        self._file, self._layout = file, layout
        self._bundles = KINDS[layout.kind].bundles_of_items
        self._has_truths = any(row.label is not None for row in rows)
        self._classes: Classes | None = None
        self._numbers: Mapping[int, float] = {}
        if "probs" in layout.shapes:
            # Without a 0 among them, column numbers might count from 1.
            self._classes = Classes.of(layout, any(canonical(row.label) == "0" for row in rows))
        elif "mean" in layout.shapes:
            self._numbers = _numbers_by_line(file, rows)

    def labels_of(self, record: Record, rows: Sequence[Row]) -> list[tuple[Row, Label]]:
        """Give the labels that these rows make, each with the row to name if it is refused."""
        predictions = record.content().bundle.predictions
        if self._bundles is not None and self._file.is_a_table:
            return [(rows[0], self._of_parts(rows, len(predictions)))]
        filled = [row for row in rows if not row.is_blank]
        if self._classes is not None:
            return [(row, self._of_classes(row, record, predictions[0])) for row in filled]
        labels = [(row, self._of_other(row)) for row in filled]
        return [(row, label) for row, label in labels if label.value is not None]

    def _of_parts(self, rows: Sequence[Row], size: int) -> Label:
        """Gather the verdicts on an image's objects, or on a response's claims."""
        assert self._bundles is not None
        whole, parts = self._bundles
        numbered = [str(number) for number in range(1, size + 1)] or ["0"]
        verdicts: dict[str, Any] = {}
        for row in rows:
            item = row.item or (numbered[0] if size <= 1 else None)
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
        if missing := [item for item in numbered if item not in verdicts]:
            raise self._file.fault(rows[0].line, f"this {whole} has no row for its item {missing[0]}")
        return Label("correct", [verdicts[item] for item in numbered[:size]])

    def _of_classes(self, row: Row, record: Record, predicted: Any) -> Label:
        earlier = record.given_label()
        if row.label is None:
            # Where the wrong ones get their true class, a yes says the true class too.
            takes_truth = self._has_truths if earlier is None else earlier.field == "label"
            if row.correct is True and takes_truth and predicted is not None:
                return Label("label", self._as_sent(predicted))
            return Label("correct", row.correct)

        if self._layout.shapes["predicted"]:
            true = self._label_set(row)
            is_right = predicted is not None and set(true) == set(predicted)
        else:
            true = self._one_class(row.label, row)
            is_right = true == predicted
        if row.correct not in (None, is_right):
            said, relation = ("no", "is") if is_right else ("yes", "is not")
            raise self._file.fault(row.line, f"correct says {said}, but the label {relation} the prediction")
        if earlier == Label("correct", is_right):
            return earlier
        return Label("label", self._as_sent(true))

    def _one_class(self, given: Any, row: Row) -> Any:
        assert self._classes is not None
        found = self._classes.find(given)
        if found is None:
            raise self._file.fault(row.line, f"the label {self._classes.none_is(given)}")
        return found

    def _label_set(self, row: Row) -> list[Any]:
        """Read a multi-label item's classes, from `cat; dog`, a list of them, or a flag for each."""
        assert self._classes is not None
        given, names = _list_or_text(row.label), self._classes.names
        if not isinstance(given, list):
            is_one = self._classes.find(given) is not None
            given = [given] if is_one else [part for part in re.split(r"[;,|]", str(given)) if part.strip()]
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

    def _as_sent(self, true: Any) -> Any:
        """Send several classes as flags if their order is known, since class numbers can pass for those."""
        assert self._classes is not None
        if isinstance(true, list) and not self._layout.order_is_guessed:
            return [name in true for name in self._classes.names]
        return true

    def _of_other(self, row: Row) -> Label:
        """Of a verdict and a truth, take the truth only where a guarantee may need it: a value, or boxes."""
        label = row.label
        if row.line in self._numbers:
            label = None if math.isnan(self._numbers[row.line]) else self._numbers[row.line]
        elif self._file.is_a_table:
            label = _list_or_text(label)
        is_worth_more = "mean" in self._layout.shapes or "boxes" in self._layout.shapes
        if label is not None and (row.correct is None or is_worth_more):
            return Label("label", label)
        return Label("correct", row.correct)


def _list_or_text(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _numbers_by_line(file: LabelFile, rows: Sequence[Row]) -> dict[int, float]:
    """Read the true values that are written as text together, since one may show what a comma means."""
    texts = {row.line: row.label for row in rows if isinstance(_list_or_text(row.label), str)}
    cells = pd.Series(list(texts.values()), dtype="str").str.strip()
    sheet = Sheet(file.path, {"label": cells}, list(texts), file.row_word)
    values = numbers(sheet, "label", infer_decimal_commas(sheet, ["label"]))
    assert values is not None
    return dict(zip(texts, values.tolist(), strict=True))
