"""A gated `score_arrays` on a classifier's batch, beside the quickest of three ways to write it in torch.

Plain torch gives the prediction, its probability, the entropy and a threshold. Demur also gives its other
scores, checks the input and holds it to the calibration. Both run on one thread.
"""

from functools import partial

import numpy as np
import torch
from timing import interleaved
from torch import Tensor

from demur import Engine

SHAPES = [
    (256, 1000),
    (64, 32000),
    (30, 256, 1000),
    (100_000, 10),
    (1, 1000),
    (32, 1000),
    (100_000, 2),
    (10_000, 48),
    (4096, 100),
    (5, 1024, 100),
    (30, 256, 10),
    (8, 151_936),
]
Plain = tuple[Tensor, Tensor, Tensor, Tensor]


def from_probs(logits: Tensor) -> Plain:
    probs = logits.softmax(-1)
    if logits.ndim == 3:
        probs = probs.mean(0)
    top, prediction = probs.max(-1)
    entropy = -torch.linalg.vecdot(probs, probs.clamp_min(1e-30).log_())
    return prediction, top, entropy, top > 0.5


def from_shifted(logits: Tensor) -> Plain:
    highest, prediction = logits.max(-1, keepdim=True)
    shifted = logits - highest
    weights = shifted.exp()
    total = weights.sum(-1)
    entropy = total.log() - weights.mul_(shifted).sum(-1) / total
    top = 1 / total
    return prediction, top, entropy, top > 0.5


def from_expected_logit(logits: Tensor) -> Plain:
    probs = logits.softmax(-1)
    top, prediction = probs.max(-1)
    log_total = logits.gather(1, prediction[:, None])[:, 0] - top.log()
    entropy = log_total - torch.einsum("bc,bc->b", probs, logits)
    return prediction, top, entropy, top > 0.5


def made_up_logits(shape: tuple[int, ...]) -> Tensor:
    """Draw logits whose passes agree roughly, as those of MC dropout do."""
    logits = 4 * torch.randn(shape[-2:])
    return logits + torch.randn(shape) if len(shape) == 3 else logits


def calibrate(engine: Engine, name: str, shape: tuple[int, ...]) -> None:
    """Make a gate that answers about half of the rows."""
    logits = made_up_logits((*shape[:-2], 200, shape[-1]))
    doubt = engine.score_arrays({"logits": logits}).uncertainty
    assert doubt is not None
    engine.calibrate({"name": name, "inputs": {"logits": logits}, "correct": doubt < doubt.median()})


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    engine = Engine()
    print("| Logits, float32 | `score_arrays`, ms | Plain torch, ms | Times faster |\n|---|---|---|---|")
    for shape in SHAPES:
        calibrate(engine, "gate", shape)
        logits = made_up_logits(shape)

        def demur(logits: Tensor = logits) -> object:
            result = engine.score_arrays({"logits": logits, "calibration": "gate"})
            return result.prediction, result.scores, result.answered

        ways = [from_probs] if len(shape) == 3 else [from_probs, from_shifted, from_expected_logit]
        jobs = {way.__name__: partial(way, logits) for way in ways}
        times = interleaved({"demur": demur, **jobs}, rounds=10, burst=8)
        own, *plain = (np.median(each) for each in times.values())
        print(f"| `{list(shape)}` | {own:.3f} | {min(plain):.3f} | {min(plain) / own:.1f} |", flush=True)


if __name__ == "__main__":
    main()
