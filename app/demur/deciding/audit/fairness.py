"""Whether an audit's labelled items can stand for the traffic: not chosen, and not from before a change.

An *audit* keeps a random sample of live items for labelling. A calibration on them holds only if the labelled
ones are still a random sample of today's items. These checks refuse one where they clearly are not.

A *bundle* is what is sent as one: a row, an image with its objects, or a response with its claims. A *draw*
is one independent piece of evidence: a subject, such as a patient, if any are named, and otherwise a bundle.
"""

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
_FAR = 0.1
_BY_CHANCE = 2e-4

_TIMES_ALPHA = 2  # a gate is far from its promise if its rate on the newest items is so many times alpha
_FEWEST_NEWEST = 20  # bundles; the halving of the newest stops under this


def refuse_unlike(
    labelled: ScoreRequest, others: ScoreRequest, which_others: str, body: CalibrateRequest, runtime: Runtime
) -> None:
    """Refuse labelled items whose scores, predictions or mix of segments are clearly not the others'.

    `which_others` describes those in the refusal. A promise for each class, or for each segment, holds
    whatever their mix, which is then not compared.
    """
    _, measured, scores = score_for_gate(labelled, runtime)
    score = scores[0]
    labelled_items = measured.items
    other_items = score_for_gate(others, runtime).measured.items
    if score not in other_items.scores:
        other_items.scores = {score: np.full(len(other_items), np.nan)}

    differences = {}
    differences["scores"] = score_difference(
        one_for_each_draw(labelled_items, labelled_items.scores[score]),
        one_for_each_draw(other_items, other_items.scores[score]),
    )
    if labelled_items.targets is not None:
        differences["predictions"] = score_difference(
            _first_outputs(labelled_items), _first_outputs(other_items)
        )
    elif labelled_items.classes is not None and not body.per_class:
        differences["predictions"] = mix_difference(
            _predicted_classes(labelled_items), _predicted_classes(other_items)
        )
    if labelled_items.segments is not None and not body.per_segment:
        differences["segments"] = mix_difference(*_segment_numbers(labelled_items, other_items))
    for what, difference in differences.items():
        if difference.size >= _FAR and difference.p_value < _BY_CHANCE:
            raise InvalidRequestError(
                Message(
                    f"The {what} of the labelled items clearly differ from those of the items "
                    f"{which_others}, so a promise made on them would not hold for the rest. Label the items "
                    "as the audit lists them, and skip none. If the inputs have changed, give ",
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
    version: Version, body: CalibrateRequest, labelled: ScoreRequest, times: Sequence[int], runtime: Runtime
) -> None:
    """Refuse a new gate that is far from its promise on the newest half of its items, or quarter, and so on.

    The older items are then from before some change, and have diluted it. `times` say when each labelled
    bundle was decided, in microseconds and oldest first.
    """
    guarantee = version.usable_definition().guarantee
    # A request's items are a microsecond apart, and their order says nothing of time.
    request_starts = np.flatnonzero(np.diff(times) > 1) + 1
    if version.is_adaptive or not guarantee.promises or len(request_starts) == 0:
        return
    decided, _ = judge_inputs(body, labelled, version, runtime)
    n_newest = len(times) // 2
    while n_newest >= _FEWEST_NEWEST:
        nearest_request = np.abs(request_starts - (len(times) - n_newest)).argmin()
        start = int(request_starts[nearest_request])
        n_newest //= 2
        losses = losses_of(guarantee, decided.take(np.arange(start, len(times))))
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
