"""One JSON line per event on standard error.

No line holds a key, or anything from a request's body but the names of calibrations and refuted segments.
"""

import logging
import os
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson

_FLUSH_SECONDS = 0.05
_MOST_WAITING = 20_000


def frames_of(error: BaseException) -> str:
    """Where it was raised, and not its message, which may quote the input."""
    frames = (
        f"{frame.filename}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    )
    return " < ".join([type(error).__name__, *getattr(error, "__notes__", ()), *reversed(list(frames))])


def _line(when: float, level: str, **fields: Any) -> bytes:
    event = {"time": datetime.fromtimestamp(when, UTC), "level": level, "pid": os.getpid(), **fields}
    return orjson.dumps(event)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        cause = {} if error is None else {"cause": frames_of(error)}
        message = record.getMessage().encode(errors="replace").decode()
        return _line(record.created, record.levelname.lower(), message=message, **cause).decode()


LOG_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "demur.server.logs.JsonFormatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"demur": {"level": "INFO"}, "uvicorn.error": {"level": "INFO"}},
}


class RequestLog:
    """A thread writes the lines, so a log reader that stalls costs old lines and never a robot's step."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_MOST_WAITING)
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._write, name="request-log", daemon=True)
        self._writer.start()

    def add(self, fields: dict[str, Any]) -> None:
        self._waiting.append((time.time(), fields))

    def close(self) -> None:
        self._closed.set()
        self._writer.join(1)

    def _write(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS) or self._waiting:
            while self._waiting:
                # Few at a time: a pipe keeps a write of under 4 KB whole among other workers' writes.
                events = [self._waiting.popleft() for _ in range(min(12, len(self._waiting)))]
                lines = (
                    _line(when, "error" if each["status"] >= 500 else "info", **each) + b"\n"
                    for when, each in events
                )
                with suppress(OSError, ValueError):
                    os.write(sys.stderr.fileno(), b"".join(lines))
