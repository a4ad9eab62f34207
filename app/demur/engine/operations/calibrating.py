"""The operations that make a calibration, and test its promise."""

from typing import TYPE_CHECKING

from demur.deciding.audit.fairness import refuse_if_the_newest_fail
from demur.deciding.calibration import learning
from demur.deciding.calibration.batches import read_batches
from demur.deciding.calibration.calibrate import Made, calibrate
from demur.deciding.calibration.feedback import (
    Feedback,
    FeedbackReply,
    FeedbackRequest,
    batch_of,
    judge_inputs,
    promised_by,
    vet,
)
from demur.deciding.calibration.pipeline import read_inputs
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.calibration.returned import judge_decisions
from demur.deciding.calibration.shift import CheckReply, CheckRequest, LastCheck, check_shift
from demur.deciding.calibration.status import feedback_so_far
from demur.deciding.calibration.summary import CalibrationSummary, summarise
from demur.deciding.calibration.version import Version, now
from demur.deciding.calibration.watch import Totals, Watch
from demur.engine.operations.audit_reading import audit_sample
from demur.engine.operations.base import Resources, Task, operation
from demur.engine.operations.scoring import cost_as_decided_by
from demur.errors import MisfitError
from demur.reading.cost import Cost
from demur.reading.wire.body import Document
from demur.scoring.kinds.memberships import Membership
from demur.scoring.kinds.rollouts.outcomes import UnknownOutcomesError
from demur_core.errors import InputError

if TYPE_CHECKING:  # a helper process has a stand-in, and no database library
    from demur.store.calibrations import Calibrations

_SECONDS_PER_SEGMENT, _SECONDS_PER_DECISION = 5e-3, 2e-5
_SAME_ID = "A batch with this id was counted before, so this one was not. Give each batch its own id."


def cost_with_labels(cost: Cost, labels_seconds: float, segments: Membership | None) -> Cost:
    """Judging and fitting take about as long as replying would have."""
    by_segment = _SECONDS_PER_SEGMENT * len(segments.groups.names) if segments else 0
    return cost._replace(seconds=cost.seconds + labels_seconds + by_segment, uses_store=True)


@operation(
    "calibrate",
    "POST",
    "/calibrate",
    tag="Calibrations",
    summary="Find a threshold that keeps a promise, and store it as a new version",
    bodies=(CalibrateRequest,),
    reply=CalibrationSummary,
    status=201,
    changes_something=True,
)
def make_calibration(resources: Resources, document: Document, _: object) -> Task:
    asked = CalibrateRequest.parse(document)
    status = 200 if asked.dry_run else None
    if asked.from_audit or asked.batches is not None:
        # How many items there are is not known yet, and comparing them imports scipy.stats.
        unknown = Cost(1, uses_store=True, is_bulky=True)
        make = _from_audit if asked.from_audit else _from_batches
        return Task(lambda: unknown, lambda: make(resources, asked), status)
    request = asked.parse_inputs(asked.kind)

    def cost() -> Cost:
        seconds = asked.seconds() + learning.seconds(asked, request)
        whole = cost_with_labels(request.cost(), seconds, request.segments)
        return whole._replace(is_bulky=True) if learning.fits_a_regression(asked, request) else whole

    return Task(cost, lambda: _stored(resources, asked, calibrate(asked, request, resources.runtime)), status)


def _stored(resources: Resources, asked: CalibrateRequest, made: Made) -> CalibrationSummary:
    """Store the version, unless it is a dry run, and describe it."""
    definition, arrays, fitted, trackers = made
    if asked.adaptive and resources.audits.find(asked.name) is None:
        raise InputError(
            ("adaptive",), f"follows the labels of an audit, and {asked.name} has none; start one first"
        )
    text = definition.model_dump_json()
    if asked.dry_run:
        version = Version.new(asked.name, text, arrays, fitted)
    else:
        version = resources.calibrations.add(asked.name, text, arrays, fitted, asked.activate, trackers)
    summary = summarise(version)
    # The store has only the warnings' text. These still have their parts, for a command to word.
    summary.warnings = definition.warnings + definition.remarks
    return summary


def _from_batches(resources: Resources, asked: CalibrateRequest) -> CalibrationSummary:
    asked, request = read_batches(asked, resources.runtime)
    return _stored(resources, asked, calibrate(asked, request, resources.runtime))


def _from_audit(resources: Resources, asked: CalibrateRequest) -> CalibrationSummary:
    runtime, _, audits = resources
    asked, request, times, remarks = audit_sample(audits, asked, runtime)
    made = calibrate(asked, request, runtime, remarks)
    version = Version.new(asked.name, made.definition.model_dump_json(), made.arrays, made.fitted)
    refuse_if_the_newest_fail(version, asked, request, times, runtime)
    return _stored(resources, asked, made)


@operation(
    "feedback",
    "POST",
    "/calibrations/{name}/feedback",
    tag="Calibrations",
    summary="Report later outcomes, which may refute the promise",
    bodies=(FeedbackRequest,),
    reply=FeedbackReply,
    changes_something=True,
)
def take_feedback(resources: Resources, document: Document, reference: str) -> Task:
    asked, calibrations = FeedbackRequest.parse(document), resources.calibrations
    request = None if asked.inputs is None else read_inputs(asked.inputs)
    if request is None and "@" not in reference:
        raise InputError(("decisions",), "need the version that made them: put name@n in the path")

    def run() -> FeedbackReply:
        version = calibrations.latest(reference)
        if version.is_adaptive:
            raise MisfitError(
                f"{version.reference} is adaptive, and follows only its audit. Label items by their audit_id."
            )
        promised_by(version)
        try:
            if request is None:
                judged, content = judge_decisions(asked, version)
            else:
                judged, content = judge_inputs(asked, request, version, resources.runtime)
        except UnknownOutcomesError as error:
            return _not_counted(version, calibrations, f"This batch counts for nothing. {error}.")
        totals, counted, warnings = _count(vet(asked, judged, content, version), version, calibrations)
        return FeedbackReply(
            **feedback_so_far(version, totals),
            state="violated" if totals.violated or version.violated else "holding",
            counted=counted,
            version=version.number,
            warnings=warnings if counted else [_SAME_ID],
        )

    def cost() -> Cost:
        if request is not None:
            return cost_with_labels(
                cost_as_decided_by(resources, request, reference), asked.seconds(), request.segments
            )
        count = sum(len(each) if isinstance(each, list) else 1 for each in asked.decisions or ())
        count += len(asked.subjects.groups.names) if asked.subjects else 0
        return cost_with_labels(Cost(_SECONDS_PER_DECISION * count), asked.seconds(), asked.segments)

    return Task(cost, run)


def _not_counted(version: Version, calibrations: "Calibrations", why: str) -> FeedbackReply:
    """Reply with the version's account as it stands. The batch's id stays free."""
    totals = calibrations.standing(version.reference).watch or Totals(Watch(), {})
    return FeedbackReply(
        **feedback_so_far(version, totals),
        state="violated" if totals.violated or version.violated else "holding",
        counted=False,
        version=version.number,
        warnings=[why],
    )


def _count(
    feedback: Feedback, version: Version, calibrations: "Calibrations"
) -> tuple[Totals, bool, list[str]]:
    """Add a batch to its version's account. Give that, whether the batch was new, and warnings."""
    key, outcome, seen = (version.name, version.number), None, set[str]()
    while outcome is None:  # another batch has counted one of its subjects in the meantime
        if feedback.subjects is not None:
            seen = calibrations.counted_subjects(*key, feedback.subjects.names)
        batch = batch_of(feedback, seen, version.usable_definition())
        outcome = calibrations.add_feedback(*key, version.digest, batch)
    repeated = f"{len(seen)} of these subjects were counted in an earlier batch, and do not count again."
    return *outcome, feedback.warnings + [repeated] * bool(seen)


@operation(
    "check",
    "POST",
    "/calibrations/{name}/check",
    tag="Calibrations",
    summary="Test whether recent scores differ from the calibration's",
    bodies=(CheckRequest,),
    reply=CheckReply,
)
def check(resources: Resources, document: Document, reference: str) -> Task:
    request, calibrations = read_inputs(CheckRequest.parse(document).inputs), resources.calibrations

    def run() -> CheckReply:
        version = calibrations.stored(reference)
        key = version.name, version.number
        reply = check_shift(request, version, calibrations.arrays(*key), resources.runtime)
        calibrations.note_check(*key, LastCheck(shifted=reply.shifted, p_value=reply.p_value, at=now()))
        return reply

    return Task(lambda: cost_as_decided_by(resources, request, reference)._replace(is_bulky=True), run)
