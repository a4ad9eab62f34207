"""A refuted gate stays so: through an outage, and through a restored backup."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from demur import Engine, UnavailableError
from demur.server.logs import RequestLog
from demur.store import calibrations as calibrations_module
from demur.store import database as database_module
from demur.store import sqlite as sqlite_module

ALARM = {"name": "gate", "inputs": {"values": list(range(9))}, "guarantee": "false_alarm"}
REFUTING = {"id": "bad", "inputs": {"values": [99] * 99}, "correct": [True] * 99, "random": True}
ODD = "b\n\x1b[2J"
SEGMENTED = ALARM | {"inputs": {"values": [*range(9)] * 2, "segments": ["a"] * 9 + [ODD] * 9}}
REFUTING_A_SEGMENT = REFUTING | {"inputs": {"values": [99] * 99, "segments": ODD}}
WHOLE_OR_SEGMENT = pytest.mark.parametrize(
    ("body", "refuting"), [(ALARM, REFUTING), (SEGMENTED, REFUTING_A_SEGMENT)]
)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    for module in (database_module, sqlite_module):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.1)
    for interval in ("POLL_SECONDS", "_PROBE_SECONDS"):
        monkeypatch.setattr(calibrations_module, interval, 0)


@pytest.fixture
def sqlite_file(database_url):
    return Path(database_url.removeprefix("sqlite:///"))


def reason(engine):
    return engine.score({"values": [0], "segments": ODD, "calibration": "gate"})["decisions"][0]["reason"]


def replace_store(sqlite_file):
    for path in sqlite_file.parent.glob("store.sqlite3*"):
        path.unlink()
    return Engine(f"sqlite:///{sqlite_file}")


@WHOLE_OR_SEGMENT
def test_a_refutation_is_logged_once_and_safely(caplog, body, refuting):
    (engine := Engine()).calibrate(body)
    for batch_id in ("bad", "bad", "worse"):
        engine.feedback("gate", refuting | {"id": batch_id})
    (record,) = caplog.records
    assert (record.levelname, record.message.isprintable()) == ("WARNING", True)
    assert ("gate@1" in record.message, repr(ODD) in record.message) == (True, body is SEGMENTED)
    assert engine.status("gate")["warnings"] == []


def test_closing_names_a_refutation_that_is_not_recorded(database_url, sqlite_file, caplog):
    (engine := Engine(database_url)).calibrate(ALARM)
    with closing(sqlite3.connect(sqlite_file)) as locker:
        locker.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnavailableError, match="refutes"):
            engine.feedback("gate", REFUTING)
        assert "refuted gate@1" in caplog.text
        with pytest.raises(UnavailableError, match=r"refuted gate@1.*send that feedback again"):
            engine.close()
    engine.status("gate")
    assert Engine(database_url).status("gate")["feedback"]["n"] == 99


def test_closing_is_quiet_about_a_refutation_that_is_recorded(database_url, sqlite_file):
    with closing(sqlite3.connect(sqlite_file)) as locker, Engine(database_url) as engine:
        engine.calibrate(ALARM), engine.feedback("gate", REFUTING)
        locker.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnavailableError):
            engine.feedback("gate", REFUTING | {"id": "worse"})


def test_a_server_that_ends_logs_what_is_not_recorded(start_api, sqlite_file, caplog):
    with closing(sqlite3.connect(sqlite_file)) as locker, start_api() as api:
        api.call("/calibrate", ALARM, 201)
        locker.execute("BEGIN EXCLUSIVE")
        api.call("/calibrations/gate/feedback", REFUTING, 503)
    (record,) = [each for each in caplog.records if "has not recorded" in each.message]
    assert (record.levelname, "gate@1" in record.message, record.exc_info) == ("ERROR", True, None)


@WHOLE_OR_SEGMENT
@pytest.mark.parametrize("is_idle", [False, True])
def test_a_process_writes_back_what_a_restore_has_lost(database_url, sqlite_file, body, refuting, is_idle):
    engine, backup = Engine(database_url), sqlite_file.with_name("backup.json")
    engine.calibrate(body), engine.save(backup), engine.feedback("gate", refuting)
    (restored := replace_store(sqlite_file)).load(backup)
    assert reason(restored) is None
    if is_idle:
        engine.close()
    else:
        assert [reason(engine) for _ in range(3)] == ["suspended"] * 3
    assert reason(restored) == "suspended"
    assert "not counted here" in restored.status("gate")["warnings"][0]


def test_what_a_process_knows_spares_another_version_of_that_number(database_url, sqlite_file):
    (engine := Engine(database_url)).calibrate(ALARM)
    with closing(sqlite3.connect(sqlite_file)) as locker:
        locker.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnavailableError, match="refutes"):
            engine.feedback("gate", REFUTING)
    (fresh := replace_store(sqlite_file)).calibrate(ALARM | {"inputs": {"values": range(20)}})
    assert [reason(engine) for _ in range(3)][-1] is None
    engine.close()
    assert (fresh.status("gate")["state"], fresh.status("gate")["watched"]) == ("holding", False)


@pytest.mark.parametrize("header", ["Host", "Origin"])
def test_the_log_says_which_header_was_refused(start_api, monkeypatch, header):
    lines = []
    monkeypatch.setattr(RequestLog, "add", lambda _, line: lines.append(line))
    with start_api() as api:
        assert api.get("/calibrations", headers={header: "foreign.example"}).status_code == 403
    assert (header in lines[0]["cause"], "foreign" in str(lines)) == (True, False)
