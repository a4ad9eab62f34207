"""Defines a job, which is a request on its way through the service, and its two stages.

`read` turns the job's document (its parsed body) into a task, and `finish` runs the task and encodes the
reply. The dispatcher and the helper processes both call them. A refusal is a DemurError for the caller.
"""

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
    """Says what a request asks for, apart from its body. It is plain data, so it can go to a helper."""

    operation: str  # a key of OPERATIONS
    subject: str | None  # the kind, or the calibration, that the path names
    content_type: str
    reply_type: str = JSON


class Reply(NamedTuple):
    """Holds a job's encoded result."""

    blocks: list[Body | mmap]  # of its body; sending takes each away
    tally: Tally | None = None  # the counts of its decisions, for the metrics
    status: int | None = None  # where it is not the operation's own


def read(resources: Resources, job: Job, document: Document) -> Task:
    """Read a job's document. A refusal, now or from the task, says which calibration the document named."""
    calibration = document.get("calibration")
    task = naming(calibration, OPERATIONS[job.operation].read, resources, document, job.subject)
    cost = partial(naming, calibration, task.cost)
    run = partial(naming, calibration, task.run)
    return Task(cost, run, task.status)


def naming(calibration: object, work: Callable[..., Value], *arguments: Any) -> Value:
    """Call `work`, and note on any refusal which calibration the job was for, so the metrics can count it."""
    try:
        return refusing(work, *arguments)
    except DemurError as refusal:
        if isinstance(calibration, str):
            refusal.calibration = excerpt(calibration, _LONGEST_REFERENCE)
        raise


def finish(job: Job, task: Task) -> Reply:
    """Run a task, and return its result encoded as the job asked."""
    return refusing(_finish, job, task)


def _finish(job: Job, task: Task) -> Reply:
    result = task.run()
    tally = result.tally() if isinstance(result, UQResult) else None
    return Reply([encode(result, job.reply_type)], tally, task.status)
