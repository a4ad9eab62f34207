"""A robot's actions come as tensors in its own order, and as records, whose keys Demur sorts."""

import numpy as np
import pytest

from demur import Engine, InvalidRequestError, MisfitError
from demur_client import Client

KEYS = ["shoulder.pos", "wrist.pos", "elbow.pos", "gripper.pos"]


def arm(rng, shake=0.01):
    """The first joint shakes, and the gripper closes once."""
    rows = rng.normal(0, [shake, 0.01, 0.01, 0], (12, 4))
    rows[rng.integers(3, 9) :, 3] = 40
    return rows


def records(rows):
    return [dict(zip(KEYS, row, strict=True)) for row in rows.tolist()]


def calibrated(form=np.asarray, count=39, options=None, **fields):
    engine, rng = Engine(), np.random.default_rng(0)
    episodes = [{"actions": form(arm(rng, 0.1 if n >= 60 else 0.01))} for n in range(count)]
    engine.calibrate({"name": "arm", "inputs": {"episodes": episodes, **(options or {})}, **fields})
    return engine


def scored(engine, *actions):
    return engine.score({"calibration": "arm", "episodes": [{"actions": each} for each in actions]})


@pytest.mark.parametrize("form", [np.asarray, records])
@pytest.mark.parametrize("options", [{}, {"columns": [0]}, {"angles": [3], "angle_unit": "degrees"}])
def test_with_action_keys_records_score_as_the_tensor_does(form, options):
    engine = calibrated(form, options=options | {"action_keys": KEYS})
    new = [arm(np.random.default_rng(1), shake) for shake in (0.001, 50)]
    want = scored(calibrated(options=options), *new)
    assert [each["reason"] for each in want["decisions"]] == [None, "alarm"]
    for given in (new, map(records, new), (new[0], records(new[1]))):
        got = scored(engine, *given)
        assert [got[part] == want[part] for part in ("scores", "decisions", "details")] == [True] * 3

    monitor = Client(engine).monitor("arm", deadline=30)
    for step, row in enumerate(new[0]):
        assert monitor.step(records(new[0])[step] if step % 2 else row)
    assert monitor.result.uncertainty == want["uncertainty"][:1]


def test_a_learned_score_reads_records_in_that_order_too():
    engine = calibrated(count=80, options={"action_keys": KEYS}, correct=np.arange(80) < 60, score="learned")
    rows = arm(np.random.default_rng(1))
    assert scored(engine, records(rows))["scores"] == scored(engine, rows)["scores"]


def test_a_key_may_hold_several_columns():
    record = {"world_vector": [1, 2, 3], "gripper": 4, "lift.height": 5}
    actions = [{key: np.zeros_like(value) for key, value in record.items()}, record]
    body = {"episodes": [{"actions": actions}], "action_keys": ["lift.height", "world_vector", "gripper"]}
    assert Engine().score(body)["details"]["episodes"][0]["position_instability"] == [5, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "options", [{}, {"columns": [0]}, {"angles": [0], "two_valued": []}, {"quaternions": [0]}]
)
def test_without_them_records_are_refused_where_a_columns_place_counts(options):
    rows = arm(np.random.default_rng(1))
    with pytest.raises(MisfitError, match=r"made on action tensors.* with action_keys"):
        scored(calibrated(options=options), records(rows))
    for form in (np.asarray, records):
        with pytest.raises(InvalidRequestError, match="mix action records with tensors"):
            scored(calibrated(form, options=options), records(rows), rows)


def test_a_calibration_refuses_a_mix_that_would_hide_its_gripper():
    rows = arm(np.random.default_rng(0))
    episodes = [{"actions": rows}, {"actions": records(rows)}] * 20
    with pytest.raises(InvalidRequestError, match="mix action records with tensors"):
        Engine().calibrate({"name": "arm", "inputs": {"episodes": episodes}})


def test_the_usual_parts_stand_for_a_tensor_only_in_their_usual_order():
    def usual(rows):
        return [{"world_vector": row[:3], "gripper": row[3]} for row in rows]

    def turned(rows):
        return [dict(reversed(record.items())) for record in usual(rows)]

    rows = arm(np.random.default_rng(1))
    want = scored(calibrated(), rows)["scores"]
    for made, sent in [(np.asarray, usual), (usual, np.asarray), (usual, turned), (turned, usual)]:
        assert scored(calibrated(made), sent(rows))["scores"] == want
    for made, sent in [(np.asarray, turned), (turned, np.asarray)]:
        with pytest.raises(MisfitError, match="action_keys"):
            scored(calibrated(made), sent(rows))


def test_records_serve_where_no_columns_place_counts():
    engine, rows = calibrated(options={"two_valued": []}), arm(np.random.default_rng(1))
    want = np.linalg.norm(np.diff(rows, 3, axis=0), axis=1).max() / 4
    assert scored(engine, records(rows))["uncertainty"] == pytest.approx([want])


@pytest.mark.parametrize("forms", [(np.asarray, records), (records, np.asarray)])
def test_an_episode_cannot_change_its_order_midway(forms):
    engine, rows, state = Engine(), arm(np.random.default_rng(1)), None
    first, second = (form(rows) for form in forms)
    for actions in (first, [], first):
        reply = engine.score(
            {"episodes": [{"actions": actions, "tcp": rows, "state": state}], "stream": True}
        )
        state = reply["details"]["episodes"][0]["state"]
    with pytest.raises(InvalidRequestError, match="must stay records or a tensor"):
        engine.score({"episodes": [{"actions": second, "state": state}], "stream": True})


@pytest.mark.parametrize(
    ("keys", "form", "message"),
    [
        (KEYS[:3], records, "episodes/0/actions: must have the fields in action_keys"),
        ([*KEYS[:3], "x.vel"], records, "must have the fields in action_keys"),
        ([*KEYS, "x.vel"], np.asarray, "more than an action's columns"),
        ([*KEYS[:3], KEYS[0]], np.asarray, "each key once"),
        (["shoulder"], np.asarray, "action_keys/0: must be a key that counts"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, form, message):
    with pytest.raises(InvalidRequestError, match=message):
        Engine().score({"episodes": [{"actions": form(np.zeros((2, 4)))}], "action_keys": keys})
