"""A monitor's own recordings, from the steps to a new calibration."""

import asyncio
import errno
import gc
import json
import os
import subprocess
import sys
import threading

import httpx
import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from demur import Engine
from demur.cli import cli
from demur.cli.files.episodes.reading import read_episodes
from demur.cli.files.layout import EpisodeLayout
from demur.errors import FileError
from demur_client import AsyncClient, Client, DemurError, recording

GOOD = [{"signals": {"load": [0.0, peak, 0.0]}} for peak in np.linspace(0.1, 1, 40)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.jsonl"


@pytest.fixture
def engine(tmp_path):
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as opened:
        Client(opened).calibrate("arm", {"episodes": GOOD})
        yield opened


@pytest.fixture
def demur(engine):
    return Client(engine)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read(path, **layout):
    return read_episodes(path, EpisodeLayout(**layout), lambda *_: None)


def command(path, *options):
    store = {"DEMUR_DATABASE_URL": f"sqlite:///{path.parent}/store.sqlite3"}
    return CliRunner().invoke(
        cli, ["episodes", "calibrate", str(path), "--name", "file", *options], env=store
    )


def play(monitor, loads):
    return [monitor.step(signals={"load": load}) for load in loads]


def out_of_reach(request):
    raise httpx.ConnectError("There is no server.")


@pytest.mark.parametrize(
    "score", ["max_action_acceleration", "sum_chunk_disagreement", "max_tcp_acceleration", "sum_load"]
)
def test_calibrating_on_the_file_gives_the_thresholds_of_the_same_arrays(demur, path, score):
    rng, options = np.random.default_rng(0), {"stride": 2, "angles": [0], "columns": [0, 2], "context": "v7"}
    monitor = Client(transport=httpx.MockTransport(pytest.fail)).monitor(record=path, **options)
    episodes, tasks, buffer = [], ["pour", "lift"] * 12, np.empty((4, 3), np.float32)
    for task in tasks:
        chunks, loads = rng.normal(0, 2, (5, 4, 3)).astype(np.float32), [None, *rng.random(4)]
        monitor.reset(segments=task)
        for chunk, load in zip(chunks, loads, strict=True):
            buffer[:] = chunk
            streams = {"chunks": [buffer], "tcp": torch.from_numpy(buffer[2:]), "features": buffer[:1]}
            assert monitor.extend(buffer[:2], signals={"load": [load]}, **streams)
        monitor.finish(np.bool_(len(episodes) > 1))
        actions, tcp = chunks[:, :2].reshape(-1, 3), chunks[:, 2:].reshape(-1, 3)
        episodes.append({"actions": actions, "chunks": chunks, "tcp": tcp, "signals": {"load": loads}})
        assert lines(path)[-1]["features"] == chunks[:, 0].tolist()
    inputs = {"episodes": episodes, "segments": tasks, **options}
    direct = demur.calibrate("direct", inputs, correct=np.arange(24) > 1, score=score, alpha=0.2)
    output = command(path, "--score", score, "--alpha", "0.2").output
    assert ("Stored file@1" in output, "not read" in output) == (True, False)
    stored = demur.calibration("file")
    assert (stored.segments, stored.options, stored.context) == (direct.segments, direct.options, "v7")


def test_records_and_column_names_survive(demur, path, tmp_path):
    monitor = demur.monitor(record=path, stride=1)
    for first, second in (("ab", "ba"), ("ba", "ba")):
        for order in (first, second):
            row = pd.Series({"a": 1.0, "b": 2.0})[list(order)]
            monitor.step(row, chunk=pd.DataFrame([row, row]), features=0.5)
        monitor.finish(True)
    for episode in read(path).source().inputs["episodes"]:
        assert episode["actions"].to_dict("list") == {"a": [1, 1], "b": [2, 2]}
        assert episode["chunks"][1].to_dict("list") == {"a": [1, 1], "b": [2, 2]}
    assert command(path, "--alpha", "0.4", "--score", "max_chunk_jump").exit_code == 0

    monitor = demur.monitor(record=tmp_path / "records.jsonl")
    monitor.step({"elbow.pos": np.float32(0.5), "note": "text"}, signals={"load": 1})
    monitor.step({"elbow.pos": torch.tensor(1.5), "note": "text"})
    monitor.finish(torch.tensor(True))
    (line,) = lines(tmp_path / "records.jsonl")
    assert ([step["elbow.pos"] for step in line["actions"]], line["signals"]) == (
        [0.5, 1.5],
        {"load": [1, None]},
    )


@pytest.mark.parametrize("way", ["http", "engine"])
def test_both_clients_record_the_stride_that_only_the_calibration_knows(way, server, engine, path):
    chunks, to = np.random.default_rng(0).random((20, 6, 4, 2)), server.url if way == "http" else engine
    with Client(to) as client:
        client.calibrate("recorded", {"episodes": [{"chunks": each} for each in chunks], "stride": 3})
        monitor = client.monitor("recorded", record=path, deadline=30)
        assert monitor.extend(chunks=chunks[0, :2])
        monitor.finish(True)

    async def watch():
        async with AsyncClient(to) as client:
            monitor = client.monitor("recorded", record=path, deadline=30)
            assert not await monitor.extend(chunks=chunks[0] * 99)
            await monitor.finish(False)

    asyncio.run(watch())
    assert [(line["stride"], line["success"]) for line in lines(path)] == [(3, True), (3, None)]


@pytest.mark.parametrize(
    ("loads", "said", "written", "stopped"),
    [
        ([0, 0], False, False, None),
        ([0, 0], None, None, None),
        ([0, 5], False, None, "alarm"),
        ([0, 5], True, True, None),
        ([0, 5, 0], False, False, None),
        ([0, 5, 0], True, True, None),
        ([0, None], False, None, "unscorable"),
        ([0, "text", 0], True, None, "invalid_step"),
    ],
)
def test_an_episode_that_ends_at_a_stop_has_no_outcome_unless_it_succeeded(
    demur, path, loads, said, written, stopped
):
    monitor = demur.monitor("arm", record=path, deadline=30)
    play(monitor, loads)
    assert not path.exists()
    monitor.finish(said)
    (line,) = lines(path)
    assert (line["success"], line["monitor"]["stopped"]) == (written, stopped)


def test_a_stop_for_want_of_a_server_is_unknown_too(path):
    monitor = Client(transport=httpx.MockTransport(out_of_reach)).monitor("arm", record=path, deadline=30)
    play(monitor, [0, 1, 2])
    monitor.finish(False)
    (line,) = lines(path)
    assert (line["success"], line["monitor"]["stopped"]) == (None, "unreachable")
    assert line["signals"] == {"load": [0, 1, 2]}


def test_finish_begins_the_next_episode_and_a_stopped_one_is_never_lost(demur, path):
    monitor = demur.monitor("arm", record=path, deadline=30)
    play(monitor, [0, 5])
    with pytest.raises(DemurError, match="True, False or None"):
        monitor.finish("false")
    monitor.finish(True), monitor.finish(False), monitor.reset()
    assert all(play(monitor, [0.25]))
    monitor.finish(True)
    assert monitor.result.scores["max_load"] == [0.25]
    play(monitor, [0.5]), monitor.reset()
    play(monitor, [6]), monitor.reset()
    found = [(line["signals"]["load"], line["success"]) for line in lines(path)]
    assert found == [([0, 5], True), ([0.25], True), ([6], None)]


def test_a_monitor_that_is_dropped_at_its_stop_still_writes(demur, path):
    demur.monitor(record=path).step([np.nan])
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "demur-recorder":
            thread.join()
    program = "import demur_client as d, sys; m = d.Client().monitor(record=sys.argv[1]); m.step('text')"
    subprocess.run([sys.executable, "-c", program, path], check=True)
    assert [line["success"] for line in lines(path)] == [None, None]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--skip-incomplete"],
        ["--all-succeeded"],
        ["--failed", "20"],
        ["--intervened", "skip"],
        ["--success", "monitor.free_run"],
        ["--split", "success", "--only", "true"],
    ],
)
def test_no_flag_gets_round_a_stopped_episode(demur, path, flags):
    monitor = demur.monitor("arm", record=path, deadline=30)
    for number in range(21):
        monitor.reset(free_run=number < 20)
        play(monitor, [number / 4])
        monitor.finish(number < 20)
    for text in (path.read_text(), path.read_text().replace('"success":null', '"success":false')):
        path.write_text(text)
        refusal = command(path, *flags)
        assert (refusal.exit_code, "line 21: the monitor ended it (alarm)" in refusal.output) == (1, True)
    assert "Read 20 episodes" in command(path, "--free-runs").output


def test_free_runs_are_drawn_beforehand_and_no_alarm_stops_them(demur, path):
    monitor, drawn = demur.monitor("arm", record=path, free_runs=0.25, deadline=30), []
    for _ in range(2000):
        monitor.reset()
        drawn.append(monitor.is_free_run)
    assert 0.18 < np.mean(drawn) < 0.32  # seven standard errors
    for is_free in (True, False):
        monitor.reset(free_run=is_free)
        assert all(play(monitor, [0, 5])) == is_free
        monitor.finish(False)
    assert [(each["monitor"]["free_run"], each["success"]) for each in lines(path)] == [
        (True, False),
        (False, None),
    ]
    with pytest.raises(DemurError, match="only of use if it is recorded"):
        demur.monitor("arm", free_runs=0.1)


def test_calibrating_again_and_again_keeps_alpha_on_free_runs_and_not_on_stopped_ones(demur, tmp_path):
    """A success's peak load is uniform, so a threshold's true rate of false alarms is 1 less than it."""
    rng, n_chains, n_rounds, n_runs = np.random.default_rng(0), 12, 4, 59
    rates = np.empty((2, n_chains, n_rounds))

    def calibrate(name, inputs, correct):
        return demur.calibrate(name, inputs, correct=correct, alpha=0.05).threshold

    for chain, number in np.ndindex(n_chains, n_rounds):
        name, path = f"arm-{chain}", tmp_path / f"{chain}-{number}.jsonl"
        monitor = demur.monitor(name if number else None, record=path, deadline=30)
        for is_free in [True] * n_runs + [False] * 10:
            monitor.reset(free_run=is_free)
            peak = rng.random()
            is_stopped = not monitor.step(signals={"load": peak})
            monitor.finish(not is_stopped)
        source = read(path, free_runs=True).source()
        rates[0, chain, number] = 1 - calibrate(name, source.inputs, source.truth["correct"])

        peaks = rng.random(n_runs + 10)
        passed = peaks <= 1 - (rates[1, chain, number - 1] if number else 0)
        inputs = {"episodes": [{"signals": {"load": [peak]}} for peak in peaks]}
        rates[1, chain, number] = 1 - calibrate("naive", inputs, passed)
    sound, naive = rates.mean(axis=1)
    print(f"False alarms in each round: {sound.round(3)} on free runs, {naive.round(3)} on all runs")
    assert (np.abs(sound - 0.05) < 0.02).all()
    assert (np.diff(naive) > 0).all()
    assert naive[-1] > 0.14


def test_a_path_that_cannot_be_written_fails_before_the_first_step(demur, tmp_path):
    for path in (tmp_path / "absent" / "runs.jsonl", tmp_path, tmp_path / "runs.jsonl.gz"):
        with pytest.raises(DemurError, match=str(path)):
            demur.monitor("arm", record=path)
    with pytest.raises(DemurError, match="needs a calibration's name"):
        demur.monitor()


def test_several_processes_share_a_file(path):
    program = """
import sys, numpy, demur_client
monitor = demur_client.Client().monitor(record=sys.argv[1])
for episode in range(10):
    monitor.extend(numpy.full((50, 400), int(sys.argv[2]) + episode))
    monitor.finish(True)
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, path, str(n)]) for n in (0, 10, 20)]
    assert [writer.wait() for writer in writers] == [0] * 3
    assert sorted(np.unique(line["actions"]).item() for line in lines(path)) == list(range(30))


def test_a_crash_or_a_full_disk_spoils_no_other_line(demur, path, monkeypatch):
    def record(load):
        play(monitor, [load])
        monitor.finish(True)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left")

    monitor = demur.monitor(record=path)
    path.write_text('{"signals": {"load": [0]}, "success": true}')
    record(1)
    path.write_text(path.read_text() + '{"success":true,"sig')
    record(2)
    with monkeypatch.context() as patched, pytest.raises(DemurError, match="No space left"):  # noqa: PT012
        patched.setattr(os, "fsync", full)
        record(3)
    assert len(lines(path)) == 3
    record(4)
    assert [each.streams["signals/load"][0] for each in read(path).episodes] == [0, 1, 2, 3, 4]
    assert path.with_name("runs.jsonl.torn").read_text() == '{"success":true,"sig\n'


def test_endless_work_is_recorded_up_to_a_limit(demur, path, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MAX_RECORDED_BYTES", 20_000)
    for file, stretch in ((path, 5), (tmp_path / "whole.jsonl", None)):
        monitor = demur.monitor(record=file, stretch=stretch)
        assert all(play(monitor, range(500)))
        with pytest.warns(UserWarning, match="Call finish more often"):
            monitor.finish(True)
    stretches = read(path).episodes
    assert (3 < len(stretches) < 10, stretches[1].streams["signals/load"].tolist()) == (True, [5, 6, 7, 8, 9])
    with pytest.raises(FileError, match="too_long"):
        read(tmp_path / "whole.jsonl")


def test_lines_of_other_settings_are_not_mixed(demur, path):
    for context in ("v1", "v2"):
        monitor = demur.monitor(record=path, context=context)
        play(monitor, [0]), monitor.finish(True)
    with pytest.raises(
        FileError, match='line 2: was recorded with context "v2", and an earlier line with "v1"'
    ):
        read(path)
