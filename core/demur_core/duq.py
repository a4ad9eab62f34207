"""Scores by deterministic uncertainty quantification, or DUQ (van Amersfoort et al., 2020).

Such a model has a centroid for each class. A *kernel* here is the RBF similarity, from 0 to 1, between an
item's embedding and a centroid. The nearest centroid gives the class, and 1 less its kernel is the
uncertainty. A caller sends either the kernels, or the embeddings and the centroids.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from demur_core import checks
from demur_core.arrays import (
    Array,
    Flags,
    Floats,
    Integers,
    ScoreTable,
    doubles,
    for_computing,
    host,
    in_blocks,
    namespace,
    to_device_of,
)
from demur_core.compiled import compiled
from demur_core.errors import InputError, TooLargeError
from demur_core.loop_inputs import Reals, apply_loop

# Embeddings [B, n] and centroids [C, n] are small to send, but make B x C kernels of n differences each.
MAX_KERNELS = 20_000_000
MAX_DIFFERENCES = 10_000_000_000


class DuqScores(NamedTuple):
    """Holds DUQ's predictions and scores. The `[B, C]` arrays are None where only scores were asked for."""

    prediction: Integers  # [B]
    kernels: Floats | None
    probs: Floats | None  # a row of NaN where there is no class
    scores: ScoreTable  # each [B]
    no_class: Flags | None = None  # the rows whose given kernels are all 0, if there are any


def kernel_classes(kernels: Array) -> int:
    """Return the number of classes of `[B, C]` kernels, or refuse their shape."""
    if kernels.ndim != 2 or 0 in kernels.shape:
        raise InputError(
            ("kernels",), f"must be a non-empty [B,C], not {checks.describe_shape(kernels.shape)}"
        )
    return int(kernels.shape[1])


def centroid_classes(embeddings: Array, centroids: Array) -> int:
    """Return the number of classes, or refuse shapes that do not fit each other or that ask too much."""
    if centroids.ndim != 2 or 0 in centroids.shape:
        raise InputError(
            ("centroids",), f"must be a non-empty [C,n], not {checks.describe_shape(centroids.shape)}"
        )
    classes, width = centroids.shape
    if embeddings.shape[1:] not in ((width,), (classes, width)) or 0 in embeddings.shape:
        raise InputError(
            ("embeddings",),
            f"must be [B,{width}] or [B,{classes},{width}], not {checks.describe_shape(embeddings.shape)}",
        )
    most_rows = min(MAX_KERNELS // classes, MAX_DIFFERENCES // (classes * width))
    if len(embeddings) > most_rows:
        raise TooLargeError(
            ("embeddings",), f"has too many rows for these centroids; the limit is {most_rows}"
        )
    return int(classes)


def score_kernels(kernels: Array, only_scores: bool = False) -> DuqScores:
    """Score `[B, C]` kernel values in [0, 1]. `duq` is 1 less the largest.

    >>> score_kernels(np.array([[0.25, 0.75]])).scores["duq"]
    array([0.25])
    """
    kernel_classes(kernels)
    kernels = host(kernels)
    prediction, largest = apply_loop(_largest_kernels, kernels)
    if not largest.max() <= 1:  # some kernel is over 1, or NaN, or has a minus sign
        values = checks.finite(kernels, "kernels")
        checks.refuse_where((values < 0) | (values > 1), "kernels", "must be between 0 and 1")
        prediction, largest = apply_loop(_largest_kernels, np.abs(values))  # it was only a -0.0
    no_class = None
    if largest.min() == 0:
        no_class = largest == 0
    scores = ScoreTable(["duq"], np.subtract(1, largest, dtype=np.float64)[None])
    if only_scores:
        return DuqScores(prediction, None, None, scores, no_class)
    values = kernels.astype(np.float64)
    sums = values.sum(-1, keepdims=True)
    return DuqScores(prediction, values, values / np.where(sums > 0, sums, np.nan), scores, no_class)


def _largest_kernels(kernels: Reals) -> tuple[Integers, Reals]:
    """Return each row's top class and kernel. The kernel is NaN for a row with NaN or with a minus sign.

    Floats with no sign have the order of their bits, whose maximum the compiler vectorises.
    """
    tops, bits = _highest_bits(kernels.view(f"u{kernels.itemsize}"))
    largest = bits.view(kernels.dtype)
    largest[np.signbit(largest)] = np.nan
    return tops, largest


@compiled()
def _highest_bits(rows: NDArray[Any]) -> tuple[Integers, NDArray[Any]]:
    """Return the first place of each row's highest number, and that number."""
    n_rows, width = rows.shape
    tops = np.empty(n_rows, np.int64)
    highest = np.empty(n_rows, rows.dtype)
    for row in range(n_rows):
        peak = rows[row, 0]
        top = np.int32(width)
        for column in range(width):
            peak = max(peak, rows[row, column])
        for column in range(width):
            top = min(top, np.int32(column if rows[row, column] == peak else width))
        tops[row] = top
        highest[row] = peak
    return tops, highest


def score_embeddings(
    embeddings: Array, centroids: Array, sigma: float = 0.1, only_scores: bool = False
) -> DuqScores:
    """Score embeddings by their kernels, exp(-d / (2 sigma^2)), d being the mean squared difference.

    Args:
        embeddings: `[B, C, n]`, one per class, or `[B, n]`. A CUDA tensor is reduced where it lies.
        centroids: `[C, n]`.
        sigma: The kernel's length scale.
        only_scores: Whether to leave out the kernels and the probabilities.

    >>> score_embeddings(np.array([[0.0, 2.0]]), np.array([[0.0, 0.0], [5.0, 5.0]])).scores["distance"]
    array([2.])
    """
    embeddings = for_computing(embeddings)
    centroid_classes(embeddings, centroids)
    checks.require_finite(embeddings, "embeddings")
    centres = to_device_of(checks.finite(centroids, "centroids"), embeddings)
    (distances,) = in_blocks(lambda points: [_squared_distances(doubles(points), centres)], embeddings)
    distances = host(distances)
    distances /= centres.shape[1]
    nearest = distances.min(-1)
    scale = -2 * sigma**2
    scores = ScoreTable.of({"duq": -np.expm1(nearest / scale), "distance": nearest})
    if only_scores:
        return DuqScores(distances.argmin(-1), None, None, scores)
    # Far from every centroid all kernels underflow, but their ratios do not.
    probs = special.softmax((distances - nearest[:, None]) / scale, axis=-1)
    return DuqScores(distances.argmin(-1), np.exp(distances / scale), probs, scores)


def _squared_distances(points: Array, centres: Array) -> Array:
    """Return the `[B, C]` squared distances from `[B, n]` or `[B, C, n]` points to `[C, n]` centres.

    No matrix product is used, since that cancels badly near a centroid, where it matters most.
    """
    if points.ndim == 3:
        return ((points - centres) ** 2).sum(-1)
    if isinstance(points, np.ndarray):
        from scipy.spatial.distance import cdist

        return cdist(points, centres, "sqeuclidean")
    return namespace(points).cdist(points, centres, compute_mode="donot_use_mm_for_euclid_dist") ** 2
