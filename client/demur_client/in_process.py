"""Carrying a call to a `demur.Engine` in this process, for a client that was given one in place of a URL.

The results and errors are those that a server would give, so a program works the same with either.
"""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from demur_client.calls import Call
from demur_client.decoding import collector_paused
from demur_client.errors import refusal

Result = TypeVar("Result")


class Engine(Protocol):
    """What the client needs of a `demur.Engine`, which it cannot import."""

    def perform(self, operation: str, body: Mapping[str, Any] | None, subject: str | None) -> Any: ...

    def info(self) -> dict[str, Any]: ...


def perform(engine: Engine, call: Call[Result]) -> Result:
    """Have the engine carry out a call, and return its result. Raise its errors as the client's own."""
    if call.operation == "info":
        return call.parse(engine.info())
    if call.operation in ("live", "ready"):
        return call.parse({"status": "ok"})
    if call.operation == "metrics":
        raise refusal(404, "An engine keeps no metrics; a server does.")
    try:
        reply = engine.perform(call.operation, call.fields, call.subject)
    except Exception as error:
        # The engine's refusals carry their status. The client cannot import their classes.
        status = getattr(error, "status", 500)
        if status == 500:
            raise refusal(500, f"Demur failed with {error!r}. Treat this as abstain.") from error
        raise refusal(status, str(error), getattr(error, "errors", ())) from None
    with collector_paused():
        return call.parse(reply)
