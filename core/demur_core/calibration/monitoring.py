"""Watches a promise after deployment: by betting against it as labels arrive, and by comparing samples.

A `Wager` starts with a capital of 1, and bets that losses come more often than was promised. While the
promise holds, its capital is not expected to grow, so a large one is *evidence* against the promise. Each
batch of labels gives its `BatchGains`, which is added to the wager.

A *draw* is an independent item, or group of items. Its *loss*, from 0 to 1, is how far it failed: 1 for a
wrong answer, say. A promise bounds the mean loss.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from demur_core.arrays import Floats
from demur_core.calibration.conformal import as_written

# By Ville's inequality, a promise that holds is ever refuted with probability 1 / 1000 at most.
REFUTES = 1000.0
# A sound conformal calibration may by bad luck have a rate over alpha. So feedback bets against a higher
# rate, which is exceeded only with this chance (see `conformal_miss_bound`).
UNLUCKY = 0.005

# Each bet is on a loss rate some times the promised one, or some share of the way from it to 1.
_TIMES = np.array([1.25, 1.5, 2, 3, 5, 10])
_SHARES = np.array([0.1, 0.5])
_MOST_STAKE = 0.9  # of a bet's capital, on one draw
_LEAST_RATE = 1e-12  # keeps a bound of 0 or 1 from a division by zero
_MOST_LOG_EVIDENCE = 690  # whose exponential is still finite
_ROWS_AT_ONCE = 100_000


class Wager(NamedTuple):
    """Holds a test martingale against a bound on the mean loss, valid however often it is looked at.

    It mixes over the size of the bet, and over when betting starts: some capital is always kept back, so a
    long good past does not hide a new fault.
    """

    n: int = 0  # the draws so far
    log_stakes: tuple[float, ...] = ()  # the logarithm of each bet's capital; empty before the first batch

    @property
    def evidence(self) -> float:
        """The whole capital: the mean over the bets, plus what is kept back. `REFUTES` or more refutes."""
        if not self.log_stakes:
            return _kept_back(self.n)
        log_mean = float(special.logsumexp(self.log_stakes, b=1 / len(self.log_stakes)))
        return math.exp(min(log_mean, _MOST_LOG_EVIDENCE)) + _kept_back(self.n)

    def after(self, outcome: "BatchGains") -> "Wager":
        """Return the wager after one more batch. Some of the capital that was kept back is staked first."""
        if outcome.n == 0:
            return self
        n = self.n + outcome.n
        log_released = math.log(_kept_back(self.n) - _kept_back(n))
        log_before = np.logaddexp(self.log_stakes, log_released) if self.log_stakes else log_released
        log_after = log_before + np.array(outcome.log_gains)
        return Wager(n, tuple(log_after.tolist()))


class BatchGains(NamedTuple):
    """Holds what each bet made on one batch of labelled draws.

    A batch is one round, so that its order cannot matter: one sorted by outcome would look like a fault.
    """

    n: int  # the draws in the batch
    total_loss: float
    log_gains: tuple[float, ...]  # for each bet, the logarithm of the factor by which its capital grew

    @classmethod
    def of(cls, losses: Floats, bounds: Floats) -> "BatchGains":
        """Settle the bets on `[N]` losses in [0, 1], each promised a mean of at most its own bound.

        >>> Wager().after(BatchGains.of(np.ones(9), np.full(9, 0.1))).evidence > REFUTES
        True
        """
        gains = np.zeros(len(_TIMES) + len(_SHARES))
        for start in range(0, len(losses), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            loss = losses[rows, None]
            bound = bounds[rows, None].clip(_LEAST_RATE, 1)
            # Each bet puts Kelly's share of its capital on a loss, at the bound's odds, and holds the rest.
            by_times = np.minimum((_TIMES - 1) * bound / np.maximum(1 - bound, _LEAST_RATE), _MOST_STAKE)
            by_shares = np.broadcast_to(_SHARES, (len(loss), len(_SHARES)))
            staked_shares = np.concatenate([by_times, by_shares], axis=1)
            gains += np.log1p(staked_shares * (loss / bound - 1)).sum(0)
        return cls(len(losses), float(losses.sum()), tuple(gains.tolist()))


def _kept_back(n: int) -> float:
    """Return the capital that is not yet staked after n draws.

    It falls so slowly that a fault after a million good answers still shows within hundreds.
    """
    return 1 / math.log(math.e + n)


@lru_cache(maxsize=4096)  # many segments have the same size
def conformal_miss_bound(n: int, alpha: float | Fraction, chance: float, in_shares: bool = False) -> float:
    """Return the miss rate that a calibration of n draws exceeds only with this chance.

    A conformal promise holds on average over calibration sets, so betting against alpha itself would refute
    many healthy ones. Where a draw's loss is a share and not 0 or 1, their mean strays at most e times as
    often as a count does (Bentkus, 2004).

    >>> round(conformal_miss_bound(19, 0.1, 0.1), 3)
    0.19
    """
    allowed_losses = as_written(alpha) * (n + 1) - 1
    if in_shares:
        most_lost = math.ceil(allowed_losses)
        chance = chance / math.e
    else:
        most_lost = math.floor(allowed_losses)
    if most_lost >= n:
        return 1.0
    # A split-conformal threshold's own miss rate has this beta distribution.
    return float(special.betainccinv(most_lost + 1, n - most_lost, chance))


class SampleDifference(NamedTuple):
    """Says how far two samples differ, and how likely that is if they come from one population."""

    size: float  # the most by which the share of some range or set of values differs between two samples
    p_value: float


def score_difference(one: Floats, other: Floats) -> SampleDifference:
    """Apply the two-sample Kolmogorov-Smirnov test, which ties only make more cautious. NaN ranks highest."""
    from scipy import stats

    _, ranks = np.unique(np.concatenate([one, other]), return_inverse=True)
    test = stats.ks_2samp(ranks[: len(one)], ranks[len(one) :])
    return SampleDifference(float(test.statistic), float(test.pvalue))


def mix_difference(one: Floats, other: Floats) -> SampleDifference:
    """Compare the share of each category by Fisher's exact test, with Bonferroni's correction.

    >>> mix_difference(np.array([0, 0, 0, 1.0]), np.array([0, 1, 1, 1.0])).size
    0.5
    """
    from scipy import stats

    categories, places = np.unique(np.concatenate([one, other]), return_inverse=True)
    in_both = np.bincount(places)
    in_one = np.bincount(places[: len(one)], minlength=len(categories))
    by_chance = stats.hypergeom(len(places), in_both, len(one))
    least_tail = np.minimum(by_chance.cdf(in_one), by_chance.sf(in_one - 1)).min()
    gaps = np.abs(in_one / len(one) - (in_both - in_one) / len(other))
    n_tails = 2 * len(categories)
    return SampleDifference(float(gaps.max()), min(1.0, n_tails * float(least_tail)))
