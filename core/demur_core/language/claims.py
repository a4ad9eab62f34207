"""Scores how far other samples of the same prompt bear out each claim of a response (SelfCheckGPT, 2023).

A claim is one sentence. Its *support* runs from 0 to 1, and is measured by shared words or by an entailment
model. `passages` does the same against source texts.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from demur_core.arrays import Floats, Integers
from demur_core.errors import TooLargeError
from demur_core.language.contradictions import Statement
from demur_core.language.meanings import Entailment
from demur_core.language.sentences import sentence_spans

# Every claim is compared with every sentence of its samples.
MAX_COMPARISONS = 10_000_000
_PREMISE_SENTENCES = 3  # of a sample or a passage, that the entailment model reads for one claim


def refuse_too_many(n_comparisons: int) -> None:
    """Refuse a response whose claims would be compared with too many sentences."""
    if n_comparisons > MAX_COMPARISONS:
        raise TooLargeError(
            (), f"needs over {MAX_COMPARISONS} comparisons of a claim with a sentence; split it"
        )


def rarity(n_holders: int, n_sentences: int) -> float:
    """Return the weight of a word that stands in `n_holders` of the sentences. A rarer word weighs more."""
    return math.log(1 + (n_sentences + 1) / (n_holders + 1))


def premise_sentences(shared: Floats, span: slice) -> Integers:
    """Return the numbers, in order, of the few sentences in the span that share most with a claim."""
    closest_first = np.argsort(-shared[span], kind="stable")
    numbers: Integers = np.sort(closest_first[:_PREMISE_SENTENCES]) + span.start
    return numbers


class _SampleIndex:
    """Holds the samples' sentences, numbered end to end and indexed by the claims' words.

    Samples with no sentence are left out, so a sample's number here counts only those that have one.
    """

    def __init__(self, samples: Sequence[str | None], claims: Sequence[Statement]) -> None:
        by_sample = list(map(_sentences_of, samples))
        self.sentences = [sentence for sentences in by_sample for sentence in sentences]
        refuse_too_many(len(claims) * max(len(self.sentences), len(samples)))
        self.statements = list(map(Statement, self.sentences))
        sizes = [len(sentences) for sentences in by_sample if sentences]
        # Each sample's slice of the sentences.
        self.spans = [slice(start, end) for start, end in pairwise([0, *accumulate(sizes)])]

        claimed = frozenset().union(*(claim.words for claim in claims))
        words_by_sentence = [statement.words & claimed for statement in self.statements]
        # The claimed words that each sample has.
        self.vocabularies = [frozenset().union(*words_by_sentence[span]) for span in self.spans]
        # The sentences that have each claimed word.
        holders: dict[str, list[int]] = {word: [] for word in claimed}
        for number, words in enumerate(words_by_sentence):
            for word in words:
                holders[word].append(number)
        self._holders = {word: np.array(numbers, np.int64) for word, numbers in holders.items()}

        self._starts = np.array([span.start for span in self.spans], np.int64)
        self._sample_of = np.arange(len(sizes)).repeat(sizes)
        lengths = np.array([len(statement.words) for statement in self.statements])
        self._shortest_first = np.lexsort((lengths, self._sample_of))  # within each sample

    def closest(self, shared: Floats) -> dict[int, int]:
        """Map each sample that shares anything to its sentence that shares most.

        `shared` is from `weigh`. A tie goes to the shortest, which is least likely to seem to contradict.
        """
        ranked = shared[self._shortest_first]
        most_in_its_sample = np.maximum.reduceat(shared, self._starts)[self._sample_of]
        is_best = (ranked > 0) & (ranked == most_in_its_sample)
        shortest_last = self._shortest_first[is_best][::-1]  # in a dict, the last one stays
        return dict(zip(self._sample_of[shortest_last].tolist(), shortest_last.tolist(), strict=True))

    def weigh(self, claim: frozenset[str]) -> tuple[dict[str, float], Floats]:
        """Return the weight of each of a claim's words, and how much of that weight each sentence shares."""
        weights = {}
        shared = np.zeros(len(self.sentences))
        for word in sorted(claim):
            holders = self._holders[word]
            weights[word] = rarity(len(holders), len(self.sentences))
            shared[holders] += weights[word]
        return weights, shared


def _sentences_of(sample: str | None) -> list[str]:
    if not sample:
        return []
    return [sample[start:end] for start, end in sentence_spans(sample)]


def lexical_support(claims: Sequence[str], samples: Sequence[str | None]) -> Floats:
    """Return each claim's support: the weighted share of its words that a sample has, on average.

    A sample whose closest sentence flips the claim's negation or a number gives none, like a blank one. A
    claim with no words gets NaN.

    >>> lexical_support(["It is safe."], ["It is safe.", "It is not safe."])
    array([0.5])
    """
    statements = list(map(Statement, claims))
    index = _SampleIndex(samples, statements)
    support = []
    for claim in statements:
        if not claim.words:
            support.append(math.nan)
            continue
        weights, shared = index.weigh(claim.words)
        supported: list[str] = []  # each word once for every sample that supports it
        for sample, sentence in index.closest(shared).items():
            if not claim.contradicts(index.statements[sentence]):
                supported += claim.words & index.vocabularies[sample]
        supported_weight = math.fsum(weights[word] * count for word, count in Counter(supported).items())
        full_weight = math.fsum(weights.values()) * len(samples)
        support.append(supported_weight / full_weight)
    return np.minimum(support, 1.0)


def entailed_support(claims: Sequence[str], samples: Sequence[str | None], entailment: Entailment) -> Floats:
    """Return each claim's support: the mean probability that a sample's closest sentences entail it."""
    statements = list(map(Statement, claims))
    index = _SampleIndex(samples, statements)
    pairs = []
    for claim, statement in zip(claims, statements, strict=True):
        _, shared = index.weigh(statement.words)
        for span in index.spans:
            premise = " ".join(index.sentences[number] for number in premise_sentences(shared, span))
            pairs.append((premise, claim))
    by_sample = entailment(pairs).reshape(len(claims), len(index.spans))
    support: Floats = by_sample.sum(1) / len(samples)
    has_words = [any(map(str.isalnum, claim)) for claim in claims]
    return np.where(has_words, support, np.nan)
