"""Finds the action columns that switch between two values, as a gripper's does, and hides their switches.

One such switch is a far larger acceleration than a shaking arm makes, so it would set the alarm's threshold.
A calibration finds the columns, and `motion` takes the switches out of every episode.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Flags, Floats
from demur_core.compiled import compiled

# Only so many of a column's distinct values are read from each episode. A column that shows more than
# `_MOST_VALUES` in all is passed over, since it would have more than two with any one episode left out.
_MOST_VALUES_OF_AN_EPISODE = 5
_MOST_VALUES = _MOST_VALUES_OF_AN_EPISODE + 2


class TwoValuedColumn(NamedTuple):
    """Names an action column that takes only two values, and those values."""

    column: int
    low: float
    high: float


def without_switching(rows: Floats, two_valued: Sequence[TwoValuedColumn]) -> Floats:
    """Copy `[T, D]` rows, with each two-valued column holding its offset from the nearer of its values."""
    rows = rows.copy()
    for column, low, high in two_valued:
        _subtract_the_nearer(rows, column, float(low), float(high))
    return rows


@compiled(nogil=False, boundscheck=True)
def _subtract_the_nearer(rows: Floats, column: int, low: float, high: float) -> None:
    for step in range(len(rows)):
        rows[step, column] -= low if rows[step, column] < (low + high) / 2 else high


def find_two_valued(
    episodes: Sequence[Floats], skipped: Collection[int] = ()
) -> tuple[list[TwoValuedColumn], Flags]:
    """Find the columns that take exactly two values over `[T, D]` episodes; none if every column does.

    Also flag each *decisive* episode, without which another set of columns would be found. Had it come after
    the calibration, its odd value would have raised an alarm, so it must rank highest for the false-alarm
    rate to hold.
    """
    width = episodes[0].shape[1]
    two_valued = []
    is_decisive = np.zeros(len(episodes), np.bool_)
    for column in range(width):
        if column in skipped:
            continue
        episodes_with = _episodes_by_value(episodes, column)
        if episodes_with is None:
            continue
        has_two = len(episodes_with) == 2
        if has_two:
            two_valued.append(TwoValuedColumn(column, min(episodes_with), max(episodes_with)))
        # Leaving an episode out takes away the values that it alone has.
        sole_holders = [holders[0] for holders in episodes_with.values() if len(holders) == 1]
        n_values_without = len(episodes_with) - np.bincount(sole_holders, minlength=len(episodes))
        has_two_without = n_values_without == 2
        is_decisive |= has_two_without != has_two
    if len(two_valued) == width:  # the actions are all switches, and hiding those would leave nothing
        return [], is_decisive
    return two_valued, is_decisive


def _episodes_by_value(episodes: Sequence[Floats], column: int) -> dict[float, list[int]] | None:
    """Map each value of a column to the episodes that have it. Return None once there are too many values."""
    episodes_with: dict[float, list[int]] = {}
    for number, rows in enumerate(episodes):
        for value in np.unique(rows[:, column])[:_MOST_VALUES_OF_AN_EPISODE].tolist():
            episodes_with.setdefault(value, []).append(number)
        if len(episodes_with) > _MOST_VALUES:
            return None
    return episodes_with
