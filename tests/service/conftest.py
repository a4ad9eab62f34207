import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.importorskip("fastapi")

from fastapi.testclient import TestClient
from local_server import free_port
from processes import process_family, signal_all

from demur.deciding.audit import picking
from demur.server.http.app import create_app
from demur.server.logs import RequestLog
from demur.server.settings import Settings
from demur.store import audit_rows


class Api(TestClient):
    def call(self, path, body, status=200):
        """Post as Python's json does, with bare NaN and -Infinity."""
        response = self.post(path, content=json.dumps(body))
        assert response.status_code == status, response.text
        if status >= 400:
            assert response.headers["content-type"] == "application/problem+json"
            assert len(response.content) < 4096
        return response.json()

    def score(self, status=200, **body):
        return self.call("/score", body, status)

    def calibrate(self, inputs, status=201, name="gate", **fields):
        return self.call("/calibrate", {"name": name, "inputs": inputs, **fields}, status)

    def reasons(self, calibration="gate", **body):
        return [decision["reason"] for decision in self.score(calibration=calibration, **body)["decisions"]]


@pytest.fixture(autouse=True)
def seeded_lots(monkeypatch):
    """Have an audit in this process pick and draw the same items in every run."""
    picking._lots.seed(0)
    monkeypatch.setattr(audit_rows, "_lots", random.Random(0))


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.sqlite3"


@pytest.fixture
def start_api(database_url, monkeypatch):
    """Each call is a new start of the service on the same store."""
    monkeypatch.setattr(RequestLog, "add", lambda *_: None)  # its thread would write between the tests

    def start(root_path="", **settings):
        app = create_app(Settings(**{"database_url": database_url, "job_processes": 0, **settings}))
        return Api(app, base_url="http://localhost", root_path=root_path)

    return start


@pytest.fixture
def api(start_api):
    with start_api() as client:
        yield client


class Postgres:
    """A real server of the tests' own."""

    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, Path(folder), free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        self.run("initdb", "--auth=trust", "--username=demur", "--encoding=UTF8", "--no-sync", "data")

    def run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self.run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def crash(self):
        self.run("pg_ctl", "stop", "--wait", "-D", "data", "--mode=immediate")

    @contextmanager
    def frozen(self):
        processes = process_family(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))
        try:
            yield signal_all(processes, signal.SIGSTOP)
        finally:
            signal_all(processes, signal.SIGCONT)

    @contextmanager
    def crashed(self):
        try:
            yield self.crash()
        finally:
            self.start()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "demur", name)
        return f"postgresql://demur:hunter2@127.0.0.1:{self.port}/{name}"


@pytest.fixture(scope="session")
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        (pytest.fail if os.environ.get("REQUIRE_POSTGRES") else pytest.skip)("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(initdb).resolve().parent, folder)
        server.start()
        yield server
        server.crash()


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.sqlite3"
    return request.getfixturevalue("postgres").new_database()
