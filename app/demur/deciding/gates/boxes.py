"""The gate that gives each detected object an outer box."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.detections.outer_boxes import grown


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

    def describe(self) -> Description:
        return Description(self.threshold)
