"""The commands and methods that back a store up, when a path is wrong, and who may read the files."""

import os
import stat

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


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes_in(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


@pytest.mark.parametrize("through_a_link", [False, True])
def test_only_its_owner_can_read_a_new_store_or_export(tmp_path, usual_umask, through_a_link):
    folder = tmp_path / "data"
    path = folder / "store.db"
    if through_a_link:
        folder.mkdir()
        path = tmp_path / "link.db"
        path.symlink_to(folder / "store.db")
    with Engine(f"sqlite:///{path}") as engine:
        engine.calibrate(ALARM)
        engine.save(folder / "backup.json")
        names = ["store.db", "store.db-wal", "store.db-shm", "backup.json"]
        assert modes_in(folder) == dict.fromkeys(names, 0o600)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_store_or_an_export_that_exists_keeps_its_mode(tmp_path, usual_umask, mode):
    for name in ("store.db", "backup.json"):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    for _ in range(2):  # while the files are empty, and once they are not
        with Engine(f"sqlite:///{tmp_path}/store.db") as engine:
            engine.calibrate(ALARM)
            engine.save(tmp_path / "backup.json")
            assert set(modes_in(tmp_path).values()) == {mode}
