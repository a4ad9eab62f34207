"""Scores one generation from its tokens' log-probabilities. These scores need no second sample.

NLL is the negative log-likelihood. A position's *top tokens* are the likeliest ones there, which a server
lists as `top_logprobs`.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

NLL_SCORES = ("mean_nll", "max_nll")
TOKEN_SCORES = (*NLL_SCORES, "mean_top_entropy")
# This is summed over only the tokens that spell the answer in a reply. The others are of the whole reply.
VALUE_NLL = "value_nll"

# The most that one position's probabilities may sum to. Servers' rounding may add a little to 1.
MOST_MASS = 1.05


def nll_scores(logprobs: Sequence[float]) -> dict[str, float]:
    """Return the mean and the largest NLL of a generation's tokens, `[T]`, in nats. With none, both are NaN.

    >>> nll_scores([-0.25, -0.75])
    {'mean_nll': 0.5, 'max_nll': 0.75}
    """
    if not logprobs:
        return dict.fromkeys(NLL_SCORES, math.nan)
    return {
        "mean_nll": max(0.0, -math.fsum(logprobs) / len(logprobs)),
        "max_nll": max(0.0, -min(logprobs)),
    }


def mean_top_entropy(top_logprobs: Sequence[Sequence[float]]) -> float:
    """Return the mean entropy of the top tokens at T positions. All other tokens count as one outcome.

    Args:
        top_logprobs: `[T][K]`, where K may differ between positions.

    Returns:
        Nats. NaN if a position lists nothing, or its probabilities sum to over 1.

    >>> round(mean_top_entropy([[math.log(0.5), math.log(0.25)]]) / math.log(2), 9)
    1.5
    """
    if len(top_logprobs) == 0 or not all(map(len, top_logprobs)):
        return math.nan
    sizes = np.array([len(top) for top in top_logprobs], np.int64)
    # A cap of 1 prevents overflow and, unlike a cap of 0, leaves an impossible log-prob over `MOST_MASS`.
    probs = np.exp(np.minimum(np.concatenate(top_logprobs, dtype=np.float64), 1))
    listed_mass = np.add.reduceat(probs, sizes.cumsum() - sizes)
    if not (listed_mass <= MOST_MASS).all():
        return math.nan
    entropy_of_listed = special.entr(np.minimum(probs, 1)).sum()
    entropy_of_rest = special.entr(np.maximum(1 - listed_mass, 0)).sum()
    return float((entropy_of_listed + entropy_of_rest) / len(sizes))


def option_masses(tokens: Sequence[str], logprobs: Sequence[float], options: Sequence[str]) -> list[float]:
    """Return the probability that one position's top tokens, `[K]`, give to each of C options.

    Returns:
        `[C]`, which sums to 1 at most. NaN if the probabilities sum to over 1.

    >>> option_masses(["B", "The", "B"], [math.log(0.25)] * 3, ["A", "B"])
    [0.0, 0.5]
    """
    probs = [math.exp(min(logprob, 1)) for logprob in logprobs]
    if not sum(probs) <= MOST_MASS:
        return [math.nan] * len(options)
    masses = dict.fromkeys(options, 0.0)
    for token, prob in zip(tokens, probs, strict=True):
        if token in masses:
            masses[token] += prob
    return list(masses.values())
