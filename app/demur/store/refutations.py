"""What feedback has refuted. Nothing ever stops being so, even when its version is deleted."""

import json
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from demur.deciding.calibration.version import Refuted
from demur.errors import InvalidRequestError
from demur.store.fingerprints import fingerprint, promise_of
from demur.store.tables import deleted, kept_refutations, of_version, versions
from demur.store.versions import arrays, note_change, refuted

_IS_REFUTED = versions.c.violated | (versions.c.violated_segments != "[]")


def refute(connection: Connection, name: str, number: int, more: Refuted) -> None:
    """Add to what is refuted of the version that has this number here, or had it."""
    if not any(more):
        return
    this = of_version(versions, name, number)
    row = connection.execute(select(versions.c.violated, versions.c.violated_segments).where(this)).first()
    if row is None:
        if identity := connection.scalar(select(deleted.c.digest).where(of_version(deleted, name, number))):
            keep(connection, name, number, identity, more)
    elif (now := more.joined(refuted(*row))) != refuted(*row):
        connection.execute(update(versions).where(this).values(_columns(now)))
        note_change(connection, name)


def keep(
    connection: Connection, name: str, number: int, identity: str, more: Refuted, made_of: str | None = None
) -> None:
    """Remember a refutation of a version that is not in this store. `made_of` is its fingerprint."""
    this = of_version(kept_refutations, name, number) & (kept_refutations.c.identity == identity)
    made_of = made_of or connection.scalar(select(kept_refutations.c.fingerprint).where(this))
    now = more.joined(take(connection, name, number, identity))
    if any(now):
        key = {"name": name, "version": number, "identity": identity, "fingerprint": made_of}
        connection.execute(insert(kept_refutations).values(key | _columns(now)))


def keep_all_of(connection: Connection, name: str) -> None:
    """Remember the refutations of a name's versions, which are about to be deleted."""
    row = versions.c
    query = select(row.version, row.identity, row.violated, row.violated_segments)
    for number, identity, *flags in connection.execute(query.where(row.name == name, _IS_REFUTED)).all():
        made_of = fingerprint(_promise(connection, name, number), arrays(connection, name, number))
        keep(connection, name, number, identity, refuted(*flags), made_of)


def refuse_a_repeat(connection: Connection, name: str, definition: str, packed: bytes) -> None:
    """Refuse a new version with the gate and the rows of a refuted one. It would lift the suspension."""
    kept = kept_refutations.c
    gone = connection.execute(select(kept.version, kept.fingerprint).where(kept.name == name)).all()
    here = connection.scalars(select(versions.c.version).where(versions.c.name == name, _IS_REFUTED)).all()
    if not (gone or here):
        return
    promise = promise_of(definition)
    new = fingerprint(promise, packed)
    repeated = [number for number, made_of in gone if made_of == new]
    for number in here:
        has_that_gate = _promise(connection, name, number) == promise
        if has_that_gate and fingerprint(promise, arrays(connection, name, number)) == new:
            repeated.append(number)
    if repeated:
        raise InvalidRequestError(
            f"These rows give the same gate as {name}@{max(repeated)}, which feedback has refuted. "
            "Calibrate on fresh rows."
        )


def _promise(connection: Connection, name: str, number: int) -> str | None:
    text = connection.scalar(select(versions.c.definition).where(of_version(versions, name, number)))
    return promise_of(str(text))


def take(connection: Connection, name: str, number: int, identity: str) -> Refuted:
    """Remove what `keep` has remembered of a version, and give it."""
    kept = kept_refutations.c
    this = of_version(kept_refutations, name, number) & (kept.identity == identity)
    row = connection.execute(select(kept.violated, kept.violated_segments).where(this)).first()
    if row is None:
        return Refuted()
    connection.execute(delete(kept_refutations).where(this))
    return refuted(*row)


def _columns(now: Refuted) -> dict[str, Any]:
    return {"violated": now.whole, "violated_segments": json.dumps(sorted(now.segments))}
