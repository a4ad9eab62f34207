"""How far other samples of the same prompt bear out each claim of a response (SelfCheckGPT, 2023)."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap

import numpy as np

from demur_core.arrays import Floats
from demur_core.errors import TooLargeError
from demur_core.language.contradictions import Statement
from demur_core.language.meanings import Entailment
from demur_core.language.sentences import sentence_spans

# Every claim is compared with every sentence of its samples.
MAX_COMPARISONS = 10_000_000
PREMISE_SENTENCES = 3


class _Samples:
    """The samples' sentences, indexed by the claims' words."""

    def __init__(self, samples: Sequence[str | None], claims: Sequence[Statement]) -> None:
        split = [[text[a:b] for a, b in sentence_spans(text)] if text else [] for text in samples]
        self.sentences = [sentence for sentences in split for sentence in sentences]
        if len(claims) * max(len(self.sentences), len(samples)) > MAX_COMPARISONS:
            raise TooLargeError(
                (), f"needs over {MAX_COMPARISONS} comparisons of a claim with a sentence; split it"
            )
        self.statements = list(map(Statement, self.sentences))
        sizes = [len(sentences) for sentences in split if sentences]
        self.spans = list(starmap(slice, pairwise([0, *accumulate(sizes)])))

        claimed = frozenset().union(*(claim.words for claim in claims))
        words = [statement.words & claimed for statement in self.statements]
        self.vocabularies = [frozenset().union(*words[span]) for span in self.spans]
        holders: dict[str, list[int]] = {word: [] for word in claimed}
        for number, found in enumerate(words):
            for word in found:
                holders[word].append(number)
        self._holders = {word: np.array(numbers, np.int64) for word, numbers in holders.items()}

        self._starts = np.array([span.start for span in self.spans], np.int64)
        self._sample_of = np.arange(len(sizes)).repeat(sizes)
        lengths = np.array([len(statement.words) for statement in self.statements])
        self._shortest_first = np.lexsort((lengths, self._sample_of))

    def closest(self, shared: Floats) -> dict[int, int]:
        """Map each sample that shares anything to its sentence that shares most.

        Of sentences that share as much, the shortest adds least that could read as a flip.
        """
        ranked = shared[self._shortest_first]
        is_best = (ranked > 0) & (ranked == np.maximum.reduceat(shared, self._starts)[self._sample_of])
        shortest_last = self._shortest_first[is_best][::-1]
        return dict(zip(self._sample_of[shortest_last].tolist(), shortest_last.tolist(), strict=True))

    def weigh(self, claim: frozenset[str]) -> tuple[dict[str, float], Floats]:
        """The claim's words, rarer ones heavier, and how much of that weight each sentence shares."""
        weights, shared = {}, np.zeros(len(self.sentences))
        for word in sorted(claim):
            holders = self._holders[word]
            weights[word] = math.log(1 + (len(self.sentences) + 1) / (len(holders) + 1))
            shared[holders] += weights[word]
        return weights, shared


def lexical_support(claims: Sequence[str], samples: Sequence[str | None]) -> Floats:
    """The weighted share of a claim's words that a sample has, averaged over samples; NaN with no words.

    A sample whose closest sentence flips the claim's negation or a number gives none, like a blank one.
    """
    statements = list(map(Statement, claims))
    index, support = _Samples(samples, statements), []
    for statement in statements:
        own = statement.words
        weights, shared = index.weigh(own)
        supported: list[str] = []
        for sample, sentence in index.closest(shared).items():
            if not statement.contradicts(index.statements[sentence]):
                supported += own & index.vocabularies[sample]
        found = Counter(supported)
        total = math.fsum(weights.values()) * len(samples)
        support.append(math.fsum(weights[word] * n for word, n in found.items()) / total if own else math.nan)
    return np.minimum(support, 1.0)


def entailed_support(claims: Sequence[str], samples: Sequence[str | None], entailment: Entailment) -> Floats:
    """The probability that a sample's closest sentences entail the claim, averaged over samples."""
    statements = list(map(Statement, claims))
    index, pairs = _Samples(samples, statements), []
    for claim, statement in zip(claims, statements, strict=True):
        _, shared = index.weigh(statement.words)
        for span in index.spans:
            closest = np.sort(np.argsort(-shared[span], kind="stable")[:PREMISE_SENTENCES]) + span.start
            pairs.append((" ".join(index.sentences[i] for i in closest), claim))
    support: Floats = entailment(pairs).reshape(len(claims), len(index.spans)).sum(1) / len(samples)
    return np.where([any(map(str.isalnum, claim)) for claim in claims], support, np.nan)
