"""Scores the uncertainty of generated sequences, from each position's logits over the vocabulary.

B counts the sequences, T their positions and V the vocabulary. Each position is scored as a classifier's row
is, by `distributions`.
"""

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
    doubles,
    for_computing,
    namespace,
    to_device_of,
)
from demur_core.distributions import score_rows_on_host
from demur_core.errors import InputError
from demur_core.row_scores import PEAK, SCORES, SURPRISE, Unit

_SUMMARISED = ("entropy", "max_prob_inv", "margin_inv", "gini")
_SUMMARISED_ROWS = [SCORES.index(name) for name in _SUMMARISED]
_SUMMARIES = [f"{summary}_{name}" for summary in ("mean", "max") for name in _SUMMARISED]


class SequenceScores(NamedTuple):
    """Holds the scores of each position, and of each sequence as a whole."""

    kept: Flags | None  # [B, T]: the positions that count, or None for all; ignore the others below
    tokens: Integers  # [B, T]: the given ids, else the most probable ones
    token_scores: ScoreTable  # each [B, T]
    scores: ScoreTable  # each [B]; NaN where no position is kept
    peaks: Floats  # [B, T]: the largest logits


def sequences_positions_vocabulary(token_logits: Array) -> tuple[int, int, int]:
    """Return the (B, T, V) that a `[T, V]` or `[B, T, V]` array stands for, or refuse its shape."""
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
) -> SequenceScores:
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
    token_logits = for_computing(token_logits)
    if mask is not None:
        mask = for_computing(mask)
    if token_ids is not None:
        token_ids = for_computing(token_ids)
    sequences, positions, vocabulary = sequences_positions_vocabulary(token_logits)
    shape = (sequences, positions)
    for name, given in (("mask", mask), ("token_ids", token_ids)):
        if given is not None and given.shape not in (shape, shape[1:]):
            raise InputError(
                (name,), f"must be {list(shape[1:])} or {list(shape)}, not shape {list(given.shape)}"
            )
    chosen = None if token_ids is None else _chosen_logits(token_logits, token_ids, shape)
    table, tokens, chosen, mask, token_ids = score_rows_on_host(token_logits, unit, chosen, mask, token_ids)

    table = table.reshape(-1, *shape)
    tokens = tokens.reshape(shape).astype(np.int64, copy=False)
    kept = None
    lengths: int | Floats = positions
    if mask is not None:
        kept = np.broadcast_to(checks.flags(mask, "mask"), shape)
        lengths = np.where(kept.any(-1), kept.sum(-1), np.nan)
    table = _zero_dropped(table, kept)
    checks.refuse_unusable_logits(token_logits, table[PEAK], "token_logits")

    summarised = table[_SUMMARISED_ROWS]
    names = _SUMMARIES
    scores = [summarised.sum(-1) / lengths, summarised.max(-1)]
    if token_ids is not None:
        kept_ids = _zero_dropped(np.broadcast_to(token_ids, shape), kept).reshape(token_logits.shape[:-1])
        tokens = checks.indices(kept_ids, "token_ids", vocabulary).reshape(shape)
        with np.errstate(over="ignore", invalid="ignore"):
            # A token's -log p is how far its logit lies under the peak, plus the top token's own -log p.
            token_nll = (table[PEAK] - chosen.reshape(shape)) + table[SURPRISE]
            nll = _zero_dropped(token_nll, kept).sum(-1)
            perplexity = np.exp(nll / lengths)
        scores.append(np.stack([nll, perplexity]))
        names = [*names, "nll", "perplexity"]
    summaries = np.concatenate(scores)
    if kept is not None:
        summaries = np.where(kept.any(-1), summaries, np.nan)
    token_scores = ScoreTable(SCORES, table[: len(SCORES)])
    return SequenceScores(kept, tokens, token_scores, ScoreTable(names, summaries), table[PEAK])


def _zero_dropped(values: NDArray[Any], kept: Flags | None) -> NDArray[Any]:
    """Put 0 at the positions of `[..., B, T]` that the mask drops."""
    if kept is None:
        return values
    return np.where(kept, values, 0.0)


def _chosen_logits(logits: Array, token_ids: Array, shape: tuple[int, int]) -> Array:
    """Pick out the logit of each position's token, where the logits lie.

    Any id is made safe to index with. They are checked afterwards, so that a GPU is waited for only once.
    """
    *positions_shape, vocabulary = logits.shape
    if token_ids.dtype != namespace(token_ids).int64:
        token_ids = namespace(token_ids).nan_to_num(doubles(token_ids))
    safe_ids = to_device_of(token_ids.clip(0, vocabulary - 1), logits)
    if isinstance(logits, np.ndarray):
        columns = np.broadcast_to(safe_ids.astype(np.int64), shape).reshape(*positions_shape, 1)
        return doubles(np.take_along_axis(logits, columns, -1))
    return logits.gather(-1, safe_ids.long().broadcast_to(shape).reshape(*positions_shape, 1))
