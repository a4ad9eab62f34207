"""From a per-step signal to episode scores that never fall, so that an alarm stays raised."""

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
    steps: int = 0
    first_value: int | None = None  # the step of it; before that the signal is warming up
    died: int | None = None  # the step of the first null after that
    peak: float = -math.inf
    total: float = 0.0
    peak_total: float = -math.inf

    @property
    def warm_up(self) -> int:
        return self.steps if self.first_value is None else self.first_value

    @property
    def is_alive(self) -> bool:
        """Whether it has started, and has not fallen silent since."""
        return self.first_value is not None and self.died is None

    def highest(self, score: str) -> float:
        """Give the peak for a score such as `max_stall`, and the highest sum for `sum_stall`."""
        return self.peak if score.startswith("max_") else self.peak_total

    def silent_from(self, allowed_warm_up: int) -> int | None:
        """The first step at which the signal should have had a value and did not."""
        return allowed_warm_up if self.warm_up > allowed_warm_up else self.died


def advance(signal: Signal, values: Floats) -> Signal:
    """Add values, with NaN for null."""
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
    """Give the places at which the signal starts and dies, and then its new peak, sum and highest sum."""
    start = death = _NOWHERE
    for place, value in enumerate(values):
        if math.isnan(value):
            if has_started and death == _NOWHERE:
                death = place
            continue
        if not has_started:
            start, has_started = place, True
        total += value
        if value > peak:
            peak = value
        if total > peak_total:
            peak_total = total
    return start, death, peak, total, peak_total


def allowed_warm_up(signals: Sequence[Signal | None], level: float | Fraction) -> tuple[int, Flags]:
    """The warm-ups' conformal quantile at `level`, or the longest where they are too few for that.

    Also flags the signals that the others' allowance would stop. A new episode is as likely as each of these
    to be stopped so, and unless they rank highest, false alarms go over alpha.
    """
    # Only a signal that did start shows how long starting takes: one that never did may be dead.
    starts = np.array([0 if signal is None else signal.first_value or 0 for signal in signals], np.int64)
    ranked, rank = np.sort(np.append(starts, 0)), min(conformal_rank(len(starts), level), len(starts))
    waits = np.array([0 if signal is None else signal.warm_up for signal in signals], np.int64)
    # Without one of the slowest, the quantile is the start before.
    others = np.where(starts >= ranked[rank], ranked[max(rank - 1, 0)], ranked[rank])
    return int(ranked[rank]), waits > others
