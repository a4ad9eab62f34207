"""Sigmoid, DUQ and regression batches get the same scores and decisions whichever fields are asked for."""

import numpy as np
import pytest

from demur import Engine
from demur_core import quick_sigmoids, sigmoid
from demur_core.rounding import rounded

RNG = np.random.default_rng(0)
SIGMOID = {"activation": "sigmoid"}


def normal(*shape):
    return RNG.normal(0, 3, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "score"),
    [
        ((400,), "entropy"),
        ((400, 9), "max_prob_inv"),
        ((4, 400, 9), "mutual_information"),
        ((4, 400, 1), "gini"),
    ],
)
def test_sigmoid_ties_are_decided_as_the_calibration_decided_them(shape, score, monkeypatch):
    """Each segment's threshold is the very score of one of its rows, and the quick scores are pushed over."""
    engine, inputs = Engine(), {"logits": normal(*shape), "segments": np.arange(400) % 20, **SIGMOID}
    made = engine.calibrate({"name": "a", "inputs": inputs, "guarantee": "false_alarm", "score": score})
    thresholds = [made["segments"][str(number % 20)]["threshold"] for number in range(400)]
    expected = rounded(sigmoid.score_sigmoids(inputs["logits"]).scores[score]) <= thresholds
    one_score = quick_sigmoids._one_score
    monkeypatch.setattr(quick_sigmoids, "_one_score", lambda *given: one_score(*given) * (1 + 2e-11))
    assert engine.score_arrays(inputs | {"calibration": "a"}).answered.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ({"logits": normal(200), **SIGMOID}, {"guarantee": "false_alarm"}),
        ({"logits": normal(3, 200, 1), **SIGMOID}, {"guarantee": "coverage", "labels": np.arange(200) % 2}),
        ({"probs": RNG.random((3, 200, 5)), **SIGMOID}, {"guarantee": "false_alarm"}),
        ({"logits": normal(200, 5), **SIGMOID}, {"guarantee": "recall", "labels": normal(200, 5) > 0}),
        ({"kernels": RNG.random((200, 2)).round(1) ** 4}, {"guarantee": "false_alarm", "alpha": 0.2}),
        ({"kernels": RNG.random((200, 3))}, {"guarantee": "coverage", "labels": np.arange(200) % 3}),
        ({"embeddings": normal(200, 2), "centroids": np.eye(2), "sigma": 3}, {"guarantee": "false_alarm"}),
        ({"members": normal(4, 200, 3)}, {"labels": normal(200, 3), "max_width": 25}),
        ({"lower": normal(200), "upper": normal(200) + 5}, {"labels": normal(200), "max_width": 15}),
    ],
)
def test_the_fields_change_nothing_that_they_show(inputs, options):
    engine, body = Engine(), inputs | {"calibration": "a"}
    engine.calibrate({"name": "a", "inputs": inputs, **options})
    whole = engine.score(body)
    assert {each["action"] for each in whole["decisions"]} == {"answer", "abstain"}
    for field in ("decisions", "prediction", "uncertainty", "scores", "probs", "total_var", "details"):
        assert engine.score(body | {"fields": [field]})[field] == whole[field]
    result = engine.score_arrays(body)
    assert result.decisions == whole["decisions"]
    assert {name: values.tolist() for name, values in result.scores.items()} == whole["scores"]
