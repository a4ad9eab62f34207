"""Makes the HTTP calls to a model's server, which is the upstream or the fallback.

Each call goes to the address that the operator named, and its reply is limited in size. An error that the
server itself sent is raised as VerbatimError, and any other failure as UpstreamError.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any, NamedTuple, cast

import httpx
import orjson
from httpx_sse import EventSource

from demur.errors import BusyError, DemurError
from demur.server.gateway.limits import MAX_UPSTREAM_CALLS

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # servers such as uvicorn and llama.cpp close a connection after five
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS)
_TIMEOUTS = {"timeout": httpx.Timeout(None, connect=_CONNECT_SECONDS).as_dict()}
_PASSED_BACK = ("content-type", "retry-after", "x-ratelimit-", "x-should-retry")

Json = dict[str, Any]
Headers = Mapping[bytes, bytes]


class UpstreamError(DemurError):
    """A model's server gave no usable reply. The message holds nothing that it sent."""

    status = 502


class UpstreamTimeoutError(UpstreamError):
    """A model's server did not finish within the operator's time limit."""

    status = 504


class TooLargeReplyError(UpstreamError):
    """A server's reply is over the limit."""


class VerbatimError(Exception):
    """A server's reply that is no completion, and can be passed on as it came."""

    def __init__(self, response: httpx.Response, content: bytes) -> None:
        super().__init__(response.status_code)  # else the content would be in its repr, and so in a log
        self.status = response.status_code
        self.content = content
        self.headers = passed_back(response)


def passed_back(response: httpx.Response) -> list[tuple[bytes, bytes]]:
    """Pick the headers that a caller's SDK acts on."""
    pairs = ((name.lower(), value) for name, value in response.headers.raw)
    return [(name, value) for name, value in pairs if name.decode("latin-1").startswith(_PASSED_BACK)]


class _IdleTransport(NamedTuple):
    transport: httpx.AsyncHTTPTransport
    since: float


class Upstream:
    """One model server. Calls to it keep no cookies, follow no redirects and read no proxy settings."""

    def __init__(self, role: str, url: str, key: str | None, most_bytes: int) -> None:
        self.role = role  # "upstream" or "fallback", as messages name it
        self._key = key
        self._most_bytes = most_bytes
        base = httpx.URL(url)
        self._urls = {
            path: base.copy_with(path=f"{base.path.rstrip('/')}/{path}")
            for path in ("chat/completions", "models")
        }
        self._tls = httpx.create_ssl_context()
        # One connection to a transport, since httpx's own pool looks at all of them for each request.
        self._idle: list[_IdleTransport] = []  # the oldest first
        self._n_calls = 0

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().transport.aclose()

    @asynccontextmanager
    async def call(self, path: str, body: Json | None, credentials: Headers) -> AsyncIterator[httpx.Response]:
        """Make a call, and yield a successful response whose body is yet to be read.

        With no body the call is a GET. Leaving the block early drops the connection.
        """
        if self._n_calls >= MAX_UPSTREAM_CALLS:
            raise BusyError(f"Too many calls to the {self.role} are under way. Try again shortly.")
        transport = self._transport()
        self._n_calls += 1
        try:
            with _naming_faults(self.role):
                response = await transport.handle_async_request(self._request(path, body, credentials))
                response.stream = _SizeLimitedStream(
                    cast(httpx.AsyncByteStream, response.stream), self._most_bytes, self.role
                )
                async with aclosing(response):
                    await self._refuse_unless_successful(response)
                    yield response
        except BaseException:
            await transport.aclose()
            raise
        finally:
            self._n_calls -= 1
        self._idle.append(_IdleTransport(transport, time.monotonic()))
        while self._idle and time.monotonic() - self._idle[0].since > _IDLE_SECONDS:
            await self._idle.pop(0).transport.aclose()

    async def read(self, path: str, body: Json | None, credentials: Headers) -> tuple[httpx.Response, bytes]:
        """Make a call, and read all of its reply."""
        async with self.call(path, body, credentials) as response:
            return response, await response.aread()

    def _transport(self) -> httpx.AsyncHTTPTransport:
        """Return the transport that was used last, or a new one if none is idle."""
        if self._idle:
            return self._idle.pop().transport
        return httpx.AsyncHTTPTransport(verify=self._tls, limits=_ONE_CONNECTION)

    def _request(self, path: str, body: Json | None, credentials: Headers) -> httpx.Request:
        """Build a request with the operator's key or, if there is none, the caller's credentials."""
        headers = {b"accept-encoding": b"identity", b"user-agent": b"demur"}
        if self._key is None:
            headers |= credentials
        else:
            headers[b"authorization"] = f"Bearer {self._key}".encode()
        if body is None:
            return httpx.Request("GET", self._urls[path], headers=headers, extensions=_TIMEOUTS)
        headers[b"content-type"] = b"application/json"
        content = orjson.dumps(body)
        return httpx.Request("POST", self._urls[path], headers=headers, content=content, extensions=_TIMEOUTS)

    async def _refuse_unless_successful(self, response: httpx.Response) -> None:
        """Raise an error unless the response is a plain 200. The operator's key is hidden in errors."""
        if response.headers.get("content-encoding", "identity") != "identity":  # it could unpack to any size
            raise UpstreamError(f"The {self.role} sent a compressed reply, though it was asked not to.")
        if response.is_error:
            content = await response.aread()
            if self._key:
                content = content.replace(self._key.encode(), b"***")
            raise VerbatimError(response, content)
        if response.status_code != httpx.codes.OK:
            raise UpstreamError(
                f"The {self.role} replied with the status {response.status_code}. Demur follows no redirect, "
                "so check its URL."
            )


@contextmanager
def _naming_faults(role: str) -> Iterator[None]:
    """Turn httpx's errors into an UpstreamError that says which server failed."""
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout):
        advice = f"Check that the model's server is running at DEMUR_{role.upper()}_URL."
        raise UpstreamError(f"The {role} cannot be reached. {advice}") from None
    except httpx.HTTPError as error:  # its message may quote the server
        raise UpstreamError(f"The {role}'s reply broke off ({type(error).__name__}).") from None


def is_a_stream(response: httpx.Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "")


async def events_in(response: httpx.Response, role: str) -> AsyncGenerator[str, None]:
    """Yield the data of each server-sent event as it comes."""
    with _naming_faults(role):
        async with aclosing(EventSource(response).aiter_sse()) as events:
            async for event in events:
                if event.data:
                    yield event.data


class _SizeLimitedStream(httpx.AsyncByteStream):
    """A response's body that raises TooLargeReplyError once it passes a limit."""

    def __init__(self, stream: httpx.AsyncByteStream, most_bytes: int, role: str) -> None:
        self._stream = stream
        self._most_bytes = most_bytes
        self._role = role

    async def __aiter__(self) -> AsyncIterator[bytes]:
        n_bytes = 0
        async for piece in self._stream:
            n_bytes += len(piece)
            if n_bytes > self._most_bytes:
                raise TooLargeReplyError(
                    f"The {self._role}'s reply is over {self._most_bytes / 2**20:g} MB. Ask for fewer "
                    "tokens, or raise DEMUR_UPSTREAM_MAX_MB."
                )
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
