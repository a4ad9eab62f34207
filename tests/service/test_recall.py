"""The promise on what is missed."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import special, stats

from demur import Engine
from demur.errors import DemurError
from demur.scoring.kinds.table import parse_request
from demur.scoring.runtime import Runtime
from demur_core.calibration.risk import recall_threshold


def frauds(rng, count):
    logits = rng.normal(-4.5, 2, count)
    return {"logits": np.stack([0 * logits, logits], 1)}, rng.random(count) < special.expit(logits)


def box(place, label="person", score=0.9, **more):
    return {"box": [20 * place, 0, 20 * place + 10, 10], "label": label, "score": score, **more}


def calibrate_objects(engine, found, true, **fields):
    inputs = {"images": [{"passes": [each]} for each in found]} | fields.pop("inputs", {})
    return engine.calibrate(
        {"name": "road", "inputs": inputs, "labels": true, "guarantee": "recall", **fields}
    )


def test_the_threshold_is_the_strictest_that_the_formula_allows():
    rng = np.random.default_rng(0)
    for _ in range(100):
        counts = rng.integers(0, 4, 60)
        draw_of = np.repeat(np.arange(60), counts)
        scores = np.where(rng.random(len(draw_of)) < 0.05, np.nan, rng.integers(0, 30, len(draw_of)))
        held = np.flatnonzero(counts)

        def risk(threshold, scores=scores, draw_of=draw_of, held=held):
            return (sum(1 - (scores[draw_of == draw] <= threshold).mean() for draw in held) + 1) / (
                len(held) + 1
            )

        chosen = recall_threshold(scores, draw_of, counts, 0.3)
        assert risk(chosen) <= 0.3 + 1e-9 < risk(chosen - 1)


def test_an_error_gate_that_passes_the_frauds_says_so_and_recall_stops_them():
    engine, rng, missed = Engine(), np.random.default_rng(0), []
    inputs, labels = frauds(rng, 3000)
    made = engine.calibrate({"name": "gate", "inputs": inputs, "labels": labels, "alpha": 0.05})
    assert any("true class 1" in each and '"recall"' in each for each in made["warnings"])
    new, truth = frauds(rng, 100_000)
    for _ in range(80):
        inputs, labels = frauds(rng, 1000)
        body = {"name": "gate", "inputs": inputs, "labels": labels, "guarantee": "recall", "positive": True}
        threshold = engine.calibrate(body)["threshold"]
        missed.append((special.expit(-new["logits"][truth, 1]) > threshold).mean())
    assert 0.07 < np.mean(missed) < 0.1 + 3 * stats.sem(missed)


def test_multi_label_recall_holds_and_flags_only_the_positives():
    engine, rng, lost = Engine(), np.random.default_rng(0), []

    def tags(count):
        logits = rng.normal(-1.5, 2, (count, 4))
        inputs = {"logits": logits, "activation": "sigmoid", "classes": list("abcd")}
        return inputs, rng.random((count, 4)) < special.expit(logits)

    new, truth = tags(1500)
    for _ in range(40):
        inputs, labels = tags(150)
        engine.calibrate(
            {
                "name": "tags",
                "inputs": inputs,
                "labels": labels,
                "guarantee": "recall",
                "positive": ["a", "c"],
            }
        )
        reply = engine.score(new | {"calibration": "tags"})
        sought = [{"abcd"[column] for column in (0, 2) if row[column]} for row in truth]
        lost.append(
            np.mean(
                [
                    len(own - {*each["set"]}) / len(own)
                    for own, each in zip(sought, reply["decisions"], strict=True)
                    if own
                ]
            )
        )
    assert 0.07 < np.mean(lost) < 0.1 + 3 * stats.sem(lost)
    for predicted, decision in zip(reply["prediction"], reply["decisions"], strict=True):
        assert {*decision["set"]} <= {"a", "c"}
        assert decision["reason"] == (None if {*decision["set"]} <= {*predicted} else "ambiguous_set")
    found = engine.feedback("tags@40", {"id": 1, "decisions": reply["decisions"], "labels": truth})
    assert found["observed_error"] == pytest.approx(lost[-1])


def test_objects_count_by_image_and_crowds_not_at_all():
    found = [[box(0)]] * 30 + [[box(0, score=0.2), box(1, score=0.1)]]
    true = [[box(0), box(5, iscrowd=1)]] * 30 + [[box(place) for place in range(10)]]
    made = calibrate_objects(Engine(), found, true)
    assert (made["n"], made["threshold"], made["warnings"]) == (31, 0.1, [])
    assert (made["observed_error"], made["pooled_error"]) == pytest.approx((1 / 31, 10 / 40))


def test_positive_and_match_iou_say_what_is_sought():
    found, true = [[box(0), box(1, "cup", 0.3)]] * 20, [[box(0.1), box(1, "cup"), box(2, "cup")]] * 20
    with pytest.raises(DemurError, match=r"best recall .* is 0\.667.*alpha 0\.408"):
        calibrate_objects(Engine(), found, true)
    assert calibrate_objects(Engine(), found, true, positive="person")["threshold"] == 0.1
    assert any(
        "'cup' (100% of 40)" in each
        for each in calibrate_objects(Engine(), found, true, alpha=0.7)["warnings"]
    )
    with pytest.raises(DemurError, match=r"is 0\.000"):
        calibrate_objects(Engine(), found, true, positive="person", inputs={"match_iou": 0.75})
    with pytest.raises(DemurError, match="'persn' is the label of no true box"):
        calibrate_objects(Engine(), found, true, positive=["person", "persn"])


@pytest.mark.parametrize("reason", ["suspended", "unreadable"])
def test_a_gate_out_of_service_reports_no_clear_road(tmp_path, reason):
    url, frames = f"sqlite:///{tmp_path}/store.db", [{"passes": [[box(0, score=0.05)]]}, {"passes": [[]]}]
    with Engine(url) as engine:
        calibrate_objects(engine, [[box(0)]] * 30, [[box(0)]] * 30)
        reply = engine.score({"images": frames, "calibration": "road"})
        assert reply["decisions"][0]["reason"] == "above_threshold"
        assert [each["decision"]["action"] for each in reply["details"]["images"]] == ["answer"] * 2
        engine.feedback(
            "road", {"id": 1, "inputs": {"images": frames * 20}, "labels": [[box(0)]] * 40, "random": True}
        )
    if reason == "unreadable":
        with closing(sqlite3.connect(tmp_path / "store.db")) as store, store:
            (text,) = store.execute("SELECT definition FROM calibration_versions").fetchone()
            store.execute(
                "UPDATE calibration_versions SET definition = ?", [json.dumps(json.loads(text) | {"new": 1})]
            )
    with Engine(url) as engine:
        reply = engine.score({"images": frames, "calibration": "road"})
    assert reply["decisions"][0]["action"] == "answer"
    assert [each["decision"] for each in reply["details"]["images"]] == [
        {"action": "abstain", "reason": reason, "calibration": "road@1", "audit_id": None}
    ] * 2


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "is required"),
        ({"positive": "fraud"}, "none of the classes"),
        ({"positive": 0.5}, "a class's name or number"),
        ({"positive": 1}, "at least 9 items that hold a positive, and there are 2"),
        ({"positive": 1, "delta": 0.01}, "applies only to guarantee error"),
        ({"positive": 1, "guarantee": "error"}, "applies only to guarantee recall"),
    ],
)
def test_refusals_name_the_cause(fields, words):
    body = {
        "name": "g",
        "inputs": {"probs": [[0.9, 0.1]] * 20},
        "labels": [0] * 18 + [1] * 2,
        "guarantee": "recall",
    }
    with pytest.raises(DemurError, match=words):
        Engine().calibrate(body | fields)


@pytest.mark.parametrize("match_iou", [0.3, 0.5, 0.75])
def test_matching_agrees_with_pycocotools(match_iou):
    rng, found, true = np.random.default_rng(0), [], []
    for image in range(40):
        boxes = np.hstack([rng.uniform(0, 60, (6, 2)), rng.uniform(15, 40, (6, 2))])
        for bbox, label, is_crowd in zip(
            boxes, rng.integers(1, 3, 6).tolist(), rng.random(6) < 0.2, strict=True
        ):
            record = {"image_id": image, "category_id": label}
            true.append(
                record | {"id": len(true) + 1, "bbox": bbox.tolist(), "area": 1, "iscrowd": int(is_crowd)}
            )
            near = np.abs(bbox + rng.normal(0, 3, (rng.integers(3), 4)))
            found += [record | {"bbox": each.tolist(), "score": rng.uniform(0.1, 1)} for each in near]

    def of_image(records):
        return [[each for each in records if each["image_id"] == image] for image in range(40)]

    request = parse_request(
        {"images": [{"passes": [each]} for each in of_image(found)], "match_iou": match_iou}
    )
    measured = request.measure(Runtime())
    truth = request.judge(measured, of_image(true), None, Runtime())
    ours = dict(
        zip(
            measured.items.scores["mean_score"].round(5),
            zip(truth.correct, truth.counted, strict=True),
            strict=True,
        )
    )

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(40)],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": true,
    }
    coco.createIndex()
    judge = COCOeval(coco, coco.loadRes(found), "bbox")
    judge.params.iouThrs, judge.params.areaRng, judge.params.areaRngLbl = [match_iou], [[0, 1e10]], ["all"]
    judge.evaluate()
    theirs = {
        np.round(score, 5): (match > 0 and not ignored, not ignored)
        for image in filter(None, judge.evalImgs)
        for score, match, ignored in zip(
            image["dtScores"], image["dtMatches"][0], image["dtIgnore"][0], strict=True
        )
    }
    assert ours == theirs
    assert len(set(ours.values())) == 3
