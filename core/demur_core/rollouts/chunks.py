"""Works out the signals of a policy's action chunks, for `episode.advance`.

A *chunk* is the next H actions that the policy plans, of which the robot executes `stride` before it asks
again. Chunks are `[T, samples, H, D]`. A *plan* is a chunk from its last executed row on. The signals are:

- `chunk_disagreement`: how far a chunk differs from the one before, on the steps that both plan.
- `chunk_magnitude`: the root mean square of its numbers.
- `chunk_jump`: the distance from the last executed action to its first.
- `chunk_spread`: the standard deviation between its samples.
"""

import math

import numpy as np

from demur_core.arrays import Floats, mean_in_order
from demur_core.compiled import compiled
from demur_core.rollouts import disagreement
from demur_core.rollouts.rotations import Rotations
from demur_core.rollouts.squares import mean_squares, sum_of_squares

_NO_PLAN = np.empty(0)


def advance(
    last_plan: Floats | None, chunks: Floats, stride: int, rotations: Rotations
) -> tuple[Floats, dict[str, Floats]]:
    """Return the plan to pass with the next chunks, and each signal's `[T]` values by name.

    A signal that compares two chunks is NaN at an episode's first.
    """
    if chunks.shape[1] > 1 or rotations.angles or rotations.quaternions:
        return _advance_any(last_plan, chunks, stride, rotations)
    n, _, horizon, width = chunks.shape
    plan = _NO_PLAN if last_plan is None else last_plan.ravel()
    signals = np.empty((3, n))
    _compare_in_turn(plan, chunks.ravel(), width, stride, signals)
    values = {"chunk_disagreement": signals[0], "chunk_magnitude": signals[1], "chunk_jump": signals[2]}
    if stride == horizon:  # no step is planned twice
        del values["chunk_disagreement"]
    return chunks[-1, :, stride - 1 :], values


@compiled(nogil=False, boundscheck=True)
def _compare_in_turn(plan: Floats, chunks: Floats, width: int, stride: int, signals: Floats) -> None:
    """Fill `[3, T]` signals with each chunk's disagreement, magnitude and jump, from flat arrays.

    This is the usual case, of one sample and no rotations. It gives the very bits that `_advance_any` does.
    """
    size = len(chunks) // signals.shape[1]
    overlap = size - stride * width  # how many of a chunk's numbers the one before has planned too
    changes = np.empty(overlap)
    jump = np.empty(width)
    for number in range(signals.shape[1]):
        chunk = chunks[number * size : (number + 1) * size]
        signals[0, number] = signals[2, number] = math.nan
        signals[1, number] = math.sqrt(sum_of_squares(chunk) / size)
        if len(plan):
            for place in range(width):
                jump[place] = chunk[place] - plan[place]
            ahead = plan[width:]
            for place in range(overlap):
                changes[place] = chunk[place] - ahead[place]
            signals[0, number] = sum_of_squares(changes) / overlap
            signals[2, number] = math.sqrt(sum_of_squares(jump))
        plan = chunk[(stride - 1) * width :]


def _advance_any(
    last_plan: Floats | None, chunks: Floats, stride: int, rotations: Rotations
) -> tuple[Floats, dict[str, Floats]]:
    """Do what `advance` does, for any number of samples and any rotations."""
    n, n_samples, horizon, _ = chunks.shape
    plans = chunks[:, :, stride - 1 :]
    # Each chunk in `after` is compared with the plan in `before`. An episode's first has none.
    if last_plan is None:
        before = plans[:-1]
    elif n == 1:
        before = last_plan[None]
    else:
        before = np.concatenate([last_plan[None], plans[:-1]])
    after = chunks[n - len(before) :]

    def padded(compared: Floats) -> Floats:
        """Put NaN in front for an episode's first chunk."""
        if last_plan is None:
            return np.concatenate([[np.nan], compared])
        return compared

    values = {}
    if stride < horizon:
        overlap = disagreement.between_plans(before[:, :, 1:], after[:, :, :-stride], rotations)
        values["chunk_disagreement"] = padded(overlap)
    values["chunk_magnitude"] = _magnitude(chunks, rotations)
    values["chunk_jump"] = padded(_jump(before[:, :, 0], after[:, :, 0], rotations))
    if n_samples > 1:
        nearest = rotations.nearest_to(chunks, chunks[:, :1]).reshape(n, n_samples, -1)
        values["chunk_spread"] = disagreement.execution_variability(nearest, Rotations()).mean(-1)
    return plans[-1], values


def _magnitude(chunks: Floats, rotations: Rotations) -> Floats:
    """Return the root mean square of each chunk, with its angles taken as near to 0 as they go."""
    if rotations.angles:
        chunks = rotations.nearest_to(chunks, np.zeros(chunks.shape[-1]))
    return mean_squares(chunks.reshape(len(chunks), -1), chunks.size // len(chunks), rooted=True)


def _jump(executed: Floats, following: Floats, rotations: Rotations) -> Floats:
    """Return the `[T]` distances between two actions' means over their samples, each `[T, samples, D]`."""
    reference = executed[:, :1]
    moves = rotations.nearest_to(following, reference) - rotations.nearest_to(executed, reference)
    mean = moves[:, 0] if moves.shape[1] == 1 else mean_in_order(moves.swapaxes(0, 1))
    return mean_squares(mean, 1, rooted=True)
