"""The gate that decides on each pixel of an image."""

from typing import Literal

import numpy as np

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items


class MaskGate(Gate):
    """Answers each image with a mask, which the reply makes from the threshold."""

    rule: Literal["mask"] = "mask"
    threshold: float  # the most doubt of an answered pixel, or the least probability of a flagged one

    def decide(self, items: Items) -> Decisions:
        decisions = Decisions.answering(len(items))
        decisions.pixel_thresholds = np.full(len(items), self.threshold)
        decisions.abstain(np.isnan(items.scores["dice_doubt"]), "unscorable")
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold)
