"""Moves a gate's threshold as labels arrive, with a bound on its losses that holds for any inputs.

Each label that counts adds alpha to a *balance*, less 1 if its item was a *loss*: a wrong answer, or a set or
an interval that missed. The balance sets a *level*, which is the rate to aim at, much as in adaptive
conformal inference. The level sets a threshold on a *window* of the latest labelled items. While the balance
is under a *floor* nothing is answered, so only answers that still await their labels can add losses.

The audit calls `Tracker.after` with each batch of labels, and serving reads the `Position`.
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

MOST_BALANCE = 20 / 3  # so that a long good run cannot pay for a long bad one
_LEAST_SCALE = 20
_LOSSES_IN_A_WINDOW = 40  # at the rate alpha, which sets the window's size


class LabelledItems(NamedTuple):
    """Holds labelled items, in the order in which their labels came. Each field is `[N]`."""

    scores: Floats  # the uncertainty, or under `coverage` the truth's nonconformity; NaN if there is none
    wrong: Flags  # whether the prediction was, whatever the gate did
    answered: Flags  # whether the gate's decision was to answer
    exposed: Flags  # whether it got an answer or, under `coverage`, a set or an interval
    lost: Flags  # whether that was wrong, or missed the truth
    n_seen: Sequence[int]  # how many labels had been counted in the threshold that decided it


class Position(NamedTuple):
    """Holds where a gate stands: all that serving and reporting need."""

    threshold: float | None = None  # None while it abstains on everything
    balance: float = 0.0
    n_labelled: int = 0
    n_answered: int = 0
    n_counted: int = 0  # the labelled items that bear on the promise
    n_lost: int = 0
    most_awaited: int = 0  # the most exposed items that awaited their labels at once

    @property
    def scale(self) -> float:
        """The change in the balance that moves the level e-fold. It is larger where labels come late."""
        return max(_LEAST_SCALE, self.most_awaited / 2)

    def floor(self, alpha: float) -> float:
        """Return the balance under which the gate has no threshold, and so abstains on everything.

        `Tracker` closes the gate by comparing the balance with this, and the bound on the losses rests on
        that check. A low level would not be enough, since a full window with few errors passes at any level.
        The floor lies where the level has fallen to about Laplace's estimate of the error of a full window of
        right answers, alpha / (40 + 2 alpha).
        """
        return -self.scale * math.log(_LOSSES_IN_A_WINDOW + 2 * alpha)

    def allowance(self, alpha: float) -> float:
        """Return the most by which the losses in any run of labels exceed alpha of those that count.

        >>> round(Position().allowance(0.1))
        82
        """
        return MOST_BALANCE - self.floor(alpha) + max(self.most_awaited, 1)


class Tracker(NamedTuple):
    """Holds a position, with all that is needed to work out the next."""

    position: Position
    scores: Floats  # the window, oldest first
    wrong: Flags  # for each item of the window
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
            scores = scores[shuffled]
            wrong = wrong[shuffled]
        empty = cls(Position(), np.empty(0), np.empty(0, np.bool_))
        return empty._with_window(rule, alpha, scores, wrong)

    def after(self, rule: Rule, alpha: float, labels: LabelledItems) -> "Tracker":
        """Return the tracker once these labels are counted, in a time that does not grow with the past."""
        before = self.position
        # An abstention does not bear on the error among answers, but every item bears on coverage.
        counted = labels.exposed if rule == "error" else np.ones(len(labels.lost), np.bool_)
        balance = before.balance
        for is_lost in labels.lost[counted].tolist():
            balance = min(balance + alpha - is_lost, MOST_BALANCE)
        seats = list(self.seats)
        for place in np.flatnonzero(labels.exposed).tolist():
            _take_a_seat(seats, since=labels.n_seen[place], until=before.n_labelled + place + 1)
        position = Position(
            threshold=None,  # the window sets it, below
            balance=balance,
            n_labelled=before.n_labelled + len(counted),
            n_answered=before.n_answered + int(labels.answered.sum()),
            n_counted=before.n_counted + int(counted.sum()),
            n_lost=before.n_lost + int(labels.lost.sum()),
            most_awaited=len(seats),
        )
        moved = self._replace(position=position, seats=seats)
        return moved._with_window(rule, alpha, labels.scores, labels.wrong)

    def _with_window(self, rule: Rule, alpha: float, new_scores: Floats, new_wrong: Flags) -> "Tracker":
        """Add items to the window, and set the threshold by it, unless the balance is under the floor.

        An item with no score is left out, since it could get no answer.
        """
        size = _window_size(alpha)
        has_score = ~np.isnan(new_scores)
        scores = np.concatenate([self.scores, new_scores[has_score]])[-size:]
        wrong = np.concatenate([self.wrong, new_wrong[has_score]])[-size:]
        position = self.position
        threshold = None
        if position.balance >= position.floor(alpha):
            level = alpha * math.exp(position.balance / position.scale)
            if rule == "error":
                threshold = _error_threshold(scores, wrong, level, alpha)
            else:
                threshold = _coverage_threshold(scores, level)
        return Tracker(position._replace(threshold=threshold), scores, wrong, self.seats)


def _window_size(alpha: float) -> int:
    return math.floor(_LOSSES_IN_A_WINDOW / as_written(alpha))


def _take_a_seat(seats: list[int], since: int, until: int) -> None:
    """Seat an item for its wait, on the seat that was freed last before that began, or on a new one.

    With waits in the order of their ends, no other way needs fewer seats.
    """
    n_free = bisect.bisect_right(seats, since)
    if n_free:
        del seats[n_free - 1]
    seats.append(until)


def _error_threshold(scores: Floats, wrong: Flags, level: float, alpha: float) -> float | None:
    """Find the highest score up to which the error, by Laplace's rule of succession, is within the level.

    Only answers raise the balance, so after one bad batch a sound model might never reach the level again.
    A full window whose errors are two standard deviations under alpha's therefore passes whole.
    """
    distinct, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    errors = np.bincount(places, wrong, len(distinct)).cumsum()
    sizes = counts.cumsum()
    passes = (errors + 1) / (sizes + 2) <= level
    few_errors = _LOSSES_IN_A_WINDOW - 2 * math.sqrt(_LOSSES_IN_A_WINDOW * (1 - alpha))
    is_full_window = sizes == _window_size(alpha)
    passes |= is_full_window & (errors < few_errors)
    passing = distinct[passes & np.isfinite(distinct)]
    return float(passing[-1]) if len(passing) else None


def _coverage_threshold(scores: Floats, level: float) -> float | None:
    """Find the conformal quantile at the level, if the window is large enough to have one."""
    n_outside = math.floor(round((len(scores) + 1) * level, 9))
    if n_outside == 0 or len(scores) == 0:
        return None
    place = max(len(scores) - n_outside, 0)
    quantile = float(np.partition(scores, place)[place])
    return quantile if math.isfinite(quantile) else None
