"""A request on its way through the service: what it asks, and what comes back."""

from collections.abc import Callable
from functools import partial
from mmap import mmap
from typing import Any, NamedTuple, TypeVar

from demur.errors import DemurError, excerpt
from demur.items.decisions import Reason
from demur.operations import OPERATIONS, as_json, refusing
from demur.tasks import Resources, Task
from demur.wire.body import Body, Document

Value = TypeVar("Value")

_LONGEST_REFERENCE = 80


class Job(NamedTuple):
    """Plain data, so that it can be sent to another process."""

    operation: str
    subject: str | None  # the kind, or the calibration, that the path names
    content_type: str


class Tally(NamedTuple):
    calibration: str
    version: int
    by_reason: dict[Reason | None, int]  # None counts the answers


class Reply(NamedTuple):
    blocks: list[Body | mmap]  # of its body; sending takes each away
    tally: Tally | None = None  # of its decisions
    status: int | None = None  # where it is not the operation's own


def read(resources: Resources, job: Job, document: Document) -> Task:
    """Read a job's document. A refusal, now or from the task, says which calibration the document named."""
    named = document.get("calibration")
    task = naming(named, OPERATIONS[job.operation].read, resources, document, job.subject)
    return task._replace(cost=partial(naming, named, task.cost), run=partial(naming, named, task.run))


def naming(calibration: object, work: Callable[..., Value], *arguments: Any) -> Value:
    """Do some part of a job, and note on a refusal which calibration the job was for."""
    try:
        return refusing(work, *arguments)
    except DemurError as refusal:
        if isinstance(calibration, str):
            refusal.calibration = excerpt(calibration, _LONGEST_REFERENCE)
        raise


def finish(task: Task) -> Reply:
    return refusing(_finish, task)


def _finish(task: Task) -> Reply:
    result = task.run()
    return Reply([as_json(result)], tally_of(result) if isinstance(result, dict) else None, task.status)


def tally_of(result: dict[str, Any]) -> Tally | None:
    if (decisions := result.get("decisions")) is None:
        return None
    used = result["metadata"]["calibration"]
    counts: dict[Reason | None, int] = {}
    for decision in decisions:
        reason = decision["reason"]
        counts[reason] = counts.get(reason, 0) + 1
    # A recall gate that is out of service keeps every object, and only their image says that it abstains.
    for image in result["details"]["images"] if result["kind"] == "detections" else ():
        if (reason := image["decision"]["reason"]) and (kept := image["n_answered"]):
            counts[None] -= kept
            counts[reason] = counts.get(reason, 0) + kept
    return Tally(used["name"], used["version"], counts)
