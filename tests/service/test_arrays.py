"""Arrays in and arrays out, and replies that hold only what was asked for."""

import msgpack
import numpy as np
import pytest
import torch

import demur
from demur import Engine
from demur.engine.replies.encoding import DISTINCT_DECISIONS, JSON, MSGPACK, media_type_for
from demur_client import Client
from demur_client.decoding import ACCEPT, unpack
from demur_client.results import UQResult as ClientResult
from demur_core import classification
from demur_core.rounding import rounded


def wide_logits(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 4, shape).astype(np.float32)


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{"score": "max_prob_inv"}, {"score": "entropy"}, {"score": "energy"}, {"score": ["gini", "margin_inv"]}],
)
def test_ties_on_a_threshold_are_decided_as_the_calibration_decided_them(passes, options, device):
    """Each segment's threshold is the very score of one of its rows."""
    engine, logits = Engine(), wide_logits(passes, 400, 300)
    inputs = {"logits": logits, "segments": np.arange(400) % 20}
    made = engine.calibrate(
        {"name": "a", "inputs": inputs, "guarantee": "false_alarm", "alpha": 0.2, **options}
    )
    exact, scores = classification.score_logits(logits).scores, np.atleast_1d(made["score"])
    thresholds = np.array([made["segments"][str(number % 20)]["threshold"] for number in range(400)])
    are_under = rounded(np.stack([exact[score] for score in scores], 1)) <= thresholds.reshape(400, -1)
    served = inputs | {"logits": torch.tensor(logits).to(device), "calibration": "a"}
    assert engine.score_arrays(served).answered.tolist() == are_under.all(axis=1).tolist()
    assert [not each["reason"] for each in engine.score(served)["decisions"]] == are_under.all(
        axis=1
    ).tolist()


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        *({"guarantee": "coverage", "method": method} for method in ("lac", "aps", "raps")),
        {"guarantee": "coverage", "per_class": True},
        {"guarantee": "coverage", "per_class": True, "method": "aps"},
        {"guarantee": "recall", "positive": [0, 1]},
    ],
    ids=str,
)
def test_sets_are_the_same_with_and_without_every_probability(passes, options):
    """Each segment's threshold is the very nonconformity of one of its rows."""
    engine, logits = Engine(), (wide_logits(passes, 400, 60) * 2).round() / 2
    logits[..., :3] += 6
    inputs = {"logits": logits, "segments": np.arange(400) % 2}
    labels = (logits[0] + np.random.default_rng(1).gumbel(size=(400, 60))).argmax(1)
    engine.calibrate({"name": "a", "inputs": inputs, "labels": labels, "alpha": 0.1, **options})
    served = inputs | {"calibration": "a"}
    expected, result = engine.score(served)["decisions"], engine.score_arrays(served)
    logits[:] = 0
    assert result.decisions == expected
    assert [row.nonzero()[0].tolist() for row in result.sets] == [sorted(each["set"]) for each in expected]
    assert result.sets.sum(axis=1).max() > 1


@pytest.mark.parametrize("passes", [1, 3])
def test_flagged_labels_are_the_same_with_and_without_every_probability(passes):
    engine, logits = Engine(), wide_logits(passes, 400, 12).round(1)
    inputs, labels = {"logits": logits, "activation": "sigmoid"}, logits[0] > wide_logits(400, 12, seed=1)
    engine.calibrate(
        {"name": "a", "inputs": inputs, "labels": labels, "guarantee": "recall", "positive": [1, 2, 5]}
    )
    served = inputs | {"calibration": "a"}
    expected, result = engine.score(served), engine.score_arrays(served)
    logits[:] = 0
    assert (result.decisions, result.prediction) == (expected["decisions"], expected["prediction"])
    assert {each["action"] for each in result.decisions} == {"answer", "abstain"}


def test_wide_scores_do_not_depend_on_the_fields_and_probabilities_are_worked_out_only_on_request(
    monkeypatch,
):
    engine, body = Engine(), {"logits": wide_logits(50, 1000)}
    whole = engine.score(body)
    monkeypatch.setattr(classification, "_score", None)
    result = engine.score_arrays(body)
    assert {name: values.tolist() for name, values in result.scores.items()} == whole["scores"]
    assert (result.probs, result.answered, result.decisions) == (None, None, None)
    assert isinstance(result, demur.UQResult)


@pytest.mark.parametrize(
    ("field", "shape", "others"),
    [
        ("logits", (9, 100), {}),
        ("logits", (3, 9, 4), {"activation": "sigmoid"}),
        ("token_logits", (9, 3, 2000), {"mask": [1, 1, 0]}),
        ("members", (4, 9, 2), {"level": 0.9}),
        ("predictions", (9,), {}),
        ("embeddings", (9, 2), {"centroids": np.eye(2)}),
        ("values", (9,), {}),
    ],
)
def test_a_tensor_gives_tensors_and_its_buffer_may_be_reused(field, shape, others, device):
    engine, given = Engine(), torch.tensor(wide_logits(*shape), dtype=torch.float64, device=device)
    body = {field: given, **others}
    expected = engine.score(body)
    result = engine.score_arrays(body | {"fields": list(expected)})
    given.fill_(7)
    for values in (result.uncertainty, *result.scores.values()):
        assert (type(values), values.device.type) == (torch.Tensor, device.type)
    assert result.uncertainty.nan_to_num(-1).tolist() == [
        -1 if u is None else u for u in expected["uncertainty"]
    ]
    for key in ("mean", "probs", "total_var"):
        assert (values := getattr(result, key)) is None or values.tolist() == expected[key]
    assert (result.prediction is None) == (expected["prediction"] is None)


@pytest.mark.parametrize("field", ["logits", "probs", "members", "token_logits", "kernels"])
@pytest.mark.parametrize("shape", [(0, 120), (3, 0, 120)])
def test_an_empty_batch_is_refused_as_such(field, shape):
    with pytest.raises(demur.DemurError, match=f"{field}: must be a non-empty .*, not an empty array"):
        Engine().score_arrays({field: np.zeros(shape)})


def test_names_come_as_a_list_and_a_missing_class_as_nan():
    engine, kernels = Engine(), np.array([[0.1, 0.9], [0, 0]])
    assert engine.score_arrays({"kernels": kernels, "classes": ["a", "b"]}).prediction == ["b", None]
    np.testing.assert_array_equal(engine.score_arrays({"kernels": kernels}).prediction, [1, np.nan])
    assert engine.score_arrays({"kernels": kernels[:1], "classes": [7, 9]}).prediction.tolist() == [9]
    assert engine.score({"kernels": np.tile(kernels, (99, 1))})["probs"][:2] == [[0.1, 0.9], None]


def test_a_stream_keeps_its_state_whatever_the_fields():
    engine, body = Engine(), {"episodes": [{"signals": {"p": np.ones(2)}}], "stream": True}
    state = engine.score_arrays(body).details["episodes"][0]["state"]
    assert engine.score(body | {"fields": []})["details"]["episodes"][0]["state"] == state


def test_decisions_are_dicts_of_their_own():
    engine = Engine()
    engine.calibrate({"name": "a", "inputs": {"values": range(19)}, "guarantee": "false_alarm"})
    first, *others = engine.score({"values": np.zeros(99), "calibration": "a"})["decisions"]
    first["action"] = "changed"
    assert {each["action"] for each in others} == {"answer"}


def test_the_client_reads_distinct_decisions_as_it_does_json(api):
    api.calibrate({"members": [list(range(19)), [0] * 19]}, guarantee="false_alarm")
    body = {"members": [list(range(0, 40, 2)), [0] * 20], "calibration": "gate"}
    packed = api.post("/score", json=body, headers={"accept": ACCEPT})
    assert len(msgpack.unpackb(packed.content)["decisions"]["distinct"]) == 2
    assert ClientResult.parse(unpack(packed.content, packed.headers["content-type"])) == ClientResult.parse(
        api.score(**body)
    )
    undefined = api.post("/score", json={"predictions": [1.0]}, headers={"accept": ACCEPT})
    assert unpack(undefined.content, MSGPACK)["uncertainty"] == [None]
    assert Client(Engine()).score_custom([1.0], fields=["scores"]).uncertainty is None


def test_every_operation_replies_in_messagepack_and_every_refusal_in_json(api):
    api.calibrate({"values": list(range(19))}, guarantee="false_alarm")
    packed = api.get("/calibrations/gate", headers={"accept": MSGPACK})
    assert msgpack.unpackb(packed.content) == api.get("/calibrations/gate").json()
    assert api.get("/calibrations/none", headers={"accept": MSGPACK}).json()["status"] == 404


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("", JSON),
        ("*/*", JSON),
        ("Application/X-MsgPack, */*", MSGPACK),
        ("application/json, application/msgpack", JSON),
        ("application/json;q=0.9, application/msgpack;q=1.0", MSGPACK),
        ("application/msgpack;q=0.25, application/json; q=0.3", JSON),
        ("application/msgpack;q=0.0", JSON),
        (ACCEPT, DISTINCT_DECISIONS),
    ],
)
def test_the_accept_header_is_ranked(accept, chosen):
    assert media_type_for(accept) == chosen


def test_answered_comes_whatever_the_fields():
    engine = Engine()
    engine.calibrate({"name": "gate", "inputs": {"logits": [[4, 0]] * 30}, "labels": [0] * 30})
    body = {"logits": np.array([[5.0, 0], [0.1, 0]]), "calibration": "gate", "fields": ["prediction"]}
    result = engine.score_arrays(body)
    assert (result.answered.tolist(), result.decisions) == ([True, False], None)


def test_sets_and_intervals_are_not_given_out_of_service():
    engine, rng = Engine(), np.random.default_rng(0)
    logits, values = rng.normal(size=(40, 3)), rng.normal(size=40)
    common = {"guarantee": "coverage"}
    for name, inputs, labels in (
        ("sets", {"logits": logits}, [0] * 40),
        ("ends", {"predictions": values}, values + 1),
    ):
        engine.calibrate(common | {"name": name, "inputs": inputs | {"segments": "known"}, "labels": labels})
    segments = ["known", "other"]
    sets = engine.score_arrays({"logits": logits[:2], "segments": segments, "calibration": "sets"}).sets
    ends = engine.score_arrays({"predictions": [0, 0], "segments": segments, "calibration": "ends"}).intervals
    assert sets.any(1).tolist() == [True, False]
    np.testing.assert_allclose(ends, [[-1, 1], [np.nan, np.nan]])
