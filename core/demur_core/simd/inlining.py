"""Decorators for the parts of compiled loops. A part is cached within each loop that uses it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def inlined(function: Function) -> Function:
    """Copy the function into its callers, so that its vectors stay in registers."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


def called(function: Function) -> Function:
    """Compile a larger part once for all its callers. It may not allocate, and counts no references."""
    return cast(Function, register_jitable(error_model="numpy", _nrt=False)(function))
