"""`Client` and `AsyncClient`, which carry out the calls that the methods in `routes.py` build.

A call takes one of three ways: to an engine in this process (`in_process.py`), over a plain socket to a
server on this machine (`local_socket.py`), or through httpx to any server (`over_http.py`).
"""

from __future__ import annotations

import asyncio
import os
from typing import Any, TypeVar

import httpx

from demur_client.calls import Call
from demur_client.in_process import Engine, perform
from demur_client.local_socket import SocketPool
from demur_client.monitor import AsyncEpisodeMonitor, EpisodeMonitor, MonitorSettings
from demur_client.over_http import http_options, local_address, request_of, result_of, transport_errors
from demur_client.routes import Routes

Result = TypeVar("Result")

_DEFAULT_URL = "http://127.0.0.1:8000"
_DEFAULT_TIMEOUT = 30.0


class Client(Routes):
    """Calls Demur, with a method for each route. It is safe to share between threads, and never retries.

    Args:
        url: A server's address (`http://...` or `unix:///...`), or a `demur.Engine` to work with no server.
        api_key: The server's key, if it has one.
        timeout: The seconds to wait for a server's reply. Long jobs wait for `long_job_timeout`.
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
        self._backend: httpx.Client | Engine
        self._sockets: SocketPool | None = None
        if not isinstance(url, str | httpx.URL):
            self._backend = url
            return
        self._backend = httpx.Client(**http_options(url, api_key, timeout, transport, httpx.HTTPTransport))
        address = local_address(url) if transport is None else None
        if address is not None:
            self._sockets = SocketPool(self._backend, address)

    def send(self, call: Call[Result]) -> Result:
        """Carry out a call, and return its result. Every route's method comes through here."""
        if not isinstance(self._backend, httpx.Client):
            return perform(self._backend, call)
        if self._sockets is not None and self._sockets.is_usable:
            return self._sockets.send(call)
        with transport_errors():
            response = self._backend.send(request_of(call, self._backend))
            return result_of(call, response)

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
        """Return a monitor that watches a robot's episodes a step at a time, or records them, or both.

        Args:
            calibration: A `name` or `name@3`. With none, the monitor only records, and calls no server.
            deadline: Each step gets a decision within this many seconds.
            segments: The episode's task, where the calibration was given tasks. `reset` can change it.
            stretch: For work with no end: begin the scores afresh after this many control steps.
                Calibrate on stretches of the same length. A stop stands until `reset`.
            record: A JSON Lines file, to which `finish` appends each episode for `demur episodes`.
            free_runs: The share of episodes, drawn beforehand, that are recorded and not watched. No alarm
                stops them, so their outcomes are true. Use it only where a failure is safe.
            **options: The request's other fields, such as `context`.

        Raises:
            DemurError: The settings cannot work, or `record` cannot be written.

        Example:
            monitor = demur.monitor("arm", deadline=0.05)
            for action in policy:
                if not monitor.step(action):
                    break
                robot.move(action)
        """
        options["segments"] = segments
        settings = MonitorSettings(calibration, deadline, options, stretch, record, free_runs)
        return EpisodeMonitor(self, settings, self._sockets)

    def close(self) -> None:
        """Close the connections to the server. An engine stays open, since it is its owner's to close."""
        if isinstance(self._backend, httpx.Client):
            self._backend.close()
        if self._sockets is not None:
            self._sockets.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Routes):
    """Calls Demur from asyncio. It has the methods of `Client`, to be awaited, and never retries.

    Args:
        url: A server's address (`http://...` or `unix:///...`), or a `demur.Engine` to work with no server.
        api_key: The server's key, if it has one.
        timeout: The seconds to wait for a server's reply. Long jobs wait for `long_job_timeout`.
        transport: An httpx transport, in place of the network.

    Example:
        async with AsyncClient("http://127.0.0.1:8000") as demur:
            result = await demur.score_logits(logits, calibration="pets")
    """

    def __init__(
        self,
        url: str | Engine = _DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = _DEFAULT_TIMEOUT,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._backend: httpx.AsyncClient | Engine
        if isinstance(url, str | httpx.URL):
            options = http_options(url, api_key, timeout, transport, httpx.AsyncHTTPTransport)
            self._backend = httpx.AsyncClient(**options)
        else:
            self._backend = url

    async def send(self, call: Call[Result]) -> Result:
        """Carry out a call, and return its result. An engine does the work in a thread."""
        if not isinstance(self._backend, httpx.AsyncClient):
            return await asyncio.to_thread(perform, self._backend, call)
        with transport_errors():
            response = await self._backend.send(request_of(call, self._backend))
            return result_of(call, response)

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
        """Return a monitor whose `step`, `extend` and `finish` are awaited. This method itself is not.

        It takes the arguments of `Client.monitor`.
        """
        options["segments"] = segments
        settings = MonitorSettings(calibration, deadline, options, stretch, record, free_runs)
        return AsyncEpisodeMonitor(self, settings)

    async def close(self) -> None:
        """Close the connections to the server. An engine stays open, since it is its owner's to close."""
        if isinstance(self._backend, httpx.AsyncClient):
            await self._backend.aclose()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
