"""The table of operations.

The engine's methods, the HTTP routes and their description are all drawn from it.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from demur import tasks
from demur.analysis import dependence, fusion, mutation
from demur.analysis.evaluation.request import EvaluateRequest, Evaluation
from demur.calibration.feedback import FeedbackReply, FeedbackRequest
from demur.calibration.request import CalibrateRequest
from demur.calibration.shift import CheckReply, CheckRequest
from demur.calibration.status import ActivateRequest, Status
from demur.calibration.summary import CalibrationList, CalibrationSummary
from demur.errors import FAULTS, OutOfMemoryError, as_refusal
from demur.kinds.table import KINDS
from demur.replies.schema import UQResult
from demur.runtime import is_gpu_failure
from demur.tasks import Resources, Task
from demur.wire.body import Document

Value = TypeVar("Value")


class Operation(NamedTuple):
    # Its last argument is the subject: the calibration that the path names or, for scoring, the kind.
    read: Callable[[Resources, Document, Any], Task]
    method: str
    path: str
    tag: str
    summary: str
    bodies: tuple[Any, ...]  # schemas, each with an example
    reply: type[BaseModel] | None
    status: int = 200
    changes_something: bool = False


OPERATIONS = {
    "score": Operation(
        tasks.score,
        "POST",
        "/score",
        "Scoring",
        "Score any kind, told by `kind` or by the field with the data",
        (*KINDS.values(),),
        UQResult,
    ),
    "calibrate": Operation(
        tasks.make_calibration,
        "POST",
        "/calibrate",
        "Calibrations",
        "Find a threshold that keeps a promise, and store it as a new version",
        (CalibrateRequest,),
        CalibrationSummary,
        status=201,
        changes_something=True,
    ),
    "feedback": Operation(
        tasks.take_feedback,
        "POST",
        "/calibrations/{name}/feedback",
        "Calibrations",
        "Report later outcomes, which may refute the promise",
        (FeedbackRequest,),
        FeedbackReply,
        changes_something=True,
    ),
    "check": Operation(
        tasks.check,
        "POST",
        "/calibrations/{name}/check",
        "Calibrations",
        "Test whether recent scores differ from the calibration's",
        (CheckRequest,),
        CheckReply,
    ),
    "list_calibrations": Operation(
        tasks.list_calibrations,
        "GET",
        "/calibrations",
        "Calibrations",
        "The active version of each",
        (),
        CalibrationList,
    ),
    "read_calibration": Operation(
        tasks.read_calibration,
        "GET",
        "/calibrations/{name}",
        "Calibrations",
        "The active version, or with `name@3` the third",
        (),
        CalibrationSummary,
    ),
    "list_versions": Operation(
        tasks.list_versions,
        "GET",
        "/calibrations/{name}/versions",
        "Calibrations",
        "Every version, oldest first",
        (),
        CalibrationList,
    ),
    "activate": Operation(
        tasks.activate,
        "PUT",
        "/calibrations/{name}/active",
        "Calibrations",
        "Promote a version, or roll back to one",
        (ActivateRequest,),
        CalibrationSummary,
        changes_something=True,
    ),
    "read_status": Operation(
        tasks.read_status,
        "GET",
        "/calibrations/{name}/status",
        "Calibrations",
        "Its state, and how much feedback has checked its promise",
        (),
        Status,
    ),
    "delete_calibration": Operation(
        tasks.delete_calibration,
        "DELETE",
        "/calibrations/{name}",
        "Calibrations",
        "Delete every version. Their numbers are not used again",
        (),
        None,
        status=204,
        changes_something=True,
    ),
    "evaluate": Operation(
        tasks.evaluate,
        "POST",
        "/evaluate",
        "Analysis",
        "Judge an uncertainty against labels",
        (EvaluateRequest,),
        Evaluation,
    ),
    "dependence": Operation(
        tasks.total_correlation,
        "POST",
        "/dependence",
        "Analysis",
        "The total correlation of discrete variables",
        (dependence.DependenceRequest,),
        dependence.Dependence,
    ),
    "fuse": Operation(
        tasks.fuse,
        "POST",
        "/fuse",
        "Analysis",
        "Fuse linear-Gaussian evidence",
        (fusion.FuseRequest,),
        UQResult,
    ),
    "mutation": Operation(
        tasks.compare_mutants,
        "POST",
        "/mutation",
        "Analysis",
        "Find which mutants of a detector the test images kill",
        (mutation.MutationRequest,),
        mutation.MutationResult,
    ),
}


def refusing(work: Callable[..., Value], *arguments: Any) -> Value:
    """Do some part of an operation, and raise what is wrong with the request as a `DemurError`."""
    try:
        return work(*arguments)
    except FAULTS as error:
        raise as_refusal(error) from None
    except RuntimeError as error:
        if not is_gpu_failure(error):
            raise
    # Leaving the handler has let go of the tensors that its traceback held.
    sys.modules["torch"].cuda.empty_cache()
    raise OutOfMemoryError
