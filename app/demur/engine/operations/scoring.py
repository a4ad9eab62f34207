"""The operation that scores a model's output and, under a calibration, decides on it.

Every scoring route and `Engine.score` come here, so each line is on the path of a control loop.
"""

from demur.deciding.audit.picking import pick
from demur.deciding.calibration.pipeline import score_for_gate
from demur.engine.operations.base import NotLoadedError, Resources, Task, operation
from demur.engine.operations.estimating import chances_are_unfitted, chances_for, estimate
from demur.engine.operations.recording import cost_with_recording, record
from demur.engine.replies import schema
from demur.engine.replies.result import UQResult
from demur.reading.cost import Cost
from demur.reading.wire.body import Document
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.table import KINDS, parse_request

_STALE = "The store is unavailable, so this calibration may since have been replaced or suspended."
_NO_LABELS = "This gate is adaptive, and its audit is stopped, so it abstains. Start the audit again."


@operation(
    "score",
    "POST",
    "/score",
    tag="Scoring",
    summary="Score any kind, told by `kind` or by the field with the data",
    bodies=(*KINDS.values(),),
    reply=schema.UQResult,
)
def score(resources: Resources, document: Document, kind: str | None) -> Task:
    """Read a scoring body, and return the task that scores it, decides, and lets the audit pick."""
    runtime, calibrations, audits = resources
    request = parse_request(document, kind)
    reference = request.reference()
    wants_chances = request.fields is not None and "chance_wrong" in request.fields

    def run() -> UQResult:
        version = calibrated = chances = None
        is_current = True
        if reference is not None:
            version, is_current = calibrations.serving(reference)
            if version.number:  # a name that has only an audit has version 0, which matches any request
                calibrated = version
            if wants_chances:
                chances = chances_for(resources, request, version)

        gate_input = score_for_gate(request, runtime, calibrated, replying=True)
        matched, measured, scores = gate_input
        shown = matched.usable_score(measured, matched.score or scores[0])
        if not is_current:
            measured.warnings.append(_STALE)

        decisions = chance_wrong = None
        if version is not None:
            share = audits.share_of(version.name) if matched.is_audited else None
            if share is None and version.is_adaptive:
                decisions = measured.items.all_closed(version.out_of_service or "uncalibrated")
                measured.warnings.append(_NO_LABELS)
            else:
                decisions = version.decide(measured.items)
            if share is not None and (picked := pick(measured.items.n_bundles, share)) is not None:
                record(resources, gate_input, decisions, picked, version)
            if chances is not None:
                chance_wrong = estimate(chances, measured, decisions, version)
        fields = matched.wanted_fields()
        return UQResult(
            matched.kind_name, measured, shown, matched.unit, fields, version, decisions, chance_wrong
        )

    def cost() -> Cost:
        scoring = cost_as_decided_by(resources, request, reference)
        if wants_chances and reference and chances_are_unfitted(resources, reference):
            scoring = scoring._replace(uses_store=True)
        if reference is None or not request.is_audited:
            return scoring
        share = audits.share_of(reference.partition("@")[0])
        return cost_with_recording(request, scoring, share) if share else scoring

    return Task(cost, run)


def cost_as_decided_by(resources: Resources, request: ScoreRequest, reference: str | None) -> Cost:
    """Estimate a request's cost with its calibration's options, such as `equivalence`, which sway it much."""
    if reference is None:
        return request.cost()
    if (version := resources.calibrations.cache.peek(reference)) is None:
        raise NotLoadedError(reference)
    if request.fields is not None and not version.fault and version.needs.every_field:
        request = request.with_all_fields()
    with_options = version.with_options(request) if request.options_change_cost else request
    cost = with_options.cost()
    if not version.learned:
        return cost
    return cost._replace(seconds=cost.seconds + version.learned.seconds(request))
