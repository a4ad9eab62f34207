import pytest

SURE = {"inputs": {"values": [0.1] * 100}, "correct": [True] * 100}


def feedback(api, batch, status=200, **body):
    return api.call("/calibrations/gate/feedback", {"id": batch, **body}, status)


def test_only_answers_count_and_a_batchs_order_does_not(api):
    api.calibrate(**SURE)
    inputs = {"values": [0.1] * 1000 + [0.9] * 500, "calibration": "gate"}
    reply = feedback(api, "sorted", inputs=inputs, correct=[False] * 90 + [True] * 910 + [False] * 500)
    assert (reply["state"], reply["n"]) == ("holding", 1000)


@pytest.mark.parametrize(("on_violation", "reason"), [("suspend", "suspended"), ("report", None)])
def test_a_refuted_version_stays_refuted(api, on_violation, reason):
    api.calibrate(**SURE, on_violation=on_violation)
    assert feedback(api, 1, **SURE | {"correct": [False] * 100})["state"] == "violated"
    assert feedback(api, 2, inputs={"values": [0.1] * 5000}, correct=[True] * 5000)["evidence"] >= 1000
    reply = api.score(values=[0.1], calibration="gate@1")
    assert (reply["decisions"][0]["reason"], "refuted" in reply["metadata"]["warnings"][0]) == (reason, True)
    assert 'demur_calibration_violated{calibration="gate",version="1"} 1.0' in api.get("/metrics").text


def test_intervals_are_refuted_by_their_misses(api):
    api.calibrate({"predictions": [0] * 99}, labels=list(range(99)))
    assert feedback(api, 1, inputs={"predictions": [0] * 99}, labels=list(range(99)))["state"] == "holding"
    assert (
        feedback(api, 2, inputs={"predictions": [0] * 99}, labels=list(range(50, 149)))["state"] == "violated"
    )
    assert api.score(predictions=[0], calibration="gate")["decisions"][0]["interval"] is None
    assert "no score" in api.call("/calibrations/gate/check", {"inputs": {"predictions": [0]}}, 422)["detail"]


def test_one_failing_class_refutes_a_promise_for_every_class(api):
    right = {"inputs": {"probs": [[0.9, 0.1, 0], [0.1, 0.9, 0]] * 99}, "labels": [0, 1] * 99}
    api.calibrate(**right, guarantee="coverage", per_class=True)
    reply = feedback(api, 1, inputs={"probs": [[0.9, 0.1, 0]] * 1025}, labels=[0] * 1000 + [1] * 20 + [2] * 5)
    assert (reply["state"], reply["n"]) == ("violated", 1020)


def test_an_alarm_is_refuted_only_by_good_episodes(api):
    def episodes(values):
        return {"episodes": [{"signals": {"probe": [None, value, value]}} for value in values]}

    api.calibrate(episodes(range(99)))
    reply = feedback(api, 1, inputs=episodes([500] * 50), correct=[False] * 50)
    assert [reply[key] for key in ("state", "n", "evidence", "counted")] == ["holding", 0, 1, True]
    assert api.call("/calibrations/gate/check", {"inputs": episodes([500] * 50)})["shifted"]
    assert not api.call("/calibrations/gate/check", {"inputs": episodes(range(0, 99, 2))})["shifted"]
    assert (
        feedback(api, 2, inputs=episodes([None] * 50), correct=[True] * 50, random=True)["state"]
        == "violated"
    )
    assert api.reasons(episodes=episodes([0])["episodes"], stream=True) == ["suspended"]


def test_one_bad_response_is_one_draw(api):
    def responses(count, claims, claim="Cats purr."):
        return {"responses": [{"claims": [claim] * claims, "samples": ["Cats purr."]}] * count}

    api.calibrate(responses(60, 2), correct=[True] * 120)
    reply = feedback(api, 1, inputs=responses(1, 500), correct=[False] * 500)
    assert (reply["state"], reply["n"]) == ("holding", 1)
    shifts = [
        api.call("/calibrations/gate/check", {"inputs": responses(n, 50, "No.")})["shifted"] for n in (1, 30)
    ]
    assert shifts == [False, True]


def test_feedback_that_cannot_count_is_refused_and_leaves_its_id_free(api):
    feedback(api, 1, 404, **SURE)
    api.calibrate(**SURE, guarantee="empirical")
    feedback(api, 1, 422, **SURE)
    api.calibrate(**SURE)
    feedback(api, 1, 422, inputs=SURE["inputs"])
    feedback(api, 1, 409, **SURE | {"inputs": SURE["inputs"] | {"context": "another model"}})
    feedback(api, 1, 409, **SURE | {"inputs": SURE["inputs"] | {"calibration": "gate@1"}})
    feedback(api, "", 422, **SURE)
    replies = [feedback(api, 1, **SURE) for _ in range(2)]
    assert [(each["n"], each["counted"]) for each in replies] == [(100, True), (100, False)]


def test_the_score_key_may_check_but_not_give_feedback(start_api):
    with start_api(api_key="all", score_key="read") as api:
        api.headers["authorization"] = "Bearer all"
        api.calibrate(**SURE)
        api.headers["authorization"] = "Bearer read"
        feedback(api, 1, 403, **SURE)
        assert api.call("/calibrations/gate/check", {"inputs": SURE["inputs"]})["p_value"] == 1
