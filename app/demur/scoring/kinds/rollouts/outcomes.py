"""Refuses the labels of episodes whose outcome nobody knows, because they were stopped.

Some of them would have succeeded, and those are the false alarms. Counting them as failed, or leaving them
out, removes the highest scores from the successes. Each new threshold is then lower than the last.
"""

import numpy as np

from demur_core.arrays import Flags
from demur_core.errors import InputError


class UnknownOutcomesError(InputError):
    """Some episodes of a batch have no outcome, so no rate can be taken from the batch."""


def require_known(is_unknown: Flags, how_it_shows: str) -> None:
    """Refuse a batch in which any episode is flagged. `how_it_shows` says that of its `correct`."""
    if not is_unknown.any():
        return
    raise UnknownOutcomesError(
        ("correct", int(is_unknown.argmax())),
        f"{how_it_shows}. The outcome is unknown in {np.count_nonzero(is_unknown)} of the {len(is_unknown)} "
        "episodes. A stopped episode might have succeeded, so calling it failed or leaving it out hides "
        "false alarms. Choose some runs beforehand to go on past any alarm, where that is safe, and send "
        "only those",
    )


def require_none_ends_at_its_alarm(ends_at_alarm: Flags, succeeded: Flags) -> None:
    """Refuse a batch in which an episode that was stopped is said to have failed."""
    require_known(
        ends_at_alarm & ~succeeded,
        "is false for an episode that ends at its alarm, and is not marked free_run",
    )
