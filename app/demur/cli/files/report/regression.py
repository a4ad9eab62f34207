"""Makes the report on a regressor's table: its errors, and the intervals that a calibration would give.

It advises intervals that hold the label. With --tolerance a prediction is right or wrong, and if the model
also gives its spread, a gate on error is advised in their place.

A *trial* is a gate that was calibrated on the table at one alpha, with its decisions on the same rows.
`Trials` has one for each alpha, or None where the rows support no gate. A *candidate* is a score with its
trials, and a *card* is a headline figure.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from demur.cli.files.report.advice import Adviser, Proposal
from demur.cli.files.report.figures import GREY, legend_below, show_as_percent
from demur.cli.files.report.gates import (
    Candidate,
    Trial,
    Trials,
    answer_rates,
    nearest_trial,
    rows_to_calibrate,
    try_alphas,
    try_gate,
)
from demur.cli.files.report.pages import (
    Advice,
    BeginStage,
    Draw,
    Headline,
    Metric,
    Report,
    ReportOptions,
    blocks_of,
    headlines_of,
)
from demur.cli.files.report.plots import plotted_blocks
from demur.cli.files.report.sections import REGRESSION_SECTIONS
from demur.cli.files.report.wording import in_quotes, level, number, percent
from demur.cli.files.source import Source
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.coverage import Coverage
from demur.engine.analysis.evaluation.analyse import evaluation_rows_of
from demur.engine.analysis.evaluation.outcomes import Table, rows_of
from demur.scoring.items.draws import mean_of_each
from demur_core.arrays import Floats

_ALPHAS = (0.01, 0.05, 0.1, 0.2, 0.5)
_MOST_LISTED = 20
_MOST_DRAWN = 5000
_METRICS = [
    Metric("n", "Rows", "{:,}".format, "evaluated"),
    Metric("mae", "MAE", number, "the mean absolute error"),
    Metric("rmse", "RMSE", number, "the root of the mean squared error"),
    Metric("accuracy", "Right", percent, "within the tolerance"),
    Metric("within_quantiles", "Inside", percent, "of the labels lie between the model's lower and upper"),
    Metric("within_normal_90", "Inside", percent, "of the labels lie within 1.645 std; 90% is normal"),
    Metric("spearman", "Rank correlation", "{:+.2f}".format, "of uncertainty with the error; 0 is chance"),
]


def report_on_regression(source: Source, options: ReportOptions, begin: BeginStage) -> Report:
    """Report on a regressor's errors, and on the intervals that a calibration would give."""
    begin("Evaluating")
    has_tolerance = source.truth["tolerance"] is not None
    # Verdicts say whether each row is right, and values are only the true numbers.
    labelled = source.labelled("verdicts" if has_tolerance else "values")
    rows = rows_to_calibrate(labelled)
    outcomes, _ = evaluation_rows_of(labelled, {})
    frame = _frame_of(source, rows, outcomes.uncertainties["uncertainty"])
    has_uncertainty = "uncertainty" in frame
    notes = list(labelled.measured.warnings)
    if rows.items.subjects is not None:
        notes.append(
            "The intervals and answer rates count each subject once, and are for the average subject."
        )

    metrics = _metrics(frame, rows)
    if has_tolerance:
        metrics["accuracy"] = float(rows.truth.correct.mean())
    intervals = try_alphas(Coverage, rows, options.alpha, _ALPHAS)
    tables = {
        "interval_widths": _interval_widths(intervals),
        "by_segment": _by_segment(rows, frame["error"].to_numpy(), options.alpha),
        "largest_errors": rows_of(frame.nlargest(_MOST_LISTED, "error")),
    }
    plots: dict[str, Draw] = {"label_by_prediction": partial(_draw_labels, frame=frame)}
    if has_uncertainty:
        tables["error_by_uncertainty"] = _error_by_uncertainty(frame)
        plots["error_by_uncertainty"] = partial(_draw_errors, table=tables["error_by_uncertainty"])
    blocks = blocks_of(REGRESSION_SECTIONS, tables, plots)

    adviser = Adviser(source, options, f"these {len(frame):,} rows")
    if has_tolerance and has_uncertainty:
        candidate = Candidate.tried("uncertainty", _spread_of(options), rows, options.alpha)
        tables["answer_rates"] = answer_rates([candidate])
        blocks = plotted_blocks(tables, outcomes, only=["answer_rates"]) + blocks
        advice = [adviser.on_error(candidate)]
        cards = [adviser.answered_card(candidate)]
        if nearest_trial(candidate.trials, options.alpha) is None:
            advice.append(_advice_on_intervals(adviser, intervals, frame))
    else:
        advice = [_advice_on_intervals(adviser, intervals, frame)]
        cards = _width_cards(intervals, options.alpha)

    verdict = f"These {len(frame):,} predictions are off by {number(metrics['mae'])} on average."
    headlines = cards + headlines_of(metrics, _METRICS)
    return Report(advice, verdict, headlines, notes, blocks, tables | {"metrics": [metrics]})


def _frame_of(source: Source, rows: CalibrationSet, uncertainty: Floats) -> pd.DataFrame:
    """Tabulate each row's label, prediction and error, and its uncertainty if every row has one."""
    assert rows.items.targets is not None
    assert rows.truth.targets is not None
    frame = pd.DataFrame(source.columns)
    frame["label"] = rows.truth.targets[:, 0]
    frame["prediction"] = rows.items.targets.mean
    frame["error"] = (frame["label"] - frame["prediction"]).abs()
    if np.isfinite(uncertainty).all():
        frame["uncertainty"] = uncertainty
    return frame


def _spread_of(options: ReportOptions) -> str:
    """Name the columns that give the model's spread, or return nothing if there are none."""
    roles = [role for role in ("std", "variance", "lower", "upper") if role in options.reading]
    if not roles:
        return ""
    return "the spread in " + " and ".join(in_quotes(options.reading[role]) for role in roles)


def _advice_on_intervals(adviser: Adviser, intervals: Trials, frame: pd.DataFrame) -> Advice:
    """Advise the coverage guarantee, which takes no tolerance."""

    def effect(trial: Trial) -> str:
        return (
            f"Calibrated to hold {level(1 - trial.alpha)} of the labels, they are "
            f"{number(_widths(trial).mean())} wide on average, on {adviser.things}."
        )

    spread = _spread_of(adviser.options)
    # These amend the advised `demur calibrate` command, where None takes an option away.
    flags: dict[str, Any] = {"guarantee": "coverage", "tolerance": None}
    if "tolerance" in adviser.options.reading and not spread:
        # With neither --tolerance nor --max-width, labels that are a few whole numbers would be taken for
        # classes. So give a width that no interval reaches.
        flags["max_width"] = math.ceil(2 * np.ptp(frame[["label", "prediction"]].to_numpy())) + 1
    proposal = Proposal(
        title=f"Give intervals that follow {spread}" if spread else "Give each prediction an interval",
        aim=f"intervals that hold {level(1 - adviser.options.alpha)} of the labels",
        need=f"It takes at least {adviser.least_draws:,} independent rows.",
        effect=effect,
        flags=flags,
    )
    return adviser.on(proposal, intervals)


def _width_cards(intervals: Trials, alpha: float) -> list[Headline]:
    """Return the headline figure of the advised intervals, if there are any."""
    trial = nearest_trial(intervals, alpha)
    if trial is None:
        return []
    meaning = f"the mean width of intervals that hold {level(1 - trial.alpha)} of the labels"
    return [Headline("Width", number(_widths(trial).mean()), meaning)]


def _metrics(frame: pd.DataFrame, rows: CalibrationSet) -> dict[str, Any]:
    """Measure the errors, and how well any spread that the model gives describes them."""
    view = rows.items.targets
    assert view is not None
    errors = frame["error"].to_numpy()
    metrics = {"n": len(frame), "mae": float(errors.mean()), "rmse": float(np.sqrt(np.mean(errors**2)))}
    if view.quantiles is not None:
        lower, upper = view.quantiles[:, 0].T
        metrics["within_quantiles"] = float(frame["label"].between(lower, upper).mean())
    if view.std is not None:
        metrics["within_normal_90"] = float(np.mean(errors <= stats.norm.ppf(0.95) * view.std[:, 0]))
    if "uncertainty" in frame and np.ptp(errors) > 0 and frame["uncertainty"].nunique() > 1:
        metrics["spearman"] = float(stats.spearmanr(frame["uncertainty"], errors).statistic)
    return metrics


def _widths(trial: Trial) -> Floats:
    """Return the width of each answered row's interval. A segment that got no gate answers no rows."""
    assert trial.decisions.intervals is not None
    widths = np.diff(trial.decisions.intervals).ravel().clip(0)
    return np.asarray(widths[trial.decisions.answered])


def _interval_widths(intervals: Trials) -> Table:
    table = []
    for alpha, trial in intervals.items():
        row: dict[str, Any] = dict.fromkeys(("alpha", "threshold", "covered", "mean_width", "median_width"))
        row["alpha"] = alpha
        if trial is not None and trial.share > 0:
            row["threshold"] = trial.threshold
            row["covered"] = 1 - trial.observed_error
            row["mean_width"] = float(_widths(trial).mean())
            row["median_width"] = float(np.median(_widths(trial)))
        table.append(row)
    return table


def _by_segment(rows: CalibrationSet, errors: Floats, alpha: float) -> Table:
    """Tabulate how one gate for all rows does in each segment, beside a gate of the segment's own."""
    if rows.items.segments is None:
        return []
    coverage = Coverage(alpha=alpha)
    widths = covered = np.full(len(errors), np.nan)
    if (pooled := try_gate(coverage, rows, per_segment=False)) is not None:
        assert pooled.decisions.intervals is not None
        widths = np.diff(pooled.decisions.intervals).ravel().clip(0)
        by_row = replace(rows.items, subjects=None)  # so that there is a loss for each row, not each subject
        covered = 1 - coverage.losses(by_row, pooled.decisions, rows.truth).values
    table = []
    for name, members in sorted(rows.items.segments.members().items()):
        segment = rows.take(members)
        by_itself = try_gate(coverage, segment, per_segment=False)
        table.append(
            {
                "segment": name,
                "n": len(members),
                "mae": errors[members].mean(),
                "covered_when_pooled": mean_of_each(segment.items.draws.of_item, covered[members]).mean(),
                "mean_width_when_pooled": widths[members].mean(),
                "mean_width_by_itself": by_itself and _widths(by_itself).mean(),
            }
        )
    return rows_of(pd.DataFrame(table))


def _error_by_uncertainty(frame: pd.DataFrame) -> Table:
    """Tabulate the error of the rows at or under every second percentile of uncertainty."""
    ranked = frame.sort_values("uncertainty")
    uncertainty = ranked["uncertainty"].to_numpy()
    errors = ranked["error"].to_numpy()
    cutoffs = np.unique(np.percentile(uncertainty, np.arange(2, 101, 2), method="inverted_cdf"))
    n_kept = np.searchsorted(uncertainty, cutoffs, side="right")
    columns = {
        "cutoff": cutoffs,
        "n": n_kept,
        "share_kept": n_kept / len(frame),
        "mae": errors.cumsum()[n_kept - 1] / n_kept,
        "rmse": np.sqrt((errors**2).cumsum()[n_kept - 1] / n_kept),
    }
    return rows_of(columns)


def _draw_labels(figure: Figure, frame: pd.DataFrame) -> None:
    axes = figure.subplots()
    drawn = frame.sample(min(len(frame), _MOST_DRAWN), random_state=0)
    axes.scatter(drawn["prediction"], drawn["label"], s=6, alpha=0.4, linewidths=0, rasterized=True)
    on_diagonal = drawn["prediction"].iloc[0]
    axes.axline((on_diagonal, on_diagonal), slope=1, linestyle=":", color=GREY)
    axes.set(xlabel="Prediction", ylabel="Label")
    axes.locator_params(nbins=4)  # amounts may be long


def _draw_errors(figure: Figure, table: Table) -> None:
    axes = figure.subplots()
    frame = pd.DataFrame(table)
    for name in ("mae", "rmse"):
        axes.plot(frame["share_kept"], frame[name], ".-", label=name.upper())
    axes.set(xlabel="Surest rows kept", ylabel="Error")
    show_as_percent(axes, x=True, y=False)
    axes.invert_xaxis()
    legend_below(figure, *axes.get_legend_handles_labels(), columns=2)
