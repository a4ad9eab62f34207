from typing import Literal

import numpy as np

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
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
        ends = view.quantiles + np.array([-self.threshold, self.threshold])
        widths = ends[..., 1] - ends[..., 0]
        if self.max_width is not None:
            decisions.abstain(rounded(widths.max(axis=1)) > self.max_width, "too_wide")
        decisions.abstain((widths < 0).any(axis=1), "empty_set")
        decisions.abstain(np.isnan(widths).any(axis=1), "unscorable")
        decisions.intervals = ends.reshape(*view.mean.shape, 2)
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold)
