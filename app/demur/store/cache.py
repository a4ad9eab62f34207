"""Holds versions in memory, so that scoring reads no database, and keeps them in step with the store.

`Calibrations` owns one cache, and calls `refresh` several times a second. A name's current version is the
active one or, if none is active, the newest. All current versions are held. Older ones are loaded when a
request names them by number, and are dropped again when they take too much memory.

A *refutation* is feedback's finding that a version's promise is broken.
"""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from demur.deciding.calibration.version import NoVersion, Refuted, Version
from demur.errors import UnknownCalibrationError
from demur.store import audit_rows, versions
from demur.store.database import Database
from demur.store.known_refutations import KnownRefutations

_log = logging.getLogger(__name__)
_HANGING_SECONDS = 1.5  # a store that has said nothing for this long is taken to hang
_FRESH_SECONDS = 1.0  # a change elsewhere is seen within this time
_USUAL_ANSWER_SECONDS = 0.25
MOST_OLDER_BYTES = 64 * 2**20
_NAMES_AT_ONCE = 500  # if more have changed, everything is reloaded


class _Revision(NamedTuple):
    """Identifies a state of the store."""

    epoch: int  # counts the times that the store has been replaced
    number: int  # counts the changes to it


class VersionCache:
    """Holds the versions that requests are served from.

    `_refreshing` lets one thread at a time refresh. `_changing` is held while the versions in memory are
    changed, and never while the store is asked. Readers take neither lock.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._current: dict[str, Version] = {}  # by name
        self._numbered: dict[str, Version] = {}  # by reference: the current versions, and the older ones held
        self._used_at: dict[str, float] = {}  # when each was last asked for by number
        # Every version that anything still refers to, so that none is parsed twice.
        self._parsed: WeakValueDictionary[str, Version] = WeakValueDictionary()
        self.audit_shares: dict[str, float] = {}  # for each audited name, the share of items to pick
        self._audited: dict[str, Version] = {}  # what serves those names while they have no active version
        self.refutations = KnownRefutations()
        self._known: _Revision | None = None  # the state of the store that is held
        self._refreshing = threading.Lock()
        self._changing = threading.Lock()
        self._asking_since: float | None = None  # set while a refresh waits for the store's first answers
        self._failed = False  # the last refresh did
        self._hung = False  # it failed after a long wait
        self.refreshed_at = -float("inf")  # when the last refresh ended, even in failure
        self._confirmed_at = -float("inf")  # when the last one that succeeded began

    @property
    def is_hanging(self) -> bool:
        """Whether the store neither answers nor refuses."""
        since = self._asking_since
        return self._hung or (since is not None and time.monotonic() - since > _HANGING_SECONDS)

    @property
    def is_current(self) -> bool:
        """Whether the last refresh succeeded, and none hangs now."""
        return not (self._failed or self.is_hanging)

    def in_memory(self) -> dict[str, Version]:
        """Give the versions that are held, by their references."""
        return self._numbered.copy()

    def current(self) -> list[Version]:
        """Return the current version of every name."""
        return list(self._current.values())

    def peek(self, reference: str) -> Version | None:
        """Return the version that serves a reference, or None if it is not in memory. This never waits."""
        version = self._current.get(reference)
        if version is not None and version.is_active:
            return version
        if (version := self._numbered.get(reference)) is not None:
            self._used_at[reference] = time.monotonic()
        return version or self._audited.get(reference)

    def offer(self, version: Version) -> None:
        """Spare the next refresh from parsing this version, if its caller still has it by then."""
        self._parsed[version.reference] = version

    def load(self, reference: str) -> Version:
        """Read and keep a version that `peek` lacks: an older one, or one that another worker just made."""
        known = self._known
        with self._database.reading() as connection:
            version = versions.get(connection, reference, self._parsed)
        if "@" not in reference and not version.is_active:
            raise UnknownCalibrationError(
                f"No version of {reference} is active. Activate one, or name it, as in {version.reference}."
            )
        with self._changing:
            if known != self._known:  # else a slow load could put back what a refresh has dropped
                return self.refutations.applied_to(version)
            version = self._keep(version)
            self._used_at[version.reference] = time.monotonic()
            self._trim()
            return version

    def apply_refutations(self, reference: str) -> None:
        """Make a version that is held act on what this process has just learned of it."""
        with self._changing:
            if (version := self._numbered.get(reference)) is not None:
                self._keep(version)

    def is_fresh_for(self, called: float) -> bool:
        """Say whether what is held was checked within a second of a call, waiting for a refresh under way.

        A store that says nothing is waited for only briefly, so that it stalls just the thread that asked.
        """
        while self.is_current and called - self.refreshed_at > _FRESH_SECONDS:
            now = time.monotonic()
            since = self._asking_since
            is_silent = since is not None and now - since > _USUAL_ANSWER_SECONDS
            if is_silent or now - called > _HANGING_SECONDS:
                return False
            time.sleep(0.001)
        return self.is_current

    def refresh(self, wait: bool = True) -> None:
        """Take in what has changed. If that fails, what is loaded stays, and `is_current` says so.

        `wait` says whether to wait for another thread's refresh to end, or to leave the work to that thread.
        """
        if wait:
            has_turn = self._refreshing.acquire(timeout=_HANGING_SECONDS)
        else:
            has_turn = self._refreshing.acquire(blocking=False)
        if not has_turn:
            return
        start = self._asking_since = time.monotonic()
        try:
            if not self._database.is_unchanged_since(self._confirmed_at):
                with self._database.reading() as connection:
                    self._follow(connection)
        except Exception as error:
            if not self._failed:
                _log.error("Calibrations cannot be refreshed: %s", error.__cause__ or type(error).__name__)
            self._failed = True
            self._hung = time.monotonic() - start > _HANGING_SECONDS
        else:
            if self._failed:
                _log.info("Calibrations are being refreshed again.")
            self._failed = self._hung = False
            self._confirmed_at = start
        finally:
            self.refreshed_at = time.monotonic()
            self._asking_since = None
            self._refreshing.release()

    def _follow(self, connection: Connection) -> None:
        """Reload the names that have changed or, where that cannot be told, everything."""
        revision = _Revision(self._database.epoch, versions.revision(connection))
        known = self._known
        if revision == known:
            return
        changed = []
        if known is not None and known.epoch == revision.epoch and known.number < revision.number:
            changed = versions.changed_since(connection, known.number)
        shares = {audit.name: audit.share for audit in audit_rows.read_audits(connection)}
        self._asking_since = None  # it answers; what follows may be long, but is no hang
        self.refutations.compare_with(connection)
        if 0 < len(changed) <= _NAMES_AT_ONCE:
            self._reload_names(connection, changed, shares, revision)
        else:
            self._reload_all(connection, shares, revision)

    def _reload_names(
        self, connection: Connection, changed: list[str], shares: dict[str, float], revision: _Revision
    ) -> None:
        """Read the changed names again, and then put what was read in place."""
        current = versions.current(connection, self._parsed, changed)
        refuted = dict(versions.refuted_by_reference(connection, changed))
        older_references = refuted.keys() - {version.reference for version in current}
        older_adaptive = [  # whose thresholds may have moved
            versions.get(connection, version.reference, self._parsed)
            for version in self.in_memory().values()
            if version.is_adaptive and version.reference in older_references
        ]
        with self._changing:
            self._take_in(set(changed), current, refuted)
            for version in older_adaptive:
                self._keep(version)
            self._trim()
            self._take_in_audits(shares)
            self._known = revision

    def _reload_all(self, connection: Connection, shares: dict[str, float], revision: _Revision) -> None:
        """Read every current version and every older one that is held, and then put them in place."""
        current = versions.current(connection, self._parsed)
        older = []
        for version in self._older():
            with suppress(UnknownCalibrationError):
                older.append(versions.get(connection, version.reference, self._parsed))
        with self._changing:
            self._numbered = {
                version.reference: self.refutations.applied_to(version) for version in (*older, *current)
            }
            self._current = {version.name: self._numbered[version.reference] for version in current}
            self._parsed.update(self._numbered)
            self._trim()
            self._take_in_audits(shares)
            self._known = revision
        _log_the_unreadable(current)

    def _take_in_audits(self, shares: dict[str, float]) -> None:
        """Note which names are audited, and give each a stand-in for when it has no active version."""
        self.audit_shares = shares
        self._audited = {name: NoVersion.under(name) for name in shares}

    def _take_in(self, changed: set[str], current: list[Version], refuted: dict[str, Refuted]) -> None:
        """Update the changed names in memory.

        `refuted` has an entry for each version that they still have.
        """
        for version in [held for held in self._numbered.values() if held.name in changed]:
            if version.reference not in refuted:
                del self._numbered[version.reference]
            elif refuted[version.reference] != version.refuted:
                self._keep(replace(version, refuted=refuted[version.reference]))
        for version in current:
            self._current[version.name] = self._keep(version)
        for name in changed - {version.name for version in current}:
            self._current.pop(name, None)
        _log_the_unreadable(current)

    def _keep(self, version: Version) -> Version:
        """Hold a version, with every refutation known of it, and return it as held."""
        version = self._numbered[version.reference] = self.refutations.applied_to(version)
        current = self._current.get(version.name)
        if current and current.number == version.number:
            self._current[version.name] = version
        self._parsed[version.reference] = version
        return version

    def _older(self) -> list[Version]:
        """Return the versions held that are not current."""
        return [held for held in self.in_memory().values() if self._current.get(held.name) is not held]

    def _trim(self) -> None:
        """Drop the older versions that were used longest ago, until they fit. The one used last stays."""
        used_at = self._used_at = {
            reference: moment
            for reference, moment in self._used_at.copy().items()
            if reference in self._numbered
        }
        older = sorted(self._older(), key=lambda version: used_at.get(version.reference, -float("inf")))
        n_bytes = sum(version.n_bytes for version in older)
        for version in older[:-1]:
            if n_bytes <= MOST_OLDER_BYTES:
                break
            n_bytes -= self._numbered.pop(version.reference).n_bytes


def _log_the_unreadable(loaded: list[Version]) -> None:
    for version in loaded:
        if version.definition is None:
            _log.error("Calibration %s cannot be read, and abstains.", version.reference)
