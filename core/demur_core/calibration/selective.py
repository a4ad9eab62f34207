"""Thresholds that bound the share of wrong answers among those given.

`certify` is Learn-then-Test (Angelopoulos et al., 2021) with the fallback procedure (Wiens, 2003).
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur_core.calibration.cuts import Cuts
from demur_core.errors import NotEnoughEvidenceError

# The first test gets most of delta, at the smallest size that could pass with a few errors. The rest is
# spread over later checkpoints, so that a handful of confident errors does not end the search.
_START_SHARE = 0.7
_START_ERRORS = 3
_CHECKPOINTS = 10
_ROOMY = 2  # a set of this many times the start's size gives the start its whole share

_SUGGESTED_ALPHAS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
_USE_FRESH_DATA = "Use fresh data for the next try: each retry on the same rows spends delta again."


@dataclass(frozen=True)
class Selection:
    score: int  # which of the candidate scores was kept
    threshold: float
    size: int  # answers given
    observed_error: float


def certify(candidates: Sequence[Cuts], alpha: float, delta: float) -> Selection:
    """The cut that answers most while, with confidence 1 - delta, at most alpha of answers are wrong.

    Each of K candidate scores is tried at delta / K.
    """
    level = delta / len(candidates)
    best = _most_answers(candidates, [_loosest_passing(cuts, alpha, level) for cuts in candidates])
    if best is None:
        raise NotEnoughEvidenceError(f"{_what_would_certify(candidates, alpha, level)} {_USE_FRESH_DATA}")
    return best


def select_empirically(candidates: Sequence[Cuts], alpha: float) -> Selection:
    """The loosest cut whose observed error is at most alpha. It promises nothing."""
    within = [np.flatnonzero(cuts.observed <= alpha) for cuts in candidates]
    best = _most_answers(candidates, [int(found[-1]) if len(found) else None for found in within])
    if best is None:
        lowest = min(cuts.observed.min(initial=1.0) for cuts in candidates)
        raise NotEnoughEvidenceError(
            f"No threshold has an observed error of {alpha} or less; the lowest is {lowest:.3g}. "
            "Raise alpha, or use a score that ranks the errors last."
        )
    return best


def _most_answers(candidates: Sequence[Cuts], chosen: Sequence[int | None]) -> Selection | None:
    selections = [
        Selection(score, float(cuts.thresholds[i]), int(cuts.answers[i]), float(cuts.observed[i]))
        for score, (cuts, i) in enumerate(zip(candidates, chosen, strict=True))
        if i is not None
    ]
    return max(selections, key=lambda selection: selection.size, default=None)


def _loosest_passing(cuts: Cuts, alpha: float, delta: float) -> int | None:
    if not cuts.sizes.any():
        return None
    p_values = cuts.p_values(alpha)
    budget = _spend(cuts, alpha, delta)
    starts = sorted(budget)
    loosest, level = None, 0.0
    for start, end in zip(starts, [*starts[1:], len(p_values)], strict=True):
        level += budget[start]
        failed = np.flatnonzero(~(p_values[start:end] <= level))
        n_passed = int(failed[0]) if len(failed) else end - start
        if n_passed:
            loosest = start + n_passed - 1
        if len(failed):
            level = 0.0  # a passed test hands its level on; a failed one loses it
    return loosest


def _spend(cuts: Cuts, alpha: float, delta: float) -> dict[int, float]:
    """Cut index -> its share of delta. It reads sizes only: looking at errors would void the tests."""
    n = int(cuts.sizes[-1])
    start_level = _START_SHARE * delta
    start_size = _least_size(cuts, _START_ERRORS, alpha, start_level, most=n)
    budget: dict[int, float] = defaultdict(float)

    least = _least_size(cuts, 0, alpha, start_level, most=n)
    for size in np.linspace(start_size, n, _CHECKPOINTS + 1)[1:]:
        budget[cuts.start_near(size, least)] += (delta - start_level) / _CHECKPOINTS
    if n < _ROOMY * start_size:
        # In so small a set the start lies among the least sure items, so half of its level starts earlier.
        start_level /= 2
        budget[cuts.start_near(0, _least_size(cuts, 0, alpha, start_level, most=n))] += start_level
    budget[cuts.start_near(start_size, least)] += start_level
    return budget


def _least_size(cuts: Cuts, errors: int, alpha: float, level: float, most: int) -> int:
    """The fewest answers that pass with so many errors, or `most` if none up to it does."""

    def passes(size: int) -> bool:
        return size > errors and bool(cuts.p_value(errors, size, alpha) <= level)

    return bisect.bisect_left(range(most), True, key=passes)


def _what_would_certify(candidates: Sequence[Cuts], alpha: float, level: float) -> str:
    n = max(int(cuts.sizes[-1]) + cuts.n_untested if len(cuts.sizes) else 0 for cuts in candidates)
    draws = candidates[0].draws
    needed = math.ceil(math.log(level) / math.log1p(-alpha)) + candidates[0].n_untested
    if n < needed:
        shortfall = f"Alpha {alpha} needs at least {needed} scorable {draws}, all correct, and there are {n}."
    else:
        surest = _least_size(candidates[0], _START_ERRORS, alpha, _START_SHARE * level, 2**31)
        shortfall = (
            f"No threshold on these {n} {draws} shows that at most {alpha} of the answers are wrong. "
            f"A set of about {_ROOMY * surest} or more passes if its surest {surest} hold at most "
            f"{_START_ERRORS} errors; each further error takes more."
        )

    def certifies(looser: float) -> bool:
        return any(_loosest_passing(cuts, looser, level) is not None for cuts in candidates)

    looser = [value for value in _SUGGESTED_ALPHAS if value > alpha]
    first = bisect.bisect_left(looser, True, key=certifies)
    if first == len(looser):
        return shortfall
    return f"{shortfall} Data like this would support alpha {looser[first]}."
