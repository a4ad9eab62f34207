"""A gated `score_arrays` beside plain torch, and the kernel for wide rows beside torch.compile.

With no GPU it times the first on the CPU, which shows only that it runs.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from timing import interleaved

from demur import Engine
from demur_core.distributions import score_rows
from demur_core.gpu import fused
from demur_core.gpu.reference import reference_rows

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ALPHA, N_TO_CALIBRATE = 0.1, 32
# The field, its shape and float type, and the guarantee.
GATED = (
    ("logits", (256, 1000), torch.float32, "false_alarm"),
    ("logits", (30, 256, 1000), torch.float32, "false_alarm"),
    ("logits", (64, 151_936), torch.float32, "false_alarm"),
    ("logits", (64, 151_936), torch.bfloat16, "false_alarm"),
    ("members", (20, 4096, 64), torch.float32, "false_alarm"),
    ("members", (20, 4096, 64), torch.float32, "coverage"),
    ("token_logits", (1, 1, 151_936), torch.bfloat16, "false_alarm"),
    ("token_logits", (64, 1, 151_936), torch.bfloat16, "false_alarm"),
    ("token_logits", (8, 16, 151_936), torch.bfloat16, "false_alarm"),
)


def plain_classifier(logits: torch.Tensor, threshold: float) -> tuple[torch.Tensor, ...]:
    """Give the prediction, its probability, the entropy and who is answered. Passes are averaged."""
    probs = logits.softmax(-1, dtype=torch.float32)
    if probs.ndim == 3:
        probs = probs.mean(0)
    top, prediction = probs.max(-1)
    return prediction, top, torch.special.entr(probs).sum(-1), top >= 1 - threshold


def plain_tokens(logits: torch.Tensor, threshold: float) -> tuple[torch.Tensor, ...]:
    probs = logits.softmax(-1, dtype=torch.float32)
    top, prediction = probs.max(-1)
    entropy = torch.special.entr(probs).sum(-1).mean(-1)
    return prediction, top, entropy, entropy <= threshold


def plain_members(members: torch.Tensor, threshold: float) -> tuple[torch.Tensor, ...]:
    variance, mean = torch.var_mean(members, 0, correction=0)
    std = variance.mean(-1).sqrt()
    return mean, std, std <= threshold


PLAIN = {"logits": plain_classifier, "token_logits": plain_tokens, "members": plain_members}


def draw(field: str, shape: tuple[int, ...], dtype: torch.dtype, n_items: int | None = None) -> torch.Tensor:
    """Make an input. Token logits are the view `[:, :-1]`, as a language model's are."""
    sizes = list(shape)
    item_axis = 0 if field == "token_logits" else -2
    sizes[item_axis] = n_items or sizes[item_axis]
    if field == "token_logits":
        sizes[1] += 1
    values = 4 * torch.randn(sizes, dtype=dtype, device=DEVICE)
    return values[:, :-1] if field == "token_logits" else values


def gated(engine: Engine, body: dict[str, object]) -> tuple[torch.Tensor, ...]:
    result = engine.score_arrays(body)
    return result.prediction, result.uncertainty, result.answered


def until_done(job: Callable[[], object]) -> None:
    job()
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def through_the_engine() -> None:
    engine, rounds = Engine(), 20 if DEVICE == "cuda" else 1
    print(f"Wall clock on {DEVICE}, in microseconds\n")
    print("| Input | Guarantee | `score_arrays` | Plain torch | Times as fast |\n|---|---|---|---|---|")
    for field, shape, dtype, guarantee in GATED:
        inputs = {field: draw(field, shape, dtype, N_TO_CALIBRATE)}
        asked = {"name": "gate", "inputs": inputs, "guarantee": guarantee, "alpha": ALPHA}
        if guarantee == "coverage":
            asked["labels"] = inputs[field][0]
        threshold = engine.calibrate(asked)["threshold"]
        values = draw(field, shape, dtype)
        jobs = {
            "demur": partial(gated, engine, {field: values, "calibration": "gate"}),
            "plain": partial(PLAIN[field], values, threshold),
        }
        times = interleaved({name: partial(until_done, job) for name, job in jobs.items()}, rounds, rounds)
        ours, theirs = (1000 * np.median(times[name]) for name in jobs)
        about = f"`{field}` {list(shape)} {str(dtype).removeprefix('torch.')} | {guarantee}"
        print(f"| {about} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.2f} |")
    print()


def plain(logits: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Entropy, top probability, Gini impurity and margin, as one would write them; ties are not heeded."""
    log_probs = logits.float().log_softmax(-1)
    probs = log_probs.exp()
    first = probs.amax(-1, keepdim=True)
    second = torch.where(probs < first, probs, 0).amax(-1, keepdim=True)
    return (
        -(probs * log_probs).sum(-1, keepdim=True),
        first,
        1 - (probs * probs).sum(-1, True),
        first - second,
    )


def microseconds(job: Callable[[], object], calls: int = 10) -> float:
    """On the GPU's own clock, from replays of a graph, which leave out Python's time."""
    job()
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(calls):
            job()
    for _ in range(15):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / calls)
    return float(np.median(times))


def on_the_device() -> None:
    gpu = torch.cuda.get_device_properties(0)
    peak = 2 * gpu.memory_clock_rate * gpu.memory_bus_width / 8 / 1e3  # bytes a microsecond
    print(f"{gpu.name}, rated {peak / 1e6:.2f} TB/s; torch {torch.__version__}\n")
    print("| Logits | Way | Microseconds | Times the kernel | Of rated bandwidth |\n|---|---|---|---|---|")
    for shape, dtype in (
        ((1024, 151_936), torch.bfloat16),
        ((1024, 151_936), torch.float16),
        ((1024, 151_936), torch.float32),
        ((3072, 50_257), torch.bfloat16),
        ((1, 151_936), torch.bfloat16),
    ):
        logits = 4 * torch.randn(shape, dtype=dtype, device="cuda")
        assert fused.is_trusted(logits.device, dtype)
        ways = {"Demur's kernel": score_rows}
        if shape[1] == 151_936 and dtype == torch.bfloat16:
            ways |= {"torch.compile": torch.compile(plain, dynamic=False), "Plain torch": plain}
            ways["The float64 reference"] = partial(reference_rows, are_probs=False)
            torch.testing.assert_close(
                torch.cat(plain(logits)[:3], 1).T.double(),
                score_rows(logits, "nats").table[[0, 1, 3]],
                rtol=1e-3,
                atol=1e-5,
            )
        times = {name: microseconds(partial(way, logits)) for name, way in ways.items()}
        for name, time in times.items():
            about = f"{shape[0]:,} x {shape[1]:,} {str(dtype).removeprefix('torch.')} | {name}"
            ratio = time / times["Demur's kernel"]
            print(f"| {about} | {time:,.1f} | {ratio:.1f} | {logits.nbytes / time / peak:.0%} |")


if __name__ == "__main__":
    torch.manual_seed(0)
    through_the_engine()
    if DEVICE == "cuda":
        on_the_device()
