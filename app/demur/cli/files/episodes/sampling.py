"""Which of a file's episodes count, and which of them share a subject."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from demur.cli.files.episodes.recordings import Recording
from demur.cli.files.independence import Sampling
from demur.errors import FileError, excerpt
from demur.reading.wire.fields import as_identifier
from demur_core.errors import InputError


def in_chosen_split(splits: Sequence[Any], sampling: Sampling, notes: list[str]) -> list[int]:
    """Give the places of the episodes whose split --only names."""
    chosen = [number for number, is_chosen in enumerate(sampling.chosen(splits, "episode")) if is_chosen]
    if n_others := len(splits) - len(chosen):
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
