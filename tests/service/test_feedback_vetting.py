"""Feedback counts a subject once, and refuses what would suspend a healthy gate or count for nothing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from demur import Engine
from demur.errors import InvalidRequestError, MisfitError


def by_subject(engine, **inputs):
    inputs |= {"values": np.arange(240) / 1000, "subjects": np.arange(240) // 2}
    engine.calibrate({"name": "gate", "inputs": inputs, "correct": [True] * 240})
    return engine


def batch(batch_id, subjects, **inputs):
    inputs |= {"values": [0.01] * len(subjects), "subjects": subjects}
    return {"id": batch_id, "inputs": inputs, "correct": [False] * len(subjects)}


def test_a_subject_counts_in_its_first_batch_alone(either_database, tmp_path):
    with by_subject(Engine(either_database)) as engine:
        assert engine.feedback("gate", batch(1, ["ann", "bo", "ann"]))["n"] == 2
        for day in range(2, 12):
            reply = engine.feedback("gate", batch(day, ["ann", 7, "7"]))
        assert (reply["n"], reply["state"], reply["counted"]) == (3, "holding", True)
        assert "2 of these subjects were counted" in reply["warnings"][-1]
        engine.save(tmp_path / "export.json")
    assert '"ann"' not in (tmp_path / "export.json").read_text()
    moved = Engine()
    moved.load(tmp_path / "export.json")
    assert moved.feedback("gate", batch("later", ["bo", "cy"]))["n"] == 4
    with pytest.raises(MisfitError, match="other feedback under this id"):
        moved.feedback("gate", batch(1, ["di"]))


def test_replicas_that_race_count_a_subject_once(either_database):
    with by_subject(Engine(either_database)) as first, Engine(either_database) as second:
        with ThreadPoolExecutor(4) as pool:
            calls = [
                pool.submit((first, second)[day % 2].feedback, "gate", batch(day, ["all", f"own-{day % 3}"]))
                for day in range(12)
            ]
        assert all(call.result()["counted"] for call in calls)
        assert first.status("gate")["feedback"]["n"] == 4


def test_a_subject_is_a_draw_in_each_of_its_segments():
    engine = by_subject(Engine(), segments=["a", "b"] * 120)
    assert [each["n"] for each in engine.calibration("gate")["segments"].values()] == [120, 120]
    assert engine.feedback("gate", batch(1, ["ann", "ann"], segments="a"))["n"] == 1
    assert engine.feedback("gate", batch(2, ["ann", "ann"], segments=["a", "b"]))["n"] == 2


def test_feedback_on_subjects_needs_them_and_on_copies_does_not():
    engine, plain = by_subject(Engine()), {"id": 1, "inputs": {"values": [0.01]}, "correct": [True]}
    with pytest.raises(InvalidRequestError, match="inputs/subjects: is required"):
        engine.feedback("gate", plain)
    values = np.random.default_rng(0).random(50).repeat(3)
    assert (
        engine.calibrate({"name": "gate", "inputs": {"values": values}, "correct": [True] * 150})["n"] == 50
    )
    assert engine.feedback("gate", plain)["n"] == 1


def test_a_back_test_takes_subjects_in_either_place_and_warns_without_them():
    engine, subjects = by_subject(Engine()), ["ann"] * 3 + ["bo"]
    body = {"inputs": {"values": [0.01] * 4, "calibration": "gate"}, "correct": [True] * 3 + [False]}
    in_inputs = body | {"inputs": body["inputs"] | {"subjects": [[each] for each in subjects]}}
    for given in (in_inputs, body | {"columns": {"subject": subjects}}):
        assert engine.evaluate(given)["gate"]["observed_error"] == 0.5
    assert "over rows" in engine.evaluate(body)["warnings"][0]


def test_a_check_counts_a_subject_once():
    def inputs(rng, count, rows):
        values = rng.normal(size=(count, 1)) + rng.normal(size=(count, rows))
        return {"values": values.ravel(), "subjects": np.arange(count).repeat(rows)}

    engine, rng = Engine(), np.random.default_rng(0)
    engine.calibrate({"name": "gate", "inputs": inputs(rng, 300, 3), "guarantee": "false_alarm"})
    assert sum(engine.check("gate", {"inputs": inputs(rng, 10, 200)})["shifted"] for _ in range(40)) <= 2
    shifted = inputs(rng, 50, 5)
    assert engine.check("gate", {"inputs": shifted | {"values": shifted["values"] + 2}})["shifted"]


def test_the_same_batch_in_another_encoding_is_a_repeat(api):
    api.calibrate({"values": list(range(30))}, correct=[True] * 30)
    body = {"id": "a", "inputs": {"values": [1, 2]}, "correct": [True, True]}
    as_tensor = {"values": {"shape": [2], "datatype": "FP32", "data": [1.0, 2.0]}}
    assert api.call("/calibrations/gate/feedback", body)["counted"]
    assert not api.call("/calibrations/gate/feedback", body | {"inputs": as_tensor, "correct": [1, 1]})[
        "counted"
    ]
    for other in ({"inputs": {"values": [1, 3]}}, {"correct": [True, False]}):
        api.call("/calibrations/gate/feedback", body | other, 409)


@pytest.mark.parametrize("as_decisions", [False, True])
def test_eight_items_from_a_review_queue_suspend_no_sets(as_decisions):
    engine, rng = Engine(), np.random.default_rng(0)
    logits = rng.normal(0, 5, (1000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    engine.calibrate(
        {
            "name": "sets",
            "inputs": {"logits": logits},
            "labels": labels,
            "guarantee": "coverage",
            "alpha": 0.2,
        }
    )
    decisions = engine.score({"logits": logits, "calibration": "sets"})["decisions"]
    queue = [number for number, each in enumerate(decisions) if each["action"] == "abstain"][:8]
    body = {"id": 1, "labels": labels[queue]}
    body |= (
        {"decisions": [decisions[n] for n in queue]}
        if as_decisions
        else {"inputs": {"logits": logits[queue]}}
    )
    with pytest.raises(InvalidRequestError, match="random: true"):
        engine.feedback("sets@1", body)
    assert not engine.status("sets")["watched"]
    assert (
        engine.feedback(
            "sets@1", {"id": 2, "inputs": {"logits": logits[queue[:2]]}, "labels": labels[queue[:2]]}
        )["n"]
        == 2
    )


def boxes(*labels):
    return [
        {"box": [20 * place, 0, 20 * place + 9, 9], "label": label, "score": 0.9}
        for place, label in enumerate(labels)
    ]


@pytest.mark.parametrize(
    ("known", "other", "options"),
    [
        (["person", "car"], [1, 2], {"guarantee": "recall", "positive": "person"}),
        (["person", "car"], ["Person", "car"], {"guarantee": "recall", "positive": "person"}),
        (["person", "car"], ["Mensch", "Auto"], {"guarantee": "recall", "positive": "person"}),
        ([1, 2], [0, 1], {"guarantee": "recall", "positive": 2}),
        (["person", "car"], ["PERSON", "CAR"], {}),
    ],
)
def test_true_boxes_in_another_naming_are_refused(known, other, options):
    engine = Engine()
    inputs = {"images": [{"passes": [boxes(*known)]}] * 30}
    engine.calibrate({"name": "road", "inputs": inputs, "labels": [boxes(*known)] * 30, **options})
    detected = other if options else known
    body = {
        "id": 1,
        "inputs": {"images": [{"passes": [boxes(*detected)]}] * 5},
        "labels": [boxes(*other)] * 5,
    }
    with pytest.raises(MisfitError, match=r"Name and number the classes|classes as this detector gives them"):
        engine.feedback("road", body)
    with_a_new_class = [boxes(*known, "dog" if known[0] == "person" else 7)] * 30
    assert engine.feedback("road", {"id": 1, "inputs": inputs, "labels": with_a_new_class})["n"] == 30
