"""Moving calibrations between stores, with their version numbers, scores and feedback."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, delete, insert, select

from demur.errors import FileError
from demur.store import accounts, adaptive_states, audit_transfer, feedback, refutations
from demur.store.export_file import Activation, Entry, Export, ExportedVersion, Header, KeptRefutation
from demur.store.tables import deleted, kept_refutations, names, of_version, versions
from demur.store.versions import note_change, refuted, set_active, unknown


def export_calibrations(connection: Connection, chosen: Sequence[str], with_audit: bool = False) -> Export:
    """Give every version of the chosen names, or of all. Each is read from the connection in turn."""

    def of_chosen(table: Table, *columns: str) -> Sequence[Any]:
        query = select(*table.c[columns]) if columns else select(table)
        if chosen:
            query = query.where(table.c.name.in_(chosen))
        return sorted(connection.execute(query))

    keys = of_chosen(versions, "name", "version")
    audits = audit_transfer.export_audits(connection, chosen, with_audit)
    for name in sorted(set(chosen) - {name for name, _ in keys} - audits.keys()):
        raise unknown(name)
    named = of_chosen(names)
    kept = of_chosen(kept_refutations)
    header = Header(
        last_versions={row.name: row.last_version for row in named},
        active={row.name: Activation(version=row.active, at=row.activated_at) for row in named if row.active},
        refutations=[KeptRefutation(**row._asdict()) for row in kept],
        audits=audits,
    )

    def entries() -> Iterator[Entry]:
        yield from (_exported(connection, name, number) for name, number in keys)
        for name in audits if with_audit else ():
            yield from audit_transfer.export_records(connection, name)

    return Export(header, entries())


def _exported(connection: Connection, name: str, number: int) -> ExportedVersion:
    row = connection.execute(select(versions).where(of_version(versions, name, number))).one()
    batches, subjects = feedback.read_digests(connection, name, number)
    watch = accounts.export_watch(connection, name, number)
    states = adaptive_states.export_states(connection, name, number)
    return ExportedVersion(
        **row._asdict(), watch=watch, batches=batches, subjects=sorted(subjects), adaptive_states=states
    )


def import_calibrations(connection: Connection, export: Export) -> int:
    """Gives the number of versions added. A refuted version stays so, whichever side knew."""
    for name, audit in export.header.audits.items():
        audit_transfer.import_audit(connection, name, audit)
    for name, last in export.header.last_versions.items():
        note_change(connection, name, last)
    added = 0
    for entry in export.entries:
        if isinstance(entry, ExportedVersion):
            added += _import_version(connection, entry)
        else:
            audit_transfer.import_records(connection, entry)
    for kept in export.header.refutations:
        _import_refutation(connection, kept)
    for name, given in export.header.active.items():
        here = connection.execute(select(names).where(names.c.name == name)).one()
        # The later choice stands, so that an old backup undoes no promotion and no rollback.
        if here.active is None or (given.at, given.version) > (here.activated_at, here.active):
            set_active(connection, name, given.version, given.at)
    return added


def _import_version(connection: Connection, given: ExportedVersion) -> bool:
    key = given.name, given.version
    note_change(connection, *key)
    here = _identity_here(connection, *key)
    known = here or connection.scalar(select(deleted.c.digest).where(of_version(deleted, *key)))
    if known not in (None, given.identity):
        raise FileError(
            f"{given.name}@{given.version} is or was another calibration in this store, and a version never "
            "changes. Nothing was imported; use an empty store, or export only the other names."
        )
    if here is None:
        connection.execute(delete(deleted).where(of_version(deleted, *key)))
        connection.execute(
            insert(versions), {column.name: getattr(given, column.name) for column in versions.c}
        )
    # Two accounts cannot be added up, so the file's is taken only if it has counted all that this one has.
    batches, subjects = feedback.read_digests(connection, *key)
    if batches.items() < given.batches.items() and given.watch is not None:
        accounts.import_watch(connection, *key, given.watch)
        new_batches = dict(given.batches.items() - batches.items())
        feedback.add_digests(connection, *key, new_batches, set(given.subjects) - subjects)
    if given.adaptive_states is not None:
        adaptive_states.import_states(connection, *key, given.adaptive_states)
    known_here = refutations.take(connection, *key, given.identity)
    refutations.refute(connection, *key, known_here.joined(refuted(given.violated, given.violated_segments)))
    return here is None


def _import_refutation(connection: Connection, given: KeptRefutation) -> None:
    key, more = (given.name, given.version), refuted(given.violated, given.violated_segments)
    if _identity_here(connection, *key) == given.identity:
        refutations.refute(connection, *key, more)
    else:
        refutations.keep(connection, *key, given.identity, more)


def _identity_here(connection: Connection, name: str, number: int) -> str | None:
    identity: str | None = connection.scalar(
        select(versions.c.identity).where(of_version(versions, name, number))
    )
    return identity
