"""What `coverage`, `false_alarm` and `recall` share: a promise on average over calibration sets."""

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
    def own_rate(self, gate: Gate, chance: float, in_shares: bool) -> float: ...

    def tested_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        return self.own_rate(gate, chance, in_shares)


class Threshold(NamedTuple):
    value: float
    n: int  # the draws that it rests on


def threshold_of(
    items: Items, bundles: Integers, scores: Floats, alpha: float | Fraction, noun: str
) -> Threshold:
    """Find a conformal threshold on those bundles' scores that holds however the draws are counted.

    `noun` is what a refusal calls the bundles, where each is a draw.
    """
    countings = items.countings
    values = [
        threshold_by_draw(scores, draws.of_bundle[bundles], alpha, draws.called(noun)) for draws in countings
    ]
    return Threshold(max(values), countings[-1].count_among(bundles))
