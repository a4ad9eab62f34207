import base64
import math
import zlib

import numpy as np
import pytest

from demur.scoring.kinds.table import KINDS

OPTIONS = {
    "stride": 2,
    "stall_tolerance": 1.5,
    "angles": [0],
    "quaternions": [1],
    "angle_unit": "radians",
    "columns": [0, 2, 3],
    "bounds": {"low": [-2] * 5, "high": [2] * 5},
}
SCORES = ["sum_chunk_disagreement", "max_action_acceleration", "sum_probe", "max_stall", "clock"]


def random_episode(rng, samples=(), wildness=1.0):
    def stream(*shape):
        return (rng.normal(size=(rng.integers(8, 14), *shape)) * wildness).tolist()

    actions, probe = stream(5), stream()
    actions[4:6] = [actions[3]] * 2
    probe[0] = None
    return {
        "actions": actions,
        "tcp": stream(4),
        "ensemble": stream(3, 5),
        "chunks": stream(*samples, 4, 5),
        "signals": {"probe": probe},
    }


def cut(rng, episode, calls):
    """Each stream in `calls` pieces of its own, none empty."""
    if isinstance(episode, dict):
        pieces = {name: cut(rng, stream, calls) for name, stream in episode.items()}
        return [{name: parts[call] for name, parts in pieces.items()} for call in range(calls)]
    ends = sorted(rng.choice(np.arange(1, len(episode)), calls - 1, replace=False))
    return [episode[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]


def stream(api, piece, state=None, status=200, **body):
    reply = api.score(status, episodes=[piece | {"state": state}], stream=True, **body)
    return reply, status == 200 and reply["details"]["episodes"][0]["state"]


def probes(*signals):
    return [{"signals": {"probe": signal}} for signal in signals]


@pytest.fixture
def gate(api):
    return api.calibrate({"episodes": probes(*([None, k] for k in range(1, 20)))})


@pytest.mark.parametrize("samples", [(), (3,)])
def test_any_way_of_cutting_gives_the_whole_episodes_reply(api, samples):
    rng, reasons = np.random.default_rng(0), set()
    episodes = [random_episode(rng, samples) for _ in range(60)]
    api.calibrate({"episodes": episodes, **OPTIONS}, score=SCORES, alpha=0.5)
    for _ in range(60):
        episode = random_episode(rng, samples, wildness=rng.choice([0.5, 1.2]))
        if rng.random() < 0.3:
            episode["signals"]["probe"][rng.integers(1, 8)] = None
        whole = api.score(episodes=[episode], calibration="gate")
        want, state, steps, given = whole["details"]["episodes"][0], None, [], None
        for piece in cut(rng, episode, rng.integers(1, 9)):
            reply, state = stream(api, piece, state, calibration="gate")
            steps.append(reply["details"]["episodes"][0]["steps"])
            given = given or (reply["decisions"][0]["step"] is not None and reply["decisions"])
        assert (reply["scores"], reply["decisions"]) == (whole["scores"], given or whole["decisions"])
        assert reply["decisions"][0]["action"] == whole["decisions"][0]["action"]
        assert {name: [v for each in steps for v in each[name]] for name in steps[0]} == want["steps"]
        for name in want:
            assert "instability" not in name or reply["details"]["episodes"][0][name] == want[name]
        reasons.add(whole["decisions"][0]["reason"])
    assert reasons == {None, "alarm", "unscorable"}


def test_the_state_does_not_grow(api):
    _, early = stream(api, {"actions": [[0.5] * 7] * 10})
    _, late = stream(api, {"actions": [[0.5] * 7] * 10_000}, early)
    assert len(late) - len(early) <= 12  # counters take a byte or two more


def test_an_episode_stays_on_the_version_it_began_on(api, gate):
    _, state = stream(api, *probes([None, 1]), calibration="gate")
    api.calibrate({"episodes": probes(*([k] for k in range(100, 119)))})
    reply, _ = stream(api, *probes([50]), state, calibration="gate")
    assert (reply["decisions"][0]["step"], reply["metadata"]["calibration"]["version"]) == (2, 1)
    assert stream(api, *probes([50]), state, calibration="gate")[0] == reply
    assert api.reasons(episodes=probes([50])) == [None]
    for other in (None, "gate@2", "another"):
        stream(api, *probes([50]), state, 422, calibration=other)


def test_an_episode_with_no_new_steps_keeps_its_place_among_the_fingerprints(api):
    _, state = stream(api, *probes([1]))
    episodes = [*probes([2]), {"state": state}, *probes([2])]
    first, empty, copy = KINDS["rollouts"].parse({"episodes": episodes, "stream": True}).fingerprints()
    assert (empty, copy) == (None, first)
    assert first is not None


def test_a_streamed_call_must_carry_the_watched_stream(api, gate):
    _, state = stream(api, *probes([None, 1]), calibration="gate")
    for piece in ({}, *probes([]), {"actions": [[0]]}):
        assert "probe" in stream(api, piece, state, 409, calibration="gate")[0]["detail"]


def test_a_state_from_elsewhere_is_refused(api):
    _, state = stream(api, {"actions": [[0, 1]]})
    for bad in (state[:-8], state[:20] + state[20:].swapcase(), "", "!", 7):
        assert stream(api, {"actions": [[0, 1]]}, bad, 422)[0]["errors"][0]["pointer"] == "/episodes/0/state"
    stream(api, {"actions": [[0, 1]]}, state, 422, angles=[0])
    stream(api, {"actions": [[0, 1, 2]]}, state, 422)


def test_a_damaged_state_with_a_right_checksum_never_breaks_the_server(api):
    rng = np.random.default_rng(0)
    piece = {"actions": [[0.0, 1.0]], "chunks": [[[0.0, 1.0]] * 2], "signals": {"probe": [1]}}
    original = base64.b64decode(stream(api, piece, stride=1)[1])[4:]
    statuses = set()
    for position in range(len(original)):
        for value in (0, 0xC0, rng.integers(256)):
            payload = original[:position] + bytes([value]) + original[position + 1 :]
            state = base64.b64encode(zlib.crc32(payload, 3).to_bytes(4, "little") + payload).decode()
            body = {"episodes": [piece | {"state": state}], "stride": 1, "stream": True}
            statuses.add(api.post("/score", json=body).status_code)
    assert statuses == {200, 422}


def test_the_first_fault_decides(api, gate):
    decisions = api.score(episodes=probes([None, 30, None], [1, None, 30]), calibration="gate")["decisions"]
    assert [(d["reason"], d["step"]) for d in decisions] == [("alarm", 1), ("unscorable", None)]


def test_a_signal_that_never_started_teaches_no_warm_up(api):
    made = api.calibrate({"episodes": probes([None] * 50, [None], *([None, k] for k in range(1, 38)))})
    assert made["threshold"] == 35  # the dead one ranks highest, the short one lowest
    assert api.reasons(episodes=probes([None], [None, None])) == [None, "unscorable"]


def test_caught_beside_the_clock(api):
    episodes = probes(*([1] * k for k in range(1, 20)), [9], [1] * 30, [9] * 30, [9] * 2)
    made = api.calibrate({"episodes": episodes}, correct=[True] * 19 + [False] * 4)
    assert (made["caught"], made["caught_by_clock"]) == (0.75, 0.5)


def test_the_error_guarantee_counts_episodes_that_end_in_warm_up(api):
    episodes = probes(*([None, k] for k in range(10)), *[[None]] * 5)
    made = api.calibrate(
        {"episodes": episodes}, correct=[True] * 10 + [False] * 5, guarantee="empirical", alpha=0.5
    )
    assert (made["observed_error"], made["answer_rate"]) == (1 / 3, 1)


def test_another_robots_motors_do_not_fit(api):
    api.calibrate({"episodes": [{"actions": [{"a.pos": 0}]}] * 9}, score="max_stall")
    assert api.reasons(episodes=[{"actions": [{"a.pos": 1}]}]) == [None]
    assert "motors" in api.score(409, episodes=[{"actions": [{"b.pos": 1}]}], calibration="gate")["detail"]


@pytest.mark.parametrize(
    "keys",
    [
        ["elbow.pos", "wrist.pos", "x.vel"],
        ["delta_x", "delta_y", "delta_z", "gripper"],
        ["world_vector", "gripper", "base_displacement_vector", "lift.height"],
    ],
)
def test_every_moving_part_of_a_record_is_read_in_a_fixed_order(api, keys):
    beside = {"timestamp": 3.5, "frame_index": 1, "terminate_episode": [0, 1], "note": "slow", "image": None}
    records = [dict.fromkeys(keys, 0), {key: n for n, key in reversed([*enumerate(keys)])} | beside]
    details = api.score(episodes=[{"actions": records}])["details"]["episodes"][0]
    assert details["position_instability"] == list(range(len(keys)))


def arm(rng, shake=0.001, steps=12):
    gripper = np.where(np.arange(steps) < rng.integers(3, 9), -1, 1)
    return {"actions": np.column_stack([rng.normal(0, shake, (steps, 2)), gripper, np.zeros(steps)]).tolist()}


def test_a_gripper_neither_masks_the_arm_nor_goes_unwatched(api):
    rng = np.random.default_rng(0)
    episodes = [arm(rng) for _ in range(40)]
    made = api.calibrate({"episodes": episodes})
    assert (made["two_valued_columns"], made["threshold"] < 0.01) == ([2], True)
    half_open, moved = arm(rng, 0), arm(rng, 0)
    half_open["actions"][6][2] = moved["actions"][6][3] = 0.5
    new = [arm(rng, 0.0005), arm(rng, 0.1), half_open, moved]
    assert api.reasons(episodes=new) == [None, "alarm", "alarm", "alarm"]
    state = None
    for row in new[0]["actions"]:
        reply, state = stream(api, {"actions": [row]}, state, calibration="gate")
    assert reply["scores"] == api.score(episodes=new[:1], calibration="gate")["scores"]
    api.score(409, episodes=new, calibration="gate", columns=[0])

    chosen = api.calibrate({"episodes": episodes, "columns": [1, 2]})
    assert (chosen["two_valued_columns"], chosen["threshold"] > 0.9) == (None, True)
    only = api.calibrate({"episodes": [{"actions": [[row[2]] for row in e["actions"]]} for e in episodes]})
    assert (only["two_valued_columns"], only["threshold"]) == (None, 1)


def test_the_only_episode_with_a_third_gripper_value_ranks_highest(api):
    rng = np.random.default_rng(0)
    episodes = [arm(rng) for _ in range(19)]
    episodes[0]["actions"] = [[0, 0, 0.5, 0]] * 12
    scores = api.score(episodes=episodes)["uncertainty"]
    assert api.calibrate({"episodes": episodes})["threshold"] == max(scores)


def test_the_warm_up_is_a_quantile_of_the_successes(api):
    episodes = probes(*([None] * start + [0] for start in [*[2] * 97, 5, 49, 70]))
    made = api.calibrate({"episodes": episodes}, correct=[True] * 99 + [False])
    assert (made["warm_up"], made["caught"]) == (2, 1)
    assert api.reasons(episodes=probes([None] * 2, [None] * 3)) == [None, "unscorable"]


def test_a_policy_that_executes_whole_chunks_is_calibrated_on_their_jumps(api):
    smooth = np.arange(12.0).reshape(3, 4, 1)
    made = api.calibrate({"episodes": [{"chunks": smooth.tolist()}] * 9, "stride": 4})
    assert (made["score"], made["threshold"]) == ("sum_chunk_jump", 2)
    smooth[2] += 5
    reply = api.score(episodes=[{"chunks": smooth.tolist(), "id": "run-7"}], calibration="gate")
    assert (reply["decisions"][0]["step"], reply["details"]["episodes"][0]["id"]) == (8, "run-7")


def test_an_own_signal_keeps_a_name_that_is_now_built_in(api):
    def episode(*values):
        return {"chunks": [[[0], [9], [0]]] * len(values), "signals": {"chunk_jump": list(values)}}

    assert api.score(episodes=[{"signals": {"chunk_jump": [1, 2]}}])["metadata"]["score"] == "max_chunk_jump"
    made = api.calibrate({"episodes": [episode(1, 2)] * 9, "stride": 2}, score="max_chunk_jump")
    assert made["threshold"] == 2
    assert api.score(episodes=[episode(1, 3)], calibration="gate")["decisions"][0]["step"] == 1
    api.score(409, episodes=[{"chunks": episode(1)["chunks"]}], calibration="gate")
    _, state = stream(api, {"chunks": episode(1)["chunks"]}, stride=2)
    stream(api, episode(1), state, 422, stride=2)


def test_a_planar_tcp_is_scored_as_one_that_keeps_its_height(api):
    path = np.random.default_rng(0).normal(size=(6, 2))
    flat, level = (api.score(episodes=[{"tcp": p.tolist()}]) for p in (path, np.c_[path, np.ones(6)]))
    assert flat["scores"] == level["scores"]


def test_an_alarms_step_counts_control_steps_and_stays(api):
    calm = {"chunks": [[[0]] * 8] * 5, "signals": {"probe": [0] * 20}}
    api.calibrate({"episodes": [calm] * 39, "stride": 4}, score=["max_chunk_disagreement", "max_probe"])
    jump = {"chunks": [[[0]] * 8] * 3 + [[[9]] * 8], "signals": {"probe": [0] * 4}}
    reply, state = stream(api, jump, calibration="gate")
    later, _ = stream(
        api, {"chunks": [[[9]] * 8], "signals": {"probe": [None, 7]}}, state, calibration="gate"
    )
    assert reply["decisions"] == later["decisions"]
    assert (later["decisions"][0]["reason"], later["decisions"][0]["step"]) == ("alarm", 12)

    api.calibrate({"episodes": [{"chunks": calm["chunks"]}] * 9, "stride": 4}, score="clock")
    assert (
        api.score(episodes=[{"chunks": calm["chunks"] * 2}], calibration="gate")["decisions"][0]["step"] == 20
    )


@pytest.mark.parametrize(
    ("body", "pointer"),
    [
        ({"episodes": [{"actions": [[0], [math.nan]]}]}, "/episodes/0/actions/1/0"),
        (
            {"episodes": [{"actions": [{"gripper": [0]}, {"gripper": [0, 1]}]}]},
            "/episodes/0/actions/1/gripper",
        ),
        ({"episodes": [{"actions": [{"a.pos": 0}, {"b.pos": 0}]}]}, "/episodes/0/actions/1"),
        ({"episodes": [{"actions": [{"a.pos": 0, "x.vel": None}]}]}, "/episodes/0/actions/0/1"),
        ({"episodes": [{"actions": [{"a.pos": 0, "base": {"turn": 1}}]}]}, "/episodes/0/actions/0/base"),
        ({"episodes": [{"actions": [{"a.pos": 0, "next.reward": 1}]}]}, "/episodes/0/actions/0/next.reward"),
        ({"episodes": [{"actions": [[0]]}], "columns": [1]}, "/columns"),
        ({"episodes": [{"ensemble": [[[0], [90]]]}], "angles": [0]}, "/angle_unit"),
        ({"episodes": [{"tcp": [[0]]}]}, "/episodes/0/tcp"),
        ({"episodes": [{}]}, "/episodes/0"),
        ({"episodes": [{"signals": {"a": [math.inf]}}]}, "/episodes/0/signals/a/0"),
        ({"episodes": [{"signals": {"stall": [1]}}]}, "/episodes/0/signals/stall"),
        ({"episodes": [{"signals": {"a": [1], "b": [1]}}]}, "/score"),
        ({"episodes": [{"chunks": [[[0], [1]]]}]}, "/stride"),
        ({"episodes": [{"chunks": [[[0], [1]]]}], "stride": 3}, "/stride"),
        ({"episodes": [{"actions": [[0, 1, 2]]}], "quaternions": [0]}, "/quaternions"),
        ({"episodes": [{"ensemble": [[[0], [1]]]}], "bounds": {"low": [1], "high": [1]}}, "/bounds"),
    ],
)
def test_bad_episodes_name_the_field(api, body, pointer):
    assert api.score(422, **body)["errors"][0]["pointer"] == pointer
