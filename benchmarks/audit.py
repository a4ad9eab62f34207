"""What an audit costs: a gated row, a robot's step beside it, and labelling among a million records.

Rows are timed by their mean over long turns, so that the picked ones and the thread that writes them count.
"""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from local_server import local_server
from small_calls import episode, streamed_step
from timing import JSON, Caller, interleaved

from demur import Engine
from demur_client import Client

RNG = np.random.default_rng(0)
SHARE, N_RECORDS = 0.05, 1_000_000
_N_TURNS = 7
_TURN_SECONDS = 2.0  # three writes, which take all but the last few of its records
_PAUSE_SECONDS = 0.7  # in which those are written


def calibrate(client: Client, width: int) -> None:
    """Make two gates that are alike, and audit one of them."""
    logits = RNG.normal(0, 3, (200, width))
    for name in ("plain", "audited"):
        client.calibrate(f"{name}-{width}", {"logits": logits}, correct=[True] * 200)
    client.start_audit(f"audited-{width}", SHARE)


def mean_microseconds(call: Callable[[], object]) -> float:
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _TURN_SECONDS:
        call()
        count += 1
    time.sleep(_PAUSE_SECONDS)
    return 1e6 * seconds / count


def compare(title: str, call_for: Callable[[str], Callable[[], object]]) -> None:
    calls = call_for("plain"), call_for("audited")
    plain, audited = np.array([list(map(mean_microseconds, calls)) for _ in range(_N_TURNS)]).T
    print(
        f"| {title} | {np.median(plain):.1f} | {np.median(audited):.1f} | {np.median(audited / plain):.2f} |"
    )


def rows(folder: str) -> None:
    print("| Call | No audit, µs | With it, µs | Times |\n|---|---|---|---|")
    row, batch = RNG.normal(0, 3, 10), RNG.normal(0, 3, (256, 1000)).astype(np.float32)
    with Engine(f"sqlite:///{folder}/rows.sqlite3") as engine:
        calibrate(Client(engine), 10)
        calibrate(Client(engine), 1000)

        def in_process(name: str) -> Callable[[], object]:
            return partial(engine.score, {"logits": row, "calibration": f"{name}-10", "notes": "A note."})

        def in_arrays(name: str) -> Callable[[], object]:
            return partial(engine.score_arrays, {"logits": batch, "calibration": f"{name}-1000"})

        compare("Gated row, in process", in_process)
        # A short run: without a pause, its records would come faster than a disk takes them.
        times = interleaved({name: in_arrays(name) for name in ("plain", "audited")}, rounds=10, burst=20)
        plain, audited = (1000 * each.mean() for each in times.values())
        print(f"| `score_arrays` on `[256,1000]` | {plain:.1f} | {audited:.1f} | {audited / plain:.2f} |")

    with local_server() as server, Client(server.url) as client:
        calibrate(client, 10)

        def served(name: str) -> Caller:
            body = {"logits": row.tolist(), "calibration": f"{name}-10", "notes": "A note."}
            return Caller(server.port, "/score/logits", json.dumps(body).encode(), JSON)

        compare("Gated row, served", served)
        client.calibrate("arm", {"episodes": [episode(steps) for steps in range(20, 40)], "stride": 8})
        steps(Caller(server.port, "/score/rollouts", streamed_step(client, "arm", 10)), served)


def steps(step: Caller, row_for: Callable[[str], Caller]) -> None:
    """Time a robot's steps, with a row sent before each."""
    times: dict[str, list[float]] = {"plain": [], "audited": []}
    for _ in range(_N_TURNS):
        for name, own in times.items():
            row, end = row_for(name), time.perf_counter() + _TURN_SECONDS
            while time.perf_counter() < end:
                row()
                start = time.perf_counter()
                step()
                own.append(1e6 * (time.perf_counter() - start))
            time.sleep(_PAUSE_SECONDS)
    print("\n| A robot's step, between rows | Median, µs | p99 | p99.9 | Slowest |\n|---|---|---|---|---|")
    for name, own in times.items():
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in np.percentile(own, [50, 99, 99.9, 100]))} |")


def median_milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def many_records(folder: str) -> None:
    print("\n| Records | The queue, ms | One label, ms |\n|---|---|---|")
    with Engine(f"sqlite:///{folder}/many.sqlite3") as engine:
        client = Client(engine)
        client.calibrate("gate", {"values": RNG.random(200)}, correct=[True] * 200)
        n_waiting = client.start_audit("gate", 1).n_waiting
        for size in (1000, N_RECORDS):
            while n_waiting < size:
                engine.score_arrays(
                    {"values": RNG.random(min(size - n_waiting, 50_000)), "calibration": "gate"}
                )
                n_waiting = client.audit("gate").n_waiting
            labels = iter([[{"id": item.id, "correct": True}] for item in client.audit("gate").items])
            queue = median_milliseconds(partial(engine.audit, "gate"))
            label = median_milliseconds(lambda labels=labels: client.label("gate", next(labels)))
            print(f"| {size:,} | {queue:.1f} | {label:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows(scratch)
        many_records(scratch)
