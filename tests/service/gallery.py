"""Calibrations in every state that the pages and the metrics must tell apart."""

import json
import sqlite3
from contextlib import closing

import numpy as np
from populations import POPULATIONS
from sqlalchemy import make_url


def values(count=600, seed=0):
    """A calibration's body. The higher the value, the likelier the item is wrong."""
    rng = np.random.default_rng(seed)
    drawn = rng.random(count)
    return {"inputs": {"values": drawn.tolist()}, "correct": (rng.random(count) > drawn**3).tolist()}


def calibrate(engine, name, inputs=None, count=600, **options):
    body = values(count)
    return engine.calibrate(body | {"name": name, "inputs": body["inputs"] | (inputs or {})} | options)


def feed(engine, reference, batch, wrong, count=100, **inputs):
    """So many answered items, of which `wrong` are wrong."""
    correct = [number >= wrong for number in range(count)]
    body = {"id": batch, "inputs": {"values": [0.01] * count, **inputs}, "correct": correct}
    return engine.feedback(reference, body)


def refute(engine, reference, **inputs):
    assert feed(engine, reference, f"refuting {inputs}", 100, **inputs)["state"] == "violated"


def rewrite(url, name, **fields):
    """Make a version as another release would have stored it."""
    with closing(sqlite3.connect(make_url(url).database)) as store, store:
        (text,) = store.execute(
            "SELECT definition FROM calibration_versions WHERE name = ?", [name]
        ).fetchone()
        changed = json.dumps(json.loads(text) | fields)
        store.execute("UPDATE calibration_versions SET definition = ? WHERE name = ?", [changed, name])
        store.execute("UPDATE store_revision SET revision = revision + 1")
        store.execute("UPDATE calibration_names SET changed_at = (SELECT revision FROM store_revision)")


def every_state(engine, url):
    """Gives each name's state, in the pages' words."""
    for name in ("unchecked", "holding", "suspended", "unreadable"):
        calibrate(engine, name)
    for batch, wrong in enumerate([2, 7, 4, 11, 3]):
        feed(engine, "holding", batch, wrong)
    refute(engine, "suspended")
    calibrate(engine, "unconfirmed")
    feed(engine, "unconfirmed", 1, wrong=0, count=3)
    calibrate(engine, "wavering")
    feed(engine, "wavering", 1, wrong=7, count=20)
    rewrite(url, "unreadable", from_a_later_release=True)
    calibrate(engine, "reported", on_violation="report")
    refute(engine, "reported")
    calibrate(engine, "staged", activate=False)
    calibrate(engine, "empirical", guarantee="empirical")
    calibrate(engine, "partly", {"segments": ["north", "south"] * 299 + ["rare"] * 2})
    refute(engine, "partly", segments="south")
    inputs, truth = POPULATIONS["claims"].sample(60)
    engine.calibrate({"name": "outdated", "inputs": inputs, **truth, "alpha": 0.3})
    rewrite(url, "outdated", scoring_revision=1)
    return {
        "unchecked": "not yet checked",
        "holding": "holding",
        "unconfirmed": "not yet confirmed",
        "wavering": "in doubt",
        "suspended": "suspended",
        "unreadable": "unreadable",
        "reported": "refuted, still answering",
        "staged": "staged",
        "empirical": "no promise",
        "partly": "partly suspended",
        "outdated": "outdated",
    }
