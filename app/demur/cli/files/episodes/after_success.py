"""Finds the step at which each recorded episode succeeded, and ends it there under --until-success.

A robot that idles, lets go or returns home after its work may score higher then than during it. Those steps
raise the threshold, and failures pass under it. A *stream* is one thing that is recorded, such as the
actions, and a *tick* is a step of an episode's slowest stream.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from demur.cli.files.episodes.recordings import Recording, Recordings
from demur.cli.files.layout import EpisodeLayout
from demur.errors import FileError, excerpt

USUAL_STEP_KEYS = ("success_step", "first_success_step", "success_frame", "first_success_frame")


def with_success_steps(
    episodes: Sequence[Recording], fields: Sequence[Mapping[str, Any]], layout: EpisodeLayout
) -> list[Recording]:
    """Give each episode the step of its success, where its `fields` in the file name one."""
    usual = (key for key in USUAL_STEP_KEYS if any(key in episode_fields for episode_fields in fields))
    key = layout.keys.get("success_step") or next(usual, None)
    if key is None:
        return list(episodes)
    with_steps = []
    for episode, episode_fields in zip(episodes, fields, strict=True):
        step = _as_step(episode_fields.get(key))
        if episode.succeeded and step is None and "success_step" in layout.keys:
            raise FileError(
                f"{episode.place}, key {excerpt(key)!r}: must be the step, from 0, at which it succeeded."
            )
        with_steps.append(replace(episode, success_step=step))
    return with_steps


def _as_step(value: Any) -> int | None:
    """Return a value as a step's number, or None if it is not one."""
    if isinstance(value, np.ndarray):  # a dataset's column, which repeats it in every frame
        if value.dtype.kind not in "iuf" or len(np.unique(value)) != 1:
            return None
        value = value.flat[0].item()
    if type(value) not in (int, float) or not 0 <= value < 2**31 or value % 1:
        return None
    return int(value)


def until_success(recordings: Recordings, layout: EpisodeLayout) -> Recordings:
    """End each success at its first successful step or, if no option asks for that, suggest it."""
    cuts = layout.until_success or "success_step" in layout.keys
    stride = recordings.stride
    episodes = []
    n_longer = 0
    for episode in recordings.episodes:
        ticks = _ticks_until_success(episode, stride) if episode.succeeded else episode.ticks
        if ticks is None and cuts:
            raise FileError(
                f"{episode.place}: does not say at which of its steps it succeeded. Name a flag for each "
                "step with --success KEY, or that step's number with --success-step KEY."
            )
        if ticks is not None and ticks < episode.ticks:
            n_longer += 1
            if cuts:
                episode = replace(episode, streams=episode.between(0, ticks, stride))
        episodes.append(episode)
    if not n_longer:
        return recordings
    if cuts:
        note = (
            f"{n_longer:,} episodes were cut at their success. The promise is for the steps up to it, so "
            "stop monitoring there too."
        )
    else:
        note = (
            f"{n_longer:,} episodes go on after their success. Those steps may raise the threshold, and hide "
            "failures. If monitoring will stop at the success, give --until-success."
        )
    return replace(recordings, episodes=episodes, notes=[*recordings.notes, note])


def _ticks_until_success(episode: Recording, stride: int | None) -> int | None:
    """Count the ticks up to and including the first successful step, or return None if it is not known."""
    flags = episode.success_flags
    n_steps = episode.steps(stride)
    if episode.success_step is not None and episode.success_step <= n_steps:
        flags = np.arange(n_steps) >= min(episode.success_step, n_steps - 1)
    if flags is None:
        return None
    ticks_before = episode.ticks_before(flags, stride)
    if ticks_before is None:
        return None
    return ticks_before + 1
