"""Stores the labels of a file in an audit, for `demur audit label`, and says what came of that.

The file's rows name the audit's items by id. Either all its labels are stored or none is. Items that were
skipped are pointed out, since leaving out the hard ones biases a gate.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from demur.cli.files import adaptive
from demur.cli.files.audit.rows import LabelFile, LabelRow
from demur.cli.files.audit.truths import TruthReader
from demur.cli.files.places import Places
from demur.deciding.audit.messages import MAX_LABELS
from demur.deciding.audit.records import Label, Record
from demur.engine.in_process import Engine
from demur.errors import DemurError, FileError, excerpt
from demur.scoring.kept import Layout


def audit_holding(engine: Engine, file: LabelFile) -> str:
    """Find the audit that a file's ids are from."""
    audits = engine.resources.audits
    names = [audit.name for audit in audits.all()]
    ids = {row.id for row in file.rows}
    for name in names:
        if len(names) == 1 or audits.records(name, ids):
            return name
    raise FileError(f"No audit in this store has the ids of {file.path.name}. They may have expired.")


def store_labels(engine: Engine, name: str, file: LabelFile) -> list[str]:
    """Store all of a file's labels, or none. Return the lines that say so."""
    rows_of: dict[str, list[LabelRow]] = defaultdict(list)
    for row in file.rows:
        rows_of[row.id].append(row)
    filled = {audit_id: rows for audit_id, rows in rows_of.items() if not all(row.is_blank for row in rows)}
    if len(filled) > MAX_LABELS:
        raise FileError(f"{file.path.name} has over {MAX_LABELS} labels. Split it.")

    engine.resources.audits.read(name)  # this refuses a name that has no audit
    records = engine.resources.audits.records(name, filled)
    for audit_id, rows in filled.items():
        if audit_id not in records:
            problem = f"the id {excerpt(audit_id)!r} is not in the audit of {name}; it may have expired"
            raise file.fault(rows[0].line, problem)
    labels = _labels(file, filled, records)
    if not labels:
        raise FileError(f"{file.path.name} has no labels: all {len(rows_of)} of its items were left blank.")
    reply = _send(engine, name, file, labels)

    labelled = {row.id for row, _ in labels}
    n_known = sum(records[audit_id].label is not None for audit_id in labelled)
    stored = f"Stored {len(labelled) - n_known} labels."
    if n_known:
        stored += f" {n_known} were there already."
    lines = [*file.notes, *reply["warnings"], stored]
    skipped = _skipped(engine, name, rows_of, labelled)
    n_blank = len(rows_of) - len(labelled)
    if skipped:
        lines.append(
            f"{len(skipped)} of the {len(rows_of)} items were skipped, the first at "
            f"{file.place(skipped[0].line)}. Label them before you calibrate: hard items are more often "
            "wrong, and a gate without them promises more than it keeps."
        )
    elif n_blank:
        lines.append(
            f"{n_blank} of the {len(rows_of)} items were left blank. Stopping early does no harm, but "
            "skipping does: hard items are more often wrong, and a gate without them is biased."
        )
    counts = f"{reply['n_labelled']} labelled and {reply['n_waiting']} waiting"
    lines.append(f"{name} is {reply['state']}, with {counts}.")
    if reply["state"] == "holding":
        lines.append(
            f"That means that its promise is not refuted. /ui/{name} shows whether the labels confirm it."
        )
    active = engine.resources.calibrations.cache.peek(name)
    if active is not None and active.is_adaptive and not active.fault:
        lines += adaptive.in_full(engine.status(name), active.usable_definition().guarantee.name)
    return lines


def _skipped(
    engine: Engine, name: str, rows_of: Mapping[str, Sequence[LabelRow]], labelled: set[str]
) -> list[LabelRow]:
    """Give the first row of each item that still waits, though a later one in the file is labelled."""
    last_line = max(rows_of[audit_id][0].line for audit_id in labelled)
    earlier = [rows[0] for rows in rows_of.values() if rows[0].line < last_line]
    blank = [row for row in earlier if row.id not in labelled]
    records = engine.resources.audits.records(name, {row.id for row in blank})
    return [row for row in blank if row.id in records and records[row.id].label is None]


def _labels(
    file: LabelFile, rows_of: Mapping[str, Sequence[LabelRow]], records: Mapping[str, Record]
) -> list[tuple[LabelRow, Label]]:
    """Make each item's label, paired with its row.

    They are sorted by id, which is the order of the items' times, so that sorting the file changes nothing.
    """
    ids_by_form = defaultdict(list)  # a form is what a request was like, such as which classes it had
    for audit_id in rows_of:
        ids_by_form[records[audit_id].form].append(audit_id)
    labels = []
    for form, ids in ids_by_form.items():
        reader = TruthReader(file, Layout.read(form), [row for each in ids for row in rows_of[each]])
        for audit_id in ids:
            labels += _agreeing(reader.labels_of(records[audit_id], rows_of[audit_id]), file)
    return sorted(labels, key=lambda row_and_label: row_and_label[0].id)


def _agreeing(of_one_item: list[tuple[LabelRow, Label]], file: LabelFile) -> list[tuple[LabelRow, Label]]:
    """Keep the first of an item's labels, unless a later one differs."""
    for row, label in of_one_item[1:]:
        first_row, first_label = of_one_item[0]
        if label != first_label:
            raise file.fault(row.line, f"{file.row_word} {first_row.line} gives the same id another label")
    return of_one_item[:1]


def _send(
    engine: Engine, name: str, file: LabelFile, labels: Sequence[tuple[LabelRow, Label]]
) -> dict[str, Any]:
    """Hand the labels to the engine, and name the file's line in any refusal."""
    items = [{"id": row.id, label.field: label.value} for row, label in labels]

    def place(_: str, number: int, within: Sequence[str]) -> str:
        return ", ".join([file.place(labels[number][0].line), *within[:1]])

    try:
        with Places(file.path.name, ["items"], place).in_errors():
            return engine.label(name, {"items": items})
    except DemurError as error:
        for row, _ in labels:
            if error.message.startswith(row.id):
                raise FileError(f"{file.place(row.line)}: {error.message}") from None
        raise
