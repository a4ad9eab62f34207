"""The operations that analyse their input and keep nothing. Their work is in `engine/analysis/`."""

from typing import Any

from demur.engine.analysis import dependence, fusion, mutation
from demur.engine.analysis.evaluation.request import EvaluateRequest, Evaluation
from demur.engine.operations.base import Resources, Task, operation
from demur.engine.operations.calibrating import cost_with_labels
from demur.engine.operations.scoring import cost_as_decided_by
from demur.engine.replies import schema
from demur.reading.cost import Cost
from demur.reading.wire.body import Document


@operation(
    "evaluate",
    "POST",
    "/evaluate",
    tag="Analysis",
    summary="Judge an uncertainty against labels",
    bodies=(EvaluateRequest,),
    reply=Evaluation,
)
def evaluate(resources: Resources, document: Document, _: object) -> Task:
    """Read inputs with labels, and return the task that judges their uncertainty and any calibration."""
    evaluation = EvaluateRequest.parse(document)
    inputs = evaluation.parse_inputs(evaluation.kind, takes_calibration=True)
    reference = inputs.calibration

    def run() -> dict[str, Any]:
        # This imports large libraries, which a process that only serves must not hold.
        from demur.engine.analysis.evaluation.analyse import analyse

        version = None if reference is None else resources.calibrations.latest(reference)
        return analyse(evaluation, inputs, resources.runtime, version)

    def cost() -> Cost:
        scoring = cost_as_decided_by(resources, inputs, reference)
        return cost_with_labels(scoring, evaluation.seconds(), inputs.segments)._replace(is_bulky=True)

    return Task(cost, run)


@operation(
    "dependence",
    "POST",
    "/dependence",
    tag="Analysis",
    summary="The total correlation of discrete variables",
    bodies=(dependence.DependenceRequest,),
    reply=dependence.Dependence,
)
def total_correlation(_: Resources, document: Document, __: object) -> Task:
    request = dependence.DependenceRequest.parse(document)
    return Task(request.cost, lambda: dependence.analyse(request))


@operation(
    "fuse",
    "POST",
    "/fuse",
    tag="Analysis",
    summary="Fuse linear-Gaussian evidence",
    bodies=(fusion.FuseRequest,),
    reply=schema.UQResult,
)
def fuse(_: Resources, document: Document, __: object) -> Task:
    request = fusion.FuseRequest.parse(document)
    return Task(request.cost, lambda: fusion.fuse(request))


@operation(
    "mutation",
    "POST",
    "/mutation",
    tag="Analysis",
    summary="Find which mutants of a detector the test images kill",
    bodies=(mutation.MutationRequest,),
    reply=mutation.MutationResult,
)
def compare_mutants(_: Resources, document: Document, __: object) -> Task:
    request = mutation.MutationRequest.parse(document)
    return Task(request.cost, lambda: mutation.analyse(request))
