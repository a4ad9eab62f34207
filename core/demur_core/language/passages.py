"""How far source passages bear out each claim. A claim needs support from some passage, not from each."""

import math
import re
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from itertools import pairwise

import numpy as np

from demur_core.arrays import Floats, Integers
from demur_core.caching import computed_once
from demur_core.errors import TooLargeError
from demur_core.language import marks, spelling
from demur_core.language.claims import MAX_COMPARISONS, PREMISE_SENTENCES
from demur_core.language.contradictions import ANAPHORIC, Statement, has_negation, terms, without_citations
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
    def __init__(self, text: str) -> None:
        self.text = text
        self.terms = terms(without_citations(spelling.fold(text)))
        self.pairs = list(pairwise(self.terms))

    @computed_once
    def marks(self) -> Marks:
        return marks.marks_in(self.text)

    @computed_once
    def meanings(self) -> list[tuple[Slot, str]]:
        return [(slot, each) for slot, own in self.marks.items() for mark in own for each in mark]

    @computed_once
    def statement(self) -> Statement:
        return Statement(self.text)

    @computed_once
    def capitals(self) -> Capitals:
        return Capitals(*(each.intersection(self.terms) for each in capitals_in(self.text)))


def _sentences(text: str) -> list[_Sentence]:
    return [_Sentence(text[start:end]) for start, end in sentence_spans(text)]


class _Sources:
    """The passages' sentences, indexed by the claims' words, pairs of words and marks."""

    def __init__(self, passages: Sequence[str], claims: Sequence[_Sentence]) -> None:
        split = [sentences for sentences in map(_sentences, passages) if sentences]
        self.sentences = [sentence for sentences in split for sentence in sentences]
        if len(claims) * len(self.sentences) > MAX_COMPARISONS:
            raise TooLargeError(
                (), f"needs over {MAX_COMPARISONS} comparisons of a claim with a sentence; split it"
            )
        sizes = np.array(list(map(len, split)), np.int64)
        self._starts, self._passage_of = sizes.cumsum() - sizes, np.repeat(np.arange(len(split)), sizes)
        self.spans = [slice(start, start + size) for start, size in zip(self._starts, sizes, strict=True)]
        self._lengths = np.array([len(sentence.terms) for sentence in self.sentences])
        self._terms = set[_Term]().union(*(sentence.terms for sentence in self.sentences))
        self._holders: dict[Hashable, list[int]] = {}
        self._marks: Marks = {}
        self._index_words(claims)
        if any(claim.meanings for claim in claims):  # marks are slow to read, and most claims have none
            self._index_marks()
        self._arrays: dict[Hashable, Integers] = {}
        broken = (found for passage in passages for found in _BROKEN_NUMBER.findall(passage))
        self._mended = {term for number in broken for term in terms(re.sub(r" (?=\d)", "", number))}

    def _index_words(self, claims: Sequence[_Sentence]) -> None:
        claimed = {key for claim in claims for key in (*claim.terms, *claim.pairs)}
        for number, sentence in enumerate(self.sentences):
            for key in claimed.intersection([*sentence.terms, *sentence.pairs]):
                self._holders.setdefault(key, []).append(number)

    def _index_marks(self) -> None:
        for number, sentence in enumerate(self.sentences):
            for key in set(sentence.meanings):
                self._holders.setdefault(key, []).append(number)
            for slot, own in sentence.marks.items():
                self._marks.setdefault(slot, set()).update(own)

    def lacks_name_or_number(self, claim: _Sentence) -> bool:
        def has(name: str) -> bool:
            return not self._terms.isdisjoint((name, f"{name}s", name.removesuffix("s")))

        numbers = claim.statement.numbers - self._mended
        has_all = numbers <= self._terms and all(map(has, claim.capitals.names))
        return not has_all or self._lacks_mark(claim, numbers)

    def _lacks_mark(self, claim: _Sentence, numbers: frozenset[_Term]) -> bool:
        """Whether the passages have a number only in other units or bounds, or lack a grade such as A+."""
        for slot, own in claim.marks.items():
            given = self._marks.get(slot, set())
            if slot.kind == "grade":
                is_checked = bool(given) or own != {marks.UNSIGNED}
            else:
                is_checked = slot.term in numbers and bool(given) and all(given)
            if is_checked and any(mark and not marks.has_match(mark, given) for mark in own):
                return True
        return False

    def shares(self, keys: Iterable[Hashable], weighted: bool) -> tuple[Floats, Floats]:
        """The share of these keys that each sentence has, and each passage. If `weighted`, by rarity."""
        by_sentence, by_passage, total = np.zeros(len(self.sentences)), np.zeros(len(self.spans)), 0.0
        for key in dict.fromkeys(keys):
            if (holders := self._arrays.get(key)) is None:
                holders = self._arrays[key] = np.array(self._holders.get(key, ()), np.int64)
            weight = math.log(1 + (len(self.sentences) + 1) / (len(holders) + 1)) if weighted else 1.0
            by_sentence[holders] += weight
            by_passage[self._passage_of[holders]] += weight  # a repeated index adds once
            total += weight
        return by_sentence / total, by_passage / total

    def lexical_support(self, claim: _Sentence) -> float:
        if not self.sentences or self.lacks_name_or_number(claim):
            return 0.0
        words_here, words = self.shares(claim.terms, weighted=True)
        pairs_here, pairs = self.shares(claim.pairs or claim.terms, weighted=False)
        supports = words / 2 + (pairs + np.maximum.reduceat(pairs_here, self._starts)) / 4
        closeness = words_here + pairs_here
        if claim.meanings:
            closeness += _MARKS_WEIGHT * self.shares(claim.meanings, weighted=False)[0]
        for rank, passage in enumerate(np.argsort(-supports, kind="stable").tolist()):
            span = self.spans[passage]
            # Of sentences that share as much, the shortest adds least that could read as a flip.
            closest = span.start + np.lexsort((self._lengths[span], -closeness[span]))[0]
            if words_here[closest] < _SAME_SUBJECT:
                # Scattered words do not outweigh a better passage's contradiction.
                return float(supports[passage]) if rank == 0 else 0.0
            if not self._contradicts(self.sentences[closest], claim):
                return float(supports[passage])
        return 0.0

    def _contradicts(self, source: _Sentence, claim: _Sentence) -> bool:
        numbers = claim.statement.numbers - self._mended, source.statement.numbers
        if claim.meanings and marks.differ(claim.marks, source.marks):
            return True
        return source.terms != claim.terms and (
            _replaces(source, claim, *numbers)
            or self._replaces_name(source, claim)
            or _flips(source.statement, claim.statement)
        )

    def _replaces_name(self, source: _Sentence, claim: _Sentence) -> bool:
        """An ordinary first word counts as a name where it takes the place of one."""
        (names, openers), (rivals, rival_openers) = claim.capitals, source.capitals
        # "Delivery" may reword "Shipping", but not if the passages speak of both, or it begins a name.
        distinct = {word for word, after in claim.pairs if word in self._terms or after in names} & openers
        # "Rust is the language" against "The language is Kotlin".
        is_identified = any(
            word in openers and word not in source.terms and verb in ("is", "was") and after in _DEFINITE
            for (word, verb), (_, after) in pairwise(claim.pairs)
        )
        return (
            _replaces(source, claim, names | openers, rivals)
            or _replaces(source, claim, names | distinct, rival_openers)
            or (is_identified and not rivals.issubset(claim.terms))
        )


def _replaces(source: _Sentence, claim: _Sentence, own: frozenset[_Term], others: frozenset[_Term]) -> bool:
    """Whether the source has one of `others` in the place where the claim has one of its `own`."""

    def places(sentence: _Sentence, chosen: frozenset[_Term]) -> set[tuple[_Term | None, _Term | None]]:
        after = {(first, None) for first, second in sentence.pairs if second in chosen}
        return {*after, *((None, second) for first, second in sentence.pairs if first in chosen)}

    claimed, given = own.difference(source.terms), others.difference(claim.terms)
    return not places(claim, claimed).isdisjoint(places(source, given))


def _flips(source: Statement, claim: Statement) -> bool:
    """Whether one of the two denies what the other asserts. A denial of something else does not count."""
    if source.denies_by_prefix(claim) or claim.denies_by_prefix(source):
        return source.is_negated == claim.is_negated  # "non-toxic" and "not toxic" agree
    if not (source.is_negated or claim.is_negated):
        return False
    (denied, asserted), (own_denied, own_asserted) = _polarity(source), _polarity(claim)
    is_retracted = any(
        has_negation(clause) and not _content(clause - ANAPHORIC) for clause in source.clauses[1:]
    )
    asserts_what_is_denied = not (own_asserted - own_denied).isdisjoint(denied - asserted)
    denies_what_is_asserted = not (own_denied - own_asserted).isdisjoint(asserted - denied) and (
        own_denied.isdisjoint(denied) or own_denied <= asserted
    )
    return asserts_what_is_denied or denies_what_is_asserted or (is_retracted and not claim.is_negated)


def _polarity(statement: Statement) -> tuple[frozenset[str], frozenset[str]]:
    """The words of its negated clauses, and those of its plain ones."""
    denied, asserted = set[str](), set[str]()
    for clause in statement.clauses:
        (denied if has_negation(clause) else asserted).update(_content(clause))
    return frozenset(denied), frozenset(asserted)


def _content(words: frozenset[str]) -> frozenset[str]:
    """Without endings, since "ships" is denied by "does not ship"."""
    kept = (word for word in words - FUNCTION_WORDS if not has_negation(frozenset({word})))
    return frozenset(_ENDING.sub("", word) for word in kept)


def lexical_support(claims: Sequence[str], passages: Sequence[str]) -> Floats:
    """How much of each claim's wording its best passage has.

    Half is the share of the claim's words that the passage has, rare ones weighing more. A quarter is the
    share of its word pairs, and a quarter the share of those in a single sentence: a false claim often joins
    true pieces. A passage whose closest sentence flips a negation, a number, its unit or bound, or a name
    gives none, and a claim with a name or a number that no passage has gets none.

    Returns:
        `[len(claims)]`, from 0 to 1; NaN for a claim with no words. Of several sentences, the least counts.

    >>> lexical_support(["We are in Oslo.", "We are in Rome."], ["Returns are free.", "We are in Oslo."])
    array([1., 0.])
    """
    split = [[sentence for sentence in _sentences(claim) if sentence.terms] for claim in claims]
    sources = _Sources(passages, [sentence for each in split for sentence in each])
    return np.minimum([min(map(sources.lexical_support, each), default=math.nan) for each in split], 1.0)


def entailed_support(claims: Sequence[str], passages: Sequence[str], entailment: Entailment) -> Floats:
    """The highest probability, over the passages, that a passage's closest sentences entail the claim.

    Returns:
        `[len(claims)]`; 0 for a claim with a name or a number that no passage has, and NaN with no words.

    >>> entailed_support(["It rains."], ["It pours.", "It is dry."], lambda pairs: np.array([0.9, 0.1]))
    array([0.9])
    """
    read = list(map(_Sentence, claims))
    sources = _Sources(passages, read)
    support = np.array([0.0 if claim.terms else math.nan for claim in read])
    asked = [n for n, claim in enumerate(read) if claim.terms and not sources.lacks_name_or_number(claim)]
    pairs = []
    for claim in (read[number] for number in asked):
        shared, _ = sources.shares(claim.terms, weighted=True)
        for span in sources.spans:
            closest = np.sort(np.argsort(-shared[span], kind="stable")[:PREMISE_SENTENCES]) + span.start
            pairs.append((" ".join(sources.sentences[i].text for i in closest), claim.text))
    if pairs:
        support[asked] = entailment(pairs).reshape(len(asked), -1).max(1)
    return support
