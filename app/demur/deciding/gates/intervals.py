from typing import Literal

import numpy as np

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.calibration import intervals


class IntervalGate(Gate):
    """Answers when no output's interval is wider than `max_width`."""

    rule: Literal["interval"] = "interval"
    threshold: float
    scale_floor: list[float]
    unseen_scale: float  # for a variance in an output where the calibration had none
    max_width: float | None

    def decide(self, items: Items) -> Decisions:
        view, decisions = items.targets, Decisions.answering(len(items))
        assert view is not None
        scale = intervals.interval_scale(view.std, np.array(self.scale_floor), self.unseen_scale)
        low, high = intervals.interval_ends(view.outputs, scale, self.threshold)
        with np.errstate(over="ignore"):
            # Not high - low, whose rounding depends on the mean.
            width = np.broadcast_to(2 * self.threshold * scale, low.shape).max(axis=1)
        decisions.abstain(
            width > (np.finfo(np.float64).max if self.max_width is None else self.max_width), "too_wide"
        )
        decisions.abstain(np.isnan(width), "unscorable")
        decisions.intervals = np.stack([low, high], axis=-1).reshape(*view.mean.shape, 2)
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold)
