"""The ways in which real rows once made a promise false. Each is simulated, and judged by known chances."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import special, stats

from demur import Engine
from demur.errors import InvalidRequestError


def calibrations(runs, body_of):
    """Give the engine after each calibration that is issued, with its reply and a random generator."""
    engine = Engine()
    for seed in range(runs):
        rng, made = np.random.default_rng(seed), None
        with suppress(InvalidRequestError):
            made = engine.calibrate({"name": "gate"} | body_of(rng))
        if made is not None:
            yield engine, made, rng


def is_within(count, runs, share):
    return stats.binomtest(count, runs, share, alternative="greater").pvalue > 0.01


def patients(rng, count, rows=20):
    """A row's chance of error rises with its score, and with an effect of the patient that no score shows."""
    scores, effects = rng.random((count, rows)), rng.normal(0, 2, (count, 1))
    return scores, special.expit(4 * scores - 5.2 + effects)


def patients_body(rng, count=300, rows=20):
    scores, chances = patients(rng, count, rows)
    inputs = {"values": scores.ravel(), "subjects": np.arange(count).repeat(rows)}
    return {"inputs": inputs, "correct": (rng.random(scores.shape) > chances).ravel()}


def test_error_holds_for_the_average_patient_and_not_where_rows_pass_for_independent():
    scores, chances = patients(np.random.default_rng(999), 20_000)

    def is_false(made):
        answered = scores <= made["threshold"]
        counts = answered.sum(1)
        return np.mean((chances * answered).sum(1)[counts > 0] / counts[counts > 0]) > 0.1

    def without_subjects(rng):
        body = patients_body(rng)
        return body | {"inputs": {"values": body["inputs"]["values"]}}

    by_subject = [is_false(made) for _, made, _ in calibrations(80, patients_body)]
    by_row = [is_false(made) for _, made, _ in calibrations(80, without_subjects)]
    assert len(by_subject) > 70
    assert is_within(sum(by_subject), 80, 0.1)
    assert not is_within(sum(by_row), 80, 0.1)


def test_feedback_from_a_few_large_patients_suspends_no_healthy_gate():
    states = []
    for engine, _, rng in calibrations(40, patients_body):
        reply = engine.feedback("gate", {"id": 1} | patients_body(rng, 20, 100))
        states.append((reply["state"], 0 < reply["n"] <= 20))
    assert set(states) == {("holding", True)}


def test_rows_sent_ten_times_certify_no_more_than_once():
    def body(rng):
        values, correct = rng.random(100), rng.random(100) > 0.14
        return {"inputs": {"values": values.repeat(10)}, "correct": correct.repeat(10)}

    issued = [made for _, made, _ in calibrations(100, body)]
    assert is_within(len(issued), 100, 0.1)
    assert all(made["n"] == 100 and "exact copies" in made["warnings"][0] for made in issued)


@pytest.mark.parametrize("learned", [{}, {"score": "learned"}])
def test_a_popular_input_that_is_wrong_is_not_hidden_by_counting_it_once(learned):
    def body(rng):
        is_popular = rng.random(600) < 0.25
        return {
            "inputs": {"values": np.where(is_popular, 0.0123456, rng.random(600))},
            "correct": ~is_popular,
        }

    for engine, _, _ in calibrations(20, lambda rng: body(rng) | learned):
        reply = engine.score({"values": [0.0123456], "calibration": "gate"})
        assert reply["decisions"][0]["action"] == "abstain"
    assert not list(calibrations(5, body))


@pytest.mark.parametrize("guarantee", ["coverage", "false_alarm"])
def test_copies_take_the_higher_of_both_thresholds(guarantee):
    once = np.arange(1, 20) + 0.123456

    def made(values):
        if guarantee == "false_alarm":
            return Engine().calibrate({"name": "a", "inputs": {"values": values}, "guarantee": guarantee})
        return Engine().calibrate({"name": "a", "inputs": {"predictions": values}, "labels": 0 * values})

    low_is_popular, high_is_popular = (made(np.r_[once, [each] * 200]) for each in (once[0], once[-1]))
    assert low_is_popular["threshold"] == pytest.approx(
        once[17]
    )  # as each once; as sent it would be the lowest
    assert high_is_popular["threshold"] == pytest.approx(once[18])  # as sent
    assert low_is_popular["n"] == 19


def test_subjects_that_are_copies_of_each_other_count_once():
    values = np.tile(np.random.default_rng(0).random(30), 3)
    inputs = {"values": values, "subjects": np.arange(90) // 2}
    with pytest.raises(InvalidRequestError, match="30 of the 45 inputs are exact copies"):
        Engine().calibrate({"name": "a", "inputs": inputs, "correct": [True] * 90})


def test_a_promise_for_the_mix_holds_on_all_that_is_served():
    """Half of the rows come from one hard customer, and half from very many easy ones."""

    def sample(rng, count):
        is_hard = rng.random(count) < 0.5
        segments = np.where(is_hard, -1, rng.integers(3000, size=count))
        return {"predictions": np.zeros(count), "segments": segments}, rng.normal(0, np.where(is_hard, 3, 1))

    def body(rng):
        inputs, labels = sample(rng, 200)
        return {"inputs": inputs, "labels": labels, "per_segment": False}

    misses = []
    for engine, _, rng in calibrations(60, body):
        inputs, labels = sample(rng, 200)
        reply = engine.score(inputs | {"calibration": "gate"})
        low, high = np.array([each["interval"] for each in reply["decisions"]]).T
        misses.append(np.mean((labels < low) | (labels > high)))
        assert "whole mix" in reply["metadata"]["warnings"][-1]
    assert np.mean(misses) <= 0.1 + 3 * stats.sem(misses)


def test_a_detector_that_never_finds_more_than_alpha_is_seldom_certified():
    box = {"box": [0, 0, 9, 9], "label": "cat"}

    def body(rng, never_found):
        passes = [[box | {"score": rng.uniform(0.1, 1)}] * (rng.random() > never_found) for _ in range(100)]
        inputs = {"images": [{"passes": [each]} for each in passes]}
        return {"inputs": inputs, "labels": [[box]] * 100, "guarantee": "recall"}

    assert len(list(calibrations(60, lambda rng: body(rng, 0.12)))) <= 6
    assert len(list(calibrations(10, lambda rng: body(rng, 0.02)))) == 10


def test_more_dead_signals_than_alpha_are_seldom_certified():
    def body(rng):
        signals = rng.random((40, 3))
        signals[rng.random(40) < 0.08, rng.integers(2) :] = np.nan  # from the start, or after a step
        return {"inputs": {"episodes": [{"signals": {"p": each}} for each in signals]}, "alpha": 0.05}

    assert len(list(calibrations(150, body))) <= 15


def test_a_sorted_input_is_split_at_random():
    """With a fixed seed, the same ranks were always set aside."""

    def body(rng):
        labels = np.sort(np.abs(rng.normal(size=60)))
        inputs = {"predictions": np.zeros(60), "features": rng.normal(3, 1, (60, 4))}
        return {"inputs": inputs, "labels": labels, "novelty": 0.05}

    misses = [2 * stats.norm.sf(made["threshold"]) for _, made, _ in calibrations(200, body)]
    assert len(misses) == 200
    assert 0.06 < np.mean(misses) <= 0.1 + 3 * stats.sem(misses)


@pytest.mark.parametrize("kind", ["episodes", "values"])
def test_no_subject_lands_on_both_sides_of_a_split(kind):
    """A subject's five parts share a scene, so among the reference rows they would make each other usual."""

    def inputs(rng, count):
        features = rng.normal(size=(count, 1, 8)) + rng.normal(0, 0.05, (count, 5, 8))
        values, features = rng.random(5 * count), features.reshape(-1, 8)
        if kind == "values":
            return {"values": values, "features": features}
        pairs = zip(values, features, strict=True)
        return {"episodes": [{"signals": {"p": [value]}, "features": row[None]} for value, row in pairs]}

    def body(rng):
        grouped = inputs(rng, 60) | {"subjects": np.arange(60).repeat(5)}
        return {"inputs": grouped, "guarantee": "false_alarm", "novelty": 0.05}

    alarms = []
    for engine, _, rng in calibrations(15, body):
        decisions = engine.score(inputs(rng, 40) | {"calibration": "gate"})["decisions"]
        alarms.append(np.mean([each["action"] == "abstain" for each in decisions]))
    assert len(alarms) == 15
    assert np.mean(alarms) <= 0.1 + 3 * stats.sem(alarms)


@pytest.mark.parametrize(("ends", "threshold"), [([0.0] * 80, 18), ([50.0] * 5, 50)])
def test_an_alarm_holds_with_and_without_the_ends_of_runs(ends, threshold):
    episodes = [{"signals": {"p": [value]}} for value in range(1, 20)]
    episodes += [{"signals": {"p": [value]}, "partial": True} for value in ends]
    assert Engine().calibrate({"name": "a", "inputs": {"episodes": episodes}})["threshold"] == threshold


def test_a_segmented_promise_says_so_first_and_holds_for_each():
    def body(rng):
        inputs = {"values": rng.random(2000), "segments": np.arange(2000) % 20}
        return {"inputs": inputs, "correct": rng.random(2000) > 0.12}

    issued = [made for _, made, _ in calibrations(30, body)]
    certified = sum(each["threshold"] is not None for made in issued for each in made["segments"].values())
    assert issued[0]["statement"].startswith("For each segment by itself, with 90% confidence")
    assert is_within(certified, 30 * 20, 0.1)


@pytest.mark.parametrize("rows", [1, 4])
def test_at_most_bounds_a_calibrations_own_rate(rows):
    def body(rng):
        inputs = {"values": rng.random(30).repeat(rows) + rng.normal(0, 1e-3, 30 * rows)}
        subjects = {"subjects": np.arange(30).repeat(rows)} if rows > 1 else {}
        return {"inputs": inputs | subjects, "guarantee": "false_alarm"}

    issued = [made for _, made, _ in calibrations(200, body)]
    over = sum(1 - made["threshold"] > made["at_most"] for made in issued)
    assert is_within(over, 200, 0.1)
    assert over > 5 or rows > 1  # for single rows it is exact
    assert "average over calibration sets" in issued[0]["statement"]


def test_the_status_gives_the_rate_that_feedback_bets_against():
    engine = Engine()
    engine.calibrate(
        {"name": "alarm", "inputs": {"values": range(19)}, "guarantee": "false_alarm", "alpha": 0.05}
    )
    made = engine.calibrate({"name": "gate", "inputs": {"values": range(30)}, "correct": [True] * 30})
    assert engine.status("alarm")["feedback"]["tested_rate"] == pytest.approx(stats.beta.ppf(0.995, 1, 19))
    assert (engine.status("gate")["feedback"]["tested_rate"], made["at_most"]) == (0.1, None)
