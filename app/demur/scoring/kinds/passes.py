"""Notices passes that were sent by mistake: ones that do not differ, and ones that are an image's channels.

MC passes or ensemble members are identical when dropout was left off, and their items then look very sure. A
kind flags them here, and turns the flags into a warning and a trait. The flags are None where there is only
one pass.
"""

import math
from collections.abc import Mapping

import numpy as np

from demur.scoring.items.traits import Choice, GateDependencies, Traits
from demur_core.arrays import Array, Flags, Floats, host, in_blocks
from demur_core.checks import MAX_MAGNITUDE

_DIFFER, _IDENTICAL = "passes that differ", "identical passes"

_LEAST_IMAGE_SIDE = 32
_MOST_TOP_PROB = 0.25  # on average; a softmax across an image's width is spread over many pixels
_SAMPLED_CHANNELS, _SAMPLED_ROWS, _SAMPLED_COLUMNS = 16, 8, 128
# Mean squared differences, as multiples of the logits' variance. That of unrelated numbers is 2.
_MOST_BETWEEN_NEIGHBOURS = 0.6
_LEAST_BETWEEN_CHANNELS = 1.0


def identical_passes(outputs: Array) -> Flags:
    """Flag each item of `[S, B, ...]` whose S passes are all the same."""
    if not isinstance(outputs, np.ndarray):
        return _are_identical(outputs)
    # Passes mostly differ in their first number already.
    firsts = outputs if outputs.ndim == 2 else outputs[:, :, 0]
    identical: Flags = (firsts[1:] == firsts[0]).all(0)
    if not identical.any():
        return identical
    suspects = outputs if identical.all() else outputs[:, identical]
    identical[identical] = _are_identical(suspects)
    return identical


def identical_distributions(outputs: Array, scores: Mapping[str, Floats]) -> Flags:
    """Give `identical_passes` for a classifier, whose identical passes have no mutual information.

    The outputs are read only if some item's is 0, to within rounding.
    """
    may_be: Flags = scores["mutual_information"] <= 1e-9 * scores["entropy"] + 1e-280
    if not may_be.any():
        return may_be
    return identical_passes(outputs)


def _are_identical(outputs: Array) -> Flags:
    """Compare every number of each item's passes, a block of items at a time."""

    def same(block: Array) -> list[Array]:
        return [(block[1:] == block[0]).all(0).reshape(block.shape[1], -1).all(1)]

    return host(in_blocks(same, outputs, axis=1)[0])


def passes_traits(identical: Flags | None, reads: GateDependencies) -> Traits:
    """Make the trait by which a calibration that had no identical passes does not answer them.

    Where abstaining can only help the promise, each such item is stopped. Otherwise the request is refused,
    and only if all its items are such.
    """
    if identical is None:
        return {}
    trait = Choice([_DIFFER], "turn dropout on", binds=not identical.any(), are_phrases=True)
    if identical.any() and reads.may_abstain_freely:
        trait.values = [_DIFFER, _IDENTICAL]
        trait.of_item = identical.astype(np.int64)
    elif identical.any() and identical.all():  # a few may be chance, and stopping those would add losses
        trait.values = [_IDENTICAL]
    return {"passes": trait}


def identical_passes_warnings(identical: Flags | None) -> list[str]:
    """Return one warning if any item's passes are identical, and else none."""
    if identical is None or not identical.any():
        return []
    which = ""
    if not identical.all():
        which = f" in {identical.sum()} of the items, the first being {identical.argmax()}"
    return [f"All passes are identical{which}: dropout was probably off."]


def look_like_channels(logits: Array, max_prob: Floats) -> bool:
    """Say whether `[S,B,C]` logits of several passes look like one segmented image, `[C,H,W]`.

    Real passes resemble each other, and neighbouring items and classes seldom do. In an image it is the
    other way round. Real passes can show any one of those three signs, so all are required.
    """
    n_channels, height, width = logits.shape
    if min(height, width) < _LEAST_IMAGE_SIDE or max_prob.sum() > _MOST_TOP_PROB * height:
        return False
    # One channel is enough to rule out nearly every classifier.
    first = _centred(logits[0, :: height // _SAMPLED_ROWS])
    if not _mean_square(np.diff(first)) < _MOST_BETWEEN_NEIGHBOURS * _mean_square(first):
        return False

    channels = logits[:: math.ceil(n_channels / _SAMPLED_CHANNELS)]
    rows = _centred(channels[:, : height - 1 : height // _SAMPLED_ROWS])
    next_rows = _centred(channels[:, 1 :: height // _SAMPLED_ROWS])
    variance = _mean_square(rows)
    between_columns = _mean_square(np.diff(rows))
    between_rows = _mean_square(rows - next_rows)
    between_channels = 2 * float(rows.var(axis=0, ddof=1).mean())
    is_smooth = max(between_columns, between_rows) < _MOST_BETWEEN_NEIGHBOURS * variance
    return is_smooth and between_channels > _LEAST_BETWEEN_CHANNELS * variance


def _centred(rows: Array) -> Floats:
    """Copy the start of each row, less its mean, which means nothing to a softmax."""
    values = host(rows[..., :_SAMPLED_COLUMNS]).astype(np.float64)
    if np.abs(values).max() > MAX_MAGNITUDE:  # as with a masked class; rows of 0 then show no sign
        return np.zeros_like(values)
    return np.asarray(values - values.mean(axis=-1, keepdims=True))


def _mean_square(values: Floats) -> float:
    return float(np.vdot(values, values)) / values.size
