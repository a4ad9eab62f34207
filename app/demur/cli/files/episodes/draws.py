"""Makes the source that an alarm is calibrated on, so that related episodes count as one draw.

A draw is what a promise takes to be independent. Under --stretch, a long run is cut into stretches, which
share a scene. If some taught a learned score or novelty and others set its threshold, the threshold would be
far too low for a new run. So wherever there are enough runs, a run's stretches are sent with one *subject*,
which makes /calibrate count them as one draw. A *plain* score is one that needs no learning.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from demur.cli.files.calibrating import calibrate
from demur.cli.files.episodes.recordings import Recording, Recordings
from demur.cli.files.source import Source
from demur.deciding.calibration.learning import LEAST_EPISODES
from demur.engine.in_process import Engine
from demur.errors import InvalidRequestError
from demur.scoring.items.scored import LEARNED
from demur_core.calibration.conformal import as_written, items_needed

AUTO = "auto"


@dataclass(frozen=True)
class AlarmSettings:
    """Holds what the user asks of an alarm."""

    scores: Sequence[str]
    alpha: float
    per_task: bool
    novelty: float | None = None  # the part of alpha that goes to stopping on unusual features

    @property
    def learns(self) -> bool:
        """Whether some episodes must be set aside to learn from."""
        return LEARNED in self.scores or self.novelty is not None

    def draws_needed(self) -> int:
        """Count the successes that one task's thresholds need."""
        novelty = as_written(self.novelty or 0)
        of_each_score = (as_written(self.alpha) - novelty) / len(set(self.scores))
        return max(items_needed(level) for level in (of_each_score, novelty) if level > 0)


def source_for(
    alarm: AlarmSettings,
    engine: Engine,
    recordings: Recordings,
    chosen: Sequence[Recording],
    only_stream: str | None = None,
) -> Source:
    """Make this alarm's source from the `chosen` episodes, with all their streams or `only_stream`."""
    source = recordings.source(chosen, only_stream)
    settings = _settings(alarm, recordings)
    inputs = dict(source.inputs)
    if recordings.has_subjects or (recordings.stretch and _has_enough_runs(chosen, alarm)):
        inputs["subjects"] = [episode.draw for episode in chosen]
    elif recordings.stretch and alarm.learns:
        raise InvalidRequestError(_too_few_runs(recordings, chosen, alarm))
    elif recordings.stretch and settings["score"] == AUTO:
        settings["score"] = best_plain_score(engine, recordings, chosen, alarm)
    caveat = _meaning_for_stretches(recordings, alarm, "subjects" in inputs)
    return replace(source, inputs=inputs, settings=settings, caveat=caveat)


def best_plain_score(
    engine: Engine, recordings: Recordings, chosen: Sequence[Recording], alarm: AlarmSettings
) -> str:
    """Name the score that auto chooses when it has no failures to learn from."""
    successes = recordings.source([episode for episode in chosen if episode.succeeded])
    settings = _settings(alarm, recordings) | {"name": "trial", "score": AUTO, "dry_run": True}
    return str(calibrate(engine, successes, settings)["score"])


def _settings(alarm: AlarmSettings, recordings: Recordings) -> dict[str, Any]:
    """Give an alarm's wishes as fields of a /calibrate body."""
    return {
        "score": alarm.scores[0] if len(alarm.scores) == 1 else list(alarm.scores),
        "alpha": alarm.alpha,
        "novelty": alarm.novelty,
        "per_segment": alarm.per_task or not recordings.has_tasks,
    }


def _meaning_for_stretches(recordings: Recordings, alarm: AlarmSettings, has_subjects: bool) -> str:
    """Say what the promise means where the episodes are stretches."""
    if not recordings.stretch:
        return ""
    meaning = f" Here each stretch of {recordings.stretch} steps is an episode"
    if recordings.has_subjects:
        return f"{meaning}."
    if has_subjects:
        return f"{meaning}, and each run is a subject."
    n_runs = len({episode.number for episode in recordings.episodes if episode.succeeded})
    these = "this one run" if n_runs == 1 else f"these {n_runs} runs"
    of_each_task = " of each task" if alarm.per_task and recordings.has_tasks else ""
    return (
        f"{meaning}. This holds only for further stretches of runs just like {these}, and takes stretches to "
        "be independent. A new run, in another scene, may get far more false alarms. A promise for new runs "
        f"needs {alarm.draws_needed()} successful runs{of_each_task}."
    )


def _successful_runs(chosen: Sequence[Recording], per_task: bool) -> list[Counter[int]]:
    """Count each successful run's whole stretches, in a counter for each task or in one for all."""
    by_task: defaultdict[str | None, Counter[int]] = defaultdict(Counter)
    for episode in chosen:
        if episode.succeeded and not episode.is_partial:
            by_task[episode.task if per_task else None][episode.number] += 1
    return list(by_task.values())


def _has_enough_runs(chosen: Sequence[Recording], alarm: AlarmSettings) -> bool:
    """Say whether the alarm can be calibrated with each run as one draw."""
    needed = alarm.draws_needed()
    tasks = _successful_runs(chosen, alarm.per_task)
    if alarm.learns:
        return max(map(len, tasks), default=0) >= needed and sum(map(len, tasks)) >= needed + LEAST_EPISODES
    # Each task that has enough stretches for a threshold must have enough runs for one too.
    large = [runs for runs in tasks if runs.total() >= needed]
    return bool(large) and all(len(runs) >= needed for runs in large)


def _too_few_runs(recordings: Recordings, chosen: Sequence[Recording], alarm: AlarmSettings) -> str:
    """Write the refusal for an alarm that learns, and has too few runs to do so."""
    most = max(map(len, _successful_runs(chosen, alarm.per_task)), default=0)
    needed = alarm.draws_needed() + LEAST_EPISODES
    count = f"{needed} successful runs would do, and there are {most}"
    if alarm.per_task and recordings.has_tasks:
        count = f"{needed} successful runs of each task would do, and no task has over {most}"
    what, remedy = "A learned score", "name a plain --score"
    if alarm.novelty is not None:
        what, remedy = "--novelty", "use a plain --score with no --novelty"
    return (
        f"{what} must learn from some runs and set its threshold on others, since a run's stretches are "
        f"alike. {count}. Record more runs, which may be short, or {remedy}."
    )
