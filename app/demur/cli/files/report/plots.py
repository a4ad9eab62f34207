"""Draws the tables that /evaluate makes of any judged rows, as blocks of a report.

A classifier's report has all that its columns allow. Those on a regression and on detections take only the
answer rates. A table's *source* is the uncertainty that ranks its rows: Demur's score, or the model's own.
A *cohort* is the subjects, such as patients, whose labels go the same way over time.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from demur.cli.files.report.figures import (
    COLOURS,
    GREY,
    bar_panels,
    legend_below,
    name_rows,
    named_bars,
    show_as_percent,
    stacked_panels,
)
from demur.cli.files.report.pages import Block, Plot
from demur.cli.files.report.sections import CLASSIFIER_SECTIONS, MOST_SUBJECTS
from demur.cli.files.report.wording import level, number, percent, plot_label
from demur.engine.analysis.evaluation.outcomes import MODEL_UNCERTAINTY, EvaluationRows, Table

_MEASURES = {
    "confidence": "Confidence",
    "uncertainty": "Uncertainty",
    MODEL_UNCERTAINTY: "The model's own uncertainty",
}
_MOST_GROUPS = 12
_MOST_CLASSES = 20
_MOST_POINTS = 500  # of one subject's line
_RATING_BANDS = 6
# The tables whose numbers the page shows beside their plot.
_SHOWN_TABLES = ("answer_rates", "rating_summary", "cohort_summary", "noise_sensitivity")


def plotted_blocks(
    tables: dict[str, Table], outcomes: EvaluationRows, only: Collection[str] = ()
) -> list[Block]:
    """Return a block for each plot that the tables allow, or `only` for those of some tables."""
    blocks = []
    for plot, name, title, reading in CLASSIFIER_SECTIONS:
        if tables.get(name) and (not only or name in only):
            draw = partial(_DRAW_TABLE[name], table=pd.DataFrame(tables[name]), outcomes=outcomes)
            numbers = tables[name] if name in _SHOWN_TABLES else []
            blocks.append(Block(title, reading, Plot(plot, draw), numbers))
    return blocks


def _ranked_by(source: object, outcomes: EvaluationRows) -> str:
    if source == MODEL_UNCERTAINTY:
        return "by the model's own uncertainty"
    return "by uncertainty" if outcomes.classes is None else "by confidence"


def _accuracy_and_f1(axes: Axes, x: Any, rows: pd.DataFrame, suffix: str = "", **style: Any) -> None:
    """Draw a line for accuracy and, where there is one, a dashed line of the same colour for F1."""
    (line,) = axes.plot(x, rows["accuracy"].astype(float), label=f"Accuracy{suffix}", **style)
    if rows["f1"].notna().any():
        axes.plot(x, rows["f1"].astype(float), "--", label=f"F1{suffix}", color=line.get_color(), **style)
    show_as_percent(axes)


def _answer_rates(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    sources = table.groupby("source", sort=False)
    panels = bar_panels(figure, len(sources), table["alpha"].nunique())
    for axes, (source, rows), colour in zip(panels, sources, COLOURS, strict=False):
        names = [f"At most {level(alpha)} wrong" for alpha in rows["alpha"]]
        named_bars(axes, names, rows["answer_rate"], percent, [colour])
        axes.set_xlim(0, 1.2)  # the panels share a scale, with room for a value after the longest bar
        axes.set_title(f"Gated {_ranked_by(source, outcomes)}")


def _percentiles(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    axes = figure.subplots()
    for source, rows in table[table["percentile"] > 0].groupby("source", sort=False):
        _accuracy_and_f1(axes, rows["percentile"] / 100, rows, f" {_ranked_by(source, outcomes)}")
    axes.set_xlabel("Surest rows kept")
    show_as_percent(axes, x=True)
    axes.invert_xaxis()
    legend_below(figure, *axes.get_legend_handles_labels())


def _cutoffs(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    sources = table.groupby("source", sort=False)
    panels = stacked_panels(figure, len(sources))
    for axes, (source, rows) in zip(panels, sources, strict=True):
        _accuracy_and_f1(axes, rows["cutoff"], rows)
        axes.plot(rows["cutoff"], rows["share_kept"], ":", color=GREY, label="Rows kept")
        axes.set_xlabel(f"Cut-off on {_MEASURES[str(source)].lower()}")
    legend_below(figure, *panels[0].get_legend_handles_labels(), columns=3)


def _threshold_sweep(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    axes = figure.subplots()
    _accuracy_and_f1(axes, table["threshold"], table)
    axes.set_xlabel("Least probability that is called positive")
    legend_below(figure, *axes.get_legend_handles_labels(), columns=2)


def _reliability(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    """Draw how often each bin came true, above a histogram of the bins."""
    curve, counts = stacked_panels(figure, 2, height=160, height_ratios=(3, 1), sharex=True)
    filled = table[table["n"] > 0]
    if "accuracy" in table:
        predicted, observed = filled["mean_confidence"], filled["accuracy"]
        xlabel, ylabel = "Confidence", "Accuracy"
    else:
        predicted, observed = filled["mean_probability"], filled["positive_share"]
        xlabel, ylabel = "Probability of the positive class", "Positive rows"
    curve.plot([0, 1], [0, 1], ":", color=GREY)
    curve.plot(predicted.astype(float), observed.astype(float), "o-")
    curve.set_ylabel(ylabel)
    show_as_percent(curve, x=True)
    widths = table["high"] - table["low"]
    counts.bar(table["low"], table["n"], widths, align="edge", color="#9aa5b1", edgecolor="white")
    counts.set(xlabel=xlabel, ylabel="Rows")


def _ratings(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    """Draw a box for each of the commonest ratings, or for each band of ratings that take many values."""
    rating = outcomes.columns["rating"]
    if pd.api.types.is_numeric_dtype(rating) and rating.nunique() > _MOST_GROUPS:
        rating = pd.qcut(rating, _RATING_BANDS, duplicates="drop", precision=2)
    is_common = rating.isin(rating.value_counts().index[:_MOST_GROUPS])
    measures = outcomes.measures
    groups = list(measures.groupby(rating.where(is_common), observed=True))
    panels = bar_panels(figure, len(measures.columns), len(groups) + 1)
    for axes, name in zip(panels, measures.columns, strict=True):
        for place, (_, rows) in enumerate(groups):
            low, first_quartile, median, third_quartile, high = rows[name].quantile(
                [0.05, 0.25, 0.5, 0.75, 0.95]
            )
            axes.plot([low, high], [place, place], color=GREY, linewidth=1, zorder=1)
            axes.barh(place, third_quartile - first_quartile, 0.36, first_quartile, color="#a9d3c5")
            axes.plot(median, place, "|", color=COLOURS[0], markersize=12, markeredgewidth=2)
        name_rows(axes, [f"Rated {plot_label(value)}" for value, _ in groups])
        axes.use_sticky_edges = False
        axes.set_title(_MEASURES[name])


def _trajectories(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    """Draw each subject's uncertainty against the time since its first row, in its cohort's colour."""
    axes = figure.subplots()
    cohort_of = table.nlargest(MOST_SUBJECTS, "n").set_index("subject")["cohort"]
    colour_of = dict(zip(cohort_of.value_counts().index, COLOURS, strict=False))
    items = outcomes.measures.assign(subject=outcomes.columns["subject"], time=outcomes.columns["time"])
    is_dated = pd.api.types.is_datetime64_any_dtype(items["time"])
    drawn = items[items["subject"].isin(cohort_of.index)].sort_values("time")
    line_of = {}
    for subject, all_rows in drawn.groupby("subject"):
        rows = all_rows.iloc[:: 1 + len(all_rows) // _MOST_POINTS]
        since = rows["time"] - rows["time"].iloc[0]
        if is_dated:
            since = since / pd.Timedelta(days=1)
        cohort = cohort_of[subject] if cohort_of[subject] in colour_of else "other"
        colour = colour_of.get(cohort, "#bbb")
        (line_of[cohort],) = axes.plot(
            since, rows["uncertainty"], ".-", color=colour, alpha=0.6, linewidth=1, rasterized=True
        )
    unit = "Days" if is_dated else "Time"
    axes.set(xlabel=f"{unit} since the subject's first row", ylabel="Uncertainty")
    legend_below(figure, list(line_of.values()), list(map(plot_label, line_of)))


def _cohorts(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    rows = table.nlargest(_MOST_GROUPS, "n_subjects")
    uncertainty, accuracy = bar_panels(figure, 2, len(rows))
    named_bars(uncertainty, rows["cohort"], rows["mean_uncertainty"].astype(float).fillna(0), number)
    uncertainty.set_title("Mean uncertainty")
    named_bars(accuracy, rows["cohort"], rows["accuracy"], percent)
    accuracy.set_title("Accuracy")


def _class_balance(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    rows = table[table["overall"]].nlargest(_MOST_CLASSES, "n")
    (axes,) = bar_panels(figure, 1, len(rows))
    named_bars(axes, rows["label"], rows["n"], "{:,}".format)
    axes.set_title("Rows")


def _noise(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    quality, doubt = stacked_panels(figure, 2, sharex=True)
    is_numeric = pd.api.types.is_numeric_dtype(table["noise"])
    places = table["noise"] if is_numeric else np.arange(len(table))
    _accuracy_and_f1(quality, places, table, marker=".")
    quality.legend()
    lines = {"mean_uncertainty": "Uncertainty", f"mean_{MODEL_UNCERTAINTY}": "The model's own", "ece": "ECE"}
    for column, label in lines.items():
        if column in table:
            doubt.plot(places, table[column].astype(float), ".-", label=label)
    doubt.set_xlabel("Noise level")
    doubt.legend()
    if not is_numeric:
        step = 1 + len(table) // _MOST_GROUPS
        names = [plot_label(name, widest=12) for name in table["noise"]]
        doubt.set_xticks(places[::step], names[::step], rotation=45, ha="right", rotation_mode="anchor")


_DRAW_TABLE: dict[str, Callable[..., None]] = {
    "answer_rates": _answer_rates,
    "performance_uncertainty_percentile_cutoff": _percentiles,
    "performance_uncertainty_cutoff": _cutoffs,
    "calibration_bins": _reliability,
    "calibration_bins_positive": _reliability,
    "performance_threshold_sweep": _threshold_sweep,
    "rating_summary": _ratings,
    "subject_summary": _trajectories,
    "cohort_summary": _cohorts,
    "noise_sensitivity": _noise,
    "dataset_summary": _class_balance,
}
