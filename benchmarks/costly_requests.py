"""For each operation, the legal requests that cost most for their size. Each is a function of one size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RNG = np.random.default_rng(0)


class Costly(NamedTuple):
    path: str
    body: Callable[[int], dict[str, Any]]
    usual: int
    largest: int  # its limit, or where there is none but the body's, as much as takes some seconds
    as_json: bool = False
    refused: bool = False


def int8(*shape: int) -> np.ndarray:
    return RNG.integers(0, 9, shape, np.int8)


def passes(boxes: int, spread: float, size: int = 2000) -> list[dict[str, Any]]:
    corners = RNG.uniform(0, spread, (boxes, 2)).astype(np.float32)
    parts = np.array_split(np.hstack([corners, corners + 30]), max(2, -(-boxes // size)))
    return [
        {"boxes": part, "labels": np.zeros(len(part), np.int8), "scores": np.ones(len(part), np.int8)}
        for part in parts
    ]


def grouped(grouping: str, spread: float) -> Callable[[int], dict[str, Any]]:
    return lambda n: {"images": [{"passes": passes(n, spread)}], "grouping": grouping}


def words(count: int) -> str:
    return " ".join(f"w{word}" for word in RNG.integers(count * 5, size=count))


def labelled(rows: int) -> dict[str, Any]:
    return {
        "inputs": {"logits": 20 * np.eye(2, dtype=np.int8)[int8(rows) % 2]},
        "correct": np.ones(rows, bool),
    }


def in_segments(count: int) -> dict[str, Any]:
    inputs = {"values": int8(30 * count), "segments": np.arange(30 * count, dtype=np.int32) % count}
    return {"name": "segments", "inputs": inputs, "correct": np.ones(30 * count, bool)}


def with_features(rows: int) -> dict[str, Any]:
    inputs, correct = {"values": int8(rows), "features": int8(rows, 512)}, int8(rows) > 0
    return {
        "name": "learned",
        "inputs": inputs,
        "correct": correct,
        "alpha": 0.4,
        "score": "learned",
        "novelty": 0.1,
    }


def learned_episodes(count: int) -> dict[str, Any]:
    episodes = [{"actions": int8(20, 2), "features": int8(20, 64)} for _ in range(count)]
    return {
        "name": "learned",
        "inputs": {"episodes": episodes},
        "correct": np.arange(count) % 4 > 0,
        "score": "learned",
    }


def sources(count: int) -> dict[str, Any]:
    return {"prior": {"mean": [0], "cov": 1}, "evidence": [{"H": 1, "y": 0, "R": 1}] * count}


def trajectory(steps: int) -> dict[str, Any]:
    return {"prior": {"mean": [0], "cov": 1, "dynamics": 1, "process_cov": 1, "steps": steps}, "evidence": []}


def logprobs(tokens: int) -> dict[str, Any]:
    token = {"token": "a", "logprob": -0.1, "top_logprobs": [{"token": "b", "logprob": -5}] * 20}
    choice = {"message": {"content": "a" * tokens}, "logprobs": {"content": [token] * tokens}}
    return {"prompts": [{"completions": {"choices": [choice]}}]}


S = "/score"
COSTLY = {
    "logits, int8 rows of 2": Costly(S, lambda n: {"logits": int8(n, 2)}, 1000, 2_500_000),
    "logits, passes": Costly(S, lambda n: {"logits": int8(n, 1, 2)}, 1000, 10_000_000),
    "logits, JSON rows": Costly(S, lambda n: {"logits": [[0, 1]] * n}, 1000, 1_000_000, True),
    "tokens, narrow and masked": Costly(
        S, lambda n: {"token_logits": int8(n, 1, 2), "mask": [1]}, 100, 300_000
    ),
    "tokens, JSON zeros": Costly(S, lambda n: {"token_logits": [[0] * n]}, 30_000, 30_000_000, True),
    "tokens, bytes": Costly(S, lambda n: {"token_logits": int8(n, 131_072).astype(np.float16)}, 7, 1000),
    "regression, with a level": Costly(S, lambda n: {"members": int8(2, n), "level": 0.5}, 1000, 3_600_000),
    "DUQ, rows x centroids": Costly(
        S, lambda n: {"embeddings": int8(n, 1), "centroids": int8(1000, 1)}, 2, 13_000
    ),
    "custom": Costly(S, lambda n: {"values": int8(n)}, 1000, 4_000_000),
    "detections, empty passes": Costly(S, lambda n: {"images": [{"passes": [[]] * 1000}] * n}, 1, 300, True),
    "detections, empty images": Costly(S, lambda n: {"images": [{"passes": [[]]}] * n}, 10, 30_000, True),
    "`match`, boxes on one spot": Costly(S, grouped("match", 3), 100, 20_000),
    "`match`, scattered boxes": Costly(S, grouped("match", 5000), 300, 50_000),
    "`wbf`, scattered boxes": Costly(S, grouped("wbf", 5000), 100, 10_000),
    "`dbscan`": Costly(S, grouped("dbscan", 100), 300, 50_000),
    "`hdbscan`": Costly(S, grouped("hdbscan", 500), 100, 10_000),
    "rollouts, 512 sampled chunks": Costly(
        S, lambda n: {"episodes": [{"chunks": int8(n, 512, 2, 1)}], "stride": 1}, 2, 300
    ),
    "rollouts, steps": Costly(S, lambda n: {"episodes": [{"actions": int8(n, 1)}]}, 1000, 3_000_000),
    "rollouts, records": Costly(
        S, lambda n: {"episodes": [{"actions": [{"a.pos": 0}] * n}]}, 100, 300_000, True
    ),
    "rollouts, episodes": Costly(
        S, lambda n: {"episodes": [{"tcp": [[0, 0, 0]]}] * n, "stream": True}, 10, 20_000, True
    ),
    "`bounds` of strings": Costly(
        S,
        lambda n: {"episodes": [{"tcp": [[0, 0, 0]]}], "bounds": {"low": [""] * n, "high": []}},
        1000,
        2_600_000,
        True,
        True,
    ),
    "unknown fields": Costly(
        S, lambda n: {"values": [0]} | dict.fromkeys(map(str, range(n)), 0), 100, 1_000_000, True, True
    ),
    "samples, combining marks": Costly(
        S, lambda n: {"prompts": [{"samples": ["a" + "\u0301\u0316" * n]}]}, 1000, 1_000_000
    ),
    "samples, groups": Costly(
        S,
        lambda n: {"prompts": [{"samples": list(map(str, range(n))), "groups": list(range(n))}]},
        10,
        10_000,
    ),
    "samples, numbers": Costly(
        S, lambda n: {"prompts": [{"samples": ["1+" * n]}], "extract": "last_number"}, 500, 1_000_000
    ),
    "samples, log-probs": Costly(S, logprobs, 100, 30_000, True),
    "claims x samples": Costly(
        S, lambda n: {"responses": [{"claims": ["a"] * n, "samples": ["a"] * 1000}]}, 2, 3000
    ),
    "claims, long text": Costly(
        S, lambda n: {"responses": [{"text": words(n), "samples": [words(n)]}]}, 300, 300_000
    ),
    "`/calibrate`": Costly("/calibrate", lambda n: labelled(n) | {"name": "costly"}, 1000, 5_000_000),
    "feedback": Costly(
        "/calibrations/costly/feedback", lambda n: labelled(n) | {"id": RNG.random().hex()}, 1000, 5_000_000
    ),
    "check": Costly(
        "/calibrations/costly/check", lambda n: {"inputs": labelled(n)["inputs"]}, 1000, 5_000_000
    ),
    "feedback by decisions": Costly(
        "/calibrations/costly@1/feedback",
        lambda n: {"id": RNG.random().hex(), "decisions": [{"action": "answer"}] * n, "correct": [True] * n},
        100,
        300_000,
        True,
    ),
    "`/calibrate`, segments": Costly("/calibrate", in_segments, 2, 10_000),
    "`/calibrate`, learned with novelty": Costly("/calibrate", with_features, 300, 100_000),
    "`/calibrate`, learned episodes": Costly("/calibrate", learned_episodes, 60, 5000),
    "`/evaluate`": Costly("/evaluate", labelled, 1000, 3_000_000),
    "`/dependence`": Costly("/dependence", lambda n: {"variables": int8(2, n)}, 1000, 10_000_000),
    "`/fuse`, sources": Costly("/fuse", sources, 10, 1024, True),
    "`/fuse`, steps": Costly("/fuse", trajectory, 10, 1024, True),
    "`/mutation`": Costly(
        "/mutation",
        lambda n: {
            "original": [{"passes": passes(4, 3)[:1]}] * n,
            "mutants": {"m": [{"passes": [[]] * 1000}] * n},
        },
        1,
        100,
    ),
}
