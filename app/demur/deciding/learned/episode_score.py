"""The learned score of episodes, whole or a few steps at a time."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from demur.deciding.learned.segments import commonest_segments, segment_places
from demur.deciding.learned.stored import ArrayReader, EpisodeScoreParts
from demur.deciding.learned.timing import find_rhythm, usual_inputs
from demur.scoring.items.episodes import Episodes, Memory, Track
from demur.scoring.items.scored import LEARNED
from demur_core.arrays import Flags, Floats, Integers
from demur_core.errors import InputError, NotEnoughEvidenceError
from demur_core.learned import detector, rhythm
from demur_core.learned.columns import N_KNOTS, own_doubles, project, whitening
from demur_core.learned.detector import Examples, Footing
from demur_core.learned.network import HIDDEN, Network
from demur_core.rollouts.episode import FEATURES, Update
from demur_core.rollouts.signals import allowed_warm_up

MAX_TICKS_AHEAD = 256

_COMPONENTS, _WHITENING_ROWS = 32, 4000
_NO_VALUES = np.empty(0)


class Ticked(NamedTuple):
    ticks: Floats  # the new ones, [T, signals + components]
    silent_from: float  # the first tick that should have come and did not
    waiting: list[Floats] | None  # each input's rows for later ticks; None if there will be none


@dataclass(frozen=True)
class Inputs:
    """What brings an episode's signals and features into step."""

    parts: EpisodeScoreParts
    feature_centre: Floats
    feature_matrix: Floats

    @cached_property
    def _periods(self) -> list[tuple[str, float]]:
        """Signals first, as the detector has them."""
        periods = self.parts.rhythm.periods
        return [(name, periods[name]) for name in (*self.parts.warm_ups, FEATURES) if name in periods]

    def tick(self, update: Update, features: NDArray[Any] | None, before: Memory) -> Ticked:
        progress, warm_ups, width = update.progress, self.parts.warm_ups, self.parts.n_components
        if before.waiting is None:
            return Ticked(np.empty((0, len(warm_ups) + width)), before.ticks, None)
        silent, reached, rows = math.inf, [], []
        for name, period in self._periods:
            if name == FEATURES:
                reached.append(rhythm.ticks_in(progress.feature_steps, period))
                rows.append(self._components(features))
                continue
            signal = progress.signals.get(name)
            reached.append(0 if signal is None else rhythm.ticks_in(signal.steps, period))
            rows.append(update.values.get(name, _NO_VALUES)[:, None])
            if (step := 0 if signal is None else signal.silent_from(warm_ups[name])) is not None:
                silent = min(silent, rhythm.ticks_in(step, period))
        ready, lead = int(min(*reached, silent)), max(reached)
        count = ready - before.ticks
        if not before.waiting and all(len(each) == count for each in rows) and self._is_in_step:
            return Ticked(np.concatenate(rows, axis=1), silent, [])

        ticks, waiting = self._pooled(rows, before, count)
        if ready == silent or lead - ready > max(MAX_TICKS_AHEAD, self.parts.rhythm.lag):
            return Ticked(ticks, ready, None)
        return Ticked(ticks, ready if lead - ready > self.parts.rhythm.lag else silent, waiting)

    @cached_property
    def _is_in_step(self) -> bool:
        return all(period == 1 for _, period in self._periods)

    def _components(self, features: NDArray[Any] | None) -> Floats:
        if features is None:
            return np.empty((0, self.feature_matrix.shape[1]))
        return project(own_doubles(features), self.feature_centre, self.feature_matrix)

    def _pooled(self, rows: list[Floats], before: Memory, count: int) -> tuple[Floats, list[Floats]]:
        kept, columns, waiting = before.waiting or [_NO_VALUES] * len(rows), [], []
        if len(kept) != len(rows) or count < 0:
            raise _misfit()
        for (_, period), new, old in zip(self._periods, rows, kept, strict=True):
            taken = rhythm.rows_for(before.ticks + count, period) - rhythm.rows_for(before.ticks, period)
            if (width := new.shape[1]) == 0:  # features that never varied
                waiting.append(_NO_VALUES)
                continue
            if len(old) % width or len(old) // width + len(new) < taken:
                raise _misfit()
            own = np.concatenate([old.reshape(-1, width), new])
            columns.append(rhythm.pooled(own, before.ticks, count, period))
            waiting.append(own[taken:].ravel())
        return np.concatenate([np.empty((count, 0)), *columns], axis=1), waiting if any(
            map(len, waiting)
        ) else []


@dataclass(frozen=True)
class EpisodeScore:
    inputs: Inputs
    footing: Footing
    network: Network

    @classmethod
    def read(cls, parts: EpisodeScoreParts, n_features: int, arrays: ArrayReader) -> Self:
        if parts.rhythm.periods.keys() != {*parts.warm_ups, *[FEATURES] * (n_features > 0)}:
            raise ValueError("its periods are of other inputs")
        n_signals, n_segments = len(parts.warm_ups), len(parts.segments) + 1
        n_terms, take = detector.n_terms(n_signals, parts.n_components), arrays.take
        return cls(
            Inputs(
                parts,
                take("feature_centre", n_features),
                take("feature_matrix", n_features, parts.n_components),
            ),
            Footing(
                take("knots", n_signals, N_KNOTS),
                *(take(n, n_segments, n_terms) for n in ("centres", "scales")),
            ),
            Network(
                take("weights", n_terms, HIDDEN),
                take("biases", n_segments, HIDDEN),
                take("output", HIDDEN + 1),
            ),
        )

    def arrays(self) -> dict[str, Floats]:
        features = {
            "feature_centre": self.inputs.feature_centre,
            "feature_matrix": self.inputs.feature_matrix,
        }
        return features | self.footing._asdict() | self.network._asdict()

    @property
    def parts(self) -> EpisodeScoreParts:
        return self.inputs.parts

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.parts.segments)}

    @cached_property
    def _start(self) -> Memory:
        return Memory(
            values=np.zeros(detector.n_remembered(len(self.parts.warm_ups), self.parts.n_components))
        )

    def follow(self, episodes: Episodes) -> list[Track]:
        tracks, start, rate = [], self._start, self.parts.rhythm.control_steps
        for number, segment in enumerate(segment_places(episodes, self._places).tolist()):
            before = episodes.memory(number, LEARNED, start)
            features = episodes.features[number] if len(self.inputs.feature_centre) else None
            ticks, silent, waiting = self.inputs.tick(episodes.updates[number], features, before)
            values = before.values.copy()
            peaks = detector.follow(
                self.footing, self.network, ticks, segment, before.ticks, before.peak, values
            )
            peak = float(peaks[-1]) if len(peaks) else before.peak
            tracks.append(
                Track(Memory(before.ticks + len(peaks), peak, values, waiting), peaks, silent, rate)
            )
        return tracks


class Lesson(NamedTuple):
    """Labelled episodes, prepared once for the several networks that are trained on them."""

    inputs: Inputs
    examples: Examples
    numbers: Integers  # of the examples among the episodes; one whose inputs never came is none
    left_out: list[str]  # signals

    def score(self, without: Integers | None = None) -> EpisodeScore:
        used = ~np.isin(self.numbers, [] if without is None else without)
        return EpisodeScore(self.inputs, self.examples.footing, self.examples.train(used))


def prepare(episodes: Episodes, correct: Flags, chosen: Integers, alpha: Fraction) -> Lesson:
    """The warm-ups are allowed a share of `alpha` between them, as a plain score's is."""
    progresses = [episodes.updates[number].progress for number in chosen]
    lengths = [each.lengths() for each in progresses]
    started = [
        {name: n for name, n in own.items() if name == FEATURES or each.signals[name].first_value is not None}
        for own, each in zip(lengths, progresses, strict=True)
    ]
    names = usual_inputs(started)
    signals, good = [name for name in names if name != FEATURES], np.flatnonzero(correct[chosen])
    warm_ups = {
        name: allowed_warm_up([progresses[n].signals.get(name) for n in good], alpha / 2 / len(signals))[0]
        for name in signals
    }
    timing = find_rhythm(episodes, [lengths[n] for n in good], names)
    centre, matrix = _whitening(episodes, chosen) if FEATURES in names else (np.zeros(0), np.zeros((0, 0)))
    segments = commonest_segments(episodes, chosen)
    parts = EpisodeScoreParts(
        warm_ups=warm_ups, segments=segments, n_components=matrix.shape[1], rhythm=timing
    )
    inputs = Inputs(parts, centre, matrix)

    ticks = [inputs.tick(episodes.updates[n], episodes.features[n], Memory()).ticks for n in chosen]
    numbers = chosen[[len(each) > 0 for each in ticks]]
    if len({*correct[numbers].tolist()}) < 2:
        raise NotEnoughEvidenceError(
            "A learned score needs successes and failures that have the same streams."
        )
    places = segment_places(episodes, {name: place for place, name in enumerate(segments)})
    examples = detector.examples(
        [each for each in ticks if len(each)], len(signals), places[numbers], len(segments), ~correct[numbers]
    )
    return Lesson(inputs, examples, numbers, sorted(set().union(*lengths) - {*names}))


def _whitening(episodes: Episodes, chosen: Integers) -> tuple[Floats, Floats]:
    rows = episodes.sample_features(chosen, _WHITENING_ROWS)
    return whitening(rows.astype(np.float64), _COMPONENTS)


def _misfit() -> InputError:
    return InputError(("episodes",), "hold a state that does not fit this calibration's learned score")
