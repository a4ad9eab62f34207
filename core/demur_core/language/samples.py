"""Scores one prompt's samples, once each has been given a meaning.

Samples with one meaning make a *cluster*. The agreement scores come from the clusters' sizes, the mass scores
from their probabilities, and the group scores from how they differ between groups of samples, such as those
of each paraphrase. Entropies are in nats, and NaN stands for a score that is undefined.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from demur_core.arrays import Floats, Integers
from demur_core.language import spelling

AGREEMENT_SCORES = (
    "confidence",
    "disagreement",
    "semantic_entropy",
    "semantic_entropy_norm",
    "lexical_spread",
)
MASS_SCORES = ("weighted_semantic_entropy", "unexplained_mass", "answer_nll")
GROUP_SCORES = ("aleatoric", "epistemic", "epistemic_p_value")
ENTROPIES = frozenset({"semantic_entropy", "weighted_semantic_entropy", "aleatoric", "epistemic"})

_PERMUTATIONS = 999
_ROUNDING_ERROR = 1e-12  # of an entropy

# What a log-prob is of: a whole text, or tokens that the model may have gone on from.
TextOrTokens = str | tuple[str, ...] | None
# `spelling.normalize`, or a form of it that remembers the texts which it has seen.
Normalize = Callable[[str], str]


class Clusters(NamedTuple):
    """Holds the indices of the samples that share each meaning."""

    members: list[list[int]]  # largest first; a tie goes to the earliest
    answer: list[int] | None  # the largest that is not blank

    @classmethod
    def of(cls, meanings: Sequence[Hashable | None]) -> "Clusters":
        """Cluster samples by their meanings.

        Blank samples, whose meaning is None, share a cluster that is never the answer.

        >>> Clusters.of([None, "Oslo", None])
        Clusters(members=[[0, 2], [1]], answer=[1])
        """
        by_meaning: dict[Hashable, list[int]] = {}
        for index, meaning in enumerate(meanings):
            by_meaning.setdefault(meaning, []).append(index)
        members = sorted(by_meaning.values(), key=len, reverse=True)
        not_blank = (cluster for cluster in members if meanings[cluster[0]] is not None)
        return cls(members, next(not_blank, None))


def agreement_scores(
    clusters: Clusters, answers: Sequence[str | None], normalize: Normalize | None = spelling.normalize
) -> dict[str, float]:
    """Score the clusters' shares (Farquhar et al., 2024), and the words that samples share with the answer.

    Without `normalize`, as for numbers, answers share all or nothing: 1/2 is not partly 2/1.
    """
    n = len(answers)
    if clusters.answer is None or n < 2:
        return dict.fromkeys(AGREEMENT_SCORES, math.nan)
    entropy = math.fsum(len(cluster) / n * math.log(n / len(cluster)) for cluster in clusters.members)
    size = len(clusters.answer)
    overlap: float = size
    if normalize:
        overlap = _total_overlap(answers[clusters.answer[0]] or "", answers, normalize)
    return {
        "confidence": size / n,
        "disagreement": (n - size) / n,
        "semantic_entropy": entropy,
        "semantic_entropy_norm": entropy / math.log(n),
        "lexical_spread": 1 - overlap / n,
    }


def served_scores(
    served: str,
    n_agreeing: int,
    clusters: Clusters,
    answers: Sequence[str | None],
    normalize: Normalize | None = spelling.normalize,
) -> dict[str, float]:
    """Return the agreement scores of an answer that is given, and is not itself one of the n samples.

    Args:
        served: The answer.
        n_agreeing: How many of the samples mean the same.
        clusters: Of the samples alone, as the entropies are.
        answers: Each sample's, `[n]`.
        normalize: Spells an answer whose words are compared. Without it, answers share all or nothing.

    >>> served_scores("Lyon", 1, Clusters.of("PPPL"), ["Paris"] * 3 + ["lyon"])["disagreement"]
    0.75
    """
    scores = agreement_scores(clusters, answers, normalize=None)
    n = len(answers)
    if n == 0:
        return scores
    overlap: float = n_agreeing
    if normalize:
        overlap = _total_overlap(served, answers, normalize)
    return scores | {
        "confidence": n_agreeing / n,
        "disagreement": (n - n_agreeing) / n,
        "lexical_spread": (n - overlap) / n,
    }


def _total_overlap(answer: str, answers: Sequence[str | None], normalize: Normalize) -> float:
    """Add up, over the samples, the Jaccard similarity of their words with the answer's."""
    answer_words = _word_set(normalize(answer))
    overlaps = []
    for text, count in Counter(filter(None, answers)).items():
        words = answer_words if text == answer else _word_set(normalize(text))
        n_shared = len(words & answer_words)
        overlaps.append(count * n_shared / (len(words) + len(answer_words) - n_shared))
    return math.fsum(overlaps)


def _word_set(normalized: str) -> frozenset[str]:
    """Return a text's words. A text that has none, such as "?", is its own one word."""
    return spelling.words(normalized.casefold()) or frozenset({normalized})


def log_masses(
    members: Sequence[Sequence[int]], sequences: Sequence[TextOrTokens], logprobs: Sequence[float]
) -> Floats:
    """Return each cluster's log-probability, from each sample's sequence and log-prob.

    A sequence counts once, however often it was sampled: its probability already predicts its repeats.
    """
    exclusive = _less_continuations(sequences, logprobs)
    masses = []
    for cluster in members:
        distinct: dict[TextOrTokens, float] = {}
        for index in cluster:
            distinct[sequences[index]] = max(exclusive[index], distinct.get(sequences[index], -math.inf))
        terms = sorted(distinct.values())
        masses.append(terms[0] if len(terms) == 1 else np.logaddexp.reduce(terms))
    return np.array(masses)


def _less_continuations(sequences: Sequence[TextOrTokens], logprobs: Sequence[float]) -> list[float]:
    """Return each log-prob less the probability of the other sequences that go on from its own.

    With no end token, the probability of "Oslo" includes that of "Oslo" + " University".
    """
    highest: dict[tuple[str, ...], float] = {}
    for tokens, logprob in zip(sequences, logprobs, strict=True):
        if isinstance(tokens, tuple) and logprob > -math.inf:
            highest[tokens] = max(logprob, highest.get(tokens, -math.inf))
    continued: dict[TextOrTokens, float] = {}  # the share of a sequence's probability
    prefixes: list[tuple[str, ...]] = []  # a stack, of which each begins the next
    for tokens in sorted(highest):  # so each comes right after those that begin it
        while prefixes and tokens[: len(prefixes[-1])] != prefixes[-1]:
            prefixes.pop()
        if prefixes:
            share = math.exp(min(0.0, highest[tokens] - highest[prefixes[-1]]))
            continued[prefixes[-1]] = continued.get(prefixes[-1], 0.0) + share
        prefixes.append(tokens)
    exclusive = []
    for sequence, logprob in zip(sequences, logprobs, strict=True):
        share_left = 1 - continued.get(sequence, 0.0)
        exclusive.append(logprob + math.log(share_left) if share_left > 0 else -math.inf)
    return exclusive


def mass_scores(clusters: Clusters, masses: Floats, logprobs: Sequence[float]) -> dict[str, float]:
    """Score the clusters' probabilities. `masses` is from `log_masses`, and `logprobs` has each sample's."""
    if clusters.answer is None:
        return dict.fromkeys(MASS_SCORES, math.nan)
    entropy = math.nan
    if len(logprobs) > 1:
        entropy = float(special.entr(special.softmax(masses)).sum())
    answers_log_mass = masses[clusters.members.index(clusters.answer)]
    return {
        "weighted_semantic_entropy": entropy,
        "unexplained_mass": max(0.0, -math.expm1(answers_log_mass)),
        "answer_nll": -logprobs[clusters.answer[0]],
    }


def group_scores(clusters: Clusters, groups: Sequence[Hashable]) -> dict[str, float]:
    """Split the entropy into that within groups and that between them, and test the latter by permutation."""
    n = len(groups)
    if clusters.answer is None or n < 2:
        return dict.fromkeys(GROUP_SCORES, math.nan)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    group_of = np.array([numbers[group] for group in groups])
    cluster_of = np.empty(n, np.int64)
    for number, members in enumerate(clusters.members):
        cluster_of[members] = number
    (aleatoric,), (epistemic,) = _split_entropy(cluster_of[None], group_of)
    if len(numbers) == 1:
        return {"aleatoric": aleatoric, "epistemic": math.nan, "epistemic_p_value": math.nan}

    rng = np.random.default_rng(0)
    n_as_large = 1  # the order that was seen counts as one
    for batch in np.array_split(range(_PERMUTATIONS), 1 + n // 100):  # batches bound the memory
        shuffled = rng.permuted(np.tile(cluster_of, (len(batch), 1)), axis=1)
        _, between = _split_entropy(shuffled, group_of)
        n_as_large += int((between >= epistemic - _ROUNDING_ERROR).sum())
    p_value = n_as_large / (_PERMUTATIONS + 1)
    return {"aleatoric": aleatoric, "epistemic": epistemic, "epistemic_p_value": p_value}


def _split_entropy(cluster_of: Integers, group_of: Integers) -> tuple[Floats, Floats]:
    """Return the entropy within groups and that between them, for each row of `[R, n]` cluster numbers.

    Every group weighs the same. Counting by sample needs no table of groups by clusters.
    """
    rows, n = cluster_of.shape
    sizes = np.bincount(group_of)
    weights = np.broadcast_to(1 / (len(sizes) * sizes[group_of]), (rows, n))
    row_and_cluster = cluster_of + n * np.arange(rows)[:, None]
    # A cell is one cluster within one group, in one row.
    _, cell, counts = np.unique(row_and_cluster * n + group_of, return_inverse=True, return_counts=True)
    surprise_in_group = np.log(sizes[group_of] / counts[cell].reshape(rows, n))
    within = (weights * surprise_in_group).sum(1)
    pooled = np.bincount(row_and_cluster.ravel(), weights.ravel(), rows * n).reshape(rows, n)
    between = special.entr(pooled).sum(1) - within
    return within, np.where(between > _ROUNDING_ERROR, between, 0.0)
