"""Feedback, kept in the store so that every replica adds to one account."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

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


def counted_subjects(connection: Connection, name: str, number: int, digests: Sequence[str]) -> set[str]:
    """Find those of the subjects that the version's feedback has counted."""
    column, found = feedback_subjects.c.digest, set[str]()
    query = select(column).where(of_version(feedback_subjects, name, number))
    for start in range(0, len(digests), _DIGESTS_AT_ONCE):
        found.update(connection.scalars(query.where(column.in_(digests[start : start + _DIGESTS_AT_ONCE]))))
    return found


def with_batch(connection: Connection, name: str, number: int, batch: Batch) -> tuple[Watch, bool] | None:
    """Give the account with this batch counted, and whether the batch is new to it. Nothing is written.

    The account holds only the batch's segments. Gives None if the batch bets on a subject already counted.
    """
    if connection.scalar(select(versions.c.name).where(of_version(versions, name, number))) is None:
        raise unknown(f"{name}@{number}")
    watch = read_watch(connection, name, number, batch.round.by_segment)
    same_id = of_version(feedback_ids, name, number) & (feedback_ids.c.digest == batch.id)
    if (earlier := connection.execute(select(feedback_ids.c.content).where(same_id)).first()) is not None:
        if earlier.content not in (None, batch.content):
            raise MisfitError(
                f"{name}@{number} has counted other feedback under this id, so this was not counted. "
                "Give each batch its own id."
            )
        return watch, False
    if counted_subjects(connection, name, number, batch.subjects):
        return None
    return watch.after(batch.round), True


def add_batch(connection: Connection, name: str, number: int, batch: Batch) -> tuple[Watch, bool] | None:
    """Write what `with_batch` gives."""
    if (outcome := with_batch(connection, name, number, batch)) is None:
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
        audit_rows.note_violation(connection, name, () if news.whole else news.segments, records.now())


def add_digests(
    connection: Connection, name: str, number: int, batches: Mapping[str, str | None], subjects: Iterable[str]
) -> None:
    """Note batches, as the content under each id, and subjects as counted."""
    key = {"name": name, "version": number}
    id_rows = [key | {"digest": batch_id, "content": content} for batch_id, content in batches.items()]
    subject_rows = [key | {"digest": subject} for subject in subjects]
    for table, rows in ((feedback_ids, id_rows), (feedback_subjects, subject_rows)):
        if rows:
            connection.execute(insert(table), rows)


def read_digests(connection: Connection, name: str, number: int) -> tuple[dict[str, str | None], set[str]]:
    """Give all that `add_digests` has noted of a version."""
    batches = select(feedback_ids.c.digest, feedback_ids.c.content).where(
        of_version(feedback_ids, name, number)
    )
    subjects = select(feedback_subjects.c.digest).where(of_version(feedback_subjects, name, number))
    contents = {
        row.digest: row.content for row in connection.execute(batches.order_by(feedback_ids.c.digest))
    }
    return contents, set(connection.scalars(subjects))


def read_check(connection: Connection, name: str, number: int) -> LastCheck | None:
    stored = connection.scalar(select(checks.c.result).where(of_version(checks, name, number)))
    with suppress(ValidationError):
        return LastCheck.model_validate_json(stored or "")
    return None


def write_check(connection: Connection, name: str, number: int, check: LastCheck) -> None:
    connection.execute(delete(checks).where(of_version(checks, name, number)))
    connection.execute(insert(checks).values(name=name, version=number, result=check.model_dump_json()))
