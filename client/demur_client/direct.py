"""Calls to a server on this machine over a plain socket, since httpx takes longer than the server does.

No name is looked up here, so a robot's every wait can end at its deadline without another thread.
"""

import math
import os
import re
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple, TypeVar

import httpx

from demur_client.calls import Call
from demur_client.encoding import Part, pack_in_parts
from demur_client.errors import DeadlineError, TransportError
from demur_client.over_http import BODY_HEADERS, IDLE_SECONDS, Address, read_reply, route_of

Result = TypeVar("Result")

_STATUS = re.compile(rb"http/1\.1 ([2-5]\d\d) ")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,10})\r\n")
_MEDIA_TYPE = re.compile(rb"\r\ncontent-type:([^\r]*)")
_MOST_PEEKED, _LEAST_WAIT = 2**16, 1e-6


class _Reply(NamedTuple):
    status: int
    media_type: str
    content: bytes
    will_close: bool


class _Idle(NamedTuple):
    connection: socket.socket
    since: float
    process: int  # a forked child that shared its parent's connection could get the parent's reply


class DirectLine:
    """One client's connections. Each carries one call at a time, so threads may share the line."""

    def __init__(self, http: httpx.Client, address: Address) -> None:
        self._http, self._address = http, address
        self._host, self._root = http.base_url.host, http.base_url.raw_path
        self._idle: list[_Idle] = []
        weakref.finalize(self, _close_all, self._idle)
        headers = {"host": http.base_url.netloc.decode()}
        if key := http.headers.get("authorization"):
            headers["authorization"] = key
        self._headers = _as_lines(headers)
        self._headers_of_body = _as_lines(headers | BODY_HEADERS)
        # A step's reply has many tiny arrays, which are quicker to write and to read as JSON.
        self._headers_of_step = _as_lines(headers | BODY_HEADERS | {"accept": "application/json"})

    @property
    def is_usable(self) -> bool:
        return not self._http.is_closed

    def close(self) -> None:
        _close_all(self._idle)

    def send(self, call: Call[Result]) -> Result:
        """Make the call, and wait for its reply."""
        request = self._request(call, self._headers_of_body)
        timeout = self._http.timeout.read if call.timeout is None else call.timeout
        due = math.inf if timeout is None else time.monotonic() + timeout
        connection = self._write(request, due)
        with self._closed_on_failure(connection):
            connection.settimeout(timeout)
            reply = _read_if_whole(connection) or _read_any(connection)
        return self._result(call, connection, reply)

    def attempt(self, call: Call[None], due: float) -> Callable[[], None] | None:
        """Send a step. Where its reply is not whole by `due`, this gives the rest, for another thread."""
        connection = self._write(self._request(call, self._headers_of_step), due)
        with self._closed_on_failure(connection):
            _wait_until(connection, due)
            try:
                reply = _read_if_whole(connection)
            except TimeoutError:
                reply = None
        if reply is None:
            return partial(self._finish, call, connection)
        self._result(call, connection, reply)
        return None

    def _finish(self, call: Call[None], connection: socket.socket) -> None:
        with self._closed_on_failure(connection):
            connection.settimeout(call.timeout)
            reply = _read_any(connection)
        self._result(call, connection, reply)

    def _request(self, call: Call[Any], headers_of_body: bytes) -> list[Part]:
        first_line = _first_line(call.operation, call.subject, self._root)
        if call.body is None:
            return [first_line + self._headers + b"\r\n"]
        body = pack_in_parts(call.fields)
        head = b"%s%scontent-length: %d\r\n\r\n" % (first_line, headers_of_body, sum(map(len, body)))
        return [head + body[0], *body[1:]]

    def _write(self, request: list[Part], due: float) -> socket.socket:
        """Send a request, and give the connection on which its reply will come."""
        kept = self._still_open()
        connection = kept or self._new_socket()
        with self._closed_on_failure(connection):
            if kept is None:
                _wait_until(connection, due)
                connection.connect(self._address.place)
            with suppress(ConnectionError):  # a server that hangs up on a long body has already said why
                for part in request:
                    _wait_until(connection, due)
                    connection.sendall(part)
        return connection

    def _result(self, call: Call[Result], connection: socket.socket, reply: _Reply) -> Result:
        if reply.will_close or not self.is_usable:
            connection.close()
        else:
            self._idle.append(_Idle(connection, time.monotonic(), os.getpid()))
        return read_reply(call, reply.status, reply.media_type, reply.content, self._host)

    def _still_open(self) -> socket.socket | None:
        """Take the connection that was used last, if the server has not closed it nor is about to."""
        try:
            connection, since, process = self._idle.pop()
        except IndexError:
            return None
        if process == os.getpid() and time.monotonic() - since < IDLE_SECONDS and _is_silent(connection):
            return connection
        connection.close()
        _close_all(self._idle)  # they are older still
        return None

    def _new_socket(self) -> socket.socket:
        try:
            connection = socket.socket(self._address.family)
        except OSError as error:
            raise self._unreachable(error) from error
        if not isinstance(self._address.place, str):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    @contextmanager
    def _closed_on_failure(self, connection: socket.socket) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError):
                raise DeadlineError("Demur did not reply in time.") from error
            if isinstance(error, OSError | HTTPException):
                raise self._unreachable(error) from error
            raise

    def _unreachable(self, error: Exception) -> TransportError:
        return TransportError(f"Demur cannot be reached at {self._address.place}: {error!r}")


@lru_cache(maxsize=256)
def _first_line(operation: str, subject: str | None, root: bytes) -> bytes:
    method, path = route_of(operation, subject)
    return b"%s %s%s HTTP/1.1\r\n" % (method.encode(), root, path.encode())


def _as_lines(headers: dict[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


def _wait_until(connection: socket.socket, due: float) -> None:
    """Let the connection's next operation take until then."""
    seconds = max(due - time.monotonic(), _LEAST_WAIT)
    connection.settimeout(None if seconds == math.inf else seconds)


def _is_silent(connection: socket.socket) -> bool:
    """Say whether there is nothing to read. Between calls, anything means that the server has closed it."""
    try:
        connection.setblocking(False)
        connection.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _read_if_whole(connection: socket.socket) -> _Reply | None:
    """Wait for a reply to begin. Read it if it has all come and is as plain as Demur's own; else leave it."""
    seen = connection.recv(_MOST_PEEKED, socket.MSG_PEEK)
    body_start = seen.find(b"\r\n\r\n") + 4
    head = seen[:body_start].lower()
    status, length, media_type = _STATUS.match(head), _LENGTH.search(head), _MEDIA_TYPE.search(head)
    if not (status and length and media_type) or b"transfer-encoding" in head:
        return None
    if len(seen) != body_start + int(length[1]):
        return None
    connection.recv(len(seen))
    will_close = b"close" in head
    return _Reply(int(status[1]), media_type[1].decode("latin-1"), seen[body_start:], will_close)


def _read_any(connection: socket.socket) -> _Reply:
    """Read a reply of any length and form. For a short one, that takes far longer."""
    with closing(HTTPResponse(connection)) as reply:
        reply.begin()
        return _Reply(reply.status, reply.headers.get("content-type", ""), reply.read(), reply.will_close)


def _close_all(idle: list[_Idle]) -> None:
    with suppress(IndexError):  # another thread may take the last one
        while idle:
            idle.pop().connection.close()
