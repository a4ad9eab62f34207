"""Reads a file as a `Source`, for `demur report`, `calibrate` and `calibrations back-test`.

The file's name and the options tell which kind it is. `_READERS`, at the end, has each kind's reader and the
options that it takes; any other option is refused. Each reader here turns the options into a *layout*, which
says what the file's columns or keys hold. A `Source` is the file's contents as a request would hold them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from demur.cli.file_options import FileOptions
from demur.cli.files.images.folder import is_image_folder, read_images
from demur.cli.files.layout import ClassifierLayout, CocoLayout, ImageLayout, LogLayout, RegressionLayout
from demur.cli.files.logs.log import read_log
from demur.cli.files.places import flag_of
from demur.cli.files.records import is_json_lines, refuse_other_formats
from demur.cli.files.results import classifier, coco, multi_label, regression
from demur.cli.files.results.classes import class_called
from demur.cli.files.results.headings import with_named_outputs
from demur.cli.files.results.predictions import read_predictions
from demur.cli.files.source import Source, SourceKind
from demur.cli.options import RowOptions, given, picked
from demur.errors import FileError, excerpt

Purpose = Literal["report", "calibrate", "back-test"]

_WHAT_IS_READ = (
    "Give one table with the outputs and the labels: CSV, xlsx, Parquet, or npz as from "
    "np.savez('results.npz', probs=probs, labels=labels)."
)
_WHAT_IS_READ_OF_IMAGES = (
    "For masks, give a folder with an npz file for each image. In place of YOLO's text files, give COCO "
    "results, which Ultralytics writes with save_json=True, and --annotations."
)

_LOG_KEYS = ("correct", "answer", "samples", "passages")
_LOG_OPTIONS = (
    "equivalence",
    "extract",
    "pointer",
    "ignore",
    "choices",
    "label_match",
    "allow_truncated",
    "corroboration",
)
_REGRESSION_OUTPUTS = ("prediction", "variance", "std", "lower", "upper")
_ANALYSED = ("rating", "time", "noise")
_TABLE_OPTIONS = ("label", "id", "tab", "skip_incomplete")
_CLASSIFIER_OPTIONS = (
    *_TABLE_OPTIONS,
    *_ANALYSED,
    "prob",
    "logit",
    "classes",
    "positive",
    "activation",
    "uncertainty",
    "dates",
)


@dataclass(frozen=True)
class _File:
    """Holds a file's path, with all that the command says about it."""

    path: Path
    options: dict[str, Any]  # those that were given, by name
    rows: RowOptions
    purpose: Purpose

    @property
    def kind(self) -> SourceKind:
        """The kind of source that the file is read as."""
        options = self.options
        if is_image_folder(self.path):
            return "pixels"
        if "annotations" in options:
            return "detections"
        if is_json_lines(self.path):
            return "log"
        if "prob" not in options and self.picked(*_REGRESSION_OUTPUTS):
            return "regression"
        several_sigmoids = options.get("activation") == "sigmoid" and len(self.output_columns) > 1
        if several_sigmoids or "multi_label" in options or len(options.get("label", ())) > 1:
            return "multi-label"
        return "classes"

    @property
    def output_columns(self) -> list[str]:
        """A classifier's columns of probabilities, or of logits."""
        return list(self.options.get("prob") or self.options.get("logit", ()))

    @property
    def is_for_recall(self) -> bool:
        """Whether --positive names what must not be missed. A stored calibration knows that itself."""
        if self.purpose == "back-test" and len(self.output_columns) > 1:
            return False
        return self.options.get("guarantee") == "recall"

    def picked(self, *names: str) -> dict[str, Any]:
        return picked(self.options, *names)

    def layout_fields(self, *names: str) -> dict[str, Any]:
        """Give what every layout takes, and these further options."""
        return self.rows.layout_fields(may_assume=self.purpose == "report") | self.picked(*names)

    def only_label(self) -> str:
        """Return the one --label, and refuse several."""
        label, *others = self.options["label"]
        if others:
            raise FileError("Several --label go only with a multi-label classifier's --prob.")
        return str(label)


def read_source(
    path: Path, file_options: FileOptions, purpose: Purpose, other_options: dict[str, Any]
) -> Source:
    """Read a file as the options say. `other_options` are the command's others that were given."""
    file = _File(path, given(file_options) | other_options, file_options.rows, purpose)
    if file.kind not in ("pixels", "detections"):
        advice = f"{_WHAT_IS_READ} {_WHAT_IS_READ_OF_IMAGES}" if path.is_dir() else _WHAT_IS_READ
        refuse_other_formats(path, advice)
    if file_options.logit and file.picked("prob", "prediction"):
        raise FileError("--logit goes with neither --prob nor --prediction.")
    reader = _READERS[file.kind]
    for name in file.options:
        takers = [each for each in _READERS.values() if name in each.takes]
        if takers and reader not in takers:
            raise FileError(
                f"{flag_of(name)} applies only to {takers[0].title}. This is read as {reader.title}."
            )
    if file_options.positive and not file.is_for_recall:
        _refuse_stray_positive(file)
    source = reader.read(file)
    if purpose == "calibrate":
        source = with_named_outputs(source)
    if file_options.positive and file.is_for_recall and purpose == "calibrate":
        return _with_recall_of(source, file_options.positive)
    return source


def _refuse_stray_positive(file: _File) -> None:
    """Refuse --positive, outside recall, unless it names the class of a classifier's one --prob."""
    if file.kind == "classes" and len(file.options["positive"]) > 1:
        raise FileError("Several --positive go only with --guarantee recall.")
    if file.kind != "classes" and file.purpose == "report":
        raise FileError("--positive goes with one --prob. This report has a row for each class.")
    if file.kind != "classes" and file.purpose == "calibrate":
        raise FileError("Here --positive goes only with --guarantee recall.")


def _with_recall_of(source: Source, positive: list[str]) -> Source:
    """Name the classes that recall must not miss, as a request would."""
    named = [class_called(name, source.classes) for name in positive]
    return replace(source, settings={"positive": named[0] if len(named) == 1 else named})


def _read_classes(file: _File) -> Source:
    """Read a classifier's table, where each row has one label."""
    options = file.options
    positive = options.get("positive", [])
    needs_classes = options.get("guarantee") in ("recall", "coverage") or "per_class" in options
    names_a_score = bool(set(options.get("score", ())) - {"value", "auto"})
    if file.picked("prediction", "uncertainty") and (needs_classes or names_a_score):
        raise FileError(
            "--guarantee coverage and --score need a probability for each class, as recall and --per-class "
            "do. With --prediction or --uncertainty, the gate is on one number."
        )
    layout = _classifier_layout(file, next(iter(positive), None))
    layout = replace(layout, positive_is_sought=file.is_for_recall)
    predictions = read_predictions(file.path, layout)
    if file.purpose != "report":
        classifier.require_every_uncertainty(predictions)
    source = classifier.source_of(predictions, layout)
    if file.is_for_recall and predictions.is_one_probability:
        classifier.require_not_of_other_class(predictions, layout)
        return _with_recall_of(source, predictions.classes[1:])
    if file.is_for_recall and not positive and file.purpose == "calibrate":
        classes = excerpt(", ".join(predictions.classes), 200)
        raise FileError(f"Name the class that must not be missed with --positive: one of {classes}.")
    return source


def _read_label_sets(file: _File) -> Source:
    if file.options.get("activation") == "softmax":
        raise FileError("A multi-label classifier's --activation is sigmoid.")
    if "uncertainty" in file.options and file.purpose != "report":
        raise FileError("A gate on a multi-label table reads its probabilities, so leave out --uncertainty.")
    return multi_label.read_multi_label(file.path, _classifier_layout(file, None))


def _classifier_layout(file: _File, positive: str | None) -> ClassifierLayout:
    """Say which columns hold what. `positive` is the class of a single --prob."""
    options = file.options
    if "label" not in options or not file.output_columns:
        raise FileError(
            "A table of predictions needs --label and --prob, --logit or, for a regression, "
            "--prediction. COCO results need --annotations. A log's name must end in .jsonl."
        )
    is_sigmoid = options.get("activation") == "sigmoid"
    if is_sigmoid and "prediction" in options:
        raise FileError("--activation does not go with --prediction, whose --prob is a confidence.")
    label, *further_labels = options["label"]
    return ClassifierLayout(
        label,
        file.output_columns,
        positive,
        optional=file.picked("id", "uncertainty", *_ANALYSED, "segment"),
        further_labels=further_labels,
        is_sigmoid=is_sigmoid,
        are_logits="logit" in options,
        **file.layout_fields("classes", "join", "dates", "tab", "prediction"),
    )


def _read_regression(file: _File) -> Source:
    """Read a regressor's table, which has either a prediction or two quantiles."""
    outputs = file.picked(*_REGRESSION_OUTPUTS)
    spread = outputs.keys() - {"prediction"}
    is_point = "prediction" in outputs and spread in (set(), {"variance"}, {"std"})
    if "label" not in file.options or not (is_point or spread == {"lower", "upper"}):
        raise FileError(
            "A regression's table needs --label, and either --prediction, with --variance or --std if it "
            "has one, or both --lower and --upper."
        )
    layout = RegressionLayout(
        file.only_label(),
        outputs,
        optional=file.picked("id", "segment"),
        is_surely_regression=bool(file.picked("tolerance", "max_width")),
        **file.layout_fields("tolerance", "tab"),
    )
    return regression.read_regression(file.path, layout)


def _read_detections(file: _File) -> Source:
    layout = CocoLayout(optional=file.picked("segment"), **file.layout_fields("annotations", "match_iou"))
    return coco.read_coco(file.path, layout)


def _read_images(file: _File) -> Source:
    """Read a folder of images, where --label, --prob and --logit name keys of each file."""
    options = file.options
    for name in file.picked("encoding", "bins"):
        raise FileError(f"{flag_of(name)} does not apply to a folder of images.")
    is_on_pixels = "tolerance" not in options and options.get("guarantee") in (None, "error", "recall")
    if is_on_pixels and "score" in options:
        raise FileError("--score goes with --tolerance: a gate on pixels reads no score of a whole image.")
    if file.purpose == "back-test" and "positive" in options:
        raise FileError("Leave out --positive: the calibration knows its class.")
    if len(file.output_columns) > 1:
        raise FileError("Give one --logit or --prob: the key that holds all of an image's outputs.")
    layout = ImageLayout(
        outputs_key=next(iter(file.output_columns), None),
        are_probs="prob" in options,
        mask_key=file.only_label() if "label" in options else None,
        **file.layout_fields("segment", "classes", "activation", "ignore_label", "tolerance"),
    )
    return read_images(file.path, layout)


def _read_log(file: _File) -> Source:
    keys = file.picked(*_LOG_KEYS, "segment", "id")
    if "label" in file.options:
        keys["label"] = file.only_label()
    layout = LogLayout(keys, file.picked(*_LOG_OPTIONS), **file.layout_fields())
    return read_log(file.path, layout)


class _Reader(NamedTuple):
    """Says how one kind of file is read, and what messages call it."""

    title: str
    read: Callable[[_File], Source]
    takes: tuple[str, ...]  # an option that no reader lists applies to all


_READERS: dict[SourceKind, _Reader] = {
    "classes": _Reader(
        "a table of a classifier's predictions", _read_classes, (*_CLASSIFIER_OPTIONS, "prediction", "join")
    ),
    "multi-label": _Reader(
        "a table of multi-label predictions", _read_label_sets, (*_CLASSIFIER_OPTIONS, "multi_label")
    ),
    "regression": _Reader(
        "a table of a regressor's predictions",
        _read_regression,
        (*_TABLE_OPTIONS, *_REGRESSION_OUTPUTS, "tolerance", "max_width"),
    ),
    "detections": _Reader("COCO results", _read_detections, ("annotations", "match_iou", "positive")),
    "log": _Reader(
        "a log, whose name ends in .jsonl",
        _read_log,
        ("label", "id", "skip_incomplete", *_LOG_KEYS, *_LOG_OPTIONS),
    ),
    "pixels": _Reader(
        "a folder with an npz file for each image",
        _read_images,
        ("label", "prob", "logit", "classes", "positive", "activation", "tolerance", "ignore_label"),
    ),
}
