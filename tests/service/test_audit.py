"""The audit: what it picks and keeps, how it takes labels, and calibrating on them."""

import gc
import gzip
import json
import os
import time
from datetime import UTC, datetime
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from processes import eventually
from scipy import special, stats

from demur import Engine
from demur.deciding.audit import picking
from demur.deciding.audit.records import time_in
from demur.errors import DemurError, StoreUnavailableError
from demur.scoring import copied_rows
from demur.store import audit_buffer, audit_rows
from demur_client import Client

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded_inputs():
    """Give each test the same inputs, whichever tests ran before it."""
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def audited(url=None, **settings):
    engine = Engine(url)
    engine.start_audit("gate", {"share": 1, **settings})
    return engine


def ids_of(engine, **inputs):
    reply = engine.score({"calibration": "gate", **inputs})
    details = reply["details"] or {}
    bundles = details.get("images") or details.get("responses")
    decisions = [each["decision"] for each in bundles] if bundles else reply["decisions"]
    return [each["audit_id"] for each in decisions]


def label(engine, ids, values, field="correct"):
    items = [{"id": each, field: value} for each, value in zip(ids, values, strict=True)]
    return engine.label("gate", {"items": items})


def refusal(call, *arguments):
    with pytest.raises(DemurError) as caught:
        call(*arguments)
    return caught.value.status, str(caught.value)


def counts(engine):
    audit = engine.audit("gate")
    return audit["n_waiting"], audit["n_labelled"]


def from_audit(engine, **options):
    return engine.calibrate({"name": "gate", "from_audit": True, **options})


def test_nothing_is_recorded_or_served_until_the_audit_is_on():
    engine = Engine()
    assert refusal(engine.score, {"values": [1], "calibration": "gate"})[0] == 404
    engine.calibrate({"name": "gate", "inputs": {"values": range(30)}, "correct": [True] * 30})
    assert ids_of(engine, values=[1], notes=["private"]) == [None]
    assert refusal(engine.audit, "gate")[0] == 404
    assert engine.start_audit("gate", {"share": 1})["n_waiting"] == 0


def test_a_name_with_no_active_version_abstains_and_records():
    engine = audited()
    for _ in range(2):
        reply = engine.score({"values": [1], "calibration": "gate"})
        (decision,) = reply["decisions"]
        assert (decision["action"], decision["reason"], decision["calibration"]) == (
            "abstain",
            "uncalibrated",
            None,
        )
        assert label(engine, [decision["audit_id"]], [True])["state"] == "uncalibrated"
        staged = {"inputs": {"values": range(30)}, "correct": [True] * 30, "activate": False}
        engine.calibrate({"name": "gate", **staged})
    assert refusal(engine.score, {"values": [1], "calibration": "gate@7"})[0] == 404


def test_changing_the_share_keeps_the_items_and_how_long_they_stay():
    engine = audited(keep_days=90)
    ids_of(engine, values=[1])
    audit = engine.start_audit("gate", {"share": 0.5})
    assert (audit["share"], audit["keep_days"], audit["n_waiting"]) == (0.5, 90, 1)
    assert engine.start_audit("other", {"share": 0.5})["keep_days"] == 30
    assert "name: must be" in refusal(engine.start_audit, "a b", {"share": 1})[1]


def test_episodes_are_not_audited():
    engine, episodes = audited(), [{"tcp": RNG.random((5, 3))} for _ in range(20)]
    reply = engine.score({"episodes": episodes[:1], "calibration": "gate", "stream": True})
    assert [(each["reason"], each["audit_id"]) for each in reply["decisions"]] == [("uncalibrated", None)]
    engine.calibrate({"name": "arm", "inputs": {"episodes": episodes}})
    assert "not audited" in refusal(engine.start_audit, "arm", {"share": 0.1})[1]
    assert counts(engine) == (0, 0)


@pytest.mark.parametrize("batch", [1, 20, 3000])
def test_the_chance_of_being_picked_is_the_share_whatever_the_score_place_or_batch(batch):
    engine, values = audited(share=0.2), np.linspace(0, 1, 3000)
    engine.calibrate({"name": "gate", "inputs": {"values": values}, "correct": values < 0.5})
    ids = [each for part in values.reshape(-1, batch) for each in ids_of(engine, values=part)]
    is_picked = np.array([each is not None for each in ids])
    for part in (is_picked[:1500], is_picked[1500:], is_picked[::20], is_picked[1:][is_picked[:-1]]):
        assert stats.binomtest(int(part.sum()), len(part), 0.2).pvalue > 1e-6
    assert counts(engine)[0] == len(set(ids) - {None}) == is_picked.sum()


def test_an_empty_frame_is_picked_as_often_as_any_other():
    engine, cat = audited(share=0.5), {"box": [0, 0, 9, 9], "label": "cat", "score": 0.9}
    ids = ids_of(engine, images=[{"passes": [[]]}, {"passes": [[cat]]}] * 300)
    for part in (ids[::2], ids[1::2]):
        assert stats.binomtest(300 - part.count(None), 300, 0.5).pvalue > 1e-6


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_draws_its_own_lots_and_leaves_its_parents_records(database_url):
    engine, (reading, writing) = audited(database_url, share=0.5), os.pipe()
    before = ids_of(engine, values=np.zeros(50))
    if (child := os.fork()) == 0:
        try:
            os.write(writing, json.dumps(ids_of(engine, values=np.zeros(60))).encode())
            engine.close()
        finally:
            os._exit(0)
    own = ids_of(engine, values=np.zeros(60))
    os.waitpid(child, 0)
    theirs = json.loads(os.read(reading, 10_000))
    assert [each is None for each in own] != [each is None for each in theirs]
    assert counts(engine)[0] == len({*before, *own, *theirs} - {None})


def test_the_queue_is_a_random_hundred_of_the_waiting(either_database):
    with audited(either_database) as engine:
        ids = ids_of(engine, values=np.arange(1000), notes=list(map(str, range(1000))))
        label(engine, ids[::2], [True] * 500)
        draws = [[int(item["note"]) for item in engine.audit("gate")["items"]] for _ in range(5)]
    assert all(len(set(draw)) == 100 and all(number % 2 for number in draw) for draw in draws)
    assert stats.kstest(draws[0], stats.uniform(0, 1000).cdf).pvalue > 1e-6
    assert len(set().union(*draws)) > 100


@pytest.mark.parametrize("few_to_sort", [0, 10_000])
def test_a_survey_has_the_newest_labels_and_a_sample_of_the_rest(either_database, monkeypatch, few_to_sort):
    monkeypatch.setattr(audit_rows, "_FEW_TO_SORT", few_to_sort)
    with audited(either_database) as engine:
        too_old, older, newest = (sorted(ids_of(engine, values=np.zeros(n))) for n in (50, 300, 70))
        label(engine, too_old + older + newest, [True] * 420)
        ids_of(engine, values=np.zeros(10))
        audits = engine.resources.audits
        limit = audit_rows.ReadLimit(n_records=100, n_bytes=2**20)
        survey = audits.survey_labelled(audits.read("gate"), time_in(too_old[-1]), limit)
    assert [record.id for record in survey.newest] == older[-30:] + newest
    sample = {record.id for record in survey.older}
    assert len(sample) == 100
    assert sample <= set(older[:-30])
    assert sample & set(older[:90])
    assert sample & set(older[180:])
    assert sum(survey.weights().values()) == pytest.approx(370)


def test_a_call_of_labels_is_stored_whole_or_not_at_all(either_database):
    with audited(either_database) as engine:
        first, second, third = ids_of(engine, probs=[[0.9, 0.1]] * 3, classes=["cat", "dog"])
        assert label(engine, [first, first], ["cat", "cat"], "label")["n_labelled"] == 1
        assert label(engine, [first], ["cat"], "label")["n_labelled"] == 1
        for audit_id, value, status in (
            (first, "dog", 409),
            (second, "dog", 409),
            ("no-such-id", "cat", 422),
            (third, "bird", 422),
        ):
            found, message = refusal(label, engine, [second, audit_id], ["cat", value], "label")
            assert (found, audit_id in message) == (status, True)
        assert refusal(label, engine, [first], [True])[0] == 409
        assert refusal(label, engine, [second], ["yes"])[0] == 422
        assert counts(engine) == (2, 1)


def test_one_flag_serves_a_response_unless_it_hides_which_claim_is_wrong():
    engine = audited()
    responses = [{"claims": claims, "samples": ["It is."]} for claims in (["A b.", "C d."], ["A b."], [])]
    two, one, none = ids_of(engine, responses=responses)
    assert "which of its 2 claims" in refusal(label, engine, [two], [False])[1]
    label(engine, [two, one, none], [True, False, True])
    assert label(engine, [two, one, none], [[1, 1], [False], []])["n_labelled"] == 3


def test_a_label_that_cannot_check_the_promise_is_refused():
    engine, values = audited(), RNG.normal(size=50)
    engine.calibrate({"name": "gate", "inputs": {"predictions": values}, "labels": values + 0.1})
    assert "needs label" in refusal(label, engine, ids_of(engine, predictions=[1]), [True])[1]


@pytest.mark.parametrize("classes", [None, ["stay", "churn"], [1, 0]])
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_with_two_classes_a_verdict_tells_the_true_class(classes, activation):
    chance, names = RNG.random(400), np.array(classes or [0, 1])
    truth = RNG.random(400) < chance
    probs = chance if activation == "sigmoid" else np.column_stack([1 - chance, chance])
    inputs = {"probs": probs, "classes": classes, "activation": activation}
    promise = {"guarantee": "recall", "positive": names[1].item()}
    found = []
    for field, values in (("label", names[truth.astype(int)]), ("correct", truth == (chance > 0.5))):
        engine = audited()
        label(engine, ids_of(engine, **inputs), values.tolist(), field)
        made = from_audit(engine, **promise)
        label(engine, ids_of(engine, **inputs), values.tolist(), field)
        found.append((made["threshold"], made["n"], engine.status("gate")["feedback"] | {"last_at": 0}))
    assert found[0] == found[1]
    assert found[0][1] == found[0][2]["n"] == truth.sum()


def test_labels_on_the_alarms_alone_cannot_refute_a_promise_that_holds():
    engine, values = audited(), RNG.random(400)
    engine.calibrate({"name": "gate", "inputs": {"values": RNG.random(200)}, "guarantee": "false_alarm"})
    ids = np.array(ids_of(engine, values=values))[values > 0.96].tolist()
    assert "abstentions" in refusal(label, engine, ids, [True] * len(ids))[1]
    assert (engine.status("gate")["watched"], counts(engine)[1]) == (False, 0)


def test_labels_count_against_the_version_that_decided_and_a_new_one_starts_after_the_violation():
    engine, values = audited(), np.linspace(0, 1, 200)
    label(engine, ids_of(engine, values=values), [True] * 200)
    assert from_audit(engine)["threshold"] == 1
    ids_of(engine, values=values)  # these stay waiting
    assert label(engine, ids_of(engine, values=values), (values < 0.5).tolist())["state"] == "violated"
    assert "decided after" in refusal(from_audit, engine)[1]

    late = ids_of(engine, values=values)
    assert {item["id"] for item in engine.audit("gate")["items"]} < set(late)
    label(engine, late[::2], (values[::2] < 0.5).tolist())
    made = from_audit(engine)
    assert (made["n"], made["threshold"] < 0.6) == (100, True)
    assert label(engine, late[1::2], (values[1::2] < 0.5).tolist())["state"] == "holding"
    assert not engine.status("gate")["watched"]
    assert from_audit(engine, since="2020-01-01", dry_run=True, alpha=0.3)["threshold"] > made["threshold"]


def test_since_is_read_in_any_usual_form():
    engine = audited()
    label(engine, ids_of(engine, values=RNG.random(40)), [True] * 40)
    moment = datetime.now(UTC)
    label(engine, ids_of(engine, values=RNG.random(30)), [True] * 30)
    for since in (moment.isoformat(), moment.timestamp(), moment.replace(tzinfo=None).isoformat(), moment):
        assert from_audit(engine, since=since)["n"] == 30
    assert Client(engine).calibrate("gate", from_audit=True, since=moment).n == 30
    assert "must be a time" in refusal(lambda: from_audit(engine, since="yesterday"))[1]


def reply_of(model):
    logprobs = {"content": [{"token": "a", "logprob": -RNG.random()}]}
    choice = {"message": {"content": "a"}, "finish_reason": "stop", "logprobs": logprobs}
    return {"answer": {"model": model, "choices": [choice]}}


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ({"logits": RNG.normal(0, 3, (40, 3))}, {"logits": RNG.normal(0, 3, (30, 4))}),
        ({"values": RNG.random(40)}, {"logits": RNG.normal(0, 3, (30, 4))}),
        ({"values": RNG.random(40), "context": "a"}, {"values": RNG.random(30), "context": "b"}),
        ({"prompts": [reply_of("a") for _ in range(40)]}, {"prompts": [reply_of("b") for _ in range(30)]}),
    ],
)
def test_only_items_like_the_newest_are_calibrated_on(older, newer):
    engine = audited()
    label(engine, ids_of(engine, **older) + ids_of(engine, **newer), [True] * 70)
    made = from_audit(engine)
    assert (made["n"], "40 labelled items were left out" in made["warnings"][-1]) == (30, True)
    assert engine.score(newer | {"calibration": "gate"})["decisions"][0]["calibration"] == "gate@1"


def test_items_are_not_left_out_for_what_the_gate_does_not_read():
    engine = audited()
    with_samples = [reply_of("a") | {"samples": ["a"] * (number % 3)} for number in range(60)]
    label(engine, [ids_of(engine, prompts=[each])[0] for each in with_samples], [True] * 60)
    assert from_audit(engine, score="mean_nll", dry_run=True)["n"] == 60
    assert from_audit(engine, score="disagreement", alpha=0.2, dry_run=True)["n"] == 20


@pytest.mark.parametrize("chosen_by", ["score", "class", "chance"])
def test_labelled_items_that_were_chosen_are_refused(chosen_by):
    engine, logits = audited(), np.random.default_rng(1).normal(0, 3, (1000, 3))
    ids = np.array(ids_of(engine, logits=logits))
    chosen = {
        "score": special.softmax(logits, axis=1).max(axis=1) > 0.95,
        "class": logits.argmax(axis=1) == 0,
        "chance": np.arange(1000) < 300,
    }[chosen_by]
    label(engine, ids[chosen].tolist(), [True] * chosen.sum())
    if chosen_by == "chance":
        assert from_audit(engine)["n"] == 300
    else:
        assert "clearly differ" in refusal(from_audit, engine)[1]


def traffic(engine, count, noise, **inputs):
    """Serve a made-up classifier. Give the id of each picked item, and whether it was right."""
    logits = RNG.normal(0, 3, (count, 3))
    correct = (logits + noise * RNG.gumbel(size=logits.shape)).argmax(axis=1) == logits.argmax(axis=1)
    ids = ids_of(engine, logits=logits, **inputs)
    return {each: bool(right) for each, right in zip(ids, correct, strict=True) if each}


@pytest.mark.parametrize("order", ["as served", "as drawn"])
@pytest.mark.parametrize("skips_errors", [True, False])
def test_a_few_skipped_errors_are_noticed_among_many_waiting_items(order, skips_errors, either_database):
    with audited(either_database) as engine:
        verdicts = traffic(engine, 4000, 1)
        ids = list(verdicts)[:340]
        if order == "as drawn":
            engine.audit("gate")
            ids = [record.id for record in engine.resources.audits.draw_waiting("gate", 340)]
        ids = [each for each in ids if (verdicts[each] if skips_errors else RNG.random() < 0.8)]
        label(engine, ids, map(verdicts.get, ids))
        if skips_errors:
            assert "passed over" in refusal(from_audit, engine)[1]
        else:
            assert from_audit(engine)["n"] == len(ids)


@pytest.mark.parametrize("later_noise", [0.3, 2])
def test_old_labels_cannot_hide_that_the_model_has_become_worse(later_noise):
    engine = audited()
    for count, noise in ((2000, 0.3), (300, later_noise)):
        changed_at, verdicts = time.time(), traffic(engine, count, noise)
        label(engine, verdicts, verdicts.values())
    if later_noise == 2:
        assert "have changed" in refusal(lambda: from_audit(engine, alpha=0.05))[1]
        assert from_audit(engine, alpha=0.3, since=changed_at)["n"] == 300
    else:
        assert from_audit(engine, alpha=0.05)["n"] == 2300


def test_a_segments_violation_leaves_the_others_their_labels():
    engine = audited()
    for segment, noise in (("day", 0.3), ("night", 0.3), (None, 0), ("night", 4), ("night", 0.3)):
        if segment is None:
            from_audit(engine)
        else:
            verdicts = traffic(engine, 400, noise, segments=segment)
            label(engine, verdicts, verdicts.values())
    assert engine.status("gate")["violated_segments"] == ["night"]
    assert {name: each["n"] for name, each in from_audit(engine)["segments"].items()} == {
        "day": 400,
        "night": 400,
    }


def test_true_classes_and_verdicts_can_be_mixed():
    engine, logits = audited(), RNG.normal(0, 4, (300, 3))
    truth = (logits + RNG.gumbel(size=logits.shape)).argmax(axis=1)
    correct, ids = truth == logits.argmax(axis=1), ids_of(engine, logits=logits)
    label(engine, ids[:100], truth[:100], "label"), label(engine, ids[100:], correct[100:])
    direct = Engine().calibrate({"name": "gate", "inputs": {"logits": logits}, "correct": correct})
    assert from_audit(engine)["threshold"] == direct["threshold"]
    assert "200 of the 300" in refusal(lambda: from_audit(engine, guarantee="coverage"))[1]


N = 240
LOGITS = RNG.normal(0, 4, (N, 60)).astype(np.float32)
NOISY = LOGITS + RNG.gumbel(size=LOGITS.shape)
CLASSES, FEATURES = NOISY.argmax(axis=1), RNG.normal(size=(N, 4)).astype(np.float16)
TOKENS, MASK = np.stack([LOGITS[:, :5]] * 3, axis=1), np.tile([1, 1, 0], (N, 1))
PETS = special.softmax(LOGITS[:, :2].astype(float), axis=1)


def lettered(row):
    tops = [{"token": letter, "logprob": np.log(p)} for letter, p in zip("AB", row, strict=True)]
    best = tops[row.argmax()]
    logprobs = {"content": [best | {"top_logprobs": tops}]}
    return {
        "answer": {
            "choices": [
                {"message": {"content": best["token"]}, "finish_reason": "stop", "logprobs": logprobs}
            ]
        }
    }


FORMS_OF_INPUT = {
    "wide float32": ({"logits": LOGITS}, CLASSES, {"guarantee": "coverage", "method": "aps"}),
    "passes": ({"logits": np.stack([LOGITS, LOGITS * 1.1])}, CLASSES, {"score": "auto", "alpha": 0.3}),
    "one sigmoid": ({"logits": LOGITS[:, 0], "activation": "sigmoid"}, NOISY[:, 0] > 0, {"alpha": 0.2}),
    "labels": ({"logits": LOGITS[:, :3], "activation": "sigmoid"}, NOISY[:, :3] > 0, {"guarantee": "recall"}),
    "learned": ({"logits": LOGITS, "features": FEATURES}, CLASSES, {"score": "learned", "alpha": 0.35}),
    "novelty": ({"logits": LOGITS, "features": FEATURES}, CLASSES, {"novelty": 0.05, "alpha": 0.35}),
    "copies": ({"logits": np.tile(LOGITS[:120], (2, 1))}, np.tile(CLASSES[:120], 2), {"alpha": 0.35}),
    "table": ({"probs": pd.DataFrame(PETS, columns=["b", "a"])}, NOISY[:, :2].argmax(axis=1), {"alpha": 0.2}),
    "pipeline": (
        {"probs": [[{"label": "dog", "score": dog}, {"label": "cat", "score": cat}] for cat, dog in PETS]},
        np.array(["cat", "dog"])[NOISY[:, :2].argmax(axis=1)],
        {"alpha": 0.2},
    ),
    "masked tokens": (
        {"token_logits": TOKENS, "mask": MASK},
        np.tile(NOISY[:, :5].argmax(1)[:, None], 3),
        {"alpha": 0.3},
    ),
    "members": ({"members": np.stack([LOGITS[:, :2], NOISY[:, :2]])}, NOISY[:, 2:4], {}),
    "quantiles": ({"lower": LOGITS[:, 0] - 1, "upper": NOISY[:, 0]}, NOISY[:, 1], {}),
    "embeddings": (
        {"embeddings": LOGITS[:, :2], "centroids": [[4, 0], [0, 4]], "sigma": 3},
        NOISY[:, :2].argmax(axis=1),
        {"alpha": 0.3},
    ),
    "choices": (
        {"prompts": list(map(lettered, PETS)), "choices": ["A", "B"]},
        np.array(["a", "B."])[NOISY[:, :2].argmax(axis=1)],
        {"guarantee": "coverage"},
    ),
}


def part_of(inputs, rows):
    def of(field, values):
        if field in ("activation", "centroids", "sigma", "choices"):
            return values
        if isinstance(values, list):
            return [values[row] for row in rows]
        has_passes = field in ("logits", "members") and values.ndim == 3
        return values.take(rows, axis=int(has_passes))

    return {field: of(field, values) for field, values in inputs.items()}


def assert_calibrates_as_directly(inputs, labels, options, share):
    engine, direct = audited(share=share), Engine()
    ids = ids_of(engine, **inputs, fields=["decisions", "details"])
    rows = [row for row, audit_id in enumerate(ids) if audit_id]
    picked_labels = [labels[row] for row in rows]
    label(engine, list(filter(None, ids)), picked_labels, "label")
    picked_labels = labels[rows] if isinstance(labels, np.ndarray) else picked_labels
    direct.calibrate({"name": "gate", "inputs": part_of(inputs, rows), "labels": picked_labels, **options})
    from_audit(engine, **options)
    made, expected = (each.resources.calibrations.serving("gate")[0].definition for each in (engine, direct))
    assert made == expected


@pytest.mark.parametrize("share", [0.97, 1])
@pytest.mark.parametrize("form", FORMS_OF_INPUT)
def test_every_form_of_input_calibrates_as_it_would_directly(form, share):
    assert_calibrates_as_directly(*FORMS_OF_INPUT[form], share)


def test_real_answers_and_detections_calibrate_as_they_would_directly(real_data):
    with gzip.open(real_data("qa_samples.jsonl.gz"), "rt") as lines:
        questions = list(map(json.loads, lines))[::3]
    prompts = [
        {
            "samples": [
                {"text": text, "logprob": p}
                for text, p in zip(each["samples"], each["logprobs"], strict=True)
            ]
        }
        for each in questions
    ]
    references = [each["references"] for each in questions]
    assert_calibrates_as_directly({"prompts": prompts}, references, {"score": "auto", "alpha": 0.4}, 0.9)

    images = json.loads(gzip.decompress(real_data("mc_detections.json.gz").read_bytes()))
    inputs, truth = (
        {"images": [{"passes": each["passes"]} for each in images]},
        [each["truth"] for each in images],
    )
    assert_calibrates_as_directly(inputs, truth, {"guarantee": "recall", "alpha": 0.5}, 0.95)


@pytest.mark.parametrize(
    "inputs", [{"logits": PETS.round(2)}, {"logits": PETS[:, 0], "activation": "sigmoid"}]
)
def test_probabilities_that_were_served_one_at_a_time_as_logits_are_refused(inputs):
    engine = audited()
    label(engine, [ids_of(engine, **part_of(inputs, [row]))[0] for row in range(40)], [True] * 40)
    assert "probabilities in place of logits" in refusal(from_audit, engine)[1]


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_a_record_keeps_no_input_that_calibrating_does_not_need(database_url, tmp_path):
    with audited(database_url) as engine:
        ids_of(engine, prompts=[{"question": "hidden-1", "answer": "shown-1", "samples": ["hidden-2"]}])
        ids_of(engine, responses=[{"claims": ["shown-2"], "passages": ["hidden-3"]}], notes="shown-3")
        ids_of(engine, token_logits=RNG.normal(size=(7, 32_000)))
        ids_of(engine, logits=RNG.normal(size=(300, 1, 100)))
        engine.audit("gate")
        assert engine.resources.audits.read("gate").waiting_bytes < 3000
    stored = stored_bytes(tmp_path)
    assert (b"hidden-" in stored, all(b"shown-%d" % number in stored for number in (1, 2, 3))) == (
        False,
        True,
    )


@pytest.mark.parametrize("ending", ["expiry", "stop", "delete"])
def test_what_is_erased_is_gone_from_the_stores_files(ending, database_url, tmp_path):
    with audited(database_url) as engine:
        ids = ids_of(engine, probs=[[0.9, 0.1]] * 50, classes=["private", "b"], notes="private")
        label(engine, ids[:10], [True] * 10)
        assert b"private" in stored_bytes(tmp_path)
        if ending == "expiry":
            assert engine.start_audit("gate", {"share": 1, "keep_days": 1e-9})["n_labelled"] == 0
        else:
            ids_of(engine, values=[1], notes="private")  # still on its way
            (engine.stop_audit if ending == "stop" else engine.delete_calibration)("gate")
            assert refusal(engine.score, {"values": [1], "calibration": "gate"})[0] == 404
            engine.start_audit("gate", {"share": 1})
        assert counts(engine) == (0, 0)
        assert b"private" not in stored_bytes(tmp_path)


def test_a_server_erases_what_expires_with_no_call(api):
    api.put("/calibrations/gate/audit", json={"share": 1, "keep_days": 0.7 / 86_400})
    api.score(values=[1], calibration="gate")
    eventually(lambda: api.app.state.audits.find("gate").n_waiting == 1, 5)
    eventually(lambda: api.app.state.audits.find("gate").n_waiting == 0, 5)


@pytest.mark.parametrize("limit", ["MAX_RECORDS", "MAX_BYTES"])
def test_past_the_limit_what_waits_is_still_a_random_sample(limit, monkeypatch):
    monkeypatch.setattr(audit_rows, limit, {"MAX_RECORDS": 100, "MAX_BYTES": 4000}[limit])
    engine = audited()
    label(engine, ids_of(engine, values=np.zeros(20)), [True] * 20)
    for start in range(0, 1000, 100):
        ids_of(engine, values=np.zeros(100), notes=[f"{number:03}" for number in range(start, start + 100)])
        audit = engine.audit("gate")
    assert (40 < audit["n_waiting"] <= 100, audit["n_labelled"]) == (True, 20)
    kept = [int(item["note"]) for item in audit["items"]]
    assert stats.kstest(kept, stats.uniform(0, 1000).cdf).pvalue > 1e-6


def test_notes_are_checked_whether_or_not_they_are_kept():
    score = Engine().score
    assert refusal(score, {"values": [1, 2], "notes": ["a"]})[0] == 422
    assert refusal(score, {"values": [1], "notes": [7]})[0] == 422
    assert refusal(score, {"values": [1], "notes": "a" * 20_001})[0] == 413


def test_any_text_can_be_a_note(either_database):
    notes = ["a\0b", "'); DROP TABLE audits; -- %s ?", "\U0001f600\ud83d", None]
    with audited(either_database) as engine:
        ids_of(engine, values=np.zeros(4), notes=notes)
        assert {item["note"] for item in engine.audit("gate")["items"]} == {*notes[:2], "\U0001f600?", None}


def test_scoring_goes_on_when_records_are_lost_and_the_loss_is_counted(api, monkeypatch):
    def lost(cause):
        line = f'demur_audit_lost_total{{calibration="gate",cause="{cause}"}} '
        return api.get("/metrics").text.partition(line)[2].partition("\n")[0]

    def down(*_):
        raise StoreUnavailableError

    api.put("/calibrations/gate/audit", json={"share": 1})
    reply = api.score(logits=[0] * 140_000, calibration="gate", fields=["decisions"])
    assert (reply["decisions"][0]["audit_id"], lost("too_large")) == (None, "1.0")
    with monkeypatch.context() as patch:
        patch.setattr(audit_buffer, "MAX_BUFFERED_BYTES", 1000)
        assert "no room" in api.score(values=[1] * 5, calibration="gate")["metadata"]["warnings"][0]
    with monkeypatch.context() as patch:
        patch.setattr(audit_buffer, "_PATIENCE_SECONDS", 0.1)
        patch.setattr(audit_rows, "add_records", down)
        api.score(values=[1] * 3, calibration="gate")
        eventually(lambda: lost("store_down") == "3.0", 10)
    api.score(values=[1] * 2, calibration="gate")
    assert (lost("buffer_full"), api.get("/calibrations/gate/audit").json()["n_waiting"]) == ("5.0", 2)


def few_rows_of_every_form():
    """Give requests of the kinds whose rows are copied, to be measured later with those of like requests."""

    def numbers(*shape, dtype=np.float64):
        return RNG.uniform(0.05, 0.95, shape).astype(dtype)

    for _ in range(3):
        yield {"logits": numbers(3)}
        yield {"logits": numbers(2, 3, dtype=np.float16), "segments": ["a", "b"], "subjects": 7}
        yield {"logits": numbers(2, 3), "classes": ["cat", "dog", "fox"], "notes": ["one", "two"]}
        yield {"logits": numbers(2, 3), "classes": ["fox", "dog", "cat"], "unit": "nats", "context": "b"}
        yield {"logits": numbers(4, 2, 60, dtype=np.float32), "fields": ["decisions"]}
        yield {"logits": numbers(1, 2, 3).repeat(4, axis=0)}
        yield {"logits": pd.DataFrame(numbers(2, 3), columns=["x", "y", "z"])}
        yield {"probs": special.softmax(numbers(1, 3), axis=1)}
        yield {"probs": numbers(3), "activation": "sigmoid"}
        yield {"logits": numbers(2, 3), "activation": "sigmoid"}
        yield {"values": numbers(2)}
        yield {"kernels": numbers(2, 3)}
        yield {"predictions": numbers(2), "variances": numbers(2)}
        yield {"members": numbers(4, 2, 3), "variances": numbers(4, 2, 3), "level": 0.9}
        yield {"members": numbers(4, 1)}
        yield {"lower": numbers(2, 2), "upper": numbers(2, 2)}


def test_a_record_made_behind_its_request_is_the_one_made_at_once_though_the_buffers_are_reused(monkeypatch):
    def records():
        RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state
        engine, ids = audited(), []
        for inputs in few_rows_of_every_form():
            reply = engine.score_arrays(inputs | {"calibration": "gate"})
            ids += [decision["audit_id"] for decision in reply.decisions]
            for each in (*inputs.values(), reply.uncertainty):
                if isinstance(each, np.ndarray):
                    each[...] = 0
        engine.audit("gate")
        stored = engine.resources.audits.records("gate", ids)
        return [stored[each].content() for each in ids]

    monkeypatch.setattr(picking, "keep_copies", Mock(wraps=copied_rows.keep_copies))
    later = records()
    batches = [call.args[0] for call in picking.keep_copies.call_args_list]
    n_requests = sum(max(map(len, batch.arrays.values())) for batch in batches)
    assert n_requests == 48
    assert sum(len(batch.segments) for batch in batches) == len(later)
    monkeypatch.setattr(copied_rows, "_MOST_ROWS", 0)
    assert later == records()


@pytest.mark.parametrize("width", [3, 5000], ids=["made later", "made at once"])
def test_waiting_records_give_the_garbage_collector_nothing_to_walk(width):
    def n_tracked():
        gc.collect()
        return len(gc.get_objects())

    engine, row = audited(), RNG.normal(size=width)
    ids_of(engine, logits=row)
    with engine.resources.audits.buffer._writing:  # so that they all wait
        before = n_tracked()
        for _ in range(150):
            ids_of(engine, logits=row, segments="a", notes="A note.")
        assert n_tracked() - before < 100
    assert counts(engine) == (151, 0)


def test_a_record_that_comes_during_a_write_is_kept_for_the_next(monkeypatch):
    engine = audited()
    buffer, write = engine.resources.audits.buffer, engine.resources.audits.buffer._write

    def interrupted(*arguments):
        monkeypatch.undo()
        ids_of(engine, values=[3])
        write(*arguments)

    monkeypatch.setattr(buffer, "_write", interrupted)
    ids_of(engine, values=[1, 2])
    buffer.flush()
    assert (counts(engine), buffer.lost) == ((3, 0), {})


def test_a_write_that_only_seemed_to_fail_is_not_doubled(monkeypatch):
    engine = audited()
    buffer, write = engine.resources.audits.buffer, engine.resources.audits.buffer._write

    def unacknowledged(*arguments):
        monkeypatch.undo()
        write(*arguments)
        raise StoreUnavailableError

    monkeypatch.setattr(buffer, "_write", unacknowledged)
    ids_of(engine, values=[1, 2])
    buffer.flush()
    assert (counts(engine), buffer.lost) == ((2, 0), {})


def test_a_label_waits_for_a_record_that_another_replica_has_yet_to_write(either_database):
    with audited(either_database) as one, Engine(either_database) as other:
        assert label(other, ids_of(one, values=[1]), [True])["n_labelled"] == 1


def test_an_old_unknown_id_is_refused_without_waiting(monkeypatch):
    monkeypatch.setattr(time, "sleep", None)
    engine = Engine()
    engine.resources.audits._erase = lambda *_, **__: None
    engine.start_audit("gate", {"share": 1})
    assert refusal(label, engine, ["a" + "1" * 29], [True])[0] == 422


def test_an_export_has_the_audits_items_only_if_asked(tmp_path, either_database):
    engine, path = audited(), tmp_path / "export.json"
    ids = ids_of(engine, values=RNG.random(250), notes="private")
    label(engine, ids[:120], [True] * 120)
    made = from_audit(engine)

    engine.save(path)
    plain = Engine()
    plain.load(path)
    assert (counts(plain), "audit_of" in path.read_text()) == ((0, 0), False)
    plain.stop_audit("gate")
    plain.load(path)
    assert refusal(plain.audit, "gate")[0] == 404

    engine.save(path, audit=True)
    with Engine(either_database) as whole:
        assert [whole.load(path), whole.load(path)] == [1, 0]
        assert counts(whole) == (130, 120)
        assert from_audit(whole)["threshold"] == made["threshold"]
        assert label(whole, ids[110:130], [True] * 20)["n_labelled"] == 130


def test_each_key_may_do_only_its_own_work(start_api):
    with start_api(api_key="all", score_key="score", label_key="label") as api:

        def allowed(method, path, body=None):
            replies = {
                key: api.request(method, path, json=body, headers={"authorization": f"Bearer {key}"})
                for key in ("score", "label", "all")
            }
            return [key for key, reply in replies.items() if reply.status_code not in (401, 403)]

        audit = "/calibrations/gate/audit"
        assert allowed("PUT", audit, {"share": 1}) == ["all"]
        assert allowed("GET", audit) == allowed("POST", "/calibrations/gate/labels", {}) == ["label", "all"]
        assert allowed("POST", "/score", {"values": [1]}) == ["score", "all"]
        for path in (
            "/calibrations",
            "/calibrations/gate/status",
            "/calibrations/audit",
            "/metrics",
            "/info",
        ):
            assert allowed("GET", path) == ["score", "all"]
        assert allowed("POST", "/calibrate", {}) == allowed("DELETE", audit) == ["all"]
