"""The sync and the async client."""

from __future__ import annotations

import asyncio
import os
from typing import Any, TypeVar

import httpx

from demur_client.calls import Call
from demur_client.direct import DirectLine
from demur_client.in_process import Engine, perform
from demur_client.monitor import AsyncEpisodeMonitor, EpisodeMonitor, Plan
from demur_client.over_http import http_options, local_address, request_of, result_of, transport_errors
from demur_client.routes import Routes

Result = TypeVar("Result")

_DEFAULT_URL = "http://127.0.0.1:8000"
_DEFAULT_TIMEOUT = 30.0


class Client(Routes):
    """A method for each route. It is safe to share between threads, and never retries by itself.

    Args:
        url: A server's address (`http://...` or `unix:///...`), or a `demur.Engine` to work with no server.
        api_key: The server's key, if it has one.
        timeout: Seconds to wait for a server's reply.
        transport: An httpx transport, in place of the network.

    Example:
        with Client("http://127.0.0.1:8000") as demur:
            demur.calibrate("pets", {"logits": held_out}, labels=labels)  # [B, C] and [B]
            if demur.score_logits(logits, calibration="pets").decision: ...
    """

    def __init__(
        self,
        url: str | Engine = _DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = _DEFAULT_TIMEOUT,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._to: httpx.Client | Engine = (
            httpx.Client(**http_options(url, api_key, timeout, transport, httpx.HTTPTransport))
            if isinstance(url, str | httpx.URL)
            else url
        )
        address = local_address(url) if isinstance(url, str | httpx.URL) and transport is None else None
        self._line = DirectLine(self._to, address) if address and isinstance(self._to, httpx.Client) else None

    def send(self, call: Call[Result]) -> Result:
        if not isinstance(self._to, httpx.Client):
            return perform(self._to, call)
        if self._line is not None and self._line.is_usable:
            return self._line.send(call)
        with transport_errors():
            return result_of(call, self._to.send(request_of(call, self._to)))

    def monitor(
        self,
        calibration: str | None = None,
        *,
        deadline: float = 0.1,
        segments: str | int | None = None,
        stretch: int | None = None,
        record: str | os.PathLike[str] | None = None,
        free_runs: float = 0.0,
        **options: Any,
    ) -> EpisodeMonitor:
        """Watch one episode, a step at a time, or record it, or both.

        Args:
            calibration: `name`, or `name@3`. With none, it only records, and calls no server.
            deadline: Each step gets a decision within this many seconds.
            segments: The episode's task, where the calibration was given tasks. `reset` can change it.
            stretch: For work with no end: begin the scores afresh after this many control steps.
                Calibrate on stretches of the same length. A stop stands until `reset`.
            record: A JSON Lines file, to which `finish` appends each episode for `demur episodes`.
            free_runs: The share of episodes, drawn beforehand, that are recorded and not watched. No alarm
                stops them, so their outcomes are true. Use it only where a failure is safe.
            options: The request's other fields, such as `context`.
        """
        plan = Plan(calibration, deadline, options | {"segments": segments}, stretch, record, free_runs)
        return EpisodeMonitor(self, plan, self._line)

    def close(self) -> None:
        """An engine stays open: it is its owner's to close."""
        if isinstance(self._to, httpx.Client):
            self._to.close()
        if self._line is not None:
            self._line.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Routes):
    """Client's methods, to be awaited."""

    def __init__(
        self,
        url: str | Engine = _DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = _DEFAULT_TIMEOUT,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._to: httpx.AsyncClient | Engine = (
            httpx.AsyncClient(**http_options(url, api_key, timeout, transport, httpx.AsyncHTTPTransport))
            if isinstance(url, str | httpx.URL)
            else url
        )

    async def send(self, call: Call[Result]) -> Result:
        if not isinstance(self._to, httpx.AsyncClient):
            return await asyncio.to_thread(perform, self._to, call)
        with transport_errors():
            return result_of(call, await self._to.send(request_of(call, self._to)))

    def monitor(
        self,
        calibration: str | None = None,
        *,
        deadline: float = 0.1,
        segments: str | int | None = None,
        stretch: int | None = None,
        record: str | os.PathLike[str] | None = None,
        free_runs: float = 0.0,
        **options: Any,
    ) -> AsyncEpisodeMonitor:
        """As `Client.monitor`, with steps to be awaited."""
        plan = Plan(calibration, deadline, options | {"segments": segments}, stretch, record, free_runs)
        return AsyncEpisodeMonitor(self, plan)

    async def close(self) -> None:
        if isinstance(self._to, httpx.AsyncClient):
            await self._to.aclose()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
