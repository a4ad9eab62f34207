"""Who may call: keys, from a program or a browser, and keeping other sites' pages away."""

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
_DESCRIPTION_PATHS = frozenset({"/docs", "/openapi.json"})
_RIGHTS = "demur.rights"
_FOR_LABELLERS = re.compile(r"/calibrations/[^/]+/(audit|labels)/?")
_REVIEW_PAGE = re.compile(rf"{PAGES}/[^/]+/review/?")
_ONLY_LABELS = "This key may only read an audit and label its items."

Right = Literal["score", "label", "change"]
_ALL_RIGHTS: frozenset[Right] = frozenset(get_args(Right))


class SignInError(UnauthorizedError):
    """Its reply makes a browser ask for the key."""


class ForeignHostError(ForbiddenError):
    """A server with no key was called by a name that is not its own."""

    logged_cause = "The Host header is not in DEMUR_ALLOWED_HOSTS."


class ForeignOriginError(ForbiddenError):
    """Another site's page called a server with no key, or submitted a form."""

    logged_cause = "The Origin header is another site's."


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
    return right in scope[_RIGHTS]


def _is_from_another_site(headers: dict[bytes, bytes]) -> bool:
    """Tell whether a browser sent the request for a page that is not this server's.

    Sec-Fetch-Site holds behind any proxy, but is sent only over TLS or to localhost. No page can set either
    header, and a caller who sends neither is no browser.
    """
    if (site := headers.get(b"sec-fetch-site")) not in (None, b"same-origin", b"none"):
        return True
    origin = headers.get(b"origin")
    if site == b"same-origin" or origin is None:
        return False
    return origin.partition(b"://")[2] != headers.get(b"host", b"localhost")


def route_path(scope: Scope) -> str:
    """As the router sees it: without the prefix under which a proxy serves Demur."""
    path, root = str(scope["path"]), scope.get("root_path", "")
    return path[len(root) :] if root and path.startswith(f"{root}/") else path


def _is_a_page(path: str) -> bool:
    return path == PAGES or path.startswith(f"{PAGES}/")


def _basic_key(token: bytes) -> bytes:
    """The password or, where that is left empty, the user name."""
    try:
        user, _, password = base64.b64decode(token, validate=True).partition(b":")
    except binascii.Error:
        return b""
    return (password or user).strip()


class Guard:
    """Middleware. It notes the caller's rights, for `require_right_to`."""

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
            path, headers = route_path(scope), dict(scope["headers"])
            if _is_a_page(path) and scope["method"] not in ("GET", "HEAD") and _is_from_another_site(headers):
                raise ForeignOriginError(
                    "Only this server's own page may submit the form. Nothing was saved."
                )
            scope[_RIGHTS] = self._check(path, headers)
        await self._app(scope, receive, send)

    def _check(self, path: str, headers: dict[bytes, bytes]) -> Set[str]:
        if path in HEALTH_PATHS:
            return frozenset()
        if not self._keys:
            self._check_not_a_foreign_page(headers)
            return _ALL_RIGHTS
        if path in _DESCRIPTION_PATHS or path.startswith(f"{DOCS_ASSETS}/"):
            return frozenset()
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = token.strip() if scheme.lower() == b"bearer" else b""
        if _is_a_page(path):
            # A browser sends Basic credentials by itself, also when another site tells it to.
            given = _basic_key(token.strip()) if scheme.lower() == b"basic" else given
            return self._check_may_see_page(path, self._rights_of(given))
        if not (rights := self._rights_of(given)):
            raise UnauthorizedError("Send a valid key in the header Authorization: Bearer KEY.")
        if "score" not in rights and not _FOR_LABELLERS.fullmatch(path):
            raise ForbiddenError(_ONLY_LABELS)
        return rights

    def _rights_of(self, given: bytes) -> Set[str]:
        found: set[str] = set()
        for key, rights in self._keys:
            if key and hmac.compare_digest(given, key):
                found.update(rights)
        return found

    def _check_may_see_page(self, path: str, rights: Set[str]) -> Set[str]:
        needed = "label" if _REVIEW_PAGE.fullmatch(path) else "score"
        if needed not in rights:
            raise SignInError(
                f"Sign in with any user name, and a key as the password. The {needed} key will do."
            )
        return rights

    def _check_not_a_foreign_page(self, headers: dict[bytes, bytes]) -> None:
        """Any site can make a browser post to localhost, or point its own name there (DNS rebinding)."""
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
