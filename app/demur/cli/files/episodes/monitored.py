"""Reads what the client's monitor writes beside each recorded episode, under the key `monitor`.

That is whether it stopped the episode, the options that it had, and whether this was a free run: one chosen
beforehand to go on past any alarm, so that its true outcome is known.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from demur.cli.files.layout import EpisodeLayout
from demur.cli.files.records import JsonLine
from demur.errors import FileError, excerpt

KEY = "monitor"


def monitor_of(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give what a monitor wrote on a line. It is empty if something else wrote the line."""
    about = fields.get(KEY)
    return about if isinstance(about, dict) and "free_run" in about else {}


def is_free_run(fields: Mapping[str, Any]) -> bool:
    """Tell whether an episode was chosen beforehand to go on past any alarm."""
    return monitor_of(fields).get("free_run", fields.get("free_run")) is True


def free_runs_among(
    name: str, records: Sequence[JsonLine], chosen: Sequence[int], notes: list[str]
) -> list[int]:
    """Give the places of the chosen lines that are free runs."""
    free = [number for number in chosen if is_free_run(records[number].fields)]
    if not free:
        raise FileError(
            f"{name} has no free runs. Where a failure is safe, record some with "
            "monitor(name, record=..., free_runs=0.1), or with no name."
        )
    notes.append(f"Only free runs were read. {len(chosen) - len(free):,} watched episodes were left out.")
    return free


def recorded_options(name: str, records: Sequence[JsonLine], layout: EpisodeLayout) -> dict[str, Any]:
    """Return the options that the monitors had, with `stretch`, but for those that the command gives.

    All the lines must agree on them.
    """
    overruled = set(layout.options)
    if layout.stretch:
        overruled.add("stretch")
    recorded: dict[str, Any] = {}
    for record in records:
        options = monitor_of(record.fields).get("options") or {}
        if not isinstance(options, dict):
            raise FileError(f"{name}, line {record.line}, key 'monitor.options': must map names to values.")
        for option in options.keys() - overruled:
            if recorded.setdefault(option, options[option]) != options[option]:
                here = excerpt(json.dumps(options[option]), 40)
                earlier = excerpt(json.dumps(recorded[option]), 40)
                raise FileError(
                    f"{name}, line {record.line}: was recorded with {excerpt(option)} {here}, and an earlier "
                    f"line with {earlier}. Give each setting a file of its own."
                )
    return recorded
