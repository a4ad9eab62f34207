"""Segmentation: its scores, and the checks that other gates share, for the two gates on pixels."""

import tracemalloc
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import torch
from oracle import dice
from scipy import special, stats

from demur import Engine
from demur.errors import DemurError

ALPHA, N, CLASSES = 0.2, 100, ["road", "car", "person"]
GATES = {"error": {}, "recall": {"guarantee": "recall", "positive": "person"}}
each_gate = pytest.mark.parametrize("guarantee", GATES)


def images(count, seed=0, size=(12, 12)):
    """Some are far harder than their logits say, some hold no person, and each has unlabelled pixels."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (count, 3, *size))
    noise = rng.gumbel(size=logits.shape) * rng.uniform(0.5, 1.5, (count, 1, 1, 1)) ** 2
    noise[rng.random(count) < 0.2, 2] = -np.inf
    labels = (logits + noise).argmax(1)
    labels[rng.random(labels.shape) < 0.1] = 255
    return logits.astype(np.float32), labels.astype(np.uint8)


def body_for(guarantee, logits, labels, **more_inputs):
    inputs = {"pixel_logits": logits, "classes": CLASSES, **more_inputs}
    return {"name": "gate", "inputs": inputs, "labels": labels, "alpha": ALPHA, **GATES[guarantee]}


@cache
def calibrated(guarantee):
    engine = Engine()
    return engine, engine.calibrate(body_for(guarantee, *images(N)))


def masks(engine, logits, **more):
    return engine.score_arrays({"pixel_logits": logits, "calibration": "gate", **more}).mask


def rate(guarantee, mask, logits, labels, subject_of=None):
    """The mean, over the images or subjects that bear on the promise, of each one's share of losses."""
    if guarantee == "error":
        at_stake = mask & (labels != 255)
        lost = at_stake & (logits.argmax(1) != labels)
    else:
        at_stake = labels == 2
        lost = at_stake & ~mask
    subject_of = np.arange(len(mask)) if subject_of is None else subject_of
    lost, at_stake = (np.bincount(subject_of, each.sum((1, 2))) for each in (lost, at_stake))
    return np.mean(lost[at_stake > 0] / at_stake[at_stake > 0])


def refusal(call, *arguments):
    with pytest.raises(DemurError) as raised:
        call(*arguments)
    return str(raised.value)


def test_scores_are_those_of_scipy():
    logits = np.random.default_rng(0).normal(0, 2, (4, 2, 3, 5, 6))
    reply = Engine().score({"pixel_logits": logits, "fields": ["scores", "probs", "pixel_uncertainty"]})
    passes = special.softmax(logits, axis=2)
    probs = passes.mean(0)
    entropy = stats.entropy(probs, base=2, axis=1).mean((1, 2))
    expected = {
        "dice_doubt": [
            1 - np.mean([2 * p[c][m == c].sum() / ((m == c).sum() + p[c].sum()) for c in np.unique(m)])
            for p, m in zip(probs, probs.argmax(1), strict=True)
        ],
        "mean_entropy": entropy,
        "mean_max_prob_inv": 1 - probs.max(1).mean((1, 2)),
        "mean_mutual_information": entropy - stats.entropy(passes, base=2, axis=2).mean((0, 2, 3)),
    }
    assert reply["scores"] == {name: pytest.approx(values) for name, values in expected.items()}
    np.testing.assert_allclose(reply["probs"], probs)
    np.testing.assert_allclose(reply["pixel_uncertainty"], 1 - probs.max(1), atol=1e-6)


def test_what_is_as_large_as_the_input_comes_only_where_it_is_named():
    reply = Engine().score({"pixel_logits": images(1)[0]})
    assert [reply[key] for key in ("probs", "mean", "pixel_uncertainty", "mask")] == [None] * 4


def test_one_sigmoid_channel_is_two_classes():
    second = images(2)[0][:, :1]
    both = Engine().score({"pixel_logits": np.concatenate([0 * second, second], axis=1)})
    one = Engine().score({"pixel_logits": second, "activation": "sigmoid"})
    assert one["prediction"] == both["prediction"]
    assert one["uncertainty"] == pytest.approx(both["uncertainty"])


@each_gate
@pytest.mark.parametrize("by_subject", [False, True])
def test_the_promise_holds_in_simulation(guarantee, by_subject):
    """Each calibration is drawn from one large sample, on which its true rate of loss is then known."""
    (logits, labels), engine, rng = images(600, seed=1), Engine(), np.random.default_rng(0)
    probs, rates = special.softmax(logits, axis=1), []
    doubt = 1 - probs.max(1)
    for drawn in rng.integers(600, size=(60, 80)):
        subjects = np.repeat(np.arange(80), rng.integers(1, 4, 80) if by_subject else 1)
        rows, groups = drawn[subjects], {"subjects": subjects} if by_subject else {}
        body = body_for(guarantee, logits[rows], labels[rows], **groups)
        with suppress(DemurError):  # too little evidence
            threshold = engine.calibrate(body | {"dry_run": True})["threshold"]
            mask = probs[:, 2] >= threshold if guarantee == "recall" else doubt <= threshold
            rates.append(rate(guarantee, mask, logits, labels))
    assert len(rates) > 45
    assert np.mean(rates) > ALPHA / 2
    if guarantee == "error":
        assert np.mean(np.array(rates) > ALPHA) <= 0.1
    else:
        assert np.mean(rates) <= ALPHA + 3 * stats.sem(rates)


@each_gate
@pytest.mark.parametrize("subject_of", [None, np.arange(N) % 70])
def test_its_figures_are_those_of_the_masks_that_it_serves(guarantee, subject_of):
    engine, (logits, labels) = Engine(), images(N)
    body = body_for(guarantee, logits, labels, subjects=subject_of)
    made, mask = engine.calibrate(body), masks(engine, logits)
    assert made["observed_error"] == pytest.approx(rate(guarantee, mask, logits, labels, subject_of))
    assert made["pooled_error"] == pytest.approx(rate(guarantee, mask, logits, labels, np.zeros(N, int)))
    assert made["pixel_share"] == pytest.approx(mask[labels != 255].mean())
    assert ("subject" in made["statement"]) == (subject_of is not None)

    gate = engine.evaluate({"inputs": body["inputs"] | {"calibration": "gate"}, "labels": labels})["gate"]
    assert (gate["observed_error"], gate["pixel_share"]) == (made["observed_error"], made["pixel_share"])


@each_gate
def test_a_mask_is_the_same_in_any_batch_layout_or_interface(guarantee, api, tmp_path):
    (engine, made), logits = calibrated(guarantee), images(6, seed=2, size=(7, 9))[0]
    mask = masks(engine, logits)
    assert 0 < mask.mean() < 1
    np.testing.assert_array_equal(np.concatenate([masks(engine, each[None]) for each in logits]), mask)
    channels_last = torch.from_numpy(logits).contiguous(memory_format=torch.channels_last)
    assert torch.equal(masks(engine, channels_last), torch.from_numpy(mask))

    api.call("/calibrate", body_for(guarantee, *(each.tolist() for each in images(N))), 201)
    assert api.score(pixel_logits=logits.tolist(), calibration="gate")["mask"] == mask.tolist()
    assert "labelled calibration pixels" in api.get("/ui/gate").text

    engine.save(tmp_path / "gate.json")
    (other := Engine()).load(tmp_path / "gate.json")
    assert other.calibration("gate") == made
    np.testing.assert_array_equal(masks(other, logits), mask)


@each_gate
def test_a_segment_has_the_mask_of_its_own_calibration_and_an_unknown_one_the_safe_one(guarantee):
    (own, own_labels), (other, other_labels), engine = images(N), images(N, seed=5), Engine()
    logits, labels = np.concatenate([other * 3, own]), np.concatenate([other_labels, own_labels])
    engine.calibrate(body_for(guarantee, logits, labels, segments=["other"] * N + ["own"] * N))
    mask = masks(engine, own[[0, 0, 0]], segments=["other", "own", "unknown"])
    np.testing.assert_array_equal(mask[1], masks(calibrated(guarantee)[0], own[:1])[0])
    assert (mask[0] != mask[1]).any()
    assert (mask[2] == (guarantee == "recall")).all()


@each_gate
def test_feedback_suspends_a_gate_that_fails_and_its_mask_is_then_the_safe_one(guarantee):
    engine, (logits, labels) = Engine(), images(N, seed=3)
    engine.calibrate(body_for(guarantee, *images(N)))
    fair = engine.feedback("gate", {"id": 1, "inputs": {"pixel_logits": logits}, "labels": labels})
    assert (fair["state"], fair["n"] > N / 2) == ("holding", True)
    broken = {"id": 2, "inputs": {"pixel_logits": -logits}, "labels": labels}
    assert engine.feedback("gate", broken)["state"] == "violated"
    result = engine.score_arrays({"pixel_logits": logits[:1], "calibration": "gate"})
    assert result.decisions[0]["reason"] == "suspended"
    assert (result.mask == (guarantee == "recall")).all()


@each_gate
def test_probabilities_sent_as_logits_get_the_safe_mask(guarantee):
    logits = images(2)[0]
    logits[1] = special.softmax(logits[1], axis=0)
    result = calibrated(guarantee)[0].score_arrays({"pixel_logits": logits, "calibration": "gate"})
    assert [each["reason"] for each in result.decisions] == [None, "unscorable"]
    assert (result.mask[1] == (guarantee == "recall")).all()


@each_gate
@pytest.mark.parametrize(
    "spoil", [lambda probs: probs.round(1), lambda probs: probs * 1.0005], ids=["rounded", "just over 1"]
)
def test_inexact_probabilities_sent_as_logits_are_noticed_as_a_classifiers_are(guarantee, spoil):
    logits = images(2)[0]
    logits[1, 0, 0, 0] = 30
    logits[1] = spoil(special.softmax(logits[1], axis=0))
    engine = calibrated(guarantee)[0]
    as_rows = engine.score({"logits": logits[1].reshape(3, -1).T})
    assert "look like probabilities" in as_rows["metadata"]["warnings"][0]
    result = engine.score_arrays({"pixel_logits": logits, "calibration": "gate"})
    assert [each["reason"] for each in result.decisions] == [None, "unscorable"]


@pytest.mark.parametrize(
    ("logits", "activation", "warns"),
    [
        (np.linspace(0, 1, 25).reshape(1, 1, 5, 5), "sigmoid", True),
        (np.linspace(0, 1, 4).reshape(1, 1, 2, 2), "sigmoid", False),  # so few may be chance
        (np.linspace(-1, 1, 25).reshape(1, 1, 5, 5), "sigmoid", False),
        (np.linspace(0, 1, 100).reshape(1, 4, 5, 5), "softmax", False),  # no pixel's sum is near 1
        (np.full((1, 2, 1, 1), 0.5), "softmax", True),
        (np.eye(2).reshape(1, 2, 1, 2), "softmax", False),
    ],
)
def test_only_logits_that_could_be_probabilities_get_the_warning(logits, activation, warns):
    warnings = Engine().score({"pixel_logits": logits, "activation": activation})["metadata"]["warnings"]
    assert any("send them as pixel_probs" in warning for warning in warnings) == warns


@each_gate
def test_batches_give_the_same_gate_in_the_memory_of_one(guarantee):
    def batches(count, size):
        for seed in range(count):
            logits, labels = images(2, seed, size)
            yield {"inputs": {"pixel_logits": logits, "classes": CLASSES}, "labels": labels}

    def peak(count):
        tracemalloc.start()
        Engine().calibrate(bare | {"batches": batches(count, (128, 128))})
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    bare = body_for(guarantee, None, None) | {"inputs": None}
    together = map(np.concatenate, zip(*(images(2, seed) for seed in range(30)), strict=True))
    expected = Engine().calibrate(body_for(guarantee, *together)) | {"created_at": 0}
    assert Engine().calibrate(bare | {"batches": batches(30, (12, 12))}) | {"created_at": 0} == expected
    frame_bytes = 3 * 128 * 128 * 4
    assert peak(40) - peak(20) < 40 * frame_bytes / 2


def test_with_a_tolerance_whole_images_are_judged_by_their_dice():
    logits = images(N)[0]
    labels = np.where(
        np.arange(N)[:, None, None] % 10, logits.argmax(1), (logits + images(N, 1)[0]).argmax(1)
    )
    right = [1 - dice(*pair) <= 0.3 for pair in zip(logits.argmax(1), labels, strict=True)]
    body, engine = {"name": "gate", "inputs": {"pixel_logits": logits}, "alpha": ALPHA}, Engine()
    by_flags = engine.calibrate(body | {"correct": right})
    by_labels = engine.calibrate(body | {"labels": labels, "tolerance": 0.3})
    assert 0 < by_labels["observed_error"] == by_flags["observed_error"]
    assert "Dice" in by_labels["statement"]
    assert masks(engine, logits) is None


def test_the_audit_keeps_no_pixels_and_its_labels_are_no_evidence_on_them():
    engine, (logits, labels) = Engine(), images(1, size=(64, 64))
    engine.calibrate(body_for("recall", *images(N)))
    engine.start_audit("gate", {"share": 1})
    audit_id = engine.score({"pixel_logits": logits, "calibration": "gate"})["decisions"][0]["audit_id"]
    assert engine.audit("gate")["items"][0]["prediction"] is None
    assert "keeps no pixels" in refusal(
        engine.label, "gate", {"items": [{"id": audit_id, "label": labels[0]}]}
    )
    assert engine.label("gate", {"items": [{"id": audit_id, "correct": False}]})["n_labelled"] == 1
    assert not engine.status("gate")["watched"]


LOGITS, LABELS = images(30)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": {"pixel_logits": LOGITS[0]}}, "[1,C,H,W]"),
        ({"inputs": {"pixel_logits": LOGITS[:, :1]}}, "sigmoid"),
        ({"inputs": {"pixel_logits": LOGITS, "activation": "sigmoid"}}, "each by itself"),
        ({"inputs": {"pixel_logits": np.moveaxis(LOGITS, 1, -1)}}, "classes first"),
        ({"inputs": {"pixel_logits": LOGITS * np.nan}}, "NaN"),
        ({"inputs": {"pixel_probs": LOGITS}}, "sum to 1"),
        ({"inputs": {"logits": LOGITS}}, "as pixel_logits"),
        ({"labels": LABELS.clip(max=3)}, "has 3, which is no class"),
        ({"ignore_label": -100}, "has 255, which is no class"),
        ({"labels": LABELS / 2}, "which is no class"),
        ({"guarantee": "recall"}, "positive"),
        ({"guarantee": "recall", "positive": "dog"}, "none of the classes"),
        ({"guarantee": "recall", "positive": 1, "labels": 0 * LABELS}, "that hold a positive"),
        ({"guarantee": "coverage"}, "coverage"),
        ({"positive": 1}, "only to guarantee recall"),
        ({"per_class": True}, "use recall"),
        ({"adaptive": True}, "whole images"),
        ({"tolerance": 5}, "under 1"),
        ({"batches": []}, "does not go with batches"),
    ],
)
def test_a_faulty_calibration_is_refused_by_its_cause(changes, words):
    body = {"name": "gate", "inputs": {"pixel_logits": LOGITS}, "labels": LABELS}
    assert words in refusal(Engine().calibrate, body | changes)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"inputs": {"pixel_logits": LOGITS[:, :2]}, "labels": LABELS}, "n_classes"),
        ({"inputs": {"pixel_logits": LOGITS, "ignore_label": 0}, "labels": LABELS}, "ignore_label"),
        ({"inputs": {"pixel_logits": LOGITS, "subjects": range(30)}, "labels": LABELS}, "subjects"),
        ({"inputs": {"pixel_logits": LOGITS}, "correct": [True] * 30}, "labels"),
        ((LOGITS, LABELS), "must be a dict"),
    ],
)
def test_a_batch_that_is_unlike_the_first_is_named(second, words):
    batches = [{"inputs": {"pixel_logits": LOGITS}, "labels": LABELS}, second]
    message = refusal(Engine().calibrate, {"name": "gate", "batches": batches})
    assert words in message
    assert message.startswith("batches/1")


def test_a_binary_mask_of_0_and_255_is_refused_unless_255_is_said_to_be_ignored():
    engine, inputs, white = Engine(), {"pixel_logits": LOGITS[:, :2]}, 255 * (LABELS == 1)
    body, batch = {"name": "gate", "alpha": 0.5}, {"inputs": inputs, "labels": white}
    assert "labels == 255" in refusal(engine.calibrate, body | batch)
    assert "labels == 255" in refusal(engine.calibrate, body | {"batches": [batch]})

    engine.calibrate(body | batch | {"labels": white == 255})
    assert "labels == 255" in refusal(engine.feedback, "gate", {"id": 1, **batch})
    said = batch | {"inputs": inputs | {"ignore_label": 255}}
    assert engine.feedback("gate", {"id": 1, **said})["n"] == len(white)
    assert engine.calibrate(body | {"batches": [said]})["n"] == len(white)


def test_it_keeps_its_promises_on_real_street_scenes(real_data):
    scenes, engine = np.load(real_data("masks_camvid.npz")), Engine()
    logits, labels, is_person = scenes["logits"], scenes["labels"], scenes["labels"] == 9
    missed, flagged, answered = [], [], []
    for rows in np.random.default_rng(0).integers(len(logits), size=(10, 100)):
        body = {"name": "gate", "inputs": {"pixel_logits": logits[rows]}, "labels": labels[rows]}
        engine.calibrate(body | {"guarantee": "recall", "positive": 9})
        mask = masks(engine, logits)
        missed.append(rate("recall", mask, logits, 2 * is_person))
        flagged.append(mask[labels != 255].mean())
        engine.calibrate(body)
        mask = masks(engine, logits)
        answered.append(mask[labels != 255].mean())
        assert rate("error", mask, logits, labels) <= 0.1
    assert (np.mean(missed) <= 0.1, np.mean(flagged) <= 0.105, np.mean(answered) >= 0.74) == (True,) * 3


def test_the_audit_of_a_recall_gate_calibrates_one_on_whole_images():
    engine = Engine()
    engine.calibrate(body_for("recall", *images(N)))
    engine.start_audit("gate", {"share": 1})
    decisions = engine.score({"pixel_logits": LOGITS, "calibration": "gate"})["decisions"]
    engine.label("gate", {"items": [{"id": each["audit_id"], "correct": True} for each in decisions]})
    body = {"name": "gate", "from_audit": True}
    assert "whole images" in refusal(engine.calibrate, body | GATES["recall"])
    assert engine.calibrate(body)["options"]["positive"] is None
    assert masks(engine, LOGITS) is None
