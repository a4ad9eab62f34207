"""Making the report on any source, and writing its folder."""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from demur.cli.files.csv_output import write_csv
from demur.cli.files.report import classifier, detections, episodes, language, regression, segmentation
from demur.cli.files.report.command import calibrate_command
from demur.cli.files.report.pages import Begin, Report, ReportOptions, html_page, markdown_page
from demur.cli.files.report.sections import (
    DETECTION_SECTIONS,
    LANGUAGE_SECTIONS,
    REGRESSION_SECTIONS,
    SECTIONS,
    SEGMENTATION_SECTIONS,
)
from demur.cli.files.source import Source, SourceKind
from demur.errors import FileError

_SECTIONS = [
    *SECTIONS,
    *LANGUAGE_SECTIONS.values(),
    *REGRESSION_SECTIONS,
    *DETECTION_SECTIONS,
    *SEGMENTATION_SECTIONS,
]
_TABLES = {section.table for section in _SECTIONS} - {"", "dataset_summary"} | {"metrics", "unmatched_ids"}
_PREDICTION_FILES = [
    "report.html",
    "plots_report.md",
    "dataset_summary.md",
    "by_image.csv",
    "plots/worst_image_[0-9].png",
    *(f"{table}.csv" for table in _TABLES),
    *(f"plots/{section.plot}.png" for section in _SECTIONS if section.plot),
]
_EPISODE_FILES = [
    "report.html",
    "scores.csv",
    "by_task.csv",
    "alarms.csv",
    "plots/steps_spared.png",
    "plots/time_[0-9]*_*.png",
]


class _Contents(NamedTuple):
    """What is particular to the report on one kind of source."""

    make_sections: Callable[[Source, ReportOptions, Begin], Report]
    files: list[str]  # patterns of all that it may write, and so may delete


_CONTENTS: dict[SourceKind, _Contents] = {
    "classes": _Contents(classifier.report_on_predictions, _PREDICTION_FILES),
    "multi-label": _Contents(classifier.report_on_label_sets, _PREDICTION_FILES),
    "regression": _Contents(regression.report_on_regression, _PREDICTION_FILES),
    "detections": _Contents(detections.report_on_detections, _PREDICTION_FILES),
    "pixels": _Contents(segmentation.report_on_segmentation, _PREDICTION_FILES),
    "log": _Contents(language.report_on_log, _PREDICTION_FILES),
    "episodes": _Contents(episodes.report_on_episodes, _EPISODE_FILES),
}


def write_report(
    source: Source, options: ReportOptions, out: Path, read: Sequence[Path | str | None], begin: Begin
) -> Report:
    """Report on a source, in the folder `out`. The files that were `read` are never written over."""
    make_sections, patterns = _CONTENTS[source.kind]
    (out / "plots").mkdir(parents=True, exist_ok=True)  # before the long work, so that a fault shows at once
    earlier = [path for pattern in patterns for path in out.glob(pattern)]
    inputs = {os.path.realpath(path) for path in read if path is not None}
    for path in earlier:
        if os.path.realpath(path) in inputs:
            raise FileError(f"The report would write over {path}. Choose another --out.")

    report = make_sections(source, options, begin)
    report = report._replace(
        notes=source.notes + report.notes, advice_lines=[calibrate_command(source, options, options.alpha)]
    )

    def is_listed(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    begin("Writing")
    for path in earlier:  # they would pass for this run's
        path.unlink(missing_ok=True)
    for name, rows in report.tables.items():
        if rows and is_listed(f"{name}.csv"):
            write_csv(out / f"{name}.csv", rows)
    for name, png in (block.plot for block in report.blocks if block.plot):
        (out / "plots" / f"{name}.png").write_bytes(png)
    pages = {"report.html": html_page(source.name, report), **report.pages}
    if is_listed("plots_report.md"):
        pages["plots_report.md"] = markdown_page(source.name, report)
    for name, page in pages.items():
        (out / name).write_text(page, encoding="utf-8", errors="replace")
    return report
