"""The options that say how to read a file of predictions, shared by `report` and `calibrate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

File = Annotated[
    Path,
    typer.Argument(
        help="CSV, TSV, xlsx, Parquet or npz, with a row per prediction; a detector's COCO results; "
        "or a language model's JSON Lines log, with a line per prompt."
    ),
]
Label = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COL",
        help="The true class or value, or a log's accepted answers. Repeat it for a multi-label's flags.",
    ),
]
Prob = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COL",
        help="The positive class's probability, or repeat it for each class. "
        "With --prediction, that label's confidence.",
    ),
]
Logit = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COL", help="In place of --prob: a sigmoid's one logit, or repeat it for each class."
    ),
]
Prediction = Annotated[
    str | None,
    typer.Option(
        metavar="COL",
        help="The predicted class, where --prob is its confidence. Without --prob, a regressor's prediction.",
    ),
]
Positive = Annotated[str | None, typer.Option(metavar="LABEL", help="The class of a single --prob.")]
Positives = Annotated[
    list[str] | None,
    typer.Option(
        "--positive", metavar="LABEL", help="The class of a single --prob, and what recall must not miss."
    ),
]
Classes = Annotated[
    list[str] | None, typer.Option("--class", metavar="LABEL", help="The class of each --prob, in order.")
]
Uncertainty = Annotated[str | None, typer.Option(metavar="COL", help="The model's own; higher is less sure.")]
Encoding = Annotated[str, typer.Option(help="Of a text file.")]
Tab = Annotated[str | None, typer.Option("--sheet", help="Which sheet of a workbook.")]
SkipIncomplete = Annotated[
    bool, typer.Option("--skip-incomplete", help="Leave out, and count, rows that lack a needed value.")
]
Segment = Annotated[
    str | None,
    typer.Option(metavar="COL", help="Each row's customer or task. In a log or COCO's images, its key."),
]
Activation = Annotated[
    Literal["softmax", "sigmoid"] | None,
    typer.Option(help="With sigmoid, requests give one --prob as it is, and several are multi-label."),
]
MultiLabel = Annotated[bool, typer.Option("--multi-label", help="A row may have several labels, or none.")]

_ROWS = "Which rows count"
Subject = Annotated[
    str | None,
    typer.Option(
        metavar="COL",
        help="The patient, clip or conversation that each row comes from. Each counts as one draw.",
        rich_help_panel=_ROWS,
    ),
]
Independent = Annotated[
    bool,
    typer.Option(
        "--independent", help="The rows are unrelated, although an id repeats.", rich_help_panel=_ROWS
    ),
]
Split = Annotated[
    str | None,
    typer.Option(metavar="COL", help="Each row's split, such as train or test.", rich_help_panel=_ROWS),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        metavar="VALUE", help="Use just the rows of this split. Repeat it for more.", rich_help_panel=_ROWS
    ),
]


def _of_regression(help: str, metavar: str = "COL", **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="For a regression", **limits)


Variance = Annotated[str | None, _of_regression("The variance of --prediction.")]
Std = Annotated[str | None, _of_regression("Or its standard deviation.")]
Lower = Annotated[str | None, _of_regression("A quantile regressor's lower output.")]
Upper = Annotated[str | None, _of_regression("And its upper one.")]
Tolerance = Annotated[
    float | None, _of_regression("How far from its label a prediction is still right.", "NUMBER", min=0)
]
MaxWidth = Annotated[float | None, _of_regression("Wider intervals abstain.", "NUMBER", min=0)]

_COCO = "For COCO results"
Annotations = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="The true boxes, such as instances_val2017.json.", rich_help_panel=_COCO
    ),
]
MatchIou = Annotated[
    float | None,
    typer.Option(
        metavar="NUMBER", help="The least IoU of a right detection; 0.5 by default.", rich_help_panel=_COCO
    ),
]
