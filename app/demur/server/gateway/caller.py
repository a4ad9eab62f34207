"""Writes to the application that called the gateway: a whole reply, or a stream of server-sent events."""

from collections.abc import Sequence

import orjson
from starlette.types import Send

from demur.server.gateway import completions
from demur.server.gateway.chat import ChatRequest, Json
from demur.server.gateway.verdicts import ReplyVerdict, ServedBy

Headers = Sequence[tuple[bytes, bytes]]

_JSON = (b"content-type", b"application/json")
_EVENTS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
DONE = b"[DONE]"


def event(data: bytes) -> bytes:
    """Frame data as one server-sent event."""
    return b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"


class Caller:
    """The application that is waiting for the gateway's reply."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.is_streaming = False  # once it is, the status has gone out and cannot be changed

    async def reply(self, status: int, headers: Headers, content: bytes) -> None:
        """Send a whole HTTP response."""
        headers = [*headers, (b"content-length", b"%d" % len(content))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": content})

    async def complete(
        self,
        chat: ChatRequest,
        completion: Json,
        verdict: ReplyVerdict,
        served_by: ServedBy,
        headers: Headers = (),
    ) -> None:
        """Send a finished completion with its verdict, as JSON or, if the caller asked, as a stream."""
        headers = [*_without_content_type(headers), *verdict.headers()]
        demur_key = {"demur": verdict.as_json(served_by)}
        if not chat.is_streamed:
            await self.reply(200, [_JSON, *headers], orjson.dumps(completion | demur_key))
            return
        chunks = list(completions.as_chunks(completion, chat.wants_usage))
        chunks[-1] |= demur_key
        events = [*map(orjson.dumps, chunks), DONE]
        await self.reply(200, [*_EVENTS, *headers], b"".join(map(event, events)))

    async def begin_stream(self, headers: Headers) -> None:
        """Send the status and the headers of a stream of events."""
        self.is_streaming = True
        headers = [*_EVENTS, *_without_content_type(headers)]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def send_event(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": event(data), "more_body": True})

    async def end_stream(self, last: Sequence[bytes]) -> None:
        """Send the last events, and close the stream."""
        await self._send({"type": "http.response.body", "body": b"".join(map(event, last))})


def as_json(headers: Headers) -> list[tuple[bytes, bytes]]:
    """Return the headers with their content type set to JSON."""
    return [_JSON, *_without_content_type(headers)]


def _without_content_type(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name != b"content-type"]
