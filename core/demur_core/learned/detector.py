"""Learns the chance that an episode will fail, tick by tick, from its signals and features so far.

A *tick* is a step of the episode's slowest stream. It holds each signal's value, and then the principal
*components* of the features. Each tick becomes a row of *terms*, which a small network reads:

- For each signal, and then for its *normal rank*: the value, its mean so far, a fast and a slow
  exponential mean, and its peak. The rank is a normal quantile, interpolated between the signal's *knots*,
  which are its quantiles in training.
- The tick's number twice: once to be standardised, and once to be set against the usual length.
- For each component: its value, and a fast exponential mean.

The running summaries are the episode's *memory*. A *segment* is a named group of episodes, such as a task,
whose terms are standardised by its own successes. The *footing* is the `InputScaling` that does so.
`examples` and `Examples.train` fit the detector, and `follow` applies it.
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import Flags, Floats, Integers
from demur_core.checks import MAX_MAGNITUDE
from demur_core.compiled import compiled
from demur_core.learned import network
from demur_core.learned.columns import N_KNOTS, inverse_spread, knots_of, normal_rank, project
from demur_core.learned.network import Network

_FAST, _SLOW = 0.3, 0.1  # the exponential means' rates
_TERMS_PER_SIGNAL = 10  # a value and four summaries, of the signal and of its rank
_MEMORY_PER_SIGNAL = 8  # those summaries
_MOST_NUMBERS = 2**23  # in the rows that the network trains on
_MOST_KNOT_ROWS = 50_000
_LEAST_ROWS_OF_AN_EPISODE = 8  # that thinning allows it
# These were tuned on the policies GR00T and pi0.5, with 180 calibration episodes and with 540 or more.
_TIME_GAIN, _FEATURE_GAIN = 3.0, 0.5  # what those terms are multiplied by in training
_SIGNAL_NOISE, _FEATURE_NOISE = 2.0, 3.5  # the training noise's deviation is this / sqrt(failures)
_DECAY, _MOST_DECAY = 0.9, 0.02  # the weight decay is the first / episodes, up to the second
_OWN_SUCCESSES = 3  # with this many, a segment's own statistics count as much as those of all
_LEAST_FAILED_SHARE = 0.2  # of the training batches, however rare the failures are


def n_terms(n_signals: int, n_components: int) -> int:
    """Count a tick's terms, which are the network's inputs."""
    return _TERMS_PER_SIGNAL * n_signals + 2 + 2 * n_components


def n_remembered(n_signals: int, n_components: int) -> int:
    """Count the numbers in an episode's memory."""
    return _MEMORY_PER_SIGNAL * n_signals + n_components


class InputScaling(NamedTuple):
    """Holds what turns ticks into a network's inputs: the ranks' knots, and each term's centre and scale."""

    knots: Floats  # [signals, N_KNOTS]; the middle one stands in for a signal that is warming up
    centres: Floats  # [segments + 1, terms]; the last row is for any other segment
    scales: Floats  # in the same shape


def follow(
    footing: InputScaling, net: Network, ticks: Floats, segment: int, first: int, peak: float, memory: Floats
) -> Floats:
    """Return the highest chance of failure so far, after each of `[T, signals + components]` ticks.

    `first` is the number of the first of them, and `peak` the highest chance before it. `memory` is updated
    in place. The chance is minus infinity until some input has had a value.
    """
    return _follow(ticks, first, peak, memory, segment, *footing, *net)


@compiled()
def _follow(
    ticks: Floats,
    first: int,
    peak: float,
    memory: Floats,
    segment: int,
    knots: Floats,
    centres: Floats,
    scales: Floats,
    weights: Floats,
    biases: Floats,
    output: Floats,
) -> Floats:
    """Do what `follow` does, given the fields of its footing and of its network."""
    peaks = np.empty(len(ticks))
    origin = np.zeros(len(weights))
    for tick in range(len(ticks)):
        terms = _summarise(ticks[tick : tick + 1], first + tick, memory, knots)
        _standardise(terms, centres[segment], scales[segment])
        hidden = project(terms, origin, weights)[0]
        logit = output[-1]
        for unit, value in enumerate(hidden):
            logit += max(value + biases[segment, unit], 0.0) * output[unit]
        for value in ticks[tick]:
            if not math.isnan(value):
                peak = max(peak, 1 / (1 + math.exp(-logit)))
                break
        peaks[tick] = peak
    return peaks


@compiled()
def _summarise(ticks: Floats, first: int, memory: Floats, knots: Floats) -> Floats:
    """Turn ticks, from number `first` on, into `[T, terms]`, and update the episode's memory."""
    n_signals = len(knots)
    n_components = ticks.shape[1] - n_signals
    time_term = _TERMS_PER_SIGNAL * n_signals
    terms = np.empty((len(ticks), time_term + 2 + 2 * n_components))
    for tick in range(len(ticks)):
        count = first + tick + 1
        row = terms[tick]
        for place in range(2 * n_signals):  # each signal comes twice: as it is, and as its rank
            value = ticks[tick, place // 2]
            signal_knots = knots[place // 2]
            if math.isnan(value):
                value = signal_knots[len(signal_knots) // 2]
            else:
                value = min(max(value, -MAX_MAGNITUDE), MAX_MAGNITUDE)
            if place % 2:
                value = normal_rank(value, signal_knots)
            at = 4 * place
            memory[at] += (value - memory[at]) / count
            memory[at + 1] += (value - memory[at + 1]) * (_FAST if count > 1 else 1)
            memory[at + 2] += (value - memory[at + 2]) * (_SLOW if count > 1 else 1)
            memory[at + 3] = max(memory[at + 3], value) if count > 1 else value
            row[5 * place] = value
            for summary in range(4):
                row[5 * place + 1 + summary] = memory[at + summary]
        row[time_term] = row[time_term + 1] = count - 1
        for component in range(n_components):
            value = ticks[tick, n_signals + component]
            at = _MEMORY_PER_SIGNAL * n_signals + component
            memory[at] += (value - memory[at]) * _FAST
            row[time_term + 2 + 2 * component] = value
            row[time_term + 3 + 2 * component] = memory[at]
    return terms


@compiled()
def _standardise(terms: Floats, centre: Floats, scale: Floats) -> None:
    """Centre and scale `[T, terms]` in place, and tame their tails with asinh."""
    for row in terms:
        for column in range(len(row)):
            row[column] = math.asinh((row[column] - centre[column]) * scale[column])


class Examples(NamedTuple):
    """Holds the ticks of labelled episodes, ready to train on."""

    footing: InputScaling
    rows: NDArray[np.float32]  # [N, terms], standardised
    episodes: Integers  # each row's episode
    segments: Integers  # each episode's segment; `len(footing.centres) - 1` for any other
    failed: Flags  # for each episode

    def train(self, used: Flags) -> Network:
        """Train a network on the flagged episodes. Each counts the same, however long it is."""
        n_used = used.sum()
        n_failed = (used & self.failed).sum()
        gains, noise = self._gains_and_noise()

        least_odds = _LEAST_FAILED_SHARE / (1 - _LEAST_FAILED_SHARE)
        failure_weight = max(least_odds * (n_used - n_failed) / n_failed, 1)
        row_weights = np.where(self.failed, failure_weight, 1) / np.bincount(self.episodes)  # by episode
        is_chosen = used[self.episodes]
        episode_of_row = self.episodes[is_chosen]
        net = network.train(
            rows=self.rows[is_chosen] * gains.astype(np.float32),
            segments=self.segments[episode_of_row],
            n_segments=len(self.footing.centres) - 1,
            failed=self.failed[episode_of_row],
            row_weights=row_weights[episode_of_row],
            noise=noise / np.sqrt(n_failed),
            decay=min(_DECAY / n_used, _MOST_DECAY),
        )
        return net._replace(weights=net.weights * gains[:, None])

    def _gains_and_noise(self) -> tuple[Floats, Floats]:
        """Return what each term is multiplied by in training, and the size of the noise that it gets."""
        time_term = _TERMS_PER_SIGNAL * len(self.footing.knots)
        first_feature_term = time_term + 2
        gains = np.ones(self.rows.shape[1])
        gains[time_term + 1] = _TIME_GAIN
        gains[first_feature_term:] = _FEATURE_GAIN
        noise = np.zeros(self.rows.shape[1])
        noise[:time_term] = _SIGNAL_NOISE
        noise[first_feature_term:] = _FEATURE_NOISE
        return gains, noise


def examples(
    episodes: Sequence[Floats], n_signals: int, segments: Integers, n_segments: int, failed: Flags
) -> Examples:
    """Make the rows to train on from each episode's `[T, signals + components]` ticks.

    Where the ticks are very many, each episode's are thinned evenly.
    """
    knots = _knots_of_signals(episodes, n_signals)
    n_components = episodes[0].shape[1] - n_signals
    rows_per_episode = _MOST_NUMBERS // n_terms(n_signals, n_components) // len(episodes)
    terms_by_episode = []
    for ticks in episodes:
        memory = np.zeros(n_remembered(n_signals, n_components))
        terms_by_episode.append(_thinned(_summarise(ticks, 0, memory, knots), rows_per_episode))

    lengths = np.array([len(ticks) for ticks in episodes])
    footing = _fit_footing(knots, terms_by_episode, lengths, segments, n_segments, ~failed)
    for terms, segment in zip(terms_by_episode, segments, strict=True):
        _standardise(terms, footing.centres[segment], footing.scales[segment])
    rows = np.concatenate(terms_by_episode, dtype=np.float32)
    episode_of_row = np.repeat(np.arange(len(episodes)), [len(terms) for terms in terms_by_episode])
    return Examples(footing, rows, episode_of_row, segments, failed)


def _thinned(rows: Floats, most: int) -> Floats:
    """Copy evenly spaced rows of one episode: `most` or fewer, unless that is very few."""
    step = math.ceil(len(rows) / max(most, _LEAST_ROWS_OF_AN_EPISODE))
    return rows[step // 2 :: step].copy()


def _knots_of_signals(episodes: Sequence[Floats], n_signals: int) -> Floats:
    """Return the `[signals, N_KNOTS]` quantiles of each signal, which are 0 if it never had a value."""
    rows_per_episode = _MOST_KNOT_ROWS // len(episodes)
    signals = np.concatenate([_thinned(ticks[:, :n_signals], rows_per_episode) for ticks in episodes])
    knots = np.zeros((n_signals, N_KNOTS))
    for number, values in enumerate(signals.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).T):
        known = values[~np.isnan(values)]
        if len(known):
            knots[number] = knots_of(known[:, None])[0]
    return knots


def _fit_footing(
    knots: Floats,
    terms_by_episode: Sequence[Floats],
    lengths: Integers,
    segments: Integers,
    n_segments: int,
    succeeded: Flags,
) -> InputScaling:
    """Find each segment's centres and scales from its successes, shrunk towards those of all successes."""

    def moments(chosen: Flags) -> Floats:
        """Return the terms' means, and under them their variances, over the flagged episodes."""
        rows = np.concatenate(list(compress(terms_by_episode, chosen)))
        return np.stack([rows.mean(0), rows.var(0)])

    pooled = moments(succeeded)
    pooled_mean, pooled_variance = pooled
    usual_length = np.median(lengths[succeeded])
    # What never varies in successes, such as a stall, may be just what tells a failure.
    is_constant = inverse_spread(pooled_variance, pooled_mean) == 0
    _, variance_with_failures = moments(np.ones(len(succeeded), np.bool_))
    added_variance = np.where(is_constant, variance_with_failures, 0)

    centres = np.empty((n_segments + 1, len(pooled_mean)))
    scales = np.empty_like(centres)
    lateness_term = _TERMS_PER_SIGNAL * len(knots) + 1
    for segment in range(n_segments + 1):
        mean, variance = pooled
        length = usual_length
        successes = succeeded & (segments == segment)
        count = successes.sum()
        if count and segment < n_segments:  # the last row, for any other segment, stays as the pool's
            mean, variance = pooled + count / (count + _OWN_SUCCESSES) * (moments(successes) - pooled)
            length = usual_length * (np.median(lengths[successes]) / usual_length) ** (count / (count + 0.5))
        centres[segment] = mean
        scales[segment] = inverse_spread(variance + added_variance, mean)
        centres[segment, lateness_term] = length
        scales[segment, lateness_term] = 1 / length
    # The components are whitened already.
    centres[:, lateness_term + 1 :] = 0
    scales[:, lateness_term + 1 :] = 1
    return InputScaling(knots, centres, scales)
