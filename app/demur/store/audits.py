"""The store's audits: starting and stopping them, writing and drawing their records, and storing labels.

An audit is a random sample of a name's live items, kept so that someone can label them. Each is stored as a
*record*, which is *waiting* until it has a label. Each method here is one or more whole transactions, made of
the statements in `audit_rows.py`.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert

from demur.deciding.audit.following import AdaptiveUpdate
from demur.deciding.audit.messages import USUAL_KEEP_DAYS
from demur.deciding.audit.picking import UnmadeRecords
from demur.deciding.audit.records import MICROSECONDS, CountedFeedback, Record, now, time_in
from demur.deciding.calibration.version import Refuted
from demur.errors import NoAuditError, StoreUnavailableError
from demur.scoring.runtime import Runtime
from demur.store import adaptive_states, audit_rows, feedback, versions
from demur.store.audit_buffer import AuditBuffer, Loss
from demur.store.audit_rows import Audit, ReadLimit
from demur.store.calibrations import Calibrations
from demur.store.forks import between_forks
from demur.store.tables import audits

_ON_ITS_WAY_SECONDS = 2.0  # for so long after an id was given out, its record may be in another's buffer
_LOOK_AGAIN_SECONDS = 0.05
_SWEEP_SECONDS = 0.9
# An id holds its time. A missing record is awaited only if that is this near to now, as clocks may differ.
_CLOCKS_DIFFER = 60 * MICROSECONDS
_FOR_EVER = 2**62


class Survey(NamedTuple):
    """Holds enough of an audit's labelled records to estimate counts over all of them."""

    newest: list[Record]
    older: list[Record]  # a random sample of all the others
    n_older: int

    def weights(self) -> dict[str, float]:
        """Return, by its id, how many of the audit's records each one that was read stands for."""
        of_older = {record.id: self.n_older / len(self.older) for record in self.older}
        return of_older | {record.id: 1.0 for record in self.newest}


class Audits:
    """Gives operations the audits of one store.

    A server's helper process calls these methods through a pipe, so operations never reach past them.
    """

    def __init__(self, calibrations: Calibrations, runtime: Runtime) -> None:
        self._calibrations = calibrations
        self._cache = calibrations.cache
        self.buffer = AuditBuffer(self._write, runtime)
        self._swept_at = -float("inf")
        self.as_last_swept: Sequence[Audit] = ()  # for metrics, which must not wait for the store

    def share_of(self, name: str) -> float | None:
        """Give the chance that an item is picked, or None if there is no audit. It never asks the store."""
        if self.buffer.writing_since is not None and not self._calibrations.is_followed:
            self.buffer.let_the_writer_run()  # a server's loop lets it run whenever it waits for a request
        return self._cache.audit_shares.get(name)

    def add(self, name: str, records: Sequence[Record]) -> bool:
        """Have records written soon. Say whether there was room for them."""
        return self.buffer.add(name, records)

    def add_unmade(self, name: str, unmade: UnmadeRecords) -> bool:
        """Have records made and written soon. Say whether there was room for them."""
        return self.buffer.add_unmade(name, unmade)

    def count_loss(self, name: str, cause: Loss, count: int) -> None:
        """Note that so many picked items will not be stored."""
        self.buffer.count_loss(name, cause, count)

    def _write(self, name: str, records: Sequence[Record]) -> None:
        """Store records from the buffer, unless they have expired or their audit has been stopped."""
        with self._calibrations.writing() as connection:
            if (audit := audit_rows.read_audit(connection, name)) is None:
                return
            oldest = audit.oldest_kept(now())
            records = [record for record in records if record.at >= oldest]
            if records and self.buffer.is_retrying:  # a commit may have taken place though it seemed to fail
                written = audit_rows.by_id(connection, name, [record.id for record in records])
                records = [record for record in records if record.id not in written]
            if records:
                audit_rows.add_records(connection, name, records)
                audit_rows.keep_within_limits(connection, name)
        self.sweep_if_due()

    def start(self, name: str, share: float, keep_days: float | None) -> None:
        """Turn an audit on, or change its settings. The items that it has stay."""
        if self.find(name) is None:
            self._erase(name, _FOR_EVER, of_a_stopped_audit=True)
        with self._calibrations.writing() as connection:
            if (running := audit_rows.read_audit(connection, name)) is None:
                audit = Audit(name, share, keep_days or USUAL_KEEP_DAYS, now())
                connection.execute(insert(audits).values(audit._asdict()))
            else:
                audit_rows.change_audit(
                    connection, name, share=share, keep_days=keep_days or running.keep_days
                )
            versions.raise_revision(connection)
        self._calibrations.catch_up()

    def stop(self, name: str) -> bool:
        """Turn an audit off, and erase its items. Say whether there was one."""
        with self._calibrations.writing() as connection:
            was_on = connection.execute(
                delete(audits).where(audits.c.name == versions.require_bare_name(name))
            ).rowcount
            versions.raise_revision(connection)
        self._calibrations.catch_up()
        self._erase(name, _FOR_EVER, of_a_stopped_audit=True)
        return bool(was_on)

    def find(self, name: str) -> Audit | None:
        """Give an audit as the store has it, if there is one."""
        with self._calibrations.reading() as connection:
            return audit_rows.read_audit(connection, versions.require_bare_name(name))

    def all(self) -> list[Audit]:
        """List the audits of every name."""
        with self._calibrations.reading() as connection:
            return audit_rows.read_audits(connection)

    def read(self, name: str) -> Audit:
        """Give an audit with all that this process has picked, and with nothing that has expired."""
        self.buffer.flush()
        if (audit := self.find(name)) is None:
            raise NoAuditError.of(name)
        if self._erase_expired(audit):  # its counts have changed
            return self.find(name) or audit
        return audit

    def draw_waiting(self, name: str, count: int, after: int = 0) -> list[Record]:
        """Draw up to so many of the waiting records that were decided after a time, at random."""
        with self._calibrations.reading() as connection:
            return audit_rows.draw_waiting(connection, name, count, after)

    def draw_to_label(self, audit: Audit, count: int) -> list[Record]:
        """Draw waiting records. Those from before a violation come last: no new gate is made on them."""
        drawn = self.draw_waiting(audit.name, count, audit.violated_at or 0)
        if not drawn and audit.violated_at:
            return self.draw_waiting(audit.name, count)
        return drawn

    def survey_labelled(self, audit: Audit, after: int, limit: ReadLimit) -> Survey:
        """Read the newest labelled records after a time, and a sample of the older, each up to a limit."""
        with self._calibrations.reading() as connection:
            n_labelled = audit.n_labelled
            if after:
                n_labelled = audit_rows.count_labelled(connection, audit.name, after)
            newest = audit_rows.newest_labelled(connection, audit.name, after, limit)
            n_older = n_labelled - len(newest)
            if not newest or n_older <= 0:
                return Survey(newest, [], 0)
            older = audit_rows.sample_labelled(connection, audit.name, after, newest[0], n_older, limit)
            return Survey(newest, older, n_older)

    def lying_between(
        self, name: str, order: str, gaps: Sequence[tuple[float, float]], period: tuple[int, int]
    ) -> list[Record]:
        """Find the waiting records in the gaps between labelled ones, which a labeller may have skipped."""
        with self._calibrations.reading() as connection:
            return audit_rows.lying_between(connection, name, order, gaps, period)

    def page(self, name: str, is_labelled: bool, after: tuple[int, str]) -> list[Record]:
        """Give the next few records after a time and an id, oldest first."""
        with self._calibrations.reading() as connection:
            return audit_rows.page(connection, name, is_labelled, after)

    def records(self, name: str, ids: Collection[str]) -> dict[str, Record]:
        """Find records by their ids. Wait for any that another process may be about to write."""
        missing = {audit_id: at for audit_id in ids if (at := time_in(audit_id)) is not None}
        found: dict[str, Record] = {}
        due = time.monotonic() + _ON_ITS_WAY_SECONDS
        while True:
            with self._calibrations.reading() as connection:
                found |= audit_rows.by_id(connection, name, missing)
            missing = {audit_id: at for audit_id, at in missing.items() if audit_id not in found}
            may_come = all(abs(now() - at) < _CLOCKS_DIFFER for at in missing.values())
            if not missing or not may_come or time.monotonic() > due:
                return found
            time.sleep(_LOOK_AGAIN_SECONDS)

    def add_labels(
        self, name: str, labels: Mapping[Record, bytes], effects: Sequence[CountedFeedback | AdaptiveUpdate]
    ) -> bool:
        """Store labels with their effects on versions, all or none, and say whether they were stored.

        They are not if a record has meanwhile been labelled or erased, or feedback has counted its subject.
        """
        with self._calibrations.writing() as connection:
            counted = [effect for effect in effects if isinstance(effect, CountedFeedback)]
            if not _can_take(connection, name, labels, counted):
                return False
            audit_rows.add_labels(connection, name, labels, now())
            audit_rows.keep_within_limits(connection, name)
            before = [versions.head(connection, f"{name}@{each.version}").refuted for each in effects]
            after = [_take_effect(connection, name, each) for each in effects]
        for each, earlier, refuted in zip(effects, before, after, strict=True):
            self._calibrations.log_refutation(f"{name}@{each.version}", earlier, refuted)
        self._calibrations.catch_up()
        return True

    @between_forks
    def sweep_if_due(self) -> None:
        """Erase what has expired under any name, if that has not been done lately."""
        if time.monotonic() - self._swept_at < _SWEEP_SECONDS:
            return
        self._swept_at = time.monotonic()
        with suppress(StoreUnavailableError):
            with self._calibrations.reading() as connection:
                running = audit_rows.read_audits(connection)
                stopped = audit_rows.names_left_behind(connection)
            self.as_last_swept = running
            for audit in running:
                self._erase_expired(audit)
            for name in stopped:
                self._erase(name, _FOR_EVER, of_a_stopped_audit=True)

    def _erase_expired(self, audit: Audit) -> bool:
        """Erase the audit's expired records, and say whether there were any."""
        oldest = audit.oldest_kept(now())
        with self._calibrations.reading() as connection:
            has_any = audit_rows.has_any_before(connection, audit.name, oldest)
        if has_any:
            self._erase(audit.name, oldest, of_a_stopped_audit=False)
        return has_any

    def _erase(self, name: str, before: int, of_a_stopped_audit: bool) -> None:
        """Erase the records from before a time, in short transactions between which others may write."""
        while True:
            with self._calibrations.writing() as connection:
                has_begun_again = of_a_stopped_audit and audit_rows.read_audit(connection, name) is not None
                if has_begun_again or audit_rows.erase_some_before(connection, name, before):
                    break
            time.sleep(0.01)
        self._calibrations.database.forget_what_was_erased()


def _take_effect(connection: Connection, name: str, effect: CountedFeedback | AdaptiveUpdate) -> Refuted:
    """Add labels to a fixed version's account, or move an adaptive one. Give what they show to be refuted."""
    if isinstance(effect, CountedFeedback):
        outcome = feedback.add_batch(connection, name, *effect)
        assert outcome is not None
        return outcome[0].refuted
    refuted = adaptive_states.follow(connection, name, effect)
    versions.note_change(connection, name)
    feedback.note_refutation(connection, name, effect.version, refuted)
    return refuted


def _can_take(
    connection: Connection, name: str, labels: Collection[Record], counted: Sequence[CountedFeedback]
) -> bool:
    """Say whether the records are still waiting, and none of their subjects has been counted meanwhile."""
    if audit_rows.read_audit(connection, name) is None:
        raise NoAuditError.of(name)
    if not audit_rows.are_all_waiting(connection, name, [record.id for record in labels]):
        return False
    return not any(
        feedback.counted_subjects(connection, name, number, batch.subjects) for number, batch in counted
    )
