"""Where a job runs must not change its reply."""

import asyncio
import multiprocessing
import multiprocessing.connection
import os
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from processes import eventually

import demur
from demur.errors import UnavailableError
from demur.scoring import runtime
from demur.scoring.runtime import Runtime
from demur.server.jobs import placement
from demur.server.jobs.helpers import Helpers
from demur.server.jobs.job import Job
from demur.server.settings import Settings
from demur_client.encoding import pack

MSGPACK = {"content-type": "application/msgpack"}
VALUES = np.random.default_rng(0).random(5000).tolist()


def test_a_helper_process_gives_what_a_thread_does(start_api, monkeypatch):
    monkeypatch.setattr(placement, "_THREAD_SECONDS", 0.002)
    with start_api(job_processes=1) as api:
        assert multiprocessing.active_children() == []
        api.calibrate({"values": VALUES[:9]}, guarantee="false_alarm")
        assert api.score(values=VALUES, calibration="gate")["metadata"]["calibration"]["version"] == 1
        (helper,) = multiprocessing.active_children()
        api.calibrate({"values": VALUES}, guarantee="false_alarm")
        assert api.score(values=[1], calibration="gate")["metadata"]["calibration"]["version"] == 2
        assert api.score(422, values=[*VALUES, None])["errors"][0]["pointer"] == "/values/5000"
        assert len(api.score(422, values=VALUES, a=1, b=2)["errors"]) == 2
        api.score(404, values=VALUES, calibration="absent")
        long_sample = {"prompts": [{"samples": ["x" * 500_000]}], "equivalence": "nli"}
        assert "DEMUR_NLI_MODEL" in api.score(503, **long_sample)["detail"]

        helper.kill()
        helper.join()
        from_helper = api.score(values=VALUES, calibration="gate")
        assert [child.pid for child in multiprocessing.active_children()] not in ([], [helper.pid])
    assert multiprocessing.active_children() == []
    with start_api() as api:
        assert api.score(values=VALUES, calibration="gate") == from_helper


def test_what_a_helper_picks_for_an_audit_reaches_the_store(start_api, monkeypatch):
    monkeypatch.setattr(placement, "_THREAD_SECONDS", 0)
    with start_api(job_processes=1) as api:
        api.put("/calibrations/gate/audit", json={"share": 1})
        for count in (3, 300):  # the records of a few rows are made later, by the worker
            reply = api.score(values=VALUES[:count], calibration="gate")
            assert all(decision["audit_id"] for decision in reply["decisions"])
        assert len(multiprocessing.active_children()) == 1
        assert api.get("/calibrations/gate/audit").json()["n_waiting"] == 303


def test_a_helper_starts_when_needed_and_exits_when_idle(start_api):
    with start_api(job_processes=1, helper_idle_s=0.3) as api:
        api.call("/evaluate", {"inputs": {"values": [0, 1]}, "correct": [True, False]})
        (helper,) = multiprocessing.active_children()
        assert multiprocessing.connection.wait([helper.sentinel], timeout=30)


@pytest.mark.parametrize("shape", [(2, 3000), (7, 32_064), (100, 8000), (300, 40)])
def test_bytes_and_lists_of_any_size_give_the_same(api, shape):
    logits = np.random.default_rng(0).standard_normal(shape, np.float32)
    want = api.score(token_logits=logits.tolist())
    for form in (logits, logits.tolist(), list(logits)):
        assert api.post("/score", content=pack({"token_logits": form}), headers=MSGPACK).json() == want


def test_a_boolean_among_many_numbers_is_found(api):
    assert api.score(422, values=[*VALUES, 1, False])["errors"][0]["pointer"] == "/values/5001"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
        MemoryError(),
    ],
)
def test_running_out_of_memory_is_a_503_and_the_next_request_works(api, monkeypatch, error):
    def exhausted(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr("demur.scoring.kinds.classifier.score_logits", exhausted)
        assert "out of memory" in api.score(503, logits=[0, 1])["detail"]
    assert api.score(logits=[0, 1])["prediction"] == [1]


def test_auto_touches_a_gpu_only_for_a_text_model(monkeypatch, start_api):
    asked = []
    monkeypatch.setattr(runtime, "_count_gpus", lambda: asked.append("GPU") or 1)
    with start_api(device="auto") as api:
        assert api.score(token_logits=np.zeros((1, 70_000)).tolist())["metadata"]["device"] == "cpu"
        assert (api.get("/info").json()["device"], asked) == ("cpu", [])
    assert Runtime("auto").devices_for_models() == ["cuda:0", "cpu"]

    named = Runtime("cuda")
    named.device = "meta"
    placed = named.place(np.zeros((4, 10), np.float16))
    assert (placed.device.type, placed.dtype) == ("meta", torch.float16)


@pytest.mark.parametrize(("device", "loaded_on"), [("auto", "cpu"), ("cuda", None)])
def test_under_auto_a_text_model_leaves_a_full_gpu_alone(monkeypatch, device, loaded_on):
    def load(name, device):
        if device != "cpu":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return name

    monkeypatch.setattr(runtime, "_count_gpus", lambda: 1)
    monkeypatch.setattr(demur.scoring, "text_models", SimpleNamespace(Embedder=load), raising=False)
    slot = Runtime(device, embedding_model="small").embedder
    if loaded_on is None:
        with pytest.raises(UnavailableError):
            slot.get()
    else:
        assert (slot.get(), slot.device) == ("small", loaded_on)


def test_closing_does_not_wait_for_a_helper_that_is_at_work():
    async def close_during_a_job():
        helpers, others = Helpers(None, Settings()), set(multiprocessing.active_children())
        job = asyncio.create_task(helpers.perform(Job("score", None, ""), b'{"values": [1]}'))
        await asyncio.to_thread(eventually, lambda: set(multiprocessing.active_children()) - others)
        (helper,) = set(multiprocessing.active_children()) - others
        os.kill(helper.pid, signal.SIGSTOP)
        try:
            await asyncio.wait_for(asyncio.to_thread(helpers.close), 20)
        finally:
            helper.kill()
        with pytest.raises(UnavailableError):
            await job

    asyncio.run(close_during_a_job())
