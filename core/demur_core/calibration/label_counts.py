"""Says how many labelled draws a gate should be made on, which can be told before any is labelled.

A *draw* is an independent item, or group of items. The counts follow from the tests that `selective` and
`conformal` will apply.
"""

import math
from typing import NamedTuple

from demur_core.calibration.conformal import as_written
from demur_core.calibration.monitoring import conformal_miss_bound
from demur_core.calibration.p_values import BinomialTest
from demur_core.calibration.selective import ERRORS_OF_A_FULL_SET, least_size

_MOST_OVER_ALPHA = 1.5  # times alpha: the miss rate that a gate of the advised size seldom exceeds


class LabelCounts(NamedTuple):
    """Holds the fewest labelled draws that can make a gate, and the number that is advised."""

    least: int  # with fewer, no gate can be made
    advised: int


def to_certify(alpha: float, delta: float) -> LabelCounts:
    """Count the draws that `selective.certify` needs. The advised number passes with nine errors.

    From there on its first test allows three errors, so a few confident mistakes no longer end the search.

    >>> to_certify(0.05, 0.1)
    LabelCounts(least=45, advised=282)
    """
    p_value = BinomialTest.p_value
    least = least_size(p_value, 0, alpha, delta)
    advised = least_size(p_value, ERRORS_OF_A_FULL_SET, alpha, delta)
    return LabelCounts(least, advised)


def for_a_conformal_gate(alpha: float, chance: float) -> LabelCounts:
    """Count the draws for a conformal threshold.

    With the advised number, one calibration's own miss rate is over 1.5 alpha with at most that chance.
    It allows as many misses as `to_certify` does errors, or more.

    >>> for_a_conformal_gate(0.1, 0.1)
    LabelCounts(least=9, advised=99)
    """
    misses = ERRORS_OF_A_FULL_SET
    while conformal_miss_bound(_draws_to_allow(misses, alpha), alpha, chance) > _MOST_OVER_ALPHA * alpha:
        misses += 1
    return LabelCounts(_draws_to_allow(0, alpha), _draws_to_allow(misses, alpha))


def _draws_to_allow(misses: int, alpha: float) -> int:
    """Find the fewest draws whose threshold leaves so many of them above it."""
    return math.ceil((misses + 1) / as_written(alpha)) - 1
