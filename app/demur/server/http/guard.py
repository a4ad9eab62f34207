"""Who may call: keys, from a program or a browser, and keeping web pages away from a keyless server."""

import base64
import binascii
import hmac

from starlette.types import ASGIApp, Receive, Scope, Send

from demur.errors import ForbiddenError, UnauthorizedError, excerpt
from demur.server.http import hosts
from demur.server.settings import Settings

DOCS_ASSETS = "/docs/assets"
PAGES = "/ui"
HEALTH_PATHS = frozenset({"/health/live", "/health/ready"})
_DESCRIPTION_PATHS = frozenset({"/docs", "/openapi.json"})
_MAY_CHANGE = "demur.may_change"


class SignInError(UnauthorizedError):
    """Its reply makes a browser ask for the key."""


class ForeignHostError(ForbiddenError):
    """A server with no key was called by a name that is not its own."""

    logged_cause = "The Host header is not in DEMUR_ALLOWED_HOSTS."


class ForeignOriginError(ForbiddenError):
    """A server with no key was called from another site's page."""

    logged_cause = "The Origin header is another site's."


def require_right_to_change(scope: Scope) -> None:
    if not scope[_MAY_CHANGE]:
        raise ForbiddenError("This key may only score and read. Changes need DEMUR_API_KEY.")


def route_path(scope: Scope) -> str:
    """As the router sees it: without the prefix under which a proxy serves Demur."""
    path, root = str(scope["path"]), scope.get("root_path", "")
    return path[len(root) :] if root and path.startswith(f"{root}/") else path


def _basic_key(token: bytes) -> bytes:
    """The password or, where that is left empty, the user name."""
    try:
        user, _, password = base64.b64decode(token, validate=True).partition(b":")
    except binascii.Error:
        return b""
    return (password or user).strip()


class Guard:
    """Middleware. It notes whether the caller may change anything, for `require_right_to_change`."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._api_key, self._score_key = (
            key and key.get_secret_value().strip().encode() for key in (settings.api_key, settings.score_key)
        )
        self._has_keys = bool(settings.api_key or settings.score_key)
        self._allowed_hosts = (*settings.allowed_hosts.split(","), settings.host.lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope[_MAY_CHANGE] = self._check(route_path(scope), dict(scope["headers"]))
        await self._app(scope, receive, send)

    def _check(self, path: str, headers: dict[bytes, bytes]) -> bool:
        if path in HEALTH_PATHS:
            return False
        if not self._has_keys:
            self._check_not_a_foreign_page(headers)
            return True
        if path in _DESCRIPTION_PATHS or path.startswith(f"{DOCS_ASSETS}/"):
            return False
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = token.strip() if scheme.lower() == b"bearer" else b""
        if path == PAGES or path.startswith(f"{PAGES}/"):
            # A browser sends Basic credentials by itself, also when another site tells it to.
            self._check_may_see_pages(_basic_key(token.strip()) if scheme.lower() == b"basic" else given)
            return False
        if self._api_key and hmac.compare_digest(given, self._api_key):
            return True
        if not (self._score_key and hmac.compare_digest(given, self._score_key)):
            raise UnauthorizedError("Send a valid key in the header Authorization: Bearer KEY.")
        return False

    def _check_may_see_pages(self, given: bytes) -> None:
        if not any(key and hmac.compare_digest(given, key) for key in (self._api_key, self._score_key)):
            raise SignInError("Sign in with any user name, and a key as the password. The score key will do.")

    def _check_not_a_foreign_page(self, headers: dict[bytes, bytes]) -> None:
        """Any site can make a browser post to localhost, or point its own name there (DNS rebinding)."""
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if not hosts.is_allowed(host, self._allowed_hosts):
            raise ForeignHostError(
                f"A server with no key does not answer as {excerpt(host.decode('latin-1'))!r}. "
                "Add that name to DEMUR_ALLOWED_HOSTS, or set DEMUR_API_KEY."
            )
        if origin is not None and origin.partition(b"://")[2] != host:
            raise ForeignOriginError(
                "A server with no key takes no calls from other web pages. Set DEMUR_API_KEY."
            )
