import numpy as np
import pytest

from demur.scoring.kinds.table import KINDS

PROBS = [[0.9, 0.05, 0.05]] * 30
MEMBERS = {"members": [[0] * 30, [2] * 30], "variances": [[3] * 30] * 2}
EMBEDDED = {"embeddings": [[0.0, 0.1]] * 30, "centroids": [[0, 0.1], [1, 1]]}


def test_the_main_job_survives_a_restart(start_api):
    inputs = {"probs": [[0.95, 0.05]] * 100 + [[0.6, 0.4]] * 50, "classes": ["cat", "dog"]}
    with start_api() as api:
        made = api.calibrate(inputs, labels=["cat"] * 125 + ["dog"] * 25, alpha=0.05)
    assert (made["threshold"], made["n"], made["answer_rate"], made["observed_error"]) == (0.1, 150, 2 / 3, 0)
    assert made["statement"].startswith("With 90% confidence, at most 5% of the answers")
    with start_api() as api:
        assert api.get("/calibrations/gate").json() == made
        reply = api.score(probs=[[0.05, 0.95], [0.9, 0.1]], calibration="gate")
    assert reply["prediction"] == ["dog", "cat"]
    assert [decision["action"] for decision in reply["decisions"]] == ["answer", "abstain"]
    assert reply["metadata"]["calibration"] == {"name": "gate", "version": 1, "statement": made["statement"]}


def test_error_keeps_the_best_score_of_a_list_and_pays_for_the_choice(api):
    logits = [[9, 8]] * 200 + [[1, 0]] * 100  # only the energy tells the two groups apart
    made = api.calibrate({"logits": logits}, labels=[0] * 200 + [1] * 100, score=["entropy", "energy"])
    assert (made["score"], made["answer_rate"]) == ("energy", 2 / 3)
    assert api.reasons(logits=[[9, 8], [1, 0]]) == [None, "above_threshold"]
    api.calibrate({"logits": logits[:22]}, labels=[0] * 22, score="energy")
    refusal = api.calibrate({"logits": logits[:22]}, 422, labels=[0] * 22, score=["entropy", "energy"])
    assert "at least 29" in refusal["detail"]


def test_false_alarm_splits_alpha_and_ranks_only_good_items(api):
    members = [[0] * 41, [*range(2, 80, 2), 200, 2]]
    made = api.calibrate(
        {"members": members},
        guarantee="false_alarm",
        score=["total_std", "epistemic_std"],
        correct=[True] * 39 + [False] * 2,
    )
    assert (made["threshold"], made["n"], made["caught"], made["delta"]) == ([38, 38], 39, 0.5, None)
    assert api.reasons(members=[[0, 0], [76, 78]]) == [None, "alarm"]


def test_per_class_sets_always_hold_a_rare_class(api):
    inputs = {"probs": [[0.9, 0.05, 0.05]] * 10 + [[0.3, 0.6, 0.1]] * 10, "classes": ["a", "b", "rare"]}
    made = api.calibrate(inputs, labels=["a"] * 10 + ["b"] * 10, guarantee="coverage", per_class=True)
    assert made["threshold"] == [0.1, 0.4, None]
    reply = api.score(probs=[[0.95, 0.04, 0.01], [0.5, 0.4, 0.1]], calibration="gate")
    assert [(d["set"], d["reason"]) for d in reply["decisions"]] == [
        (["a", "rare"], "ambiguous_set"),
        (["rare"], "ambiguous_set"),
    ]
    assert "rare" in reply["metadata"]["warnings"][0]


def test_intervals_scale_with_the_variance_and_never_vanish(api):
    inputs = {"predictions": [[0, 0]] * 19, "variances": [[4, 100]] * 19}
    api.calibrate(inputs, labels=[[0, 10 * k] for k in range(1, 20)], max_width=400)
    reply = api.score(predictions=[[1, 1]] * 2, variances=[[0, 100], [4, 400]], calibration="gate")
    first, second = reply["decisions"]
    assert np.array(first["interval"]) == pytest.approx(np.array([[-2.6, 4.6], [-179, 181]]))
    assert (first["reason"], second["reason"]) == (None, "too_wide")


def test_regression_is_right_within_its_tolerance(api):
    assert "tolerance" in api.calibrate(MEMBERS, 422, labels=[1.1] * 30, guarantee="error")["detail"]
    assert "send guarantee error" in api.calibrate(MEMBERS, 422, labels=[1.1] * 30, tolerance=0.1)["detail"]
    made = api.calibrate(MEMBERS, labels=[1.1] * 30, guarantee="error", tolerance=0.1)
    assert (made["observed_error"], "off by more than 0.1" in made["statement"]) == (0, True)


def test_sequences_are_judged_on_their_kept_tokens(api):
    inputs = {"token_logits": [[[0, 5], [5, 0]]] * 4, "mask": [[1, 1], [1, 1], [1, 0], [1, 0]]}
    made = api.calibrate(inputs, labels=[[1, 0], [1, 1], [1, -100], [1]], guarantee="empirical", alpha=0.5)
    assert made["observed_error"] == 0.25


def test_what_cannot_be_scored_is_never_answered(api):
    api.calibrate({"kernels": [[1e-30, 0]] * 30}, labels=[0] * 30)
    assert api.reasons(kernels=[[1e-30, 0], [0, 0]]) == [None, "unscorable"]
    api.calibrate({"kernels": [[0.5, 0]] * 30}, labels=[0] * 30, guarantee="coverage")
    assert api.reasons(kernels=[[0.5, 0], [0, 0]]) == [None, "unscorable"]


def test_scoring_uses_the_calibrations_options(api):
    made = api.calibrate(EMBEDDED | {"sigma": 2, "unit": "nats"}, labels=[0] * 30)
    reply = api.score(embeddings=[[2, 2]], centroids=EMBEDDED["centroids"], calibration="gate")
    assert made["options"]["sigma"] == 2
    assert (reply["uncertainty"], reply["metadata"]["unit"]) == ([pytest.approx(1 - np.exp(-1 / 8))], "nats")


@pytest.mark.parametrize(
    ("inputs", "change", "words"),
    [
        ({"probs": PROBS}, {"probs": [0.5, 0.5]}, "n_classes 3"),
        ({"probs": PROBS}, {"probs": [PROBS, PROBS]}, "n_passes 1"),
        ({"probs": PROBS}, {"probs": None, "logits": PROBS}, "input"),
        ({"probs": PROBS}, {"unit": "nats"}, "unit"),
        ({"probs": PROBS}, {"score": "entropy"}, "score"),
        ({"probs": PROBS}, {"context": "v2"}, "context"),
        ({"probs": PROBS, "classes": ["a", "b", "c"]}, {"classes": ["b", "a", "c"]}, "classes"),
        (MEMBERS, {"variances": None}, "variances"),
        (EMBEDDED, {"sigma": 0.2}, "sigma"),
        (EMBEDDED, {"centroids": [[0, 0], [1, 1]]}, "centroids"),
        (
            {"token_logits": [[[0, 1]]] * 30, "token_ids": [0], "score": "nll"},
            {"token_ids": None},
            "token_ids",
        ),
    ],
)
def test_a_request_unlike_the_calibration_gets_409(api, inputs, change, words):
    api.calibrate(inputs, guarantee="false_alarm")
    assert set(api.reasons(**inputs)) == {None}
    assert words in api.score(409, calibration="gate", **inputs | change)["detail"]


def test_a_gate_on_the_most_probable_tokens_does_not_serve_sampled_ones(api):
    api.calibrate({"token_logits": [[[0, 5]]] * 30}, labels=[[1]] * 30)
    assert "token_ids" in api.score(409, token_logits=[[0, 5]], token_ids=[0], calibration="gate")["detail"]


def test_a_calibration_that_answers_nothing_says_so(api):
    assert "None of" in api.calibrate(MEMBERS, labels=[5] * 30, max_width=0.1)["warnings"][-1]


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"logits"}))
def test_another_kind_gets_409(api, kind):
    api.calibrate({"probs": PROBS}, guarantee="false_alarm")
    assert "kind" in api.score(409, calibration="gate", **KINDS[kind].example)["detail"]


def test_an_input_that_does_not_feed_the_score_may_differ(api):
    api.calibrate(MEMBERS, guarantee="false_alarm", score="epistemic_std")
    assert api.reasons(members=[[0], [2]]) == [None]


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({}, "/labels"),
        ({"labels": [0] * 29}, "/labels"),
        ({"labels": [0] * 29 + [3]}, "/labels/29"),
        ({"labels": [0] * 29 + [0.5]}, "/labels/29"),
        ({"labels": [True] * 30}, "/labels"),
        ({"labels": ["cat"] * 30}, "/labels/0"),
        ({"correct": [True] * 29 + [None]}, "/correct/29"),
        ({"correct": [1] * 29 + [2]}, "/correct/29"),
        ({"correct": [True] * 30, "labels": [0] * 30}, "/correct"),
        ({"correct": [True] * 30, "guarantee": "coverage"}, "/labels"),
        ({"labels": [0] * 30, "per_class": True, "guarantee": "false_alarm"}, "/per_class"),
        ({"labels": [0] * 30, "guarantee": "coverage", "max_width": 1}, "/max_width"),
        ({"labels": [0] * 30, "context": "v1"}, "/context"),
        ({"labels": [0] * 30, "guarantee": "coverage", "delta": 0.01}, "/delta"),
        ({"labels": [0] * 30, "guarantee": "empirical", "delta": 0.01}, "/delta"),
        ({"labels": [0] * 30, "alpha": 5}, "/alpha"),
        ({"labels": [0] * 30, "score": "margin"}, "/score"),
        ({"labels": [0] * 30, "score": []}, "/score"),
        ({"labels": [0] * 30, "name": "a/b"}, "/name"),
        ({"labels": [0] * 30, "name": "gate\n"}, "/name"),
        ({"labels": [0], "inputs": {"probs": [[0.5, None]]}}, "/inputs/probs/0/1"),
    ],
)
def test_a_bad_calibration_is_refused_and_stores_nothing(api, fields, pointer):
    reply = api.calibrate(**{"inputs": {"probs": PROBS}, "status": 422} | fields)
    assert [error["pointer"] for error in reply["errors"]] == [pointer]
    assert api.get("/calibrations").json() == {"calibrations": []}


@pytest.mark.parametrize("alpha", [0.1, 0.05])
def test_intervals_cover_on_power_plant_data(api, real_data, alpha):
    data, rng, covered = dict(np.load(real_data("power_hetero.npz"))), np.random.default_rng(0), []

    def inputs(rows):
        return {"members": data["means"][:, rows].tolist(), "variances": data["variances"][:, rows].tolist()}

    for _ in range(30):
        rows, held_out = np.split(rng.permutation(5000), [1000])
        api.calibrate(inputs(rows), labels=data["targets"][rows].tolist(), alpha=alpha)
        decisions = api.score(calibration="gate", **inputs(held_out))["decisions"]
        low, high = np.array([decision["interval"] for decision in decisions]).T
        covered.append(np.mean((low <= data["targets"][held_out]) & (data["targets"][held_out] <= high)))
    print(f"coverage at alpha {alpha}: {np.mean(covered):.4f}")
    assert np.mean(covered) == pytest.approx(1 - alpha, abs=0.005)


def test_imdb_is_accepted_as_it_is(api, real_data):
    data = np.load(real_data("imdb.npz"))
    made = api.calibrate({"probs": data["probs"].tolist()}, labels=data["labels"].tolist(), alpha=0.05)
    print(made["answer_rate"], made["observed_error"])
    assert made["n"] == 25_000
    assert 0.04 < made["observed_error"] < 0.05
