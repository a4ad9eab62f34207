"""Every kind, small and large, through the engine, the client and plain HTTP, beside the least it could cost.

Each call is gated, and asks for the prediction, the uncertainty and the decisions. The least that the engine
could take is one pass over the input: the maximum of each array, or a MessagePack copy of records and text.
The least for a call over HTTP is that, and an empty route that reads the same body.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from local_server import local_server
from timing import Caller, interleaved, uvicorn_app

from demur import Engine
from demur_client import Client
from demur_client.encoding import pack

RNG = np.random.default_rng(0)
FIELDS = ["prediction", "uncertainty", "decisions"]
WORDS = [f"{first}{second}" for first in ("ka", "lo", "mi", "nu", "pe") for second in ("dar", "fen", "gol")]
N_CALIBRATION = 60
Body = dict[str, Any]


def normal(*shape: int) -> np.ndarray:
    return 3 * RNG.standard_normal(shape, np.float32)


def sentence(n_words: int) -> str:
    return " ".join(RNG.choice(WORDS, n_words)).capitalize() + "."


def image() -> Body:
    corners = RNG.uniform(0, 500, (10, 2))
    boxes = np.hstack([corners, corners + 60])

    def one_pass() -> Body:
        return {"boxes": boxes + RNG.random((10, 4)), "labels": np.arange(10), "scores": RNG.random(10)}

    return {"passes": [one_pass() for _ in range(10)]}


def episode() -> Body:
    return {"actions": normal(100, 7), "chunks": normal(100, 16, 7)}


def prompt() -> Body:
    return {"samples": [sentence(1) for _ in range(10)]}


def response() -> Body:
    return {"claims": [sentence(8) for _ in range(5)], "samples": [sentence(40) for _ in range(5)]}


def records(field: str, make: Callable[[], Body], **options: Any) -> Callable[[int], Body]:
    return lambda count: {field: [make() for _ in range(count)], **options}


class Kind(NamedTuple):
    name: str
    make: Callable[[int], Body]  # a body with so many items, images, episodes or responses
    large: int


KINDS = [
    Kind("Logits, 1,000 classes", lambda n: {"logits": normal(n, 1000)}, 256),
    Kind("Logits, 10 classes", lambda n: {"logits": normal(n, 10)}, 100_000),
    Kind("Sigmoid, 100 labels", lambda n: {"logits": normal(n, 100), "activation": "sigmoid"}, 4096),
    Kind("Tokens, 7 x 32,064", lambda n: {"token_logits": normal(n, 7, 32064)}, 16),
    Kind("Members, 20 x 64", lambda n: {"members": normal(20, n, 64)}, 4096),
    Kind("DUQ, 100 classes", lambda n: {"kernels": RNG.random((n, 100), np.float32)}, 4096),
    Kind("Custom values", lambda n: {"values": RNG.random(n)}, 100_000),
    Kind("Pixels, 19 x 128 x 256", lambda n: {"pixel_logits": normal(n, 19, 128, 256)}, 16),
    Kind("Images, 10 passes of 10 boxes", records("images", image), 100),
    Kind("Episodes of 100 steps", records("episodes", episode, stride=8), 100),
    Kind("Prompts, 10 samples", records("prompts", prompt), 1000),
    Kind("Responses, 5 claims", records("responses", response), 100),
]


def read_once(body: Body) -> None:
    for value in body.values():
        if isinstance(value, np.ndarray):
            value.max()
        elif isinstance(value, list):
            pack({"records": value})


def calibrate(kind: Kind, engine: Engine, client: Client) -> None:
    """Give both a gate that answers about nine in ten."""
    inputs = kind.make(N_CALIBRATION)
    n_items = engine.score(inputs | {"fields": []})["metadata"]["n_items"]
    labels: Body = {"guarantee": "false_alarm"}
    if "images" in inputs or "responses" in inputs:
        labels = {"correct": [[True] * (n_items // N_CALIBRATION)] * N_CALIBRATION}
    for each in (client, Client(engine)):
        each.calibrate("gate", inputs, **labels)


def main() -> None:
    engine, chosen = Engine(), sys.argv[1:]
    print("| Kind | Count | One pass | `score_arrays` | `score` | Empty route | HTTP | Client |")
    print("|---|---|---|---|---|---|---|---|")
    with local_server() as server, Client(server.url) as client, uvicorn_app("peers.floor") as (floor, _):
        for kind in KINDS:
            if chosen and not kind.name.startswith(tuple(chosen)):
                continue
            calibrate(kind, engine, client)
            for count in (1, kind.large):
                inputs = kind.make(count)
                body = inputs | {"calibration": "gate", "fields": FIELDS}
                jobs = {
                    "pass": partial(read_once, inputs),
                    "arrays": lambda body=body: engine.score_arrays(body).answered,
                    "score": partial(engine.score, body),
                    "floor": Caller(floor, "/floor", pack(body)),
                    "http": Caller(server.port, "/score", pack(body), accept="application/msgpack"),
                    "client": partial(client.score, **body),
                }
                times = interleaved(jobs, rounds=3, burst=40 if count == 1 else 3)
                medians = " | ".join(f"{np.median(each):.3g}" for each in times.values())
                print(f"| {kind.name} | {count:,} | {medians} |", flush=True)


if __name__ == "__main__":
    main()
