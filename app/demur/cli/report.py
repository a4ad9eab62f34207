from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from demur.cli import columns, logs
from demur.cli.console import printable, progress, short_errors
from demur.cli.sources import Source
from demur.errors import FileError
from demur.files.independence import Sampling

if TYPE_CHECKING:
    from demur.files.logs.layout import LogLayout
    from demur.files.report.pages import Report


def report(
    file: columns.File,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the report goes.")],
    label: columns.Label = None,
    prob: columns.Prob = None,
    logit: columns.Logit = None,
    prediction: columns.Prediction = None,
    positive: columns.Positive = None,
    classes: columns.Classes = None,
    uncertainty: columns.Uncertainty = None,
    rating: Annotated[str | None, typer.Option(metavar="COL", help="An expert's rating.")] = None,
    join: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A second table with the ratings.")
    ] = None,
    id_: Annotated[str | None, typer.Option("--id", metavar="COL", help="Names each row or line.")] = None,
    subject: columns.Subject = None,
    independent: columns.Independent = False,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="Numbers or dates, to follow each --subject.")
    ] = None,
    noise: Annotated[str | None, typer.Option(metavar="COL", help="The noise level.")] = None,
    split: columns.Split = None,
    only: columns.Only = None,
    bins: Annotated[int, typer.Option(min=1, max=1000, help="Of the reliability plot.")] = 10,
    dates: Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="How to read 01/02/2024.")] = None,
    encoding: columns.Encoding = "utf-8",
    tab: columns.Tab = None,
    skip_incomplete: columns.SkipIncomplete = False,
    segment: columns.Segment = None,
    activation: columns.Activation = None,
    multi_label: columns.MultiLabel = False,
    variance: columns.Variance = None,
    std: columns.Std = None,
    lower: columns.Lower = None,
    upper: columns.Upper = None,
    tolerance: columns.Tolerance = None,
    annotations: columns.Annotations = None,
    match_iou: columns.MatchIou = None,
    correct: logs.Correct = None,
    answer: logs.Answer = None,
    samples: logs.Samples = None,
    passages: logs.Passages = None,
    equivalence: logs.Equivalence = None,
    extract: logs.Extract = None,
    pointer: logs.Pointer = None,
    choices: logs.Choices = None,
    label_match: logs.LabelMatch = None,
    allow_truncated: logs.AllowTruncated = False,
    corroboration: logs.Corroboration = None,
) -> None:
    """Judge a model's uncertainty from a file of its predictions, or a log: tables, plots and a page."""
    parameters = dict(locals())
    with short_errors(), progress() as bar:
        source = Source.of(file, parameters, may_assume=True)
        if time is not None and subject is None:
            raise FileError("--time needs --subject.")
        if join and not (rating and id_):
            raise FileError("--join needs --rating and --id.")
        task = bar.add_task("Reading", total=4)

        def begin(stage: str) -> None:
            bar.update(task, description=stage, advance=1)

        from demur.files.report.write import write_report

        made, sampling = (
            _on_log(file, source.log_layout(), begin)
            if source.sort == "log"
            else _on_table(source, bins, begin)
        )
        begin("Writing")
        write_report(made, out, [file, *filter(None, [join, annotations])])
        begin("Done")
    next_step = f"Next, on other data: {source.calibrate_command(sampling)}"
    for line in (*made.notes, made.verdict, next_step, f"Open {out / 'report.html'}"):
        typer.echo(printable(line))


def _on_table(source: Source, bins: int, begin: Callable[[str], None]) -> tuple["Report", Sampling]:
    """Also gives the options that choose the rows which the report is of."""
    from demur.files.report import classifier, detections, regression
    from demur.files.results.predictions import read_predictions

    name, positive = source.file.name, source.options.get("positive")
    if source.sort == "classes":
        predictions = read_predictions(source.file, source.layout(positive))
        return classifier.report_on_predictions(predictions, name, bins, begin), predictions.sampling
    if positive is not None:
        raise FileError("--positive goes with one --prob. This report has a row for each class.")
    contents = source.contents()
    if source.sort == "multi-label":
        return classifier.report_on_label_sets(contents, name, bins, begin), contents.sampling
    if source.sort == "regression":
        return regression.report_on_regression(contents, name, begin), contents.sampling
    return detections.report_on_detections(contents, name, begin), contents.sampling


def _on_log(file: Path, layout: "LogLayout", begin: Callable[[str], None]) -> tuple["Report", Sampling]:
    from demur.files.logs.judged import JudgedLog
    from demur.files.logs.log import read_log
    from demur.files.report.language import report_on_log
    from demur.runtime import Runtime
    from demur.settings import load_settings
    from demur.wire.fields import as_identifier

    log, settings = read_log(file, layout), load_settings()
    begin("Evaluating")
    runtime = Runtime(settings.device, settings.embedding_model, settings.nli_model)
    judged = JudgedLog(log, runtime)
    segments = [str(as_identifier(each)) for each in log.column("segment")] if "segment" in log.keys else None
    return report_on_log(judged, segments, file.name, begin), log.sampling
