"""Says whether a prediction in prose gives a short accepted answer, for `label_match: "contains"`.

Both are read as *terms*: words, numbers by value, and marks such as % that change a number. The label's terms
must stand whole and in order, in a clause that does not deny them. A doubtful case does not count.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import accumulate
from typing import NamedTuple

from demur_core.language import spelling
from demur_core.language.contradictions import ANAPHORIC, is_negation, terms, without_citations

# Where a denial's reach ends. A bare comma is no end: "not Lyon, Nice or Paris" denies all three.
_CLAUSE_EDGE = re.compile(
    r"""(?:[.?]|(?<!\b\d)(?<!\b\d\d)!)(?=\ |\Z)  # a sentence's end, and not the factorial 5!
    | [;()。—]
    | ,(?=\ (?:and\ )?(?:not|never|it|he|she|they|there|so)\b)  # a comma before a new clause
    | (?<=\bno),
    | (?<!anything\ )(?=\b(?:but|although|though|while|whereas|because|which|who)\b)
    | (?=\b(?:than|instead\ of|except|unlike|without|and\ not)\b)""",
    re.VERBOSE,
)
_NO_DENIAL = re.compile(r"\b(?:no doubt|without (?:a )?doubt|not (?:only|just))\b")
_EXCLUDING = spelling.words(
    "than instead except unlike without anything wrong incorrect false untrue unlikely"
)
# Marks that make another value of the number beside them. The range's dash is one, and a word's hyphen not.
_MARK = re.compile(
    r"""( [%‰√π^<>≤≥≠±]
    | (?<=\d)\ ?[-+*/:\u00d7÷]\ ?(?=[\d(])  # an operator between numbers
    | (?<=\d)(?:[kmb]\b|!)                  # 5k, 5m, 5b and 5!
    | \\[a-z]+                              # a LaTeX command
    | \b(?:minus|negative|percent|per\ cent|squared|cubed|and\ a\ half|at\ least|at\ most)\b )""",
    re.VERBOSE,
)
_SAME_MARKS = {"percent": "%", "per cent": "%"}


class _Mark(NamedTuple):
    """A sign or phrase that changes a number beside it. It never equals a plain word."""

    text: str


_Term = Decimal | str | _Mark


class SearchableText:
    """A prediction that has been read once, so that it can be searched for any number of labels.

    >>> text = SearchableText("It is Paris, not Lyon, and has been since 1512.")
    >>> [text.contains(label) for label in ("paris", "Lyon", "15")]
    [True, False, False]
    """

    def __init__(self, text: str) -> None:
        self._text = text
        clauses = list(_read_clauses(text))
        self._terms = [term for clause in clauses for term in clause]
        self._clause_of = [number for number, clause in enumerate(clauses) for _ in clause]
        self._clause_starts = list(accumulate(map(len, clauses), initial=0))
        self._n_denials_before = list(accumulate(map(_denies, self._terms), initial=0))
        self._places: dict[_Term, list[int]] = {}
        for place, term in enumerate(self._terms):
            self._places.setdefault(term, []).append(place)
        retractions = (number for number, clause in enumerate(clauses) if _retracts(clause))
        self._last_retraction = max(retractions, default=-1)

    def contains(self, label: str) -> bool:
        """Say whether the text gives the label.

        A label of one letter must be the whole text, since in prose it may be an article, an initial or a
        unit.
        """
        wanted = _read_terms(label)
        if _is_letter(wanted) and self._terms != wanted:
            return False
        return self.mentions(label)

    def mentions(self, label: str) -> bool:
        """Say whether the label's terms stand in the text, whole and in order, and are nowhere denied."""
        wanted = _read_terms(label)
        if not wanted or not self._has_letter_as_written(label):
            return False
        spans = []
        for start in self._places.get(wanted[0], ()):
            end = start + len(wanted)
            if self._terms[start:end] == wanted and self._is_whole(start, end):
                spans.append((start, end))
        if all(map(_denies, wanted)):  # the label "no" is not given by "no problem"
            return any(self._clause_span(*span) == span for span in spans)
        return bool(spans) and not any(self._is_denied(*span) for span in spans)

    def _has_letter_as_written(self, label: str) -> bool:
        """Say whether a label of one letter stands alone in the text. Any other label passes.

        So the label S is not found in "it's", nor the label A in "a cat".
        """
        letter = spelling.without_punctuation(label)
        if not re.fullmatch("[A-Za-z]", letter):
            return True
        not_the_pronoun = r"(?!I(?:'| [a-z]))"
        alone = rf"(?<![\w'.-]){not_the_pronoun}(?:{letter}|{letter.upper()})(?![\w'-]|\.\w)"
        return bool(re.search(alone, spelling.without_articles(spelling.unify(self._text))))

    def _clause_span(self, start: int, end: int) -> tuple[int, int]:
        """Widen a span of terms to the clauses that it touches."""
        first_clause = self._clause_of[start]
        last_clause = self._clause_of[end - 1]
        return self._clause_starts[first_clause], self._clause_starts[last_clause + 1]

    def _is_whole(self, start: int, end: int) -> bool:
        """Say whether a span of terms cuts no number short at either end, as 60 would cut 60%."""
        clause_start, clause_end = self._clause_span(start, end)
        is_cut_before = start > clause_start and _extends(self._terms, start, start - 1)
        is_cut_after = end < clause_end and _extends(self._terms, end - 1, end)
        return not (is_cut_before or is_cut_after)

    def _is_denied(self, start: int, end: int) -> bool:
        """Say whether the rest of a span's clause denies it, or a later clause takes it back."""
        clause_start, clause_end = self._clause_span(start, end)
        n_before = self._n_denials_before[start] - self._n_denials_before[clause_start]
        n_after = self._n_denials_before[clause_end] - self._n_denials_before[end]
        return n_before + n_after > 0 or self._last_retraction > self._clause_of[end - 1]


def is_letter(label: str) -> bool:
    """Say whether a label is one letter, which prose never counts as containing."""
    return _is_letter(_read_terms(label))


def _read_clauses(text: str) -> Iterator[list[_Term]]:
    """Yield the terms of each clause, without articles, citations or phrases such as "no doubt"."""
    one_line = spelling.unify(text).replace("\n", "; ")
    folded = spelling.fold(spelling.without_articles(one_line))
    for clause in _CLAUSE_EDGE.split(_NO_DENIAL.sub(" ", without_citations(folded))):
        clause_terms: list[_Term] = []
        for number, piece in enumerate(_MARK.split(clause)):
            if number % 2:  # `split` puts each mark between two pieces of text
                clause_terms.append(_Mark(_SAME_MARKS.get(piece, piece.strip())))
            else:
                clause_terms += terms(piece)
        if clause_terms:
            yield clause_terms


def _read_terms(text: str) -> list[_Term]:
    return [term for clause in _read_clauses(text) for term in clause]


def _is_letter(listed: list[_Term]) -> bool:
    """Say whether the terms are one letter of an alphabet. A Chinese character, with no case, is a word."""
    if len(listed) != 1:
        return False
    (term,) = listed
    return isinstance(term, str) and len(term) == 1 and term.lower() != term.upper()


def _denies(term: _Term) -> bool:
    return isinstance(term, str) and (term in _EXCLUDING or is_negation(term))


def _retracts(clause: list[_Term]) -> bool:
    """Say whether a clause only takes back what came before, as "but that is not true" and "Or not" do."""
    return any(map(_denies, clause)) and all(
        _denies(term) or term in ANAPHORIC or term in ("but", "which", "or", "wait") for term in clause
    )


def _is_numeric(term: _Term) -> bool:
    return not isinstance(term, str) or not term[0].isalpha()


def _extends(listed: list[_Term], place: int, neighbour: int) -> bool:
    """Say whether a term is a number that its neighbour makes part of a larger one, as in 60% and 3 1/4."""
    if not _is_numeric(listed[place]):
        return False
    if isinstance(listed[neighbour], _Mark):
        return True
    if not _is_numeric(listed[neighbour]):
        return False
    second = max(place, neighbour)
    second_is_numerator = second + 1 < len(listed) and listed[second + 1] == _Mark("/")
    # A number that is left as text has no plain value, as ¼ has none.
    return second_is_numerator or isinstance(listed[second], str)
