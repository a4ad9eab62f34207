"""Routes requests to the gateway, which stands between an OpenAI SDK and a model's server (the upstream).

`gateway_endpoint.py` serves them. It, and httpx, are loaded only where an upstream is set.
"""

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
    """Stands in for a router's route, of which the metrics and the log read only the path."""

    path: str  # the label in metrics and logs


def is_for_the_gateway(scope: Scope) -> bool:
    """Say whether a request is meant for the gateway, even if its path is not one that is served."""
    return route_path(scope).startswith(("/gate/", "/observe/", "/v1/"))


class ToTheGateway:
    """The middleware that takes the gateway's requests.

    It comes before the router, since SDKs need errors in OpenAI's shape whatever the path.
    """

    def __init__(self, app: ASGIApp, state: State) -> None:
        self._app = app
        self._state = state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not is_for_the_gateway(scope):
            await self._app(scope, receive, send)
            return
        path = _PATH.fullmatch(route_path(scope))
        gateway = self._state.gateway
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
