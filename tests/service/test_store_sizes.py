"""Many versions, large ones and many segments cost no more memory or work than the job needs."""

import gc
import hashlib
import json
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

from demur import DemurError, Engine
from demur.deciding.calibration import version as version_module
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.version import Version
from demur.deciding.calibration.watch import Account
from demur.store import cache, export_file, json_members

FEATURES = np.random.default_rng(0).random((400, 512))
NOVEL = {"name": "gate", "inputs": {"values": range(400), "features": FEATURES}, "novelty": 0.05}
N_VERSIONS = 24


@contextmanager
def traced():
    """Gives a list that ends up with the bytes still held, and the most that were."""
    found = []
    tracemalloc.start()
    try:
        yield found
        gc.collect()
        found += tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A store of many versions with fitted arrays, and the bytes of one."""
    url = f"sqlite:///{tmp_path_factory.mktemp('large')}/store.sqlite3"
    with Engine(url) as engine:
        engine.calibrate(NOVEL | {"guarantee": "false_alarm"})
        calibrations = engine.resources.calibrations
        with calibrations.reading() as connection:
            query = "SELECT definition, arrays, fitted FROM calibration_versions"
            row = connection.exec_driver_sql(query).one()
        for _ in range(N_VERSIONS - 1):
            calibrations.add("gate", *row)
    return url, sum(map(len, row))


def test_older_versions_are_held_up_to_a_size_and_the_one_in_use_stays(large, monkeypatch):
    url, size = large
    monkeypatch.setattr(cache, "MOST_OLDER_BYTES", 4 * size, raising=False)
    engine = Engine(url)

    def score(number):
        engine.score({"values": [0], "features": FEATURES[:1], "calibration": f"gate@{number}"})

    score(1)
    pinned = engine.resources.calibrations.cache.peek("gate@1")
    with traced() as memory:
        for number in range(2, N_VERSIONS):
            score(number), score(1)
    assert memory[0] < 5 * size
    assert engine.resources.calibrations.cache.peek("gate@1") is pinned


def test_listing_versions_reads_no_arrays(large, monkeypatch):
    engine = Engine(large[0])
    monkeypatch.setattr(version_module, "unpack", lambda _: pytest.fail("arrays were read"))
    listed = engine.calibration_versions("gate")["calibrations"]
    monkeypatch.undo()
    assert listed == [engine.calibration(f"gate@{number + 1}") for number in range(N_VERSIONS)]


def test_a_store_is_saved_and_loaded_a_version_at_a_time(large, database_url, tmp_path, monkeypatch):
    url, size = large
    monkeypatch.setattr(export_file, "_MOST_BYTES_HELD", size, raising=False)
    source, target, path = Engine(url), Engine(database_url), tmp_path / "all.json"
    with traced() as saving:
        assert source.save(path) == N_VERSIONS
    with traced() as loading:
        assert target.load(path) == N_VERSIONS
    assert (saving[1] < 6 * size, loading[1] < 16 * size) == (True, True)
    assert target.calibration_versions("gate") == source.calibration_versions("gate")
    content = json.loads(path.read_text())
    assert content.pop("digest") == hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def test_a_fault_in_the_last_version_imports_none(either_database, tmp_path):
    source, path = Engine(), tmp_path / "all.json"
    for name in "ab":
        source.calibrate({"name": name, "inputs": {"values": range(9)}, "guarantee": "false_alarm"})
    source.save(path)
    content = json.loads(path.read_text())
    del content["digest"], content["versions"][1]["arrays"]
    content["digest"] = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    path.write_text(json.dumps(content))
    with Engine(either_database) as engine:
        with pytest.raises(DemurError, match="versions/1/arrays"):
            engine.load(path)
        assert engine.calibrations() == {"calibrations": []}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_in_pieces_as_it_is_read_whole(encoding, tmp_path, monkeypatch):
    def read(text):
        (path := tmp_path / "file.json").write_text(text, encoding)
        members = json_members.read_members(path, "long")
        return {key: list(value) if key == "long" else value for key, value in members}

    content = {"n": 123456789, "long": [{"é": ['"]}', None]}, [], 1234], "last": {"long": [1.5]}}
    text = json.dumps(content, indent=1, ensure_ascii=False)
    for piece in range(1, 9):
        monkeypatch.setattr(json_members, "_LEAST_READ", piece)
        assert read(text) == content
    for broken in [*(text[:end] for end in range(len(text))), text + "x", "[]", "{1: 2}", '{"long": [1,]}']:
        with pytest.raises(ValueError, match=r"JSON|too soon"):
            read(broken)


def test_one_item_costs_one_segments_work(either_database, monkeypatch):
    names = [f"é\0{number}" for number in range(30)]
    inputs = {"values": np.arange(300), "segments": names * 10}
    engine = Engine(either_database)
    for _ in range(2):
        engine.calibrate({"name": "gate", "inputs": inputs, "guarantee": "false_alarm"})
    engine.feedback("gate", {"id": "all", "inputs": inputs, "correct": [True] * 300})
    calls = []

    def count(owner, method):
        original = getattr(owner, method)

        def counted(*arguments, **options):
            calls.append(method)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, method, counted)

    for owner, method in [(Version, "read"), (Definition, "at_most"), (Definition, "tested_rate")]:
        count(owner, method)
    count(Account, "__init__"), count(Account, "model_dump_json")
    one = {"id": "one", "inputs": {"values": [999], "segments": names[7]}, "correct": [True]}
    reply, status = engine.feedback("gate", one), engine.status("gate")
    engine.activate("gate", {"version": 1}), engine.activate("gate", {"version": 2})
    assert set(calls) <= {"__init__", "model_dump_json"}
    assert len(calls) < 10
    assert status["feedback"].items() <= reply.items()
    assert list(reply["segments"]) == sorted(names)
    assert [reply["segments"][name]["n"] for name in names] == [10] * 7 + [11] + [10] * 22
    assert (reply["n"], reply["segments"][names[7]]["observed_error"]) == (301, 1 / 11)
    assert reply["evidence"] == reply["segments"][names[7]]["evidence"]


def test_segments_of_other_sizes_have_the_rates_that_they_would_alone():
    engine, sizes, body = Engine(), {"a": 9, "b": 30, "c": 9}, {"name": "gate", "guarantee": "false_alarm"}
    inputs = {"values": range(48), "segments": np.repeat(list(sizes), list(sizes.values())).tolist()}
    made = engine.calibrate(body | {"inputs": inputs})
    for name, size in sizes.items():
        alone = engine.calibrate(body | {"inputs": {"values": range(size)}})
        assert made["segments"][name]["at_most"] == alone["at_most"]


def test_each_segments_feedback_moves_with_an_export_and_goes_on(either_database, tmp_path):
    source, path = Engine(), tmp_path / "all.json"
    inputs = {"values": range(40), "segments": ["a", "b"] * 20}
    source.calibrate({"name": "gate", "inputs": inputs, "guarantee": "false_alarm"})
    batch = {"inputs": inputs, "correct": [True] * 40}
    with Engine(either_database) as target:
        for number in range(2):
            source.feedback("gate", batch | {"id": number}), source.save(path), target.load(path)
        here, there = (each.feedback("gate", batch | {"id": "last"}) for each in (source, target))
    assert (here["segments"], here["n"]) == (there["segments"], 120)
