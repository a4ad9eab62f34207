"""Holds recorded episodes as both readers give them, and makes a `Source` of any of them.

An episode has streams, such as actions and chunks, each with a row per step at its own rate. A control step
is one executed action, and a tick is a step of the slowest stream. The stride is the number of control steps
between two queries of a policy that predicts chunks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.independence import SubjectAndSplit
from demur.cli.files.places import Places
from demur.cli.files.source import Calibration, Source, quoted
from demur.errors import FileError, excerpt
from demur.reading.wire.fields import as_identifier
from demur_core.arrays import Flags
from demur_core.errors import InputError

SIGNAL = "signals/"
# What the commands on episodes call these fields of a request.
_OPTION_NAMES = {"segments": "task", "per_segment": "per_task"}
_ARGUMENT_FOR_ONE_STEP = {"actions": "action", "chunks": "chunk"}


def rows_before(tick: int, rows: int, ticks: int, stride: int | None) -> int:
    """Count the rows that come before a tick, of a stream that has `rows` in an episode of `ticks`."""
    if stride and math.ceil(rows / stride) == ticks:  # the last chunk may be executed in part
        return min(tick * stride, rows)
    return tick * rows // ticks


def _as_tables(rows: Any, columns: list[str]) -> Any:
    """Give a stream's rows their column names: as one DataFrame, or one for each step."""
    if np.ndim(rows) > 2:
        return [_as_tables(step, columns) for step in rows]
    return pd.DataFrame(rows, columns=columns)


@dataclass(frozen=True)
class Recording:
    """Holds one episode, or a stretch that was cut from one."""

    id: str
    place: str  # where a reader finds it
    task: str | None
    streams: dict[str, Any]  # each has a row per step; a signal's name begins with `SIGNAL`
    succeeded: bool = True
    number: int = 0  # of its episode, among those that were read
    start: int = 0  # its first control step, in that episode
    marks: tuple[Flags, ...] = ()  # of a person's steps, from each key that marks any
    subject: str | None = None  # as --subject names it
    is_partial: bool = False  # a run's last stretch, where it is shorter than the others
    is_free_run: bool = False  # chosen beforehand to go on past any alarm
    success_flags: Flags | None = None  # its outcome's one value, or one for each step
    success_step: int | None = None  # the control step at which it succeeded, where a key names that

    @property
    def draw(self) -> str | int:
        """The draw that this belongs to: its subject, or else the run that it is cut from."""
        return self.number if self.subject is None else self.subject

    @property
    def ticks(self) -> int:
        """The number of steps of the slowest stream."""
        return min(map(len, self.streams.values()))

    def between(self, first: int, end: int, stride: int | None) -> dict[str, Any]:
        """Give each stream's rows from one tick up to another."""
        streams = {}
        for name, rows in self.streams.items():
            start, stop = (rows_before(tick, len(rows), self.ticks, stride) for tick in (first, end))
            streams[name] = rows[start:stop]
        return streams

    def ticks_before(self, flags: Flags, stride: int | None) -> int | None:
        """Count the ticks that end before the first flagged step, or give None if flags are not per step."""
        lengths = {len(rows) for rows in self.streams.values()}
        ticks = self.ticks
        if len(flags) not in lengths and math.ceil(len(flags) / (stride or 1)) != ticks:
            return None
        ends = [rows_before(tick + 1, len(flags), ticks, stride) for tick in range(ticks)]
        return int(np.searchsorted(ends, flags.argmax(), side="right"))

    def steps(self, stride: int | None) -> int:
        """Count the control steps. The last chunk counts in full, unless a faster stream tells otherwise."""
        longest = max(map(len, self.streams.values()))
        if len(self.streams.get("chunks", ())) == longest:
            return longest * (stride or 1)
        return longest

    def document(self, only: str | None = None) -> dict[str, Any]:
        """Return this as an entry of a request's `episodes`, with all its streams or `only` one."""
        entry: dict[str, Any] = {"signals": {}}
        for name, rows in self.streams.items():
            if only not in (None, name):
                continue
            if name.startswith(SIGNAL):
                entry["signals"][name.removeprefix(SIGNAL)] = rows
            else:
                entry[name] = rows
        if self.is_partial:
            entry["partial"] = True
        if self.is_free_run:
            entry["free_run"] = True
        return entry


@dataclass(frozen=True)
class Recordings:
    """Holds the episodes that were read from one file or dataset."""

    name: str
    episodes: Sequence[Recording]
    options: dict[str, Any]  # of every request, such as stride
    notes: list[str]
    stretch: int | None = None  # the steps of a whole stretch, if the episodes are stretches
    column_names: dict[str, list[str]] = field(default_factory=dict)  # of each stream that has any

    @property
    def noun(self) -> str:
        return "stretches" if self.stretch else "episodes"

    @property
    def stride(self) -> int | None:
        return self.options.get("stride")

    @cached_property
    def has_tasks(self) -> bool:
        return len({episode.task for episode in self.episodes}) > 1

    @property
    def has_subjects(self) -> bool:
        return self.episodes[0].subject is not None

    def source(self, chosen: Sequence[Recording] | None = None, only: str | None = None) -> Source:
        """Make a source of the `chosen` episodes, or of all. With `only`, it holds just that stream."""
        episodes = self.episodes if chosen is None else chosen
        inputs = {
            "episodes": [self._with_names(episode.document(only)) for episode in episodes],
            **self.options,
        }
        if self.has_tasks:
            inputs["segments"] = [episode.task for episode in episodes]

        def place(field: str, number: int, within: Sequence[str]) -> str:
            part = "its task" if field == "segments" else excerpt("/".join(within))
            return ", ".join(filter(None, [episodes[number].place, part]))

        return Source(
            kind="episodes",
            inputs=inputs,
            truth={"correct": [episode.succeeded for episode in episodes]},
            places=Places(self.name, ("episodes", "segments"), place, renamed=_OPTION_NAMES),
            size=f"{len(episodes)} {self.noun}",
            notes=self.notes,
            how_to_call=self._how_to_watch,
            details=self,
        )

    def _with_names(self, episode: dict[str, Any]) -> dict[str, Any]:
        """Give streams as tables, so that a calibration keeps their column names."""
        named = episode.keys() & self.column_names.keys()
        return episode | {name: _as_tables(episode[name], self.column_names[name]) for name in named}

    def _how_to_watch(self, made: Calibration) -> str:
        """Show the client's calls that watch a live episode with this calibration."""
        first = self.episodes[0]
        opening = [quoted(made["name"])]
        task = first.task if self.has_tasks else None
        for name, value in {"segments": task, "stretch": self.stretch, "context": made["context"]}.items():
            if value is not None:
                opening.append(f"{name}={quoted(value)}")

        streams = [name for name in first.streams if not name.startswith(SIGNAL)]
        signals = [name.removeprefix(SIGNAL) for name in first.streams if name.startswith(SIGNAL)]
        # Streams of different rates go together, once for each step of the slowest.
        method = "extend"
        if len(set(map(len, first.streams.values()))) == 1:
            method = "step"
            streams = [_ARGUMENT_FOR_ONE_STEP.get(name, name) for name in streams]
        arguments = [f"{name}=..." for name in streams]
        if signals:
            arguments.append("signals={" + ", ".join(f"{quoted(name)}: ..." for name in signals) + "}")
        return (
            f"Watch with monitor = Client().monitor({', '.join(opening)}) and "
            f"monitor.{method}({', '.join(arguments)}), in the recording's units, rate and column order."
        )


def in_chosen_split(splits: Sequence[Any], sampling: SubjectAndSplit, notes: list[str]) -> list[int]:
    """Return the places of the episodes whose split --only names, and note how many are left out."""
    chosen = [number for number, is_chosen in enumerate(sampling.chosen(splits, "episode")) if is_chosen]
    n_others = len(splits) - len(chosen)
    if n_others:
        notes.append(f"{n_others:,} episodes of other splits were left out.")
    return chosen


def with_subject(episode: Recording, key: str, value: Any) -> Recording:
    """Give an episode its subject. Names that differ only in case or outer spaces are one subject."""
    where = f"{episode.place}, key {excerpt(key)!r}"
    if value is None or value != value or not str(value).strip():
        raise FileError(f"{where}: has no value, and every episode needs its subject.")
    try:
        subject = str(as_identifier(value))
    except InputError as error:
        raise FileError(f"{where}: {error.problem}.") from None
    return replace(episode, subject=subject.strip().casefold())
