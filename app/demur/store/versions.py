"""Named, numbered calibrations. A version never changes, and its number is never used again."""

import hashlib
import re
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, delete, func, insert, select, update

from demur.calibration.version import Refuted, Version
from demur.errors import UnknownCalibrationError, excerpt
from demur.store.tables import (
    checks,
    deleted,
    feedback_ids,
    feedback_subjects,
    names,
    of_version,
    revisions,
    versions,
    watches,
)
from demur.wire.fields import REFERENCE_PATTERN
from demur_core.errors import InputError

_SEGMENTS = TypeAdapter(frozenset[str])
_RECORDS = select(
    *(column for column in versions.c if column.name not in ("arrays", "identity")), names.c.active
).join(names, names.c.name == versions.c.name)
_OTHERS = versions.alias()
_NEWEST = select(func.max(_OTHERS.c.version)).where(_OTHERS.c.name == names.c.name).correlate(names)
_IS_CURRENT = versions.c.version == func.coalesce(names.c.active, _NEWEST.scalar_subquery())


def revision(connection: Connection) -> int:
    return int(connection.execute(select(revisions.c.revision)).scalar_one())


def changed_since(connection: Connection, known: int) -> list[str]:
    return list(connection.scalars(select(names.c.name).where(names.c.changed_at > known)))


def note_change(connection: Connection, name: str, last_version: int = 0) -> None:
    """So that replicas reload the name. It also raises the name's counter to `last_version`."""
    connection.execute(update(revisions).values(revision=revisions.c.revision + 1))
    last = _last_version(connection, name)
    row = update(names).where(names.c.name == name) if last else insert(names).values(name=name)
    connection.execute(row.values(last_version=max(last, last_version), changed_at=revision(connection)))


def _last_version(connection: Connection, name: str) -> int:
    return connection.scalar(select(names.c.last_version).where(names.c.name == name)) or 0


def add(
    connection: Connection, name: str, definition: str, arrays: bytes, fitted: bytes | None, is_active: bool
) -> Version:
    number, created_at = (
        _last_version(connection, name) + 1,
        datetime.now(UTC).replace(microsecond=0).isoformat(),
    )
    note_change(connection, name, number)
    row = {"created_at": created_at, "definition": definition, "arrays": arrays, "fitted": fitted}
    connection.execute(
        insert(versions).values(name=name, version=number, identity=identity(created_at, definition), **row)
    )
    if is_active:
        set_active(connection, name, number, time.time())
    return replace(Version.read(name, number, created_at, Refuted(), definition, fitted), is_active=is_active)


def activate(connection: Connection, name: str, number: int) -> Version:
    version = get(connection, f"{_whole_name(name)}@{number}")
    note_change(connection, name)
    set_active(connection, name, number, time.time())
    return replace(version, is_active=True)


def set_active(connection: Connection, name: str, number: int | None, at: float) -> None:
    connection.execute(update(names).where(names.c.name == name).values(active=number, activated_at=at))


def active_number(connection: Connection, name: str) -> int | None:
    number: int | None = connection.scalar(select(names.c.active).where(names.c.name == name))
    return number


def identity(created_at: str, definition: str) -> str:
    return hashlib.sha256(f"{created_at} {definition}".encode()).hexdigest()


def get(connection: Connection, reference: str) -> Version:
    """`name@3` is the third version, and `name` the active one or, if none is, the newest."""
    name, number = split(reference)
    chosen = _IS_CURRENT if number is None else versions.c.version == number
    row = connection.execute(_RECORDS.where(versions.c.name == name, chosen)).first()
    if row is None:
        raise unknown(reference)
    return _version(row)


def arrays(connection: Connection, name: str, number: int) -> bytes:
    packed: bytes | None = connection.scalar(
        select(versions.c.arrays).where(of_version(versions, name, number))
    )
    if packed is None:
        raise unknown(f"{name}@{number}")
    return packed


def current(connection: Connection, among: Collection[str] | None = None) -> list[Version]:
    """Of each name the active version or, if none is, the newest."""
    query = _RECORDS.where(_IS_CURRENT)
    rows = connection.execute(query if among is None else query.where(names.c.name.in_(among))).all()
    return sorted(map(_version, rows), key=lambda each: each.name)  # databases differ in their order


def standing(connection: Connection, among: Collection[str]) -> Iterator[tuple[str, Refuted]]:
    """The reference of every version of those names, and what of it is refuted."""
    query = select(versions.c.name, versions.c.version, versions.c.violated, versions.c.violated_segments)
    for name, number, *flags in connection.execute(query.where(versions.c.name.in_(among))):
        yield f"{name}@{number}", refuted(*flags)


def refuted(violated: bool, segments: str) -> Refuted:
    try:
        return Refuted(violated, _SEGMENTS.validate_json(segments))
    except ValidationError:  # any of them might have been
        return Refuted(whole=True)


def history(connection: Connection, name: str) -> list[Version]:
    query = _RECORDS.where(versions.c.name == _whole_name(name)).order_by(versions.c.version)
    if not (found := [_version(row) for row in connection.execute(query)]):
        raise unknown(name)
    return found


def remove(connection: Connection, name: str) -> None:
    query = select(versions.c.version, versions.c.identity).where(versions.c.name == _whole_name(name))
    if not (
        gone := [
            {"name": name, "version": number, "digest": each} for number, each in connection.execute(query)
        ]
    ):
        raise unknown(name)
    connection.execute(insert(deleted), gone)
    for table in (versions, watches, checks, feedback_ids, feedback_subjects):
        connection.execute(delete(table).where(table.c.name == name))
    set_active(connection, name, None, 0)
    note_change(connection, name)


def split(reference: str) -> tuple[str, int | None]:
    if not isinstance(reference, str) or not re.fullmatch(REFERENCE_PATTERN, reference):
        raise unknown(reference)
    name, _, number = reference.partition("@")
    return name, int(number) if number else None


def _whole_name(reference: str) -> str:
    name, number = split(reference)
    if number is not None:
        raise InputError(("name",), "must have no @version here: this applies to all of a name's versions")
    return name


def unknown(reference: str) -> UnknownCalibrationError:
    return UnknownCalibrationError(
        f"There is no calibration {excerpt(reference, 80)!r}. List the calibrations to see those there are."
    )


def _version(row: Any) -> Version:
    known = row.name, row.version, str(row.created_at), refuted(row.violated, row.violated_segments)
    return replace(Version.read(*known, row.definition, row.fitted), is_active=row.active == row.version)
