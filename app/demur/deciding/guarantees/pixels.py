"""`error` and `recall` for the pixels of the average image. Both read only counts on a grid of thresholds."""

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
    Needs,
    Subgroups,
    percent,
)
from demur.deciding.guarantees.error import Error
from demur.deciding.guarantees.recall import Recall
from demur.errors import excerpt
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.pixel_maps import served_thresholds
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats, Integers
from demur_core.calibration.cuts import cuts_by_draw
from demur_core.calibration.risk import first_passing_cut
from demur_core.errors import InputError
from demur_core.pixels.counts import PixelCounts


class Tally(NamedTuple):
    """For each image, counts of its labelled pixels."""

    lost: Integers  # wrong answers, or positives that are not flagged
    at_stake: Integers  # all its answers, or all its positives
    masked: Integers


class PerPixel(Guarantee):
    """A promise on pixels. A draw's loss is the share of its answers, or of its positives, that are lost."""

    per_pixel: Literal[True] = True
    needs: ClassVar[Needs] = "values"
    is_per_pixel = True

    @abstractmethod
    def tally(self, counts: PixelCounts, thresholds: Floats) -> Tally:
        """Count what each image's threshold makes of its pixels."""

    def check(self, items: Items, scores: Sequence[str]) -> None:
        if len(scores) > 1:
            raise InputError(("score",), "must be one name: a gate on pixels reads no image's score")
        if getattr(self, "per_class", False):
            raise InputError(("per_class",), "does not go with pixels; for a rare class, use recall")

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        lost, at_stake, _ = self.tally(_counts_in(truth), served_thresholds(decisions))
        lost_by_draw = np.bincount(items.draws.of_item, lost)
        at_stake_by_draw = np.bincount(items.draws.of_item, at_stake)
        has_any = at_stake_by_draw > 0
        return Losses(np.divide(lost_by_draw[has_any], at_stake_by_draw[has_any], dtype=np.float64))

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        counts = _counts_in(truth)
        lost, at_stake, masked = self.tally(counts, served_thresholds(decisions))
        found = {}
        if at_stake.any():
            found["pooled_error"] = float(lost.sum() / at_stake.sum())
        if counts.pixels.any():
            found["pixel_share"] = float(masked.sum() / counts.pixels.sum())
        return found

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterator[Subgroups]:
        return iter(())


class PixelError(PerPixel, Error):
    """With confidence 1 - delta, at most alpha of the average image's answered pixels are wrong."""

    name: Literal["error"] = "error"

    def fit(self, labelled: CalibrationSet) -> Gate:
        items, counts = labelled.items, _counts_in(labelled.truth)
        is_served = ~np.isnan(items.scores["dice_doubt"])
        # One row stands for all the right pixels, or all the wrong ones, of an image at a threshold.
        sizes = np.stack([counts.marked, counts.pixels - counts.marked]) * is_served[:, None]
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

    def tally(self, counts: PixelCounts, thresholds: Floats) -> Tally:
        in_mask = counts.thresholds <= thresholds[:, None]
        answered = counts.pixels.sum(axis=1, where=in_mask)
        return Tally(counts.marked.sum(axis=1, where=in_mask), answered, answered)

    def statement(self, items: Items, tolerance: float | None) -> str:
        draw = items.draws.name or "image"
        return (
            f"With {percent(self.delta, complement=True)} confidence, at most {percent(self.alpha)} of the "
            f"pixels in the mask are wrong, on average over the {draw}s that have any, {LIKE_THESE}. Nothing "
            "is promised of the other pixels, nor of any one class."
        )


class PixelRecall(PerPixel, Recall):
    """On average, an image that holds positive pixels has at most alpha of them outside its mask."""

    name: Literal["recall"] = "recall"

    def fit(self, labelled: CalibrationSet) -> Gate:
        draws, counts = labelled.items.draws, _counts_in(labelled.truth)
        positives = np.zeros((draws.size, len(counts.thresholds)), np.int64)
        np.add.at(positives, draws.of_item, counts.marked)
        cut = first_passing_cut(positives, self.alpha, draws.called("images"))
        return MaskGate(n=int(positives.any(axis=1).sum()), threshold=float(counts.thresholds[cut]))

    def tally(self, counts: PixelCounts, thresholds: Floats) -> Tally:
        in_mask = counts.thresholds >= thresholds[:, None]
        missed = counts.marked.sum(axis=1, where=~in_mask)
        return Tally(missed, counts.marked.sum(axis=1), counts.pixels.sum(axis=1, where=in_mask))

    def warnings(self, gate: Gate, items: Items) -> list[str]:
        least_prob = gate.description.shown_threshold
        if least_prob != 0:
            return []
        return ["To miss so few, it flags every pixel. Send more images, or raise alpha."]

    def statement(self, items: Items, tolerance: float | None) -> str:
        draw, named = items.draws.name or "image", excerpt(" or ".join(map(repr, self._named or ())), 200)
        return (
            f"At most {percent(self.alpha)} of the pixels of class {named} lie outside the mask, as the mean "
            f"over the {draw}s that hold any, {LIKE_THESE}; this does not bound the false flags."
        )


def _counts_in(truth: Truth) -> PixelCounts:
    assert truth.pixels is not None  # a guarantee that needs values has been given labels
    return truth.pixels
