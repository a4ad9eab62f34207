"""Gathers what the review page shows, for `templates/review.html`, and says where a saved form leads.

The page is a form on which a person labels the waiting items of an *audit*, a random sample of live items.
It keeps no session. Its settings, and the counts of what the last form saved, travel in its address.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from demur.deciding.audit.records import MICROSECONDS, WHOLE_GATE, Record
from demur.engine.operations.base import Resources
from demur.server.ui.review.plan import LEAST_LEVEL, MOST_LEVEL, Levels, plan
from demur.server.ui.review.questions import Entries, Question, Questions, lists_of_suggestions
from demur.server.ui.review.saving import MOST_ITEMS, Outcome
from demur.server.ui.words import whole_number
from demur.store.audit_rows import Audit

_USUAL_ITEMS = 20
_ENOUGH_ROWS = 300  # a form takes no further item once it has so many objects or claims
_SETTINGS = ("alpha", "delta", "count")
_LONGEST_SETTING = 30
_COUNTS = ("saved", "left_out", "expired", "taken")


def review(resources: Resources, name: str, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables for a new random pick of waiting items, with the query's news of the last form."""
    audit = resources.audits.read(name)
    waiting = resources.audits.draw_to_label(audit, _n_items(query))
    questions, n_for_export = _questions(Questions(resources, name), waiting)
    last = Outcome()
    for count in _COUNTS:
        setattr(last, count, whole_number(query.get(count)))
    variables = _variables(resources, audit, query, waiting, questions, last)
    return variables | {"n_for_export": n_for_export}


def review_again(resources: Resources, name: str, entries: Entries, outcome: Outcome) -> dict[str, Any]:
    """Return the variables that show the faulty items of a form again, as they were filled in."""
    audit = resources.audits.read(name)
    waiting = resources.audits.draw_to_label(audit, 1)
    variables = _variables(resources, audit, _settings_in(entries), waiting, list(outcome.faults), outcome)
    return variables | {"entries": entries}


def query_after(entries: Entries, outcome: Outcome) -> str:
    """Write the query of the page that follows a saved form."""
    counts = {count: getattr(outcome, count) for count in _COUNTS if getattr(outcome, count)}
    return urlencode(_settings_in(entries) | counts)


def _variables(
    resources: Resources,
    audit: Audit,
    settings: Mapping[str, str],
    waiting: Sequence[Record],
    questions: list[Question],
    last: Outcome,
) -> dict[str, Any]:
    """Return the variables that every form has. `last` is what became of the form before it."""
    version = resources.calibrations.cache.peek(audit.name)
    if version is not None and not version.is_active:
        version = None
    definition = version.definition if version else None
    levels = Levels.of(settings, definition)
    return {
        "name": audit.name,
        "audit": audit,
        "since": audit.violated_at and audit.violated_at / MICROSECONDS,
        "is_wholly_refuted": audit.violation_times().keys() == {WHOLE_GATE},
        "version": version,
        "needs_a_gate": version is None or version.violated or bool(version.fault),
        "levels": levels,
        "level_range": (LEAST_LEVEL, MOST_LEVEL),
        "plan": plan(resources, audit, definition, levels, waiting),
        "questions": questions,
        "suggestions": lists_of_suggestions(questions),
        "n_items": _n_items(settings),
        "most_items": MOST_ITEMS,
        "n_for_export": 0,
        "last": last,
        "entries": {},
    }


def _questions(questions: Questions, waiting: Sequence[Record]) -> tuple[list[Question], int]:
    """Return a form's worth of questions, and the number of items whose label no form can take."""
    in_form = []
    n_rows = 0
    n_for_export = 0
    for record in waiting:
        if (question := questions.about(record)) is None:
            n_for_export += 1
            continue
        in_form.append(question)
        n_rows += len(question.rows)
        if n_rows >= _ENOUGH_ROWS:
            break
    return in_form, n_for_export


def _settings_in(entries: Entries) -> dict[str, str]:
    """Return the settings that a submitted form carries on to the next."""
    return {name: entries[name][0][:_LONGEST_SETTING] for name in _SETTINGS if name in entries}


def _n_items(settings: Mapping[str, str]) -> int:
    """Return how many items a form should show."""
    return min(whole_number(settings.get("count")) or _USUAL_ITEMS, MOST_ITEMS)
