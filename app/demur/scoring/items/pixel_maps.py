"""What a segmentation knows of each pixel, and the mask that a gate's thresholds make of it.

A gate on pixels gives each image only a threshold. The mask is made from that here, when a reply asks for it.

A pixel's *doubt* is 1 less its top probability. The *positive* classes are those that the caller wants found.
"""

from typing import NamedTuple

import numpy as np

from demur.scoring.items.decisions import Decisions
from demur_core.arrays import Array, Floats, to_device_of
from demur_core.pixels.outputs import PixelScores


class PixelMaps(NamedTuple):
    """Holds the scores of each pixel of a request's images."""

    scored: PixelScores
    n_classes: int
    positive: list[int]  # the classes of `scored.positive_prob`

    def mask(self, decisions: Decisions, flags_positives: bool) -> Array:
        """Give `[B,H,W]` flags: the pixels that are answered, or those that may be positive."""
        doubt = self.scored.doubt
        limits = to_device_of(served_thresholds(decisions).astype(np.float32), doubt)[:, None, None]
        if not flags_positives:
            return doubt <= limits
        if self.scored.positive_prob is None:
            # A version that cannot be read may name no positive class. Its limits flag all of any map.
            return doubt >= limits
        return self.scored.positive_prob >= limits


def served_thresholds(decisions: Decisions) -> Floats:
    """Give each image's threshold. That of an abstention answers no pixel, and flags every one."""
    if decisions.pixel_thresholds is None:
        return np.full(len(decisions.codes), -np.inf)
    return np.where(decisions.answered, decisions.pixel_thresholds, -np.inf)
