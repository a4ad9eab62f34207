"""The chance that an item is wrong, against populations in which it is known."""

import json
import pickle
import shutil
from pathlib import Path

import msgpack
import numpy as np
import pytest
from populations import POPULATIONS

from demur import Engine
from demur.errors import DemurError, StoreUnavailableError
from demur_client import Client

STORES = Path(__file__).with_name("stores")
ASKING = {"calibration": "gate", "fields": ["chance_wrong"]}


def calibrated(values, correct, inputs=None, **options):
    engine = Engine()
    inputs = {"values": values, **(inputs or {})}
    engine.calibrate({"name": "gate", "inputs": inputs, "correct": correct, **options})
    return engine


def chances(engine, **inputs):
    return engine.score(inputs | ASKING)["chance_wrong"]


def cubic(count, seed=0):
    """Items that are wrong with a chance of their value cubed."""
    rng = np.random.default_rng(seed)
    values = rng.random(count)
    return values, rng.random(count) > values**3


@pytest.mark.parametrize("scaled", [lambda x: x, lambda x: np.exp(60 * x), lambda x: 1e99 * (x - 0.5)])
def test_it_rises_and_finds_the_true_chance_in_any_scale(scaled):
    (values, correct), grid = cubic(20_000), np.linspace(-0.1, 1.1, 200)
    found = np.array(chances(calibrated(scaled(values), correct), values=scaled(grid)))
    assert np.abs(found - grid.clip(0, 1) ** 3).max() < 0.05
    assert (np.diff(found) >= 0).all()
    assert 0 < found[0] < found[-1] < 1


def test_tied_scores_get_their_own_share():
    engine = calibrated([0.1] * 200 + [0.9] * 100, [True] * 200 + [False, True] * 50)
    expected = [pytest.approx(0.5 / 200.5), pytest.approx(50 / 100.5)]
    assert chances(engine, values=[0.1, 0.9]) == expected


@pytest.mark.parametrize("kind", POPULATIONS)
def test_every_kind_has_it_in_every_form_of_reply(kind, api):
    population, engine = POPULATIONS[kind], Engine()
    inputs, truth = population.sample(100)
    body = {"name": "gate", "inputs": inputs, **truth, "tolerance": population.tolerance}
    body |= {"guarantee": "empirical", "alpha": 0.2}
    engine.calibrate(body), api.call("/calibrate", body, 201)
    usual, alone = engine.score(inputs | {"calibration": "gate"}), chances(engine, **inputs)
    assert usual["chance_wrong"] is None
    assert (np.diff(np.array(alone)[np.argsort(usual["uncertainty"])]) >= -1e-9).all()
    assert 0 < min(alone) < max(alone) < 1

    assert engine.score(inputs | ASKING | {"fields": list(usual)})["chance_wrong"] == pytest.approx(alone)
    assert pickle.loads(pickle.dumps(engine.score_arrays(inputs | ASKING))).chance_wrong.tolist() == alone
    assert Client(engine).score(**inputs, **ASKING).chance_wrong == alone
    assert api.score(**inputs, **ASKING)["chance_wrong"] == alone
    packed = api.post("/score", json=inputs | ASKING, headers={"accept": "application/msgpack"})
    assert np.frombuffer(msgpack.unpackb(packed.content)["chance_wrong"]["data"]).tolist() == alone


@pytest.mark.parametrize("options", [{"guarantee": "coverage"}, {"guarantee": "recall", "positive": 0}])
def test_it_is_of_the_prediction_under_any_guarantee(options):
    (inputs, truth), plain, other = POPULATIONS["logits"].sample(300), Engine(), Engine()
    plain.calibrate({"name": "gate", "inputs": inputs, **truth, "alpha": 0.2})
    other.calibrate({"name": "gate", "inputs": inputs, **truth, **options})
    assert chances(other, **inputs) == pytest.approx(chances(plain, **inputs))


def test_an_item_with_no_score_has_no_chance():
    engine, (inputs, truth) = Engine(), POPULATIONS["detections"].sample(100)
    engine.calibrate({"name": "gate", "inputs": inputs, **truth, "score": "box_variance", "alpha": 0.5})
    seen_once = {"passes": [[{"box": [0, 0, 9, 9], "label": 0, "score": 0.9}], []]}
    found = chances(engine, images=[seen_once, inputs["images"][0]])
    assert [each is None for each in found] == [True, False, False]


def test_a_learned_score_gives_the_share_of_new_items_that_are_wrong():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6000, 2))
    true = 1 / (1 + np.exp(2 - 2 * features[:, 0]))
    values, correct = rng.random(6000), rng.random(6000) > true
    engine = calibrated(values[:4000], correct[:4000], {"features": features[:4000]}, score="learned")
    assert np.abs(chances(engine, values=values[4000:], features=features[4000:]) - true[4000:]).mean() < 0.03


def test_a_segment_with_its_own_gate_has_its_own_fit():
    (values, correct), (others, _) = cubic(500), cubic(500, seed=1)
    inputs = {"segments": ["night"] * 500 + ["day"] * 500 + ["dusk"]}
    both = [*values, *others, 0.5], [*correct, *[True] * 500, False], inputs
    found = chances(calibrated(*both), values=[0.8] * 4, segments=["day", "night", "dusk", "fog"])
    own = chances(calibrated(values, correct), values=[0.8])
    assert found == [pytest.approx(0.5 / 501), *own, None, None]
    mixed = chances(calibrated(*both, per_segment=False), values=[0.8] * 2, segments=["day", "night"])
    assert found[0] < mixed[0] == mixed[1] < found[1]


def test_an_object_on_a_crowd_is_neither_right_nor_wrong():
    engine, images = Engine(), []
    for number in range(40):
        boxes = [[0, 0, 9, 9 + number / 100], [50, 50, 60, 60]]
        images.append({"passes": [[{"box": box, "label": 0, "score": 0.9} for box in boxes]]})
    true = [{"box": [0, 0, 9, 9], "label": 0}, {"box": [40, 40, 99, 99], "label": 0, "iscrowd": 1}]
    engine.calibrate({"name": "gate", "inputs": {"images": images}, "labels": [true] * 40})
    assert chances(engine, images=images[:1]) == pytest.approx([0.5 / 41] * 2)


@pytest.mark.parametrize("on_violation", ["suspend", "report"])
def test_it_is_null_once_feedback_refutes_the_promise(on_violation):
    engine = calibrated(*cubic(500), on_violation=on_violation)
    assert chances(engine, values=[0.1])[0] < 0.05
    engine.feedback("gate", {"id": 1, "inputs": {"values": cubic(200)[0] / 9}, "correct": [False] * 200})
    assert chances(engine, values=[0.1]) == [None]


def test_it_is_refused_where_the_stored_outcomes_cannot_tell():
    assert Engine().score({"values": [1], "fields": ["chance_wrong"]})["chance_wrong"] is None
    with pytest.raises(DemurError, match="no failures"):
        chances(calibrated(cubic(50)[0], None, guarantee="false_alarm"), values=[1])
    engine, (values, correct) = Engine(), cubic(100)
    engine.start_audit("gate", {"share": 1})
    assert chances(engine, values=[1]) == [None]
    engine.calibrate({"name": "gate", "inputs": {"values": values}, "correct": correct, "adaptive": True})
    with pytest.raises(DemurError, match="is adaptive"):
        chances(engine, values=[1])
    for kind, more, cause in (("regression", {}, "no tolerance"), ("rollouts", {"stream": True}, "stream")):
        inputs, truth = POPULATIONS[kind].sample(30)
        engine.calibrate({"name": "gate", "inputs": inputs, **truth})
        with pytest.raises(DemurError, match=cause):
            chances(engine, **inputs, **more)


def test_the_store_is_read_once_and_only_when_asked_and_its_outage_stops_no_decision(monkeypatch):
    engine = calibrated(*cubic(500))

    def fail(*_):
        raise StoreUnavailableError

    with monkeypatch.context() as outage:
        outage.setattr(engine.resources.calibrations, "arrays", fail)
        assert engine.score({"values": [0.1], "calibration": "gate"})["metadata"]["warnings"] == []
        reply = engine.score({"values": [0.1], **ASKING, "fields": ["decisions", "chance_wrong"]})
    assert (reply["decisions"][0]["action"], reply["chance_wrong"]) == ("answer", [None])
    assert "store is unavailable" in reply["metadata"]["warnings"][0]

    first = chances(engine, values=[0.1])
    monkeypatch.setattr(engine.resources.calibrations, "arrays", fail)
    engine.feedback("gate", {"id": 1, "inputs": {"values": [0.1]}, "correct": [True]})
    assert chances(engine, values=[0.1]) == first != [None]


@pytest.mark.parametrize("release", ["released", "released_0.2.0"])
def test_released_calibrations_have_it(start_api, tmp_path, release):
    causes = [
        "no tolerance",
        "no failures",
        "did not store" if release == "released" else "learned its score",
    ]
    lines = (STORES / f"{release}_replies.jsonl").read_text("utf-8").splitlines()
    with start_api(database_url=f"sqlite:///{shutil.copy(STORES / f'{release}.db', tmp_path)}") as api:
        for released in map(json.loads, lines):
            summary = api.get(f"/calibrations/{released['request']['calibration']}").json()
            reply = api.post("/score", json=released["request"] | {"fields": ["chance_wrong"]})
            if reply.status_code == 422:
                assert any(cause in reply.text for cause in causes), reply.text
                continue
            found = [each for each in reply.json()["chance_wrong"] if each is not None]
            assert all(0 < each < 1 for each in found)
            if summary["state"] != "violated":
                assert bool(found) == (summary["state"] == "holding"), summary["name"]
            if found and summary["per_segment"]:
                assert "whole mix" in " ".join(reply.json()["metadata"]["warnings"])
