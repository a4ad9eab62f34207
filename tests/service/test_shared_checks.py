"""What must hold for every kind under every guarantee that applies to it.

Both lists come from Demur's tables.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from populations import POPULATIONS
from scipy import stats

from demur import Engine
from demur.calibration.pipeline import assess, label
from demur.calibration.request import CalibrateRequest
from demur.errors import DemurError
from demur.guarantees.base import CalibrationSet
from demur.guarantees.table import GUARANTEES
from demur.kinds.table import KINDS, parse_request
from demur.runtime import Runtime
from demur.wire.objects import as_document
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
    _, measured, scores = assess(parse_request(as_document(POPULATIONS[kind].sample(2)[0])), Runtime())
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
    for key in ("uncertainty", "decisions"):
        assert [each for reply in alone for each in reply[key]] == batch[key]
    assert len({str(decision) for decision in batch["decisions"]}) > 1


def test_the_engine_and_http_agree(pair, api):
    (engine, made), new = calibrated(*pair), new_inputs(pair[0]) | {"calibration": "gate"}
    assert api.call("/calibrate", body_for(*pair), 201) | {"created_at": 0} == made | {"created_at": 0}
    assert api.score(**new) == engine.score(new)


def test_a_gate_survives_saving_and_loading(pair, tmp_path):
    (engine, made), other, new = calibrated(*pair), Engine(), new_inputs(pair[0]) | {"calibration": "gate"}
    engine.save(tmp_path / "gate.json")
    other.load(tmp_path / "gate.json")
    assert (other.calibration("gate"), other.score(new)) == (made, engine.score(new))


def test_a_null_score_is_never_answered(pair):
    version, _ = calibrated(*pair)[0].resources.calibrations.serving("gate")
    request = parse_request(as_document(new_inputs(pair[0])))
    items = assess(request, Runtime(), version).measured.items
    assert version.decide(items).answered.any()
    if pair[0] == "rollouts":  # a null there is a signal that has not started, or has died
        for update in items.updates:
            signals = update.progress.signals
            signals.update({name: signal._replace(died=0) for name, signal in signals.items()})
    nulls = replace(
        items,
        scores={name: values * np.nan for name, values in items.scores.items()},
        classes=items.classes and items.classes._replace(probs=items.classes.probs * np.nan),
        targets=items.targets and items.targets._replace(std=items.targets.std * np.nan),
    )
    keeps = pair == ("detections", "recall")  # there an answer is the safe side: it keeps the object
    assert (version.decide(nulls).answered == keeps).all()


def test_the_promise_holds_in_simulation(pair):
    """Each calibration is drawn from one large sample, on which its true rate of loss is then known."""
    asked = CalibrateRequest.parse(as_document(body_for(*pair, count=1200, seed=2)))
    guarantee, runtime = asked.for_guarantee(pair[1], ALPHA), Runtime()
    _, measured, scores, truth, _ = label(
        asked, assess(asked.parse_inputs(None), runtime), guarantee.needs, runtime
    )
    items, rng, rates = measured.items, np.random.default_rng(0), []
    for draws in rng.integers(items.n_bundles, size=(120, N)):
        with suppress(NotEnoughEvidenceError):
            gate = guarantee.fit(
                CalibrationSet(items.take(draws), truth.take(items.rows_of(draws), draws), scores)
            )
            rates.append(guarantee.losses(items, gate.decide(items), truth).values.mean())
    assert len(rates) > 90, len(rates)
    assert np.mean(rates) > ALPHA / 4  # it is not kept by answering only what is certain
    if hasattr(guarantee, "delta"):
        missed = int((np.array(rates) > ALPHA).sum())
        assert stats.binomtest(missed, 120, guarantee.delta, alternative="greater").pvalue > 0.005
    elif guarantee.promises:
        assert np.mean(rates) <= ALPHA + 3 * stats.sem(rates)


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

    expected = alone.score(new | {"calibration": "gate"})["decisions"]
    assert engine.score(new | {"calibration": "gate", "segments": "own"})["decisions"] == expected
    thrice = {field: values * 3 for field, values in new.items()}
    segments = ["other"] * 40 + ["own"] * 40 + ["unknown"] * 40
    mixed = engine.score(thrice | {"calibration": "gate", "segments": segments})["decisions"]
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
@pytest.mark.parametrize("by_segment", [False, True])
def test_feedback_by_decisions_gives_the_evidence_of_the_inputs(pair, by_segment):
    kind, guarantee = pair
    body, engine = body_for(*pair, count=2 * N), Engine()
    inputs, truth = POPULATIONS[kind].sample(60, seed=3)
    segments = {"segments": ["a", "b", "unknown"] * 20} if by_segment else {}
    body["inputs"] |= {"segments": ["a", "b"] * N} if by_segment else {}
    engine.calibrate(body), engine.calibrate(body)
    by_inputs = engine.feedback("gate@1", {"id": 1, "inputs": inputs | segments, **truth})

    reply = engine.score(inputs | segments | {"calibration": "gate"})
    asked = CalibrateRequest.parse(as_document(body | {"inputs": inputs, **truth}))
    labelled = label(
        asked, assess(asked.parse_inputs(None), Runtime()), GUARANTEES[guarantee].needs, Runtime()
    )
    given = {"decisions": reply["decisions"]}
    if kind in ("logits", "duq", "regression"):
        given |= truth | {"predictions": reply["prediction"]}
    else:
        given["correct"] = labelled.truth.correct.tolist()
    if draws := labelled.measured.items.bundles:
        ends = np.cumsum([0, *draws.sizes])
        given = {name: [values[a:b] for a, b in pairwise(ends)] for name, values in given.items()}
    if pair == ("detections", "recall"):
        with pytest.raises(DemurError, match="send inputs"):
            engine.feedback("gate@2", {"id": 1, **given, **segments})
        return
    by_decisions = engine.feedback("gate@2", {"id": 1, **given, **segments})
    assert by_inputs["n"] > 0
    assert by_decisions | {"version": 1, "last_at": 0} == by_inputs | {"last_at": 0}
