"""Saves a form that was submitted on the review page. Each sound entry is stored, whatever the others are.

The `label` operation takes a batch whole or not at all. So whenever it refuses one, the item at fault is set
aside and the rest are sent again.
"""

from dataclasses import dataclass, field

from demur.deciding.audit.records import Label, Record
from demur.engine.operations.auditing import label
from demur.engine.operations.base import Resources, refusing
from demur.errors import InvalidRequestError, LimitError, MisfitError
from demur.server.ui.review.questions import Entries, EntryError, Question, Questions

MOST_ITEMS = 100  # in one form


@dataclass
class Outcome:
    """Says what became of a form's items."""

    saved: int = 0  # now, or by the same form before
    left_out: int = 0
    expired: int = 0
    taken: int = 0  # someone else had given them another label
    faults: dict[Question, str] = field(default_factory=dict)  # to be shown again


def save(resources: Resources, name: str, entries: Entries) -> Outcome:
    """Store a form's labels as one batch. Doing so again changes nothing."""
    ids = list(dict.fromkeys(entries.get("item", ())))
    if len(ids) > MOST_ITEMS:
        raise LimitError(f"A form takes at most {MOST_ITEMS} items. Use demur audit label for more.")
    resources.audits.read(name)  # which erases what has expired
    questions = Questions(resources, name)
    refused: dict[str, str] = {}  # by id, why the operation would not take an item's label
    records = resources.audits.records(name, ids)
    while True:
        outcome, new = _sort_entries(ids, records, entries, questions, refused)
        if not new:
            return outcome
        items = [{"id": audit_id, given.field: given.value} for audit_id, given in new.items()]
        try:
            task = refusing(label.read, resources, {"items": items}, name)
            refusing(task.run)
        except (InvalidRequestError, MisfitError) as refusal:
            before = records
            records = resources.audits.records(name, before)
            if records == before:  # else one has been labelled or erased meanwhile, which sorting shows
                refused |= _blame(refusal, list(new))
        else:
            outcome.saved += len(new)
            return outcome


def _sort_entries(
    ids: list[str],
    records: dict[str, Record],
    entries: Entries,
    questions: Questions,
    refused: dict[str, str],
) -> tuple[Outcome, dict[str, Label]]:
    """Return the account of the items that need no storing, and the labels of the others by id."""
    outcome = Outcome()
    new = {}
    for audit_id in ids:
        if (record := records.get(audit_id)) is None:
            outcome.expired += 1
            continue
        question = questions.about(record)
        stored = record.given_label()
        if question is None:
            outcome.left_out += 1
            continue
        try:
            given = question.read(entries)
        except EntryError as fault:
            if stored is None:
                outcome.faults[question] = str(fault)
            else:
                outcome.taken += 1
            continue
        if given is None:
            if stored is None:
                outcome.left_out += 1
        elif given == stored:
            outcome.saved += 1
        elif stored is not None:
            outcome.taken += 1
        elif audit_id in refused:
            outcome.faults[question] = refused[audit_id]
        else:
            new[audit_id] = given
    return outcome, new


def _blame(refusal: InvalidRequestError | MisfitError, ids: list[str]) -> dict[str, str]:
    """Lay a refusal on the item that it points to or, if it points to none, on them all."""
    match refusal.path:
        case ("items", place, *_) if place.isdecimal():
            return {ids[int(place)]: f"Its label {refusal.problem}."}
    return dict.fromkeys(ids, str(refusal))
