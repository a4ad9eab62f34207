"""What the labels say of each item."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from demur_core.arrays import Flags, Floats, Integers
from demur_core.pixels.counts import PixelCounts


@dataclass(slots=True)
class Truth:
    correct: Flags
    counted: Flags  # false for an item that is neither right nor wrong, such as a detection in a crowd
    classes: Integers | None = None  # each item's true column
    targets: Floats | None = None  # [B, D]
    ious: Floats | None = None  # each object's with its true box; NaN where it has none
    n_true: Integers | None = None  # each image's true boxes, crowds aside
    true_labels: list[list[Any]] | None = None  # and their classes
    flags: Flags | None = None  # [B, C]: a multi-label item's true classes
    true_boxes: Floats | None = None  # [B, 4]: the one that each object matches; NaN where it has none
    pixels: PixelCounts | None = None  # of segmented images

    @classmethod
    def of(cls, correct: Flags, classes: Integers | None = None, targets: Floats | None = None) -> "Truth":
        return cls(correct, np.ones(len(correct), np.bool_), classes, targets)

    @classmethod
    def joined(cls, parts: Sequence["Truth"]) -> "Truth":
        """Put together the truths of several batches."""
        return cls(*(_joined([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def take(self, rows: Integers, bundles: Integers) -> "Truth":
        def of(values: Any, chosen: Integers) -> Any:
            return None if values is None else values[chosen]

        by_item = (self.correct, self.counted, self.classes, self.targets, self.ious)
        correct, counted, classes, targets, ious = (of(values, rows) for values in by_item)
        labels = self.true_labels and [self.true_labels[bundle] for bundle in bundles.tolist()]
        n_true, flags, true_boxes = of(self.n_true, bundles), of(self.flags, rows), of(self.true_boxes, rows)
        pixels = self.pixels and self.pixels.take(rows)
        return Truth(correct, counted, classes, targets, ious, n_true, labels, flags, true_boxes, pixels)

    @property
    def wrong(self) -> Flags:
        return self.counted & ~self.correct

    def object_classes(self) -> list[Any]:
        """List the classes of the true boxes, each once."""
        return list(dict.fromkeys(label for labels in self.true_labels or () for label in labels))

    def figures(self, answered: Flags) -> dict[str, float | None]:
        """What true boxes say of the answered objects."""
        if self.ious is None or self.n_true is None:
            return {}
        hits, n_true = self.ious[answered & self.correct], int(self.n_true.sum())
        return {
            "recall": len(hits) / n_true if n_true else None,
            "mean_iou": float(hits.mean()) if len(hits) else None,
        }


def _joined(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, PixelCounts):
        _, pixels, marked = zip(*parts, strict=True)
        return PixelCounts(first.thresholds, np.concatenate(pixels), np.concatenate(marked))
    if isinstance(first, list):
        return [each for part in parts for each in part]
    return None if first is None else np.concatenate(parts)
