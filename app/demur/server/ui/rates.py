"""Compares a version's answer rate over the last hour with its rate when it was calibrated.

A rate that is far off, either way, is the first sign that the inputs have changed, and it needs no labels.
"""

import math
from typing import NamedTuple

from demur.deciding.calibration.version import Version
from demur.server.live.counts import Recent
from demur.server.ui.condition import Badge

FAR_FEWER = Badge("answering far less than calibrated", "warn")
FAR_MORE = Badge("answering far more than calibrated", "warn")

# These three match the alerts on a low answer rate, and on stopped episodes.
_LOW_RATIO = 0.75  # of the live rate to the calibrated one
_ENOUGH_DECISIONS = 100
_ENOUGH_EPISODES = 30

# A rise in the rate is flagged only if it is at least this large, and at least so many standard errors.
_LEAST_RISE = 0.05
_STANDARD_ERRORS = 3


class Rates(NamedTuple):
    """Holds the shares of the items that were answered. An episode is answered if no step was stopped."""

    live: float | None  # over the last hour
    n: int  # the decisions, or episodes, in that hour
    calibrated: float | None
    n_calibrated: int
    of_episodes: bool
    is_adaptive: bool  # its rate is meant to move

    @classmethod
    def of(cls, version: Version, recent: Recent | None) -> "Rates":
        """Work out a version's rates from the counts of its last hour."""
        n_answers, n, n_begun, n_stopped = recent or Recent()
        of_episodes = version.kind == "rollouts"
        if of_episodes:
            n = max(n_begun, n_stopped)  # one may have begun before the hour, or at another replica
            n_answers = n - n_stopped
        live = n_answers / n if n else None
        definition = version.definition
        if definition is None:
            return cls(live, n, None, 0, of_episodes, version.is_adaptive)
        calibrated = definition.figures.answer_rate
        return cls(live, n, calibrated, definition.gate.n, of_episodes, version.is_adaptive)

    def shown(self, answer_rate: float | None) -> float | None:
        """Turn one of the rates into what a page shows, which for a robot is the share that was stopped."""
        if self.of_episodes and answer_rate is not None:
            return 1 - answer_rate
        return answer_rate

    @property
    def flag(self) -> Badge | None:
        """The warning that the live rate is far from the calibrated one, if it is."""
        if self.live is None or self.calibrated is None or self.is_adaptive:
            return None
        enough = _ENOUGH_EPISODES if self.of_episodes else _ENOUGH_DECISIONS
        if self.n < enough:
            return None
        if self.live < _LOW_RATIO * self.calibrated:
            return FAR_FEWER
        if self._is_far_above(self.live, self.calibrated):
            return FAR_MORE
        return None

    def _is_far_above(self, live: float, calibrated: float) -> bool:
        """Tell whether a third more is answered or half as much withheld, by more than chance explains."""
        answers_a_third_more = _LOW_RATIO * live > calibrated
        abstains_half_as_often = 1 - live < (1 - calibrated) / 2
        variance = calibrated * (1 - calibrated) * (1 / self.n + 1 / max(self.n_calibrated, 1))
        least_rise = max(_LEAST_RISE, _STANDARD_ERRORS * math.sqrt(variance))
        return (answers_a_third_more or abstains_half_as_often) and live - calibrated >= least_rise
