"""What an operation is: one thing that Demur does, as both an engine's method and a route.

An operation reads its document, which is the parsed body, and gives a task. A server asks the task for its
cost, to choose where it runs, and an engine runs it at once.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import BaseModel

from demur.engine.replies.encoding import Result
from demur.errors import FAULTS, OutOfMemoryError, as_refusal
from demur.reading.cost import Cost
from demur.reading.wire.body import Document
from demur.scoring.runtime import Runtime, is_gpu_failure

if TYPE_CHECKING:  # a helper process has a stand-in, and no database library
    from demur.store.audits import Audits
    from demur.store.calibrations import Calibrations

Value = TypeVar("Value")


class Resources(NamedTuple):
    """Holds what every operation works with: the device and text models, and the two stores."""

    runtime: Runtime
    calibrations: "Calibrations"
    audits: "Audits"


class Task(NamedTuple):
    """Holds an operation whose document has been read, and which is yet to run."""

    cost: Callable[[], Cost]
    run: Callable[[], Result]
    status: int | None = None  # where it is not the operation's usual one


Read = Callable[[Resources, Document, Any], Task]


class Operation(NamedTuple):
    """Holds an operation's function, and all that its route and its API description are made from."""

    # Its last argument is the subject: the calibration that the path names or, for scoring, the kind.
    read: Read
    name: str
    method: str
    path: str
    tag: str
    summary: str
    reply: type[BaseModel] | None
    bodies: tuple[Any, ...] = ()  # schemas, each with an example
    status: int = 200
    changes_something: bool = False
    is_for_labellers: bool = False  # the label key may call it, and the score key may not


def operation(name: str, method: str, path: str, **description: Any) -> Callable[[Read], Operation]:
    """Make an `Operation` of the function that reads its document."""
    return lambda read: Operation(read, name, method, path, **description)


def in_the_store(run: Callable[[], Result]) -> Task:
    """Make a task of work that only waits for the store."""
    return Task(lambda: Cost(0, uses_store=True), run)


class NotLoadedError(Exception):
    """A cost cannot be told until this calibration has been fetched from the store."""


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
