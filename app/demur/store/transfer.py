"""Exports calibrations from a store and imports them into one, with their numbers, scores and feedback.

`Engine.save` and `Engine.load` call these functions within one transaction, and `export_file.py` has the
file. An import merges: it never changes a version, and undoes no refutation.

A *refutation* is feedback's finding that a version's promise is broken. A version's *watch* is the account of
its feedback, and its *identity* is the digest by which it is known in any store.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, delete, insert, select

from demur.errors import FileError
from demur.store import accounts, adaptive_states, audit_transfer, feedback, refutations
from demur.store.export_file import Activation, Entry, Export, ExportedVersion, Header, KeptRefutation
from demur.store.tables import deleted, kept_refutations, names, of_version, versions
from demur.store.versions import note_change, refuted, set_active, unknown


def export_calibrations(connection: Connection, chosen: Sequence[str], with_audit: bool = False) -> Export:
    """Return an export of the chosen names or, given none, of all.

    Its entries are read from the connection one at a time, so the connection must stay open until they are
    used up. `with_audit` adds the audits' records.
    """

    def chosen_rows(table: Table, *columns: str) -> Sequence[Any]:
        query = select(*table.c[columns]) if columns else select(table)
        if chosen:
            query = query.where(table.c.name.in_(chosen))
        return sorted(connection.execute(query))

    keys = chosen_rows(versions, "name", "version")
    audits = audit_transfer.export_audits(connection, chosen, with_audit)
    unknown_names = set(chosen) - {name for name, _ in keys} - audits.keys()
    if unknown_names:
        raise unknown(min(unknown_names))
    name_rows = chosen_rows(names)
    kept = chosen_rows(kept_refutations)
    header = Header(
        last_versions={row.name: row.last_version for row in name_rows},
        active={
            row.name: Activation(version=row.active, at=row.activated_at) for row in name_rows if row.active
        },
        refutations=[KeptRefutation(**row._asdict()) for row in kept],
        audits=audits,
    )

    def entries() -> Iterator[Entry]:
        yield from (_exported(connection, name, number) for name, number in keys)
        if with_audit:
            for name in audits:
                yield from audit_transfer.export_records(connection, name)

    return Export(header, entries())


def _exported(connection: Connection, name: str, number: int) -> ExportedVersion:
    """Read a version with all that belongs to it."""
    row = connection.execute(select(versions).where(of_version(versions, name, number))).one()
    batches, subjects = feedback.read_digests(connection, name, number)
    watch = accounts.export_watch(connection, name, number)
    states = adaptive_states.export_states(connection, name, number)
    return ExportedVersion(
        **row._asdict(), watch=watch, batches=batches, subjects=sorted(subjects), adaptive_states=states
    )


def import_calibrations(connection: Connection, export: Export) -> int:
    """Merge an export into the store, and return the number of versions added.

    A refuted version stays refuted, whichever side knew of it.
    """
    for name, audit in export.header.audits.items():
        audit_transfer.import_audit(connection, name, audit)
    for name, last in export.header.last_versions.items():
        note_change(connection, name, last)
    n_added = 0
    for entry in export.entries:
        if isinstance(entry, ExportedVersion):
            n_added += _import_version(connection, entry)
        else:
            audit_transfer.import_records(connection, entry)
    for kept in export.header.refutations:
        _import_refutation(connection, kept)
    for name, activation in export.header.active.items():
        stored = connection.execute(select(names).where(names.c.name == name)).one()
        # The later choice stands, so that an old backup undoes no promotion and no rollback.
        if stored.active is None or (activation.at, activation.version) > (
            stored.activated_at,
            stored.active,
        ):
            set_active(connection, name, activation.version, activation.at)
    return n_added


def _import_version(connection: Connection, exported: ExportedVersion) -> bool:
    """Add a version or merge what the file knows of it, and return whether it was added."""
    key = exported.name, exported.version
    note_change(connection, *key)
    stored_identity = _identity_here(connection, *key)
    known_identity = stored_identity or connection.scalar(
        select(deleted.c.digest).where(of_version(deleted, *key))
    )
    if known_identity not in (None, exported.identity):
        raise FileError(
            f"{exported.name}@{exported.version} is or was another calibration in this store, and a version "
            "never changes. Nothing was imported; use an empty store, or export only the other names."
        )
    if stored_identity is None:
        connection.execute(delete(deleted).where(of_version(deleted, *key)))
        connection.execute(
            insert(versions), {column.name: getattr(exported, column.name) for column in versions.c}
        )
    # Two accounts cannot be added up, so the file's is taken only if it has counted all that this one has.
    batches, subjects = feedback.read_digests(connection, *key)
    file_has_counted_more = batches.items() < exported.batches.items()
    if file_has_counted_more and exported.watch is not None:
        accounts.import_watch(connection, *key, exported.watch)
        new_batches = dict(exported.batches.items() - batches.items())
        feedback.add_digests(connection, *key, new_batches, set(exported.subjects) - subjects)
    if exported.adaptive_states is not None:
        adaptive_states.import_states(connection, *key, exported.adaptive_states)
    kept = refutations.take(connection, *key, exported.identity)
    in_the_file = refuted(exported.violated, exported.violated_segments)
    refutations.refute(connection, *key, kept.joined(in_the_file))
    return stored_identity is None


def _import_refutation(connection: Connection, exported: KeptRefutation) -> None:
    """Apply a deleted version's refutation if this store has the version, or else keep it for later."""
    key = exported.name, exported.version
    more = refuted(exported.violated, exported.violated_segments)
    if _identity_here(connection, *key) == exported.identity:
        refutations.refute(connection, *key, more)
    else:
        refutations.keep(connection, *key, exported.identity, more)


def _identity_here(connection: Connection, name: str, number: int) -> str | None:
    """Return the identity of the version that has this number in the store, or None."""
    identity: str | None = connection.scalar(
        select(versions.c.identity).where(of_version(versions, name, number))
    )
    return identity
