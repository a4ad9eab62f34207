"""Whether a sentence gives a short accepted answer. A doubtful case counts as not giving it."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from demur_core.language import spelling
from demur_core.language.contradictions import ANAPHORIC, has_negation, terms, without_citations

# Where a denial's reach ends. A bare comma is no end: "not Lyon, Nice or Paris" denies all three.
_EDGE = re.compile(
    r"""(?:[.?]|(?<!\b\d)(?<!\b\d\d)!)(?=\ |\Z) | [;()。—]
    | ,(?=\ (?:and\ )?(?:not|never|it|he|she|they|there|so)\b)
    | (?<=\bno), | (?<!anything\ )(?=\b(?:but|although|though|while|whereas|because|which|who)\b)
    | (?=\b(?:than|instead\ of|except|unlike|without|and\ not)\b)""",
    re.VERBOSE,
)
_NO_DENIAL = re.compile(r"\b(?:no doubt|without (?:a )?doubt|not (?:only|just))\b")
_EXCLUDING = spelling.words(
    "than instead except unlike without anything wrong incorrect false untrue unlikely"
)
# Marks that make another value of the number beside them. The range's dash is one, and a word's hyphen not.
_MARK = re.compile(
    r"""([%‰√π^<>≤≥≠±] | (?<=\d)\ ?[-+*/:\u00d7÷]\ ?(?=[\d(]) | (?<=\d)(?:[kmb]\b|!) | \\[a-z]+
    | \b(?:minus|negative|percent|per\ cent|squared|cubed|and\ a\ half|at\ least|at\ most)\b)""",
    re.VERBOSE,
)
_SAME_MARKS = {"percent": "%", "per cent": "%"}


class _Mark(NamedTuple):
    text: str


_Term = Decimal | str | _Mark


class Text:
    """A prediction, read once for all its labels.

    >>> text = Text("It is Paris, not Lyon, and has been since 1512.")
    >>> [text.contains(label) for label in ("paris", "Lyon", "15")]
    [True, False, False]
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._clauses = list(_read_clauses(text))
        self._terms = [term for clause in self._clauses for term in clause]
        self._clause_of = [number for number, clause in enumerate(self._clauses) for _ in clause]
        self._denials = [0]  # how many there are before each term
        self._starts, self._places = [0], dict[_Term, list[int]]()
        for place, term in enumerate(self._terms):
            self._denials.append(self._denials[-1] + _denies(term))
            self._places.setdefault(term, []).append(place)
        for clause in self._clauses:
            self._starts.append(self._starts[-1] + len(clause))
        self._last_retraction = max(
            (number for number, clause in enumerate(self._clauses) if _retracts(clause)), default=-1
        )

    def contains(self, label: str) -> bool:
        """Whether the text gives the label. A letter in prose may be an article, an initial or a unit."""
        wanted = _read_terms(label)
        if _is_letter(wanted) and self._terms != wanted:
            return False
        return self.mentions(label)

    def mentions(self, label: str) -> bool:
        """Whether the label's words and numbers stand here, whole and in order, and are nowhere denied."""
        wanted = _read_terms(label)
        if not wanted or not self._has_letter_as_written(label):
            return False
        spans = [(start, start + len(wanted)) for start in self._places.get(wanted[0], ())]
        spans = [span for span in spans if self._terms[slice(*span)] == wanted and self._is_whole(*span)]
        if all(map(_denies, wanted)):  # the label "no" is not given by "no problem"
            return any(self._clause_span(*span) == span for span in spans)
        return bool(spans) and not any(self._is_denied(*span) for span in spans)

    def _has_letter_as_written(self, label: str) -> bool:
        """The choice S is not the end of "it's", nor the choice A an article."""
        letter = spelling.without_punctuation(label)
        if not re.fullmatch("[A-Za-z]", letter):
            return True
        alone = rf"(?<![\w'.-])(?!I(?:'| [a-z]))(?:{letter}|{letter.upper()})(?![\w'-]|\.\w)"
        return bool(re.search(alone, spelling.without_articles(spelling.unify(self._text))))

    def _clause_span(self, start: int, end: int) -> tuple[int, int]:
        return self._starts[self._clause_of[start]], self._starts[self._clause_of[end - 1] + 1]

    def _is_whole(self, start: int, end: int) -> bool:
        first, last = self._clause_span(start, end)
        neighbours = [(start, start - 1)] * (start > first) + [(end - 1, end)] * (end < last)
        return not any(
            _is_numeric(self._terms[own]) and _extends(self._terms, own, other) for own, other in neighbours
        )

    def _is_denied(self, start: int, end: int) -> bool:
        first, last = self._clause_span(start, end)
        around = self._denials[start] - self._denials[first] + self._denials[last] - self._denials[end]
        return around > 0 or self._last_retraction > self._clause_of[end - 1]


def is_letter(label: str) -> bool:
    """Whether a label is one letter, which prose never counts as containing."""
    return _is_letter(_read_terms(label))


def _read_clauses(text: str) -> Iterator[list[_Term]]:
    folded = spelling.fold(spelling.without_articles(spelling.unify(text).replace("\n", "; ")))
    for clause in _EDGE.split(_NO_DENIAL.sub(" ", without_citations(folded))):
        found: list[_Term] = []
        for number, piece in enumerate(_MARK.split(clause)):
            found += [_Mark(_SAME_MARKS.get(piece, piece.strip()))] if number % 2 else terms(piece)
        if found:
            yield found


def _read_terms(text: str) -> list[_Term]:
    return [term for clause in _read_clauses(text) for term in clause]


def _is_letter(listed: list[_Term]) -> bool:
    """Whether it is one letter of an alphabet. A Chinese character, which has no case, is a word."""
    term = listed[0] if len(listed) == 1 else None
    return isinstance(term, str) and len(term) == 1 and term.lower() != term.upper()


def _denies(term: _Term) -> bool:
    return isinstance(term, str) and (term in _EXCLUDING or has_negation(frozenset({term})))


def _retracts(clause: list[_Term]) -> bool:
    """As "but that is not true" and "Or not" do."""
    return any(map(_denies, clause)) and all(
        _denies(term) or term in ANAPHORIC or term in ("but", "which", "or", "wait") for term in clause
    )


def _is_numeric(term: _Term) -> bool:
    return not isinstance(term, str) or not term[0].isalpha()


def _extends(listed: list[_Term], own: int, other: int) -> bool:
    """Whether a neighbour makes the number part of a larger one, as in 60%, 1/2 and 3 1/4."""
    if isinstance(listed[other], _Mark):
        return True
    is_fraction = _Mark("/") in listed[max(own, other) + 1 : max(own, other) + 2]
    return _is_numeric(listed[other]) and (is_fraction or isinstance(listed[max(own, other)], str))
