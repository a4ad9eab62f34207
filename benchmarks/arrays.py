"""A gated `score_arrays` on a classifier's batch, beside the quickest of three ways to write it in torch.

Plain torch gives the prediction, its probability, the entropy and a threshold. Demur also gives its other
scores, checks the input and holds it to the calibration. Under `coverage` both also give the sets.
Both run on one thread.
"""

from collections.abc import Callable, Sequence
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
SET_SHAPES = [("lac", (256, 1000)), ("lac", (4096, 120)), ("lac", (30, 256, 1000)), ("aps", (256, 1000))]
SIGMOID_SHAPES = [(4096, 100), (5, 1024, 100)]
Plain = tuple[Tensor, ...]


def mean_softmax(logits: Tensor) -> Tensor:
    probs = logits.softmax(-1)
    return probs.mean(0) if logits.ndim == 3 else probs


def scores_of(probs: Tensor) -> Plain:
    top, prediction = probs.max(-1)
    entropy = -torch.linalg.vecdot(probs, probs.clamp_min(1e-30).log_())
    return prediction, top, entropy, top > 0.5


def from_probs(logits: Tensor) -> Plain:
    return scores_of(mean_softmax(logits))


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


def with_sets(method: str, threshold: float, logits: Tensor) -> Plain:
    probs = mean_softmax(logits)
    if method == "lac":
        members = probs >= 1 - threshold
    else:
        ranked, order = probs.sort(-1, descending=True)
        are_in = ranked.cumsum(-1).sub_(ranked) <= threshold
        members = torch.empty_like(are_in).scatter_(-1, order, are_in)
    return *scores_of(probs)[:3], members, members.sum(-1) == 1


def from_sigmoids(logits: Tensor) -> Plain:
    """Give the labels, and the probability and the entropy of each row's least sure one."""
    probs = logits.sigmoid()
    if logits.ndim == 3:
        probs = probs.mean(0)
    top = (probs - 0.5).abs_().amin(-1) + 0.5
    entropy = torch.special.entr(top) + torch.special.entr(1 - top)
    return probs >= 0.5, top, entropy, top > 0.6


def made_up_logits(shape: tuple[int, ...]) -> Tensor:
    """Draw logits whose passes agree roughly, as those of MC dropout do."""
    logits = 4 * torch.randn(shape[-2:])
    return logits + torch.randn(shape) if len(shape) == 3 else logits


def calibrate(engine: Engine, shape: tuple[int, ...], activation: str = "softmax") -> None:
    """Make a gate that answers about half of the rows."""
    inputs = {"logits": made_up_logits((*shape[:-2], 200, shape[-1])), "activation": activation}
    doubt = engine.score_arrays(inputs).uncertainty
    assert doubt is not None
    engine.calibrate({"name": "gate", "inputs": inputs, "correct": doubt < doubt.median()})


def calibrate_sets(engine: Engine, shape: tuple[int, ...], method: str) -> float:
    """Make a gate that gives sets, from labels that are drawn as the model expects. Give its threshold."""
    logits = made_up_logits((*shape[:-2], 200, shape[-1]))
    labels = torch.multinomial(mean_softmax(logits), 1)[:, 0]
    body = {"name": "gate", "inputs": {"logits": logits}, "labels": labels}
    return float(engine.calibrate(body | {"guarantee": "coverage", "method": method})["threshold"])


def print_row(
    engine: Engine, shape: tuple[int, ...], ways: Sequence[Callable[[Tensor], Plain]], remark: str = ""
) -> None:
    """Time the engine's gate beside the quickest of those ways."""
    logits = made_up_logits(shape)

    def demur() -> object:
        result = engine.score_arrays({"logits": logits, "calibration": "gate"})
        # Multi-label predictions are Python lists, which are built only if they are read.
        prediction = None if from_sigmoids in ways else result.prediction
        return prediction, result.scores, result.answered, result.sets

    jobs = {str(number): partial(way, logits) for number, way in enumerate(ways)}
    times = interleaved({"demur": demur, **jobs}, rounds=10, burst=8)
    own, *plain = (np.median(each) for each in times.values())
    print(f"| `{list(shape)}`{remark} | {own:.3f} | {min(plain):.3f} | {min(plain) / own:.1f} |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    engine = Engine()
    print("| Logits, float32 | `score_arrays`, ms | Plain torch, ms | Times faster |\n|---|---|---|---|")
    for shape in SHAPES:
        calibrate(engine, shape)
        ways = [from_probs] if len(shape) == 3 else [from_probs, from_shifted, from_expected_logit]
        print_row(engine, shape, ways)
    for method, shape in SET_SHAPES:
        threshold = calibrate_sets(engine, shape, method)
        print_row(engine, shape, [partial(with_sets, method, threshold)], f", sets by `{method}`")
    for shape in SIGMOID_SHAPES:
        calibrate(engine, shape, "sigmoid")
        print_row(engine, shape, [from_sigmoids], ", sigmoid")


if __name__ == "__main__":
    main()
