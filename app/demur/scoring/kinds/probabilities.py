"""Notices probabilities that were sent as logits. A second softmax flattens them, and voids any promise.

Each `of_` function looks at one kind's logits, and says how far they look like probabilities. `traits_of`
turns that into the trait by which a calibration refuses the request, or abstains on such items.
"""

import math
from typing import NamedTuple

import numpy as np

from demur.scoring.items.traits import Choice, Traits
from demur_core.arrays import Array, Flags, Floats, Integers, host
from demur_core.checks import PROBABILITY_SUM_TOLERANCE
from demur_core.compiled import compiled

_TELLING = 8  # so many rows, or different sigmoid outputs, are hardly all like probabilities by chance
_MOST = 1.001  # that a rounded probability may be
_FLAT_ENTROPY = 0.8  # the softmax of logits from 0 to 1 has over this share of the most entropy
_ROUNDING = 0.11  # by which the usual row of a batch of rounded probabilities may miss 1
_REAL, _PROBABILITIES = "real logits", "probabilities in place of logits"


class Likeness(NamedTuple):
    """How far a request's logits look like probabilities."""

    are_all: bool = False  # every row looks so, which is worth a warning
    is_beyond_chance: bool = False  # so many do that the whole request is refused
    rows: Flags | None = None  # those that look so, other than plain 0s and 1s


_UNLIKE = Likeness()
_ALL_REAL = Choice([_REAL], required=_REAL, are_phrases=True)


class _RowSigns(NamedTuple):
    """What each row of a batch has in common with a distribution. Several batches lie along a first axis."""

    are_in_range: Flags  # from 0 to 1 throughout
    are_plain: Flags  # only 0s and 1s
    misses: Floats  # by how much its sum misses 1, in its worst pass

    @classmethod
    def of(cls, values: Floats) -> "_RowSigns":
        """Look at the rows of `[S, ..., C]`, in all S passes."""
        are_in_range = ((values >= 0) & (values <= _MOST)).all(axis=(0, -1))
        are_plain = ((values == 0) | (values == 1)).all(axis=(0, -1))
        misses = np.abs(values.sum(-1) - 1).max(axis=0)
        return cls(np.asarray(are_in_range), np.asarray(are_plain), misses)

    def are_distributions(self) -> Flags:
        """Flag the rows that would be accepted as probabilities."""
        return self.are_in_range & (self.misses <= PROBABILITY_SUM_TOLERANCE)

    def are_many_and_in_range(self) -> Flags:
        """Flag each batch of many rows that all lie from 0 to 1, and are not all plain."""
        are_many = self.are_in_range.shape[-1] >= _TELLING
        return np.asarray(are_many & self.are_in_range.all(-1) & ~self.are_plain.all(-1))

    def are_beyond_chance(self) -> Flags:
        """Flag each batch of many rows that look like probabilities, though perhaps like rounded ones."""
        are_suspect = self.are_many_and_in_range()
        if not are_suspect.any():  # which spares the median
            return are_suspect
        return np.asarray(are_suspect & (np.median(self.misses, axis=-1) <= _ROUNDING))


def of_softmax_logits(
    logits: Array, shape: tuple[int, int, int], energy: Floats, max_prob: Floats
) -> Likeness:
    """Find the rows that are a distribution in every pass.

    A row's `max_prob` and `energy`, which is minus its log-sum-exp, rule out nearly all others unread.
    """
    rows = np.empty(len(energy), np.int64)
    count = _list_suspects(energy, max_prob, shape[2], rows)
    if count == 0:
        return _UNLIKE
    return of_rows(logits.reshape(shape), rows[:count])


@compiled(nogil=False)
def _list_suspects(energy: Floats, max_prob: Floats, n_classes: int, rows: Integers) -> int:
    """Put the rows that may be probabilities at the start of `rows`, and count them.

    Logits from 0 to 1 have a flat softmax, and their sum bounds the log of their summed exponentials. If
    every row is within the wider bounds of rounded probabilities, all are listed.
    """
    most_prob = 1.01 * math.e / (math.e + n_classes - 1)
    least = math.log(n_classes + 0.97) - 1e-5
    most = math.log(n_classes + 1.03 * (math.exp(_MOST) - 1)) + 1e-5
    least_if_rounded = math.log(n_classes) - 1e-5
    most_if_rounded = math.log(n_classes + 2 * math.e)
    count = 0
    are_all_near = True
    for row in range(len(energy)):
        is_flat = max_prob[row] <= most_prob
        log_sum = -energy[row]
        are_all_near &= is_flat & (log_sum >= least_if_rounded) & (log_sum <= most_if_rounded)
        rows[count] = row  # the next row overwrites it, unless it is counted
        count += is_flat & (log_sum >= least) & (log_sum <= most)
    if are_all_near:
        for row in range(len(energy)):
            rows[row] = row
        return len(energy)
    return count


def of_token_logits(logits: Array, position: int, entropy_norm: Floats, peaks: Floats) -> Likeness:
    """Look at one position of each sequence. A GPU is asked only for flat rows that peak in [0, 1]."""
    are_suspect = (entropy_norm > _FLAT_ENTROPY) & (peaks >= 0) & (peaks <= _MOST)
    (rows,) = are_suspect[:, position].nonzero()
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
    signs = _RowSigns.of(host(logits[:, rows]).astype(np.float64))
    are_distributions = signs.are_distributions()
    flags = np.zeros(logits.shape[1], np.bool_)
    flags[rows] = are_distributions & ~signs.are_plain
    if len(rows) < len(flags):
        return Likeness(rows=flags)
    is_beyond_chance = bool(signs.are_beyond_chance())
    return Likeness(is_beyond_chance or bool(are_distributions.all()), is_beyond_chance, flags)


def flag_images(pixels: Floats, is_sigmoid: bool) -> Flags:
    """Flag the images whose logits look like probabilities, from a few pixels of each as `[S, B, N, C]`.

    An image's pixels are judged as a batch of a classifier's rows is.
    """
    has_negatives = pixels.min(axis=(0, 2, 3)) < 0
    if has_negatives.all():  # as real logits mostly do
        return np.zeros(pixels.shape[1], np.bool_)
    signs = _RowSigns.of(pixels)
    if is_sigmoid:  # one channel has no sum to check
        return signs.are_many_and_in_range()
    are_distributions = signs.are_distributions().all(-1) & ~signs.are_plain.all(-1)
    return np.asarray(are_distributions | signs.are_beyond_chance())


def of_flags(rows: Flags) -> Likeness:
    """Give the likeness of rows that were each looked at before, and flagged if they look so."""
    are_all = bool(rows.all())
    return Likeness(are_all, are_all and len(rows) >= _TELLING, rows)


def of_sigmoid_logits(logits: Array) -> Likeness:
    """Look at sigmoid logits as a whole.

    Any one logit may lie between 0 and 1, so only many different ones that all do can tell.
    """
    if math.prod(logits.shape) < _TELLING:
        return _UNLIKE
    first_few = logits[(slice(_TELLING),) * logits.ndim]  # real logits mostly fail on these already
    if not all(bool(part.min() >= 0 and part.max() <= _MOST) for part in (first_few, logits)):
        return _UNLIKE
    n_different = len(np.unique(host(logits).astype(np.float64)))
    return Likeness(True, n_different >= _TELLING)


def traits_of(likeness: Likeness | None, remedy: str) -> Traits:
    """Make the trait `logits`, with a `remedy` for its refusal. `likeness` is None if no logits were sent.

    A batch of probabilities is refused. A few such rows may be chance, and are only unscorable.
    """
    if likeness is None:
        return {}
    if likeness is _UNLIKE:
        return {"logits": _ALL_REAL}
    values = [_REAL]
    of_item = None
    if likeness.is_beyond_chance:
        values = [_PROBABILITIES]
    elif likeness.rows is not None and likeness.rows.any():
        values = [_REAL, _PROBABILITIES]
        of_item = likeness.rows.astype(np.int64)
    return {"logits": Choice(values, remedy, of_item, required=_REAL, are_phrases=True)}
