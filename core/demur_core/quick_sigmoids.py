"""The scores of sigmoid outputs from vectorised loops, each worked out only when it is read.

`sigmoid.score_sigmoids` defines the scores, and these agree with it to about 12 digits. Several passes of
float32 or narrower logits are combined in float32, and agree to about 6. Whoever compares a score with a
threshold has the rows near it scored again.

An output's *minority* is the logit or the probability of its less likely class. The scores of one
distribution depend on nothing else, and an item's worst label is the one with the highest minority.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from demur_core import sigmoid
from demur_core.arrays import Array, Flags, Floats, Integers
from demur_core.classification import OF_PASSES, Classification
from demur_core.compiled import compiled
from demur_core.kernels import scores_of
from demur_core.loop_inputs import LANES, Reals, apply_loop, in_whole_vectors, scratch_like, widen_columns
from demur_core.quick_scores import rows_near
from demur_core.rounding import round_in_place, rounded
from demur_core.row_scores import NATS_PER, SCORES, Unit
from demur_core.simd.elementary import exp, log, log1p
from demur_core.simd.inlining import inlined
from demur_core.simd.vectors import (
    Vector,
    filled,
    is_double,
    lane_numbers,
    lanes_of,
    largest,
    load,
    multiply_add,
    store,
    total,
    where,
)

_DOUBLE_ERROR = 1e-10  # a bound on a score's relative error
_SINGLE_ERROR, _SINGLE_ERROR_PER_PASS = 3e-6, 2e-7  # the same in float32, where each sum loses a little
_LEAST_PRESENT_LOGIT = -(2.0**-54)  # whose probability still rounds to 0.5
_LEAST_GAP, _LEAST_SINGLE_GAP = -708.0, -80.0  # whose exponentials are normal numbers
_LEAST_SINGLE_ENTROPY = 1e-24  # beside which the terms below that gap are negligible
_PASSES_PER_LOGARITHM = 32  # a product of so many numbers up to 2 is within the range of `log`
_ENTROPY, _ENTROPY_NORM, _MAX_PROB_INV = map(SCORES.index, ("entropy", "entropy_norm", "max_prob_inv"))
_LN_2 = math.log(2)


class SigmoidScores(Mapping[str, Floats]):
    """Rounded scores by name. It keeps nothing of the outputs that they came from."""

    def __init__(self, minorities: Floats, are_probs: bool, unit: Unit, known: dict[str, Floats]) -> None:
        self._minorities, self._are_probs, self._unit, self._known = minorities, are_probs, unit, known
        self._names = [*SCORES, *known]
        self._replacements: list[tuple[Integers, Mapping[str, Floats]]] = []

    def replace(self, rows: Integers, scores: Mapping[str, Floats]) -> None:
        """Give those rows other scores, which need not be rounded yet."""
        self._replacements.append((rows, scores))
        for name, values in self._known.items():
            values[rows] = rounded(scores[name])

    def __getitem__(self, name: str) -> Floats:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._known:
            values = _one_score(self._minorities, self._are_probs, SCORES.index(name), NATS_PER[self._unit])
            for rows, scores in self._replacements:
                values[rows] = scores[name]
            self._known[name] = round_in_place(values)
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(slots=True)
class QuickSigmoids:
    """It reads `passes` again in its methods, so they must not change until then."""

    prediction: Array  # [B] class numbers for one output, and else [B, C] flags
    scores: SigmoidScores
    passes: Array  # [S, B, C]
    are_probs: bool
    unit: Unit
    error: float = _DOUBLE_ERROR
    means: Reals | None = None  # [B, C]: the probabilities over several passes, within `error`, if kept
    settled: dict[str, Floats] = field(default_factory=dict)  # the thresholds given to `settle_near`

    def score_again(self, rows: Integers) -> None:
        """Score those rows more precisely, and exactly if they are then still near a threshold.

        What float32 has scored goes to the same loops in float64, and what those have to the exact code.
        """
        if len(rows) == 0:
            return
        outputs = self.passes[:, rows]
        finer: Classification | QuickSigmoids
        if self.error == _DOUBLE_ERROR:
            finer = sigmoid.score_sigmoids(outputs, self.are_probs, self.unit)
        else:
            finer = score_sigmoids_quickly(outputs.astype(np.float64), self.are_probs, self.unit)
            for score, thresholds in self.settled.items():
                finer.settle_near(score, thresholds)
        self.prediction[rows] = finer.prediction
        self.scores.replace(rows, finer.scores)

    def settle_near(self, score: str, thresholds: Floats) -> None:
        """Score again the rows whose score may lie on the other side of one of the sorted thresholds."""
        self.settled[score] = thresholds
        self.score_again(self._rows_near(score, thresholds))

    def _rows_near(self, score: str, thresholds: Floats) -> Integers:
        values = self.scores[score]
        if score == "variation_ratio":  # a count has no error
            return np.empty(0, np.int64)
        if score == "mutual_information":  # a difference of two entropies has the errors of both
            return rows_near(values, self.scores["entropy"], thresholds, 2 * self.error)
        reach = self.error * np.abs(thresholds) + 1e-280
        lows, highs = thresholds - reach, thresholds + reach
        if len(thresholds) == 1:
            return np.flatnonzero((values >= lows[0]) & (values <= highs[0]))
        return np.flatnonzero(lows.searchsorted(values, "right") > highs.searchsorted(values, "left"))

    def probs(self) -> Floats:
        """Give the probabilities that `score_sigmoids` does, to the last bit."""
        return exact_sigmoid_probs(self.passes, self.are_probs)


def exact_sigmoid_probs(passes: Array, are_probs: bool) -> Floats:
    """Give the exact code's probabilities of valid `[S, B, C]` outputs: `[B, C]`, or `[B, 2]` if C is 1."""

    def of_block(block: Reals) -> list[Floats]:
        pairs = _mean_pairs(block.reshape(len(block), -1), are_probs)
        return [pairs if block.shape[2] == 1 else pairs[:, 1].reshape(block.shape[1:]).copy()]

    return np.asarray(apply_loop(of_block, passes, axis=1)[0])


def score_sigmoids_quickly(
    outputs: Array, are_probs: bool = False, unit: Unit = "bits", keep_means: bool = False
) -> QuickSigmoids:
    """Score what `score_sigmoids` does, and refuse what it does. `keep_means` applies to several passes.

    >>> score_sigmoids_quickly(np.array([0.0, np.inf])).scores["entropy"]
    array([1., 0.])
    """
    name = "probs" if are_probs else "logits"
    passes = outputs.reshape(sigmoid.passes_rows_outputs(outputs, name))
    doubted_blocks: list[bool] = []
    summarise = _summarise_pass if len(passes) == 1 else partial(_summarise_passes, keep_means=keep_means)
    are_present, *summary = apply_loop(partial(summarise, are_probs, doubted_blocks), passes, axis=1)
    if any(doubted_blocks):
        sigmoid.check_outputs(outputs, name)
    prediction = are_present.reshape(-1).astype(np.int64) if passes.shape[2] == 1 else are_present
    if len(passes) == 1:
        scores = SigmoidScores(summary[0], are_probs, unit, {})
        return QuickSigmoids(prediction, scores, passes, are_probs, unit)

    means, *columns = summary
    minorities, expected_entropy, information, dissent = np.array(columns, np.float64)
    is_single = means.dtype == np.float32
    error = _SINGLE_ERROR + _SINGLE_ERROR_PER_PASS * len(passes) if is_single else _DOUBLE_ERROR
    in_doubt = minorities > 0.5 - error  # rounding may have chosen their class
    if is_single:  # passes that hardly differ, or that are too sure for float32
        in_doubt |= (information <= 10 * error * expected_entropy) | (
            expected_entropy < _LEAST_SINGLE_ENTROPY
        )
    of_passes = expected_entropy / NATS_PER[unit], information / NATS_PER[unit], dissent / len(passes)
    known = dict(zip(OF_PASSES, map(round_in_place, of_passes), strict=True))
    scores = SigmoidScores(minorities, True, unit, known)
    quick = QuickSigmoids(prediction, scores, passes, are_probs, unit, error, means if keep_means else None)
    quick.score_again(np.flatnonzero(in_doubt))
    return quick


def _summarise_pass(are_probs: bool, doubted_blocks: list[bool], block: Reals) -> list[Array]:
    """Give the `[B, C]` flags of the classes that are present, and each item's highest minority."""
    outputs = block[0]
    minorities, are_plainly_valid = _highest_minorities(outputs, are_probs)
    doubted_blocks.append(not are_plainly_valid)
    if outputs.shape[1] == 1:  # of two tied classes, the first is predicted
        return [outputs > (0.5 if are_probs else 0), minorities]
    return [outputs >= (0.5 if are_probs else _LEAST_PRESENT_LOGIT), minorities]


def _summarise_passes(
    are_probs: bool, doubted_blocks: list[bool], block: Reals, keep_means: bool
) -> list[Array]:
    """Give the flags of the passes' mean, that mean if it is kept, and four numbers for each item.

    Those are its outputs' highest minority, expected entropy and mutual information in nats, and count of
    passes that are outvoted.
    """
    n_passes, n_items, width = block.shape
    lane = np.dtype(np.float64) if are_probs else block.dtype  # probabilities are often exactly 0 or 1
    means = np.empty((n_items, width * keep_means), lane)
    highest_bits = np.zeros((4, n_items), f"i{lane.itemsize}")
    outputs = block.reshape(n_passes, -1)
    are_present, are_plainly_valid = _combine_passes(outputs, are_probs, means.reshape(-1), highest_bits)
    doubted_blocks.append(not are_plainly_valid)
    return [are_present.reshape(n_items, width), means, *highest_bits.view(lane)]


@inlined
def _minority(outputs: Vector, are_probs: bool) -> Vector:
    """Give the minority of a number or of a vector. That of NaN is NaN."""
    return min(outputs, 1 - outputs) if are_probs else min(outputs, 0 - outputs)


@compiled()
def _highest_minorities(outputs: Reals, are_probs: bool) -> tuple[Floats, bool]:
    """Reduce `[B, C]` outputs to `[B]`. Also say that none is NaN, nor a probability outside 0 to 1."""
    n_items, width = outputs.shape
    lanes, least = lanes_of(outputs), 0.0 if are_probs else -math.inf
    highest, flat, n_faults = np.empty(n_items), outputs.reshape(-1), 0
    if width == 1:
        for item in range(n_items):
            highest[item] = _minority(flat[item], are_probs)
            n_faults += not highest[item] >= least
        return highest, n_faults == 0
    # A vector may reach into the next rows, whose lanes are then passed over. At the end there are none.
    n_in_vectors = max(n_items - lanes // width - 1, 0)
    faults = filled(flat, 0)
    for item in range(n_in_vectors):
        peaks = filled(flat, -math.inf)
        for start in range(0, width, lanes):
            minorities = _minority(load(flat, item * width + start), are_probs)
            faults = where(minorities >= least, faults, 1)
            peaks = max(peaks, where(lane_numbers(flat) < width - start, minorities, -math.inf))
        highest[item] = largest(peaks)
    for item in range(n_in_vectors, n_items):
        peak = -math.inf
        for value in outputs[item]:
            minority = _minority(value, are_probs)
            n_faults += not minority >= least
            peak = max(peak, minority)
        highest[item] = peak
    return highest, n_faults + total(faults) == 0


@inlined
def _odds(minorities: Vector, are_probs: bool) -> Vector:
    """Give the less likely class's probability over the other's."""
    if are_probs:
        return max(minorities, 0) / (1 - minorities)
    least_gap = _LEAST_GAP if is_double(minorities) else _LEAST_SINGLE_GAP
    return where(minorities >= least_gap, exp(minorities), 0)


@inlined
def _score_vector(minorities: Vector, are_probs: bool, place: int, nats_per_unit: float) -> Vector:
    """Give the score that has that place in `SCORES`. Only the entropies pay for logarithms."""
    odds = _odds(minorities, are_probs)
    if place == _MAX_PROB_INV:  # the default, which is spared the others' divisions
        return scores_of(2, _LN_2, nats_per_unit, odds, odds, odds * odds, odds, odds)[_MAX_PROB_INV]
    entropies = surprise = odds
    if place in (_ENTROPY, _ENTROPY_NORM):
        log_odds = log(odds) if are_probs else minorities
        entropies, surprise = where(odds > 0, odds * (0 - log_odds), 0), log1p(odds)
    return scores_of(2, _LN_2, nats_per_unit, odds, odds, odds * odds, entropies, surprise)[place]


@compiled()
def _one_score(minorities: Floats, are_probs: bool, place: int, nats_per_unit: float) -> Floats:
    """Give each item's score."""
    count = len(minorities)
    scores, last = np.empty(in_whole_vectors(count)), np.zeros(LANES)
    for lane in range(count % LANES):
        last[lane] = minorities[count - count % LANES + lane]
    for first in range(0, count, LANES):
        given = load(minorities, first) if first + LANES <= count else load(last, 0)
        store(scores, first, _score_vector(given, are_probs, place, nats_per_unit))
    return scores[:count]


@inlined
def _fill_odds(outputs: Reals, n_numbers: int, are_probs: bool, odds: Reals, log_odds: Reals) -> float:
    """Fill in each output's odds and their logarithm, and count the outputs that are not plainly valid."""
    least, faults = 0.0 if are_probs else -math.inf, filled(outputs, 0)
    for start in range(0, n_numbers, lanes_of(outputs)):
        minorities = _minority(load(outputs, start), are_probs)
        faults = where(minorities >= least, faults, 1)
        store(odds, start, _odds(minorities, are_probs))
        store(log_odds, start, minorities)
    for start in range(0, n_numbers if are_probs else 0, lanes_of(outputs)):
        store(log_odds, start, log(load(odds, start)))
    return float(total(faults))


@inlined
def _sum_passes(
    outputs: Reals, odds: Reals, log_odds: Reals, n_passes: int, start: int, middle: float
) -> tuple[Vector, ...]:
    """Sum a vector of columns: the probabilities of absence and presence, the entropy, and the votes."""
    zeros = absent = present = entropy = votes = filled(outputs, 0)
    for first_pass in range(0, n_passes, _PASSES_PER_LOGARITHM):
        product_less_one = zeros  # of 1 + w, so that one logarithm serves many passes
        for number in range(first_pass, min(first_pass + _PASSES_PER_LOGARITHM, n_passes)):
            place = number * outputs.shape[1] + start
            own_odds, is_present = load(odds, place), load(outputs, place) > middle
            likelier = 1 / (1 + own_odds)
            other = own_odds * likelier
            absent += where(is_present, other, likelier)
            present += where(is_present, likelier, other)
            votes += where(is_present, 1, zeros)
            entropy = entropy - where(own_odds > 0, other * load(log_odds, place), 0)
            product_less_one = multiply_add(product_less_one, own_odds, product_less_one + own_odds)
        entropy += log1p(product_less_one)
    return absent, present, entropy, votes


@compiled()
def _combine_passes(passes: Reals, are_probs: bool, means: Reals, highest_bits: Array) -> tuple[Flags, bool]:
    """Combine `[S, B * C]` outputs in the type of `means`, for `_summarise_passes`.

    Give the flags, and say that all outputs are plainly valid. Each step is a short loop of its own, since a
    CPU overlaps the turns of those far better.
    """
    n_passes, n_outputs = passes.shape
    width, lanes = n_outputs // highest_bits.shape[1], lanes_of(means)
    outputs = scratch_like(means, passes)
    odds, log_odds = np.zeros_like(outputs), np.zeros_like(outputs)
    stride = outputs.shape[1] + -outputs.shape[1] % lanes
    shares, of_outputs = np.empty(stride, means.dtype), np.empty((4, stride), means.dtype)
    bits, are_present = of_outputs.view(highest_bits.dtype), np.empty(n_outputs, np.bool_)
    middle, n_faults = 0.5 if are_probs else 0.0, 0.0
    for first in range(0, n_outputs, stride):
        count = widen_columns(passes, first, outputs)
        n_faults += _fill_odds(outputs, n_passes * outputs.shape[1], are_probs, odds, log_odds)
        for start in range(0, count, lanes):
            absent, present, entropy, votes = _sum_passes(outputs, odds, log_odds, n_passes, start, middle)
            share = 1 / (absent + present)
            store(shares, start, present * share)
            store(of_outputs, start, min(absent, present) * share)
            store(of_outputs, stride + start, entropy / n_passes)
            store(of_outputs, 3 * stride + start, min(votes, n_passes - votes))
        for start in range(0, count, lanes):
            entropy = _score_vector(load(of_outputs, start), True, _ENTROPY, 1.0)
            gap = entropy - load(of_outputs, stride + start)
            store(of_outputs, 2 * stride + start, where(gap > 1e-12 * entropy, gap, 0))
        own_flags, own_means = are_present[first:], means[first:]
        for column in range(count):
            own_flags[column] = shares[column] > 0.5
        for column in range(count if len(means) else 0):
            own_means[column] = shares[column]
        for row in range(len(bits)):
            _raise_maxima(highest_bits[row], bits[row, :count], first, width)
    return are_present, n_faults == 0


@inlined
def _raise_maxima(of_items: Array, of_outputs: Array, first: int, width: int) -> None:
    """Raise each item's number to the highest of its outputs', which are given from number `first` on.

    It takes the numbers' bits. Those have the same order, since none is negative, and their maximum is one
    that the compiler vectorises.
    """
    if width == 1:
        own = of_items[first:]
        for place in range(len(of_outputs)):
            own[place] = of_outputs[place]
        return
    for item in range(first // width, (first + len(of_outputs) - 1) // width + 1):
        own, peak = of_outputs[max(item * width - first, 0) : (item + 1) * width - first], of_items[item]
        for place in range(len(own)):
            peak = max(peak, own[place])
        of_items[item] = peak


@compiled()
def _mean_pairs(passes: Reals, are_probs: bool) -> Floats:
    """Turn `[S, N]` outputs into `[N, 2]` probabilities, by the very steps of the exact code."""
    pairs = np.zeros((passes.shape[1], 2))
    for outputs in passes:
        for place in range(len(outputs)):
            value: float = np.float64(outputs[place])
            if are_probs:
                absent, present = max(1 - value, 0.0), value
            else:
                odds = math.exp(-abs(value))
                absent, present = odds if value > 0 else 1.0, 1.0 if value > 0 else odds
            pairs[place, 0] += absent / (absent + present)
            pairs[place, 1] += present / (absent + present)
    for place in range(len(pairs) if len(passes) > 1 else 0):
        both = pairs[place, 0] + pairs[place, 1]
        pairs[place, 0] /= both
        pairs[place, 1] /= both
    return pairs
