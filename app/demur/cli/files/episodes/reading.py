"""Reads a path as `Recordings`. Both `demur episodes` commands start here.

It chooses the reader, and then does what the formats share: it deals with a person's takeovers and with the
steps after a success, checks the shapes, and cuts the episodes into stretches if that is asked for.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur.cli.files.episodes.after_success import until_success
from demur.cli.files.episodes.interventions import without_interventions
from demur.cli.files.episodes.json_lines import read_json_lines
from demur.cli.files.episodes.lerobot import read_lerobot
from demur.cli.files.episodes.recordings import Recording, Recordings
from demur.cli.files.episodes.stretches import in_stretches
from demur.cli.files.layout import EpisodeLayout
from demur.cli.files.records import OTHER_FORMATS
from demur.errors import FileError, excerpt

_TABLE_FORMATS = (".parquet", ".npz", ".csv", ".tsv", ".xlsx")


def read_episodes(path: Path, layout: EpisodeLayout, show: Callable[[int, int], None]) -> Recordings:
    """Read JSON Lines or a LeRobot dataset. `show` is told how many of how many files have been read."""
    if path.is_dir():
        recordings = read_lerobot(path, layout, show)
    elif path.suffix.lower() in (*_TABLE_FORMATS, *OTHER_FORMATS):
        raise FileError(f"{path.name} is neither JSON Lines nor the folder of a LeRobot dataset.")
    elif not path.exists():
        raise FileError(f"There is no {path}. Give a JSON Lines file, or a LeRobot dataset's local folder.")
    else:
        recordings = read_json_lines(path, layout)

    recordings = without_interventions(recordings, layout)
    if "chunks" in recordings.episodes[0].streams and recordings.stride is None:
        raise FileError(
            "Chunks need --stride: how many of a chunk's rows are executed before the next query."
        )
    recordings = until_success(recordings, layout)
    episodes = [replace(episode, number=number) for number, episode in enumerate(recordings.episodes)]
    _require_same_shapes(episodes)
    if not any(episode.succeeded for episode in episodes):
        raise FileError("No episode that is left succeeded. An alarm is calibrated on successful ones.")
    notes = [_summary(episodes), *recordings.notes, *_note_on_look_alike_tasks(episodes)]
    recordings = replace(recordings, episodes=episodes, notes=notes)
    stretch = layout.stretch or recordings.stretch
    if stretch:
        return in_stretches(recordings, stretch)
    return recordings


def _summary(episodes: Sequence[Recording]) -> str:
    """Say how many episodes were read, of how many tasks, and how many failed."""
    read = "Read 1 episode" if len(episodes) == 1 else f"Read {len(episodes):,} episodes"
    n_tasks = len({episode.task for episode in episodes})
    if n_tasks > 1:
        read += f" of {n_tasks:,} tasks"
    n_failures = sum(not episode.succeeded for episode in episodes)
    return f"{read}, of which {n_failures:,} failed."


def _require_same_shapes(episodes: Sequence[Recording]) -> None:
    """Refuse an episode whose steps have another shape than the first episode's."""
    for stream, rows in episodes[0].streams.items():
        usual = np.shape(rows[0])
        for episode in episodes:
            if isinstance(episode.streams[stream][0], dict) != isinstance(rows[0], dict):
                raise FileError(f"{episode.place}: the actions must be records in every episode, or in none.")
            shape = np.shape(episode.streams[stream][0])
            if shape != usual:
                raise FileError(
                    f"{episode.place}: a step of {excerpt(stream)} has the shape {list(shape)}, and in the "
                    f"first episode {list(usual)}."
                )


def _note_on_look_alike_tasks(episodes: Sequence[Recording]) -> Iterator[str]:
    """Point out the first two tasks whose names differ only in case, spaces or punctuation.

    They are not merged, since a monitor's task must match letter for letter.
    """
    first_spellings: dict[str, str] = {}
    for episode in episodes:
        task = episode.task or ""
        plain = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", task).casefold()))
        first = first_spellings.setdefault(plain, task)
        if first != task:
            yield f"{excerpt(repr(first))} and {excerpt(repr(task))} ({episode.place}) count as two tasks."
            return
