"""The gateway's side of HTTP: reading a call, serving it while its caller waits, and ending it."""

import asyncio

from starlette.datastructures import State
from starlette.types import Receive, Scope, Send

from demur.errors import DemurError
from demur.server.gateway.call import Call, Servers
from demur.server.gateway.caller import Caller
from demur.server.gateway.chat import Chat
from demur.server.gateway.gating import gate
from demur.server.gateway.observing import observe
from demur.server.gateway.upstream import Headers, VerbatimError, passed_back
from demur.server.http.problems import in_openais_shape
from demur.server.http.routes import TALLY, while_the_caller_waits
from demur.server.http.upload import HAS_ARRIVED, Exchange

_CREDENTIALS = (b"authorization", b"openai-organization", b"openai-project")


class Gateway:
    def __init__(self, state: State) -> None:
        self._state, self._servers = state, Servers.named_in(state.settings)

    async def close(self) -> None:
        await self._servers.close()

    async def chat(self, mode: str, reference: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request for a chat completion, under `gate` or `observe`."""
        headers, caller = dict(scope["headers"]), Caller(send)
        with Exchange(self._state.intake, int(headers.get(b"content-length", 0))) as exchange:
            chat = await Chat.read(await exchange.read(receive, HAS_ARRIVED in scope))
            exchange.leave_the_open_requests()
            call = Call(self._servers, self._state, reference, chat, self._credentials(headers), caller)
            try:
                await _served(
                    asyncio.create_task((gate if mode == "gate" else observe)(call)), receive, caller
                )
            finally:
                scope[TALLY] = call.verdict and call.verdict.tally

    async def models(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass on a request for the list of models."""
        servers, caller = self._servers, Caller(send)

        async def pass_on() -> None:
            async with servers.in_time(servers.upstream):
                response, content = await servers.upstream.read(
                    "models", None, self._credentials(dict(scope["headers"]))
                )
            await caller.reply(200, passed_back(response), content)

        await _served(asyncio.create_task(pass_on()), receive, caller)

    def _credentials(self, headers: Headers) -> Headers:
        """Give those that are for the upstream. Where Demur has keys, the caller's is one of those."""
        if self._state.settings.has_keys:
            return {}
        return {name: headers[name] for name in _CREDENTIALS if name in headers}


async def _served(work: asyncio.Task[None], receive: Receive, caller: Caller) -> None:
    """Wait for the work, and end it if the caller hangs up. An error in mid-stream becomes its last event."""
    try:
        await while_the_caller_waits(work, receive)
    except VerbatimError as reply:
        await caller.reply(reply.status, reply.headers, reply.content)
    except Exception as error:
        if caller.is_streaming:
            await caller.end_stream([bytes(in_openais_shape(error).body)])
        if not (caller.is_streaming and isinstance(error, DemurError)):
            raise
