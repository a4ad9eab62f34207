"""The labelled items that a calibration from the audit rests on, and whether they are a fair sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur.deciding.audit.labels import LabelledBundle, as_inputs, as_truth
from demur.deciding.audit.records import Record, as_text
from demur.deciding.calibration.pipeline import assess
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.calibration.shift import one_for_each_draw
from demur.deciding.guarantees.table import GUARANTEES
from demur.errors import InvalidRequestError, Message, Option
from demur.scoring.items.scored import LEARNED, Items
from demur.scoring.items.traits import Kept, Reads, differences, to_keep
from demur.scoring.items.views import Groups
from demur.scoring.kept import KeptBundle, Layout, as_request
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import Runtime
from demur_core.arrays import Floats
from demur_core.calibration.monitoring import mix_difference, score_difference
from demur_core.errors import InputError, NotEnoughEvidenceError

# Two samples clearly differ if they are this far apart, in shares, and chance would hardly make them so.
_FAR, _BY_CHANCE = 0.1, 3e-4


class AuditSample(NamedTuple):
    """A /calibrate body and its inputs, as if the audit's labelled items had been sent."""

    asked: CalibrateRequest
    request: ScoreRequest
    remarks: list[str]


def sample_from(
    asked: CalibrateRequest,
    labelled_records: Sequence[Record],
    waiting_records: Sequence[Record],
    since: int | None,
    runtime: Runtime,
) -> AuditSample:
    """Take the labelled records that are like the newest. They come oldest first."""
    every = list(map(LabelledBundle.stored, labelled_records))
    if not every:
        period = "" if since is None else f" that were decided after {as_text(since)}"
        raise NotEnoughEvidenceError(f"The audit of {asked.name} has no labelled items{period}. Label some.")
    waiting = [record.content().bundle for record in waiting_records]
    newest_first = [each.bundle for each in reversed(every)]
    forms = forms_like_the_first([*newest_first, *waiting], asked, runtime)
    labelled = [each for each in every if each.bundle.form in forms]

    request = as_inputs(labelled)
    if asked.kind not in (None, request.kind_name):
        raise InputError(("kind",), f"must be {request.kind_name}, as the audit's items are, or be left out")
    _require_usable_labels(labelled, asked.guarantee or request.default_guarantee)
    waiting = [bundle for bundle in waiting if bundle.form in forms]
    if waiting and not asked.adaptive:  # whose promise does not rest on these items
        _refuse_an_unfair_sample(request, as_request(waiting), asked, runtime)

    truth = as_truth(labelled, asked.tolerance, runtime)
    if truth["labels"] is None and any(each.label.field == "label" for each in labelled):
        truth["tolerance"] = None  # it has judged the true values among them
    remarks = []
    if left_out := len(every) - len(labelled):
        remarks.append(
            f"{left_out} labelled items were left out, since their model, shape or options differ from the "
            "newest one's."
        )
    return AuditSample(asked.model_copy(update=truth), request, remarks)


def forms_like_the_first(
    bundles: Sequence[KeptBundle], asked: CalibrateRequest, runtime: Runtime
) -> set[bytes]:
    """Find the forms that a calibration on the first would serve. What that leaves open, the next settles."""
    first = Layout.read(bundles[0].form)
    if first.kind not in KINDS or first.scoring_revision != KINDS[first.kind].scoring_revision:
        raise NotEnoughEvidenceError("The labelled items were scored by another release. Label newer ones.")
    reads = _reads(asked, bundles[0], runtime)
    one_of_each_form = {bundle.form: bundle for bundle in bundles}
    kept: Kept = {}
    found = set()
    for form, bundle in one_of_each_form.items():
        layout = Layout.read(form)
        if (layout.setting, layout.has_segment) != (first.setting, first.has_segment):
            continue
        traits = as_request([bundle]).traits(reads, runtime)
        if all(difference.items is not None for difference in differences(traits, kept)):
            kept = to_keep(traits) | dict(kept)
            found.add(form)
    return found


def _reads(asked: CalibrateRequest, newest: KeptBundle, runtime: Runtime) -> Reads:
    """Say what the gate will depend on. To leave items out for anything else could bias the sample."""
    measured = as_request([newest]).measure(runtime)
    named = [asked.score] if isinstance(asked.score, str) else asked.score or []
    own = [score for score in named if score in measured.items.scores]
    return Reads(
        scores=own or [str(measured.default_score)],
        learned_from=list(measured.items.scores) if LEARNED in named else (),
        features=LEARNED in named or asked.novelty is not None,
        names_classes=asked.per_class or asked.positive is not None,
        true_classes=[0],  # one image cannot show how the classes are counted
    )


def _require_usable_labels(labelled: Sequence[LabelledBundle], guarantee: str) -> None:
    """Leaving out the items that have no true value would keep those whose labeller chose to give one."""
    n_verdicts = sum(each.label.field == "correct" for each in labelled)
    if n_verdicts and GUARANTEES[guarantee].needs == "values":
        raise InvalidRequestError(
            Message(
                f"{n_verdicts} of the {len(labelled)} labelled items say only right or wrong, and "
                f"{guarantee} needs the true values. Use ",
                Option("guarantee", "error"),
                ", or label newer items with their true values and give ",
                Option("since"),
                ".",
            )
        )


def _refuse_an_unfair_sample(
    labelled: ScoreRequest, waiting: ScoreRequest, asked: CalibrateRequest, runtime: Runtime
) -> None:
    """Refuse labelled items whose scores, predictions or mix of segments are clearly not the others'."""
    _, measured, (score, *_) = assess(labelled, runtime)
    sides = measured.items, assess(waiting, runtime).measured.items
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
                    f"The {what} of the labelled items clearly differ from those of the items still waiting, "
                    "so a promise made on them would not hold for the rest. Label more, as the audit lists "
                    "them and skipping none. If the inputs have changed, give ",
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
