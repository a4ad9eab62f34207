"""The calibrations, as operations use them: read from memory, written through to the database."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from sqlalchemy import Connection, update

from demur.calibration.shift import LastCheck
from demur.calibration.status import Standing
from demur.calibration.version import Refuted, Version
from demur.calibration.watch import Batch, Watch
from demur.errors import DemurError, MisfitError, StoreUnavailableError
from demur.store import feedback, versions
from demur.store.cache import VersionCache
from demur.store.database import Database
from demur.store.tables import revisions

POLL_SECONDS = 0.2
_OUTAGE_POLL_SECONDS = 5.0  # where a caller's own thread does the asking
_PROBE_SECONDS, _LEAST_PROBE, _LARGEST_PROBE = 1.0, 2**16, 2**23


class Calibrations:
    """It starts no thread. Unless someone calls `keep_up` regularly, `serving` does so when it is due."""

    def __init__(self, database: Database) -> None:
        self.database, self.cache, self.is_followed = database, VersionCache(database), False
        self._unwritten: dict[tuple[str, int, str], tuple[Batch, Refuted]] = {}  # refuting feedback
        self._failed_bytes, self._probed_at = 0, 0.0
        self.cache.refresh()

    @property
    def is_up(self) -> bool:
        return self.cache.is_current and self.database.is_writable

    def keep_up(self, wait: bool = True) -> None:
        """Take in others' changes and, after a failed write, try whether writing works again."""
        self.cache.refresh(wait)
        if (self.database.is_writable and not self._unwritten) or not self.cache.is_current:
            return
        if time.monotonic() - self._probed_at > _PROBE_SECONDS:
            self._probed_at = time.monotonic()
            with suppress(StoreUnavailableError):
                self._write_again()

    def serving(self, reference: str) -> tuple[Version, bool]:
        """Also says whether the store is being followed, so that the version is as it stands there."""
        cache = self.cache
        if not self.is_followed and time.monotonic() - cache.refreshed_at > (
            _OUTAGE_POLL_SECONDS if cache.is_hanging else POLL_SECONDS
        ):
            self.keep_up(wait=cache.is_current)
        if (version := cache.peek(reference)) is None:
            self._refuse_while_hanging()
            version = cache.load(reference)
        return version, cache.is_current

    def latest(self, reference: str) -> Version:
        """As the store has it now or, while that is down, as it last did."""
        self.catch_up()
        return self.serving(reference)[0]

    def current(self) -> list[Version]:
        """Of each name the active version or, if none is, the newest."""
        with self.reading() as connection:
            versions.revision(connection)  # so that an outage is not passed off as the list
        self.cache.refresh()
        return sorted(self.cache.current(), key=lambda version: version.name)

    def history(self, name: str) -> list[Version]:
        with self.reading() as connection:
            return versions.history(connection, name)

    def stored(self, reference: str) -> Version:
        with self.reading() as connection:
            return self.cache.as_refuted_here(versions.get(connection, reference))

    def arrays(self, name: str, number: int) -> bytes:
        with self.reading() as connection:
            return versions.arrays(connection, name, number)

    def add(
        self, name: str, definition: str, arrays: bytes, fitted: bytes | None = None, is_active: bool = True
    ) -> Version:
        try:
            with self._writing() as connection:
                version = versions.add(connection, name, definition, arrays, fitted, is_active)
        except StoreUnavailableError:
            self._failed_bytes = len(arrays)
            raise
        self.catch_up()
        return version

    def activate(self, name: str, number: int) -> Version:
        with self._writing() as connection:
            version = versions.activate(connection, name, number)
        self.catch_up()
        return self.cache.as_refuted_here(version)

    def standing(self, reference: str) -> Standing:
        with self.reading() as connection:
            version = self.cache.as_refuted_here(versions.get(connection, reference))
            key, watch = (version.name, version.number), None
            with suppress(MisfitError):
                watch = feedback.read_watch(connection, *key)
            active = versions.active_number(connection, version.name)
            return Standing(version, active, watch, feedback.read_check(connection, *key))

    def note_check(self, name: str, number: int, check: LastCheck) -> None:
        """Its caller has the result, so a store that cannot take it is no reason to fail."""
        with suppress(StoreUnavailableError), self._writing() as connection:
            feedback.write_check(connection, name, number, check)

    def delete(self, name: str) -> None:
        with self._writing() as connection:
            versions.remove(connection, name)
        self.catch_up()

    def counted_subjects(self, name: str, number: int, digests: Sequence[str]) -> set[str]:
        with self.reading() as connection:
            return feedback.counted_subjects(connection, name, number, digests)

    def add_feedback(self, name: str, number: int, batch: Batch) -> tuple[Watch, bool] | None:
        """Also says whether the batch was new. Gives None, and adds nothing, if a subject of it is not."""
        try:
            with self._writing() as connection:
                counted = feedback.add_batch(connection, name, number, batch)
        except StoreUnavailableError as error:
            if not any(refuted := self._would_refute(name, number, batch)):
                raise
            self._unwritten[name, number, batch.id] = batch, refuted
            self.cache.refute_here(f"{name}@{number}", refuted)
            raise StoreUnavailableError(
                "This feedback refutes the promise, but the store is unavailable. This worker acts on it "
                "now, and others will once it is written. Send it again shortly."
            ) from error.__cause__
        self.catch_up()
        return counted

    def catch_up(self) -> None:
        """Take in a change at once, unless that would mean waiting for a store that hangs."""
        if not self.cache.is_hanging:
            self.cache.refresh()

    def _would_refute(self, name: str, number: int, batch: Batch) -> Refuted:
        if self.cache.is_current:
            with suppress(StoreUnavailableError), self.reading() as connection:
                outcome = feedback.with_batch(connection, name, number, batch)
                return Refuted() if outcome is None else outcome[0].refuted
        return Watch().after(batch.round).refuted

    def write_refutations(self) -> None:
        """Those that feedback showed while the store was unavailable."""
        for (name, number, batch_id), (batch, refuted) in list(self._unwritten.items()):
            with self.database.writing() as connection, suppress(DemurError):  # it may have been deleted
                feedback.refute(connection, name, number, refuted)
                feedback.add_batch(connection, name, number, batch)
            self._unwritten.pop((name, number, batch_id), None)

    def _write_again(self) -> None:
        self.write_refutations()
        for probe in (bytes(min(self._failed_bytes + _LEAST_PROBE, _LARGEST_PROBE)), None):
            with self.database.writing() as connection:
                connection.execute(update(revisions).values(probe=probe))
        self._failed_bytes = 0

    def _refuse_while_hanging(self) -> None:
        """At once, so that requests do not pile up on it."""
        if self.cache.is_hanging and (self.is_followed or time.monotonic() - self.cache.refreshed_at < 1):
            raise StoreUnavailableError

    def reading(self) -> AbstractContextManager[Connection]:
        self._refuse_while_hanging()
        return self.database.reading()

    def _writing(self) -> AbstractContextManager[Connection]:
        self._refuse_while_hanging()
        return self.database.writing()
