"""Makes conformal prediction sets: every class whose nonconformity is at most a threshold.

A class's *nonconformity* says how strange it would be as the truth. The threshold is the conformal quantile
of the true classes' own, so a set holds the truth as often as was promised. This code works on float64
probabilities and defines the sets. `quick_sets` gets the same ones faster.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from demur_core.arrays import Array, Flags, Floats, Integers, in_blocks, rows_by_value
from demur_core.calibration.conformal import items_needed, too_many_unscorable
from demur_core.calibration.risk import threshold_by_draw
from demur_core.compiled import compiled
from demur_core.errors import NotEnoughEvidenceError
from demur_core.rounding import round_in_place, rounded

SetMethod = Literal["lac", "aps", "raps"]

_RAPS_PENALTY = 0.01
NEAR = 1e-10  # far more than rounding moves a score of at most 1


def nonconformity(probs: Floats, method: SetMethod) -> Floats:
    """Return the rounded nonconformity of each class of `[B, C]`. A row of NaN stays NaN.

    `lac` is 1 - p (Sadinle et al., 2019). `aps` is the mass of the more probable classes (Romano et al.,
    2020), and `raps` adds 0.01 for each of them (Angelopoulos et al., 2021). None is randomised.
    """
    (scores,) = in_blocks(lambda rows: [_nonconformity(rows, method)], probs)
    return np.asarray(scores)


def members(probs: Floats, method: SetMethod, thresholds: Floats) -> Flags:
    """Flag the `[B, C]` classes whose nonconformity is at most the threshold: one for all, or `[C]`.

    >>> members(np.array([[0.7, 0.2, 0.1]]), "lac", np.array(0.8)).tolist()
    [[True, True, False]]
    """
    if method != "lac":
        return nonconformity(probs, method) <= thresholds
    of_each_class = np.full(probs.shape[1], thresholds, np.float64)
    contiguous = np.ascontiguousarray(probs, np.float64)
    flags, in_doubt = _compare_unrounded(contiguous, of_each_class, are_distributions=True)
    if in_doubt.any():
        flags[in_doubt] = nonconformity(probs[in_doubt], method) <= thresholds
    return flags


def likely_labels(probs: Floats, thresholds: Floats) -> Flags:
    """Flag the `[B, C]` labels of a multi-label model whose rounded 1 - p is at most their threshold.

    >>> likely_labels(np.array([[0.7, 0.7]]), np.array([0.3, 0.2])).tolist()
    [[True, False]]
    """
    contiguous = np.ascontiguousarray(probs, np.float64)
    flags, in_doubt = _compare_unrounded(contiguous, thresholds, are_distributions=False)
    if in_doubt.any():
        flags[in_doubt] = rounded(1 - probs[in_doubt]) <= thresholds
    return flags


def penalty_of(method: SetMethod) -> float:
    """Return what a method adds to a class's nonconformity for each more probable class."""
    return _RAPS_PENALTY if method == "raps" else 0.0


def most_probable_first(probs: Array, flags: Flags) -> Integers:
    """List the flagged classes row by row, each row's from the most probable down. Ties go by column."""
    rows, columns = np.divmod(np.flatnonzero(flags), flags.shape[1])  # `nonzero` is slow in two dimensions
    return columns[np.lexsort((-probs[rows, columns], rows))]


@compiled()
def sizes_of(flags: Flags) -> Integers:
    """Count each row's flags. NumPy's sum takes ten times as long."""
    sizes = np.empty(len(flags), np.int64)
    ones = flags.view(np.uint8)
    for row in range(len(ones)):
        size = np.uint32(0)
        for column in range(ones.shape[1]):
            size = np.uint32(size + ones[row, column])
        sizes[row] = size
    return sizes


@compiled(fastmath={"reassoc"})
def _compare_unrounded(probs: Floats, thresholds: Floats, are_distributions: bool) -> tuple[Flags, Flags]:
    """Flag where 1 - p is at most the threshold, and the rows for which `nonconformity` may say otherwise."""
    flags = np.empty(probs.shape, np.bool_)
    in_doubt = np.empty(len(probs), np.bool_)
    for row in range(len(probs)):
        total = 0.0
        n_near = 0
        for column in range(len(thresholds)):
            excess = 1 - probs[row, column] - thresholds[column]
            flags[row, column] = excess <= 0
            n_near += abs(excess) <= NEAR
            total += probs[row, column]
        # The top class's score is the sum of the others, which is 1 - p only if the row sums to 1.
        in_doubt[row] = n_near > 0 or (are_distributions and not abs(total - 1) <= NEAR / 10)
    return flags, in_doubt


def _nonconformity(probs: Floats, method: SetMethod) -> Floats:
    """Return the nonconformity of one block of rows."""
    if method == "lac" and probs.shape[1] == 2:  # NumPy is slow to reduce so many short rows
        return round_in_place(_lac_of_two(np.ascontiguousarray(probs, np.float64)))
    if method == "lac":
        is_top = np.arange(probs.shape[1]) == probs.argmax(1, keepdims=True)
        others = np.where(is_top, 0, probs).sum(1, keepdims=True)  # keeps very sure rows apart
        return rounded(np.where(is_top, others, 1 - probs))

    probs = np.ascontiguousarray(probs, np.float64)
    return round_in_place(_mass_above(probs, np.argsort(-probs, axis=1), penalty_of(method)))


@compiled()
def _mass_above(probs: Floats, order: Integers, penalty: float) -> Floats:
    """Sum, for each class, the probabilities of the more probable ones, plus a penalty for each of those.

    `order` lists each row's classes from the most probable down.
    """
    scores = np.empty(probs.shape)
    for row in range(len(probs)):
        mass = 0.0
        score = 0.0
        previous = np.inf
        for rank in range(probs.shape[1]):
            column = order[row, rank]
            probability = probs[row, column]
            mass += probability
            if probability != previous:  # tied classes share a score
                score = mass - probability + penalty * rank
            scores[row, column] = score
            previous = probability
    return scores


@compiled()
def _lac_of_two(probs: Floats) -> Floats:
    """Return 1 - p for `[B, 2]` probabilities. For the top class it is the other's, which is more exact."""
    scores = np.empty((len(probs), 2))
    for row in range(len(probs)):
        first = probs[row, 0]
        second = probs[row, 1]
        scores[row, 0] = 1 - first if second > first else second
        scores[row, 1] = first if second > first else 1 - second
    return scores


def per_class_thresholds(
    scores: Floats,
    labels: Integers,
    names: Sequence[object],
    alpha: float,
    draw_of: Integers | None = None,
    draws: str = "rows",
) -> Floats:
    """Return a threshold for each class, from the `[N]` nonconformities of the rows that are truly of it.

    It is infinite for a class with too few draws, which is then in every set. A row that cannot be scored
    gets no set, so no threshold covers a class that has too many of those. `draw_of` numbers each row's draw,
    which is its independent group, and by default each row is one. `names` and `draws` are what a refusal
    calls the classes and the draws.
    """
    if draw_of is None:
        draw_of = np.arange(len(scores))
    thresholds = np.full(len(names), np.inf)
    for number, rows in rows_by_value(labels).items():
        of_class = f"{draws} of the class {names[number]!s:.60}"
        if len(np.unique(draw_of[rows])) >= items_needed(alpha):
            thresholds[number] = threshold_by_draw(scores[rows], draw_of[rows], alpha, of_class)
        elif np.isnan(scores[rows]).any():
            raise too_many_unscorable(scores[rows], alpha, f"rows of the class {names[number]!s:.60}")
    if np.isinf(thresholds).all():
        raise NotEnoughEvidenceError(
            f"Per-class sets at alpha {alpha} need at least {items_needed(alpha)} {draws} of a class, "
            "and no class has them. Send more, or raise alpha."
        )
    return thresholds


def of_true_classes(probs: Floats, true: Integers, method: SetMethod) -> Floats:
    """Return the nonconformity of each row's true class."""
    return nonconformity(probs, method)[np.arange(len(true)), true]
