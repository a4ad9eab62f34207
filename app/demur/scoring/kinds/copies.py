"""Tells items that were sent twice from items that merely look alike. Copies are no fresh evidence.

A kind gives each bundle (a row, an image or a response) a fingerprint: a hashable value that its exact copies
share, or None. A calibration counts the repeats among those. If there are many, its promise must also hold
with each set of copies counted as one draw, which is one independent piece of evidence.
"""

import hashlib
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Array, Flags, Floats, host
from demur_core.compiled import compiled

_MOST_LOOKED_AT = 256  # numbers of one item
_VARIED = 6  # a row with so many different numbers does not recur by chance
_LEAST_DISTINCT = 10  # with fewer distinct values, the model may just have few outputs, as a tree has
_LEAST_CHANGES = 3  # as the score rises, between ties that are all right and ties that are all wrong
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ROWS_AT_ONCE = 2048  # so that the temporaries stay in the cache


class Coarse(NamedTuple):
    """The fingerprint of an input that may recur by chance, such as votes or a 16-bit pair.

    Its repeats are no sign of copies. Where other inputs show that there are copies, they count as such.
    """

    of: Hashable


def tells(fingerprint: Hashable) -> bool:
    """Say whether two inputs with this fingerprint must be copies."""
    return fingerprint is not None and not isinstance(fingerprint, Coarse)


def joined(parts: tuple[Hashable, ...] | frozenset[Hashable]) -> Hashable:
    """Give the fingerprint of an input that is made of these parts."""
    if any(map(tells, parts)):
        return parts
    if all(part is None for part in parts):
        return None
    return Coarse(parts)


def row_fingerprints(rows: Array) -> list[Hashable]:
    """Give a fingerprint for each row of `[B, ...]`, from a few hundred of its numbers at most."""
    while rows.ndim > 2 and math.prod(rows.shape[1:]) > _MOST_LOOKED_AT:
        rows = rows[:, 0]
    flat = rows.reshape(len(rows), -1)
    stride = 1 + flat.shape[1] // _MOST_LOOKED_AT
    sample = host(flat[:, ::stride])
    fingerprints: list[Hashable] = []
    for start in range(0, len(sample), _ROWS_AT_ONCE):
        block = np.array(sample[start : start + _ROWS_AT_ONCE], np.float64, order="C")
        fingerprints += _fingerprints(block)
    return fingerprints


def _fingerprints(flat: Floats) -> list[Hashable]:
    """Give each row its digest, marked as `Coarse` if such a row may recur by chance."""
    digests = np.empty(len(flat), np.uint64)
    telling = np.empty(len(flat), np.bool_)
    _digest_rows(flat, digests, telling)
    pairs = zip(digests.tolist(), telling.tolist(), strict=True)
    return [digest if is_telling else Coarse(digest) for digest, is_telling in pairs]


@compiled(nogil=False)
def _digest_rows(rows: Floats, digests: Array, telling: Flags) -> None:
    """Digest each row alike in every process, and flag those too varied or precise to recur by chance."""
    bits = rows.view(np.uint64)
    distinct = np.empty(_VARIED)
    for row in range(len(rows)):
        digest = np.uint64(0)
        n_distinct = 0
        is_precise = False
        for place, value in enumerate(rows[row]):
            digest = (digest ^ bits[row, place]) * _ODD_MULTIPLIER + _ODD_MULTIPLIER
            digest ^= digest >> np.uint64(29)
            if is_precise or n_distinct == _VARIED:
                continue
            if value not in distinct[:n_distinct]:
                distinct[n_distinct] = value
                n_distinct += 1
            # Each of these is a whole number if the value is a float16, or has at most four decimals.
            in_half_precision = math.frexp(value)[0] * 2**11
            in_four_digits = value * 1e4
            has_more_bits = in_half_precision != np.rint(in_half_precision)
            is_precise = has_more_bits and abs(in_four_digits - np.rint(in_four_digits)) > 0.01
        digests[row] = digest
        telling[row] = is_precise or n_distinct == _VARIED


def as_stored(fingerprint: Hashable) -> tuple[int, bool] | None:
    """Give a fingerprint as a number that holds nothing of the input, and whether it is coarse."""
    if fingerprint is None:
        return None
    if isinstance(fingerprint, Coarse):
        return _as_number(fingerprint.of), True
    return _as_number(fingerprint), False


def _as_number(fingerprint: Hashable) -> int:
    if isinstance(fingerprint, int):
        return fingerprint
    return int.from_bytes(hashlib.sha256(ascii(fingerprint).encode()).digest()[:8])


def from_stored(stored: Sequence[int] | None) -> Hashable:
    """Read back what `as_stored` gave."""
    if stored is None:
        return None
    number, is_coarse = stored
    return Coarse(number) if is_coarse else number


def count_copies(fingerprints: Sequence[Hashable]) -> int:
    """Count the draws that repeat an earlier one, among those whose fingerprints can tell."""
    telling = list(filter(tells, fingerprints))
    n_distinct = len(set(telling))
    if n_distinct < _LEAST_DISTINCT:
        return 0
    return len(telling) - n_distinct


def count_copied_outcomes(scores: Floats, correct: Flags) -> int:
    """Count the copies among items with coarse scores, by whether tied items share their outcomes.

    Chance ties are some right and some wrong; copies never are.
    """
    _, tie_of, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    shares_right = (np.bincount(tie_of, correct) / sizes)[sizes > 1]
    n_changes = np.count_nonzero(np.diff(shares_right))  # a score that tells right from wrong exactly has one
    are_unanimous = np.isin(shares_right, (0, 1)).all()
    if are_unanimous and len(shares_right) >= _LEAST_DISTINCT and n_changes >= _LEAST_CHANGES:
        return len(scores) - len(sizes)
    return 0
