"""Noticing probabilities that were sent as logits. A second softmax flattens them, and voids any promise."""

import math
from typing import NamedTuple

import numpy as np

from demur.scoring.items.traits import Choice, Traits
from demur_core.arrays import Array, Flags, Floats, Integers, host
from demur_core.checks import PROBABILITY_SUM_TOLERANCE
from demur_core.compiled import compiled

_TELLING = 8  # so many rows, or different sigmoid outputs, are hardly all like probabilities by chance
_MOST = 1.001
_ROUNDING = 0.11  # by which the usual row of a batch of rounded probabilities may miss 1
_REAL, _PROBABILITIES = "real logits", "probabilities in place of logits"


class Likeness(NamedTuple):
    """How far a request's logits look like probabilities."""

    are_all: bool = False
    is_beyond_chance: bool = False
    rows: Flags | None = None  # those that look so, other than plain 0s and 1s


_UNLIKE = Likeness()
_ALL_REAL = Choice([_REAL], required=_REAL, are_phrases=True)


def of_softmax_logits(
    logits: Array, shape: tuple[int, int, int], energy: Floats, max_prob: Floats
) -> Likeness:
    """Find the rows that are a distribution in every pass. The scores spare a look at nearly all others."""
    rows = np.empty(len(energy), np.int64)
    count = _list_suspects(energy, max_prob, shape[2], rows)
    return of_rows(logits.reshape(shape), rows[:count]) if count else _UNLIKE


@compiled(nogil=False)
def _list_suspects(energy: Floats, max_prob: Floats, n_classes: int, rows: Integers) -> int:
    """Put the rows that may be probabilities at the start of `rows`, and count them.

    Logits from 0 to 1 have a flat softmax, and their sum bounds the log of their summed exponentials.
    """
    most_prob = 1.01 * math.e / (math.e + n_classes - 1)
    least, most = math.log(n_classes + 0.97), math.log(n_classes + 1.03 * (math.exp(_MOST) - 1))
    least_if_rounded, most_if_rounded = math.log(n_classes) - 1e-5, math.log(n_classes + 2 * math.e)
    count, are_all_near = 0, True
    for row in range(len(energy)):
        is_flat, size = max_prob[row] <= most_prob, -energy[row]
        are_all_near &= is_flat & (size >= least_if_rounded) & (size <= most_if_rounded)
        rows[count] = row
        count += is_flat & (size >= least - 1e-5) & (size <= most + 1e-5)
    if are_all_near:
        for row in range(len(energy)):
            rows[row] = row
        return len(energy)
    return count


def of_token_logits(logits: Array, position: int, entropy_norm: Floats, peaks: Floats) -> Likeness:
    """Look at one position of each sequence. A GPU is asked only for flat rows that peak in [0, 1]."""
    rows = ((entropy_norm > 0.8) & (peaks >= 0) & (peaks <= _MOST))[:, position].nonzero()[0]
    if len(rows) == 0:
        return _UNLIKE
    return of_rows(logits[..., position, :].reshape(1, -1, logits.shape[-1]), rows)


def of_rows(logits: Array, rows: Integers) -> Likeness:
    """Find which of those rows of `[S, B, C]` are a distribution in every pass."""
    if len(rows):  # real logits mostly fail on their first number
        firsts = host(logits[0, rows, 0]).astype(np.float64)
        rows = rows[(firsts >= 0) & (firsts <= _MOST)]
    if len(rows) == 0:
        return _UNLIKE
    values = host(logits[:, rows]).astype(np.float64)
    are_in_range = ((values >= 0) & (values <= _MOST)).all(axis=(0, 2))
    misses = np.abs(values.sum(-1) - 1).max(axis=0)
    are_distributions = are_in_range & (misses <= PROBABILITY_SUM_TOLERANCE)
    are_plain = ((values == 0) | (values == 1)).all(axis=(0, 2))
    flags = np.zeros(logits.shape[1], np.bool_)
    flags[rows] = are_distributions & ~are_plain
    if np.count_nonzero(are_in_range) < len(flags):
        return Likeness(rows=flags)
    is_beyond_chance = len(flags) >= _TELLING and np.median(misses) <= _ROUNDING and not are_plain.all()
    return Likeness(bool(is_beyond_chance or are_distributions.all()), bool(is_beyond_chance), flags)


def of_flags(rows: Flags) -> Likeness:
    """Give the likeness of rows that were each looked at before, and flagged if they look so."""
    are_all = bool(rows.all())
    return Likeness(are_all, are_all and len(rows) >= _TELLING, rows)


def of_sigmoid_logits(logits: Array) -> Likeness:
    """Any one logit may lie between 0 and 1, so only many different ones that all do can tell."""
    if math.prod(logits.shape) < _TELLING:
        return _UNLIKE
    first_few = logits[(slice(_TELLING),) * logits.ndim]  # real logits mostly fail on these already
    if not all(bool(part.min() >= 0 and part.max() <= _MOST) for part in (first_few, logits)):
        return _UNLIKE
    n_different = len(np.unique(host(logits).astype(np.float64)))
    return Likeness(True, n_different >= _TELLING)


def traits_of(likeness: Likeness | None, remedy: str) -> Traits:
    """A batch of probabilities is refused. A few such rows may be chance, and are only unscorable."""
    if likeness is None:
        return {}
    if likeness is _UNLIKE:
        return {"logits": _ALL_REAL}
    values, of_item = [_REAL], None
    if likeness.is_beyond_chance:
        values = [_PROBABILITIES]
    elif likeness.rows is not None and likeness.rows.any():
        values, of_item = [_REAL, _PROBABILITIES], likeness.rows.astype(np.int64)
    return {"logits": Choice(values, remedy, of_item, required=_REAL, are_phrases=True)}
