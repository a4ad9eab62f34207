"""What each operation does: it reads its document, and gives a task that can say its cost before it runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from demur.analysis import dependence, fusion, mutation
from demur.analysis.evaluation.request import EvaluateRequest
from demur.calibration import learning
from demur.calibration.calibrate import calibrate
from demur.calibration.clock import now
from demur.calibration.feedback import (
    Feedback,
    FeedbackReply,
    FeedbackRequest,
    batch_of,
    judge_inputs,
    promised_by,
    vet,
)
from demur.calibration.pipeline import assess, read_inputs
from demur.calibration.request import CalibrateRequest
from demur.calibration.returned import judge_decisions
from demur.calibration.shift import CheckReply, CheckRequest, LastCheck, check_shift
from demur.calibration.status import ActivateRequest, feedback_so_far, status_of
from demur.calibration.summary import CalibrationList, CalibrationSummary, summarise
from demur.calibration.version import Version
from demur.calibration.watch import Totals
from demur.cost import Cost
from demur.kinds.base import ScoreRequest
from demur.kinds.memberships import Membership
from demur.kinds.table import parse_request
from demur.replies.encoding import Result
from demur.replies.result import UQResult
from demur.runtime import Runtime
from demur.wire.body import Document
from demur_core.errors import InputError

if TYPE_CHECKING:  # a helper process has a stand-in, and no database library
    from demur.store.calibrations import Calibrations

_SECONDS_PER_SEGMENT, _SECONDS_PER_DECISION = 5e-3, 2e-5
_SAME_ID = "A batch with this id was counted before, so this one was not. Give each batch its own id."
_STALE = "The store is unavailable, so this calibration may since have been replaced or suspended."


class Resources(NamedTuple):
    runtime: Runtime
    calibrations: "Calibrations"


class Task(NamedTuple):
    cost: Callable[[], Cost]
    run: Callable[[], Result]
    status: int | None = None  # of a success, where it is not the operation's own


def score(resources: Resources, document: Document, kind: str | None) -> Task:
    request, (runtime, calibrations) = parse_request(document, kind), resources
    reference = request.reference()

    def run() -> UQResult:
        version, is_current = (None, True) if reference is None else calibrations.serving(reference)
        matched, measured, scores = assess(request, runtime, version, replying=True)
        shown = matched.usable_score(measured, matched.score or scores[0])
        if not is_current:
            measured.warnings.append(_STALE)
        return UQResult(matched.kind_name, measured, shown, matched.unit, matched.wanted_fields(), version)

    return Task(lambda: _cost_as_decided_by(resources, request, reference), run)


def _cost_as_decided_by(resources: Resources, request: ScoreRequest, reference: str | None) -> Cost:
    """A calibration's options, such as its `equivalence`, decide much of it."""
    if reference is None:
        return request.cost()
    if (version := resources.calibrations.cache.peek(reference)) is None:
        raise NotLoadedError(reference)
    cost = (version.with_options(request) if request.options_change_cost else request).cost()
    return cost._replace(seconds=cost.seconds + version.learned.seconds(request)) if version.learned else cost


class NotLoadedError(Exception):
    """A cost cannot be told until this calibration has been fetched from the store."""


def _labelling(cost: Cost, labels_seconds: float, segments: Membership | None) -> Cost:
    """Judging and fitting take about as long as replying would have."""
    by_segment = _SECONDS_PER_SEGMENT * len(segments.groups.names) if segments else 0
    return cost._replace(seconds=cost.seconds + labels_seconds + by_segment, uses_store=True)


def make_calibration(resources: Resources, document: Document, _: object) -> Task:
    asked = CalibrateRequest.parse(document)
    request = asked.parse_inputs(asked.kind)

    def run() -> CalibrationSummary:
        definition, arrays, fitted = calibrate(asked, request, resources.runtime)
        text = definition.model_dump_json()
        if asked.dry_run:
            version = Version.new(asked.name, text, arrays, fitted)
        else:
            version = resources.calibrations.add(asked.name, text, arrays, fitted, asked.activate)
        summary = summarise(version)
        # The store has only the warnings' text. These still have their parts, for a command to word.
        summary.warnings = definition.warnings + definition.remarks
        return summary

    status = 200 if asked.dry_run else None
    return Task(
        lambda: _labelling(
            request.cost(), asked.seconds() + learning.seconds(asked, request), request.segments
        ),
        run,
        status,
    )


def take_feedback(resources: Resources, document: Document, reference: str) -> Task:
    asked, calibrations = FeedbackRequest.parse(document), resources.calibrations
    request = None if asked.inputs is None else read_inputs(asked.inputs)
    if request is None and "@" not in reference:
        raise InputError(("decisions",), "need the version that made them: put name@n in the path")

    def run() -> FeedbackReply:
        version = calibrations.latest(reference)
        promised_by(version)
        if request is None:
            judged, content = judge_decisions(asked, version)
        else:
            judged, content = judge_inputs(asked, request, version, resources.runtime)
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
            return _labelling(
                _cost_as_decided_by(resources, request, reference), asked.seconds(), request.segments
            )
        count = sum(len(each) if isinstance(each, list) else 1 for each in asked.decisions or ())
        count += len(asked.subjects.groups.names) if asked.subjects else 0
        return _labelling(Cost(_SECONDS_PER_DECISION * count), asked.seconds(), asked.segments)

    return Task(cost, run)


def _count(
    feedback: Feedback, version: Version, calibrations: "Calibrations"
) -> tuple[Totals, bool, list[str]]:
    """Add a batch to its version's account. Give that, whether the batch was new, and warnings."""
    key, outcome, seen = (version.name, version.number), None, set[str]()
    while outcome is None:  # another batch has counted one of its subjects in the meantime
        if feedback.subjects is not None:
            seen = calibrations.counted_subjects(*key, feedback.subjects.names)
        outcome = calibrations.add_feedback(*key, batch_of(feedback, seen, version.usable_definition()))
    repeated = f"{len(seen)} of these subjects were counted in an earlier batch, and do not count again."
    return *outcome, feedback.warnings + [repeated] * bool(seen)


def check(resources: Resources, document: Document, reference: str) -> Task:
    request, calibrations = read_inputs(CheckRequest.parse(document).inputs), resources.calibrations

    def run() -> CheckReply:
        version = calibrations.stored(reference)
        key = version.name, version.number
        reply = check_shift(request, version, calibrations.arrays(*key), resources.runtime)
        calibrations.note_check(*key, LastCheck(shifted=reply.shifted, p_value=reply.p_value, at=now()))
        return reply

    return Task(lambda: _cost_as_decided_by(resources, request, reference)._replace(is_bulky=True), run)


def evaluate(resources: Resources, document: Document, _: object) -> Task:
    asked = EvaluateRequest.parse(document)
    request = asked.parse_inputs(asked.kind, takes_calibration=True)
    reference = request.calibration

    def run() -> dict[str, Any]:
        from demur.analysis.evaluation.analyse import analyse

        version = None if reference is None else resources.calibrations.latest(reference)
        return analyse(asked, request, resources.runtime, version)

    def cost() -> Cost:
        scoring = _cost_as_decided_by(resources, request, reference)
        return _labelling(scoring, asked.seconds(), request.segments)._replace(is_bulky=True)

    return Task(cost, run)


def total_correlation(_: Resources, document: Document, __: object) -> Task:
    request = dependence.DependenceRequest.parse(document)
    return Task(request.cost, lambda: dependence.analyse(request))


def fuse(_: Resources, document: Document, __: object) -> Task:
    request = fusion.FuseRequest.parse(document)
    return Task(request.cost, lambda: fusion.fuse(request))


def compare_mutants(_: Resources, document: Document, __: object) -> Task:
    request = mutation.MutationRequest.parse(document)
    return Task(request.cost, lambda: mutation.analyse(request))


def _in_the_store(run: Callable[[], Result]) -> Task:
    return Task(lambda: Cost(0, uses_store=True), run)


def list_calibrations(resources: Resources, _: Document, __: object) -> Task:
    return _in_the_store(
        lambda: CalibrationList(calibrations=list(map(summarise, resources.calibrations.current())))
    )


def read_calibration(resources: Resources, _: Document, reference: str) -> Task:
    return _in_the_store(lambda: summarise(resources.calibrations.stored(reference)))


def list_versions(resources: Resources, _: Document, name: str) -> Task:
    history = resources.calibrations.history
    return _in_the_store(lambda: CalibrationList(calibrations=history(name)))


def activate(resources: Resources, document: Document, name: str) -> Task:
    number = ActivateRequest.parse(document).version
    return _in_the_store(lambda: summarise(resources.calibrations.activate(name, number)))


def read_status(resources: Resources, _: Document, reference: str) -> Task:
    return _in_the_store(lambda: status_of(resources.calibrations.standing(reference)))


def delete_calibration(resources: Resources, _: Document, name: str) -> Task:
    return _in_the_store(lambda: resources.calibrations.delete(name))
