"""Draws the pages as HTML, for the routes in `http/page_routes.py`.

Other modules gather each page's variables, and this one fills its template with them. Importing it loads
Jinja, so a server does that only when the first page is asked for.
"""

import json
import shlex
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from demur import __version__
from demur.deciding.guarantees.base import percent
from demur.engine.operations.base import Resources, refusing
from demur.errors import DemurError, StoreUnavailableError, UnavailableError, UnknownCalibrationError
from demur.server.live.counts import LiveCounts
from demur.server.live.in_use import PINNED_SECONDS
from demur.server.ui import words
from demur.server.ui.detail import detail
from demur.server.ui.frame import HEADERS, REVIEW_HEADERS, SCRIPT, STYLE
from demur.server.ui.listing import listing
from demur.server.ui.review.page import query_after, review, review_again
from demur.server.ui.review.questions import Entries
from demur.server.ui.review.saving import save
from demur.server.ui.terms import Terms
from demur.store.pacing import with_rests

_TEMPLATES = Environment(
    loader=PackageLoader("demur.server.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "style": STYLE,
    "script": SCRIPT,
    "release": __version__,
    "pinned_minutes": PINNED_SECONDS // 60,
    "Terms": Terms,
}
_TEMPLATES.filters |= {
    "share": words.share,
    "thousands": words.count,
    "counted": words.counted,
    "number": words.number,
    "evidence": words.evidence,
    "moment": words.moment,
    "percent": percent,
    "json": json.dumps,
    "for_a_shell": shlex.quote,
}


class Page(NamedTuple):
    """A page, ready to be sent."""

    status: int
    html: bytes
    headers: Mapping[str, str]


class Visit(NamedTuple):
    """Holds what a page knows of the request for it. Its links and commands are made from that."""

    root: str  # the prefix under which a proxy serves Demur
    origin: str  # the scheme, host and port by which the server was reached
    has_keys: bool
    may_see_gates: bool  # false for someone who has only the label key


def draw(
    resources: Resources, counts: LiveCounts, visit: Visit, reference: str | None, query: Mapping[str, str]
) -> Page:
    """Draw the page of the calibration that `reference` names or, with none, the list."""
    calibrations, audits = resources.calibrations, resources.audits
    calibrations.catch_up()
    live = counts.read()
    status: int = HTTPStatus.OK
    try:
        if reference is None:
            template = "list.html"
            variables = listing(calibrations, audits, live, query)
        else:
            template = "calibration.html"
            variables = detail(calibrations, audits, live, reference, query)
    except (UnknownCalibrationError, StoreUnavailableError) as refusal:
        template = "nothing.html"
        variables = {"message": str(refusal)}
        status = refusal.status
    variables["started_at"] = live.started_at
    variables["recent_from"] = max(live.started_at, live.first_slot_at)
    return Page(status, _render(template, variables, resources, visit), HEADERS)


def draw_review(resources: Resources, visit: Visit, name: str, query: Mapping[str, str]) -> Page:
    """Draw a form of an audit's waiting items."""
    resources.calibrations.catch_up()
    try:
        variables = refusing(review, resources, name, query)
    except DemurError as refusal:
        html = _render("nothing.html", {"message": str(refusal)}, resources, visit)
        return Page(refusal.status, html, REVIEW_HEADERS)
    return Page(HTTPStatus.OK, _render("review.html", variables, resources, visit), REVIEW_HEADERS)


def save_review(resources: Resources, visit: Visit, name: str, entries: Entries) -> Page:
    """Save a form. Then lead on to the next form, or draw again the items that are not saved."""
    resources.calibrations.catch_up()
    try:
        outcome = refusing(save, resources, name, entries)
        if outcome.faults:
            html = _render("review.html", review_again(resources, name, entries, outcome), resources, visit)
            return Page(HTTPStatus.UNPROCESSABLE_ENTITY, html, REVIEW_HEADERS)
    except DemurError as refusal:
        template = "unsaved.html" if isinstance(refusal, UnavailableError) else "nothing.html"
        variables = {"message": str(refusal), "name": name, "entries": entries}
        return Page(refusal.status, _render(template, variables, resources, visit), REVIEW_HEADERS)
    next_form = f"{visit.root}/ui/{name}/review?{query_after(entries, outcome)}"
    return Page(HTTPStatus.SEE_OTHER, b"", REVIEW_HEADERS | {"Location": next_form})


def _render(template: str, variables: dict[str, Any], resources: Resources, visit: Visit) -> bytes:
    """Fill in a template, with rests in which other threads can score."""
    calibrations = resources.calibrations
    pieces = _TEMPLATES.get_template(template).generate(
        variables,
        visit=visit,
        root=visit.root,
        now=time.time(),
        can_read=calibrations.cache.is_current,
        can_write=calibrations.database.is_writable,
    )
    return "".join(with_rests(pieces)).encode(errors="replace")
