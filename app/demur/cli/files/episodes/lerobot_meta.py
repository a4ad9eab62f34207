"""The `meta` folder of a LeRobot dataset. v2.0 and v2.1 keep JSON Lines there, and v3.0 Parquet."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from demur.cli.files.episodes.parquet import column_names, read_rows
from demur.cli.files.records import read_records
from demur.errors import FileError, excerpt

Row = dict[str, Any]


class Meta(NamedTuple):
    fps: float | None
    tasks: dict[int, str]
    episodes: dict[int, Row]  # each has its `length`, and whatever the recorder added
    names: dict[str, list[Any]]  # of the numbers in each column that names them


def read_meta(root: Path) -> Meta:
    path = root / "meta" / "info.json"
    if not path.is_file():
        raise FileError(f"{root} is no LeRobot dataset: it has no meta/info.json.")
    try:
        info = json.loads(path.read_bytes())
        version = str(info["codebase_version"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FileError(f"{path} is not JSON with a codebase_version.") from None
    if not version.lstrip("v").startswith(("2.", "3.")):
        raise FileError(f"{root} has LeRobot's layout {excerpt(version, 20)}. Demur reads v2 and v3.")
    if not isinstance(info.get("fps"), int | float | None):
        raise FileError(f"In {path}, fps must be a number.")
    episodes = _rows(root, "episodes", "episodes/*/*.parquet", lambda name: not name.startswith("stats/"))
    tasks = _rows(root, "tasks", "tasks.parquet", lambda name: True)
    try:
        return Meta(
            info.get("fps"),
            # pandas keeps the text as the table's index, which may have no name.
            {int(row["task_index"]): str(row.get("task", row.get("__index_level_0__", ""))) for row in tasks},
            {int(row["episode_index"]): row | {"length": int(row["length"])} for row in episodes},
            _names(info.get("features")),
        )
    except (KeyError, TypeError, ValueError, OverflowError):
        raise FileError(
            f"In {root / 'meta'}, a task needs its task_index, and an episode its episode_index and length."
        ) from None


def _names(features: object) -> dict[str, list[Any]]:
    found = {}
    for column, feature in features.items() if isinstance(features, dict) else ():
        names = feature.get("names") if isinstance(feature, dict) else None
        # Teleoperators give each name its place.
        if isinstance(names, dict) and list(names.values()) == list(range(len(names))):
            names = list(names)
        elif isinstance(names, dict) and len(names) == 1:  # older recorders write {"motors": [...]}
            (names,) = names.values()
        if isinstance(names, list):
            found[column] = names
    return found


def _rows(root: Path, name: str, pattern: str, is_wanted: Callable[[str], bool]) -> list[Row]:
    if files := sorted((root / "meta").glob(pattern)):
        return [row for path in files for row in read_rows(path, [*filter(is_wanted, column_names(path))])]
    if (path := root / "meta" / f"{name}.jsonl").is_file():
        return [record.fields for record in read_records(path, "utf-8")]
    raise FileError(f"{root} has neither meta/{name}.jsonl nor meta/{pattern}.")
