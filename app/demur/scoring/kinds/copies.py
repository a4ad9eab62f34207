"""Telling items that were sent twice from items that merely look alike."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from demur_core.arrays import Array, Flags, Floats, host

_MOST_LOOKED_AT = 256  # numbers of one item
_VARIED = 6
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
    return None if all(part is None for part in parts) else Coarse(parts)


def row_fingerprints(rows: Array) -> list[Hashable]:
    """Give a fingerprint for each row of `[B, ...]`."""
    while rows.ndim > 2 and math.prod(rows.shape[1:]) > _MOST_LOOKED_AT:
        rows = rows[:, 0]
    flat = rows.reshape(len(rows), -1)
    flat = host(flat[:, :: 1 + flat.shape[1] // _MOST_LOOKED_AT])
    blocks = (flat[start : start + _ROWS_AT_ONCE] for start in range(0, len(flat), _ROWS_AT_ONCE))
    return [each for block in blocks for each in _fingerprints(np.ascontiguousarray(block, np.float64))]


def _fingerprints(flat: Floats) -> list[Hashable]:
    with np.errstate(all="ignore"):
        varied = np.count_nonzero(np.diff(np.sort(flat), axis=1), axis=1) + 1 >= _VARIED
        fractions = np.frexp(flat)[0] * 2**11
        digits = flat * 1e4
        precise = (fractions != np.rint(fractions)) & (np.abs(digits - np.rint(digits)) > 0.01)
    telling = varied | precise.any(1)
    as_bytes = flat.view(f"V{flat[0].nbytes}").ravel().tolist()
    pairs = zip(map(hash, as_bytes), telling.tolist(), strict=True)
    return [digest if is_telling else Coarse(digest) for digest, is_telling in pairs]


def count_copies(fingerprints: Sequence[Hashable]) -> int:
    """The draws that repeat an earlier one. A few values that recur are a model's, as a tree's are."""
    known = list(filter(tells, fingerprints))
    distinct = len(set(known))
    return len(known) - distinct if distinct >= 10 else 0


def count_copied_outcomes(scores: Floats, correct: Flags) -> int:
    """Likewise for coarse scores. Chance ties are some right and some wrong; copies never are."""
    _, tie_of, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    shares = (np.bincount(tie_of, correct) / sizes)[sizes > 1]
    changes = np.count_nonzero(np.diff(shares))  # a score that tells right from wrong exactly has one
    are_copies = len(shares) >= 10 and changes >= 3 and np.isin(shares, (0, 1)).all()
    return len(scores) - len(sizes) if are_copies else 0
