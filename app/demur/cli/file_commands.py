"""Defines the commands that read a model's outputs from a file: report, calibrate and back-test.

The file is a table, COCO results, a log or a folder of images. `sources.py` reads it as the options in
`file_options.py` say, and `files/` does the rest.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from demur.cli.console import (
    bar_on_a_terminal,
    existing_engine,
    opened_engine,
    print_lines,
    print_report,
    print_table,
    short_errors,
    stages,
)
from demur.cli.file_options import (
    AnalysisOptions,
    AuditOptions,
    File,
    FileOptions,
    OptionalFile,
    PromiseOptions,
)
from demur.cli.options import Context, Name, Out, StoringOptions, given, option, with_groups
from demur.errors import FileError


@with_groups
def report(
    file: File,
    out: Out,
    file_options: FileOptions,
    analyses: AnalysisOptions,
    alpha: Annotated[float, option("The rate of errors that you can afford. The advice is for it.")] = 0.1,
) -> None:
    """Report how well a model's uncertainty finds its errors, and which gate to calibrate.

    It reads predictions with their labels, and writes a page with plots, and CSV tables. For example:

        demur report results.csv --label y --prob p --out report
    """
    with short_errors(), stages() as begin:
        if analyses.time is not None and file_options.rows.subject is None:
            raise FileError("--time needs --subject.")
        if analyses.join and not (analyses.rating and analyses.id):
            raise FileError("--join needs --rating and --id.")
        if not 0 < alpha < 1:
            raise FileError("--alpha must lie between 0 and 1, such as 0.05.")
        begin("Reading")
        from demur.cli.files.report.pages import ReportOptions
        from demur.cli.files.report.write import write_report
        from demur.cli.sources import read_source

        source = read_source(file, file_options, "report", given(analyses))
        files_read = [file, analyses.join, file_options.annotations]
        options = ReportOptions(file, given(file_options), alpha, bins=analyses.bins)
        made = write_report(source, options, out, files_read, begin)
    print_report(made, out, *made.advice_lines)


@with_groups
def calibrate(
    *,
    file: OptionalFile = None,
    name: Name,
    audit: AuditOptions,
    file_options: FileOptions,
    promise: PromiseOptions,
    storing: StoringOptions,
    context: Context = None,
) -> None:
    """Store a gate that answers or abstains under a promise, from labelled predictions or an audit.

    The data must be new to the model, and like what it will serve. For example:

        demur calibrate results.csv --name churn --label y --prob p --alpha 0.05
    """
    from demur.cli.files.audit.calibrating import calibrate_from_audit
    from demur.cli.files.calibrating import calibrate_and_tell
    from demur.cli.sources import read_source

    settings = {"name": name, **promise.settings(file_options.tolerance is not None), **asdict(storing)}
    if audit.from_audit:
        with existing_engine() as engine:
            _refuse_what_is_about_a_file(file, file_options, context)
            settings |= {"since": audit.since, "tolerance": file_options.tolerance}
            print_lines(calibrate_from_audit(engine, settings, file_options.positive or ()))
        return
    with opened_engine() as engine:
        if file is None:
            raise FileError("Give a file to calibrate on, or --from-audit.")
        if audit.since is not None:
            raise FileError("--since goes with --from-audit.")
        if file_options.segment is None and not promise.per_segment:
            raise FileError("--no-per-segment goes with --segment.")
        source = read_source(file, file_options, "calibrate", given(promise))
        print_lines(source.notes)  # first, since they may say why calibrating fails
        with bar_on_a_terminal("Scoring") as show:
            lines = calibrate_and_tell(engine, source, settings, context, show)
        print_lines(lines)


def _refuse_what_is_about_a_file(file: Path | None, file_options: FileOptions, context: str | None) -> None:
    """Refuse a file, or an option on how to read one, beside --from-audit."""
    from demur.cli.files.places import flag_of

    if file is not None:
        raise FileError(f"Give either {file} or --from-audit, which has its own items and labels.")
    options = [name for name in given(file_options) if name not in ("tolerance", "positive")]
    if context is not None:
        options.append("context")
    if options:
        raise FileError(
            f"{flag_of(options[0])} does not go with --from-audit, which takes each item as it was scored."
        )


@with_groups
def back_test(
    file: File,
    name: Annotated[str, option("The calibration: a name for its active version, or name@3.")],
    file_options: FileOptions,
    context: Context = None,
) -> None:
    """See how a stored calibration would have done on a file. It counts as no feedback."""
    from demur.cli.files import calibrating
    from demur.cli.sources import read_source

    with existing_engine() as engine:
        made = engine.calibration(name)
        source = read_source(file, file_options, "back-test", {"guarantee": made["guarantee"]})
        with bar_on_a_terminal("Scoring") as show:
            lines, table = calibrating.back_test(engine, source, made, context, show)
    print_lines(lines)
    print_table(table)
