"""`score: "auto"` for sampled prompts. It looks at the scores alone, and never at which answers are right."""

from collections.abc import Mapping

import numpy as np

from demur_core.arrays import Floats

# A gate never answers an item without a score, so a better one may lose only a few.
_MOST_LOST = 0.1
# A long answer has next to no probability, and is seldom repeated word for word.
_SATURATED = 0.999


def best_score(scores: Mapping[str, Floats]) -> str:
    """`unexplained_mass` for short answers with log-probs. Where no two samples are alike, their words."""
    scorable = ~np.isnan(scores["disagreement"])
    if not scorable.any():
        return "disagreement"
    if "unexplained_mass" in scores:
        mass = scores["unexplained_mass"][scorable]
        if np.isnan(mass).mean() <= _MOST_LOST and np.nanmedian(mass) < _SATURATED:
            return "unexplained_mass"
    all_differ = scores["semantic_entropy_norm"][scorable] > _SATURATED
    return "lexical_spread" if all_differ.mean() > 0.5 else "disagreement"
