"""Each draw's share of wrong answers, followed from the strictest cut to the loosest."""

from dataclasses import dataclass

import numpy as np

from demur_core.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class Shares:
    """The arrays have a row for each item, or for several alike. They go draw by draw, surest first."""

    draw: Integers  # numbered from 0, with no gaps
    cut: Integers  # the strictest cut that answers the item
    wrong: Flags
    is_first: Flags  # of its draw
    share: Floats  # the draw's share of wrong answers, up to and with this item
    n_cuts: int
    size: Integers  # the items that the row stands for
    n_answered: Integers  # the draw's items, up to and with this row

    def sum_over_draws(self, values: Floats | Flags) -> Floats:
        """At each cut, add up the value at each draw's last answered item. A draw with no answer adds 0."""
        before = np.where(self.is_first, 0.0, np.roll(values, 1))
        changes = np.bincount(self.cut, values - before, minlength=self.n_cuts)
        return changes.cumsum(dtype=np.float64)

    def count_draws(self, flags: Flags) -> Integers:
        """At each cut, count the draws whose last answered item is flagged."""
        return self.sum_over_draws(flags).astype(np.int64)

    def n_items(self) -> Integers:
        """Count each draw's items."""
        return np.bincount(self.draw, self.size).astype(np.int64)

    def cut_of_answer(self, nth: int) -> Integers:
        """Give the cut at which each draw gets its nth answer, or its last if it has fewer items."""
        is_too_early = self.n_answered < np.minimum(self.n_items(), nth)[self.draw]
        n_too_early = np.bincount(self.draw, is_too_early).astype(np.int64)
        return np.asarray(self.cut[np.flatnonzero(self.is_first) + n_too_early])

    def fingerprints(self) -> Integers:
        """Give each draw a number that depends on its items alone, and not on its name or on their order."""
        tokens = np.random.default_rng(0).integers(2**63, size=(self.n_cuts, 2))
        of_items = tokens[self.cut, self.wrong.astype(np.int64)] * self.size
        return np.add.reduceat(of_items, np.flatnonzero(self.is_first))  # overflow wraps around


def shares_of(
    cut_of_item: Integers, wrong: Flags, draw_of_item: Integers, n_cuts: int, sizes: Integers | None = None
) -> Shares:
    """Sort the items by draw and then by cut, and work out each draw's running share of wrong answers."""
    _, draw, n_rows = np.unique(draw_of_item, return_inverse=True, return_counts=True)
    order = np.argsort(draw * n_cuts + cut_of_item)
    draw, cut, wrong = draw[order], cut_of_item[order], wrong[order]
    size = np.ones(len(order), np.int64) if sizes is None else sizes[order]
    first_row = (n_rows.cumsum() - n_rows)[draw]

    def running_total(counts: Integers) -> Integers:
        before_row = counts.cumsum() - counts
        return np.asarray(before_row - before_row[first_row] + counts)

    n_answered, n_wrong = running_total(size), running_total(size * wrong)
    is_first = np.arange(len(draw)) == first_row
    return Shares(draw, cut, wrong, is_first, n_wrong / n_answered, n_cuts, size, n_answered)
