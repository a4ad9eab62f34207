"""Fuses a Gaussian prior on a state z with sources of evidence y = Hz + noise, in float64.

This is the Kalman update in square-root form. Like the Joseph form it keeps the covariance positive
semi-definite, and it stays accurate when the prior is far wider than the noise. A *root* of a covariance is
any matrix L for which that is L @ L.T. Shapley values share the information gain among the sources.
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
_EXACT_SOURCES = 10  # up to this many, the Shapley values come from every subset, and not from a sample
_SAMPLING_WORK = 1e10  # about so many operations go into the sampled orders
_FEWEST_PAIRS, _MOST_PAIRS = 32, 1000  # of a sampled order and its reverse
_STACK_ELEMENTS = 2**16  # in the matrices that are factorised in one call
_MOST_MILD_GRAM = 1e8  # added to a larger entry of a Gram matrix, the prior's 1 would lose its digits
_CORRELATION_SLACK = 1e-5  # for a covariance that was written with few digits
_LEAST_DEFINITE_EIGENVALUE = 1e-14


class Gaussian(NamedTuple):
    """Describes a normal distribution over n coordinates, by its `[n]` mean and a root of its covariance."""

    mean: Floats
    root: Floats  # covariance = root @ root.T

    @property
    def covariance(self) -> Floats:
        return self.root @ self.root.T

    @property
    def variances(self) -> Floats:
        """The `[n]` diagonal of the covariance."""
        variances: Floats = np.square(self.root).sum(1)
        return variances

    def interval(self, level: float) -> Floats:
        """Return each coordinate's central interval that holds the share `level`, as `[n, 2]`."""
        half_width = -special.ndtri((1 - level) / 2) * np.sqrt(self.variances)
        return np.stack([self.mean - half_width, self.mean + half_width], axis=1)


class Evidence(NamedTuple):
    """Holds one source of evidence: m measurements y = Hz + noise, whose noise has the covariance R."""

    reads: Floats  # H, [m, n]
    observed: Floats  # y, [m]
    noise_root: Floats  # [m, m]: an invertible root of R


class Fusion(NamedTuple):
    """Holds the posterior, what each source added to it, and how well they all agree."""

    posterior: Gaussian
    information_gain: float  # nats
    attribution: Floats  # each source's share of it; NaN when there is no gain to share
    conflict_p_value: float  # of the chi-squared test that the prior and the sources agree


def covariance_root(given: Floats, size: int, name: str, definite: bool = False) -> Floats:
    """Return a `[size, size]` root of a covariance that is written as a scalar, a diagonal or a matrix.

    It must be symmetric and positive semi-definite or, with `definite`, invertible too.
    """
    if given.shape not in ((), (size,), (size, size)):
        raise InputError(
            (name,), f"must be a number, [{size}] or [{size},{size}], not shape {list(given.shape)}"
        )
    matrix = given if given.ndim == 2 else np.diag(np.broadcast_to(given, size))
    # As correlations, coordinates in very different units are judged alike.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    divisor = np.where(scale > 0, scale, 1.0)
    limit = 2 * divisor[:, None]  # a correlation over 1 is refused below, and must not overflow first
    correlations = np.clip(matrix / divisor, -limit, limit) / divisor[:, None]
    if not np.allclose(correlations, correlations.T, rtol=0, atol=_CORRELATION_SLACK):
        raise InputError((name,), "must be symmetric")
    if given.ndim == 2:
        values, vectors = np.linalg.eigh((correlations + correlations.T) / 2)
    else:
        values = np.diag(correlations)
        vectors = np.eye(size)
    least_eigenvalue = _LEAST_DEFINITE_EIGENVALUE if definite else -_CORRELATION_SLACK
    covaries_without_variance = matrix[scale == 0].any()
    if values.min() < least_eigenvalue or covaries_without_variance:
        raise InputError((name,), f"must be positive {'definite' if definite else 'semi-definite'}")
    root: Floats = scale[:, None] * vectors * np.sqrt(values.clip(0))
    return root


def trajectory(start: Gaussian, dynamics: Floats, process_root: Floats, steps: int) -> Gaussian:
    """Return the joint prior of `steps` states, laid end to end, where z(t + 1) = A z(t) + noise.

    `start` is the state at step 0, `dynamics` is A, and `process_root` is a root of the noise's covariance.
    """
    size = len(start.mean)
    mean = np.empty((steps, size))
    root = np.zeros((steps, size, steps * size))
    mean[0], root[0, :, :size] = start
    for step in range(1, steps):
        mean[step] = dynamics @ mean[step - 1]
        root[step] = dynamics @ root[step - 1]
        root[step, :, step * size : (step + 1) * size] = process_root
    return Gaussian(mean.ravel(), root.reshape(steps * size, -1))


def fuse(prior: Gaussian, evidence: Sequence[Evidence]) -> Fusion:
    """Update the prior by all the evidence at once."""
    if not evidence:
        return Fusion(prior, 0.0, np.empty(0), math.nan)
    size = len(prior.mean)
    # With z = mean + root @ u and whitened noise, fusing is ridge regression for u. QR solves that.
    whitened = np.concatenate([_whitened(source, prior) for source in evidence])
    triangle = _triangle_of(whitened, np.eye(size, size + 1))
    precision_root = triangle[:size, :size]
    projected = triangle[:size, size]
    misfit = triangle[size, size]  # the norm of the residuals, whose square is chi-squared

    root = linalg.solve_triangular(precision_root, prior.root.T, trans="T", check_finite=False).T
    posterior = Gaussian(prior.mean + root @ projected, root)
    log_determinant = float(np.log(np.abs(np.diag(precision_root))).sum())
    conflict_p_value = float(special.chdtrc(len(whitened), misfit**2))

    source_of_row = np.repeat(np.arange(len(evidence)), [len(source.observed) for source in evidence])
    gains = _shapley_values(whitened[:, :size], source_of_row).clip(0)
    attribution = gains / gains.sum() if gains.any() else np.full(len(evidence), np.nan)
    return Fusion(posterior, max(0.0, log_determinant), attribution, conflict_p_value)


def _whitened(source: Evidence, prior: Gaussian) -> Floats:
    """Return a source's rows of the regression, with noise of variance 1: the design, then the target."""
    design = source.reads @ prior.root
    innovation = source.observed - source.reads @ prior.mean
    return np.asarray(np.linalg.solve(source.noise_root, np.column_stack([design, innovation])), np.float64)


def _triangle_of(*blocks: Floats) -> Floats:
    """Stack the blocks one above the other, and return R of their QR factorisation."""
    return np.asarray(np.linalg.qr(np.concatenate(blocks, axis=-2), mode="r"))


def n_factorisations(n_sources: int, n_rows: int) -> int:
    """Count the factorisations that the attribution takes: one for each subset, or for each sampled order."""
    if n_sources <= _EXACT_SOURCES:
        return 1 << n_sources
    affordable_pairs = _SAMPLING_WORK / max(n_rows, 1) ** 3
    return 2 * int(np.clip(affordable_pairs, _FEWEST_PAIRS, _MOST_PAIRS))


def _shapley_values(rows: Floats, source_of_row: Integers) -> Floats:
    """Return each source's information gain, averaged over the orders in which the sources could arrive.

    `rows` is the whitened design, `[measurements, n]`, and `source_of_row` numbers their sources from 0.
    """
    n_sources = int(source_of_row[-1]) + 1
    if n_sources > _EXACT_SOURCES:
        return _shapley_from_sample(rows, source_of_row, n_sources)
    return _shapley_from_subsets(rows, source_of_row, n_sources)


def _shapley_from_sample(rows: Floats, source_of_row: Integers, n_sources: int) -> Floats:
    """Estimate the Shapley values from random orders of the sources."""
    count = n_factorisations(n_sources, len(rows))
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(n_sources), (count // 2, 1)), axis=1)
    orders = np.argsort(turns[:, source_of_row], kind="stable")
    orders = np.concatenate([orders, orders[:, ::-1]])  # an order and its reverse err in opposite ways
    gains = _gains(rows, rows @ rows.T, orders)
    return np.bincount(source_of_row[orders].ravel(), gains.ravel()) / count


def _shapley_from_subsets(rows: Floats, source_of_row: Integers, n_sources: int) -> Floats:
    """Work out the Shapley values exactly, from the gain of every non-empty subset of the sources."""
    bit_masks = np.arange(1, 1 << n_sources)[:, None]
    has_source = ((bit_masks >> np.arange(n_sources)) & 1).astype(np.bool_)  # [subsets, sources]
    has_row = has_source[:, source_of_row]
    n_rows = has_row.sum(1)
    gram = rows @ rows.T
    gains = np.empty(len(has_source))
    for size in np.unique(n_rows):  # subsets with as many rows are factorised together
        alike = n_rows == size
        _, row_numbers = has_row[alike].nonzero()
        gains[alike] = _gains(rows, gram, row_numbers.reshape(-1, size)).sum(1)

    # A subset's gain counts for each source inside it, and against each outside.
    n_others = has_source.sum(1, keepdims=True) - has_source
    weights = np.where(has_source, 1, -1) / (n_sources * special.comb(n_sources - 1, n_others))
    values: Floats = gains @ weights
    return values


def _gains(rows: Floats, gram: Floats, orders: Integers) -> Floats:
    """Return, for each of `[K, k]` orders of some rows, the information that each adds to those before it.

    Those are the logarithms of the diagonal of the Cholesky factor of I + `gram`, which is rows @ rows.T.
    The orders are factorised in stacks. A loop of tiny calls drops and retakes the GIL so often that a
    waiting thread's timer never runs out, and it can wait for the whole loop.
    """
    size = orders.shape[1]
    is_mild = gram.max() < _MOST_MILD_GRAM
    height = size if is_mild else size + rows.shape[1]
    at_once = max(1, _STACK_ELEMENTS // (size * height))
    identity = np.eye(size)
    gains = np.empty(orders.shape)
    for start in range(0, len(orders), at_once):
        stack = orders[start : start + at_once]
        if is_mild:
            factors = np.linalg.cholesky(gram[stack[:, :, None], stack[:, None]] + identity)
        else:  # the identity would be rounded away in the sum, so QR finds the factor without it
            identities = np.broadcast_to(identity, (len(stack), size, size))
            factors = _triangle_of(rows[stack].swapaxes(1, 2), identities)
        gains[start : start + at_once] = np.log(np.abs(factors.diagonal(axis1=1, axis2=2)))
    return gains
