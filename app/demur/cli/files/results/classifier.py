"""Makes a `Source` of a classifier's `Predictions`, and so decides what later requests must send.

They send the logits or probabilities, as the file has them. If the file has only a confidence, or has the
model's own uncertainty, they send that one number for each row.
"""

from functools import partial
from typing import Any, NamedTuple

from demur.cli.files.layout import ClassifierLayout
from demur.cli.files.results import misreading
from demur.cli.files.results.classes import names_class
from demur.cli.files.results.predictions import Predictions, outputs_to_send
from demur.cli.files.source import Source, groupings_of, what_to_send
from demur.engine.analysis.evaluation.outcomes import TopLabels
from demur.errors import FileError


class _WayToSend(NamedTuple):
    """One way to put the predictions in a request, with the words that tell the user of it."""

    inputs: dict[str, Any]
    data: str  # an outline of the field, such as '"probs": [p, ...]'
    meaning: str  # what the outline's letters stand for


def source_of(predictions: Predictions, layout: ClassifierLayout) -> Source:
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


def _as_values(predictions: Predictions, layout: ClassifierLayout) -> _WayToSend | None:
    """Send one number for each row, where the file has its own uncertainty or only a confidence."""
    if "uncertainty" in predictions.columns:
        meaning = f"u as in the column {layout.optional['uncertainty']!r}"
        return _WayToSend(
            {"values": predictions.columns["uncertainty"].tolist()}, '"values": [u, ...]', meaning
        )
    if isinstance(predictions.outputs, TopLabels):
        return _WayToSend(
            {"values": (1 - predictions.outputs.confidence).tolist()},
            '"values": [1 - confidence, ...]',
            "confidence from 0 to 1. Send 1 minus it, never the confidence itself: higher must be less sure",
        )
    return None


def _as_outputs(predictions: Predictions, layout: ClassifierLayout) -> _WayToSend:
    """Send the logits if the file has them, and else the probabilities."""
    probs = predictions.outputs
    logits = predictions.logits
    classes = predictions.classes
    assert not isinstance(probs, TopLabels)
    named = {"classes": predictions.class_names}
    sigmoid = named | {"activation": "sigmoid"}
    if logits is not None and predictions.is_one_probability:
        return _WayToSend(
            {"logits": logits[:, 0], **sigmoid}, '"logits": [z, ...]', f"z the logit of {classes[1]}"
        )
    if layout.is_sigmoid:
        inputs = {"probs": probs[:, 1].clip(max=1), **sigmoid}
        return _WayToSend(inputs, '"probs": [p, ...]', f"p the probability of {classes[1]}")
    field, outputs = outputs_to_send(probs, logits)
    meaning = f"{field} in the order {', '.join(classes)}"
    return _WayToSend({field: outputs, **named}, f'"{field}": [[...], ...]', meaning)


def require_every_uncertainty(predictions: Predictions) -> None:
    """Refuse gaps in the model's own uncertainty. A report can count them, but a gate cannot read them."""
    if "uncertainty" not in predictions.columns:
        return
    n_gaps = predictions.columns["uncertainty"].isna().sum()
    if n_gaps:
        raise FileError(f"{n_gaps} rows have no value in the --uncertainty column. Fill them in.")


def require_not_of_other_class(predictions: Predictions, layout: ClassifierLayout) -> None:
    """Refuse a single --prob that seems to be the probability of the class that is not --positive.

    Under recall, the user might mean --positive only as the class to find, and not as the column's class.
    """
    other, positive = predictions.classes
    column = layout.probs[0]
    is_named_so = names_class(column, other) and not names_class(column, positive)
    if is_named_so or misreading.far_below_chance(predictions.correct, 2):
        raise FileError(
            f"{column!r} seems to be the probability of {other!r}. For recall, one --prob must be that of "
            f"--positive, {positive!r}; or give --prob for both classes."
        )
