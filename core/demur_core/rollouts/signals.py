"""From a per-step signal to episode scores that never fall, so that an alarm stays raised."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Flags, Floats
from demur_core.calibration.conformal import conformal_rank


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

    def silent_from(self, allowed_warm_up: int) -> int | None:
        """The first step at which the signal should have had a value and did not."""
        return allowed_warm_up if self.warm_up > allowed_warm_up else self.died


def advance(signal: Signal, values: Floats) -> tuple[Signal, list[float], list[float]]:
    """Add values, NaN for null. Also gives the highest value and running sum so far, after each of them."""
    step, first_value, died, peak, total, peak_total = signal
    peaks, peak_totals = [], []
    # A plain loop: a streamed call brings one value, for which it beats any array operation.
    for value in values.tolist():
        if value == value:  # not NaN
            if first_value is None:
                first_value = step
            if value > peak:
                peak = value
            if (total := total + value) > peak_total:
                peak_total = total
        elif first_value is not None and died is None:
            died = step
        peaks.append(peak)
        peak_totals.append(peak_total)
        step += 1
    return Signal._make((step, first_value, died, peak, total, peak_total)), peaks, peak_totals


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
