"""What `coverage`, `false_alarm` and `recall` share: a promise on average over calibration sets.

Each takes a high quantile of the calibration draws' scores as its threshold. A new draw like them is as
likely to take any rank among them as any other, so it falls beyond the threshold with probability alpha at
most. That is conformal prediction. The rate of any one calibration may be a little over alpha, or under it.

A *draw* is an independent part of the sample: a subject, such as a patient, or else a bundle. A *bundle* is
what is sent as one: an image with its objects, a response with its claims, or a single item.
`items.countings` are the ways to tell the draws: as they were sent and then, if many are exact copies, with
each set of copies as one.
"""

from abc import abstractmethod
from fractions import Fraction
from typing import NamedTuple

from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import Guarantee
from demur.scoring.items.scored import Items
from demur_core.arrays import Floats, Integers
from demur_core.calibration.risk import threshold_by_draw


class Conformal(Guarantee):
    """A guarantee under which one calibration's own rate scatters around alpha."""

    @abstractmethod
    def own_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        """Return the rate that this very gate exceeds only with that chance."""

    def tested_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        """Have feedback bet against the gate's own rate. Against alpha, it would refute healthy gates."""
        return self.own_rate(gate, chance, in_shares)


class ConformalThreshold(NamedTuple):
    """A threshold, and how much evidence it has."""

    value: float
    n: int  # the draws that it rests on


def threshold_of(
    items: Items, bundles: Integers, scores: Floats, alpha: float | Fraction, noun: str
) -> ConformalThreshold:
    """Find a conformal threshold on those bundles' scores that holds however the draws are counted.

    `noun` is what a refusal calls the bundles, where each is a draw.
    """
    countings = items.countings
    values = [
        threshold_by_draw(scores, draws.of_bundle[bundles], alpha, draws.called(noun)) for draws in countings
    ]
    # The highest threshold keeps the promise under each counting. The last counting has the fewest draws.
    return ConformalThreshold(max(values), countings[-1].count_among(bundles))
