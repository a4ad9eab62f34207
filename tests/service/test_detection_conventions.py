"""A detector's classes go by name or by number, and its boxes in pixels or in shares of the image."""

import numpy as np
import pytest

from demur import Engine, MisfitError


def images(count=1, label="car", scale=1.0, jitter=1.0):
    shifts = np.random.default_rng(0).normal(0, jitter, (count, 3, 4))
    boxes = (np.array([100, 100, 300, 400]) + shifts) * scale
    return [{"passes": [[{"box": box, "label": label, "score": 0.9}] for box in each]} for each in boxes]


def gate(inputs, **fields):
    engine = Engine()
    engine.calibrate({"name": "gate", "inputs": inputs, "correct": [True] * 60, **fields})
    return lambda given: [
        each["action"] for each in engine.score({"calibration": "gate", "images": given})["decisions"]
    ]


@pytest.mark.parametrize(("label", "other"), [("car", 3), (3, "car")])
def test_a_per_class_gate_refuses_the_other_naming(label, other):
    decide = gate({"images": images(60, label)}, per_class=True)
    assert (decide(images(1, label)), decide([{"passes": [[]] * 3}])) == (["answer"], [])
    with pytest.raises(MisfitError, match=r"class n\w+, and this request has class n"):
        decide(images(1, other))
    assert gate({"images": images(60, label)})(images(1, other)) == ["answer"]


@pytest.mark.parametrize(("scale", "other"), [(1, 1 / 640), (1 / 640, 1)])
@pytest.mark.parametrize("score", ["box_variance", "center_variance", "surface", "surface_perimeter"])
def test_a_score_in_the_boxes_units_refuses_the_other_scale(score, scale, other):
    decide = gate({"images": images(60, scale=scale)}, score=score)
    assert decide(images(scale=scale, jitter=0.01) + images(scale=scale, jitter=20)) == ["answer", "abstain"]
    with pytest.raises(MisfitError, match="normalised boxes"):
        decide(images(scale=other, jitter=20))


def test_other_scores_take_any_scale_unless_grouping_has_a_length():
    normalised = images(scale=1 / 640, jitter=0.01)
    for score in ("doubt", "relative_variance"):
        assert gate({"images": images(60)}, score=score)(normalised) == ["answer"]
    with pytest.raises(MisfitError, match="normalised boxes"):
        gate({"images": images(60), "grouping": "dbscan", "eps": 30})(normalised)
