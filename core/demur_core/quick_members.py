"""Scores an ensemble for a gate, while its moments stay on their GPU.

The *members* are S regressors' predictions for B items, and their *moments* are the mean and the variances.
Only two mean variances for each item are copied to the host. Those are averaged in the GPU's own order, so an
item whose score lies near a threshold has its moments fetched, and is scored again as on the CPU.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Array, Flags, Floats, copy_back
from demur_core.quick_scores import rows_near
from demur_core.regression import Moments, reduce_on_gpu
from demur_core.rounding import round_in_place

_ERROR = 1e-10  # a bound on the relative gap between a GPU's score and the CPU's


class ScoredMembers(NamedTuple):
    """Holds an ensemble's moments on the GPU, and its `[B]` scores on the host."""

    moments: Moments  # of tensors
    identical: Flags  # [B]: the items on which all members agree
    std: Array  # [B, D], a tensor
    scores: dict[str, Floats]


def score_on_gpu(
    members: Array, variances: Array | None, thresholds: Mapping[str, Floats]
) -> ScoredMembers | None:
    """Score `[S, B]` or `[S, B, D]` members, or return None where `moments_of_members` must.

    Items near one of a score's sorted `thresholds` get the very scores that `Moments.stds` gives.
    """
    reduced = reduce_on_gpu(members, variances)
    if reduced is None:
        return None
    total_std, epistemic_std = round_in_place(np.sqrt(reduced.mean_variances))
    scores = {"total_std": total_std, "epistemic_std": epistemic_std}
    for score, limits in thresholds.items():
        rows = rows_near(scores[score], scores[score], limits, _ERROR)
        if len(rows):
            of_rows = [None if moment is None else moment[rows] for moment in reduced.moments]
            _, exact = Moments(*copy_back(*of_rows)).stds()
            for name, values in exact.items():
                scores[name][rows] = values
    std = reduced.std.reshape(len(total_std), -1)
    return ScoredMembers(Moments(*reduced.moments), reduced.identical, std, scores)
