"""Keeping Python's garbage collector from walking the caller's whole heap while a large reply is read."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Put off collections, which a reply's thousands of lists would set off again and again to no use."""
    was_running = gc.isenabled()
    try:
        if was_running:  # else another thread may start it between these two lines, and it would stay off
            gc.disable()
        yield
    finally:
        if was_running:
            gc.enable()
