"""Scores how far source passages bear out each claim. A claim needs support from some passage, not from each.

`lexical_support` and `entailed_support` are the ways in. A sentence is read as its *terms*, which are its
words with each number by value, and its *marks*, such as units and bounds (see `marks`). A *slot* is what a
mark speaks of, such as the unit of 5. One sentence *flips* another if it denies what that asserts. An
*opener* is an ordinary word that has a capital as a sentence's first, and so may yet be a name.
"""

import math
import re
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from itertools import pairwise

import numpy as np

from demur_core.arrays import Floats, Integers
from demur_core.caching import computed_once
from demur_core.language import marks, spelling
from demur_core.language.claims import premise_sentences, rarity, refuse_too_many
from demur_core.language.contradictions import (
    ANAPHORIC,
    Statement,
    has_negation,
    is_negation,
    terms,
    without_citations,
)
from demur_core.language.marks import Marks, Slot
from demur_core.language.meanings import Entailment
from demur_core.language.names import FUNCTION_WORDS, Capitals, capitals_in
from demur_core.language.sentences import sentence_spans

# Text from a PDF or a tokenizer may have 3, 000 and 98. 7.
_BROKEN_NUMBER = re.compile(r"(?<![\d.,])\d{1,3}(?:(?:, \d{3})+|\. \d{1,3})(?!\d)(?: [mb]illion)?")
# A closest sentence with less of the claim than this is about something else, and cannot contradict it.
_SAME_SUBJECT = 0.5
# Marks only choose among sentences whose words are as close.
_MARKS_WEIGHT = 1e-6
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|s)\Z")
_DEFINITE = ("the", "our", "its", "their", "his", "her", "your")

_Term = Decimal | str


class _Sentence:
    """One sentence of a claim or a passage. What is slow to read is read on demand."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.terms = terms(without_citations(spelling.fold(text)))
        self.pairs = list(pairwise(self.terms))  # of neighbouring terms

    @computed_once
    def marks(self) -> Marks:
        return marks.marks_in(self.text)

    @computed_once
    def meanings(self) -> list[tuple[Slot, str]]:
        """The possible meanings of its marks, each with its slot."""
        meanings: list[tuple[Slot, str]] = []
        for slot, slots_marks in self.marks.items():
            for mark in slots_marks:
                meanings += [(slot, meaning) for meaning in mark]
        return meanings

    @computed_once
    def statement(self) -> Statement:
        return Statement(self.text)

    @computed_once
    def capitals(self) -> Capitals:
        names, openers = capitals_in(self.text)
        return Capitals(names.intersection(self.terms), openers.intersection(self.terms))


def _sentences(text: str) -> list[_Sentence]:
    return [_Sentence(text[start:end]) for start, end in sentence_spans(text)]


class _PassageIndex:
    """Holds the passages' sentences, numbered end to end and indexed by keys.

    A key is a term or a pair of terms that some claim has, or one meaning of a mark.
    """

    def __init__(self, passages: Sequence[str], claims: Sequence[_Sentence]) -> None:
        by_passage = [sentences for sentences in map(_sentences, passages) if sentences]
        self.sentences = [sentence for sentences in by_passage for sentence in sentences]
        refuse_too_many(len(claims) * len(self.sentences))
        sizes = np.array(list(map(len, by_passage)), np.int64)
        self._starts = sizes.cumsum() - sizes
        self._passage_of = np.repeat(np.arange(len(by_passage)), sizes)
        # Each passage's slice of the sentences.
        self.spans = [slice(start, start + size) for start, size in zip(self._starts, sizes, strict=True)]
        self._lengths = np.array([len(sentence.terms) for sentence in self.sentences])
        self._terms = set[_Term]().union(*(sentence.terms for sentence in self.sentences))

        self._holders: dict[Hashable, list[int]] = {}  # the sentences that have each key
        self._holder_arrays: dict[Hashable, Integers] = {}  # the same, made as they are needed
        self._marks: Marks = {}
        self._index_words(claims)
        if any(claim.meanings for claim in claims):  # marks are slow to read, and most claims have none
            self._index_marks()

        self._broken_numbers: set[_Term] = set()  # as they would be without their spaces
        for passage in passages:
            for broken in _BROKEN_NUMBER.findall(passage):
                self._broken_numbers.update(terms(re.sub(r" (?=\d)", "", broken)))

    def _index_words(self, claims: Sequence[_Sentence]) -> None:
        claimed = {key for claim in claims for key in (*claim.terms, *claim.pairs)}
        for number, sentence in enumerate(self.sentences):
            for key in claimed.intersection([*sentence.terms, *sentence.pairs]):
                self._holders.setdefault(key, []).append(number)

    def _index_marks(self) -> None:
        for number, sentence in enumerate(self.sentences):
            for key in set(sentence.meanings):
                self._holders.setdefault(key, []).append(number)
            for slot, slots_marks in sentence.marks.items():
                self._marks.setdefault(slot, set()).update(slots_marks)

    def lacks_name_or_number(self, claim: _Sentence) -> bool:
        """Say whether the claim has a name, a number or a number's mark that no passage has."""

        def has_name(name: str) -> bool:
            return not self._terms.isdisjoint((name, f"{name}s", name.removesuffix("s")))

        numbers = claim.statement.numbers - self._broken_numbers
        has_all = numbers <= self._terms and all(map(has_name, claim.capitals.names))
        return not has_all or self._lacks_mark(claim, numbers)

    def _lacks_mark(self, claim: _Sentence, numbers: frozenset[_Term]) -> bool:
        """Say whether the passages have a number only in other units or bounds, or lack a grade like A+."""
        for slot, claimed in claim.marks.items():
            given = self._marks.get(slot, set())
            if slot.kind == "grade":
                is_checked = bool(given) or claimed != {marks.UNSIGNED}
            else:
                # An empty mark is a bare number, which may be in any unit.
                is_checked = slot.term in numbers and bool(given) and all(given)
            if is_checked and marks.has_unmatched(claimed, given):
                return True
        return False

    def shares(self, keys: Iterable[Hashable], weighted: bool) -> tuple[Floats, Floats]:
        """Return the share of these keys that each sentence has, and that each passage has.

        If `weighted`, rarer keys count for more.
        """
        by_sentence = np.zeros(len(self.sentences))
        by_passage = np.zeros(len(self.spans))
        total = 0.0
        for key in dict.fromkeys(keys):
            holders = self._holder_arrays.get(key)
            if holders is None:
                holders = self._holder_arrays[key] = np.array(self._holders.get(key, ()), np.int64)
            weight = rarity(len(holders), len(self.sentences)) if weighted else 1.0
            by_sentence[holders] += weight
            by_passage[self._passage_of[holders]] += weight  # a repeated index adds once
            total += weight
        return by_sentence / total, by_passage / total

    def lexical_support(self, claim: _Sentence) -> float:
        """Return one sentence's support from the best passage that does not contradict it."""
        if not self.sentences or self.lacks_name_or_number(claim):
            return 0.0
        words_by_sentence, words_by_passage = self.shares(claim.terms, weighted=True)
        pairs_by_sentence, pairs_by_passage = self.shares(claim.pairs or claim.terms, weighted=False)
        pairs_in_best_sentence = np.maximum.reduceat(pairs_by_sentence, self._starts)
        supports = words_by_passage / 2 + (pairs_by_passage + pairs_in_best_sentence) / 4
        closeness = words_by_sentence + pairs_by_sentence
        if claim.meanings:
            marks_by_sentence, _ = self.shares(claim.meanings, weighted=False)
            closeness += _MARKS_WEIGHT * marks_by_sentence
        for rank, passage in enumerate(np.argsort(-supports, kind="stable").tolist()):
            span = self.spans[passage]
            # A tie goes to the shortest sentence, which is least likely to seem to contradict.
            closest = span.start + np.lexsort((self._lengths[span], -closeness[span]))[0]
            if words_by_sentence[closest] < _SAME_SUBJECT:
                # Scattered words do not outweigh a better passage's contradiction.
                return float(supports[passage]) if rank == 0 else 0.0
            if not self._contradicts(self.sentences[closest], claim):
                return float(supports[passage])
        return 0.0

    def _contradicts(self, source: _Sentence, claim: _Sentence) -> bool:
        """Say whether a passage's sentence has another mark, number or name than the claim, or flips it."""
        if claim.meanings and marks.differ(claim.marks, source.marks):
            return True
        if source.terms == claim.terms:
            return False
        claimed_numbers = claim.statement.numbers - self._broken_numbers
        return (
            _replaces(source, claim, claimed_numbers, source.statement.numbers)
            or self._replaces_name(source, claim)
            or _flips(source.statement, claim.statement)
        )

    def _replaces_name(self, source: _Sentence, claim: _Sentence) -> bool:
        """Say whether the source has another name where the claim has one.

        An ordinary first word counts as a name where it takes the place of one.
        """
        names, openers = claim.capitals
        source_names, source_openers = source.capitals
        # "Delivery" may reword "Shipping", but not if the passages speak of both, or it begins a name.
        distinct = {word for word, after in claim.pairs if word in self._terms or after in names} & openers
        # "Rust is the language" against "The language is Kotlin".
        is_identified = any(
            word in openers and word not in source.terms and verb in ("is", "was") and after in _DEFINITE
            for (word, verb), (_, after) in pairwise(claim.pairs)
        )
        return (
            _replaces(source, claim, names | openers, source_names)
            or _replaces(source, claim, names | distinct, source_openers)
            or (is_identified and not source_names.issubset(claim.terms))
        )


def _replaces(
    source: _Sentence, claim: _Sentence, in_claim: frozenset[_Term], in_source: frozenset[_Term]
) -> bool:
    """Say whether the source has one of `in_source` in the place where the claim has one of `in_claim`.

    Two terms are in one place if the same term comes before both, or after both.
    """
    before_claimed, after_claimed = _neighbours(claim, in_claim.difference(source.terms))
    before_given, after_given = _neighbours(source, in_source.difference(claim.terms))
    return bool(before_claimed & before_given or after_claimed & after_given)


def _neighbours(sentence: _Sentence, chosen: frozenset[_Term]) -> tuple[set[_Term], set[_Term]]:
    """Return the terms that come just before any of the chosen ones, and those that come just after."""
    before = {first for first, second in sentence.pairs if second in chosen}
    after = {second for first, second in sentence.pairs if first in chosen}
    return before, after


def _flips(source: Statement, claim: Statement) -> bool:
    """Say whether one of the two denies what the other asserts. A denial of something else does not count."""
    if source.denies_by_prefix(claim) or claim.denies_by_prefix(source):
        return source.is_negated == claim.is_negated  # "non-toxic" and "not toxic" agree
    if not (source.is_negated or claim.is_negated):
        return False
    source_denies, source_asserts = _polarity(source)
    claim_denies, claim_asserts = _polarity(claim)
    # A word that a sentence both denies and asserts says nothing either way.
    if (claim_asserts - claim_denies) & (source_denies - source_asserts):
        return True
    if (claim_denies - claim_asserts) & (source_asserts - source_denies):
        is_the_sources_denial = bool(claim_denies & source_denies) and not claim_denies <= source_asserts
        if not is_the_sources_denial:
            return True
    # A later clause such as "but that is not true" takes the source back.
    is_retracted = any(
        has_negation(clause) and not _content(clause - ANAPHORIC) for clause in source.clauses[1:]
    )
    return is_retracted and not claim.is_negated


def _polarity(statement: Statement) -> tuple[frozenset[str], frozenset[str]]:
    """Return the content words of a statement's negated clauses, and those of its plain ones."""
    denied, asserted = set[str](), set[str]()
    for clause in statement.clauses:
        if has_negation(clause):
            denied |= _content(clause)
        else:
            asserted |= _content(clause)
    return frozenset(denied), frozenset(asserted)


def _content(words: frozenset[str]) -> frozenset[str]:
    """Return the content words without their endings, since "ships" is denied by "does not ship"."""
    kept = (word for word in words - FUNCTION_WORDS if not is_negation(word))
    return frozenset(_ENDING.sub("", word) for word in kept)


def lexical_support(claims: Sequence[str], passages: Sequence[str]) -> Floats:
    """Return each claim's support: how much of its wording its best passage has.

    Half is the share of the claim's words that the passage has, rare ones weighing more. A quarter is the
    share of its word pairs, and a quarter the share of those in a single sentence: a false claim often joins
    true pieces. A passage whose closest sentence flips a negation, a number, its unit or bound, or a name
    gives none, and a claim with a name or a number that no passage has gets none.

    Returns:
        `[len(claims)]`, from 0 to 1; NaN for a claim with no words. Of several sentences, the least counts.

    >>> lexical_support(["We are in Oslo.", "We are in Rome."], ["Returns are free.", "We are in Oslo."])
    array([1., 0.])
    """
    by_claim = [[sentence for sentence in _sentences(claim) if sentence.terms] for claim in claims]
    sources = _PassageIndex(passages, [sentence for sentences in by_claim for sentence in sentences])
    support = [min(map(sources.lexical_support, sentences), default=math.nan) for sentences in by_claim]
    return np.minimum(support, 1.0)


def entailed_support(claims: Sequence[str], passages: Sequence[str], entailment: Entailment) -> Floats:
    """Return each claim's support: the highest probability that a passage's closest sentences entail it.

    Returns:
        `[len(claims)]`; 0 for a claim with a name or a number that no passage has, and NaN with no words.

    >>> entailed_support(["It rains."], ["It pours.", "It is dry."], lambda pairs: np.array([0.9, 0.1]))
    array([0.9])
    """
    sentences = list(map(_Sentence, claims))
    sources = _PassageIndex(passages, sentences)
    support = np.zeros(len(claims))
    for_the_model, pairs = [], []
    for number, claim in enumerate(sentences):
        if not claim.terms:
            support[number] = math.nan
        elif not sources.lacks_name_or_number(claim):
            for_the_model.append(number)
            shared, _ = sources.shares(claim.terms, weighted=True)
            for span in sources.spans:
                premise = " ".join(sources.sentences[i].text for i in premise_sentences(shared, span))
                pairs.append((premise, claim.text))
    if pairs:
        support[for_the_model] = entailment(pairs).reshape(len(for_the_model), -1).max(1)
    return support
