"""Scores sigmoid outputs by vectorised loops, and works out each score only when it is read.

`sigmoid.score_sigmoids`, the *exact code*, defines the scores, and these agree with it to about 12 digits.
Several passes of float32 or narrower logits are combined in float32, and agree to about 6. Whoever compares a
score with a threshold first calls `settle_near`, so that every decision is the exact code's.

An output's *minority* is the logit or the probability of its less likely class. The scores of one
distribution depend on nothing else, and an item's worst label is the one with the highest minority. Outputs
are *plainly valid* if none is NaN, nor a probability outside 0 to 1. Any others are checked by the exact
code.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from demur_core import sigmoid
from demur_core.arrays import Array, Flags, Floats, Integers
from demur_core.classification import Classification
from demur_core.compiled import compiled, inlined
from demur_core.kernels import scores_of
from demur_core.loop_inputs import LANES, Reals, apply_loop, in_whole_vectors, scratch_like, widen_columns
from demur_core.quick_scores import UNDERFLOW, rows_near
from demur_core.rounding import round_in_place, rounded
from demur_core.row_scores import LEAST_INFORMATION_SHARE, NATS_PER, SCORES, Unit
from demur_core.simd.elementary import exp, log, log1p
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
_SINGLE_ERROR = 3e-6  # the same in float32
_SINGLE_ERROR_PER_PASS = 2e-7  # which each sum adds to that
_LEAST_PRESENT_LOGIT = -(2.0**-54)  # whose probability still rounds to 0.5
_LEAST_GAP, _LEAST_SINGLE_GAP = -708.0, -80.0  # whose exponentials are normal numbers
_LEAST_SINGLE_ENTROPY = 1e-24  # beside which the terms below that gap are negligible
_PASSES_PER_LOGARITHM = 32  # a product of so many numbers up to 2 is within the range of `log`
_ENTROPY, _ENTROPY_NORM, _MAX_PROB_INV = map(SCORES.index, ("entropy", "entropy_norm", "max_prob_inv"))
_LN_2 = math.log(2)


class SigmoidScores(Mapping[str, Floats]):
    """Maps names to rounded `[B]` scores, each worked out from the items' minorities when first read.

    `known` has the scores that are worked out already. It keeps nothing of the outputs that they came from.
    """

    def __init__(self, minorities: Floats, are_probs: bool, unit: Unit, known: dict[str, Floats]) -> None:
        self._minorities = minorities
        self._are_probs = are_probs
        self._unit = unit
        self._known = known
        self._names = [*SCORES, *known]
        self._replacements: list[tuple[Integers, Mapping[str, Floats]]] = []

    def replace(self, rows: Integers, scores: Mapping[str, Floats]) -> None:
        """Replace the scores of those rows, now and in any score read later. They need not be rounded."""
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
    """Holds a batch's quick scores, with the outputs to score any row again. Those must not change."""

    prediction: Array  # [B] class numbers for one output, and else [B, C] flags
    scores: SigmoidScores
    passes: Array  # [S, B, C]
    are_probs: bool
    unit: Unit
    error: float = _DOUBLE_ERROR  # a bound on a score's relative error
    means: Reals | None = None  # [B, C]: the probabilities over several passes, within `error`, if kept
    settled: dict[str, Floats] = field(default_factory=dict)  # the thresholds given to `settle_near`

    def score_again(self, rows: Integers) -> None:
        """Score those rows more precisely, and exactly if they are then still near a threshold.

        Rows that were scored in float32 go to the same loops in float64, and others to the exact code.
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
        """List the rows whose score is within its error of one of the sorted thresholds."""
        values = self.scores[score]
        if score == "variation_ratio":  # a count has no error
            return np.empty(0, np.int64)
        if score == "mutual_information":  # a difference of two entropies has the errors of both
            return rows_near(values, self.scores["entropy"], thresholds, 2 * self.error)
        reach = self.error * np.abs(thresholds) + UNDERFLOW
        lows = thresholds - reach
        highs = thresholds + reach
        if len(thresholds) == 1:
            return np.flatnonzero((values >= lows[0]) & (values <= highs[0]))
        # A value lies in some threshold's range if more ranges have begun by then than have ended.
        n_begun = lows.searchsorted(values, "right")
        n_ended = highs.searchsorted(values, "left")
        return np.flatnonzero(n_begun > n_ended)

    def probs(self) -> Floats:
        """Return the probabilities that `score_sigmoids` does, to the last bit."""
        return exact_sigmoid_probs(self.passes, self.are_probs)


def exact_sigmoid_probs(passes: Array, are_probs: bool) -> Floats:
    """Return the exact code's probabilities of valid `[S, B, C]` outputs: `[B, C]`, or `[B, 2]` for one."""

    def of_block(block: Reals) -> list[Floats]:
        pairs = _mean_pairs(block.reshape(len(block), -1), are_probs)
        if block.shape[2] == 1:
            return [pairs]
        return [pairs[:, 1].reshape(block.shape[1:]).copy()]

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
    doubted_blocks: list[bool] = []  # for each block, whether its outputs are not plainly valid
    if len(passes) == 1:
        summarise = partial(_summarise_pass, are_probs, doubted_blocks)
    else:
        summarise = partial(_summarise_passes, are_probs, doubted_blocks, keep_means=keep_means)
    prediction, *summary = apply_loop(summarise, passes, axis=1)
    if any(doubted_blocks):
        sigmoid.check_outputs(outputs, name)
    if passes.shape[2] == 1:  # the flag of a lone output is its class number
        prediction = prediction.reshape(-1).astype(np.int64)
    if len(passes) == 1:
        (minorities,) = summary
        scores = SigmoidScores(minorities, are_probs, unit, known={})
        return QuickSigmoids(prediction, scores, passes, are_probs, unit)

    means, *columns = summary
    minorities, expected_entropy, information, n_outvoted = np.array(columns, np.float64)
    is_single = means.dtype == np.float32
    error = _SINGLE_ERROR + _SINGLE_ERROR_PER_PASS * len(passes) if is_single else _DOUBLE_ERROR
    in_doubt = minorities > 0.5 - error  # rounding may have chosen their class
    if is_single:
        hardly_differ = information <= 10 * error * expected_entropy
        are_too_sure = expected_entropy < _LEAST_SINGLE_ENTROPY
        in_doubt |= hardly_differ | are_too_sure
    known = {
        "expected_entropy": round_in_place(expected_entropy / NATS_PER[unit]),
        "mutual_information": round_in_place(information / NATS_PER[unit]),
        "variation_ratio": round_in_place(n_outvoted / len(passes)),
    }
    scores = SigmoidScores(minorities, are_probs=True, unit=unit, known=known)
    quick = QuickSigmoids(prediction, scores, passes, are_probs, unit, error, means if keep_means else None)
    quick.score_again(np.flatnonzero(in_doubt))
    return quick


def _summarise_pass(are_probs: bool, doubted_blocks: list[bool], block: Reals) -> list[Array]:
    """Return the `[B, C]` flags of the labels that are present, and each item's highest minority.

    It adds to `doubted_blocks` whether the `[1, B, C]` block needs the exact check.
    """
    outputs = block[0]
    minorities, are_plainly_valid = _highest_minorities(outputs, are_probs)
    doubted_blocks.append(not are_plainly_valid)
    if outputs.shape[1] == 1:  # of two tied classes, the first is predicted
        middle = 0.5 if are_probs else 0
        return [outputs > middle, minorities]
    least_present = 0.5 if are_probs else _LEAST_PRESENT_LOGIT
    return [outputs >= least_present, minorities]


def _summarise_passes(
    are_probs: bool, doubted_blocks: list[bool], block: Reals, keep_means: bool
) -> list[Array]:
    """Return the flags of the passes' mean, that mean if it is kept, and four `[B]` arrays.

    Each of those is the highest over an item's outputs: the minority, the expected entropy and the mutual
    information in nats, and the count of passes that are outvoted. It adds to `doubted_blocks` whether the
    `[S, B, C]` block needs the exact check.
    """
    n_passes, n_items, width = block.shape
    float_type = np.dtype(np.float64) if are_probs else block.dtype  # probabilities are often exactly 0 or 1
    means = np.empty((n_items, width if keep_means else 0), float_type)
    highest_bits = np.zeros((4, n_items), f"i{float_type.itemsize}")  # integers as wide as those floats
    outputs = block.reshape(n_passes, -1)
    are_present, are_plainly_valid = _combine_passes(outputs, are_probs, means.reshape(-1), highest_bits)
    doubted_blocks.append(not are_plainly_valid)
    return [are_present.reshape(n_items, width), means, *highest_bits.view(float_type)]


@inlined
def _minority(outputs: Vector, are_probs: bool) -> Vector:
    """Return the minority of a number or of a vector. That of NaN is NaN."""
    return min(outputs, 1 - outputs) if are_probs else min(outputs, 0 - outputs)


@compiled()
def _highest_minorities(outputs: Reals, are_probs: bool) -> tuple[Floats, bool]:
    """Return the highest minority in each row of `[B, C]` outputs, and whether all are plainly valid."""
    n_items, width = outputs.shape
    lanes = lanes_of(outputs)
    least = 0.0 if are_probs else -math.inf
    highest = np.empty(n_items)
    flat = outputs.reshape(-1)
    n_faults = 0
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
    """Return the less likely class's probability over the other's."""
    if are_probs:
        return max(minorities, 0) / (1 - minorities)
    least_gap = _LEAST_GAP if is_double(minorities) else _LEAST_SINGLE_GAP
    return where(minorities >= least_gap, exp(minorities), 0)


@inlined
def _score_vector(minorities: Vector, are_probs: bool, place: int, nats_per_unit: float) -> Vector:
    """Return the score that has that place in `SCORES`. Only the entropies pay for logarithms."""
    odds = _odds(minorities, are_probs)
    if place == _MAX_PROB_INV:  # the default, which is spared the others' divisions
        return scores_of(2, _LN_2, nats_per_unit, odds, odds, odds * odds, odds, odds)[_MAX_PROB_INV]
    entropies = surprise = odds
    if place in (_ENTROPY, _ENTROPY_NORM):
        log_odds = log(odds) if are_probs else minorities
        entropies = where(odds > 0, odds * (0 - log_odds), 0)
        surprise = log1p(odds)
    return scores_of(2, _LN_2, nats_per_unit, odds, odds, odds * odds, entropies, surprise)[place]


@compiled()
def _one_score(minorities: Floats, are_probs: bool, place: int, nats_per_unit: float) -> Floats:
    """Return, for each of `[B]` minorities, the score that has that place in `SCORES`."""
    count = len(minorities)
    scores = np.empty(in_whole_vectors(count))
    last = np.zeros(LANES)
    for lane in range(count % LANES):
        last[lane] = minorities[count - count % LANES + lane]
    for first in range(0, count, LANES):
        vector = load(minorities, first) if first + LANES <= count else load(last, 0)
        store(scores, first, _score_vector(vector, are_probs, place, nats_per_unit))
    return scores[:count]


@inlined
def _fill_odds(outputs: Reals, n_numbers: int, are_probs: bool, odds: Reals, log_odds: Reals) -> float:
    """Fill in each output's odds and their logarithm, and count the outputs that are not plainly valid."""
    least = 0.0 if are_probs else -math.inf
    faults = filled(outputs, 0)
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
            pass_odds = load(odds, place)
            is_present = load(outputs, place) > middle
            likelier = 1 / (1 + pass_odds)
            other = pass_odds * likelier
            absent += where(is_present, other, likelier)
            present += where(is_present, likelier, other)
            votes += where(is_present, 1, zeros)
            entropy = entropy - where(pass_odds > 0, other * load(log_odds, place), 0)
            product_less_one = multiply_add(product_less_one, pass_odds, product_less_one + pass_odds)
        entropy += log1p(product_less_one)
    return absent, present, entropy, votes


@compiled()
def _combine_passes(passes: Reals, are_probs: bool, means: Reals, highest_bits: Array) -> tuple[Flags, bool]:
    """Combine `[S, B * C]` outputs in the type of `means`, for `_summarise_passes`.

    It fills `means`, unless that is empty, and `[4, B]` `highest_bits` with the bits of each item's four
    numbers. It returns the flags of the labels that are present, and whether all outputs are plainly valid.
    Each step is a short loop of its own, since a CPU overlaps the turns of those far better.
    """
    n_passes, n_outputs = passes.shape
    width = n_outputs // highest_bits.shape[1]
    lanes = lanes_of(means)
    outputs = scratch_like(means, passes)
    odds = np.zeros_like(outputs)
    log_odds = np.zeros_like(outputs)
    stride = outputs.shape[1] + -outputs.shape[1] % lanes
    mean_probs = np.empty(stride, means.dtype)
    of_outputs = np.empty((4, stride), means.dtype)
    # The rows of `of_outputs` are the minority, the expected entropy, the information and the outvoted.
    bits = of_outputs.view(highest_bits.dtype)
    are_present = np.empty(n_outputs, np.bool_)
    middle = 0.5 if are_probs else 0.0
    n_faults = 0.0
    for first in range(0, n_outputs, stride):
        count = widen_columns(passes, first, outputs)
        n_faults += _fill_odds(outputs, n_passes * outputs.shape[1], are_probs, odds, log_odds)
        for start in range(0, count, lanes):
            absent, present, entropy, votes = _sum_passes(outputs, odds, log_odds, n_passes, start, middle)
            per_total = 1 / (absent + present)
            store(mean_probs, start, present * per_total)
            store(of_outputs, start, min(absent, present) * per_total)
            store(of_outputs, stride + start, entropy / n_passes)
            store(of_outputs, 3 * stride + start, min(votes, n_passes - votes))
        for start in range(0, count, lanes):
            entropy = _score_vector(load(of_outputs, start), True, _ENTROPY, 1.0)
            gap = entropy - load(of_outputs, stride + start)
            store(of_outputs, 2 * stride + start, where(gap > LEAST_INFORMATION_SHARE * entropy, gap, 0))
        flags_from_here = are_present[first:]
        means_from_here = means[first:]
        for column in range(count):
            flags_from_here[column] = mean_probs[column] > 0.5
        for column in range(count if len(means) else 0):
            means_from_here[column] = mean_probs[column]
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
        run = of_items[first:]
        for place in range(len(of_outputs)):
            run[place] = of_outputs[place]
        return
    for item in range(first // width, (first + len(of_outputs) - 1) // width + 1):
        run = of_outputs[max(item * width - first, 0) : (item + 1) * width - first]
        peak = of_items[item]
        for place in range(len(run)):
            peak = max(peak, run[place])
        of_items[item] = peak


@compiled()
def _mean_pairs(passes: Reals, are_probs: bool) -> Floats:
    """Turn `[S, N]` outputs into `[N, 2]` probabilities, by the very steps of the exact code."""
    pairs = np.zeros((passes.shape[1], 2))
    for outputs in passes:
        for place in range(len(outputs)):
            value: float = np.float64(outputs[place])
            if are_probs:
                absent = max(1 - value, 0.0)
                present = value
            else:
                odds = math.exp(-abs(value))
                absent = odds if value > 0 else 1.0
                present = 1.0 if value > 0 else odds
            pairs[place, 0] += absent / (absent + present)
            pairs[place, 1] += present / (absent + present)
    for place in range(len(pairs) if len(passes) > 1 else 0):
        both = pairs[place, 0] + pairs[place, 1]
        pairs[place, 0] /= both
        pairs[place, 1] /= both
    return pairs
