"""Writes the server's log: one line of JSON for each event or request, on standard error.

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
_LINES_IN_A_WRITE = 12  # a pipe keeps a write of under 4 KB whole among other workers' writes


def frames_of(error: BaseException) -> str:
    """Describe an error by its type and where it was raised, but not its message, which may quote input."""
    stack = traceback.extract_tb(error.__traceback__)
    innermost_first = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in reversed(stack)]
    notes = getattr(error, "__notes__", ())  # such as a helper's own frames
    return " < ".join([type(error).__name__, *notes, *innermost_first])


def _line(when: float, level: str, **fields: Any) -> bytes:
    event = {"time": datetime.fromtimestamp(when, UTC), "level": level, "pid": os.getpid(), **fields}
    return orjson.dumps(event)


class JsonFormatter(logging.Formatter):
    """Formats the records of Python's logging as lines of JSON."""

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
    """Logs a line for each request.

    A thread writes the lines, so a log reader that stalls costs old lines and never delays a robot's step.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_MOST_WAITING)
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._write, name="request-log", daemon=True)
        self._writer.start()

    def add(self, fields: dict[str, Any]) -> None:
        """Queue a request's line. This never waits."""
        self._waiting.append((time.time(), fields))

    def close(self) -> None:
        """Stop the thread, and give it up to a second to write what is left."""
        self._closed.set()
        self._writer.join(1)

    def _write(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS) or self._waiting:
            while self._waiting:
                lines = []
                for _ in range(min(_LINES_IN_A_WRITE, len(self._waiting))):
                    when, fields = self._waiting.popleft()
                    level = "error" if fields["status"] >= 500 else "info"
                    lines.append(_line(when, level, **fields) + b"\n")
                with suppress(OSError, ValueError):
                    os.write(sys.stderr.fileno(), b"".join(lines))
