"""Novelty: how far an item's features lie from those that a calibration saw.

A calibration keeps some of its rows of features as a *reference*. The score `novelty` is a new row's distance
from those, by direction alone, and a `NoveltyGate` abstains where that is large. In an episode, a *tick* is a
step of the slowest input, and the `Rhythm` says how many steps each input takes to a tick.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.deciding.learned.stored import ArrayReader, NoveltyParts, Rhythm
from demur.scoring.items.episodes import EpisodeMemory, Episodes, Track
from demur.scoring.items.scored import NOVELTY
from demur_core.arrays import Floats
from demur_core.errors import NotEnoughEvidenceError
from demur_core.learned import novelty
from demur_core.learned.rhythm import ticks_in
from demur_core.rollouts.episode import FEATURES

_MOST_ROWS = 2000  # in a reference
_MOST_NUMBERS = 2**23  # in all its rows together
_ROWS_AT_ONCE = 4096


def most_reference_rows(n_features: int) -> int:
    return min(_MOST_ROWS, _MOST_NUMBERS // n_features)


@dataclass(frozen=True)
class NoveltyReference:
    """Holds the rows of features, as directions, that new ones are compared with."""

    parts: NoveltyParts
    rows: novelty.Directions

    @classmethod
    def of(cls, features: NDArray[Any], share: float, rhythm: Rhythm | None = None) -> Self:
        """Make a reference of some rows. A row of zeros has no direction, and is left out."""
        rows = novelty.directions(features)
        rows = rows[rows.any(axis=1)]
        if len(rows) == 0:
            raise NotEnoughEvidenceError("Novelty needs features that are not all zeros.")
        return cls(NoveltyParts(share=share, n_rows=len(rows), rhythm=rhythm), rows)

    @classmethod
    def read(cls, parts: NoveltyParts, n_features: int, arrays: ArrayReader) -> Self:
        """Rebuild a stored reference. Raise ValueError if its array does not fit its parts."""
        if parts.rhythm is not None and FEATURES not in parts.rhythm.periods:
            raise ValueError("its periods are of other inputs")
        return cls(parts, arrays.take("reference", parts.n_rows, n_features, dtype=np.int16))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"reference": self.rows}

    def scores(self, features: NDArray[Any]) -> Floats:
        return novelty.distances(features, self.rows)

    def follow(self, episodes: Episodes) -> list[Track]:
        """Track each episode's novelty, which is the greatest distance so far.

        Features that are missing, or fall too far behind the other inputs, stop the episode.
        """
        rhythm = self.parts.rhythm
        assert rhythm is not None
        period = rhythm.periods[FEATURES]
        tracks = []
        for number, distances in enumerate(self._distances(episodes)):
            before = episodes.memory(number, NOVELTY, EpisodeMemory())
            peaks = np.maximum.accumulate(np.maximum(distances, before.peak))
            peak = float(peaks[-1]) if len(peaks) else before.peak

            lengths = episodes.updates[number].progress.lengths()
            n_rows = lengths.get(FEATURES, 0)
            leading_tick = max(
                ticks_in(lengths.get(name, 0), steps) for name, steps in rhythm.periods.items()
            )
            is_dead = n_rows == 0 or leading_tick - ticks_in(n_rows, period) > rhythm.lag
            silent_from = n_rows if is_dead else math.inf
            # This track counts rows of features in place of ticks.
            tracks.append(
                Track(EpisodeMemory(n_rows, peak), peaks, silent_from, rhythm.control_steps / period)
            )
        return tracks

    def _distances(self, episodes: Episodes) -> list[Floats]:
        """Return the distances of each episode's new rows.

        Short episodes are measured together, since each measuring first widens the reference's 16-bit
        numbers.
        """
        by_episode: list[Floats] = []
        batch = []
        n_rows = 0
        for count, rows in enumerate(episodes.features, 1):
            if rows is None:
                rows = np.empty((0, self.rows.shape[1]))
            batch.append(rows)
            n_rows += len(rows)
            if n_rows >= _ROWS_AT_ONCE or count == len(episodes.features):
                distances = self.scores(np.concatenate(batch, dtype=np.float64))
                ends = np.cumsum(list(map(len, batch)))
                by_episode += np.split(distances, ends[:-1])
                batch = []
                n_rows = 0
        return by_episode
