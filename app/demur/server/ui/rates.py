"""A version's live answer rate, beside the one it was calibrated to."""

from typing import NamedTuple

from demur.deciding.calibration.version import Version
from demur.server.live.counts import Recent

# As the alerts on a low rate, and on stopped episodes, have them.
_LOW, _ENOUGH_DECISIONS, _ENOUGH_EPISODES = 0.75, 100, 30


class Rates(NamedTuple):
    """Shares of the items that were answered. An episode is answered if no step of it was stopped."""

    live: float | None  # over the last hour
    n: int
    calibrated: float | None
    of_episodes: bool
    is_adaptive: bool  # its rate is meant to move

    @classmethod
    def of(cls, version: Version, recent: Recent | None) -> "Rates":
        answers, n, n_begun, n_stopped = recent or Recent()
        of_episodes = version.kind == "rollouts"
        if of_episodes:
            n = max(n_begun, n_stopped)  # one may have begun before the hour, or at another replica
            answers = n - n_stopped
        calibrated = version.definition.figures.answer_rate if version.definition else None
        return cls(answers / n if n else None, n, calibrated, of_episodes, version.is_adaptive)

    @property
    def shown(self) -> tuple[float | None, ...]:
        """Give the live and the calibrated share as a page has them: for a robot, of episodes stopped."""
        if not self.of_episodes:
            return self.live, self.calibrated
        return tuple(None if rate is None else 1 - rate for rate in (self.live, self.calibrated))

    @property
    def is_low(self) -> bool:
        if self.live is None or self.calibrated is None or self.is_adaptive:
            return False
        enough = _ENOUGH_EPISODES if self.of_episodes else _ENOUGH_DECISIONS
        return self.n >= enough and self.live < _LOW * self.calibrated
