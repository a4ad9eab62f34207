"""The C++ example, built with warnings as errors and run against a real server."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from local_server import local_server

from demur import Engine
from demur_client import Client

SOURCE = Path(__file__).parents[2] / "examples" / "controller.cpp"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
KEY, PATIENT_MS = "the-robot's-key", 30_000
OPEN, CLOSED_BY_SERVER = "01", "08"  # as /proc/net/tcp writes them


def episode(seed, shake):
    path = np.sin(np.arange(40)[:, None] / [20, 30])
    return path + shake * np.random.default_rng(seed).normal(size=path.shape)


RECORDED = [{"actions": episode(seed, 0.01)} for seed in range(19)]
HEALTHY = episode(19, 0.008)
SHAKING = episode(20, np.linspace(0.005, 0.04, 40)[:, None])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    lacking = pytest.fail if os.environ.get("REQUIRE_CXX") else pytest.skip
    if not shutil.which("c++"):
        lacking("No C++ compiler is installed")
    includes = b"#include <curl/curl.h>\n#include <nlohmann/json.hpp>\n"
    if subprocess.run(
        ["c++", "-std=c++17", "-E", "-xc++", "-"], input=includes, capture_output=True
    ).returncode:
        lacking("The headers of libcurl or nlohmann-json are not installed")
    built = tmp_path_factory.mktemp("cpp") / "controller"
    subprocess.run(["c++", "-std=c++17", *WARNINGS, SOURCE, "-lcurl", "-o", built], check=True)
    return built


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('store')}/demur.sqlite3"
    with Engine(url) as engine:
        # A sum depends on every earlier step, so it shows whether the state is carried along.
        Client(engine).calibrate("arm", {"episodes": RECORDED}, score="sum_action_acceleration", alpha=0.05)
    return url


@pytest.fixture(scope="module")
def server(store):
    with local_server(DEMUR_DATABASE_URL=store, DEMUR_API_KEY="other", DEMUR_SCORE_KEY=KEY) as running:
        yield running


@pytest.fixture(scope="module")
def stop_when_shaking(store):
    """Say what the controller must print for the shaking episode, which the engine scores whole."""
    with Engine(store) as engine:
        decision = Client(engine).score_rollouts([{"actions": SHAKING}], calibration="arm").decision
    assert decision.reason == "alarm"
    assert decision.step > 10
    return [*going_on(range(decision.step)), f"{decision.step} stop: alarm"]


def going_on(steps):
    return [f"{step} go" for step in steps]


@contextmanager
def controller(program, url, calibration="arm", deadline_ms=PATIENT_MS, key=KEY):
    with subprocess.Popen(
        [program, url, calibration, str(deadline_ms)],
        env=os.environ | {"DEMUR_SCORE_KEY": key},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


def feed(process, actions):
    """Give the controller one action at a time until it stops, and return what it printed."""
    printed = []
    for action in actions:
        print(json.dumps(action.tolist()), file=process.stdin, flush=True)
        printed.append(process.stdout.readline().strip())
        if not printed[-1].endswith(" go"):
            break
    return printed


def connections_to(server):
    """Map the local address of each connection that a caller still holds to its state."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    address = f":{server.port:04X}"
    return {row[1]: row[3] for row in rows if row[2].endswith(address) and row[3] in (OPEN, CLOSED_BY_SERVER)}


def test_a_healthy_episode_goes_on_to_its_end(program, server):
    with controller(program, server.url) as process:
        assert feed(process, HEALTHY) == going_on(range(len(HEALTHY)))
    assert process.returncode == 0


def test_a_shaking_episode_is_stopped_where_the_engine_stops_it(program, server, stop_when_shaking):
    with controller(program, server.url) as process:
        assert feed(process, SHAKING) == stop_when_shaking
    assert process.returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the connections from /proc")
def test_one_connection_is_kept_and_the_episode_outlives_it(program, server, stop_when_shaking):
    with controller(program, server.url) as process:
        printed = feed(process, SHAKING[:1])
        (connection,) = connections_to(server)
        printed += feed(process, SHAKING[1:10])
        assert connections_to(server) == {connection: OPEN}

        given_up_at = time.monotonic() + 30
        while connections_to(server) != {connection: CLOSED_BY_SERVER}:
            assert time.monotonic() < given_up_at, "The server never closed the idle connection."
            time.sleep(0.05)
        assert printed + feed(process, SHAKING[10:]) == stop_when_shaking


@pytest.mark.parametrize(("mistake", "status"), [({"key": "wrong"}, 401), ({"calibration": "leg"}, 404)])
def test_a_refusal_is_a_stop(program, server, mistake, status):
    with controller(program, server.url, **mistake) as process:
        assert feed(process, HEALTHY)[0].startswith(f"0 stop: HTTP {status} ")


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Welcome</html>",
        b'{"decisions": null}',
        b'{"decisions": [{"action": "answer"}], "details": {"episodes": [{"state": null}]}}',
        b'{"decisions": [{"action": "wait", "reason": null}], "details": {"episodes": [{"state": "a"}]}}',
    ],
)
def test_a_200_without_an_answer_and_a_state_is_a_stop(program, body):
    class Impostor(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with HTTPServer(("127.0.0.1", 0), Impostor) as impostor:
        threading.Thread(target=impostor.handle_request, daemon=True).start()
        with controller(program, f"http://127.0.0.1:{impostor.server_port}") as process:
            assert feed(process, HEALTHY[:1])[0].startswith("0 stop: [json.exception")


def test_a_frozen_server_means_a_stop_by_the_deadline(program, server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        command = [program, server.url, "arm", "100"]
        run = subprocess.run(command, input="[0, 0]\n", capture_output=True, text=True, timeout=2)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert (run.returncode, run.stdout) == (1, "0 stop: Timeout was reached\n")


def test_a_server_that_dies_means_a_stop_without_waiting_for_the_deadline(program, store):
    with local_server(DEMUR_DATABASE_URL=store) as doomed, controller(program, doomed.url) as process:
        assert feed(process, HEALTHY[:5]) == going_on(range(5))
        doomed.process.kill()
        doomed.process.wait()
        (printed,) = feed(process, HEALTHY[5:])
    assert printed.startswith("5 stop: ")
    assert "connect" in printed  # libcurl's releases word it differently
