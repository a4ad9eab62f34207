"""An episode's streams, folded into its progress so far."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_core import checks
from demur_core.arrays import Floats
from demur_core.rollouts import chunks, disagreement, motion, signals
from demur_core.rollouts.grippers import TwoValued
from demur_core.rollouts.motion import Motion, Watched
from demur_core.rollouts.rotations import Rotations
from demur_core.rollouts.signals import Signal

# Each built-in signal, and the stream that it comes from.
STREAM_OF = {
    "action_acceleration": "actions",
    "stall": "actions",
    "tcp_acceleration": "tcp",
    "variability": "ensemble",
    "chunk_disagreement": "chunks",
    "chunk_magnitude": "chunks",
    "chunk_jump": "chunks",
    "chunk_spread": "chunks",
}
# Callers had signals of these names before they were built in, so a caller's own takes the name.
YIELDING = frozenset({"chunk_magnitude", "chunk_jump", "chunk_spread"})
# Where features are listed beside the signals, they go by the one name that no signal can have.
FEATURES = ""
_UNBEGUN = Signal()


class Steps(NamedTuple):
    """New steps: finite float64, at least one in each stream that is given."""

    streams: dict[
        str, Floats
    ]  # actions [T, D], tcp [T, 2 or 3], ensemble [T, M, D], chunks [T, samples, H, D]
    own_signals: dict[str, Floats]  # each [T], NaN for null
    features: NDArray[Any] | None = None  # [T, F], in the type that they came in


class Options(NamedTuple):
    rotations: Rotations = Rotations()
    stride: int = 1
    bounds: tuple[Floats, Floats] | None = None
    watched: Watched = Watched()  # of the actions
    yielded: frozenset[str] = frozenset()  # built-in signals whose names the caller's own have taken

    def stream_of(self, signal: str) -> str | None:
        """None for a signal of the caller's own."""
        return None if signal in self.yielded else STREAM_OF.get(signal)


@dataclass(slots=True)
class Progress:
    """All that later steps need of earlier ones. Its size does not grow with the episode."""

    motions: dict[str, Motion] = field(default_factory=dict)
    last_plan: Floats | None = None
    signals: dict[str, Signal] = field(default_factory=dict)
    feature_steps: int = 0

    def lengths(self) -> dict[str, int]:
        """The steps so far of each signal, and of the features."""
        lengths = {name: signal.steps for name, signal in self.signals.items()}
        return lengths | {FEATURES: self.feature_steps} if self.feature_steps else lengths

    def scores(self, signals: Iterable[str]) -> list[float]:
        """Give each signal's peak and peak sum, NaN until its first value, and then the longest's steps."""
        scores: list[float] = []
        clock = self.feature_steps
        for name in signals:
            signal = self.signals.get(name, _UNBEGUN)
            if signal.steps > clock:
                clock = signal.steps
            if signal.first_value is None:
                scores += math.nan, math.nan
            else:
                scores += signal.peak, signal.peak_total
        return [*scores, clock]


class Update(NamedTuple):
    before: Progress
    progress: Progress
    values: dict[str, Floats]  # signal -> its value at each new step
    execution_variability: Floats | None

    def first_step_over(self, score: str, signal: str, threshold: float) -> int | None:
        """Find the first of the signal's new steps after which its score is over the threshold."""
        if signal not in self.values or not self.progress.signals[signal].highest(score) > threshold:
            return None
        start, new = self.before.signals.get(signal, _UNBEGUN), self.values[signal]

        def score_after(place: int) -> float:
            return signals.advance(start, new[: place + 1]).highest(score)

        return start.steps + bisect.bisect_right(range(len(new)), threshold, key=score_after)


@lru_cache(maxsize=1024)  # each step asks it of the same few scores, several times
def signal_of(score: str) -> str | None:
    return score[len("max_") :] if score.startswith(("max_", "sum_")) else None


def advance(progress: Progress, steps: Steps, options: Options) -> Update:
    streams, rotations = steps.streams, options.rotations
    motions, last_plan, variability = dict(progress.motions), progress.last_plan, None
    values: dict[str, Floats] = {}

    if "actions" in streams:
        moved = motion.advance(motions.get("actions"), streams["actions"], rotations, options.watched)
        motions["actions"], values["action_acceleration"], values["stall"] = moved
    if "tcp" in streams:
        moved = motion.advance(motions.get("tcp"), streams["tcp"], Rotations(), Watched())
        motions["tcp"], values["tcp_acceleration"], _ = moved
    if "ensemble" in streams:
        variability = disagreement.execution_variability(streams["ensemble"], rotations, options.bounds)
        values["variability"] = variability.mean(-1)
    if "chunks" in streams:
        last_plan, found = chunks.advance(last_plan, streams["chunks"], options.stride, rotations)
        for name in options.yielded:
            found.pop(name, None)
        values |= found
    values |= steps.own_signals

    tracked = dict(progress.signals)
    for name, new in values.items():
        tracked[name] = signals.advance(tracked.get(name, _UNBEGUN), new)
    feature_steps = progress.feature_steps + (0 if steps.features is None else len(steps.features))
    return Update(progress, Progress(motions, last_plan, tracked, feature_steps), values, variability)


@cache
def load_loops() -> None:
    """Compile or load what `advance` needs, which a robot's first step must not wait for."""
    streams = {"actions": checks.finite(np.zeros((1, 1)), ""), "chunks": np.zeros((1, 1, 1, 1))}
    for options in (Options(watched=Watched(two_valued=[TwoValued(0, 0, 1)])), Options(Rotations([0]))):
        advance(Progress(), Steps(streams, {}), options).progress.motions["actions"].instabilities()
