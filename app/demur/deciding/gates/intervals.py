from typing import Literal

import numpy as np

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import TargetView
from demur_core.arrays import Array, Floats, copy_back, is_tensor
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
        largest_scales, ends = self._largest_scales_and_ends(view)
        with np.errstate(over="ignore"):
            # Not high - low, whose rounding depends on the mean.
            width = 2 * self.threshold * largest_scales
        limit = np.finfo(np.float64).max if self.max_width is None else self.max_width
        decisions.abstain_over(width, limit, "too_wide", None)
        decisions.intervals = ends.reshape(*view.mean.shape, 2)
        return decisions

    def _largest_scales_and_ends(self, view: TargetView) -> tuple[Floats, Array]:
        """The ends of means that lie on a GPU stay there, until the decisions are listed."""
        floor = np.array(self.scale_floor)
        if is_tensor(view.mean) and floor.all():
            from demur_core.gpu.members import intervals_around

            return intervals_around(view.outputs, view.std, floor, self.threshold)
        outputs, std = copy_back(view.outputs, view.std)
        scale = np.ones(outputs.shape)
        if std is not None:
            scale = intervals.interval_scale(std, floor, self.unseen_scale)
        return row_maxima(scale), intervals.paired_ends(outputs.ravel(), scale.ravel(), self.threshold)

    def least_thresholds(self, items: Items, truth: Truth) -> Floats:
        """Give for each item the least threshold at which it has its targets in its intervals."""
        view = items.targets
        assert view is not None
        assert truth.targets is not None
        scale = intervals.interval_scale(view.std, np.array(self.scale_floor), self.unseen_scale)
        return intervals.residual_scores(truth.targets, view.outputs, scale)

    def describe(self) -> Description:
        return Description(self.threshold)
