"""A classifier's predictions as the data of a /calibrate body, and the /score body that goes with it."""

from functools import partial
from typing import Any

from demur.analysis.evaluation.outcomes import TopLabels
from demur.errors import FileError
from demur.files.results import misreading
from demur.files.results.classes import names_class
from demur.files.results.contents import Contents, groupings_of
from demur.files.results.layout import Layout
from demur.files.results.predictions import Predictions


def contents_of(predictions: Predictions, layout: Layout) -> Contents:
    outputs, truth, columns = predictions.outputs, predictions.truth, predictions.columns
    contents = partial(Contents, notes=predictions.remarks, size=f"{len(truth)} rows")

    def on_values(values: Any, to_send: str, meaning: str) -> Contents:
        inputs = {"values": values.tolist(), **groupings_of(columns)}
        return contents(inputs, {"correct": predictions.correct.tolist()}, to_send=to_send, meaning=meaning)

    if "uncertainty" in columns:
        if gaps := columns["uncertainty"].isna().sum():
            raise FileError(f"{gaps} rows have no value in the --uncertainty column. Fill them in.")
        meaning = f"u as in the column {layout.optional['uncertainty']!r}"
        return on_values(columns["uncertainty"], '"values": [u, ...]', meaning)
    if isinstance(outputs, TopLabels):
        return on_values(
            1 - outputs.confidence,
            '"values": [1 - confidence, ...]',
            "confidence from 0 to 1. Send 1 minus it, never the confidence itself: higher must be less sure",
        )
    names = predictions.class_names
    requested = names or list(range(len(predictions.classes)))
    field, given = ("probs", outputs) if predictions.logits is None else ("logits", predictions.logits)
    inputs = {field: given, "classes": names, **groupings_of(columns)}
    to_send, meaning = f'"{field}": [[...], ...]', f"{field} in the order {', '.join(predictions.classes)}"
    if predictions.logits is not None and predictions.is_one_probability:
        inputs |= {"logits": given[:, 0], "activation": "sigmoid"}
        to_send, meaning = '"logits": [z, ...]', f"z the logit of {predictions.classes[1]}"
    elif layout.is_sigmoid:
        inputs |= {"probs": outputs[:, 1].clip(max=1), "activation": "sigmoid"}
        to_send, meaning = '"probs": [p, ...]', f"p the probability of {predictions.classes[1]}"
    return contents(
        inputs,
        {"labels": [requested[column] for column in truth.tolist()]},
        to_send=to_send,
        meaning=meaning,
        classes=dict(zip(predictions.classes, requested, strict=True)),
    )


def require_not_of_other_class(predictions: Predictions, layout: Layout) -> None:
    """Under recall, --positive might be meant only as the class to find, and not as the column's."""
    (other, positive), column = predictions.classes, layout.probs[0]
    is_named_so = names_class(column, other) and not names_class(column, positive)
    if is_named_so or misreading.far_below_chance(predictions.correct, 2):
        raise FileError(
            f"{column!r} seems to be the probability of {other!r}. For recall, one --prob must be that of "
            f"--positive, {positive!r}; or give --prob for both classes."
        )
