"""Calibrating an alarm from recordings, and saying how to use it."""

import json
from collections.abc import Iterator
from typing import Any

from demur.engine import Engine
from demur.errors import InvalidRequestError
from demur.files.episodes.draws import Alarm, calibration_body
from demur.files.episodes.recordings import SIGNAL, Recordings

_ONE_STEP = {"actions": "action", "chunks": "chunk"}


def calibrate_on(engine: Engine, recordings: Recordings, alarm: Alarm, storing: dict[str, Any]) -> list[str]:
    """Calibrate, and give the lines to show. `storing` has the body's `name`, `dry_run` and `activate`."""
    try:
        body = calibration_body(engine, recordings, recordings.episodes, alarm)
        with recordings.naming_places(recordings.episodes):
            made = engine.calibrate(body | storing)
    except InvalidRequestError as error:
        raise InvalidRequestError(in_flags(str(error))) from None
    scores = made["score"] if isinstance(made["score"], str) else " and ".join(made["score"])
    statement = made["statement"] + _of_stretches(recordings, alarm, "subjects" in body["inputs"])
    return [
        *recordings.notes,
        *map(in_flags, made["warnings"]),
        f"{_what_was_stored(made)}, which watches {scores}. {statement}",
        *_figures(made, recordings.noun),
        *([_how_to_watch(made, recordings)] if made["is_active"] else []),
    ]


def _of_stretches(recordings: Recordings, alarm: Alarm, has_subjects: bool) -> str:
    """Say what the promise means where the episodes are stretches."""
    if not recordings.stretch:
        return ""
    meaning = f" Here each stretch of {recordings.stretch} steps is an episode"
    if recordings.has_subjects:
        return f"{meaning}."
    if has_subjects:
        return f"{meaning}, and each run is a subject."
    n_runs = len({each.number for each in recordings.episodes if each.succeeded})
    these = "this one run" if n_runs == 1 else f"these {n_runs} runs"
    of_each_task = " of each task" if alarm.per_task and recordings.has_tasks else ""
    return (
        f"{meaning}. This holds only for further stretches of runs just like {these}, and takes stretches to "
        "be independent. A new run, in another scene, may get far more false alarms. A promise for new runs "
        f"needs {alarm.draws_needed()} successful runs{of_each_task}."
    )


def _what_was_stored(made: dict[str, Any]) -> str:
    if made["version"] is None:
        return "A dry run: nothing was stored of this alarm"
    return f"Stored {made['name']}@{made['version']}{'' if made['is_active'] else ', not yet active'}"


def in_flags(message: str) -> str:
    return message.replace("per_segment: false", "--no-per-task").replace("per_segment: true", "--per-task")


def _figures(made: dict[str, Any], noun: str) -> Iterator[str]:
    if made["at_most"] is not None:
        yield f"Its at_most is {made['at_most']:.1%}, at 90% confidence."
    for title, name in (
        ("stops {:.1%} of the failed " + noun, "caught"),
        ("spares {:.1%} of their steps", "steps_spared"),
    ):
        if made.get(name) is not None and made.get(f"{name}_by_clock") is not None:
            yield f"It {title.format(made[name])}; a bare time limit, {made[f'{name}_by_clock']:.1%}."
    for task, figures in (made["segments"] or {}).items():
        if figures["threshold"] is None:
            yield f"Task {task}: it has no threshold, so a monitor stops every episode of it."


def _how_to_watch(made: dict[str, Any], recordings: Recordings) -> str:
    first = recordings.episodes[0]
    options = {
        "segments": first.task if recordings.has_tasks else None,
        "stretch": recordings.stretch,
        "context": made["context"],
    }
    given = "".join(f", {name}={_code(value)}" for name, value in options.items() if value is not None)
    streams = [name for name in first.streams if not name.startswith(SIGNAL)]
    signals = [f"{_code(name.removeprefix(SIGNAL))}: ..." for name in first.streams if name not in streams]
    # Streams of different rates go together, once for each step of the slowest.
    is_one_rate = len(set(map(len, first.streams.values()))) == 1
    arguments = [f"{_ONE_STEP.get(name, name) if is_one_rate else name}=..." for name in streams]
    arguments += [f"signals={{{', '.join(signals)}}}"] if signals else []
    return (
        f"Watch with monitor = Client().monitor({_code(made['name'])}{given}) and "
        f"monitor.{'step' if is_one_rate else 'extend'}({', '.join(arguments)}), "
        "in the recording's units, rate and column order."
    )


def _code(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
