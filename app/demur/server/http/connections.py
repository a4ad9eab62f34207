"""Extends uvicorn's HTTP protocol, to end connections whose caller has stalled.

A caller may stall while it sends a request's head (its first line and headers), or while it takes the reply.
ASGI shows an application neither, and gives it no way to drop what is waiting to be sent. `demur serve` hands
`TimedProtocol` to uvicorn.
"""

import asyncio
from functools import cache
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from demur.server.http.upload import HAS_ARRIVED
from demur.server.settings import load_settings


@cache
def _patience() -> float:
    """Return the seconds for which a caller may stall."""
    return load_settings().upload_timeout_s


class _InOnePacket:
    """Wraps a transport, and holds a reply's head until its body comes, so a caller gets both in one read."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self._has_begun = False

    def write(self, data: bytes) -> None:
        if not self._has_begun and data.startswith(b"HTTP/1.1 200"):  # which to a POST always has a body
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""
        self._has_begun = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class TimedProtocol(HttpToolsProtocol):
    """Serves one connection, with a timer on each request's head and on each pause in sending.

    Its methods are callbacks of asyncio and of the HTTP parser. `cycle` is uvicorn's current request.
    """

    _head_timer: asyncio.TimerHandle | None = None
    _send_timer: asyncio.TimerHandle | None = None
    _is_ending = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # so that any unsent byte pauses writing
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._head_timer, self._send_timer):
            if timer is not None:
                timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Take in bytes, and start the timer if they begin a new request's head."""
        super().data_received(data)
        if self._head_timer is None and (self.cycle is None or self.cycle.response_complete):
            self._await_head()

    def on_headers_complete(self) -> None:
        """Stop the head's timer, and have the reply to a POST sent in one packet."""
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None
        super().on_headers_complete()
        if self.cycle is not None and self.scope["method"] == "POST":
            self.cycle.transport = cast(asyncio.Transport, _InOnePacket(self.transport))

    def on_message_complete(self) -> None:
        """Note that the whole body has arrived, so that reading it needs no timer."""
        super().on_message_complete()
        if self.cycle is not None and not self.cycle.more_body:
            self.scope[HAS_ARRIVED] = True  # type: ignore[literal-required]

    def pause_writing(self) -> None:
        """Start the timer on a caller who is not taking the reply."""
        super().pause_writing()
        if self._send_timer is None:
            self._send_timer = self.loop.call_later(_patience(), self.transport.abort)

    def resume_writing(self) -> None:
        """Stop that timer, unless the server is shutting down."""
        super().resume_writing()
        if self._send_timer is not None and not self._is_ending:  # a trickle must not keep the server alive
            self._send_timer.cancel()
            self._send_timer = None

    def shutdown(self) -> None:
        self._is_ending = True
        super().shutdown()

    def _await_head(self) -> None:
        """Start the timer that ends the connection unless a request's head is complete in time."""
        self._head_timer = self.loop.call_later(_patience(), self.transport.abort)
