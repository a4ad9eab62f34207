"""Writing to the application that called the gateway: a whole reply, or a stream of events."""

from collections.abc import Sequence

import orjson
from starlette.types import Send

from demur.server.gateway import completions
from demur.server.gateway.chat import Chat, Json
from demur.server.gateway.verdicts import ServedBy, Verdict

Headers = Sequence[tuple[bytes, bytes]]

_JSON = (b"content-type", b"application/json")
_EVENTS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
DONE = b"[DONE]"


def event(data: bytes) -> bytes:
    return b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"


class Caller:
    def __init__(self, send: Send) -> None:
        self._send, self.is_streaming = send, False

    async def reply(self, status: int, headers: Headers, content: bytes) -> None:
        headers = [*headers, (b"content-length", b"%d" % len(content))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": content})

    async def complete(
        self, chat: Chat, completion: Json, verdict: Verdict, served_by: ServedBy, headers: Headers = ()
    ) -> None:
        """Send a whole completion in the form that was asked for."""
        headers, shown = [*_but_the_type(headers), *verdict.headers()], {"demur": verdict.shown(served_by)}
        if not chat.is_streamed:
            await self.reply(200, [_JSON, *headers], orjson.dumps(completion | shown))
            return
        chunks = list(completions.as_chunks(completion, chat.wants_usage))
        chunks[-1] |= shown
        events = [*map(orjson.dumps, chunks), DONE]
        await self.reply(200, [*_EVENTS, *headers], b"".join(map(event, events)))

    async def begin_stream(self, headers: Headers) -> None:
        self.is_streaming = True
        headers = [*_EVENTS, *_but_the_type(headers)]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def send_event(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": event(data), "more_body": True})

    async def end_stream(self, last: Sequence[bytes]) -> None:
        await self._send({"type": "http.response.body", "body": b"".join(map(event, last))})


def as_json(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [_JSON, *_but_the_type(headers)]


def _but_the_type(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name != b"content-type"]
