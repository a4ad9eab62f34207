"""Exports and imports audits for `transfer.py`: their settings always, and their records only when asked.

An audit picks a random sample of live items for people to label. A *record* is one row, image or response
that it picked, and is *waiting* until it has a label.
"""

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
from demur.store.versions import raise_revision

_RECORDS_IN_AN_ENTRY = 100


def export_audits(
    connection: Connection, chosen: Sequence[str], with_records: bool
) -> dict[str, ExportedAudit]:
    """Give the settings of the chosen names' audits, or of all."""
    exported = {}
    for audit in audit_rows.read_audits(connection):
        if not chosen or audit.name in chosen:
            fields = audit._asdict() | {"has_records": with_records}
            exported[audit.name] = ExportedAudit.model_validate(fields, extra="ignore")
    return exported


def export_records(connection: Connection, name: str) -> Iterator[AuditRecords]:
    """Give an audit's records that have not expired, a few at a time."""
    audit = audit_rows.read_audit(connection, name)
    assert audit is not None
    for is_labelled in (False, True):
        page = partial(audit_rows.page, connection)
        records = in_order(page, name, is_labelled, audit.oldest_kept(now()) - 1)
        while chunk := list(islice(records, _RECORDS_IN_AN_ENTRY)):
            yield AuditRecords(audit_of=name, records=msgpack.packb(chunk))


def import_audit(connection: Connection, name: str, exported: ExportedAudit) -> None:
    """Turn an exported audit on in this store.

    If it is off under a name that the store knows, it may have been stopped on purpose. Then only a file that
    has its records starts it.
    """
    stored = audit_rows.read_audit(connection, name)
    if stored is not None:
        if exported.has_records:
            audit_rows.change_audit(connection, name, started_at=min(stored.started_at, exported.started_at))
        return
    is_new_here = connection.scalar(select(names.c.name).where(names.c.name == name)) is None
    if is_new_here or exported.has_records:
        audit = Audit(name, **exported.model_dump(exclude={"has_records"}))
        connection.execute(insert(audits).values(audit._asdict()))
        raise_revision(connection)


def import_records(connection: Connection, exported: AuditRecords) -> None:
    """Add the records that this store lacks, and the labels of those that it has as waiting."""
    name = exported.audit_of
    audit = audit_rows.read_audit(connection, name)
    if audit is None:
        return
    oldest = audit.oldest_kept(now())
    in_the_file = map(Record._make, msgpack.unpackb(exported.records))
    records = [record for record in in_the_file if record.at >= oldest]
    stored = audit_rows.by_id(connection, name, [record.id for record in records])
    new = [record for record in records if record.id not in stored]
    if new:
        audit_rows.add_records(connection, name, new)
    waiting = (record for record in records if record.id in stored and stored[record.id].label is None)
    labels = {record: record.label for record in waiting if record.label is not None}
    if labels:
        audit_rows.add_labels(connection, name, labels, audit.last_label_at or now())
    audit_rows.keep_within_limits(connection, name)
