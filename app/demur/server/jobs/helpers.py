"""Starts, watches and ends a worker's helper processes, which run its large jobs.

Parsing a body and writing a reply hold the GIL, so a thread is not enough for large ones. A helper starts
when a job needs it. It is ended when it has been idle, when its job is dropped, or when it takes too much
memory. `helper_process.py` has the code that runs inside it.
"""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from mmap import PAGESIZE, mmap
from pathlib import Path
from typing import Any

from demur.engine.operations.base import Resources
from demur.errors import DemurError, LimitError, UnavailableError
from demur.reading.wire.body import SMALL_BODY_BYTES, Body
from demur.server.jobs.helper_process import StoreCall, receive_in_blocks, send, serve
from demur.server.jobs.job import Job, Reply
from demur.server.settings import Settings

_WATCH_SECONDS = 0.01  # in which a process can take some tens of MB


class _Helper:
    """One helper process, which starts with its first job, and the worker's end of its pipe."""

    def __init__(self, resources: Resources, settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self._resources = resources
        self._pipe, self._helpers_end = context.Pipe()
        self._process = context.Process(
            target=serve, args=(self._helpers_end, settings.device, settings.threads)
        )
        # A job that turns out to need a text model comes back to the worker, which then needs its body.
        self._may_come_back = settings.has_text_models
        self._most_mb = settings.job_memory_mb
        self._ended = False
        self._starting = threading.Lock()  # so that no process starts after `end` has looked for one
        self.idle_timer: asyncio.TimerHandle | None = None

    @property
    def is_gone(self) -> bool:
        """Whether it has been ended, or has died."""
        return self._ended or self._process.exitcode is not None

    def ask(self, job: Job, body: Body) -> Reply:
        """Send a job, answer the helper's calls to the store, and return the reply.

        This blocks its thread.
        """
        try:
            with self._starting:
                if not self._ended and self._process.pid is None:
                    self._process.start()
                self._helpers_end.close()
            send(self._pipe, job, body)
            if isinstance(body, bytearray) and not self._may_come_back:
                body.clear()  # the helper is about to hold it twice, as it parses
            header, blocks = self._receive()
            while isinstance(header, StoreCall):
                send(self._pipe, self._call_store(header))
                header, blocks = self._receive()
        except (EOFError, OSError):
            self.end()
            raise UnavailableError("The process with this job died, perhaps of too little memory.") from None
        if isinstance(header, Exception):
            raise header
        tally, status = header
        return Reply(blocks, tally, status)

    def _receive(self) -> tuple[Any, list[Body | mmap]]:
        """Wait for the helper's next message, and end the helper if its job outgrows its memory."""
        try:
            while not self._pipe.poll(_WATCH_SECONDS):
                _check_job_memory(self._process.pid, 0, self._most_mb)
            header, size = self._pipe.recv()
            if size > SMALL_BODY_BYTES:  # a small reply may tell of a change that is already stored
                _check_job_memory(self._process.pid, size, self._most_mb)
        except LimitError:
            self.end()
            raise
        return header, receive_in_blocks(self._pipe, size)

    def _call_store(self, call: StoreCall) -> object:
        """Make a call for the helper, and return its result or its refusal."""
        try:
            part = getattr(self._resources, call.part)
            return getattr(part, call.method)(*call.arguments)
        except DemurError as refusal:
            return refusal
        except BaseException:
            self.end()  # it would wait for ever
            raise

    def end(self) -> None:
        """Kill the process, and wait until it is gone."""
        with self._starting:
            self._ended = True
            if self._process.pid is not None:
                self._process.kill()
                self._process.join()


def _check_job_memory(pid: int | None, reply_bytes: int, most_mb: float) -> None:
    """Refuse a job if its helper, with the worker's copy of its reply, takes more than `most_mb`.

    This catches whatever the estimates made from the job's shapes have missed.
    """
    if _private_bytes(pid) + reply_bytes > most_mb * 2**20:
        raise LimitError(
            f"The job needs over {most_mb:g} MB of memory. Send tensors as bytes, send fewer items, "
            "or raise DEMUR_JOB_MEMORY_MB."
        )


def _private_bytes(pid: int | None) -> int:
    """Read a process's resident memory, less the files that it maps. Only Linux tells; elsewhere it is 0."""
    try:
        pages = Path(f"/proc/{pid}/statm").read_text().split()
    except OSError:
        return 0
    resident_pages = int(pages[1])
    file_pages = int(pages[2])
    return (resident_pages - file_pages) * PAGESIZE


class Helpers:
    """A worker's pool of helpers. It is used only from the event loop, so it needs no lock."""

    def __init__(self, resources: Resources, settings: Settings) -> None:
        self._resources = resources
        self._settings = settings
        self._turns = asyncio.Semaphore(settings.job_processes)
        # One thread waits on each busy helper, and ending a helper takes another.
        self._threads = ThreadPoolExecutor(2 * settings.job_processes + 2, "helper")
        self._idle: list[_Helper] = []
        self._busy: set[_Helper] = set()

    def close(self) -> None:
        """End every helper, idle or busy."""
        for helper in list(self._idle):
            self._retire(helper)
        for helper in list(self._busy):  # their time to finish is up
            helper.end()
        self._threads.shutdown()

    async def perform(self, job: Job, body: Body) -> Reply:
        """Run a job in a helper once one is free, and return the reply. Cancelling this ends the helper."""
        async with self._turns:
            helper = self._take()
            self._busy.add(helper)
            try:
                return await asyncio.wrap_future(self._threads.submit(helper.ask, job, body))
            except asyncio.CancelledError:
                self._busy.discard(helper)
                if not helper.is_gone:
                    self._threads.submit(helper.end)
                helper = _Helper(self._resources, self._settings)  # an unstarted one goes idle in its place
                raise
            finally:
                self._busy.discard(helper)
                loop = asyncio.get_running_loop()
                helper.idle_timer = loop.call_later(self._settings.helper_idle_s, self._retire, helper)
                self._idle.append(helper)

    def _take(self) -> _Helper:
        """Return the living helper that was used last, or else a new one."""
        while self._idle:
            helper = self._idle.pop()
            if helper.idle_timer is not None:
                helper.idle_timer.cancel()
            if not helper.is_gone:
                return helper
        return _Helper(self._resources, self._settings)

    def _retire(self, helper: _Helper) -> None:
        """End a helper if it is still idle."""
        if helper in self._idle:
            self._idle.remove(helper)
            self._threads.submit(helper.end)
