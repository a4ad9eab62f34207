"""The labelled items that a calibration from the audit rests on."""

from collections.abc import Sequence
from typing import NamedTuple

from demur.deciding.audit.fairness import refuse_unlike
from demur.deciding.audit.labels import LabelledBundle, as_inputs, as_truth
from demur.deciding.audit.records import Record, as_text
from demur.deciding.calibration.request import CalibrateRequest, choose_guarantee
from demur.deciding.guarantees.table import GUARANTEES
from demur.errors import InvalidRequestError, Message, Option
from demur.scoring.items.scored import LEARNED
from demur.scoring.items.traits import Kept, Reads, differences, to_keep
from demur.scoring.kept import KeptBundle, Layout, as_request
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import Runtime
from demur_core.errors import InputError, NotEnoughEvidenceError

N_COMPARED = 2000  # of the waiting items, at most


class Unlabelled(NamedTuple):
    """Waiting records to set beside the labelled ones."""

    drawn: Sequence[Record]  # at random
    passed_over: Sequence[Record]  # those that lie between labelled ones


class AuditSample(NamedTuple):
    """A /calibrate body and its inputs, as if the audit's labelled items had been sent."""

    asked: CalibrateRequest
    request: ScoreRequest
    times: list[int]  # at which its bundles were decided
    remarks: list[str]


def sample_from(
    asked: CalibrateRequest,
    labelled_records: Sequence[Record],
    unlabelled: Unlabelled,
    since: int | None,
    runtime: Runtime,
) -> AuditSample:
    """Take the labelled records that are like the newest. They come oldest first."""
    every = list(map(LabelledBundle.stored, labelled_records))
    if not every:
        period = "" if since is None else f" that were decided after {as_text(since)}"
        raise NotEnoughEvidenceError(f"The audit of {asked.name} has no labelled items{period}. Label some.")
    drawn, passed_over = ([record.content().bundle for record in records] for records in unlabelled)
    newest_first = [each.bundle for each in reversed(every)]
    forms = forms_like_the_first([*newest_first, *drawn, *passed_over], asked, runtime)
    labelled = [each for each in every if each.bundle.form in forms]

    request = as_inputs(labelled)
    if asked.kind not in (None, request.kind_name):
        raise InputError(("kind",), f"must be {request.kind_name}, as the audit's items are, or be left out")
    choose_guarantee(asked, request)  # so that its refusals come first
    _require_usable_labels(labelled, asked.guarantee or request.default_guarantee)
    for whose, bundles in (("that were passed over", passed_over), ("still waiting", drawn)):
        others = [bundle for bundle in bundles if bundle.form in forms]
        # Very few cannot move the rate, and an adaptive gate's promise does not rest on these items.
        if len(others) > asked.alpha / 10 * min(len(labelled), N_COMPARED) and not asked.adaptive:
            refuse_unlike(request, as_request(others), whose, asked, runtime)

    truth = as_truth(labelled, asked.tolerance, runtime)
    if truth["labels"] is None and any(each.label.field == "label" for each in labelled):
        truth["tolerance"] = None  # it has judged the true values among them
    remarks = []
    if left_out := len(every) - len(labelled):
        remarks.append(
            f"{left_out} labelled items were left out, since their model, shape or options differ from the "
            "newest one's."
        )
    return AuditSample(
        asked.model_copy(update=truth), request, [each.record.at for each in labelled], remarks
    )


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
