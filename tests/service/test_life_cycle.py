"""Trying, staging, activating and watching versions."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from local_server import local_server
from typer.testing import CliRunner

from demur import Engine
from demur.cli import cli
from demur.errors import DemurError
from demur_client import Client


def alarm(engine, n=19, **fields):
    body = {"name": "gate", "inputs": {"values": range(n)}, "guarantee": "false_alarm"}
    return engine.calibrate(body | fields)


def served(engine):
    engine.resources.calibrations.catch_up()
    return engine.score({"values": [0], "calibration": "gate"})["metadata"]["calibration"]["version"]


def test_a_dry_run_replies_as_the_real_one_and_uses_no_number():
    engine = Engine()
    tried, made = alarm(engine, dry_run=True), alarm(engine)
    assert (tried["version"], made["version"]) == (None, 1)
    assert tried | {"version": 1, "is_active": True, "created_at": 0} == made | {"created_at": 0}


def test_a_name_with_only_a_staged_version_is_listed_and_not_served(either_database):
    with Engine(either_database) as engine:
        alarm(engine, activate=False)
        assert [each["is_active"] for each in engine.calibrations()["calibrations"]] == [False]
        assert (engine.status("gate")["active"], engine.status("gate")["version"]) == (None, 1)
        with pytest.raises(DemurError, match="No version of gate is active"):
            served(engine)
        assert engine.score({"values": [0], "calibration": "gate@1"})["decisions"][0]["action"] == "answer"
        engine.activate("gate", {"version": 1})
        engine.delete_calibration("gate")
        alarm(engine, activate=False)
        assert engine.status("gate")["active"] is None


def test_replicas_follow_a_rollback_and_an_episode_keeps_its_version(either_database):
    with Engine(either_database) as engine, Engine(either_database) as replica:
        episodes = {"episodes": [{"signals": {"probe": [n]}} for n in range(30)]}
        for _ in range(2):
            engine.calibrate({"name": "gate", "inputs": episodes})
        replica.resources.calibrations.catch_up()

        def step(state=None):
            episode = {"signals": {"probe": [0]}, "state": state}
            reply = replica.score({"episodes": [episode], "stream": True, "calibration": "gate"})
            return reply["metadata"]["calibration"]["version"], reply["details"]["episodes"][0]["state"]

        began, state = step()
        engine.activate("gate", {"version": 1})
        replica.resources.calibrations.catch_up()
        assert (began, step(state)[0], step()[0]) == (2, 2, 1)
        assert [each["is_active"] for each in replica.calibration_versions("gate")["calibrations"]] == [
            True,
            False,
        ]


def test_the_later_activation_stands_after_an_import(tmp_path):
    engine, robot, old, new = Engine(), Engine(), tmp_path / "old.json", tmp_path / "new.json"
    alarm(engine), alarm(engine), alarm(engine, activate=False)
    engine.save(old)
    robot.load(old)
    assert served(robot) == 2
    engine.activate("gate", {"version": 1})
    engine.save(new)
    robot.load(new), robot.load(old), engine.load(old)
    assert (served(robot), served(engine)) == (1, 1)


def test_status_adds_up_feedback_and_keeps_the_last_check():
    engine = Engine()
    alarm(engine, 99)
    for batch in range(130):
        inputs = {"values": [0] * 19 + [500]}
        engine.feedback("gate", {"id": batch, "inputs": inputs, "correct": [True] * 20})
    engine.check("gate", {"inputs": {"values": range(200, 299)}})
    status = Client(engine).status("gate")
    assert (status.state, status.watched, status.feedback["n"]) == ("holding", True, 2600)
    assert status.feedback["observed_error"] == pytest.approx(0.05)
    assert status.last_check["shifted"]
    assert len(engine.resources.calibrations.standing("gate").watch.history) == 120


def test_a_batch_that_is_mostly_a_review_queue_gets_a_warning_and_a_random_sample_none():
    rng, demur = np.random.default_rng(0), Client(Engine())
    logits = rng.normal(0, 4, (3000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    demur.calibrate("sets", {"logits": logits[:1000]}, labels=labels[:1000], guarantee="coverage")
    decisions, labels = demur.score_logits(logits[1000:], calibration="sets").decisions, labels[1000:]

    def warnings(rows):
        kept = [decisions[row] for row in rows]
        return demur.feedback("sets@1", str(rows), decisions=kept, labels=labels[rows]).warnings

    assert sum(bool(warnings([*range(start, start + 20)])) for start in range(0, 2000, 20)) <= 1
    queue, answers = ([row for row, each in enumerate(decisions) if bool(each) is go] for go in (False, True))
    assert "review queue" in warnings(queue[:19] + answers[:1])[0]


ANSWER, SUSPENDED = {"action": "answer", "reason": None}, {"action": "abstain", "reason": "suspended"}


@pytest.mark.parametrize(
    ("reference", "fields", "words"),
    [
        ("gate", {}, "name@n"),
        ("gate@1", {"inputs": {"values": [0]}}, "exactly one of"),
        ("gate@1", {"decisions": ["answer"]}, "as it was returned"),
        ("gate@1", {"decisions": [{"action": "abstain"}]}, "as it was returned"),
        ("gate@1", {"decisions": [{"action": "abstain", "reason": ["alarm"]}]}, "as it was returned"),
        ("gate@1", {"decisions": [SUSPENDED]}, "would have done"),
        ("gate@1", {"decisions": []}, "must not be empty"),
        ("gate@1", {"correct": [True, True]}, "2 entries for 1"),
        ("gate@1", {"correct": None, "labels": [0]}, "send correct"),
    ],
)
def test_decisions_that_cannot_be_read_count_for_nothing(reference, fields, words):
    alarm(engine := Engine())
    with pytest.raises(DemurError, match=words):
        engine.feedback(reference, {"id": 1, "decisions": [ANSWER], "correct": [True]} | fields)
    assert not engine.status("gate")["watched"]


def test_the_commands_try_stage_activate_and_watch(tmp_path, database_url):
    def run(*arguments, status=0):
        result = CliRunner().invoke(cli, list(map(str, arguments)), env={"DEMUR_DATABASE_URL": database_url})
        assert result.exit_code == status, result.output
        return result.output

    table, log = tmp_path / "results.csv", tmp_path / "decisions.jsonl"
    table.write_text("truth,cat,dog,site\n" + "cat,0.9,0.1,a\ndog,0.1,0.9,b\n" * 40)
    read = (table, "--name", "pets", "--label", "truth", "--prob", "cat", "--prob", "dog")
    assert "nothing was stored" in run("calibrate", *read, "--dry-run")
    assert "pets@1, which is not active" in run("calibrate", *read, "--no-activate")
    table.write_text("truth,cat,dog,site\n" + "cat,0.9,0.1,a\ncat,0.1,0.9,b\ndog,0.4,0.6,b\ndog,0.1,0.9,a\n")
    rows = [
        line.split() for line in run("calibrations", "back-test", *read, "--segment", "site").splitlines()
    ]
    assert rows[-3:] == [
        ["this", "file", "4", "75.0%", "33.3%", "3"],
        ["this", "file", "a", "2", "100.0%", "0.0%", "2"],
        ["this", "file", "b", "2", "50.0%", "100.0%", "1"],
    ]
    assert "pets now means pets@1" in run("calibrations", "activate", "pets", 1)
    assert run("calibrations", "list", "pets").split()[-2:] == ["no", "yes"]  # watched, and active

    record = json.dumps({"decision": ANSWER, "prediction": "cat", "label": "dog"}) + "\n"
    log.write_text(record + "\n" + record.replace("dog", "fox"))
    assert "line 3: label" in run("calibrations", "feedback", "pets@1", log, status=1)
    log.write_text(record * 30)
    assert "violated" in run("calibrations", "feedback", "pets@1", log)
    assert "counted before" in run("calibrations", "feedback", "pets@1", log)
    assert json.loads(run("calibrations", "status", "pets"))["feedback"]["n"] == 30
    assert run("calibrations", "list").split()[-2:] == ["yes", "yes"]


def test_activating_loses_no_request_and_a_kill_no_activation(database_url):
    with (
        local_server(DEMUR_DATABASE_URL=database_url) as first,
        local_server(DEMUR_DATABASE_URL=database_url) as second,
        Client(first.url) as one,
        Client(second.url) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        for n in (19, 99):
            one.calibrate("gate", {"values": list(range(n))}, guarantee="false_alarm")

        def version_at(replica):
            reply = replica.score_custom([50], calibration="gate")
            version = reply.metadata["calibration"]["version"]
            assert bool(reply.decision) == (version == 2)
            return version

        def serve(replica):
            while not done:
                version_at(replica)

        done, deadline = False, time.monotonic() + 60
        serving = [pool.submit(serve, replica) for replica in (one, other)]
        try:
            for version, here, there in [(1, one, other), (2, other, one)] * 3:
                here.activate("gate", version)
                assert version_at(here) == version
                while version_at(there) != version:
                    assert time.monotonic() < deadline
        finally:
            done = True
        for each in serving:
            each.result()
        one.activate("gate", 1)
        first.process.kill(), second.process.kill()
    with Engine(database_url) as engine:
        assert served(engine) == 1
