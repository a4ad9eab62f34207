"""How far features lie from a calibration's reference rows."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.deciding.learned.stored import ArrayReader, NoveltyParts, Rhythm
from demur.scoring.items.episodes import Episodes, Memory, Track
from demur.scoring.items.scored import NOVELTY
from demur_core.arrays import Floats
from demur_core.errors import NotEnoughEvidenceError
from demur_core.learned import novelty
from demur_core.learned.rhythm import ticks_in
from demur_core.rollouts.episode import FEATURES

_MOST_ROWS, _MOST_NUMBERS = 2000, 2**23
_ROWS_AT_ONCE = 4096


def most_reference_rows(n_features: int) -> int:
    return min(_MOST_ROWS, _MOST_NUMBERS // n_features)


@dataclass(frozen=True)
class Reference:
    parts: NoveltyParts
    rows: novelty.Directions

    @classmethod
    def of(cls, features: NDArray[Any], share: float, rhythm: Rhythm | None = None) -> Self:
        rows = novelty.directions(features)
        if len(rows := rows[rows.any(axis=1)]) == 0:
            raise NotEnoughEvidenceError("Novelty needs features that are not all zeros.")
        return cls(NoveltyParts(share=share, n_rows=len(rows), rhythm=rhythm), rows)

    @classmethod
    def read(cls, parts: NoveltyParts, n_features: int, arrays: ArrayReader) -> Self:
        if parts.rhythm is not None and FEATURES not in parts.rhythm.periods:
            raise ValueError("its periods are of other inputs")
        return cls(parts, arrays.take("reference", parts.n_rows, n_features, dtype=np.int16))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"reference": self.rows}

    def scores(self, features: NDArray[Any]) -> Floats:
        return novelty.distances(features, self.rows)

    def follow(self, episodes: Episodes) -> list[Track]:
        """An episode's is the greatest distance so far. Features that fall behind the rest are dead."""
        rhythm, tracks = self.parts.rhythm, []
        assert rhythm is not None
        period = rhythm.periods[FEATURES]
        for number, distances in enumerate(self._distances(episodes)):
            before, lengths = (
                episodes.memory(number, NOVELTY, Memory()),
                episodes.updates[number].progress.lengths(),
            )
            peaks, count = np.maximum.accumulate(np.maximum(distances, before.peak)), lengths.get(FEATURES, 0)
            lead = max(ticks_in(lengths.get(name, 0), own) for name, own in rhythm.periods.items())
            is_dead = count == 0 or lead - ticks_in(count, period) > rhythm.lag
            memory = Memory(count, float(peaks[-1]) if len(peaks) else before.peak)
            tracks.append(Track(memory, peaks, count if is_dead else math.inf, rhythm.control_steps / period))
        return tracks

    def _distances(self, episodes: Episodes) -> list[Floats]:
        """Short episodes are measured together, since each call widens the reference."""
        found: list[Floats] = []
        batch, size = [], 0
        for number, rows in enumerate(episodes.features, 1):
            batch.append(np.empty((0, self.rows.shape[1])) if rows is None else rows)
            size += len(batch[-1])
            if size >= _ROWS_AT_ONCE or number == len(episodes.features):
                distances = self.scores(np.concatenate(batch, dtype=np.float64))
                found += np.split(distances, np.cumsum(list(map(len, batch)))[:-1])
                batch, size = [], 0
        return found
