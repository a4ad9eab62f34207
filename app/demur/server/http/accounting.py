"""Gives each request an id, turns any error that it raises into a refusal, and counts and logs it.

This is the outermost of Demur's middleware. Every request passes through it, so it makes as few calls as it
can.
"""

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
# How many 429s are sent without delay: steadily, and in a burst.
_PROMPT_REFUSALS_PER_SECOND = 10
_PROMPT_REFUSALS_AT_ONCE = 100


class Accounting:
    """The ASGI middleware that accounts for every request."""

    def __init__(self, app: ASGIApp, state: State) -> None:
        self._app = app
        self._state = state
        # A random prefix for this worker, and then a counter in hexadecimal.
        self._ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count())
        self._refusals_paid_until = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start = time.perf_counter()
        given_id = dict(scope["headers"]).get(b"x-request-id")
        request_id = given_id.decode() if given_id and _USABLE_ID.fullmatch(given_id) else next(self._ids)
        event: dict[str, Any] = {"request_id": request_id, "method": scope["method"], "status": 0}

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                event["status"] = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        refusal = None
        named_calibration = None  # the calibration that a refused body named
        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            refusal = in_openais_shape(error) if is_for_the_gateway(scope) else problem_response(error)
            if expects_a_page(scope):
                refusal = as_a_page(refusal)
            if isinstance(error, DemurError):
                named_calibration = error.calibration
            if refusal.status_code == 500:
                event["cause"] = frames_of(error)
            elif isinstance(error, StoreUnavailableError) and error.__cause__:
                event["cause"] = str(error.__cause__).partition("\n")[0]  # such as a full disk
            elif isinstance(error, ForeignHostError | ForeignOriginError):
                event["cause"] = error.logged_cause  # and not the message, which quotes the caller
        if refusal is not None and not event["status"]:  # else a reply has begun, and cannot be replaced
            if refusal.status_code == 429 and self._is_flooded():
                await asyncio.sleep(1)
            await refusal(scope, receive, send_with_id)

        # The route's pattern and not the path, which is the caller's text.
        route = event["route"] = getattr(scope.get("route"), "path", "other")
        seconds = time.perf_counter() - start
        tally = scope.get(TALLY)
        metrics = self._state.metrics
        if tally:
            calibration = tally.calibration
        else:
            calibration = metrics.stored_name(scope.get(SENT_TO) or named_calibration)
        metrics.count(route, event["status"], seconds, calibration, tally)
        if route not in HEALTH_PATHS:
            event["ms"] = round(1000 * seconds, 3)
            event["calibration"] = calibration
            self._state.request_log.add(event)

    def _is_flooded(self) -> bool:
        """Count one 429, and say whether they come so fast that this one should be delayed.

        Callers who ignore Retry-After are made to wait, or refusing them would take all the time. It is a
        leaky bucket: each prompt refusal takes up a tenth of a second, which may be booked only so far ahead.
        """
        now = time.monotonic()
        paid_until = max(self._refusals_paid_until, now) + 1 / _PROMPT_REFUSALS_PER_SECOND
        if paid_until - now > _PROMPT_REFUSALS_AT_ONCE / _PROMPT_REFUSALS_PER_SECOND:
            return True
        self._refusals_paid_until = paid_until
        return False
