"""`coverage` for detections: in the average image, few outer boxes fail to hold their true box.

`Coverage` hands its work here when the items have boxes. A draw's loss is the share of its matched objects
that fail. Matching reads the boxes as they were detected, so that loss can only fall as they grow, which is
what conformal risk control needs.

An *outer box* is a detected box, grown by a share of its width and height. A *draw* is an image, or a subject
with all its images.
"""

import numpy as np

from demur.deciding.gates.intervals import BoxGate
from demur.deciding.guarantees.base import LIKE_THESE, Losses, percent
from demur.deciding.guarantees.conformal import threshold_of
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.draws import mean_of_each
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Flags, Integers
from demur_core.detections.outer_boxes import hold, least_growth


def fit(items: Items, truth: Truth, alpha: float) -> BoxGate:
    """Find the least share of growth that keeps the promise."""
    assert items.boxes is not None
    assert truth.true_boxes is not None
    matched = np.flatnonzero(truth.correct & truth.counted)
    shares = least_growth(items.boxes[matched], truth.true_boxes[matched])
    images = items.bundle_of_item[matched]
    threshold, n = threshold_of(items, images, shares, alpha, "images with a matched object")
    return BoxGate(n=n, threshold=threshold)


def losses(items: Items, decisions: Decisions, truth: Truth) -> Losses:
    """Give each draw that has a matched object the share of those whose outer box fails."""
    matched, failed = _failures(decisions, truth)
    return Losses(mean_of_each(items.draws.of_item[matched], failed))


def figures(decisions: Decisions, truth: Truth) -> dict[str, float]:
    """Give the share of all the matched objects whose outer box fails, if there are any."""
    _, failed = _failures(decisions, truth)
    return {"pooled_error": float(failed.mean())} if len(failed) else {}


def _failures(decisions: Decisions, truth: Truth) -> tuple[Integers, Flags]:
    """Give the matched objects that are not novel, and flag those whose outer box fails or was withheld."""
    outer = decisions.given_outer_boxes()
    assert outer is not None
    assert truth.true_boxes is not None
    matched = np.flatnonzero(truth.correct & ~decisions.novel)
    return matched, ~hold(outer[matched], truth.true_boxes[matched])


def statement(items: Items, alpha: float) -> str:
    """Put the promise in plain words."""
    draw = items.draws.name
    return (
        f"In the average {draw}, at most {percent(alpha)} of the objects that match a true box have an "
        f"outer_box that fails to hold it, {LIKE_THESE}. That is the mean over the {draw}s that have such an "
        "object, and says nothing of objects that were missed or are false."
    )
