"""Describing a call to Demur apart from how it is carried out.

Each method in `routes.py` only builds a `Call`. The `Route` decorator hands that to the client's `send`,
so that one definition serves `Client` and `AsyncClient`, with a server or with an engine.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Call(Generic[Result]):
    """Holds one request, and the way to read its reply."""

    operation: str
    """The operation's name in the API description, such as `read_status`."""
    parse: Callable[[Any], Result]
    """Turns the decoded reply into the call's result."""
    body: Mapping[str, Any] | None = None
    """The request's fields, or None for a request with no body."""
    subject: str | None = None
    """The kind, or the calibration, that the route's path names."""
    timeout: float | None = None
    """The seconds to wait for the reply, in place of the client's timeout."""

    @property
    def fields(self) -> dict[str, Any]:
        """The body's fields without those that are None, which stands for a field that was not given."""
        return {name: value for name, value in (self.body or {}).items() if value is not None}


class Sender(Protocol):
    """Anything that carries out a call and returns its result, as `Client` does."""

    def send(self, call: Call[Other]) -> Other: ...


class AsyncSender(Protocol):
    """Anything that carries out a call when it is awaited, as `AsyncClient` does."""

    async def send(self, call: Call[Other]) -> Other: ...


class Route(Generic[Arguments, Result]):
    """Decorates a method that builds a `Call`, so that it sends the call and returns the result.

    On an `AsyncClient` the method returns a coroutine. The overloads tell a type checker which it is.
    """

    def __init__(self, describe: Callable[Concatenate[Any, Arguments], Call[Result]]) -> None:
        @wraps(describe)
        def method(client: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
            return client.send(describe(client, *args, **kwargs))

        self._method = method

    @overload
    def __get__(self, client: Sender, owner: type) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(
        self, client: AsyncSender, owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self._method.__get__(client, owner)
