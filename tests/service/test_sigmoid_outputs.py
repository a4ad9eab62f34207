"""Sigmoid outputs, and a pipeline's rows of {label, score}."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from demur import Engine, InvalidRequestError
from demur_core import sigmoid


def multi_label(count, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 6, (count, 3))
    return logits, rng.random(logits.shape) < special.expit(logits)


def rows(probs, labels):
    """Likeliest first, as a pipeline sorts them."""
    return [
        sorted(
            ({"label": a, "score": b} for a, b in zip(labels, row, strict=True)), key=lambda e: -e["score"]
        )
        for row in np.asarray(probs).tolist()
    ]


@pytest.mark.parametrize("shape", [(6,), (6, 1), (1, 6, 1), (3, 2, 1)])
def test_one_output_is_two_classes(api, shape):
    z = np.array([-3, 0, 0.4, 2, 40, 50]).reshape(shape)
    got = api.score(logits=z.tolist(), activation="sigmoid")
    pairs = np.stack([0 * z, z], -1).reshape(shape[0] if len(shape) == 3 else 1, -1, 2)
    want = api.score(logits=pairs.tolist())
    del want["scores"]["energy"]
    assert got == want


def test_sure_rows_stay_apart_on_both_sides():
    got = Engine().score({"logits": np.array([40, -45, 50, np.inf, -np.inf]), "activation": "sigmoid"})
    assert got["uncertainty"] == pytest.approx([*2 * special.expit([-40, -45, -50]), 0, 0], rel=1e-9, abs=0)
    assert got["prediction"] == [1, 0, 1, 1, 0]


@pytest.mark.parametrize("field", ["logits", "probs"])
def test_each_score_is_the_worst_labels(api, field):
    z = np.random.default_rng(1).normal(0, 2, (4, 5, 3))
    p = special.expit(z)
    got = api.score(**{field: (z if field == "logits" else p).tolist()}, activation="sigmoid", unit="nats")
    mean, expected = p.mean(0), stats.bernoulli.entropy(p).mean(0)
    assert got["prediction"] == [np.flatnonzero(row >= 0.5).tolist() for row in mean]
    np.testing.assert_allclose(got["probs"], mean)
    np.testing.assert_allclose(got["probs_var"], p.var(0))
    for name, want in {
        "entropy": stats.bernoulli.entropy(mean).max(1),
        "mutual_information": (stats.bernoulli.entropy(mean) - expected).max(1),
        "max_prob": np.maximum(mean, 1 - mean).min(1),
        "margin_inv": (1 - np.abs(2 * mean - 1)).max(1),
    }.items():
        np.testing.assert_allclose(got["scores"][name], want)


def test_tensors_score_as_arrays_do_and_blocks_as_the_whole(monkeypatch):
    z = np.random.default_rng(2).normal(0, 2, (2, 9, 3))
    want = sigmoid.score_sigmoids(z)
    monkeypatch.setattr(sigmoid, "for_computing", lambda tensor: tensor)  # as for one on a GPU
    monkeypatch.setattr("demur_core.arrays._BLOCK_ELEMENTS", 12)
    got = sigmoid.score_sigmoids(torch.tensor(z))
    np.testing.assert_array_equal(got.prediction, want.prediction)
    np.testing.assert_allclose(got.scores.table, want.scores.table)


def test_flags_and_names_are_the_same_labels():
    (logits, flags), names, engine = multi_label(400), np.array(["a", "b", "c"]), Engine()
    inputs = {"logits": logits, "activation": "sigmoid", "classes": names}
    right = ((logits >= 0) == flags).all(1)
    want = engine.calibrate({"name": "m", "inputs": inputs, "correct": right})["threshold"]
    for labels in (flags, flags.astype(int).tolist(), list(flags), [names[row] for row in flags]):
        assert engine.calibrate({"name": "m", "inputs": inputs, "labels": labels})["threshold"] == want
    columns = [np.flatnonzero(row) for row in flags]
    numbered = engine.evaluate({"inputs": inputs | {"classes": None}, "labels": columns})
    assert numbered["metrics"]["accuracy"] == right.mean()


@pytest.mark.parametrize("labels", [[["z"]], ["a"], [[0, 1]], [[0, 2, 1]], [["a", "a"]], [[["a"]]], [[], []]])
def test_other_labels_are_refused(api, labels):
    inputs = {"probs": [[0.9, 0.2, 0.7]], "activation": "sigmoid", "classes": ["a", "b", "c"]}
    assert "labels" in api.call("/evaluate", {"inputs": inputs, "labels": labels}, 422)["detail"]


def test_the_calibration_supplies_the_activation(api):
    logits, flags = multi_label(300)
    inputs = {"logits": logits[:, 0].tolist(), "activation": "sigmoid", "classes": ["ok", "fraud"]}
    api.calibrate(inputs, labels=np.where(flags[:, 0], "fraud", "ok").tolist(), alpha=0.05)
    for sent in ([9.0], [[9.0]], [9.0, 0.0], [9.0, 0.0, -9.0]):
        reply = api.score(logits=sent, calibration="gate")
        assert reply["prediction"] == ["fraud", "ok", "ok"][: len(sent)]
        assert [each["reason"] for each in reply["decisions"]] == [None, "above_threshold", None][: len(sent)]
    api.score(409, logits=[[0.0, 9.0]], calibration="gate")
    api.score(409, logits=[0.0, 9.0], activation="softmax", calibration="gate")


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ({"probs": [0.2, 1.5]}, "from 0 to 1"),
        ({"logits": [[0.2, None]]}, "NaN"),
        ({"logits": []}, "non-empty"),
        ({"logits": [1, 2, 3], "classes": ["a", "b", "c"]}, "[1,C]"),
    ],
)
def test_faulty_sigmoid_outputs_are_named(api, body, says):
    assert says in api.score(422, activation="sigmoid", **body)["detail"]


def test_rows_score_as_their_sorted_columns(api):
    probs = special.softmax(multi_label(8)[0], axis=1)
    given, want = rows(probs, "cab"), api.score(probs=probs[:, [1, 2, 0]].tolist(), classes=list("abc"))
    assert api.score(probs=given) == want
    assert api.score(probs=given[0])["probs"] == want["probs"][:1]
    assert api.score(probs=[given, given[::-1]])["metadata"]["n_passes"] == 2
    assert api.score(probs=given, classes=list("cab")) == api.score(probs=probs.tolist(), classes=list("cab"))
    assert api.score(probs=rows([[0.33, 0.33, 0.33]], "abc"))["prediction"] == ["a"]
    assert api.score(probs=rows([[0.9, 0.5]], "ba"), activation="sigmoid")["prediction"] == [["a", "b"]]


@pytest.mark.parametrize(
    "given",
    [
        rows([[0.90012, 0.09034]] * 2, "ab"),  # the top two of more
        rows([[1.0]], "a"),
        rows([[0.9, 0.1]], "ab") + rows([[0.9, 0.1]], "ac"),
        rows([[0.9, 0.1]], "ab") + rows([[0.9, 0.1, 0]], "abc"),
        [{"label": "a", "score": 0.5}] * 2,  # the top label of two texts
        [{"label": "a", "score": 0.9}, {"label": "b", "score": 0.8}],
    ],
)
def test_rows_that_were_cut_are_refused(api, given):
    assert "top_k=None" in api.score(422, probs=given)["detail"]


def test_a_tensor_is_not_read_in_the_order_that_rows_were_sorted_into(api):
    def calibrate(labels, **options):
        api.calibrate({"probs": rows([[0.9, 0.1]] * 50, labels), **options}, labels=labels[:1] * 50)

    def prediction(**options):
        return api.score(probs=[0.95, 0.05], calibration="gate", **options)["prediction"]

    calibrate(["spam", "ham"])
    assert "in the model's order" in api.score(409, probs=[0.95, 0.05], calibration="gate")["detail"]
    assert prediction(classes=["ham", "spam"]) == ["ham"]
    calibrate(["spam", "ham"], classes=["spam", "ham"])
    assert prediction() == ["spam"]
    given = {"probs": rows([[0.95, 0.05]] * 9, ["spam", "ham"])}
    assert api.score(**given, calibration="gate")["probs"][0] == pytest.approx([0.95, 0.05])
    fed = api.call("/calibrations/gate/feedback", {"id": 1, "inputs": given, "labels": ["spam"] * 9})
    assert (fed["n"], fed["observed_error"]) == (9, 0)
    for numbered in ([0, 1], ["LABEL_0", "LABEL_1"]):
        calibrate(numbered)
        assert prediction() == numbered[:1]


@pytest.mark.parametrize("names", [["zero", "loop"], ["loop", "zero"]])
def test_flags_beside_rows_need_their_order(names):
    engine, flags = Engine(), [[1, 0]] * 50
    given = {"probs": rows([[0.9, 0.2]] * 50, names), "activation": "sigmoid"}

    def calibrate(labels, **options):
        return engine.calibrate({"name": "gate", "inputs": given | options, "labels": labels})

    def feedbacks():
        reply = engine.score(given | {"calibration": "gate"})
        yield {"id": 1, "labels": flags, "inputs": given}
        yield {"id": 2, "labels": flags, "decisions": reply["decisions"], "predictions": reply["prediction"]}

    for form in (list, np.array):
        with pytest.raises(InvalidRequestError, match="send lists of names"):
            calibrate(form(flags))
    calibrate([names[:1]] * 50)
    for body in feedbacks():
        with pytest.raises(InvalidRequestError, match="send lists of names"):
            engine.feedback("gate@1", body)
    calibrate(flags, classes=names)
    assert [engine.feedback("gate@2", body)["observed_error"] for body in feedbacks()] == [0, 0]


def test_a_rows_only_label_must_be_the_positive_class(api):
    inputs = {"probs": [0.9] * 50, "activation": "sigmoid"}
    likeliest, named = rows([[0.99]], ["NEG"]), inputs | {"classes": ["NEG", "POS"]}
    assert "probability of 'POS'" in api.score(422, **named | {"probs": likeliest})["detail"]
    for given, label in ((inputs, 1), (named, "POS")):
        api.calibrate(given, labels=[label] * 50)
        api.score(409, probs=likeliest, calibration="gate")
        assert api.reasons(probs=[0.99]) == [None]
    assert api.score(probs=rows([[0.99]], ["POS"]), calibration="gate")["prediction"] == ["POS"]


def test_rows_are_held_to_the_calibrations_labels(api):
    api.calibrate({"probs": rows([[0.9, 0.1]] * 50, ["POS", "NEG"])}, labels=["POS"] * 50)
    assert api.reasons(probs=rows([[0.95, 0.05], [0.6, 0.4]], ["NEG", "POS"])) == [None, "above_threshold"]
    api.score(409, probs=rows([[0.95, 0.05]], ["ham", "spam"]), calibration="gate")
    api.calibrate({"probs": [[0.9, 0.1]] * 50}, labels=[0] * 50)
    api.score(409, probs=rows([[0.95, 0.05]], ["NEG", "POS"]), calibration="gate")
    api.calibrate({"probs": rows([[0.9]] * 50, ["toxic"]), "activation": "sigmoid"}, labels=[True] * 50)
    assert api.reasons(probs=rows([[0.95]], ["toxic"])) == [None]
    api.score(409, probs=rows([[0.95]], ["kind"]), calibration="gate")
