"""What the labels say of each item, in the form that guarantees read.

A kind's `judge` makes a `Truth` from the labels that the caller sent. Below, B counts the items, C the
classes, and D a regressor's outputs.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import numpy as np

from demur_core.arrays import Flags, Floats, Integers
from demur_core.pixels.counts import PixelCounts


@dataclass(slots=True)
class Truth:
    """Holds whether each item is right and, where the labels gave them, its true values."""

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
        """Make the truth of items that all count."""
        return cls(correct, np.ones(len(correct), np.bool_), classes, targets)

    @classmethod
    def joined(cls, parts: Sequence["Truth"]) -> "Truth":
        """Put together the truths of several batches."""
        columns = {}
        for field in fields(cls):
            columns[field.name] = _joined([getattr(part, field.name) for part in parts])
        return cls(**columns)

    def take(self, rows: Integers, bundles: Integers) -> "Truth":
        """Return the truth about some bundles. `rows` are the items of those bundles."""
        return Truth(
            correct=self.correct[rows],
            counted=self.counted[rows],
            classes=_take(self.classes, rows),
            targets=_take(self.targets, rows),
            ious=_take(self.ious, rows),
            n_true=_take(self.n_true, bundles),
            true_labels=self.true_labels and [self.true_labels[bundle] for bundle in bundles.tolist()],
            flags=_take(self.flags, rows),
            true_boxes=_take(self.true_boxes, rows),
            pixels=self.pixels and self.pixels.take(rows),
        )

    @property
    def wrong(self) -> Flags:
        """Flags for the items that count, and are not right."""
        return self.counted & ~self.correct

    def object_classes(self) -> list[Any]:
        """List the classes of the true boxes, each once."""
        return list(dict.fromkeys(label for labels in self.true_labels or () for label in labels))

    def figures(self, answered: Flags) -> dict[str, float | None]:
        """Return the answered objects' recall and mean IoU, or nothing if there are no true boxes."""
        if self.ious is None or self.n_true is None:
            return {}
        ious_of_hits = self.ious[answered & self.correct]
        n_true = int(self.n_true.sum())
        return {
            "recall": len(ious_of_hits) / n_true if n_true else None,
            "mean_iou": float(ious_of_hits.mean()) if len(ious_of_hits) else None,
        }


def _take(values: Any, chosen: Integers) -> Any:
    return None if values is None else values[chosen]


def _joined(parts: list[Any]) -> Any:
    """Join one field of several truths."""
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, PixelCounts):
        _, pixels, marked = zip(*parts, strict=True)
        return PixelCounts(first.thresholds, np.concatenate(pixels), np.concatenate(marked))
    if isinstance(first, list):
        return list(chain.from_iterable(parts))
    return np.concatenate(parts)
