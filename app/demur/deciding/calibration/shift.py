"""The check for a shift: whether recent inputs score as a version's calibration items did.

It needs no labels. A shift does not refute the promise, but shows that the inputs are no longer like those
that it was made for. The test takes one value from each *draw* (a subject, an image or a response), since the
items within one are not independent.
"""

from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, Field

from demur.deciding.calibration.definition import unpack
from demur.deciding.calibration.pipeline import rescore_for_gate
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.calibration.version import Version
from demur.errors import InvalidRequestError, MisfitError
from demur.reading.wire.fields import Schema
from demur.scoring.items.scored import Items
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.runtime import Runtime
from demur_core.arrays import Floats, Integers
from demur_core.calibration.monitoring import score_difference
from demur_core.calibration.seeding import seed_from

_SHIFTED_UNDER = 0.01  # a p-value


class CheckRequest(Schema):
    """Recent items, with no labels."""

    example: ClassVar = {"inputs": CalibrateRequest.example["inputs"]}

    inputs: dict[str, Any] = Field(fail_fast=True, description="The body that `/score/<kind>` takes.")


class CheckReply(BaseModel):
    shifted: bool = Field(description="Whether the p-value is under 0.01.")
    p_value: float
    version: int


class LastCheck(BaseModel):
    shifted: bool
    p_value: float
    at: str


def check_shift(request: ScoreRequest, version: Version, packed: bytes, runtime: Runtime) -> CheckReply:
    """Test the request's gated scores against the calibration's, which `packed` holds as they are stored."""
    definition = version.usable_definition()
    try:
        kept = unpack(packed)
    except ValueError:
        raise MisfitError(f"The stored scores of {version.reference} are damaged. Calibrate again.") from None
    if np.isnan(kept["scores"]).all():
        raise InvalidRequestError("This calibration's items had no score to compare with, only predictions.")
    request, measured, scores = rescore_for_gate(request, runtime, version)
    items = measured.items
    p_values = []
    for score, before in zip(scores, kept["scores"], strict=True):
        warm_up = definition.gate.description.warm_ups.get(score)
        now = items.final_scores(request.usable_score(measured, score), warm_up)
        if items.bundles is not None:
            before = _medians(before, kept["unit_sizes"])
        if "subjects" in kept:
            before = _one_of_each_subject(before, kept["subjects"])
        p_values.append(score_difference(before, one_for_each_draw(items, now)).p_value)
    p_value = min(1.0, len(p_values) * min(p_values))  # Bonferroni's allowance for several scores
    return CheckReply(shifted=p_value < _SHIFTED_UNDER, p_value=p_value, version=version.number)


def one_for_each_draw(items: Items, values: Floats) -> Floats:
    """Give independent values from those of the items, for a test of two samples."""
    if items.bundles is not None:
        values = _medians(values, np.array(items.bundles.sizes))
    if items.subjects is not None:
        values = _one_of_each_subject(values, items.subjects.of)
    return values


def _medians(scores: Floats, sizes: Integers) -> Floats:
    """Return the median score of each bundle, given their sizes. One with no item ranks lowest."""
    parts = np.split(scores, sizes.cumsum()[:-1])
    return np.array([np.sort(part)[len(part) // 2] if len(part) else -np.inf for part in parts])


def _one_of_each_subject(scores: Floats, subject_of: Integers) -> Floats:
    """Pick a random score of each subject. Medians would scatter less where subjects have more rows."""
    order = np.random.default_rng(seed_from(scores)).permutation(len(scores))
    firsts = np.unique(subject_of[order], return_index=True)[1]
    return scores[order[firsts]]
