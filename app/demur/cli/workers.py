"""Runs `demur serve` in one process, or in several under a supervisor that replaces any that dies or freezes.

The supervisor never waits for one worker. Each reports to it once a second, and it listens to all at once.
"""

import asyncio
import logging
import math
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import uvicorn

_APP = "demur.server.http.app:create_app"
_COULD_NOT_START = 3  # the exit status, as uvicorn's own is with one worker
_REPORT_SECONDS = 1.0
_FROZEN_SECONDS = 120.0  # a worker that is importing or parsing reports late
_FROZEN_SECONDS_WHEN_STOPPING = 20.0  # within the 30 that Kubernetes allows by default
_RETRY_SECONDS = 10.0  # each start takes a core for a few seconds

_log = logging.getLogger(__name__)


def run_workers(workers: int, finishing_seconds: float, **options: Any) -> None:
    """Serve until SIGTERM or SIGINT, and then give the requests in flight `finishing_seconds` to finish.

    `options` are uvicorn's.
    """
    options |= {
        "factory": True,
        "workers": workers,
        "timeout_keep_alive": 5,  # the docs and the client rely on it
        "timeout_graceful_shutdown": math.ceil(finishing_seconds),
    }
    if workers == 1:
        uvicorn.run(_APP, **options)
        return
    config = uvicorn.Config(_APP, **options)
    with config.bind_socket() as listener:
        supervisor = _Supervisor(config, listener)
        try:
            was_told_to_stop = supervisor.keep_workers_running()
        finally:
            supervisor.stop_workers(finishing_seconds)
    if not was_told_to_stop:
        sys.exit(_COULD_NOT_START)


class _Worker:
    """Starts a worker process, and holds what the supervisor knows of it."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        context = multiprocessing.get_context("spawn")  # neither CUDA nor threads survive a fork
        self.pipe, workers_end = context.Pipe()
        self.process = context.Process(target=_work, args=(config, listener, workers_end))
        self.process.start()
        workers_end.close()
        self.has_started = False
        self.silent_seconds = 0.0

    def take_reports(self, seconds_passed: float) -> None:
        """Read what the worker has reported since the last call, without waiting."""
        self.silent_seconds += seconds_passed
        if self.pipe.closed:
            return
        try:
            while self.pipe.poll():
                self.has_started = self.pipe.recv()
                self.silent_seconds = 0.0
        except (EOFError, OSError):
            self.pipe.close()

    def kill(self, why: str) -> None:
        _log.warning("Killing worker %s, which %s", self.process.pid, why)
        self.process.kill()


class _Supervisor:
    """Keeps a number of workers serving on one shared socket."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        self._config = config
        self._listener = listener
        self._workers: list[_Worker] = []
        self._retry_times: list[float] = []  # one for each worker that could not start
        self._is_told_to_stop = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note_signal)

    def keep_workers_running(self) -> bool:
        """Return True when a signal says to stop, and False when no worker can start."""
        for _ in range(self._config.workers):
            self._start_worker()
        while self._workers:
            self._listen()
            if self._is_told_to_stop:
                return True
            for worker in list(self._workers):
                self._replace_if_lost(worker)
            self._retry_if_due()
        _log.error("A worker could not start, and no other is serving. Stopping.")
        return False

    def stop_workers(self, finishing_seconds: float) -> None:
        """Wait for the workers to finish their requests, and kill those that are frozen or overdue."""
        self._listener.close()  # or new callers would queue for no one
        for worker in self._workers:
            with suppress(OSError):
                worker.pipe.send("stop")
        deadline = time.monotonic() + finishing_seconds + _FROZEN_SECONDS_WHEN_STOPPING
        while self._workers:
            self._listen()
            for worker in list(self._workers):
                if worker.process.is_alive():
                    is_frozen = worker.silent_seconds > _FROZEN_SECONDS_WHEN_STOPPING
                    if not is_frozen and time.monotonic() < deadline:
                        continue
                    worker.kill("has not stopped in time")
                self._workers.remove(worker)

    def _note_signal(self, *_: object) -> None:
        self._is_told_to_stop = True

    def _start_worker(self) -> None:
        self._workers.append(_Worker(self._config, self._listener))

    def _listen(self) -> None:
        """Wait a moment for any worker to report or to end, and take in all the reports."""
        endings = [worker.process.sentinel for worker in self._workers]
        pipes = [worker.pipe for worker in self._workers if not worker.pipe.closed]
        began = time.monotonic()
        wait([*endings, *pipes], _REPORT_SECONDS / 4)
        # Time for which the whole server was paused, as by Ctrl-Z, is not held against a worker.
        seconds_passed = min(time.monotonic() - began, _REPORT_SECONDS)
        for worker in self._workers:
            worker.take_reports(seconds_passed)
        multiprocessing.active_children()  # this clears away the processes that were killed

    def _replace_if_lost(self, worker: _Worker) -> None:
        """Replace a worker that has died or frozen. One that never started is retried later."""
        pid = worker.process.pid
        status = worker.process.exitcode  # None while it lives
        if status is None and worker.silent_seconds <= _FROZEN_SECONDS:
            return
        self._workers.remove(worker)
        if status is None:
            worker.kill("is frozen")
        elif status > 0 and not worker.has_started:
            _log.error("Worker %s could not start, and ended with status %s", pid, status)
            self._retry_times.append(time.monotonic() + _RETRY_SECONDS)
            return
        else:
            _log.warning("Replacing worker %s, which ended with status %s", pid, status)
        self._start_worker()

    def _retry_if_due(self) -> None:
        """Try a start again. While the store is down none succeeds, but a started worker goes on scoring."""
        is_due = bool(self._retry_times) and self._retry_times[0] <= time.monotonic()
        if is_due and any(worker.has_started for worker in self._workers):
            del self._retry_times[0]
            self._start_worker()


def _work(config: uvicorn.Config, listener: socket.socket, pipe: Connection) -> None:
    """Serve requests. This is all that a worker process runs."""
    config.configure_logging()
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt), asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        arguments = server, runner.get_loop(), pipe
        threading.Thread(target=_report, args=arguments, name="report", daemon=True).start()
        runner.run(server.serve([listener]))


def _report(server: uvicorn.Server, loop: asyncio.AbstractEventLoop, pipe: Connection) -> None:
    """Tell the supervisor each second whether this worker has started, and stop the worker when told to."""
    with suppress(EOFError, OSError, RuntimeError):  # the supervisor has gone, or the loop has closed
        while True:
            has_started = server.started
            pipe.send(has_started)
            # Starting may hold the loop for minutes, as a model loads. Later, a stuck loop means frozen.
            if has_started:
                loop_has_turned = threading.Event()
                loop.call_soon_threadsafe(loop_has_turned.set)
                loop_has_turned.wait()
            if pipe.poll(_REPORT_SECONDS):
                pipe.recv()
                _stop(server)
    _stop(server)  # with no supervisor, it would keep the port with no one to stop it


def _stop(server: uvicorn.Server) -> None:
    """Have a worker finish its requests and end."""
    if not server.started:
        os._exit(0)  # it has no requests to finish
    server.should_exit = True
