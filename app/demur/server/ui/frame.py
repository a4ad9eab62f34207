"""Holds what all the pages share: their style sheet, their script, and the headers that allow only those.

It also writes the page for a request that was refused before it could be drawn, as a failed sign-in is.
Anyone can ask for that one, so it needs neither the templates nor the store.
"""

import base64
import hashlib
from http import HTTPStatus
from importlib.resources import files

from markupsafe import Markup


def _read(file: str) -> Markup:
    """Read a file that goes into a page as it is."""
    return Markup(files("demur.server.ui").joinpath("templates", file).read_text("utf-8"))


def _hash(text: str) -> str:
    """Return the hash by which a content security policy allows a style sheet or a script."""
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return f"'sha256-{digest}'"


STYLE = _read("style.css")
SCRIPT = _read("review.js")
_REFUSED = _read("refused.html")

_POLICY = (
    f"default-src 'none'; style-src {_hash(STYLE)}; img-src data:; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
REVIEW_HEADERS = HEADERS | {
    "Content-Security-Policy": f"{_POLICY}; script-src {_hash(SCRIPT)}",
    "Referrer-Policy": "same-origin",  # under no-referrer, a browser would post the form with Origin: null
    "X-DNS-Prefetch-Control": "off",  # for links in notes
    "X-Frame-Options": "DENY",
}


def refused_page(status: int, message: str) -> str:
    """Write the page that says why a request was refused."""
    title = "Not shown"
    next_step = Markup()
    if status == HTTPStatus.UNAUTHORIZED:
        title = "Sign in to see this page"
        next_step = Markup('<p class="tallies"><a class="action" href="">Sign in</a></p>')
    # Markup escapes all that is not Markup itself.
    return _REFUSED.format(style=STYLE, title=title, message=message, next_step=next_step)
