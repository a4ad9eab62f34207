"""Telling from the options what a file holds, and refusing those that do not apply to it."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from demur.cli import logs
from demur.errors import FileError
from demur.files.independence import Sampling

if TYPE_CHECKING:
    from demur.files.logs.layout import LogLayout
    from demur.files.results.contents import Contents
    from demur.files.results.layout import Layout

Sort = Literal["classes", "multi-label", "regression", "detections", "log"]

_LOG_KEYS = ("correct", "answer", "samples", "passages")
_LOG_OPTIONS = (
    *("equivalence", "extract", "pointer", "choices", "label_match", "allow_truncated", "corroboration"),
)
_OUTPUTS = ("prediction", "variance", "std", "lower", "upper")
_GROUPS = ("rating", "time", "noise")
_TABLE = ("label", "id", "tab", "skip_incomplete")
_CLASSES = (*_TABLE, *_GROUPS, "prob", "logit", "classes", "positive", "activation", "uncertainty", "dates")
_TAKES: dict[Sort, tuple[str, ...]] = {
    "classes": (*_CLASSES, "prediction", "join"),
    "multi-label": (*_CLASSES, "multi_label"),
    "regression": (*_TABLE, *_OUTPUTS, "tolerance", "max_width"),
    "detections": ("annotations", "match_iou", "positive"),
    "log": ("label", "id", "skip_incomplete", *_LOG_KEYS, *_LOG_OPTIONS),
}
_CALLED: dict[Sort, str] = {
    "classes": "a table of a classifier's predictions",
    "multi-label": "a table of multi-label predictions",
    "regression": "a table of a regressor's predictions",
    "detections": "COCO results",
    "log": "a log, whose name ends in .jsonl",
}
_FLAGS = {"choices": "choice", "classes": "class", "tab": "sheet"}
_ONLY_IN_REPORTS = ("file", "out", "id", "join", "bins", "dates", *_GROUPS)


@dataclass(frozen=True)
class Source:
    """A file, with the options that were given, by the names of the commands' parameters."""

    file: Path
    options: dict[str, Any]
    may_assume: bool = False  # a split or a subject that no option names, as a report may

    @classmethod
    def of(cls, file: Path, parameters: dict[str, Any], may_assume: bool = False) -> "Source":
        given = {
            name.removesuffix("_"): value
            for name, value in parameters.items()
            if value is not None and value is not False and value not in ([], ())
        }
        if "split" in given and "only" not in given and not may_assume:
            raise FileError("--split and --only go together: use rows that the model was not trained on.")
        if "logit" in given and not given.keys().isdisjoint({"prob", "prediction"}):
            raise FileError("--logit goes with neither --prob nor --prediction.")
        source = cls(file, given, may_assume)
        for name in given:
            takers = [sort for sort, takes in _TAKES.items() if name in takes]
            if takers and source.sort not in takers:
                taker, this = _CALLED[takers[0]], _CALLED[source.sort]
                raise FileError(f"{_flag(name)} applies only to {taker}. This is read as {this}.")
        return source

    @property
    def sort(self) -> Sort:
        given = self.options
        if "annotations" in given:
            return "detections"
        if logs.is_log(self.file):
            return "log"
        if "prob" not in given and not given.keys().isdisjoint(_OUTPUTS):
            return "regression"
        several_sigmoids = given.get("activation") == "sigmoid" and len(self.output_columns) > 1
        several_labels = "multi_label" in given or len(given.get("label", ())) > 1
        return "multi-label" if several_sigmoids or several_labels else "classes"

    @property
    def output_columns(self) -> list[str]:
        """A classifier's columns of probabilities, or of logits."""
        return list(self.options.get("prob") or self.options.get("logit", ()))

    def calibrate_command(self, sampling: Sampling) -> str:
        """Write the command that reads another such file as this one was read."""
        chosen = asdict(sampling)
        left_out = {*_ONLY_IN_REPORTS, *chosen}
        options = {name: value for name, value in self.options.items() if name not in left_out}
        if options.get("encoding") == "utf-8":
            del options["encoding"]
        if "annotations" in options:
            options["annotations"] = "FRESH_ANNOTATIONS.json"
        words = ["demur", "calibrate", f"FRESH{_ending(self.file)}", "--name", "NAME", "--alpha", "0.1"]
        for name, value in (options | chosen).items():
            for each in value if isinstance(value, list | tuple) else [value]:
                if each is True:
                    words.append(_flag(name))
                elif each is not None and each is not False:
                    words += [_flag(name), str(each)]
        return shlex.join(words)

    def _reading(self, *names: str) -> dict[str, Any]:
        """Give what every layout takes, and these further options."""
        only = tuple(self.options.get("only", ()))
        sampling = Sampling(**self._chosen("subject", "independent", "split"), only=only)
        return {"sampling": sampling, "may_assume": self.may_assume, **self._chosen("encoding", *names)}

    def _chosen(self, *names: str) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}

    def _label(self) -> str:
        label, *others = self.options["label"]
        if others:
            raise FileError("Several --label go only with a multi-label classifier's --prob.")
        return str(label)

    def log_layout(self) -> "LogLayout":
        from demur.files.logs.layout import LogLayout

        keys = self._chosen(*_LOG_KEYS, "segment", "id")
        return LogLayout(
            keys | ({"label": self._label()} if "label" in self.options else {}),
            self._chosen(*_LOG_OPTIONS, "context"),
            **self._reading("skip_incomplete"),
        )

    def layout(self, positive: str | None) -> "Layout":
        """Of a classifier's table. `positive` is the class of a single --prob."""
        from demur.files.results.layout import Layout

        given = self.options
        if "label" not in given or not self.output_columns:
            raise FileError(
                "A table of predictions needs --label and --prob, --logit or, for a regression, "
                "--prediction. COCO results need --annotations. A log's name must end in .jsonl."
            )
        label, *further = given["label"]
        if given.get("activation") == "sigmoid" and "prediction" in given:
            raise FileError("--activation does not go with --prediction, whose --prob is a confidence.")
        return Layout(
            label,
            self.output_columns,
            positive,
            optional=self._chosen("id", "uncertainty", *_GROUPS, "segment"),
            further_labels=further,
            is_sigmoid=given.get("activation") == "sigmoid",
            are_logits="logit" in given,
            **self._reading("classes", "join", "dates", "tab", "skip_incomplete", "prediction"),
        )

    def contents(self) -> "Contents":
        """Of a file that is neither a log nor a plain classifier's table."""
        from demur.files.results import coco, multi_label
        from demur.files.results.layout import CocoLayout

        if self.sort == "regression":
            return self._regression()
        if self.sort == "detections":
            chosen = self._reading("annotations", "match_iou")
            return coco.read_coco(self.file, CocoLayout(optional=self._chosen("segment"), **chosen))
        if self.options.get("activation") == "softmax":
            raise FileError("A multi-label classifier's --activation is sigmoid.")
        return multi_label.read_multi_label(self.file, self.layout(None))

    def _regression(self) -> "Contents":
        from demur.files.results.layout import RegressionLayout
        from demur.files.results.regression import read_regression

        outputs = self._chosen(*_OUTPUTS)
        spread = outputs.keys() - {"prediction"}
        is_point = "prediction" in outputs and spread in (set(), {"variance"}, {"std"})
        if "label" not in self.options or not (is_point or spread == {"lower", "upper"}):
            raise FileError(
                "A regression's table needs --label, and either --prediction, with --variance or --std if it "
                "has one, or both --lower and --upper."
            )
        layout = RegressionLayout(
            self._label(),
            outputs,
            optional=self._chosen("id", "segment"),
            is_surely_regression=bool(self._chosen("tolerance", "max_width")),
            **self._reading("tolerance", "tab", "skip_incomplete"),
        )
        return read_regression(self.file, layout)


def _flag(name: str) -> str:
    return f"--{_FLAGS.get(name, name.replace('_', '-'))}"


def _ending(file: Path) -> str:
    return "".join(file.suffixes[-2:]) if file.suffix.lower() == ".gz" else file.suffix
