"""Moving calibrations between stores, with their version numbers, scores and feedback."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select

from demur.errors import FileError
from demur.store import feedback
from demur.store.export_file import Activation, Export, ExportedVersion
from demur.store.tables import deleted, names, of_version, versions
from demur.store.versions import note_change, refuted, set_active, unknown


def export_calibrations(connection: Connection, chosen: Sequence[str]) -> Export:
    """Every version of the chosen names, or of all."""
    rows = connection.execute(
        select(versions).where(versions.c.name.in_(chosen)) if chosen else select(versions)
    ).all()
    for name in sorted(set(chosen) - {row.name for row in rows}):
        raise unknown(name)
    exported = [_exported(connection, row) for row in sorted(rows, key=lambda row: (row.name, row.version))]
    named = [row for row in connection.execute(select(names)) if not chosen or row.name in chosen]
    return Export(
        last_versions={row.name: row.last_version for row in named},
        active={row.name: Activation(version=row.active, at=row.activated_at) for row in named if row.active},
        versions=exported,
    )


def _exported(connection: Connection, row: Row[Any]) -> ExportedVersion:
    batches, subjects = feedback.read_digests(connection, row.name, row.version)
    watch = feedback.stored_watch(connection, row.name, row.version)
    return ExportedVersion(**row._asdict(), watch=watch, batches=batches, subjects=sorted(subjects))


def import_calibrations(connection: Connection, export: Export) -> int:
    """Gives the number of versions added. A refuted version stays so, whichever side knew."""
    for name, last in (
        *export.last_versions.items(),
        *((each.name, each.version) for each in export.versions),
    ):
        note_change(connection, name, last)
    added = sum(_import_version(connection, each) for each in export.versions)
    for name, given in export.active.items():
        here = connection.execute(select(names).where(names.c.name == name)).one()
        # The later choice stands, so that an old backup undoes no promotion and no rollback.
        if here.active is None or (given.at, given.version) > (here.activated_at, here.active):
            set_active(connection, name, given.version, given.at)
    return added


def _import_version(connection: Connection, given: ExportedVersion) -> bool:
    key = given.name, given.version
    here = connection.scalar(select(versions.c.identity).where(of_version(versions, *key)))
    known = here or connection.scalar(select(deleted.c.digest).where(of_version(deleted, *key)))
    if known not in (None, given.identity):
        raise FileError(
            f"{given.name}@{given.version} is or was another calibration in this store, and a version never "
            "changes. Nothing was imported; use an empty store, or export only the other names."
        )
    if here is None:
        connection.execute(delete(deleted).where(of_version(deleted, *key)))
        connection.execute(insert(versions).values(given.model_dump(include=set(versions.c.keys()))))
    # Two accounts cannot be added up, so the file's is taken only if it has counted all that this one has.
    batches, subjects = feedback.read_digests(connection, *key)
    if batches.items() < given.batches.items() and given.watch is not None:
        feedback.write_watch(connection, *key, given.watch)
        new_batches = dict(given.batches.items() - batches.items())
        feedback.add_digests(connection, *key, new_batches, set(given.subjects) - subjects)
    feedback.refute(connection, *key, refuted(given.violated, given.violated_segments))
    return here is None
