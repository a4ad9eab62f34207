"""Counts batches of feedback in the store, so that every replica adds to one account.

A batch is one call's labels. Digests of its id and of its subjects are noted, so that neither counts twice.
A *subject* is what related items come from, such as a patient. A version's *watch* is the account of all its
feedback. The last check for shift is kept here too. Each function works within its caller's transaction.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection, delete, insert, select

from demur.deciding.audit import records
from demur.deciding.calibration.shift import LastCheck
from demur.deciding.calibration.version import Refuted
from demur.deciding.calibration.watch import Batch, Watch
from demur.errors import MisfitError
from demur.store import audit_rows
from demur.store.accounts import read_watch, write_watch
from demur.store.refutations import refute
from demur.store.tables import checks, feedback_ids, feedback_subjects, of_version, versions
from demur.store.versions import unknown

_DIGESTS_AT_ONCE = 5000


class BatchOutcome(NamedTuple):
    """A version's watch once a batch is counted."""

    watch: Watch  # of the segments, it holds only the batch's
    is_new: bool  # False if the batch had been counted before, so that the watch is unchanged


def counted_subjects(connection: Connection, name: str, number: int, digests: Sequence[str]) -> set[str]:
    """Return the subjects' digests, among those given, that the version's feedback has counted."""
    column = feedback_subjects.c.digest
    query = select(column).where(of_version(feedback_subjects, name, number))
    counted: set[str] = set()
    for start in range(0, len(digests), _DIGESTS_AT_ONCE):
        chunk = digests[start : start + _DIGESTS_AT_ONCE]
        counted.update(connection.scalars(query.where(column.in_(chunk))))
    return counted


def with_batch(connection: Connection, name: str, number: int, batch: Batch) -> BatchOutcome | None:
    """Work out what counting a batch would give, and write nothing.

    Returns None if a subject of the batch has been counted already, so that the batch must be made again.
    """
    if connection.scalar(select(versions.c.name).where(of_version(versions, name, number))) is None:
        raise unknown(f"{name}@{number}")
    watch = read_watch(connection, name, number, batch.round.by_segment)
    same_id = of_version(feedback_ids, name, number) & (feedback_ids.c.digest == batch.id)
    earlier = connection.execute(select(feedback_ids.c.content).where(same_id)).first()
    if earlier is not None:
        if earlier.content not in (None, batch.content):
            raise MisfitError(
                f"{name}@{number} has counted other feedback under this id, so this was not counted. "
                "Give each batch its own id."
            )
        return BatchOutcome(watch, is_new=False)
    if counted_subjects(connection, name, number, batch.subjects):
        return None
    return BatchOutcome(watch.after(batch.round), is_new=True)


def add_batch(connection: Connection, name: str, number: int, batch: Batch) -> BatchOutcome | None:
    """Count a batch, and write the watch and whatever it refutes. Returns what `with_batch` does."""
    outcome = with_batch(connection, name, number, batch)
    if outcome is None:
        return None
    watch, is_new = outcome
    if is_new:
        add_digests(connection, name, number, {batch.id: batch.content}, batch.subjects)
        write_watch(connection, name, number, watch)
    note_refutation(connection, name, number, watch.refuted)
    return outcome


def note_refutation(connection: Connection, name: str, number: int, refuted: Refuted) -> None:
    """Write what labels have refuted. If that is news, an audit's next calibration begins from now."""
    news = refute(connection, name, number, refuted)
    if any(news):
        segments = () if news.whole else news.segments
        audit_rows.note_violation(connection, name, segments, records.now())


def add_digests(
    connection: Connection, name: str, number: int, batches: Mapping[str, str | None], subjects: Iterable[str]
) -> None:
    """Note batches and subjects as counted. `batches` maps the digest of each id to that of its content."""
    key = {"name": name, "version": number}
    id_rows = [key | {"digest": batch_id, "content": content} for batch_id, content in batches.items()]
    subject_rows = [key | {"digest": subject} for subject in subjects]
    for table, rows in ((feedback_ids, id_rows), (feedback_subjects, subject_rows)):
        if rows:
            connection.execute(insert(table), rows)


def read_digests(connection: Connection, name: str, number: int) -> tuple[dict[str, str | None], set[str]]:
    """Return what `add_digests` has noted of a version: the content under each id, and the subjects."""
    ids = feedback_ids.c
    batches = select(ids.digest, ids.content).where(of_version(feedback_ids, name, number))
    subjects = select(feedback_subjects.c.digest).where(of_version(feedback_subjects, name, number))
    contents = {row.digest: row.content for row in connection.execute(batches.order_by(ids.digest))}
    return contents, set(connection.scalars(subjects))


def read_check(connection: Connection, name: str, number: int) -> LastCheck | None:
    """Return a version's last check for shift, or None if it has none that can be read."""
    stored = connection.scalar(select(checks.c.result).where(of_version(checks, name, number)))
    try:
        return LastCheck.model_validate_json(stored or "")
    except ValidationError:
        return None


def write_check(connection: Connection, name: str, number: int, check: LastCheck) -> None:
    """Replace a version's last check for shift."""
    connection.execute(delete(checks).where(of_version(checks, name, number)))
    connection.execute(insert(checks).values(name=name, version=number, result=check.model_dump_json()))
