"""Scores of one prompt's samples, once each has a meaning. Entropies are in nats; NaN is undefined."""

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

# What a log-prob is of: a whole text, or tokens that the model may have gone on from.
Spelling = str | tuple[str, ...] | None
# `spelling.normalize`, or a form of it that remembers the texts which it has seen.
Normalize = Callable[[str], str]


class Clusters(NamedTuple):
    members: list[list[int]]  # largest first; a tie goes to the earliest
    answer: list[int] | None  # the largest that is not blank

    @classmethod
    def of(cls, meanings: Sequence[Hashable | None]) -> "Clusters":
        """Blank samples, whose meaning is None, share a cluster that is never the answer."""
        by_meaning: dict[Hashable, list[int]] = {}
        for index, meaning in enumerate(meanings):
            by_meaning.setdefault(meaning, []).append(index)
        members = sorted(by_meaning.values(), key=len, reverse=True)
        return cls(members, next((each for each in members if meanings[each[0]] is not None), None))


def agreement_scores(
    clusters: Clusters, answers: Sequence[str | None], normalize: Normalize | None = spelling.normalize
) -> dict[str, float]:
    """From the clusters' shares (Farquhar et al., 2024), and the words that samples share with the answer.

    Without `normalize`, as for numbers, answers share all or nothing: 1/2 is not partly 2/1.
    """
    n = len(answers)
    if clusters.answer is None or n < 2:
        return dict.fromkeys(AGREEMENT_SCORES, math.nan)
    entropy = math.fsum(len(each) / n * math.log(n / len(each)) for each in clusters.members)
    size = len(clusters.answer)
    shared = _total_overlap(answers[clusters.answer[0]] or "", answers, normalize) if normalize else size
    values = size / n, (n - size) / n, entropy, entropy / math.log(n), 1 - shared / n
    return dict(zip(AGREEMENT_SCORES, values, strict=True))


def served_scores(
    served: str,
    n_agreeing: int,
    clusters: Clusters,
    answers: Sequence[str | None],
    normalize: Normalize | None = spelling.normalize,
) -> dict[str, float]:
    """`agreement_scores` for an answer that is given, and is not itself one of the n samples.

    Args:
        served: The answer.
        n_agreeing: How many of the samples mean the same.
        clusters: Of the samples alone, as the entropies are.
        answers: Each sample's, `[n]`.
        normalize: Spells an answer whose words are compared. Without it, answers share all or nothing.

    >>> served_scores("Lyon", 1, Clusters.of("PPPL"), ["Paris"] * 3 + ["lyon"])["disagreement"]
    0.75
    """
    scores, n = agreement_scores(clusters, answers, normalize=None), len(answers)
    if n == 0:
        return scores
    shared = _total_overlap(served, answers, normalize) if normalize else n_agreeing
    shares = {"confidence": n_agreeing, "disagreement": n - n_agreeing, "lexical_spread": n - shared}
    return scores | {name: count / n for name, count in shares.items()}


def _total_overlap(answer: str, answers: Sequence[str | None], normalize: Normalize) -> float:
    chosen, overlaps = _word_set(normalize(answer)), []
    for text, count in Counter(filter(None, answers)).items():
        found = chosen if text == answer else _word_set(normalize(text))
        shared = len(found & chosen)
        overlaps.append(count * shared / (len(found) + len(chosen) - shared))
    return math.fsum(overlaps)


def _word_set(normalized: str) -> frozenset[str]:
    return spelling.words(normalized.casefold()) or frozenset({normalized})


def log_masses(
    members: Sequence[Sequence[int]], sequences: Sequence[Spelling], logprobs: Sequence[float]
) -> Floats:
    """Each cluster's log-probability. A sequence counts once: its probability predicts its repeats."""
    exclusive = _less_continuations(sequences, logprobs)
    masses = []
    for cluster in members:
        distinct: dict[Spelling, float] = {}
        for index in cluster:
            distinct[sequences[index]] = max(exclusive[index], distinct.get(sequences[index], -math.inf))
        terms = sorted(distinct.values())
        masses.append(terms[0] if len(terms) == 1 else np.logaddexp.reduce(terms))
    return np.array(masses)


def _less_continuations(sequences: Sequence[Spelling], logprobs: Sequence[float]) -> list[float]:
    """With no end token, the probability of "Oslo" includes that of "Oslo" + " University". Take that out."""
    highest: dict[tuple[str, ...], float] = {}
    for tokens, logprob in zip(sequences, logprobs, strict=True):
        if isinstance(tokens, tuple) and logprob > -math.inf:
            highest[tokens] = max(logprob, highest.get(tokens, -math.inf))
    continued: dict[Spelling, float] = {}  # the share of a sequence's probability
    prefixes: list[tuple[str, ...]] = []
    for tokens in sorted(highest):
        while prefixes and tokens[: len(prefixes[-1])] != prefixes[-1]:
            prefixes.pop()
        if prefixes:
            share = math.exp(min(0.0, highest[tokens] - highest[prefixes[-1]]))
            continued[prefixes[-1]] = continued.get(prefixes[-1], 0.0) + share
        prefixes.append(tokens)
    left = [1 - continued.get(sequence, 0.0) for sequence in sequences]
    return [p + math.log(share) if share > 0 else -math.inf for p, share in zip(logprobs, left, strict=True)]


def mass_scores(clusters: Clusters, masses: Floats, logprobs: Sequence[float]) -> dict[str, float]:
    if clusters.answer is None:
        return dict.fromkeys(MASS_SCORES, math.nan)
    entropy = float(special.entr(special.softmax(masses)).sum()) if len(logprobs) > 1 else math.nan
    unexplained = max(0.0, -math.expm1(masses[clusters.members.index(clusters.answer)]))
    return dict(zip(MASS_SCORES, (entropy, unexplained, -logprobs[clusters.answer[0]]), strict=True))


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
        return dict(zip(GROUP_SCORES, (aleatoric, math.nan, math.nan), strict=True))

    rng, as_large = np.random.default_rng(0), 1
    for batch in np.array_split(range(_PERMUTATIONS), 1 + n // 100):
        shuffled = rng.permuted(np.tile(cluster_of, (len(batch), 1)), axis=1)
        as_large += int((_split_entropy(shuffled, group_of)[1] >= epistemic - 1e-12).sum())
    return dict(zip(GROUP_SCORES, (aleatoric, epistemic, as_large / (_PERMUTATIONS + 1)), strict=True))


def _split_entropy(cluster_of: Integers, group_of: Integers) -> tuple[Floats, Floats]:
    """For each row of `[R, n]` cluster numbers. Counting per sample needs no groups-by-clusters table."""
    rows, n = cluster_of.shape
    sizes = np.bincount(group_of)
    weights = np.broadcast_to(1 / (len(sizes) * sizes[group_of]), (rows, n))
    row_and_cluster = cluster_of + n * np.arange(rows)[:, None]
    _, cell, counts = np.unique(row_and_cluster * n + group_of, return_inverse=True, return_counts=True)
    within = (weights * np.log(sizes[group_of] / counts[cell].reshape(rows, n))).sum(1)
    pooled = np.bincount(row_and_cluster.ravel(), weights.ravel(), rows * n).reshape(rows, n)
    between = special.entr(pooled).sum(1) - within
    return within, np.where(between > 1e-12, between, 0.0)
