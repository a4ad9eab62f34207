"""Named, numbered calibrations. A version never changes, and its number is never used again."""

import hashlib
import re
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Select, delete, func, insert, select, update

from demur.deciding.calibration.version import Refuted, Version, digest_of
from demur.errors import UnknownCalibrationError, excerpt
from demur.reading.wire.fields import REFERENCE_PATTERN
from demur.store.adaptive_states import read_positions
from demur.store.tables import (
    adaptive_states,
    checks,
    deleted,
    feedback_ids,
    feedback_subjects,
    names,
    of_version,
    revisions,
    segment_accounts,
    versions,
    watches,
)
from demur_core.errors import InputError

_SEGMENTS = TypeAdapter(frozenset[str])
_REVISION = select(revisions.c.revision)
_HEADS = select(
    *versions.c["name", "version", "created_at", "violated", "violated_segments"], names.c.active
).join(names, names.c.name == versions.c.name)
_RECORDS = _HEADS.add_columns(versions.c.definition, versions.c.fitted.is_not(None).label("has_fitted"))
_OTHERS = versions.alias()
_NEWEST = select(func.max(_OTHERS.c.version)).where(_OTHERS.c.name == names.c.name).correlate(names)
_IS_CURRENT = versions.c.version == func.coalesce(names.c.active, _NEWEST.scalar_subquery())


class Head(NamedTuple):
    """Which version a reference means, and all about it that can change."""

    name: str
    number: int
    refuted: Refuted
    active: int | None

    def applied_to(self, version: Version) -> Version:
        return replace(version, refuted=self.refuted, is_active=self.active == self.number)


def revision(connection: Connection) -> int:
    return int(connection.execute(_REVISION).scalar_one())


def changed_since(connection: Connection, known: int) -> list[str]:
    return list(connection.scalars(select(names.c.name).where(names.c.changed_at > known)))


def note_revision(connection: Connection) -> None:
    """Have replicas look for what has changed."""
    connection.execute(update(revisions).values(revision=revisions.c.revision + 1))


def note_change(connection: Connection, name: str, last_version: int = 0) -> None:
    """So that replicas reload the name. It also raises the name's counter to `last_version`."""
    note_revision(connection)
    last = _last_version(connection, name)
    row = update(names).where(names.c.name == name) if last else insert(names).values(name=name)
    connection.execute(row.values(last_version=max(last, last_version), changed_at=revision(connection)))


def _last_version(connection: Connection, name: str) -> int:
    return connection.scalar(select(names.c.last_version).where(names.c.name == name)) or 0


def add(
    connection: Connection,
    new: Version,
    definition: str,
    arrays: bytes,
    fitted: bytes | None,
    is_active: bool,
) -> Version:
    """Store a version that `Version.new` has read back, under the next number."""
    name = new.name
    number = _last_version(connection, name) + 1
    created_at = datetime.now(UTC).replace(microsecond=0).isoformat()
    note_change(connection, name, number)
    row = {"created_at": created_at, "definition": definition, "arrays": arrays, "fitted": fitted}
    connection.execute(
        insert(versions).values(name=name, version=number, identity=identity(created_at, definition), **row)
    )
    if is_active:
        set_active(connection, name, number, time.time())
    return replace(new, number=number, created_at=created_at, is_active=is_active)


def activate(connection: Connection, name: str, number: int) -> Head:
    chosen = head(connection, f"{whole_name(name)}@{number}")
    note_change(connection, name)
    set_active(connection, name, number, time.time())
    return chosen._replace(active=number)


def set_active(connection: Connection, name: str, number: int | None, at: float) -> None:
    connection.execute(update(names).where(names.c.name == name).values(active=number, activated_at=at))


def identity(created_at: str, definition: str) -> str:
    return hashlib.sha256(f"{created_at} {definition}".encode()).hexdigest()


def head(connection: Connection, reference: str) -> Head:
    return _head(_row(connection, _HEADS, reference))


def get(connection: Connection, reference: str, parsed: Mapping[str, Version]) -> Version:
    """Read a version. One that is among `parsed`, by its reference, is not parsed again."""
    return _version(connection, _row(connection, _RECORDS, reference), parsed)


def _row(connection: Connection, query: Select[Any], reference: str) -> Any:
    """`name@3` is the third version, and `name` the active one or, if none is, the newest."""
    name, number = split(reference)
    chosen = _IS_CURRENT if number is None else versions.c.version == number
    row = connection.execute(query.where(versions.c.name == name, chosen)).first()
    if row is None:
        raise unknown(reference)
    return row


def arrays(connection: Connection, name: str, number: int) -> bytes:
    packed: bytes | None = connection.scalar(
        select(versions.c.arrays).where(of_version(versions, name, number))
    )
    if packed is None:
        raise unknown(f"{name}@{number}")
    return packed


def digest(connection: Connection, name: str, number: int) -> str | None:
    """Digest a version's definition. Gives None if there is no such version."""
    text = connection.scalar(select(versions.c.definition).where(of_version(versions, name, number)))
    return None if text is None else digest_of(text)


def current(
    connection: Connection, parsed: Mapping[str, Version], among: Collection[str] | None = None
) -> list[Version]:
    """Of each name the active version or, if none is, the newest."""
    query = _RECORDS.where(_IS_CURRENT)
    rows = connection.execute(query if among is None else query.where(names.c.name.in_(among))).all()
    found = [_version(connection, row, parsed) for row in rows]
    return sorted(found, key=lambda each: each.name)  # databases differ in their order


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


def history(connection: Connection, name: str, parsed: Mapping[str, Version]) -> Iterator[Version]:
    """Give each version, oldest first. Those that are not among `parsed` come as outlines, with no arrays."""
    query = _RECORDS.where(versions.c.name == whole_name(name)).order_by(versions.c.version)
    if not (rows := connection.execute(query).all()):
        raise unknown(name)
    for row in rows:
        version = _already_parsed(row, parsed)
        if version is None:
            outline = Version.outline(name, row.version, str(row.created_at), Refuted(), row.definition)
            version = replace(outline, digest=digest_of(row.definition))
        yield _head(row).applied_to(version)


def remove(connection: Connection, name: str) -> None:
    query = select(versions.c.version, versions.c.identity).where(versions.c.name == whole_name(name))
    if not (
        gone := [
            {"name": name, "version": number, "digest": each} for number, each in connection.execute(query)
        ]
    ):
        raise unknown(name)
    connection.execute(insert(deleted), gone)
    for table in (
        versions,
        watches,
        segment_accounts,
        checks,
        feedback_ids,
        feedback_subjects,
        adaptive_states,
    ):
        connection.execute(delete(table).where(table.c.name == name))
    set_active(connection, name, None, 0)
    note_change(connection, name)


def split(reference: str) -> tuple[str, int | None]:
    if not isinstance(reference, str) or not re.fullmatch(REFERENCE_PATTERN, reference):
        raise unknown(reference)
    name, _, number = reference.partition("@")
    return name, int(number) if number else None


def whole_name(reference: str) -> str:
    name, number = split(reference)
    if number is not None:
        raise InputError(("name",), "must have no @version here: this applies to all of a name's versions")
    return name


def unknown(reference: str) -> UnknownCalibrationError:
    return UnknownCalibrationError(
        f"There is no calibration {excerpt(reference, 80)!r}. List the calibrations to see those there are."
    )


def _head(row: Any) -> Head:
    return Head(row.name, row.version, refuted(row.violated, row.violated_segments), row.active)


def _version(connection: Connection, row: Any, parsed: Mapping[str, Version]) -> Version:
    version = _already_parsed(row, parsed)
    if version is None:
        query = select(versions.c.fitted).where(of_version(versions, row.name, row.version))
        fitted = connection.scalar(query) if row.has_fitted else None
        version = Version.read(row.name, row.version, str(row.created_at), Refuted(), row.definition, fitted)
    if version.is_adaptive:
        version = replace(version, positions=read_positions(connection, row.name, row.version))
    return _head(row).applied_to(version)


def _already_parsed(row: Any, parsed: Mapping[str, Version]) -> Version | None:
    """Find the row's version. After a store has been replaced, the same number may be another's."""
    version = parsed.get(f"{row.name}@{row.version}")
    if version is None or version.created_at != str(row.created_at):
        return None
    return version if version.digest == digest_of(row.definition) else None
