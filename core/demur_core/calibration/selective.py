"""Finds a threshold that bounds the share of wrong answers among those given.

`certify` is Learn-then-Test (Angelopoulos et al., 2021) with the fallback procedure (Wiens, 2003). It tests
the *cuts*, which are a score's distinct thresholds, from strict to loose, each at a *level*: the part of
delta that it may spend. The strictest cuts have too few answers to pass, so the sequence begins with a few
*rungs*, which are the cuts just large enough to pass with so many errors. Every later cut follows, and
*checkpoints* among those get some fresh delta.

A *draw* is an independent item, or group of items, and a cut's *size* is the number of draws that its test
counts. Some draws may go untested, such as a *pilot* that is set aside to place the rungs (see `cuts`).
"""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from demur_core.arrays import Integers
from demur_core.calibration.cuts import Cuts
from demur_core.calibration.p_values import PValue
from demur_core.errors import NotEnoughEvidenceError

# The first test gets most of delta. The rest is spread over later checkpoints, so that a handful of
# confident errors does not end the search.
_START_SHARE = 0.85
_CHECKPOINTS = 10
# The first rung allows a third of the errors that the whole set could pass with, and three at most.
_START_ERRORS = 3
_ERRORS_PER_START_ERROR = 3
# A set that could pass with this many errors is large enough for its first rung to allow all three.
ERRORS_OF_A_FULL_SET = _START_ERRORS * _ERRORS_PER_START_ERROR
_RUNGS = 3
_MOST_DRAWS = 2**31  # SciPy's binomial tail takes only fewer

_SUGGESTED_ALPHAS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
_USE_FRESH_DATA = "Use fresh data for the next try: each retry on the same rows spends delta again."


@dataclass(frozen=True)
class ChosenCut:
    """Holds the threshold that was chosen, and what it did on the calibration items."""

    score: int  # which of the candidate scores was kept
    threshold: float
    size: int  # answers given
    observed_error: float


def certify(candidates: Sequence[Cuts], alpha: float, delta: float) -> ChosenCut:
    """Find the cut that answers most while, with confidence 1 - delta, at most alpha of answers are wrong.

    Each of K candidate scores is tried at delta / K.
    """
    level = delta / len(candidates)
    best = _most_answers(candidates, [_loosest_passing(cuts, alpha, level) for cuts in candidates])
    if best is None:
        raise NotEnoughEvidenceError(f"{_what_would_certify(candidates, alpha, level)} {_USE_FRESH_DATA}")
    return best


def select_empirically(candidates: Sequence[Cuts], alpha: float) -> ChosenCut:
    """Find the loosest cut whose observed error is at most alpha. It promises nothing."""
    within = [np.flatnonzero(cuts.observed <= alpha) for cuts in candidates]
    loosest = [int(cut_numbers[-1]) if len(cut_numbers) else None for cut_numbers in within]
    best = _most_answers(candidates, loosest)
    if best is None:
        lowest = min(cuts.observed.min(initial=1.0) for cuts in candidates)
        raise NotEnoughEvidenceError(
            f"No threshold has an observed error of {alpha} or less; the lowest is {lowest:.3g}. "
            "Raise alpha, or use a score that ranks the errors last."
        )
    return best


def _most_answers(candidates: Sequence[Cuts], chosen: Sequence[int | None]) -> ChosenCut | None:
    """Return the chosen cut that answers most. `chosen` has a cut, or None, for each candidate score."""
    selections = [
        ChosenCut(score, float(cuts.thresholds[cut]), int(cuts.answers[cut]), float(cuts.observed[cut]))
        for score, (cuts, cut) in enumerate(zip(candidates, chosen, strict=True))
        if cut is not None
    ]
    return max(selections, key=lambda selection: selection.size, default=None)


def _loosest_passing(cuts: Cuts, alpha: float, delta: float) -> int | None:
    """Test the cuts in the planned order, and return the loosest that passes, or None.

    A passed test hands its level on to the next. A failed one loses it, until a checkpoint adds more.
    """
    if cuts.n_tested < least_size(cuts.p_value, 0, alpha, delta):
        return None
    sequence, budget = _plan(cuts, alpha, delta)
    p_values = cuts.p_values(alpha)[sequence]
    starts = sorted(budget)
    loosest = None
    level = 0.0
    for start, end in zip(starts, [*starts[1:], len(sequence)], strict=True):
        level += budget[start]
        failed = np.flatnonzero(~(p_values[start:end] <= level))
        n_passed = end - start
        if len(failed):
            n_passed = int(failed[0])
            level = 0.0
        if n_passed:
            loosest = int(sequence[start + n_passed - 1])
    return loosest


def _plan(cuts: Cuts, alpha: float, delta: float) -> tuple[Integers, dict[int, float]]:
    """List the cuts to test, in order, and the part of delta that is added at some places in that list.

    The plan reads sizes only: looking at errors would void the tests.
    """
    start_level = _START_SHARE * delta
    least = least_size(cuts.p_value, 0, alpha, start_level)
    rung_sizes = [
        min(least_size(cuts.p_value, errors, alpha, start_level), cuts.n_tested)
        for errors in _errors_of_rungs(cuts, alpha, delta)
    ]
    rungs = np.unique([cuts.start_at(size, least) for size in rung_sizes])
    sequence = np.concatenate([rungs, np.arange(rungs[-1] + 1, len(cuts.sizes))])

    budget: dict[int, float] = defaultdict(float, {0: start_level})
    checkpoint_sizes = np.linspace(rung_sizes[-1], cuts.n_tested, _CHECKPOINTS + 1)[1:]
    for size in checkpoint_sizes:
        place = int(np.searchsorted(sequence, cuts.start_at(size, least)))
        budget[place] += (delta - start_level) / _CHECKPOINTS
    return sequence, budget


def _errors_of_rungs(cuts: Cuts, alpha: float, delta: float) -> range:
    """List how many errors each rung allows. With few draws they start at none."""

    def fails(errors: int) -> bool:
        return cuts.p_value(errors, cuts.n_tested, alpha) > delta

    most_errors = bisect.bisect_left(range(cuts.n_tested), True, key=fails) - 1
    first = min(max(most_errors, 0) // _ERRORS_PER_START_ERROR, _START_ERRORS)
    last = min(first + _RUNGS - 1, most_errors - 1)
    return range(first, max(first, last) + 1)


@lru_cache(maxsize=1024)  # every segment and class asks for the same few sizes
def least_size(p_value: PValue, errors: int, alpha: float, level: float) -> int:
    """Find the fewest tested draws that pass with so many errors."""

    def passes(size: int) -> bool:
        return size > errors and p_value(errors, size, alpha) <= level

    enough = 1
    while enough < _MOST_DRAWS and not passes(enough):
        enough *= 2
    return bisect.bisect_left(range(enough), True, lo=enough // 2, key=passes)


def _what_would_certify(candidates: Sequence[Cuts], alpha: float, level: float) -> str:
    """Explain a refusal: how many draws would do, and a looser alpha that these would support."""

    def certifies(looser: float) -> bool:
        return any(_loosest_passing(cuts, looser, level) is not None for cuts in candidates)

    shortfall = _shortfall(max(candidates, key=lambda cuts: cuts.n_tested), alpha, level)
    # A looser alpha can fail where a stricter one passes. Bisection still ends on one that it saw pass.
    looser = [value for value in _SUGGESTED_ALPHAS if value > alpha]
    first = bisect.bisect_left(looser, True, key=certifies)
    if first == len(looser):
        return shortfall
    return f"{shortfall} Data like this would support alpha {looser[first]}."


def _shortfall(cuts: Cuts, alpha: float, level: float) -> str:
    """Say how many draws would do, and with how many errors."""
    n_draws = cuts.n_tested + cuts.n_untested
    least = least_size(cuts.p_value, 0, alpha, level)
    if cuts.n_tested < least:
        return (
            f"Alpha {alpha} needs at least {cuts.draws_to_test(least)} scorable {cuts.draws}, all correct, "
            f"and there are {n_draws}."
        )
    whole = cuts.draws_to_test(least_size(cuts.p_value, ERRORS_OF_A_FULL_SET, alpha, level))
    surest = cuts.draws_to_test(least_size(cuts.p_value, _START_ERRORS, alpha, _START_SHARE * level))
    roughly = "roughly " if cuts.has_pilot_with(max(whole, n_draws)) else ""
    return (
        f"No threshold on these {n_draws} {cuts.draws} shows that at most {alpha} of the answers are wrong. "
        f"A set of about {whole} or more passes if {roughly}its surest {surest} hold at most "
        f"{_START_ERRORS} errors; each further error takes more."
    )
