"""The operations that make a calibration, and test its promise.

`calibrate` stores a new version, from inputs with labels, from batches of those, or from the audit.
`feedback` adds later outcomes to a version's account, which may refute it. `check` compares recent scores
with its own, and needs no labels. The statistics are in `deciding/calibration/`. A task's cost is *bulky* if
it imports large libraries, which a server's worker should not keep.
"""

from typing import TYPE_CHECKING

from demur.deciding.audit.fairness import refuse_if_the_newest_fail
from demur.deciding.calibration import learning
from demur.deciding.calibration.batches import read_batches
from demur.deciding.calibration.calibrate import NewVersion, calibrate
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

_SECONDS_PER_SEGMENT = 5e-3
_SECONDS_PER_DECISION = 2e-5
_SAME_ID = "A batch with this id was counted before, so this one was not. Give each batch its own id."


def cost_with_labels(cost: Cost, labels_seconds: float, segments: Membership | None) -> Cost:
    """Add the labels and the segments to the cost of scoring some inputs.

    Judging and fitting take about as long as replying would have, which that cost includes.
    """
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
    """Return the task that makes a version and, unless it is a dry run, stores it."""
    request = CalibrateRequest.parse(document)
    status = 200 if request.dry_run else None
    if request.from_audit or request.batches is not None:
        # How many items there are is not known yet, and comparing them imports scipy.stats.
        unknown = Cost(1, uses_store=True, is_bulky=True)
        make = _from_audit if request.from_audit else _from_batches
        return Task(lambda: unknown, lambda: make(resources, request), status)
    inputs = request.parse_inputs(request.kind)

    def cost() -> Cost:
        seconds = request.seconds() + learning.seconds(request, inputs)
        total = cost_with_labels(inputs.cost(), seconds, inputs.segments)
        if learning.fits_a_regression(request, inputs):  # which imports scikit-learn
            return total._replace(is_bulky=True)
        return total

    def run() -> CalibrationSummary:
        return _stored(resources, request, calibrate(request, inputs, resources.runtime))

    return Task(cost, run, status)


def _stored(resources: Resources, request: CalibrateRequest, made: NewVersion) -> CalibrationSummary:
    """Store the version, unless it is a dry run, and describe it."""
    definition, arrays, fitted, trackers = made
    if request.adaptive and resources.audits.find(request.name) is None:
        raise InputError(
            ("adaptive",), f"follows the labels of an audit, and {request.name} has none; start one first"
        )
    text = definition.model_dump_json()
    if request.dry_run:
        version = Version.new(request.name, text, arrays, fitted)
    else:
        version = resources.calibrations.add(request.name, text, arrays, fitted, request.activate, trackers)
    summary = summarise(version)
    # The store has only the warnings' text. These still have their parts, for a command to word.
    summary.warnings = definition.warnings + definition.remarks
    return summary


def _from_batches(resources: Resources, request: CalibrateRequest) -> CalibrationSummary:
    """Calibrate on batches, which are read and measured one at a time."""
    request, inputs = read_batches(request, resources.runtime)
    return _stored(resources, request, calibrate(request, inputs, resources.runtime))


def _from_audit(resources: Resources, request: CalibrateRequest) -> CalibrationSummary:
    """Calibrate on the audit's labelled items, unless the newest of them already break the promise."""
    runtime, _, audits = resources
    request, inputs, times, remarks = audit_sample(audits, request, runtime)
    made = calibrate(request, inputs, runtime, remarks)
    version = Version.new(request.name, made.definition.model_dump_json(), made.arrays, made.fitted)
    refuse_if_the_newest_fail(version, request, inputs, times, runtime)
    return _stored(resources, request, made)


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
    """Return the task that judges later outcomes, and adds them to the version's account."""
    request = FeedbackRequest.parse(document)
    calibrations = resources.calibrations
    inputs = None if request.inputs is None else read_inputs(request.inputs)
    if inputs is None and "@" not in reference:
        raise InputError(("decisions",), "need the version that made them: put name@n in the path")

    def run() -> FeedbackReply:
        version = calibrations.latest(reference)
        if version.is_adaptive:
            raise MisfitError(
                f"{version.reference} is adaptive, and follows only its audit. Label items by their audit_id."
            )
        promised_by(version)  # refuses a version that has no promise to test
        try:
            if inputs is None:
                judged, content = judge_decisions(request, version)
            else:
                judged, content = judge_inputs(request, inputs, version, resources.runtime)
        except UnknownOutcomesError as error:
            return _not_counted(version, calibrations, f"This batch counts for nothing. {error}.")
        return _count(vet(request, judged, content, version), version, calibrations)

    def cost() -> Cost:
        if inputs is not None:
            scoring = cost_as_decided_by(resources, inputs, reference)
            return cost_with_labels(scoring, request.seconds(), inputs.segments)
        count = sum(len(entry) if isinstance(entry, list) else 1 for entry in request.decisions or ())
        if request.subjects is not None:
            count += len(request.subjects.groups.names)
        return cost_with_labels(Cost(_SECONDS_PER_DECISION * count), request.seconds(), request.segments)

    return Task(cost, run)


def _not_counted(version: Version, calibrations: "Calibrations", why: str) -> FeedbackReply:
    """Reply with the version's account as it stands. The batch's id stays free."""
    totals = calibrations.standing(version.reference).watch or Totals(Watch(), {})
    return _feedback_reply(version, totals, counted=False, warnings=[why])


def _count(feedback: Feedback, version: Version, calibrations: "Calibrations") -> FeedbackReply:
    """Add a batch to its version's account, unless its id was counted before, and reply with the account."""
    seen: set[str] = set()  # the subjects that earlier batches have counted
    outcome = None
    while outcome is None:  # again if another batch has counted one of its subjects in the meantime
        if feedback.subjects is not None:
            seen = calibrations.counted_subjects(version.name, version.number, feedback.subjects.names)
        batch = batch_of(feedback, seen, version.usable_definition())
        outcome = calibrations.add_feedback(version.name, version.number, version.digest, batch)
    totals, is_new = outcome
    if not is_new:
        return _feedback_reply(version, totals, counted=False, warnings=[_SAME_ID])
    warnings = list(feedback.warnings)
    if seen:
        warnings.append(
            f"{len(seen)} of these subjects were counted in an earlier batch, and do not count again."
        )
    return _feedback_reply(version, totals, counted=True, warnings=warnings)


def _feedback_reply(version: Version, totals: Totals, counted: bool, warnings: list[str]) -> FeedbackReply:
    """Describe a version's account after a batch, which may not have been `counted`."""
    return FeedbackReply(
        **feedback_so_far(version, totals),
        state="violated" if totals.violated or version.violated else "holding",
        counted=counted,
        version=version.number,
        warnings=warnings,
    )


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
    """Return the task that compares recent scores with the calibration's, and notes the result."""
    inputs = read_inputs(CheckRequest.parse(document).inputs)
    calibrations = resources.calibrations

    def run() -> CheckReply:
        version = calibrations.stored(reference)
        arrays = calibrations.arrays(version.name, version.number)
        reply = check_shift(inputs, version, arrays, resources.runtime)
        last_check = LastCheck(shifted=reply.shifted, p_value=reply.p_value, at=now())
        calibrations.note_check(version.name, version.number, last_check)
        return reply

    def cost() -> Cost:
        return cost_as_decided_by(resources, inputs, reference)._replace(is_bulky=True)

    return Task(cost, run)
