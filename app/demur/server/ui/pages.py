"""The pages as HTML. Importing this loads Jinja, so a server does that when the first is asked for."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from demur import __version__
from demur.deciding.guarantees.base import percent
from demur.errors import StoreUnavailableError, UnknownCalibrationError
from demur.server.live.counts import LiveCounts
from demur.server.live.in_use import PINNED_SECONDS
from demur.server.ui import words
from demur.server.ui.detail import detail
from demur.server.ui.listing import listing
from demur.store.calibrations import Calibrations
from demur.store.pacing import unhurried

_STYLE = files("demur.server.ui").joinpath("templates", "style.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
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
    "style": Markup(_STYLE),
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


def draw(
    calibrations: Calibrations, counts: LiveCounts, root: str, reference: str | None, query: Mapping[str, str]
) -> Page:
    """The list, or one calibration. `root` is the prefix under which a proxy serves Demur."""
    calibrations.catch_up()
    live, status = counts.read(), 200
    shown: dict[str, Any]
    try:
        if reference is None:
            template, shown = "list.html", listing(calibrations, live, query)
        else:
            template, shown = "calibration.html", detail(calibrations, live, reference, query)
    except (UnknownCalibrationError, StoreUnavailableError) as refusal:
        template, shown, status = "refusal.html", {"message": str(refusal)}, refusal.status
    pieces = _TEMPLATES.get_template(template).generate(
        shown,
        root=root,
        now=live.at,
        started_at=live.started_at,
        recent_from=max(live.started_at, live.first_slot_at),
        can_read=calibrations.cache.is_current,
        can_write=calibrations.database.is_writable,
    )
    return Page(status, "".join(unhurried(pieces)).encode(errors="replace"))
