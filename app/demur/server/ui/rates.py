"""A version's live answer rate, beside the one it was calibrated to."""

from typing import NamedTuple

from demur.deciding.calibration.version import Version

# As the alert on a low rate has them.
_LOW, _ENOUGH = 0.75, 100


class Rates(NamedTuple):
    live: float | None  # over the last hour
    n: int
    calibrated: float | None
    counts_steps: bool  # each call of a streamed episode is a decision, where calibrating counted episodes

    @classmethod
    def of(cls, version: Version, answers: int = 0, n: int = 0) -> "Rates":
        calibrated = version.definition.figures.answer_rate if version.definition else None
        return cls(answers / n if n else None, n, calibrated, version.kind == "rollouts")

    @property
    def is_low(self) -> bool:
        if self.live is None or self.calibrated is None or self.counts_steps:
            return False
        return self.n >= _ENOUGH and self.live < _LOW * self.calibrated
