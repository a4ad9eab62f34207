"""A gated `score_arrays` on a segmentation's logits, beside the quickest of three ways to write it in torch.

Plain torch gives the prediction, its probability, the mean entropy and a thresholded mask. Demur also gives
its other scores, checks the input and holds it to the calibration. Both run on one thread.
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from demur import Engine

BATCHES = [
    ((1, 19, 1024, 2048), torch.float32),
    ((8, 2, 256, 256), torch.float32),
    ((1, 150, 512, 512), torch.float32),
    ((334, 11, 48, 64), torch.float16),
    ((1, 3, 33, 47), torch.float32),
]
LAYOUTS = {"NCHW": torch.contiguous_format, "Channels last": torch.channels_last}
ROUNDS, TURN_SECONDS = 5, 0.02
Plain = tuple[Tensor, ...]


def from_probs(logits: Tensor) -> Plain:
    probs = logits.softmax(1)
    top, prediction = probs.max(1)
    entropy = -probs.clamp_min_(torch.finfo(probs.dtype).tiny).log().mul_(probs).sum(1)
    return prediction, top, entropy.mean((1, 2)), top > 0.5


def from_shifted(logits: Tensor) -> Plain:
    highest, prediction = logits.max(1, keepdim=True)
    shifted = logits - highest
    weights = shifted.exp()
    total = weights.sum(1)
    entropy = total.log() - weights.mul_(shifted).sum(1) / total
    top = 1 / total
    return prediction, top, entropy.mean((1, 2)), top > 0.5


def from_expected_logit(logits: Tensor) -> Plain:
    """Take the softmax along the last axis, which is quickest where the channels lie last."""
    rows = logits.movedim(1, -1)
    probs = rows.softmax(-1)
    top, prediction = probs.max(-1)
    log_total = rows.gather(-1, prediction[..., None])[..., 0] - top.log()
    entropy = log_total - probs.mul_(rows).sum(-1)
    return prediction, top, entropy.mean((1, 2)), top > 0.5


def calibrate(engine: Engine, n_classes: int) -> None:
    """Make an `error` gate on the pixels, from labels that are drawn as the model expects."""
    logits = 4 * torch.randn(200, n_classes, 8, 8)
    labels = torch.distributions.Categorical(logits=logits.movedim(1, -1)).sample()
    engine.calibrate({"name": "gate", "inputs": {"pixel_logits": logits}, "labels": labels, "alpha": 0.2})


def gated(engine: Engine, logits: Tensor) -> object:
    result = engine.score_arrays({"pixel_logits": logits, "calibration": "gate"})
    assert result.mask is not None
    return result.prediction, result.scores, result.mask


def least_milliseconds(jobs: list[Callable[[], object]]) -> list[float]:
    """Give each job's least CPU time. They take turns, so that a change in the machine's load meets all."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(ROUNDS):
        for job, own_times in zip(jobs, times, strict=True):
            end_of_turn = time.process_time() + TURN_SECONDS
            while (start := time.process_time()) < end_of_turn:
                job()
                own_times.append(1000 * (time.process_time() - start))
    return list(map(min, times))


def peak_bytes(job: Callable[[], object]) -> int:
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    engine = Engine()
    print("| Logits | Layout | `score_arrays`, ms | Plain torch, ms | Times faster | Memory, of the input |")
    print("|---|---|---|---|---|---|")
    for shape, dtype in BATCHES:
        calibrate(engine, shape[1])
        drawn = torch.randn(shape).mul_(4).to(dtype)
        name = f"`{list(shape)}` {dtype}".replace(", ", ",").replace("torch.", "")
        for layout, memory_format in LAYOUTS.items():
            logits = drawn.contiguous(memory_format=memory_format)
            demur = partial(gated, engine, logits)
            ways = [partial(way, logits) for way in (from_probs, from_shifted, from_expected_logit)]
            own, *plain = least_milliseconds([demur, *ways])
            speed = f"{own:.2f} | {min(plain):.2f} | {min(plain) / own:.1f}"
            print(f"| {name} | {layout} | {speed} | {peak_bytes(demur) / logits.nbytes:.0%} |", flush=True)


if __name__ == "__main__":
    main()
