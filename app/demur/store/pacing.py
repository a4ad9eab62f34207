"""Work that no one is in a hurry for, done so that the other threads seldom wait for the GIL."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Value = TypeVar("Value")

_WORK_SECONDS, _REST_SECONDS = 0.0002, 0.0006
_thread = threading.local()


def rest_if_due() -> None:
    """Call it often. It rests after each short stretch of work."""
    if time.perf_counter() > getattr(_thread, "works_until", 0.0):
        time.sleep(_REST_SECONDS)
        _thread.works_until = time.perf_counter() + _WORK_SECONDS


def with_rests(values: Iterable[Value]) -> Iterator[Value]:
    for value in values:
        rest_if_due()
        yield value
