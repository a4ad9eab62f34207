"""A threshold that follows labels, with a bound on its losses that holds for any inputs.

Each labelled answer adds alpha to a *balance*, less 1 if it was wrong as it was served. The balance sets a
level, and the level a threshold on a *window* of the latest labelled items. Under a *floor* nothing
more is answered, so only answers that still await their labels can add losses.
"""

import bisect
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from demur_core.arrays import Flags, Floats
from demur_core.calibration.conformal import as_written

# `error` bounds the wrong answers, and `coverage` the sets or intervals that miss.
Rule = Literal["error", "coverage"]

MOST_BALANCE = 20 / 3
_LEAST_SCALE = 20
_LOSSES_IN_A_WINDOW = 40


class Labels(NamedTuple):
    """Labelled items, in the order in which their labels came. Each field is `[N]`."""

    scores: Floats  # the uncertainty, or under `coverage` the truth's nonconformity; NaN if there is none
    wrong: Flags  # whether the prediction was, whatever the gate did
    answered: Flags
    exposed: Flags  # whether it got an answer or, under `coverage`, a set or an interval
    lost: Flags  # whether that was wrong, or missed the truth
    n_seen: Sequence[int]  # the labels that had been counted in the threshold that decided it


class Position(NamedTuple):
    """Where a gate stands: all that serving and reporting need."""

    threshold: float | None = None  # None while it abstains on everything
    balance: float = 0.0
    n_labelled: int = 0
    n_answered: int = 0
    n_counted: int = 0  # the labelled items that bear on the promise
    n_lost: int = 0
    most_awaited: int = 0  # the most exposed items that awaited their labels at once

    @property
    def scale(self) -> float:
        """Give the change in the balance that moves the level e-fold. Late labels call for a gentler hand."""
        return max(_LEAST_SCALE, self.most_awaited / 2)

    def floor(self, alpha: float) -> float:
        """Give the balance under which a full window of right answers no longer reaches the level."""
        return -self.scale * math.log(_LOSSES_IN_A_WINDOW + 2 * alpha)

    def allowance(self, alpha: float) -> float:
        """Give the most by which the losses in any run of labels exceed alpha of those that count.

        >>> round(Position().allowance(0.1))
        82
        """
        return MOST_BALANCE - self.floor(alpha) + max(self.most_awaited, 1)


class Tracker(NamedTuple):
    """A position, with all that is needed to work out the next."""

    position: Position
    scores: Floats  # the window, oldest first
    wrong: Flags
    # Picture each exposed item waiting for its label on a seat. These say, in rising order, after how many
    # labels each seat was last freed. So there are as many as ever waited at once.
    seats: Sequence[int] = ()

    @classmethod
    def starting(cls, rule: Rule, alpha: float, scores: Floats, wrong: Flags) -> "Tracker":
        """Begin with a calibration's items in the window, and no balance.

        Of more than a window, a random sample is taken, since a file may be sorted by class or by score.

        >>> Tracker.starting("coverage", 0.1, np.arange(1.0, 20), np.zeros(19, bool)).position.threshold
        18.0
        """
        if len(scores) > _window_size(alpha):
            shuffled = np.random.default_rng(0).permutation(len(scores))
            scores, wrong = scores[shuffled], wrong[shuffled]
        empty = cls(Position(), np.empty(0), np.empty(0, np.bool_))
        return empty._with_window(rule, alpha, scores, wrong)

    def after(self, rule: Rule, alpha: float, labels: Labels) -> "Tracker":
        """Count more labels. The time that it takes does not depend on how many came before."""
        before, seats = self.position, list(self.seats)
        counted = labels.exposed if rule == "error" else np.ones(len(labels.lost), np.bool_)
        balance = before.balance
        for is_lost in labels.lost[counted].tolist():
            balance = min(balance + alpha - is_lost, MOST_BALANCE)
        for place in np.flatnonzero(labels.exposed).tolist():
            _take_a_seat(seats, labels.n_seen[place], before.n_labelled + place + 1)
        position = Position(
            None,
            balance,
            before.n_labelled + len(counted),
            before.n_answered + int(labels.answered.sum()),
            before.n_counted + int(counted.sum()),
            before.n_lost + int(labels.lost.sum()),
            len(seats),
        )
        return self._replace(position=position, seats=seats)._with_window(
            rule, alpha, labels.scores, labels.wrong
        )

    def _with_window(self, rule: Rule, alpha: float, new_scores: Floats, new_wrong: Flags) -> "Tracker":
        """Add items to the window, and set the threshold by it. One with no score could get no answer."""
        size, has_score = _window_size(alpha), ~np.isnan(new_scores)
        scores = np.concatenate([self.scores, new_scores[has_score]])[-size:]
        wrong = np.concatenate([self.wrong, new_wrong[has_score]])[-size:]
        position, threshold = self.position, None
        if position.balance >= position.floor(alpha):
            level = alpha * math.exp(position.balance / position.scale)
            threshold = _cut(scores, wrong, level, alpha) if rule == "error" else _quantile(scores, level)
        return Tracker(position._replace(threshold=threshold), scores, wrong, self.seats)


def _window_size(alpha: float) -> int:
    return math.floor(_LOSSES_IN_A_WINDOW / as_written(alpha))


def _take_a_seat(seats: list[int], since: int, until: int) -> None:
    """Seat an item for its wait, on the seat that was freed last before that began, or on a new one.

    With waits in the order of their ends, no other way needs fewer seats.
    """
    if n_free := bisect.bisect_right(seats, since):
        del seats[n_free - 1]
    seats.append(until)


def _cut(scores: Floats, wrong: Flags, level: float, alpha: float) -> float | None:
    """Find the highest score up to which the error, by Laplace's rule of succession, is within the level.

    Only answers raise the balance, so after one bad batch a sound model might never reach the level again.
    A full window whose errors are two standard deviations under alpha's therefore passes whole.
    """
    distinct, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    errors, sizes = np.bincount(places, wrong, len(distinct)).cumsum(), counts.cumsum()
    passes = (errors + 1) / (sizes + 2) <= level
    few_errors = _LOSSES_IN_A_WINDOW - 2 * math.sqrt(_LOSSES_IN_A_WINDOW * (1 - alpha))
    passes |= (sizes == _window_size(alpha)) & (errors < few_errors)
    passing = distinct[passes & np.isfinite(distinct)]
    return float(passing[-1]) if len(passing) else None


def _quantile(scores: Floats, level: float) -> float | None:
    """Find the conformal quantile at the level, if the window is large enough to have one."""
    n_outside = math.floor(round((len(scores) + 1) * level, 9))
    if n_outside == 0 or len(scores) == 0:
        return None
    place = max(len(scores) - n_outside, 0)
    quantile = float(np.partition(scores, place)[place])
    return quantile if math.isfinite(quantile) else None
