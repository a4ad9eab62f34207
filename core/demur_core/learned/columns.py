"""Puts columns of any scale and shape on one footing, as inputs for the learned models.

A column can be standardised, replaced by its rank as a normal quantile, or whitened together with others. Its
*knots* are some of its quantiles, between which a rank is interpolated.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from demur_core.arrays import Floats
from demur_core.compiled import compiled

N_KNOTS = 41
_SHARES = np.linspace(0.002, 0.998, N_KNOTS)  # of the rows, that lie under each knot
_LEVELS = special.ndtri(_SHARES)  # the standard normal's quantile at each knot
_SUBSPACE_ITERATIONS = 4
_LEAST_VARIANCE = 1e-6  # of a principal component that is kept, as a share of the largest


def knots_of(rows: Floats) -> Floats:
    """Return the `[D, N_KNOTS]` quantiles of `[N, D]` rows, which `normal_rank` needs."""
    return np.ascontiguousarray(np.quantile(rows, _SHARES, axis=0).T)


@compiled()
def normal_rank(value: float, knots: Floats) -> float:
    """Return where a value stands among those that gave the knots, as a standard normal's quantile."""
    above = 0
    while above < N_KNOTS and knots[above] <= value:
        above += 1
    if above in (0, N_KNOTS):
        return float(_LEVELS[min(above, N_KNOTS - 1)])
    share = (value - knots[above - 1]) / (knots[above] - knots[above - 1])
    return float(_LEVELS[above - 1] + share * (_LEVELS[above] - _LEVELS[above - 1]))


def inverse_spread(variance: Floats, mean: Floats) -> Floats:
    """Return one over each standard deviation, or 0 for a column that is constant but for rounding."""
    spread = np.sqrt(variance)
    varies = spread > np.maximum(1e-12 * np.abs(mean), 1e-100)
    return np.asarray(np.where(varies, 1 / np.where(varies, spread, 1), 0))


@compiled()
def project(rows: Floats, centre: Floats, matrix: Floats) -> Floats:
    """Return `(rows - centre) @ matrix`. Unlike BLAS, it does not regroup its terms to suit the batch."""
    result = np.zeros((len(rows), matrix.shape[1]))
    for number in range(len(rows)):
        sums = result[number]
        for column in range(len(centre)):
            value = rows[number, column] - centre[column]
            weights = matrix[column]
            for output in range(len(sums)):
                sums[output] += value * weights[output]
    return result


def contiguous_copy(rows: NDArray[Any]) -> Floats:
    """Return a contiguous float64 copy, which is the one layout that the loops are compiled for."""
    return np.array(rows, np.float64, order="C")


def whitening(rows: Floats, most: int) -> tuple[Floats, Floats]:
    """Return the centre and the `[F, C]` matrix that take `[N, F]` rows to principal components.

    Those are the leading ones, at most `most` of them, each of variance 1. They are found by subspace
    iteration (Halko, Martinsson and Tropp, 2011), whose cost is linear in F.
    """
    centre = rows.mean(0)
    scale = inverse_spread(rows.var(0), centre)
    standard = (rows - centre) * scale
    basis = np.random.default_rng(0).normal(size=(len(centre), min(len(centre), 2 * most)))
    for _ in range(_SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(standard.T @ (standard @ basis))[0]
    narrow = standard @ basis
    variances, rotation = np.linalg.eigh(narrow.T @ narrow / len(rows))  # in rising order
    is_large = variances > _LEAST_VARIANCE * max(variances[-1], _LEAST_VARIANCE)
    largest_first = np.flatnonzero(is_large)[::-1]
    kept = largest_first[:most]
    matrix = scale[:, None] * (basis @ rotation[:, kept]) / np.sqrt(variances[kept])
    return centre, np.ascontiguousarray(matrix)
