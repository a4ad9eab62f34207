"""A classifier's predictions as a source: by their probabilities, or by one number for each row."""

from functools import partial
from typing import Any, NamedTuple

from demur.cli.files.layout import Layout
from demur.cli.files.results import misreading
from demur.cli.files.results.classes import names_class
from demur.cli.files.results.predictions import Predictions
from demur.cli.files.source import Source, groupings_of, what_to_send
from demur.engine.analysis.evaluation.outcomes import TopLabels
from demur.errors import FileError


class _Request(NamedTuple):
    """One way to send the predictions."""

    inputs: dict[str, Any]
    data: str  # as the advice on what to send shows it
    meaning: str


def source_of(predictions: Predictions, layout: Layout) -> Source:
    """Make the source. A gate on it reads the model's own uncertainty, if the file has that."""
    requested = predictions.class_names or list(range(len(predictions.classes)))
    request = _as_values(predictions, layout)
    if request is None:
        request = _as_outputs(predictions, layout)
        truth = {"labels": [requested[column] for column in predictions.truth.tolist()]}
    else:
        truth = {"correct": predictions.correct.tolist()}
    return Source(
        kind="classes",
        inputs=request.inputs | groupings_of(predictions.columns),
        truth=truth,
        places=predictions.places,
        size=f"{len(predictions.truth)} rows",
        notes=predictions.remarks,
        how_to_call=partial(what_to_send, request.data, f"with {request.meaning}"),
        sampling=predictions.sampling,
        classes=dict(zip(predictions.classes, requested, strict=True)),
        headings=layout.probs if len(layout.probs) > 1 else (),
        details=predictions,
    )


def _as_values(predictions: Predictions, layout: Layout) -> _Request | None:
    """Send one number for each row, where the file has its own uncertainty or only a confidence."""
    if "uncertainty" in predictions.columns:
        meaning = f"u as in the column {layout.optional['uncertainty']!r}"
        return _Request(
            {"values": predictions.columns["uncertainty"].tolist()}, '"values": [u, ...]', meaning
        )
    if isinstance(predictions.outputs, TopLabels):
        return _Request(
            {"values": (1 - predictions.outputs.confidence).tolist()},
            '"values": [1 - confidence, ...]',
            "confidence from 0 to 1. Send 1 minus it, never the confidence itself: higher must be less sure",
        )
    return None


def _as_outputs(predictions: Predictions, layout: Layout) -> _Request:
    """Send the logits if the file has them, and else the probabilities."""
    probs, logits, classes = predictions.outputs, predictions.logits, predictions.classes
    assert not isinstance(probs, TopLabels)
    named = {"classes": predictions.class_names}
    sigmoid = named | {"activation": "sigmoid"}
    if logits is not None and predictions.is_one_probability:
        return _Request(
            {"logits": logits[:, 0], **sigmoid}, '"logits": [z, ...]', f"z the logit of {classes[1]}"
        )
    if layout.is_sigmoid:
        inputs = {"probs": probs[:, 1].clip(max=1), **sigmoid}
        return _Request(inputs, '"probs": [p, ...]', f"p the probability of {classes[1]}")
    field, given = ("probs", probs) if logits is None else ("logits", logits)
    meaning = f"{field} in the order {', '.join(classes)}"
    return _Request({field: given, **named}, f'"{field}": [[...], ...]', meaning)


def require_every_uncertainty(predictions: Predictions) -> None:
    """Refuse gaps in the model's own uncertainty. A report can count them, but a gate cannot read them."""
    if "uncertainty" in predictions.columns and (gaps := predictions.columns["uncertainty"].isna().sum()):
        raise FileError(f"{gaps} rows have no value in the --uncertainty column. Fill them in.")


def require_not_of_other_class(predictions: Predictions, layout: Layout) -> None:
    """Under recall, --positive might be meant only as the class to find, and not as the column's."""
    (other, positive), column = predictions.classes, layout.probs[0]
    is_named_so = names_class(column, other) and not names_class(column, positive)
    if is_named_so or misreading.far_below_chance(predictions.correct, 2):
        raise FileError(
            f"{column!r} seems to be the probability of {other!r}. For recall, one --prob must be that of "
            f"--positive, {positive!r}; or give --prob for both classes."
        )
