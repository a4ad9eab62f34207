"""Judges whether the labels so far speak for a promise. Only then does a page show a gate in green.

The API's `holding` says no more than that nothing has refuted a promise, which is also true of a gate with
one label. The test here runs the other way: it starts from a broken promise, and the labels must rule that
out. It changes no decision.

Each label gives a *loss* from 0 to 1, such as 1 for a wrong answer. The promise is that their mean is at most
`alpha`.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from scipy import special

from demur.store.pacing import with_rests

# "near" is for labels that are worse than `alpha`, but clearly within the limit.
Verdict = Literal["for", "near", "undecided", "against"]

_ODDS_TO_CONFIRM = 10  # which is 90% confidence
_MOST_LABELS_FORESEEN = 100_000


class Sample(NamedTuple):
    """Holds the labels that bear on one promise: a gate's, or one segment's."""

    n: int
    total_loss: float
    alpha: float
    limit: float  # the highest rate of losses that counts as keeping the promise; see `limit_for`

    @property
    def rate(self) -> float | None:
        """The mean loss, or None with no labels."""
        return self.total_loss / self.n if self.n else None

    def verdict(self, n_promises: int = 1) -> Verdict:
        """Say which way the labels point, where this is one of so many segments."""
        return _verdict(self, n_promises)

    def labels_to_confirm(self) -> int | None:
        """Estimate how many labels in all would confirm the promise, if the rate stayed as it is.

        Returns None if no practical number would.
        """
        rate = self.rate or 0
        n = max(self.n, 10)
        while n <= _MOST_LABELS_FORESEEN:
            if _rules_out(n, rate * n, self.limit):
                return n
            # The next try is a tenth higher, rounded up to two digits.
            step = 10 ** (len(str(n)) - 2)
            n = math.ceil(1.1 * n / step) * step
        return None


@lru_cache(maxsize=4096)
def limit_for(alpha: float, own_rate: float) -> float:
    """Return the rate that the labels are tested against.

    Under `coverage`, `recall` and `false_alarm`, `alpha` is an average over calibrations, so one sound gate
    may be as high as its `own_rate`. A small calibration would excuse almost anything, so that counts only up
    to one and a half times `alpha`.
    """
    most_excused = min(1.5 * alpha, (1 + alpha) / 2)
    return min(max(own_rate, alpha), most_excused)


def pooled(samples: Sequence[Sample]) -> Sample:
    """Join the labels of several segments."""
    n = sum(sample.n for sample in samples)
    if n == 0 or len(samples) == 1:
        return samples[0]
    total_loss = sum(sample.total_loss for sample in samples)
    limit = sum(sample.n * sample.limit for sample in samples) / n
    return Sample(n, total_loss, samples[0].alpha, limit)


def verdict_on_all(samples: Sequence[Sample]) -> Verdict:
    """Judge a gate by the samples of all its segments. It is only as good as the worst of them."""
    verdicts = {sample.verdict(len(samples)) for sample in with_rests(set(samples))}
    # Many segments that are each a little over may be telling when they are taken together.
    if "against" in verdicts or pooled(samples).verdict() == "against":
        return "against"
    if "undecided" in verdicts:
        return "undecided"
    return "near" if "near" in verdicts else "for"


@lru_cache(maxsize=4096)  # many segments have the same counts
def _verdict(sample: Sample, n_promises: int) -> Verdict:
    """Judge one sample: against if it is over its limit, and for only if it rules that limit out."""
    n, total_loss, alpha, limit = sample
    if n == 0:
        return "undecided"
    rate = total_loss / n
    if rate > limit:
        # Among many segments some are always over by chance, so each must be over by more.
        chance_of_so_many = special.betainc(total_loss, n - total_loss + 1, limit)
        return "against" if chance_of_so_many <= 0.5 / n_promises else "undecided"
    if not _rules_out(n, total_loss, limit):
        return "undecided"
    return "for" if rate <= alpha else "near"


def _rules_out(n: int, total_loss: float, limit: float) -> bool:
    """Tell whether `n` losses with this sum rule out a mean of `limit` or more.

    The odds are their binomial likelihood, averaged over all the rates under the limit, against that at the
    limit. If the mean is at the limit or over it, these odds are a supermartingale, also for losses between 0
    and 1. By Ville's inequality they then ever reach 10 with a chance of at most 10%, so one may go on
    labelling until the page is green.
    """
    n_kept = n - total_loss
    mass_under_the_limit = special.betainc(total_loss + 1, n_kept + 1, limit)
    if mass_under_the_limit == 0:
        return False
    log_averaged = math.log(mass_under_the_limit / limit) + special.betaln(total_loss + 1, n_kept + 1)
    log_at_the_limit = total_loss * math.log(limit) + n_kept * math.log1p(-limit)
    return bool(log_averaged - log_at_the_limit >= math.log(_ODDS_TO_CONFIRM))
