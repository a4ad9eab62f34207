"""What feedback has refuted. Nothing ever stops being so, even when its version is deleted."""

import json
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from demur.deciding.calibration.version import Refuted
from demur.store.tables import deleted, kept_refutations, of_version, versions
from demur.store.versions import note_change, refuted

_IS_REFUTED = versions.c.violated | (versions.c.violated_segments != "[]")


def refute(connection: Connection, name: str, number: int, more: Refuted) -> Refuted:
    """Add to what is refuted of the version that has this number here, or had it. Give what is news."""
    if not any(more):
        return Refuted()
    this = of_version(versions, name, number)
    row = connection.execute(select(versions.c.violated, versions.c.violated_segments).where(this)).first()
    if row is None:
        if identity := connection.scalar(select(deleted.c.digest).where(of_version(deleted, name, number))):
            keep(connection, name, number, identity, more)
        return Refuted()
    before = refuted(*row)
    if any(news := more.beyond(before)):
        connection.execute(update(versions).where(this).values(_columns(more.joined(before))))
        note_change(connection, name)
    return news


def keep(connection: Connection, name: str, number: int, identity: str, more: Refuted) -> None:
    """Remember a refutation of a version that is not in this store."""
    now = more.joined(take(connection, name, number, identity))
    if any(now):
        key = {"name": name, "version": number, "identity": identity}
        connection.execute(insert(kept_refutations).values(key | _columns(now)))


def keep_all_of(connection: Connection, name: str) -> None:
    """Remember the refutations of a name's versions, which are about to be deleted."""
    row = versions.c
    query = select(row.version, row.identity, row.violated, row.violated_segments)
    for number, identity, *flags in connection.execute(query.where(row.name == name, _IS_REFUTED)).all():
        keep(connection, name, number, identity, refuted(*flags))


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
