"""Finds the episodes in which a person took over from the policy, and applies --intervened to them.

A mark is a key or a column that shows such a takeover, as LeRobot's `intervention` does. An alarm that took
those steps for the policy's would be calibrated on the person, and on runs that the person saved. Both
readers call `with_marks`, and `reading.py` then calls `without_interventions`.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, dropwhile
from typing import Any

import numpy as np

from demur.cli.files.episodes.recordings import Recording, Recordings
from demur.cli.files.layout import EpisodeLayout
from demur.errors import FileError, excerpt
from demur_core.arrays import Flags

_MARK_KEY = re.compile(r"interven|take_?over", re.IGNORECASE)
_WORDS_FOR_NO = {"", "false", "no", "none", "null", "never", "0", "0.0"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORDS_FOR_WHEN = {"step", "timestep", "frame", "tick", "index", "idx", "indices", "at", "start", "time", "t"}
_WORDS_FOR_FLAG_OR_COUNT = {"is", "has", "flag", "mask", "n", "num", "number", "count", "total", "per"}


def is_mark_key(key: str) -> bool:
    """Tell whether a key or a column is named like a mark of a person's steps."""
    return _MARK_KEY.search(key) is not None


def with_marks(
    episodes: Sequence[Recording], fields: Sequence[Mapping[str, Any]], layout: EpisodeLayout
) -> list[Recording]:
    """Give each episode the marks among its `fields`. If any has one, --intervened must have been given."""
    if layout.intervened == "keep":
        return list(episodes)
    written = [dict(_marks_in(episode_fields)) for episode_fields in fields]
    marks: list[dict[str, Flags]] = [{} for _ in written]  # each episode's, without those that flag nothing
    for key in dict.fromkeys(chain.from_iterable(written)):
        values = [of_episode.get(key) for of_episode in written]
        tells_when = _tells_when(key, values)
        for number, value in enumerate(values):
            flags = _flags(value, tells_when)
            if flags.any():
                marks[number][key] = flags
    marked = [number for number, of_episode in enumerate(marks) if of_episode]
    if marked and layout.intervened is None:
        place = episodes[marked[0]].place
        key = next(iter(marks[marked[0]]))
        raise FileError(
            f"{place}: {excerpt(key)} marks an intervention, as in {len(marked):,} of the {len(episodes):,} "
            "episodes. A person's steps are not the policy's. Give --intervened skip to leave those episodes "
            "out, or --intervened failed to count each as a failure that ends where the person took over. "
            "If the mark means something else, give --intervened keep."
        )
    pairs = zip(episodes, marks, strict=True)
    return [replace(episode, marks=tuple(of_episode.values())) for episode, of_episode in pairs]


def _marks_in(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Find the marks and their values at any depth, also where there is a record for each step."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _marks_in(value, f"{prefix}{key}.")
        elif isinstance(value, list) and any(isinstance(step, dict) for step in value):
            records = [step if isinstance(step, dict) else {} for step in value]
            names = dict.fromkeys(name for record in records for name in record)
            columns = {name: [record.get(name) for record in records] for name in names}
            yield from _marks_in(columns, f"{prefix}{key}.")
        elif is_mark_key(prefix + key):
            yield prefix + key, value


def _tells_when(key: str, values: Sequence[Any]) -> bool:
    """Tell from a mark's name, and its value in each episode, whether it says when a person took over.

    Then 0 is the first step, and a negative number is never. In a flag or a count, 0 is never.
    """
    numbers = [_numbers_in(value) for value in values]
    has_value_per_step = any(1 < len(set(of_episode)) < len(of_episode) for of_episode in numbers)
    if has_value_per_step:
        return False
    if any(set(of_episode) == {-1} for of_episode in numbers):
        return True
    mark_name = "_".join(dropwhile(lambda part: not is_mark_key(part), key.split(".")))
    words = {word.lower() for word in _WORD.findall(mark_name)}
    if words & _WORDS_FOR_FLAG_OR_COUNT:
        return False
    lists_steps = all(isinstance(value, list | None) for value in values)
    if lists_steps and all(len(set(of_episode)) == len(of_episode) for of_episode in numbers):
        words |= {word.removesuffix("s") for word in words}
    return bool(words & _WORDS_FOR_WHEN)


def _flags(value: Any, tells_when: bool) -> Flags:
    """Flag the marked steps. A mark that is not given for each step has one flag."""
    if tells_when and (numbers := _numbers_in(value)):
        return np.array([max(numbers) >= 0])
    return np.array([_is_set(step) for step in _entries(value)], bool)


def _entries(value: Any) -> list[Any]:
    """Return a mark's values as a list, whether it has one or one for each step."""
    if isinstance(value, np.ndarray):
        return list(value.tolist())
    return value if isinstance(value, list) else [value]


def _numbers_in(value: Any) -> list[float]:
    """List a mark's finite numbers, also those written as text. True and false are none."""
    numbers = []
    for entry in _entries(value):
        if isinstance(entry, list):
            numbers += _numbers_in(entry)
        elif type(entry) in (int, float, str):
            with suppress(ValueError, OverflowError):
                numbers.append(float(entry))
    return list(filter(math.isfinite, numbers))


def _is_set(value: Any) -> bool:
    """Say whether a value, or any value within it, means yes."""
    if isinstance(value, list | np.ndarray):
        return any(map(_is_set, value))
    if isinstance(value, dict):
        return any(map(_is_set, value.values()))
    if isinstance(value, str):
        return value.strip().lower() not in _WORDS_FOR_NO
    is_nan = value != value
    return bool(value) and not is_nan


def without_interventions(recordings: Recordings, layout: EpisodeLayout) -> Recordings:
    """Leave out the marked episodes, or under `--intervened failed` keep the policy's part of each."""
    kept = []
    n_cut = 0
    for episode in recordings.episodes:
        if not episode.marks:
            kept.append(episode)
        elif layout.intervened == "failed":
            ticks = _ticks_before_takeover(episode, recordings.stride)
            if ticks:
                kept.append(replace(episode, streams=episode.between(0, ticks, recordings.stride)))
                n_cut += 1
    if not kept:
        raise FileError(f"A person took over in every episode of {recordings.name}. Record the policy alone.")
    notes = []
    if n_cut:
        notes.append(f"{n_cut:,} episodes count as failed, and end where a person took over.")
    n_left_out = len(recordings.episodes) - len(kept)
    if n_left_out:
        why = ", since no step of them is known to be the policy's" if layout.intervened == "failed" else ""
        notes.append(f"{n_left_out:,} episodes with an intervention were left out{why}.")
    return replace(recordings, episodes=kept, notes=recordings.notes + notes)


def _ticks_before_takeover(episode: Recording, stride: int | None) -> int:
    """Count the ticks (steps of the slowest stream) that end before the first marked step.

    Return 0 if no mark has a flag for each step, since the takeover could then have come at any time.
    """
    counts = (episode.ticks_before(flags, stride) for flags in episode.marks)
    return min((count for count in counts if count is not None), default=0)
