"""The scores of sigmoid outputs from vectorised loops, each worked out only when it is read.

`sigmoid.score_sigmoids` defines the scores, and these agree with it to about 12 digits. Whoever compares a
score with a threshold has the rows near it scored again.

An output's *minority* is the logit or the probability of its less likely class. The scores of one
distribution depend on nothing else, and an item's worst label is the one with the highest minority.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from demur_core import sigmoid
from demur_core.arrays import Array, Flags, Floats, Integers
from demur_core.classification import OF_PASSES
from demur_core.compiled import compiled
from demur_core.kernels import scores_of
from demur_core.loop_inputs import LANES, Reals, apply_loop, in_whole_vectors, scratch_for, widen_columns
from demur_core.rounding import round_in_place, rounded
from demur_core.row_scores import NATS_PER, SCORES, Unit
from demur_core.simd.elementary import exp, log, log1p
from demur_core.simd.inlining import inlined
from demur_core.simd.vectors import (
    Vector,
    filled,
    lane_numbers,
    lanes_of,
    largest,
    load,
    multiply_add,
    store,
    total,
    where,
)

_ERROR = 1e-10  # a bound on a score's relative error
_LEAST_PRESENT_LOGIT = -(2.0**-54)  # whose probability still rounds to 0.5
_LEAST_GAP = -708.0  # whose exponential is a normal number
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
        """Give those rows other scores, which are not yet rounded."""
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


class QuickSigmoids(NamedTuple):
    """It reads `passes` again in its methods, so they must not change until then."""

    prediction: Array  # [B] class numbers for one output, and else [B, C] flags
    scores: SigmoidScores
    passes: Array  # [S, B, C]
    are_probs: bool
    unit: Unit

    def score_exactly(self, rows: Integers) -> None:
        """Replace those rows' scores and predictions by the exact code's."""
        if len(rows):
            exact = sigmoid.score_sigmoids(self.passes[:, rows], self.are_probs, self.unit)
            self.prediction[rows] = exact.prediction
            self.scores.replace(rows, exact.scores)

    def settle_near(self, score: str, thresholds: Floats) -> None:
        """Score exactly the rows whose score may lie on the other side of one of the sorted thresholds."""
        if score == "variation_ratio":  # a count has no error
            return
        # Mutual information is a difference of entropies, whose error does not shrink with it.
        reach = _ERROR if score == "mutual_information" else _ERROR * np.abs(thresholds) + 1e-280
        lows, highs, values = thresholds - reach, thresholds + reach, self.scores[score]
        if len(thresholds) == 1:
            are_near = (values >= lows[0]) & (values <= highs[0])
        else:
            are_near = lows.searchsorted(values, "right") > highs.searchsorted(values, "left")
        self.score_exactly(are_near.nonzero()[0])

    def probs(self) -> Floats:
        """Give the probabilities that `score_sigmoids` does, to the last bit."""

        def of_block(block: Reals) -> list[Floats]:
            pairs = _mean_pairs(block.reshape(len(block), -1), self.are_probs)
            return [pairs if block.shape[2] == 1 else pairs[:, 1].reshape(block.shape[1:]).copy()]

        return np.asarray(apply_loop(of_block, self.passes, axis=1)[0])


def score_sigmoids_quickly(outputs: Array, are_probs: bool = False, unit: Unit = "bits") -> QuickSigmoids:
    """Score what `score_sigmoids` does, and refuse what it does.

    >>> score_sigmoids_quickly(np.array([0.0, np.inf])).scores["entropy"]
    array([1., 0.])
    """
    name = "probs" if are_probs else "logits"
    passes = outputs.reshape(sigmoid.passes_rows_outputs(outputs, name))
    doubted_blocks: list[bool] = []
    summarise = _summarise_pass if len(passes) == 1 else _summarise_passes
    summary = apply_loop(partial(summarise, are_probs, doubted_blocks), passes, axis=1)
    if any(doubted_blocks):
        sigmoid.check_outputs(outputs, name)
    are_present, minorities, *of_passes = summary
    prediction = are_present.reshape(-1).astype(np.int64) if passes.shape[2] == 1 else are_present
    if len(passes) == 1:
        return QuickSigmoids(
            prediction, SigmoidScores(minorities, are_probs, unit, {}), passes, are_probs, unit
        )
    expected_entropy, information, _ = of_passes
    expected_entropy /= NATS_PER[unit]
    information /= NATS_PER[unit]
    known = dict(zip(OF_PASSES, map(round_in_place, of_passes), strict=True))
    quick = QuickSigmoids(prediction, SigmoidScores(minorities, True, unit, known), passes, are_probs, unit)
    quick.score_exactly(np.flatnonzero(minorities > 0.5 - _ERROR))  # rounding may have chosen their class
    return quick


def _summarise_pass(are_probs: bool, doubted_blocks: list[bool], block: Reals) -> list[Array]:
    """Give the `[B, C]` flags of the classes that are present, and each item's highest minority."""
    outputs = block[0]
    minorities, are_plainly_valid = _highest_minorities(outputs, are_probs)
    doubted_blocks.append(not are_plainly_valid)
    if outputs.shape[1] == 1:  # of two tied classes, the first is predicted
        return [outputs > (0.5 if are_probs else 0), minorities]
    return [outputs >= (0.5 if are_probs else _LEAST_PRESENT_LOGIT), minorities]


def _summarise_passes(are_probs: bool, doubted_blocks: list[bool], block: Reals) -> list[Array]:
    """Give the same for the mean of the passes, and then each item's highest of `OF_PASSES`, in nats."""
    n_passes, n_items, width = block.shape
    are_present, table, are_plainly_valid = _combine_passes(block.reshape(n_passes, -1), are_probs, width)
    doubted_blocks.append(not are_plainly_valid)
    return [are_present.reshape(n_items, width), *table]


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
    return where(minorities >= _LEAST_GAP, exp(minorities), 0)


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
def _fill_odds(outputs: Floats, n_numbers: int, are_probs: bool, odds: Floats, log_odds: Floats) -> float:
    """Fill in each output's odds and their logarithm, and count the outputs that are not plainly valid."""
    least, faults = 0.0 if are_probs else -math.inf, filled(outputs, 0)
    for start in range(0, n_numbers, LANES):
        minorities = _minority(load(outputs, start), are_probs)
        faults = where(minorities >= least, faults, 1)
        store(odds, start, _odds(minorities, are_probs))
        store(log_odds, start, minorities)
    for start in range(0, n_numbers if are_probs else 0, LANES):
        store(log_odds, start, log(load(odds, start)))
    return float(total(faults))


@inlined
def _sum_passes(
    outputs: Floats, odds: Floats, log_odds: Floats, n_passes: int, start: int, middle: float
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
def _combine_passes(passes: Reals, are_probs: bool, width: int) -> tuple[Flags, Floats, bool]:
    """Combine `[S, B * C]` outputs, for `_summarise_passes`. Also say that all are plainly valid.

    Each step is a short loop of its own, since a CPU overlaps the turns of those far better.
    """
    n_passes, n_outputs = passes.shape
    outputs, odds, log_odds = scratch_for(passes), scratch_for(passes), scratch_for(passes)
    stride, middle, n_faults = in_whole_vectors(outputs.shape[1]), 0.5 if are_probs else 0.0, 0.0
    leads, of_outputs = np.empty(stride), np.empty((4, stride))
    are_present, of_items = np.empty(n_outputs, np.bool_), np.zeros((4, n_outputs // width))
    for first in range(0, n_outputs, stride):
        count = widen_columns(passes, first, outputs)
        n_faults += _fill_odds(outputs, n_passes * outputs.shape[1], are_probs, odds, log_odds)
        for start in range(0, count, LANES):
            absent, present, entropy, votes = _sum_passes(outputs, odds, log_odds, n_passes, start, middle)
            store(leads, start, present - absent)
            store(of_outputs, start, min(absent, present) / (absent + present))
            store(of_outputs, stride + start, entropy / n_passes)
            store(of_outputs, 3 * stride + start, min(votes, n_passes - votes) / n_passes)
        for start in range(0, count, LANES):
            entropy = _score_vector(load(of_outputs, start), True, _ENTROPY, 1.0)
            gap = entropy - load(of_outputs, stride + start)
            store(of_outputs, 2 * stride + start, where(gap > 1e-12 * entropy, gap, 0))
        own_flags = are_present[first:]
        for column in range(count):
            own_flags[column] = leads[column] > 0
        for row in range(len(of_items)):
            _raise_maxima(of_items[row], of_outputs[row, :count], first, width)
    return are_present, of_items, n_faults == 0


@inlined
def _raise_maxima(of_items: Floats, of_outputs: Floats, first: int, width: int) -> None:
    """Raise each item's number to the highest of its outputs', which are given from number `first` on."""
    if width == 1:
        own = of_items[first:]
        for place in range(len(of_outputs)):
            own[place] = of_outputs[place]
        return
    # Numbers that are not negative have the order of their bits, whose maximum the compiler vectorises.
    highest, bits = of_items.view(np.int64), of_outputs.view(np.int64)
    for item in range(first // width, (first + len(bits) - 1) // width + 1):
        own_bits, peak = bits[max(item * width - first, 0) : (item + 1) * width - first], highest[item]
        for place in range(len(own_bits)):
            peak = max(peak, own_bits[place])
        highest[item] = peak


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
