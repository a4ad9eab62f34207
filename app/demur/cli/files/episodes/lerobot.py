"""A LeRobot dataset: a row for each frame, in Parquet files that hold one episode (v2) or many (v3)."""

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
from demur.cli.files.episodes.recordings import SIGNAL, Recording, Recordings
from demur.cli.files.episodes.sampling import in_chosen_split, with_subject
from demur.cli.files.independence import Sampling, require_sound
from demur.cli.files.layout import STREAMS, EpisodeLayout
from demur.errors import FileError, excerpt
from demur.reading.formats.actions import is_action_key

Frames = dict[str, NDArray[Any]]
_BOOKKEEPING = {"episode_index", "frame_index", "task_index", "index", "timestamp"}


@dataclass(frozen=True)
class _Dataset:
    """The columns that were read, by episode."""

    name: str
    meta: Meta
    frames: dict[int, Frames]

    def episode(self, index: int) -> Recording:
        return Recording(str(index), f"{self.name}, episode {index}", None, {})

    def fields(self, index: int) -> dict[str, Any]:
        """Give an episode's row of meta together with its frames' columns."""
        return self.meta.episodes[index] | self.frames[index]

    def distinct(self, index: int, key: str) -> list[Any]:
        """List the values that an episode has under a key, in the order in which they first come."""
        value = self.fields(index).get(key)
        if not isinstance(value, np.ndarray):
            return value if isinstance(value, list) else [value]
        return list(dict.fromkeys(each if each == each else None for each in value.ravel().tolist()))

    def if_constant(self, index: int, key: str) -> Any:
        """Give an episode's one value under a key, or None if it has several."""
        found = self.distinct(index, key)
        return found[0] if len(found) == 1 else None

    def constant(self, index: int, key: str) -> Any:
        """Give an episode's one value under a key, and refuse it if it has several."""
        if len(self.distinct(index, key)) > 1:
            place = self.episode(index).place
            raise FileError(f"{place}, column {excerpt(key)!r}: must have one value for the whole episode.")
        return self.if_constant(index, key)


def read_lerobot(root: Path, layout: EpisodeLayout, show: Callable[[int, int], None]) -> Recordings:
    """`show` is told how many of how many files have been read."""
    meta, name = read_meta(root), root.resolve().name
    if not (files := sorted(path for path in root.glob("data/**/*.parquet") if path.name[0] != ".")):
        raise FileError(f"{root} has no Parquet files under data.")
    columns = list(dict.fromkeys(column for path in files for column in column_names(path)))
    of_episodes = list(dict.fromkeys(key for row in meta.episodes.values() for key in row))
    streams = _stream_columns(name, columns, of_episodes, layout)
    sampling, task = layout.sampling, layout.keys.get("task", "task_index")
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
    unused = [key for key in (*plain, *of_episodes) if key not in used and "/" not in key]
    chosen = _sampled(dataset, whole, unused, sampling, notes)
    vetted = whole if splits_by_outcome(layout) else list(chosen)
    require_known_outcomes(list(map(dataset.episode, vetted)), list(map(dataset.fields, vetted)), layout)
    episodes = with_marks([*chosen.values()], [dataset.fields(index) for index in chosen], layout)

    free = [key for key in dict.fromkeys(columns + of_episodes) if key not in used and not is_mark_key(key)]
    outcome = outcome_key(layout, free, name)
    if layout.all_succeeded:
        require_no_stated_failure(episodes, [dataset.fields(index) for index in chosen])
    outcomes = [dataset.fields(index).get(outcome) for index in chosen] if outcome else []
    known = [dataset.episode(index) for index in sorted(dataset.frames.keys() | meta.episodes.keys())]
    episodes, note = with_outcomes(episodes, known, outcome, outcomes, layout)
    episodes = with_success_steps(episodes, list(map(dataset.fields, chosen)), layout)
    if unread := [key for key in columns if key not in used and key != outcome]:
        notes.append(f"These columns are not read: {excerpt(', '.join(unread), 300)}.")

    tasks = {index: dataset.distinct(index, task) for index in chosen}
    if mixed := sum(len(found) > 1 for found in tasks.values()):
        notes.append(f"{mixed} episodes change their task midway. Each counts under its first.")
    stride = layout.options.get("stride") or 1
    if "chunks" in streams and stride > 1:
        notes.append(
            f"The policy is taken to have been queried at frames 0, {stride}, {2 * stride} and so on."
        )
    recordings = [
        replace(
            episode,
            task=_task_name(tasks[index], meta, "task" in layout.keys, episode.place),
            streams={
                stream: _numbers(dataset.frames[index][column], stream, stride, f"{name}, column {column!r}")
                for stream, column in streams.items()
            },
        )
        for index, episode in zip(chosen, episodes, strict=True)
    ]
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


def _sampled(
    dataset: _Dataset, indices: Sequence[int], unused: Sequence[str], sampling: Sampling, notes: list[str]
) -> dict[int, Recording]:
    """Give the episodes that --only chooses, with their subjects."""
    if sampling.split is not None:
        splits = [dataset.constant(index, sampling.split) for index in indices]
        indices = [indices[number] for number in in_chosen_split(splits, sampling, notes)]
    values = {key: [dataset.if_constant(index, key) for index in indices] for key in unused}
    require_sound(dataset.name, values, sampling)
    episodes = {index: dataset.episode(index) for index in indices}
    if (key := sampling.subject) is None:
        return episodes
    return {index: with_subject(each, key, dataset.constant(index, key)) for index, each in episodes.items()}


def _names_of_columns(meta: Meta, streams: dict[str, str], first: Recording) -> dict[str, list[str]]:
    """Give the names of the actions' and the features' columns, where meta has one for each."""
    found = {}
    for stream in streams.keys() & {"actions", "features"}:
        names = list(map(str, meta.names.get(streams[stream], [])))
        if len(set(names)) == len(names) and first.streams[stream].shape[1:] == (len(names),):
            found[stream] = names
    return found


def _action_keys(names: list[str]) -> dict[str, Any]:
    """Where the columns are named as the robot's action dict is, a monitor may be given that dict."""
    return {"action_keys": names} if names and all(map(is_action_key, names)) else {}


def _stream_columns(
    name: str, columns: Sequence[str], of_episodes: Sequence[str], layout: EpisodeLayout
) -> dict[str, str]:
    if "id" in layout.keys:
        raise FileError("--id applies only to JSON Lines. A dataset's ids are its episode_index.")
    if layout.free_runs:
        raise FileError("--free-runs applies only to JSON Lines. In a dataset, choose them with --split.")
    streams = {stream: layout.keys[stream] for stream in STREAMS if stream in layout.keys}
    streams |= {SIGNAL + key: key for key in layout.signals}
    listing = f"Its columns are: {excerpt(', '.join(columns), 300)}."
    of_sampling = [key for key in (layout.sampling.subject, layout.sampling.split) if key is not None]
    for key in (*streams.values(), *layout.keys.values(), *of_sampling):
        if key not in columns and (key in streams.values() or key not in of_episodes):
            raise FileError(f"{name} has no column {excerpt(key)!r}. {listing}")
    if usual := next((key for key in ("action", "actions") if key in columns), None):
        streams = {"actions": usual} | streams
    if not streams:
        raise FileError(f"{name} has no column action. Name it with --actions. {listing}")
    return streams


def _frames_by_episode(
    files: Sequence[Path], columns: Sequence[str], show: Callable[[int, int], None]
) -> dict[int, Frames]:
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
    order = np.argsort(np.concatenate([part["frame_index"] for part in parts]), kind="stable")
    try:
        return {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}
    except (ValueError, TypeError):
        raise FileError(f"The files that hold episode {index} disagree on a column's shape.") from None


def _whole_episodes(
    name: str, frames: dict[int, Frames], meta: Meta, skip: bool, notes: list[str]
) -> list[int]:
    """A lost frame would look like a jolt, and a lost file would hide episodes."""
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
    for index, fault in faults.items():
        if not skip or not whole:
            raise FileError(
                f"{name}, episode {index}: {fault}. Mend the dataset, or give --skip-incomplete to leave out "
                f"such episodes ({len(faults)})."
            )
        notes.append(f"{len(faults)} incomplete episodes were left out, the first being {index}.")
        break
    if not whole:
        raise FileError(f"{name} has no episodes.")
    return whole


def _task_name(found: Sequence[Any], meta: Meta, is_own_column: bool, place: str) -> str:
    first = found[0] if found else None
    task = first if is_own_column else meta.tasks.get(-1 if first is None else first)
    if task is None:
        raise FileError(f"{place}: has no task, or one that meta does not list.")
    return str(task) or str(first)


def _numbers(values: NDArray[Any], stream: str, stride: int, where: str) -> NDArray[Any]:
    if values.dtype.kind not in "fiub":
        raise FileError(f"{where}: must hold numbers.")
    if stream == "chunks":
        return values[::stride]
    # LeRobot stores a feature of shape [1] as a plain number.
    return values[:, None] if values.ndim == 1 and stream in STREAMS else values
