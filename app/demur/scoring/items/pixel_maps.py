"""What a segmentation knows of each pixel, and the mask that a gate's thresholds make of it."""

from typing import NamedTuple

import numpy as np

from demur.scoring.items.decisions import Decisions
from demur_core.arrays import Array, Floats, beside
from demur_core.pixels.outputs import PixelScores


class PixelMaps(NamedTuple):
    scored: PixelScores
    n_classes: int
    positive: list[int]  # the classes of `scored.positive_prob`

    def mask(self, decisions: Decisions, flags_positives: bool) -> Array:
        """Give `[B,H,W]` flags: the pixels that are answered, or those that may be positive."""
        doubt, positive_prob = self.scored.doubt, self.scored.positive_prob
        limits = beside(served_thresholds(decisions).astype(np.float32), doubt)[:, None, None]
        if not flags_positives:
            return doubt <= limits
        # A version that cannot be read may name no positive class. Its limits flag every pixel of any map.
        return (doubt if positive_prob is None else positive_prob) >= limits


def served_thresholds(decisions: Decisions) -> Floats:
    """Give each image's threshold. That of an abstention answers no pixel, and flags every one."""
    if decisions.pixel_thresholds is None:
        return np.full(len(decisions.codes), -np.inf)
    return np.where(decisions.answered, decisions.pixel_thresholds, -np.inf)
