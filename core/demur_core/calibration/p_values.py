"""Tests the hypothesis that a cut's true error is alpha or more. A small p-value refutes it.

A *cut* is a threshold between two distinct scores. `cuts` chooses one of these two tests, and `selective`
reads its p-values. A *draw* is an independent group of items, and its *share* is that of its answers that are
wrong.

A cut that lies on a draw's own score flatters that draw. To make up for it, a test may *give up* a right
draw: it counts one fewer than there are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.shares import Shares

# From a count of wrong draws, a count of all draws and alpha, to a p-value.
PValue = Callable[[int, int, float], float]

_STAKES = (0.25, 0.5, 0.75, 0.9, 0.99)  # the shares of its wealth that each bettor risks on a draw


@dataclass(frozen=True)
class BinomialTest:
    """Tests draws that are each right or wrong by the exact binomial tail, as Clopper-Pearson bounds do."""

    sizes: Integers  # at each cut, the draws that are tested
    errors: Integers  # and those of them that are wrong

    @classmethod
    def by_rounding(cls, shares: Shares, uniform: Floats, is_tested: Flags, n_given_up: int) -> Self:
        """Round each draw's share at random to right or wrong, which keeps the mean error.

        Args:
            shares: The draws' shares of wrong answers, at every cut.
            uniform: A random number from 0 to 1 for each draw. It is wrong where that is under its share.
            is_tested: For each row of the shares, whether its draw is counted.
            n_given_up: How many right draws to leave out of every cut's count.
        """
        rounded_to_wrong = uniform[shares.draw] < shares.share
        sizes = shares.count_draws(is_tested) - n_given_up
        errors = shares.count_draws(rounded_to_wrong & is_tested)
        return cls(sizes, np.minimum(errors, sizes))

    def p_values(self, alpha: float) -> Floats:
        """Return, for each cut, the chance of so few errors if their true rate were alpha."""
        # The tail is slow to compute, and where draws hold many items most cuts repeat the last one's counts.
        is_new = np.ones(len(self.sizes), np.bool_)
        is_new[1:] = (self.sizes[1:] != self.sizes[:-1]) | (self.errors[1:] != self.errors[:-1])
        tails = special.bdtr(self.errors[is_new], self.sizes[is_new], alpha)
        return np.asarray(tails[is_new.cumsum() - 1], dtype=np.float64)

    @staticmethod
    def p_value(errors: int, size: int, alpha: float) -> float:
        """Return the p-value of `size` draws, of which `errors` are wrong and the others right."""
        return float(special.bdtr(errors, size, alpha))


@dataclass(frozen=True)
class BettingTest:
    """Tests by betting, on each draw, that its share of wrong answers is under alpha.

    If the true error is alpha or more, the expected wealth is at most 1. By Markov's inequality, the inverse
    of the wealth is then a p-value.
    """

    shares: Shares
    is_tested: Flags  # for each row of the shares
    n_given_up: int  # right draws whose winnings are handed back

    def p_values(self, alpha: float) -> Floats:
        """Return, for each cut, the inverse of the wealth averaged over the stakes."""
        log_total = np.full(self.shares.n_cuts, -np.inf)
        for stake in _STAKES:
            gains = _log_gain(self.shares.share, stake, alpha) * self.is_tested
            handed_back = self.n_given_up * _log_gain(0.0, stake, alpha)
            log_total = np.logaddexp(log_total, self.shares.sum_over_draws(gains) - handed_back)
        return _inverse_of_mean_wealth(log_total)

    @staticmethod
    def p_value(errors: int, size: int, alpha: float) -> float:
        """Return the p-value of `size` draws, of which `errors` are wholly wrong and the others right."""
        log_wealths = [
            errors * _log_gain(1.0, stake, alpha) + (size - errors) * _log_gain(0.0, stake, alpha)
            for stake in _STAKES
        ]
        return float(_inverse_of_mean_wealth(np.logaddexp.reduce(log_wealths)))


def _log_gain(share: Floats | float, stake: float, alpha: float) -> Floats:
    """Return the log of the factor by which a draw multiplies the wealth. A wrong one loses the stake."""
    return np.asarray(np.log1p(stake * (alpha - share) / (1 - alpha)), dtype=np.float64)


def _inverse_of_mean_wealth(log_total: Floats) -> Floats:
    """Turn the logarithm of the wealth, summed over the stakes, into a p-value of at most 1."""
    log_mean = log_total - np.log(len(_STAKES))
    return np.asarray(np.exp(-np.maximum(log_mean, 0)), dtype=np.float64)
