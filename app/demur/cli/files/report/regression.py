"""The report on a regressor's predictions."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from demur.cli.files.report.figures import as_png, label_shares
from demur.cli.files.report.pages import NO_GUARANTEE, Begin, Report, ReportOptions, blocks_of, headlines_of
from demur.cli.files.report.plots import plotted_blocks
from demur.cli.files.report.sections import REGRESSION_SECTIONS
from demur.cli.files.source import Source
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.coverage import Coverage
from demur.engine.analysis.evaluation.analyse import evaluate, outcomes_of
from demur.engine.analysis.evaluation.outcomes import Table, rows_of
from demur.scoring.items.draws import mean_of_each
from demur_core.arrays import Floats
from demur_core.errors import NotEnoughEvidenceError

_ALPHAS, _SEGMENT_ALPHA = (0.01, 0.05, 0.1, 0.2, 0.5), 0.1
_MOST_LISTED, _MOST_DRAWN = 20, 5000
_HEADLINES = [
    ("n", "Rows", "{:,}", "evaluated"),
    ("mae", "MAE", "{:.4g}", "the mean absolute error"),
    ("rmse", "RMSE", "{:.4g}", "the root of the mean squared error"),
    ("accuracy", "Right", "{:.1%}", "within the tolerance"),
    ("within_quantiles", "Inside", "{:.1%}", "of the labels lie between the model's own lower and upper"),
    (
        "within_normal_90",
        "Inside",
        "{:.1%}",
        "of the labels lie within 1.645 standard deviations; 90% is normal",
    ),
    ("spearman", "Rank correlation", "{:+.2f}", "of uncertainty with the size of the error; 0 is chance"),
]


def report_on_regression(source: Source, _: ReportOptions, begin: Begin) -> Report:
    """Report on a regressor's errors, and on the intervals that a calibration would give."""
    begin("Evaluating")
    has_tolerance = source.truth["tolerance"] is not None
    labelled = source.labelled("verdicts" if has_tolerance else "values")
    items, truth = labelled.measured.items, labelled.truth
    assert items.targets is not None
    assert truth.targets is not None
    rows = pd.DataFrame(source.columns).assign(label=truth.targets[:, 0], prediction=items.targets.mean)
    rows = rows.assign(error=(rows["label"] - rows["prediction"]).abs())
    outcomes = outcomes_of(labelled, {})[0]
    if is_scored := bool(np.isfinite(outcomes.uncertainties["uncertainty"]).all()):
        rows["uncertainty"] = outcomes.uncertainties["uncertainty"]
    everything = CalibrationSet(items, truth, labelled.scores)
    notes = list(labelled.measured.warnings)
    if items.subjects is not None:
        notes.append(
            "The intervals and answer rates count each subject once, and are for the average subject."
        )

    metrics = _metrics(rows, everything) | (
        {"accuracy": float(truth.correct.mean())} if has_tolerance else {}
    )
    tables = {
        "interval_widths": _interval_widths(everything),
        "by_segment": _by_segment(everything, rows["error"].to_numpy()),
        "error_by_uncertainty": _error_by_uncertainty(rows) if is_scored else [],
        "largest_errors": rows_of(rows.nlargest(_MOST_LISTED, "error")),
    }
    begin("Drawing")
    plots = {"label_by_prediction": as_png(_draw_labels, rows)}
    if is_scored:
        plots["error_by_uncertainty"] = as_png(_draw_errors, pd.DataFrame(tables["error_by_uncertainty"]))
    blocks = blocks_of(REGRESSION_SECTIONS, tables, plots)
    if has_tolerance and is_scored:
        tables["answer_rates"] = evaluate(outcomes, bins=1)[1]["answer_rates"]
        blocks[1:1] = plotted_blocks(tables, outcomes, only=["answer_rates"])
    verdict = _verdict(metrics, tables["interval_widths"])
    return Report(verdict, headlines_of(metrics, _HEADLINES), notes, blocks, tables | {"metrics": [metrics]})


def _metrics(rows: pd.DataFrame, everything: CalibrationSet) -> dict[str, Any]:
    view, errors = everything.items.targets, rows["error"].to_numpy()
    assert view is not None
    metrics = {"n": len(rows), "mae": float(errors.mean()), "rmse": float(np.sqrt(np.mean(errors**2)))}
    if view.quantiles is not None:
        metrics["within_quantiles"] = float(rows["label"].between(*view.quantiles[:, 0].T).mean())
    if view.std is not None:
        metrics["within_normal_90"] = float(np.mean(errors <= stats.norm.ppf(0.95) * view.std[:, 0]))
    if "uncertainty" in rows and np.ptp(errors) > 0 and np.ptp(rows["uncertainty"].to_numpy()) > 0:
        metrics["spearman"] = float(stats.spearmanr(rows["uncertainty"], errors).statistic)
    return metrics


def _calibrated(rows: CalibrationSet, alpha: float) -> tuple[float | None, Floats, Floats]:
    """The threshold, and each row's width and whether it is covered; NaN where the rows are too few."""
    coverage = Coverage(alpha=alpha)
    with suppress(NotEnoughEvidenceError):
        gate = coverage.fit(rows)
        decisions, threshold = gate.decide(rows.items), gate.description.shown_threshold
        assert decisions.intervals is not None
        assert isinstance(threshold, float)
        widths = np.diff(decisions.intervals).ravel().clip(0)
        missed = coverage.losses(replace(rows.items, subjects=None), decisions, rows.truth).values
        return threshold, widths, 1 - missed
    unknown = np.full(len(rows.items), np.nan)
    return None, unknown, unknown


def _share(rows: CalibrationSet, covered: Floats) -> float:
    """Give the share of the average subject's rows that are covered, or of all rows if there are none."""
    return float(mean_of_each(rows.items.draws.of_item, covered).mean())


def _interval_widths(rows: CalibrationSet) -> Table:
    table = []
    for alpha in _ALPHAS:
        threshold, widths, covered = _calibrated(rows, alpha)
        table.append(
            {"alpha": alpha, "threshold": threshold, "covered": _share(rows, covered)}
            | {"mean_width": widths.mean(), "median_width": np.median(widths)}
        )
    return rows_of(pd.DataFrame(table))


def _by_segment(rows: CalibrationSet, errors: Floats) -> Table:
    if rows.items.segments is None:
        return []
    _, widths, covered = _calibrated(rows, _SEGMENT_ALPHA)
    table = [
        {"segment": name, "n": len(own), "mae": errors[own].mean()}
        | {
            "covered_when_pooled": _share(rows.take(own), covered[own]),
            "mean_width_when_pooled": widths[own].mean(),
        }
        | {"mean_width_by_itself": _calibrated(rows.take(own), _SEGMENT_ALPHA)[1].mean()}
        for name, own in sorted(rows.items.segments.members().items())
    ]
    return rows_of(pd.DataFrame(table))


def _error_by_uncertainty(rows: pd.DataFrame) -> Table:
    ranked = rows.sort_values("uncertainty")
    values, errors = ranked["uncertainty"].to_numpy(), ranked["error"].to_numpy()
    cutoffs = np.unique(np.percentile(values, np.arange(2, 101, 2), method="inverted_cdf"))
    kept = np.searchsorted(values, cutoffs, side="right")
    return rows_of(
        {"cutoff": cutoffs, "n": kept, "share_kept": kept / len(rows)}
        | {"mae": errors.cumsum()[kept - 1] / kept, "rmse": np.sqrt((errors**2).cumsum()[kept - 1] / kept)}
    )


def _draw_labels(figure: Figure, rows: pd.DataFrame) -> None:
    axes, drawn = figure.subplots(), rows.sample(min(len(rows), _MOST_DRAWN), random_state=0)
    axes.scatter(drawn["prediction"], drawn["label"], s=6, alpha=0.4, linewidths=0)
    axes.axline((drawn["prediction"].iloc[0],) * 2, slope=1, linestyle=":", color="#566573")
    axes.set(xlabel="Prediction", ylabel="Label")


def _draw_errors(figure: Figure, table: pd.DataFrame) -> None:
    axes = figure.subplots()
    for name in ("mae", "rmse"):
        axes.plot(table["share_kept"], table[name], ".-", label=name.upper())
    label_shares(axes, "Surest rows kept", "Error", x_too=True)
    axes.yaxis.set_major_formatter("{x:.4g}")
    axes.invert_xaxis()
    axes.legend()


def _verdict(metrics: dict[str, Any], intervals: Table) -> str:
    verdict = f"These {metrics['n']:,} predictions are off by {metrics['mae']:.4g} on average."
    for row in intervals:
        if row["alpha"] == _SEGMENT_ALPHA and row["mean_width"] is not None:
            verdict += f" Intervals that hold 90% of the labels are {row['mean_width']:.4g} wide on average."
    return f"{verdict} {NO_GUARANTEE.format('rows')}"
