"""Follows each draw's share of wrong answers from the strictest cut to the loosest.

A *draw* is an independent group of items, such as one patient's, and a *cut* is a threshold, numbered from
the strictest. As the cut loosens, a draw gets more answers and its share changes. Keeping only those changes
takes a row for each item, where a table would take one for each draw and cut. `cuts` and `p_values` read
them.
"""

from dataclasses import dataclass

import numpy as np

from demur_core.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class Shares:
    """Holds a row for each item, or for several alike. The rows go draw by draw, surest item first."""

    draw: Integers  # numbered from 0, with no gaps
    cut: Integers  # the strictest cut that answers the item
    wrong: Flags
    is_first: Flags  # whether the row is its draw's first
    share: Floats  # the draw's share of wrong answers, up to and with this item
    n_cuts: int
    size: Integers  # the items that the row stands for
    n_answered: Integers  # the draw's items, up to and with this row

    def sum_over_draws(self, values: Floats | Flags) -> Floats:
        """Sum, at each cut, the values of each draw's last answered row. A draw with no answer adds 0."""
        before = np.where(self.is_first, 0.0, np.roll(values, 1))
        changes = np.bincount(self.cut, values - before, minlength=self.n_cuts)
        return changes.cumsum(dtype=np.float64)

    def count_draws(self, flags: Flags) -> Integers:
        """Count, at each cut, the draws whose last answered row is flagged."""
        return self.sum_over_draws(flags).astype(np.int64)

    def n_items(self) -> Integers:
        """Count each draw's items."""
        return np.bincount(self.draw, self.size).astype(np.int64)

    def cut_of_answer(self, nth: int) -> Integers:
        """Return the cut at which each draw gets its nth answer, or its last if it has fewer items."""
        is_too_early = self.n_answered < np.minimum(self.n_items(), nth)[self.draw]
        n_too_early = np.bincount(self.draw, is_too_early).astype(np.int64)
        return np.asarray(self.cut[np.flatnonzero(self.is_first) + n_too_early])

    def fingerprints(self) -> Integers:
        """Return a number for each draw that depends on its items alone, not on its name or their order."""
        tokens = np.random.default_rng(0).integers(2**63, size=(self.n_cuts, 2))
        of_items = tokens[self.cut, self.wrong.astype(np.int64)] * self.size
        return np.add.reduceat(of_items, np.flatnonzero(self.is_first))  # overflow wraps around


def shares_of(
    cut_of_item: Integers, wrong: Flags, draw_of_item: Integers, n_cuts: int, sizes: Integers | None = None
) -> Shares:
    """Sort the items by draw and then by cut, and work out each draw's running share of wrong answers.

    The arrays are `[N]`. With `sizes`, each row stands for so many items that are alike.
    """
    _, draw, n_rows = np.unique(draw_of_item, return_inverse=True, return_counts=True)
    order = np.argsort(draw * n_cuts + cut_of_item)
    draw = draw[order]
    cut = cut_of_item[order]
    wrong = wrong[order]
    size = np.ones(len(order), np.int64) if sizes is None else sizes[order]
    first_row = (n_rows.cumsum() - n_rows)[draw]  # of each row's draw

    def running_total(counts: Integers) -> Integers:
        """Add up the counts within each draw, up to and with each row."""
        before_row = counts.cumsum() - counts
        return np.asarray(before_row - before_row[first_row] + counts)

    n_answered = running_total(size)
    n_wrong = running_total(size * wrong)
    is_first = np.arange(len(draw)) == first_row
    return Shares(draw, cut, wrong, is_first, n_wrong / n_answered, n_cuts, size, n_answered)
