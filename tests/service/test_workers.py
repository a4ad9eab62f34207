import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from local_server import free_port, local_server
from processes import eventually, is_worker, process_family, signal_all, workers_of

from demur_client import Client

pytestmark = pytest.mark.stress

NEVER = 600  # seconds, and far more than any test waits


class SmallServer:
    """The supervisor, over the application in small_app.py. Files in a folder steer that, and trace it."""

    def __init__(self, folder):
        self.folder, self.port, self.callers = folder, free_port(), ThreadPoolExecutor()

    def start(self, workers=2, finishing_seconds=NEVER, frozen_seconds=NEVER):
        arguments = map(str, [self.port, workers, finishing_seconds, frozen_seconds])
        command = [sys.executable, Path(__file__).with_name("small_app.py"), *arguments]
        self.process = subprocess.Popen(command, env=os.environ | {"FOLDER": str(self.folder)})

    def workers_that(self, did, count):
        """Wait until so many workers have left this trace, and return their ids."""
        eventually(lambda: len(list(self.folder.glob(f"{did}-*"))) >= count)
        return {int(path.name.partition("-")[2]) for path in self.folder.glob(f"{did}-*")}

    def ask(self, path):
        transport = httpx.HTTPTransport(retries=8)  # the port opens a moment after the application starts
        with httpx.Client(transport=transport, timeout=60, trust_env=False) as client:
            return client.get(f"http://127.0.0.1:{self.port}/{path}")

    def begin(self, path):
        reply = self.callers.submit(self.ask, path)
        eventually((self.folder / f"asked-{path}").exists)
        return reply


@pytest.fixture
def small(tmp_path):
    server = SmallServer(tmp_path)
    yield server
    if server.process.poll() is None:
        signal_all(process_family(server.process.pid), signal.SIGKILL)
    server.process.wait()
    server.callers.shutdown()


def test_a_dead_worker_is_replaced_beside_a_frozen_one_and_sigterm_lets_its_request_finish(small):
    small.start()
    frozen, dead = small.workers_that("started", 2)
    os.kill(frozen, signal.SIGSTOP)
    os.kill(dead, signal.SIGKILL)
    (third,) = small.workers_that("started", 3) - {frozen, dead}
    os.kill(third, signal.SIGKILL)  # by now the frozen one has been silent for a while
    (fourth,) = small.workers_that("started", 4) - {frozen, dead, third}

    reply = small.begin("wait")
    small.process.terminate()
    eventually(lambda: not is_worker(frozen))
    (small.folder / "go").touch()
    assert reply.result().text == str(fourth)
    assert small.process.wait(60) == 0


def test_a_worker_whose_loop_is_stuck_is_replaced_and_all_end_with_their_supervisor(small):
    small.start(frozen_seconds=4)
    first_two = small.workers_that("started", 2)
    reply = small.begin("stick")
    assert isinstance(reply.exception(), httpx.RemoteProtocolError | httpx.ReadError)
    (third,) = small.workers_that("started", 3) - first_two
    assert is_worker(third)

    workers = workers_of(small.process.pid)
    small.process.kill()
    eventually(lambda: not any(map(is_worker, workers)))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_request_that_never_ends_does_not_outlast_sigterm(small, workers):
    small.start(workers, finishing_seconds=1)
    small.workers_that("started", workers)
    reply = small.begin("wait")
    small.process.terminate()
    small.process.wait(60)
    assert reply.exception() or reply.result().is_server_error


def test_sigterm_does_not_wait_for_workers_that_are_starting(small):
    (small.folder / "slow").touch()
    small.start()
    workers = small.workers_that("loading", 2)
    small.process.terminate()
    assert small.process.wait(60) == 0
    assert not any(map(is_worker, workers))


def test_the_server_fails_once_its_last_worker_cannot_be_replaced(small):
    small.start()
    workers = small.workers_that("started", 2)
    (small.folder / "broken").touch()
    signal_all(workers, signal.SIGKILL)
    assert small.process.wait(60) == 3


def test_a_worker_that_cannot_be_replaced_yet_leaves_the_other_serving(postgres):
    def starts():
        return server.log.read_text().count("Application startup complete")

    with (
        local_server("--workers", "2", DEMUR_DATABASE_URL=postgres.new_database()) as server,
        Client(server.url) as client,
    ):
        eventually(lambda: starts() == 2)
        first, second = workers_of(server.process.pid)
        with postgres.crashed():
            os.kill(first, signal.SIGKILL)
            eventually(lambda: "could not start, and ended with status 3" in server.log.read_text())
            assert client.score_logits([0, 3]).prediction == [1]
        eventually(lambda: starts() == 3)
        assert second in workers_of(server.process.pid)
    assert server.process.returncode == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_that_cannot_start_fails_the_server(workers, tmp_path):
    (tmp_path / "store").write_text("This is no database. " * 100)
    program = f"from demur.cli.workers import run_workers; run_workers({workers}, 1, port=0)"
    ended = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"DEMUR_DATABASE_URL": f"sqlite:///{tmp_path}/store"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (ended.returncode, "startup failed" in ended.stderr) == (3, True)
