"""Run a real Demur server with a scratch store, for as long as an example, test or benchmark needs one."""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    """Holds a running server's port and process, and the file that has its output."""

    port: int
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def is_ready(self) -> bool:
        """Say whether the server can serve yet."""
        with (
            suppress(OSError),
            closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection,
        ):
            connection.request("GET", "/health/ready")
            return connection.getresponse().status == 200
        return False


def free_port() -> int:
    """Return a loopback port that nothing listens on just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def local_server(*options: str, port: int | None = None, **settings: str) -> Iterator[Server]:
    """Run `demur serve` with these options, and these DEMUR_ settings in place of the caller's."""
    port = port or free_port()
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("DEMUR_")}
        environment |= {"DEMUR_DATABASE_URL": f"sqlite:///{scratch}/demur.sqlite3", **settings}
        command = [sys.executable, "-m", "demur", "serve", "--port", str(port), *options]
        with subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process:
            try:
                server = Server(port, process, Path(log.name))
                deadline = time.monotonic() + _START_SECONDS
                while not server.is_ready():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"Demur did not start:\n{server.log.read_text()}")
                    time.sleep(0.02)
                yield server
            finally:
                process.terminate()
