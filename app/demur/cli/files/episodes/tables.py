"""False alarms, failures caught and steps spared, counted from held-out runs."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from demur.cli.files.episodes.held_out import Run, Trial
from demur.engine.analysis.evaluation.outcomes import Table


def figures(runs: Sequence[Run], stride: int | None) -> dict[str, Any]:
    """A false alarm counts for each stretch. A failure is a whole episode, which its first stop ends."""
    stopped = [run.reason is not None for run in runs if run.recording.succeeded]
    failures: defaultdict[int, list[Run]] = defaultdict(list)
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


def _spared(stretches: Sequence[Run], stride: int | None) -> float:
    first = next((run for run in stretches if run.reason), None)
    if first is None:
        return 0.0
    length, its = sum(run.recording.steps(stride) for run in stretches), first.recording
    # A dead signal's stop names no step, so it is given the latest that it can have been.
    return 1 - (its.start + (its.steps(stride) if first.step is None else first.step + 1)) / length


def tables(trial: Trial, stride: int | None, has_tasks: bool) -> dict[str, Table]:
    by_task: defaultdict[tuple[str, str], list[Run]] = defaultdict(list)
    for score, runs in trial.runs.items():
        for run in runs if has_tasks else ():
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


def _row(score: str, run: Run, stride: int | None) -> dict[str, Any]:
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
