"""Episodes that were stopped have no outcome, and a robot's gate counts episodes rather than steps."""

import numpy as np
import pandas as pd
import pytest
from test_pages import page, words

from demur import Engine
from demur_client import Client, InvalidRequestError

GOOD = [{"signals": {"load": [0.0, 0.0, peak, 0.0]}} for peak in np.linspace(0.1, 1, 40)]
STOPPED = {"signals": {"load": [0.0, 0.0, 5.0]}}
WENT_ON = {"signals": {"load": [0.0, 0.0, 5.0, 0.0]}}
UNKNOWN = {
    "list": [True, True, None],
    "array": np.array([1, 1, np.nan]),
    "objects": pd.Series([True, True, None]),
    "objects with NaN": pd.Series([True, True, np.nan]),
    "nullable": pd.Series([True, True, None], dtype="boolean"),
}


@pytest.fixture
def demur(database_url):
    with Engine(database_url) as engine:
        client = Client(engine)
        client.calibrate("arm", {"episodes": GOOD})
        yield client


@pytest.mark.parametrize("correct", UNKNOWN.values(), ids=UNKNOWN)
def test_an_unknown_outcome_is_refused_wherever_a_rate_is_taken(demur, correct):
    inputs = {"episodes": [*GOOD[:2], STOPPED]}
    for attempt in (
        lambda: demur.calibrate("again", inputs, correct=correct),
        lambda: demur.calibrate("again", inputs, correct=correct, score="auto"),
        lambda: demur.evaluate(inputs, correct=correct),
        lambda: demur.evaluate(inputs | {"calibration": "arm"}, correct=correct),
    ):
        with pytest.raises(InvalidRequestError, match=r"correct/2.*unknown in 1 of the 3.*beforehand"):
            attempt()


@pytest.mark.parametrize("form", ["inputs", "decisions"])
def test_feedback_with_an_unknown_outcome_counts_for_nothing_and_spares_its_id(demur, form):
    inputs = {"episodes": [*GOOD[:2], WENT_ON]}
    decisions = demur.score_rollouts(inputs["episodes"], calibration="arm").decisions
    batch = {form: inputs if form == "inputs" else decisions}
    for correct in UNKNOWN.values():
        reply = demur.feedback("arm@1", "monday", correct=correct, **batch)
        assert (reply.counted, reply.n, demur.status("arm").watched) == (False, 0, False)
        assert "outcome is unknown" in reply.warnings[0]
    assert demur.feedback("arm@1", "monday", correct=[True, True, False], **batch).n == 2


@pytest.mark.parametrize(
    ("last", "succeeded", "n_counted"),
    [(STOPPED, False, 0), (STOPPED, True, 3), (WENT_ON, False, 2), (STOPPED | {"free_run": True}, False, 2)],
)
def test_a_failure_that_ends_at_this_gates_alarm_is_unknown_too(demur, last, succeeded, n_counted):
    reply = demur.feedback("arm", "a", {"episodes": [*GOOD[:2], last]}, correct=[True, True, succeeded])
    assert reply.n == n_counted


@pytest.mark.parametrize("score", ["max_action_acceleration", "max_chunk_jump", "clock"])
def test_an_alarm_anywhere_in_the_last_query_may_have_ended_the_episode(demur, score):
    def episode(queries, jolt_in=None):
        chunks = np.random.default_rng(queries).random((queries, 4, 2)) * 0.01
        if jolt_in is not None:
            chunks[jolt_in, 0] = 9
        return {"chunks": chunks, "actions": chunks.reshape(-1, 2)}

    demur.calibrate("arm", {"episodes": [episode(5)] * 30, "stride": 4}, score=score)
    for queries, is_counted in ((6, False), (7, True)):
        inputs = {"episodes": [episode(5), episode(queries, jolt_in=5)]}
        assert demur.feedback("arm", str(queries), inputs, correct=[True, False]).counted == is_counted


def test_a_back_test_refuses_stopped_episodes_and_tells_of_a_few(demur):
    def back_test(failures):
        inputs = {"episodes": GOOD + failures, "calibration": "arm"}
        return demur.evaluate(inputs, correct=[True] * len(GOOD) + [False] * len(failures))

    with pytest.raises(InvalidRequestError, match="ends at its alarm"):
        back_test([STOPPED] * 3)
    assert "1 of the failed episodes end at their alarm" in str(back_test([STOPPED, WENT_ON, WENT_ON]))


def test_a_null_verdict_on_anything_but_an_episode_is_still_bad_input(api):
    refusal = api.calibrate({"probs": [[0.9, 0.1]] * 2}, 422, correct=[True, None])
    assert "true or false" in refusal["detail"]


def stream(api, loads):
    state = None
    for load in loads:
        episode = {"signals": {"load": [load]}, "state": state}
        reply = api.score(episodes=[episode], calibration="gate", stream=True)
        state = reply["details"]["episodes"][0]["state"]


def test_the_pages_and_the_metrics_count_each_episode_and_its_stop_once(api):
    api.calibrate({"episodes": GOOD})
    for _ in range(30):
        stream(api, [0, 0, 5])
    for path in ("/ui", "/ui/gate"):
        assert "stopped 100% calibrated 7.5% Stopped, of 30 episodes" in words(page(api, path))
    assert "1 answering far less than calibrated" in page(api)

    stream(api, [0, 5, 5, 5])
    stream(api, [0, None, 0, 5])
    stream(api, [0, 0, 0, 0])
    api.score(episodes=[*GOOD[:6], WENT_ON], calibration="gate")
    assert "stopped 82.5%" in words(page(api))
    metrics = api.get("/metrics").text
    assert 'demur_episodes_total{calibration="gate",version="1"} 40.0' in metrics
    assert 'demur_episodes_stopped_total{calibration="gate",version="1"} 33.0' in metrics
