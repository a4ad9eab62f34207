"""A promise for each segment or predicted class, and warnings where one promise hides a group."""

import numpy as np
import pytest
from scipy import stats

from demur import Engine
from demur.errors import DemurError


def sources(rng, count):
    """At the same score, "hard" errs five times as often as "easy"."""
    values, is_hard = rng.random(count), rng.random(count) < 0.25
    correct = rng.random(count) > values * np.where(is_hard, 0.5, 0.1)
    return {"values": values, "segments": np.where(is_hard, "hard", "easy")}, correct


def alarms(engine, segments=("a", "b"), **fields):
    inputs = {"values": [*range(99)] * len(segments), "segments": np.repeat(segments, 99)}
    return engine.calibrate({"name": "gate", "inputs": inputs, "guarantee": "false_alarm", **fields})


def reasons(engine, segments):
    body = {"values": [0] * len(segments), "segments": segments, "calibration": "gate"}
    return [each["reason"] for each in engine.score(body)["decisions"]]


def refute(engine, segment, count=40, batch=1):
    inputs = {"values": [500] * count, "segments": segment}
    return engine.feedback("gate", {"id": batch, "inputs": inputs, "correct": [True] * count, "random": True})


def test_each_segment_keeps_alpha_where_the_mix_does_not():
    engine, rng, misses = Engine(), np.random.default_rng(0), {True: 0, False: 0}
    for _ in range(60):
        inputs, correct = sources(rng, 2000)
        for per_segment in misses:
            body = {"name": "gate", "inputs": inputs, "correct": correct, "per_segment": per_segment}
            threshold = engine.calibrate(body | {"dry_run": True})["segments"]["hard"]["threshold"]
            misses[per_segment] += (threshold or 0) * 0.5 / 2 > 0.1
    assert stats.binomtest(misses[True], 60, 0.1, alternative="greater").pvalue > 0.01
    assert misses[False] == 60


def test_the_mix_warns_of_a_bad_segment_in_its_own_reply_only():
    engine, (inputs, correct) = Engine(), sources(np.random.default_rng(0), 2000)
    made = engine.calibrate({"name": "gate", "inputs": inputs, "correct": correct, "per_segment": False})
    (warning,) = made["warnings"]
    assert "'hard'" in warning
    assert "per_segment: true" in warning
    assert made["segments"]["hard"]["observed_error"] == pytest.approx(0.25, abs=0.05)
    assert reasons(engine, ["easy", "new"]) == [None, None]
    assert engine.score({"values": [0], "calibration": "gate"})["metadata"]["warnings"] == []


def test_a_refuted_segment_is_suspended_alone_and_everywhere(either_database, tmp_path):
    with Engine(either_database) as engine, Engine(either_database) as replica:
        alarms(engine), alarms(engine)
        replica.score({"values": [0], "segments": "a", "calibration": "gate@1"})
        body = {"id": 1, "inputs": {"values": [500] * 40, "segments": "a"}, "correct": [True] * 40}
        engine.feedback("gate@1", body | {"random": True})
        reply = refute(engine, "b")
        assert (reply["state"], reply["refutes_at"], list(reply["segments"])) == ("violated", 2000, ["b"])
        replica.resources.calibrations.catch_up()
        engine.save(tmp_path / "gate.json")
        (restored := Engine()).load(tmp_path / "gate.json")
        for each in (engine, replica, restored):
            assert reasons(each, ["a", "b"]) == [None, "suspended"]
            assert each.status("gate")["violated_segments"] == ["b"]
            older = each.score({"values": [0, 0], "segments": ["a", "b"], "calibration": "gate@1"})
            assert [decision["reason"] for decision in older["decisions"]] == ["suspended", None]


def test_segments_share_the_risk_of_a_false_suspension():
    def needed(segments):
        alarms(engine := Engine(), segments)
        return next(n for n in range(1, 99) if refute(engine, "0", 1, n)["state"] == "violated")

    assert needed([str(n) for n in range(200)]) > needed(["0"]) + 2


def test_the_mix_is_suspended_whole_and_a_report_not_at_all():
    alarms(engine := Engine(), per_segment=False)
    refute(engine, "a")
    assert reasons(engine, ["a", "b"]) == ["suspended"] * 2
    alarms(engine, on_violation="report")
    refute(engine, "a")
    reply = engine.score({"values": [0], "segments": "a", "calibration": "gate"})
    assert (reply["decisions"][0]["reason"], len(reply["metadata"]["warnings"])) == (None, 1)


def test_names_are_text_of_any_kind(api):
    names = ["<b>é</b>", "all", "=1+1", "a\0b", "7"]
    inputs = {"values": [*range(20)] * 5, "segments": [name for name in names for _ in range(20)]}
    assert sorted(api.calibrate(inputs, guarantee="false_alarm")["segments"]) == sorted(names)
    assert api.reasons(values=[0] * 3, segments=[7, 7.0, "All"]) == [None, None, "uncalibrated"]


@pytest.mark.parametrize(
    ("segments", "words"),
    [
        (["a"], "1 entries for 2 items"),
        (["a", None], "/segments/1"),
        (["a", True], "/segments/1"),
        (["a", 0.5], "/segments/1"),
        (["a", ""], "/segments/1"),
        ("x" * 201, "200 characters"),
        ([*range(10_001)], "limit is 10000"),
    ],
)
def test_bad_segments_are_named(segments, words):
    with pytest.raises(DemurError) as refusal:
        Engine().score({"values": [0, 1], "segments": segments})
    assert words in f"{refusal.value} {refusal.value.errors}"


def test_if_no_segment_certifies_the_refusal_says_what_would():
    with pytest.raises(DemurError, match=r"per_segment: false.*at least"):
        Engine().calibrate(
            {"name": "g", "inputs": {"values": range(40), "segments": range(40)}, "correct": [1] * 40}
        )


def test_segments_under_a_calibration_without_them_get_a_warning_and_a_table():
    engine, (inputs, correct) = Engine(), sources(np.random.default_rng(0), 2000)
    engine.calibrate({"name": "gate", "inputs": {"values": inputs["values"]}, "correct": correct})
    assert "not for each" in engine.score(inputs | {"calibration": "gate"})["metadata"]["warnings"][0]
    found = engine.evaluate({"inputs": inputs | {"calibration": "gate"}, "correct": correct})
    hard = inputs["segments"] == "hard"
    answered = hard & (inputs["values"] <= engine.calibration("gate")["threshold"])
    assert found["gate"]["segments"]["hard"]["observed_error"] == pytest.approx(1 - correct[answered].mean())
    assert [(row["segment"], row["n"]) for row in found["tables"]["by_segment"]][1] == ("hard", hard.sum())


def test_many_segments_go_through_the_helper_process(start_api):
    names = np.repeat(np.arange(300), 20).tolist()
    with start_api(job_processes=1) as api:
        inputs = {"values": [*range(20)] * 300, "segments": names}
        assert api.calibrate(inputs, 200, guarantee="false_alarm", dry_run=True)["version"] is None
        api.calibrate(inputs, guarantee="false_alarm")
        assert api.reasons(values=[0, 99] * 3000, segments=names) == [None, "alarm"] * 3000


def two_classes(rng, count):
    """The rare prediction is wrong ten times as often at the same confidence."""
    doubt, predicted = rng.uniform(0, 0.5, count), rng.random(count) < 0.15
    wrong = rng.random(count) < doubt * np.where(predicted, 1, 0.1)
    top = np.where(predicted, 1 - doubt, doubt)
    return {"probs": np.stack([1 - top, top], 1), "classes": ["ok", "fraud"]}, np.where(
        predicted ^ wrong, "fraud", "ok"
    )


def test_each_predicted_class_keeps_alpha():
    engine, rng, thresholds = Engine(), np.random.default_rng(0), []
    for _ in range(60):
        inputs, labels = two_classes(rng, 3000)
        made = engine.calibrate({"name": "gate", "inputs": inputs, "labels": labels, "per_class": True})
        thresholds.append(dict(zip(made["threshold_classes"], made["threshold"], strict=True))["fraud"] or 0)
    misses = int((np.array(thresholds) / 4 > 0.1).sum())  # a threshold is twice the doubt
    assert stats.binomtest(misses, 60, 0.1, alternative="greater").pvalue > 0.01
    assert np.mean(thresholds) > 0.16
    pooled = engine.calibrate({"name": "gate", "inputs": inputs, "labels": labels})
    assert any("predicted class 'fraud'" in each and "per_class" in each for each in pooled["warnings"])


@pytest.mark.parametrize("by_decisions", [False, True])
def test_feedback_finds_a_class_that_the_others_would_hide(by_decisions):
    engine, probs = Engine(), [[0.9, 0.1]] * 2000 + [[0.1, 0.9]] * 60
    labels = [0] * 2000 + [1] * 60
    engine.calibrate({"name": "gate", "inputs": {"probs": probs}, "labels": labels, "per_class": True})
    reply = engine.score({"probs": probs, "calibration": "gate"})
    kept = {"decisions": reply["decisions"], "predictions": reply["prediction"]}
    given = kept if by_decisions else {"inputs": {"probs": probs}}
    assert engine.feedback("gate@1", {"id": 1, "labels": labels, **given})["state"] == "holding"
    assert engine.feedback("gate@1", {"id": 2, "labels": [0] * 2060, **given})["state"] == "violated"


def test_detections_get_a_threshold_for_each_label():
    def frame(**scores):
        boxes = {"cat": [0, 0, 9, 9], "cup": [20, 20, 29, 29], "fox": [40, 40, 49, 49]}
        return [{"box": boxes[label], "label": label, "score": score} for label, score in scores.items()]

    engine, inputs = Engine(), {"images": [{"passes": [frame(cat=0.6, cup=0.9)]}] * 60}
    body = {"name": "gate", "inputs": inputs, "labels": [frame(cat=1)] * 60, "per_class": True}
    assert engine.calibrate(body)["threshold"] == [0.4, None]
    reply = engine.score({"images": [{"passes": [frame(fox=1, cup=0.9, cat=0.7)]}], "calibration": "gate"})
    assert [each["reason"] for each in reply["decisions"]] == ["uncalibrated", "uncalibrated", None]
    assert engine.feedback("gate", {"id": 1, "inputs": inputs, "labels": [[]] * 60})["state"] == "violated"
