"""Groups distinct texts by meaning, with an embedding model or an entailment model.

`by_embedding` and `by_entailment` each make a `Matcher` of a model, and the `group_` functions apply one. The
models themselves are loaded by the service.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from demur_core.arrays import Floats
from demur_core.language import maths, spelling
from demur_core.language.contradictions import Statement
from demur_core.language.embedding_probe import LeastCosines

# Whether each of several texts means the same as one.
Matcher = Callable[[str, Sequence[str]], Sequence[bool]]
# The probability that each premise entails its hypothesis.
Entailment = Callable[[Sequence[tuple[str, str]]], Floats]

ENTAILED = 0.5  # the probability above which one text counts as entailing another
# Capitalised only because they start a sentence.
_OPENERS = spelling.words("the an it its this that there they he she his her we you in on at by for of")


def group_by_meaning(texts: Sequence[str], matches: Matcher) -> dict[str, str]:
    """Map each text to the first of its group. Comparing with that one alone keeps groups from drifting."""
    first_of: dict[str, str] = {}
    remaining = list(texts)
    while remaining:
        first = remaining[0]
        first_of[first] = first
        first_of |= group_with_first(remaining, matches)
        remaining = [text for text in remaining if text not in first_of]
    return first_of


def group_with_first(texts: Sequence[str], matches: Matcher) -> dict[str, str]:
    """Map each later text that means the same as the first to the first."""
    if len(texts) < 2:
        return {}
    first, *others = texts
    same = matches(first, others)
    return {text: first for text, is_same in zip(others, same, strict=True) if is_same}


def by_embedding(vectors: Mapping[str, Floats], least: LeastCosines) -> Matcher:
    """Make a matcher of texts whose unit vectors are close.

    Embeddings barely see a negation, a number or a name, so the texts' words must agree in those too.
    """
    statement = cache(Statement)

    def is_same(text: str, other: str, cosine: float) -> bool:
        one, two = statement(text), statement(other)
        swaps_one_word = len(one.words - two.words) == len(two.words - one.words) == 1
        if swaps_one_word and cosine < least.one_word_swapped:
            return False
        if one.flips(two) or one.numbers != two.numbers:
            return False
        if _names(text) - two.words and _names(other) - one.words:  # each has a name that the other lacks
            return False
        return not (maths.is_maths(text) or maths.is_maths(other))

    def matches(text: str, others: Sequence[str]) -> list[bool]:
        cosines = np.array([vectors[other] for other in others]) @ vectors[text]
        return [
            cosine >= least.usual and is_same(text, other, cosine)
            for cosine, other in zip(cosines.tolist(), others, strict=True)
        ]

    return matches


def _names(text: str) -> frozenset[str]:
    """Return a text's capitalised words, folded, less those that usually just open a sentence."""
    capitalised = " ".join(word for word in re.findall(r"\w+", text) if word[0].isupper())
    return spelling.words(spelling.fold(capitalised)) - _OPENERS


def by_entailment(entailment: Entailment, question: str | None) -> Matcher:
    """Make a matcher of texts that entail each other, each read after the question (Kuhn et al., 2023)."""
    prefix = f"{question} " if question else ""

    def matches(text: str, others: Sequence[str]) -> list[bool]:
        same = entailment([(prefix + text, prefix + other) for other in others]) > ENTAILED
        # Only those that the text entails are tried the other way.
        entailed = [others[number] for number in np.flatnonzero(same).tolist()]
        same[same] = entailment([(prefix + other, prefix + text) for other in entailed]) > ENTAILED
        return list(map(bool, same))

    return matches
