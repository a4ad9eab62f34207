"""Scores against time, and what each alarm spares."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from demur.cli.files.episodes.held_out import CLOCK, Run
from demur.cli.files.report.figures import COLOURS
from demur.engine.analysis.evaluation.outcomes import Table
from demur.errors import excerpt
from demur_core.arrays import Floats

MOST_LINES = 150
_GOOD, _BAD, _INK, _GREY = COLOURS[0], COLOURS[1], "#1f2933", "#7b8794"


def steps_spared(figure: Figure, scores: Table) -> None:
    figure.set_figheight(0.9 + 0.3 * len(scores))
    axes, places = figure.subplots(), range(len(scores))
    spared = [row["steps_spared"] for row in scores]
    bars = axes.barh(places, spared, 0.6, color=[_GREY if row["score"] == CLOCK else _GOOD for row in scores])
    axes.bar_label(bars, [f" {share:.0%}" for share in spared], fontsize=9)
    axes.set_yticks(places, [excerpt(row["score"], 40) for row in scores])
    axes.set(xlim=(0, 1.12 * max(*spared, 0.1)), ylim=(len(scores) - 0.5, -0.5), xticks=[])
    axes.set_xlabel("Share of a failed episode's steps that come after the alarm")
    axes.grid(False)


def against_time(
    figure: Figure, score: str, runs: Sequence[Run], per_task: bool, limit: float | None
) -> None:
    """`limit` is the clock's, in control steps. With `per_task`, each line is set against its threshold."""
    thresholds, label = np.array([run.threshold for run in runs]), excerpt(score, 30)
    curves = [run.curve for run in runs]
    if per_task and (thresholds > 0).all():
        curves, thresholds, label = [r.curve / r.threshold for r in runs], np.ones(1), f"{label} / threshold"
    elif per_task:
        curves, thresholds, label = [r.curve - r.threshold for r in runs], np.zeros(1), f"{label} - threshold"
    outcomes = sorted({run.recording.succeeded for run in runs}, reverse=True)
    panels = figure.subplots(1, len(outcomes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, succeeded in zip(panels, outcomes, strict=True):
        own = [pair for pair in zip(runs, curves, strict=True) if pair[0].recording.succeeded == succeeded]
        stopped = sum(run.reason is not None for run, _ in own)
        title = f"{'Succeeded' if succeeded else 'Failed'}: {stopped:,} of {len(own):,} stopped"
        _lines(axes, [own[n] for n in np.random.default_rng(0).permutation(len(own))[:MOST_LINES]], succeeded)
        axes.axhspan(thresholds.min(), thresholds.max(), color=_INK, alpha=0.12, linewidth=0)
        axes.axhline(float(np.median(thresholds)), color=_INK, linestyle="--", linewidth=1.2)
        if limit is not None:
            axes.axvline(limit, color=_GREY, linestyle=":", linewidth=1.5)
        axes.set(title=title, xlabel="Control step")
    panels[0].set(ylabel=label, ylim=_shown_range(curves, thresholds))
    panels[0].set_xlim(0, 1.02 * max(1, *(run.steps[-1] for run in runs)))
    keys = [
        Line2D([], [], color=_INK, linestyle="--", label="Threshold"),
        Line2D([], [], color=_INK, marker="o", markersize=3, linestyle="", label="Alarm"),
        Line2D([], [], color=_GREY, linestyle=":", label="The clock's limit"),
    ]
    figure.legend(handles=keys[: 2 if limit is None else 3], loc="outside lower center", ncols=3, fontsize=9)


def _lines(axes: Axes, drawn: Sequence[tuple[Run, Floats]], succeeded: bool) -> None:
    lines = [np.column_stack([run.steps, curve]) for run, curve in drawn]
    opacity = max(0.25, min(0.8, 15 / len(lines)))
    axes.add_collection(
        LineCollection(lines, colors=_GOOD if succeeded else _BAD, alpha=opacity, linewidths=0.8)
    )
    alarms = np.concatenate(
        [line[run.steps == run.step] for (run, _), line in zip(drawn, lines, strict=True)]
    )
    axes.plot(*alarms.T, "o", color=_INK, markersize=2.5)


def _shown_range(curves: Sequence[Floats], thresholds: Floats) -> tuple[float, float]:
    """A few wild episodes must not press the threshold against the axis."""
    values = np.concatenate([*curves, thresholds])
    values = values[np.isfinite(values)]
    low, top = min(float(np.quantile(values, 0.005)), thresholds.min()), float(thresholds.max())
    high = min(values.max(), top + 2 * (top - low)) if top > low else max(np.quantile(values, 0.99), top)
    margin = 0.04 * (high - low) or 0.04 * abs(high) or 1
    return low - margin, high + margin
