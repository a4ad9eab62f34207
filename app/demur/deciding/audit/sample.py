"""The labelled items that a calibration `from_audit` rests on.

An audit's records may span changes of model or of options. Each has a *form*: what its input was like,
without the content. `sample_from` takes the labelled records whose forms fit the newest, checks that they can
stand for the unlabelled ones, and lays them out as an ordinary `/calibrate` body.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from collections.abc import Sequence
from typing import NamedTuple

from demur.deciding.audit.fairness import refuse_unlike
from demur.deciding.audit.labels import LabelledBundle, as_inputs, as_truth, with_implied_classes
from demur.deciding.audit.records import Record, as_text
from demur.deciding.calibration.request import CalibrateRequest, choose_guarantee
from demur.deciding.guarantees.table import GUARANTEES
from demur.errors import InvalidRequestError, Message, Option
from demur.scoring.items.scored import LEARNED
from demur.scoring.items.traits import GateDependencies, KeptTraits, differences, to_keep
from demur.scoring.kept import KeptBundle, Layout, as_request
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import Runtime
from demur_core.errors import InputError, NotEnoughEvidenceError

N_COMPARED = 2000  # the most waiting items that the labelled ones are compared with


class WaitingRecords(NamedTuple):
    """Waiting records to set beside the labelled ones."""

    drawn: Sequence[Record]  # at random
    passed_over: Sequence[Record]  # those that lie between labelled ones


class AuditSample(NamedTuple):
    """A /calibrate body and its inputs, as if the audit's labelled items had been sent."""

    body: CalibrateRequest
    request: ScoreRequest
    times: list[int]  # at which its bundles were decided
    remarks: list[str]


def sample_from(
    body: CalibrateRequest,
    labelled_records: Sequence[Record],
    unlabelled: WaitingRecords,
    since: int | None,
    runtime: Runtime,
) -> AuditSample:
    """Take the labelled records that are like the newest. They come oldest first."""
    all_labelled = list(map(LabelledBundle.stored, labelled_records))
    if not all_labelled:
        period = "" if since is None else f" that were decided after {as_text(since)}"
        raise NotEnoughEvidenceError(f"The audit of {body.name} has no labelled items{period}. Label some.")
    drawn = [record.content().bundle for record in unlabelled.drawn]
    passed_over = [record.content().bundle for record in unlabelled.passed_over]
    newest_first = [labelled.bundle for labelled in reversed(all_labelled)]
    forms = forms_like_the_first([*newest_first, *drawn, *passed_over], body, runtime)
    chosen = [labelled for labelled in all_labelled if labelled.bundle.form in forms]

    request = as_inputs(chosen)
    if body.kind not in (None, request.kind_name):
        raise InputError(("kind",), f"must be {request.kind_name}, as the audit's items are, or be left out")
    choose_guarantee(body, request)  # so that its refusals come first
    guarantee = body.guarantee or request.default_guarantee
    if GUARANTEES[guarantee].needs == "values":
        chosen = with_implied_classes(chosen)
        _require_true_values(chosen, guarantee)
    # Very few others cannot move the rate, and an adaptive gate's promise does not rest on these items.
    very_few = body.alpha / 10 * min(len(chosen), N_COMPARED)
    for which_others, bundles in (("that were passed over", passed_over), ("still waiting", drawn)):
        others = [bundle for bundle in bundles if bundle.form in forms]
        if len(others) > very_few and not body.adaptive:
            refuse_unlike(request, as_request(others), which_others, body, runtime)

    truth = as_truth(chosen, body.tolerance, runtime)
    if truth["labels"] is None and any(labelled.label.field == "label" for labelled in chosen):
        truth["tolerance"] = None  # it has judged the true values among them
    remarks = []
    n_left_out = len(all_labelled) - len(chosen)
    if n_left_out:
        remarks.append(
            f"{n_left_out} labelled items were left out, since their model, shape or options differ from the "
            "newest one's."
        )
    times = [labelled.record.at for labelled in chosen]
    return AuditSample(body.model_copy(update=truth), request, times, remarks)


def forms_like_the_first(
    bundles: Sequence[KeptBundle], body: CalibrateRequest, runtime: Runtime
) -> set[bytes]:
    """Find the forms that a calibration on the first bundle would serve.

    Where that bundle leaves a trait open, the next one that fits settles it.
    """
    first = Layout.read(bundles[0].form)
    if first.kind not in KINDS or first.scoring_revision != KINDS[first.kind].scoring_revision:
        raise NotEnoughEvidenceError("The labelled items were scored by another release. Label newer ones.")
    reads = _reads(body, bundles[0], runtime)
    one_of_each_form = {bundle.form: bundle for bundle in bundles}
    kept: KeptTraits = {}
    forms = set()
    for form, bundle in one_of_each_form.items():
        layout = Layout.read(form)
        if (layout.setting, layout.has_segment) != (first.setting, first.has_segment):
            continue
        traits = as_request([bundle]).traits(reads, runtime)
        if all(difference.items is not None for difference in differences(traits, kept)):
            kept = to_keep(traits) | dict(kept)
            forms.add(form)
    return forms


def _reads(body: CalibrateRequest, newest: KeptBundle, runtime: Runtime) -> GateDependencies:
    """Say what the gate will depend on. To leave items out for anything else could bias the sample."""
    measured = as_request([newest]).measure(runtime)
    named = body.named_scores
    measured_scores = [score for score in named if score in measured.items.scores]
    return GateDependencies(
        scores=measured_scores or [str(measured.default_score)],
        learned_from=list(measured.items.scores) if LEARNED in named else (),
        features=LEARNED in named or body.novelty is not None,
        names_classes=body.per_class or body.positive is not None,
        true_classes=[0],  # one image cannot show how the classes are counted
    )


def _require_true_values(chosen: Sequence[LabelledBundle], guarantee: str) -> None:
    """Refuse items that say only right or wrong, for a guarantee that needs true values.

    To leave them out would bias the sample towards those whose labeller chose to give a value.
    """
    n_verdicts = sum(labelled.label.field == "correct" for labelled in chosen)
    if n_verdicts:
        raise InvalidRequestError(
            Message(
                f"{n_verdicts} of the {len(chosen)} labelled items say only right or wrong, and "
                f"{guarantee} needs the true values. Use ",
                Option("guarantee", "error"),
                ", or label newer items with their true values and give ",
                Option("since"),
                ".",
            )
        )
