"""Draws the plots of the episodes report: what each alarm spares, and each score against time.

A *run* is one held-out episode under one score. It has the score's curve, its threshold and any alarm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from demur.cli.files.episodes.held_out import CLOCK, HeldOutResult
from demur.cli.files.report.figures import COLOURS, GREY, bar_panels, legend_below, named_bars, stacked_panels
from demur.cli.files.report.wording import percent
from demur.engine.analysis.evaluation.outcomes import Table

MOST_LINES = 150
_GREEN = COLOURS[0]
_ORANGE = COLOURS[1]
_INK = "#1f2933"


class _Scaled(NamedTuple):
    """Runs whose curves and thresholds share one axis."""

    runs: Sequence[HeldOutResult]
    label: str


def steps_spared(figure: Figure, scores: Table) -> None:
    """Draw a bar for each score's share of a failure's steps that come after its alarm."""
    (axes,) = bar_panels(figure, 1, len(scores))
    names = [row["score"] for row in scores]
    colours = [GREY if name == CLOCK else _GREEN for name in names]
    named_bars(axes, names, [row["steps_spared"] for row in scores], percent, colours)
    axes.set_title("A failure's steps after the alarm")


def against_time(figure: Figure, runs: Sequence[HeldOutResult], per_task: bool, limit: float | None) -> None:
    """Draw one score's runs, with successes and failures apart. `limit` is the clock's, in control steps."""
    runs, label = _against_own_thresholds(runs) if per_task else _Scaled(runs, "Score")
    thresholds = np.array([run.threshold for run in runs])
    outcomes = sorted({run.recording.succeeded for run in runs}, reverse=True)
    panels = stacked_panels(figure, len(outcomes), height=170, sharex=True, sharey=True)
    for axes, succeeded in zip(panels, outcomes, strict=True):
        _draw_runs(axes, [run for run in runs if run.recording.succeeded == succeeded], succeeded)
        axes.axhspan(thresholds.min(), thresholds.max(), color=_INK, alpha=0.12, linewidth=0)
        axes.axhline(float(np.median(thresholds)), color=_INK, linestyle="--", linewidth=1.2)
        if limit is not None:
            axes.axvline(limit, color=GREY, linestyle=":", linewidth=1.5)
        axes.set_ylabel(label)
    last_step = max(1, *(run.steps[-1] for run in runs))
    panels[-1].set(xlabel="Control step", xlim=(0, 1.02 * last_step), ylim=_shown_range(runs))

    keys = {
        "Threshold": Line2D([], [], color=_INK, linestyle="--"),
        "Alarm": Line2D([], [], color=_INK, marker="o", markersize=3, linestyle=""),
    }
    if limit is not None:
        keys["Time limit"] = Line2D([], [], color=GREY, linestyle=":")
    legend_below(figure, list(keys.values()), list(keys), columns=3)


def _against_own_thresholds(runs: Sequence[HeldOutResult]) -> _Scaled:
    """Rescale each run so that all tasks' thresholds fall on one line."""
    if all(run.threshold > 0 for run in runs):
        ratios = [run._replace(curve=run.curve / run.threshold, threshold=1.0) for run in runs]
        return _Scaled(ratios, "Score / threshold")
    gaps = [run._replace(curve=run.curve - run.threshold, threshold=0.0) for run in runs]
    return _Scaled(gaps, "Score - threshold")


def _draw_runs(axes: Axes, runs: Sequence[HeldOutResult], succeeded: bool) -> None:
    """Draw a random sample of the runs, with a dot at each alarm, under a title that counts them all."""
    n_stopped = sum(run.reason is not None for run in runs)
    outcome, colour = ("Succeeded", _GREEN) if succeeded else ("Failed", _ORANGE)
    axes.set_title(f"{outcome}: {n_stopped:,} of {len(runs):,} stopped")

    drawn = [runs[place] for place in np.random.default_rng(0).permutation(len(runs))[:MOST_LINES]]
    lines = [np.column_stack([run.steps, run.curve]) for run in drawn]
    opacity = max(0.25, min(0.8, 15 / len(lines)))
    # As vectors, so many points would make the page huge.
    axes.add_collection(LineCollection(lines, colors=colour, alpha=opacity, linewidths=0.8, rasterized=True))
    alarms = np.concatenate([line[run.steps == run.step] for run, line in zip(drawn, lines, strict=True)])
    axes.plot(alarms[:, 0], alarms[:, 1], "o", color=_INK, markersize=2.5, rasterized=True)


def _shown_range(runs: Sequence[HeldOutResult]) -> tuple[float, float]:
    """Return the range of scores to show, so that a few wild episodes do not flatten the rest."""
    thresholds = np.array([run.threshold for run in runs])
    values = np.concatenate([thresholds, *(run.curve for run in runs)])
    values = values[np.isfinite(values)]
    low = min(float(np.quantile(values, 0.005)), thresholds.min())
    top_threshold = float(thresholds.max())
    if top_threshold > low:
        high = min(values.max(), top_threshold + 2 * (top_threshold - low))
    else:
        high = max(np.quantile(values, 0.99), top_threshold)
    span = (high - low) or abs(high) or 1
    return low - 0.04 * span, high + 0.04 * span
