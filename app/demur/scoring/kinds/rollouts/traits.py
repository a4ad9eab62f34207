"""The traits of episodes that scoring shows: how their streams keep time, and how large their values are.

Each is a `Range`: a span, `(lowest, highest)`, for every episode, and a rule that widens what a calibration
recorded into what it allows. An episode that leaves the allowed span is stopped.

A *stream* is one thing that is recorded at each step, and a *signal* is a number for each step. The *watched*
streams are those behind the scores that have a threshold.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import LEARNED
from demur.scoring.items.traits import NO_SPAN, GateDependencies, Range, Span, Traits
from demur.scoring.kinds.rollouts.streams import stream_of, streams_behind
from demur_core.arrays import Floats
from demur_core.checks import MAX_MAGNITUDE
from demur_core.rollouts.episode import FEATURES, StreamOptions, signal_of

_OFF_RATE = 1.5  # the factor by which a rate may be off, where the recorded rates were steady
_SLACK_STEPS = 2  # one stream may be sent a little ahead of another
_FAR_OUTSIDE = 3  # times the width of the recorded range
_LEAST_WIDTH = 1e-9  # so that rounding takes no constant signal outside
_TOO_SMALL = 4  # times less than the lowest, where the recorded values were steady
_TOO_LONG = 2  # times the longest episode


def traits_of(episodes: Episodes, reads: GateDependencies) -> Traits:
    """Report the rates of the watched streams and, under a learned alarm, the ranges of its inputs."""
    traits = _rates(episodes, streams_behind(tuple(reads.scores), episodes.options.yielded))
    if not reads.has_learned_score:
        return traits
    for signal in filter(None, map(signal_of, reads.learned_from)):
        values = [update.values.get(signal) for update in episodes.updates]
        traits[f"values of {signal}"] = _value_range(episodes, signal, values)
    if reads.features:
        largest = [None if rows is None else _largest_of_each(rows) for rows in episodes.features]
        traits["sizes of features"] = _value_range(episodes, FEATURES, largest)
    return traits | {"a number of steps": _length(episodes)}


def _rates(episodes: Episodes, watched: frozenset[str]) -> Traits:
    """Report how many steps each watched stream takes for each step of every other stream.

    A stream that is sent more sparsely than in the calibration has smaller sums, and may skip a peak.
    """
    traits: Traits = {}
    if not watched:
        return traits
    options = episodes.options
    steps_by_episode = []
    for update in episodes.updates:
        signals = update.progress.signals
        counted_by = _signal_of_each_stream(tuple(signals), options.yielded)
        steps_by_episode.append({stream: signals[name].steps for stream, name in counted_by.items()})
    streams = sorted({stream for steps in steps_by_episode for stream in steps})
    for stream in sorted(watched):
        for other in streams:
            if other != stream:
                counts = [(steps.get(stream, 0), steps.get(other, 0)) for steps in steps_by_episode]
                rate = _rate(counts, _slack(stream, options), _slack(other, options))
                traits[f"steps of {stream} for each of {other}"] = rate
    return traits


@lru_cache(maxsize=32)  # a robot's every step has the same signals
def _signal_of_each_stream(signals: tuple[str, ...], yielded: frozenset[str]) -> dict[str, str]:
    """Choose one signal of each stream, to count its steps by."""
    return {stream_of(signal, yielded): signal for signal in signals}


def _slack(stream: str, options: StreamOptions) -> int:
    """Return the steps by which a stream may run ahead. A chunk's actions may be sent all at once."""
    if stream == "chunks":
        return _SLACK_STEPS
    return max(_SLACK_STEPS, options.stride)


def _rate(counts: Sequence[tuple[int, int]], slack: int, other_slack: int) -> Range:
    """Make the range of one stream's rate against another's, from both streams' steps in each episode."""
    spans, lenient = [], []
    for n_steps, n_other_steps in counts:
        if not n_steps or not n_other_steps:
            spans.append(NO_SPAN)
            lenient.append(NO_SPAN)
            continue
        at_most = math.inf
        if n_other_steps > other_slack:
            at_most = (n_steps + slack) / (n_other_steps - other_slack)
        at_least = (n_steps - slack) / (n_other_steps + other_slack)
        spans.append((n_steps / n_other_steps, n_steps / n_other_steps))
        # The ends are swapped: a rate is too low only if the most that it can be is, and likewise too high.
        lenient.append((at_most, at_least))
    return Range(spans, _a_little_off, "calibrate again at these rates", lenient_spans=lenient)


def _a_little_off(lowest: float, highest: float) -> Span:
    """Widen the recorded rates, and by more where they vary, as a few episodes then show only a part."""
    factor = _OFF_RATE * highest / lowest
    return lowest / factor, highest * factor


def _value_range(episodes: Episodes, signal: str, new_values: Sequence[Floats | None]) -> Range:
    """Make the range of the values that a signal took in this call, for each episode.

    A learned score reads ranks, so to it a value a million times too large is just a large one.
    """

    def first_step_outside(number: int, allowed: Span) -> float:
        """Return the control step at which one episode's values first left the allowed span."""
        values = new_values[number]
        assert values is not None
        place = int(np.argmax((values < allowed[0]) | (values > allowed[1])))
        steps_before = episodes.updates[number].progress.lengths()[signal] - len(values)
        return episodes.control_step(steps_before + place, signal)

    spans = [NO_SPAN if values is None else _span(values) for values in new_values]
    remedy = "check its units, and calibrate again if such values are usual"
    return Range(spans, _far_outside, remedy, "novel", first_step_outside=first_step_outside)


def _span(values: Floats) -> Span:
    """Return the lowest and the highest of the values that are not NaN."""
    if len(values) == 1:  # as in most streamed calls
        value = values.item()
        return value, value
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))


def _largest_of_each(rows: Floats) -> Floats:
    return np.asarray(np.abs(rows.astype(np.float64, copy=False)).max(axis=1))


def _far_outside(lowest: float, highest: float) -> Span:
    """Widen a recorded range. Positive values, unless counts, may shrink only by some factor, not to 0."""
    is_count = lowest.is_integer() and highest.is_integer()  # or a flag; either may be 0 throughout
    least_width = 1.0 if is_count else _LEAST_WIDTH
    width = min(max(highest - lowest, least_width), MAX_MAGNITUDE**3)
    least = lowest - _FAR_OUTSIDE * width
    most = highest + _FAR_OUTSIDE * width
    if lowest > 0 and not is_count:
        least = max(least, lowest / max(highest / lowest, _TOO_SMALL))
    return least, most


def _length(episodes: Episodes) -> Range:
    """Make the range of the episodes' lengths.

    A learned score has seen nothing far past the longest, and might never stop a stuck robot there.
    """
    lengths = [track.memory.ticks * track.control_steps for track in episodes.tracks[LEARNED]]
    return Range(
        [(length, length) for length in lengths],
        lambda _, longest: (0, _TOO_LONG * longest),
        "for work with no end, calibrate with --stretch and give the monitor the same stretch=",
        first_step_outside=lambda _, allowed: allowed[1],
    )
