"""Keeps Python's garbage collector from walking the whole heap while a large reply is built."""

import gc
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Built = TypeVar("Built")


def without_collections(build: Callable[Arguments, Built]) -> Callable[Arguments, Built]:
    """Pause the collector during a function that makes many lists or dicts, and no cycles.

    Thousands of new containers set off full collections, each of which takes 0.1 s once torch is imported.
    """

    @wraps(build)
    def paused(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Built:
        if not gc.isenabled():  # whoever stopped it will start it
            return build(*args, **kwargs)
        try:
            gc.disable()
            return build(*args, **kwargs)
        finally:
            gc.enable()

    return paused
