import asyncio
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from processes import eventually, process_family, workers_of
from typer.testing import CliRunner

from demur.cli import cli
from demur_client import AsyncClient, Client, TransportError

pytestmark = pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="needs Unix sockets")


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket
        yield Path(folder, "de mur.sock")


def probe(*arguments, **environment):
    command = [sys.executable, "-m", "demur.probe", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True).returncode


@contextmanager
def serving(path, database_url, *options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DEMUR_")}
    environment |= {"DEMUR_DATABASE_URL": database_url, "DEMUR_HOST": "0.0.0.0"}  # the socket overrules it
    command = [sys.executable, "-m", "demur", "serve", "--uds", path, *options]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: process.poll() is not None or probe(path) == 0, 120)
            assert process.poll() is None
            yield process
        finally:
            process.terminate()


def test_clients_and_monitors_reach_a_server_that_replaced_a_stale_socket(path, database_url):
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(path))
    assert probe(DEMUR_UDS=str(path)) == 1
    url, chunks = f"unix://{path}", np.random.default_rng(0).random((19, 30, 4, 3))

    async def step():
        async with AsyncClient(httpx.URL(url)) as client:
            return await client.monitor("arm", deadline=30).step(chunk=chunks[0, 0])

    with serving(path, database_url) as process, Client(url) as client:
        assert stat.S_IMODE(path.stat().st_mode) == 0o660
        assert probe(DEMUR_UDS=str(path)) == 0
        client.calibrate("arm", {"episodes": [{"chunks": each} for each in chunks], "stride": 1})
        assert client.monitor("arm", deadline=30).step(chunk=chunks[0, 0])
        assert asyncio.run(step())
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(path))) as http:
            assert http.get("http://localhost/info").status_code == 200
            assert http.get("http://rebound.example/info").status_code == 403
    assert (process.returncode, path.exists()) == (0, False)
    with Client(url) as client:
        assert not client.monitor("arm").step(chunk=chunks[0, 0])
        with pytest.raises(TransportError):
            client.info()


def test_workers_share_the_socket_and_it_outlives_one_of_them(path, database_url):
    with serving(path, database_url, "--workers", "2") as process:
        first, _ = workers_of(process.pid)
        os.kill(first, signal.SIGTERM)
        eventually(lambda: first not in process_family(process.pid))
        with Client(f"unix:{path}") as client:
            assert client.score_logits([0, 3]).prediction == [1]
    assert not path.exists()


def test_what_is_at_the_path_is_left_alone(path, database_url, monkeypatch):
    monkeypatch.setenv("DEMUR_HOST", "127.0.0.1")  # put back afterwards

    def complaint(place):
        result = CliRunner().invoke(
            cli, ["serve", "--uds", str(place)], env={"DEMUR_DATABASE_URL": database_url}
        )
        assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
        return result.output

    notes = path.with_name("notes")
    notes.write_text("mine")
    assert "not a socket" in complaint(notes)
    assert notes.read_text() == "mine"
    assert "No such file" in complaint(path.with_name("absent") / "s")
    assert "too long" in complaint(path.with_name("s" * 120))
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(path))
        other.listen(0)
        for _ in range(2):  # the second time its queue is full
            assert "Another server" in complaint(path)
        assert path.is_socket()


def test_an_address_with_no_path_is_refused():
    with pytest.raises(ValueError, match="names no socket"):
        Client("unix://")
