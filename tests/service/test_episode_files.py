"""demur episodes report and calibrate, on JSON Lines and on LeRobot's layouts."""

import json
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import invoke, table

from demur import Engine
from demur.cli.files.episodes.held_out import try_scores
from demur.cli.files.episodes.reading import read_episodes
from demur.cli.files.episodes.recordings import Recording
from demur.cli.files.episodes.stretches import cut
from demur.cli.files.episodes.tables import figures
from demur.cli.files.layout import EpisodeLayout
from demur.errors import FileError, MisfitError
from demur_client import Client

TASKS = ["pour, then stop", "=<b>lift</b>"]
LINE = {"actions": [[0, 1], [1, 1]], "success": True}


def quietly(*_):
    pass


def read(path, keys=None, **layout):
    return read_episodes(path, EpisodeLayout(keys or {}, **layout), quietly)


def failures(recordings):
    return [each.id for each in recordings.episodes if not each.succeeded]


def write_lines(tmp_path, lines):
    (path := tmp_path / "runs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def run(tmp_path, command, source, *options, exit_code=0):
    own = ["--out", str(tmp_path / "out")] if command == "report" else ["--name", "arm"]
    return invoke(tmp_path, ["episodes", command, str(source), *own, *options], exit_code)


def actions_of(episode):
    return np.random.default_rng(episode).random((6 + episode % 3, 2), np.float32)


def write_dataset(root, version, count=6, edit=lambda frames: frames):
    """As LeRobot writes it. Every third episode fails."""
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    (root / "data/chunk-000").mkdir(parents=True)
    frames, episodes = [], []
    for episode in range(count):
        length = len(actions := actions_of(episode))
        episodes.append(
            {"episode_index": episode, "tasks": [TASKS[episode % 2]], "length": length, "kept": episode != 1}
        )
        frames += [
            {
                "action": action.tolist(),
                "plan": [action.tolist()] * 3,
                "observation.image": {"bytes": b"", "path": None},
                "next.reward": 0.95 if episode % 3 and frame == 4 else 0.5,
                "next.success": episode % 3 > 0 and frame == 4,
                "frame_index": frame,
                "episode_index": episode,
                "task_index": episode % 2,
            }
            for frame, action in enumerate(actions)
        ]
    data = pa.Table.from_pylist(edit(frames))
    kinds = {"action": pa.list_(pa.float32(), 2), "next.reward": pa.float32()}
    data = data.cast(pa.schema([(each.name, kinds.get(each.name, each.type)) for each in data.schema]))
    (root / "meta/info.json").write_text(json.dumps({"codebase_version": version, "fps": 30}))
    if version == "v3.0":
        pd.DataFrame({"task_index": [0, 1]}, index=TASKS).to_parquet(root / "meta/tasks.parquet")
        pq.write_table(pa.Table.from_pylist(episodes), root / "meta/episodes/chunk-000/file-000.parquet")
        for number, part in enumerate((data[:13], data[13:])):
            pq.write_table(part, root / f"data/chunk-000/file-{number:03d}.parquet")
        return root
    tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
    for name, rows in (("tasks", tasks), ("episodes", episodes)):
        (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for episode in range(count):
        part = data.filter(np.array(data["episode_index"]) == episode)
        pq.write_table(part, root / f"data/chunk-000/episode_{episode:06d}.parquet")
    return root


def without(*columns):
    return lambda frames: [{key: row[key] for key in row if key not in columns} for row in frames]


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_a_dataset_is_read_in_frame_order_with_its_tasks_and_outcomes(tmp_path, version):
    root = write_dataset(tmp_path, version, edit=lambda frames: frames[::-1])
    found = read(root, {"chunks": "plan"}, options={"stride": 3}, signals=("next.reward",))
    for number, each in enumerate(found.episodes):
        assert np.array_equal(each.streams["actions"], actions_of(number))
        assert np.array_equal(each.streams["chunks"][:, 0], actions_of(number)[::3])
        assert each.task == TASKS[number % 2]
    assert (failures(found), found.options) == (["0", "3"], {"rate_hz": 30, "stride": 3})
    assert "if its next.success was ever true" in " ".join(found.notes)


def test_each_way_to_tell_a_datasets_failures(tmp_path):
    root = write_dataset(tmp_path / "a", "v3.0", edit=without("next.success"))
    (listed := tmp_path / "failed.txt").write_bytes(b"\xef\xbb\xbf2\r\n000004\r\n")
    assert failures(read(root, min_reward=0.95)) == ["0", "3"]
    assert failures(read(root, {"success": "kept"})) == ["1"]
    assert failures(read(root, failed="0, 2-4")) == ["0", "2", "3", "4"]
    assert failures(read(root, failed=str(listed))) == ["2", "4"]
    assert failures(read(root, all_succeeded=True)) == []
    for layout, message in [
        ({}, "0.5 is not true or false. Give --min-reward"),
        ({"min_reward": 2}, "In no episode"),
        ({"failed": "6"}, "'6' is no episode's id"),
        ({"failed": "0,1\n1,0"}, "twice"),
        ({"failed": "1", "all_succeeded": True}, "only one of"),
    ]:
        with pytest.raises(FileError, match=message):
            read(root, **layout)


@pytest.mark.parametrize("command", ["calibrate", "report"])
@pytest.mark.parametrize("form", ["lines", "dataset"])
def test_with_no_outcomes_a_command_stops_until_it_is_told(tmp_path, command, form):
    source = write_lines(tmp_path, [{"actions": actions_of(episode).tolist()} for episode in range(8)])
    if form == "dataset":
        source = write_dataset(tmp_path / "set", "v2.1", 8, without("next.success", "next.reward"))
    options = "--alpha", "0.4", "--no-per-task", "--score", "clock"
    assert "says which episodes failed" in run(tmp_path, command, source, *options, exit_code=1)
    assert "of which 0 failed" in run(tmp_path, command, source, *options, "--all-succeeded")


@pytest.mark.parametrize(
    "unknown", [{}, *({"success": each} for each in (None, "", [], math.nan, [0, None]))]
)
def test_an_episode_with_an_unknown_outcome_is_neither_guessed_nor_left_out(tmp_path, unknown):
    path = write_lines(tmp_path, [LINE, {"actions": LINE["actions"]} | unknown])
    with pytest.raises(FileError, match="line 2, key 'success': has no value, so the outcome is unknown"):
        read(path, skip_incomplete=True)


def test_outcomes_that_a_recorder_never_fills_in_can_be_named(tmp_path):
    assert failures(read(write_lines(tmp_path, [LINE | {"success": None}] * 2), failed="1")) == ["1"]


def test_a_datasets_null_outcome_is_unknown(tmp_path):
    def forget(frames):
        return [row | {"next.success": None} if row["episode_index"] == 2 else row for row in frames]

    with pytest.raises(FileError, match=r"episode 2, key 'next\.success': has no value"):
        read(write_dataset(tmp_path, "v3.0", edit=forget))


@pytest.mark.parametrize(
    ("column", "as_stored"),
    [("intervention", bool), ("complementary_info.is_intervention", lambda flag: [float(flag)])],
)
def test_a_persons_frames_are_never_taken_for_the_policys(tmp_path, column, as_stored):
    takeovers = {1: 5, 2: 0}  # the frame at which a person takes over, by episode

    def mark(frames):
        is_marked = (row["frame_index"] == takeovers.get(row["episode_index"]) for row in frames)
        return [row | {column: as_stored(flag)} for row, flag in zip(frames, is_marked, strict=True)]

    root = write_dataset(tmp_path / "set", "v3.0", edit=mark)
    for command, options in [("calibrate", []), ("calibrate", ["--all-succeeded"]), ("report", [])]:
        said = run(tmp_path, command, root, *options, exit_code=1)
        assert f"episode 1: {column} marks an intervention, as in 2 of the 6" in said
    assert [each.id for each in read(root, intervened="skip").episodes] == list("0345")
    assert failures(read(root, intervened="keep")) == ["0", "3"]
    found = read(root, {"chunks": "plan"}, options={"stride": 2}, intervened="failed")
    assert ([each.id for each in found.episodes], failures(found)) == (list("01345"), list("013"))
    # The third chunk is left out too, since the person took over while it was being executed.
    assert np.array_equal(found.episodes[1].streams["actions"], actions_of(1)[:4])
    assert len(found.episodes[1].streams["chunks"]) == 2


@pytest.mark.parametrize(
    ("mark", "steps"),
    [
        (lambda flag: {"intervention": [False, flag]}, [2, 1]),
        (lambda flag: {"complementary_info.is_intervention": [[0], [int(flag)]]}, [2, 1]),
        (lambda flag: {"complementary_info": {"is_intervention": ["False", str(flag)]}}, [2, 1]),
        (lambda flag: {"frames": [{}, {"info": {"is_intervention": flag}}]}, [2, 1]),
        (lambda flag: {"intervened": flag or None}, [2]),
    ],
)
def test_a_line_is_marked_as_a_dataset_is(tmp_path, mark, steps):
    assert len(read(write_lines(tmp_path, [LINE | mark(False)])).episodes) == 1
    path = write_lines(tmp_path, [LINE | mark(False), LINE | mark(True) | {"success": None}])
    with pytest.raises(FileError, match=r"line 2: .* marks an intervention"):
        read(path, all_succeeded=True)
    assert [each.steps(None) for each in read(path, intervened="failed").episodes] == steps


@pytest.mark.parametrize(
    ("key", "unaided", "aided"),
    [
        ("takeover_step", [None, -1, "-1", -1.0], [0, 1, "0"]),
        ("takeoverFrame", [None], [0, 1]),
        ("intervened_at", [None, False], [0.0]),
        ("takeover", [-1], [0, 1]),
        ("takeover", [0], [1]),
        ("intervention", [{"step": -1, "happened": False}], [{"step": 0}]),
        ("intervention_steps", [[]], [[0], [0, 1]]),
        ("intervention_steps", [0], [2]),
        ("intervention_step", [[0, 0, 0]], [[0, 1, 1]]),
        ("is_intervention_step", [0], [1]),
        ("intervention_action", [[[0, 0], [0, 0]]], [[[0, 0], [-1, -1]]]),
    ],
)
def test_a_mark_may_say_when_a_person_took_over(tmp_path, key, unaided, aided):
    path = write_lines(tmp_path, [LINE | {key: value} for value in unaided + aided])
    kept = read(path, intervened="skip").episodes
    assert [each.id for each in kept] == list(map(str, range(len(unaided))))


def test_an_outlying_episode_is_named_by_its_line(tmp_path):
    rng = np.random.default_rng(0)
    lines = [
        {
            "actions": rng.random((40, 2)).tolist(),
            "signals": {"p": rng.random(steps).tolist()},
            "success": True,
        }
        for steps in [40, 40, 5] + [40] * 16
    ]
    said = run(tmp_path, "calibrate", write_lines(tmp_path, lines), "--score", "max_p", exit_code=1)
    assert "runs.jsonl, line 3, lies far outside" in " ".join(said.split())


def test_all_succeeded_does_not_overrule_the_file(tmp_path):
    for false in (False, 0, "False", [False, False]):
        with pytest.raises(FileError, match="line 2: success is false, as in 1 of the 2"):
            read(write_lines(tmp_path, [LINE, LINE | {"success": false}]), all_succeeded=True)
    with pytest.raises(FileError, match=r"episode 0: next\.success is false, as in 2 of the 6"):
        read(write_dataset(tmp_path / "a", "v3.0"), all_succeeded=True)
    assert failures(read(write_lines(tmp_path, [LINE | {"success": None}] * 2), all_succeeded=True)) == []

    def never_filled_in(frames):
        return [row | {"next.success": False} for row in frames]

    assert (
        failures(read(write_dataset(tmp_path / "b", "v3.0", edit=never_filled_in), all_succeeded=True)) == []
    )


def test_a_datasets_alarm_keeps_the_names_of_its_columns(tmp_path):
    root = write_dataset(tmp_path / "set", "v3.0", 30)
    info = {"codebase_version": "v3.0", "features": {"action": {"names": ["pan", "lift"]}}}
    (root / "meta/info.json").write_text(json.dumps(info))
    run(tmp_path, "calibrate", root, "--no-per-task", "--score", "max_action_acceleration")
    actions = pd.DataFrame(actions_of(1), columns=["x", "y"])
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        assert engine.score({"episodes": [{"actions": actions.to_numpy()}], "calibration": "arm"})[
            "decisions"
        ]
        with pytest.raises(MisfitError, match="columns of actions"):
            engine.score({"episodes": [{"actions": actions}], "calibration": "arm"})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda frames: frames[:8] + frames[9:], "episode 1: has 6 frames, and meta says 7"),
        (lambda frames: frames[:8] + frames[7:8] + frames[9:], "episode 1: skips or repeats"),
        (lambda frames: frames[:6] + frames[13:], "episode 1: has 0 frames"),
    ],
)
def test_a_dataset_with_a_hole_is_refused_unless_asked(tmp_path, edit, message):
    root = write_dataset(tmp_path, "v3.0", edit=edit)
    with pytest.raises(FileError, match=message):
        read(root)
    assert [each.id for each in read(root, skip_incomplete=True).episodes] == list("02345")


def test_a_dataset_calibrates_a_monitor_for_each_task(tmp_path):
    root = write_dataset(tmp_path / "set", "v3.0", count=36)
    assert "--no-per-task" in run(tmp_path, "calibrate", root, exit_code=1)
    said = run(tmp_path, "calibrate", root, "--alpha", "0.1", "--score", "max_action_acceleration")
    assert 'monitor("arm", segments="pour, then stop") and monitor.step(action=...)' in said
    successes = [actions_of(episode).astype(float) for episode in range(0, 36, 2) if episode % 3]
    highest = max(np.linalg.norm(np.diff(each, 3, axis=0), axis=1).max() / 4 for each in successes)
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        assert engine.calibration("arm")["segments"][TASKS[0]]["threshold"] == pytest.approx(highest)
        monitor = Client(engine).monitor("arm", segments=TASKS[0], deadline=30)
        assert monitor.extend(successes[0])
        assert monitor.step([9, 9]).reason == "alarm"
    (root / "data/chunk-000/file-001.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    assert "not a whole Parquet file" in run(tmp_path, "calibrate", root, exit_code=1)


@pytest.mark.parametrize("fps", ['"30"', "Infinity"])
def test_a_frame_rate_that_is_no_number_is_not_passed_over(tmp_path, fps):
    root = write_dataset(tmp_path, "v3.0")
    (root / "meta/info.json").write_text(f'{{"codebase_version": "v3.0", "fps": {fps}}}')
    with pytest.raises(FileError, match="fps must be a number"):
        read(root)


def test_a_faulty_entry_of_meta_is_named(tmp_path):
    root = write_dataset(tmp_path, "v2.1")
    (root / "meta/episodes.jsonl").write_text('{"episode_index": 0, "length": 5}\n{"episode_index": 1}')
    with pytest.raises(FileError, match="entry 2 of the episodes: needs its length"):
        read(root)


MOTORS = ["wrist.pos", "elbow.pos"]


@pytest.mark.parametrize(
    ("names", "reason"),
    [(MOTORS, "alarm"), ({"motors": MOTORS}, "alarm"), ({"wrist.pos": 0, "elbow.pos": 1}, "alarm")]
    + [(other, "refused") for other in (None, ["wrist", "elbow"], MOTORS[:1], MOTORS[:1] * 2, [MOTORS])],
)
def test_an_action_dict_is_read_in_the_datasets_order_or_refused(tmp_path, names, reason):
    root = write_dataset(tmp_path / "set", "v3.0", count=36)
    info = {"codebase_version": "v3.0", "features": {"action": {"names": names}}}
    (root / "meta/info.json").write_text(json.dumps(info))
    run(tmp_path, "calibrate", root, "--no-per-task", "--column", "0", "--score", "max_action_acceleration")
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        shaking = [{"elbow.pos": 0, "wrist.pos": 99 * (step % 2)} for step in range(6)]
        assert Client(engine).monitor("arm", deadline=30).extend(shaking).reason == reason


def test_action_keys_may_be_given_for_a_file(tmp_path):
    lines = write_lines(tmp_path, [LINE | {"actions": actions_of(episode).tolist()} for episode in range(20)])
    run(tmp_path, "calibrate", lines, "--action-key", MOTORS[0], "--action-key", MOTORS[1])
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        assert engine.calibration("arm")["options"]["action_keys"] == MOTORS
    assert "--action-key" in run(tmp_path, "calibrate", lines, "--action-key", "wrist", exit_code=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE | {"actions": [{"a.pos": 0, "b.pos": 1}]}, "line 2: the actions must be records in every"),
        ({"success": True}, "line 2, key 'actions': has no value"),
        (LINE | {"success": None}, "line 2, key 'success': has no value"),
        (LINE | {"success": "maybe"}, "line 2, success: 'maybe' is not true or false"),
        (LINE | {"actions": [0, 1]}, "line 2, key 'actions': must have a row for each step"),
        (LINE | {"actions": [[0, 1], [1]]}, "line 2, key 'actions'"),
        (LINE | {"actions": [[0, 1, 2]]}, "line 2: a step of actions has the shape [3]"),
        (LINE | {"actions": [[0, math.nan]]}, "line 2, actions"),
        (LINE | {"signals": {"load": [1]}}, "line 1, key 'signals.load': has no value"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    assert message in run(tmp_path, "calibrate", write_lines(tmp_path, [LINE, line]), exit_code=1)


def test_an_outcome_under_an_unknown_key_is_not_passed_over(tmp_path):
    path = write_lines(tmp_path, [{"actions": [[0]], "failed": True}])
    with pytest.raises(FileError, match="may tell its outcomes in failed"):
        read(path)


def test_tasks_that_look_alike_are_pointed_out(tmp_path):
    path = write_lines(tmp_path, [LINE | {"task": task} for task in ("lift", "pour", "Lift ")])
    assert read(path).notes[-1] == "'lift' and 'Lift ' (runs.jsonl, line 3) count as two tasks."


def loaded_runs(count, length=20):
    """A failure runs longer, and its load climbs."""
    rng = np.random.default_rng(0)
    for number in range(count):
        fails = number % 5 == 0
        steps = length + 10 if fails else int(rng.integers(length // 2, length + 5))
        load = rng.random(steps) * (1 + number % 2) + fails * np.arange(steps) / 8
        yield {"task": TASKS[number % 2], "success": not fails, "signals": {"load": load.tolist()}}


@pytest.mark.parametrize("per_task", [True, False])
def test_a_reports_figures_are_those_of_thresholds_from_the_other_parts(tmp_path, per_task):
    lines = list(loaded_runs(100))
    options = "--alpha", "0.1", "--score", "sum_load", "--per-task" if per_task else "--no-per-task"
    run(tmp_path, "report", write_lines(tmp_path, lines), *options)
    parts = [row["part"] for row in table(tmp_path, "alarms") if row["score"] == "clock"]
    curves = {
        "sum_load": [np.cumsum(line["signals"]["load"]) for line in lines],
        "clock": [np.arange(len(line["signals"]["load"])) + 1 for line in lines],
    }
    good = np.array([line["success"] for line in lines])
    for row in table(tmp_path, "scores"):
        own, stopped, spared = curves.pop(row["score"]), [], []
        for number, curve in enumerate(own):
            peers = [n for n in np.flatnonzero(good) if not per_task or n % 2 == number % 2]
            seen = sorted(own[n][-1] for n in peers if parts[n] != parts[number])
            over = (curve > seen[-(-(len(seen) + 1) * 9 // 10) - 1]).sum()
            stopped.append(over > 0)
            spared.append(max(over - 1, 0) / len(curve))
        expected = np.mean(stopped, where=good), np.mean(stopped, where=~good), np.mean(spared, where=~good)
        found = [float(row[name]) for name in ("false_alarms", "caught", "steps_spared")]
        assert found == pytest.approx(expected)
    assert not curves
    assert [row["task"] for row in table(tmp_path, "by_task")] == [f"'{TASKS[1]}"] * 2 + [TASKS[0]] * 2
    page = (tmp_path / "out/report.html").read_text()
    assert (page.count("<svg"), "<b>lift" in page) == (2, False)


def test_a_task_too_small_for_its_own_threshold_is_named_and_left_out(tmp_path):
    lines = [*loaded_runs(60), {"task": "rare", "success": True, "signals": {"load": [1]}}]
    trial = try_scores(read(write_lines(tmp_path, lines)), ["max_load"], 0.1, True, quietly)
    assert (len(trial.runs["max_load"]), trial.notes[0].endswith("'rare'.")) == (60, True)


def test_in_stretches_a_short_end_is_watched_and_a_failure_counts_once(tmp_path):
    # Each run has another first reading, so that none is a copy. The ends would pull the threshold down.
    lines = [
        {"success": True, "signals": {"load": [run, -run, 2, *[1] * 7, -run, 0, 0]}} for run in range(30)
    ]
    lines += [{"success": False, "signals": {"load": [0] * 14 + [99] * 26}}]
    recordings = read(write_lines(tmp_path, lines), stretch=10)
    runs = try_scores(recordings, ["sum_load"], 0.1, True, quietly).runs["sum_load"]
    found = figures(runs, None)
    assert [found[name] for name in ("successes", "failures", "caught")] == [60, 1, 1]
    assert found["steps_spared"] == 25 / 40
    for each in runs:
        others = {run.recording.number for run in runs if run.fold != each.fold} - {30}
        peaks = sorted(max(number, 9) for number in others)
        assert each.threshold == peaks[math.ceil((len(peaks) + 1) * 0.9) - 1]


class Listener(Engine):
    def __init__(self):
        super().__init__()
        self.stretches = []

    def perform(self, operation, body=None, subject=None):
        for episode in body["episodes"] if operation == "score" else ():
            self.stretches += [np.zeros(3, int)] * (episode["state"] is None)
            self.stretches[-1] += [len(episode[name]) for name in ("actions", "chunks", "tcp")]
        return super().perform(operation, body, subject)


@pytest.mark.parametrize(("stride", "length", "steps"), [(1, 7, 30), (4, 8, 32), (4, 10, 45), (5, 9, 51)])
def test_a_recording_is_cut_where_a_monitor_cuts_it(stride, length, steps):
    queries, engine = math.ceil(steps / stride), Listener()
    streams = {
        "actions": np.zeros((steps, 1)),
        "chunks": np.zeros((queries, 5, 1)),
        "tcp": np.zeros((queries, 3)),
    }
    pieces = cut(Recording("0", "", None, streams), length, stride)
    engine.calibrate({"name": "arm", "inputs": {"episodes": [pieces[0].streams] * 9, "stride": stride}})
    assert [each.start for each in pieces] == list(range(0, steps, math.ceil(length / stride) * stride))
    monitor = Client(engine).monitor("arm", stretch=length, deadline=30)
    for query in range(queries):
        executed = streams["actions"][query * stride :][:stride]
        assert monitor.extend(executed, chunks=streams["chunks"][:1], tcp=streams["tcp"][:1])
    monitor.reset()
    assert monitor.extend(**streams)
    expected = [list(map(len, each.streams.values())) for each in pieces]
    assert np.array(engine.stretches).tolist() == expected * 2


@pytest.mark.parametrize(
    ("said", "layout"),
    [
        ({"success": [0] * 5 + [1, 0, 0, 0, 0, 0, 0]}, {"until_success": True}),
        ({"success": [False, True, True]}, {"until_success": True}),
        ({"reward": [0.2, 0.9, 0.9]}, {"until_success": True, "min_reward": 0.9}),
        ({"success": True, "success_step": 7}, {"until_success": True}),
        ({"success": True, "done": {"at": 4}}, {"keys": {"success_step": "done.at"}}),
    ],
)
def test_a_success_is_cut_after_the_query_in_which_it_came(tmp_path, said, layout):
    streams = {
        "actions": np.arange(12.0)[:, None].tolist(),
        "chunks": np.ones((3, 4, 1)).tolist(),
        "stride": 4,
    }
    failure = {"reward" if "reward" in said else "success": 0}
    recordings = read(write_lines(tmp_path, [streams | said, streams | failure]), **layout)
    assert [list(map(len, each.streams.values())) for each in recordings.episodes] == [[8, 2], [12, 3]]
    assert "1 episodes were cut at their success" in " ".join(recordings.notes)


def test_a_dataset_that_goes_on_after_success_is_pointed_out_and_can_be_cut(tmp_path):
    root, options = (
        write_dataset(tmp_path / "set", "v3.0"),
        ["--alpha", "0.4", "--no-per-task", "--score", "clock"],
    )
    assert "4 episodes go on after their success" in run(tmp_path, "calibrate", root, *options)
    assert "4 episodes were cut" in run(tmp_path, "calibrate", root, *options, "--until-success")
    assert [each.ticks for each in read(root, until_success=True).episodes] == [6, 5, 5, 6, 5, 5]

    def with_step(frames):
        return [row | {"solved_at": 2} for row in frames]

    root = write_dataset(tmp_path / "steps", "v2.1", edit=with_step)
    assert [each.ticks for each in read(root, {"success_step": "solved_at"}).episodes] == [6, 3, 3, 6, 3, 3]


@pytest.mark.parametrize(
    ("line", "option"),
    [
        (LINE, ["--until-success"]),
        (LINE | {"at": -1}, ["--success-step", "at"]),
        (LINE | {"at": 9}, ["--success-step", "at"]),
    ],
)
def test_a_cut_needs_the_step_of_each_success(tmp_path, line, option):
    refusal = run(tmp_path, "report", write_lines(tmp_path, [line]), *option, exit_code=1)
    assert ("line 1" in refusal, "succeeded" in refusal) == (True, True)


@pytest.mark.parametrize("layout", [{"failed": "1"}, {"all_succeeded": True}, {"skip_incomplete": True}])
def test_no_option_overrules_a_null_among_known_outcomes(tmp_path, layout):
    with pytest.raises(FileError, match=r"line 2, key 'success': has no value.*--free-runs"):
        read(write_lines(tmp_path, [LINE, LINE | {"success": None, "actions": None}]), **layout)
