"""A robot's step to a server on this machine, without the cost of another thread or of httpx.

Those two take longer than the server does. Here no name is looked up, so every wait can end at the deadline.
"""

import re
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException, HTTPResponse

import httpx

from demur_client.calls import Call
from demur_client.encoding import pack
from demur_client.errors import DeadlineError, TransportError
from demur_client.over_http import IDLE_SECONDS, Address, read_reply, route_of

_HEAD = re.compile(rb"\r\ncontent-length: *(\d+)(?:\r\n[^\r]+)*\r\n\r\n", re.IGNORECASE)
_MOST_PEEKED, _LEAST_WAIT = 2**16, 1e-6


class DirectLine:
    """One monitor's connection."""

    def __init__(self, http: httpx.Client, address: Address) -> None:
        self._http, self._address, self._used_at = http, address, 0.0
        self._kept: list[socket.socket] = []  # one at most, and none while it is in use
        weakref.finalize(self, _close_all, self._kept)
        headers = {"host": http.base_url.netloc.decode(), "content-type": "application/msgpack"}
        headers |= {"authorization": key} if (key := http.headers.get("authorization")) else {}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()

    @property
    def is_usable(self) -> bool:
        return not self._http.is_closed

    def attempt(self, call: Call[None], due: float) -> Callable[[], None] | None:
        """Make the call. Where its reply is not whole by `due`, this gives the rest, for another thread."""
        (method, url), body = route_of(call, self._http), pack(call.fields)
        head = b"%s %s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n"
        request = head % (method.encode(), url.raw_path, self._headers, len(body)) + body
        kept = self._still_open()
        connection = kept or socket.socket(self._address.family)
        with _closed_on_failure(connection, self._address):
            connection.settimeout(max(due - time.monotonic(), _LEAST_WAIT))
            if kept is None:
                connection.connect(self._address.place)
                if not isinstance(self._address.place, str):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(request)
            is_whole = _has_a_whole_reply(connection, due)

        def finish() -> None:
            with _closed_on_failure(connection, self._address), closing(HTTPResponse(connection)) as reply:
                connection.settimeout(call.timeout)
                reply.begin()
                content = reply.read()
            if is_whole and not reply.will_close:
                self._kept.append(connection)
                self._used_at = time.monotonic()
            else:
                connection.close()
            read_reply(call, reply.status, reply.headers.get("content-type", ""), content, url.host)

        if not is_whole:
            return finish
        finish()
        return None

    def _still_open(self) -> socket.socket | None:
        if self._kept and time.monotonic() - self._used_at < IDLE_SECONDS:
            self._kept[0].setblocking(False)
            try:
                self._kept[0].recv(1, socket.MSG_PEEK)
            except BlockingIOError:  # anything else means that the server has closed it
                return self._kept.pop()
            except OSError:
                pass
        _close_all(self._kept)
        return None


def _has_a_whole_reply(connection: socket.socket, due: float) -> bool:
    connection.settimeout(max(due - time.monotonic(), _LEAST_WAIT))
    with suppress(TimeoutError):
        seen = connection.recv(_MOST_PEEKED, socket.MSG_PEEK)
        head = _HEAD.search(seen, 0, seen.find(b"\r\n\r\n") + 4)
        return head is not None and len(seen) >= head.end() + int(head[1])
    return False


def _close_all(connections: list[socket.socket]) -> None:
    while connections:
        connections.pop().close()


@contextmanager
def _closed_on_failure(connection: socket.socket, address: Address) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        connection.close()
        if isinstance(error, TimeoutError):
            raise DeadlineError("Demur did not reply in time.") from error
        raise TransportError(f"Demur cannot be reached at {address.place}: {error!r}") from error
