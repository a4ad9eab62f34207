"""Declares the options of `demur report`, `demur calibrate` and `demur calibrations back-test`.

Each dataclass is a group of options (see `options.py`), and each field's text is its help.
"""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from demur.cli.options import RowOptions, option

_FILE = typer.Argument(
    help="CSV, TSV, xlsx, Parquet or npz, with a row per prediction; a detector's COCO results; "
    "a language model's JSON Lines log, with a line per prompt; "
    "or a segmentation's folder, with an npz file per image."
)
File = Annotated[Path, _FILE]
OptionalFile = Annotated[Path | None, _FILE]

_column = partial(option, metavar="COL")
_of_promise = partial(option, panel="What to promise")
_of_regression = partial(option, metavar="COL", panel="For a regression")
_amount = partial(_of_regression, metavar="NUMBER", min=0)
_of_coco = partial(option, panel="For COCO results")
_of_log = partial(option, panel="For a JSON Lines log")
_key = partial(_of_log, metavar="KEY")


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """Holds the options that say what a file's columns or keys hold."""

    label: Annotated[
        list[str] | None,
        _column("The true class or value, or a log's accepted answers. Repeat it for a multi-label's flags."),
    ] = None
    prob: Annotated[
        list[str] | None,
        _column(
            "The positive class's probability, or repeat it for each class. "
            "With --prediction, that label's confidence."
        ),
    ] = None
    logit: Annotated[
        list[str] | None, _column("In place of --prob: a sigmoid's one logit, or repeat it for each class.")
    ] = None
    prediction: Annotated[
        str | None,
        _column(
            "The predicted class, where --prob is its confidence. Without --prob, a regressor's prediction."
        ),
    ] = None
    positive: Annotated[
        list[str] | None,
        option("The class of a single --prob, and what recall must not miss.", metavar="LABEL"),
    ] = None
    classes: Annotated[
        list[str] | None, option("The class of each --prob, in order.", "--class", metavar="LABEL")
    ] = None
    uncertainty: Annotated[
        str | None, _column("The model's own uncertainty, which is then what is gated. Higher is less sure.")
    ] = None
    rows: RowOptions
    tab: Annotated[str | None, option("Which sheet of a workbook.", "--sheet")] = None
    segment: Annotated[
        str | None,
        _column("Each row's group, such as its customer, which gets a threshold of its own."),
    ] = None
    activation: Annotated[
        Literal["softmax", "sigmoid"] | None,
        option(
            "With sigmoid, each --prob stands by itself, as requests will send it. Several are multi-label."
        ),
    ] = None
    multi_label: Annotated[bool, option("A row may have several labels, or none.", "--multi-label")] = False

    variance: Annotated[str | None, _of_regression("The variance of --prediction.")] = None
    std: Annotated[str | None, _of_regression("The standard deviation of --prediction.")] = None
    lower: Annotated[str | None, _of_regression("A quantile regressor's lower output.")] = None
    upper: Annotated[str | None, _of_regression("A quantile regressor's upper output.")] = None
    tolerance: Annotated[
        float | None,
        _amount("How far from its label a prediction is still right. For an image, in 1 minus Dice."),
    ] = None

    annotations: Annotated[
        Path | None, _of_coco("The true boxes, such as instances_val2017.json.", metavar="FILE")
    ] = None
    match_iou: Annotated[
        float | None, _of_coco("The least IoU of a right detection; 0.5 by default.", metavar="NUMBER")
    ] = None

    ignore_label: Annotated[
        int | None,
        option("Pixels with this label count for nothing; 255 by default.", panel="For a folder of images"),
    ] = None

    correct: Annotated[str | None, _key("In place of --label: whether the answer was right.")] = None
    answer: Annotated[str | None, _key("What was served: text or a server's reply. By default, answer.")] = (
        None
    )
    samples: Annotated[str | None, _key("Other samples, or replies. By default, samples or completions.")] = (
        None
    )
    passages: Annotated[str | None, _key("Check the answer's sentences against these sources.")] = None
    equivalence: Annotated[
        Literal["normalized", "exact", "json", "embedding", "nli"] | None,
        _of_log("When two answers are the same: normalized, exact, json, embedding or nli.", metavar="RULE"),
    ] = None
    extract: Annotated[
        Literal["last_number", "boxed", "last_line"] | None,
        _of_log("Where the answer is in a reasoned reply."),
    ] = None
    pointer: Annotated[
        str | None, _of_log("The answer is the value at this JSON pointer, such as /city.")
    ] = None
    ignore: Annotated[
        list[str] | None,
        _of_log("Leave out this part of JSON or of a call's arguments. Repeat it.", metavar="POINTER"),
    ] = None
    choices: Annotated[
        list[str] | None, _of_log("Repeat it for each option of a multiple choice.", "--choice")
    ] = None
    label_match: Annotated[
        Literal["same", "contains"] | None, _of_log("How an answer must match its label.")
    ] = None
    allow_truncated: Annotated[
        bool, _of_log("Keep replies cut off at the length limit.", "--allow-truncated")
    ] = False
    corroboration: Annotated[Literal["lexical", "nli"] | None, _of_log("How claims are checked.")] = None


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """Holds the options of a report's further analyses, most of which name a column."""

    rating: Annotated[
        str | None, _column("An expert's rating of each row, to compare with the uncertainty.")
    ] = None
    join: Annotated[
        Path | None, option("A second table with the --rating, matched by --id.", metavar="FILE")
    ] = None
    id: Annotated[str | None, _column("Names each row or line.", "--id")] = None
    time: Annotated[str | None, _column("Numbers or dates, to follow each --subject.")] = None
    noise: Annotated[str | None, _column("The noise added to each input, to compare the levels.")] = None
    bins: Annotated[int, option("The number of bins in the reliability plot.", min=1, max=1000)] = 10
    dates: Annotated[Literal["dmy", "mdy"] | None, option("How to read 01/02/2024.")] = None


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    """Holds the options that calibrate on an audit in place of a file."""

    from_audit: Annotated[
        bool, option("In place of a file: the labelled items of the name's audit.", "--from-audit")
    ] = False
    since: Annotated[
        str | None,
        option(
            "Only the audit's items decided after this, in UTC; by default the last violation.",
            metavar="TIME",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class PromiseOptions:
    """Holds the options that say what a gate is to promise."""

    guarantee: Annotated[
        Literal["error", "coverage", "false_alarm", "recall", "empirical"] | None,
        _of_promise(
            "What --alpha bounds: wrong answers (error), sets or intervals that miss the truth (coverage), "
            "good items stopped (false_alarm), or positives missed (recall). Empirical promises nothing. "
            "By default error; for a regression with no --tolerance, coverage.",
            metavar="NAME",
        ),
    ] = None
    alpha: Annotated[float, _of_promise("The rate that the promise bounds, such as of wrong answers.")] = 0.1
    delta: Annotated[float, _of_promise("The chance that a promise on error is false.")] = 0.1
    adaptive: Annotated[
        bool,
        _of_promise("The threshold follows the labels of the name's audit, as inputs drift.", "--adaptive"),
    ] = False
    score: Annotated[
        list[str] | None, _of_promise("The score to gate on. Repeat it, or give auto, to let Demur choose.")
    ] = None
    method: Annotated[
        Literal["lac", "aps", "raps"] | None, _of_promise("How a classifier's sets are made, under coverage.")
    ] = None
    per_class: Annotated[bool, _of_promise("The promise holds for every class.", "--per-class")] = False
    per_segment: Annotated[
        bool, _of_promise("Keep the promise in each --segment, or only over all together.")
    ] = True
    max_width: Annotated[float | None, _amount("Abstain where the interval is wider than this.")] = None

    def settings(self, has_tolerance: bool) -> dict[str, Any]:
        """Give these as fields of a /calibrate body."""
        settings = asdict(self) | {"score": self.score or None}
        if self.score and len(self.score) == 1:
            settings["score"] = self.score[0]
        if has_tolerance and self.guarantee is None:
            settings["guarantee"] = "error"
        return settings
