"""Prediction sets straight from a softmax's outputs, without working out every probability in float64.

`sets.members` defines the sets, and these are the very same. Each row is first decided from estimates whose
error is bounded. A row that those leave in doubt is decided again from its exact probabilities.
"""

import math
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Array, Flags, Floats, Integers
from demur_core.calibration import sets
from demur_core.compiled import compiled
from demur_core.loop_inputs import Reals, for_loops
from demur_core.quick_scores import QuickScores, contiguous, exact_probs
from demur_core.simd.inlining import inlined

_ROUNDINGS = 64  # a few, of a log probability that is at most about 23 in size
_UNDERFLOW = 1e-280
_LEAST_MEAN = 1e-15  # the quick loops leave terms below e^-40 out of a mean over passes
_MOST_CLASSES_WITHIN_ROUNDING = 10_000  # the sum of so many probabilities rounds to at most 1


class EstimatedProbs(NamedTuple):
    """Stands for a softmax's `[B, C]` probabilities, and can work out those of any row exactly."""

    weights: Reals  # [B, C]: logits, or numbers in proportion to the probabilities
    are_logits: bool
    tops: Integers  # [B]: each row's most probable class
    top_probs: Floats
    misses: Floats  # 1 - top_probs, without its loss of digits
    error: float  # a bound on the relative error of a probability or a miss
    outputs: Array  # [S, any number of rows, C]
    places: Integers  # [B]: where each row lies in `outputs`
    are_probs: bool  # of `outputs`

    @classmethod
    def of(cls, quick: QuickScores, copy: bool) -> "EstimatedProbs":
        """Take the estimates from quick scores, which must have kept their means if there are passes.

        With `copy`, the outputs may change afterwards.
        """
        outputs = contiguous(quick.passes, copy)
        _, n_rows, width = outputs.shape
        weights = outputs[0] if quick.means is None else quick.means
        # A weight and its row's total each have an error, and are then compared in the weights' own type.
        error = 2 * quick.error + _ROUNDINGS * float(np.finfo(weights.dtype).eps)
        return cls(
            for_loops(weights),
            are_logits=quick.means is None and not quick.are_probs,
            tops=quick.prediction,
            top_probs=np.array(quick.scores["max_prob"]),
            misses=quick.scores["max_prob_inv"] * (1 - 1 / width),
            error=error,
            outputs=outputs,
            places=np.arange(n_rows),
            are_probs=quick.are_probs,
        )

    def take(self, rows: Integers) -> "EstimatedProbs":
        """Give the estimates of those rows."""
        return self._replace(
            weights=for_loops(self.weights.take(rows, axis=0)),
            tops=self.tops[rows],
            top_probs=self.top_probs[rows],
            misses=self.misses[rows],
            places=self.places[rows],
        )

    def exact(self, rows: Integers) -> Floats:
        """Work out the probabilities of those rows, as the exact code does."""
        return exact_probs(self.outputs[:, self.places[rows]], self.are_probs)

    def members(self, method: sets.SetMethod, thresholds: Floats) -> Flags:
        """Give what `sets.members` does for the exact probabilities."""
        flags = np.empty_like(self.weights, np.bool_)
        in_doubt = np.empty(len(flags), np.bool_)
        of_each_class = np.full(self.weights.shape[1], thresholds, np.float64)
        if method == "lac":
            self._flag_by_probability(of_each_class, flags, in_doubt)
        else:
            self._flag_by_mass_above(of_each_class, sets.penalty_of(method), flags, in_doubt)
        (rows,) = in_doubt.nonzero()
        if len(rows):
            flags[rows] = sets.members(self.exact(rows), method, thresholds)
        return flags

    def most_probable_first(self, flags: Flags) -> Integers:
        """Give what `sets.most_probable_first` does for the exact probabilities."""
        rows, _ = flags.nonzero()
        columns = sets.most_probable_first(self.weights, flags)
        weights = self.weights[rows, columns].astype(np.float64)
        if self.are_logits:
            weights = np.exp(weights - self.weights[rows, self.tops[rows]])
        # The exact order of two neighbours is unknown if they are within the error of each other.
        are_near = weights[1:] >= weights[:-1] * (1 - self._order_error) - self._least_weight
        in_doubt = np.unique(rows[1:][are_near & (rows[1:] == rows[:-1])])
        if len(in_doubt):
            columns[np.isin(rows, in_doubt)] = sets.most_probable_first(self.exact(in_doubt), flags[in_doubt])
        return columns

    @property
    def _has_passes(self) -> bool:
        return len(self.outputs) > 1

    @property
    def _order_error(self) -> float:
        """One pass's weights are its very outputs, whose order only float64's rounding can blur."""
        return self.error if self._has_passes else sets.NEAR

    @property
    def _least_weight(self) -> float:
        return _LEAST_MEAN if self._has_passes else _UNDERFLOW

    def _flag_by_probability(self, thresholds: Floats, flags: Flags, in_doubt: Flags) -> None:
        bounds = np.empty((2, len(thresholds)), self.weights.dtype)
        _fill_bounds(thresholds, self.error, self.are_logits, bounds)
        _flag_within_bounds(*self[:6], thresholds, bounds, flags, in_doubt)

    def _flag_by_mass_above(self, thresholds: Floats, penalty: float, flags: Flags, in_doubt: Flags) -> None:
        if penalty == 0 and len(thresholds) <= _MOST_CLASSES_WITHIN_ROUNDING:
            thresholds[thresholds >= 1] = np.inf
        ranked = np.sort(self.weights, axis=1)
        blur = (self._order_error, self._least_weight, self._has_passes)
        _flag_by_rank(*self[:6], thresholds, ranked, penalty, blur, flags, in_doubt)


@compiled(nogil=False)
def _fill_bounds(thresholds: Floats, error: float, in_logarithms: bool, bounds: Reals) -> None:
    """Give each class the probability below which it is surely out, and that from which it is surely in."""
    low = high = 0.0
    for column, threshold in enumerate(thresholds):
        if column == 0 or threshold != thresholds[column - 1]:
            low = max((1 - threshold) * (1 - error) - sets.NEAR, 0.0)
            high = (1 - threshold) * (1 + error) + sets.NEAR if threshold < 1 else 0.0
            if in_logarithms:
                low, high = np.log(low), np.log(high)
        bounds[0, column], bounds[1, column] = low, high


@compiled()
def _flag_within_bounds(
    weights: Reals,
    are_logits: bool,
    tops: Integers,
    top_probs: Floats,
    misses: Floats,
    error: float,
    thresholds: Floats,
    bounds: Reals,
    flags: Flags,
    in_doubt: Flags,
) -> None:
    """Flag the members under `lac`, and the rows that have a class between its bounds."""
    lane, lows, highs = weights.dtype.type, bounds[0], bounds[1]
    for row in range(len(weights)):
        top = tops[row]
        # These turn a logit into a log probability, and any other weight into a probability.
        if are_logits:
            origin, scale, shift = weights[row, top], lane(1), lane(math.log(top_probs[row]))
        else:
            origin, scale, shift = lane(0), lane(top_probs[row] / weights[row, top]), lane(0)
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
        in_doubt[row] = (n_near > 0) | (abs(excess) <= error * misses[row] + _UNDERFLOW)


@compiled()
def _flag_by_rank(
    weights: Reals,
    are_logits: bool,
    tops: Integers,
    top_probs: Floats,
    misses: Floats,
    error: float,
    thresholds: Floats,
    ranked: Reals,
    penalty: float,
    blur: tuple[float, float, bool],
    flags: Flags,
    in_doubt: Flags,
) -> None:
    """Flag the members under `aps` or `raps`, and the rows in doubt. `ranked` is the sorted weights."""
    width, highest = len(thresholds), 0.0
    for threshold in thresholds:
        highest = max(highest, threshold if threshold < math.inf else 0.0)
    scores = np.empty(width)
    for row in range(len(weights)):
        ascending, reach = ranked[row], error * misses[row] + sets.NEAR
        first, is_blurred = _score_highest(
            ascending, are_logits, top_probs[row], penalty, highest + reach, blur, scores
        )
        for column in range(width):
            flags[row, column] = thresholds[column] == math.inf
        scored, lowest, n_near = ascending[first:], ascending[first], 0
        for column in range(width):
            if weights[row, column] >= lowest:
                score = scores[first + np.searchsorted(scored, weights[row, column])]
                flags[row, column] = score <= thresholds[column]
                n_near += score > 0 and abs(score - thresholds[column]) <= reach  # a 0 has no error
        in_doubt[row] = is_blurred or n_near > 0


@inlined
def _score_highest(
    ascending: Reals,
    are_logits: bool,
    top_prob: float,
    penalty: float,
    most: float,
    blur: tuple[float, float, bool],
    scores: Floats,
) -> tuple[int, bool]:
    """Score sorted weights from the highest down, until a score passes `most`.

    Give the last place that was scored, and whether the exact code may rank those classes otherwise.
    `blur` is how near two weights must be for that, as a share and as a number, and whether a tie counts.
    """
    share, least, ties_count = blur
    last = len(ascending) - 1
    peak = np.float64(ascending[last])
    mass, previous, is_blurred = top_prob, 1.0, False
    scores[last] = 0.0
    for place in range(last - 1, -1, -1):
        ratio = math.exp(ascending[place] - peak) if are_logits else ascending[place] / peak
        is_tied = ascending[place] == ascending[place + 1]
        if ties_count or not is_tied:
            is_blurred |= ratio >= previous * (1 - share) - least
        scores[place] = scores[place + 1] if is_tied else mass + penalty * (last - place)
        if scores[place] > most:
            return place + 1, is_blurred
        mass += top_prob * ratio
        previous = ratio
    return 0, is_blurred
