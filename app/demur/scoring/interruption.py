"""Ends long work in a thread, which cannot be killed, once no one waits for it.

A server puts an event in `ABANDONED` before it runs a job, and sets that event if it drops the job. Long work
calls `stop_if_abandoned` between its steps.
"""

from contextvars import ContextVar
from threading import Event

from demur.errors import UnavailableError

ABANDONED: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def stop_if_abandoned() -> None:
    """Raise an `UnavailableError` if the job that this thread runs has been dropped."""
    abandoned = ABANDONED.get()
    if abandoned is not None and abandoned.is_set():
        raise UnavailableError("The job was dropped.")
