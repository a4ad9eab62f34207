"""Whether an audit's labelled items can stand for the traffic: not chosen, and not from before a change."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from demur.deciding.audit.records import as_text
from demur.deciding.calibration.feedback import judge_inputs
from demur.deciding.calibration.performance import losses_of
from demur.deciding.calibration.pipeline import score_for_gate
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.calibration.shift import one_for_each_draw
from demur.deciding.calibration.version import Version
from demur.errors import InvalidRequestError, Message, Option
from demur.scoring.items.scored import Items
from demur.scoring.items.views import Groups
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.runtime import Runtime
from demur_core.arrays import Floats
from demur_core.calibration.monitoring import mix_difference, score_difference

# Two samples clearly differ if they are this far apart, in shares, and chance would hardly make them so.
_FAR, _BY_CHANCE = 0.1, 2e-4
_TIMES_ALPHA, _FEWEST_NEWEST = 2, 20


def refuse_unlike(
    labelled: ScoreRequest, others: ScoreRequest, whose: str, asked: CalibrateRequest, runtime: Runtime
) -> None:
    """Refuse labelled items whose scores, predictions or mix of segments are clearly not the others'."""
    _, measured, (score, *_) = score_for_gate(labelled, runtime)
    sides = measured.items, score_for_gate(others, runtime).measured.items
    if score not in sides[1].scores:
        sides[1].scores = {score: np.full(len(sides[1]), np.nan)}
    found = {"scores": score_difference(*(one_for_each_draw(each, each.scores[score]) for each in sides))}
    if sides[0].targets is not None:
        found["predictions"] = score_difference(*map(_first_outputs, sides))
    elif sides[0].classes is not None and not asked.per_class:
        found["predictions"] = mix_difference(*map(_predicted_classes, sides))
    if sides[0].segments is not None and not asked.per_segment:
        found["segments"] = mix_difference(*_segment_numbers(*sides))
    for what, difference in found.items():
        if difference.size >= _FAR and difference.p_value < _BY_CHANCE:
            raise InvalidRequestError(
                Message(
                    f"The {what} of the labelled items clearly differ from those of the items {whose}, so a "
                    "promise made on them would not hold for the rest. Label the items as the audit lists "
                    "them, and skip none. If the inputs have changed, give ",
                    Option("since"),
                    ".",
                )
            )


def _first_outputs(items: Items) -> Floats:
    assert items.targets is not None
    return one_for_each_draw(items, items.targets.outputs[:, 0])


def _predicted_classes(items: Items) -> Floats:
    assert items.classes is not None
    return one_for_each_draw(items, items.classes.predicted.astype(np.float64))


def _segment_numbers(labelled: Items, waiting: Items) -> tuple[Floats, Floats]:
    """Number the segments of each side's draws alike."""
    assert labelled.segments is not None
    assert waiting.segments is not None
    numbers = Groups.named([*labelled.segments.names, *waiting.segments.names]).of.astype(np.float64)
    of_labelled, of_waiting = np.split(numbers, [len(labelled.segments.names)])
    return (
        one_for_each_draw(labelled, of_labelled[labelled.segments.of][labelled.bundle_of_item]),
        one_for_each_draw(waiting, of_waiting[waiting.segments.of][waiting.bundle_of_item]),
    )


def refuse_if_the_newest_fail(
    version: Version, asked: CalibrateRequest, labelled: ScoreRequest, times: Sequence[int], runtime: Runtime
) -> None:
    """Refuse a new gate that is far from its promise on the newest half of its items, or quarter, and so on.

    The older items are then from before some change, and have diluted it.
    """
    guarantee = version.usable_definition().guarantee
    # A request's items are a microsecond apart, and their order says nothing of time.
    starts = np.flatnonzero(np.diff(times) > 1) + 1
    if version.is_adaptive or not guarantee.promises or len(starts) == 0:
        return
    judged, count = judge_inputs(asked, labelled, version, runtime)[0], len(times)
    while (count := count // 2) >= _FEWEST_NEWEST:
        start = int(starts[np.abs(starts - (len(times) - count)).argmin()])
        losses = losses_of(guarantee, judged.take(np.arange(start, len(times))))
        chance = special.bdtrc(np.floor(losses.sum()) - 1, len(losses), guarantee.alpha)
        if len(losses) and losses.mean() >= _TIMES_ALPHA * guarantee.alpha and chance < _BY_CHANCE:
            raise InvalidRequestError(
                Message(
                    f"On the items from {as_text(times[start])} on, this gate's rate would be "
                    f"{losses.mean():.0%} where alpha is {guarantee.alpha:g}. The model or its inputs have "
                    "changed, so give the time of that as ",
                    Option("since"),
                    ". If they keep changing, use ",
                    Option("adaptive", True),
                    ".",
                )
            )
