"""Names the scores of one categorical distribution, in the order in which every kernel writes them.

A *row* is one distribution: the logits or probabilities of C classes. The CPU's loops and the GPU's kernels
all fill a table with a column for each such row, and `kernels.scores_of` has the formulas.
"""

import math
from typing import Literal, NamedTuple

from demur_core.arrays import Array, namespace

Unit = Literal["bits", "nats"]
NATS_PER: dict[Unit, float] = {"bits": math.log(2), "nats": 1.0}

SCORES = ("entropy", "max_prob", "margin", "gini", "entropy_norm", "max_prob_inv", "margin_inv", "gini_norm")
# After the scores, a table has three more rows:
# - The energy is minus the log-sum-exp of the logits. It means nothing for probabilities.
# - The peak is the largest logit, which is not finite for a row with NaN or +inf, or all -inf.
#   For probabilities it is their sum, or NaN if one is negative. So it shows whether a row was valid.
# - The surprise is minus the logarithm of the top probability.
ROWS = (*SCORES, "energy", "peak", "surprise")
ENTROPY = ROWS.index("entropy")
ENERGY, PEAK, SURPRISE = range(len(SCORES), len(ROWS))

# A mutual information under this share of the entropy is only the rounding of a difference, and counts as 0.
LEAST_INFORMATION_SHARE = 1e-12

WIDE = 1024  # from this many classes, the float32 kernels pay for their set-up


class RowScores(NamedTuple):
    """Holds the scores of N distributions, and the top class of each."""

    table: Array  # [len(ROWS), N] in float64; the caller checks the peaks
    top: Array  # [N]: the most probable class; the first of a tie

    @classmethod
    def unpacked(cls, results: Array) -> "RowScores":
        """View the results of a GPU's kernel, there or on the host. Their last row has the top classes."""
        top = results[-1].view(namespace(results).int64)  # the kernel stored the bits of integers
        return cls(results[:-1], top)
