"""Middleware that gives each request an id, turns its failure into a problem, and counts and logs it."""

import asyncio
import itertools
import re
import secrets
import time
from typing import Any

from starlette.datastructures import State
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.errors import DemurError, StoreUnavailableError
from demur.server.http.gateway_routes import is_for_the_gateway
from demur.server.http.guard import HEALTH_PATHS, ForeignHostError, ForeignOriginError
from demur.server.http.page_routes import as_a_page, expects_a_page
from demur.server.http.problems import in_openais_shape, problem_response
from demur.server.http.routes import SENT_TO, TALLY
from demur.server.logs import frames_of

_USABLE_ID = re.compile(rb"[\w.-]{1,64}")
_PROMPT_REFUSALS_PER_SECOND, _PROMPT_REFUSALS_AT_ONCE = 10, 100


class Accounting:
    def __init__(self, app: ASGIApp, state: State) -> None:
        self._app, self._state = app, state
        self._ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count())
        self._refusals_paid_until = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, given = time.perf_counter(), dict(scope["headers"]).get(b"x-request-id")
        request_id = given.decode() if given and _USABLE_ID.fullmatch(given) else next(self._ids)
        event: dict[str, Any] = {"request_id": request_id, "method": scope["method"], "status": 0}

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                event["status"] = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        refusal, named = None, None
        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            refusal = in_openais_shape(error) if is_for_the_gateway(scope) else problem_response(error)
            if expects_a_page(scope):
                refusal = as_a_page(refusal)
            if isinstance(error, DemurError):
                named = error.calibration
            if refusal.status_code == 500:
                event["cause"] = frames_of(error)
            elif isinstance(error, StoreUnavailableError) and error.__cause__:
                event["cause"] = str(error.__cause__).partition("\n")[0]  # such as a full disk
            elif isinstance(error, ForeignHostError | ForeignOriginError):
                event["cause"] = error.logged_cause  # and not the message, which quotes the caller
        if refusal is not None and not event["status"]:
            if refusal.status_code == 429 and self._is_flooded():
                await asyncio.sleep(1)
            await refusal(scope, receive, send_with_id)

        # The route's pattern and not the path, which is the caller's text.
        route = event["route"] = getattr(scope.get("route"), "path", "other")
        seconds, tally = time.perf_counter() - start, scope.get(TALLY)
        metrics = self._state.metrics
        calibration = tally.calibration if tally else metrics.stored_name(scope.get(SENT_TO) or named)
        metrics.count(route, event["status"], seconds, calibration, tally)
        if route not in HEALTH_PATHS:
            event["ms"], event["calibration"] = round(1000 * seconds, 3), calibration
            self._state.request_log.add(event)

    def _is_flooded(self) -> bool:
        """Callers who ignore Retry-After are made to wait, or refusing them would take all the time."""
        now = time.monotonic()
        owed = max(self._refusals_paid_until, now) + 1 / _PROMPT_REFUSALS_PER_SECOND
        if owed - now > _PROMPT_REFUSALS_AT_ONCE / _PROMPT_REFUSALS_PER_SECOND:
            return True
        self._refusals_paid_until = owed
        return False
