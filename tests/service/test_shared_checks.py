"""What must hold for every kind under every guarantee that applies to it.

Both lists come from Demur's tables.
"""

import pickle
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise

import msgpack
import numpy as np
import pytest
from oracle import Oracle
from populations import POPULATIONS
from scipy import sparse, stats

from demur import Engine
from demur.deciding.calibration.pipeline import score_for_gate, with_truth
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.table import GUARANTEES
from demur.errors import DemurError
from demur.reading.wire.objects import as_document
from demur.scoring.items.views import Groups
from demur.scoring.kinds.table import KINDS, parse_request
from demur.scoring.runtime import Runtime
from demur_core.errors import InputError, NotEnoughEvidenceError

ALPHA, N = 0.2, 100


def body_for(kind, guarantee, count=N, seed=0):
    population = POPULATIONS[kind]
    inputs, truth = population.sample(count, seed)
    tolerance = None if GUARANTEES[guarantee].needs == "values" else population.tolerance
    return {
        "name": "gate",
        "inputs": inputs,
        **truth,
        "guarantee": guarantee,
        "alpha": ALPHA,
        "tolerance": tolerance,
        **options(kind, guarantee),
    }


def options(kind, guarantee):
    return {"positive": 0} if guarantee == "recall" else {}


def applies(kind, guarantee):
    _, measured, scores = score_for_gate(
        parse_request(as_document(POPULATIONS[kind].sample(2)[0])), Runtime()
    )
    with suppress(InputError):
        GUARANTEES[guarantee](alpha=ALPHA, **options(kind, guarantee)).check(measured.items, scores)
        return True
    return False


PAIRS = [(kind, guarantee) for kind in KINDS for guarantee in GUARANTEES if applies(kind, guarantee)]


@pytest.fixture(scope="module", params=PAIRS, ids="-".join)
def pair(request):
    return request.param


@cache
def calibrated(kind, guarantee):
    engine = Engine()
    return engine, engine.calibrate(body_for(kind, guarantee))


def new_inputs(kind):
    return POPULATIONS[kind].sample(40, seed=1)[0]


def decisions_in(reply):
    """A reply's decisions, with the outer box of each detected object."""
    if reply["kind"] != "detections":
        return reply["decisions"]
    return with_outer_boxes(reply["decisions"], [each["outer_box"] for each in reply["details"]["objects"]])


def with_outer_boxes(decisions, boxes):
    if boxes is None:
        return decisions
    return [each | {"outer_box": box} for each, box in zip(decisions, boxes, strict=True)]


def test_every_guarantee_applies_to_some_kind():
    assert {g for g in GUARANTEES for kind in KINDS if applies(kind, g)} == GUARANTEES.keys()


def test_an_items_decision_does_not_depend_on_its_batch(pair):
    (engine, _), inputs = calibrated(*pair), new_inputs(pair[0])
    batch = engine.score(inputs | {"calibration": "gate"})
    alone = [
        engine.score(
            {field: values[draw : draw + 1] for field, values in inputs.items()} | {"calibration": "gate"}
        )
        for draw in range(40)
    ]
    assert [each for reply in alone for each in reply["uncertainty"]] == batch["uncertainty"]
    assert [each for reply in alone for each in decisions_in(reply)] == decisions_in(batch)
    assert len({str(decision) for decision in decisions_in(batch)}) > 1


def test_the_engine_and_http_agree(pair, api):
    (engine, made), new = calibrated(*pair), new_inputs(pair[0]) | {"calibration": "gate"}
    assert api.call("/calibrate", body_for(*pair), 201) | {"created_at": 0} == made | {"created_at": 0}
    assert api.score(**new) == engine.score(new)


def only_where_named(kind):
    return {"chance_wrong", "pixel_uncertainty", *["probs"] * (kind == "pixels")}


def as_plain(value):
    """Arrays, tensors and MessagePack's tensors of bytes as the lists that JSON has."""
    if isinstance(value, dict) and isinstance(value.get("data"), bytes):
        layout = {"FP64": "<f8", "INT64": "<i8", "BOOL": "?"}[value["datatype"]]
        value = np.frombuffer(value["data"], layout).reshape(value["shape"])
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: as_plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(as_plain, value))
    return None if isinstance(value, float) and not np.isfinite(value) else value


@pytest.mark.parametrize("count", [1, 40])
def test_arrays_and_messagepack_hold_what_json_does(pair, count, api):
    engine, new = (
        calibrated(*pair)[0],
        POPULATIONS[pair[0]].sample(count, seed=1)[0] | {"calibration": "gate"},
    )
    api.call("/calibrate", body_for(*pair), 201)
    reply = api.score(**new)
    usual_fields = [key for key in reply if key not in only_where_named(pair[0])]
    packed = api.post("/score", json=new, headers={"accept": "application/msgpack"})
    assert (packed.headers["content-type"], as_plain(msgpack.unpackb(packed.content))) == (
        "application/msgpack",
        reply,
    )

    whole, usual = engine.score_arrays(new | {"fields": usual_fields}), engine.score_arrays(new)
    assert {key: as_plain(getattr(whole, key)) for key in reply} == reply
    filled = ("kind", "metadata", "prediction", "uncertainty", "scores", "decisions")
    assert {key: as_plain(getattr(usual, key)) for key in reply} == {
        key: reply[key] if key in filled else None for key in reply
    }
    assert isinstance(usual.uncertainty, np.ndarray)
    assert usual.answered.tolist() == [each["action"] == "answer" for each in reply["decisions"]]
    unpickled = pickle.loads(pickle.dumps(usual))
    assert (unpickled.decisions, repr(unpickled)) == (reply["decisions"], repr(usual))
    np.testing.assert_array_equal(unpickled.uncertainty, usual.uncertainty)
    if usual.sets is not None:
        assert usual.sets.sum(1).tolist() == [len(each["set"] or ()) for each in reply["decisions"]]
    if usual.intervals is not None:
        listed = np.array([each["interval"] for each in reply["decisions"]], float)
        np.testing.assert_array_equal(usual.intervals, listed)


def test_a_field_is_the_same_whichever_others_are_asked_for(pair):
    engine, new = calibrated(*pair)[0], new_inputs(pair[0]) | {"calibration": "gate"}
    reply = engine.score(new)
    for field in reply.keys() - only_where_named(pair[0]):
        kept = {key: reply[key] for key in ("kind", "metadata", field)}
        assert engine.score(new | {"fields": [field]}) == dict.fromkeys(reply) | kept


def test_a_gate_survives_saving_and_loading(pair, tmp_path):
    (engine, made), other, new = calibrated(*pair), Engine(), new_inputs(pair[0]) | {"calibration": "gate"}
    engine.save(tmp_path / "gate.json")
    other.load(tmp_path / "gate.json")
    assert (other.calibration("gate"), other.score(new)) == (made, engine.score(new))


def test_a_null_score_is_never_answered(pair):
    version, _ = calibrated(*pair)[0].resources.calibrations.serving("gate")
    request = parse_request(as_document(new_inputs(pair[0])))
    items = score_for_gate(request, Runtime(), version).measured.items
    assert version.decide(items).answered.any()
    if pair[0] == "rollouts":  # a null there is a signal that has not started, or has died
        for update in items.updates:
            signals = update.progress.signals
            signals.update({name: signal._replace(died=0) for name, signal in signals.items()})
    nulls = replace(
        items,
        scores={name: values * np.nan for name, values in items.scores.items()},
        classes=items.classes and items.classes._replace(probs=items.classes.probs * np.nan),
        boxes=None if items.boxes is None else items.boxes * np.nan,
        targets=items.targets and items.targets._replace(std=items.targets.std * np.nan),
    )
    keeps = pair == ("detections", "recall")  # there an answer is the safe side: it keeps the object
    assert (version.decide(nulls).answered == keeps).all()


def repeating_subjects(rng, count, n_inputs):
    """Each holds one input up to six times, and another once, so its rows are far from independent."""
    firsts, seconds, repeats = rng.integers(0, [n_inputs, n_inputs, 6], (count, 3)).T
    return [
        [first] * (times + 1) + [second]
        for first, second, times in zip(firsts, seconds, repeats, strict=True)
    ]


def as_table(subjects, n_inputs):
    rows = np.repeat(np.arange(len(subjects)), list(map(len, subjects)))
    return sparse.csr_array((np.ones(len(rows)), (rows, np.concatenate(subjects))), (len(subjects), n_inputs))


@pytest.mark.parametrize("by_subject", [False, True])
def test_the_promise_holds_in_simulation(pair, by_subject):
    """Each calibration is drawn from one large sample, on which its true rate of loss is then known."""
    size, runs, rng = 800, 80, np.random.default_rng(0)
    body = body_for(*pair, count=size, seed=2)
    oracle = Oracle(pair[0], Engine().score(body["inputs"]), body, body["tolerance"])
    asked = CalibrateRequest.parse(as_document(body))
    guarantee, runtime = asked.for_guarantee(pair[1], ALPHA), Runtime()
    _, measured, scores, truth, _ = with_truth(
        asked, score_for_gate(asked.parse_inputs(None), runtime), guarantee.needs, runtime
    )
    items, rates = measured.items, []
    subjects = repeating_subjects(rng, 3000, size) if by_subject else [[number] for number in range(size)]
    population = as_table(subjects, size)
    for drawn in rng.integers(len(subjects), size=(runs, N)):
        bundles = np.concatenate([subjects[number] for number in drawn])
        chosen = items.take(bundles)
        if by_subject:
            chosen.subjects = Groups(range(N), np.repeat(np.arange(N), [len(subjects[n]) for n in drawn]))
        with suppress(NotEnoughEvidenceError):
            gate = guarantee.fit(CalibrationSet(chosen, truth.take(items.rows_of(bundles), bundles), scores))
            decided = gate.decide(items)
            decisions = with_outer_boxes(
                decided.rows(items.class_view, "").each(), decided.given_outer_boxes()
            )
            rates.append(oracle.rate(pair[1], decisions, population))
    assert len(rates) > 0.75 * runs, len(rates)
    assert np.mean(rates) > ALPHA / 4  # it is not kept by answering only what is certain
    if hasattr(guarantee, "delta"):
        missed = int((np.array(rates) > ALPHA).sum())
        assert stats.binomtest(missed, runs, guarantee.delta, alternative="greater").pvalue > 0.005
    elif guarantee.promises:
        assert np.mean(rates) <= ALPHA + 3 * stats.sem(rates)


def test_a_calibration_by_subject_shows_the_oracles_figures(pair):
    """A subject's rows are scattered, and the first subjects have more of them."""
    body, engine = body_for(*pair, count=2 * N), Engine()
    subject_of = np.arange(2 * N) % 130
    made = engine.calibrate(body | {"inputs": body["inputs"] | {"subjects": subject_of}})
    oracle = Oracle(pair[0], engine.score(body["inputs"]), body, body["tolerance"])
    decisions = decisions_in(engine.score(body["inputs"] | {"calibration": "gate"}))
    by_subject = np.arange(130)[:, None] == subject_of
    assert made["observed_error"] == pytest.approx(oracle.rate(pair[1], decisions, by_subject))
    if pair not in (("detections", "false_alarm"), ("claims", "false_alarm")):  # there it is of single items
        assert made["pooled_error"] == pytest.approx(oracle.rate(pair[1], decisions, np.ones((1, 2 * N))))
    assert made["n"] <= 130
    assert "subject" in made["statement"]

    inputs = body["inputs"] | {"subjects": subject_of, "calibration": "gate"}
    truth = POPULATIONS[pair[0]].truth_field
    gate = engine.evaluate({"inputs": inputs, truth: body[truth]})["gate"]
    assert (gate["observed_error"], gate["pooled_error"]) == (made["observed_error"], made["pooled_error"])
    assert not engine.check("gate", {"inputs": inputs})["shifted"]


def test_subjects_of_one_row_change_no_threshold(pair):
    body = body_for(*pair)
    made = Engine().calibrate(body | {"inputs": body["inputs"] | {"subjects": np.arange(N)}})
    assert (made["threshold"], made["n"]) == tuple(calibrated(*pair)[1][key] for key in ("threshold", "n"))


def test_feedback_counts_the_losses_that_the_calibration_did(pair):
    engine, body = Engine(), body_for(*pair)
    made = engine.calibrate(body)
    version, _ = engine.resources.calibrations.serving("gate")
    if not version.definition.guarantee.promises:
        assert made["statement"].startswith("No guarantee")
        return
    truth = {field: body[field] for field in ("labels", "correct") if field in body}
    reply = engine.feedback("gate", {"id": 1, "inputs": body["inputs"], **truth})
    assert (reply["state"], 0 < reply["n"] <= made["n"], reply["evidence"] < 1.5) == ("holding", True, True)


def test_a_segment_is_decided_as_by_a_calibration_of_its_own(pair):
    (alone, made), engine, new = calibrated(*pair), Engine(), new_inputs(pair[0])
    own, other = body_for(*pair), body_for(*pair, seed=5)
    truth = POPULATIONS[pair[0]].truth_field
    inputs = {field: other["inputs"][field] + values for field, values in own["inputs"].items()}
    inputs["segments"] = ["other"] * N + ["own"] * N
    both = engine.calibrate(own | {"inputs": inputs, truth: other[truth] + own[truth]})
    shown = ("n", "threshold", "answer_rate", "observed_error")
    assert [both["segments"]["own"][key] for key in shown] == [made[key] for key in shown]

    expected = decisions_in(alone.score(new | {"calibration": "gate"}))
    assert decisions_in(engine.score(new | {"calibration": "gate", "segments": "own"})) == expected
    thrice = {field: values * 3 for field, values in new.items()}
    segments = ["other"] * 40 + ["own"] * 40 + ["unknown"] * 40
    mixed = decisions_in(engine.score(thrice | {"calibration": "gate", "segments": segments}))
    assert mixed[len(expected) : 2 * len(expected)] == expected
    reason = None if pair == ("detections", "recall") else "uncalibrated"
    assert {(each["reason"], each["set"], each["interval"]) for each in mixed[2 * len(expected) :]} == {
        (reason, None, None)
    }


def test_a_back_test_on_the_calibration_items_gives_its_figures(pair):
    (engine, made), body = calibrated(*pair), body_for(*pair)
    truth = POPULATIONS[pair[0]].truth_field
    gate = engine.evaluate({"inputs": body["inputs"] | {"calibration": "gate"}, truth: body[truth]})["gate"]
    assert (gate["answer_rate"], gate["observed_error"]) == (made["answer_rate"], made["observed_error"])
    assert not engine.status("gate")["watched"]


@pytest.mark.parametrize("pair", [each for each in PAIRS if GUARANTEES[each[1]].promises], ids="-".join)
@pytest.mark.parametrize("grouping", [None, "segments", "subjects"])
def test_feedback_by_decisions_gives_the_evidence_of_the_inputs(pair, grouping):
    kind, guarantee = pair
    body, engine = body_for(*pair, count=2 * N), Engine()
    inputs, truth = POPULATIONS[kind].sample(60, seed=3)
    groups = {}
    if grouping == "segments":
        body["inputs"]["segments"], groups["segments"] = ["a", "b"] * N, ["a", "b", "unknown"] * 20
    elif grouping == "subjects":
        body["inputs"]["subjects"], groups["subjects"] = [*range(N)] * 2, [*range(20)] * 3
    engine.calibrate(body), engine.calibrate(body)
    by_inputs = engine.feedback("gate@1", {"id": 1, "inputs": inputs | groups, **truth})

    reply = engine.score(inputs | groups | {"calibration": "gate@2"})
    asked = CalibrateRequest.parse(as_document(body | {"inputs": inputs, **truth}))
    labelled = with_truth(
        asked, score_for_gate(asked.parse_inputs(None), Runtime()), GUARANTEES[guarantee].needs, Runtime()
    )
    given = {"decisions": reply["decisions"]}
    if kind in ("logits", "duq", "regression"):
        given |= truth | {"predictions": reply["prediction"]}
    else:
        given["correct"] = labelled.truth.correct.tolist()
    if bundles := labelled.measured.items.bundles:
        ends = np.cumsum([0, *bundles.sizes])
        given = {name: [values[a:b] for a, b in pairwise(ends)] for name, values in given.items()}
    if pair in (("detections", "recall"), ("detections", "coverage")):
        with pytest.raises(DemurError, match="send inputs"):
            engine.feedback("gate@2", {"id": 1, **given, **groups})
        return
    by_decisions = engine.feedback("gate@2", {"id": 1, **given, **groups})
    assert 0 < by_inputs["n"] <= (20 if grouping == "subjects" else 60)
    assert by_decisions | {"version": 1, "last_at": 0} == by_inputs | {"last_at": 0}


AUDITED = [pair for pair in PAIRS if KINDS[pair[0]].is_audited]


@pytest.mark.parametrize("pair", AUDITED, ids="-".join)
def test_a_calibration_on_batches_is_that_on_them_all(pair):
    body = body_for(*pair, count=2 * N)
    body["inputs"] |= groups_for("segments", 2 * N)
    expected = Engine().calibrate(body)

    field = POPULATIONS[pair[0]].truth_field
    inputs, truth = body.pop("inputs"), body.pop(field)
    batches = (
        {"inputs": {name: values[start:end] for name, values in inputs.items()}, field: truth[start:end]}
        for start, end in pairwise((0, 1, 2, 30, None))
    )
    assert Engine().calibrate(body | {"batches": batches}) | {"created_at": 0} == expected | {"created_at": 0}


def audit_ids(reply):
    """The id of each image, response or other item."""
    details = reply["details"] or {}
    bundles = details.get("images") or details.get("responses")
    return [
        each["audit_id"]
        for each in ([each["decision"] for each in bundles] if bundles else reply["decisions"])
    ]


def as_the_audit_takes_it(inputs, truth):
    """It keeps no pixels, so an image is labelled right or wrong."""
    if "pixel_logits" not in inputs or "correct" in truth:
        return truth
    oracle = Oracle("pixels", Engine().score(inputs), truth, POPULATIONS["pixels"].tolerance)
    return {"correct": oracle.right.tolist()}


def score_and_label(engine, inputs, truth, reference="gate", cuts=(0, 1, 2, 30, None)):
    """Score in batches of several sizes, and then label everything by id."""
    truth = as_the_audit_takes_it(inputs, truth)
    ids = []
    for start, end in pairwise(cuts):
        part = {field: values[start:end] for field, values in inputs.items()}
        ids += audit_ids(engine.score(part | {"calibration": reference, "fields": ["decisions", "details"]}))
    ((field, values),) = truth.items()
    key = "label" if field == "labels" else "correct"
    items = [{"id": audit_id, key: value} for audit_id, value in zip(ids, values, strict=True)]
    return engine.label("gate", {"items": items})


def groups_for(grouping, count):
    names = {"segments": ["a", "b"] * (count // 2), "subjects": [*range(count // 2)] * 2}
    return {grouping: names[grouping]} if grouping else {}


@pytest.mark.parametrize("pair", AUDITED, ids="-".join)
@pytest.mark.parametrize("grouping", [None, "segments", "subjects"])
def test_a_calibration_from_the_audit_is_that_from_the_same_inputs(pair, grouping):
    body, audited, direct = body_for(*pair, count=2 * N), Engine(), Engine()
    body["inputs"] |= groups_for(grouping, 2 * N)
    if pair[0] == "pixels":
        body |= {"tolerance": None} | as_the_audit_takes_it(body["inputs"], {"labels": body.pop("labels")})
    expected = direct.calibrate(body)

    audited.start_audit("gate", {"share": 1})
    inputs, field = body.pop("inputs"), "labels" if "labels" in body else "correct"
    score_and_label(audited, inputs, {field: body.pop(field)})
    made = audited.calibrate(body | {"from_audit": True})
    assert made | {"created_at": 0} == expected | {"created_at": 0}
    stored = [engine.resources.calibrations for engine in (audited, direct)]
    assert stored[0].serving("gate")[0].definition == stored[1].serving("gate")[0].definition
    assert stored[0].arrays("gate", 1) == stored[1].arrays("gate", 1)


@pytest.mark.parametrize("pair", [each for each in AUDITED if GUARANTEES[each[1]].promises], ids="-".join)
@pytest.mark.parametrize("grouping", [None, "segments", "subjects"])
def test_labels_by_id_give_the_evidence_of_feedback(pair, grouping):
    body, engine = body_for(*pair, count=2 * N), Engine()
    body["inputs"] |= groups_for(grouping, 2 * N)
    engine.calibrate(body), engine.calibrate(body)
    inputs, truth = POPULATIONS[pair[0]].sample(60, seed=3)
    inputs |= groups_for(grouping, 60)
    engine.feedback("gate@1", {"id": 1, "inputs": inputs, **truth})

    engine.start_audit("gate", {"share": 1})
    assert score_and_label(engine, inputs, truth, "gate@2")["n_labelled"] == 60
    by_inputs, by_id = (engine.status(f"gate@{number}")["feedback"] | {"last_at": 0} for number in (1, 2))
    assert by_inputs["n"] > 0
    assert by_id == by_inputs


@pytest.mark.parametrize("pair", AUDITED, ids="-".join)
def test_an_audit_changes_nothing_but_the_ids_and_shows_what_was_served(pair):
    engine, new = Engine(), new_inputs(pair[0]) | {"calibration": "gate"}
    engine.calibrate(body_for(*pair))
    plain = engine.score(new)
    engine.start_audit("gate", {"share": 0.5})
    reply = engine.score(new | {"notes": list(map(str, range(40)))})
    ids = audit_ids(reply)
    assert [each | {"audit_id": None} for each in reply["decisions"]] == plain["decisions"]
    assert (reply["scores"], reply["prediction"]) == (plain["scores"], plain["prediction"])

    items = engine.audit("gate")["items"]
    assert {item["id"]: item["note"] for item in items} == {
        each: str(n) for n, each in enumerate(ids) if each
    }
    for item in items:
        places = [n for n, each in enumerate(reply["decisions"]) if each["audit_id"] == item["id"]]
        served = [reply["decisions"][place] for place in places]
        kept = None if pair[0] == "pixels" else reply["prediction"]
        predicted = [(kept or [None] * 40)[place] for place in places]
        if item["decisions"] is None:
            assert ([item["decision"]], [item["prediction"]]) == (served, predicted)
        else:
            shown = [each["label"] if pair[0] == "detections" else each for each in item["prediction"]]
            assert (item["decisions"], shown) == (served, predicted)
