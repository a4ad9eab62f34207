"""What the review page shows, and where a form leads once it is saved."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from demur.deciding.audit.records import MICROSECONDS, Record
from demur.engine.operations.base import Resources
from demur.server.ui.review.plan import LEAST_LEVEL, MOST_LEVEL, Levels, plan
from demur.server.ui.review.questions import Entries, Question, Questions, lists_of_suggestions
from demur.server.ui.review.saving import MOST_ITEMS, Outcome
from demur.store.audit_rows import Audit

_USUAL_ITEMS = 20
_ENOUGH_ROWS = 300  # a form takes no further item once it has so many objects or claims
_SETTINGS = ("alpha", "delta", "count")
_COUNTS = ("saved", "left_out", "expired", "taken")


def review(resources: Resources, name: str, query: Mapping[str, str]) -> dict[str, Any]:
    """Show a new draw of the waiting items, and what the query says of the last form."""
    audit = resources.audits.read(name)
    waiting = resources.audits.draw_to_label(audit, _n_items(query))
    questions, n_for_export = _questions(Questions(resources, name), waiting)
    last = Outcome(**{count: _whole_number(query.get(count)) for count in _COUNTS})  # type: ignore[arg-type]
    return _shown(resources, audit, query, waiting, questions, last) | {"n_for_export": n_for_export}


def review_again(resources: Resources, name: str, entries: Entries, outcome: Outcome) -> dict[str, Any]:
    """Show the faulty items of a form, as they were filled in."""
    audit = resources.audits.read(name)
    waiting = resources.audits.draw_to_label(audit, 1)
    shown = _shown(resources, audit, _settings_in(entries), waiting, list(outcome.faults), outcome)
    return shown | {"entries": entries}


def query_after(entries: Entries, outcome: Outcome) -> str:
    """Write the query of the page that follows a saved form."""
    counts = {count: number for count in _COUNTS if (number := getattr(outcome, count))}
    return urlencode(_settings_in(entries) | counts)


def _shown(
    resources: Resources,
    audit: Audit,
    settings: Mapping[str, str],
    waiting: Sequence[Record],
    questions: list[Question],
    last: Outcome,
) -> dict[str, Any]:
    version = resources.calibrations.cache.peek(audit.name)
    if version is not None and not version.is_active:
        version = None
    definition = version.definition if version else None
    levels = Levels.of(settings, definition)
    return {
        "name": audit.name,
        "audit": audit,
        "since": audit.violated_at and audit.violated_at / MICROSECONDS,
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
    """Give a form's worth of questions, and count the items whose label no form can take."""
    asked, n_rows, n_for_export = [], 0, 0
    for record in waiting:
        if (question := questions.about(record)) is None:
            n_for_export += 1
            continue
        asked.append(question)
        n_rows += len(question.rows)
        if n_rows >= _ENOUGH_ROWS:
            break
    return asked, n_for_export


def _settings_in(entries: Entries) -> dict[str, str]:
    return {name: entries[name][0][:30] for name in _SETTINGS if name in entries}


def _n_items(settings: Mapping[str, str]) -> int:
    return min(_whole_number(settings.get("count")) or _USUAL_ITEMS, MOST_ITEMS)


def _whole_number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0
