"""Measures how far a robot's plans disagree: between models, and between one policy's successive chunks.

A *chunk* is the run of actions that a policy plans at once. T counts the steps or the chunks, and D an
action's columns.
"""

import numpy as np

from demur_core.arrays import Floats
from demur_core.rollouts.rotations import Rotations
from demur_core.rollouts.squares import mean_squares

# The discrepancy compares every pair of sampled chunks.
MAX_CHUNK_SAMPLES = 512


def execution_variability(
    ensemble: Floats, rotations: Rotations, bounds: tuple[Floats, Floats] | None = None
) -> Floats:
    """Return the `[T, D]` standard deviations over the M models of `[T, M, D]` actions.

    With `bounds`, each column is first scaled so that its low and its high become 0 and 1.
    """
    actions = rotations.nearest_to(ensemble, ensemble[:, :1])
    if bounds is not None:
        low, high = bounds
        actions = (actions - low) / (high - low)
    # Measuring from the first model makes models that agree give exactly 0.
    offsets = actions - actions[:, :1]
    spread: Floats = np.ascontiguousarray(offsets.swapaxes(1, 2)).std(-1)
    return spread


def between_plans(before: Floats, after: Floats, rotations: Rotations) -> Floats:
    """Return `[T]`: how far successive chunks differ on the same steps, each `[T, samples, rows, D]`.

    That is the mean squared difference for one sample, and the squared MMD for several.
    """
    reference = before[:, :1]
    before = rotations.nearest_to(before, reference)
    after = rotations.nearest_to(after, reference)
    if before.shape[1] > 1:
        return np.array([squared_mmd(*pair) for pair in zip(before, after, strict=True)], np.float64)
    size = before.shape[2] * before.shape[3]
    return mean_squares((after - before).reshape(-1, size), size)


def squared_mmd(one: Floats, other: Floats) -> float:
    """Return the squared maximum mean discrepancy of two equally large samples, as in STAC.

    That is arXiv 2410.04640. The estimate is the biased one, with an RBF kernel whose width is the median
    distance.
    """
    from scipy.spatial.distance import pdist, squareform

    n = len(one)
    distances = pdist(np.concatenate([one, other]).reshape(2 * n, -1), "sqeuclidean")
    if not distances.any():
        return 0.0
    with np.errstate(over="ignore"):
        kernel = np.exp(squareform(distances) / (-2 * np.median(distances[distances > 0])))
    within = kernel[:n, :n].mean() + kernel[n:, n:].mean()
    between = kernel[:n, n:].mean()
    return max(0.0, float(within - 2 * between))
