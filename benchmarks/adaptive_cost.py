"""What an adaptive gate costs: a row beside a fixed gate's, and a label as its history and segments grow.

Every gate has the same audit, in one SQLite file. The gates take turns, so a busy host slows all alike.
"""

import tempfile
import time
from functools import partial
from typing import Any

import numpy as np
from timing import interleaved

from demur import Engine

RNG = np.random.default_rng(0)
N_HISTORY, N_SEGMENTS = 100_000, 1000
_WINDOW = 400  # items, at the default alpha
_N_TURNS = 40


def made_up(segments: np.ndarray | None, count: int) -> tuple[dict[str, Any], np.ndarray]:
    """Give inputs, and whether each is right. They go round the segments, if there are any."""
    doubt = RNG.random(count)
    inputs: dict[str, Any] = {"values": doubt}
    if segments is not None:
        inputs["segments"] = np.resize(RNG.permutation(segments), count)
    return inputs, RNG.random(count) > 0.25 * doubt


class Gate:
    """A gate whose every row is audited."""

    def __init__(self, engine: Engine, name: str, adaptive: bool, n_segments: int = 0) -> None:
        self.engine, self.name = engine, name
        self.segments = np.arange(n_segments) if n_segments else None
        engine.start_audit(name, {"share": 1})
        inputs, correct = made_up(self.segments, _WINDOW * max(n_segments, 1))
        alpha = 0.1 if adaptive else 0.2  # at which a fixed gate certifies nearly every segment
        engine.calibrate(
            {"name": name, "inputs": inputs, "correct": correct, "adaptive": adaptive, "alpha": alpha}
        )

    def serve_and_label(self, count: int) -> tuple[float, float]:
        """Give the milliseconds taken to serve that many rows, and to label them."""
        inputs, correct = made_up(self.segments, count)
        start = time.perf_counter()
        decisions = self.engine.score(inputs | {"calibration": self.name})["decisions"]
        serving = time.perf_counter() - start

        pairs = zip(decisions, correct.tolist(), strict=True)
        items = [{"id": decision["audit_id"], "correct": is_right} for decision, is_right in pairs]
        self.engine.audit(self.name)  # writes the records, which is no part of labelling
        start = time.perf_counter()
        self.engine.label(self.name, {"items": items})
        return 1000 * serving, 1000 * (time.perf_counter() - start)


def rows(engine: Engine) -> None:
    print("| A row, with 5% audited | Fixed, µs | Adaptive, µs | Times |\n|---|---|---|---|")
    logits, row = RNG.normal(0, 3, (500, 10)), RNG.normal(0, 3, 10)
    labelled = {"inputs": {"logits": logits}, "labels": logits.argmax(axis=1)}
    for guarantee in ("error", "coverage"):
        calls = {}
        for adaptive in (False, True):
            name = f"{guarantee}-{adaptive}"
            engine.start_audit(name, {"share": 0.05})
            engine.calibrate(labelled | {"name": name, "guarantee": guarantee, "adaptive": adaptive})
            calls[name] = partial(engine.score, {"logits": row, "calibration": name})
        fixed, moving = (1000 * np.median(each) for each in interleaved(calls, 100, burst=100).values())
        print(f"| `{guarantee}` | {fixed:.1f} | {moving:.1f} | {moving / fixed:.2f} |", flush=True)


def labels(engine: Engine) -> None:
    old = Gate(engine, "old", adaptive=True)
    for _ in range(N_HISTORY // 250):
        old.serve_and_label(250)
    gates = {
        "Fixed": Gate(engine, "fixed", adaptive=False),
        "Adaptive, new": Gate(engine, "new", adaptive=True),
        f"Adaptive, after {N_HISTORY:,} labels": old,
        f"Fixed, {N_SEGMENTS:,} segments": Gate(engine, "fixed-segments", False, N_SEGMENTS),
        f"Adaptive, {N_SEGMENTS:,} segments": Gate(engine, "segments", True, N_SEGMENTS),
    }

    def medians(count: int) -> np.ndarray:
        turns = [[gate.serve_and_label(count) for gate in gates.values()] for _ in range(_N_TURNS)]
        return np.median(turns, axis=0)

    print("\n| Gate | One label, ms | 100 labels, ms | The first row after a label, ms |\n|---|---|---|---|")
    for title, (row, one), (_, hundred) in zip(gates, medians(1), medians(100), strict=True):
        print(f"| {title} | {one:.1f} | {hundred:.1f} | {row:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Engine(f"sqlite:///{scratch}/gates.sqlite3") as stored:
        rows(stored)
        labels(stored)
