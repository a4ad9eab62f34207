"""Where work of a given cost runs, so that it holds up nothing cheaper."""

from typing import Literal

from demur.reading.cost import Cost

Place = Literal["spot", "steps", "brief", "batch", "store", "models", "helper"]

_SPOT_SECONDS = 0.002  # on the event loop, where every other call waits for it
_STEP_SECONDS = 0.1  # a robot's larger steps, in threads that nothing else enters
_BRIEF_SECONDS = 0.02
_THREAD_SECONDS = 0.25  # beyond this, one step of it might hold the GIL for too long


def place(cost: Cost) -> Place:
    if cost.uses_models:
        return "models"
    if cost.is_bulky or cost.seconds > _THREAD_SECONDS:
        return "helper"
    if cost.uses_store:
        return "store"
    if cost.seconds <= _SPOT_SECONDS:
        return "spot"
    if cost.is_urgent and cost.seconds <= _STEP_SECONDS:
        return "steps"
    return "brief" if cost.seconds <= _BRIEF_SECONDS else "batch"
