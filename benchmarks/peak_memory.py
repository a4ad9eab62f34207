"""The peak memory of a worker and its helper together, for the requests that take most at the limits.

Arguments: a share of each request's full size (1 by default), and then words that choose among the requests.
"""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from costly_requests import int8, labelled, passes
from large_jobs import calibration
from local_server import local_server
from timing import JSON, Caller, memory_mb

from demur.reading.wire.body import MAX_CONTAINERS, MAX_VALUES
from demur.reading.wire.tensors import MAX_ELEMENTS
from demur.scoring.kinds.base import MAX_REPLY_NUMBERS as REPLY
from demur.scoring.kinds.memberships import MAX_SUBJECTS
from demur_client.encoding import pack

RNG = np.random.default_rng(0)
Document = dict[str, Any]


class Large(NamedTuple):
    path: str
    body: Callable[[int], Document | bytes]  # bytes are JSON
    size: int


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def listed(field: str, entry: bytes) -> Callable[[int], bytes]:
    return lambda n: b'{"%b":[%b%b]}' % (field.encode(), (entry + b",") * (n - 1), entry)


def sets(rows: int, width: int, method: str) -> Document:
    guarantee = {"guarantee": "coverage", "method": method}
    return {"name": "sets", "inputs": {"logits": normal(rows, width)}, "labels": int8(rows)} | guarantee


def learned(rows: int) -> Document:
    inputs = {"values": normal(rows), "features": int8(rows, 512)}
    return {"name": "x", "inputs": inputs, "correct": int8(rows) > 0, "alpha": 0.4, "score": "learned"}


def with_subjects(rows: int) -> Document:
    return {"values": int8(rows), "subjects": np.arange(rows, dtype=np.int32)}


def intervals(rows: int) -> Document:
    return {"name": "intervals", "inputs": {"members": int8(2, rows)}, "labels": int8(rows)}


S, C = "/score", "/calibrate"
# These are made first, for the requests that name them.
CALIBRATIONS = [
    labelled(1000) | {"name": "gate"},
    sets(1000, 1000, "aps") | {"name": "wide", "alpha": 0.001},
    intervals(1000) | {"name": "narrow"},
]
# Requests that people really send. Each must be served.
USUAL = {
    "logits `[64,151936]`": Large(S, lambda n: {"logits": normal(n, 151_936)}, 64),
    "200 MB of `token_logits`": Large(S, lambda n: {"token_logits": normal(n, 151_936)}, 345),
    "`/calibrate`, a million rows of 10": Large(C, calibration, 10**6),
    "`/calibrate`, a million rows of 10 as JSON": Large(
        C, lambda n: json.dumps(calibration(n), default=np.ndarray.tolist).encode(), 10**6
    ),
    "`/calibrate`, 50,000 rows of 1,000, `aps`": Large(C, lambda n: sets(n, 1000, "aps"), 50_000),
    "`/calibrate`, 50,000 rows of 1,000, `lac`": Large(C, lambda n: sets(n, 1000, "lac"), 50_000),
}
AT_THE_LIMITS = {
    "logits, passes": Large(S, lambda n: {"logits": int8(5, n, 1000)}, REPLY // 5012),
    "logits, many passes": Large(S, lambda n: {"logits": int8(n, 100, 10)}, MAX_ELEMENTS // 1000),
    "logits, sigmoid passes": Large(
        S, lambda n: {"logits": int8(n, 100, 10), "activation": "sigmoid"}, MAX_ELEMENTS // 1000
    ),
    "logits, sets of every class": Large(
        S, lambda n: {"logits": int8(n, 1000), "calibration": "wide"}, REPLY // 3024
    ),
    "logits, decided rows of 2": Large(
        S, lambda n: {"logits": int8(n, 2), "calibration": "gate"}, REPLY // 30
    ),
    "tokens, narrow and masked": Large(
        S, lambda n: {"token_logits": int8(n, 1, 2), "mask": [1]}, REPLY // 50
    ),
    "tokens, one int8 row": Large(S, lambda n: {"token_logits": int8(1, n)}, MAX_ELEMENTS),
    "regression, decided": Large(
        S, lambda n: {"members": normal(2, n), "calibration": "narrow"}, REPLY // 23
    ),
    "regression, members": Large(S, lambda n: {"members": int8(n, 1000), "level": 0.5}, MAX_ELEMENTS // 1000),
    "DUQ": Large(
        S, lambda n: {"embeddings": int8(n, 1), "centroids": int8(1000, 1), "sigma": 9}, REPLY // 3008
    ),
    "custom, subjects": Large(S, with_subjects, MAX_SUBJECTS),
    "detections": Large(S, lambda n: {"images": [{"passes": passes(200, 5000)}] * n}, 10_000),
    "rollouts": Large(S, lambda n: {"episodes": [{"actions": int8(n, 8)}]}, 7_000_000),
    "JSON, numbers": Large(S, listed("values", b"0.5"), MAX_VALUES),
    "JSON, strings": Large(S, listed("values", b'"ab"'), MAX_VALUES),
    "JSON, lists": Large(S, listed("values", b"[0.5,0.5,0.5,0.5,0.5,0.5]"), MAX_CONTAINERS - 9),
    "JSON, objects": Large(S, listed("values", b'{"a":0.5}'), MAX_CONTAINERS - 9),
    "MessagePack, strings": Large(S, lambda n: {"values": ["ab"] * n}, MAX_VALUES - 9),
    "`/calibrate`, rows of 2": Large(C, lambda n: labelled(n) | {"name": "x"}, 7 * REPLY // 16),
    "`/calibrate`, intervals": Large(C, intervals, 7 * REPLY // 11),
    "`/calibrate`, learned": Large(C, learned, MAX_ELEMENTS // 512),
    "feedback": Large("/calibrations/gate/feedback", lambda n: labelled(n) | {"id": "1"}, 7 * REPLY // 16),
    "`/evaluate`": Large("/evaluate", labelled, 7 * REPLY // 16),
    "`/dependence`": Large("/dependence", lambda n: {"variables": int8(2, n)}, MAX_VALUES // 2),
}


def measure(pid: int, caller: Caller) -> tuple[int, float, float]:
    """Send a request, and give its status, the highest resident memory in MB, and that before it."""
    held = [memory_mb(pid, "VmRSS")]
    with ThreadPoolExecutor(1) as pool:
        exchange = pool.submit(caller.exchange)
        while not exchange.done():
            with suppress(OSError, RuntimeError):  # the helper has just ended
                held.append(memory_mb(pid, "VmRSS"))
            time.sleep(0.01)
    return exchange.result()[0], max(held), held[0]


def main(share: str = "1", *words: str) -> None:
    print("| Request | Status | Seconds | MB before | Peak MB |\n|---|---|---|---|---|")
    with local_server(DEMUR_HELPER_IDLE_S="0.1") as server:  # so each request has a new helper
        for body in CALIBRATIONS:
            Caller(server.port, C, pack(body))()
        for name, large in (USUAL | AT_THE_LIMITS).items():
            if words and not any(word in name for word in words):
                continue
            made = large.body(int(large.size * float(share)))
            if isinstance(made, bytes):
                caller = Caller(server.port, large.path, made, JSON)
            else:
                caller = Caller(server.port, large.path, pack(made))
            time.sleep(0.2)
            start = time.perf_counter()
            status, peak, before = measure(server.process.pid, caller)
            seconds = time.perf_counter() - start
            print(f"| {name} | {status} | {seconds:.1f} | {before:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
