"""The analyses that any judged items allow, as blocks of a report with a plot for each."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from demur.cli.files.report.figures import COLOURS, as_png, label_shares
from demur.cli.files.report.pages import Block
from demur.cli.files.report.sections import MOST_SUBJECTS, SECTIONS
from demur.engine.analysis.evaluation.outcomes import OWN_UNCERTAINTY, EvaluationRows, Table
from demur.errors import excerpt

SOURCES = {"uncertainty": "by confidence", OWN_UNCERTAINTY: "by the model's own uncertainty"}
_MEASURES = {
    "confidence": "Confidence",
    "uncertainty": "Uncertainty",
    OWN_UNCERTAINTY: "The model's own uncertainty",
}
_MOST_GROUPS = 12
_SHOWN_TABLES = ("answer_rates", "rating_summary", "cohort_summary", "noise_sensitivity")


def _label(value: object) -> str:
    text = (
        "(none)"
        if value is None or value != value
        else f"{value:g}"
        if isinstance(value, float)
        else str(value)
    )
    return excerpt("".join(each if each.isprintable() else " " for each in text), 36)


def _accuracy_and_f1(axes: Axes, x: Any, rows: pd.DataFrame, suffix: str = "", **style: Any) -> None:
    (line,) = axes.plot(x, rows["accuracy"].astype(float), label=f"Accuracy{suffix}", **style)
    if rows["f1"].notna().any():
        axes.plot(x, rows["f1"].astype(float), "--", label=f"F1{suffix}", color=line.get_color(), **style)
    axes.legend()


def _ranked_by(source: object, outcomes: EvaluationRows) -> str:
    return "by uncertainty" if source == "uncertainty" and outcomes.classes is None else SOURCES[str(source)]


def _answer_rates(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    axes, sources = figure.subplots(), table.groupby("source", sort=False)
    width = 0.8 / len(sources)
    for number, (source, rows) in enumerate(sources):
        places = np.arange(len(rows)) + (number - (len(sources) - 1) / 2) * width
        bars = axes.bar(places, rows["answer_rate"], width, label=f"Gated {_ranked_by(source, outcomes)}")
        axes.bar_label(bars, [f"{np.floor(100 * rate):.0f}%" for rate in rows["answer_rate"]], fontsize=8)
        axes.set_xticks(range(len(rows)), [f"{100 * alpha:g}%" for alpha in rows["alpha"]])
    label_shares(axes, "Error allowed among the answers", "Answered")
    axes.set_ylim(0, 1.08)
    axes.xaxis.grid(False)
    figure.legend(loc="outside upper center", ncols=2)


def _percentiles(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    axes = figure.subplots()
    for source, rows in table[table["percentile"] > 0].groupby("source", sort=False):
        _accuracy_and_f1(axes, rows["percentile"] / 100, rows, f", ranked {_ranked_by(source, outcomes)}")
    label_shares(axes, "Surest rows kept, by percentile", "", x_too=True)
    axes.invert_xaxis()


def _cutoffs(figure: Figure, table: pd.DataFrame, _: EvaluationRows) -> None:
    sources = table.groupby("source", sort=False)
    for axes, (source, rows) in zip(figure.subplots(1, len(sources), squeeze=False)[0], sources, strict=True):
        axes.plot(rows["cutoff"], rows["share_kept"], ":", color="#566573", label="Rows kept")
        _accuracy_and_f1(axes, rows["cutoff"], rows)
        label_shares(axes, f"Cut-off: {_MEASURES[str(source)].lower()}", "")


def _sweep(figure: Figure, table: pd.DataFrame, _: EvaluationRows) -> None:
    axes = figure.subplots()
    _accuracy_and_f1(axes, table["threshold"], table)
    label_shares(axes, "Probability from which a row is called positive", "")


def _reliability(figure: Figure, table: pd.DataFrame, _: EvaluationRows) -> None:
    curve, counts = figure.subplots(1, 2, width_ratios=(3, 2))
    predicted, observed = (table[table["n"] > 0].iloc[:, place].astype(float) for place in (3, 4))
    is_top = "accuracy" in table
    xlabel = "Confidence" if is_top else "Probability of the positive class"
    curve.plot([0, 1], [0, 1], ":", color="#566573")
    curve.plot(predicted, observed, "o-")
    label_shares(curve, xlabel, "Accuracy" if is_top else "Positive rows", x_too=True)
    counts.bar(
        table["low"],
        table["n"],
        table["high"] - table["low"],
        align="edge",
        color="#9aa5b1",
        edgecolor="white",
    )
    counts.set(xlabel=xlabel, ylabel="Rows")


def _ratings(figure: Figure, _: pd.DataFrame, outcomes: EvaluationRows) -> None:
    rating, measures = outcomes.columns["rating"], outcomes.measures
    if pd.api.types.is_numeric_dtype(rating) and rating.nunique() > _MOST_GROUPS:
        rating = pd.qcut(rating, 6, duplicates="drop", precision=2)
    groups = list(
        measures.groupby(rating.where(rating.isin(rating.value_counts().index[:_MOST_GROUPS])), observed=True)
    )
    for axes, name in zip(figure.subplots(1, len(measures.columns)), measures.columns, strict=True):
        if groups:
            axes.boxplot(
                [rows[name].dropna() for _, rows in groups],
                whis=(5, 95),
                showfliers=False,
                medianprops={"color": COLOURS[0], "linewidth": 2},
            )
        labels = [_label(value) for value, _ in groups]
        axes.set_xticks(range(1, len(groups) + 1), labels, rotation=60 if len("".join(labels)) > 24 else 0)
        axes.set(xlabel="Rating", title=_MEASURES[name])


def _trajectories(figure: Figure, table: pd.DataFrame, outcomes: EvaluationRows) -> None:
    axes = figure.subplots()
    shown = table.nlargest(MOST_SUBJECTS, "n").set_index("subject")["cohort"]
    items = outcomes.measures.assign(subject=outcomes.columns["subject"], time=outcomes.columns["time"])
    colours, lines = dict(zip(shown.value_counts().index, COLOURS, strict=False)), {}
    for subject, rows in items[items["subject"].isin(shown.index)].sort_values("time").groupby("subject"):
        rows, cohort = rows.iloc[:: 1 + len(rows) // 500], shown[subject]
        since = rows["time"] - rows["time"].iloc[0]
        is_dated = pd.api.types.is_timedelta64_dtype(since)
        x = since / pd.Timedelta(days=1) if is_dated else since
        (line,) = axes.plot(
            x, rows["uncertainty"], ".-", color=colours.get(cohort, "#bbb"), alpha=0.6, linewidth=1
        )
        lines[cohort if cohort in colours else "other"] = line
        axes.set(
            xlabel=f"{'Days' if is_dated else 'Time'} since the subject's first row", ylabel="Uncertainty"
        )
    figure.legend(list(lines.values()), list(map(_label, lines)), loc="outside right upper")


def _bars(figure: Figure, names: Any, panels: dict[str, Any]) -> None:
    every = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, values) in zip(every, panels.items(), strict=True):
        axes.barh(range(len(names)), values, 0.6)
        axes.set_xlabel(title)
    every[0].set_yticks(range(len(names)), list(map(_label, names)))
    every[0].invert_yaxis()


def _cohorts(figure: Figure, table: pd.DataFrame, _: EvaluationRows) -> None:
    rows = table.nlargest(_MOST_GROUPS, "n_subjects")
    _bars(
        figure,
        rows["cohort"],
        {
            "Subjects": rows["n_subjects"],
            "Mean uncertainty": rows["mean_uncertainty"],
            "Accuracy": rows["accuracy"],
        },
    )


def _balance(figure: Figure, table: pd.DataFrame, _: EvaluationRows) -> None:
    rows = table[table["overall"]].nlargest(20, "n")
    _bars(figure, rows["label"], {"Rows": rows["n"]})


def _noise(figure: Figure, table: pd.DataFrame, _: EvaluationRows) -> None:
    quality, doubt = figure.subplots(1, 2)
    levels = (
        table["noise"] if pd.api.types.is_numeric_dtype(table["noise"]) else list(map(_label, table["noise"]))
    )
    _accuracy_and_f1(quality, levels, table, marker=".")
    label_shares(quality, "Noise level", "")
    lines = {"mean_uncertainty": "Uncertainty", f"mean_{OWN_UNCERTAINTY}": "The model's own", "ece": "ECE"}
    for column in filter(table.__contains__, lines):
        doubt.plot(levels, table[column].astype(float), ".-", label=lines[column])
    doubt.set_xlabel("Noise level")
    doubt.legend()


_DRAW_TABLE: dict[str, Callable[[Figure, pd.DataFrame, EvaluationRows], None]] = {
    "answer_rates": _answer_rates,
    "performance_uncertainty_percentile_cutoff": _percentiles,
    "performance_uncertainty_cutoff": _cutoffs,
    "calibration_bins": _reliability,
    "calibration_bins_positive": _reliability,
    "performance_threshold_sweep": _sweep,
    "rating_summary": _ratings,
    "subject_summary": _trajectories,
    "cohort_summary": _cohorts,
    "noise_sensitivity": _noise,
    "dataset_summary": _balance,
}


def plotted_blocks(
    tables: dict[str, Table], outcomes: EvaluationRows, only: Collection[str] = ()
) -> list[Block]:
    """Draw each plot that the tables allow, or `only` those of some tables."""
    blocks = []
    for plot, name, title, reading in SECTIONS:
        if tables.get(name) and (not only or name in only):
            png = as_png(_DRAW_TABLE[name], pd.DataFrame(tables[name]), outcomes)
            blocks.append(Block(title, reading, (plot, png), tables[name] if name in _SHOWN_TABLES else []))
    return blocks
