"""Measures how unsteady a stream of actions or positions is (arXiv 2507.17049), for `episode.advance`.

A *move* is one step's row less the one before. As in that paper, the first, second and third differences of
the rows are the instabilities of position, velocity and acceleration. A step's *stall* counts the steps in a
row, up to it, that did not move.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Floats
from demur_core.compiled import compiled
from demur_core.rollouts.grippers import TwoValuedColumn, without_switching
from demur_core.rollouts.rotations import Rotations
from demur_core.rollouts.squares import sum_of_squares


class Motion(NamedTuple):
    """Holds what later steps need of a stream's earlier ones."""

    steps: int
    recent: Floats  # the last three rows, or as many as there are
    totals: Floats  # [3, D]: the summed absolute differences of each order
    stall: int  # of the last step

    @classmethod
    def start(cls, width: int) -> "Motion":
        """Return the motion of a stream with so many columns, before its first step."""
        return cls(0, np.empty((0, width)), np.zeros((3, width)), 0)

    def instabilities(self) -> tuple[Floats | None, ...]:
        """Return the `[D]` instabilities of position, velocity and acceleration; None with too few steps.

        They are the mean absolute differences of each order, divided by 1, 2 and 4.
        """
        steps = self.steps
        means = np.empty(self.totals.shape)
        _average(self.totals, steps, means)
        return (
            means[0] if steps > 1 else None,
            means[1] if steps > 2 else None,
            means[2] if steps > 3 else None,
        )


@compiled(nogil=False)
def _average(totals: Floats, steps: int, means: Floats) -> None:
    """Fill `[3, D]` means with the instabilities, from the summed differences of each order."""
    for order in range(3):
        for column in range(totals.shape[1]):
            means[order, column] = totals[order, column] / ((steps - order - 1) * 2.0**order)


class MotionOptions(NamedTuple):
    """Says which columns the acceleration is taken of, and what counts as a stall."""

    columns: Sequence[int] | None = None  # None for all
    two_valued: Sequence[TwoValuedColumn] = ()  # those whose switches are hidden
    stall_tolerance: float = 0.0  # the longest move that counts as standing still


def advance(
    motion: Motion | None, rows: Floats, rotations: Rotations, watched: MotionOptions
) -> tuple[Motion, Floats, Floats]:
    """Add `[T, D]` rows. Return the new motion, and the rows' `[T]` accelerations and stalls.

    The acceleration is NaN for an episode's first three rows.
    """
    if motion is None:
        motion = Motion.start(rows.shape[1])
    window = np.concatenate([motion.recent, rows])
    moves = watched_moves = np.ascontiguousarray(rotations.differences(window))
    if watched.two_valued:
        watched_moves = rotations.differences(without_switching(window, watched.two_valued))
    if watched.columns is not None:
        watched_moves = watched_moves[:, watched.columns]
    totals = motion.totals.copy()
    stalls = np.zeros(len(rows))
    stall = _add_up(moves, motion.stall, float(watched.stall_tolerance), totals, stalls)
    acceleration = np.empty(len(rows))
    _accelerations(np.ascontiguousarray(watched_moves), acceleration)
    return Motion(motion.steps + len(rows), window[-3:], totals, stall), acceleration, stalls


@compiled(nogil=False)
def _add_up(moves: Floats, stall: int, tolerance: float, totals: Floats, stalls: Floats) -> int:
    """Add the new steps' absolute differences to `totals`, fill their `stalls`, and return the last stall.

    The new steps are the last of `moves`, and `stall` is that of the step before them.
    """
    for step in range(max(len(moves) - len(stalls), 0), len(moves)):
        squares = 0.0
        is_still = True
        for column in range(moves.shape[1]):
            move = moves[step, column]
            totals[0, column] += abs(move)
            squares = squares + move * move
            is_still = is_still and move == 0
            if step >= 1:
                change = move - moves[step - 1, column]
                totals[1, column] += abs(change)
                if step >= 2:
                    totals[2, column] += abs(change - (moves[step - 1, column] - moves[step - 2, column]))
        if tolerance:  # the slack keeps 0.4 - 0.3 within 0.1
            is_still = math.sqrt(squares) <= tolerance * (1 + 1e-9)
        stall = stall + 1 if is_still else 0
        stalls[step - len(moves)] = stall
    return stall


@compiled(nogil=False)
def _accelerations(moves: Floats, accelerations: Floats) -> None:
    """Fill in, for each of the last `moves`, a quarter of the norm of the rows' third difference."""
    third = np.empty(moves.shape[1])
    for step in range(len(moves) - len(accelerations), len(moves)):
        for column in range(len(third) if step >= 2 else 0):
            before = moves[step - 1, column]
            third[column] = (moves[step, column] - before) - (before - moves[step - 2, column])
        accelerations[step - len(moves)] = math.sqrt(sum_of_squares(third)) / 4 if step >= 2 else math.nan


def jerk(positions: Floats) -> Floats | None:
    """Return the `[T]` norms of the central difference, taken three times over `[T, D]` positions.

    With fewer than two steps there is none.
    """
    if len(positions) < 2:
        return None
    for _ in range(3):
        positions = np.gradient(positions, axis=0)
    norms: Floats = np.linalg.norm(positions, axis=1)
    return norms
