import os
import signal
import subprocess
import sys
import time

import pytest
from local_server import local_server
from processes import eventually, is_worker, process_family, workers_of

from demur_client import Client


def test_a_worker_that_dies_during_a_health_check_is_replaced_and_all_end_with_their_supervisor():
    with local_server("--workers", "2") as server:
        supervisor = server.process.pid
        first, second = workers_of(supervisor)
        os.kill(first, signal.SIGSTOP)
        time.sleep(1)  # a check comes every half second, and this one goes unanswered
        os.kill(first, signal.SIGKILL)
        eventually(lambda: first not in process_family(supervisor), 60)  # half of the check's patience
        eventually(lambda: len(workers_of(supervisor)) == 2)
        workers = workers_of(supervisor)
        assert second in workers

        server.process.kill()
        eventually(lambda: not any(map(is_worker, workers)))
        assert not server.is_ready()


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
            eventually(lambda: "which ended with status 3" in server.log.read_text())
            assert client.score_logits([0, 3]).prediction == [1]
        eventually(lambda: starts() == 3)
        assert second in workers_of(server.process.pid)
    assert server.process.returncode == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_that_cannot_start_fails_the_server(workers, tmp_path):
    (tmp_path / "store").write_text("This is no database. " * 100)
    ended = subprocess.run(
        [sys.executable, "-c", f"from demur.cli.workers import run_workers; run_workers({workers}, port=0)"],
        env=os.environ | {"DEMUR_DATABASE_URL": f"sqlite:///{tmp_path}/store"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (ended.returncode, "startup failed" in ended.stderr) == (3, True)
