"""Handles the action columns in which different numbers can mean the same pose: angles and quaternions.

An angle that wraps from 179 to -179 degrees has hardly moved, and must not look like a jump.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Floats
from demur_core.errors import InputError

TURNS = {"radians": 2 * np.pi, "degrees": 360.0}


class Rotations(NamedTuple):
    """Names the columns of an action that are rotations."""

    angles: Sequence[int] = ()  # columns that wrap at a full turn
    quaternions: Sequence[int] = ()  # the first of each one's four columns; q and -q are one rotation
    turn: float = TURNS["radians"]

    @property
    def columns(self) -> list[int]:
        """Every column that belongs to an angle or to a quaternion."""
        columns = list(self.angles)
        for first in self.quaternions:
            columns += range(first, first + 4)
        return columns

    def check(self, width: int) -> None:
        """Refuse rotations that overlap each other, or that lie outside an action of so many columns."""
        used: set[int] = set()
        for name, firsts, span in (("angles", self.angles, 1), ("quaternions", self.quaternions, 4)):
            for first in firsts:
                columns = set(range(first, first + span))
                if first < 0 or first + span > width or columns & used:
                    raise InputError((name,), f"must name separate columns within the {width} of an action")
                used |= columns

    def differences(self, rows: Floats) -> Floats:
        """Return each of `[T, D]` rows less the one before, the short way round, as `[T - 1, D]`."""
        if self.quaternions:
            rows = rows.copy()
        for first in self.quaternions:
            quaternion = rows[:, first : first + 4]
            dot_products = (quaternion[1:] * quaternion[:-1]).sum(-1)
            flips = np.where(dot_products < 0, -1.0, 1.0)
            quaternion[1:] *= flips.cumprod()[:, None]
        steps = rows[1:] - rows[:-1]
        if self.angles:
            steps[:, self.angles] -= self.turn * np.rint(steps[:, self.angles] / self.turn)
        return steps

    def nearest_to(self, rows: Floats, reference: Floats) -> Floats:
        """Return `[..., D]` rows with each rotation written in the way that is closest to the reference's."""
        if not self.angles and not self.quaternions:
            return rows
        rows = rows.copy()
        angles = list(self.angles)
        rows[..., angles] -= self.turn * np.rint((rows[..., angles] - reference[..., angles]) / self.turn)
        for first in self.quaternions:
            part = slice(first, first + 4)
            dot_products = (rows[..., part] * reference[..., part]).sum(-1, keepdims=True)
            rows[..., part] *= np.where(dot_products < 0, -1, 1)
        return rows
