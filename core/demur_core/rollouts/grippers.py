"""Action columns that switch between two values, as a gripper's does.

One such switch is a far larger acceleration than a shaking arm makes, so it would set the alarm's threshold.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Flags, Floats
from demur_core.compiled import compiled


class TwoValued(NamedTuple):
    column: int
    low: float
    high: float


def without_switching(rows: Floats, two_valued: Sequence[TwoValued]) -> Floats:
    """`[T, D]`, each two-valued column holding how far it is from the nearer of its values."""
    rows = rows.copy()
    for column, low, high in two_valued:
        _subtract_the_nearer(rows, column, float(low), float(high))
    return rows


@compiled(nogil=False, boundscheck=True)
def _subtract_the_nearer(rows: Floats, column: int, low: float, high: float) -> None:
    for at in range(len(rows)):
        rows[at, column] -= low if rows[at, column] < (low + high) / 2 else high


def find_two_valued(
    episodes: Sequence[Floats], skipped: Collection[int] = ()
) -> tuple[list[TwoValued], Flags]:
    """The columns that take exactly two values over `[T, D]` episodes; none if every column does.

    Also flags each episode without which another set of columns would. Had it come after the calibration,
    its odd value would have raised an alarm, so it must rank highest for the false-alarm rate to hold.
    """
    width, found, decisive = episodes[0].shape[1], [], np.zeros(len(episodes), np.bool_)
    for column in (column for column in range(width) if column not in skipped):
        holders: dict[float, list[int]] = {}
        for number, rows in enumerate(episodes):
            for value in np.unique(rows[:, column])[:5].tolist():
                holders.setdefault(value, []).append(number)
            if len(holders) > 7:  # leaving one episode out could not leave two values
                break
        else:
            alone = np.bincount([each[0] for each in holders.values() if len(each) == 1], None, len(episodes))
            decisive |= (len(holders) - alone == 2) != (len(holders) == 2)
            if len(holders) == 2:
                found.append(TwoValued(column, min(holders), max(holders)))
    return [] if len(found) == width else found, decisive
