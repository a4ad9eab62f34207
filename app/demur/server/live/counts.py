"""Counts a server's decisions by version and reason, since its start and over the last hour.

The metrics add each reply's tally here, and they and the pages read a `Snapshot`. Each worker writes to
arrays of its own, in files that any of them can add up. Prometheus's counters cannot give the last hour, and
reading thousands of them would hold up small calls.

An *unknown segment* is a group of inputs that a request named, and that the version was not calibrated on.
"""

import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.engine.replies.result import Tally
from demur.scoring.items.decisions import REASONS
from demur_core.arrays import Integers

# The last hour is kept as twelve slots of five minutes.
SLOT_SECONDS = 300
SLOTS = 12
MOST_UNKNOWN_SEGMENTS = 5  # that are remembered of each version

_RECORDS_IN_BLOCK = 128
_NAME_BYTES = 64
_NAME_WORDS = _NAME_BYTES // 8

# A row of counts has one for each reason, and then those of the episodes that began and that were stopped.
_PLACE_OF_REASON = {reason: place for place, reason in enumerate(REASONS)}
_BEGUN = len(REASONS)
_STOPPED = _BEGUN + 1
_N_COUNTS = _STOPPED + 1

# One worker's *record* of one version is a row of 64-bit words. These are the places where its parts begin.
# Its name is written before `_USED_AT`, so a reader who has seen that set finds the name whole.
_USED_AT = 0
_PINNED_AT = 1
_NUMBER = 2
_NAME = 3
_TOTALS = _NAME + _NAME_WORDS
_RING = _TOTALS + _N_COUNTS
_SLOT_WORDS = 1 + _N_COUNTS  # the slot's period, which is the time // SLOT_SECONDS, and then its counts
_UNKNOWN = _RING + SLOTS * _SLOT_WORDS
_SEGMENT_WORDS = 1 + _NAME_WORDS  # when an unknown segment last came, and then its name
_WORDS = _UNKNOWN + MOST_UNKNOWN_SEGMENTS * _SEGMENT_WORDS
_SUFFIX = f".counts{_WORDS}"

Key = tuple[str, int]  # a calibration's name, and a version's number


class Usage(NamedTuple):
    """Holds what one version has decided. Counts are in the order of `REASONS`, so answers come first."""

    totals: Integers  # since the start
    slots: Integers  # [SLOTS, reasons], oldest first
    used_at: int  # when it last decided, in seconds since 1970
    pinned_at: int  # when it last decided while it was not the active version
    episodes: Integers  # begun and stopped, since the start


class Recent(NamedTuple):
    """Holds the sums of what one version has decided over the last hour."""

    answers: int = 0
    decisions: int = 0
    episodes_begun: int = 0
    episodes_stopped: int = 0


class Snapshot(NamedTuple):
    """Holds the counts of all the workers at one moment. `places` gives each version's row in the arrays."""

    at: float
    started_at: float
    places: dict[Key, int]
    totals: Integers  # [versions, reasons]
    slots: Integers  # [versions, SLOTS, reasons]
    times: Integers  # [versions, 2]: last used, and last pinned
    episodes: Integers  # [versions, 2]: begun and stopped
    recent_episodes: Integers  # the same, over the last hour
    unknown_segments: dict[Key, list[str]]  # the last few that came within the hour, the latest first

    @property
    def first_slot_at(self) -> float:
        """The time at which the oldest slot begins."""
        return (self.at // SLOT_SECONDS - SLOTS + 1) * SLOT_SECONDS

    def of(self, key: Key) -> Usage:
        """Return what one version has decided, which is all zeros if it has not been used."""
        place = self.places.get(key)
        if place is None:
            slots = np.zeros((SLOTS, len(REASONS)), np.int64)
            return Usage(slots[0], slots, 0, 0, np.zeros(2, np.int64))
        used_at, pinned_at = self.times[place].tolist()
        return Usage(self.totals[place], self.slots[place], used_at, pinned_at, self.episodes[place])

    def last_hour(self) -> dict[Key, Recent]:
        """Add up each version's last hour."""
        by_reason = self.slots.sum(axis=1)
        table = np.column_stack([by_reason[:, 0], by_reason.sum(axis=1), self.recent_episodes])
        return dict(zip(self.places, map(Recent._make, table.tolist()), strict=True))

    def pinned_since(self, moment: float) -> list[Key]:
        """List the versions that have decided since that moment while they were not active."""
        keys = list(self.places)
        return [keys[place] for place in np.flatnonzero(self.times[:, _PINNED_AT] >= moment)]


class LiveCounts:
    """Keeps one worker's counts, and reads those of all the workers that share its `folder`.

    One thread may count, and any may read.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._started_at = int(time.time())
        self._blocks: list[NDArray[np.int64]] = []
        self._records: dict[Key, memoryview] = {}
        # For each version, where in its record each unknown segment is. The latest to come is last.
        self._segment_places: dict[Key, dict[bytes, int]] = {}
        self._add_block()  # its name tells the other workers when this one started

    def add(self, tally: Tally, is_pinned: bool) -> None:
        """Count one reply's decisions. `is_pinned` says that its version is not the active one."""
        key = (tally.calibration, tally.version)
        record = self._records.get(key) or self._add_record(key)
        now = int(time.time())
        period = now // SLOT_SECONDS
        slot = _RING + period % SLOTS * _SLOT_WORDS
        if record[slot] != period:
            for word in range(slot + 1, slot + _SLOT_WORDS):
                record[word] = 0
            record[slot] = period
        for reason, count in tally.by_reason.items():
            place = _PLACE_OF_REASON[reason]
            record[_TOTALS + place] += count
            record[slot + 1 + place] += count
        if tally.episodes is not None and any(tally.episodes):  # most steps neither begin nor stop one
            for place, count in zip((_BEGUN, _STOPPED), tally.episodes, strict=True):
                record[_TOTALS + place] += count
                record[slot + 1 + place] += count
        if tally.unknown_segments:
            self._note_unknown_segments(key, tally.unknown_segments, now)
        record[_USED_AT] = now
        if is_pinned:
            record[_PINNED_AT] = now

    def _note_unknown_segments(self, key: Key, segments: Sequence[str], now: int) -> None:
        """Write segments' names into a version's record, over those that have not come for longest."""
        record = self._records[key]
        places = self._segment_places.setdefault(key, {})
        for segment in segments[:MOST_UNKNOWN_SEGMENTS]:
            name = _fitted(segment)
            if name in places:
                place = places.pop(name)
            elif len(places) < MOST_UNKNOWN_SEGMENTS:
                place = _UNKNOWN + len(places) * _SEGMENT_WORDS
            else:
                place = places.pop(next(iter(places)))
            places[name] = place
            record[place + 1 : place + _SEGMENT_WORDS].cast("B")[:] = name
            record[place] = now

    def _add_block(self) -> None:
        """Make room for more records."""
        shape = (_RECORDS_IN_BLOCK, _WORDS)
        if self._folder is None:
            self._blocks.append(np.zeros(shape, np.int64))
        else:
            path = self._folder / f"{self._started_at}-{secrets.token_hex(8)}{_SUFFIX}"
            self._blocks.append(np.memmap(path, np.int64, "w+", shape=shape))

    def _add_record(self, key: Key) -> memoryview:
        """Begin the record of a version that this worker has not yet counted."""
        block, row = divmod(len(self._records), _RECORDS_IN_BLOCK)
        if block == len(self._blocks):
            self._add_block()
        name, number = key
        words = self._blocks[block][row]
        words[_NUMBER] = number
        words[_NAME:_TOTALS] = np.frombuffer(_fitted(name), np.int64)
        self._records[key] = words.data  # indexing it is quicker than indexing an array
        return self._records[key]

    def read(self) -> Snapshot:
        """Add up the counts of all the workers."""
        now = time.time()
        started_at = self._started_at
        blocks = list(self._blocks)
        if self._folder is not None:
            paths = list(self._folder.glob(f"*{_SUFFIX}"))
            start_times = [int(path.name.partition("-")[0]) for path in paths]
            started_at = min([started_at, *start_times])
            blocks = [np.fromfile(path, np.int64) for path in paths]
        # A file that another worker is just making may not have its full size yet.
        whole_blocks = [block.ravel() for block in blocks if block.size % _WORDS == 0]
        records = np.concatenate([np.zeros(0, np.int64), *whole_blocks]).reshape(-1, _WORDS)
        return _added_up(records[records[:, _USED_AT] > 0], now, started_at)


def _fitted(name: str) -> bytes:
    """Encode a name in exactly the room that a record has for it. A longer one ends in an ellipsis."""
    encoded = name[: _NAME_BYTES + 1].encode(errors="replace")
    if len(encoded) > _NAME_BYTES:
        encoded = encoded[: _NAME_BYTES - 3] + b"..."
    return encoded.ljust(_NAME_BYTES, b"\0")


def _added_up(records: Integers, now: float, started_at: float) -> Snapshot:
    """Add up the records that several workers have of each version."""
    names = records[:, _NAME:_TOTALS].copy().view(f"S{_NAME_BYTES}")[:, 0].astype(str).tolist()
    keys = list(zip(names, records[:, _NUMBER].tolist(), strict=True))
    places: dict[Key, int] = {}
    place_of_record = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)

    periods = int(now // SLOT_SECONDS) + np.arange(1 - SLOTS, 1)
    ring = records[:, _RING:_UNKNOWN].reshape(-1, SLOTS, _SLOT_WORDS)[:, periods % SLOTS]
    is_of_this_hour = ring[:, :, :1] == periods[:, None]
    recent = ring[:, :, 1:] * is_of_this_hour

    # In this order each version's records stand together, and `starts` says where.
    order = np.argsort(place_of_record, kind="stable")
    _, starts = np.unique(place_of_record[order], return_index=True)
    totals = np.add.reduceat(records[order, _TOTALS:_RING], starts)
    slots = np.add.reduceat(recent[order], starts)
    return Snapshot(
        at=now,
        started_at=started_at,
        places=places,
        totals=totals[:, :_BEGUN],
        slots=slots[:, :, :_BEGUN],
        times=np.maximum.reduceat(records[order, :_NUMBER], starts),
        episodes=totals[:, _BEGUN:],
        recent_episodes=slots[:, :, _BEGUN:].sum(axis=1),
        unknown_segments=_unknown_segments(records, keys, since=periods[0] * SLOT_SECONDS),
    )


def _unknown_segments(records: Integers, keys: Sequence[Key], since: int) -> dict[Key, list[str]]:
    """Name the last few unknown segments that came to each version, the latest first."""
    entries = records[:, _UNKNOWN:].reshape(-1, MOST_UNKNOWN_SEGMENTS, _SEGMENT_WORDS)
    rows, columns = np.nonzero(entries[:, :, 0] >= since)
    latest_first = np.argsort(-entries[rows, columns, 0], kind="stable")
    by_version: dict[Key, list[str]] = {}
    for row, column in zip(rows[latest_first].tolist(), columns[latest_first].tolist(), strict=True):
        # A long name may have been cut in the middle of a character.
        name = entries[row, column, 1:].tobytes().rstrip(b"\0").decode(errors="ignore")
        names = by_version.setdefault(keys[row], [])
        if name not in names and len(names) < MOST_UNKNOWN_SEGMENTS:
            names.append(name)
    return by_version
