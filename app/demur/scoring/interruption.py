"""Ending long work in a thread, which cannot be killed, once no one waits for it."""

from contextvars import ContextVar
from threading import Event

from demur.errors import UnavailableError

ABANDONED: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def stop_if_abandoned() -> None:
    if (abandoned := ABANDONED.get()) is not None and abandoned.is_set():
        raise UnavailableError("The job was dropped.")
