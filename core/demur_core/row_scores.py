"""The scores of one categorical distribution, in the order in which every kernel writes them."""

import math
from typing import Literal, NamedTuple

from demur_core.arrays import Array, namespace

Unit = Literal["bits", "nats"]
NATS_PER: dict[Unit, float] = {"bits": math.log(2), "nats": 1.0}

SCORES = ("entropy", "max_prob", "margin", "gini", "entropy_norm", "max_prob_inv", "margin_inv", "gini_norm")
# The peak is the largest logit: not finite for a row with NaN or +inf, or all -inf. Of probabilities it is
# their sum, NaN if one is negative. The surprise is -log max p. The energy, -logsumexp, is for logits.
ROWS = (*SCORES, "energy", "peak", "surprise")
ENERGY, PEAK, SURPRISE = range(len(SCORES), len(ROWS))

WIDE = 1024  # from this many classes, the float32 kernels pay for their set-up


class Rows(NamedTuple):
    table: Array  # [len(ROWS), N] in float64; the caller checks the peaks
    top: Array  # [N]: the most probable class; the first of a tie

    @classmethod
    def unpacked(cls, results: Array) -> "Rows":
        """View what a GPU's kernel wrote, there or on the host. Its last row holds the top classes' bits."""
        return cls(results[:-1], results[-1].view(namespace(results).int64))
