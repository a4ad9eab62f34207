"""Bringing an episode's inputs into step, for the scores that read several at once.

The *inputs* are an episode's signals and its features, and they may come at different rates. A *tick* is a
step of the slowest. Calibrating finds the `Rhythm`, which says how many steps each input takes to a tick. A
`TickMaker` then pools each input's steps into one row for each tick, and keeps the steps of any input that is
ahead for a later call. A *signal* is one number for each step. It falls *silent* if it has no value by the
end of its allowed *warm-up*, or stops having one.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.deciding.learned.stored import EpisodeScoreParts, Rhythm
from demur.scoring.items.episodes import EpisodeMemory, Episodes
from demur_core.arrays import Floats
from demur_core.errors import InputError, NotEnoughEvidenceError
from demur_core.learned import rhythm
from demur_core.learned.columns import contiguous_copy, project
from demur_core.rollouts.episode import FEATURES, EpisodeUpdate

MAX_TICKS_AHEAD = 256  # if an input leads by more, no more ticks are made, so that few rows ever wait

_NO_VALUES = np.empty(0)


def usual_inputs(inputs_of_episodes: Sequence[Iterable[str]]) -> list[str]:
    """Name the inputs that most of the episodes have."""
    counts = Counter(name for inputs in inputs_of_episodes for name in inputs)
    return sorted(name for name, count in counts.items() if count > len(inputs_of_episodes) / 2)


def find_rhythm(episodes: Episodes, lengths: Sequence[Mapping[str, int]], inputs: Sequence[str]) -> Rhythm:
    """Find how some inputs keep time, from the number of steps that each has in several episodes."""
    complete = [of_episode for of_episode in lengths if of_episode.keys() >= set(inputs)]
    table = np.array([[of_episode[name] for name in inputs] for of_episode in complete])
    if table.size == 0:
        raise NotEnoughEvidenceError("The episodes share too few streams. Send the same ones for each.")
    periods = rhythm.find_periods(table, episodes.options.stride)
    lags = []
    for row in table.tolist():
        ticks = list(map(rhythm.ticks_in, row, periods))
        lags.append(max(ticks) - min(ticks))
    return Rhythm(
        periods=dict(zip(inputs, periods, strict=True)),
        lag=rhythm.usual_lag(lags, periods),
        control_steps=float(max(map(episodes.control_step, periods, inputs))),
    )


class NewTicks(NamedTuple):
    """The ticks that one call's steps complete in an episode."""

    rows: Floats  # [ticks, signals + components]
    silent_from: float  # the first tick that should have come and did not
    waiting: list[Floats] | None  # each input's rows for later ticks; None if there will be none


@dataclass(frozen=True)
class TickMaker:
    """Turns an episode's signals and features into one row for each tick."""

    parts: EpisodeScoreParts
    # These two reduce the features to a few components.
    feature_centre: Floats
    feature_matrix: Floats

    @cached_property
    def _periods(self) -> list[tuple[str, float]]:
        """Each input's name and its steps to a tick. Signals come first, as the detector has them."""
        periods = self.parts.rhythm.periods
        return [(name, periods[name]) for name in (*self.parts.warm_ups, FEATURES) if name in periods]

    @cached_property
    def _is_in_step(self) -> bool:
        return all(period == 1 for _, period in self._periods)

    def new_ticks(
        self, update: EpisodeUpdate, features: NDArray[Any] | None, before: EpisodeMemory
    ) -> NewTicks:
        """Make the ticks that all the inputs have now reached, from the new steps and those that waited."""
        progress = update.progress
        warm_ups = self.parts.warm_ups
        if before.waiting is None:  # an input has died
            return NewTicks(np.empty((0, len(warm_ups) + self.parts.n_components)), before.ticks, None)

        silent_from = math.inf
        ticks_reached = []
        new_rows = []
        for name, period in self._periods:
            if name == FEATURES:
                ticks_reached.append(rhythm.ticks_in(progress.feature_steps, period))
                new_rows.append(self._components(features))
                continue
            new_rows.append(update.values.get(name, _NO_VALUES)[:, None])
            signal = progress.signals.get(name)
            if signal is None:
                ticks_reached.append(0)
                silent_step: int | None = 0
            else:
                ticks_reached.append(rhythm.ticks_in(signal.steps, period))
                silent_step = signal.silent_from(warm_ups[name])
            if silent_step is not None:
                silent_from = min(silent_from, rhythm.ticks_in(silent_step, period))

        n_complete = int(min(*ticks_reached, silent_from))
        n_new = n_complete - before.ticks
        if not before.waiting and all(len(rows) == n_new for rows in new_rows) and self._is_in_step:
            return NewTicks(np.concatenate(new_rows, axis=1), silent_from, [])

        ticks, waiting = self._pooled(new_rows, before, n_new)
        lag = max(ticks_reached) - n_complete
        allowed_lag = self.parts.rhythm.lag
        if n_complete == silent_from or lag > max(MAX_TICKS_AHEAD, allowed_lag):
            return NewTicks(ticks, n_complete, None)
        if lag > allowed_lag:  # an input is late, but may yet catch up
            return NewTicks(ticks, n_complete, waiting)
        return NewTicks(ticks, silent_from, waiting)

    def _components(self, features: NDArray[Any] | None) -> Floats:
        if features is None:
            return np.empty((0, self.feature_matrix.shape[1]))
        return project(contiguous_copy(features), self.feature_centre, self.feature_matrix)

    def _pooled(
        self, new_rows: list[Floats], before: EpisodeMemory, n_new: int
    ) -> tuple[Floats, list[Floats]]:
        """Pool each input's rows into `n_new` ticks. Return those, and each input's rows that are left."""
        waited = before.waiting or [_NO_VALUES] * len(new_rows)
        if len(waited) != len(new_rows) or n_new < 0:
            raise _misfit()
        columns = [np.empty((n_new, 0))]
        waiting = []
        for (_, period), new, old in zip(self._periods, new_rows, waited, strict=True):
            n_taken = rhythm.rows_for(before.ticks + n_new, period) - rhythm.rows_for(before.ticks, period)
            width = new.shape[1]
            if width == 0:  # features that never varied
                waiting.append(_NO_VALUES)
                continue
            if len(old) % width or len(old) // width + len(new) < n_taken:
                raise _misfit()
            rows = np.concatenate([old.reshape(-1, width), new])
            columns.append(rhythm.pooled(rows, before.ticks, n_new, period))
            waiting.append(rows[n_taken:].ravel())
        if not any(map(len, waiting)):
            waiting = []
        return np.concatenate(columns, axis=1), waiting


def _misfit() -> InputError:
    return InputError(("episodes",), "hold a state that does not fit this calibration's learned score")
