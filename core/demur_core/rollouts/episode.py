"""Folds an episode's new steps into its progress so far, and reads the episode's scores from that.

A *stream* is one of the inputs, such as the actions or the positions of the tool's centre point (`tcp`). A
*signal* is a number for each step, either worked out from a stream or sent by the caller. Each signal gives
two scores: its peak, as `max_stall`, and the peak of its running sum, as `sum_stall`.

A *chunk* is the H actions that a policy plans at once, and the *ensemble* is M models' actions for each step.
*Features* are a row of the policy's own numbers for each step, and are only counted here.
"""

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
from demur_core.rollouts.grippers import TwoValuedColumn
from demur_core.rollouts.motion import Motion, MotionOptions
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
OVERRIDABLE_SIGNALS = frozenset({"chunk_magnitude", "chunk_jump", "chunk_spread"})
# Where features are listed beside the signals, they go by the one name that no signal can have.
FEATURES = ""
_NO_STEPS = Signal()


class Steps(NamedTuple):
    """Holds an episode's new steps: finite float64, at least one in each stream that is given."""

    # By name: actions [T, D], tcp [T, 2 or 3], ensemble [T, M, D] and chunks [T, samples, H, D].
    streams: dict[str, Floats]
    own_signals: dict[str, Floats]  # those that the caller worked out: each [T], with NaN for null
    features: NDArray[Any] | None = None  # [T, F], in the type that they came in


class StreamOptions(NamedTuple):
    """Says how an episode's streams are to be read."""

    rotations: Rotations = Rotations()
    stride: int = 1  # the actions of each chunk that are executed
    bounds: tuple[Floats, Floats] | None = None  # each action column's low and high, which scale the ensemble
    watched: MotionOptions = MotionOptions()  # how the actions' acceleration and stalls are measured
    yielded: frozenset[str] = frozenset()  # built-in signals whose names the caller's own have taken

    def stream_of(self, signal: str) -> str | None:
        """Return the stream that a built-in signal comes from, or None for a signal of the caller's own."""
        if signal in self.yielded:
            return None
        return STREAM_OF.get(signal)


@dataclass(slots=True)
class Progress:
    """Holds all that later steps need of earlier ones. Its size does not grow with the episode."""

    motions: dict[str, Motion] = field(default_factory=dict)  # of the actions and of the tcp
    last_plan: Floats | None = None  # the last chunk, from its last executed row on
    signals: dict[str, Signal] = field(default_factory=dict)
    feature_steps: int = 0

    def lengths(self) -> dict[str, int]:
        """Count the steps so far of each signal, and of the features."""
        lengths = {name: signal.steps for name, signal in self.signals.items()}
        if self.feature_steps:
            lengths[FEATURES] = self.feature_steps
        return lengths

    def scores(self, signals: Iterable[str]) -> list[float]:
        """List each signal's peak and peak sum, and last the most steps of any of them or of the features.

        Both scores are NaN until the signal's first value.
        """
        scores: list[float] = []
        most_steps = self.feature_steps
        for name in signals:
            signal = self.signals.get(name, _NO_STEPS)
            if signal.steps > most_steps:
                most_steps = signal.steps
            if signal.first_value is None:
                scores += math.nan, math.nan
            else:
                scores += signal.peak, signal.peak_total
        return [*scores, most_steps]


class EpisodeUpdate(NamedTuple):
    """Holds what new steps did to an episode: its progress before and after, and their own values."""

    before: Progress
    progress: Progress
    values: dict[str, Floats]  # signal -> its value at each new step
    execution_variability: Floats | None  # [T, D]: the ensemble's standard deviation, if one was sent

    def first_step_over(self, score: str, signal: str, threshold: float) -> int | None:
        """Find the first of the signal's new steps after which its score is over the threshold."""
        is_over = signal in self.values and self.progress.signals[signal].highest(score) > threshold
        if not is_over:
            return None
        start = self.before.signals.get(signal, _NO_STEPS)
        new = self.values[signal]

        def score_after(place: int) -> float:
            return signals.advance(start, new[: place + 1]).highest(score)

        # A score never falls, so bisection finds the step.
        return start.steps + bisect.bisect_right(range(len(new)), threshold, key=score_after)


@lru_cache(maxsize=1024)  # each step asks it of the same few scores, several times
def signal_of(score: str) -> str | None:
    """Return the signal behind a score such as `max_stall` or `sum_stall`, or None for any other score."""
    if score.startswith(("max_", "sum_")):
        return score.partition("_")[2]
    return None


def advance(progress: Progress, steps: Steps, options: StreamOptions) -> EpisodeUpdate:
    """Work out the signals of the new steps, and fold them into a copy of the progress."""
    streams = steps.streams
    rotations = options.rotations
    motions = dict(progress.motions)
    last_plan = progress.last_plan
    variability = None
    values: dict[str, Floats] = {}

    if "actions" in streams:
        moved = motion.advance(motions.get("actions"), streams["actions"], rotations, options.watched)
        motions["actions"], values["action_acceleration"], values["stall"] = moved
    if "tcp" in streams:
        moved = motion.advance(motions.get("tcp"), streams["tcp"], Rotations(), MotionOptions())
        motions["tcp"], values["tcp_acceleration"], _ = moved
    if "ensemble" in streams:
        variability = disagreement.execution_variability(streams["ensemble"], rotations, options.bounds)
        values["variability"] = variability.mean(-1)
    if "chunks" in streams:
        last_plan, chunk_signals = chunks.advance(last_plan, streams["chunks"], options.stride, rotations)
        for name in options.yielded:
            chunk_signals.pop(name, None)
        values |= chunk_signals
    values |= steps.own_signals

    summaries = dict(progress.signals)
    for name, new in values.items():
        summaries[name] = signals.advance(summaries.get(name, _NO_STEPS), new)
    feature_steps = progress.feature_steps
    if steps.features is not None:
        feature_steps += len(steps.features)
    after = Progress(motions, last_plan, summaries, feature_steps)
    return EpisodeUpdate(progress, after, values, variability)


@cache
def load_loops() -> None:
    """Compile or load what `advance` needs, which a robot's first step must not wait for."""
    streams = {"actions": checks.finite(np.zeros((1, 1)), ""), "chunks": np.zeros((1, 1, 1, 1))}
    with_a_gripper = StreamOptions(watched=MotionOptions(two_valued=[TwoValuedColumn(0, 0, 1)]))
    with_an_angle = StreamOptions(Rotations(angles=[0]))
    for options in (with_a_gripper, with_an_angle):
        update = advance(Progress(), Steps(streams, {}), options)
        update.progress.motions["actions"].instabilities()
