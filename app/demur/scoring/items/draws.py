"""Draws: the parts of a sample that are independent of each other, and so count as evidence.

The objects of one image, or the rows of one patient, tend to be wrong together. To count each by itself would
overstate the evidence, so every guarantee counts draws: the subjects where there are any, and else the
bundles (images, responses or single items). `Items.draws` makes them.
"""

from typing import NamedTuple

import numpy as np

from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.cuts import Cuts, cuts_by_draw, cuts_of, passing_both


class Draws(NamedTuple):
    """Which draw each bundle and each item belongs to. Draws are numbered from 0, with no gaps."""

    name: str | None  # such as "image" or "subject"; None where each item is a draw
    of_bundle: Integers
    of_item: Integers
    joins_bundles: bool = False  # a draw may hold several

    @property
    def size(self) -> int:
        """How many draws there are."""
        return int(self.of_bundle.max(initial=-1)) + 1

    def called(self, bundles: str) -> str:
        """Name the draws in the plural, given what to call them where each is one bundle."""
        return f"{self.name}s" if self.joins_bundles else bundles

    def count_among(self, bundles: Integers | Flags) -> int:
        """Count the draws that hold any of those bundles."""
        return len(np.unique(self.of_bundle[bundles]))

    def bundles_of(self, draws: Integers) -> Integers:
        """Give all the bundles of some draws, draw by draw in the order given."""
        not_chosen = len(draws)  # a place after all the chosen draws
        place_of_draw = np.full(self.size, not_chosen)
        place_of_draw[draws] = np.arange(len(draws))
        places = place_of_draw[self.of_bundle]
        n_chosen = np.count_nonzero(places < not_chosen)
        return np.argsort(places, kind="stable")[:n_chosen]


def mean_of_each(draw_of: Integers, values: Flags | Floats) -> Floats:
    """Average the values within each draw that has any."""
    counts = np.bincount(draw_of)
    totals = np.bincount(draw_of, values)
    return np.asarray(totals[counts > 0] / counts[counts > 0], np.float64)


def cuts_for(scores: Floats, correct: Flags, countings: list[Draws], rows: Integers | None = None) -> Cuts:
    """Make the cuts (the candidate thresholds) of these items, or of some rows of them.

    `countings` are the one or two ways to count their draws. A cut passes only if it does so under each.
    """
    chosen = slice(None) if rows is None else rows
    scores = scores[chosen]
    correct = correct[chosen]
    cuts = []
    for draws in countings:
        if draws.name is None:
            cuts.append(cuts_of(scores, correct))
        else:
            cuts.append(cuts_by_draw(scores, correct, draws.of_item[chosen], f"{draws.name}s"))
    return cuts[0] if len(cuts) == 1 else passing_both(*cuts)
