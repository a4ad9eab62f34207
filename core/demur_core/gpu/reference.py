"""Scores distributions in plain float64 torch: the GPU's general path, and what its kernels are held to.

The formulas are those of `kernels.scores_of`. A class's *ratio* is its probability over the top class's.
Among the other classes, `second` is the largest ratio and `rest` is their sum.
"""

import math

import torch
from torch import Tensor

from demur_core.arrays import in_blocks, mean_in_order, variance_in_order
from demur_core.row_scores import NATS_PER, RowScores, Unit


def reference_rows(values: Tensor, are_probs: bool, unit: Unit = "bits") -> tuple[RowScores, Tensor]:
    """Return the scores of `[N, C]` logits or probabilities, and their probabilities.

    Both stay on the GPU, which is not waited for.
    """
    values = values.double()
    width = values.shape[-1]
    peak, top = values.max(-1, keepdim=True)
    ratios = values / peak if are_probs else (values - peak).exp()
    others = ratios.scatter(-1, top, 0.0)
    rest = others.sum(-1)
    second = others.amax(-1)
    total = 1 + rest
    uniform_miss = 1 - 1 / width
    surprise = rest.log1p()
    entropy = surprise + torch.special.entr(others).sum(-1) / total
    gini = (rest * (2 + rest) - others.square().sum(-1)) / total.square()
    peak = peak.squeeze(-1)
    energy = -(peak + surprise)
    if are_probs:  # their peak in the table is their sum, or NaN if one is negative
        peak = values.sum(-1).where(values.amin(-1) >= 0, torch.nan)
    table = [  # in the order of `row_scores.ROWS`
        entropy / NATS_PER[unit],
        1 / total,
        (1 - second) / total,
        gini,
        (entropy / math.log(width)).clamp(max=1),
        (rest / total / uniform_miss).clamp(max=1),
        ((rest + second) / total).clamp(max=1),
        (gini / uniform_miss).clamp(max=1),
        energy,
        peak,
        surprise,
    ]
    return RowScores(torch.stack(table), top.squeeze(-1)), ratios / total.unsqueeze(-1)


def mean_and_variance_of_probs(passes: Tensor, are_probs: bool) -> tuple[Tensor, Tensor | None]:
    """Return the `[B, C]` mean probabilities of valid `[S, B, C]` outputs, and their variance or None."""

    def of_block(block: Tensor) -> list[Tensor]:
        values = block.double()
        probs = values / values.sum(-1, keepdim=True) if are_probs else values.softmax(-1)
        if len(probs) == 1:
            return [probs[0]]
        return [mean_in_order(probs), variance_in_order(probs)]

    moments = in_blocks(of_block, passes, axis=1)
    if len(passes) == 1:
        return moments[0], None
    return moments[0], moments[1]
