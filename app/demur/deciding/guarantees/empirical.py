"""The `empirical` choice of a threshold: the loosest one whose observed error is at most alpha.

It is fitted as `error` is, but it makes no allowance for chance, and so it promises nothing.
"""

from typing import Literal

from demur.deciding.guarantees.base import percent
from demur.deciding.guarantees.selective import Selective, averaged
from demur.scoring.items.scored import Items
from demur_core.calibration import selective
from demur_core.calibration.cuts import Cuts


class Empirical(Selective):
    """Chooses a threshold by the calibration items' own error, with no promise about new ones."""

    name: Literal["empirical"] = "empirical"
    promises = False

    def select(self, candidates: list[Cuts]) -> selective.ChosenCut:
        return selective.select_empirically(candidates, self.alpha)

    def statement(self, items: Items, tolerance: float | None) -> str:
        return (
            f"No guarantee: at most {percent(self.alpha)} of the answered calibration items were wrong"
            f"{averaged(items)}, and new inputs often do worse."
        )
