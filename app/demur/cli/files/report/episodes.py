"""The report on recorded episodes."""

import re
from statistics import median
from typing import Any

from demur.cli.files.episodes.held_out import CLOCK, try_scores
from demur.cli.files.episodes.recordings import Recordings
from demur.cli.files.episodes.tables import tables
from demur.cli.files.report import episode_plots as plots
from demur.cli.files.report.figures import as_png
from demur.cli.files.report.pages import Begin, Block, Formatted, Headline, Report, ReportOptions
from demur.cli.files.source import Source
from demur.engine.analysis.evaluation.outcomes import Table
from demur.errors import excerpt

_MOST_PLOTS, _FEW_FAILURES = 16, 30


def report_on_episodes(source: Source, options: ReportOptions, begin: Begin) -> Report:
    """Set each score's alarm beside a bare time limit, on episodes that its calibration has not seen."""
    recordings: Recordings = source.details
    alpha, per_task = options.alpha, options.per_task
    trial = try_scores(recordings, options.scores, alpha, per_task, begin("Calibrating"))
    show = begin("Drawing")
    found = tables(trial, recordings.stride, recordings.has_tasks)
    by_score, noun = {row["score"]: row for row in found["scores"]}, recordings.noun
    ranked = found["scores"] = sorted(found["scores"], key=lambda row: -(row["steps_spared"] or 0))
    own, clock = by_score[trial.chosen], by_score[CLOCK]
    per_task = per_task and recordings.has_tasks
    n_parts = len({run.fold for run in trial.runs[CLOCK]})
    blocks = [
        Block(
            "Each score beside the clock",
            f"The {noun} were dealt into {n_parts} parts. Each part was watched by an alarm that was "
            f"calibrated on the others, at alpha {alpha:g}{', with a threshold for each task' * per_task}. "
            "The clock is a bare time limit, set in the same way. Whichever score comes out on top owes a "
            "little of that to luck.",
            None,
            _side_by_side(ranked),
        )
    ]
    shown = [row for row in ranked if row["score"] != CLOCK][:_MOST_PLOTS]
    if own["failures"]:
        reading = (
            "A failure that is not caught counts as 0. A score is worth watching if it passes the clock."
        )
        bars = [row for row in ranked if row in shown or row is clock]
        blocks.append(Block("Steps spared", reading, ("steps_spared", as_png(plots.steps_spared, bars)), []))
    if found["by_task"]:
        reading = f"For {excerpt(trial.chosen)}. by_task.csv has every score."
        if not per_task:
            reading += " One threshold bounds the false alarms of the mix, and not those of each task."
        blocks.append(Block("By task", reading, None, _by_task(found["by_task"], trial.chosen)))
    limits = [run.step for run in trial.runs[CLOCK] if run.step is not None]
    limit = median(limits) if limits and not per_task else None
    scores = sorted((row["score"] for row in shown), key=lambda score: score != trial.chosen)
    for number, score in enumerate(scores, 1):
        reading = (
            f"Each line is one held-out {'stretch' if recordings.stretch else 'episode'}, with at most "
            f"{plots.MOST_LINES} on a side. "
            + (
                "Each is set against its own task's threshold."
                if per_task
                else "The band spans the parts' thresholds."
            )
        )
        name = f"time_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', score)[:60]}"
        png = as_png(plots.against_time, score, trial.runs[score], per_task, limit)
        blocks.append(Block(f"{excerpt(score)} against time", reading, (name, png), []))
        show(number, len(scores))
    notes = list(trial.notes)
    if 0 < own["failures"] < _FEW_FAILURES:
        notes.append(f"With only {own['failures']} failures, what is caught and spared is known roughly.")
    if recordings.has_subjects:
        notes.append(
            f"Each subject was held out whole. These figures count {noun}, and a calibration's promise is "
            "for the average subject."
        )
    if recordings.stretch:
        notes.append("A time limit cannot end a stretch, so here the clock catches nothing.")
    return Report(
        _verdict(own, clock, noun) + _if_outdone(ranked[0], own, clock),
        _headlines(own, clock, noun, alpha),
        notes,
        blocks,
        found,
        summary=_side_by_side(ranked),
    )


def _share(value: float | None) -> Formatted | None:
    return None if value is None else Formatted(f"{value:.1%}")


def _side_by_side(scores: Table) -> Table:
    names = ["false_alarms", *(["caught", "steps_spared"] if scores[0]["failures"] else [])]
    return [
        {"score": row["score"]} | {name.replace("_", " "): _share(row[name]) for name in names}
        for row in scores
    ]


def _by_task(rows: Table, score: str) -> Table:
    clocks = {row["task"]: row for row in rows if row["score"] == CLOCK}
    return [
        {name: row[name] for name in ("task", "successes", "failures")}
        | {
            title: _share(source[name])
            for name in ("false_alarms", "caught", "steps_spared")
            for title, source in ((name, row), (f"clock's {name}", clocks[row["task"]]))
        }
        for row in rows
        if row["score"] == score
    ]


def _verdict(own: dict[str, Any], clock: dict[str, Any], noun: str) -> str:
    verdict = (
        f"On {noun} that its calibration had not seen, {excerpt(own['score'])} stopped "
        f"{own['successes_stopped']:,} of {own['successes']:,} successes"
    )
    if not own["failures"]:
        return f"{verdict}. With no failures, nothing shows what it would catch."
    verdict += (
        f" and {own['failures_stopped']:,} of {own['failures']:,} failed episodes, which spared "
        f"{own['steps_spared']:.0%} of a failure's steps."
    )
    if own is clock:
        return verdict
    is_better = round(own["steps_spared"], 2) > round(clock["steps_spared"], 2)
    verdict += f" A bare time limit spared {clock['steps_spared']:.0%}"
    return f"{verdict}." if is_better else f"{verdict}, so this score does no better."


def _if_outdone(best: dict[str, Any], own: dict[str, Any], clock: dict[str, Any]) -> str:
    rival = max(own["steps_spared"] or 0, clock["steps_spared"] or 0)
    if (best["steps_spared"] or 0) < rival + 0.01:
        return ""
    return f" {excerpt(best['score'])} spared the most, {best['steps_spared']:.0%}."


def _headlines(own: dict[str, Any], clock: dict[str, Any], noun: str, alpha: float) -> list[Headline]:
    meanings = {
        "false_alarms": f"of successful {noun} were stopped, for an alpha of {alpha:g}",
        "caught": "of failed episodes were stopped",
        "steps_spared": "of a failure's steps came after its alarm",
    }
    return [
        Headline(
            name.replace("_", " ").capitalize(),
            f"{own[name]:.1%}",
            f"{meaning}. The clock: {clock[name]:.1%}",
        )
        for name, meaning in meanings.items()
        if own[name] is not None
    ]
