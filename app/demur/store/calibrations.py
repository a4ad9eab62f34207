"""The calibrations, as operations use them: read from memory, written through to the database."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress

from sqlalchemy import Connection, update

from demur.deciding.calibration.chances import Chances
from demur.deciding.calibration.definition import unpack
from demur.deciding.calibration.shift import LastCheck
from demur.deciding.calibration.status import Standing
from demur.deciding.calibration.summary import CalibrationSummary, summarise
from demur.deciding.calibration.version import Refuted, Version
from demur.deciding.calibration.watch import Batch, Totals, Watch
from demur.errors import MisfitError, StoreUnavailableError, UnknownCalibrationError
from demur.store import accounts, adaptive_states, feedback, refutations, versions
from demur.store.cache import VersionCache
from demur.store.database import Database
from demur.store.forks import between_forks
from demur.store.known_refutations import Key, described
from demur.store.tables import revisions
from demur_core.calibration.adaptive import Tracker

_log = logging.getLogger(__name__)
POLL_SECONDS = 0.2
_OUTAGE_POLL_SECONDS = 5.0  # where a caller's own thread does the asking
_PROBE_SECONDS, _LEAST_PROBE, _LARGEST_PROBE = 1.0, 2**16, 2**23


class Calibrations:
    """It starts no thread. Unless someone calls `keep_up` regularly, `serving` does so when it is due."""

    def __init__(self, database: Database) -> None:
        self.database, self.cache = database, VersionCache(database)
        self._followed_in: int | None = None
        self._refutations = self.cache.refutations
        self._failed_bytes, self._probed_at = 0, 0.0
        self.cache.refresh()

    @property
    def is_up(self) -> bool:
        return self.cache.is_current and self.database.is_writable

    @property
    def is_followed(self) -> bool:
        """Whether a thread calls `keep_up` regularly. A forked child does not inherit that thread."""
        return self._followed_in is not None and self._followed_in == os.getpid()

    @is_followed.setter
    def is_followed(self, is_followed: bool) -> None:
        self._followed_in = os.getpid() if is_followed else None

    @between_forks
    def keep_up(self, wait: bool = True) -> None:
        """Take in others' changes and, after a failed write, try whether writing works again."""
        self.cache.refresh(wait)
        if not (self.database.is_writable and self._refutations.are_written):
            self._write_again_if_due()

    def _write_again_if_due(self) -> None:
        if self.cache.is_current and time.monotonic() - self._probed_at > _PROBE_SECONDS:
            self._probed_at = time.monotonic()
            with suppress(StoreUnavailableError):
                self._write_again()

    def serving(self, reference: str) -> tuple[Version, bool]:
        """Also says whether the store is being followed, so that the version is as it stands there."""
        cache = self.cache
        is_fresh = self.is_followed or self._poll()
        if (version := cache.peek(reference)) is None:
            self._refuse_while_hanging()
            version = self._load(reference)
        return version, is_fresh and cache.is_current

    def _load(self, reference: str) -> Version:
        try:
            return self.cache.load(reference)
        except UnknownCalibrationError:
            self.catch_up()  # another worker may have started an audit on it a moment ago
            if (version := self.cache.peek(reference)) is None:
                raise
            return version

    def _poll(self) -> bool:
        """Ask the store if that is due and no other thread is asking. Say whether memory is up to date."""
        age = time.monotonic() - self.cache.refreshed_at
        if age <= POLL_SECONDS or (age <= _OUTAGE_POLL_SECONDS and self.cache.is_hanging):
            return True
        called = time.monotonic()
        self.keep_up(wait=False)
        return self.cache.is_fresh_for(called)

    def latest(self, reference: str) -> Version:
        """As the store has it now or, while that is down, as it last did."""
        self.catch_up()
        return self.serving(reference)[0]

    def current(self) -> list[Version]:
        """Of each name the active version or, if none is, the newest."""
        with self.reading() as connection:
            versions.revision(connection)  # so that an outage is not passed off as the list
        self.catch_up()
        return sorted(self.cache.current(), key=lambda version: version.name)

    def history(self, name: str) -> list[CalibrationSummary]:
        """Describe every version, oldest first, without reading any arrays."""
        self.catch_up()
        with self.reading() as connection:
            found = versions.history(connection, name, self.cache.in_memory())
            return [summarise(self._refutations.applied_to(version)) for version in found]

    def stored(self, reference: str) -> Version:
        with self.reading() as connection:
            head = versions.head(connection, reference)
        return self._version_at(head)

    def _version_at(self, head: versions.Head) -> Version:
        """Give the version as the store has just described it. Its definition comes from memory."""
        self.catch_up()
        reference = f"{head.name}@{head.number}"
        version = self.cache.peek(reference) or self.cache.load(reference)
        return self._refutations.applied_to(head.applied_to(version))

    def arrays(self, name: str, number: int) -> bytes:
        with self.reading() as connection:
            return versions.arrays(connection, name, number)

    def chances(self, reference: str) -> Chances:
        """Give a version's curves for `chance_wrong`, and fit them if this is the first call to ask."""
        version, _ = self.serving(reference)
        if version.fitted_once.chances is None:
            try:
                kept = unpack(self.arrays(version.name, version.number))
                version.fitted_once.chances = Chances.fit(version.usable_definition(), kept)
            except (ValueError, LookupError):
                raise MisfitError(f"The stored scores of {reference} are damaged. Calibrate again.") from None
        return version.fitted_once.chances

    def add(
        self,
        name: str,
        definition: str,
        arrays: bytes,
        fitted: bytes | None = None,
        is_active: bool = True,
        trackers: Mapping[str, Tracker] | None = None,
    ) -> Version:
        new = Version.new(name, definition, arrays, fitted)
        try:
            with self.writing() as connection:
                version = versions.add(connection, new, definition, arrays, fitted, is_active)
                adaptive_states.begin(connection, name, version.number, trackers or {})
        except StoreUnavailableError:
            self._failed_bytes = len(arrays)
            raise
        self.cache.offer(version)
        self.catch_up()
        return self._refutations.applied_to(version)

    def activate(self, name: str, number: int) -> Version:
        with self.writing() as connection:
            head = versions.activate(connection, name, number)
        return self._version_at(head)

    def standing(self, reference: str) -> Standing:
        with self.reading() as connection:
            head, totals = versions.head(connection, reference), None
            with suppress(MisfitError):
                totals = accounts.read_totals(connection, head.name, head.number)
            last_check = feedback.read_check(connection, head.name, head.number)
        return Standing(self._version_at(head), head.active, totals, last_check)

    def note_check(self, name: str, number: int, check: LastCheck) -> None:
        """Its caller has the result, so a store that cannot take it is no reason to fail."""
        with suppress(StoreUnavailableError), self.writing() as connection:
            feedback.write_check(connection, name, number, check)

    def delete(self, name: str) -> None:
        self.write_refutations()
        with self.writing() as connection:
            refutations.keep_all_of(connection, versions.whole_name(name))
            versions.remove(connection, name)
        self.catch_up()

    def counted_subjects(self, name: str, number: int, digests: Sequence[str]) -> set[str]:
        with self.reading() as connection:
            return feedback.counted_subjects(connection, name, number, digests)

    def add_feedback(self, name: str, number: int, digest: str, batch: Batch) -> tuple[Totals, bool] | None:
        """Also says whether the batch was new. Gives None, and adds nothing, if a subject of it is not."""
        key = Key(name, number, digest)
        try:
            with self.writing() as connection:
                before = versions.head(connection, key.reference).refuted
                if (outcome := feedback.add_batch(connection, name, number, batch)) is None:
                    return None
                totals, is_new = accounts.read_totals(connection, name, number), outcome[1]
        except StoreUnavailableError as error:
            if not any(refuted := self._would_refute(name, number, batch)):
                raise
            self._refutations.add_unwritten(key, refuted, batch)
            self.cache.apply_refutations(key.reference)
            raise StoreUnavailableError(
                "This feedback refutes the promise, but the store is unavailable. This worker acts on it "
                "now, and others will once it is written. Send it again shortly."
            ) from error.__cause__
        self.log_refutation(key.reference, before, outcome[0].refuted)
        self.catch_up()
        return totals, is_new

    def log_refutation(self, reference: str, before: Refuted, after: Refuted) -> None:
        """Log what feedback has just refuted, if anything."""
        if any(news := after.beyond(before)):
            _log.warning("Feedback has refuted %s.", described(reference, news))

    def catch_up(self) -> None:
        """Take in a change at once, unless that would mean waiting for a store that hangs."""
        if not self.cache.is_hanging:
            self.cache.refresh()
        if not self._refutations.are_written:
            self._write_again_if_due()

    def _would_refute(self, name: str, number: int, batch: Batch) -> Refuted:
        if self.cache.is_current:
            with suppress(StoreUnavailableError), self.reading() as connection:
                outcome = feedback.with_batch(connection, name, number, batch)
                return Refuted() if outcome is None else outcome[0].refuted
        return Watch().after(batch.round).refuted

    def write_refutations(self) -> None:
        """Write those that this process knows of and the store lacks."""
        if self._refutations and not self.cache.is_hanging:
            self.cache.refresh()
            if not (self.cache.is_current or self.cache.is_hanging):
                self.cache.refresh()  # the first look at a file that was replaced only finds that out
        self._refutations.write(self.database)

    def close(self) -> None:
        """Let go of the database, and say so if a refutation is lost with this process."""
        with closing(self.database):
            try:
                self.write_refutations()
            except StoreUnavailableError:
                raise self._refutations.unrecorded() from None

    def _write_again(self) -> None:
        self._refutations.write(self.database)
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

    def writing(self) -> AbstractContextManager[Connection]:
        self._refuse_while_hanging()
        return self.database.writing()
