"""Lists the *cuts* of a score: every distinct threshold from strict to loose, with a test of its error.

`selective.certify` walks through them, testing from a few *starts* that are placed without a look at the
labels. Where items come in dependent groups, the test counts those groups, or *draws*, and a random *pilot*
of draws is set aside to place the starts.

A draw's *share* is the share of its answers that are wrong. The test either *rounds* each share at random to
right or wrong and counts those, or *bets* on the shares as they are; `p_values.py` has both.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.p_values import BettingTest, BinomialTest, PValue
from demur_core.calibration.seeding import seed_from
from demur_core.calibration.shares import Shares, shares_of

# One draw in twenty places the starts, where that makes a pilot of at least ten.
_DRAWS_PER_PILOT = 20
_LEAST_PILOT = 10
# With more items than this in the median draw, the shares vary little, and betting beats rounding.
_MOST_ITEMS_TO_ROUND = 100
# The share of a draw's first few answers swings widely, and bets on it lose. So their starts wait for more.
_ANSWERS_TO_BET_ON = 10


@dataclass(frozen=True)
class Cuts:
    """Holds what each cut would answer, and its tests. The arrays have a value per cut, but for `pilot`."""

    thresholds: Floats
    answers: Integers  # how many items score at most the threshold
    observed: Floats  # the error among those answers
    sizes: Integers  # the first test's draws that have enough answers to start on
    tests: tuple[BinomialTest | BettingTest, ...]  # a cut must pass them all
    draws: str = "items"  # what a refusal calls them
    n_untested: int = 0  # draws that the first test leaves out
    pilot: Integers | None = None  # in rising order, the cut at which each pilot draw has enough answers

    @property
    def n_tested(self) -> int:
        """The number of draws that the loosest cut tests."""
        return int(self.sizes[-1]) if len(self.sizes) else 0

    @property
    def p_value(self) -> PValue:
        """The first test's p-value as a function of counts, for planning before any label is read."""
        return self.tests[0].p_value

    def p_values(self, alpha: float) -> Floats:
        """Return, for each cut, a p-value for the hypothesis that its true error is alpha or more."""
        largest = np.maximum.reduce([test.p_values(alpha) for test in self.tests])
        # Lucky rounding must not pass a cut that is seen to be over alpha.
        return np.where(self.observed <= alpha, largest, 1.0)

    def start_at(self, size: float, least: int) -> int:
        """Find the cut that tests about `size` draws, and `least` or more. It must not look at the errors."""
        if self.pilot is None:
            return self._first_with(max(size, least))
        # The pilot's draws are a sample of all, so its quantile says where so many have enough answers.
        rank = math.ceil(size / self.n_tested * (len(self.pilot) + 1))
        by_pilot = int(self.pilot[min(rank, len(self.pilot)) - 1])
        if self.sizes[by_pilot] >= least:
            return by_pilot
        # That cut tests too few to pass. Take a looser one, with one draw more for the one that it lies on.
        return self._first_with(least + 1)

    def has_pilot_with(self, n_draws: int) -> bool:
        """Say whether a pilot would place the starts in a set of so many draws like these."""
        return self.n_untested > 0 and _n_untested(n_draws) > 1

    def draws_to_test(self, n_tested: int) -> int:
        """Count the draws like these that leave at least `n_tested` for the test, as any more would too."""
        if self.n_untested == 0:
            return n_tested
        with_pilot = n_tested + (n_tested - 1) // (_DRAWS_PER_PILOT - 1)
        if with_pilot > _DRAWS_PER_PILOT * _LEAST_PILOT:
            return with_pilot
        return n_tested + 1

    def _first_with(self, size: float) -> int:
        """Find the strictest cut that tests `size` draws, or all of them if there are fewer."""
        return int(self.sizes.searchsorted(min(math.ceil(size), self.n_tested)))


def cuts_of(scores: Floats, correct: Flags) -> Cuts:
    """List the cuts of `[N]` independent items. A NaN score is never answered, and -inf always is."""
    scorable = scores < np.inf
    thresholds, counts = np.unique(scores[scorable], return_counts=True)
    usable = thresholds > -np.inf
    errors = np.searchsorted(np.sort(scores[scorable & ~correct]), thresholds[usable], side="right")
    sizes = np.cumsum(counts)[usable]
    return Cuts(thresholds[usable], sizes, errors / sizes, sizes, (BinomialTest(sizes, errors),))


def cuts_by_draw(
    scores: Floats, correct: Flags, draw_of_item: Integers, name: str = "draws", sizes: Integers | None = None
) -> Cuts:
    """Make the same cuts as `cuts_of`, for items that come in dependent groups.

    A draw counts once it gets an answer, and its error is the share of its answers that are wrong. Neither
    the order of the items nor the numbers of the draws play a part. With `sizes`, each row stands for so
    many items that are alike.
    """
    scorable = scores < np.inf
    thresholds, cut_of_item = np.unique(scores[scorable], return_inverse=True)
    if not np.isfinite(thresholds).any():
        return replace(cuts_of(scores, correct), draws=name)
    if thresholds[0] == -np.inf:  # that is no threshold, so its items join the strictest cut
        thresholds = thresholds[1:]
        cut_of_item = np.maximum(cut_of_item - 1, 0)
    if sizes is not None:
        sizes = sizes[scorable]
    shares = shares_of(cut_of_item, ~correct[scorable], draw_of_item[scorable], len(thresholds), sizes)

    answers = np.bincount(cut_of_item, sizes).cumsum().astype(np.int64)
    n_answered = _running_count(shares.cut_of_answer(1), shares.n_cuts)
    summed_shares = shares.sum_over_draws(shares.share).round(9)  # 2.0000000001 must not count as over 2
    observed = summed_shares.clip(0, n_answered) / n_answered
    untested = Cuts(thresholds, answers, observed, sizes=n_answered, tests=(), draws=name)
    return _with_test(untested, shares)


def passing_both(as_sent: Cuts, merged: Cuts) -> Cuts:
    """Join two sets of cuts of the same items, so that a cut passes only if it passes in both.

    `as_sent` counts the draws as they came, and `merged` counts copies of an input as one. The promise then
    holds if either way is right, with no loss of confidence. `merged`, which has the fewer draws, places the
    starts and is what a refusal speaks of.
    """
    if not np.array_equal(as_sent.thresholds, merged.thresholds):
        raise ValueError("Both sets of cuts must be made from the same scores.")
    tests = merged.tests + as_sent.tests
    return replace(merged, answers=as_sent.answers, observed=as_sent.observed, tests=tests)


def _with_test(cuts: Cuts, shares: Shares) -> Cuts:
    """Choose the test, and the draws that it leaves out. Neither choice looks at the labels.

    A cut that lies on a draw's score flatters that draw, whose wrong items may come just above it. So the
    starts come from a pilot of draws that no test counts or, in a small set, each test gives up a right draw.
    Where each draw has one score, nothing comes just above, and no draw is left out.
    """
    n_items = shares.n_items()
    first_cuts = shares.cut_of_answer(1)
    have_one_score = np.array_equal(shares.cut, first_cuts[shares.draw])
    n_untested = 0 if have_one_score else _n_untested(len(n_items))
    n_pilot = n_untested if n_untested >= _LEAST_PILOT else 0
    n_given_up = n_untested - n_pilot  # 1 in a set that is too small for a pilot

    place_in_line, uniform = _draw_lots(cuts.thresholds, shares)
    in_pilot = place_in_line < n_pilot
    is_tested = ~in_pilot[shares.draw]

    test: BinomialTest | BettingTest
    if have_one_score or np.median(n_items) <= _MOST_ITEMS_TO_ROUND:
        test = BinomialTest.by_rounding(shares, uniform, is_tested, n_given_up)
        ready_at = first_cuts
    else:
        test = BettingTest(shares, is_tested, n_given_up)
        ready_at = shares.cut_of_answer(_ANSWERS_TO_BET_ON)

    sizes = _running_count(ready_at[~in_pilot], shares.n_cuts) - n_given_up
    pilot = np.sort(ready_at[in_pilot]) if n_pilot else None
    return replace(cuts, sizes=sizes, tests=(test,), n_untested=n_untested, pilot=pilot)


def _running_count(cut_of_draw: Integers, n_cuts: int) -> Integers:
    """Count, at each cut, the draws whose own cut is that one or a stricter one."""
    return np.bincount(cut_of_draw, minlength=n_cuts).cumsum()


def _n_untested(n_draws: int) -> int:
    """Count the draws of the pilot or, where it would be too small, the one draw that is given up."""
    n_pilot = n_draws // _DRAWS_PER_PILOT
    return n_pilot if n_pilot >= _LEAST_PILOT else 1


def _draw_lots(thresholds: Floats, shares: Shares) -> tuple[Integers, Floats]:
    """Return each draw's random place in line, and a uniform number from 0 to 1 for each.

    The lots go to the draws in the order of their fingerprints, so shuffling a file is no second try.
    """
    fingerprints = shares.fingerprints()
    order = np.argsort(fingerprints)
    rng = np.random.default_rng(seed_from(thresholds, fingerprints[order]))
    rank = np.argsort(order)
    return rng.permutation(len(rank))[rank], rng.random(len(rank))[rank]
