"""Holds the vectorised CPU loops that score a classifier's `[S, B, C]` outputs for `quick_scores`.

Narrow rows are scored eight at a time, a row to a *lane* of a vector (see `simd.vectors`), in float64. Wider
ones are scored one at a time, in float32 unless they come in float64. Either way a row's scores do not depend
on its batch.

Each loop leaves a row's *summary* in its column of `table`, and its top class in `tops`. A summary is the
largest logit, or *peak*, and the sums that `kernels.scores_of` takes. `finish` then turns the summaries into
scores. The mean of several passes, and probabilities, are summarised as the logits that their logarithms are.
A row that these loops cannot settle is *in doubt*, and is left to the *exact code*, in `classification`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import Floats, Integers
from demur_core.checks import PLAIN_SUM_SLACK
from demur_core.compiled import called, compiled, inlined
from demur_core.kernels import scores_of
from demur_core.rounding import round_block
from demur_core.row_scores import LEAST_INFORMATION_SHARE, SCORES
from demur_core.simd.elementary import exp, log, log1p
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
# A gap is a logit less a larger one. Under these, its exponential would be a slow subnormal, and counts as 0.
_LEAST_DOUBLE_GAP = -700
_LEAST_SINGLE_GAP = -80
_LEAST_SINGLE_ENTROPY = 1e-22  # beside which the terms below that gap are negligible
_MOST_PRODUCT = 1e200  # one more factor cannot make it overflow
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
    """Return the first largest's place, its value (NaN if any is), and the largest of the others.

    Each lane keeps its two largest values, and the turn of the loop in which it met the larger.
    """
    lanes = lanes_of(row)
    winners = runners_up = filled(row, -math.inf)
    won_in = faults = turn = filled(row, 0)
    for start in range(0, len(row), lanes):
        values = _vector_at(row, start)
        won_in = where(values > winners, turn, won_in)
        runners_up = max(runners_up, min(winners, values))
        winners = max(winners, values)
        faults = where(values == values, faults, values)  # keeps any NaN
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
    """Return each probability over the second largest, and the logarithm of that.

    Both are 0 for a class above that one, or so far below it that its square would be subnormal.
    """
    least_gap = -350 if is_double(values) else -40
    if are_probs:
        terms = values / second
        gaps = log(terms)
        are_kept = (terms <= 1) & (gaps >= least_gap)
    else:
        gaps = values - second
        terms = exp(gaps)
        are_kept = (gaps <= 0) & (gaps >= least_gap)
    return where(are_kept, terms, 0), where(are_kept, gaps, 0)


@inlined
def _summarise_row(row: _Row, are_probs: bool, upcoming: _Row) -> tuple[int, tuple[float, ...]]:
    """Return the top class and the summary of one row of logits, or of probabilities.

    Terms are relative to the second largest, so however sure the row, they neither underflow nor drown. The
    `upcoming` row is fetched from memory meanwhile.
    """
    top, peak, second = _top_two(row)
    ratio_sum = square_sum = -1.0 if peak == second else 0.0  # a tied top one is among the terms
    moment_sum = 0.0
    lanes = lanes_of(row)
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
    # The sums are now rescaled from the second largest to the top class, in float64.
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
    """Fill `logits` with the logarithms of a row of probabilities, and say whether those sum to about 1.

    A row that does not, or that has a negative entry, is left to the exact code to accept or refuse.
    """
    lanes = lanes_of(probs)
    probability_sum = 0.0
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
        row = values[0, item]
        upcoming = values[0, min(item + 1, n_items - 1)]
        is_valid = not are_probs or _take_logarithms(row, logits)
        tops[offset + item], summary = _summarise_row(logits if are_probs else row, False, upcoming)
        _write_summary(summary, is_valid, table, offset + item)


@inlined
def _write_summary(summary: tuple[float, ...], is_valid: bool, table: Floats, column: int) -> None:
    """Write a row's summary into its column. A NaN peak leaves an invalid row to the exact code."""
    for place in range(len(summary)):
        table[place, column] = summary[place]
    if not (is_valid and math.isfinite(summary[PEAK])):
        table[PEAK, column] = math.nan


@inlined
def _ratios_of_pass(logits: _Row, upcoming: _Row, ratios: _Row) -> tuple[int, float, float, float]:
    """Fill `ratios` with each w of one pass, laid out in whole vectors as `_vector_at` reads a row.

    Return the top class, the peak, and the other classes' sums of w and of -w log w. The last is NaN if any
    logit is. The `upcoming` row is fetched from memory meanwhile.
    """
    lanes = lanes_of(logits)
    last = len(logits) - lanes
    zeros = filled(logits, 0)
    peaks = filled(logits, -math.inf)
    for start in range(0, len(logits), lanes):
        peaks = max(peaks, load(logits, min(start, last)))
    peak = largest(peaks)
    least_gap = _LEAST_DOUBLE_GAP if is_double(peaks) else _LEAST_SINGLE_GAP
    top = 0
    n_tops = 0.0
    rest = 0.0
    entropies = 0.0
    for block in range(0, len(logits), _BLOCK):
        sums = moments = ties = zeros
        places = filled(logits, _BLOCK)
        for start in range(block, min(block + _BLOCK, len(logits)), lanes):
            prefetch(upcoming, start)
            gaps = max(_vector_at(logits, start) - peak, least_gap)
            terms = where(gaps > least_gap, exp(gaps), 0)
            are_top = gaps == 0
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
def _remove_overlap(laid_out: _Row, width: int) -> None:
    """Make a plain row of one that is laid out as `_vector_at` reads it, by moving its last vector."""
    lanes = lanes_of(laid_out)
    last = width - lanes
    last_start = len(laid_out) - lanes
    are_in_last_vector = lane_numbers(laid_out) >= last_start - last
    store(laid_out, last, where(are_in_last_vector, load(laid_out, last_start), load(laid_out, last)))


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
    """Summarise the mean of wide `[S, B, C]` outputs, into the columns from `offset` on.

    Also write each item's expected entropy, variation ratio and mean energy. `scratch` has three rows of C in
    whole vectors. `votes` is C + S zeros: room for each class's votes, and then for each pass's choice.
    Unless `means` is empty, it gets the `[B, C]` mean probabilities.
    """
    n_passes, n_items, width = values.shape
    logits = scratch[0, :width]
    sums = scratch[1]
    ratios = scratch[2]
    voted = votes[width:]
    lanes = lanes_of(values)
    for item in range(n_items):
        column = offset + item
        is_valid = True
        entropy_sum = 0.0
        peak_sum = 0.0
        surprise_sum = 0.0
        product_less_one = 0.0
        most_votes = 0
        for start in range(0, width, lanes):
            store(sums, start, filled(sums, 0))
        for number in range(n_passes):
            row = values[number, item]
            is_last = number + 1 == n_passes
            upcoming = values[0, min(item + 1, n_items - 1)] if is_last else values[number + 1, item]
            is_valid &= not are_probs or _take_logarithms(row, logits)
            top, peak, rest, entropies = _ratios_of_pass(logits if are_probs else row, upcoming, ratios)
            is_valid &= math.isfinite(peak + entropies)
            top_share = 1 / ((1 + rest) * n_passes)
            for start in range(0, width, lanes):
                store(sums, start, multiply_add(load(ratios, start), top_share, load(sums, start)))
            entropy_sum += entropies * top_share
            peak_sum += peak / n_passes
            # Each pass's 1 + rest is multiplied up, so that one logarithm does for many passes.
            product_less_one += rest + product_less_one * rest
            if is_last or product_less_one > _MOST_PRODUCT:
                surprise_sum += math.log1p(product_less_one) / n_passes
                product_less_one = 0.0
            voted[number] = top
            votes[top] += 1
            most_votes = max(most_votes, votes[top])
        for number in range(n_passes):
            votes[voted[number]] = 0

        _remove_overlap(sums, width)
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
    """Return the top classes and the summaries of `[C, LANES]` logits, and leave each w in their place."""
    peak = filled(columns, -math.inf)
    top = filled(columns, 0)
    faults = filled(columns, 0)
    for column in range(len(columns)):
        values = load(columns, column * LANES)
        top = where(values > peak, column, top)
        peak = max(peak, values)
        faults = where(values == values, faults, values)  # keeps any NaN
    second = rest = squares = entropies = filled(columns, 0)
    for column in range(len(columns)):
        gaps = load(columns, column * LANES) - peak
        are_kept = gaps >= _LEAST_DOUBLE_GAP
        ratios = where(are_kept, exp(gaps), 0)
        store(columns, column * LANES, ratios)
        others = where(top == column, 0, ratios)
        second = max(second, others)
        rest += others
        squares = multiply_add(others, others, squares)
        entropies = multiply_add(others, where(are_kept, 0 - gaps, 0), entropies)
    return top, (peak + faults, second, rest, squares, entropies)


@inlined
def _take_logarithms_of_lanes(columns: Floats) -> Vector:
    """Turn `[C, LANES]` probabilities into logits. Return 0 in each valid row's lane, and else NaN."""
    sums = least = filled(columns, 0)
    for column in range(len(columns)):
        values = load(columns, column * LANES)
        sums += values
        least = min(least, values)
        store(columns, column * LANES, log(values))
    is_valid = (sums <= 1 + PLAIN_SUM_SLACK) & (sums >= 1 - PLAIN_SUM_SLACK) & (least >= 0)
    return where(is_valid, filled(columns, 0), math.nan)


@inlined
def _copy_into_lanes(values: _Row, number: int, first: int, columns: Floats) -> None:
    """Copy eight rows of pass `number` into `[C, LANES]`. Past the last row, that one is repeated."""
    for lane in range(LANES):
        item = min(first + lane, values.shape[1] - 1)
        for column in range(len(columns)):
            columns[column, lane] = values[number, item, column]


@compiled()
def narrow_rows(values: _Row, are_probs: bool, table: Floats, tops: Integers, offset: int) -> None:
    """Summarise narrow `[S, B, C]` outputs, eight items at a time, into the columns from `offset` on.

    With several passes, also write each item's expected entropy, variation ratio and mean energy.
    """
    n_passes, n_items, width = values.shape
    scratch = np.empty((3, width, LANES))
    row_length = table.shape[1]
    columns = scratch[0]
    mean = scratch[1]
    votes = scratch[2]
    top_lanes = np.empty(LANES)
    zeros = filled(table, 0)
    for first in range(0, n_items, LANES):
        faults = entropy_sum = energy = most_votes = zeros
        for column in range(width if n_passes > 1 else 0):
            store(mean, column * LANES, zeros)
            store(votes, column * LANES, zeros)
        for number in range(n_passes):
            _copy_into_lanes(values, number, first, columns)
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
                    class_votes = load(votes, place) + where(top == column, 1, zeros)
                    store(votes, place, class_votes)
                    most_votes = max(most_votes, class_votes)
                surprise = log1p(rest)
                entropy_sum += surprise + entropies / (1 + rest)
                energy = energy - (peak + surprise) / n_passes
        if n_passes > 1:
            _take_logarithms_of_lanes(mean)
            top, summary = _summarise_lanes(mean)
            store(table, EXPECTED_ENTROPY * row_length + offset + first, entropy_sum / n_passes)
            store(table, VARIATION_RATIO * row_length + offset + first, (n_passes - most_votes) / n_passes)
            store(table, (len(table) - 1) * row_length + offset + first, energy)
        for place in range(len(summary)):
            store(table, place * row_length + offset + first, summary[place])
        store(table, PEAK * row_length + offset + first, summary[PEAK] + faults)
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

    A row that is no valid input gets NaN. `error` is the relative error of the sums.
    """
    row_length = table.shape[1]
    n_in_doubt = 0
    scales = np.empty(min(row_length, _BLOCK))
    for place in range(len(table)):
        for column in range(n_items, row_length):
            table[place, column] = 0
    for start in range(0, row_length, _BLOCK):  # a block is rounded while it is in the cache
        end = min(start + _BLOCK, row_length)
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
    row_length = table.shape[1]
    peak = load(table, PEAK * row_length + first)
    second = load(table, SECOND * row_length + first)
    rest = load(table, REST * row_length + first) + (peak - peak)  # NaN unless the peak is finite
    squares = load(table, SQUARES * row_length + first)
    entropies = load(table, ENTROPIES * row_length + first)
    surprise = log1p(rest)
    scores = scores_of(width, math.log(width), nats_per_unit, second, rest, squares, entropies, surprise)
    for place in range(len(scores)):
        store(table, place * row_length + first, scores[place])
    if n_passes == 1:
        store(table, (len(table) - 1) * row_length + first, 0 - (peak + surprise))
        return
    expected = load(table, EXPECTED_ENTROPY * row_length + first) / nats_per_unit
    gap = scores[_ENTROPY] - expected
    information = where(gap > LEAST_INFORMATION_SHARE * scores[_ENTROPY], gap, 0)
    store(table, EXPECTED_ENTROPY * row_length + first, expected)
    store(table, MUTUAL_INFORMATION * row_length + first, information)


@inlined
def _is_in_doubt(table: Floats, item: int, n_passes: int, are_probs: bool, error: float) -> bool:
    """Say whether an item's scores are among those that `rows_in_doubt` lists."""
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
    rows = np.empty(n_items, np.int64)
    count = 0
    for item in range(n_items):
        rows[count] = item
        count += _is_in_doubt(table, item, n_passes, are_probs, error)
    return rows[:count]
