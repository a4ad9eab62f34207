"""Gives operations their calibrations: read from memory, and written through to the database.

Scoring goes on from `VersionCache` while the store is down. A reference is `name@3`, or a bare `name` for the
active version. A helper process calls these methods by name through a pipe, with positional arguments.

A *refutation* is feedback's finding that a version's promise is broken.
"""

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
from demur.store.known_refutations import VersionKey, described
from demur.store.tables import revisions
from demur_core.calibration.adaptive import Tracker

_log = logging.getLogger(__name__)
POLL_SECONDS = 0.2
_OUTAGE_POLL_SECONDS = 5.0  # where a caller's own thread does the asking
_RECENT_HANG_SECONDS = 1.0  # with no follower, a store that hung is tried again after this long
# A probe is a trial write, about as large as the one that failed, to see whether writing works again.
_PROBE_SECONDS = 1.0
_LEAST_PROBE_BYTES = 2**16
_MOST_PROBE_BYTES = 2**23


class Calibrations:
    """Reads and changes the calibrations of one store.

    It starts no thread. A server has a follower, a thread that calls `keep_up` regularly. Where there is
    none, `serving` does so when it is due.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.cache = VersionCache(database)
        self._followed_in: int | None = None  # the id of the process that has a follower
        self._refutations = self.cache.refutations
        self._failed_bytes = 0  # of the arrays of the last version that could not be written
        self._probed_at = 0.0
        self.cache.refresh()

    @property
    def is_up(self) -> bool:
        """Whether the store could be both read and written, when each was last tried."""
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
        """Return the version that serves a reference, and whether memory is in step with the store.

        Every request with a calibration comes through here. It reads the store only when a poll is due, or
        for a version that is not in memory.
        """
        cache = self.cache
        is_fresh = self.is_followed or self._poll()
        if (version := cache.peek(reference)) is None:
            self._refuse_while_hanging()
            version = self._load(reference)
        return version, is_fresh and cache.is_current

    def _load(self, reference: str) -> Version:
        """Read a version that is not in memory."""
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
        if age <= POLL_SECONDS:
            return True
        if age <= _OUTAGE_POLL_SECONDS and self.cache.is_hanging:
            return True  # `serving` sees for itself that the cache is not current
        called = time.monotonic()
        self.keep_up(wait=False)
        return self.cache.is_fresh_for(called)

    def latest(self, reference: str) -> Version:
        """Return a version as the store has it now or, while the store is down, as it last did."""
        self.catch_up()
        return self.serving(reference)[0]

    def current(self) -> list[Version]:
        """Return each name's active version or, if none is active, its newest. This needs the store."""
        with self.reading() as connection:
            versions.revision(connection)  # so that an outage is not passed off as the list
        self.catch_up()
        return sorted(self.cache.current(), key=lambda version: version.name)

    def history(self, name: str) -> list[CalibrationSummary]:
        """Describe every version, oldest first, without reading any arrays."""
        self.catch_up()
        with self.reading() as connection:
            stored = versions.history(connection, name, self.cache.in_memory())
            return [summarise(self._refutations.applied_to(version)) for version in stored]

    def stored(self, reference: str) -> Version:
        """Return a version as the store has it now. A bare name with no active version means its newest."""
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
        """Read the scores and outcomes of a version's calibration items, as an npz file."""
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
        """Store a name's next version, and return it.

        `definition` is its JSON, `arrays` and `fitted` are npz files of its items' scores and its parameters,
        and `trackers` holds the first states of an adaptive gate. All are written in one transaction.
        """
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
        """Make a version the one that its bare name means, and return it."""
        with self.writing() as connection:
            head = versions.activate(connection, name, number)
        return self._version_at(head)

    def standing(self, reference: str) -> Standing:
        """Return a version with the totals of its feedback, if they can be read, and its last check."""
        with self.reading() as connection:
            head = versions.head(connection, reference)
            totals = None
            with suppress(MisfitError):
                totals = accounts.read_totals(connection, head.name, head.number)
            last_check = feedback.read_check(connection, head.name, head.number)
        return Standing(self._version_at(head), head.active, totals, last_check)

    def note_check(self, name: str, number: int, check: LastCheck) -> None:
        """Store a check for shift if the store can take it. The caller has the result either way."""
        with suppress(StoreUnavailableError), self.writing() as connection:
            feedback.write_check(connection, name, number, check)

    def delete(self, name: str) -> None:
        """Delete all of a name's versions. What was refuted of them is remembered."""
        self.write_refutations()
        with self.writing() as connection:
            refutations.keep_all_of(connection, versions.require_bare_name(name))
            versions.remove(connection, name)
        self.catch_up()

    def counted_subjects(self, name: str, number: int, digests: Sequence[str]) -> set[str]:
        """Return the subjects' digests, among those given, that the version's feedback has counted."""
        with self.reading() as connection:
            return feedback.counted_subjects(connection, name, number, digests)

    def add_feedback(self, name: str, number: int, digest: str, batch: Batch) -> tuple[Totals, bool] | None:
        """Count a batch in one transaction, and return the version's totals and whether the batch was new.

        Returns None, and adds nothing, if a subject of the batch has been counted already. If the store is
        down and the batch refutes the promise, this process acts on that before it raises. `digest` is that
        of the version's definition.
        """
        key = VersionKey(name, number, digest)
        try:
            with self.writing() as connection:
                before = versions.head(connection, key.reference).refuted
                outcome = feedback.add_batch(connection, name, number, batch)
                if outcome is None:
                    return None
                totals = accounts.read_totals(connection, name, number)
        except StoreUnavailableError as error:
            refuted = self._would_refute(name, number, batch)
            if not any(refuted):
                raise
            self._refutations.add_unwritten(key, refuted, batch)
            self.cache.apply_refutations(key.reference)
            raise StoreUnavailableError(
                "This feedback refutes the promise, but the store is unavailable. This worker acts on it "
                "now, and others will once it is written. Send it again shortly."
            ) from error.__cause__
        self.log_refutation(key.reference, before, outcome.watch.refuted)
        self.catch_up()
        return totals, outcome.is_new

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
        """Work out what a batch refutes: with the stored feedback if that can be read, or else alone."""
        if self.cache.is_current:
            with suppress(StoreUnavailableError), self.reading() as connection:
                outcome = feedback.with_batch(connection, name, number, batch)
                return Refuted() if outcome is None else outcome.watch.refuted
        return Watch().after(batch.round).refuted

    def write_refutations(self) -> None:
        """Write the refutations that this process knows of and the store lacks."""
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
        """Write any missing refutations, and then write and clear a probe. Raises if the store cannot."""
        self._refutations.write(self.database)
        n_bytes = min(self._failed_bytes + _LEAST_PROBE_BYTES, _MOST_PROBE_BYTES)
        for probe in (bytes(n_bytes), None):
            with self.database.writing() as connection:
                connection.execute(update(revisions).values(probe=probe))
        self._failed_bytes = 0

    def _refuse_while_hanging(self) -> None:
        """Refuse at once while the store hangs, so that requests do not pile up on it."""
        if not self.cache.is_hanging:
            return
        if self.is_followed or time.monotonic() - self.cache.refreshed_at < _RECENT_HANG_SECONDS:
            raise StoreUnavailableError

    def reading(self) -> AbstractContextManager[Connection]:
        """Give a connection for queries, unless the store hangs."""
        self._refuse_while_hanging()
        return self.database.reading()

    def writing(self) -> AbstractContextManager[Connection]:
        """Give a transaction that is the store's only writer, unless the store hangs."""
        self._refuse_while_hanging()
        return self.database.writing()
