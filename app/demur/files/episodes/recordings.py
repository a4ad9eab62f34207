"""Recorded episodes, as the bodies that the engine takes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from demur.errors import FAULTS, DemurError, FileError, as_refusal, excerpt
from demur_core.arrays import Flags

SIGNAL = "signals/"
_PLACE = re.compile(r"(?:/inputs)?/(?:episodes|(segments))/(\d+)(?:/(.*))?")
_FLAGS = {
    "segments": "task",
    "subjects": "subject",
    "per_segment": "per-task",
    "action_keys": "action-key",
    "columns": "column",
    "angles": "angle",
    "quaternions": "quaternion",
}


def rows_before(tick: int, rows: int, ticks: int, stride: int | None) -> int:
    """Count the rows that come before a tick, of a stream that has `rows` in an episode of `ticks`."""
    if stride and -(-rows // stride) == ticks:  # the last chunk may be executed in part
        return min(tick * stride, rows)
    return tick * rows // ticks


@dataclass(frozen=True)
class Recording:
    """An episode, or a stretch of one."""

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

    @property
    def draw(self) -> str | int:
        """Name what this is not independent of: its subject, or else the run that it is cut from."""
        return self.number if self.subject is None else self.subject

    @property
    def ticks(self) -> int:
        """Count the steps of the slowest stream."""
        return min(map(len, self.streams.values()))

    def between(self, first: int, end: int, stride: int | None) -> dict[str, Any]:
        """Give each stream's rows from one tick up to another."""
        streams = {}
        for name, rows in self.streams.items():
            start, stop = (rows_before(tick, len(rows), self.ticks, stride) for tick in (first, end))
            streams[name] = rows[start:stop]
        return streams

    def steps(self, stride: int | None) -> int:
        """In control steps. The last chunk counts in full, unless a faster stream tells otherwise."""
        longest = max(map(len, self.streams.values()))
        return longest * (stride or 1) if len(self.streams.get("chunks", ())) == longest else longest

    def document(self, only: str | None = None) -> dict[str, Any]:
        episode: dict[str, Any] = {"signals": {}}
        for name, rows in self.streams.items():
            if only in (None, name):
                (episode["signals"] if name.startswith(SIGNAL) else episode)[name.removeprefix(SIGNAL)] = rows
        return episode | ({"partial": True} if self.is_partial else {})


@dataclass(frozen=True)
class Recordings:
    name: str
    episodes: Sequence[Recording]
    options: dict[str, Any]
    notes: list[str]
    stretch: int | None = None

    @property
    def noun(self) -> str:
        return "stretches" if self.stretch else "episodes"

    @property
    def stride(self) -> int | None:
        return self.options.get("stride")

    @cached_property
    def has_tasks(self) -> bool:
        return len({each.task for each in self.episodes}) > 1

    @property
    def has_subjects(self) -> bool:
        return self.episodes[0].subject is not None

    def inputs(self, chosen: Sequence[Recording], only: str | None = None) -> dict[str, Any]:
        """With `only`, just that stream."""
        inputs = {"episodes": [each.document(only) for each in chosen], **self.options}
        return inputs | ({"segments": [each.task for each in chosen]} if self.has_tasks else {})

    @contextmanager
    def naming_places(self, chosen: Sequence[Recording]) -> Iterator[None]:
        """Turn a refusal's place in the request into one in the files."""
        try:
            yield
        except (DemurError, *FAULTS) as error:
            refusal = error if isinstance(error, DemurError) else as_refusal(error)
            if not refusal.errors:
                raise refusal from None
            pointer, detail = refusal.errors[0]["pointer"], refusal.errors[0]["detail"]
            raise FileError(f"{self._place(pointer, chosen)}: {detail}.") from None

    def _place(self, pointer: str, chosen: Sequence[Recording]) -> str:
        if place := _PLACE.match(pointer):
            is_task, number, within = place.groups()
            where = chosen[int(number)].place
            return f"{where}, {excerpt('its task' if is_task else within)}" if is_task or within else where
        name = (pointer.removeprefix("/inputs").split("/")[1:2] or ["episodes"])[0]
        if name == "episodes":
            return f"{self.name}, the episodes"
        return f"--{_FLAGS.get(name, name.replace('_', '-'))}"
