"""Vectorised CPU loops that score a classifier's `[S, B, C]` outputs and keep no probabilities.

Narrow rows are scored eight at a time, a row to a lane, in float64. Wider ones are scored one at a time, in
float32 unless they come in float64. Either way a row's scores do not depend on its batch.

Each loop leaves a row's *summary* in its column of `table`, and `finish` turns those into scores. The mean of
several passes, and probabilities, are summarised as the logits that their logarithms are.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import Floats, Integers
from demur_core.checks import PLAIN_SUM_SLACK
from demur_core.compiled import compiled
from demur_core.kernels import scores_of
from demur_core.rounding import round_block
from demur_core.row_scores import SCORES
from demur_core.simd.elementary import exp, log, log1p
from demur_core.simd.inlining import called, inlined
from demur_core.simd.vectors import (
    BYTES,
    Vector,
    filled,
    is_double,
    lane_numbers,
    lanes_of,
    largest,
    load,
    multiply_add,
    prefetch,
    smallest,
    store,
    total,
    where,
)

LANES = BYTES // 8  # of float64; a table's columns are padded to a multiple
NARROW = 40  # the most classes for which a row to a lane is quicker

# A summary's rows. The sums are over the classes other than the top one, of w, w^2 and -w log w, where w is a
# probability over the top one. The peak is NaN for a row that is left to the exact code.
PEAK, SECOND, REST, SQUARES, ENTROPIES = range(5)
# The first eight rows become `row_scores.SCORES`. Several passes add these, and the last is the energy.
EXPECTED_ENTROPY, MUTUAL_INFORMATION, VARIATION_RATIO = range(8, 11)
_ENTROPY, _MAX_PROB, _MARGIN = map(SCORES.index, ("entropy", "max_prob", "margin"))
_MAX_PROB_INV = SCORES.index("max_prob_inv")

_BLOCK = 1024  # so many float32 terms lose little in a sum
_LEAST_SINGLE_GAP = -80  # whose exponential is a normal float32
_LEAST_SINGLE_ENTROPY = 1e-22  # beside which the terms below that gap are negligible
_Row = NDArray[np.floating[Any]]


@inlined
def _vector_at(row: _Row, start: int) -> Vector:
    """Read from `start`, or the row's last whole vector with the lanes before `start` at minus infinity."""
    last = len(row) - lanes_of(row)
    if start <= last:
        return load(row, start)
    return where(lane_numbers(row) >= start - last, load(row, last), -math.inf)


@inlined
def _top_two(row: _Row) -> tuple[int, float, float]:
    """Give the first largest's place and value, which is NaN if any is, and the largest of the others."""
    lanes = lanes_of(row)
    winners = runners_up = filled(row, -math.inf)
    won_in = faults = turn = filled(row, 0)
    for start in range(0, len(row), lanes):
        values = _vector_at(row, start)
        won_in = where(values > winners, turn, won_in)
        runners_up = max(runners_up, min(winners, values))
        winners = max(winners, values)
        faults = where(values == values, faults, values)
        turn += 1
    peak = largest(winners)
    are_peaks = winners == peak
    # The sums wait for the second largest, so that is found without waiting for the first one's place.
    second = largest(where(are_peaks, runners_up, winners))
    if total(where(are_peaks, 1, filled(row, 0))) > 1:
        second = peak
    first_turn = smallest(where(are_peaks, won_in, math.inf))
    lane = smallest(where(are_peaks & (won_in == first_turn), lane_numbers(row), lanes))
    top = min(int(first_turn) * lanes, len(row) - lanes) + int(lane)
    return top, np.float64(peak + total(faults)), np.float64(second)


@inlined
def _terms_of(values: Vector, second: float, are_probs: bool) -> tuple[Vector, Vector]:
    """Give each probability over the second largest, and the logarithm of that.

    Both are 0 for a class above that one, or so far below it that its square would be subnormal.
    """
    least_gap = -350 if is_double(values) else -40
    if are_probs:
        terms = values / second
        gaps = log(terms)
        counts = (terms <= 1) & (gaps >= least_gap)
    else:
        gaps = values - second
        terms = exp(gaps)
        counts = (gaps <= 0) & (gaps >= least_gap)
    return where(counts, terms, 0), where(counts, gaps, 0)


@inlined
def _summarise_row(row: _Row, are_probs: bool, upcoming: _Row) -> tuple[int, tuple[float, ...]]:
    """Give the top class and the summary of logits, or of probabilities.

    Terms are relative to the second largest, so however sure the row, they neither underflow nor drown.
    The `upcoming` row is fetched from memory meanwhile.
    """
    top, peak, second = _top_two(row)
    ratio_sum = square_sum = -1.0 if peak == second else 0.0  # a tied top one is among the terms
    moment_sum, lanes = 0.0, lanes_of(row)
    for block in range(0, len(row), _BLOCK):
        sums = squares = moments = filled(row, 0)
        for start in range(block, min(block + _BLOCK, len(row)), lanes):
            prefetch(upcoming, start)
            terms, gaps = _terms_of(_vector_at(row, start), second, are_probs)
            sums += terms
            moments = multiply_add(terms, gaps, moments)
            squares = multiply_add(terms, terms, squares)
        ratio_sum += total(sums)
        square_sum += total(squares)
        moment_sum += total(moments)
    if are_probs:
        scale = second / peak
        lead = -math.log(scale)
    else:
        lead = peak - second
        scale = math.exp(-lead)
    entropies = scale * (lead * ratio_sum - moment_sum) if scale > 0 else 0.0
    return top, (peak, scale, scale * ratio_sum, scale * scale * square_sum, entropies)


@called
def _take_logarithms(probs: _Row, logits: _Row) -> bool:
    """Fill `logits`, and say whether the row is plainly a distribution."""
    lanes, probability_sum = lanes_of(probs), 0.0
    least = filled(probs, 0)
    for block in range(0, len(probs), _BLOCK):
        sums = filled(probs, 0)
        for start in range(block, min(block + _BLOCK, len(probs)), lanes):
            place = min(start, len(probs) - lanes)
            values = load(probs, place)
            sums += where(lane_numbers(probs) >= start - place, values, 0)
            least = min(least, values)
            store(logits, place, log(values))
        probability_sum += total(sums)
    return abs(probability_sum - 1) <= PLAIN_SUM_SLACK and smallest(least) >= 0


@compiled(_nrt=False)
def wide_rows(
    values: _Row, are_probs: bool, scratch: _Row, table: Floats, tops: Integers, offset: int
) -> None:
    """Summarise `[1, B, C]` outputs, into the columns from `offset` on. `scratch` has a row of C."""
    _, n_items, width = values.shape
    logits = scratch[0, :width]
    for item in range(n_items):
        row, upcoming = values[0, item], values[0, min(item + 1, n_items - 1)]
        is_valid = not are_probs or _take_logarithms(row, logits)
        tops[offset + item], summary = _summarise_row(logits if are_probs else row, False, upcoming)
        _write_summary(summary, is_valid, table, offset + item)


@inlined
def _write_summary(summary: tuple[float, ...], is_valid: bool, table: Floats, column: int) -> None:
    for place in range(len(summary)):
        table[place, column] = summary[place]
    if not (is_valid and math.isfinite(summary[PEAK])):
        table[PEAK, column] = math.nan


@inlined
def _weigh_pass(logits: _Row, upcoming: _Row, ratios: _Row) -> tuple[int, float, float, float]:
    """Fill `ratios` with each w, as `_vector_at` lays a row out.

    Give the top class, the peak, and the others' sums of w and of -w log w. The last is NaN if any logit is.
    """
    lanes = lanes_of(logits)
    last, zeros, peaks = len(logits) - lanes, filled(logits, 0), filled(logits, -math.inf)
    for start in range(0, len(logits), lanes):
        peaks = max(peaks, load(logits, min(start, last)))
    peak, least_gap = largest(peaks), -700 if is_double(peaks) else _LEAST_SINGLE_GAP
    top, n_tops, rest, entropies = 0, 0.0, 0.0, 0.0
    for block in range(0, len(logits), _BLOCK):
        sums = moments = ties = zeros
        places = filled(logits, _BLOCK)
        for start in range(block, min(block + _BLOCK, len(logits)), lanes):
            prefetch(upcoming, start)
            gaps = max(_vector_at(logits, start) - peak, least_gap)
            terms, are_top = where(gaps > least_gap, exp(gaps), 0), gaps == 0
            store(ratios, start, terms)
            sums += where(are_top, 0, terms)
            moments = multiply_add(terms, gaps, moments)
            ties += where(are_top, 1, zeros)
            places = min(places, where(are_top, lane_numbers(logits) + (min(start, last) - block), places))
        top = top if n_tops else block + int(smallest(places))
        n_tops += total(ties)
        rest += total(sums)
        entropies -= total(moments)
    return min(top, len(logits) - 1), np.float64(peak), rest + (n_tops - 1), entropies


@inlined
def _close_up(laid_out: _Row, width: int) -> None:
    """Make a plain row of one that is laid out as `_vector_at` reads it, by moving its last vector."""
    lanes = lanes_of(laid_out)
    last, last_start = width - lanes, len(laid_out) - lanes
    are_own = lane_numbers(laid_out) >= last_start - last
    store(laid_out, last, where(are_own, load(laid_out, last_start), load(laid_out, last)))


@compiled(_nrt=False)
def wide_passes(
    values: _Row,
    are_probs: bool,
    scratch: _Row,
    votes: Integers,
    table: Floats,
    tops: Integers,
    means: _Row,
    offset: int,
) -> None:
    """Summarise the mean of `[S, B, C]` outputs, into the columns from `offset` on.

    `scratch` has three rows of C in whole vectors, and `votes` is C + S zeros. Unless `means` is empty, it
    gets the mean probabilities.
    """
    n_passes, n_items, width = values.shape
    logits, sums, ratios, voted = scratch[0, :width], scratch[1], scratch[2], votes[width:]
    lanes = lanes_of(values)
    for item in range(n_items):
        column, is_valid = offset + item, True
        entropy_sum, peak_sum, surprise_sum, excess, most_votes = 0.0, 0.0, 0.0, 0.0, 0
        for start in range(0, width, lanes):
            store(sums, start, filled(sums, 0))
        for number in range(n_passes):
            row, is_last = values[number, item], number + 1 == n_passes
            upcoming = values[0, min(item + 1, n_items - 1)] if is_last else values[number + 1, item]
            is_valid &= not are_probs or _take_logarithms(row, logits)
            top, peak, rest, entropies = _weigh_pass(logits if are_probs else row, upcoming, ratios)
            is_valid &= math.isfinite(peak + entropies)
            top_share = 1 / ((1 + rest) * n_passes)
            for start in range(0, width, lanes):
                store(sums, start, multiply_add(load(ratios, start), top_share, load(sums, start)))
            entropy_sum += entropies * top_share
            peak_sum += peak / n_passes
            # This is the product of each 1 + rest, less 1, so that one logarithm does for many passes.
            excess += rest + excess * rest
            if is_last or excess > 1e200:
                surprise_sum += math.log1p(excess) / n_passes
                excess = 0.0
            voted[number] = top
            votes[top] += 1
            most_votes = max(most_votes, votes[top])
        for number in range(n_passes):
            votes[voted[number]] = 0

        _close_up(sums, width)
        mean = sums[:width]
        for place in range(width if len(means) else 0):
            means[column, place] = mean[place]
        expected_entropy = entropy_sum + surprise_sum
        has_underflowed = values.itemsize == 4 and expected_entropy < _LEAST_SINGLE_ENTROPY
        tops[column], summary = _summarise_row(mean, True, mean)
        _write_summary(summary, is_valid and not has_underflowed, table, column)
        table[EXPECTED_ENTROPY, column] = expected_entropy
        table[VARIATION_RATIO, column] = (n_passes - most_votes) / n_passes
        table[-1, column] = -(peak_sum + surprise_sum)


@inlined
def _summarise_lanes(columns: Floats) -> tuple[Vector, tuple[Vector, ...]]:
    """Give the top class and the summary of `[C, LANES]` logits, and leave each w in their place."""
    peak, top, faults = filled(columns, -math.inf), filled(columns, 0), filled(columns, 0)
    for column in range(len(columns)):
        values = load(columns, column * LANES)
        top = where(values > peak, column, top)
        peak = max(peak, values)
        faults = where(values == values, faults, values)
    second = rest = squares = entropies = filled(columns, 0)
    for column in range(len(columns)):
        gaps = load(columns, column * LANES) - peak
        counts = gaps >= -700
        ratios = where(counts, exp(gaps), 0)
        store(columns, column * LANES, ratios)
        others = where(top == column, 0, ratios)
        second = max(second, others)
        rest += others
        squares = multiply_add(others, others, squares)
        entropies = multiply_add(others, where(counts, 0 - gaps, 0), entropies)
    return top, (peak + faults, second, rest, squares, entropies)


@inlined
def _take_logarithms_of_lanes(columns: Floats) -> Vector:
    """Turn probabilities into logits. Give 0 in each lane that was plainly a distribution, and else NaN."""
    sums = least = filled(columns, 0)
    for column in range(len(columns)):
        values = load(columns, column * LANES)
        sums += values
        least = min(least, values)
        store(columns, column * LANES, log(values))
    is_valid = (sums <= 1 + PLAIN_SUM_SLACK) & (sums >= 1 - PLAIN_SUM_SLACK) & (least >= 0)
    return where(is_valid, filled(columns, 0), math.nan)


@inlined
def _lay_in_lanes(values: _Row, number: int, first: int, columns: Floats) -> None:
    """Copy eight rows of a pass. Past the last row, that one is repeated."""
    for lane in range(LANES):
        item = min(first + lane, values.shape[1] - 1)
        for column in range(len(columns)):
            columns[column, lane] = values[number, item, column]


@compiled()
def narrow_rows(values: _Row, are_probs: bool, table: Floats, tops: Integers, offset: int) -> None:
    """Summarise `[S, B, C]` outputs, into the columns from `offset` on."""
    n_passes, n_items, width = values.shape
    scratch, padded = np.empty((3, width, LANES)), table.shape[1]
    columns, mean, votes = scratch[0], scratch[1], scratch[2]
    top_lanes, zeros = np.empty(LANES), filled(table, 0)
    for first in range(0, n_items, LANES):
        faults = entropy_sum = energy = most_votes = zeros
        for column in range(width if n_passes > 1 else 0):
            store(mean, column * LANES, zeros)
            store(votes, column * LANES, zeros)
        for number in range(n_passes):
            _lay_in_lanes(values, number, first, columns)
            if are_probs:
                faults += _take_logarithms_of_lanes(columns)
            top, summary = _summarise_lanes(columns)
            peak, _, rest, _, entropies = summary
            faults += peak - peak  # NaN unless it is finite
            if n_passes > 1:
                top_share = 1 / (1 + rest) / n_passes
                for column in range(width):
                    place = column * LANES
                    store(mean, place, multiply_add(load(columns, place), top_share, load(mean, place)))
                    counts = load(votes, place) + where(top == column, 1, zeros)
                    store(votes, place, counts)
                    most_votes = max(most_votes, counts)
                surprise = log1p(rest)
                entropy_sum += surprise + entropies / (1 + rest)
                energy = energy - (peak + surprise) / n_passes
        if n_passes > 1:
            _take_logarithms_of_lanes(mean)
            top, summary = _summarise_lanes(mean)
            store(table, EXPECTED_ENTROPY * padded + offset + first, entropy_sum / n_passes)
            store(table, VARIATION_RATIO * padded + offset + first, (n_passes - most_votes) / n_passes)
            store(table, (len(table) - 1) * padded + offset + first, energy)
        for place in range(len(summary)):
            store(table, place * padded + offset + first, summary[place])
        store(table, PEAK * padded + offset + first, summary[PEAK] + faults)
        store(top_lanes, 0, top)
        for lane in range(min(LANES, n_items - first)):
            tops[offset + first + lane] = int(top_lanes[lane])


@compiled()
def finish(
    table: Floats,
    n_items: int,
    width: int,
    n_passes: int,
    nats_per_unit: float,
    are_probs: bool,
    error: float,
) -> bool:
    """Turn the summaries into rounded scores, and say whether there are any `rows_in_doubt`.

    A row that is no valid input gets NaN.
    """
    padded, n_in_doubt = table.shape[1], 0
    scales = np.empty(min(padded, _BLOCK))
    for place in range(len(table)):
        for column in range(n_items, padded):
            table[place, column] = 0
    for start in range(0, padded, _BLOCK):  # a block is rounded while it is in the cache
        end = min(start + _BLOCK, padded)
        for first in range(start, end, LANES):
            _score_lanes(table, first, width, n_passes, nats_per_unit)
        for place in range(len(table)):
            round_block(table[place, start:end], scales)
        for item in range(start, min(end, n_items)):
            n_in_doubt += _is_in_doubt(table, item, n_passes, are_probs, error)
    return n_in_doubt > 0


@inlined
def _score_lanes(table: Floats, first: int, width: int, n_passes: int, nats_per_unit: float) -> None:
    """Replace the summaries of eight rows by their scores."""
    padded = table.shape[1]
    peak = load(table, PEAK * padded + first)
    second = load(table, SECOND * padded + first)
    rest = load(table, REST * padded + first) + (peak - peak)
    squares = load(table, SQUARES * padded + first)
    entropies = load(table, ENTROPIES * padded + first)
    surprise = log1p(rest)
    scores = scores_of(width, math.log(width), nats_per_unit, second, rest, squares, entropies, surprise)
    for place in range(len(scores)):
        store(table, place * padded + first, scores[place])
    if n_passes == 1:
        store(table, (len(table) - 1) * padded + first, 0 - (peak + surprise))
        return
    expected = load(table, EXPECTED_ENTROPY * padded + first) / nats_per_unit
    gap = scores[_ENTROPY] - expected
    information = where(gap > 1e-12 * scores[_ENTROPY], gap, 0)
    store(table, EXPECTED_ENTROPY * padded + first, expected)
    store(table, MUTUAL_INFORMATION * padded + first, information)


@inlined
def _is_in_doubt(table: Floats, item: int, n_passes: int, are_probs: bool, error: float) -> bool:
    entropy = table[_ENTROPY, item]
    is_in_doubt = math.isnan(entropy)
    if are_probs or n_passes > 1:
        is_in_doubt |= table[_MARGIN, item] <= error * table[_MAX_PROB, item]
    if n_passes > 1:
        is_in_doubt |= table[MUTUAL_INFORMATION, item] <= 10 * error * entropy
        is_in_doubt |= table[_MAX_PROB_INV, item] < 1e-30  # a float32 mean has underflowed
    return is_in_doubt


@compiled(nogil=False)
def rows_in_doubt(table: Floats, n_items: int, n_passes: int, are_probs: bool, error: float) -> Integers:
    """List the rows that the exact code must score, given the relative error of these loops' sums.

    They are invalid, or have a top class that rounding may have chosen, or passes that hardly differ.
    """
    rows, count = np.empty(n_items, np.int64), 0
    for item in range(n_items):
        rows[count] = item
        count += _is_in_doubt(table, item, n_passes, are_probs, error)
    return rows[:count]
