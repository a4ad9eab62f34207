from typing import Literal

import numpy as np

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.calibration import intervals
from demur_core.loop_inputs import row_maxima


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
        if view.std is None:
            scale = np.ones(view.outputs.shape)
        with np.errstate(over="ignore"):
            # Not high - low, whose rounding depends on the mean.
            width = 2 * self.threshold * row_maxima(scale)
        limit = np.finfo(np.float64).max if self.max_width is None else self.max_width
        decisions.abstain_over(width, limit, "too_wide", None)
        ends = intervals.paired_ends(view.outputs.ravel(), scale.ravel(), self.threshold)
        decisions.intervals = ends.reshape(*view.mean.shape, 2)
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold)
