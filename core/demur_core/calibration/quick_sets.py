"""Makes sets of classes straight from a classifier's outputs, without working out every probability.

`sets.members` and `sets.likely_labels`, on float64 probabilities, are the *exact code* that defines the sets,
and these are the very same. A row is first decided from estimates whose error is bounded. One that those
leave in doubt is decided from its exact probabilities. A class's *weight* is the number that it is estimated
from: a logit or a probability.

A class is in a set if its *nonconformity* is at most the threshold. Under `lac` that is 1 - p. Under `aps` it
is the mass of the more probable classes, and `raps` adds a *penalty* for each of them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from demur_core.arrays import Array, Flags, Floats, Integers
from demur_core.calibration import sets
from demur_core.compiled import compiled, inlined
from demur_core.loop_inputs import Reals, for_loops
from demur_core.quick_scores import UNDERFLOW, QuickScores, contiguous, exact_probs
from demur_core.quick_sigmoids import QuickSigmoids, exact_sigmoid_probs

_ROUNDINGS = 64  # machine epsilons: a few roundings of a log probability, which is at most about 23 in size
_LEAST_MEAN = 1e-25  # beside which the terms that a float32 mean over passes has lost are negligible
_MOST_CLASSES_WITHIN_ROUNDING = 10_000  # the sum of so many probabilities rounds to at most 1


class _Tops(NamedTuple):
    """Holds each row's most probable class, with its probability."""

    columns: Integers
    probs: Floats
    misses: Floats  # 1 - probs, without its loss of digits


class _RankTolerance(NamedTuple):
    """Says how near two probabilities must be for the exact code to rank them otherwise."""

    relative: float
    absolute: float
    splits_ties: bool  # whether even equal weights may differ there


@dataclass(slots=True)
class EstimatedProbs(ABC):
    """Stands for `[B, C]` probabilities, and can work out those of any row exactly."""

    weights: Reals  # [B, C]: one pass's very outputs, or the mean probabilities of several
    error: float  # a bound on the relative error of a probability that is estimated from them
    outputs: Array  # [S, any number of rows, C]
    are_probs: bool  # of `outputs`
    places: Integers  # [B]: where each row lies in `outputs`

    @staticmethod
    def of(quick: QuickScores | QuickSigmoids, copy: bool) -> "EstimatedProbs":
        """Take the estimates from quick scores, which must have kept their means if there are passes.

        Sigmoids must be multi-label. With `copy`, the outputs may change afterwards.
        """
        outputs = contiguous(quick.passes, copy)
        _, n_rows, width = outputs.shape
        weights = for_loops(outputs[0] if quick.means is None else quick.means)
        places = np.arange(n_rows)
        if isinstance(quick, QuickSigmoids):
            return _SigmoidEstimates(weights, quick.error, outputs, quick.are_probs, places)
        # A weight and its row's total each have an error, and are then compared in the weights' own type.
        error = 2 * quick.error + _ROUNDINGS * float(np.finfo(weights.dtype).eps)
        misses = quick.scores["max_prob_inv"] * (1 - 1 / width)  # that score is the miss, scaled to [0, 1]
        tops = _Tops(quick.prediction, np.array(quick.scores["max_prob"]), misses)
        return _SoftmaxEstimates(weights, error, outputs, quick.are_probs, places, tops)

    @abstractmethod
    def members(self, method: sets.SetMethod, thresholds: Floats) -> Flags:
        """Flag the `[B, C]` classes whose exact nonconformity is at most the threshold: one, or `[C]`."""

    @abstractmethod
    def exact(self, rows: Integers) -> Floats:
        """Work out the probabilities of those rows, as the exact code does."""

    @abstractmethod
    def _as_probs(self, weights: Floats, rows: Integers) -> Floats:
        """Turn weights from those rows into numbers in proportion to each row's probabilities."""

    def take(self, rows: Integers) -> Self:
        """Return the estimates of those rows."""
        return replace(self, weights=for_loops(self.weights.take(rows, axis=0)), places=self.places[rows])

    def most_probable_first(self, flags: Flags) -> Integers:
        """List the flagged classes as `sets.most_probable_first` does for the exact probabilities."""
        rows = np.repeat(np.arange(len(flags)), sets.sizes_of(flags))
        columns = sets.most_probable_first(self.weights, flags)
        weights = self.weights[rows, columns]
        probs = self._as_probs(weights.astype(np.float64), rows)
        tolerance = self._rank_tolerance
        # Each class is set beside the one before it in its row.
        are_in_one_row = rows[1:] == rows[:-1]
        are_near = are_in_one_row & (probs[1:] >= probs[:-1] * (1 - tolerance.relative) - tolerance.absolute)
        if not tolerance.splits_ties:
            are_near &= weights[1:] != weights[:-1]
        in_doubt = np.unique(rows[1:][are_near])
        if len(in_doubt):
            columns[np.isin(rows, in_doubt)] = sets.most_probable_first(self.exact(in_doubt), flags[in_doubt])
        return columns

    @property
    def _are_logits(self) -> bool:
        """Whether the weights are logits, as they are for one pass of those."""
        return len(self.outputs) == 1 and not self.are_probs

    @property
    def _rank_tolerance(self) -> _RankTolerance:
        if len(self.outputs) == 1:  # only float64's own rounding can change the outputs' order
            return _RankTolerance(sets.NEAR, UNDERFLOW, splits_ties=False)
        return _RankTolerance(2 * self.error, _LEAST_MEAN, splits_ties=True)


@dataclass(slots=True)
class _SoftmaxEstimates(EstimatedProbs):
    """Estimates the probabilities of a softmax, whose rows are distributions."""

    tops: _Tops

    def members(self, method: sets.SetMethod, thresholds: Floats) -> Flags:
        of_each_class = np.full(self.weights.shape[1], thresholds, np.float64)
        if method == "lac":
            flags, in_doubt = self._by_probability(of_each_class)
        else:
            flags, in_doubt = self._by_mass_above(of_each_class, sets.penalty_of(method))
        if in_doubt.any():
            flags[in_doubt] = sets.members(self.exact(np.flatnonzero(in_doubt)), method, thresholds)
        return flags

    def exact(self, rows: Integers) -> Floats:
        return exact_probs(self.outputs[:, self.places[rows]], self.are_probs)

    def take(self, rows: Integers) -> Self:
        tops = _Tops._make(values[rows] for values in self.tops)
        return replace(EstimatedProbs.take(self, rows), tops=tops)

    def _as_probs(self, weights: Floats, rows: Integers) -> Floats:
        if not self._are_logits:
            return weights
        return np.asarray(np.exp(weights - self.weights[rows, self.tops.columns[rows]]))

    def _by_probability(self, thresholds: Floats) -> tuple[Flags, Flags]:
        """Return the `[B, C]` members under `lac`, and the `[B]` flags of the rows in doubt."""
        bounds = _probability_bounds(thresholds, self.error)
        if self._are_logits:
            with np.errstate(divide="ignore"):
                bounds = np.log(bounds)
        lows, highs = bounds.astype(self.weights.dtype)
        tops = self.tops[:]  # a loop takes only plain tuples
        return _flag_by_probability(self.weights, self._are_logits, tops, self.error, thresholds, lows, highs)

    def _by_mass_above(self, thresholds: Floats, penalty: float) -> tuple[Flags, Flags]:
        """Return the `[B, C]` members under `aps` or `raps`, and the `[B]` flags of the rows in doubt."""
        if penalty == 0 and len(thresholds) <= _MOST_CLASSES_WITHIN_ROUNDING:
            thresholds = np.where(thresholds >= 1, np.inf, thresholds)
        ranked = np.sort(self.weights, axis=1)
        tops = self.tops[:]  # a loop takes only plain tuples
        tolerance = self._rank_tolerance[:]
        return _flag_by_rank(
            self.weights, self._are_logits, tops, self.error, thresholds, ranked, penalty, tolerance
        )


@dataclass(slots=True)
class _SigmoidEstimates(EstimatedProbs):
    """Estimates the probabilities of multi-label outputs, each of which stands alone."""

    def members(self, method: sets.SetMethod, thresholds: Floats) -> Flags:
        assert method == "lac"  # the others rank the classes of one distribution
        of_each_class = np.full(self.weights.shape[1], thresholds, np.float64)
        bounds = _probability_bounds(of_each_class, self.error)
        if self._are_logits:
            with np.errstate(divide="ignore"):
                bounds = np.log(bounds) - np.log1p(-bounds.clip(max=1))
        flags, in_doubt = _flag_within(self.weights, *bounds)
        if in_doubt.any():
            flags[in_doubt] = sets.likely_labels(self.exact(np.flatnonzero(in_doubt)), of_each_class)
        return flags

    def exact(self, rows: Integers) -> Floats:
        return exact_sigmoid_probs(self.outputs[:, self.places[rows]], self.are_probs)

    def _as_probs(self, weights: Floats, rows: Integers) -> Floats:
        if not self._are_logits:
            return weights.clip(max=1)  # one that was stored a little over 1 counts as 1
        return np.asarray(np.exp(-np.logaddexp(0, -weights)))


@compiled(nogil=False)
def _probability_bounds(thresholds: Floats, error: float) -> Floats:
    """Return `[2, C]`: the probability below which a class is surely out, and from which it is surely in.

    Both are NaN, which nothing reaches, for a class that is never in.
    """
    bounds = np.empty((2, len(thresholds)))
    for column in range(len(thresholds)):
        least = 1 - thresholds[column] if thresholds[column] >= 0 else math.nan
        bounds[0, column] = np.maximum(least * (1 - error) - sets.NEAR, 0.0)
        bounds[1, column] = 0.0 if least <= 0 else least * (1 + error) + sets.NEAR
    return bounds


@compiled()
def _flag_within(weights: Reals, lows: Floats, highs: Floats) -> tuple[Flags, Flags]:
    """Flag the weights that reach their high bound, and the rows with one that reaches only its low bound."""
    flags = np.empty(weights.shape, np.bool_)
    in_doubt = np.empty(len(weights), np.bool_)
    for row in range(len(weights)):
        is_near = False
        for column in range(len(lows)):
            weight = weights[row, column]
            flags[row, column] = weight >= highs[column]
            is_near |= (weight >= lows[column]) & (weight < highs[column])
        in_doubt[row] = is_near
    return flags, in_doubt


@compiled()
def _flag_by_probability(
    weights: Reals,
    are_logits: bool,
    tops: tuple[Integers, Floats, Floats],
    error: float,
    thresholds: Floats,
    lows: Reals,
    highs: Reals,
) -> tuple[Flags, Flags]:
    """Flag a softmax's members under `lac`, and the rows that have a class between its bounds."""
    flags = np.empty(weights.shape, np.bool_)
    in_doubt = np.empty(len(weights), np.bool_)
    lane = weights.dtype.type
    top_columns, top_probs, misses = tops
    for row in range(len(weights)):
        top = top_columns[row]
        # These turn a logit into a log probability, and any other weight into a probability.
        if are_logits:
            origin = weights[row, top]
            scale = lane(1)
            shift = lane(math.log(top_probs[row]))
        else:
            origin = lane(0)
            scale = lane(top_probs[row] / weights[row, top])
            shift = lane(0)
        n_near = np.int32(0)
        for column in range(len(lows)):
            estimate = (weights[row, column] - origin) * scale + shift
            flags[row, column] = estimate >= highs[column]
            n_near = np.int32(n_near + ((estimate >= lows[column]) & (estimate < highs[column])))

        # The top class goes by its miss instead, which keeps very sure rows apart.
        estimate = (weights[row, top] - origin) * scale + shift
        n_near -= (estimate >= lows[top]) & (estimate < highs[top])
        excess = misses[row] - thresholds[top]
        flags[row, top] = excess <= 0
        in_doubt[row] = (n_near > 0) | (abs(excess) <= error * misses[row] + UNDERFLOW)
    return flags, in_doubt


@compiled()
def _flag_by_rank(
    weights: Reals,
    are_logits: bool,
    tops: tuple[Integers, Floats, Floats],
    error: float,
    thresholds: Floats,
    ranked: Reals,
    penalty: float,
    tolerance: tuple[float, float, bool],
) -> tuple[Flags, Flags]:
    """Flag the members under `aps` or `raps`, and the rows in doubt. `ranked` is the sorted weights.

    `tops` and `tolerance` are the fields of `_Tops` and `_RankTolerance`.
    """
    flags = np.empty(weights.shape, np.bool_)
    in_doubt = np.empty(len(weights), np.bool_)
    width = len(thresholds)
    highest = 0.0
    for threshold in thresholds:
        highest = max(highest, threshold if threshold < math.inf else 0.0)
    _, top_probs, misses = tops
    scores = np.empty(width)
    for row in range(len(weights)):
        ascending = ranked[row]
        reach = error * misses[row] + sets.NEAR
        first, may_rank_otherwise = _score_highest(
            ascending, are_logits, top_probs[row], penalty, highest + reach, tolerance, scores
        )
        for column in range(width):
            flags[row, column] = thresholds[column] == math.inf
        scored = ascending[first:]
        lowest = ascending[first]
        n_near = 0
        for column in range(width):
            if weights[row, column] >= lowest:
                score = scores[first + np.searchsorted(scored, weights[row, column])]
                flags[row, column] = score <= thresholds[column]
                n_near += score > 0 and abs(score - thresholds[column]) <= reach  # a 0 has no error
        in_doubt[row] = may_rank_otherwise or n_near > 0
    return flags, in_doubt


@inlined
def _score_highest(
    ascending: Reals,
    are_logits: bool,
    top_prob: float,
    penalty: float,
    most: float,
    tolerance: tuple[float, float, bool],
    scores: Floats,
) -> tuple[int, bool]:
    """Fill `scores` with the nonconformities of sorted weights, from the top down, until one passes `most`.

    Return the last place that was scored, and whether the exact code may rank those classes otherwise.
    """
    relative, absolute, splits_ties = tolerance
    last = len(ascending) - 1
    peak = np.float64(ascending[last])
    mass = top_prob
    previous = 1.0
    may_rank_otherwise = False
    scores[last] = 0.0
    for place in range(last - 1, -1, -1):
        ratio = math.exp(ascending[place] - peak) if are_logits else ascending[place] / peak
        is_tied = ascending[place] == ascending[place + 1]
        if splits_ties or not is_tied:
            may_rank_otherwise |= ratio >= previous * (1 - relative) - absolute
        scores[place] = scores[place + 1] if is_tied else mass + penalty * (last - place)
        if scores[place] > most:
            return place + 1, may_rank_otherwise
        mass += top_prob * ratio
        previous = ratio
    return 0, may_rank_otherwise
