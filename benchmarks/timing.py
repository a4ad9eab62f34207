"""Timing HTTP calls with as little of the client's own cost as possible, which would flatter every ratio."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from local_server import free_port
from numpy.typing import NDArray

JSON, MSGPACK = "application/json", "application/msgpack"
# By default glibc gives a fresh process's large buffers back after each request, which would slow every peer.
_WARM_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


class Caller:
    """One prepared POST, sent again on each call over a connection that is kept open."""

    def __init__(
        self, port: int, path: str, body: bytes, content_type: str = MSGPACK, accept: str | None = None
    ) -> None:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"
        if accept is not None:
            head += f"Accept: {accept}\r\n"
        self._request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        self._port, self._used = port, 0.0

    def exchange(self) -> tuple[int, bytes]:
        """The status, and the start of the reply. The rest is read and dropped."""
        if time.monotonic() - self._used > 4:  # servers close a connection after five idle seconds
            self._socket = socket.create_connection(("127.0.0.1", self._port))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(self._request)
        received = self._more()
        while (start := received.find(b"\r\n\r\n") + 4) < 4:
            received += self._more()
        field = received.find(b"content-length: ", 0, start) + 16
        missing = int(received[field : received.index(b"\r", field)]) - (len(received) - start)
        while missing > 0:
            missing -= len(self._more())
        self._used = time.monotonic()
        return int(received[9:12]), received[start:]

    def _more(self) -> bytes:
        if not (received := self._socket.recv(2**16)):
            raise ConnectionError("the server closed the connection")
        return received

    def close(self) -> None:
        self._socket.close()

    def __call__(self) -> bytes:
        status, body = self.exchange()
        if status >= 300:
            raise RuntimeError(f"{status}: {body[:300]!r}")
        return body


def interleaved(
    jobs: Mapping[str, Callable[[], object]], rounds: int, burst: int | Mapping[str, int] = 10
) -> dict[str, NDArray[np.float64]]:
    """Milliseconds per call. Jobs take turns in bursts, so that a change in the machine's load meets all."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()  # wakes the process and fills its caches
            for _ in range(burst if isinstance(burst, int) else burst[name]):
                start = time.perf_counter()
                job()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * np.array(seconds) for name, seconds in times.items()}


def longest_wait(small: Callable[[], object], job: Callable[[], object]) -> tuple[float, float]:
    """In milliseconds: the slowest of the small calls made while the job runs, and the job."""
    small()
    with ThreadPoolExecutor(1) as pool:
        start, longest, running = time.perf_counter(), 0.0, pool.submit(job)
        while not running.done():
            sent = time.perf_counter()
            small()
            longest = max(longest, time.perf_counter() - sent)
            time.sleep(0.002)
        running.result()
    return 1000 * longest, 1000 * (time.perf_counter() - start)


@contextmanager
def listening(command: list[str], port: int) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, env=os.environ | _WARM_HEAP, stdout=subprocess.DEVNULL
    ) as process:
        try:
            for _ in range(1200):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                if process.poll() is not None:
                    raise RuntimeError(f"{command} did not start")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()


@contextmanager
def uvicorn_app(module: str, python: str = sys.executable) -> Iterator[tuple[int, subprocess.Popen[bytes]]]:
    port = free_port()
    with listening(
        [python, "-m", "uvicorn", f"{module}:app", "--port", str(port), "--log-level", "error"], port
    ) as process:
        yield port, process


def memory_mb(pid: int, figure: str = "VmHWM") -> float:
    """The peak (VmHWM) or present (VmRSS) resident memory of a process and its children, on Linux."""
    own = next(
        line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(figure)
    )
    children = [
        int(child)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]
    return int(own.split()[1]) / 1024 + sum(memory_mb(child, figure) for child in children)
