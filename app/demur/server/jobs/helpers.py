"""Helper processes. Parsing a body and writing a reply hold the GIL, so a thread is not enough for large
ones.

A helper starts when a job needs it, and is ended when it is idle or its job is dropped.
"""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from mmap import mmap
from typing import Any

from demur.engine.operations.base import Resources
from demur.errors import DemurError, LimitError, UnavailableError
from demur.reading.wire.body import SMALL_BODY_BYTES, Body
from demur.server.jobs.helper_process import StoreCall, receive_in_blocks, send, serve
from demur.server.jobs.job import Job, Reply
from demur.server.jobs.memory import check_job_memory
from demur.server.settings import Settings

_WATCH_SECONDS = 0.01  # in which a process can take some tens of MB


class _Helper:
    def __init__(self, resources: Resources, settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self._resources = resources
        self._pipe, self._theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(self._theirs, settings.device, settings.threads))
        self._may_come_back = settings.has_text_models  # a job that needs them
        self._most_mb = settings.job_memory_mb
        self._ended, self._starting = False, threading.Lock()
        self.idle_timer: asyncio.TimerHandle | None = None

    @property
    def is_gone(self) -> bool:
        return self._ended or self._process.exitcode is not None

    def ask(self, job: Job, body: Body) -> Reply:
        try:
            with self._starting:
                if not self._ended and self._process.pid is None:
                    self._process.start()
                self._theirs.close()
            send(self._pipe, job, body)
            if isinstance(body, bytearray) and not self._may_come_back:
                body.clear()  # the helper is about to hold it twice, as it parses
            while isinstance((message := self._receive())[0], StoreCall):
                send(self._pipe, self._call_store(message[0]))
        except (EOFError, OSError):
            self.end()
            raise UnavailableError("The process with this job died, perhaps of too little memory.") from None
        outcome, reply = message
        if isinstance(outcome, Exception):
            raise outcome
        return Reply(reply, *outcome)

    def _receive(self) -> tuple[Any, list[Body | mmap]]:
        """Wait for the helper's next message, and end the helper if its job outgrows its memory."""
        try:
            while not self._pipe.poll(_WATCH_SECONDS):
                check_job_memory(self._process.pid, 0, self._most_mb)
            about, size = self._pipe.recv()
            if size > SMALL_BODY_BYTES:  # a small reply may tell of a change that is already stored
                check_job_memory(self._process.pid, size, self._most_mb)
        except LimitError:
            self.end()
            raise
        return about, receive_in_blocks(self._pipe, size)

    def _call_store(self, call: StoreCall) -> object:
        try:
            return getattr(getattr(self._resources, call.part), call.method)(*call.arguments)
        except DemurError as refusal:
            return refusal
        except BaseException:
            self.end()  # it would wait for ever
            raise

    def end(self) -> None:
        with self._starting:
            self._ended = True
            if self._process.pid is not None:
                self._process.kill()
                self._process.join()


class Helpers:
    def __init__(self, resources: Resources, settings: Settings) -> None:
        self._resources, self._settings = resources, settings
        self._turns = asyncio.Semaphore(settings.job_processes)
        self._threads = ThreadPoolExecutor(
            2 * settings.job_processes + 2, "helper"
        )  # ending one takes another
        self._idle: list[_Helper] = []
        self._busy: set[_Helper] = set()

    def close(self) -> None:
        for helper in list(self._idle):
            self._retire(helper)
        for helper in list(self._busy):  # their time to finish is up
            helper.end()
        self._threads.shutdown()

    async def perform(self, job: Job, body: Body) -> Reply:
        async with self._turns:
            helper = self._take()
            self._busy.add(helper)
            try:
                return await asyncio.wrap_future(self._threads.submit(helper.ask, job, body))
            except asyncio.CancelledError:
                self._busy.discard(helper)
                if not helper.is_gone:
                    self._threads.submit(helper.end)
                helper = _Helper(self._resources, self._settings)
                raise
            finally:
                self._busy.discard(helper)
                loop = asyncio.get_running_loop()
                helper.idle_timer = loop.call_later(self._settings.helper_idle_s, self._retire, helper)
                self._idle.append(helper)

    def _take(self) -> _Helper:
        while self._idle:
            helper = self._idle.pop()
            if helper.idle_timer is not None:
                helper.idle_timer.cancel()
            if not helper.is_gone:
                return helper
        return _Helper(self._resources, self._settings)

    def _retire(self, helper: _Helper) -> None:
        if helper in self._idle:
            self._idle.remove(helper)
            self._threads.submit(helper.end)
