"""Saving a submitted form. Each sound entry is stored, whatever is wrong with the others."""

from dataclasses import dataclass, field

from demur.deciding.audit.records import Label, Record
from demur.engine.operations.auditing import label
from demur.engine.operations.base import Resources, refusing
from demur.errors import InvalidRequestError, LimitError, MisfitError
from demur.server.ui.review.questions import Entries, EntryError, Question, Questions

MOST_ITEMS = 100  # in one form


@dataclass
class Outcome:
    """What became of a form's items."""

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
    questions, refused = Questions(resources, name), dict[str, str]()
    records = resources.audits.records(name, ids)
    while True:
        outcome, new = _sort(ids, records, entries, questions, refused)
        if not new:
            return outcome
        items = [{"id": audit_id, given.field: given.value} for audit_id, given in new.items()]
        try:
            refusing(refusing(label.read, resources, {"items": items}, name).run)
        except (InvalidRequestError, MisfitError) as refusal:
            before, records = records, resources.audits.records(name, records)
            if records == before:  # else one has been labelled or erased meanwhile, which sorting shows
                refused |= _blame(refusal, list(new))
        else:
            outcome.saved += len(new)
            return outcome


def _sort(
    ids: list[str],
    records: dict[str, Record],
    entries: Entries,
    questions: Questions,
    refused: dict[str, str],
) -> tuple[Outcome, dict[str, Label]]:
    """Find the labels that are still to be stored, and account for the other items."""
    outcome, new = Outcome(), {}
    for audit_id in ids:
        if (record := records.get(audit_id)) is None:
            outcome.expired += 1
            continue
        question, stored = questions.about(record), record.given_label()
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
            outcome.left_out += stored is None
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
