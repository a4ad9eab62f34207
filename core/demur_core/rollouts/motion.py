"""How unsteady a stream of actions or positions is (arXiv 2507.17049)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Floats
from demur_core.compiled import compiled
from demur_core.rollouts.grippers import TwoValued, without_switching
from demur_core.rollouts.rotations import Rotations
from demur_core.rollouts.squares import sum_of_squares


class Motion(NamedTuple):
    steps: int
    recent: Floats  # the last three rows, or as many as there are
    totals: Floats  # [3, D]: the summed absolute differences of each order
    stall: int

    @classmethod
    def start(cls, width: int) -> "Motion":
        return cls(0, np.empty((0, width)), np.zeros((3, width)), 0)

    def instabilities(self) -> tuple[Floats | None, ...]:
        """Of position, velocity and acceleration, by column: mean absolute differences, over 1, 2 and 4."""
        steps = self.steps
        _average(self.totals, steps, means := np.empty(self.totals.shape))
        return (
            means[0] if steps > 1 else None,
            means[1] if steps > 2 else None,
            means[2] if steps > 3 else None,
        )


@compiled(nogil=False)
def _average(totals: Floats, steps: int, means: Floats) -> None:
    for order in range(3):
        for column in range(totals.shape[1]):
            means[order, column] = totals[order, column] / ((steps - order - 1) * 2.0**order)


class Watched(NamedTuple):
    """What the acceleration is taken of (by default, every column as it is), and what counts as a stall."""

    columns: Sequence[int] | None = None
    two_valued: Sequence[TwoValued] = ()
    stall_tolerance: float = 0.0


def advance(
    motion: Motion | None, rows: Floats, rotations: Rotations, watched: Watched
) -> tuple[Motion, Floats, Floats]:
    """Add `[T, D]` rows. Also gives each one's acceleration (NaN for an episode's first three) and stall."""
    motion = motion or Motion.start(rows.shape[1])
    window = np.concatenate([motion.recent, rows])
    moves = watched_moves = np.ascontiguousarray(rotations.differences(window))
    if watched.two_valued:
        watched_moves = rotations.differences(without_switching(window, watched.two_valued))
    if watched.columns is not None:
        watched_moves = watched_moves[:, watched.columns]
    totals, stalls = motion.totals.copy(), np.zeros(len(rows))
    stall = _add_up(moves, motion.stall, float(watched.stall_tolerance), totals, stalls)
    _accelerations(np.ascontiguousarray(watched_moves), acceleration := np.empty(len(rows)))
    return Motion(motion.steps + len(rows), window[-3:], totals, stall), acceleration, stalls


@compiled(nogil=False)
def _add_up(moves: Floats, stall: int, tolerance: float, totals: Floats, stalls: Floats) -> int:
    """Add the new steps' absolute differences to `totals`, fill `stalls`, and give the last of those."""
    for at in range(max(len(moves) - len(stalls), 0), len(moves)):
        squares, is_still = 0.0, True
        for column in range(moves.shape[1]):
            move = moves[at, column]
            totals[0, column] += abs(move)
            squares, is_still = squares + move * move, is_still and move == 0
            if at >= 1:
                change = move - moves[at - 1, column]
                totals[1, column] += abs(change)
                if at >= 2:
                    totals[2, column] += abs(change - (moves[at - 1, column] - moves[at - 2, column]))
        if tolerance:  # the slack keeps 0.4 - 0.3 within 0.1
            is_still = math.sqrt(squares) <= tolerance * (1 + 1e-9)
        stall = stall + 1 if is_still else 0
        stalls[at - len(moves)] = stall
    return stall


@compiled(nogil=False)
def _accelerations(moves: Floats, found: Floats) -> None:
    third = np.empty(moves.shape[1])
    for at in range(len(moves) - len(found), len(moves)):
        for column in range(len(third) if at >= 2 else 0):
            before = moves[at - 1, column]
            third[column] = (moves[at, column] - before) - (before - moves[at - 2, column])
        found[at - len(moves)] = math.sqrt(sum_of_squares(third)) / 4 if at >= 2 else math.nan


def jerk(positions: Floats) -> Floats | None:
    """The norm of the central difference taken three times over `[T, D]`. It needs two steps."""
    if len(positions) < 2:
        return None
    for _ in range(3):
        positions = np.gradient(positions, axis=0)
    norms: Floats = np.linalg.norm(positions, axis=1)
    return norms
