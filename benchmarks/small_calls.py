"""What a control loop pays for one call, beside the least that the same trip could cost."""

import json
from functools import partial
from typing import Any

import httpx
import numpy as np
from local_server import local_server
from timing import JSON, Caller, interleaved, uvicorn_app

from demur import Engine
from demur_client import Client
from demur_client.encoding import pack

RNG = np.random.default_rng(0)
ROW_FLOOR = "Empty route, a row's body"
BATCH_FLOOR = "Empty route, a batch's body"
STEP_FLOOR = "Empty route, a step's body"
HTTPX_FLOOR = "Empty httpx call"


def episode(steps: int) -> dict[str, Any]:
    return {"actions": RNG.random((steps, 7), np.float32), "chunks": RNG.random((steps, 16, 7), np.float32)}


def streamed_step(client: Client, calibration: str, after: int, make: Any = episode) -> bytes:
    options = {"calibration": calibration, "stream": True}
    details = client.score_rollouts([make(after)], **options).details or {}
    return pack(options | {"episodes": [make(1) | {"state": details["episodes"][0]["state"]}]})


def main() -> None:
    engine, logits = Engine(), RNG.normal(size=10)
    row = json.dumps({"logits": logits.tolist(), "calibration": "row"}).encode()
    decisions_alone = {"calibration": "row", "fields": ["decisions"]}
    brief_row = json.dumps({"logits": logits.tolist(), **decisions_alone}).encode()
    wide = 4 * RNG.standard_normal((512, 1000), np.float32)
    batch = pack({"logits": wide[:256], "calibration": "wide", "fields": ["decisions"]})
    with (
        local_server() as server,
        Client(server.url) as client,
        uvicorn_app("peers.floor") as (floor, _),
        httpx.Client(base_url=f"http://127.0.0.1:{floor}", trust_env=False) as http,
    ):
        for each in (client, Client(engine)):
            each.calibrate("row", {"logits": RNG.normal(size=(50, 10))}, correct=[True] * 50)
        client.calibrate("wide", {"logits": wide[256:]}, correct=[True] * 256)

        def in_segment(count: int) -> bytes:
            inputs = {"logits": RNG.normal(size=(50 * count, 10)), "segments": np.arange(50 * count) % count}
            client.calibrate(f"of-{count}", inputs, correct=[True] * 50 * count)
            return json.dumps(
                {"logits": logits.tolist(), "calibration": f"of-{count}", "segments": 0}
            ).encode()

        client.calibrate("arm", {"episodes": [episode(steps) for steps in range(20, 40)], "stride": 8})
        early, late = (streamed_step(client, "arm", after) for after in (10, 10_000))
        monitor, step = client.monitor("arm", deadline=5), episode(1)
        calls = {
            ROW_FLOOR: (ROW_FLOOR, Caller(floor, "/floor", row, JSON)),
            "Gated row, in process": (
                ROW_FLOOR,
                partial(engine.score, {"logits": logits, "calibration": "row"}),
            ),
            "Gated row, served": (ROW_FLOOR, Caller(server.port, "/score/logits", row, JSON)),
            "Decisions alone, in process": (
                ROW_FLOOR,
                partial(engine.score, {"logits": logits, **decisions_alone}),
            ),
            "Decisions alone, served": (ROW_FLOOR, Caller(server.port, "/score/logits", brief_row, JSON)),
            "Gated row, 1 segment": (ROW_FLOOR, Caller(server.port, "/score/logits", in_segment(1), JSON)),
            "Gated row, 1,000 segments": (
                ROW_FLOOR,
                Caller(server.port, "/score/logits", in_segment(1000), JSON),
            ),
            BATCH_FLOOR: (BATCH_FLOOR, Caller(floor, "/floor", batch)),
            "Decisions on `[256,1000]`": (BATCH_FLOOR, Caller(server.port, "/score/logits", batch)),
            STEP_FLOOR: (STEP_FLOOR, Caller(floor, "/floor", late)),
            "Streamed step 10": (STEP_FLOOR, Caller(server.port, "/score/rollouts", early)),
            "Streamed step 10,000": (STEP_FLOOR, Caller(server.port, "/score/rollouts", late)),
            HTTPX_FLOOR: (HTTPX_FLOOR, partial(http.post, "/floor", content=b"")),
            "`monitor.step`": (
                HTTPX_FLOOR,
                partial(monitor.step, step["actions"][0], chunk=step["chunks"][0]),
            ),
        }
        # In short bursts, whichever call follows a change of server reads slower than the next.
        times = interleaved({name: call for name, (_, call) in calls.items()}, rounds=50, burst=100)

    print("| Call | Median, µs | p99, µs | Times its floor |\n|---|---|---|---|")
    for name, (least, _) in calls.items():
        median, slow = np.percentile(1000 * times[name], [50, 99])
        print(f"| {name} | {median:.0f} | {slow:.0f} | {median / np.median(1000 * times[least]):.2f} |")


if __name__ == "__main__":
    main()
