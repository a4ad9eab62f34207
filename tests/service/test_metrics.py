import os
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from gallery import calibrate, every_state, refute
from populations import POPULATIONS
from processes import eventually
from shown import series

from demur.engine.replies.result import Tally
from demur.scoring.items.decisions import REASONS
from demur.server.live.counts import LiveCounts

RULES = Path(__file__).parents[2] / "deploy" / "alerts.yaml"


def violated(api):
    return series(api, "demur_calibration_violated", "calibration", "version")


def out_of_service(api):
    return set(series(api, "demur_calibration_out_of_service", "calibration", "version", "reason"))


def decisions(api):
    return series(api, "demur_gate_decisions_total", "calibration", "version", "action", "reason")


@pytest.fixture
def clock(monkeypatch):
    now = [1_800_000_000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_decisions_carry_their_version_and_reason_and_the_released_series_add_them_up(api):
    for _ in range(2):
        calibrate(api.app.state.engine, "gate")
    api.score(values=[0, 0, 9], calibration="gate")
    api.score(values=[9], calibration="gate@1")
    assert decisions(api) == {
        ("gate", "2", "answer", "none"): 2,
        ("gate", "2", "abstain", "above_threshold"): 1,
        ("gate", "1", "answer", "none"): 0,
        ("gate", "1", "abstain", "above_threshold"): 1,
    }
    assert series(api, "demur_decisions_total", "calibration", "action") == {
        ("gate", "answer"): 2,
        ("gate", "abstain"): 2,
    }
    assert series(api, "demur_abstain_rate", "calibration") == {("gate",): 0.5}
    assert series(api, "demur_active_version", "calibration") == {("gate",): 2}


def test_refusals_count_for_the_calibration_that_they_name_and_made_up_names_make_no_series(start_api):
    with start_api() as api:
        for name in ("served", "refused"):
            api.calibrate({"values": list(range(19))}, name=name, guarantee="false_alarm")
        api.score(values=[0], calibration="served")
        api.score(values=[0])
        api.score(409, logits=[0, 1], calibration="refused")
        api.score(409, logits=[0, 1], calibration="refused@1")
        api.score(422, values="none", calibration="refused")
        api.score(404, values=[0], calibration="made-up")
        api.score(422, values=[0], calibration=["made-up"])
        misfit = {"inputs": {"logits": [[0, 1]]}}
        api.call("/calibrations/refused/feedback", misfit | {"id": "a", "correct": [True]}, 409)
        api.call("/calibrations/made-up/check", misfit, 404)
        api.call("/score/custom", {"values": "none", "calibration": "refused"}, 422)
        assert series(api, "demur_calibration_requests_total", "calibration", "route", "status") == {
            ("served", "/score", "200"): 1,
            ("refused", "/score", "409"): 2,
            ("refused", "/score", "422"): 1,
            ("refused", "/score/custom", "422"): 1,
            ("refused", "/calibrations/{name}/feedback", "409"): 1,
            ("(unknown)", "/score", "404"): 1,
            ("(unknown)", "/calibrations/{name}/check", "404"): 1,
        }
        sizes = series(api, "demur_calibration_size", "calibration", "version")
        assert sizes == {("served", "1"): 19, ("refused", "1"): 19}


def test_a_refusal_in_a_helper_counts_for_its_calibration(start_api, monkeypatch):
    with start_api(job_processes=1) as api:
        calibrate(api.app.state.engine, "gate")
        monkeypatch.setattr("demur.server.jobs.dispatch.place", lambda _: "helper")
        api.score(409, logits=[0, 1], calibration="gate")
        counts = series(api, "demur_calibration_requests_total", "calibration", "route", "status")
        assert counts == {("gate", "/score", "409"): 1}


def test_every_state_shows_and_no_callers_segment_makes_a_series(api, database_url):
    every_state(api.app.state.engine, database_url)
    api.app.state.calibrations.catch_up()
    api.score(values=[0, 0], segments=["south", "made-up"], calibration="partly")
    assert {name for (name, _), value in violated(api).items() if value} == {
        "suspended",
        "reported",
        "partly",
    }
    assert out_of_service(api) == {(name, "1", name) for name in ("suspended", "outdated", "unreadable")}
    segments = series(api, "demur_segment_suspended", "calibration", "version", "segment")
    assert segments == {("partly", "1", "south"): 1}
    assert "made-up" not in api.get("/metrics").text


def test_a_pinned_version_shows_on_every_worker_for_as_long_as_it_is_used(
    start_api, clock, tmp_path, monkeypatch
):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    with start_api() as serving:
        engine = serving.app.state.engine
        calibrate(engine, "gate"), refute(engine, "gate")
        serving.score(values=[0], calibration="gate")
        calibrate(engine, "gate")
        with start_api() as scraped:
            assert violated(scraped) == {("gate", "2"): 0}
            assert serving.reasons("gate@1", values=[0]) == ["suspended"]
            assert violated(scraped) == {("gate", "1"): 1, ("gate", "2"): 0}
            assert out_of_service(scraped) == {("gate", "1", "suspended")}
            assert "1 suspended (pinned)" in scraped.get("/ui").text
            clock[0] += 16 * 60
            assert (violated(scraped), out_of_service(scraped)) == ({("gate", "2"): 0}, set())

            serving.score(values=[0], calibration="gate@1")
            scraped.delete("/calibrations/gate")
            assert violated(scraped) == {}
            clock[0] += 25 * 3600
            assert (decisions(scraped), series(scraped, "demur_abstain_rate", "calibration")) == (
                {},
                {("gate",): 1},
            )


def test_the_objects_that_a_closed_recall_gate_keeps_are_no_answers(api):
    inputs, truth = POPULATIONS["detections"].sample(30)
    api.calibrate(inputs | {"segments": "day"}, **truth, guarantee="recall")
    assert api.reasons(images=inputs["images"][:2], segments="night") == [None] * 4
    assert decisions(api) == {("gate", "1", "answer", "none"): 0, ("gate", "1", "abstain", "uncalibrated"): 4}


def test_counts_of_several_workers_match_a_log_of_every_call(clock, tmp_path):
    rng, workers, log = np.random.default_rng(0), [LiveCounts(tmp_path) for _ in range(3)], []
    names = [f"{number:064}" for number in range(150)]
    for _ in range(3000):
        clock[0] += rng.exponential(4)
        key, reason = (names[rng.integers(150)], int(rng.integers(1, 3))), REASONS[rng.integers(len(REASONS))]
        workers[rng.integers(3)].add(Tally(*key, {reason: 1}), is_pinned=False)
        log.append((clock[0], key, reason))
    live = workers[0].read()
    assert 55 * 60 <= clock[0] - live.first_slot_at <= 3600 < clock[0] - live.started_at
    ever = Counter((key, reason) for _, key, reason in log)
    lately = Counter((key, reason) for at, key, reason in log if at >= live.first_slot_at)
    assert live.places.keys() == {key for key, _ in ever}
    for key in live.places:
        assert live.of(key).totals.tolist() == [ever[key, reason] for reason in REASONS]
        assert live.of(key).slots.sum(axis=0).tolist() == [lately[key, reason] for reason in REASONS]


@pytest.fixture
def promtool():
    if shutil.which("promtool") is None:
        (pytest.fail if os.environ.get("REQUIRE_PROMTOOL") else pytest.skip)("promtool is not installed")

    def run(*arguments, given=None):
        done = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_the_alert_rules_fire_when_they_should(promtool):
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))


def test_prometheus_reads_the_metrics_and_the_rules_name_only_those(promtool, api):
    engine, odd = api.app.state.engine, 'a "b"\\\n} 1'
    calibrate(engine, "gate", {"segments": odd}), refute(engine, "gate", segments=odd)
    calibrate(engine, "whole"), refute(engine, "whole")
    api.score(values=[0], calibration="whole")
    api.calibrate({"episodes": (episodes := [{"signals": {"load": [n]}} for n in range(9)])}, name="arm")
    api.score(episodes=episodes, calibration="arm")
    api.put("/calibrations/new/audit", json={"share": 1})
    api.put("/calibrations/moving/audit", json={"share": 1})
    calibrate(engine, "moving", adaptive=True)
    api.app.state.audits.count_loss("new", "fault", 1)
    eventually(lambda: api.app.state.audits.as_last_swept)
    promtool("check", "metrics", given=(text := api.get("/metrics").text))
    assert list(series(api, "demur_segment_suspended", "calibration", "version", "segment")) == [
        ("gate", "1", odd)
    ]
    assert set(re.findall(r"(?<![:\w])demur_\w+", RULES.read_text())) <= set(
        re.findall(r"^demur_\w+", text, re.M)
    )


def test_the_last_few_unknown_segments_of_all_workers_are_kept_for_an_hour(clock, tmp_path):
    one, other = LiveCounts(tmp_path), LiveCounts(tmp_path)
    calls = [(one, name) for name in "abcdeaf"] + [(other, "f"), (other, "東" * 999)]
    for worker, name in calls:
        clock[0] += 1
        worker.add(Tally("gate", 1, {"uncalibrated": 1}, unknown_segments=[name]), is_pinned=False)
    assert one.read().unknown_segments == {("gate", 1): ["東" * 20 + "...", "f", "a", "e", "d"]}
    clock[0] += 3600
    assert one.read().unknown_segments == {}
