"""Carrying calls to a server on this machine over a plain socket, since httpx takes longer than the server.

`Client` sends every call this way if its address is a loopback IP address or a Unix socket. No name is
looked up here, so a monitor's every wait can end at its deadline without another thread. A `deadline_at` is
a time on the clock of `time.monotonic()`.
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
_END_OF_HEAD = b"\r\n\r\n"
_END_OF_HEAD_BYTES = len(_END_OF_HEAD)
_MOST_PEEKED = 2**16  # bytes
_LEAST_WAIT = 1e-6  # seconds; a timeout of 0 would mean a socket that never waits


class _Reply(NamedTuple):
    """Holds an HTTP reply, and whether the server closes the connection after it."""

    status: int
    media_type: str
    content: bytes
    will_close: bool


class _IdleConnection(NamedTuple):
    """Holds an open connection between two calls, with when and by which process it was last used."""

    connection: socket.socket
    since: float
    process: int  # a forked child that shared its parent's connection could get the parent's reply


class SocketPool:
    """Sends one client's calls, and keeps its connections open between them.

    Each connection carries one call at a time, so threads may share the pool. The URL, key and timeout are
    those of the `http` client, which sends nothing here.
    """

    def __init__(self, http: httpx.Client, address: Address) -> None:
        self._http = http
        self._address = address
        self._host = http.base_url.host
        self._root = http.base_url.raw_path
        self._idle: list[_IdleConnection] = []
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
        """Whether the client is still open."""
        return not self._http.is_closed

    def close(self) -> None:
        """Close the idle connections."""
        _close_all(self._idle)

    def send(self, call: Call[Result]) -> Result:
        """Make the call, wait for its reply, and return its result."""
        request = self._request(call, self._headers_of_body)
        timeout = self._http.timeout.read if call.timeout is None else call.timeout
        deadline_at = math.inf if timeout is None else time.monotonic() + timeout
        connection = self._write(request, deadline_at)
        with self._closed_on_failure(connection):
            connection.settimeout(timeout)
            reply = _read_if_whole(connection) or _read_any(connection)
        return self._release_and_parse(call, connection, reply)

    def send_by_deadline(self, call: Call[None], deadline_at: float) -> Callable[[], None] | None:
        """Make a monitor's call, and wait for its reply no longer than the deadline.

        Return None if the reply came whole and was parsed. Otherwise return a function that reads and parses
        it, for another thread to call.
        """
        connection = self._write(self._request(call, self._headers_of_step), deadline_at)
        with self._closed_on_failure(connection):
            _set_deadline(connection, deadline_at)
            try:
                reply = _read_if_whole(connection)
            except TimeoutError:
                reply = None
        if reply is None:
            return partial(self._read_late_reply, call, connection)
        self._release_and_parse(call, connection, reply)
        return None

    def _read_late_reply(self, call: Call[None], connection: socket.socket) -> None:
        with self._closed_on_failure(connection):
            connection.settimeout(call.timeout)
            reply = _read_any(connection)
        self._release_and_parse(call, connection, reply)

    def _request(self, call: Call[Any], headers_of_body: bytes) -> list[Part]:
        """Return the bytes of a call's HTTP request, in parts to be sent one after another."""
        request_line = _request_line(call.operation, call.subject, self._root)
        if call.body is None:
            return [request_line + self._headers + b"\r\n"]
        body = pack_in_parts(call.fields)
        head = b"%s%scontent-length: %d\r\n\r\n" % (request_line, headers_of_body, sum(map(len, body)))
        return [head + body[0], *body[1:]]

    def _write(self, request: list[Part], deadline_at: float) -> socket.socket:
        """Send a request, and return the connection on which its reply will come."""
        reused = self._take_idle()
        connection = reused or self._new_socket()
        with self._closed_on_failure(connection):
            if reused is None:
                _set_deadline(connection, deadline_at)
                connection.connect(self._address.place)
            with suppress(ConnectionError):  # a server that hangs up on a long body has already said why
                for part in request:
                    _set_deadline(connection, deadline_at)
                    connection.sendall(part)
        return connection

    def _release_and_parse(self, call: Call[Result], connection: socket.socket, reply: _Reply) -> Result:
        """Put the connection back in the pool, or close it, and return the call's result."""
        if reply.will_close or not self.is_usable:
            connection.close()
        else:
            self._idle.append(_IdleConnection(connection, time.monotonic(), os.getpid()))
        return read_reply(call, reply.status, reply.media_type, reply.content, self._host)

    def _take_idle(self) -> socket.socket | None:
        """Take the connection that was used last, if the server has not closed it nor is about to."""
        try:
            connection, since, process = self._idle.pop()
        except IndexError:
            return None
        if (
            process == os.getpid()
            and time.monotonic() - since < IDLE_SECONDS
            and _has_nothing_to_read(connection)
        ):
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
        """Close the connection if anything goes wrong, and raise a network error as the client's own."""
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
def _request_line(operation: str, subject: str | None, root: bytes) -> bytes:
    method, path = route_of(operation, subject)
    return b"%s %s%s HTTP/1.1\r\n" % (method.encode(), root, path.encode())


def _as_lines(headers: dict[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


def _set_deadline(connection: socket.socket, deadline_at: float) -> None:
    """Let the connection's next operation take until the deadline, and no longer."""
    seconds = max(deadline_at - time.monotonic(), _LEAST_WAIT)
    connection.settimeout(None if seconds == math.inf else seconds)


def _has_nothing_to_read(connection: socket.socket) -> bool:
    """Say whether there is nothing to read. Between calls, anything means that the server has closed it."""
    try:
        connection.setblocking(False)
        connection.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _read_if_whole(connection: socket.socket) -> _Reply | None:
    """Wait for a reply to begin, and return it if it has all come and is as plain as Demur's own.

    Otherwise return None, and leave it unread for `_read_any`.
    """
    peeked = connection.recv(_MOST_PEEKED, socket.MSG_PEEK)
    body_start = peeked.find(_END_OF_HEAD) + _END_OF_HEAD_BYTES
    head = peeked[:body_start].lower()
    status = _STATUS.match(head)
    length = _LENGTH.search(head)
    media_type = _MEDIA_TYPE.search(head)
    if not (status and length and media_type) or b"transfer-encoding" in head:
        return None
    if len(peeked) != body_start + int(length[1]):
        return None
    connection.recv(len(peeked))
    will_close = b"close" in head
    return _Reply(int(status[1]), media_type[1].decode("latin-1"), peeked[body_start:], will_close)


def _read_any(connection: socket.socket) -> _Reply:
    """Read a reply of any length and form. For a short one, this takes far longer than `_read_if_whole`."""
    with closing(HTTPResponse(connection)) as reply:
        reply.begin()
        return _Reply(reply.status, reply.headers.get("content-type", ""), reply.read(), reply.will_close)


def _close_all(idle: list[_IdleConnection]) -> None:
    with suppress(IndexError):  # another thread may take the last one
        while idle:
            idle.pop().connection.close()
