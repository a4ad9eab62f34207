"""Turns a per-step signal into episode scores that never fall, so that an alarm stays raised.

The scores are the signal's peak, and the peak of its running sum. A signal may be null for some first steps,
its *warm-up*. If it is null after it has had a value, it has *died*, and the episode can no longer be
watched.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Flags, Floats
from demur_core.calibration.conformal import conformal_rank
from demur_core.compiled import compiled

_NOWHERE = -1


class Signal(NamedTuple):
    """Holds the summary of one signal over an episode's steps so far."""

    steps: int = 0
    first_value: int | None = None  # the step of its first value; before that it is warming up
    died: int | None = None  # the step of the first null after that
    peak: float = -math.inf
    total: float = 0.0
    peak_total: float = -math.inf  # the highest that `total` has been

    @property
    def warm_up(self) -> int:
        """The number of steps before the first value, or of all so far if there is none yet."""
        return self.steps if self.first_value is None else self.first_value

    @property
    def is_alive(self) -> bool:
        """Whether it has started, and has not fallen silent since."""
        return self.first_value is not None and self.died is None

    def highest(self, score: str) -> float:
        """Return the peak for a score such as `max_stall`, and the highest sum for `sum_stall`."""
        return self.peak if score.startswith("max_") else self.peak_total

    def silent_from(self, allowed_warm_up: int) -> int | None:
        """Return the first step at which the signal should have had a value and did not, if there is one."""
        if self.warm_up > allowed_warm_up:
            return allowed_warm_up
        return self.died


def advance(signal: Signal, values: Floats) -> Signal:
    """Return the summary after `[T]` more values, in which NaN stands for null."""
    steps, first_value, died, peak, total, peak_total = signal
    start, death, peak, total, peak_total = _add_up(values, first_value is not None, peak, total, peak_total)
    if start != _NOWHERE:
        first_value = steps + start
    if death != _NOWHERE and died is None:
        died = steps + death
    return Signal(steps + len(values), first_value, died, peak, total, peak_total)


@compiled(nogil=False)
def _add_up(
    values: Floats, has_started: bool, peak: float, total: float, peak_total: float
) -> tuple[int, int, float, float, float]:
    """Return the places at which the signal starts and dies, and then its new peak, sum and highest sum."""
    start = death = _NOWHERE
    for place, value in enumerate(values):
        if math.isnan(value):
            if has_started and death == _NOWHERE:
                death = place
            continue
        if not has_started:
            start = place
            has_started = True
        total += value
        if value > peak:
            peak = value
        if total > peak_total:
            peak_total = total
    return start, death, peak, total, peak_total


def allowed_warm_up(signals: Sequence[Signal | None], level: float | Fraction) -> tuple[int, Flags]:
    """Return the longest warm-up to allow, given a signal in each calibration episode that has it.

    That is the warm-ups' conformal quantile at `level`, or the longest where they are too few for that. Also
    flag each episode whose warm-up is longer than the others alone would allow. As a new episode it would
    raise an alarm, so the calibration must rank it highest, or false alarms would go over alpha.
    """
    summaries = [signal or Signal() for signal in signals]
    # Only a signal that did start shows how long starting takes: one that never did may be dead.
    starts = np.array([signal.first_value or 0 for signal in summaries], np.int64)
    ranked = np.sort(np.append(starts, 0))  # with a 0 in front, a rank is its own index
    rank = min(conformal_rank(len(starts), level), len(starts))
    allowance = ranked[rank]

    # Without one of the slowest, the quantile is the start before.
    allowance_without = np.where(starts >= allowance, ranked[max(rank - 1, 0)], allowance)
    warm_ups = np.array([signal.warm_up for signal in summaries], np.int64)
    return int(allowance), warm_ups > allowance_without
