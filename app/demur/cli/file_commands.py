"""The commands that read a table, COCO results or a log: to report, to calibrate, or to try a calibration."""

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
from demur.cli.file_options import Analyses, File, FromAudit, OptionalFile, Promise, Reading
from demur.cli.options import Context, Name, Out, Storing, given, option, with_groups
from demur.errors import FileError


@with_groups
def report(
    file: File,
    out: Out,
    reading: Reading,
    analyses: Analyses,
    alpha: Annotated[float, option("The rate of errors that you can afford. The advice is for it.")] = 0.1,
) -> None:
    """Judge a model's uncertainty from a file of its predictions, or a log: tables, plots and a page."""
    with short_errors(), stages() as begin:
        if analyses.time is not None and reading.rows.subject is None:
            raise FileError("--time needs --subject.")
        if analyses.join and not (analyses.rating and analyses.id):
            raise FileError("--join needs --rating and --id.")
        if not 0 < alpha < 1:
            raise FileError("--alpha must lie between 0 and 1, such as 0.05.")
        begin("Reading")
        from demur.cli.files.report.pages import ReportOptions
        from demur.cli.files.report.write import write_report
        from demur.cli.sources import read_source

        source = read_source(file, reading, "report", given(analyses))
        read = [file, analyses.join, reading.annotations]
        options = ReportOptions(file, given(reading), alpha, bins=analyses.bins)
        made = write_report(source, options, out, read, begin)
    print_report(made, out, *made.advice_lines)


@with_groups
def calibrate(
    *,
    file: OptionalFile = None,
    name: Name,
    audit: FromAudit,
    reading: Reading,
    promise: Promise,
    storing: Storing,
    context: Context = None,
) -> None:
    """Calibrate from predictions, a log, a folder of images or an audit. --uncertainty gates on a column."""
    from demur.cli.files.audit.calibrating import calibrate_from_audit
    from demur.cli.files.calibrating import calibrate_and_tell
    from demur.cli.sources import read_source

    settings = {"name": name, **promise.settings(reading.tolerance is not None), **asdict(storing)}
    if audit.from_audit:
        with existing_engine() as engine:
            _refuse_what_is_about_a_file(file, reading, context)
            settings |= {"since": audit.since, "tolerance": reading.tolerance}
            print_lines(calibrate_from_audit(engine, settings, reading.positive or ()))
        return
    with opened_engine() as engine:
        if file is None:
            raise FileError("Give a file to calibrate on, or --from-audit.")
        if audit.since is not None:
            raise FileError("--since goes with --from-audit.")
        if reading.segment is None and not promise.per_segment:
            raise FileError("--no-per-segment goes with --segment.")
        source = read_source(file, reading, "calibrate", given(promise))
        with bar_on_a_terminal("Scoring") as show:
            lines = calibrate_and_tell(engine, source, settings, context, show)
        print_lines(lines)


def _refuse_what_is_about_a_file(file: Path | None, reading: Reading, context: str | None) -> None:
    from demur.cli.files.places import flag_of

    if file is not None:
        raise FileError(f"Give either {file} or --from-audit, which has its own items and labels.")
    options = [name for name in given(reading) if name not in ("tolerance", "positive")]
    if context is not None:
        options.append("context")
    if options:
        raise FileError(
            f"{flag_of(options[0])} does not go with --from-audit, which takes each item as it was scored."
        )


@with_groups
def back_test(
    file: File, name: Annotated[str, option("name, or name@3")], reading: Reading, context: Context = None
) -> None:
    """See how a stored calibration would have done on a file. It counts as no feedback."""
    from demur.cli.files import calibrating
    from demur.cli.sources import read_source

    with existing_engine() as engine:
        made = engine.calibration(name)
        source = read_source(file, reading, "back-test", {"guarantee": made["guarantee"]})
        with bar_on_a_terminal("Scoring") as show:
            lines, table = calibrating.back_test(engine, source, made, context, show)
    print_lines(lines)
    print_table(table)
