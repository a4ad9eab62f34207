"""A detector's results in COCO's format, with the annotations that they are judged by."""

import json
from collections import Counter
from functools import partial
from itertools import compress
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from demur.cli.files import independence, selection
from demur.cli.files.layout import CocoLayout
from demur.cli.files.places import Places
from demur.cli.files.records import ABSENT, Record, decoding
from demur.cli.files.results import cells
from demur.cli.files.results.categories import names_in_results, renumbering
from demur.cli.files.source import Source, groupings_of, what_to_send
from demur.errors import FileError, excerpt
from demur.reading.formats.detections import Label, read_pass
from demur.reading.wire.fields import as_identifier
from demur.scoring.kinds.detections.request import DetectionsRequest
from demur_core.errors import InputError

_Record = dict[str, Any]
_ByImage = dict[Label, dict[int, _Record]]  # each record under its place in the file


def read_coco(path: Path, layout: CocoLayout) -> Source:
    truth_path = layout.annotations
    results, annotated = _load(path, layout.encoding), _load(truth_path, layout.encoding)
    if not isinstance(annotated, dict) or not {"images", "annotations"} <= annotated.keys():
        raise FileError(f"{truth_path.name} has no images and annotations. Give COCO's instances file.")
    own_categories = {}
    if isinstance(results, dict):
        own_categories = _by_id(path, results.get("categories") or [], "categories")
        results = results.get("annotations")
    images = _by_id(truth_path, annotated["images"], "images")
    categories = _by_id(truth_path, annotated.get("categories", []), "categories")
    found = _by_image(path, results, "results", images)
    true = _by_image(truth_path, annotated["annotations"], "annotations", images)
    if not results:
        raise FileError(f"{path.name} holds no detections.")

    images, sampling, notes = _chosen_images(truth_path, images, layout)
    columns = {"image_id": pd.Series(list(images), dtype=object)}
    for role, key in (layout.optional | sampling.columns).items():
        if role != "split":
            columns[role] = _column(truth_path, images, key, required=True)
    passes = [_as_columns(path, "results", found[key], scored=True) for key in images]
    labels = [_as_columns(truth_path, "annotations", true[key], scored=False) for key in images]
    options = {} if layout.match_iou is None else {"match_iou": layout.match_iou}
    class_names = {key: str(each["name"]) for key, each in categories.items() if "name" in each}
    numbers = {str(label): label for each in labels for label in each["labels"]}
    known = set(categories or numbers.values())
    renumbered = renumbering(path.name, names_in_results(path.name, results, own_categories), class_names)
    if renumbered:
        _renumber(truth_path, labels, renumbered)
        notes.append("The two files number their classes differently, so they are matched by name.")
        class_names = {renumbered[key]: name for key, name in class_names.items()}
        numbers, known = {}, set(class_names)  # a number could now be either file's
    names = {name: key for key, name in class_names.items()}
    meaning = "with an image's records {bbox, category_id, score} as its one pass"
    return Source(
        kind="detections",
        inputs={"images": [{"passes": [each]} for each in passes], **options, **groupings_of(columns)},
        truth={"labels": labels},
        places=_places(path, truth_path, list(images)),
        size=f"{len(images)} images' detections",
        notes=notes + _notes(passes, known),
        how_to_call=partial(what_to_send, '"images": [{"passes": [[...]]}]', meaning),
        sampling=sampling,
        classes=numbers | names,
        columns=columns,
    )


def _places(path: Path, truth_path: Path, image_ids: list[Label]) -> Places:
    def of_image(field: str, number: int, _: object) -> str:
        file = path if field == "images" else truth_path
        return f"{file.name}, image {excerpt(repr(image_ids[number]))}"

    return Places(path.name, ("images", "labels", "segments", "subjects"), of_image)


def _chosen_images(
    path: Path, images: dict[Label, _Record], layout: CocoLayout
) -> tuple[dict[Label, _Record], independence.Sampling, list[str]]:
    """Give the images that count, the options that choose them, and notes."""
    unused = independence.columns_of(list(images.values()), used=["id", *layout.optional.values()])
    rows = selection.Rows(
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
    for of_image in labels:
        for unnamed in set(of_image["labels"]) - renumbered.keys():
            raise FileError(f"{path.name}: the category_id {unnamed!r} has no name to match the results by.")
        of_image["labels"] = [renumbered[label] for label in of_image["labels"]]


def _load(path: Path, encoding: str) -> Any:
    if path.is_dir():
        raise FileError(
            f"{path.name} is a folder. In place of YOLO's text files, give COCO's JSON: "
            "Ultralytics writes its results so with save_json=True."
        )
    try:
        with decoding(path, encoding, "Give --encoding, such as cp1252."):
            data = path.read_bytes()
            return json.loads(data if encoding == "utf-8" else data.decode(encoding))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path.name} is not one JSON document: {excerpt(error, 150)}.") from None


def _identifiers(path: Path, records: object, what: str, key: str) -> list[Label]:
    if not isinstance(records, list):
        raise FileError(f"{path.name} has no list of {what}, as COCO's format has.")
    found = []
    for place, record in enumerate(records):
        try:
            found.append(as_identifier(record.get(key) if isinstance(record, dict) else None))
        except InputError:
            raise FileError(
                f"{path.name}, {what}[{place}]: needs {key}, as a whole number or text."
            ) from None
    return found


def _by_id(path: Path, records: Any, what: str) -> dict[Label, _Record]:
    ids = _identifiers(path, records, what, "id")
    for repeated in (key for key, count in Counter(ids).items() if count > 1):
        raise FileError(f"{path.name}: several {what} have the id {excerpt(repr(repeated))}.")
    return dict(zip(ids, records, strict=True))


def _by_image(path: Path, records: Any, what: str, images: dict[Label, _Record]) -> _ByImage:
    grouped: _ByImage = {key: {} for key in images}
    for place, key in enumerate(_identifiers(path, records, what, "image_id")):
        record, problem = records[place], None
        if key not in images:
            some = excerpt(", ".join(map(repr, list(images)[:3])))
            problem = f"the annotations have no image {excerpt(repr(key))}; their ids are {some}, ..."
        elif "bbox" not in record or "category_id" not in record:
            problem = "needs bbox and category_id."
        elif _is_other_file(record.get("file_name"), images[key].get("file_name")):
            # Ultralytics makes an id of the file's name, which may be that of another image.
            problem = f"its file_name is not that of the annotations' image {excerpt(repr(key))}."
        if problem:
            raise FileError(f"{path.name}, {what}[{place}]: {problem}")
        # A label or a box beside COCO's own keys would be read in their place.
        grouped[key][place] = {
            name: record[name] for name in ("bbox", "category_id", "score", "iscrowd") if name in record
        }
    return grouped


def _is_other_file(own: object, annotated: object) -> bool:
    if not isinstance(own, str) or not isinstance(annotated, str) or own == annotated:
        return False
    return PureWindowsPath(own).stem != PureWindowsPath(annotated).stem


def _as_columns(path: Path, what: str, records: dict[int, _Record], scored: bool) -> dict[str, Any]:
    """With corners, so that the calibration keeps the default box_format."""
    try:
        read = read_pass(records, scored)
        boxes = read.corners("xywh")
    except InputError as error:
        place, *field = error.path
        raise FileError(
            f"{path.name}, {what}[{place}]: {' '.join([*map(str, field[:1]), error.problem])}."
        ) from None
    return {"boxes": boxes, "labels": read.labels} | (
        {"scores": read.scores} if scored else {"iscrowd": read.crowds}
    )


def _column(path: Path, images: dict[Label, _Record], key: str, required: bool = False) -> "pd.Series[Any]":
    given = [Record(0, image).get(key) for image in images.values()]
    if all(each is ABSENT for each in given):
        keys = excerpt(", ".join(dict.fromkeys(name for image in images.values() for name in image)), 300)
        raise FileError(f"The images of {path.name} have no key {key!r}. Their keys are: {keys}.")
    given = [json.dumps(each) if isinstance(each, bool) else each for each in given]
    names = [cells.canonical(each) or None if isinstance(each, str | int | float) else None for each in given]
    if required and None in names:
        lacking = excerpt(repr(list(images)[names.index(None)]))
        raise FileError(f"{path.name}, image {lacking}: needs {key!r}, as text or a number.")
    return pd.Series(names, dtype=object)


def _notes(passes: list[dict[str, Any]], categories: set[Label]) -> list[str]:
    notes, least = [], DetectionsRequest.model_fields["min_score"].default
    if empty := sum(not each["labels"] for each in passes):
        notes.append(
            f"{empty} of the {len(passes)} annotated images have no detection, so their objects count as "
            "missed. If the detector was not run on them, take them out of the annotations."
        )
    if faint := sum(int((each["scores"] < least).sum()) for each in passes):
        notes.append(f"{faint} detections score under {least}, and are left out, as they are when serving.")
    strays = Counter(label for each in passes for label in each["labels"] if label not in categories)
    if strays:
        notes.append(
            f"{strays.total()} detections count as false because the annotations lack their category_id: "
            f"{excerpt(', '.join(map(repr, strays)), 100)}. Check that both files number the classes alike."
        )
    return notes
