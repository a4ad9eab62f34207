"""Versions held in memory, so that scoring reads no database, and kept in step with other writers."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from demur.deciding.calibration.version import NoVersion, Refuted, Version
from demur.errors import UnknownCalibrationError
from demur.store import audit_rows, versions
from demur.store.database import Database
from demur.store.known_refutations import KnownRefutations

_log = logging.getLogger(__name__)
_HANGING_SECONDS = 1.5
_FRESH_SECONDS = 1.0  # a change elsewhere is seen within this time
_USUAL_ANSWER_SECONDS = 0.25
MOST_OLDER_BYTES = 64 * 2**20
_NAMES_AT_ONCE = 500


class VersionCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._current: dict[str, Version] = {}  # of each name the active version or, if none is, the newest
        self._numbered: dict[str, Version] = {}  # those, and older ones that episodes may be pinned to
        self._used_at: dict[str, float] = {}  # of those that were asked for by number
        self._parsed: WeakValueDictionary[str, Version] = WeakValueDictionary()  # all that are still about
        self.audit_shares: dict[str, float] = {}
        self._audited: dict[str, Version] = {}  # what serves those names while they have no active version
        self.refutations = KnownRefutations()
        self._known: tuple[int, int] | None = None  # the store's epoch and revision
        self._refreshing, self._changing = threading.Lock(), threading.Lock()
        self._asking_since: float | None = None
        self._failed = self._hung = False
        self.refreshed_at = self._confirmed_at = -float("inf")

    @property
    def is_hanging(self) -> bool:
        """The store neither answers nor refuses."""
        since = self._asking_since
        return self._hung or (since is not None and time.monotonic() - since > _HANGING_SECONDS)

    @property
    def is_current(self) -> bool:
        return not (self._failed or self.is_hanging)

    def in_memory(self) -> dict[str, Version]:
        """Give the versions that are held, by their references."""
        return self._numbered.copy()

    def current(self) -> list[Version]:
        return list(self._current.values())

    def peek(self, reference: str) -> Version | None:
        """Never waits."""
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
        """For an older version, or one that another worker made a moment ago."""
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
            now, since = time.monotonic(), self._asking_since
            is_silent = since is not None and now - since > _USUAL_ANSWER_SECONDS
            if is_silent or now - called > _HANGING_SECONDS:
                return False
            time.sleep(0.001)
        return self.is_current

    def refresh(self, wait: bool = True) -> None:
        """Take in what has changed. If that fails, what is loaded stays, and `is_current` says so."""
        if not (
            self._refreshing.acquire(timeout=_HANGING_SECONDS) if wait else self._refreshing.acquire(False)
        ):
            return
        start = self._asking_since = time.monotonic()
        try:
            if not self._database.is_unchanged_since(self._confirmed_at):
                with self._database.reading() as connection:
                    self._follow(connection)
        except Exception as error:
            if not self._failed:
                _log.error("Calibrations cannot be refreshed: %s", error.__cause__ or type(error).__name__)
            self._failed, self._hung = True, time.monotonic() - start > _HANGING_SECONDS
        else:
            if self._failed:
                _log.info("Calibrations are being refreshed again.")
            self._failed = self._hung = False
            self._confirmed_at = start
        finally:
            self.refreshed_at, self._asking_since = time.monotonic(), None
            self._refreshing.release()

    def _follow(self, connection: Connection) -> None:
        now, known = (self._database.epoch, versions.revision(connection)), self._known
        if now == known:
            return
        follows = known is not None and known[0] == now[0] and known[1] < now[1]
        changed = versions.changed_since(connection, known[1]) if known and follows else []
        shares = {audit.name: audit.share for audit in audit_rows.read_audits(connection)}
        self._asking_since = None  # it answers; what follows may be long, but is no hang
        self.refutations.compare_with(connection)
        if 0 < len(changed) <= _NAMES_AT_ONCE:
            current, standing = (
                versions.current(connection, self._parsed, changed),
                dict(versions.standing(connection, changed)),
            )
            reloaded = {version.reference for version in current}
            moved = [
                versions.get(connection, each.reference, self._parsed)
                for each in self.in_memory().values()
                if each.is_adaptive and each.reference in standing and each.reference not in reloaded
            ]
            with self._changing:
                self._take_in(set(changed), current, standing)
                for version in moved:
                    self._keep(version)
                self._trim()
                self._take_in_audits(shares)
                self._known = now
            return
        current, older = versions.current(connection, self._parsed), []
        for version in self._older():
            with suppress(UnknownCalibrationError):
                older.append(versions.get(connection, version.reference, self._parsed))
        with self._changing:
            self._numbered = {
                each.reference: self.refutations.applied_to(each) for each in (*older, *current)
            }
            self._current = {each.name: self._numbered[each.reference] for each in current}
            self._parsed.update(self._numbered)
            self._trim()
            self._take_in_audits(shares)
            self._known = now
        _name_the_unreadable(current)

    def _take_in_audits(self, shares: dict[str, float]) -> None:
        self.audit_shares, self._audited = shares, {name: NoVersion.under(name) for name in shares}

    def _take_in(self, changed: set[str], current: list[Version], standing: dict[str, Refuted]) -> None:
        for version in [each for each in self._numbered.values() if each.name in changed]:
            if version.reference not in standing:
                del self._numbered[version.reference]
            elif standing[version.reference] != version.refuted:
                self._keep(replace(version, refuted=standing[version.reference]))
        for version in current:
            self._current[version.name] = self._keep(version)
        for name in changed - {version.name for version in current}:
            self._current.pop(name, None)
        _name_the_unreadable(current)

    def _keep(self, version: Version) -> Version:
        version = self._numbered[version.reference] = self.refutations.applied_to(version)
        if (current := self._current.get(version.name)) and current.number == version.number:
            self._current[version.name] = version
        self._parsed[version.reference] = version
        return version

    def _older(self) -> list[Version]:
        return [each for each in self.in_memory().values() if self._current.get(each.name) is not each]

    def _trim(self) -> None:
        """Drop the older versions that were used longest ago, until they fit. The last always stays."""
        used_at = self._used_at = {
            reference: moment
            for reference, moment in self._used_at.copy().items()
            if reference in self._numbered
        }
        older = sorted(self._older(), key=lambda each: used_at.get(each.reference, -float("inf")))
        n_bytes = sum(each.n_bytes for each in older)
        for version in older[:-1]:
            if n_bytes <= MOST_OLDER_BYTES:
                break
            n_bytes -= self._numbered.pop(version.reference).n_bytes


def _name_the_unreadable(loaded: list[Version]) -> None:
    for version in loaded:
        if version.definition is None:
            _log.error("Calibration %s cannot be read, and abstains.", version.reference)
