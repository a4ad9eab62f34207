"""Recordings that go on after their success.

A robot that idles, lets go or returns home after its work may score higher then than during it. Those steps
raise the threshold, and failures pass under it.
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
    """Give each success the step that its fields name, if they name one."""
    usual = (key for key in USUAL_STEP_KEYS if any(key in own for own in fields))
    key = layout.keys.get("success_step") or next(usual, None)
    if key is None:
        return list(episodes)
    found = []
    for episode, own in zip(episodes, fields, strict=True):
        step = _as_step(own.get(key))
        if episode.succeeded and step is None and "success_step" in layout.keys:
            raise FileError(
                f"{episode.place}, key {excerpt(key)!r}: must be the step, from 0, at which it succeeded."
            )
        found.append(replace(episode, success_step=step))
    return found


def _as_step(value: Any) -> int | None:
    if isinstance(value, np.ndarray):  # a dataset's column, which repeats it in every frame
        distinct = np.unique(value).tolist() if value.dtype.kind in "iuf" else []
        value = distinct[0] if len(distinct) == 1 else None
    if type(value) not in (int, float) or not 0 <= value < 2**31 or value % 1:
        return None
    return int(value)


def until_success(recordings: Recordings, layout: EpisodeLayout) -> Recordings:
    """End each success at its first successful step. If that was not asked for, say that it could be."""
    is_asked, stride = layout.until_success or "success_step" in layout.keys, recordings.stride
    episodes, n_longer = [], 0
    for episode in recordings.episodes:
        ticks = _ticks_until_success(episode, stride) if episode.succeeded else episode.ticks
        if ticks is None and is_asked:
            raise FileError(
                f"{episode.place}: does not say at which of its steps it succeeded. Name a flag for each "
                "step with --success KEY, or that step's number with --success-step KEY."
            )
        goes_on = ticks is not None and ticks < episode.ticks
        n_longer += goes_on
        if ticks is not None and goes_on and is_asked:
            episode = replace(episode, streams=episode.between(0, ticks, stride))
        episodes.append(episode)
    if not n_longer:
        return recordings
    if is_asked:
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
    """Count the ticks up to and with the first successful step. It is None if that is not known."""
    flags, steps = episode.success_flags, episode.steps(stride)
    if episode.success_step is not None and episode.success_step <= steps:
        flags = np.arange(steps) >= min(episode.success_step, steps - 1)
    before = None if flags is None else episode.ticks_before(flags, stride)
    return None if before is None else before + 1
