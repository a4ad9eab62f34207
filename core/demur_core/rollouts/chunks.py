"""The signals of a policy's action chunks, `[T, samples, H, D]`."""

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
    """Gives the plan to pass with the next chunks, and each signal's value per chunk.

    A plan is a chunk from its last executed row on. A signal that compares two is NaN at an episode's first.
    """
    if chunks.shape[1] > 1 or rotations.angles or rotations.quaternions:
        return _advance_any(last_plan, chunks, stride, rotations)
    n, _, horizon, width = chunks.shape
    plan, found = _NO_PLAN if last_plan is None else last_plan.ravel(), np.empty((3, n))
    _compare_in_turn(plan, chunks.ravel(), width, stride, found)
    values = {"chunk_disagreement": found[0], "chunk_magnitude": found[1], "chunk_jump": found[2]}
    if stride == horizon:
        del values["chunk_disagreement"]
    return chunks[-1, :, stride - 1 :], values


@compiled(nogil=False, boundscheck=True)
def _compare_in_turn(plan: Floats, chunks: Floats, width: int, stride: int, found: Floats) -> None:
    """The usual case, one sample with no rotations, on flat arrays. It gives `_advance_any`'s very bits."""
    size = len(chunks) // found.shape[1]
    overlap = size - stride * width  # how many of a chunk's numbers the one before has planned too
    changes, jump = np.empty(overlap), np.empty(width)
    for at in range(found.shape[1]):
        chunk = chunks[at * size : (at + 1) * size]
        found[0, at] = found[2, at] = math.nan
        found[1, at] = math.sqrt(sum_of_squares(chunk) / size)
        if len(plan):
            for place in range(width):
                jump[place] = chunk[place] - plan[place]
            ahead = plan[width:]
            for place in range(overlap):
                changes[place] = chunk[place] - ahead[place]
            found[0, at] = sum_of_squares(changes) / overlap
            found[2, at] = math.sqrt(sum_of_squares(jump))
        plan = chunk[(stride - 1) * width :]


def _advance_any(
    last_plan: Floats | None, chunks: Floats, stride: int, rotations: Rotations
) -> tuple[Floats, dict[str, Floats]]:
    n, n_samples, horizon, _ = chunks.shape
    plans = chunks[:, :, stride - 1 :]
    if last_plan is None:
        before = plans[:-1]
    else:
        before = last_plan[None] if n == 1 else np.concatenate([last_plan[None], plans[:-1]])
    after = chunks[n - len(before) :]

    def padded(compared: Floats) -> Floats:
        return compared if last_plan is not None else np.concatenate([[np.nan], compared])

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
    if rotations.angles:
        chunks = rotations.nearest_to(chunks, np.zeros(chunks.shape[-1]))
    return mean_squares(chunks.reshape(len(chunks), -1), chunks.size // len(chunks), rooted=True)


def _jump(executed: Floats, following: Floats, rotations: Rotations) -> Floats:
    """Between the means of `[T, samples, D]` rows."""
    reference = executed[:, :1]
    moves = rotations.nearest_to(following, reference) - rotations.nearest_to(executed, reference)
    mean = moves[:, 0] if moves.shape[1] == 1 else mean_in_order(moves.swapaxes(0, 1))
    return mean_squares(mean, 1, rooted=True)
