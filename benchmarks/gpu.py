"""The Triton kernel beside plain torch and torch.compile. Needs CUDA."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from demur_core.distributions import score_rows
from demur_core.gpu import fused
from demur_core.gpu.reference import reference_rows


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
    on_the_device()
