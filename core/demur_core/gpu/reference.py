"""The distribution scores in plain float64 torch: the GPU's general path, and what kernels are held to."""

import math

import torch
from torch import Tensor

from demur_core.arrays import in_blocks, mean_in_order, variance_in_order
from demur_core.row_scores import NATS_PER, Rows, Unit


def reference_rows(values: Tensor, are_probs: bool, unit: Unit = "bits") -> tuple[Rows, Tensor]:
    """`[N, C]` logits or probabilities, to their scores and probabilities, with no synchronisation."""
    values, width = values.double(), values.shape[-1]
    peak, top = values.max(-1, keepdim=True)
    ratios = values / peak if are_probs else (values - peak).exp()
    others = ratios.scatter(-1, top, 0.0)
    rest, second = others.sum(-1), others.amax(-1)
    total, uniform_miss = 1 + rest, 1 - 1 / width
    entropy = rest.log1p() + torch.special.entr(others).sum(-1) / total
    gini = (rest * (2 + rest) - others.square().sum(-1)) / total.square()
    table = [
        entropy / NATS_PER[unit],
        1 / total,
        (1 - second) / total,
        gini,
        (entropy / math.log(width)).clamp(max=1),
        (rest / total / uniform_miss).clamp(max=1),
        ((rest + second) / total).clamp(max=1),
        (gini / uniform_miss).clamp(max=1),
        -(peak.squeeze(-1) + rest.log1p()),
        values.sum(-1).where(values.amin(-1) >= 0, torch.nan) if are_probs else peak.squeeze(-1),
        rest.log1p(),
    ]
    return Rows(torch.stack(table), top.squeeze(-1)), ratios / total.unsqueeze(-1)


def mean_and_variance_of_probs(passes: Tensor, are_probs: bool) -> tuple[Tensor, Tensor | None]:
    """Give the `[B, C]` probabilities of valid `[S, B, C]` outputs, and their variance over any passes."""

    def of_block(block: Tensor) -> list[Tensor]:
        values = block.double()
        probs = values / values.sum(-1, keepdim=True) if are_probs else values.softmax(-1)
        return [probs[0]] if len(probs) == 1 else [mean_in_order(probs), variance_in_order(probs)]

    moments = in_blocks(of_block, passes, axis=1)
    return moments[0], moments[1] if len(passes) > 1 else None
