"""The learned score of episodes: a small network that tells failures from successes as the steps come.

`prepare` makes a `TrainingSet` from a calibration's teaching episodes, and that trains an `EpisodeScore`. The
network reads one row for each *tick*, a step of the episode's slowest stream, which `timing.py` makes. An
episode gets the same score whether it is sent whole or a few steps at a time.

Its *inputs* are the episode's features and its *signals*, each of which is one number for each step. A
signal's *warm-up* is the steps that it may take to give its first value.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from demur.deciding.learned.segments import commonest_segments, segment_places
from demur.deciding.learned.stored import ArrayReader, EpisodeScoreParts
from demur.deciding.learned.timing import TickMaker, find_rhythm, usual_inputs
from demur.scoring.items.episodes import EpisodeMemory, Episodes, Track
from demur.scoring.items.scored import LEARNED
from demur_core.arrays import Flags, Floats, Integers
from demur_core.errors import NotEnoughEvidenceError
from demur_core.learned import detector
from demur_core.learned.columns import N_KNOTS, whitening
from demur_core.learned.detector import Examples, InputScaling
from demur_core.learned.network import HIDDEN, Network
from demur_core.rollouts.episode import FEATURES, Progress
from demur_core.rollouts.signals import allowed_warm_up

_MOST_COMPONENTS = 32  # to which the features are reduced
_WHITENING_ROWS = 4000  # of features, from which those components are found


@dataclass(frozen=True)
class EpisodeScore:
    """A trained network, with all that turns an episode's steps into its input."""

    tick_maker: TickMaker
    footing: InputScaling  # puts the network's terms on a common scale, in each segment
    network: Network

    @classmethod
    def read(cls, parts: EpisodeScoreParts, n_features: int, arrays: ArrayReader) -> Self:
        """Rebuild a stored score. Raise ValueError if its parts and its arrays do not fit each other."""
        inputs = set(parts.warm_ups)
        if n_features > 0:
            inputs.add(FEATURES)
        if parts.rhythm.periods.keys() != inputs:
            raise ValueError("its periods are of other inputs")
        n_signals = len(parts.warm_ups)
        n_segments = len(parts.segments) + 1  # the last stands for all others
        n_terms = detector.n_terms(n_signals, parts.n_components)
        tick_maker = TickMaker(
            parts,
            arrays.take("feature_centre", n_features),
            arrays.take("feature_matrix", n_features, parts.n_components),
        )
        footing = InputScaling(
            arrays.take("knots", n_signals, N_KNOTS),
            arrays.take("centres", n_segments, n_terms),
            arrays.take("scales", n_segments, n_terms),
        )
        network = Network(
            arrays.take("weights", n_terms, HIDDEN),
            arrays.take("biases", n_segments, HIDDEN),
            arrays.take("output", HIDDEN + 1),
        )
        return cls(tick_maker, footing, network)

    def arrays(self) -> dict[str, Floats]:
        """Return the arrays to store, by the names that `read` asks for."""
        of_features = {
            "feature_centre": self.tick_maker.feature_centre,
            "feature_matrix": self.tick_maker.feature_matrix,
        }
        return of_features | self.footing._asdict() | self.network._asdict()

    @property
    def parts(self) -> EpisodeScoreParts:
        return self.tick_maker.parts

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.parts.segments)}

    @cached_property
    def _start(self) -> EpisodeMemory:
        """The memory with which an episode begins."""
        size = detector.n_remembered(len(self.parts.warm_ups), self.parts.n_components)
        return EpisodeMemory(values=np.zeros(size))

    def follow(self, episodes: Episodes) -> list[Track]:
        """Run the network over each episode's new ticks, from where its last call left off."""
        tracks = []
        for number, segment in enumerate(segment_places(episodes, self._places).tolist()):
            before = episodes.memory(number, LEARNED, self._start)
            features = episodes.features[number] if len(self.tick_maker.feature_centre) else None
            ticks, silent_from, waiting = self.tick_maker.new_ticks(
                episodes.updates[number], features, before
            )
            values = before.values.copy()  # which the network brings up to date
            peaks = detector.follow(
                self.footing, self.network, ticks, segment, before.ticks, before.peak, values
            )
            peak = float(peaks[-1]) if len(peaks) else before.peak
            after = EpisodeMemory(before.ticks + len(peaks), peak, values, waiting)
            tracks.append(Track(after, peaks, silent_from, self.parts.rhythm.control_steps))
        return tracks


class TrainingSet(NamedTuple):
    """Labelled episodes, prepared once for the several networks that are trained on them."""

    tick_maker: TickMaker
    examples: Examples
    numbers: Integers  # each example's place among the episodes; an episode with no tick is no example
    left_out: list[str]  # the inputs that too few episodes have

    def train(self, without: Integers | None = None) -> EpisodeScore:
        """Train a network on the examples, or on all but some episodes."""
        is_used = ~np.isin(self.numbers, [] if without is None else without)
        return EpisodeScore(self.tick_maker, self.examples.footing, self.examples.train(is_used))


def prepare(episodes: Episodes, correct: Flags, chosen: Integers, alpha: Fraction) -> TrainingSet:
    """Turn the chosen episodes into examples to train on. `alpha` is the guarantee's."""
    tick_maker = _fit_tick_maker(episodes, correct, chosen, alpha)
    parts = tick_maker.parts
    ticks = [
        tick_maker.new_ticks(episodes.updates[n], episodes.features[n], EpisodeMemory()).rows for n in chosen
    ]
    numbers = chosen[[len(rows) > 0 for rows in ticks]]
    if correct[numbers].all() or not correct[numbers].any():
        raise NotEnoughEvidenceError(
            "A learned score needs successes and failures that have the same streams."
        )
    places = segment_places(episodes, {name: place for place, name in enumerate(parts.segments)})
    examples = detector.examples(
        [rows for rows in ticks if len(rows)],
        len(parts.warm_ups),
        places[numbers],
        len(parts.segments),
        ~correct[numbers],
    )
    all_inputs = {name for number in chosen for name in episodes.updates[number].progress.lengths()}
    return TrainingSet(tick_maker, examples, numbers, sorted(all_inputs - parts.rhythm.periods.keys()))


def _fit_tick_maker(episodes: Episodes, correct: Flags, chosen: Integers, alpha: Fraction) -> TickMaker:
    """Find which inputs the chosen episodes share, how those keep time, and how to reduce the features."""
    progresses = [episodes.updates[number].progress for number in chosen]
    of_successes = list(compress(progresses, correct[chosen]))
    names = usual_inputs([_started_inputs(progress) for progress in progresses])
    signals = [name for name in names if name != FEATURES]

    # A signal that starts too late stops its episode. All together may so stop alpha / 2 of the successes.
    warm_ups = {}
    for name in signals:
        good_signals = [progress.signals.get(name) for progress in of_successes]
        warm_ups[name], _ = allowed_warm_up(good_signals, alpha / 2 / len(signals))
    rhythm = find_rhythm(episodes, [progress.lengths() for progress in of_successes], names)

    centre: Floats = np.zeros(0)
    matrix: Floats = np.zeros((0, 0))
    if FEATURES in names:
        rows = episodes.sample_features(chosen, _WHITENING_ROWS)
        centre, matrix = whitening(rows.astype(np.float64), _MOST_COMPONENTS)
    parts = EpisodeScoreParts(
        warm_ups=warm_ups,
        segments=commonest_segments(episodes, chosen),
        n_components=matrix.shape[1],
        rhythm=rhythm,
    )
    return TickMaker(parts, centre, matrix)


def _started_inputs(progress: Progress) -> list[str]:
    """Name the inputs of an episode that have had a value."""
    return [
        name
        for name in progress.lengths()
        if name == FEATURES or progress.signals[name].first_value is not None
    ]
