"""Counts the false alarms, the failures caught and the steps spared, for the episodes report's tables.

It works from a `Trial`. Each of its *runs* is what one score's alarm did to one held-out episode, or to one
*stretch* that was cut from a long episode. A run has a `reason` if it was stopped.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from demur.cli.files.episodes.held_out import HeldOutResult, Trial
from demur.engine.analysis.evaluation.outcomes import Table


def figures(runs: Sequence[HeldOutResult], stride: int | None) -> dict[str, Any]:
    """Sum up one alarm's results.

    A false alarm counts for each stretch. A failure is a whole episode, which its first stop ends.
    """
    stopped = [run.reason is not None for run in runs if run.recording.succeeded]
    failures: defaultdict[int, list[HeldOutResult]] = defaultdict(list)
    for run in runs:
        if not run.recording.succeeded:
            failures[run.recording.number].append(run)
    caught = [any(run.reason for run in stretches) for stretches in failures.values()]
    return {
        "successes": len(stopped),
        "successes_stopped": sum(stopped),
        "false_alarms": fmean(stopped) if stopped else None,
        "failures": len(caught),
        "failures_stopped": sum(caught),
        "caught": fmean(caught) if caught else None,
        "steps_spared": fmean(_spared(each, stride) for each in failures.values()) if caught else None,
    }


def _spared(stretches: Sequence[HeldOutResult], stride: int | None) -> float:
    """Return the share of a failed episode's steps that come after its first stop."""
    first_stopped = next((run for run in stretches if run.reason), None)
    if first_stopped is None:
        return 0.0
    n_steps = sum(run.recording.steps(stride) for run in stretches)
    # A stop for a signal that went dead names no step, so it is taken to have come at the last one.
    steps_taken = first_stopped.recording.steps(stride)
    if first_stopped.step is not None:
        steps_taken = first_stopped.step + 1
    return 1 - (first_stopped.recording.start + steps_taken) / n_steps


def tables(trial: Trial, stride: int | None, has_tasks: bool) -> dict[str, Table]:
    """Make the tables with a row for each score, for each task and score, and for each alarm tried."""
    by_task: defaultdict[tuple[str, str], list[HeldOutResult]] = defaultdict(list)
    if has_tasks:
        for score, runs in trial.runs.items():
            for run in runs:
                by_task[run.recording.task or "", score].append(run)
    return {
        "scores": [{"score": score} | figures(runs, stride) for score, runs in trial.runs.items()],
        "by_task": [
            {"task": task, "score": score} | figures(by_task[task, score], stride)
            for task, score in sorted(by_task, key=lambda key: key[0])
        ],
        "alarms": [
            _row(score, run, stride)
            for score, runs in trial.runs.items()
            for run in sorted(runs, key=lambda run: run.recording.number)
        ],
    }


def _row(score: str, run: HeldOutResult, stride: int | None) -> dict[str, Any]:
    """Describe what one score's alarm did to one episode or stretch."""
    recording = run.recording
    return {
        "score": score,
        "episode": recording.id,
        "task": recording.task,
        "succeeded": recording.succeeded,
        "first_step": recording.start,
        "steps": recording.steps(stride),
        "part": run.fold + 1,
        "threshold": run.threshold,
        "final_score": float(run.curve[-1]),
        "reason": run.reason,
        "alarm_step": None if run.step is None else recording.start + run.step,
    }
