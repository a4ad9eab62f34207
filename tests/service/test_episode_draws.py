"""The commands on episodes that belong together: subjects, splits, and the stretches of a run."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import table
from test_episode_files import quietly, read, run, write_dataset, write_lines

from demur import Engine
from demur.cli.files.calibrating import calibrate
from demur.cli.files.episodes.draws import AlarmSettings, source_for
from demur.cli.files.episodes.folds import in_folds
from demur.cli.files.episodes.held_out import try_scores
from demur.cli.files.episodes.recordings import SIGNAL, Recording, Recordings
from demur.cli.files.episodes.stretches import in_stretches
from demur.cli.files.independence import SubjectAndSplit
from demur.errors import FileError


def loads(count, steps=6, seed=0, **keys):
    """Each of `keys` is a function from a line's number to its value."""
    rng = np.random.default_rng(seed)
    return [
        {"success": True, "signals": {"load": rng.random(steps).tolist()}}
        | {key: value(number) for key, value in keys.items()}
        for number in range(count)
    ]


def stored(tmp_path):
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        return engine.calibration("arm")


def parts_of_each(rows, group):
    parts = defaultdict(set)
    for row in rows:
        parts[group(int(row["episode"]))].add(row["part"])
    return parts


@pytest.mark.parametrize("command", ["calibrate", "report"])
def test_a_repeated_id_or_training_lines_stop_a_command(tmp_path, command):
    path = write_lines(tmp_path, loads(40, meta=lambda n: {"scene_id": n // 5}))
    assert "--subject meta.scene_id" in run(tmp_path, command, path, exit_code=1)
    assert "subjects" in run(tmp_path, command, path, "--subject", "meta.scene_id", exit_code=1)
    assert "has no key 'scene'" in run(tmp_path, command, path, "--subject", "scene", exit_code=1)
    path = write_lines(tmp_path, loads(40, part=lambda n: "train" if n < 10 else "test"))
    assert "--split part --only" in run(tmp_path, command, path, exit_code=1)
    assert "--only" in run(tmp_path, command, path, "--split", "part", exit_code=1)


def test_a_subject_is_one_draw_and_stays_in_one_part(tmp_path):
    path = write_lines(tmp_path, loads(75, scene_id=lambda n: f"s{n % 25}" if n % 2 else f"S{n % 25} "))
    run(tmp_path, "calibrate", path, "--independent")
    assert stored(tmp_path)["n"] == 75
    run(tmp_path, "calibrate", path, "--subject", "scene_id")
    assert stored(tmp_path)["n"] == 25
    run(tmp_path, "report", path, "--subject", "scene_id", "--score", "clock")
    parts = parts_of_each(table(tmp_path, "alarms"), lambda number: number % 25)
    assert [len(each) for each in parts.values()] == [1] * 25


def test_only_the_chosen_split_is_read_and_lines_keep_their_numbers(tmp_path):
    lines = [{"part": "train", "intervention": True}, *loads(3, part=["test", "val", "Test"].__getitem__)]
    found = read(write_lines(tmp_path, lines), sampling=SubjectAndSplit(split="part", only=("test",)))
    assert [each.id for each in found.episodes] == ["1", "3"]


def test_each_task_may_number_its_episodes_afresh(tmp_path):
    assert read(write_lines(tmp_path, loads(4, task=lambda n: n % 2, episode=lambda n: n // 2))).has_tasks
    with pytest.raises(FileError, match="--subject episode"):
        read(write_lines(tmp_path, loads(4, episode=lambda n: n // 2)))


def test_a_dataset_has_subjects_and_splits_in_its_frames_or_its_meta(tmp_path):
    def add_scenes(frames):
        return [
            row | {"scene_id": row["episode_index"] // 2, "frame_id": row["frame_index"]} for row in frames
        ]

    root = write_dataset(tmp_path, "v3.0", edit=add_scenes)
    meta = pq.read_table(path := root / "meta/episodes/chunk-000/file-000.parquet")
    meta = meta.append_column("data/file_index", pa.array([0, 0, 1, 1, 1, 1]))
    pq.write_table(meta.append_column("part", pa.array(["train"] * 2 + ["test"] * 4)), path)
    held_out = {"split": "part", "only": ("test",)}
    for sampling, message in [
        (SubjectAndSplit(independent=True), "column 'part': it seems to mark training"),
        (SubjectAndSplit(**held_out), "column 'scene_id': it has 2 values in 4 rows.*unrelated.$"),
        (SubjectAndSplit("frame_id", **held_out), "episode 2, column 'frame_id': must have one value"),
    ]:
        with pytest.raises(FileError, match=message):
            read(root, sampling=sampling)
    found = read(root, sampling=SubjectAndSplit("scene_id", **held_out)).episodes
    assert [(each.id, each.subject) for each in found] == [("2", "1"), ("3", "1"), ("4", "2"), ("5", "2")]


def test_folds_are_seeded_by_the_data(tmp_path):
    dealt = [in_folds(read(write_lines(tmp_path, loads(30, seed=seed))), 0.1, True) for seed in (0, 0, 1)]
    assert dealt[0].of_episodes == dealt[1].of_episodes != dealt[2].of_episodes


def test_a_few_long_runs_get_a_plain_score_and_a_narrower_promise(tmp_path):
    path = write_lines(tmp_path, loads(5, steps=200, success=lambda n: n < 3))
    said = run(tmp_path, "calibrate", path, "--stretch", "5")
    assert "only for further stretches of runs just like these 3 runs" in said
    assert (stored(tmp_path)["score"], stored(tmp_path)["n"]) == ("max_load", 120)
    trial = try_scores(read(path, stretch=5), [], 0.05, True, quietly)
    assert (trial.chosen, "learned" in trial.runs) == ("max_load", False)
    assert len({(each.recording.number, each.fold) for each in trial.runs["max_load"]}) == 5


def test_a_report_on_one_run_says_that_it_was_tried_on_itself(tmp_path):
    recordings = read(write_lines(tmp_path, loads(1, steps=200)), stretch=5)
    trial = try_scores(recordings, ["max_load"], 0.05, True, quietly)
    assert "tried on other parts of itself" in trial.notes[0]
    assert [each.fold for each in trial.runs["max_load"]] == sorted(list(range(5)) * 8)


def test_no_task_loses_its_threshold_for_having_few_runs(tmp_path):
    lines = loads(20, steps=10, task=lambda n: "many") + loads(2, steps=100, seed=1, task=lambda n: "few")
    assert "only for further stretches" in run(
        tmp_path, "calibrate", write_lines(tmp_path, lines), "--stretch", "5"
    )
    assert all(task["threshold"] for task in stored(tmp_path)["segments"].values())


@pytest.mark.parametrize("options", [["--score", "learned"], ["--novelty", "0.025"]])
def test_learning_from_too_few_runs_is_refused_with_a_number_that_does(tmp_path, options):
    def calibrate(n_successes, exit_code):
        rng = np.random.default_rng(0)
        keys = {"success": lambda n: n < n_successes, "features": lambda n: rng.random((10, 3)).tolist()}
        path = write_lines(tmp_path, loads(n_successes + 3, steps=10, **keys))
        return run(tmp_path, "calibrate", path, "--stretch", "5", *options, exit_code=exit_code)

    enough = int(re.search(r"(\d+) successful runs would do, and there are 18", calibrate(18, 1))[1])
    assert f"there are {enough - 1}" in calibrate(enough - 1, 1)
    assert "each run is a subject" in calibrate(enough, 0)


def test_a_report_falls_back_on_a_plain_score_where_its_parts_have_too_few_runs(tmp_path):
    recordings = read(write_lines(tmp_path, loads(26, steps=25, success=lambda n: n < 23)), stretch=5)
    trial = try_scores(recordings, ["auto"], 0.05, True, quietly)
    assert (trial.chosen, set(trial.runs)) == ("max_load", {"max_load", "clock"})
    assert trial.notes[0].startswith("learned is left out")


def as_stretches(runs, length):
    episodes = [Recording(str(n), f"run {n}", None, streams, number=n) for n, streams in enumerate(runs)]
    return in_stretches(Recordings("runs", episodes, {}, []), length)


def false_alarms(calibrating, held_out, length, alarm):
    """Give the share of the held-out runs' stretches that are stopped, their ends included."""
    old, new = as_stretches(calibrating, length), as_stretches(held_out, length)
    with Engine() as engine:
        calibrate(engine, source_for(alarm, engine, old, old.episodes), {"name": "arm"})
        decisions = engine.score(new.source().inputs | {"calibration": "arm"})["decisions"]
    return np.mean([decision["action"] != "answer" for decision in decisions])


def runs_in_scenes(rng, count):
    """Each run has five stretches of four steps, whose features lie around the run's own scene."""
    scenes = rng.normal(size=(count, 1, 8))
    features = scenes + rng.normal(0, 0.2, (count, 20, 8))
    return [{"features": rows, SIGNAL + "load": rng.random(20)} for rows in features]


def test_novelty_on_stretches_holds_in_new_scenes():
    rng, alarm = np.random.default_rng(0), AlarmSettings(["auto"], 0.05, True, novelty=0.025)
    rates = [false_alarms(runs_in_scenes(rng, 60), runs_in_scenes(rng, 40), 4, alarm) for _ in range(10)]
    assert 0 < np.mean(rates) < 0.05 + 2 * np.std(rates) / np.sqrt(len(rates))


def successes_of_pi05(path):
    with np.load(path) as data:
        runs = np.split(data["action_norm"], data["length"].cumsum()[:-1])
        return [{SIGNAL + "action_norm": rows} for rows, ok in zip(runs, data["success"], strict=True) if ok]


def test_the_ends_of_real_runs_are_within_the_promise(real_data):
    runs, rng = successes_of_pi05(real_data("episodes_pi05.npz")), np.random.default_rng(0)
    rates = []
    for _ in range(5):
        shuffled = [runs[n] for n in rng.permutation(len(runs))]
        rates.append(
            false_alarms(shuffled[:200], shuffled[200:400], 5, AlarmSettings(["max_action_norm"], 0.05, True))
        )
    assert 0.02 < np.mean(rates) < 0.06
