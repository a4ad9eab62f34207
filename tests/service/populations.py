"""For each kind, a made-up model whose score says something about its errors.

Each function gives one draw: its part of the inputs, and its label. A new kind is added to `POPULATIONS`.
"""

from typing import NamedTuple

import numpy as np

WORDS = ["Nile", "Rhine", "Amazon", "Volga", "Congo", "Tiber", "Indus", "Rhone"]


def row(rng, classes=3):
    logits = rng.normal(0, 3, classes)
    return logits.tolist(), int((logits + rng.gumbel(size=classes)).argmax())


def logits(rng):
    values, label = row(rng)
    return {"logits": values}, label


def tokens(rng):
    values, labels = zip(row(rng), ([0, 9, 0], 1), strict=True)
    return {"token_logits": list(values)}, list(labels)


def regression(rng):
    mean, std = rng.normal(), rng.uniform(0.05, 1.4) ** 2
    return {"predictions": mean, "variances": std**2}, rng.normal(mean, std)


def duq(rng):
    values, label = row(rng)
    return {"kernels": (np.exp(values) / np.exp(values).sum()).tolist()}, label


def custom(rng):
    value = rng.random()
    return {"values": value}, bool(rng.random() > value**3)


def detections(rng):
    scores, boxes = rng.uniform(0.1, 1, 2), [[0, 0, 9, 9], [20, 20, 29, 29]]
    passes = [
        [
            {"box": box, "label": 0, "score": score * rng.uniform(0.95, 1)}
            for box, score in zip(boxes, scores, strict=True)
        ]
        for _ in range(2)
    ]
    # The true boxes of an image are off by like amounts. It takes no new draw from `rng`.
    shift = np.sin(1000 * scores.sum() * np.arange(1, 5)) * scores[0] ** 2
    real = [
        {"box": (box + shift * score).tolist(), "label": 0}
        for box, score in zip(boxes, scores, strict=True)
        if rng.random() < 1.5 * score
    ]
    return {"images": {"passes": passes}}, real


def pixels(rng):
    logits = rng.normal(0, rng.uniform(0.6, 3.5) ** 2, (3, 3, 4))
    return {"pixel_logits": logits.tolist()}, (logits + rng.gumbel(size=logits.shape)).argmax(0).tolist()


def rollouts(rng):
    shake = rng.random()
    return {
        "episodes": {"tcp": (shake * rng.normal(1, 0.05, (6, 3)) * (-1) ** np.arange(6)[:, None]).tolist()}
    }, bool(rng.random() > shake**3)


def samples(rng):
    sureness = rng.uniform(-0.4, 1.5)
    return {
        "prompts": {"samples": [rng.choice(WORDS) if rng.random() > sureness else "Seine" for _ in range(6)]}
    }, "Seine"


def claims(rng):
    known, unique = rng.integers(0, 6, 2), f"x{rng.integers(10**9)}"  # so that no response is a copy
    made = [" ".join([*WORDS[:count], *"abcde"[count:]]) for count in known]
    true = [claim for claim, count in zip(made, known, strict=True) if rng.random() < 0.4 + count / 6]
    return {"responses": {"claims": made, "samples": [" ".join([*WORDS, unique])]}}, true


class Population(NamedTuple):
    draw: object
    truth_field: str = "labels"
    tolerance: float | None = None

    def sample(self, count, seed=0):
        """The inputs of so many draws, and their labels."""
        rng = np.random.default_rng(seed)
        parts, labels = zip(*(self.draw(rng) for _ in range(count)), strict=True)
        return {field: [part[field] for part in parts] for field in parts[0]}, {
            self.truth_field: list(labels)
        }


POPULATIONS = {
    "logits": Population(logits),
    "tokens": Population(tokens),
    "regression": Population(regression, tolerance=0.8),
    "duq": Population(duq),
    "custom": Population(custom, "correct"),
    "detections": Population(detections),
    "pixels": Population(pixels, tolerance=0.2),
    "rollouts": Population(rollouts, "correct"),
    "samples": Population(samples),
    "claims": Population(claims),
}
