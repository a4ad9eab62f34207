"""Holds one image's detections, over all its passes, as the columns that grouping and scoring read."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Floats, Integers


class Detections(NamedTuple):
    """Holds N detections, each a box from one pass, with its label and its confidence."""

    n_passes: int
    passes: Integers  # [N]: which pass found it
    places: Integers  # [N]: its index in that pass
    boxes: Floats  # [N, 4], as x1, y1, x2, y2
    labels: Integers  # [N]
    scores: Floats  # [N]: the detector's confidence, from 0 to 1
    probs: Floats | None  # [N, C]; a row of NaN where a detection has no vector

    @property
    def weights(self) -> Floats:
        """The scores as weights: a little over 0, so that members that all score 0 still have a mean."""
        return np.maximum(self.scores, 1e-12)

    @classmethod
    def joined(cls, images: Sequence["Detections"]) -> "Detections":
        """Put images end to end. They must agree on the number of passes, and of classes."""
        vectors = [image.probs for image in images if image.probs is not None]
        return cls(
            images[0].n_passes,
            np.concatenate([image.passes for image in images]),
            np.concatenate([image.places for image in images]),
            np.concatenate([image.boxes for image in images]),
            np.concatenate([image.labels for image in images]),
            np.concatenate([image.scores for image in images]),
            np.concatenate(vectors) if vectors else None,
        )

    def take(self, rows: Integers) -> "Detections":
        """Return the detections in those rows."""
        probs = None if self.probs is None else self.probs.take(rows, 0)
        return Detections(
            self.n_passes,
            self.passes[rows],
            self.places[rows],
            self.boxes.take(rows, 0),
            self.labels[rows],
            self.scores[rows],
            probs,
        )

    def ordered(self, min_score: float = 0.0) -> "Detections":
        """Keep the detections that score `min_score` or more, sorted by pass and then by their content.

        The order in which they were sent then makes no difference.
        """
        order = np.lexsort((self.labels, *self.boxes.T, -self.scores, self.passes))
        return self.take(order[self.scores[order] >= min_score])

    def pass_rows(self) -> list[slice]:
        """List the rows of each pass. The detections must be `ordered`."""
        bounds = self.passes.searchsorted(np.arange(self.n_passes + 1)).tolist()
        return [slice(start, end) for start, end in pairwise(bounds)]
