"""Remembers the refutations that this process knows of, and acts on them even if the store lacks them.

A refutation says that feedback has shown a promise to be broken. The store lacks one if it was down when the
feedback came, or if an older backup has taken its place. `VersionCache` passes every version that it loads
through here, and `Calibrations` has the missing refutations written back.
"""

import logging
import threading
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from demur.deciding.calibration.version import Refuted, Version
from demur.deciding.calibration.watch import Batch
from demur.errors import MisfitError, StoreUnavailableError, UnknownCalibrationError, excerpt
from demur.store import feedback, refutations, versions
from demur.store.database import Database

_log = logging.getLogger(__name__)


class UnrecordedRefutationError(StoreUnavailableError):
    """A process is letting go of its store, which has not taken a refutation."""


class VersionKey(NamedTuple):
    """Identifies a version by its content too, since in a replaced store its number may be another's."""

    name: str
    number: int
    digest: str  # of its definition

    @property
    def reference(self) -> str:
        """The version as callers name it, such as `gate@3`."""
        return f"{self.name}@{self.number}"


def described(reference: str, refuted: Refuted) -> str:
    """Name what is refuted in one short line, whatever its segments are called."""
    if refuted.whole:
        return reference
    segments = ", ".join(repr(excerpt(segment)) for segment in sorted(refuted.segments))
    return f"{reference} (segments {excerpt(segments, 200)})"


class KnownRefutations:
    """Holds what is refuted of each version, and which of that the store has yet to take.

    The lock keeps two threads from losing each other's additions. It is never held while the store is asked.
    An instance is true once it knows of any refutation.
    """

    def __init__(self) -> None:
        self._known: dict[VersionKey, Refuted] = {}
        self._unwritten: dict[
            VersionKey, list[Batch]
        ] = {}  # each with the feedback that is still to be counted
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._known)

    @property
    def are_written(self) -> bool:
        """Whether the store has them all, as far as this process knows."""
        return not self._unwritten

    def applied_to(self, version: Version) -> Version:
        """Remember what a version says is refuted, and return it with every refutation known here."""
        if not version.digest:  # it is unreadable, and abstains anyway
            return version
        refuted = self._learn(VersionKey(version.name, version.number, version.digest), version.refuted)
        if refuted == version.refuted:
            return version
        return replace(version, refuted=refuted)

    def add_unwritten(self, key: VersionKey, refuted: Refuted, batch: Batch) -> None:
        """Remember a refutation that the store could not take, with the feedback that showed it."""
        with self._lock:
            before = self._known.get(key)
            is_news = self._learn(key, refuted) != before
            if not is_news and key not in self._unwritten:
                return  # the store has had it all along
            others = [earlier for earlier in self._unwritten.get(key, ()) if earlier.id != batch.id]
            self._unwritten[key] = [*others, batch]
        if is_news:
            _log.warning(
                "Feedback has refuted %s. The store is unavailable, so only this process knows.",
                described(key.reference, refuted),
            )

    def _learn(self, key: VersionKey, refuted: Refuted) -> Refuted:
        """Add to what is known of a version, and return all that is now known of it."""
        with self._lock:
            if key in self._known:
                refuted = refuted.joined(self._known[key])
            if any(refuted):
                self._known[key] = refuted
            return refuted

    def compare_with(self, connection: Connection) -> None:
        """Find the refutations that the store has lost, and mark them to be written back."""
        known = self._known.copy()
        if not known:
            return
        in_the_store = dict(versions.refuted_by_reference(connection, {key.name for key in known}))
        for key, refuted in known.items():
            stored = in_the_store.get(key.reference)
            is_lost = stored is not None and any(refuted.beyond(stored))
            if not is_lost or key in self._unwritten:
                continue
            if versions.digest(connection, key.name, key.number) == key.digest:
                with self._lock:
                    self._unwritten.setdefault(key, [])
                _log.warning(
                    "The store has lost the refutation of %s. This process will write it back.",
                    described(key.reference, refuted),
                )

    def write(self, database: Database) -> None:
        """Write each refutation that the store lacks, with its feedback, in a transaction of its own."""
        for key, batches in self._unwritten.copy().items():
            with database.writing() as connection:
                stored_digest = versions.digest(connection, key.name, key.number)
                if stored_digest in (None, key.digest):  # else another version now has its number
                    refutations.refute(connection, key.name, key.number, self._known[key])
                    for batch in batches:
                        with suppress(UnknownCalibrationError, MisfitError):  # deleted, or its id is taken
                            feedback.add_batch(connection, key.name, key.number, batch)
            with self._lock:
                if self._unwritten.get(key) is batches:  # else more has come meanwhile
                    del self._unwritten[key]

    def unrecorded(self) -> UnrecordedRefutationError:
        """Return an error that names the refutations about to be lost, and says what to do."""
        lost = ", ".join(described(key.reference, self._known[key]) for key in self._unwritten.copy())
        return UnrecordedRefutationError(
            f"Feedback has refuted {lost}, but the store is unavailable and has not recorded that, so other "
            "processes will go on answering. Once the store is back, send that feedback again."
        )
