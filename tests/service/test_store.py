import ast
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import text
from typer.testing import CliRunner

from demur.cli import cli
from demur.deciding.calibration.definition import pack, unpack
from demur.deciding.calibration.watch import Watch
from demur.errors import ConfigurationError
from demur.store import accounts, tables
from demur.store.opening import _database_at, open_database


@pytest.fixture
def database_url(either_database):
    return either_database


STORES = Path(__file__).with_name("stores")
ALARM = {"inputs": {"values": list(range(9))}, "guarantee": "false_alarm"}


def versions(api, path):
    return [(each["name"], each["version"]) for each in api.get(path).json()["calibrations"]]


def test_versions_are_listed_read_and_never_reused(api):
    for name in ("b", "a", "b"):
        api.calibrate(name=name, **ALARM)
    assert versions(api, "/calibrations") == [("a", 1), ("b", 2)]
    assert versions(api, "/calibrations/b/versions") == [("b", 1), ("b", 2)]
    assert api.get("/calibrations/b@1").json()["version"] == 1
    assert [api.delete(f"/calibrations/b{one}").status_code for one in ("@1", "?version=1")] == [422, 422]
    assert api.delete("/calibrations/b").status_code == 204
    for path in ("b", "b@1", "b/versions", "a@2", "a@99999999999999999999", "%00"):
        assert api.get(f"/calibrations/{path}").status_code == 404
    assert api.delete("/calibrations/b").status_code == 404
    api.score(404, values=[1], calibration="b")
    assert api.calibrate(name="b", **ALARM)["version"] == 3


def test_writers_at_once_get_distinct_versions(start_api):
    with start_api() as one, start_api() as other, ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda api: api.calibrate(**ALARM)["version"], [one, other] * 16))
    assert sorted(made) == list(range(1, 33))


def test_the_scores_are_kept(api):
    api.calibrate(**ALARM)
    assert unpack(api.app.state.calibrations.arrays("gate", 1))["scores"].tolist() == [list(range(9))]


def test_a_passing_fault_of_pythons_parser_is_not_taken_for_damage(monkeypatch):
    faults, parse = [SystemError("AST constructor recursion depth mismatch")] * 2, ast.literal_eval

    def parse_in_a_race(text):
        if faults:
            raise faults.pop()
        return parse(text)

    monkeypatch.setattr(ast, "literal_eval", parse_in_a_race)
    assert (unpack(pack({"scores": [1.5]}))["scores"].tolist(), faults) == ([1.5], [])


def test_the_migrations_give_the_tables_that_the_code_uses(database_url):
    with open_database(database_url).reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_released_watch_keeps_each_segments_account(database_url):
    account = {"violated": True, "evidence": 2500.1, "wagers": {"all": [7, [0.5]]}, "total_loss": 3.0}
    watch = Watch.model_validate({"segments": {"a\0é": account, "b": {}}, "history": [["then", 7, 3.0]]})
    config = Config()
    config.set_main_option("script_location", "demur.store:migrations")
    with _database_at(database_url).writing() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        connection.execute(
            tables.watches.insert().values(name="gate", version=1, watch=watch.model_dump_json())
        )
    with open_database(database_url).reading() as connection:
        assert accounts.read_watch(connection, "gate", 1, list(watch.segments)) == watch
        assert accounts.read_totals(connection, "gate", 1).segments["a\0é"] == (7, 3.0, 2500.1, True)


def test_a_store_from_a_newer_version_is_left_alone(database_url):
    with open_database(database_url).writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ConfigurationError, match="newer Demur"):
        open_database(database_url)


def test_a_failing_store_is_a_503_and_uses_up_no_version(api):
    def rename(old, new):
        with api.app.state.calibrations.database.writing() as connection:
            connection.execute(text(f"ALTER TABLE {old} RENAME TO {new}"))

    rename("calibration_versions", "away")
    api.calibrate(status=503, **ALARM)
    rename("away", "calibration_versions")
    assert api.calibrate(**ALARM)["version"] == 1


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:", "store.db", "mysql://user:secret@x/y"])
def test_a_store_that_would_not_last_is_refused(url):
    with pytest.raises(ConfigurationError, match="sqlite:///PATH") as refusal:
        open_database(url)
    assert "secret" not in str(refusal.value)


def test_several_that_start_at_once_migrate_once(database_url):
    program = "import sys; from demur.store.opening import open_database"
    program += "; print(flush=True); input(); open_database(sys.argv[1])"
    starts = [
        subprocess.Popen([sys.executable, "-c", program, database_url], stdin=PIPE, stdout=PIPE)
        for _ in range(4)
    ]
    for start in starts:
        start.stdout.readline()
    for start in starts:
        os.write(start.stdin.fileno(), b"\n")
    assert [start.wait() for start in starts] == [0] * 4


def test_feedback_from_two_replicas_adds_up_and_outlives_them(start_api):
    def report(api, number):
        body = {"id": f"secret {number // 2}", "inputs": {"values": [9] * 3}, "correct": [True] * 3}
        return api.call("/calibrations/gate/feedback", body)

    with start_api() as one, start_api() as other, ThreadPoolExecutor(4) as pool:
        one.calibrate(**ALARM)
        list(pool.map(report, [one, other] * 10, range(20)))
    with start_api() as api:
        assert (report(api, 0)["n"], api.reasons(values=[0])) == (30, ["suspended"])
        api.delete("/calibrations/gate")
        api.calibrate(**ALARM)
        assert (report(api, 0)["n"], api.reasons(values=[0])) == (3, [None])


def transfer(*arguments, url, status=0):
    result = CliRunner().invoke(cli, ["calibrations", *map(str, arguments)], env={"DEMUR_DATABASE_URL": url})
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def first_schema(tmp_path):
    return f"sqlite:///{shutil.copy(STORES / 'first_schema.db', tmp_path)}"


def check_is_whole(api):
    for kept in json.loads((STORES / "first_schema.json").read_text(encoding="utf-8")):
        name = kept["request"]["calibration"]
        stored = api.get(f"/calibrations/{name}").json()
        assert (stored["version"], stored["threshold"]) == (kept["version"], kept["threshold"])
        for given, before in zip(api.score(**kept["request"])["decisions"], kept["decisions"], strict=True):
            assert given.items() >= before.items()
        assert api.call(f"/calibrations/{name}/check", {"inputs": kept["request"]})["p_value"] > 0
    assert versions(api, "/calibrations/error/versions") == [("error", 1), ("error", 2)]
    assert api.calibrate(name="gone", **ALARM)["version"] == 2


def test_a_store_of_the_first_schema_opens_whole_and_moves_whole(
    start_api, first_schema, database_url, tmp_path
):
    transfer("export", file := tmp_path / "all.json", url=first_schema)
    assert "Imported 6" in transfer("import", file, url=database_url)
    assert "Imported 0" in transfer("import", file, url=database_url)
    for url in (first_schema, database_url):
        with start_api(database_url=url) as api:
            check_is_whole(api)


def test_an_import_restores_what_was_deleted_and_changes_nothing_else(
    api, first_schema, database_url, tmp_path
):
    api.calibrate(name="alarm", **ALARM)
    transfer("export", before := tmp_path / "before.json", url=database_url)
    api.call(
        "/calibrations/alarm/feedback",
        {"id": 1, "inputs": {"values": [9] * 99}, "correct": [True] * 99, "random": True},
    )
    transfer("export", after := tmp_path / "after.json", "alarm", url=database_url)
    assert "exists" in transfer("export", after, url=database_url, status=1)
    transfer("export", after, "--force", url=database_url)
    transfer("export", foreign := tmp_path / "foreign.json", url=first_schema)
    (edited := tmp_path / "edited.json").write_text(after.read_text().replace("8.0", "80.0"))

    transfer("import", before, url=database_url)
    assert api.get("/calibrations/alarm").json()["state"] == "violated"
    api.delete("/calibrations/alarm")
    assert "another calibration" in transfer("import", foreign, url=database_url, status=1)
    assert "changed after" in transfer("import", edited, url=database_url, status=1)
    assert versions(api, "/calibrations") == []
    transfer("import", after, url=database_url)
    assert api.reasons("alarm", values=[0]) == ["suspended"]
