"""Chooses where work of a given cost runs, so that it holds up nothing cheaper.

"spot" is the event loop itself, and "helper" is another process. The other places are lanes of threads, which
`dispatch.py` keeps: "steps" for a robot's steps, "brief" and "batch" for short and longer computing, "store"
for work that waits for the database, and "models" for text models.
"""

from typing import Literal

from demur.reading.cost import Cost

Place = Literal["spot", "steps", "brief", "batch", "store", "models", "helper"]

_SPOT_SECONDS = 0.002  # on the event loop, where every other call waits for it
_STEP_SECONDS = 0.1  # a robot's larger steps, in threads that nothing else enters
_BRIEF_SECONDS = 0.02
_THREAD_SECONDS = 0.25  # beyond this, one step of it might hold the GIL for too long


def place(cost: Cost) -> Place:
    """Return the place for work of this cost."""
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
    if cost.seconds <= _BRIEF_SECONDS:
        return "brief"
    return "batch"
