"""Holds the vectorised CPU loops that score a segmentation for `pixels.scores`, keeping no probabilities.

They take a *tile* of pixels at a time (see `tiles`), with a pixel in each lane of a vector. They work in
float32, unless the outputs are float64. A tile's sums are added to its image's in float64.

A class's *weight* is its probability before normalising, and a pixel's *doubt* is 1 less its top probability.
Sums are of what is not the top class, so that a small doubt keeps its precision. Outputs are *plainly valid*
if they surely give probabilities. The caller checks any others exactly.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_core.arrays import Floats, Integers
from demur_core.checks import PLAIN_SUM_SLACK
from demur_core.compiled import called, compiled, inlined
from demur_core.loop_inputs import Reals
from demur_core.pixels.tiles import StridedOutputs, read_tile
from demur_core.simd.elementary import exp, log, log1p
from demur_core.simd.vectors import (
    Vector,
    filled,
    is_double,
    lane_numbers,
    lanes_of,
    load,
    multiply_add,
    store,
    total,
    where,
)

# A tile's notes have four rows, with a column for each pixel: its top class, its doubt, the scale that turns
# its weights into probabilities, and its probability of being positive.
N_NOTES = 4
_TOP, _DOUBT, _SCALE, _POSITIVE = range(N_NOTES)
# For each class: the pixels predicted to be of it, their doubt, and its probability in the other pixels.
_SIZE, _MISSING, _STRAY = range(3)

_BLOCK = 32  # so many float32 terms lose little in a sum


@inlined
def _split_sigmoid(tile: Reals, count: int, are_probs: bool) -> None:
    """Turn the one channel, in the first row, into two classes."""
    for start in range(0, count, lanes_of(tile)):
        values = load(tile, start)
        if are_probs:
            first = 1 - values
            second = values
        else:
            first, second = min(0 - values, 0), min(values, 0)  # neither is +inf, though the logit may be
        store(tile, start, first)
        store(tile, tile.shape[1] + start, second)


@inlined
def _top_of(tile: Reals, start: int) -> tuple[Vector, Vector, Vector]:
    """Return the first largest class of a vector of pixels, its value, and their least value."""
    peak = least = load(tile, start)
    top = filled(tile, 0)
    for label in range(1, len(tile)):
        values = load(tile, label * tile.shape[1] + start)
        top = where(values > peak, label, top)
        peak = max(peak, values)
        least = min(least, values)
    return top, peak, least


@inlined
def _sum_others(tile: Reals, start: int, top: Vector, peak: Vector, are_probs: bool) -> tuple[Vector, Vector]:
    """Return the sums, over the other classes than the top one, of the weights and of weight x log-odds.

    The odds are against the top class. The second sum is NaN for logits that give no probabilities. Logits
    are replaced in the tile by their weights.
    """
    least_gap = -700 if is_double(peak) else -80  # whose exponential is a normal number
    rest = moment = zeros = filled(tile, 0)
    per_peak = 1 / peak
    for block in range(0, len(tile), _BLOCK):
        block_rest = block_moment = zeros
        for label in range(block, min(block + _BLOCK, len(tile))):
            place = label * tile.shape[1] + start
            if are_probs:
                weights = load(tile, place)
                gaps = max(log(weights * per_peak), least_gap)
            else:
                gaps = max(load(tile, place) - peak, least_gap)
                weights = where(gaps > least_gap, exp(gaps), 0)
                store(tile, place, weights)
            others = where(top == label, 0, weights)
            block_rest += others
            block_moment = multiply_add(others, gaps, block_moment)
        rest += block_rest
        moment += block_moment
    return rest, moment


@called
def _weigh(tile: Reals, count: int, are_probs: bool, notes: Reals) -> tuple[float, bool]:
    """Turn a tile into weights and fill its notes. Return its summed entropy, and if it is plainly valid."""
    entropies = faults = zeros = filled(tile, 0)
    for start in range(0, count, lanes_of(tile)):
        top, peak, least = _top_of(tile, start)
        rest, moment = _sum_others(tile, start, top, peak, are_probs)
        top_weight = peak if are_probs else filled(tile, 1)
        whole = top_weight + rest
        is_plain = moment == moment  # it is not NaN
        if are_probs:
            is_plain = (whole <= 1 + PLAIN_SUM_SLACK) & (whole >= 1 - PLAIN_SUM_SLACK) & (least >= 0)
        exists = lane_numbers(tile) < count - start
        scale = where(exists, 1 / whole, 0)
        entropies += where(exists, log1p(rest / top_weight) - moment * scale, 0)
        faults += where(exists, where(is_plain, zeros, 1), 0)
        store(notes[_TOP], start, where(exists, top, -1))
        store(notes[_DOUBT], start, rest / whole)
        store(notes[_SCALE], start, scale)
    return np.float64(total(entropies)), total(faults) == 0


@inlined
def _add_probs(weights: Reals, count: int, notes: Reals, sums: Reals, is_first: bool) -> None:
    """Add one class's probabilities to `sums`."""
    for start in range(0, count, lanes_of(weights)):
        probs = load(weights, start) * load(notes[_SCALE], start)
        store(sums, start, probs if is_first else probs + load(sums, start))


@called
def _tally(tile: Reals, count: int, notes: Reals, class_sums: Floats) -> None:
    """Add a weighed tile to the sums of each class."""
    for label in range(len(tile)):
        size = missing = stray = zeros = filled(tile, 0)
        for start in range(0, count, lanes_of(tile)):
            is_top = load(notes[_TOP], start) == label
            size += where(is_top, 1, zeros)
            missing += where(is_top, load(notes[_DOUBT], start), 0)
            stray += where(is_top, 0, load(tile[label], start) * load(notes[_SCALE], start))
        class_sums[label, _SIZE] += total(size)
        class_sums[label, _MISSING] += total(missing)
        class_sums[label, _STRAY] += total(stray)


@called
def _finish_image(class_sums: Floats) -> tuple[float, float]:
    """Return an image's `dice_doubt` and the sum of its pixels' doubts, and clear the sums for the next.

    `dice_doubt` is 1 less the soft Dice between the prediction and the probabilities, averaged over the
    classes that are predicted.
    """
    shortfall = 0.0
    doubt = 0.0
    n_predicted = 0
    for label in range(len(class_sums)):
        sums = class_sums[label]
        size = sums[_SIZE]
        missing = sums[_MISSING]
        stray = sums[_STRAY]
        if size > 0:
            shortfall += (missing + stray) / (2 * size - missing + stray)
            doubt += missing
            n_predicted += 1
        sums[_SIZE] = sums[_MISSING] = sums[_STRAY] = 0
    return shortfall / n_predicted, doubt


@compiled(_nrt=False)
def score_images(
    source_fields: tuple[NDArray[Any], Reals, int, tuple[int, ...], tuple[int, ...]],
    are_probs: bool,
    positive: Integers,
    scratch: tuple[Reals, Reals, Floats],
    maps: tuple[NDArray[Any], ...],
    table: Floats,
) -> None:
    """Fill the `[B, H * W]` maps of `PixelScores`, and each image's row of the `[B, 5]` table.

    A row has the `dice_doubt`; the means over the pixels of the entropy, of the doubt and of the passes'
    expected entropy; and 1 if the outputs are plainly valid. `scratch` has the tiles (a second one if there
    are passes), the notes, and `[C, 3]` zeros for each class's sums.
    """
    # It comes as a plain tuple, since numba 0.60 may mistake one named tuple's types for another's.
    source = StridedOutputs(*source_fields)
    n_passes, n_images, n_channels, height, width = source.shape
    tiles, notes, class_sums = scratch
    prediction, doubt, positive_prob = maps
    tile = tiles[0]
    mean = tiles[-1]
    n_pixels = height * width
    is_averaged = n_passes > 1
    for image in range(n_images):
        entropy = 0.0
        expected_entropy = 0.0
        is_plain = True
        for first in range(0, n_pixels, tile.shape[1]):
            count = min(tile.shape[1], n_pixels - first)
            tile_entropy = math.nan
            for number in range(n_passes):
                read_tile(source, number, image, first, count, tile)
                if n_channels == 1:
                    _split_sigmoid(tile, count, are_probs)
                tile_entropy, is_tile_plain = _weigh(tile, count, are_probs, notes)
                expected_entropy += tile_entropy / n_passes
                is_plain &= is_tile_plain
                for label in range(len(tile) if is_averaged else 0):
                    _add_probs(tile[label], count, notes, mean[label], number == 0)
            if is_averaged:  # the mean is of probabilities, whatever the passes were
                tile_entropy, _ = _weigh(mean, count, is_averaged, notes)
            entropy += tile_entropy
            _tally(mean, count, notes, class_sums)

            tops = prediction[image, first:]
            doubts = doubt[image, first:]
            for pixel in range(count):
                tops[pixel] = np.int32(notes[_TOP, pixel])
                doubts[pixel] = notes[_DOUBT, pixel]
            if len(positive):
                for place in range(len(positive)):
                    _add_probs(mean[positive[place]], count, notes, notes[_POSITIVE], place == 0)
                chances = positive_prob[image, first:]
                for pixel in range(count):
                    chances[pixel] = min(notes[_POSITIVE, pixel], np.float32(1))
        dice_doubt, doubt_sum = _finish_image(class_sums)
        row = (
            dice_doubt,
            entropy / n_pixels,
            doubt_sum / n_pixels,
            expected_entropy / n_pixels,
            1.0 * is_plain,
        )
        for place in range(len(row)):
            table[image, place] = row[place]
