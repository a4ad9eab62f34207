"""Queues of jobs of one sort. Each sort has its own room and threads, so none can crowd out another."""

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
    def __init__(self, room: int, threads: int) -> None:
        self._room, self._threads = room, ThreadPoolExecutor(threads, "lane")

    @contextmanager
    def place(self) -> Iterator[None]:
        if self._room == 0:
            raise BusyError("Too many jobs like this one are under way. Try again shortly.")
        self._room -= 1
        try:
            yield
        finally:
            self._room += 1

    async def run(self, work: Callable[[], Value]) -> Value:
        """If this is cancelled, work that has not started never does."""
        abandoned = Event()

        def watched() -> Value:
            ABANDONED.set(abandoned)
            return work()

        with self.place():
            try:
                return await asyncio.wrap_future(self._threads.submit(watched))
            finally:
                abandoned.set()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
