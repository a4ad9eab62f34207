"""Makes an HTTP route of each operation (one thing that Demur does, such as scoring or calibrating).

An endpoint reads the body, hands it to the dispatcher as a job, and sends the reply. The endpoints are plain
ASGI, since FastAPI's would cost as much as scoring a row.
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

# Keys of the ASGI scope, under which an endpoint leaves what `Accounting` counts.
TALLY = "demur.tally"  # the counts of the reply's decisions
SENT_TO = "demur.sent_to"  # the calibration to which the path sends a body


class Route(NamedTuple):
    """Holds a method and a path, and the operation that serves them."""

    method: str
    path: str
    name: str  # of the operation
    operation: Operation
    kind: str | None = None  # of model output, where the path names it, as /score/logits does


def _routes() -> list[Route]:
    """List a route for each operation, and one under /score for each kind."""
    first, *others = (
        Route(operation.method, operation.path, name, operation) for name, operation in OPERATIONS.items()
    )
    by_kind = []
    for name, kind in KINDS.items():
        summary = (kind.__doc__ or "").rstrip(".")
        operation = OPERATIONS["score"]._replace(summary=summary, bodies=(kind,))
        by_kind.append(Route("POST", f"/score/{name}", "score", operation, name))
    return [first, *by_kind, *others]  # a router tries them in order, so scoring comes first


ROUTES = _routes()


def asgi_routes(state: State) -> list[routing.Route]:
    """Return the operations' routes for Starlette's router."""
    # A POST with a slash at its end is served as it is, since few callers would follow a redirect.
    paths = [(route.path, route) for route in ROUTES]
    paths += [(f"{route.path}/", route) for route in ROUTES if route.operation.bodies]
    return [
        routing.Route(
            path, _Endpoint(route, state), methods=[route.method], name=route.name, include_in_schema=False
        )
        for path, route in paths
    ]


class StraightToScoring:
    """The middleware that sends a scoring request straight to its endpoint, past FastAPI's router.

    FastAPI's layers would add a sixth to the time of a gated row.
    """

    def __init__(self, app: ASGIApp, state: State) -> None:
        self._app = app
        self._endpoints = {route.path: _Endpoint(route, state) for route in ROUTES if route.name == "score"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._endpoints.get(route_path(scope)) if scope.get("method") == "POST" else None
        await (endpoint or self._app)(scope, receive, send)


class _Endpoint:
    """The ASGI app that serves one route. Every request runs it, so it makes as few calls as it can."""

    def __init__(self, route: Route, state: State) -> None:
        self._route = route
        self._state = state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route
        operation = route.operation
        state = self._state
        headers = dict(scope["headers"])
        scope["route"] = route  # its path is the label in metrics and logs
        name_in_path = scope.get("path_params", {}).get("name")
        if operation.bodies:
            scope[SENT_TO] = name_in_path
        require_right_to(operation, scope)
        if scope["query_string"]:  # ignored, ?calibration=name would drop the gate, and ?version=2 delete all
            raise InvalidRequestError(
                "This route reads no query string. Options go in the body, a version as name@3."
            )
        reply_type = media_type_for(headers.get(b"accept", b"").decode("latin-1"))
        content_type = headers.get(b"content-type", b"").decode("latin-1")
        job = Job(route.name, name_in_path or route.kind, content_type, reply_type)
        announced_bytes = int(headers.get(b"content-length", 0))
        with Exchange(state.intake, announced_bytes) as exchange:
            body = await exchange.read(receive, HAS_ARRIVED in scope) if operation.bodies else None
            reply = state.dispatcher.start(job, body)
            if not isinstance(reply, Reply):
                reply = await while_the_caller_waits(reply, receive)
            status = reply.status or operation.status
            may_be_dropped = not operation.changes_something
            await exchange.reply(send, status, reply.blocks, reply_type, may_be_dropped)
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
