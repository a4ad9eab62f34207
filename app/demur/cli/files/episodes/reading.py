"""From a path to its recordings."""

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
from demur.errors import FileError, excerpt

_OTHER_FORMATS = (".parquet", ".npz", ".npy", ".h5", ".hdf5", ".csv", ".pkl", ".pt", ".zip")


def read_episodes(path: Path, layout: EpisodeLayout, show: Callable[[int, int], None]) -> Recordings:
    """`show` is told how many of how many files have been read."""
    if path.suffix.lower() in _OTHER_FORMATS and not path.is_dir():
        raise FileError(f"{path.name} is neither JSON Lines nor the folder of a LeRobot dataset.")
    if not path.exists():
        raise FileError(f"There is no {path}. Give a JSON Lines file, or a LeRobot dataset's local folder.")
    read = read_lerobot(path, layout, show) if path.is_dir() else read_json_lines(path, layout)
    read = without_interventions(read, layout)
    if "chunks" in read.episodes[0].streams and read.stride is None:
        raise FileError(
            "Chunks need --stride: how many of a chunk's rows are executed before the next query."
        )
    read = until_success(read, layout)
    episodes = [replace(each, number=number) for number, each in enumerate(read.episodes)]
    _require_same_shapes(episodes)
    failures, tasks = sum(not each.succeeded for each in episodes), len({each.task for each in episodes})
    if failures == len(episodes):
        raise FileError("No episode that is left succeeded. An alarm is calibrated on successful ones.")
    of_tasks = f" of {tasks:,} tasks" if tasks > 1 else ""
    summary = (
        f"Read {len(episodes):,} episode{'s' * (len(episodes) > 1)}{of_tasks}, of which {failures:,} failed."
    )
    read = replace(read, episodes=episodes, notes=[summary, *read.notes, *_look_alikes(episodes)])
    stretch = layout.stretch or read.stretch
    return in_stretches(read, stretch) if stretch else read


def _require_same_shapes(episodes: Sequence[Recording]) -> None:
    for stream, rows in episodes[0].streams.items():
        usual = np.shape(rows[0])
        for each in episodes:
            if isinstance(each.streams[stream][0], dict) != isinstance(rows[0], dict):
                raise FileError(f"{each.place}: the actions must be records in every episode, or in none.")
            if (shape := np.shape(each.streams[stream][0])) != usual:
                raise FileError(
                    f"{each.place}: a step of {excerpt(stream)} has the shape {list(shape)}, and in the "
                    f"first episode {list(usual)}."
                )


def _look_alikes(episodes: Sequence[Recording]) -> Iterator[str]:
    """They are not merged, since a monitor's task must match letter for letter."""
    firsts: dict[str, str] = {}
    for each in episodes:
        task = each.task or ""
        plain = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", task).casefold()))
        if (first := firsts.setdefault(plain, task)) != task:
            yield f"{excerpt(repr(first))} and {excerpt(repr(task))} ({each.place}) count as two tasks."
            return
