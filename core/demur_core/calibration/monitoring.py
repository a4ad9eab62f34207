"""Watching a promise after deployment."""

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
# The share of healthy conformal calibrations whose own rate may be over what feedback bets against.
UNLUCKY = 0.005

# Each bet is on a loss rate some times the promised one, or some share of the way from it to 1.
_TIMES = np.array([1.25, 1.5, 2, 3, 5, 10])
_SHARES = np.array([0.1, 0.5])
_ROWS_AT_ONCE = 100_000


class Wager(NamedTuple):
    """A test martingale against a bound on the mean loss, valid however often it is looked at.

    It mixes over the size of the bet, and over when betting starts: some capital is always kept back, so a
    long good past does not hide a new fault.
    """

    n: int = 0
    log_stakes: tuple[float, ...] = ()

    @property
    def evidence(self) -> float:
        staked = (
            special.logsumexp(self.log_stakes, b=1 / len(self.log_stakes)) if self.log_stakes else -math.inf
        )
        return math.exp(min(float(staked), 690)) + _kept_back(self.n)

    def after(self, outcome: "Outcome") -> "Wager":
        if outcome.n == 0:
            return self
        n = self.n + outcome.n
        fresh = math.log(_kept_back(self.n) - _kept_back(n))
        stakes = np.logaddexp(self.log_stakes, fresh) if self.log_stakes else fresh
        return Wager(n, tuple((stakes + np.array(outcome.log_gains)).tolist()))


class Outcome(NamedTuple):
    """What each bet made on one batch.

    A batch is one round, so that its order cannot matter: one sorted by outcome would look like a fault.
    """

    n: int
    total_loss: float
    log_gains: tuple[float, ...]

    @classmethod
    def of(cls, losses: Floats, bounds: Floats) -> "Outcome":
        """From `[N]` losses in [0, 1], each promised a mean of at most its bound.

        >>> Wager().after(Outcome.of(np.ones(9), np.full(9, 0.1))).evidence > REFUTES
        True
        """
        gains = np.zeros(len(_TIMES) + len(_SHARES))
        for start in range(0, len(losses), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            loss, bound = losses[rows, None], bounds[rows, None].clip(1e-12, 1)
            # The share of capital put on a loss; the rest is held.
            by_times = np.minimum((_TIMES - 1) * bound / np.maximum(1 - bound, 1e-12), 0.9)
            share = np.concatenate([by_times, np.broadcast_to(_SHARES, (len(loss), len(_SHARES)))], axis=1)
            gains += np.log1p(share * (loss / bound - 1)).sum(0)
        return cls(len(losses), float(losses.sum()), tuple(gains.tolist()))


def _kept_back(n: int) -> float:
    """It falls so slowly that a fault after a million good answers still shows within hundreds."""
    return 1 / math.log(math.e + n)


@lru_cache(maxsize=4096)  # many segments have the same size
def conformal_miss_bound(n: int, alpha: float | Fraction, chance: float, in_shares: bool = False) -> float:
    """Give the miss rate that a calibration of n draws exceeds only with this chance.

    A conformal promise holds on average over calibration sets, so betting against alpha itself would refute
    many healthy ones. Where a draw's loss is a share and not 0 or 1, their mean strays at most e times as
    often as a count does (Bentkus, 2004).

    >>> round(conformal_miss_bound(19, 0.1, 0.1), 3)
    0.19
    """
    allowed_losses = as_written(alpha) * (n + 1) - 1
    if in_shares:
        most_lost, chance = math.ceil(allowed_losses), chance / math.e
    else:
        most_lost = math.floor(allowed_losses)
    if most_lost >= n:
        return 1.0
    return float(special.betainccinv(most_lost + 1, n - most_lost, chance))


class SampleDifference(NamedTuple):
    size: float  # the most by which the share of some range or set of values differs between two samples
    p_value: float


def score_difference(one: Floats, other: Floats) -> SampleDifference:
    """Apply the two-sample Kolmogorov-Smirnov test, which ties only make more cautious. NaN ranks highest."""
    from scipy import stats

    ranks = np.unique(np.concatenate([one, other]), return_inverse=True)[1]
    test = stats.ks_2samp(ranks[: len(one)], ranks[len(one) :])
    return SampleDifference(float(test.statistic), float(test.pvalue))


def mix_difference(one: Floats, other: Floats) -> SampleDifference:
    """Compare the share of each category by Fisher's exact test, with Bonferroni's correction.

    >>> mix_difference(np.array([0, 0, 0, 1.0]), np.array([0, 1, 1, 1.0])).size
    0.5
    """
    from scipy import stats

    categories, places = np.unique(np.concatenate([one, other]), return_inverse=True)
    in_both, in_one = np.bincount(places), np.bincount(places[: len(one)], minlength=len(categories))
    chance = stats.hypergeom(len(places), in_both, len(one))
    least_tail = np.minimum(chance.cdf(in_one), chance.sf(in_one - 1)).min()
    gaps = np.abs(in_one / len(one) - (in_both - in_one) / len(other))
    return SampleDifference(float(gaps.max()), min(1.0, 2 * len(categories) * float(least_tail)))
