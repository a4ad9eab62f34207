"""Reads a detector's results in COCO's format, with the annotations that judge them, as a `Source`.

Each annotated image becomes one entry of the request, with its detections as its only pass. An image's own
keys may name its segment, its subject or its split.
"""

import json
from collections import Counter
from functools import partial
from itertools import chain, compress
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from demur.cli.files import independence, selection
from demur.cli.files.layout import CocoLayout
from demur.cli.files.places import Places
from demur.cli.files.records import ABSENT, JsonLine, read_json, refuse_other_formats
from demur.cli.files.results import cells
from demur.cli.files.results.categories import names_in_results, renumbering
from demur.cli.files.source import Source, groupings_of, what_to_send
from demur.errors import FileError, excerpt
from demur.reading.formats.detections import Label, read_pass
from demur.reading.wire.fields import as_identifier
from demur.scoring.kinds.detections.request import DetectionsRequest
from demur_core.errors import InputError

_JsonObject = dict[str, Any]
_ByImage = dict[Label, dict[int, _JsonObject]]  # each record under its place in the file


def read_coco(path: Path, layout: CocoLayout) -> Source:
    """Read the results at `path`, and the annotations that `layout` names."""
    truth_path = layout.annotations
    results = _load(path, layout.encoding)
    annotated = _load(truth_path, layout.encoding)
    if not isinstance(annotated, dict) or not {"images", "annotations"} <= annotated.keys():
        raise FileError(f"{truth_path.name} has no images and annotations. Give COCO's instances file.")
    detector_categories = {}
    if isinstance(results, dict):  # some tools write their results as an instances file
        detector_categories = _by_id(path, results.get("categories") or [], "categories")
        results = results.get("annotations")
    images = _by_id(truth_path, annotated["images"], "images")
    categories = _by_id(truth_path, annotated.get("categories", []), "categories")
    detections = _by_image(path, results, "results", images)
    true_objects = _by_image(truth_path, annotated["annotations"], "annotations", images)
    if not results:
        raise FileError(f"{path.name} holds no detections.")

    images, sampling, notes = _chosen_images(truth_path, images, layout)
    columns = {"image_id": pd.Series(list(images), dtype=object)}
    for role, key in (layout.optional | sampling.columns).items():
        if role != "split":
            columns[role] = _column(truth_path, images, key, required=True)
    passes = [_as_columns(path, "results", detections[key], scored=True) for key in images]
    labels = [_as_columns(truth_path, "annotations", true_objects[key], scored=False) for key in images]
    options = {} if layout.match_iou is None else {"match_iou": layout.match_iou}

    class_names = {key: str(category["name"]) for key, category in categories.items() if "name" in category}
    ids_by_number = {str(label): label for image in labels for label in image["labels"]}
    known_ids = set(categories or ids_by_number.values())
    detected_names = names_in_results(path.name, results, detector_categories)
    renumbered = renumbering(path.name, detected_names, class_names)
    if renumbered:
        _renumber(truth_path, labels, renumbered)
        notes.append("The two files number their classes differently, so they are matched by name.")
        class_names = {renumbered[key]: name for key, name in class_names.items()}
        known_ids = set(class_names)
        ids_by_number = {}  # a number in --positive could now be either file's
    ids_by_name = {name: key for key, name in class_names.items()}
    meaning = "with an image's records {bbox, category_id, score} as its one pass"
    return Source(
        kind="detections",
        inputs={"images": [{"passes": [each]} for each in passes], **options, **groupings_of(columns)},
        truth={"labels": labels},
        places=_places(path, truth_path, list(images)),
        size=f"{len(images)} images' detections",
        notes=notes + _notes(passes, known_ids),
        how_to_call=partial(what_to_send, '"images": [{"passes": [[...]]}]', meaning),
        sampling=sampling,
        classes=ids_by_number | ids_by_name,
        columns=columns,
    )


def _places(path: Path, truth_path: Path, image_ids: list[Label]) -> Places:
    """Make the `Places` that name an entry of the request by its file and its image's id."""

    def of_image(field: str, number: int, _: object) -> str:
        file = path if field == "images" else truth_path
        return f"{file.name}, image {excerpt(repr(image_ids[number]))}"

    return Places(path.name, ("images", "labels", "segments", "subjects"), of_image)


def _chosen_images(
    path: Path, images: dict[Label, _JsonObject], layout: CocoLayout
) -> tuple[dict[Label, _JsonObject], independence.SubjectAndSplit, list[str]]:
    """Give the images that count, the options that choose them, and notes."""
    unused = independence.columns_of(list(images.values()), used=["id", *layout.optional.values()])
    rows = selection.FileRows(
        path.name,
        len(images),
        unused,
        lambda key: _column(path, images, key).tolist(),
        "image",
        "images' key",
    )
    kept, sampling, notes = selection.select(rows, layout.sampling, layout.may_assume)
    return dict(compress(images.items(), kept)), sampling, notes


def _renumber(path: Path, labels: list[dict[str, Any]], renumbered: dict[Label, Label]) -> None:
    """Change the true objects' classes, in place, to the detector's ids for them."""
    for of_image in labels:
        for unnamed in set(of_image["labels"]) - renumbered.keys():
            raise FileError(f"{path.name}: the category_id {unnamed!r} has no name to match the results by.")
        of_image["labels"] = [renumbered[label] for label in of_image["labels"]]


def _load(path: Path, encoding: str) -> Any:
    """Read the results or the annotations, and say what is read in place of any other format."""
    refuse_other_formats(
        path,
        "Give COCO's JSON. In place of YOLO's text files, Ultralytics writes its results so with "
        "save_json=True.",
    )
    return read_json(path, path.name, encoding, "Give --encoding, such as cp1252.")


def _identifiers(path: Path, records: object, what: str, key: str) -> list[Label]:
    """Return each record's id under `key`. `what` names the list of records in messages."""
    if not isinstance(records, list):
        raise FileError(f"{path.name} has no list of {what}, as COCO's format has.")
    ids = []
    for place, record in enumerate(records):
        try:
            ids.append(as_identifier(record.get(key) if isinstance(record, dict) else None))
        except InputError:
            raise FileError(
                f"{path.name}, {what}[{place}]: needs {key}, as a whole number or text."
            ) from None
    return ids


def _by_id(path: Path, records: Any, what: str) -> dict[Label, _JsonObject]:
    """Index images or categories by their ids, which must be distinct."""
    ids = _identifiers(path, records, what, "id")
    for repeated in (key for key, count in Counter(ids).items() if count > 1):
        raise FileError(f"{path.name}: several {what} have the id {excerpt(repr(repeated))}.")
    return dict(zip(ids, records, strict=True))


def _by_image(path: Path, records: Any, what: str, images: dict[Label, _JsonObject]) -> _ByImage:
    """Group detections or annotations by their image, which must be among `images`."""
    grouped: _ByImage = {key: {} for key in images}
    for place, key in enumerate(_identifiers(path, records, what, "image_id")):
        record = records[place]
        problem = None
        if key not in images:
            problem = _about_unknown_image(key, images)
        elif "bbox" not in record or "category_id" not in record:
            problem = "needs bbox and category_id."
        elif _names_another_file(record.get("file_name"), images[key].get("file_name")):
            # Ultralytics makes an id of the file's name, which may be that of another image.
            problem = f"its file_name is not that of the annotations' image {excerpt(repr(key))}."
        if problem:
            raise FileError(f"{path.name}, {what}[{place}]: {problem}")
        # A label or a box beside COCO's own keys would be read in their place.
        grouped[key][place] = {
            name: record[name] for name in ("bbox", "category_id", "score", "iscrowd") if name in record
        }
    return grouped


def _about_unknown_image(image_id: Label, images: dict[Label, _JsonObject]) -> str:
    """Say that the annotations lack an image, and why if only quotes tell its id from one of theirs."""
    problem = f"the annotations have no image {excerpt(repr(image_id))}"
    if str(image_id) in map(str, images):
        return f"{problem}. The id is a number in one place and text in the other; write both alike."
    examples = excerpt(", ".join(map(repr, list(images)[:3])))
    return f"{problem}; their ids are {examples}, ..."


def _names_another_file(in_results: object, annotated: object) -> bool:
    """Say whether two file names differ in more than their folders and their suffixes."""
    if not isinstance(in_results, str) or not isinstance(annotated, str) or in_results == annotated:
        return False
    return PureWindowsPath(in_results).stem != PureWindowsPath(annotated).stem


def _as_columns(path: Path, what: str, records: dict[int, _JsonObject], scored: bool) -> dict[str, Any]:
    """Return one image's records as parallel lists, as a request takes them.

    The boxes are given by their corners, so that the calibration keeps the default box_format.
    """
    try:
        read = read_pass(records, scored)
        boxes = read.corners("xywh")
    except InputError as error:
        place, *field = error.path
        raise FileError(
            f"{path.name}, {what}[{place}]: {' '.join([*map(str, field[:1]), error.problem])}."
        ) from None
    if scored:
        return {"boxes": boxes, "labels": read.labels, "scores": read.scores}
    return {"boxes": boxes, "labels": read.labels, "iscrowd": read.crowds}


def _column(
    path: Path, images: dict[Label, _JsonObject], key: str, required: bool = False
) -> "pd.Series[Any]":
    """Return each image's value under a key as a name, or None where it has none and need not."""
    given = [JsonLine(0, image).get(key) for image in images.values()]
    if all(each is ABSENT for each in given):
        keys = excerpt(", ".join(dict.fromkeys(name for image in images.values() for name in image)), 300)
        raise FileError(f"The images of {path.name} have no key {key!r}. Their keys are: {keys}.")
    names = list(map(_as_name, given))
    if required and None in names:
        lacking = excerpt(repr(list(images)[names.index(None)]))
        raise FileError(f"{path.name}, image {lacking}: needs {key!r}, as text or a number.")
    return pd.Series(names, dtype=object)


def _as_name(value: object) -> str | None:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str | int | float):
        return cells.canonical(value) or None
    return None


def _notes(passes: list[dict[str, Any]], categories: set[Label]) -> list[str]:
    """Point out images with no detection, detections too faint to count, and classes that are unknown."""
    notes = []
    n_empty = sum(not image["labels"] for image in passes)
    if n_empty:
        notes.append(
            f"{n_empty} of the {len(passes)} annotated images have no detection, so their objects count as "
            "missed. If the detector was not run on them, take them out of the annotations."
        )
    least = DetectionsRequest.model_fields["min_score"].default
    n_faint = sum(int((image["scores"] < least).sum()) for image in passes)
    if n_faint:
        notes.append(f"{n_faint} detections score under {least}, and are left out, as they are when serving.")
    detected = chain.from_iterable(image["labels"] for image in passes)
    strays = Counter(label for label in detected if label not in categories)
    if strays:
        notes.append(
            f"{strays.total()} detections count as false because the annotations lack their category_id: "
            f"{excerpt(', '.join(map(repr, strays)), 100)}. Check that both files number the classes alike."
        )
    return notes
