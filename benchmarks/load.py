"""On loopback: a million mixed requests, ten times the capacity, and how fast a change reaches a replica."""

import json
import sys
import tempfile
import time
from collections import Counter

import numpy as np
from local_server import local_server
from timing import JSON, Caller, memory_mb

from demur.server.http.routes import ROUTES
from demur_client import Client
from demur_client.encoding import pack

POSTS = {route.path: route.operation for route in ROUTES if route.method == "POST"}
RNG = np.random.default_rng(0)


def example(port: int, path: str, **changes: object) -> Caller:
    return Caller(
        port, path.format(name="example"), json.dumps(POSTS[path].bodies[0].example | changes).encode(), JSON
    )


def soak(total: int) -> None:
    with local_server() as server:
        port = server.port
        example(port, "/calibrate")()
        gated = Caller(port, "/score", b'{"probs": [0.97, 0.03], "calibration": "example"}', JSON)
        bad = [
            Caller(port, "/score", body, JSON)
            for body in (b'{"logits": [0, null]}', b"{", b'{"values": [1], "calibration": "example"}')
        ]
        step = Caller(port, "/score", pack({"token_logits": RNG.standard_normal((7, 32_064), np.float32)}))
        often = (
            [gated] * 30
            + bad
            + [step]
            + [example(port, path) for path in POSTS if path.startswith("/score/")]
        )
        seldom = [example(port, path) for path in POSTS if not path.startswith("/score")]
        seldom.append(
            Caller(
                port,
                "/calibrate",
                pack({"name": "long", "inputs": {"values": RNG.random(5000)}, "guarantee": "false_alarm"}),
            )
        )
        mix, statuses, memory = often * 100 + seldom, Counter(), []
        for number in range(total):
            statuses[mix[number % len(mix)].exchange()[0]] += 1
            if (number + 1) % (total // 10) == 0:
                memory.append(round(memory_mb(server.process.pid, "VmRSS")))
    print(f"{total:,} mixed requests got {dict(sorted(statuses.items()))}. MB after each tenth: {memory}.")


def propagation(url: str) -> None:
    with local_server(DEMUR_DATABASE_URL=url) as one, local_server(DEMUR_DATABASE_URL=url) as other:
        writer, reader, delays = Client(one.url), Client(other.url), []
        for _ in range(30):
            time.sleep(RNG.uniform(0, 0.2))
            version = writer.calibrate("moving", {"values": RNG.random(9)}, guarantee="false_alarm").version
            start = time.perf_counter()
            while reader.score_custom([0], calibration="moving").metadata["calibration"]["version"] < version:
                time.sleep(0.002)
            delays.append(time.perf_counter() - start)
        writer.delete_calibration("moving")
    print(f"The slowest of 30 new versions reached another replica in {1000 * max(delays):.0f} ms.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        propagation(
            [*sys.argv[1:], f"sqlite:///{scratch}/shared.sqlite3"][0]
        )  # or a scratch PostgreSQL's URL
    soak(1_000_000)
