"""Making an adaptive gate named gate, and giving it labels."""

import numpy as np

from demur import Engine

SCORES = np.linspace(0, 1, 100)


def started(url=None, inputs=None, **body):
    engine = Engine(url)
    engine.start_audit("gate", {"share": 1})
    truth = {} if "labels" in body else {"correct": SCORES < 0.6}
    engine.calibrate(
        {"name": "gate", "adaptive": True, "inputs": inputs or {"values": SCORES}} | truth | body
    )
    return engine


def decide(engine, reference="gate", **inputs):
    return engine.score({"calibration": reference, **inputs})["decisions"]


def label(engine, decisions, values, field="correct"):
    pairs = zip(decisions, values, strict=True)
    return engine.label("gate", {"items": [{"id": each["audit_id"], field: value} for each, value in pairs]})


def figures(engine, reference="gate"):
    return engine.status(reference)["adaptive"]


def drive_to_the_floor(engine, **inputs):
    """Make each answer wrong, and open the gate again with right items that it does not answer."""
    for turn in range(1, 40):
        if engine.status("gate")["state"] == "violated":
            return
        served = decide(engine, values=np.full(80, -turn), **inputs)
        if served[0]["action"] == "answer":
            label(engine, served[:20], [False] * 20)
        else:
            label(engine, served, [True] * 80)
