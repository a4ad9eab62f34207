"""Adaptive gates: making them, following labels, and keeping their state."""

import drift
import numpy as np
import pytest
from adaptive_gates import SCORES, decide, drive_to_the_floor, figures, label, started
from populations import POPULATIONS
from processes import eventually

from demur import Engine
from demur.deciding.gates.thresholds import ThresholdGate
from demur.deciding.gates.wrappers import AdaptiveGate
from demur.errors import DemurError
from demur.store import adaptive_states, versions


def refusal(call, *arguments, **options):
    with pytest.raises(DemurError) as caught:
        call(*arguments, **options)
    return caught.value.status, str(caught.value)


def test_it_says_what_it_promises_and_takes_no_feedback():
    engine = started()
    made = engine.calibration("gate")
    assert (made["adaptive"], made["delta"], made["at_most"], made["guarantee"]) == (
        True,
        None,
        None,
        "error",
    )
    assert all(
        words in made["statement"] for words in ("get a label", "allowance starts at 82", "random sample")
    )
    assert figures(engine) == {
        "threshold": SCORES[64],  # 5 wrong of 65, and (5 + 1) / (65 + 2) is the last that is within 0.1
        "balance": 0,
        "allowance": pytest.approx(20 / 3 + 20 * np.log(40.2) + 1),
        "n_labelled": 0,
        "answer_rate": None,
        "observed_error": None,
        "segments": None,
    }
    assert refusal(engine.feedback, "gate", {"id": 1, "inputs": {"values": [0]}, "correct": [True]})[0] == 409


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": {"values": SCORES, "subjects": np.arange(100) // 2}}, "subject"),
        ({"inputs": POPULATIONS["detections"].sample(50)[0]}, "images"),
        ({"inputs": POPULATIONS["claims"].sample(50)[0]}, "responses"),
        ({"inputs": POPULATIONS["rollouts"].sample(100)[0], "guarantee": "error"}, "episodes"),
        ({"inputs": POPULATIONS["logits"].sample(100)[0], "score": ["entropy", "gini"]}, "single score"),
        ({"inputs": POPULATIONS["logits"].sample(100)[0], "per_class": True}, "per_class"),
        ({"guarantee": "false_alarm"}, "error or coverage"),
        ({"delta": 0.01}, "delta"),
        ({"alpha": 0.009}, "needs 112 labelled"),
        ({"name": "other"}, "audit"),
    ],
)
def test_what_it_cannot_keep_its_promise_on_is_refused(change, cause):
    status, message = refusal(started, **change)
    assert (status, cause in message) == (422, True)


def test_it_begins_from_ten_labels_closed_if_need_be_and_labels_open_it():
    engine = started(inputs={"values": SCORES[:10]}, correct=[False] * 10)
    closed = decide(engine, values=np.zeros(30) - 1)
    assert ({each["reason"] for each in closed}, figures(engine)["threshold"]) == ({"above_threshold"}, None)
    label(engine, closed, [True] * 30)
    assert decide(engine, values=[-1])[0]["action"] == "answer"
    assert (figures(engine)["balance"], engine.status("gate")["watched"]) == (0, False)


def test_a_late_label_counts_against_the_decision_as_it_was_served():
    engine = started()
    answer, abstention = decide(engine, values=[0.62, 0.9])
    label(engine, decide(engine, values=np.full(9, 0.5)), [False] * 9)
    assert figures(engine)["threshold"] < 0.62
    label(engine, [abstention, answer], [False, False])
    assert figures(engine)["balance"] == pytest.approx(-9)
    assert (figures(engine)["answer_rate"], figures(engine)["observed_error"]) == (10 / 11, 1)


@pytest.mark.parametrize("segment", [None, "a"])
def test_an_error_gate_is_violated_at_the_floor(segment):
    inputs = {"values": SCORES, "segments": segment and ["a", "b"] * 50}
    engine = started(inputs=inputs, alpha=0.5)
    drive_to_the_floor(engine, segments=segment)
    status = engine.status("gate")
    assert (status["state"], status["violated_segments"]) == ("violated", [segment] if segment else [])
    assert -status["adaptive"]["allowance"] < status["adaptive"]["balance"] < -20 * np.log(41)
    assert decide(engine, values=[-1000], segments=segment)[0]["reason"] == "suspended"
    if segment:
        assert decide(engine, values=[0], segments="b")[0]["action"] == "answer"


@pytest.mark.parametrize("segments", [None, ["a", "b"] * 10])
def test_a_coverage_gate_that_has_closed_recovers(segments):
    inputs = {"predictions": np.zeros(20), "segments": segments}
    engine, reasons = started(inputs=inputs, labels=np.linspace(0, 1, 20)), []
    for turn in range(70):
        served = decide(engine, predictions=[0, 0], segments=segments and ["a", "b"])
        reasons.append(served[0]["reason"])
        assert (served[0]["interval"] is None) == (served[0]["reason"] == "uncalibrated")
        label(engine, served[:1], [2.0 ** min(turn + 1, 50)], "label")
        back_test = engine.evaluate({"inputs": inputs | {"calibration": "gate"}, "labels": np.zeros(20)})
        assert (back_test["gate"]["observed_error"] or 0) == 0
    assert ("uncalibrated" in reasons, reasons[-1], engine.status("gate")["state"]) == (True, None, "holding")


def quantiles(count, seed):
    rng = np.random.default_rng(seed)
    middle = rng.normal(size=(count, 2))
    return {"lower": middle - 1, "upper": middle + 1}, {
        "labels": (middle + rng.normal(size=(count, 2))).tolist()
    }


SINGLE_ITEMS = ["logits", "tokens", "regression", "duq", "custom", "samples"]


@pytest.mark.parametrize(
    ("sample", "options"),
    [
        *(
            (POPULATIONS[kind].sample, {"guarantee": "error", "tolerance": POPULATIONS[kind].tolerance})
            for kind in SINGLE_ITEMS
        ),
        *((POPULATIONS[kind].sample, {"guarantee": "coverage"}) for kind in ("logits", "duq", "regression")),
        (POPULATIONS["logits"].sample, {"guarantee": "coverage", "method": "aps"}),
        (POPULATIONS["logits"].sample, {"score": "learned"}),
        (POPULATIONS["regression"].sample, {"max_width": 2}),
        (quantiles, {}),
    ],
)
def test_its_figures_are_those_of_the_decisions_that_were_served(sample, options):
    inputs, truth = sample(100, 0)
    engine, losses, answers = Engine(), [], []
    engine.start_audit("gate", {"share": 1})
    engine.calibrate({"name": "gate", "adaptive": True, "alpha": 0.2, "inputs": inputs} | truth | options)
    for seed in range(1, 16):
        inputs, truth = sample(30, seed)
        ((field, values),) = truth.items()
        reply = engine.score(inputs | {"calibration": "gate"})
        for decision, predicted, true in zip(
            reply["decisions"], reply["prediction"] or [None] * 30, values, strict=True
        ):
            answers.append(decision["action"] == "answer")
            losses += loss_of(decision, predicted, true, field, options.get("tolerance"))
        label(engine, reply["decisions"], values, field.removesuffix("s"))
    shown = figures(engine)
    assert (shown["observed_error"], shown["answer_rate"]) == pytest.approx(
        (np.mean(losses), np.mean(answers))
    )
    assert (np.mean(losses) < 0.25, shown["n_labelled"]) == (True, 450)


def loss_of(decision, predicted, true, field, tolerance):
    if decision["set"] is not None:
        return [true not in decision["set"]]
    if decision["interval"] is not None:
        low, high = np.reshape(decision["interval"], (-1, 2)).T
        return [bool(((true < low) | (true > high)).any())]
    if decision["action"] != "answer":
        return []
    if field == "correct":
        return [not true]
    return [predicted != true if tolerance is None else abs(predicted - true) > tolerance]


def drifting(engine, n_rounds=12, seed=0):
    """Label in a shuffled order, and hold some labels back for the next round."""
    rng, held = np.random.default_rng(seed), []
    for turn in range(n_rounds):
        values, segments = rng.random(40).round(2), rng.choice(["a", "b", "new"], 40).tolist()
        correct = (rng.random(40) > values**2 * (1 + turn / 5)).tolist()
        held += zip(decide(engine, values=values, segments=segments), correct, strict=True)
        held = [held[place] for place in rng.permutation(len(held))]
        label(engine, *zip(*held[10:], strict=True))
        held = held[:10]
    return figures(engine)


SEGMENTED = {"values": SCORES, "segments": ["a", "b"] * 50}


def test_the_same_labels_give_the_same_state_in_any_store_and_after_a_restart(either_database):
    expected = drifting(started(inputs=SEGMENTED))
    with started(either_database, SEGMENTED) as engine:
        assert drifting(engine) == expected
    assert expected["segments"]["a"]["balance"] != expected["segments"]["b"]["balance"]
    with Engine(either_database) as restarted:
        assert figures(restarted) == expected


def test_the_state_travels_in_exports_and_an_old_one_undoes_nothing(tmp_path):
    engine, other = started(inputs=SEGMENTED), Engine()
    engine.save(tmp_path / "old.json")
    drifting(engine)
    engine.save(tmp_path / "new.json")
    for name in ("old.json", "new.json", "old.json"):
        other.load(tmp_path / name)
    assert figures(other) == figures(engine)
    assert drifting(other, seed=1) == drifting(engine, seed=1)


@pytest.mark.parametrize("reference", ["gate", "gate@1"])
def test_a_new_threshold_reaches_another_replica_within_a_second(either_database, reference):
    with started(either_database) as one, Engine(either_database) as other:
        if "@" in reference:
            one.calibrate({"name": "gate", "inputs": {"values": SCORES}, "correct": [True] * 100})
        assert decide(other, reference, values=[0.6])[0]["action"] == "answer"
        label(one, decide(one, reference, values=np.full(9, 0.5)), [False] * 9)
        assert decide(one, reference, values=[0.6])[0]["action"] == "abstain"
        eventually(lambda: decide(other, reference, values=[0.6])[0]["action"] == "abstain", 1)


def test_the_state_changes_with_the_labels_or_not_at_all(monkeypatch):
    engine = started()
    before, served = figures(engine), decide(engine, values=[0.1, 0.2])
    with monkeypatch.context() as patch:
        patch.setattr(versions, "note_change", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            label(engine, served, [False, False])
    assert (figures(engine), engine.audit("gate")["n_labelled"]) == (before, 0)
    for _ in range(2):
        label(engine, served, [False, False])
    assert figures(engine)["balance"] == pytest.approx(-1.8)


def test_what_is_kept_does_not_grow_with_the_history():
    engine, sizes = started(alpha=0.5), []
    for _ in range(300):
        label(engine, decide(engine, values=[0.1]), [True])
        with engine.resources.calibrations.reading() as connection:
            sizes.append(len(adaptive_states.export_states(connection, "gate", 1)))
            history = adaptive_states.read_history(connection, "gate", 1)
    counts = [moment.position.n_labelled for moment in history]
    assert (len(counts), counts[0], counts[-1], max(np.diff(counts))) == (200, 0, 300, 2)
    assert sizes[-1] < 1.05 * sizes[200]


def test_it_abstains_while_its_audit_is_stopped():
    engine = started()
    engine.stop_audit("gate")
    reply = engine.score({"values": [0], "calibration": "gate"})
    assert (reply["decisions"][0]["reason"], "audit" in reply["metadata"]["warnings"][0]) == (
        "uncalibrated",
        True,
    )
    assert "audit is stopped" in engine.status("gate")["warnings"][0]
    engine.start_audit("gate", {"share": 0.1})
    assert decide(engine, values=[0])[0]["action"] == "answer"
    assert engine.status("gate")["warnings"] == []


def test_its_advice_on_a_weak_class_is_not_an_option_that_it_refuses():
    probs = [[0.95, 0.05]] * 360 + [[0.05, 0.95]] * 40
    labels = [0] * 380 + [1] * 20
    warnings = started(inputs={"probs": probs}, labels=labels).calibration("gate")["warnings"]
    assert any(each.endswith("Use a fixed gate and per_class: true.") for each in warnings)


def test_a_verdict_is_not_taken_for_a_true_value():
    engine = started(inputs={"predictions": SCORES}, labels=2 * SCORES, guarantee="coverage")
    served = decide(engine, predictions=[0.5, 0.6])
    status, message = refusal(label, engine, served, [True, False], "label")
    assert (status, "must be the true value" in message, figures(engine)["n_labelled"]) == (422, True, 0)


def test_metrics_have_the_threshold_and_the_balance(api):
    api.put("/calibrations/gate/audit", json={"share": 1})
    api.calibrate({"values": [0.5] * 20}, correct=[True] * 20, adaptive=True)
    (decision,) = api.score(values=[0.1], calibration="gate")["decisions"]
    api.call("/calibrations/gate/labels", {"items": [{"id": decision["audit_id"], "correct": True}]})
    text, labels = api.get("/metrics").text, '{calibration="gate",segment="",version="1"}'
    assert f"demur_adaptive_threshold{labels} 0.5\n" in text
    assert f"demur_adaptive_balance{labels} 0.1\n" in text


def test_it_keeps_its_promise_on_real_series_that_break_a_fixed_gate(real_data):
    folder, setting = real_data("drift_elec.npz").parent, drift.Setting("", batch=96)
    answered, wrong = drift.answered_and_wrong(drift.serve(drift.electricity(folder), setting))
    assert (answered > 0.22, wrong < 0.105) == (True, True)
    served = drift.serve(drift.prices(folder), setting)
    found = drift.interval_figures(served.intervals, served.labels, 0.1)
    assert (found.missed < 0.103, found.without, found.interval_score < 43) == (True, 0, True)


def test_a_gate_is_remade_only_when_its_threshold_moves():
    shape = ThresholdGate(n=10, thresholds={"value": 0.0}, warm_ups={}, reason="above_threshold")
    first = AdaptiveGate(n=10, gate=shape, is_open=False)
    stored = first.model_dump_json()
    assert first.at(0.5) is first.at(0.5)
    thresholds = [0.5, 0.7, None, 0.5, 0.0]
    assert [first.at(each).description.shown_threshold for each in thresholds] == thresholds
    assert first.model_dump_json() == stored
