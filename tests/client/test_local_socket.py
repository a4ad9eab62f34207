import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import msgpack
import numpy as np
import pytest

from demur_client import AccessError, Client, DeadlineError, TransportError
from demur_client.encoding import pack_in_parts

RNG = np.random.default_rng(0)
JSON = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"


@contextmanager
def replying(reply):
    """Give a client whose server reads the start of one request, writes this, and hangs up."""

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(serve)
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            yield client


@pytest.mark.parametrize("shape", [(3,), (3000, 40)])
def test_a_plain_socket_gives_what_httpx_does(client, server, shape):
    logits = RNG.normal(size=shape)
    with Client(server.url, transport=httpx.HTTPTransport()) as through_httpx:
        expected = through_httpx.score_logits(logits)
    result = client.score_logits(logits)
    assert (result.scores, result.probs) == (expected.scores, expected.probs)


def test_long_arrays_are_not_copied_wherever_they_stand():
    first, short, last = RNG.random(20_000), RNG.random(3), RNG.random(10_000)

    def record(array):
        return {"shape": array.shape, "datatype": "FP64", "data": array.tobytes()}

    parts = pack_in_parts({"a": [{"b": first}, short], "c": last})
    assert b"".join(parts) == msgpack.packb({"a": [{"b": record(first)}, record(short)], "c": record(last)})
    assert np.shares_memory(parts[1], first)
    assert np.shares_memory(parts[3], last)


def test_threads_get_their_own_replies(client):
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda number: client.score_custom([number]).uncertainty, range(120))
        assert list(replies) == [[number] for number in range(120)]


def test_a_forked_child_opens_a_connection_of_its_own(client, monkeypatch):
    client.live()
    (parents,) = client._sockets._idle
    monkeypatch.setattr(os, "getpid", lambda: parents.process + 1)
    client.live()
    assert parents.connection not in [each.connection for each in client._sockets._idle]


@pytest.mark.parametrize(
    "reply",
    [
        JSON + b'Content-Length: 7\r\n\r\n{"a":1}',
        JSON + b'Transfer-Encoding: chunked\r\n\r\n3\r\n{"a\r\n4\r\n":1}\r\n0\r\n\r\n',
        JSON + b'Connection: close\r\n\r\n{"a":1}',
        b"HTTP/1.1 100 Continue\r\n\r\n" + JSON + b'Content-Length: 7\r\n\r\n{"a":1}',
    ],
)
def test_a_proxys_forms_of_reply_are_read(reply):
    with replying(reply) as client:
        assert client.info() == {"a": 1}


@pytest.mark.parametrize("reply", [b"", b"SSH-2.0\r\n", JSON + b'Content-Length: 9\r\n\r\n{"a":1}'])
def test_a_broken_reply_is_no_result(reply):
    with replying(reply) as client, pytest.raises(TransportError):
        client.info()


def test_a_refusal_that_comes_before_the_body_ends_is_heard():
    refusal = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"
    with replying(refusal) as client, pytest.raises(AccessError):
        client.score_custom(np.zeros(4_000_000))


def test_a_silent_server_means_a_timeout():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(DeadlineError):
        Client(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.05).info()


def test_a_key_with_a_line_break_is_refused():
    with pytest.raises(ValueError, match="line break"):
        Client(api_key="secret\n")
