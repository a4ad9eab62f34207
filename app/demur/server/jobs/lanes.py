"""Runs jobs in lanes. A lane is a bounded queue with threads of its own.

Each sort of job has its own lane, so that none can crowd out another.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import TypeVar

from demur.errors import BusyError
from demur.scoring.interruption import ABANDONED

Value = TypeVar("Value")


class Lane:
    """Runs up to `room` jobs, counting those that wait. Only the event loop uses it, so it needs no lock."""

    def __init__(self, room: int, threads: int) -> None:
        self._room = room
        self._threads = ThreadPoolExecutor(threads, "lane")

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Take up one job's room for the length of the block, or refuse if the lane is full."""
        if self._room == 0:
            raise BusyError("Too many jobs like this one are under way. Try again shortly.")
        self._room -= 1
        try:
            yield
        finally:
            self._room += 1

    async def run(self, work: Callable[[], Value]) -> Value:
        """Run `work` in one of the lane's threads, and return its result.

        If this is cancelled, work that has not started never does, and work under way is told through
        `ABANDONED`.
        """
        abandoned = Event()

        def watched() -> Value:
            ABANDONED.set(abandoned)
            return work()

        with self.slot():
            try:
                return await asyncio.wrap_future(self._threads.submit(watched))
            finally:
                abandoned.set()

    def close(self) -> None:
        """Drop the work that has not started, without waiting for the rest."""
        self._threads.shutdown(wait=False, cancel_futures=True)
