"""Reads the `meta` folder of a LeRobot dataset, which lists its episodes, its tasks and its columns' names.

Versions 2.0 and 2.1 keep those lists as JSON Lines, and 3.0 as Parquet. `lerobot.py` reads the frames.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from demur.cli.files.episodes.parquet import column_names, read_rows
from demur.cli.files.records import read_json, read_records
from demur.errors import FileError, excerpt

_MetaRow = dict[str, Any]


class Meta(NamedTuple):
    """Holds what a dataset's `meta` folder says. Tasks and episodes are under their index."""

    fps: float | None
    tasks: dict[int, str]
    episodes: dict[int, _MetaRow]  # each has its `length`, and whatever the recorder added
    names: dict[str, list[Any]]  # of the numbers in each column that names them


def read_meta(root: Path) -> Meta:
    """Read a dataset's `meta` folder, and refuse a folder that is no dataset of v2 or v3."""
    path = root / "meta" / "info.json"
    if not path.is_file():
        raise FileError(f"{root} is no LeRobot dataset: it has no meta/info.json.")
    info = read_json(path, str(path))
    if not isinstance(info, dict) or "codebase_version" not in info:
        raise FileError(f"{path} is not JSON with a codebase_version.")
    version = str(info["codebase_version"])
    if not version.lstrip("v").startswith(("2.", "3.")):
        raise FileError(f"{root} has LeRobot's layout {excerpt(version, 20)}. Demur reads v2 and v3.")
    fps = info.get("fps")
    if not isinstance(fps, int | float | None) or fps == math.inf:
        raise FileError(f"In {path}, fps must be a number.")
    episodes = _rows(root, "episodes", "episodes/*/*.parquet", lambda name: not name.startswith("stats/"))
    tasks = _rows(root, "tasks", "tasks.parquet", lambda name: True)

    task_names = {}
    for number, row in enumerate(tasks, 1):
        index = _whole_number(row, "task_index", f"{path.parent}, entry {number} of the tasks")
        # pandas keeps the text as the table's index, which may have no name.
        task_names[index] = str(row.get("task", row.get("__index_level_0__", "")))
    by_index = {}
    for number, row in enumerate(episodes, 1):
        where = f"{path.parent}, entry {number} of the episodes"
        index = _whole_number(row, "episode_index", where)
        by_index[index] = row | {"length": _whole_number(row, "length", where)}
    return Meta(fps, task_names, by_index, _names_by_column(info.get("features")))


def _whole_number(row: _MetaRow, key: str, where: str) -> int:
    """Return a row's value under a key as a whole number, or refuse the row at `where`."""
    try:
        return int(row[key])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise FileError(f"{where}: needs its {key}, as a whole number.") from None


def _names_by_column(features: object) -> dict[str, list[Any]]:
    """Return the names of the numbers in each column, from the `features` of info.json."""
    if not isinstance(features, dict):
        return {}
    by_column = {}
    for column, feature in features.items():
        names = feature.get("names") if isinstance(feature, dict) else None
        # Teleoperators give each name its place.
        if isinstance(names, dict) and list(names.values()) == list(range(len(names))):
            names = list(names)
        elif isinstance(names, dict) and len(names) == 1:  # older recorders write {"motors": [...]}
            (names,) = names.values()
        if isinstance(names, list):
            by_column[column] = names
    return by_column


def _rows(root: Path, name: str, pattern: str, is_wanted: Callable[[str], bool]) -> list[_MetaRow]:
    """Read a list from the Parquet files that match `pattern`, or else from the JSON Lines called `name`."""
    files = sorted((root / "meta").glob(pattern))
    if files:
        rows = []
        for path in files:
            rows += read_rows(path, list(filter(is_wanted, column_names(path))))
        return rows
    path = root / "meta" / f"{name}.jsonl"
    if path.is_file():
        return [record.fields for record in read_records(path, "utf-8")]
    raise FileError(f"{root} has neither meta/{name}.jsonl nor meta/{pattern}.")
