"""The `error` and `recall` guarantees for the pixels of the average image, which give each image a mask.

Under `error` the mask holds the pixels that are answered. Under `recall` it holds those that may be of a
positive class. Both read only `PixelCounts`: for each image and each threshold of a fixed grid, the labelled
pixels that the threshold is the first to put in the mask, and how many of those are *marked* (wrong, or
positive).

A pixel's *doubt* is 1 less its top probability. A *draw* is an image, or a subject with all its images.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from demur.deciding.gates.base import Gate
from demur.deciding.gates.thresholds import MaskGate
from demur.deciding.guarantees.base import (
    LIKE_THESE,
    CalibrationSet,
    Guarantee,
    Losses,
    Subgroups,
    TruthNeeded,
    percent,
)
from demur.deciding.guarantees.error import Error
from demur.deciding.guarantees.recall import Recall
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.pixel_maps import served_thresholds
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats, Integers
from demur_core.calibration.cuts import cuts_by_draw
from demur_core.calibration.risk import first_passing_cut
from demur_core.errors import InputError
from demur_core.pixels.counts import PixelCounts


class PixelLosses(NamedTuple):
    """Counts of each image's labelled pixels under its mask."""

    lost: Integers  # wrong answers, or positives that are not flagged
    at_stake: Integers  # all its answers, or all its positives
    masked: Integers  # all that the mask holds


class PerPixel(Guarantee):
    """A promise on pixels. A draw's loss is the share of its answers, or of its positives, that are lost."""

    per_pixel: Literal[True] = True
    needs: ClassVar[TruthNeeded] = "values"
    is_per_pixel = True

    @abstractmethod
    def count_losses(self, counts: PixelCounts, thresholds: Floats) -> PixelLosses:
        """Count what each image's threshold makes of its pixels."""

    def check(self, items: Items, scores: Sequence[str]) -> None:
        if len(scores) > 1:
            raise InputError(("score",), "must be one name: a gate on pixels reads no image's score")
        if self.is_per_class:
            raise InputError(("per_class",), "does not go with pixels; for a rare class, use recall")

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        """Pool the pixels of each draw's images. A draw with none at stake has no loss."""
        lost, at_stake, _ = self.count_losses(_counts_in(truth), served_thresholds(decisions))
        lost_by_draw = np.bincount(items.draws.of_item, lost)
        at_stake_by_draw = np.bincount(items.draws.of_item, at_stake)
        has_any = at_stake_by_draw > 0
        return Losses(np.divide(lost_by_draw[has_any], at_stake_by_draw[has_any], dtype=np.float64))

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        """Return the rate over all the pixels together, and the share of them that the masks hold."""
        counts = _counts_in(truth)
        lost, at_stake, masked = self.count_losses(counts, served_thresholds(decisions))
        figures = {}
        if at_stake.any():
            figures["pooled_error"] = float(lost.sum() / at_stake.sum())
        if counts.pixels.any():
            figures["pixel_share"] = float(masked.sum() / counts.pixels.sum())
        return figures

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterator[Subgroups]:
        return iter(())


class PixelError(PerPixel, Error):
    """Promises, with confidence 1 - delta, that at most alpha of the average image's mask is wrong."""

    name: Literal["error"] = "error"

    def fit(self, calibration_set: CalibrationSet) -> Gate:
        """Certify a threshold on the pixels' doubt, as `error` does on items' scores."""
        items = calibration_set.items
        counts = _counts_in(calibration_set.truth)
        is_served = ~np.isnan(items.scores["dice_doubt"])  # null where an image cannot be scored
        # One row stands for all the right pixels, or all the wrong ones, of an image at a threshold.
        n_wrong = counts.marked
        n_right = counts.pixels - counts.marked
        sizes = np.stack([n_wrong, n_right]) * is_served[:, None]
        is_right, images, places = sizes.nonzero()
        draw_of_row = items.draws.of_item[images]
        cuts = cuts_by_draw(
            counts.thresholds[places],
            is_right == 1,
            draw_of_row,
            items.draws.called("images"),
            sizes[sizes > 0],
        )
        return MaskGate(n=len(np.unique(draw_of_row)), threshold=self.select([cuts]).threshold)

    def count_losses(self, counts: PixelCounts, thresholds: Floats) -> PixelLosses:
        """Count the wrong pixels among those whose doubt is at most the threshold."""
        in_mask = counts.thresholds <= thresholds[:, None]
        answered = counts.pixels.sum(axis=1, where=in_mask)
        return PixelLosses(counts.marked.sum(axis=1, where=in_mask), answered, answered)

    def statement(self, items: Items, tolerance: float | None) -> str:
        draw = items.draws.name or "image"
        return (
            f"With {percent(self.delta, complement=True)} confidence, at most {percent(self.alpha)} of the "
            f"pixels in the mask are wrong, on average over the {draw}s that have any, {LIKE_THESE}. Nothing "
            "is promised of the other pixels, nor of any one class."
        )


class PixelRecall(PerPixel, Recall):
    """Promises that the average image has at most alpha of its positive pixels outside its mask."""

    name: Literal["recall"] = "recall"

    def fit(self, calibration_set: CalibrationSet) -> Gate:
        """Find the highest threshold on the positive probability that misses few enough pixels."""
        draws = calibration_set.items.draws
        counts = _counts_in(calibration_set.truth)
        positives = np.zeros((draws.size, len(counts.thresholds)), np.int64)
        np.add.at(positives, draws.of_item, counts.marked)
        cut = first_passing_cut(positives, self.alpha, draws.called("images"))
        return MaskGate(n=int(positives.any(axis=1).sum()), threshold=float(counts.thresholds[cut]))

    def count_losses(self, counts: PixelCounts, thresholds: Floats) -> PixelLosses:
        """Count the positive pixels whose probability is under the threshold."""
        in_mask = counts.thresholds >= thresholds[:, None]
        missed = counts.marked.sum(axis=1, where=~in_mask)
        return PixelLosses(missed, counts.marked.sum(axis=1), counts.pixels.sum(axis=1, where=in_mask))

    def warnings(self, gate: Gate, items: Items) -> list[str]:
        least_prob = gate.description.shown_threshold
        if least_prob != 0:
            return []
        return ["To miss so few, it flags every pixel. Send more images, or raise alpha."]

    def statement(self, items: Items, tolerance: float | None) -> str:
        draw = items.draws.name or "image"
        named = self._positives_in_words
        return (
            f"At most {percent(self.alpha)} of the pixels of class {named} lie outside the mask, as the mean "
            f"over the {draw}s that hold any, {LIKE_THESE}; this does not bound the false flags."
        )


def _counts_in(truth: Truth) -> PixelCounts:
    assert truth.pixels is not None  # a guarantee that needs values has been given labels
    return truth.pixels
