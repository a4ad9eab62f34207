"""Serves the gateway's requests over HTTP: reads a call, runs it while its caller waits, and ends it.

`gateway_routes.py` sends them here, and `server/gateway/` does the work. The upstream is the model's server.
Under `gate` its reply is withheld when Demur abstains, and under `observe` it is always passed on.
"""

import asyncio

from starlette.datastructures import State
from starlette.types import Receive, Scope, Send

from demur.errors import DemurError
from demur.server.gateway.call import GatewayCall, ModelServers
from demur.server.gateway.caller import Caller
from demur.server.gateway.chat import ChatRequest
from demur.server.gateway.gating import gate
from demur.server.gateway.observing import observe
from demur.server.gateway.upstream import Headers, VerbatimError, passed_back
from demur.server.http.problems import in_openais_shape
from demur.server.http.routes import TALLY, while_the_caller_waits
from demur.server.http.upload import HAS_ARRIVED, Exchange

_CREDENTIALS = (b"authorization", b"openai-organization", b"openai-project")


class Gateway:
    """Serves the gateway's two routes, and holds its connections to the models' servers."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._servers = ModelServers.named_in(state.settings)

    async def close(self) -> None:
        """Close the connections to the models' servers."""
        await self._servers.close()

    async def chat(self, mode: str, reference: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request for a chat completion, under `gate` or `observe`."""
        headers = dict(scope["headers"])
        caller = Caller(send)
        with Exchange(self._state.intake, int(headers.get(b"content-length", 0))) as exchange:
            # The body is given no name, so that it is freed once it is parsed.
            chat = await ChatRequest.read(await exchange.read(receive, HAS_ARRIVED in scope))
            exchange.leave_the_open_requests()
            call = GatewayCall(
                self._servers, self._state, reference, chat, self._credentials(headers), caller
            )
            serve = gate if mode == "gate" else observe
            try:
                await _await_work(asyncio.create_task(serve(call)), receive, caller)
            finally:
                if call.verdict is not None:
                    scope[TALLY] = call.verdict.tally

    async def models(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass on a request for the list of models."""
        servers = self._servers
        caller = Caller(send)
        credentials = self._credentials(dict(scope["headers"]))

        async def pass_on() -> None:
            async with servers.in_time(servers.upstream):
                response, content = await servers.upstream.read("models", None, credentials)
            await caller.reply(200, passed_back(response), content)

        await _await_work(asyncio.create_task(pass_on()), receive, caller)

    def _credentials(self, headers: Headers) -> Headers:
        """Return the headers that sign the caller in upstream.

        There are none if Demur has keys, since the caller's key is then one of Demur's.
        """
        if self._state.settings.has_keys:
            return {}
        return {name: headers[name] for name in _CREDENTIALS if name in headers}


async def _await_work(work: asyncio.Task[None], receive: Receive, caller: Caller) -> None:
    """Wait for the work, and end it if the caller hangs up. An error in mid-stream becomes its last event."""
    try:
        await while_the_caller_waits(work, receive)
    except VerbatimError as reply:
        await caller.reply(reply.status, reply.headers, reply.content)
    except Exception as error:
        if caller.is_streaming:
            await caller.end_stream([bytes(in_openais_shape(error).body)])
            if isinstance(error, DemurError):
                return  # the caller has been told, and there is no fault to log
        raise
