"""Rows of `{label, score}`, as a transformers classification pipeline gives them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.errors import excerpt
from demur.reading.wire.fields import as_identifier, at_path
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur_core import checks
from demur_core.arrays import Floats
from demur_core.errors import InputError

_EVERY_LABEL = "call the pipeline with top_k=None, or as many as there are labels"
_SUM_TOLERANCE = 1e-3


class PipelineRows(NamedTuple):
    scores: Floats  # [B, C] or [S, B, C]
    labels: list[str | int]  # of the columns
    is_sorted: bool = True  # and not in an order that was asked for

    @property
    def may_be_out_of_order(self) -> bool:
        """Beside the model's own columns. Labels that are the columns' numbers cannot be."""
        numbers = [*range(len(self.labels))]
        return (
            self.is_sorted
            and len(numbers) > 1
            and self.labels not in (numbers, [f"LABEL_{n}" for n in numbers])
        )

    def in_order(self, classes: Sequence[str | int]) -> "PipelineRows":
        if set(classes) != set(self.labels):
            raise InputError(
                ("classes",), f"must be the rows' labels, {excerpt(self.labels, 200)}, or be left out"
            )
        places = {label: place for place, label in enumerate(self.labels)}
        return PipelineRows(self.scores[..., [places[name] for name in classes]], list(classes), False)

    def require_label(self, positive: str | int) -> None:
        """A row's one label may just be its likeliest."""
        if self.labels != [positive]:
            raise InputError(
                ("probs",), f"must be the probability of {excerpt(repr(positive))}, the last of classes"
            )

    def require_whole_distributions(self) -> None:
        """A pipeline's softmax is exact, so what a row lacks beyond rounding belonged to other labels."""
        rounding = (
            len(self.labels) * 0.5 * 10.0**-digits
            for digits in (2, 3, 4)
            if np.array_equal(self.scores.round(digits), self.scores)
        )
        slack = min(_SUM_TOLERANCE + next(rounding, 0.0), checks.PROBABILITY_SUM_TOLERANCE + 1e-7)
        advice = f'{_EVERY_LABEL}. For a model that ends in a sigmoid, send activation: "sigmoid"'
        if len(self.labels) == 1:
            raise InputError(("probs",), f"has one label to a row; {advice}")
        checks.refuse_where(np.abs(self.scores.sum(-1) - 1) > slack, "probs", f"does not sum to 1; {advice}")


def are_pipeline_rows(value: object) -> bool:
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    return first is not value and isinstance(first, dict) and not is_encoded(first)


def read_pipeline_rows(value: list[Any]) -> PipelineRows:
    """One row, a list of rows, or a list of those for each pass. The columns are the labels, sorted."""
    first, depth = value, 0
    while isinstance(first[0], list):
        first, depth = first[0], depth + 1
    if depth > 2:
        raise InputError((), "must be a row of {label, score}, a list of rows, or such a list for each pass")
    with at_path(*[0] * depth):
        labels = sorted(_by_label(first), key=lambda label: (isinstance(label, str), label))

    def ordered(given: object, below: int) -> list[Any]:
        if below == 0:
            found = _by_label(given)
            if len(found) != len(labels) or not all(label in found for label in labels):
                raise InputError((), f"has other labels than the first row; {_EVERY_LABEL}")
            return [found[label] for label in labels]
        if not isinstance(given, list):
            raise InputError((), "must be a list of rows, like the first")
        parts = []
        for number, part in enumerate(given):
            with at_path(number):
                parts.append(ordered(part, below - 1))
        return parts

    scores = decode_tensor(ordered(value, depth))
    return PipelineRows(np.atleast_2d(scores), labels)


def _by_label(row: object) -> dict[str | int, float]:
    if not isinstance(row, list):
        raise InputError((), "must be a list of {label, score}, like the first")
    found: dict[str | int, float] = {}
    for place, entry in enumerate(row):
        if not isinstance(entry, dict) or "label" not in entry or "score" not in entry:
            raise InputError((place,), "must be a number, or {label, score} as a pipeline gives")
        label, score = entry["label"], entry["score"]
        if type(label) is not str:
            with at_path(place, "label"):
                label = as_identifier(label)
        if type(score) not in (int, float) or not 0 <= score <= 1 + _SUM_TOLERANCE:
            raise InputError((place, "score"), "must be a probability, from 0 to 1")
        if label in found:
            raise InputError((place, "label"), f"comes twice in one row; {_EVERY_LABEL}")
        found[label] = score
    return found
