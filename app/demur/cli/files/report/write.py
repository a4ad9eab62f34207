"""Makes the report that suits a source, and writes its folder: the page, the tables as CSV, and the plots.

Both `demur report` and `demur episodes report` come here. A run replaces the files of an earlier report in
the folder, and leaves everything else alone.
"""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from demur.cli.files.csv_output import write_csv
from demur.cli.files.report import (
    classifier,
    detections,
    episodes,
    figures,
    language,
    regression,
    sections,
    segmentation,
)
from demur.cli.files.report.pages import BeginStage, Report, ReportOptions, html_page, markdown_page
from demur.cli.files.source import Source, SourceKind
from demur.errors import FileError


def _plot_files(*names: str) -> list[str]:
    return [f"plots/{name}.{ending}" for name in names for ending in ("png", "svg")]


_SECTIONS = [
    *sections.CLASSIFIER_SECTIONS,
    *sections.LANGUAGE_SECTIONS,
    *sections.REGRESSION_SECTIONS,
    *sections.DETECTION_SECTIONS,
    *sections.SEGMENTATION_SECTIONS,
]
# The dataset's summary is written as Markdown.
_SECTION_TABLES = {section.table for section in _SECTIONS} - {"", "dataset_summary"}
_PREDICTION_FILES = [
    "report.html",
    "plots_report.md",
    "dataset_summary.md",
    "metrics.csv",
    "unmatched_ids.csv",
    "by_image.csv",
    *(f"{table}.csv" for table in _SECTION_TABLES),
    *_plot_files("worst_image_[0-9]", *(section.plot for section in _SECTIONS if section.plot)),
]
_EPISODE_FILES = [
    "report.html",
    "scores.csv",
    "by_task.csv",
    "alarms.csv",
    *_plot_files("steps_spared", "time_[0-9]*_*"),
]


class _Sort(NamedTuple):
    """What is particular to the report on one kind of source."""

    make: Callable[[Source, ReportOptions, BeginStage], Report]
    files: list[str]  # patterns of all that it may write, and so may delete

    def writes(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.files)


_SORTS: dict[SourceKind, _Sort] = {
    "classes": _Sort(classifier.report_on_predictions, _PREDICTION_FILES),
    "multi-label": _Sort(classifier.report_on_label_sets, _PREDICTION_FILES),
    "regression": _Sort(regression.report_on_regression, _PREDICTION_FILES),
    "detections": _Sort(detections.report_on_detections, _PREDICTION_FILES),
    "pixels": _Sort(segmentation.report_on_segmentation, _PREDICTION_FILES),
    "log": _Sort(language.report_on_log, _PREDICTION_FILES),
    "episodes": _Sort(episodes.report_on_episodes, _EPISODE_FILES),
}


def write_report(
    source: Source, options: ReportOptions, out: Path, read: Sequence[Path | str | None], begin: BeginStage
) -> Report:
    """Report on a source, in the folder `out`. The files that were `read` are never written over."""
    sort = _SORTS[source.kind]
    (out / "plots").mkdir(parents=True, exist_ok=True)  # before the long work, so that a fault shows at once
    earlier = [path for pattern in sort.files for path in out.glob(pattern)]
    _refuse_to_write_over(earlier, read)

    report = sort.make(source, options, begin)
    report = report._replace(notes=source.notes + report.notes)
    drawings = _draw_plots(report, begin("Drawing"))

    begin("Writing")
    for path in earlier:  # they would pass for this run's
        path.unlink(missing_ok=True)
    for name, rows in report.tables.items():
        if rows and sort.writes(f"{name}.csv"):
            write_csv(out / f"{name}.csv", rows)
    for name, drawing in drawings.items():
        (out / "plots" / f"{name}.png").write_bytes(drawing.png)

    svgs = {name: drawing.svg for name, drawing in drawings.items()}
    texts = {f"plots/{name}.svg": svg for name, svg in svgs.items()}
    texts |= {"report.html": html_page(source.name, report, svgs), **report.pages}
    if sort.writes("plots_report.md"):
        texts["plots_report.md"] = markdown_page(source.name, report)
    for name, text in texts.items():
        (out / name).write_text(text, encoding="utf-8", errors="replace")
    return report


def _refuse_to_write_over(replaced: list[Path], read: Sequence[Path | str | None]) -> None:
    inputs = {os.path.realpath(path) for path in read if path is not None}
    for path in replaced:
        if os.path.realpath(path) in inputs:
            raise FileError(f"The report would write over {path}. Choose another --out.")


def _draw_plots(report: Report, show_progress: Callable[[int, int], None]) -> dict[str, figures.Drawing]:
    plots = [block.plot for block in report.blocks if block.plot]
    drawings = {}
    for plot in plots:
        drawings[plot.name] = figures.render(plot.draw)
        show_progress(len(drawings), len(plots))
    return drawings
