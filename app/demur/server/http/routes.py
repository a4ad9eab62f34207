"""The table of operations as routes.

Their endpoints are plain ASGI: FastAPI's cost as much as scoring a row.
"""

import asyncio
from typing import NamedTuple, TypeVar

from starlette import routing
from starlette.datastructures import State
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.engine.operations.base import Operation
from demur.engine.operations.table import OPERATIONS
from demur.engine.replies.encoding import media_type_for
from demur.errors import HungUpError, InvalidRequestError
from demur.scoring.kinds.table import KINDS
from demur.server.http.guard import require_right_to, route_path
from demur.server.http.upload import HAS_ARRIVED, Exchange
from demur.server.jobs.job import Job, Reply

Value = TypeVar("Value")

TALLY = "demur.tally"
SENT_TO = "demur.sent_to"  # in the scope: the calibration to which the path sends a body


class Route(NamedTuple):
    method: str
    path: str
    name: str
    operation: Operation
    kind: str | None = None


def _routes() -> list[Route]:
    listed = [Route(each.method, each.path, name, each) for name, each in OPERATIONS.items()]
    score = OPERATIONS["score"]
    by_kind = [
        Route(
            "POST",
            f"/score/{name}",
            "score",
            score._replace(summary=(kind.__doc__ or "").rstrip("."), bodies=(kind,)),
            name,
        )
        for name, kind in KINDS.items()
    ]
    return listed[:1] + by_kind + listed[1:]  # a router tries them in order


ROUTES = _routes()


def asgi_routes(state: State) -> list[routing.Route]:
    # A POST with a slash at its end is served as it is, since few callers would follow a redirect.
    paths = [(route.path, route) for route in ROUTES] + [
        (f"{route.path}/", route) for route in ROUTES if route.operation.bodies
    ]
    return [
        routing.Route(
            path, _Endpoint(route, state), methods=[route.method], name=route.name, include_in_schema=False
        )
        for path, route in paths
    ]


class StraightToScoring:
    """The innermost middleware. FastAPI's layers under it would add a sixth to a gated row."""

    def __init__(self, app: ASGIApp, state: State) -> None:
        self._app = app
        self._endpoints = {route.path: _Endpoint(route, state) for route in ROUTES if route.name == "score"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._endpoints.get(route_path(scope)) if scope.get("method") == "POST" else None
        await (endpoint or self._app)(scope, receive, send)


class _Endpoint:
    def __init__(self, route: Route, state: State) -> None:
        self._route, self._state = route, state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route, state, headers = self._route, self._state, dict(scope["headers"])
        operation, scope["route"] = route.operation, route  # its path is the label in metrics and logs
        named = scope.get("path_params", {}).get("name")
        if operation.bodies:
            scope[SENT_TO] = named
        require_right_to(operation, scope)
        if scope["query_string"]:  # ignored, ?calibration=name would drop the gate, and ?version=2 delete all
            raise InvalidRequestError(
                "This route reads no query string. Options go in the body, a version as name@3."
            )
        reply_type = media_type_for(headers.get(b"accept", b"").decode("latin-1"))
        job = Job(
            route.name, named or route.kind, headers.get(b"content-type", b"").decode("latin-1"), reply_type
        )
        with Exchange(state.intake, int(headers.get(b"content-length", 0))) as exchange:
            body = await exchange.read(receive, HAS_ARRIVED in scope) if operation.bodies else None
            reply = state.dispatcher.start(job, body)
            if not isinstance(reply, Reply):
                reply = await while_the_caller_waits(reply, receive)
            await exchange.reply(
                send,
                reply.status or operation.status,
                reply.blocks,
                reply_type,
                not operation.changes_something,
            )
            scope[TALLY] = reply.tally


async def while_the_caller_waits(job: asyncio.Task[Value], receive: Receive) -> Value:
    """Wait for a job, and cancel it if its caller hangs up."""

    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    listening = asyncio.create_task(hang_up())
    try:
        await asyncio.wait((job, listening), return_when=asyncio.FIRST_COMPLETED)
        if not job.done():
            raise HungUpError("The connection closed before the reply was ready, and the job was dropped.")
        return job.result()
    finally:
        job.cancel()
        listening.cancel()
