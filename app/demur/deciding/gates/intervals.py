"""The gates that widen numbers: into intervals for a regressor, and into outer boxes for a detector.

The guarantee `coverage` fits them, and promises that the widened prediction holds the truth. So the threshold
is not compared with a score, but says how far to widen. `items.targets` has what the regressor predicted, and
`truth.targets` the true values. An adaptive gate sets its threshold from `least_thresholds`.
"""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from demur.deciding.gates.base import Gate, GateDescription
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import TargetView
from demur_core.arrays import Array, Floats, copy_back, is_tensor
from demur_core.calibration import intervals
from demur_core.detections.outer_boxes import grown
from demur_core.loop_inputs import row_maxima
from demur_core.rounding import rounded


class IntervalGate(Gate):
    """Gives each output the interval mean ± threshold * scale, and answers if none is over `max_width`.

    The scale follows the model's standard deviation, and is 1 where the model gives none.
    """

    rule: Literal["interval"] = "interval"
    threshold: float
    scale_floor: list[float]  # each output's least scale, or 0 where the calibration saw no variance
    unseen_scale: float  # the scale of a new item that has a variance in an output whose floor is 0
    max_width: float | None

    def decide(self, items: Items) -> Decisions:
        view = items.targets
        assert view is not None
        decisions = Decisions.answering(len(items))
        largest_scales, ends = self._largest_scales_and_ends(view)
        with np.errstate(over="ignore"):
            # Not high - low, whose rounding depends on the mean.
            width = 2 * self.threshold * largest_scales
        limit = np.finfo(np.float64).max if self.max_width is None else self.max_width
        decisions.abstain_over(width, limit, "too_wide", by=None)
        decisions.intervals = ends.reshape(*view.mean.shape, 2)
        return decisions

    def _largest_scales_and_ends(self, view: TargetView) -> tuple[Floats, Array]:
        """Return each item's largest scale, and the ends of all the intervals.

        The ends of means that lie on a GPU stay there, until the decisions are listed.
        """
        floor = np.array(self.scale_floor)
        if is_tensor(view.mean) and floor.all():  # the GPU's code has no rule for a floor of 0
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

    def describe(self) -> GateDescription:
        return GateDescription(self.threshold)


class QuantileGate(Gate):
    """Moves a quantile regressor's ends out by the threshold, or in where that is negative."""

    rule: Literal["quantile"] = "quantile"
    threshold: float
    max_width: float | None

    def decide(self, items: Items) -> Decisions:
        view = items.targets
        assert view is not None
        assert view.quantiles is not None
        decisions = Decisions.answering(len(items))
        ends, widths = intervals.moved_out(view.quantiles.ravel(), self.threshold)
        widths = widths.reshape(len(items), view.quantiles.shape[1])
        widest = row_maxima(widths)
        if self.max_width is not None:
            decisions.abstain(rounded(widest) > self.max_width, "too_wide")
        has_crossed_ends = row_maxima(widths < 0)
        decisions.abstain(has_crossed_ends, "empty_set")
        decisions.abstain(np.isnan(widest), "unscorable")
        decisions.intervals = ends.reshape(*view.mean.shape, 2)
        return decisions

    def least_thresholds(self, items: Items, truth: Truth) -> Floats:
        """Give for each item the least threshold at which it has its targets in its intervals."""
        assert items.targets is not None
        assert items.targets.quantiles is not None
        assert truth.targets is not None
        return intervals.quantile_scores(truth.targets, items.targets.quantiles)

    def describe(self) -> GateDescription:
        return GateDescription(self.threshold)


class BoxGate(Gate):
    """Grows every box by one share of its width or height, and drops no object for its score."""

    rule: Literal["box"] = "box"
    threshold: NonNegativeFloat  # the share

    def decide(self, items: Items) -> Decisions:
        assert items.boxes is not None
        decisions = Decisions.answering(len(items))
        decisions.outer_boxes = grown(items.boxes, self.threshold)
        is_finite = np.isfinite(decisions.outer_boxes).all(axis=1)
        decisions.abstain(np.flatnonzero(~is_finite), "unscorable")
        return decisions

    def describe(self) -> GateDescription:
        return GateDescription(self.threshold)
