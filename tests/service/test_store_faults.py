"""A store that is damaged, locked, full, removed, or behind a pooler. The helper process is on throughout."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest
from local_server import free_port
from processes import eventually
from sqlalchemy import event, make_url

from demur import DemurError, Engine, UnavailableError
from demur.deciding.calibration import version as version_module
from demur.deciding.calibration.version import Version
from demur.store import cache as cache_module
from demur.store import database as database_module
from demur.store import sqlite as sqlite_module

pytestmark = pytest.mark.stress

ALARM = {"inputs": {"values": list(range(9))}, "guarantee": "false_alarm"}
REFUTING = {"id": "bad", "inputs": {"values": [9] * 99}, "correct": [True] * 99, "random": True}


@pytest.fixture
def api(start_api):
    with start_api(job_processes=1) as client:
        yield client


@pytest.fixture
def sqlite_file(database_url):
    return Path(database_url.removeprefix("sqlite:///"))


def store_up(api):
    return "demur_store_up 1.0" in api.get("/metrics").text


@pytest.mark.parametrize("damage", ["'{'", "CAST(x'ff00' AS TEXT)", "x'00'", "7"])
def test_an_unreadable_row_harms_only_itself_and_is_named(
    start_api, database_url, sqlite_file, damage, caplog
):
    other = Engine(database_url)
    for name in ("broken", "refuted", "deleted"):
        other.calibrate(ALARM | {"name": name})
    with closing(sqlite3.connect(sqlite_file)) as database, database:
        database.execute(f"UPDATE calibration_versions SET definition = {damage} WHERE name = 'broken'")
    with start_api(job_processes=1) as api:
        other.feedback("refuted", REFUTING), other.delete_calibration("deleted")
        assert eventually(
            lambda: api.post("/score", json={"values": [0], "calibration": "deleted"}).status_code == 404
        )
        assert [api.reasons(name, values=[0]) for name in ("broken", "refuted")] == [
            ["unreadable"],
            ["suspended"],
        ]
        assert [each["state"] for each in api.get("/calibrations").json()["calibrations"]] == [
            "unreadable",
            "violated",
        ]
        assert ("broken@1" in caplog.text, store_up(api)) == (True, True)


def test_only_what_changed_is_reloaded(database_url, monkeypatch):
    writer = Engine(database_url)
    for number in range(20):
        writer.calibrate(ALARM | {"name": f"gate{number}"})
    reader, loaded, read = Engine(database_url), [], Version.read
    writer.calibrate(ALARM | {"name": "gate3"})
    writer.feedback("gate7", REFUTING)
    monkeypatch.setattr(Version, "read", lambda name, *row: loaded.append(name) or read(name, *row))
    reader.resources.calibrations.keep_up()
    assert (loaded, reader.resources.calibrations.cache.peek("gate7").violated) == (["gate3"], True)


def test_an_exports_digest_covers_everything(tmp_path):
    engine, path = Engine(), tmp_path / "all.json"
    engine.calibrate(ALARM | {"name": "gate"}), engine.feedback("gate", REFUTING), engine.save(path)
    whole = json.loads(path.read_text())
    (version,) = whole["versions"]
    edits = [whole | {"last_versions": {"gate": 2}}]
    edits += [
        whole | {"versions": [version | {field: not value if field == "violated" else 2}]}
        for field, value in version.items()
    ]
    for edited in edits:
        path.write_text(json.dumps(edited))
        with pytest.raises(DemurError, match="changed after"):
            Engine().load(path)
    path.write_text(json.dumps(whole, indent=4, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert Engine().load(path) == 1


def test_one_changed_word_lifts_no_suspension_in_a_released_export(tmp_path):
    released = Path(__file__).with_name("stores") / "released_export.json"
    (path := tmp_path / "edited.json").write_text(
        released.read_text("utf-8").replace('"violated": true', '"violated": false'), "utf-8"
    )
    (engine := Engine()).load(path)
    assert engine.calibration("refuted@1")["state"] == "violated"


def test_an_import_keeps_the_local_feedback(tmp_path):
    def report(engine, batch, count):
        return engine.feedback(
            "gate", {"id": batch, "inputs": {"values": [0] * count}, "correct": [True] * count}
        )

    here, there, path = Engine(), Engine(), tmp_path / "all.json"
    here.calibrate(ALARM | {"name": "gate"}), here.save(path), there.load(path)
    report(here, "ours", 5), report(there, "theirs", 50), there.feedback("gate", REFUTING)
    there.save(path), here.load(path)
    again = report(here, "ours", 5)
    assert (again["counted"], again["n"], again["state"]) == (False, 5, "violated")


@pytest.mark.parametrize("refuted", [None, "b"])
def test_a_refutation_outlives_a_delete_wherever_it_is_carried(either_database, tmp_path, refuted):
    def reasons(engine):
        reply = engine.score({"values": [0, 0], "segments": ["a", "b"], "calibration": "gate"})
        return [decision["reason"] for decision in reply["decisions"]]

    before, after = tmp_path / "before.json", tmp_path / "after.json"
    inputs = {"values": [*range(9)] * 2, "segments": ["a"] * 9 + ["b"] * 9}
    with Engine(either_database) as engine:
        engine.calibrate(ALARM | {"name": "gate", "inputs": inputs, "per_segment": refuted is not None})
        engine.save(before)
        engine.feedback("gate", REFUTING | {"inputs": {"values": [9] * 99, "segments": "b"}})
        engine.delete_calibration("gate"), engine.save(after)
        relay = Engine()
        relay.load(after), relay.save(relayed := tmp_path / "relayed.json")
        for store, files in [(engine, [before]), (Engine(), [before, after]), (Engine(), [relayed, before])]:
            for _ in range(2):
                assert sum(map(store.load, files)) == 1
                assert reasons(store) == [None if refuted else "suspended", "suspended"]
                store.delete_calibration("gate")
    (unrelated := Engine()).calibrate(ALARM | {"name": "gate"}), unrelated.load(after)
    assert reasons(unrelated) == [None, None]


def test_a_refutation_that_is_written_late_outlives_a_delete_too(database_url, sqlite_file, monkeypatch):
    for module in (database_module, sqlite_module):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.1)
    backup, other = sqlite_file.with_name("backup.json"), Engine(database_url)
    with Engine(database_url) as engine, closing(sqlite3.connect(sqlite_file)) as locker:
        engine.calibrate(ALARM | {"name": "gate"}), engine.save(backup)
        locker.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnavailableError, match="refutes"):
            engine.feedback("gate", REFUTING)
        locker.rollback()
        other.delete_calibration("gate")
    other.load(backup)
    assert other.calibration("gate")["state"] == "violated"


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_version_that_cannot_be_read_back_is_not_stored(monkeypatch, dry_run):
    engine, body = Engine(), ALARM | {"name": "gate"}
    working, unpack = engine.calibrate(body), version_module.unpack
    # An old NumPy saves `allow_pickle` as one more array.
    monkeypatch.setattr(version_module, "unpack", lambda packed: unpack(packed) | {"allow_pickle": False})
    inputs = {"values": range(99), "features": [[1, number] for number in range(99)]}
    with pytest.raises(UnavailableError, match="cannot read back"):
        engine.calibrate(body | {"inputs": inputs, "novelty": 0.05, "dry_run": dry_run})
    assert engine.calibration_versions("gate")["calibrations"] == [working]
    assert engine.calibrate(body)["version"] == 2


@pytest.mark.parametrize("was_idle", [False, True])
def test_a_store_that_says_nothing_stalls_only_the_thread_that_asked(database_url, monkeypatch, was_idle):
    monkeypatch.setattr(cache_module, "_HANGING_SECONDS", 60)  # so that a thread which waits is seen to
    monkeypatch.setattr(cache_module, "_FRESH_SECONDS", 0.2 if was_idle else 60, raising=False)
    engine, asked, thawed = Engine(database_url), threading.Event(), threading.Event()
    body = {"values": [0], "calibration": "gate"}
    engine.calibrate(ALARM | {"name": "gate"}), engine.score(body)

    @event.listens_for(engine.resources.calibrations.database.engine, "before_cursor_execute")
    def freeze(*_):
        asked.set(), thawed.wait()

    time.sleep(0.25)
    with ThreadPoolExecutor(4) as pool:
        try:
            pool.submit(engine.score, body), asked.wait(10)
            replies = list(pool.map(engine.score, [body] * 3, timeout=10))
        finally:
            thawed.set()
    assert [len(reply["metadata"]["warnings"]) for reply in replies] == [was_idle] * 3


def test_after_an_idle_while_no_thread_answers_before_the_store_has(database_url, monkeypatch):
    monkeypatch.setattr(cache_module, "_FRESH_SECONDS", 0.2, raising=False)
    monkeypatch.setattr(cache_module, "_USUAL_ANSWER_SECONDS", 60, raising=False)
    engine = Engine(database_url)
    engine.calibrate(ALARM | {"name": "gate"}), Engine(database_url).feedback("gate", REFUTING)
    database = engine.resources.calibrations.database
    event.listen(database.engine, "before_cursor_execute", lambda *_: time.sleep(0.02))
    time.sleep(0.25)
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(engine.score, [{"values": [0], "calibration": "gate"}] * 4)
    assert [reply["decisions"][0]["reason"] for reply in replies] == ["suspended"] * 4


def test_a_locked_sqlite_gives_503_soon_and_holds_up_nothing_else(start_api, sqlite_file, monkeypatch):
    for module in (database_module, sqlite_module):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 1)
    with (
        start_api(job_processes=1) as api,
        closing(sqlite3.connect(sqlite_file)) as other,
        ThreadPoolExecutor(20) as pool,
    ):
        api.calibrate(**ALARM)
        other.execute("BEGIN EXCLUSIVE")
        writes = [pool.submit(api.calibrate, status=503, **ALARM) for _ in range(20)]
        api.call("/fuse", {"prior": {"mean": [0], "cov": 1}, "evidence": []})
        assert (api.reasons(values=[0]), all(write.done() for write in writes)) == ([None], False)
        assert all(write.result(10) for write in writes)

        assert "refutes" in api.call("/calibrations/gate/feedback", REFUTING, 503)["detail"]
        assert (api.reasons(values=[0]), store_up(api)) == (["suspended"], False)
        other.rollback()
        assert eventually(lambda: store_up(api))
        assert other.execute("SELECT violated FROM calibration_versions").fetchall() == [(1,)]


def test_an_engine_writes_a_refutation_that_it_could_not_before_it_closes(
    database_url, sqlite_file, monkeypatch
):
    for module in (database_module, sqlite_module):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.2)
    with Engine(database_url) as engine, closing(sqlite3.connect(sqlite_file)) as other:
        engine.calibrate(ALARM | {"name": "gate"})
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnavailableError, match="refutes"):
            engine.feedback("gate", REFUTING)
        other.rollback()
    assert Engine(database_url).calibration("gate")["state"] == "violated"


def test_what_a_forked_process_stores_outlasts_its_parent(database_url):
    program = f"""
import os
from demur import Engine
engine, (done, tell) = Engine({database_url!r}), os.pipe()
engine.calibrate({ALARM | {"name": "gate"}})
if os.fork():
    engine.close(), os.write(tell, b"!"), os.wait()
else:
    os.read(done, 1), engine.calibrate({ALARM | {"name": "gate"}}), os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Engine(database_url).calibration("gate")["version"] == 2


def test_a_removed_file_takes_no_write_and_a_helper_starts_without_it(api, sqlite_file):
    api.calibrate(**ALARM)
    for path in sqlite_file.parent.glob("store.sqlite3*"):
        path.unlink()
    api.calibrate(status=503, **ALARM)
    assert eventually(lambda: "unavailable" in str(api.score(values=[0], calibration="gate")["metadata"]))
    large = api.score(values=[0] * 200_000, calibration="gate")
    assert (len(large["decisions"]), store_up(api), sqlite_file.exists()) == (200_000, False, False)


def test_a_frozen_postgresql_gives_up_on_a_call_under_way(postgres):
    with Engine(postgres.new_database()) as engine:
        engine.calibrate(ALARM | {"name": "gate"})
        with postgres.frozen(), ThreadPoolExecutor(1) as pool:
            assert isinstance(
                pool.submit(engine.calibrate, ALARM | {"name": "gate"}).exception(15), UnavailableError
            )
        assert engine.calibrate(ALARM | {"name": "gate"})["version"] == 2


def test_a_url_may_name_several_hosts(postgres):
    url = (
        postgres.new_database().replace("@", f"@127.0.0.1:{free_port()},")
        + "?target_session_attrs=read-write"
    )
    with Engine(url) as engine:
        assert engine.calibrate(ALARM | {"name": "gate"})["version"] == 1
        assert "hunter2" not in str(engine.resources.calibrations.database)


def test_a_standby_that_is_listed_first_is_passed_over(postgres):
    primary, port = postgres.new_database(), free_port()
    Engine(primary).close()
    source = "-h", "127.0.0.1", "-p", str(postgres.port), "-U", "demur"
    postgres.run("pg_basebackup", *source, "-D", "standby", "-R", "--no-sync", "--checkpoint=fast")
    options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
    postgres.run("pg_ctl", "start", "--wait", "-D", "standby", "-l", "standby.log", "-o", options)
    as_a_query = f"host=127.0.0.1:{port}&host=127.0.0.1:{postgres.port}"
    urls = [
        primary.replace("@", f"@127.0.0.1:{port},"),
        f"postgresql://demur@/{make_url(primary).database}?{as_a_query}",
    ]
    try:
        for number, url in enumerate(urls, 1):
            with Engine(url) as engine:
                assert engine.calibrate(ALARM | {"name": "gate"})["version"] == number
    finally:
        postgres.run("pg_ctl", "stop", "--wait", "-D", "standby", "--mode=immediate")


@pytest.fixture
def pooled_url(postgres):
    """PgBouncer in transaction mode, with one server connection that all its clients share."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        (pytest.fail if os.environ.get("REQUIRE_POSTGRES") else pytest.skip)("PgBouncer is not installed")
    name, port = make_url(postgres.new_database()).database, free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={postgres.port} user=demur\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        url = f"postgresql://demur@127.0.0.1:{port}/{name}"

        def answers():
            with suppress(psycopg.OperationalError), psycopg.connect(url):
                return True

        with subprocess.Popen([program, "-q", settings], user=postgres.user) as pooler:
            try:
                yield eventually(answers) and url
            finally:
                pooler.kill()


def test_behind_pgbouncer_nothing_clashes_or_leaks(start_api, pooled_url):
    with (
        start_api(database_url=pooled_url, job_processes=1) as one,
        start_api(database_url=pooled_url) as other,
    ):
        with ThreadPoolExecutor(4) as pool:
            made = pool.map(lambda api: api.calibrate(**ALARM)["version"], [one, other] * 15)
            assert sorted(made) == list(range(1, 31))
        with psycopg.connect(pooled_url, autocommit=True) as stranger:
            assert stranger.execute("SELECT name FROM pg_settings WHERE source = 'session'").fetchall() == []
            assert stranger.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (0,)
