"""The refutations that this process knows of, which it keeps to even when the store lacks them.

A store lacks one if it was down when the feedback came, or if an older backup has taken its place.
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


class Key(NamedTuple):
    """One very version. In a store that has been replaced, its number may be another's."""

    name: str
    number: int
    digest: str  # of its definition

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.number}"


def described(reference: str, refuted: Refuted) -> str:
    """Name what is refuted in one short line, whatever its segments are called."""
    if refuted.whole:
        return reference
    segments = ", ".join(repr(excerpt(segment)) for segment in sorted(refuted.segments))
    return f"{reference} (segments {excerpt(segments, 200)})"


class KnownRefutations:
    def __init__(self) -> None:
        self._known: dict[Key, Refuted] = {}
        self._unwritten: dict[Key, list[Batch]] = {}  # each with the feedback that is still to be counted
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._known)

    @property
    def are_written(self) -> bool:
        return not self._unwritten

    def applied_to(self, version: Version) -> Version:
        """Remember what is refuted of a version, and give it with all that is known to be."""
        if not version.digest:  # it is unreadable, and abstains anyway
            return version
        refuted = self._learn(Key(version.name, version.number, version.digest), version.refuted)
        return version if refuted == version.refuted else replace(version, refuted=refuted)

    def add_unwritten(self, key: Key, refuted: Refuted, batch: Batch) -> None:
        """Remember a refutation that the store could not take, with the feedback that showed it."""
        with self._lock:
            before = self._known.get(key)
            is_news = self._learn(key, refuted) != before
            if not is_news and key not in self._unwritten:
                return  # the store has had it all along
            others = [each for each in self._unwritten.get(key, ()) if each.id != batch.id]
            self._unwritten[key] = [*others, batch]
        if is_news:
            _log.warning(
                "Feedback has refuted %s. The store is unavailable, so only this process knows.",
                described(key.reference, refuted),
            )

    def _learn(self, key: Key, refuted: Refuted) -> Refuted:
        with self._lock:
            if key in self._known:
                refuted = refuted.joined(self._known[key])
            if any(refuted):
                self._known[key] = refuted
            return refuted

    def compare_with(self, connection: Connection) -> None:
        """Find those that the store has lost, so that they are written back."""
        known = self._known.copy()
        if not known:
            return
        standing = dict(versions.standing(connection, {key.name for key in known}))
        for key, refuted in known.items():
            stored = standing.get(key.reference)
            if stored is None or stored.joined(refuted) == stored or key in self._unwritten:
                continue
            if versions.digest(connection, key.name, key.number) == key.digest:
                with self._lock:
                    self._unwritten.setdefault(key, [])
                _log.warning(
                    "The store has lost the refutation of %s. This process will write it back.",
                    described(key.reference, refuted),
                )

    def write(self, database: Database) -> None:
        """Write those that the store lacks."""
        for key, batches in self._unwritten.copy().items():
            with database.writing() as connection:
                if versions.digest(connection, key.name, key.number) in (None, key.digest):
                    refutations.refute(connection, key.name, key.number, self._known[key])
                    for batch in batches:
                        with suppress(UnknownCalibrationError, MisfitError):  # deleted, or its id is taken
                            feedback.add_batch(connection, key.name, key.number, batch)
            with self._lock:
                if self._unwritten.get(key) is batches:  # else more has come meanwhile
                    del self._unwritten[key]

    def unrecorded(self) -> UnrecordedRefutationError:
        """Say which are about to be lost, and what to do about it."""
        lost = ", ".join(described(key.reference, self._known[key]) for key in self._unwritten.copy())
        return UnrecordedRefutationError(
            f"Feedback has refuted {lost}, but the store is unavailable and has not recorded that, so other "
            "processes will go on answering. Once the store is back, send that feedback again."
        )
