"""Checks the arrays that a caller sends, and refuses a bad one by naming its first element at fault.

Each check takes the argument's `name`, which begins the path of the `InputError` that it raises.
"""

from collections.abc import Sequence

import numpy as np

from demur_core.arrays import Array, Flags, Floats, Integers, host
from demur_core.compiled import compiled
from demur_core.errors import InputError

# Squares and sums of numbers up to this size stay finite in float64.
MAX_MAGNITUDE = 1e100
PROBABILITY_SUM_TOLERANCE = 0.02  # by which a row of probabilities may miss a sum of 1
# The fast loops' sums are less precise, so they accept only this much, and leave other rows to be checked.
PLAIN_SUM_SLACK = 0.0199


def first_index(flags: Flags) -> tuple[int, ...]:
    """Return the index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(flags.argmax(), flags.shape))


def describe_shape(shape: Sequence[int]) -> str:
    """Name a shape in a refusal. An empty array comes as an empty list, so its own shape is unknown."""
    return "an empty array" if 0 in shape else f"shape {list(shape)}"


def refuse_where(faulty: Flags, name: str, problem: str) -> None:
    """Refuse the argument if any of its elements is flagged, and name the first of those."""
    if faulty.any():
        raise InputError((name, *first_index(faulty)), problem)


def require_finite(values: Array, name: str) -> None:
    """Refuse NaN, infinity and numbers too large to square. Good input costs no temporary, and no copy."""
    if 0 in values.shape:
        return
    with np.errstate(invalid="ignore"):
        if -MAX_MAGNITUDE <= float(values.min()) <= float(values.max()) <= MAX_MAGNITUDE:
            return
    values = _doubles(values)
    refuse_where(np.isnan(values), name, "is NaN or null; send a finite number")
    too_large = np.abs(values) > MAX_MAGNITUDE
    refuse_where(too_large, name, f"is infinite or too large; keep it within {MAX_MAGNITUDE:g}")


def _doubles(values: Array) -> Floats:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return host(values).astype(np.float64)


def finite(values: Array, name: str) -> Floats:
    """Return a float64 copy on the CPU, or refuse what `require_finite` does."""
    array = host(values).astype(np.float64)
    if not are_within(array.ravel("K"), MAX_MAGNITUDE):
        require_finite(array, name)
    return array


@compiled(nogil=False)
def are_within(values: Floats, limit: float) -> bool:
    """Say whether all of `[N]` are numbers of at most that size. On a few, NumPy takes far longer."""
    faults = 0
    for place in range(len(values)):  # by place, which the compiler vectorises
        faults += not abs(values[place]) <= limit
    return faults == 0


def indices(values: Array, name: str, count: int) -> Integers:
    """Return the values in int64, or refuse them unless all are whole numbers in [0, count)."""
    numbers = _doubles(values)
    valid = (numbers >= 0) & (numbers < count) & (numbers == np.floor(numbers))
    refuse_where(~valid, name, f"must be a whole number from 0 to {count - 1}")
    return numbers.astype(np.int64)


def flags(values: Array, name: str) -> Flags:
    """Return the values as booleans, or refuse them unless all are 0 or 1."""
    numbers = _doubles(values)
    refuse_where((numbers != 0) & (numbers != 1), name, "must be true or false (or 1 or 0)")
    return numbers.astype(np.bool_)


def probabilities(probs: Array, name: str) -> Floats:
    """Return `[..., C]` rows over their sums, in float64, or refuse any that is far from a distribution."""
    numbers = finite(probs, name)
    sums = numbers.sum(-1, keepdims=True)
    has_negative = numbers.min(-1, keepdims=True) < 0
    refuse_unusable_probabilities(numbers, np.where(has_negative, np.nan, sums), name)
    return np.asarray(numbers / sums)


def refuse_unusable_probabilities(probs: Array, sums: Array, name: str) -> None:
    """Refuse the first row whose sum is not near 1, and say why. A sum of NaN marks a negative entry."""
    # The slack keeps a row such as [0.49, 0.49] inside, whichever float type rounded it.
    usable = np.abs(host(sums) - 1) <= PROBABILITY_SUM_TOLERANCE + 1e-7
    if usable.all():
        return
    require_finite(probs, name)
    refuse_where(
        host(probs < 0), name, "is negative; if these are logits or log-probabilities, send them as such"
    )
    refuse_where(
        ~usable.reshape(probs.shape[:-1]),
        name,
        f"must sum to 1 within {PROBABILITY_SUM_TOLERANCE}, so keep their digits; if these are logits, send "
        'them as such, and if each stands alone, add activation: "sigmoid"',
    )


def refuse_unusable_logits(logits: Array, peaks: Array, name: str) -> None:
    """Refuse the first row whose largest logit, given in `peaks`, is not finite, and say why."""
    usable = np.isfinite(host(peaks))
    if np.count_nonzero(usable) == usable.size:  # quicker than all() for a few rows
        return
    row = first_index(~usable.reshape(logits.shape[:-1]))
    values = _doubles(logits[row])
    for faulty, what in ((np.isnan(values), "NaN or null"), (np.isposinf(values), "plus infinity")):
        if faulty.any():
            raise InputError(
                (name, *row, *first_index(faulty)), f"is {what}; send a finite number or -Infinity"
            )
    raise InputError((name, *row), "is -inf throughout; leave at least one class unmasked")
