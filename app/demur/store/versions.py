"""Reads and writes versions: the numbered calibrations under each name.

A version's definition never changes, and its number is never used again. A reference is `name@3`, or a bare
`name`. A name's current version is the active one or, if none is active, the newest.

Every change raises the store's revision, a counter that replicas poll to learn what to reload. Each function
works within its caller's transaction. Those that take `parsed`, a map from references to versions in memory,
use it to avoid parsing a version again.
"""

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
_HEADS_AND_DEFINITIONS = _HEADS.add_columns(
    versions.c.definition, versions.c.fitted.is_not(None).label("has_fitted")
)
_OTHERS = versions.alias()
_NEWEST = select(func.max(_OTHERS.c.version)).where(_OTHERS.c.name == names.c.name).correlate(names)
_IS_CURRENT = versions.c.version == func.coalesce(names.c.active, _NEWEST.scalar_subquery())


class Head(NamedTuple):
    """Holds which version a reference means, and the facts about that version that can change."""

    name: str
    number: int
    refuted: Refuted
    active: int | None  # the number of the name's active version

    def applied_to(self, version: Version) -> Version:
        """Return the version with these facts in place of its own."""
        return replace(version, refuted=self.refuted, is_active=self.active == self.number)


def revision(connection: Connection) -> int:
    """Return the store's revision."""
    return int(connection.execute(_REVISION).scalar_one())


def changed_since(connection: Connection, known: int) -> list[str]:
    """List the names that have changed since the revision `known`."""
    return list(connection.scalars(select(names.c.name).where(names.c.changed_at > known)))


def raise_revision(connection: Connection) -> None:
    """Raise the store's revision, so that replicas look for what has changed."""
    connection.execute(update(revisions).values(revision=revisions.c.revision + 1))


def note_change(connection: Connection, name: str, last_version: int = 0) -> None:
    """Mark a name as changed, so that replicas reload it, and raise its counter to `last_version`."""
    raise_revision(connection)
    last = _last_version(connection, name)
    values = {"last_version": max(last, last_version), "changed_at": revision(connection)}
    if last:
        connection.execute(update(names).where(names.c.name == name).values(values))
    else:
        connection.execute(insert(names).values(name=name, **values))


def _last_version(connection: Connection, name: str) -> int:
    """Return the highest number that a name has ever given a version, or 0."""
    return connection.scalar(select(names.c.last_version).where(names.c.name == name)) or 0


def add(
    connection: Connection,
    new: Version,
    definition: str,
    arrays: bytes,
    fitted: bytes | None,
    is_active: bool,
) -> Version:
    """Store `new`, which comes from `Version.new`, under its name's next number, and return it numbered."""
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
    """Make a version the active one of its name, and return its head."""
    chosen = head(connection, f"{require_bare_name(name)}@{number}")
    note_change(connection, name)
    set_active(connection, name, number, time.time())
    return chosen._replace(active=number)


def set_active(connection: Connection, name: str, number: int | None, at: float) -> None:
    """Write which version of a name is active, if any, and since when, in seconds since 1970."""
    connection.execute(update(names).where(names.c.name == name).values(active=number, activated_at=at))


def identity(created_at: str, definition: str) -> str:
    """Return the digest by which a version is known in any store that it is copied to."""
    return hashlib.sha256(f"{created_at} {definition}".encode()).hexdigest()


def head(connection: Connection, reference: str) -> Head:
    """Read the head of the version that a reference means."""
    return _head(_row(connection, _HEADS, reference))


def get(connection: Connection, reference: str, parsed: Mapping[str, Version]) -> Version:
    """Read the version that a reference means."""
    return _version(connection, _row(connection, _HEADS_AND_DEFINITIONS, reference), parsed)


def _row(connection: Connection, query: Select[Any], reference: str) -> Any:
    """Run a query for the version that a reference means. A bare name means its current version."""
    name, number = split(reference)
    chosen = _IS_CURRENT if number is None else versions.c.version == number
    row = connection.execute(query.where(versions.c.name == name, chosen)).first()
    if row is None:
        raise unknown(reference)
    return row


def arrays(connection: Connection, name: str, number: int) -> bytes:
    """Read the scores and outcomes of a version's calibration items, as an npz file."""
    packed: bytes | None = connection.scalar(
        select(versions.c.arrays).where(of_version(versions, name, number))
    )
    if packed is None:
        raise unknown(f"{name}@{number}")
    return packed


def digest(connection: Connection, name: str, number: int) -> str | None:
    """Return the digest of a version's definition, or None if there is no such version."""
    text = connection.scalar(select(versions.c.definition).where(of_version(versions, name, number)))
    return None if text is None else digest_of(text)


def current(
    connection: Connection, parsed: Mapping[str, Version], among: Collection[str] | None = None
) -> list[Version]:
    """Read the current version of every name, or of the names in `among`, sorted by name."""
    query = _HEADS_AND_DEFINITIONS.where(_IS_CURRENT)
    if among is not None:
        query = query.where(names.c.name.in_(among))
    loaded = [_version(connection, row, parsed) for row in connection.execute(query).all()]
    return sorted(loaded, key=lambda version: version.name)  # databases differ in their order


def refuted_by_reference(connection: Connection, among: Collection[str]) -> Iterator[tuple[str, Refuted]]:
    """Yield the reference of every version of the names in `among`, with what is refuted of it."""
    query = select(versions.c.name, versions.c.version, versions.c.violated, versions.c.violated_segments)
    for name, number, *flags in connection.execute(query.where(versions.c.name.in_(among))):
        yield f"{name}@{number}", refuted(*flags)


def refuted(violated: bool, segments: str) -> Refuted:
    """Read a refutation from its two columns. If the segments are damaged, the whole promise is refuted."""
    try:
        return Refuted(violated, _SEGMENTS.validate_json(segments))
    except ValidationError:  # any of them might have been
        return Refuted(whole=True)


def history(connection: Connection, name: str, parsed: Mapping[str, Version]) -> Iterator[Version]:
    """Give each version, oldest first. Those that are not among `parsed` come as outlines, with no arrays."""
    query = _HEADS_AND_DEFINITIONS.where(versions.c.name == require_bare_name(name)).order_by(
        versions.c.version
    )
    rows = connection.execute(query).all()
    if not rows:
        raise unknown(name)
    for row in rows:
        version = _already_parsed(row, parsed)
        if version is None:
            outline = Version.outline(name, row.version, str(row.created_at), Refuted(), row.definition)
            version = replace(outline, digest=digest_of(row.definition))
        yield _head(row).applied_to(version)


def remove(connection: Connection, name: str) -> None:
    """Delete all of a name's versions with their feedback, and note the identity that each had."""
    query = select(versions.c.version, versions.c.identity).where(versions.c.name == require_bare_name(name))
    gone = [
        {"name": name, "version": row.version, "digest": row.identity} for row in connection.execute(query)
    ]
    if not gone:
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
    """Return a reference's name, and its number or None."""
    if not isinstance(reference, str) or not re.fullmatch(REFERENCE_PATTERN, reference):
        raise unknown(reference)
    name, _, number = reference.partition("@")
    return name, int(number) if number else None


def require_bare_name(reference: str) -> str:
    """Return a reference that is a bare name, and refuse one that has a version."""
    name, number = split(reference)
    if number is not None:
        raise InputError(("name",), "must have no @version here: this applies to all of a name's versions")
    return name


def unknown(reference: str) -> UnknownCalibrationError:
    """Return the error for a reference that means no calibration."""
    return UnknownCalibrationError(
        f"There is no calibration {excerpt(reference, 80)!r}. List the calibrations to see those there are."
    )


def _head(row: Any) -> Head:
    return Head(row.name, row.version, refuted(row.violated, row.violated_segments), row.active)


def _version(connection: Connection, row: Any, parsed: Mapping[str, Version]) -> Version:
    """Make a version from a row of `_HEADS_AND_DEFINITIONS`, reading its parameters only if needed."""
    version = _already_parsed(row, parsed)
    if version is None:
        query = select(versions.c.fitted).where(of_version(versions, row.name, row.version))
        fitted = connection.scalar(query) if row.has_fitted else None
        version = Version.read(row.name, row.version, str(row.created_at), Refuted(), row.definition, fitted)
    if version.is_adaptive:
        version = replace(version, positions=read_positions(connection, row.name, row.version))
    return _head(row).applied_to(version)


def _already_parsed(row: Any, parsed: Mapping[str, Version]) -> Version | None:
    """Return the row's version from `parsed`, or None. In a replaced store its number may be another's."""
    version = parsed.get(f"{row.name}@{row.version}")
    if version is None or version.created_at != str(row.created_at):
        return None
    return version if version.digest == digest_of(row.definition) else None
