"""Reads a LeRobot dataset's folder as `Recordings`.

Such a dataset has a row for each frame, in Parquet files that hold one episode (v2) or many (v3). Its `meta`
folder lists the episodes and the tasks. Only the columns that matter are loaded, and never the images.

A *stream* is a column that the alarm reads, such as the actions. A *chunk* is the actions that a policy plans
at once, and the *stride* is the number of frames between two such plans.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.cli.files.episodes.after_success import with_success_steps
from demur.cli.files.episodes.interventions import is_mark_key, with_marks
from demur.cli.files.episodes.lerobot_meta import Meta, read_meta
from demur.cli.files.episodes.outcomes import (
    outcome_candidates,
    outcome_key,
    require_known_outcomes,
    require_no_stated_failure,
    splits_by_outcome,
    with_outcomes,
)
from demur.cli.files.episodes.parquet import column_names, plain_columns, read_arrays
from demur.cli.files.episodes.recordings import SIGNAL, Recording, Recordings, in_chosen_split, with_subject
from demur.cli.files.independence import SubjectAndSplit, require_sound
from demur.cli.files.layout import STREAMS, EpisodeLayout
from demur.errors import FileError, excerpt
from demur.reading.formats.actions import is_action_key

Frames = dict[str, NDArray[Any]]  # an episode's columns, each with a row for every frame
_BOOKKEEPING = {"episode_index", "frame_index", "task_index", "index", "timestamp"}


@dataclass(frozen=True)
class _Dataset:
    """Holds the columns that were read, by the episode's index."""

    name: str
    meta: Meta
    frames: dict[int, Frames]

    def episode(self, index: int) -> Recording:
        """Make an episode's recording, as yet without its task or its streams."""
        return Recording(str(index), f"{self.name}, episode {index}", None, {})

    def fields(self, index: int) -> dict[str, Any]:
        """Give an episode's row of meta together with its frames' columns."""
        return self.meta.episodes[index] | self.frames[index]

    def distinct(self, index: int, key: str) -> list[Any]:
        """List the values that an episode has under a key, in the order in which they first come."""
        value = self.fields(index).get(key)
        if isinstance(value, list):
            return value
        if not isinstance(value, np.ndarray):
            return [value]
        without_nan = (cell if cell == cell else None for cell in value.ravel().tolist())
        return list(dict.fromkeys(without_nan))

    def if_constant(self, index: int, key: str) -> Any:
        """Give an episode's one value under a key, or None if it has several."""
        values = self.distinct(index, key)
        return values[0] if len(values) == 1 else None

    def constant(self, index: int, key: str) -> Any:
        """Give an episode's one value under a key, and refuse it if it has several."""
        if len(self.distinct(index, key)) > 1:
            place = self.episode(index).place
            raise FileError(f"{place}, column {excerpt(key)!r}: must have one value for the whole episode.")
        return self.if_constant(index, key)


def read_lerobot(root: Path, layout: EpisodeLayout, show: Callable[[int, int], None]) -> Recordings:
    """Read the episodes that count. `show` is told how many of how many files have been read."""
    meta = read_meta(root)
    name = root.resolve().name
    files = sorted(path for path in root.glob("data/**/*.parquet") if not path.name.startswith("."))
    if not files:
        raise FileError(f"{root} has no Parquet files under data.")
    columns = list(dict.fromkeys(column for path in files for column in column_names(path)))
    meta_keys = list(dict.fromkeys(key for row in meta.episodes.values() for key in row))
    streams = _stream_columns(name, columns, meta_keys, layout)
    sampling = layout.sampling
    task = layout.keys.get("task", "task_index")
    marks = [key for key in columns if is_mark_key(key) and layout.intervened != "keep"]
    used = {
        *streams.values(),
        *marks,
        task,
        sampling.subject,
        sampling.split,
        layout.keys.get("success_step"),
    }
    # Any other plain column might name a subject or a split.
    plain = sorted(set.intersection(*map(plain_columns, files)) - used - _BOOKKEEPING)
    wanted = used.union(plain, outcome_candidates(layout))
    to_read = {"episode_index", "frame_index", *(column for column in columns if column in wanted)}
    dataset = _Dataset(name, meta, _frames_by_episode(files, sorted(to_read), show))

    notes: list[str] = []
    whole = _whole_episodes(name, dataset.frames, meta, layout.skip_incomplete, notes)
    used |= _BOOKKEEPING
    # Keys with a slash, such as data/file_index, are LeRobot's own.
    unused = [key for key in (*plain, *meta_keys) if key not in used and "/" not in key]
    chosen = _chosen_episodes(dataset, whole, unused, sampling, notes)
    # A split by outcome could hide the episodes whose outcome is unknown, so then all are checked.
    checked = whole if splits_by_outcome(layout) else list(chosen)
    require_known_outcomes(list(map(dataset.episode, checked)), list(map(dataset.fields, checked)), layout)
    fields = [dataset.fields(index) for index in chosen]
    episodes = with_marks(list(chosen.values()), fields, layout)

    spare_keys = [
        key for key in dict.fromkeys(columns + meta_keys) if key not in used and not is_mark_key(key)
    ]
    outcome = outcome_key(layout, spare_keys, name)
    if layout.all_succeeded:
        require_no_stated_failure(episodes, fields)
    outcomes = [dataset.fields(index).get(outcome) for index in chosen] if outcome else []
    all_episodes = [dataset.episode(index) for index in sorted(dataset.frames.keys() | meta.episodes.keys())]
    episodes, note = with_outcomes(episodes, all_episodes, outcome, outcomes, layout)
    episodes = with_success_steps(episodes, fields, layout)
    unread = [key for key in columns if key not in used and key != outcome]
    if unread:
        notes.append(f"These columns are not read: {excerpt(', '.join(unread), 300)}.")

    tasks = {index: dataset.distinct(index, task) for index in chosen}
    n_mixed = sum(len(values) > 1 for values in tasks.values())
    if n_mixed:
        notes.append(f"{n_mixed} episodes change their task midway. Each counts under its first.")
    stride = layout.options.get("stride") or 1
    if "chunks" in streams and stride > 1:
        notes.append(
            f"The policy is taken to have been queried at frames 0, {stride}, {2 * stride} and so on."
        )
    recordings = []
    for index, episode in zip(chosen, episodes, strict=True):
        task_name = _task_name(tasks[index], meta, "task" in layout.keys, episode.place)
        rows = {
            stream: _as_stream(dataset.frames[index][column], stream, stride, f"{name}, column {column!r}")
            for stream, column in streams.items()
        }
        recordings.append(replace(episode, task=task_name, streams=rows))
    notes += [
        note,
        "The episodes are taken to be the policy's own runs. A person's demonstrations will not do.",
    ]
    rate = {"rate_hz": meta.fps} if meta.fps and meta.fps > 0 else {}
    names = _names_of_columns(meta, streams, recordings[0])
    if "action_keys" in layout.options:  # they take the place of the dataset's names
        names.pop("actions", None)
    options = rate | _action_keys(names.get("actions", [])) | layout.options
    return Recordings(name, recordings, options, notes, column_names=names)


def _chosen_episodes(
    dataset: _Dataset,
    indices: Sequence[int],
    unused: Sequence[str],
    sampling: SubjectAndSplit,
    notes: list[str],
) -> dict[int, Recording]:
    """Give the episodes that --only chooses, with their subjects."""
    if sampling.split is not None:
        splits = [dataset.constant(index, sampling.split) for index in indices]
        indices = [indices[number] for number in in_chosen_split(splits, sampling, notes)]
    values = {key: [dataset.if_constant(index, key) for index in indices] for key in unused}
    require_sound(dataset.name, values, sampling)
    episodes = {index: dataset.episode(index) for index in indices}
    key = sampling.subject
    if key is None:
        return episodes
    return {index: with_subject(each, key, dataset.constant(index, key)) for index, each in episodes.items()}


def _names_of_columns(meta: Meta, streams: dict[str, str], first: Recording) -> dict[str, list[str]]:
    """Give the names of the actions' and the features' columns, where meta has one for each."""
    by_stream = {}
    for stream in streams.keys() & {"actions", "features"}:
        names = list(map(str, meta.names.get(streams[stream], [])))
        if len(set(names)) == len(names) and first.streams[stream].shape[1:] == (len(names),):
            by_stream[stream] = names
    return by_stream


def _action_keys(names: list[str]) -> dict[str, Any]:
    """Return the option that lets a monitor take the robot's action dict, if the columns are named so."""
    if names and all(map(is_action_key, names)):
        return {"action_keys": names}
    return {}


def _stream_columns(
    name: str, columns: Sequence[str], meta_keys: Sequence[str], layout: EpisodeLayout
) -> dict[str, str]:
    """Return each stream's column. Refuse options that name no column, or suit only JSON Lines."""
    if "id" in layout.keys:
        raise FileError("--id applies only to JSON Lines. A dataset's ids are its episode_index.")
    if layout.free_runs:
        raise FileError("--free-runs applies only to JSON Lines. In a dataset, choose them with --split.")
    streams = {stream: layout.keys[stream] for stream in STREAMS if stream in layout.keys}
    streams |= {SIGNAL + key: key for key in layout.signals}
    listing = f"Its columns are: {excerpt(', '.join(columns), 300)}."
    of_sampling = [key for key in (layout.sampling.subject, layout.sampling.split) if key is not None]
    for key in (*streams.values(), *layout.keys.values(), *of_sampling):
        is_in_meta = key in meta_keys and key not in streams.values()  # a stream needs a value in each frame
        if key not in columns and not is_in_meta:
            raise FileError(f"{name} has no column {excerpt(key)!r}. {listing}")
    usual = next((key for key in ("action", "actions") if key in columns), None)
    if usual:
        streams = {"actions": usual} | streams
    if not streams:
        raise FileError(f"{name} has no column action. Name it with --actions. {listing}")
    return streams


def _frames_by_episode(
    files: Sequence[Path], columns: Sequence[str], show: Callable[[int, int], None]
) -> dict[int, Frames]:
    """Read these columns from every file, and group their rows by episode."""
    parts: defaultdict[int, list[Frames]] = defaultdict(list)
    for done, path in enumerate(files, 1):
        table = read_arrays(path, columns)
        for key in ("episode_index", "frame_index"):
            table[key] = table[key].ravel()
            if table[key].dtype.kind not in "iu" or len(table[key]) != len(table[columns[0]]):
                raise FileError(f"{path}, column {key!r}: must hold a whole number in every frame.")
        order = np.argsort(table["episode_index"], kind="stable")
        indices, starts = np.unique(table["episode_index"][order], return_index=True)
        for index, rows in zip(indices.tolist(), np.split(order, starts[1:]), strict=False):
            parts[index].append({key: values[rows] for key, values in table.items()})
        show(done, len(files))
    return {index: _joined(index, parts.pop(index)) for index in sorted(parts)}


def _joined(index: int, parts: Sequence[Frames]) -> Frames:
    """Put together, in the order of its frames, the parts of an episode that several files hold."""
    order = np.argsort(np.concatenate([part["frame_index"] for part in parts]), kind="stable")
    try:
        return {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}
    except (ValueError, TypeError):
        raise FileError(f"The files that hold episode {index} disagree on a column's shape.") from None


def _whole_episodes(
    name: str, frames: dict[int, Frames], meta: Meta, skip: bool, notes: list[str]
) -> list[int]:
    """List the episodes that have all their frames. Refuse the others or, with `skip`, note them.

    A lost frame would look like a jolt, and a lost file would hide episodes.
    """
    faults = {}
    for index in sorted(frames.keys() | meta.episodes.keys()):
        numbers = frames[index]["frame_index"] if index in frames else np.zeros(0)
        if index not in meta.episodes:
            faults[index] = "is not listed in meta"
        elif len(numbers) != meta.episodes[index]["length"] or not len(numbers):
            faults[index] = f"has {len(numbers)} frames, and meta says {meta.episodes[index]['length']}"
        elif (np.diff(numbers) != 1).any():
            faults[index] = "skips or repeats a frame_index"
    whole = [index for index in frames if index not in faults]
    if faults:
        index, fault = next(iter(faults.items()))
        if not skip or not whole:
            raise FileError(
                f"{name}, episode {index}: {fault}. Mend the dataset, or give --skip-incomplete to leave out "
                f"such episodes ({len(faults)})."
            )
        notes.append(f"{len(faults)} incomplete episodes were left out, the first being {index}.")
    if not whole:
        raise FileError(f"{name} has no episodes.")
    return whole


def _task_name(values: Sequence[Any], meta: Meta, has_task_column: bool, place: str) -> str:
    """Name an episode's task from the first of its values: a name under --task, or else a task_index."""
    first = next(iter(values), None)
    task = first
    if first is not None and not has_task_column:
        task = meta.tasks.get(first)
    if task is None:
        raise FileError(f"{place}: has no task, or one that meta does not list.")
    return str(task) or str(first)


def _as_stream(values: NDArray[Any], stream: str, stride: int, where: str) -> NDArray[Any]:
    """Shape a column as a request takes it. Of chunks, only those of the queried frames count."""
    if values.dtype.kind not in "fiub":
        raise FileError(f"{where}: must hold numbers.")
    if stream == "chunks":
        return values[::stride]
    if values.ndim == 1 and stream in STREAMS:  # LeRobot stores a feature of shape [1] as a plain number
        return values[:, None]
    return values
