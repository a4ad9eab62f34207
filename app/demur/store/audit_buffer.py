"""Records on their way to the store. A thread writes them behind the requests, and then ends."""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple
from weakref import WeakSet

from demur.deciding.audit.records import Record
from demur.errors import StoreUnavailableError
from demur.store.forks import between_forks

Loss = Literal["buffer_full", "store_down", "too_large", "fault"]

MAX_BUFFERED_BYTES = 2**28
BYTES_BESIDE_A_BODY = 400  # that Python takes for a record

_log = logging.getLogger(__name__)
_PAUSE_SECONDS = 0.4
_TURN_SECONDS, _USUAL_WRITE_SECONDS = 0.001, 0.1
_PATIENCE_SECONDS = 5.0  # with a store that is down
_RECORDS_AT_ONCE, _BYTES_AT_ONCE = 2000, 2**23  # so that other writers never wait long


class _Parcel(NamedTuple):
    name: str
    records: Sequence[Record]
    n_bytes: int


class AuditBuffer:
    """Its thread is no daemon, so a process that ends in the usual way first writes what it has picked."""

    def __init__(self, write: Callable[[str, Sequence[Record]], None]) -> None:
        self._write = write
        self.on_loss: Callable[[str, Loss, int], None] | None = None  # for a server's metrics
        self._begin()
        _buffers.add(self)

    def _begin(self) -> None:
        self.lost: Counter[tuple[str, Loss]] = Counter()
        self._parcels: deque[_Parcel] = deque()
        self._n_bytes, self._has_thread = 0, False
        self._failing_since: float | None = None
        self.writing_since: float | None = None
        self._changing, self._writing = threading.Lock(), threading.Lock()

    @property
    def is_retrying(self) -> bool:
        return self._failing_since is not None

    def add(self, name: str, records: Sequence[Record]) -> bool:
        """Take all the records, or none if there is no room. It never waits for the store."""
        parcels = _in_parcels(name, records)
        n_bytes = sum(parcel.n_bytes for parcel in parcels)
        with self._changing:
            has_room = self._n_bytes + n_bytes <= MAX_BUFFERED_BYTES
            if has_room:
                self._parcels.extend(parcels)
                self._n_bytes += n_bytes
                if not self._has_thread:
                    threading.Thread(target=self._write_until_empty, name="audit", daemon=False).start()
                    self._has_thread = True
        if not has_room:
            self.count_loss(name, "buffer_full", len(records))
        return has_room

    def count_loss(self, name: str, cause: Loss, count: int) -> None:
        """Note that picked items were not stored. Only the first loss of a sort is logged."""
        if (name, cause) not in self.lost:
            _log.warning("The audit of %s has lost picked items: %s.", name, cause)
        self.lost[name, cause] += count
        if self.on_loss is not None:
            self.on_loss(name, cause, count)

    def let_the_writer_run(self) -> None:
        """Pause for a moment while a write is under way, unless the store is slow or down.

        A loop of short calls takes the GIL back so soon after each release that the writer would starve.
        """
        since = self.writing_since
        is_usual = since is not None and time.monotonic() - since < _USUAL_WRITE_SECONDS
        if is_usual and self._writing.acquire(timeout=_TURN_SECONDS):
            self._writing.release()

    @between_forks
    def flush(self) -> None:
        """Write what is here now. What the store does not take stays, until it has been down too long."""
        with self._writing:
            parcels = deque(self._parcels.copy())
            while parcels:
                joined = _join_first(parcels)
                if not self._write_or_give_up(joined):
                    return
                with self._changing:
                    self._n_bytes -= sum(self._parcels.popleft().n_bytes for _ in joined)

    def _write_or_give_up(self, parcels: Sequence[_Parcel]) -> bool:
        """Say whether the parcels are done with."""
        by_name: dict[str, list[Record]] = {}
        for name, records, _ in parcels:
            by_name.setdefault(name, []).extend(records)
        self.writing_since = None if self.is_retrying else time.monotonic()
        try:
            for name in list(by_name):
                self._write(name, by_name[name])
                del by_name[name]
        except StoreUnavailableError:
            self._failing_since = self._failing_since or time.monotonic()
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
            self.count_loss(name, cause, len(unwritten))
        return True

    def _write_until_empty(self) -> None:
        while True:
            time.sleep(_PAUSE_SECONDS)
            self.flush()
            with self._changing:
                if not self._parcels:
                    self._has_thread, self._failing_since = False, None
                    return


def _in_parcels(name: str, records: Sequence[Record]) -> list[_Parcel]:
    """Split a request's records, so that each part suits one transaction."""
    parcels, start, n_bytes = [], 0, 0
    for end, record in enumerate(records, 1):
        n_bytes += len(record.body) + BYTES_BESIDE_A_BODY
        if end == len(records) or end - start == _RECORDS_AT_ONCE or n_bytes >= _BYTES_AT_ONCE:
            parcels.append(_Parcel(name, records[start:end], n_bytes))
            start, n_bytes = end, 0
    return parcels


def _join_first(parcels: deque[_Parcel]) -> list[_Parcel]:
    """Take parcels from the front, until they are enough for one transaction."""
    joined, n_records, n_bytes = [], 0, 0
    while parcels and n_records < _RECORDS_AT_ONCE and n_bytes < _BYTES_AT_ONCE:
        joined.append(parcels.popleft())
        n_records += len(joined[-1].records)
        n_bytes += joined[-1].n_bytes
    return joined


def _leave_the_records_to_the_parent() -> None:
    for buffer in _buffers:
        buffer._begin()


_buffers: WeakSet[AuditBuffer] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_records_to_the_parent)
