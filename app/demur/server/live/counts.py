"""Decisions by version and reason, and robots' episodes, since the start and over the last hour.

Each worker writes to arrays of its own, and any of them can add all up. Prometheus's counters cannot give the
last hour, and reading thousands of them would hold up small calls.
"""

import secrets
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.engine.replies.result import Tally
from demur.scoring.items.decisions import REASONS
from demur_core.arrays import Integers

SLOT_SECONDS, SLOTS = 300, 12
_RECORDS_IN_BLOCK = 128
_PLACES = {reason: place for place, reason in enumerate(REASONS)}
# After a count for each reason come those of the episodes that began, and that were stopped.
_BEGUN, _STOPPED, _COUNTS = len(REASONS), len(REASONS) + 1, len(REASONS) + 2

# A record is a row of 64-bit words. Its name is written before the first, so a reader who has seen that
# one set finds the name whole.
_USED_AT, _PINNED_AT, _NUMBER, _NAME, _TOTALS = 0, 1, 2, 3, 11
_RING = _TOTALS + _COUNTS
_SLOT_WORDS = 1 + _COUNTS  # which period it holds, then the counts
_WORDS = _RING + SLOTS * _SLOT_WORDS
_SUFFIX = f".counts{_WORDS}"

Key = tuple[str, int]  # a name and a version's number


class Usage(NamedTuple):
    """Of one version. Counts are in the order of `REASONS`, so answers come first."""

    totals: Integers
    slots: Integers  # [SLOTS, reasons], oldest first
    used_at: int
    pinned_at: int  # when it last decided while the bare name did not mean it
    episodes: Integers  # begun and stopped, since the start


class Recent(NamedTuple):
    """Of one version, over the last hour."""

    answers: int = 0
    decisions: int = 0
    episodes_begun: int = 0
    episodes_stopped: int = 0


class Snapshot(NamedTuple):
    at: float
    started_at: float
    places: dict[Key, int]
    totals: Integers
    slots: Integers
    times: Integers  # [versions, 2]
    episodes: Integers  # [versions, 2]: begun and stopped
    recent_episodes: Integers  # the same, over the last hour

    @property
    def first_slot_at(self) -> float:
        return (self.at // SLOT_SECONDS - SLOTS + 1) * SLOT_SECONDS

    def of(self, key: Key) -> Usage:
        if (place := self.places.get(key)) is None:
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
        keys = list(self.places)
        return [keys[place] for place in np.flatnonzero(self.times[:, _PINNED_AT] >= moment)]


class LiveCounts:
    """One thread may count, and any may read. `folder` is shared by a server's workers."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._started_at = folder, int(time.time())
        self._blocks: list[NDArray[np.int64]] = []
        self._records: dict[Key, memoryview] = {}
        self._add_block()  # its name tells the other workers when this one started

    def add(self, tally: Tally, is_pinned: bool) -> None:
        key, now = tally[:2], int(time.time())
        record, period = self._records.get(key) or self._add_record(key), now // SLOT_SECONDS
        slot = _RING + period % SLOTS * _SLOT_WORDS
        if record[slot] != period:
            for word in range(slot + 1, slot + _SLOT_WORDS):
                record[word] = 0
            record[slot] = period
        for reason, count in tally.by_reason.items():
            place = _PLACES[reason]
            record[_TOTALS + place] += count
            record[slot + 1 + place] += count
        if tally.episodes is not None and any(tally.episodes):  # most steps neither begin nor stop one
            for place, count in zip((_BEGUN, _STOPPED), tally.episodes, strict=True):
                record[_TOTALS + place] += count
                record[slot + 1 + place] += count
        record[_USED_AT] = now
        if is_pinned:
            record[_PINNED_AT] = now

    def _add_block(self) -> None:
        shape = _RECORDS_IN_BLOCK, _WORDS
        if self._folder is None:
            self._blocks.append(np.zeros(shape, np.int64))
        else:
            path = self._folder / f"{self._started_at}-{secrets.token_hex(8)}{_SUFFIX}"
            self._blocks.append(np.memmap(path, np.int64, "w+", shape=shape))

    def _add_record(self, key: Key) -> memoryview:
        block, row = divmod(len(self._records), _RECORDS_IN_BLOCK)
        if block == len(self._blocks):
            self._add_block()
        words = self._blocks[block][row]
        words[_NUMBER], words[_NAME:_TOTALS] = key[1], np.array([key[0]], "S64").view(np.int64)
        self._records[key] = words.data  # indexing it is quicker than indexing an array
        return self._records[key]

    def read(self) -> Snapshot:
        blocks, started_at, now = list(self._blocks), self._started_at, time.time()
        if self._folder is not None:
            paths = list(self._folder.glob(f"*{_SUFFIX}"))
            started_at = min([started_at, *(int(path.name.partition("-")[0]) for path in paths)])
            blocks = [np.fromfile(path, np.int64) for path in paths]
        whole = [np.zeros(0, np.int64), *(each.ravel() for each in blocks if each.size % _WORDS == 0)]
        records = np.concatenate(whole).reshape(-1, _WORDS)
        return _added_up(records[records[:, _USED_AT] > 0], now, started_at)


def _added_up(records: Integers, now: float, started_at: float) -> Snapshot:
    names = records[:, _NAME:_TOTALS].copy().view("S64")[:, 0].astype(str).tolist()
    places: dict[Key, int] = {}
    keys = zip(names, records[:, _NUMBER].tolist(), strict=True)
    owners = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)

    periods = int(now // SLOT_SECONDS) + np.arange(1 - SLOTS, 1)
    ring = records[:, _RING:].reshape(-1, SLOTS, _SLOT_WORDS)[:, periods % SLOTS]
    recent = ring[:, :, 1:] * (ring[:, :, :1] == periods[:, None])

    order = np.argsort(owners, kind="stable")
    starts = np.unique(owners[order], return_index=True)[1]
    totals = np.add.reduceat(records[order, _TOTALS:_RING], starts)
    slots = np.add.reduceat(recent[order], starts)
    return Snapshot(
        now,
        started_at,
        places,
        totals[:, :_BEGUN],
        slots[:, :, :_BEGUN],
        np.maximum.reduceat(records[order, :_NUMBER], starts),
        totals[:, _BEGUN:],
        slots[:, :, _BEGUN:].sum(axis=1),
    )
