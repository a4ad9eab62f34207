"""Provides a cached property that takes no lock, for objects that are used while a request is served."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class computed_once(Generic[Value]):
    """Marks a property that is computed on first use, and then kept on its instance.

    Python 3.11's `cached_property` locks all instances at once, so a batch would hold up a robot.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._compute(instance)
        instance.__dict__[self._compute.__name__] = value  # later reads find it there, and skip this method
        return value
