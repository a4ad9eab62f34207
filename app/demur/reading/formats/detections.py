"""A pass in each of the forms that detectors write, and the true boxes, which take the same forms."""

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

_VECTORS = ("probs", "logits", "logit")
_CORNER_NAMES = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"))


class _Form(NamedTuple):
    """The key under which a record holds each column's value."""

    boxes: str
    labels: str
    scores: str


_OWN, _COCO = _Form("box", "label", "score"), _Form("bbox", "category_id", "score")
# Ultralytics numbers its classes otherwise than the data sets do, so the name is the safer label.
_FORMS = (_OWN, _COCO, _Form("box", "name", "confidence"), _Form("box", "class", "confidence"))


class Pass(NamedTuple):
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
        place, size = self.boxes[:, :2], self.boxes[:, 2:]
        if box_format == "xywh":
            return np.concatenate([place, place + size], axis=1)
        return np.concatenate([place - size / 2, place + size / 2], axis=1)

    def corners(self, box_format: BoxFormat) -> Floats:
        """Give the boxes as x1, y1, x2, y2. Refuse one that is inside out."""
        corners = self.unchecked_corners(box_format)
        is_negative = corners[:, 2:] < corners[:, :2]
        if is_negative.any():
            row = int(is_negative.any(1).argmax())
            field = "bbox" if self.own_format == "xywh" else "box"
            path = ("boxes", row) if self.keys is None else (self.keys[row], field)
            advice = "" if self.own_format else "; check box_format"
            raise InputError(
                path, f"has a negative width or height as {self.own_format or box_format}{advice}"
            )
        return corners


_EMPTY = Pass(np.empty((0, 4)), [], np.empty(0), None, (), np.empty(0, np.bool_))


def read_pass(value: object, scored: bool = True) -> Pass:
    """A list of detections, a map from any id to a detection, or columns. True boxes are not `scored`.

    A detection is Demur's record, COCO's, ultralytics' or that of transformers' pipeline.
    """
    if value in ([], {}):
        return _EMPTY
    if isinstance(value, dict) and "boxes" in value:
        return _read_columns(value, scored, None)
    if not isinstance(value, list | dict):
        raise InputError((), "must be a list of {box, label, score}, or columns {boxes, labels, scores}")
    keys, records = (
        (range(len(value)), value) if isinstance(value, list) else (list(value), list(value.values()))
    )
    form = _form_of(records[0])
    fields = form if scored else form[:2]
    needed = set(fields)
    for key, record in zip(keys, records, strict=True):
        if not isinstance(record, dict) or not record.keys() >= needed:
            lacking = [field for field in fields if not isinstance(record, dict) or field not in record]
            raise InputError((key,), f"must be a detection, and lacks {', '.join(lacking)}")

    image_id = _only_image_id(keys, records) if form is _COCO else None
    columns = {
        column: [record[field] for record in records]
        for column, field in zip(form._fields, fields, strict=False)
    }
    if not scored:
        columns["iscrowd"] = [record.get("iscrowd") or 0 for record in records]
    with _naming_records(keys, form):
        corners = _named_corners(columns["boxes"]) if form is not _COCO else None
        found = _read_columns(columns | {"boxes": corners or columns["boxes"]}, scored, keys)
    if form is _COCO:
        found = found._replace(own_format="xywh", image_id=image_id)
    elif corners:
        found = found._replace(own_format="xyxy")
    if not scored:
        return found
    return found._replace(probs=_vectors_of_records(keys, records, form))


def _vectors_of_records(keys: Sequence[Any], records: list[dict[str, Any]], form: _Form) -> Floats | None:
    """Read the class vectors, which each record may give under any of their names, or leave out."""
    given: dict[str, list[int]] = {}
    for row, name in enumerate(map(_vector_name, records)):
        if name is not None:
            given.setdefault(name, []).append(row)
    probs = None
    for name, rows in sorted(given.items()):
        with _naming_records([keys[row] for row in rows], form):
            vectors = _read_vectors([records[row][name] for row in rows], name, len(rows))
        if len(rows) == len(records):
            return vectors
        probs = np.full((len(records), vectors.shape[1]), np.nan) if probs is None else probs
        if probs.shape[1] != vectors.shape[1]:
            raise InputError((keys[rows[0]], name), f"must have {probs.shape[1]} classes, like the others")
        probs[rows] = vectors
    return probs


def _vector_name(record: Mapping[str, Any]) -> str | None:
    for name in _VECTORS:
        if record.get(name) is not None:
            return name
    return None


def _form_of(record: object) -> _Form:
    """Other detectors' `bbox` is often corners, so it is COCO's only beside a `category_id`."""
    if not isinstance(record, dict):
        return _OWN
    return next((form for form in _FORMS if form.boxes in record and form.labels in record), _OWN)


def _named_corners(boxes: list[Any]) -> list[list[Any]] | None:
    if not isinstance(boxes[0], dict) or is_encoded(boxes[0]):
        return None
    corners = []
    for row, box in enumerate(boxes):
        # An oriented box has x1 to y2 as well, and four more.
        names = [each for each in _CORNER_NAMES if isinstance(box, dict) and box.keys() == set(each)]
        if not names:
            raise InputError(
                ("boxes", row),
                "must be an upright box: x1, y1, x2, y2 or xmin, ymin, xmax, ymax; or make every box a list",
            )
        corners.append([box[name] for name in names[0]])
    return corners


def _only_image_id(keys: Sequence[Any], records: list[dict[str, Any]]) -> Label | None:
    """A COCO results file is one list for all images, and must not pass for one image's."""
    first = records[0].get("image_id")
    for key, record in zip(keys, records, strict=True):
        if record.get("image_id") != first:
            raise InputError((key, "image_id"), "is not the first record's; give each image its own list")
    return first if isinstance(first, str | int) else None


@contextmanager
def _naming_records(keys: Sequence[Any], form: _Form) -> Iterator[None]:
    """Records are read as columns; a fault in one is then named by its record."""
    try:
        yield
    except InputError as error:
        column, row, *rest = (*error.path, 0) if len(error.path) == 1 else error.path
        field = form._asdict().get(str(column), column)
        raise type(error)((keys[row if isinstance(row, int) else 0], field, *rest), error.problem) from None


def _read_columns(columns: Mapping[str, Any], scored: bool, keys: Sequence[Any] | None) -> Pass:
    boxes = _numbers(columns["boxes"], "boxes")
    if boxes.shape != (0,) and boxes.shape[1:] != (4,):
        raise InputError(("boxes",), "must have four numbers to a box")
    count = len(boxes)
    if count > MAX_BOXES_IN_PASS:
        raise TooLargeError(
            ("boxes", MAX_BOXES_IN_PASS), f"is past the limit of {MAX_BOXES_IN_PASS} boxes a pass"
        )

    names = _read_labels(columns.get("labels"), count)
    scores = _numbers(columns.get("scores"), "scores") if scored else np.ones(count)
    if scores.shape != (count,):
        raise InputError(("scores",), "must be one number to a box")
    for row, score in enumerate(scores.tolist()):  # on a pass's few, NumPy takes longer
        if not 0.0 <= score <= 1.0:
            raise InputError(("scores", row), "must be between 0 and 1")
    name = _vector_name(columns)
    probs = _read_vectors(columns[name], name, count) if name and count and scored else None
    crowds = None if scored else _read_crowds(columns.get("iscrowd"), count)
    return Pass(boxes.reshape(count, 4), names, scores, probs, keys, crowds)


def _read_labels(labels: object, count: int) -> list[Label]:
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
    if isinstance(given, list):
        given = [int(flag) if isinstance(flag, bool) else flag for flag in given]
    flags = np.zeros(count) if given is None else _numbers(given, "iscrowd")
    if flags.shape != (count,):
        raise InputError(("iscrowd",), "must be one flag to a box")
    if len(odd := np.flatnonzero(~np.isin(flags, (0, 1)))):
        raise InputError(("iscrowd", int(odd[0])), "must be 0 or 1")
    return flags.astype(np.bool_)


def _numbers(value: object, name: str) -> Floats:
    with at_path(name):
        tensor = decode_tensor(value)
    return checks.finite(tensor, name)


def _read_vectors(value: object, name: str, count: int) -> Floats:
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
