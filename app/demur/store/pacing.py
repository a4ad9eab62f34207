"""Slows down work that no one is in a hurry for, such as drawing a page.

A thread that rests often lets go of the GIL, so the threads that score seldom wait for it.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Value = TypeVar("Value")

_WORK_SECONDS = 0.0002
_REST_SECONDS = 0.0006
_thread = threading.local()


def rest_if_due() -> None:
    """Sleep briefly if this thread has worked for a stretch since its last rest. Call it often."""
    if time.perf_counter() > getattr(_thread, "works_until", 0.0):
        time.sleep(_REST_SECONDS)
        _thread.works_until = time.perf_counter() + _WORK_SECONDS


def with_rests(values: Iterable[Value]) -> Iterator[Value]:
    """Yield the values, resting between them whenever that is due."""
    for value in values:
        rest_if_due()
        yield value
