"""What the default limits admit fits in what the manifests grant. Measurements are in benchmarks/."""

import multiprocessing
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from costly_requests import int8, passes

from demur import Engine
from demur.engine.replies.encoding import as_json
from demur.reading.wire.body import parse_body
from demur.reading.wire.reading_cost import glance
from demur.reading.wire.tensors import in_memory
from demur.scoring.kinds.base import MAX_REPLY_NUMBERS
from demur.scoring.kinds.measurement import ALL_FIELDS
from demur.scoring.kinds.table import parse_request
from demur.server.jobs.placement import place
from demur.server.settings import Settings
from demur_client.encoding import pack
from demur_core.errors import TooLargeError

MSGPACK = "application/msgpack"
WORKER_MB = 1024  # idle, with its calibrations and the jobs in its threads
IDLE_HELPER_MB = 200
BYTES_PER_NUMBER = 24  # as JSON


@pytest.mark.parametrize("manifest", ["sidecar.yaml", "scaled.yaml"])
def test_the_limits_worst_case_fits_in_the_memory_that_a_manifest_grants(manifest):
    text = (Path(__file__).parents[2] / "deploy" / manifest).read_text(encoding="utf-8")
    (gibibytes,) = re.findall(r"limits: .*memory: (\d+)Gi", text)
    settings = Settings()
    bodies_and_their_tensors = 2 * settings.max_in_flight_bytes / 2**20
    largest_reply = settings.job_memory_mb / 2  # the helper and the worker each hold it
    jobs = settings.job_processes * settings.job_memory_mb
    assert WORKER_MB + max(bodies_and_their_tensors, largest_reply) + jobs <= 1024 * int(gibibytes)


def test_the_largest_reply_fits_in_a_job():
    reply_mb = MAX_REPLY_NUMBERS * BYTES_PER_NUMBER / 2**20
    assert IDLE_HELPER_MB + 2 * reply_mb <= Settings().job_memory_mb


@pytest.mark.parametrize(
    "body",
    [
        {"logits": int8(300, 50)},
        {"logits": int8(300, 2)},
        {"logits": int8(300, 2), "classes": ["a" * 5000, "b" * 5000]},
        {
            "logits": int8(300, 9),
            "classes": [letter * 500 for letter in "abcdefghi"],
            "activation": "sigmoid",
        },
        {"logits": int8(3, 300, 2)},
        {"logits": int8(3, 300, 50)},
        {"logits": int8(3, 300, 1), "activation": "sigmoid"},
        {"token_logits": int8(300, 1, 5)},
        {"token_logits": int8(30, 20, 5), "token_ids": int8(30, 20) % 5},
        {"members": int8(3, 300), "variances": int8(3, 300) + 1, "level": 0.3},
        {"embeddings": int8(300, 3), "centroids": int8(2, 3), "sigma": 9},
    ],
)
def test_a_reply_is_no_larger_than_its_estimate(body):
    estimate = parse_request(parse_body(pack(body), MSGPACK)).reply_numbers(ALL_FIELDS)
    assert len(as_json(Engine().score(body))) <= BYTES_PER_NUMBER * estimate


def logits_of_shape(*shape):
    return parse_request({"logits": in_memory(np.broadcast_to(np.float32(0), shape))})


def test_usual_large_requests_are_admitted_and_a_reply_of_gigabytes_is_not():
    logits_of_shape(64, 151_936).check_size(replying=True)
    logits_of_shape(1_000_000, 10).check_size(replying=True)
    logits_of_shape(10, 50_000, 1000).check_size(replying=False)
    with pytest.raises(TooLargeError, match="send fewer items"):
        logits_of_shape(5, 19_000, 1000).check_size(replying=True)


@pytest.mark.parametrize(
    ("body", "is_for_the_helper"),
    [
        ({"values": int8(1), "subjects": int8(3_000_000)}, True),
        ({"images": [{"passes": passes(2000, 9)}] * 80}, True),
        ({"segments": "acme", "token_logits": int8(30, 100_000)}, False),
        ({"subjects": int8(30), "token_logits": int8(30, 1, 100_000)}, False),
    ],
)
def test_tensors_that_become_objects_are_read_in_the_helper(body, is_for_the_helper):
    cost, _ = glance(pack(body), MSGPACK, is_scoring=True)
    assert (place(cost) == "helper") == is_for_the_helper


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process's memory")
def test_a_job_that_outgrows_its_memory_gets_413_and_its_helper_is_ended(start_api):
    body = pack({"logits": int8(150_000, 2)})
    with start_api(job_processes=1, job_memory_mb=20) as api:
        reply = api.post("/score", content=body, headers={"content-type": MSGPACK})
        assert (reply.status_code, "20 MB of memory" in reply.text) == (413, True)
        assert multiprocessing.active_children() == []
        api.score(logits=[1, 2])
