"""Demur: scores how unsure a model's output is, and decides to answer or abstain under a stated guarantee."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from demur.errors import (
    DemurError,
    InvalidRequestError,
    LimitError,
    MisfitError,
    UnavailableError,
    UnknownCalibrationError,
)

if TYPE_CHECKING:
    from demur.engine.in_process import Engine
    from demur.engine.replies.result import UQResult

__all__ = [
    "DemurError",
    "Engine",
    "InvalidRequestError",
    "LimitError",
    "MisfitError",
    "UQResult",
    "UnavailableError",
    "UnknownCalibrationError",
]
__version__ = version("demur")


def __getattr__(name: str) -> Any:
    """Import the engine on first use, so that `demur --help` and a health probe do not wait for it."""
    if name not in ("Engine", "UQResult"):
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(import_module("demur.engine.in_process"), name)
