"""Decides who may call the server. `Guard` is the middleware that every request passes.

With keys set, a caller gets the *rights* of the key that it sends: to score and read, to label, or to change
what is stored. With none set, everyone has all of them, so other sites' pages must be kept away instead.
"""

import base64
import binascii
import hmac
import re
from collections.abc import Set
from typing import Literal, get_args

from starlette.types import ASGIApp, Receive, Scope, Send

from demur.engine.operations.base import Operation
from demur.errors import ForbiddenError, UnauthorizedError, excerpt
from demur.server.http import hosts
from demur.server.settings import Settings

DOCS_ASSETS = "/docs/assets"
PAGES = "/ui"
HEALTH_PATHS = frozenset({"/health/live", "/health/ready"})
# These need no key. They describe the API or, with or without a slash, lead to the pages.
_OPEN_PATHS = frozenset({"/docs", "/openapi.json", "/", ""})
_FOR_LABELLERS = re.compile(r"/calibrations/[^/]+/(audit|labels)/?")
_REVIEW_PAGE = re.compile(rf"{PAGES}/[^/]+/review/?")
_RIGHTS = "demur.rights"  # where in a request's scope its caller's rights are noted
_ONLY_LABELS = "This key may only read an audit and label its items."

Right = Literal["score", "label", "change"]
_ALL_RIGHTS: frozenset[Right] = frozenset(get_args(Right))
_NO_RIGHTS: frozenset[Right] = frozenset()

_RawHeaders = dict[bytes, bytes]


class SignInError(UnauthorizedError):
    """A page was asked for without a key that opens it. The reply makes a browser ask for one."""


class ForeignHostError(ForbiddenError):
    """A server with no key was called by a name that is not its own."""

    logged_cause = "The Host header is not in DEMUR_ALLOWED_HOSTS."


class ForeignOriginError(ForbiddenError):
    """Another site's page called a server with no key, or submitted a form."""

    logged_cause = "The Origin header is another site's."


class Guard:
    """Refuses the callers who may not reach a path, and notes the others' rights for `require_right_to`."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        grants = (
            (settings.api_key, _ALL_RIGHTS),
            (settings.score_key, {"score"}),
            (settings.label_key, {"label"}),
        )
        self._keys = [(key.get_secret_value().strip().encode(), rights) for key, rights in grants if key]
        self._allowed_hosts = (*settings.allowed_hosts.split(","), settings.host.lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = route_path(scope)
            headers = dict(scope["headers"])
            submits_a_form = is_a_page(path) and scope["method"] not in ("GET", "HEAD")
            if submits_a_form and _is_from_another_site(headers):
                raise ForeignOriginError(
                    "Only this server's own page may submit the form. Nothing was saved."
                )
            scope[_RIGHTS] = self._admit(path, headers)
        await self._app(scope, receive, send)

    def _admit(self, path: str, headers: _RawHeaders) -> Set[str]:
        """Return a caller's rights, or refuse one who may not reach the path at all."""
        if path in HEALTH_PATHS:
            return _NO_RIGHTS
        if not self._keys:
            self._refuse_foreign_pages(headers)
            return _ALL_RIGHTS
        if path in _OPEN_PATHS or path.startswith(f"{DOCS_ASSETS}/"):
            return _NO_RIGHTS
        if is_a_page(path):
            return self._admit_to_page(path, headers)
        rights = self._rights_of(_credentials(headers, b"bearer"))
        if not rights:
            raise UnauthorizedError("Send a valid key in the header Authorization: Bearer KEY.")
        if "score" not in rights and not _FOR_LABELLERS.fullmatch(path):
            raise ForbiddenError(_ONLY_LABELS)
        return rights

    def _admit_to_page(self, path: str, headers: _RawHeaders) -> Set[str]:
        """Return the rights of a page's visitor, or ask for the key that the page needs.

        Only pages take Basic credentials, since a browser sends those by itself, also when another site
        tells it to.
        """
        key = _credentials(headers, b"bearer") or _key_in_basic(_credentials(headers, b"basic"))
        rights = self._rights_of(key)
        needed = "label" if _REVIEW_PAGE.fullmatch(path) else "score"
        if needed not in rights:
            raise SignInError(
                "Sign in with any user name, and a key as the password. "
                f"This page takes the server's DEMUR_{needed.upper()}_KEY or its DEMUR_API_KEY."
            )
        return rights

    def _rights_of(self, given_key: bytes) -> Set[str]:
        """Return the rights that a key grants, which are none if it is not one of the server's."""
        granted: set[str] = set()
        for key, rights in self._keys:
            if key and hmac.compare_digest(given_key, key):
                granted.update(rights)
        return granted

    def _refuse_foreign_pages(self, headers: _RawHeaders) -> None:
        """Refuse what another site's page has sent.

        Any site can make a browser post to localhost, or point its own name there (DNS rebinding).
        """
        host = headers.get(b"host", b"localhost")
        if not hosts.is_allowed(host, self._allowed_hosts):
            raise ForeignHostError(
                f"A server with no key does not answer as {excerpt(host.decode('latin-1'))!r}. "
                "Add that name to DEMUR_ALLOWED_HOSTS, or set DEMUR_API_KEY."
            )
        if b"origin" in headers and _is_from_another_site(headers):  # a link from elsewhere has none
            raise ForeignOriginError(
                "A server with no key takes no calls from other web pages. Set DEMUR_API_KEY."
            )


def require_right_to(operation: Operation, scope: Scope) -> None:
    """Refuse a caller whose key does not allow the operation."""
    rights = scope[_RIGHTS]
    if operation.is_for_labellers:
        if "label" not in rights:
            raise ForbiddenError("An audit holds users' text, and needs DEMUR_LABEL_KEY or DEMUR_API_KEY.")
    elif "score" not in rights:
        raise ForbiddenError(_ONLY_LABELS)
    elif operation.changes_something and "change" not in rights:
        raise ForbiddenError("This key may only score and read. Changes need DEMUR_API_KEY.")


def has_right(right: Right, scope: Scope) -> bool:
    """Tell whether a request's caller has that right."""
    return right in scope[_RIGHTS]


def route_path(scope: Scope) -> str:
    """Return a request's path as the router sees it: without the prefix under which a proxy serves Demur."""
    path = str(scope["path"])
    root = scope.get("root_path", "")
    if root and (path == root or path.startswith(f"{root}/")):
        return path.removeprefix(root)
    return path


def is_a_page(path: str) -> bool:
    """Tell whether a path is one of those that a person opens in a browser."""
    return path == PAGES or path.startswith(f"{PAGES}/")


def _is_from_another_site(headers: _RawHeaders) -> bool:
    """Tell whether a browser sent the request for a page that is not this server's.

    Sec-Fetch-Site holds behind any proxy, but is sent only over TLS or to localhost. No page can set either
    header, and a caller who sends neither is no browser.
    """
    site = headers.get(b"sec-fetch-site")
    if site not in (None, b"same-origin", b"none"):
        return True
    origin = headers.get(b"origin")
    if site == b"same-origin" or origin is None:
        return False
    _, _, origin_host = origin.partition(b"://")
    return origin_host != headers.get(b"host", b"localhost")


def _credentials(headers: _RawHeaders, scheme: bytes) -> bytes:
    """Return what follows the scheme in the Authorization header, or nothing if it has another scheme."""
    given_scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    return credentials.strip() if given_scheme.lower() == scheme else b""


def _key_in_basic(credentials: bytes) -> bytes:
    """Return the password in Basic credentials or, where that is left empty, the user name."""
    try:
        user, _, password = base64.b64decode(credentials, validate=True).partition(b":")
    except binascii.Error:
        return b""
    return (password or user).strip()
