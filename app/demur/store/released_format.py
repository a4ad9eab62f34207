"""Rewrites a version's definition, as an earlier release stored it, in the next format.

Migrations and imports both use these functions. Fields that they do not know are carried over, so that such a
version is found unreadable and not misread. The order of the keys is part of the stored text.
"""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

_FIGURES = ("answer_rate", "observed_error", "caught", "caught_by_clock", "recall", "mean_iou")


def in_format_2(text: str, arrays: bytes) -> str:
    """Rewrite a definition of release 0.1.0 in format 2. `arrays` is the version's npz file."""
    return _rewritten(text, lambda old: _from_format_1(old, arrays))


def in_format_3(text: str) -> str:
    """Rewrite a definition of release 0.2.0 in format 3."""
    return _rewritten(text, _from_format_2)


def _rewritten(text: str, rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> str:
    with suppress(Exception):  # a damaged row stays as it is
        return json.dumps(rewrite(json.loads(text)), ensure_ascii=False, separators=(",", ":"))
    return text


def _from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    """Merge `facts`, `conventions` and `passes_differed` into `traits`: what later requests must match."""
    if old["format"] != 2:
        raise ValueError("it is of another format")
    conventions = {topic: {"one of": [way]} for topic, way in old.pop("conventions", {}).items()}
    traits = old.pop("facts") | conventions
    if old.pop("passes_differed"):
        traits["passes"] = {"one of": ["passes that differ"]}
    if old.get("learned"):
        old["learned"]["features_per_bundle"] = old["learned"].pop("features_per_draw")
    return old | {"format": 3, "traits": traits}


def _from_format_1(old: dict[str, Any], arrays: bytes) -> dict[str, Any]:
    """Gather the loose fields of format 1 into a gate, a guarantee and figures."""
    gate = old.pop("gate") | {"n": old.pop("n")}
    score = old.pop("score")
    guarantee = {"name": old.pop("guarantee"), "alpha": old.pop("alpha")}
    delta = old.pop("delta")
    if delta is not None:
        guarantee["delta"] = delta
    del old["threshold"]  # the gate has it too
    if gate["rule"] == "threshold":
        gate["thresholds"] = {gate.pop("score"): gate.pop("threshold")}
        gate |= {"warm_ups": {}, "reason": "above_threshold"}
    elif gate["rule"] == "alarm":
        gate |= {"rule": "threshold", "warm_ups": {}, "reason": "alarm"}
    elif gate["rule"] == "episode":
        gate |= {
            "rule": "threshold",
            "warm_ups": {name: gate["warm_ups"][name] for name in gate["thresholds"]},
        }
    elif gate["rule"] == "interval":
        gate["unseen_scale"] = 1.0
        guarantee["max_width"] = gate["max_width"]
    elif gate["rule"] == "set":
        guarantee |= {"method": gate["method"], "per_class": isinstance(gate["threshold"], list)}
        gate["class_sizes"] = None
        if guarantee["per_class"]:
            true_classes = np.load(io.BytesIO(arrays))["true_class"]
            gate["class_sizes"] = np.bincount(true_classes, minlength=len(gate["threshold"])).tolist()
    if old["options"].get("angles"):
        old["options"]["angle_unit"] = "radians"
    figures = {name: old.pop(name) for name in _FIGURES if name in old}
    # Only for detections was there a warning whenever any one item had identical passes.
    differed = old["kind"] == "detections" and not any("dropout" in warning for warning in old["warnings"])
    new = {
        "format": 2,
        "scoring_revision": 1,
        "passes_differed": differed,
        "guarantee": guarantee,
        "scores": [score] if isinstance(score, str) else score,
        "gate": gate,
        "figures": figures,
        "on_violation": "suspend",
    }
    if "n_classes" in old["facts"] and old["kind"] in ("logits", "duq"):
        names = old["options"].get("classes")
        new["classes"] = {"count": old["facts"]["n_classes"], "names": names, "is_multi_label": False}
    return new | old
