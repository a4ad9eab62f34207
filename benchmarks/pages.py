"""How long a robot's step takes while a page is drawn, and what the live figures add to a gated row."""

import gc
import json
import socket
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from local_server import local_server
from small_calls import episode, streamed_step
from timing import JSON, Caller, interleaved

from demur import Engine
from demur.server.live.counts import LiveCounts
from demur.server.live.in_use import is_active
from demur_client import Client

RNG = np.random.default_rng(0)
N_CALIBRATIONS, N_SEGMENTS, ROUNDS, SECONDS = 1000, 10_000, 6, 0.5
ROW = {"logits": RNG.normal(size=10).tolist(), "calibration": "row"}
BUSY = "busy"  # what a page would cost if it took only a core, and never the GIL
PAGES = {
    "None": None,
    "None, while another process computes": BUSY,
    "The list of 1,000": "/ui",
    "A calibration": "/ui/gate-0",
    "One with a million scores": "/ui/million",
    "One with feedback on 10,000 segments": "/ui/segments",
}


def labelled(count: int) -> dict[str, object]:
    values = RNG.random(count)
    return {"inputs": {"values": values}, "correct": RNG.random(count) > values**3}


def fill(engine: Engine) -> None:
    for number in range(N_CALIBRATIONS):
        engine.calibrate({"name": f"gate-{number}", **labelled(500)})
        engine.feedback(f"gate-{number}", {"id": 1, **labelled(50)})
    engine.calibrate({"name": "million", **labelled(10**6)})
    inputs = {"values": RNG.random(10 * N_SEGMENTS), "segments": np.arange(10 * N_SEGMENTS) % N_SEGMENTS}
    engine.calibrate({"name": "segments", "inputs": inputs, "guarantee": "false_alarm"})
    engine.feedback("segments", {"id": 1, "inputs": inputs, "correct": np.ones(10 * N_SEGMENTS, bool)})
    engine.calibrate({"name": "row", "inputs": {"logits": RNG.normal(size=(50, 10))}, "correct": [True] * 50})


def reload(port: int, path: str | None) -> list[float]:
    """With no pause, and from another process, whose work is then not mistaken for the server's."""
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        if path is None:
            time.sleep(SECONDS)
        if path in (None, BUSY):
            continue
        with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as reply:
            connection.sendall(
                f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode()
            )
            if not reply.read().startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{path} was not drawn")
        times.append(1000 * (time.perf_counter() - start))
    return times


def steps_while_drawing(port: int, step: Caller) -> None:
    steps: dict[str, list[float]] = {name: [] for name in PAGES}
    pages: dict[str, list[float]] = {name: [] for name in PAGES}
    with ProcessPoolExecutor(1, get_context("spawn")) as browser:
        browser.submit(reload, port, None).result()
        for name, path in list(PAGES.items()) * ROUNDS:
            drawing = browser.submit(reload, port, path)
            while not drawing.done():
                start = time.perf_counter()
                step()
                steps[name].append(1000 * (time.perf_counter() - start))
                time.sleep(0.002)
            pages[name] += drawing.result()
    print("| Page | Drawn in, ms | Step: median, ms | p99 | Slowest | Median, times that with none |")
    print("|---" * 6 + "|")
    for name, times in steps.items():
        median, slow, slowest = np.percentile(times, [50, 99, 100])
        drawn = f"{np.median(pages[name]):.0f}" if pages[name] else ""
        ratio = median / np.median(steps["None"])
        print(f"| {name} | {drawn} | {median:.2f} | {slow:.2f} | {slowest:.1f} | {ratio:.2f} |")


def cost_of_counting(engine: Engine, port: int, folder: Path) -> None:
    """All that a worker does for the live figures, in the files that several workers would share."""
    counts, result, calibrations = LiveCounts(folder), engine.score_arrays(ROW), engine.resources.calibrations
    row = Caller(port, "/score/logits", json.dumps(ROW).encode(), JSON)

    def count() -> None:
        tally = result.tally()
        counts.add(tally, not is_active(calibrations, tally.calibration, tally.version))

    times = interleaved({"row": row, "count": count}, rounds=2000, burst=1)
    served, counting = (1000 * np.median(times[name]) for name in ("row", "count"))
    print(f"\nCounting takes {counting:.1f} µs of a gated row's {served:.0f}: ", end="")
    print(f"it adds {counting / (served - counting):.1%}.")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(url := f"sqlite:///{folder}/store.sqlite3") as engine,
    ):
        fill(engine)
        with local_server(DEMUR_DATABASE_URL=url) as server, Client(server.url) as client:
            for number in range(N_CALIBRATIONS):
                client.score_custom([0.1, 0.9], calibration=f"gate-{number}")
            client.calibrate("arm", {"episodes": [episode(steps) for steps in range(20, 40)], "stride": 8})
            step = Caller(server.port, "/score/rollouts", streamed_step(client, "arm", 10))
            gc.disable()  # its pauses in this process would pass for the server's
            steps_while_drawing(server.port, step)
            cost_of_counting(engine, server.port, Path(folder))


if __name__ == "__main__":
    main()
