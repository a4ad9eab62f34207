"""Reads rows of `{label, score}`, as a transformers classification pipeline gives them.

A pipeline orders each row by score, so the model's own order of columns is lost. The `logits` kind gets the
labels sorted instead, until `classes` gives an order.
"""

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
    """Holds a pipeline's scores as an array, with a column for each label."""

    scores: Floats  # [B, C] or [S, B, C]
    labels: list[str | int]  # of the columns
    is_sorted: bool = True  # and not in an order that was asked for

    @property
    def may_be_out_of_order(self) -> bool:
        """Whether the columns may not be in the model's order. Labels that number the columns show it."""
        numbers = [*range(len(self.labels))]
        if not self.is_sorted or len(numbers) <= 1:
            return False
        return self.labels not in (numbers, [f"LABEL_{number}" for number in numbers])

    def in_order(self, classes: Sequence[str | int]) -> "PipelineRows":
        """Return the rows with their columns in the order of `classes`, which must be their labels."""
        if set(classes) != set(self.labels):
            raise InputError(
                ("classes",), f"must be the rows' labels, {excerpt(self.labels, 200)}, or be left out"
            )
        places = {label: place for place, label in enumerate(self.labels)}
        return PipelineRows(self.scores[..., [places[name] for name in classes]], list(classes), False)

    def require_label(self, positive: str | int) -> None:
        """Refuse rows of one label unless that is the positive class, since it may just be the likeliest."""
        if self.labels != [positive]:
            raise InputError(
                ("probs",), f"must be the probability of {excerpt(repr(positive))}, the last of classes"
            )

    def require_whole_distributions(self) -> None:
        """Refuse rows that leave labels out.

        A pipeline's softmax is exact, so what a row lacks beyond rounding belonged to other labels.
        """
        advice = f'{_EVERY_LABEL}. For a model that ends in a sigmoid, send activation: "sigmoid"'
        if len(self.labels) == 1:
            raise InputError(("probs",), f"has one label to a row; {advice}")
        slack = min(_SUM_TOLERANCE + self._most_lost_by_rounding(), checks.PROBABILITY_SUM_TOLERANCE + 1e-7)
        checks.refuse_where(np.abs(self.scores.sum(-1) - 1) > slack, "probs", f"does not sum to 1; {advice}")

    def _most_lost_by_rounding(self) -> float:
        """Return how far a row's sum may have moved, if the scores were rounded to a few decimals."""
        for digits in (2, 3, 4):
            if np.array_equal(self.scores.round(digits), self.scores):
                return len(self.labels) * 0.5 * 10.0**-digits
        return 0.0


def are_pipeline_rows(value: object) -> bool:
    """Say whether a value is lists, however nested, of records that are not tensors."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    return first is not value and isinstance(first, dict) and not is_encoded(first)


def read_pipeline_rows(value: list[Any]) -> PipelineRows:
    """Read one row, a list of rows, or such a list for each pass. The columns are the labels, sorted."""
    first_row = value
    depth = 0
    while isinstance(first_row[0], list):
        first_row = first_row[0]
        depth += 1
    if depth > 2:
        raise InputError((), "must be a row of {label, score}, a list of rows, or such a list for each pass")
    path_of_first_row = [0] * depth
    with at_path(*path_of_first_row):
        labels = sorted(_by_label(first_row), key=lambda label: (isinstance(label, str), label))
    scores = decode_tensor(_scores_in_order(value, depth, labels))
    return PipelineRows(np.atleast_2d(scores), labels)


def _scores_in_order(value: object, depth: int, labels: Sequence[str | int]) -> list[Any]:
    """Replace each row, which lies `depth` lists down, by its scores in the order of `labels`."""
    if depth == 0:
        score_of = _by_label(value)
        if len(score_of) != len(labels) or not all(label in score_of for label in labels):
            raise InputError((), f"has other labels than the first row; {_EVERY_LABEL}")
        return [score_of[label] for label in labels]
    if not isinstance(value, list):
        raise InputError((), "must be a list of rows, like the first")
    parts = []
    for number, part in enumerate(value):
        with at_path(number):
            parts.append(_scores_in_order(part, depth - 1, labels))
    return parts


def _by_label(row: object) -> dict[str | int, float]:
    """Check one row, and return its scores by their labels."""
    if not isinstance(row, list):
        raise InputError((), "must be a list of {label, score}, like the first")
    score_of: dict[str | int, float] = {}
    for place, entry in enumerate(row):
        if not isinstance(entry, dict) or "label" not in entry or "score" not in entry:
            raise InputError((place,), "must be a number, or {label, score} as a pipeline gives")
        label = entry["label"]
        score = entry["score"]
        if type(label) is not str:
            with at_path(place, "label"):
                label = as_identifier(label)
        if type(score) not in (int, float) or not 0 <= score <= 1 + _SUM_TOLERANCE:
            raise InputError((place, "score"), "must be a probability, from 0 to 1")
        if label in score_of:
            raise InputError((place, "label"), f"comes twice in one row; {_EVERY_LABEL}")
        score_of[label] = score
    return score_of
