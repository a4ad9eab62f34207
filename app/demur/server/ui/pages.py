"""The pages as HTML. Importing this loads Jinja, so a server does that when the first is asked for."""

import base64
import hashlib
import time
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from demur import __version__
from demur.deciding.guarantees.base import percent
from demur.engine.operations.base import Resources, refusing
from demur.errors import DemurError, StoreUnavailableError, UnavailableError, UnknownCalibrationError
from demur.server.live.counts import LiveCounts
from demur.server.live.in_use import PINNED_SECONDS
from demur.server.ui import words
from demur.server.ui.detail import detail
from demur.server.ui.listing import listing
from demur.server.ui.review.page import query_after, review, review_again
from demur.server.ui.review.questions import Entries
from demur.server.ui.review.saving import save
from demur.store.calibrations import Calibrations
from demur.store.pacing import with_rests


def _inline(file: str) -> tuple[Markup, str]:
    """Give a file's text, and the hash by which a page's policy allows it."""
    text = files("demur.server.ui").joinpath("templates", file).read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return Markup(text), f"'sha256-{digest}'"


_STYLE, _STYLE_HASH = _inline("style.css")
_SCRIPT, _SCRIPT_HASH = _inline("review.js")
_POLICY = (
    f"default-src 'none'; style-src {_STYLE_HASH}; img-src data:; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_REVIEW_HEADERS = HEADERS | {
    "Content-Security-Policy": f"{_POLICY}; script-src {_SCRIPT_HASH}",
    "Referrer-Policy": "same-origin",  # under no-referrer, a browser would post the form with Origin: null
    "X-DNS-Prefetch-Control": "off",  # for links in notes
    "X-Frame-Options": "DENY",
}

_TEMPLATES = Environment(
    loader=PackageLoader("demur.server.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "style": _STYLE,
    "script": _SCRIPT,
    "release": __version__,
    "pinned_minutes": PINNED_SECONDS // 60,
}
_TEMPLATES.filters |= {
    "share": words.share,
    "thousands": words.count,
    "number": words.number,
    "evidence": words.evidence,
    "moment": words.moment,
    "percent": percent,
}


class Page(NamedTuple):
    status: int
    html: bytes
    headers: Mapping[str, str] = HEADERS


class Visit(NamedTuple):
    """What the review page knows of the request for it."""

    root: str  # the prefix under which a proxy serves Demur
    origin: str
    has_keys: bool
    may_see_gates: bool


def draw(
    resources: Resources, counts: LiveCounts, root: str, reference: str | None, query: Mapping[str, str]
) -> Page:
    """Draw the list, or one calibration. `root` is the prefix under which a proxy serves Demur."""
    _, calibrations, audits = resources
    calibrations.catch_up()
    live, status = counts.read(), 200
    shown: dict[str, Any]
    try:
        if reference is None:
            template, shown = "list.html", listing(calibrations, audits, live, query)
        else:
            template, shown = "calibration.html", detail(calibrations, audits, live, reference, query)
    except (UnknownCalibrationError, StoreUnavailableError) as refusal:
        template, shown, status = "refusal.html", {"message": str(refusal)}, refusal.status
    shown |= {"root": root, "may_see_gates": True, "started_at": live.started_at}
    shown["recent_from"] = max(live.started_at, live.first_slot_at)
    return Page(status, _render(template, shown, calibrations))


def draw_review(resources: Resources, visit: Visit, name: str, query: Mapping[str, str]) -> Page:
    """Draw a form of an audit's waiting items."""
    resources.calibrations.catch_up()
    try:
        return _for_labellers(200, "review.html", refusing(review, resources, name, query), resources, visit)
    except DemurError as refusal:
        return _for_labellers(refusal.status, "refusal.html", {"message": str(refusal)}, resources, visit)


def save_review(resources: Resources, visit: Visit, name: str, entries: Entries) -> Page:
    """Save a form. Lead on to the next, or draw again what is not saved."""
    resources.calibrations.catch_up()
    try:
        outcome = refusing(save, resources, name, entries)
        if outcome.faults:
            shown = review_again(resources, name, entries, outcome)
            return _for_labellers(422, "review.html", shown, resources, visit)
    except DemurError as refusal:
        template = "unsaved.html" if isinstance(refusal, UnavailableError) else "refusal.html"
        shown = {"message": str(refusal), "name": name, "entries": entries}
        return _for_labellers(refusal.status, template, shown, resources, visit)
    following = f"{visit.root}/ui/{name}/review?{query_after(entries, outcome)}"
    return Page(303, b"", {**_REVIEW_HEADERS, "Location": following})


def _for_labellers(
    status: int, template: str, shown: dict[str, Any], resources: Resources, visit: Visit
) -> Page:
    html = _render(template, shown | visit._asdict(), resources.calibrations)
    return Page(status, html, _REVIEW_HEADERS)


def _render(template: str, shown: dict[str, Any], calibrations: Calibrations) -> bytes:
    pieces = _TEMPLATES.get_template(template).generate(
        shown,
        now=time.time(),
        can_read=calibrations.cache.is_current,
        can_write=calibrations.database.is_writable,
    )
    return "".join(with_rests(pieces)).encode(errors="replace")
