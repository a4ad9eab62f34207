"""Records which promises feedback has refuted: a version's as a whole, or those of some of its segments.

A refutation is never undone. When its version is deleted it is kept apart, and applies again if a backup
brings the version back. An `identity` is the digest by which a version is known in any store. Each function
works within its caller's transaction.
"""

import json
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from demur.deciding.calibration.version import Refuted
from demur.store.tables import deleted, kept_refutations, of_version, versions
from demur.store.versions import note_change, refuted

_IS_REFUTED = versions.c.violated | (versions.c.violated_segments != "[]")


def refute(connection: Connection, name: str, number: int, more: Refuted) -> Refuted:
    """Add `more` to what is refuted of a version, and return the part that is new.

    If the version has been deleted, the refutation is kept for it, and nothing counts as new.
    """
    if not any(more):
        return Refuted()
    this_version = of_version(versions, name, number)
    query = select(versions.c.violated, versions.c.violated_segments).where(this_version)
    row = connection.execute(query).first()
    if row is None:
        if identity := connection.scalar(select(deleted.c.digest).where(of_version(deleted, name, number))):
            keep(connection, name, number, identity, more)
        return Refuted()
    before = refuted(*row)
    news = more.beyond(before)
    if any(news):
        connection.execute(update(versions).where(this_version).values(_columns(more.joined(before))))
        note_change(connection, name)
    return news


def keep(connection: Connection, name: str, number: int, identity: str, more: Refuted) -> None:
    """Remember a refutation of a version that is not in this store."""
    joined = more.joined(take(connection, name, number, identity))
    if any(joined):
        key = {"name": name, "version": number, "identity": identity}
        connection.execute(insert(kept_refutations).values(key | _columns(joined)))


def keep_all_of(connection: Connection, name: str) -> None:
    """Remember the refutations of a name's versions, which are about to be deleted."""
    row = versions.c
    query = select(row.version, row.identity, row.violated, row.violated_segments)
    for number, identity, *flags in connection.execute(query.where(row.name == name, _IS_REFUTED)).all():
        keep(connection, name, number, identity, refuted(*flags))


def take(connection: Connection, name: str, number: int, identity: str) -> Refuted:
    """Remove what `keep` has remembered of a version, and return it."""
    kept = kept_refutations.c
    this_version = of_version(kept_refutations, name, number) & (kept.identity == identity)
    row = connection.execute(select(kept.violated, kept.violated_segments).where(this_version)).first()
    if row is None:
        return Refuted()
    connection.execute(delete(kept_refutations).where(this_version))
    return refuted(*row)


def _columns(refutation: Refuted) -> dict[str, Any]:
    """Return the two columns in which a refutation is stored."""
    return {"violated": refutation.whole, "violated_segments": json.dumps(sorted(refutation.segments))}
