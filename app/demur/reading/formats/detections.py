"""Reads a pass, which is one run of a detector on one image, in each of the forms that detectors write.

An image's true boxes take the same forms, but have no scores. Records are first turned into columns, so that
every form gets the same checks.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from demur.reading.wire.fields import as_identifier, at_path
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur_core import checks
from demur_core.arrays import Flags, Floats
from demur_core.errors import InputError, TooLargeError

MAX_BOXES_IN_PASS = 2000
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
Label = str | int

_VECTOR_NAMES = ("probs", "logits", "logit")
_CORNER_NAMES = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"))


class _RecordKeys(NamedTuple):
    """The key under which a record holds each column's value."""

    boxes: str
    labels: str
    scores: str


_DEMUR = _RecordKeys("box", "label", "score")
_COCO = _RecordKeys("bbox", "category_id", "score")
# Ultralytics numbers its classes otherwise than the data sets do, so the name is the safer label.
_RECORD_FORMS = (
    _DEMUR,
    _COCO,
    _RecordKeys("box", "name", "confidence"),
    _RecordKeys("box", "class", "confidence"),
)


class Pass(NamedTuple):
    """Holds the detections of one pass, or an image's true boxes, as columns."""

    boxes: Floats  # as they were sent
    labels: list[Label]
    scores: Floats
    probs: Floats | None  # a row of NaN where a detection has no vector
    keys: Sequence[Any] | None  # of its records, for naming a fault; None for columns
    crowds: Flags | None = None  # of true boxes
    own_format: BoxFormat | None = None  # where the records say it, so that box_format does not apply
    image_id: Label | None = None  # where COCO's records give it

    def unchecked_corners(self, box_format: BoxFormat) -> Floats:
        """Give the boxes as x1, y1, x2, y2, whatever their width and height."""
        box_format = self.own_format or box_format
        if box_format == "xyxy":
            return self.boxes
        place = self.boxes[:, :2]  # a corner, or the centre
        size = self.boxes[:, 2:]
        if box_format == "xywh":
            return np.concatenate([place, place + size], axis=1)
        return np.concatenate([place - size / 2, place + size / 2], axis=1)

    def corners(self, box_format: BoxFormat) -> Floats:
        """Give the boxes as x1, y1, x2, y2. Refuse one that is inside out."""
        corners = self.unchecked_corners(box_format)
        is_negative = corners[:, 2:] < corners[:, :2]
        if not is_negative.any():
            return corners
        row = int(is_negative.any(1).argmax())
        path: tuple[str | int, ...] = ("boxes", row)
        if self.keys is not None:
            field = _COCO.boxes if self.own_format == "xywh" else _DEMUR.boxes
            path = (self.keys[row], field)
        problem = f"has a negative width or height as {self.own_format or box_format}"
        if self.own_format is None:
            problem += "; check box_format"
        raise InputError(path, problem)


_EMPTY = Pass(np.empty((0, 4)), [], np.empty(0), None, (), np.empty(0, np.bool_))


def read_pass(value: object, scored: bool = True) -> Pass:
    """Read a list of detections, a map from any id to a detection, or columns. True boxes are not `scored`.

    A detection is Demur's record, COCO's, ultralytics' or that of transformers' pipeline.
    """
    if value in ([], {}):
        return _EMPTY
    if isinstance(value, list):
        return _read_records(range(len(value)), value, scored)
    if not isinstance(value, dict):
        raise InputError((), "must be a list of {box, label, score}, or columns {boxes, labels, scores}")
    if "boxes" in value:
        return _read_columns(value, scored, None)
    return _read_records(list(value), list(value.values()), scored)


def _read_records(keys: Sequence[Any], records: list[Any], scored: bool) -> Pass:
    """Read records that are all in the form of the first. `keys` are their places or ids, for errors."""
    form = _form_of(records[0])
    fields = form if scored else (form.boxes, form.labels)
    needed = set(fields)
    for key, record in zip(keys, records, strict=True):
        if not isinstance(record, dict) or not record.keys() >= needed:
            lacking = [field for field in fields if not isinstance(record, dict) or field not in record]
            raise InputError((key,), f"must be a detection, and lacks {', '.join(lacking)}")

    columns = {
        column: [record[field] for record in records]
        for column, field in zip(form._fields, fields, strict=False)
    }
    if not scored:
        columns["iscrowd"] = [record.get("iscrowd") or 0 for record in records]

    own_format: BoxFormat | None = None
    image_id = None
    if form is _COCO:
        own_format = "xywh"
        image_id = _only_image_id(keys, records)
    with _naming_records(keys, form):
        first_box = columns["boxes"][0]
        if form is not _COCO and isinstance(first_box, dict) and not is_encoded(first_box):
            own_format = "xyxy"
            columns["boxes"] = _named_corners(columns["boxes"])
        detections = _read_columns(columns, scored, keys)
    probs = _vectors_of_records(keys, records, form) if scored else None
    return detections._replace(probs=probs, own_format=own_format, image_id=image_id)


def _vectors_of_records(
    keys: Sequence[Any], records: list[dict[str, Any]], form: _RecordKeys
) -> Floats | None:
    """Read the class vectors, which each record may give under any of their names, or leave out."""
    rows_by_name: dict[str, list[int]] = {}
    for row, name in enumerate(map(_vector_name, records)):
        if name is not None:
            rows_by_name.setdefault(name, []).append(row)
    probs = None
    for name, rows in sorted(rows_by_name.items()):
        with _naming_records([keys[row] for row in rows], form):
            vectors = _read_vectors([records[row][name] for row in rows], name, len(rows))
        if len(rows) == len(records):
            return vectors
        if probs is None:
            probs = np.full((len(records), vectors.shape[1]), np.nan)
        if probs.shape[1] != vectors.shape[1]:
            raise InputError((keys[rows[0]], name), f"must have {probs.shape[1]} classes, like the others")
        probs[rows] = vectors
    return probs


def _vector_name(record: Mapping[str, Any]) -> str | None:
    """Return the key under which a record holds its class vector, or None if it has none."""
    for name in _VECTOR_NAMES:
        if record.get(name) is not None:
            return name
    return None


def _form_of(record: object) -> _RecordKeys:
    """Tell a record's form by its keys.

    Other detectors' `bbox` is often corners, so it is COCO's only beside a `category_id`.
    """
    if not isinstance(record, dict):
        return _DEMUR
    return next((form for form in _RECORD_FORMS if form.boxes in record and form.labels in record), _DEMUR)


def _named_corners(boxes: list[Any]) -> list[list[Any]]:
    """Turn boxes such as `{x1, y1, x2, y2}` into lists of their four numbers."""
    corners = []
    for row, box in enumerate(boxes):
        # An oriented box has x1 to y2 as well, and four more.
        namings = [naming for naming in _CORNER_NAMES if isinstance(box, dict) and box.keys() == set(naming)]
        if not namings:
            raise InputError(
                ("boxes", row),
                "must be an upright box: x1, y1, x2, y2 or xmin, ymin, xmax, ymax; or make every box a list",
            )
        corners.append([box[name] for name in namings[0]])
    return corners


def _only_image_id(keys: Sequence[Any], records: list[dict[str, Any]]) -> Label | None:
    """Return the `image_id` that all the records share, if they have one.

    A COCO results file is one list for all images, and must not pass for one image's.
    """
    first = records[0].get("image_id")
    for key, record in zip(keys, records, strict=True):
        if record.get("image_id") != first:
            raise InputError((key, "image_id"), "is not the first record's; give each image its own list")
    return first if isinstance(first, str | int) else None


@contextmanager
def _naming_records(keys: Sequence[Any], form: _RecordKeys) -> Iterator[None]:
    """Rewrite the path of a fault in a column, such as `scores/2`, as one in its record, `2/score`."""
    try:
        yield
    except InputError as error:
        column, *within = error.path
        row = 0  # a fault in a whole column is put down to the first record
        if within and isinstance(within[0], int):
            row = within[0]
        field = form._asdict().get(str(column), column)
        raise type(error)((keys[row], field, *within[1:]), error.problem) from None


def _read_columns(columns: Mapping[str, Any], scored: bool, keys: Sequence[Any] | None) -> Pass:
    """Read and check `{boxes, labels, scores}`, with any class vectors or crowd flags."""
    boxes = _numbers(columns["boxes"], "boxes")
    if boxes.shape != (0,) and boxes.shape[1:] != (4,):
        raise InputError(("boxes",), "must have four numbers to a box")
    count = len(boxes)
    if count > MAX_BOXES_IN_PASS:
        raise TooLargeError(
            ("boxes", MAX_BOXES_IN_PASS), f"is past the limit of {MAX_BOXES_IN_PASS} boxes a pass"
        )

    labels = _read_labels(columns.get("labels"), count)
    scores = _numbers(columns.get("scores"), "scores") if scored else np.ones(count)
    if scores.shape != (count,):
        raise InputError(("scores",), "must be one number to a box")
    for row, score in enumerate(scores.tolist()):  # on a pass's few, NumPy takes longer
        if not 0.0 <= score <= 1.0:
            raise InputError(("scores", row), "must be between 0 and 1")
    probs = crowds = None
    vector_name = _vector_name(columns)
    if not scored:
        crowds = _read_crowds(columns.get("iscrowd"), count)
    elif vector_name and count:
        probs = _read_vectors(columns[vector_name], vector_name, count)
    return Pass(boxes.reshape(count, 4), labels, scores, probs, keys, crowds)


def _read_labels(labels: object, count: int) -> list[Label]:
    """Read one label, which is text or a whole number, for each of `count` boxes."""
    if is_encoded(labels):
        with at_path("labels"):
            tensor = decode_tensor(labels)
        if tensor.dtype.kind not in "iu":  # float64 would merge large whole numbers
            tensor = checks.finite(tensor, "labels")
        labels = tensor.tolist() if tensor.size == count else None
    if not isinstance(labels, list) or len(labels) != count:
        raise InputError(("labels",), f"must have one label for each of the {count} boxes")
    names = []
    try:
        for label in labels:
            names.append(as_identifier(label))
    except InputError as error:
        raise InputError(("labels", len(names)), error.problem) from None
    return names


def _read_crowds(given: object, count: int) -> Flags:
    """Read COCO's `iscrowd`, which marks a true box that covers many objects. By default none does."""
    if isinstance(given, list):
        given = [int(flag) if isinstance(flag, bool) else flag for flag in given]
    flags = np.zeros(count) if given is None else _numbers(given, "iscrowd")
    if flags.shape != (count,):
        raise InputError(("iscrowd",), "must be one flag to a box")
    is_flag = np.isin(flags, (0, 1))
    if not is_flag.all():
        raise InputError(("iscrowd", int(is_flag.argmin())), "must be 0 or 1")
    return flags.astype(np.bool_)


def _numbers(value: object, name: str) -> Floats:
    with at_path(name):
        tensor = decode_tensor(value)
    return checks.finite(tensor, name)


def _read_vectors(value: object, name: str, count: int) -> Floats:
    """Read a class vector for each of `count` boxes as probabilities. `name` says what they were sent as."""
    with at_path(name):
        tensor = decode_tensor(value).astype(np.float64)
    if tensor.ndim != 2 or len(tensor) != count or tensor.shape[1] < 2:
        raise InputError((name,), "must be a vector of two classes or more to a box")
    if name == "logits":
        checks.refuse_unusable_logits(tensor, tensor.max(-1), name)
        return np.asarray(special.softmax(tensor, axis=1))
    if name == "logit":  # DeepLUQ's name for class scores
        checks.refuse_where(checks.finite(tensor, name) < 0, name, "is negative; send raw logits as logits")
        checks.refuse_where(tensor.sum(-1) == 0, name, "is all 0; leave it out")
        tensor = tensor / tensor.sum(-1, keepdims=True)
    return checks.probabilities(tensor, name)
