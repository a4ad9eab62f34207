from typing import Literal

import numpy as np

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats
from demur_core.calibration import intervals
from demur_core.loop_inputs import row_maxima
from demur_core.rounding import rounded


class QuantileGate(Gate):
    """Moves a quantile regressor's ends out by the threshold, or in where that is negative."""

    rule: Literal["quantile"] = "quantile"
    threshold: float
    max_width: float | None

    def decide(self, items: Items) -> Decisions:
        view, decisions = items.targets, Decisions.answering(len(items))
        assert view is not None
        assert view.quantiles is not None
        ends, widths = intervals.moved_out(view.quantiles.ravel(), self.threshold)
        widths = widths.reshape(len(items), view.quantiles.shape[1])
        widest = row_maxima(widths)
        if self.max_width is not None:
            decisions.abstain(rounded(widest) > self.max_width, "too_wide")
        decisions.abstain(row_maxima(widths < 0), "empty_set")
        decisions.abstain(np.isnan(widest), "unscorable")
        decisions.intervals = ends.reshape(*view.mean.shape, 2)
        return decisions

    def least_thresholds(self, items: Items, truth: Truth) -> Floats:
        """Give for each item the least threshold at which it has its targets in its intervals."""
        assert items.targets is not None
        assert items.targets.quantiles is not None
        assert truth.targets is not None
        return intervals.quantile_scores(truth.targets, items.targets.quantiles)

    def describe(self) -> Description:
        return Description(self.threshold)
