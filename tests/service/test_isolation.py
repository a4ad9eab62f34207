"""Costly requests, callers who hang up or stall, and where each job runs. Timings are in benchmarks/."""

import asyncio
import base64
import json
import multiprocessing
import socket
import threading
import time
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest
from costly_requests import COSTLY, int8, sources
from local_server import local_server
from pydantic import BaseModel
from timing import memory_mb

from demur import Engine
from demur.engine.operations.table import OPERATIONS
from demur.reading.formats.completions.generation import Generation
from demur.reading.formats.completions.logprobs import TopTokens
from demur.reading.wire.body import parse_body
from demur.reading.wire.fields import JsonNumpyTensor, OpenInferenceTensor
from demur.reading.wire.reading_cost import glance
from demur.server.jobs.job import Job, read
from demur.server.jobs.lanes import Lane
from demur.server.jobs.placement import place
from demur_client.encoding import pack

pytestmark = pytest.mark.stress

MSGPACK = "application/msgpack"
STEP = {"episodes": [{"chunks": np.zeros((1, 32, 50, 14), np.float32)}], "stride": 8, "stream": True}
LONG_JOB = {"episodes": [{"chunks": int8(3000, 512, 2, 1)}], "stride": 1}  # a minute's work


def places(operation, document, as_json=False):
    """Where it is read, and where it runs."""
    body = json.dumps(document, default=np.ndarray.tolist).encode() if as_json else pack(document)
    job = Job(operation, None, "" if as_json else MSGPACK)
    task = read(Engine().resources, job, parse_body(body, job.content_type))
    return place(glance(body, job.content_type, operation == "score")[0]), place(task.cost())


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("`hdbscan`", 10_000),
        ("rollouts, 512 sampled chunks", 31),
        ("detections, empty passes", 4),
        ("claims x samples", 1000),
        ("`/fuse`, sources", 200),
        ("samples, combining marks", 300_000),
        ("DUQ, rows x centroids", 1000),
    ],
)
def test_a_small_body_that_asks_for_long_work_goes_to_the_helper(name, size):
    assert places(COSTLY[name].path[1:], COSTLY[name].body(size))[1] == "helper"


def test_a_robots_step_never_shares_a_queue_with_a_batch():
    assert places("score", STEP) in (("spot", "steps"), ("spot", "spot"))
    assert places("score", STEP, as_json=True)[0] == "steps"
    assert "steps" not in places("score", STEP | {"stream": False})
    assert places("score", {"token_logits": np.zeros((7, 32_064), np.float32)}) == ("spot", "spot")
    assert places("dependence", {"variables": int8(2, 2_000_000)})[0] == "helper"


@pytest.mark.parametrize("as_json", [False, True])
def test_a_language_models_reply_is_not_taken_for_a_robots_step(as_json):
    words = ["stream", "episodes"] * 200
    listed = [{"token": word, "logprob": -0.5, "top_logprobs": []} for word in words]
    chat = {"choices": [{"message": {"content": "".join(words)}, "logprobs": {"content": listed}}]}
    assert "steps" not in places("score", {"prompts": [{"answer": chat}]}, as_json)
    own_route = {"content": "Oslo", "stop": True, "generation_settings": {"stream": True}}
    assert "steps" not in places("score", {"prompts": [{"answer": own_route}] * 100}, as_json)
    assert "steps" not in places("score", STEP | {"stream": False}, as_json)


@pytest.mark.parametrize("grouping", ["wbf", "hdbscan"])
def test_quadratic_groupings_have_a_limit(api, grouping):
    body = json.loads(json.dumps(COSTLY["`hdbscan`"].body(10_001), default=np.ndarray.tolist))
    assert "10000" in api.score(413, **body | {"grouping": grouping})["detail"]


def test_validation_stops_at_the_first_faults_everywhere(api):
    unvalidated = (
        OpenInferenceTensor,
        JsonNumpyTensor,
        Generation,
        TopTokens,
    )  # readers of their own make these

    def unbounded(schema):
        if isinstance(schema, dict) and not any(
            schema.get("cls") is each or f".{each.__name__}:" in str(schema.get("ref"))
            for each in unvalidated
        ):
            checked = schema.get("items_schema") or schema.get("values_schema") or {"type": "any"}
            if (
                schema.get("type") in ("list", "dict")
                and checked["type"] != "any"
                and not schema.get("fail_fast")
            ):
                yield schema
            schema = [
                value
                for key, value in schema.items()
                if key not in ("json_schema_input_schema", "metadata", "serialization")
            ]
        for part in schema if isinstance(schema, list) else ():
            yield from unbounded(part)

    bodies = {body for operation in OPERATIONS.values() for body in operation.bodies}
    assert [each for body in bodies for each in unbounded(body.__pydantic_core_schema__)] == []

    class Careless(BaseModel):
        numbers: list[int]

    assert list(unbounded(Careless.__pydantic_core_schema__))
    assert len(api.score(422, values=[0], **dict.fromkeys(map(str, range(1000)), 0))["errors"]) == 1


def test_json_numpy_scalars_are_numbers(api):
    def scalar(value):
        return {
            "__numpy__": base64.b64encode(value.tobytes()).decode(),
            "dtype": value.dtype.str,
            "shape": [],
        }

    episodes = [{"signals": {"probe": [None, scalar(np.float32(k))]}} for k in range(9)]
    inputs = {"episodes": episodes, "stride": scalar(np.int64(2))}
    made = api.calibrate(inputs, alpha=scalar(np.float64(0.2)), correct=[scalar(np.True_)] * 9)
    assert (made["threshold"], made["options"]["stride"]) == (7, 2)


def test_work_that_has_not_started_is_dropped_with_its_caller():
    async def hang_up():
        lane, started, release = Lane(room=9, threads=1), [], threading.Event()
        first = asyncio.create_task(lane.run(release.wait))
        dropped = asyncio.create_task(lane.run(lambda: started.append("dropped")))
        await asyncio.sleep(0.01)
        dropped.cancel()
        await asyncio.sleep(0.01)
        release.set()
        await first, await lane.run(lambda: started.append("kept"))
        return started

    assert asyncio.run(hang_up()) == ["kept"]


def test_a_long_job_has_a_time_limit_and_its_helper_is_ended(start_api):
    with start_api(job_processes=1, job_timeout_s=0.5) as api:
        reply = api.post("/score", content=pack(LONG_JOB), headers={"content-type": MSGPACK})
        assert (reply.status_code, "0.5 s" in reply.text) == (413, True)
    assert multiprocessing.active_children() == []


def send(server, body, content_type=MSGPACK):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", server.port))
    head = f"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def is_closed(connection):
    with suppress(ConnectionResetError):
        while connection.recv(2**20):
            pass
    return True


def test_callers_who_hang_up_or_stall_hold_nothing():
    large_reply = pack({"embeddings": int8(200, 1), "centroids": int8(1000, 1), "sigma": 3})  # 12 MB of it
    settings = {"DEMUR_UPLOAD_TIMEOUT_S": "3", "DEMUR_MAX_BODY_MB": "20", "DEMUR_MAX_IN_FLIGHT_MB": "20"}
    with local_server(**settings) as server, ExitStack() as stack:
        headless = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
        headless.sendall(b"POST /score HTTP/1.1\r\nHost: local")
        callers = [send(server, pack(LONG_JOB)) for _ in range(4)]
        time.sleep(0.5)
        for caller in callers:
            caller.close()
        # Behind those four, this would wait for minutes.
        assert httpx.post(f"{server.url}/fuse", json=sources(100), trust_env=False, timeout=40).is_success
        assert is_closed(headless)

        before = memory_mb(server.process.pid, "VmRSS")
        stalled = [stack.enter_context(send(server, large_reply)) for _ in range(12)]
        statuses = [each.recv(12)[-3:] for each in stalled]
        assert set(statuses) == {b"200", b"429"}
        assert memory_mb(server.process.pid, "VmRSS") - before < 100
        time.sleep(3.2)
        assert stack.enter_context(send(server, large_reply)).recv(12) == b"HTTP/1.1 200"
        server.process.terminate()
        server.process.wait(20)
