"""The gateway's paths. Its code, and httpx, are loaded only where an upstream is set."""

import re
from typing import NamedTuple

from starlette.datastructures import State
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.errors import InvalidRequestError, NoGatewayError
from demur.server.http.guard import route_path
from demur.server.http.routes import SENT_TO

_PATH = re.compile(r"/(?P<mode>gate|observe)/(?P<name>[^/]+)/v1/+(?P<rest>chat/completions|models)/?")
_METHODS = {"chat/completions": "POST", "models": "GET"}
_SERVED = (
    "The gateway serves POST chat/completions and GET models, under /gate/NAME/v1 and /observe/NAME/v1. "
    "Check the base URL, and have the SDK use chat completions."
)


class _Route(NamedTuple):
    path: str  # the label in metrics and logs


def is_for_the_gateway(scope: Scope) -> bool:
    return route_path(scope).startswith(("/gate/", "/observe/", "/v1/"))


class ToTheGateway:
    """Middleware. Its callers are SDKs, which need replies in OpenAI's shape whatever the path."""

    def __init__(self, app: ASGIApp, state: State) -> None:
        self._app, self._state = app, state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not is_for_the_gateway(scope):
            await self._app(scope, receive, send)
            return
        path, gateway = _PATH.fullmatch(route_path(scope)), self._state.gateway
        if path is None or scope["method"] != _METHODS[path["rest"]]:
            raise NoGatewayError(_SERVED)
        scope["route"] = _Route(f"/{path['mode']}/{{name}}/v1/{path['rest']}")
        if gateway is None:
            raise NoGatewayError("This server has no gateway. Set DEMUR_UPSTREAM_URL to a model's /v1.")
        if scope["query_string"]:
            raise InvalidRequestError("The gateway reads no query string. Put any in DEMUR_UPSTREAM_URL.")
        if path["rest"] == "models":
            await gateway.models(scope, receive, send)
        else:
            scope[SENT_TO] = path["name"]
            await gateway.chat(path["mode"], path["name"], scope, receive, send)
