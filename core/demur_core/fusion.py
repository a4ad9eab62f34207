"""Linear-Gaussian fusion of evidence y = Hz + noise, in float64.

This is the Kalman update in square-root form. Like the Joseph form it keeps the covariance positive
semi-definite, and it stays accurate when the prior is far wider than the noise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from demur_core.arrays import Floats, Integers
from demur_core.errors import InputError

MAX_LATENT = 1024  # the state's size, times the steps of a trajectory
MAX_MEASUREMENTS = 1024  # rows of H, over all the evidence
_EXACT_SOURCES = 10
_STACK_ELEMENTS = 2**16


class Gaussian(NamedTuple):
    mean: Floats
    root: Floats  # covariance = root @ root.T

    @property
    def covariance(self) -> Floats:
        return self.root @ self.root.T

    @property
    def variances(self) -> Floats:
        variances: Floats = np.square(self.root).sum(1)
        return variances

    def interval(self, level: float) -> Floats:
        """Central, per coordinate: `[n, 2]`."""
        half_width = -special.ndtri((1 - level) / 2) * np.sqrt(self.variances)
        return np.stack([self.mean - half_width, self.mean + half_width], axis=1)


class Source(NamedTuple):
    reads: Floats  # H
    observed: Floats  # y
    noise_root: Floats  # an invertible root of R


class Fusion(NamedTuple):
    posterior: Gaussian
    information_gain: float  # nats
    attribution: Floats  # each source's share of it; NaN when there is no gain to share
    conflict_p_value: float


def covariance_root(given: Floats, size: int, name: str, definite: bool = False) -> Floats:
    """A root of a covariance that is written as a scalar, a diagonal or a matrix."""
    if given.shape not in ((), (size,), (size, size)):
        raise InputError(
            (name,), f"must be a number, [{size}] or [{size},{size}], not shape {list(given.shape)}"
        )
    matrix = given if given.ndim == 2 else np.diag(np.broadcast_to(given, size))
    # As correlations, coordinates in very different units are judged alike.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    divisor = np.where(scale > 0, scale, 1.0)
    correlations = np.clip(matrix / divisor, -2 * divisor[:, None], 2 * divisor[:, None]) / divisor[:, None]
    if not np.allclose(correlations, correlations.T, rtol=0, atol=1e-5):
        raise InputError((name,), "must be symmetric")
    if given.ndim == 2:
        values, vectors = np.linalg.eigh((correlations + correlations.T) / 2)
    else:
        values, vectors = np.diag(correlations), np.eye(size)
    if values.min() < (1e-14 if definite else -1e-5) or matrix[scale == 0].any():
        raise InputError((name,), f"must be positive {'definite' if definite else 'semi-definite'}")
    root: Floats = scale[:, None] * vectors * np.sqrt(values.clip(0))
    return root


def trajectory(start: Gaussian, dynamics: Floats, process_root: Floats, steps: int) -> Gaussian:
    """z(t + 1) = A z(t) + noise from step 0, with the steps laid end to end."""
    size = len(start.mean)
    mean, root = np.empty((steps, size)), np.zeros((steps, size, steps * size))
    mean[0], root[0, :, :size] = start
    for step in range(1, steps):
        mean[step], root[step] = dynamics @ mean[step - 1], dynamics @ root[step - 1]
        root[step, :, step * size : (step + 1) * size] = process_root
    return Gaussian(mean.ravel(), root.reshape(steps * size, -1))


def fuse(prior: Gaussian, evidence: Sequence[Source]) -> Fusion:
    if not evidence:
        return Fusion(prior, 0.0, np.empty(0), math.nan)
    size = len(prior.mean)
    # With z = mean + root @ u and whitened noise, fusing is ridge regression for u.
    whitened: Floats = np.concatenate(
        [
            np.linalg.solve(noise, np.column_stack([h @ prior.root, y - h @ prior.mean]))
            for h, y, noise in evidence
        ]
    )
    triangle = _triangle_of(whitened, np.eye(size, size + 1))
    precision_root, projected, misfit = triangle[:size, :size], triangle[:size, size], triangle[size, size]
    root = linalg.solve_triangular(precision_root, prior.root.T, trans="T", check_finite=False).T
    gain = max(0.0, float(np.log(np.abs(np.diag(precision_root))).sum()))
    source_of_row = np.repeat(np.arange(len(evidence)), [len(each.observed) for each in evidence])
    shares = _shapley_values(whitened[:, :size], source_of_row).clip(0)
    return Fusion(
        Gaussian(prior.mean + root @ projected, root),
        gain,
        shares / shares.sum() if shares.any() else np.full(len(evidence), np.nan),
        float(special.chdtrc(len(whitened), misfit**2)),
    )


def _triangle_of(*blocks: Floats) -> Floats:
    """R of the QR factorisation of the blocks, one above the other."""
    return np.asarray(np.linalg.qr(np.concatenate(blocks, axis=-2), mode="r"))


def n_orders(n_sources: int, n_rows: int) -> int:
    """How many factorisations the attribution takes: one for each subset, or for each sampled order."""
    return (
        1 << n_sources
        if n_sources <= _EXACT_SOURCES
        else 2 * int(np.clip(1e10 / max(n_rows, 1) ** 3, 32, 1000))
    )


def _shapley_values(rows: Floats, source_of_row: Integers) -> Floats:
    """Each source's gain, averaged over the orders in which the sources could arrive."""
    n_sources, gram = int(source_of_row[-1]) + 1, rows @ rows.T
    if n_sources > _EXACT_SOURCES:
        count = n_orders(n_sources, len(rows))
        turns = np.random.default_rng(0).permuted(np.tile(np.arange(n_sources), (count // 2, 1)), axis=1)
        orders = np.argsort(turns[:, source_of_row], kind="stable")
        orders = np.concatenate([orders, orders[:, ::-1]])  # an order and its reverse err in opposite ways
        return np.bincount(source_of_row[orders].ravel(), _gains(rows, gram, orders).ravel()) / count

    subsets = (np.arange(1, 1 << n_sources)[:, None] >> np.arange(n_sources) & 1).astype(np.bool_)
    has_row, gains = subsets[:, source_of_row], np.empty(len(subsets))
    n_rows, sizes = has_row.sum(1), subsets.sum(1, keepdims=True)
    for size in np.unique(n_rows):
        alike = n_rows == size
        gains[alike] = _gains(rows, gram, has_row[alike].nonzero()[1].reshape(-1, size)).sum(1)
    others = sizes - subsets  # a subset's gain counts for each source inside it, and against each outside
    weights = np.where(subsets, 1, -1) / (n_sources * special.comb(n_sources - 1, others))
    values: Floats = gains @ weights
    return values


def _gains(rows: Floats, gram: Floats, orders: Integers) -> Floats:
    """For each of `[K, k]` orders of some rows, what each row adds to those before it.

    They are factorised in stacks. A loop of tiny calls drops and retakes the GIL so often that a waiting
    thread's timer never runs out, and it can wait for the whole loop.
    """
    size, is_mild = orders.shape[1], gram.max() < 1e8
    at_once = max(1, _STACK_ELEMENTS // (size * (size if is_mild else size + rows.shape[1])))
    identity, gains = np.eye(size), np.empty(orders.shape)
    for start in range(0, len(orders), at_once):
        stack = orders[start : start + at_once]
        if is_mild:
            factors = np.linalg.cholesky(gram[stack[:, :, None], stack[:, None]] + identity)
        else:  # the identity would be rounded away in the sum
            factors = _triangle_of(
                rows[stack].swapaxes(1, 2), np.broadcast_to(identity, (len(stack), size, size))
            )
        gains[start : start + at_once] = np.log(np.abs(factors.diagonal(0, 1, 2)))
    return gains
