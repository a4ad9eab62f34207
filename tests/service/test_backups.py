"""The commands and methods that back a store up, when a path is wrong."""

import pytest
from typer.testing import CliRunner

from demur import DemurError, Engine
from demur.cli import cli

ALARM = {"name": "gate", "inputs": {"values": list(range(29))}, "guarantee": "false_alarm"}


def command(url, *words):
    return CliRunner().invoke(cli, ["calibrations", *map(str, words)], env={"DEMUR_DATABASE_URL": url})


@pytest.fixture
def backup(tmp_path):
    engine, path = Engine(), tmp_path / "backup.json"
    engine.calibrate(ALARM | {"alpha": 1 / 3}), engine.calibrate(ALARM | {"activate": False})
    engine.calibrate(ALARM | {"name": "staged", "activate": False})
    engine.save(path)
    return path


@pytest.mark.parametrize(
    "words",
    [
        *("list", "show gate", "status gate", "activate gate 1", "delete gate"),
        *("export backup.json --force", "feedback gate@1 backup.json", "back-test a.csv --name gate"),
    ],
)
def test_a_mistyped_store_is_refused_and_not_created(tmp_path, backup, words, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = backup.read_bytes()
    result = command(f"sqlite:///{tmp_path}/typo/store.db", *words.split())
    assert (result.exit_code, "There is no store at" in result.output) == (1, True)
    assert (list(tmp_path.iterdir()), backup.read_bytes()) == ([backup], before)


def test_only_an_import_makes_a_store_and_says_what_is_active(either_database, backup):
    for _ in range(2):
        assert "There is no store at" in command(either_database, "list").output
    assert command(either_database, "import", backup).output.splitlines()[1:] == [
        "gate means gate@1, which is holding.",
        "No version of staged is active.",
    ]
    rows = command(either_database, "list", "gate").output.splitlines()[1:]
    assert [row.split()[4] for row in rows] == ["0.333", "0.1"]


@pytest.mark.parametrize("kept_bytes", [None, 400])
def test_an_empty_export_replaces_no_backup(database_url, backup, kept_bytes):
    backup.write_bytes(before := backup.read_bytes()[:kept_bytes])
    with Engine(database_url) as empty, pytest.raises(DemurError, match="was not replaced"):
        empty.save(backup)
    assert command(database_url, "export", backup, "--force").exit_code == 1
    assert backup.read_bytes() == before


def test_an_empty_export_may_replace_an_empty_one(tmp_path):
    (path := tmp_path / "empty.json").touch()
    assert [Engine().save(path), Engine().save(path), Engine().load(path)] == [0, 0, 0]


@pytest.mark.parametrize("method", [Engine.load, Engine.save])
def test_a_missing_path_is_named(tmp_path, method):
    with pytest.raises(DemurError, match=r"nowhere.a\.json: No such file") as caught:
        method(Engine(), tmp_path / "nowhere" / "a.json")
    assert isinstance(caught.value, FileNotFoundError)
