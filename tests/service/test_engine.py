import asyncio
import json
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch

import demur
import demur_client
from demur import Engine
from demur_client import AsyncClient, Cascade, Client

LOGITS = np.random.default_rng(0).normal(0, 4, (200, 3)).astype(np.float16)
ALARM = {"name": "gate", "inputs": {"values": list(range(9))}, "guarantee": "false_alarm"}


def reason(engine, value=5, name="gate"):
    return engine.score({"values": [value], "calibration": name})["decisions"][0]["reason"]


@pytest.mark.parametrize(
    "as_given",
    [
        np.asarray,
        np.asfortranarray,
        lambda values: np.asarray(values).astype(np.asarray(values).dtype.newbyteorder(">")),
        lambda values: tuple(np.asarray(values)),
        lambda values: list(torch.tensor(values)),
        lambda values: torch.tensor(values, dtype=torch.float32, requires_grad=True),
        lambda values: pd.DataFrame(values) if np.ndim(values) == 2 else pd.Series(values),
    ],
)
def test_arrays_and_tensors_may_stand_anywhere(as_given):
    engine, labels = Engine(), LOGITS.argmax(1)
    want = engine.calibrate(
        {"name": "a", "inputs": {"logits": LOGITS.tolist(), "classes": [0, 1, 2]}, "labels": labels.tolist()}
    )
    inputs = {"logits": as_given(LOGITS), "classes": as_given([0, 1, 2])}
    got = engine.calibrate(
        {"name": np.str_("a"), "inputs": inputs, "labels": as_given(labels), "alpha": np.float64(0.1)}
    )
    assert got | {"version": 1, "created_at": want["created_at"]} == want
    assert (
        engine.score(inputs | {"calibration": "a"})["scores"]
        == engine.score({"logits": LOGITS.tolist()})["scores"]
    )


def test_arrays_inside_records_and_half_precision_tensors(api, device):
    engine, logits = Engine(), torch.randn(3, 2000, generator=torch.Generator().manual_seed(0)).bfloat16()
    got = engine.score({"token_logits": logits.to(device), "token_ids": logits.argmax(1).to(device)})
    want = api.score(token_logits=logits.tolist(), token_ids=logits.argmax(1).tolist())
    assert (got["uncertainty"], got["metadata"]["device"][:3]) == (
        pytest.approx(want["uncertainty"]),
        device.type[:3],
    )
    boxes = {"boxes": torch.tensor([[0, 0, 5, 5]]), "labels": np.array(["cat"]), "scores": torch.ones(1)}
    assert engine.score({"images": [{"passes": (boxes,)}]})["prediction"] == ["cat"]
    actions = [{"arm.pos": np.float32(step), "x.vel": torch.zeros(1)} for step in range(3)]
    assert engine.score({"episodes": [{"actions": actions}]})["scores"]["clock"] == [3]


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        ({"logits": [0, None]}, demur.InvalidRequestError),
        ({"logits": [0, 1], "a": 1, "b": 2}, demur.InvalidRequestError),
        ({"logits": {"shape": [10**6] * 2, "datatype": "FP32", "data": ""}}, demur.LimitError),
        ({"logits": [0, 1], "calibration": "absent"}, demur.UnknownCalibrationError),
        ({"logits": [0, 1], "calibration": "gate"}, demur.MisfitError),
        ({"prompts": [{"samples": ["a"]}], "equivalence": "nli"}, demur.UnavailableError),
    ],
)
def test_a_refusal_is_an_exception_with_the_routes_message(api, body, refusal):
    engine = Engine()
    engine.calibrate(ALARM), api.calibrate(**ALARM)
    problem = api.score(refusal.status, **body)
    with pytest.raises(refusal) as raised:
        engine.score(body)
    assert (str(raised.value), raised.value.errors) == (problem["detail"], problem.get("errors", []))
    with pytest.raises(demur_client.ApiError) as raised:
        Client(engine).score(**body)
    assert (raised.value.status, raised.value.detail) == (refusal.status, problem["detail"])


@pytest.mark.parametrize("value", [object(), np.array([1j]), {1, 2}])
def test_an_object_that_is_no_data_is_refused_with_its_place(value):
    with pytest.raises(demur.InvalidRequestError, match="episodes/0/tcp"):
        Engine().score({"episodes": [{"tcp": value}]})


def test_the_monitor_and_the_cascade_work_with_no_server():
    client, rng = Client(Engine()), np.random.default_rng(0)
    client.calibrate("arm", {"episodes": [{"actions": rng.normal(size=(9, 2))} for _ in range(19)]})
    monitor = client.monitor("arm", deadline=30)
    assert [monitor.step([0, step]).reason for step in (0, 0, 0, 0, 99)] == [None] * 4 + ["alarm"]
    client.calibrate("pets", {"logits": [[4, 0]] * 30}, labels=[0] * 30)
    cascade = Cascade(client, "pets", lambda x: ("small", {"logits": [x, 0]}), lambda _: "large")
    assert (cascade(9).answer, cascade(1).answer) == ("small", "large")
    client.delete_calibration("arm")
    assert ([each.name for each in client.calibrations()], client.info()["device"]) == (["pets"], "cpu")
    assert asyncio.run(AsyncClient(Engine()).score_custom([3])).uncertainty == [3]


@pytest.mark.parametrize("in_memory", [True, False])
def test_threads_may_share_an_engine(in_memory, database_url):
    engine = Engine(None if in_memory else database_url)

    def work(number):
        made = engine.calibrate(ALARM | {"inputs": {"values": [number] * 9}})
        pinned = f"gate@{made['version']}"
        return made["version"], reason(engine, number, pinned), reason(engine, number + 1, pinned)

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(work, range(64))) == [(version, None, "alarm") for version in range(1, 65)]


def test_on_a_shared_store_it_sees_what_a_replica_does(start_api, either_database):
    with start_api(database_url=either_database) as api, Engine(either_database) as engine:
        api.calibrate(**ALARM)
        assert reason(engine) is None
        api.calibrate(**ALARM | {"inputs": {"values": [0] * 9}})
        time.sleep(0.25)
        assert reason(engine) == "alarm"
        api.call(
            "/calibrations/gate@1/feedback",
            {"id": 1, "inputs": {"values": [9] * 99}, "correct": [True] * 99, "random": True},
        )
        time.sleep(0.25)
        assert (reason(engine, name="gate@1"), reason(engine)) == ("suspended", "alarm")
        api.delete("/calibrations/gate")
        time.sleep(0.25)
        for name in ("gate", "gate@1"):
            with pytest.raises(demur.UnknownCalibrationError):
                reason(engine, name=name)


@pytest.mark.parametrize(
    "newer",
    [
        lambda stored: stored.update(veto=1),
        lambda stored: stored.update(format=4),
        lambda stored: stored.update(scoring_revision=99),
        lambda stored: stored.update(kind="audio"),
        lambda stored: stored["gate"].update(veto=1),
        lambda stored: stored["gate"].update(rule="forest"),
        lambda stored: stored["guarantee"].update(veto=1),
        lambda stored: stored["options"].update(veto=1),
        lambda stored: stored["options"].update(unit="bans"),
        lambda stored: stored["traits"].update(veto={"near": 1}),
        lambda stored: stored.clear(),
    ],
)
def test_a_version_from_a_newer_release_abstains_and_harms_no_other(newer, database_url, tmp_path):
    with Engine(database_url) as engine:
        engine.calibrate(ALARM), engine.calibrate(ALARM | {"name": "other"})
    with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as database, database:
        stored = json.loads(database.execute("SELECT definition FROM calibration_versions").fetchone()[0])
        newer(stored)
        database.execute(
            "UPDATE calibration_versions SET definition = ? WHERE name = 'gate'", [json.dumps(stored)]
        )
    Engine(database_url).save(tmp_path / "backup.json")
    (moved := Engine()).load(tmp_path / "backup.json")
    for engine in (Engine(database_url), moved):
        assert (reason(engine), reason(engine, name="other")) == ("unreadable", None)
        listed = engine.calibrations()["calibrations"]
        assert ([each["state"] for each in listed], "gate@1" in listed[0]["warnings"][0]) == (
            ["unreadable", "holding"],
            True,
        )
        with pytest.raises(demur.MisfitError, match="cannot read"):
            engine.feedback("gate", {"id": 1, "inputs": {"values": [1]}, "correct": [True]})


def test_evaluating_reads_episodes_as_calibrating_does():
    rng, engine = np.random.default_rng(0), Engine()
    alive = [{"signals": {"probe": [None, value, value]}} for value in rng.random(200)]
    dying = [{"signals": {"probe": [None, 0, None]}}] * 50
    body = {"inputs": {"episodes": alive + dying}, "correct": [True] * 200 + [False] * 50}
    evaluation, made = engine.evaluate(body), engine.calibrate(body | {"name": "arm", "guarantee": "error"})
    rate = next(row for row in evaluation["tables"]["answer_rates"] if row["alpha"] == 0.1)
    assert (evaluation["metrics"]["auroc"], rate["answer_rate"], rate["threshold"]) == (
        1,
        0.8,
        made["threshold"],
    )


HOST = """
import gc, logging, os, signal, sys, threading, warnings
import ml_dtypes, numba, numpy as np, scipy.special, sqlalchemy, pydantic  # whatever these set is their own

def settings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return repr([
        dict(os.environ), warnings.filters, np.geterr(), np.random.get_state()[2],
        sys.getswitchinterval(), handlers, gc.isenabled(), gc.get_freeze_count(),
        logging.root.level, logging.root.handlers, threading.enumerate(),
    ])

before = settings()
from demur import Engine
for engine in (Engine(device="auto"), Engine(sys.argv[1])):
    engine.calibrate({"name": "pets", "inputs": {"logits": np.eye(3)[[0] * 30]}, "labels": np.zeros(30, int)})
    reply = engine.score({"logits": 9 * np.eye(3), "calibration": "pets"})
    assert reply["decisions"][0]["action"] == "answer"
assert settings() == before
print(*{"torch", "fastapi", "pandas", "sklearn"}.intersection(sys.modules))
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="auto then imports torch for the GPU")
def test_it_changes_no_setting_of_its_host_and_imports_nothing_heavy(database_url):
    run = subprocess.run([sys.executable, "-c", HOST, database_url], capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip(), run.stderr) == (0, "", "")
