"""Slips that users make in labels, scores and sampling, and what Demur says or does about each."""

import numpy as np
import pytest
from scipy import ndimage, special

from demur import Engine

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(3, size=300)
LOGITS = RNG.normal(size=(300, 3)) + 4 * np.eye(3)[TRUTH]
PASSES = LOGITS + RNG.normal(size=(4, 300, 3)) / 9


def has(warnings, words):
    return any(words in warning for warning in warnings)


@pytest.mark.parametrize(
    ("classes", "probs", "predicted"),
    [(None, [0.1, 0.9], 1), ([False, True], [0.1, 0.9], True), (["True", "False"], [0.9, 0.1], "True")],
)
@pytest.mark.parametrize("guarantee", ["error", "coverage"])
def test_true_and_false_are_two_classes(api, classes, probs, predicted, guarantee):
    inputs = {"probs": [probs] * 30 + [probs[::-1]] * 30, "classes": classes}
    made = api.calibrate(inputs, labels=[True] * 30 + [False] * 30, guarantee=guarantee)
    assert (made["observed_error"], made["answer_rate"]) == (0, 1)
    assert repr(api.score(probs=probs, calibration="gate")["prediction"]) == repr([predicted])


@pytest.mark.parametrize("inputs", [{"probs": [[1, 0, 0]]}, {"probs": [[1, 0]], "classes": ["spam", "ham"]}])
def test_other_boolean_labels_are_refused_with_no_advice_to_call_them_correct(api, inputs):
    assert "correct" not in api.calibrate(inputs, 422, labels=[True])["detail"]


def test_a_refusal_shows_a_pair_that_did_not_match(api):
    detail = api.calibrate({"logits": [[9, 0, 0]] * 50}, 422, labels=[1] * 50)["detail"]
    assert detail.startswith(
        "0 of 50 predictions matched their labels. Item 0 predicts 0, and its label is 1."
    )


def test_a_confidence_is_named_as_one(api):
    inputs, correct = {"values": list(range(200))}, [False] * 50 + [True] * 150
    assert "higher is surer" in api.calibrate(inputs, 422, correct=correct)["detail"]
    assert has(api.calibrate(inputs, correct=correct, guarantee="false_alarm")["warnings"], "higher is surer")
    assert "higher is surer" not in api.calibrate(inputs, 422, correct=[True, False] * 100)["detail"]


def test_probabilities_sent_as_logits_get_a_warning(api):
    probs = special.softmax(LOGITS, axis=1).tolist()
    for field in ("logits", "token_logits"):
        assert has(api.score(**{field: probs})["metadata"]["warnings"], "look like probabilities")
        assert api.score(**{field: np.abs(LOGITS).tolist()})["metadata"]["warnings"] == []
    assert "as probs" in api.calibrate({"logits": probs}, 422, labels=TRUTH.tolist())["detail"]


def test_accuracy_below_chance_gets_a_warning(api):
    body = {"inputs": {"logits": LOGITS.tolist()}, "labels": ((TRUTH + 1) % 3).tolist()}
    assert has(api.calibrate(**body, guarantee="coverage")["warnings"], "below chance")
    assert has(api.call("/evaluate", body)["warnings"], "below chance")


@pytest.mark.parametrize(
    "inputs",
    [
        lambda rows: {"logits": LOGITS[rows].tolist()},
        lambda rows: {"logits": PASSES[:, rows].tolist()},
        lambda rows: {"members": PASSES[:, rows].tolist()},
        lambda rows: {"token_logits": LOGITS[rows, None].tolist()},
        lambda rows: {"kernels": special.expit(LOGITS[rows]).tolist()},
        lambda rows: {"episodes": [{"signals": {"probe": row}} for row in LOGITS[rows].tolist()]},
        lambda rows: {
            "images": [
                {"passes": [[{"box": [0, 0, 9 + x, 9], "label": 0, "score": 1}]]} for x in LOGITS[rows, 0]
            ]
        },
    ],
)
def test_inputs_sent_twice_get_a_warning(api, inputs):
    for rows, copied in ((np.arange(100), False), (np.arange(100) // 2, True)):
        warnings = api.calibrate(inputs(rows), guarantee="false_alarm")["warnings"]
        assert has(warnings, "50 of the 100 inputs are exact copies") == copied == has(warnings, "copies")


def test_coarse_scores_sent_twice_get_a_warning_and_chance_ties_none(api):
    rng = np.random.default_rng(0)
    values = rng.integers(100, size=400) / 100
    correct = rng.random(400) > values / 4
    _, firsts = np.unique(values, return_index=True)
    for rows, is_warned in ((np.tile(firsts, 2), True), (np.arange(400), False)):
        made = api.calibrate({"values": values[rows].tolist()}, correct=correct[rows].tolist(), alpha=0.3)
        assert ("exact copies" in str(made["warnings"])) == is_warned


def test_values_that_recur_by_nature_get_none(api):
    votes = np.random.default_rng(0).integers(101, size=2000) / 100
    for inputs in (
        {"values": votes.tolist()},
        {"probs": np.column_stack([votes, 1 - votes]).tolist()},
        {"logits": np.column_stack([votes, -3 * votes]).astype(np.float16).tolist()},
    ):
        assert api.calibrate(inputs, guarantee="false_alarm")["warnings"] == []


@pytest.mark.parametrize("field", ["logits", "members"])
@pytest.mark.parametrize("guarantee", ["error", "empirical", "false_alarm", "coverage"])
def test_passes_with_dropout_off_are_not_served(api, field, guarantee):
    labels = TRUTH if field == "logits" else PASSES.mean(0)
    truth = {"labels": labels.tolist()} if guarantee == "coverage" else {"correct": [True] * 300}
    api.calibrate({field: PASSES.tolist()}, guarantee=guarantee, **truth)
    surest = PASSES[:, [np.argmin(api.score(**{field: PASSES.tolist()})["uncertainty"])]]
    frozen = surest[[0] * 4]
    both = {field: np.concatenate([surest, frozen], axis=1).tolist()}
    if guarantee in ("error", "empirical"):
        assert api.reasons(**both) == [None, "unscorable"]
    else:
        assert api.reasons(**both) == [None, None]
        assert "dropout" in api.score(409, calibration="gate", **{field: frozen.tolist()})["detail"]


def test_identical_passes_are_served_where_the_calibration_had_some(api):
    passes = PASSES.copy()
    passes[:, 0] = [20, 0, 0]
    api.calibrate({"logits": passes.tolist()}, correct=[True] * 300)
    assert api.reasons(logits=passes[:, :1].tolist()) == [None]


def test_feedback_names_its_likely_slips(api):
    api.calibrate({"values": [0.1] * 50}, correct=[True] * 50)
    body = {"id": 1, "inputs": {"values": [0.1] * 40}, "correct": [False] * 40}
    first, again = (api.call("/calibrations/gate/feedback", body)["warnings"] for _ in range(2))
    assert ("verdicts and not labels" in first[-1], "its own id" in again[-1]) == (True, True)
    assert (
        "so it abstains" in api.put("/calibrations/gate/active", json={"version": 1}).json()["warnings"][-1]
    )


def test_an_unknown_segment_is_named(api):
    api.calibrate({"values": [0.1] * 50, "segments": "acme"}, correct=[True] * 50)
    assert "'Acme'" in api.score(values=[0], segments="Acme", calibration="gate")["metadata"]["warnings"][-1]


def test_sigmoid_outputs_that_were_sent_as_others_are_pointed_to_the_activation(api):
    assert "sigmoid" in api.score(422, probs=[0.9, 0.8, 0.1])["detail"]
    assert "sigmoid" in api.calibrate({"logits": [[1, 2, 3]]}, 422, labels=[[0, 1, 1]])["detail"]
    for probs, count in (([0.001, 0.999], 1), ([0.001, 0.9], 0)):
        assert len(api.score(probs=probs, activation="sigmoid")["metadata"]["warnings"]) == count


@pytest.mark.parametrize(("matching", "hint"), [(0, "number their classes alike"), (15, "only 50%")])
def test_a_refused_recall_says_when_few_true_objects_are_found_at_all(api, matching, hint):
    box = {"box": [0, 0, 9, 9], "label": 0}
    labels = [[box | {"label": int(number >= matching)}] for number in range(30)]
    images = [{"passes": [[box | {"score": 0.9}]]}] * 30
    assert hint in api.calibrate({"images": images}, 422, labels=labels, guarantee="recall")["detail"]


def smooth(shape, sigmas):
    """Give noise that is blurred along some axes, with a standard deviation of 2."""
    blurred = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), sigmas)
    return 2 * blurred / blurred.std()


@pytest.mark.parametrize("shape", [(2, 32, 64), (21, 97, 300)])
@pytest.mark.parametrize("fields", [None, []])
def test_a_segmented_image_sent_as_logits_is_pointed_to_pixel_logits(shape, fields):
    reply = Engine().score({"logits": smooth(shape, (0, 3, 3)), "fields": fields})
    assert reply["metadata"]["n_passes"] == shape[0]
    assert has(reply["metadata"]["warnings"], "send them as pixel_logits")


@pytest.mark.parametrize(
    "passes",
    [
        smooth((5, 64, 64), 0),
        smooth((5, 64, 64), (0, 0, 3)),
        smooth((5, 64, 64), (0, 3, 0)),
        smooth((1, 64, 64), (0, 3, 3))
        + smooth((5, 64, 64), (0, 3, 3)) / 3
        + 50 * np.arange(5)[:, None, None],
        np.where(np.arange(64) == 7, -np.inf, smooth((5, 64, 64), (0, 0, 3))),
    ],
    ids=["untrained", "ordered classes", "a video's frames", "both, by members that agree", "a masked class"],
)
def test_real_passes_are_not_taken_for_an_image(passes):
    assert Engine().score({"logits": passes})["metadata"]["warnings"] == []
