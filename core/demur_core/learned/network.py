"""Trains a network with one hidden layer of ReLUs to tell, from each tick, whether its episode failed.

A *tick* is one step of a robot's episode. `detector` makes a row of each, and applies the trained network in
a loop of its own. A *segment* is a named group of episodes, such as a task, and has its own biases.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
from threadpoolctl import threadpool_limits

from demur_core.arrays import Flags, Floats, Integers

_Singles = NDArray[np.float32]

HIDDEN = 64
_BATCH = 512
_LEARNING_RATE = 0.01
_NOISE_BATCHES = 4  # the noise is drawn once, for so many batches, and each takes a random run of it
_LEAST_ITERATIONS = 250
_MOST_ITERATIONS = 800
_ROWS_PER_ITERATION = 10  # between those bounds, training takes one step for so many rows

_limiting_threads = threading.Lock()  # the limit is the process's, and must be put back as it was


class Network(NamedTuple):
    """Holds a trained network that reads D inputs, as the plain arrays that are stored."""

    weights: Floats  # [D, HIDDEN]
    biases: Floats  # [segments + 1, HIDDEN]; the last is for any other segment
    output: Floats  # [HIDDEN + 1]; the last is the intercept


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Multiply matrices on one thread. These are so small that several only wait for each other."""
    with _limiting_threads, threadpool_limits(1, "blas"):
        yield


@_one_blas_thread()
def train(
    rows: _Singles,
    segments: Integers,
    n_segments: int,
    failed: Flags,
    row_weights: Floats,
    noise: Floats,
    decay: float,
) -> Network:
    """Minimise the log loss by Adam, in float32.

    Args:
        rows: `[N, D]` inputs.
        segments: `[N]`, each row's segment, or `n_segments` for any other.
        failed: `[N]`, whether each row's episode failed.
        row_weights: `[N]`, in proportion to which the rows are drawn into batches.
        noise: `[D]`, the standard deviation of the Gaussian noise that is added to each column.
        decay: The L2 penalty on the weights.
    """
    rng = np.random.default_rng(0)
    n_rows, width = rows.shape
    iterations = int(np.clip(n_rows // _ROWS_PER_ITERATION, _LEAST_ITERATIONS, _MOST_ITERATIONS))
    size = min(_BATCH, n_rows)

    # A segment is one more input each, and so is the constant 1 that carries the biases.
    one_hot = np.eye(n_segments + 1, n_segments)
    segment_inputs = np.column_stack([one_hot, np.ones(n_segments + 1)]).astype(np.float32)
    n_inputs = width + n_segments + 1

    # The layers are views of one flat array, whose last number is the intercept, so Adam moves all at once.
    n_hidden_weights = n_inputs * HIDDEN
    parameters = np.zeros(n_hidden_weights + HIDDEN + 1, np.float32)
    hidden_weights = parameters[:n_hidden_weights].reshape(n_inputs, HIDDEN)
    output_weights = parameters[n_hidden_weights:-1]
    hidden_weights[:-1] = rng.normal(size=(n_inputs - 1, HIDDEN)) / np.sqrt(n_inputs)
    output_weights[:] = rng.normal(size=HIDDEN) / 10
    decays = np.full_like(parameters, decay)
    decays[n_hidden_weights - HIDDEN : n_hidden_weights] = 0  # the biases
    decays[-1] = 0

    jitter = (rng.normal(size=(_NOISE_BATCHES * size, width)) * noise).astype(np.float32)
    batches = rng.choice(n_rows, (iterations, size), p=row_weights / row_weights.sum())
    jitter_starts = rng.integers((_NOISE_BATCHES - 1) * size, size=iterations)
    optimiser = _Adam(parameters, iterations)
    inputs = np.empty((size, n_inputs), np.float32)
    for batch, start in zip(batches, jitter_starts, strict=True):
        inputs[:, :width] = rows[batch] + jitter[start : start + size]
        inputs[:, width:] = segment_inputs[segments[batch]]
        gradient = _gradient(inputs, failed[batch], hidden_weights, output_weights, parameters[-1])
        gradient += decays * parameters
        optimiser.step(gradient)

    weights = hidden_weights.astype(np.float64)
    of_segments = np.vstack([weights[width:-1], np.zeros(HIDDEN)])
    output = parameters[n_hidden_weights:].astype(np.float64)
    return Network(weights[:width].copy(), of_segments + weights[-1], output)


def _gradient(
    inputs: _Singles, failed: Flags, hidden_weights: _Singles, output_weights: _Singles, intercept: np.float32
) -> _Singles:
    """Return the gradient of a batch's mean log loss: for both layers' weights, and then the intercept."""
    hidden = np.maximum(inputs @ hidden_weights, 0)
    chances = special.expit(np.einsum("ij,j->i", hidden, output_weights) + intercept)
    errors = (chances - failed) / len(inputs)
    of_hidden = (inputs.T @ (errors[:, None] * (hidden > 0))) * output_weights
    of_output = np.einsum("ij,i->j", hidden, errors)
    return np.concatenate([of_hidden.ravel(), of_output, [errors.sum()]])


class _Adam:
    """Moves parameters in place by Adam, at a rate that falls to nearly 0 over the second half of the run."""

    def __init__(self, parameters: _Singles, iterations: int) -> None:
        self._parameters = parameters
        self._iterations = iterations
        self._n_steps = 0
        self._mean = np.zeros_like(parameters)  # of the gradients, with beta1 = 0.9
        self._square = np.zeros_like(parameters)  # of their squares, with beta2 = 0.99

    def step(self, gradient: _Singles) -> None:
        """Take one step against the gradient."""
        self._n_steps += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient * gradient - self._square)
        schedule = min(1, 2.02 - 2 * self._n_steps / self._iterations)
        rate = _LEARNING_RATE * schedule / (1 - 0.9**self._n_steps)
        typical_size = np.sqrt(self._square / (1 - 0.99**self._n_steps))
        self._parameters -= rate * self._mean / (typical_size + 1e-8)
        # Decayed weights would turn subnormal, which is many times slower.
        self._parameters[np.abs(self._parameters) < 1e-12] = 0
