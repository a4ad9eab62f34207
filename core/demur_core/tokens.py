"""Uncertainty of generated sequences, from each position's logits over the vocabulary."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_core import checks
from demur_core.arrays import (
    Array,
    Flags,
    Floats,
    Integers,
    ScoreTable,
    beside,
    doubles,
    namespace,
    where_it_lies,
)
from demur_core.distributions import score_rows_on_host
from demur_core.errors import InputError
from demur_core.row_scores import PEAK, SCORES, SURPRISE, Unit

_SUMMARISED = ("entropy", "max_prob_inv", "margin_inv", "gini")
_SUMMARISED_ROWS = [SCORES.index(name) for name in _SUMMARISED]
_SUMMARIES = [f"{summary}_{name}" for summary in ("mean", "max") for name in _SUMMARISED]


class Sequences(NamedTuple):
    kept: Flags | None  # [B, T]: the positions that count, or None for all; the others hold anything below
    tokens: Integers  # [B, T]: the given ids, else the most probable ones
    token_scores: ScoreTable  # each [B, T]
    scores: ScoreTable  # each [B]; NaN where no position is kept
    peaks: Floats  # [B, T]: the largest logits


def sequences_positions_vocabulary(token_logits: Array) -> tuple[int, int, int]:
    """The (B, T, V) that a `[T, V]` or `[B, T, V]` array stands for."""
    shape = token_logits.shape
    if len(shape) not in (2, 3) or 0 in shape or shape[-1] < 2:
        raise InputError(
            ("token_logits",),
            f"must be a non-empty [T,V] or [B,T,V] with V of 2 or more, not {checks.describe_shape(shape)}",
        )
    sequences, positions, vocabulary = (1, *shape)[-3:]
    return sequences, positions, vocabulary


def score_tokens(
    token_logits: Array, mask: Array | None = None, token_ids: Array | None = None, unit: Unit = "bits"
) -> Sequences:
    """Score each position's distribution, and summarise each sequence by their mean and maximum.

    Args:
        token_logits: `[T, V]` or `[B, T, V]`. A CUDA tensor is read where it lies.
        mask: `[T]` or `[B, T]`; 0 drops a position, whatever it holds.
        token_ids: `[T]` or `[B, T]`: the token drawn from each position's logits. They add `nll`, the summed
            negative log-probability in nats, and `perplexity`.
        unit: Of the entropies.

    Returns:
        NumPy arrays, which come from a GPU in one small copy.

    >>> score_tokens(np.zeros((3, 4)), token_ids=np.array([0, 1, 2])).scores["perplexity"].round(9)
    array([4.])
    """
    token_logits, mask, token_ids = (
        None if each is None else where_it_lies(each) for each in (token_logits, mask, token_ids)
    )
    sequences, positions, vocabulary = sequences_positions_vocabulary(token_logits)
    shape = (sequences, positions)
    for name, given in (("mask", mask), ("token_ids", token_ids)):
        if given is not None and given.shape not in (shape, shape[1:]):
            raise InputError(
                (name,), f"must be {list(shape[1:])} or {list(shape)}, not shape {list(given.shape)}"
            )
    chosen = None if token_ids is None else _chosen_logits(token_logits, token_ids, shape)
    table, tokens, chosen, mask, token_ids = score_rows_on_host(token_logits, unit, chosen, mask, token_ids)

    table, tokens = table.reshape(-1, *shape), tokens.reshape(shape).astype(np.int64, copy=False)
    kept = None if mask is None else np.broadcast_to(checks.flags(mask, "mask"), shape)

    def kept_only(values: NDArray[Any]) -> NDArray[Any]:
        return values if kept is None else np.where(kept, values, 0.0)

    table = kept_only(table)
    checks.refuse_unusable_logits(token_logits, table[PEAK], "token_logits")
    length = positions if kept is None else np.where(kept.any(-1), kept.sum(-1), np.nan)
    summarised = table[_SUMMARISED_ROWS]
    names, scores = _SUMMARIES, [summarised.sum(-1) / length, summarised.max(-1)]
    if token_ids is not None:
        given = kept_only(np.broadcast_to(token_ids, shape)).reshape(token_logits.shape[:-1])
        tokens = checks.indices(given, "token_ids", vocabulary).reshape(shape)
        with np.errstate(over="ignore", invalid="ignore"):
            nll = kept_only((table[PEAK] - chosen.reshape(shape)) + table[SURPRISE]).sum(-1)
            scores.append(np.stack([nll, np.exp(nll / length)]))
        names = [*names, "nll", "perplexity"]
    summaries = (
        np.concatenate(scores) if kept is None else np.where(kept.any(-1), np.concatenate(scores), np.nan)
    )
    token_scores = ScoreTable(SCORES, table[: len(SCORES)])
    return Sequences(kept, tokens, token_scores, ScoreTable(names, summaries), table[PEAK])


def _chosen_logits(logits: Array, token_ids: Array, shape: tuple[int, int]) -> Array:
    """Any id is made safe to index with: they are checked afterwards, so that a GPU is waited for once."""
    xp, vocabulary = namespace(logits), logits.shape[-1]
    if token_ids.dtype != namespace(token_ids).int64:
        token_ids = namespace(token_ids).nan_to_num(doubles(token_ids))
    ids = beside(token_ids.clip(0, vocabulary - 1), logits)
    columns = xp.broadcast_to(ids.astype(np.int64) if xp is np else ids.long(), shape)
    columns = columns.reshape(*logits.shape[:-1], 1)
    return doubles(np.take_along_axis(logits, columns, -1)) if xp is np else logits.gather(-1, columns)
