"""The audit's records on their way to the store.

An audit *picks* a random sample of live items for people to label, and stores each as a *record*. A request
puts its records in the buffer, or what they are to be made from, and goes on. A thread makes and writes them
in the background, many to a transaction, and ends when none is left.

What waits is kept in a few long lists, and not as objects for each request. Thousands of those would make the
garbage collector walk the whole heap, which stops every thread for a tenth of a second.
"""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakSet

from demur.deciding.audit.picking import UnmadeRecords
from demur.deciding.audit.records import Record
from demur.errors import StoreUnavailableError
from demur.scoring.runtime import Runtime
from demur.store.forks import between_forks

# Why picked items did not reach the store.
Loss = Literal["buffer_full", "store_down", "too_large", "fault"]

MAX_BUFFERED_BYTES = 2**28
BYTES_BESIDE_A_BODY = 400  # that Python takes for a record
_BYTES_OF_A_PICK = 2000  # likewise, for one whose record is yet to be made

_log = logging.getLogger(__name__)
# Each write takes a little time from the requests, so it waits, but a record must be stored within a second.
_SECONDS_BETWEEN_WRITES = 0.65
_SECONDS_BETWEEN_TURNS = 0.001  # a turn is a busy caller's sleep, which lets the writer have the GIL
_TURN_SECONDS = 0.00001  # the system rounds it up to about the time that a thread takes to wake
_LONGEST_USUAL_WRITE_SECONDS = 0.5
_PATIENCE_SECONDS = 5.0  # with a store that is down
# The most in one transaction, so that other writers never wait long.
_RECORDS_AT_ONCE = 2000
_BYTES_AT_ONCE = 2**23
_MOST_COMPARED = 8  # new picks may join any of a parcel's last so many batches of unmade records


@dataclass(slots=True)
class _Parcel:
    """Holds records of one name, few enough for one transaction."""

    name: str
    records: list[tuple[Any, ...]]  # as plain tuples, which the garbage collector soon ignores
    unmade: list[UnmadeRecords]
    n_records: int
    n_bytes: int

    def join(self, other: "_Parcel") -> bool:
        """Take in another parcel's records if one transaction can hold them all, and say whether it can."""
        n_records = self.n_records + other.n_records
        n_bytes = self.n_bytes + other.n_bytes
        if n_records > _RECORDS_AT_ONCE or n_bytes > _BYTES_AT_ONCE:
            return False
        self.n_records = n_records
        self.n_bytes = n_bytes
        self.records += other.records
        for unmade in other.unmade:
            self._add_to_a_batch(unmade)
        return True

    def _add_to_a_batch(self, unmade: UnmadeRecords) -> None:
        """Add picks to a recent batch of like ones, or else begin a batch with them."""
        for batch in self.unmade[-_MOST_COMPARED:]:
            if batch.join(unmade):
                return
        self.unmade.append(unmade)


class AuditBuffer:
    """Holds records until its thread has passed them to `write`, and counts those that are lost.

    The thread is no daemon, so a process that ends in the usual way first writes what it has picked.
    """

    def __init__(self, write: Callable[[str, Sequence[Record]], None], runtime: Runtime) -> None:
        self._write = write
        self._runtime = runtime
        self.on_loss: Callable[[str, Loss, int], None] | None = None  # for a server's metrics
        self._start_empty()
        _buffers.add(self)

    def _start_empty(self) -> None:
        self.lost: Counter[tuple[str, Loss]] = Counter()
        self.writing_since: float | None = None
        self._parcels: deque[_Parcel] = deque()
        self._growing: dict[str, _Parcel] = {}  # each name's last parcel, until a write begins
        self._n_bytes = 0
        self._has_thread = False
        self._failing_since: float | None = None
        self._next_turn_at = 0.0
        self._changing = threading.Lock()
        self._writing = threading.Lock()

    @property
    def is_retrying(self) -> bool:
        """Whether the last write failed, and is to be tried again."""
        return self._failing_since is not None

    def add(self, name: str, records: Sequence[Record]) -> bool:
        """Take all the records, or none if there is no room, and say which. It never waits for the store."""
        parcels = _in_parcels(name, records)
        n_bytes = sum(parcel.n_bytes for parcel in parcels)
        return not records or self._add_parcels(parcels, n_bytes)

    def add_unmade(self, name: str, unmade: UnmadeRecords) -> bool:
        """Take picks whose records the thread is to make, if there is room, and say whether there was."""
        picks = unmade.packed_picks
        n_bytes = unmade.rows.n_bytes + sum(map(len, picks)) + _BYTES_OF_A_PICK * len(picks)
        return self._add_parcels([_Parcel(name, [], [unmade], len(picks), n_bytes)], n_bytes)

    def _add_parcels(self, parcels: Sequence[_Parcel], n_bytes: int) -> bool:
        with self._changing:
            has_room = self._n_bytes + n_bytes <= MAX_BUFFERED_BYTES
            if has_room:
                for parcel in parcels:
                    self._enqueue(parcel)
                self._n_bytes += n_bytes
                if not self._has_thread:
                    threading.Thread(target=self._write_until_empty, name="audit", daemon=False).start()
                    self._has_thread = True
        if not has_room:
            self.count_loss(parcels[0].name, "buffer_full", _count_records(parcels))
        return has_room

    def _enqueue(self, parcel: _Parcel) -> None:
        """Join a parcel to its name's last one, or else put it at the end of the queue."""
        growing = self._growing.get(parcel.name)
        if growing is None or not growing.join(parcel):
            self._parcels.append(parcel)
            self._growing[parcel.name] = parcel

    def count_loss(self, name: str, cause: Loss, count: int) -> None:
        """Note that picked items were not stored. Only the first loss of a sort is logged."""
        if (name, cause) not in self.lost:
            _log.warning("The audit of %s has lost picked items: %s.", name, cause)
        self.lost[name, cause] += count
        if self.on_loss is not None:
            self.on_loss(name, cause, count)

    def let_the_writer_run(self) -> None:
        """Let go of the GIL for a moment, now and then, while a write is under way.

        A loop of short calls takes the GIL back so soon after each release that the writer would starve.
        The caller never waits for the write itself, most of which is spent in the database.
        """
        since = self.writing_since
        now = time.monotonic()
        if since is None or now < self._next_turn_at or now - since > _LONGEST_USUAL_WRITE_SECONDS:
            return
        time.sleep(_TURN_SECONDS)
        self._next_turn_at = time.monotonic() + _SECONDS_BETWEEN_TURNS

    @between_forks
    def flush(self) -> None:
        """Write what is here now. What the store does not take stays, until it has been down too long."""
        with self._writing:
            with self._changing:
                unwritten = self._parcels.copy()
                self._growing.clear()  # a record that joined one of these now could be missed
            while unwritten:
                parcels = _take_for_one_transaction(unwritten)
                if not self._write_or_give_up(parcels):
                    return
                with self._changing:
                    for _ in parcels:
                        self._n_bytes -= self._parcels.popleft().n_bytes

    def _write_or_give_up(self, parcels: Sequence[_Parcel]) -> bool:
        """Write the parcels, or count them as lost. Return False if they are to be tried again."""
        by_name: dict[str, list[_Parcel]] = {}
        for parcel in parcels:
            by_name.setdefault(parcel.name, []).append(parcel)
        if not self.is_retrying:
            self.writing_since = time.monotonic()
        try:
            for name in list(by_name):
                self._write(name, self._records_in(name, by_name[name]))
                del by_name[name]
        except StoreUnavailableError:
            if self._failing_since is None:
                self._failing_since = time.monotonic()
            if time.monotonic() - self._failing_since < _PATIENCE_SECONDS:
                return False
            cause: Loss = "store_down"
        except Exception:
            _log.exception("Audit records cannot be written.")
            cause = "fault"
        else:
            self._failing_since = None
            return True
        finally:
            self.writing_since = None
        for name, unwritten in by_name.items():
            self.count_loss(name, cause, _count_records(unwritten))
        return True

    def _records_in(self, name: str, parcels: Sequence[_Parcel]) -> list[Record]:
        """Gather the records of one name's parcels, and make those that are yet to be made."""
        records: list[Record] = []
        made: list[Record] = []
        for parcel in parcels:
            records += map(Record._make, parcel.records)
            for batch in parcel.unmade:
                made += batch.make(self._runtime)
        for record in made:
            if record.fits:
                records.append(record)
            else:
                self.count_loss(name, "too_large", 1)
        return records

    def _write_until_empty(self) -> None:
        """Flush at a steady pace, and end the thread once nothing is left."""
        last_write_began = time.monotonic()
        while True:
            time.sleep(max(0.0, last_write_began + _SECONDS_BETWEEN_WRITES - time.monotonic()))
            last_write_began = time.monotonic()
            self.flush()
            with self._changing:
                if not self._parcels:
                    self._has_thread = False
                    self._failing_since = None
                    return


def _count_records(parcels: Sequence[_Parcel]) -> int:
    return sum(parcel.n_records for parcel in parcels)


def _in_parcels(name: str, records: Sequence[Record]) -> list[_Parcel]:
    """Split a request's records, so that each part suits one transaction."""
    parcels = []
    start = n_bytes = 0
    for end, record in enumerate(records, 1):
        n_bytes += len(record.body) + BYTES_BESIDE_A_BODY
        if end == len(records) or end - start == _RECORDS_AT_ONCE or n_bytes >= _BYTES_AT_ONCE:
            plain = list(map(tuple, records[start:end]))
            parcels.append(_Parcel(name, plain, [], len(plain), n_bytes))
            start, n_bytes = end, 0
    return parcels


def _take_for_one_transaction(parcels: deque[_Parcel]) -> list[_Parcel]:
    """Take parcels from the front, until they are enough for one transaction."""
    taken = []
    n_records = n_bytes = 0
    while parcels and n_records < _RECORDS_AT_ONCE and n_bytes < _BYTES_AT_ONCE:
        parcel = parcels.popleft()
        taken.append(parcel)
        n_records += parcel.n_records
        n_bytes += parcel.n_bytes
    return taken


def _leave_the_records_to_the_parent() -> None:
    """Empty each buffer of a forked child, so that no record is written twice."""
    for buffer in _buffers:
        buffer._start_empty()


_buffers: WeakSet[AuditBuffer] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_records_to_the_parent)
