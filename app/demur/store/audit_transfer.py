"""Moving audits between stores: their settings with any export, and their records only when asked."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import msgpack
from sqlalchemy import Connection, insert, select

from demur.deciding.audit.records import Record, in_order, now
from demur.store import audit_rows
from demur.store.audit_rows import Audit
from demur.store.export_file import AuditRecords, ExportedAudit
from demur.store.tables import audits, names
from demur.store.versions import note_revision

_RECORDS_IN_AN_ENTRY = 100


def export_audits(
    connection: Connection, chosen: Sequence[str], with_records: bool
) -> dict[str, ExportedAudit]:
    """Give the settings of the chosen names' audits, or of all."""
    return {
        audit.name: ExportedAudit.model_validate(
            audit._asdict() | {"has_records": with_records}, extra="ignore"
        )
        for audit in audit_rows.read_audits(connection)
        if not chosen or audit.name in chosen
    }


def export_records(connection: Connection, name: str) -> Iterator[AuditRecords]:
    """Give an audit's records that have not expired, a few at a time."""
    audit = audit_rows.read_audit(connection, name)
    assert audit is not None
    for is_labelled in (False, True):
        page = partial(audit_rows.page, connection)
        records = in_order(page, name, is_labelled, audit.oldest_kept(now()) - 1)
        while some := list(islice(records, _RECORDS_IN_AN_ENTRY)):
            yield AuditRecords(audit_of=name, records=msgpack.packb(some))


def import_audit(connection: Connection, name: str, given: ExportedAudit) -> None:
    """Turn the audit on. Only a file with its records starts again one that was stopped here."""
    if (here := audit_rows.read_audit(connection, name)) is not None:
        if given.has_records:
            audit_rows.change_audit(connection, name, started_at=min(here.started_at, given.started_at))
        return
    is_new_here = connection.scalar(select(names.c.name).where(names.c.name == name)) is None
    if is_new_here or given.has_records:
        audit = Audit(name, **given.model_dump(exclude={"has_records"}))
        connection.execute(insert(audits).values(audit._asdict()))
        note_revision(connection)


def import_records(connection: Connection, given: AuditRecords) -> None:
    """Add the records that this store lacks, and the labels of those that it has as waiting."""
    name = given.audit_of
    if (audit := audit_rows.read_audit(connection, name)) is None:
        return
    oldest = audit.oldest_kept(now())
    records = [record for record in map(Record._make, msgpack.unpackb(given.records)) if record.at >= oldest]
    here = audit_rows.by_id(connection, name, [record.id for record in records])
    if new := [record for record in records if record.id not in here]:
        audit_rows.add_records(connection, name, new)
    waiting = (record for record in records if record.id in here and here[record.id].label is None)
    if labels := {record: record.label for record in waiting if record.label is not None}:
        audit_rows.add_labels(connection, name, labels, audit.last_label_at or now())
    audit_rows.keep_within_limits(connection, name)
