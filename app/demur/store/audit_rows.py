"""Reads and writes audits and their records, within the transactions that `audits.py` opens.

An audit picks a random share of a calibration's traffic for people to label. A *record* is one picked row,
image or response, and is *waiting* until it has a label. Its *lot* is a random number under 1, so the order
of the lots is a random order. Its *form* says what its input was like, and is stored once for all the records
that share it.
"""

import hashlib
import json
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from demur.deciding.audit.records import MAX_BYTES, MAX_RECORDS, MICROSECONDS, WHOLE_GATE, Record
from demur.store.tables import audit_forms, audit_records, audits

_AT_ONCE = 2000  # rows in one statement
_RECORDS_IN_A_PAGE = 500
_ROWS_IN_AN_INSERT = 100  # few, so that the database has mostly parsed the statement before
_MOST_PASSED_OVER = 3  # waiting records in a row; a longer stretch was not skipped, but never reached
_FEW_TO_SORT = 10_000  # so few recent records are found sooner by their times than by their lots
_SECONDS_IN_A_DAY = 86_400
_ROW = audit_records.c
_RECORDS = select(_ROW.id, _ROW.at, _ROW.lot, _ROW.version, _ROW.digest, _ROW.body, _ROW.label)
_SIZES = select(_ROW.id, _ROW.size)
_lots = random.SystemRandom()

# The threads behind a server's requests run these again and again. They are built once, since building a
# statement holds the GIL for longer than running it does, and a robot's step may be waiting for the GIL.
_NAME = bindparam("audit_name", type_=audits.c.name.type)
_ALL_AUDITS = select(audits)
_ONE_AUDIT = _ALL_AUDITS.where(audits.c.name == _NAME)
_UPDATE_AUDIT = update(audits).where(audits.c.name == _NAME)
_ADD_TO_WAITING = _UPDATE_AUDIT.values(
    n_waiting=audits.c.n_waiting + bindparam("n_records"),
    waiting_bytes=audits.c.waiting_bytes + bindparam("n_bytes"),
)
_ADD_TO_LABELLED = _UPDATE_AUDIT.values(
    n_labelled=audits.c.n_labelled + bindparam("n_records"),
    labelled_bytes=audits.c.labelled_bytes + bindparam("n_bytes"),
)
_FORM = audit_forms.c
_MOMENT = bindparam("moment", type_=_FORM.used_at.type)
_NOTE_USE_OF_FORM = (
    update(audit_forms)
    .where(_FORM.name == _NAME, _FORM.digest == bindparam("form_digest"))
    .values(used_at=case((_FORM.used_at < _MOMENT, _MOMENT), else_=_FORM.used_at))
)
_ONE_RECORD_BEFORE = (
    select(_ROW.id)
    .where(_ROW.name == _NAME, _ROW.is_labelled == bindparam("labelled"), _ROW.at < _MOMENT)
    .limit(1)
)
_NAMES_WITH_NO_AUDIT = select(_FORM.name).where(_FORM.name.not_in(select(audits.c.name))).distinct()


class ReadLimit(NamedTuple):
    """Says how many records to read at most. Reading also stops once they add up to `n_bytes`."""

    n_records: int
    n_bytes: int


class Audit(NamedTuple):
    """Holds an audit's settings and counts, as a row of `audits`. Times are microseconds since 1970."""

    name: str
    share: float
    keep_days: float
    started_at: int
    last_label_at: int | None = None
    violated_at: int | None = None  # when feedback last refuted a version of the name
    violations: str = "{}"  # JSON: the same for each segment, and for `WHOLE_GATE`
    n_waiting: int = 0
    n_labelled: int = 0
    waiting_bytes: int = 0
    labelled_bytes: int = 0

    def oldest_kept(self, now: int) -> int:
        """Give the time before which a record has expired, or is of an earlier audit."""
        return max(now - int(self.keep_days * _SECONDS_IN_A_DAY * MICROSECONDS), self.started_at)

    def violation_times(self) -> dict[str, int]:
        """Return when each segment's promise was last refuted. `WHOLE_GATE` is for all of them."""
        times: dict[str, int] = json.loads(self.violations)
        return times


def note_violation(connection: Connection, name: str, segments: Collection[str], at: int) -> None:
    """Note when the segments' promises were refuted or, given no segments, that of the whole gate."""
    audit = read_audit(connection, name)
    if audit is None:
        return
    times = {WHOLE_GATE: at}  # the whole gate's refutation takes the place of its segments' earlier ones
    if segments:
        times = audit.violation_times() | dict.fromkeys(segments, at)
    change_audit(connection, name, violated_at=at, violations=json.dumps(times))


def read_audit(connection: Connection, name: str) -> Audit | None:
    """Return a name's audit, or None if it has none."""
    row = connection.execute(_ONE_AUDIT, {"audit_name": name}).first()
    return None if row is None else Audit(*row)


def read_audits(connection: Connection) -> list[Audit]:
    """Return every audit, sorted by name."""
    return sorted(Audit(*row) for row in connection.execute(_ALL_AUDITS))


def change_audit(connection: Connection, name: str, **values: Any) -> None:
    """Set some columns of a name's audit."""
    connection.execute(update(audits).where(audits.c.name == name).values(values))


def _add_to_counts(
    connection: Connection, name: str, is_labelled: bool, n_records: int, n_bytes: int
) -> None:
    """Add to an audit's counts of waiting or labelled records, which spare each reply from counting them."""
    statement = _ADD_TO_LABELLED if is_labelled else _ADD_TO_WAITING
    connection.execute(statement, {"audit_name": name, "n_records": n_records, "n_bytes": n_bytes})


def _in_state(name: str, is_labelled: bool) -> ColumnElement[bool]:
    """Return the condition that selects a name's labelled records, or its waiting ones."""
    return (_ROW.name == name) & (_ROW.is_labelled == is_labelled)


def _chunks(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Split values into runs that are each short enough for one statement."""
    return (values[start : start + _AT_ONCE] for start in range(0, len(values), _AT_ONCE))


def add_records(connection: Connection, name: str, records: Sequence[Record]) -> None:
    """Store records that are not there yet."""
    digests = _add_forms(connection, name, records)
    values: list[Any] = []
    counts = {False: 0, True: 0}  # by whether the records are labelled
    sizes = {False: 0, True: 0}
    for audit_id, at, lot, version, form, body, label in records:
        size = len(body) + len(label or b"")
        is_labelled = label is not None
        values += name, audit_id, at, lot, version, digests[form], size, is_labelled, label, body
        counts[is_labelled] += 1
        sizes[is_labelled] += size
    _insert(connection, values)
    for is_labelled in (False, True):
        if counts[is_labelled]:
            _add_to_counts(connection, name, is_labelled, counts[is_labelled], sizes[is_labelled])


def _insert(connection: Connection, values: Sequence[Any]) -> None:
    """Insert records, given as all their columns' values end to end.

    One statement takes many rows, since the thread must wait for the GIL again after each statement.
    """
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    columns = ", ".join(_ROW.keys())
    one_row = f"({', '.join([mark] * len(_ROW))})"
    step = _ROWS_IN_AN_INSERT * len(_ROW)
    for start in range(0, len(values), step):
        chunk = tuple(values[start : start + step])
        rows = ", ".join([one_row] * (len(chunk) // len(_ROW)))
        connection.exec_driver_sql(f"INSERT INTO {audit_records.name} ({columns}) VALUES {rows}", chunk)


def _add_forms(connection: Connection, name: str, records: Sequence[Record]) -> dict[bytes, str]:
    """Store the records' forms, each once, and give their digests."""
    digests = {form: hashlib.sha256(form).hexdigest()[:32] for form in {record.form for record in records}}
    newest = max(record.at for record in records)
    for form, digest in digests.items():
        use = {"audit_name": name, "form_digest": digest, "moment": newest}
        is_known = connection.execute(_NOTE_USE_OF_FORM, use).rowcount > 0
        if not is_known:
            connection.execute(
                insert(audit_forms).values(name=name, digest=digest, form=form, used_at=newest)
            )
    return digests


def _read_records(connection: Connection, name: str, query: Select[Any]) -> list[Record]:
    """Run a query that narrows `_RECORDS`, and return the records with their forms."""
    rows: Sequence[Any] = connection.execute(query).all()
    forms: dict[str, bytes] = {}
    for digests in _chunks(list({row.digest for row in rows})):
        condition = (audit_forms.c.name == name) & audit_forms.c.digest.in_(digests)
        forms.update(
            connection.execute(select(audit_forms.c.digest, audit_forms.c.form).where(condition)).all()
        )
    return [
        Record(audit_id, at, lot, version, forms[digest], body, label)
        for audit_id, at, lot, version, digest, body, label in rows
        if digest in forms  # else it has just been erased
    ]


def by_id(connection: Connection, name: str, ids: Collection[str]) -> dict[str, Record]:
    """Return the name's records that have these ids, each under its id."""
    records = {}
    for chunk in _chunks(list(ids)):
        query = _RECORDS.where(_ROW.name == name, _ROW.id.in_(chunk))
        for record in _read_records(connection, name, query):
            records[record.id] = record
    return records


def draw_waiting(connection: Connection, name: str, count: int, after: int) -> list[Record]:
    """Draw up to `count` waiting records at random, from those later than the time `after`.

    They are the ones whose lots follow a random number, going round from 1 to 0.
    """
    start = _lots.random()
    are_few = after > 0 and _are_few_waiting(connection, name, after)
    lot, at = _lot_and_time(search_by_time=are_few)
    waiting = _RECORDS.where(_in_state(name, False), at > after).order_by(lot)
    drawn = _read_records(connection, name, waiting.where(lot >= start).limit(count))
    if len(drawn) < count:
        drawn += _read_records(connection, name, waiting.where(lot < start).limit(count - len(drawn)))
    return drawn


def _lot_and_time(search_by_time: bool) -> tuple[ColumnElement[float], ColumnElement[int]]:
    """Return the columns `lot` and `at`, written so that a query searches by the index of one of them."""
    # A database uses no index for a sum, so adding 0 to one column makes it search by the other.
    if search_by_time:
        return _ROW.lot + 0, _ROW.at
    return _ROW.lot, _ROW.at + 0


def _are_few_waiting(connection: Connection, name: str, after: int) -> bool:
    """Say whether so few waiting records are later than `after` that sorting them all is quick."""
    recent = select(_ROW.id).where(_in_state(name, False), _ROW.at > after).limit(_FEW_TO_SORT)
    n_recent = connection.scalar(select(func.count()).select_from(recent.subquery())) or 0
    return n_recent < _FEW_TO_SORT


def lying_between(
    connection: Connection,
    name: str,
    order: str,
    gaps: Sequence[tuple[float, float]],
    period: tuple[int, int],
) -> list[Record]:
    """Return the waiting records of a period that a labeller seems to have passed over.

    `order` names a column, `lot` or `at`, and each gap is an open interval of its values. A gap's records
    count only if it holds very few.
    """
    in_gap = (_ROW[order] > bindparam("low")) & (_ROW[order] < bindparam("high"))
    query = select(_ROW.id).where(_in_state(name, False), in_gap, (_ROW.at + 0).between(*period))
    query = query.limit(_MOST_PASSED_OVER + 1)
    ids: list[str] = []
    for low, high in gaps:
        ids_in_gap = connection.scalars(query, {"low": low, "high": high}).all()
        if len(ids_in_gap) <= _MOST_PASSED_OVER:
            ids += ids_in_gap
    return list(by_id(connection, name, ids).values())


def page(connection: Connection, name: str, is_labelled: bool, after: tuple[int, str]) -> list[Record]:
    """Return the next few records in the order of their times and ids. `after` is the last such pair seen."""
    at, audit_id = after
    follows = (_ROW.at >= at) & ((_ROW.at > at) | (_ROW.id > audit_id))
    query = (
        _RECORDS.where(_in_state(name, is_labelled), follows)
        .order_by(_ROW.at, _ROW.id)
        .limit(_RECORDS_IN_A_PAGE)
    )
    return _read_records(connection, name, query)


def count_labelled(connection: Connection, name: str, after: int) -> int:
    """Count the labelled records that were picked later than the time `after`."""
    return connection.scalar(select(func.count()).where(_in_state(name, True), _ROW.at > after)) or 0


def newest_labelled(connection: Connection, name: str, after: int, limit: ReadLimit) -> list[Record]:
    """Return the newest labelled records of those later than the time `after`, the oldest of them first."""
    newest_first = _SIZES.where(_in_state(name, True), _ROW.at > after)
    newest_first = newest_first.order_by(_ROW.at.desc(), _ROW.id.desc())
    return _read_within(connection, name, newest_first, limit)


def sample_labelled(
    connection: Connection, name: str, after: int, before: Record, n_between: int, limit: ReadLimit
) -> list[Record]:
    """Return a random sample of the `n_between` labelled records that lie between a time and a record.

    They are the ones with the lowest lots, so asking again gives the same sample.
    """
    lot, at = _lot_and_time(search_by_time=n_between < _FEW_TO_SORT)
    is_between = (at > after) & (at <= before.at) & ((at < before.at) | (_ROW.id < before.id))
    by_lot = _SIZES.where(_in_state(name, True), is_between).order_by(lot)
    return _read_within(connection, name, by_lot, limit)


def _read_within(connection: Connection, name: str, sizes: Select[Any], limit: ReadLimit) -> list[Record]:
    """Read the first records that a query of `_SIZES` lists, up to a limit, and sort them by time."""
    ids = []
    n_bytes = 0
    for row in connection.execute(sizes.limit(limit.n_records)).all():
        ids.append(row.id)
        n_bytes += row.size
        if n_bytes >= limit.n_bytes:
            break
    records = by_id(connection, name, ids).values()
    return sorted(records, key=lambda record: (record.at, record.id))


def are_all_waiting(connection: Connection, name: str, ids: Collection[str]) -> bool:
    """Say whether every id is that of a record which has no label yet."""
    counting = select(func.count()).where(_ROW.name == name, _ROW.label.is_(None))
    counts = (connection.scalar(counting.where(_ROW.id.in_(chunk))) or 0 for chunk in _chunks(list(ids)))
    return sum(counts) == len(ids)


def add_labels(connection: Connection, name: str, labels: Mapping[Record, bytes], now: int) -> None:
    """Store the labels of waiting records, and move those records to the audit's labelled counts."""
    this_record = (_ROW.name == name) & (_ROW.id == bindparam("audit_id"))
    connection.execute(
        update(audit_records).where(this_record),
        [
            {
                "audit_id": record.id,
                "is_labelled": True,
                "label": label,
                "size": len(record.body) + len(label),
            }
            for record, label in labels.items()
        ],
    )
    body_bytes = sum(len(record.body) for record in labels)
    _add_to_counts(connection, name, False, -len(labels), -body_bytes)
    _add_to_counts(connection, name, True, len(labels), body_bytes + sum(map(len, labels.values())))
    change_audit(connection, name, last_label_at=now)


def has_any_before(connection: Connection, name: str, moment: int) -> bool:
    """Say whether the name has a record from before that time."""
    for is_labelled in (False, True):
        parameters = {"audit_name": name, "labelled": is_labelled, "moment": moment}
        if connection.scalar(_ONE_RECORD_BEFORE, parameters) is not None:
            return True
    return False


def erase_some_before(connection: Connection, name: str, moment: int) -> bool:
    """Erase a few of the records from before a time, and return whether they were the last.

    With the last go the forms that no later record uses.
    """
    n_erased = 0
    for is_labelled in (False, True):
        query = select(_ROW.id, _ROW.size).where(_in_state(name, is_labelled), _ROW.at < moment)
        n_erased += _erase(connection, name, is_labelled, connection.execute(query.limit(_AT_ONCE)).all())
    were_the_last = n_erased < _AT_ONCE
    if were_the_last:
        connection.execute(delete(audit_forms).where(_FORM.name == name, _FORM.used_at < moment))
    return were_the_last


def keep_within_limits(connection: Connection, name: str) -> None:
    """Erase the waiting records with the highest lots, and the oldest labelled ones, past their limits.

    Neither choice depends on what a record holds, so what is left is still a random sample.
    """
    audit = read_audit(connection, name)
    for is_labelled in (False, True):
        while n_over := _n_over_the_limits(audit, is_labelled):
            order = _ROW.at if is_labelled else _ROW.lot.desc()
            query = select(_ROW.id, _ROW.size).where(_in_state(name, is_labelled)).order_by(order)
            rows = connection.execute(query.limit(min(n_over, _AT_ONCE))).all()
            if not _erase(connection, name, is_labelled, rows):
                break
            audit = read_audit(connection, name)


def _n_over_the_limits(audit: Audit | None, is_labelled: bool) -> int:
    """Estimate how many records must go, taking each to be of the usual size."""
    if audit is None:
        return 0
    count, size = audit.n_waiting, audit.waiting_bytes
    if is_labelled:
        count, size = audit.n_labelled, audit.labelled_bytes
    n_that_fit = MAX_RECORDS
    if size > MAX_BYTES:
        n_that_fit = min(MAX_RECORDS, count * MAX_BYTES // size)
    return max(count - n_that_fit, 0)


def _erase(connection: Connection, name: str, is_labelled: bool, rows: Sequence[Any]) -> int:
    """Delete the records whose ids and sizes are in `rows`, lower the counts, and return how many went."""
    if rows:
        connection.execute(
            delete(audit_records).where(_ROW.name == name, _ROW.id.in_([row.id for row in rows]))
        )
        _add_to_counts(connection, name, is_labelled, -len(rows), -sum(row.size for row in rows))
    return len(rows)


def names_left_behind(connection: Connection) -> list[str]:
    """List the names that have records and no audit, as when a process ended in the middle of erasing."""
    return list(connection.scalars(_NAMES_WITH_NO_AUDIT))
