"""Carrying a call to a `demur.Engine` in this process."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from demur_client.calls import Call
from demur_client.collector import collector_paused
from demur_client.errors import refusal

Result = TypeVar("Result")


class Engine(Protocol):
    def perform(self, operation: str, body: Mapping[str, Any] | None, subject: str | None) -> Any: ...

    def info(self) -> dict[str, Any]: ...


def perform(engine: Engine, call: Call[Result]) -> Result:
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
        status, fields = getattr(error, "status", 500), getattr(error, "errors", ())
        if status == 500:
            raise refusal(500, f"Demur failed with {error!r}. Treat this as abstain.") from error
        raise refusal(status, str(error), fields) from None
    with collector_paused():
        return call.parse(reply)
