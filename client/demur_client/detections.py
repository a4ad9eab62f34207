"""Turning what a detector returned into the images that Demur takes, each `{"passes": [frame, ...]}`.

A *pass* is one run of the detector, and a *frame* is what one pass found in one image: a list of *records*,
one for each box, or columns. Only the nesting is read here. The server judges what a detection holds.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from numbers import Number
from typing import Any

from demur_client.encoding import as_floats
from demur_client.errors import EncodingError
from demur_client.pass_order import (
    NAME_THE_PASSES,
    Frame,
    refuse_images_as_passes,
    refuse_passes_as_images,
    refuse_repeated_picture,
    refuse_transposed,
)
from demur_client.results import Json

_BULKY = re.compile(r"mask|keypoint|segmentation")  # in the names of fields that are not sent
_FORMS = (
    'Send a list of {"box": [x1, y1, x2, y2], "label", "score"}, or columns {"boxes", "labels", "scores"}'
)


def detection_images(passes: Iterable[Any]) -> list[Json]:
    """Return a detector's outputs as a `{"passes": [...]}` for each image, as `calibrate` and `score` take.

    `Client.score_detections` calls this itself. Masks and keypoints are left behind.

    Args:
        passes: `passes[s][i]` is what call s of the model found in image i, as `mc_dropout` returns them.
            That is a list of `{box, label, score}`, a map from any id to one, or columns
            `{boxes, labels, scores}`. The records may be COCO's, ultralytics' or those of transformers'
            pipeline. For a single image, `passes[s]` may be its list. Images `{"passes": ...}` stay images.
            One call's list of ultralytics `Results`, or of transformers' post-processed detections, is a
            single pass over a batch.

    Raises:
        EncodingError: The outputs have any other form, or their boxes show that passes and images are
            mixed up.
    """
    if _is_one_image(passes):
        entries: list[Any] = [passes]
    else:
        entries = [_as_plain(entry) for entry in _entries(passes)]

    if all(_has(entry, "passes") for entry in entries):
        return [{**image, "passes": list(map(_frame, _entries(image["passes"])))} for image in entries]
    if all(map(_is_record, entries)):  # one pass over one image
        return [{"passes": [_frame(entries)]}]
    if all(map(_is_one_image, entries)):
        return _images_of_one_pass(entries)
    return _images_of_passes(list(map(_entries, entries)))


def _images_of_one_pass(outputs: list[Any]) -> list[Json]:
    """Return the images of a single call of the detector, which gave one output for each."""
    frames = list(map(_frame, outputs))
    if all(map(_is_results, outputs)):
        refuse_repeated_picture([getattr(output, "orig_img", None) for output in outputs])
    else:
        refuse_passes_as_images(frames)
    return [{"passes": [frame]} for frame in frames]


def _images_of_passes(passes: list[list[Any]]) -> list[Json]:
    """Return the images of several calls, each of which gave one image's records or an output per image."""
    if all(map(_is_record, chain.from_iterable(passes))):
        frames = list(map(_frame, passes))
        refuse_images_as_passes(frames)
        return [{"passes": frames}]

    by_pass = [list(map(_frame, outputs)) for outputs in passes]
    if len(set(map(len, by_pass))) > 1:
        raise EncodingError(f"Each pass must have one output for each of the same images. {NAME_THE_PASSES}")
    refuse_transposed(by_pass)
    return [{"passes": list(of_image)} for of_image in zip(*by_pass, strict=True)]


def _as_plain(value: Any) -> Any:
    """Return a pydantic model as a dict, and anything else as it is."""
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else value


def _has(value: Any, key: str) -> bool:
    fields = _as_plain(value)
    return isinstance(fields, Mapping) and key in fields


def _is_record(value: Any) -> bool:
    return _has(value, "box") or _has(value, "bbox")


def _is_results(value: Any) -> bool:
    """Say whether a value is a `Results` of ultralytics, which the client does not import."""
    return hasattr(value, "boxes") and hasattr(value, "names")


def _is_one_image(value: Any) -> bool:
    """Say whether a value is plainly the output for one image: a `Results`, or columns."""
    return _is_results(value) or _has(value, "boxes")


def _entries(value: Any) -> list[Any]:
    """Return the entries of a list of passes, images or records. Refuse a value that is no such list."""
    if _is_one_image(value) or _has(value, "passes") or _is_record(value):
        raise EncodingError(
            f"One image's boxes stand where a list of passes, or of images, belongs. {NAME_THE_PASSES}"
        )
    if isinstance(value, Mapping) and value:
        raise _unknown_form(value)
    if isinstance(value, str | bytes) or hasattr(value, "columns"):  # a table would give its headings
        raise _unknown_form(value)
    try:
        return list(value)
    except TypeError:
        raise _unknown_form(value) from None


def _frame(output: Any) -> Frame:
    """Return what one pass found in one image, as columns or as a list of records."""
    if _is_results(output):
        return _records_of_results(output)
    output = _as_plain(output)
    if isinstance(output, Mapping):
        if "boxes" in output:
            return _columns(output)
        if not all(map(_is_record, output.values())):
            raise _unknown_form(output)
        output = output.values()
    records = [_as_plain(entry) for entry in _entries(output)]
    for record in records:
        if not _is_record(record):
            raise _unknown_form(record if isinstance(record, Mapping) else output)
    return [_without_bulk(record) for record in records]


def _records_of_results(results: Any) -> Frame:
    """Return the records that ultralytics' `Results.summary()` would, without the rounding and the masks."""
    boxes = results.boxes
    if boxes is None:
        raise EncodingError("These Results hold no upright boxes; classes and oriented boxes are not read.")
    corners = as_floats(boxes.xyxy).tolist()
    scores = as_floats(boxes.conf).tolist()
    classes = as_floats(boxes.cls).tolist()
    return [
        {
            "box": dict(zip(("x1", "y1", "x2", "y2"), box, strict=True)),
            "name": results.names[int(number)],
            "confidence": score,
        }
        for box, score, number in zip(corners, scores, classes, strict=True)
    ]


def _columns(output: Mapping[Any, Any]) -> Json:
    """Return the columns to send, with `text_labels` as the labels if there are no others."""
    columns = _without_bulk(output)
    text_labels = columns.pop("text_labels", None)  # of transformers' detectors that take a prompt
    if text_labels is None:
        return columns
    if len(columns.get("boxes", ())) == 0:
        return columns | {"labels": []}  # decoding no phrase at all may give one empty phrase
    return {"labels": text_labels} | columns


def _without_bulk(fields: Mapping[Any, Any]) -> Json:
    """Return the fields worth sending: no masks or keypoints, and no objects that are not data."""
    return {
        name: value
        for name, value in fields.items()
        if isinstance(name, str) and not _BULKY.search(name) and _is_data(value)
    }


def _is_data(value: object) -> bool:
    return isinstance(value, Number | Sequence | Mapping) or hasattr(value, "__array__")


def _unknown_form(value: Any) -> EncodingError:
    """Return the error for a value that is not read as detections, with advice that fits its form."""
    if isinstance(value, Mapping):
        keys = ", ".join(map(str, value))[:100]
        advice = _FORMS
        if "pred_boxes" in value and "logits" in value:  # the raw output of a detector of transformers
            advice = "Pass it through the processor's post_process_object_detection first"
        return EncodingError(f"An output with the keys {keys} is not read as detections. {advice}.")
    if hasattr(value, "shape") or (isinstance(value, list | tuple) and value):
        # Detectors disagree on whether the score, the label or the box comes first.
        return EncodingError(
            f"Bare rows do not say which number is the score or the label. {_FORMS}, such as "
            '{"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]}, for each image of each pass.'
        )
    return EncodingError(f"A {type(value).__name__} is not read as detections. {_FORMS}.")
