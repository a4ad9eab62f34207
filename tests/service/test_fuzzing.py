"""Seeded damage to valid bodies, against a real server whose memory is capped."""

import copy
import json
import math
import os
import random
import resource
from pathlib import Path

import httpx
import msgpack
import pytest
from local_server import local_server
from timing import memory_mb

from demur.server.http.routes import ROUTES

pytestmark = pytest.mark.stress

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 120))
TOKENS = [{"token": "Oslo", "logprob": -0.5, "bytes": [79, 115, 108, 111]}]
ODD = [
    *(None, True, 0, -1, 2, 0.5, 1e-320, 1e99, -1e308, 2**31, 2**63, math.nan, math.inf, -math.inf, 10**9),
    *("", "x", "-inf", "\x00", "AAAA", "<f4", "BOOL", "UINT64", "BF16", "error", "coverage", "nats", "wbf"),
    *([], {}, [[]], [None], [0], [[0, 1]], [True], ["a"], [10**9, 10**9], [0, 10**9], [[[[0]]]], [{}]),
    {"shape": [], "datatype": "FP32", "data": "AAAAAA=="},
    {"shape": [0, 2], "datatype": "INT8", "data": ""},
    {"shape": [2, 2], "datatype": "BOOL", "data": "AAECAw=="},
    {"shape": [2], "datatype": "UINT8", "data": "AAE="},
    {"__numpy__": "AAAAPA==", "dtype": "<f2", "shape": [2]},
]
EXTRA_BODIES = [
    {"logits": {"shape": [1, 2], "datatype": "FP32", "data": "AACAPwAAAEA="}},
    {"probs": [{"__numpy__": "AAAAPwAAAD8=", "dtype": "<f4", "shape": [2]}]},
    {
        "token_logits": {"shape": [2, 2], "datatype": "INT32", "data": [1, 2, 3, 4]},
        "mask": [1, 0],
        "token_ids": [0, 1],
    },
    {"pixel_probs": [[[[[0.9, 0.2]]]], [[[[0.8, 0.1]]]]], "activation": "sigmoid", "fields": ["probs"]},
    {"embeddings": [[0, 1]], "centroids": [[0, 0], [1, 1]], "sigma": 1},
    {"members": [[1], [2]], "variances": [[1], [1]], "level": 0.5},
    {
        "images": [{"passes": [{"boxes": [[0, 0, 1, 1]], "labels": [1], "scores": [1], "logits": [[0, 1]]}]}],
        "grouping": "dbscan",
    },
    {
        "episodes": [{"actions": [{"gripper": 1}], "ensemble": [[[0], [1]]], "tcp": [[0, 0, 0]] * 2}],
        "bounds": {"low": [0], "high": [1]},
        "angles": [0],
    },
    {
        "prompts": [
            {
                "completions": {
                    "choices": [{"message": {"content": "Oslo"}, "logprobs": {"content": TOKENS}}]
                },
                "groups": [0],
            }
        ]
    },
    {
        "prompts": [
            {
                "completions": [
                    {"choices": [{"text": "a", "logprobs": {"tokens": ["a"], "token_logprobs": [-1]}}]}
                ]
            }
        ]
    },
    {
        "prompts": [
            {
                "completions": [
                    {"response": "Oslo", "logprobs": TOKENS},
                    {"generated_text": "a", "details": {"tokens": [{"text": "a", "logprob": -1}]}},
                ]
            }
        ]
    },
    {
        "prompts": [{"samples": [{"text": "1", "token_logprobs": [-1]}, {"text": "2", "logprob": -1}]}],
        "extract": "last_number",
    },
]


def damaged(rng, document):
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2])):
        holder = document
        while holder:
            key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
            if isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.75:
                holder = holder[key]
            elif rng.random() < 0.1:
                del holder[key]
                break
            else:
                holder[key] = copy.deepcopy(rng.choice(ODD))
                break
    return document


def encoded(rng, document):
    if rng.random() < 0.6:
        return json.dumps(document).encode(), "application/json"
    packed = bytearray(msgpack.packb(document))
    if rng.random() < 0.4:
        place = rng.randrange(len(packed))
        packed[place : place + 1] = rng.choice(
            [rng.randbytes(1), b"", b"\xdd\x7f\xff\xff\xff", b"\xc6\xff\xff\xff\xff"]
        )
    return bytes(packed), "application/msgpack"


@pytest.mark.skipif(not Path("/proc").exists(), reason="reads a process's memory as Linux gives it")
def test_damaged_bodies_get_no_5xx_no_hang_and_no_large_allocation():
    rng, failures = random.Random(0), {}
    with (
        local_server(DEMUR_JOB_PROCESSES="0", DEMUR_DEVICE="cpu") as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=30) as http,
    ):
        step = {
            "episodes": [{"chunks": [[[0], [1]]], "actions": [[0]], "signals": {"a": [1]}}],
            "stride": 1,
            "stream": True,
        }
        step["episodes"][0]["state"] = http.post("/score", json=step).json()["details"]["episodes"][0][
            "state"
        ]
        seeds = [("/score", document) for document in (step, *EXTRA_BODIES)]
        seeds += [
            (r.path.format(name="example"), r.operation.bodies[0].example)
            for r in ROUTES
            if r.method == "POST" and not r.path.endswith("/labels")
        ]
        http.put("/calibrations/audited/audit", json={"share": 1}).raise_for_status()
        picked = http.post("/score", json={"logits": [[0, 1], [1, 0]], "calibration": "audited"})
        first, second = (each["audit_id"] for each in picked.json()["decisions"])
        items = [{"id": first, "correct": True}, {"id": second, "label": 0}]
        seeds.append(("/calibrations/audited/labels", {"items": items}))
        for path, document in seeds:
            http.post(path, json=document).raise_for_status()

        pid = server.process.pid
        cap, before = int((memory_mb(pid, "VmSize") + 1024) * 2**20), memory_mb(pid)
        resource.prlimit(pid, resource.RLIMIT_AS, (cap, cap))
        bodies = [
            (path, *encoded(rng, damaged(rng, document))) for path, document in seeds for _ in range(ROUNDS)
        ]
        bodies.append(("/score", b"\xdd\x00\x0f\x00\x00" * 1000 + bytes(2**20), "application/msgpack"))
        for path, content, content_type in bodies:
            if http.post(path, content=content, headers={"content-type": content_type}).status_code >= 500:
                failures[path] = content[:600]
        assert failures == {}, [
            line[:900] for line in server.log.read_text().splitlines() if "cause" in line
        ][:5]
        assert memory_mb(pid) - before < 200
