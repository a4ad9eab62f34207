"""A request on its way through the service: what it asks, and what comes back."""

from collections.abc import Callable
from functools import partial
from mmap import mmap
from typing import Any, NamedTuple, TypeVar

from demur.engine.operations.base import Resources, Task, refusing
from demur.engine.operations.table import OPERATIONS
from demur.engine.replies.encoding import JSON, encode
from demur.engine.replies.result import Tally, UQResult
from demur.errors import DemurError, excerpt
from demur.reading.wire.body import Body, Document

Value = TypeVar("Value")

_LONGEST_REFERENCE = 80


class Job(NamedTuple):
    """Plain data, so that it can be sent to another process."""

    operation: str
    subject: str | None  # the kind, or the calibration, that the path names
    content_type: str
    reply_type: str = JSON


class Reply(NamedTuple):
    blocks: list[Body | mmap]  # of its body; sending takes each away
    tally: Tally | None = None  # of its decisions
    status: int | None = None  # where it is not the operation's own


def read(resources: Resources, job: Job, document: Document) -> Task:
    """Read a job's document. A refusal, now or from the task, says which calibration the document named."""
    named = document.get("calibration")
    task = naming(named, OPERATIONS[job.operation].read, resources, document, job.subject)
    return Task(partial(naming, named, task.cost), partial(naming, named, task.run), task.status)


def naming(calibration: object, work: Callable[..., Value], *arguments: Any) -> Value:
    """Do some part of a job, and note on a refusal which calibration the job was for."""
    try:
        return refusing(work, *arguments)
    except DemurError as refusal:
        if isinstance(calibration, str):
            refusal.calibration = excerpt(calibration, _LONGEST_REFERENCE)
        raise


def finish(job: Job, task: Task) -> Reply:
    return refusing(_finish, job, task)


def _finish(job: Job, task: Task) -> Reply:
    result = task.run()
    tally = result.tally() if isinstance(result, UQResult) else None
    return Reply([encode(result, job.reply_type)], tally, task.status)
