"""Makes the report on a robot's recorded episodes, which sets each score's alarm beside the clock.

The *clock* is a bare time limit. Every figure is from episodes that the alarm was not calibrated on. The
advice is for the alarm that spares most of a failure's steps, which is the clock if no score does better.
"""

import re
from functools import partial
from statistics import median
from typing import Any

from demur.cli.files.episodes.held_out import CLOCK, HeldOutResult, try_scores
from demur.cli.files.episodes.recordings import Recordings
from demur.cli.files.episodes.tables import tables as tabulate
from demur.cli.files.report import episode_plots
from demur.cli.files.report.command import calibrate_command
from demur.cli.files.report.pages import (
    Advice,
    BeginStage,
    Block,
    Formatted,
    Headline,
    Plot,
    Report,
    ReportOptions,
)
from demur.cli.files.report.wording import in_quotes, level, percent, readable
from demur.cli.files.source import Source
from demur.engine.analysis.evaluation.outcomes import Table

_MOST_PLOTS = 16
_FEW_FAILURES = 30  # with fewer, a note warns that the figures are rough
_Figures = dict[str, Any]  # one score's row of scores.csv


def report_on_episodes(source: Source, options: ReportOptions, begin: BeginStage) -> Report:
    """Set each score's alarm beside a bare time limit, on episodes that its calibration has not seen."""
    recordings: Recordings = source.details
    trial = try_scores(recordings, options.scores, options.alpha, options.per_task, begin("Calibrating"))
    tables = tabulate(trial, recordings.stride, recordings.has_tasks)
    ranked = tables["scores"] = sorted(tables["scores"], key=partial(_rank, default=trial.chosen))
    best = ranked[0]
    clock = next(row for row in ranked if row["score"] == CLOCK)
    per_task = options.per_task and recordings.has_tasks
    plotted = [row for row in ranked if row is not clock][:_MOST_PLOTS]

    n_parts = len({run.fold for run in trial.runs[CLOCK]})
    blocks = [_comparison_block(ranked, recordings.noun, n_parts, options.alpha, per_task)]
    if best["failures"]:
        reading = "A failure that is not caught counts as 0. A score is worth watching if it beats the clock."
        bars = [row for row in ranked if row in plotted or row is clock]
        draw = partial(episode_plots.steps_spared, scores=bars)
        blocks.append(Block("Steps spared", reading, Plot("steps_spared", draw)))
    if tables["by_task"]:
        reading = f"For {in_quotes(best['score'])}. by_task.csv has every score."
        if not per_task:
            reading += " One threshold bounds the false alarms of the mix, and not those of each task."
        blocks.append(Block("By task", reading, table=_by_task(tables["by_task"], best["score"])))
    blocks += _time_blocks([row["score"] for row in plotted], trial.runs, recordings, per_task)

    return Report(
        [_advice(source, options, best, clock)],
        _verdict(best, clock, recordings.noun),
        _headlines(best, clock, recordings.noun, options.alpha),
        [*trial.notes, *_notes(recordings, best["failures"])],
        blocks,
        tables,
        summary=_side_by_side(ranked),
    )


def _rank(row: _Figures, default: str) -> tuple[Any, ...]:
    """Put first the alarm that spares most. With no failures to tell, that is the `default` score."""
    if not row["failures"]:
        return (row["score"] != default,)
    return -row["steps_spared"], -row["caught"], row["score"] != CLOCK, row["score"] != default


def _advice(source: Source, options: ReportOptions, best: _Figures, clock: _Figures) -> Advice:
    if best["failures"] and not best["caught"]:
        text = (
            f"At an alpha of {options.alpha:g}, no score stopped any of the {best['failures']:,} failures. "
            "Try a looser --alpha, record more successes, or record a --signal that shows failure."
        )
        return Advice("No alarm can be advised yet", text)

    title = f"Watch the score {in_quotes(best['score'])}"
    text = (
        f"Calibrated to stop at most {level(options.alpha)} of the successes, it stopped "
        f"{percent(best['false_alarms'])} of those that it had not seen"
    )
    if best["failures"]:
        text += (
            f". It caught {percent(best['caught'])} of the failures, and spared "
            f"{percent(best['steps_spared'])} of their steps."
        )
    else:
        text += ". With no failures to compare the scores on, this is the default one."
    text += " The command calibrates once, on all the episodes, so the figures that it prints will differ."
    if best is clock and best["failures"]:
        title = "Use a bare time limit"
        text = f"No score that was tried beats the clock. {text}"
    flags = {"score": best["score"], "no_per_task": not options.per_task}
    return Advice(title, text, calibrate_command(source, options, options.alpha, **flags))


def _verdict(best: _Figures, clock: _Figures, noun: str) -> str:
    verdict = (
        f"On {noun} that its calibration had not seen, {in_quotes(best['score'])} stopped "
        f"{best['successes_stopped']:,} of {best['successes']:,} successes"
    )
    if not best["failures"]:
        return f"{verdict}. With no failures, nothing shows what it would catch."
    verdict += f" and {best['failures_stopped']:,} of {best['failures']:,} failed episodes."
    if best is not clock:
        verdict += (
            f" That spared {percent(best['steps_spared'])} of a failure's steps, where a bare time limit "
            f"spared {percent(clock['steps_spared'])}."
        )
    return verdict


def _headlines(best: _Figures, clock: _Figures, noun: str, alpha: float) -> list[Headline]:
    score = in_quotes(best["score"])
    meanings = {
        "false_alarms": f"of successful {noun} were stopped by {score}, for an alpha of {alpha:g}.",
        "caught": "of failed episodes were stopped.",
        "steps_spared": "of a failure's steps came after its alarm.",
    }
    headlines = []
    for name, meaning in meanings.items():
        if best[name] is not None:
            beside_clock = "" if best is clock else f" The clock: {percent(clock[name])}"
            title = name.replace("_", " ").capitalize()
            headlines.append(Headline(title, percent(best[name]), meaning + beside_clock))
    return headlines


def _notes(recordings: Recordings, n_failures: int) -> list[str]:
    notes = []
    if 0 < n_failures < _FEW_FAILURES:
        notes.append(f"With only {n_failures} failures, what is caught and spared is known roughly.")
    if recordings.has_subjects:
        notes.append(
            f"Each subject was held out whole. These figures count {recordings.noun}, and a calibration's "
            "promise is for the average subject."
        )
    if recordings.stretch:
        notes.append("A time limit cannot end a stretch, so here the clock catches nothing.")
    return notes


def _comparison_block(ranked: Table, noun: str, n_parts: int, alpha: float, per_task: bool) -> Block:
    thresholds = ", with a threshold for each task" if per_task else ""
    reading = (
        f"The {noun} were dealt into {n_parts} parts. Each part was watched by an alarm that was calibrated "
        f"on the others, at alpha {alpha:g}{thresholds}. The clock is a bare time limit, set in the same "
        "way. Whichever score comes out on top owes a little of that to luck."
    )
    return Block("Each score beside the clock", reading, table=_side_by_side(ranked))


def _time_blocks(
    scores: list[str], runs: dict[str, list[HeldOutResult]], recordings: Recordings, per_task: bool
) -> list[Block]:
    """Return a block for each score, which draws it against time."""
    clock_stops = [run.step for run in runs[CLOCK] if run.step is not None]
    limit = median(clock_stops) if clock_stops and not per_task else None
    line = "stretch" if recordings.stretch else "episode"
    reading = f"Each line is one held-out {line}, with at most {episode_plots.MOST_LINES} in a panel."
    if per_task:
        reading += " Each is set against its own task's threshold."
    else:
        reading += " The band spans the parts' thresholds."
    blocks = []
    for place, score in enumerate(scores, 1):
        name = f"time_{place}_{re.sub(r'[^A-Za-z0-9]+', '_', score)[:60]}"
        draw = partial(episode_plots.against_time, runs=runs[score], per_task=per_task, limit=limit)
        blocks.append(Block(f"{readable(score, 60)} against time", reading, Plot(name, draw)))
    return blocks


def _share(value: float | None) -> Formatted | None:
    return None if value is None else Formatted(percent(value))


def _side_by_side(scores: Table) -> Table:
    names = ["false_alarms"]
    if scores[0]["failures"]:
        names += ["caught", "steps_spared"]
    return [
        {"score": row["score"]} | {name.replace("_", " "): _share(row[name]) for name in names}
        for row in scores
    ]


def _by_task(by_task: Table, score: str) -> Table:
    """Word one score's figures in each task for the page, beside the clock's."""
    clock_in = {row["task"]: row for row in by_task if row["score"] == CLOCK}
    table = []
    for row in by_task:
        if row["score"] != score:
            continue
        shown = {name: row[name] for name in ("task", "successes", "failures")}
        for name in ("false_alarms", "caught", "steps_spared"):
            shown[name] = _share(row[name])
            if score != CLOCK:
                shown[f"clock's {name}"] = _share(clock_in[row["task"]][name])
        table.append(shown)
    return table
