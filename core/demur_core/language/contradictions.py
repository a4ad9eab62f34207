"""When two like sentences disagree: one denies what the other says, or they give different numbers."""

import re
from collections.abc import Iterator
from decimal import Decimal

from demur_core.caching import computed_once
from demur_core.language import maths, spelling

# Brackets after "in" or "is" hold an interval or a list, and those after a lone letter an index.
_CITATION = re.compile(
    r"""(?P<kept> (?:\b(?:in|is|are|of|on|to|over|interval|range|list|array|returns)|[=∈])\ ?\[[\d,\ ]{1,40}\]
        | \b[a-z]\[\d+\] )
    | \[(?:\^|(?:doc|source|ref|cite|note):?\ ?)?\d{1,3}(?:\ ?[-,;]\ ?\d{1,3}){0,20}\] | 【\d[^【】]{0,60}】
    | \((?:source|ref\.?|pp?\.)\ ?\d[-\d,\ ]{0,20}\) | \([^()]{1,60}\ et\ al\.?,?\ \d{4}[a-z]?\)
    | (?<=\])\(https?://[^\s()]{1,500}\) | (?:(?<=[.,;])|(?<=[a-z]{4})|(?<=[12]\d{3}))\^\d{1,2}(?!\w)""",
    re.VERBOSE,
)
_CITATION_SIGN = re.compile(r"[\[【(^]")  # each citation has one, and it is far quicker to look for
_NEGATIONS = frozenset(
    re.findall(
        r"\S+",
        """no not never cannot neither nor none nobody nothing nowhere
        nicht kein keine keinen nie niet pas jamais non nunca não değil
        не нет ни никогда δεν لا ليس لم לא नहीं 不 没 沒 未 无 無 ない ません 않다 아니다""",
    )
)
# Phrases that hold a negating word and deny nothing.
_NO_DENIAL = re.compile(
    r"""\b(?: nos?\.\ ?(?=\d) | not\ (?:only|just|merely|least)\b
        | or\ not\b | no\ (?:doubt|wonder|matter)\b | no\ (?:less|fewer)\ than\b | none\ other\ than\b
        | nothing\ (?:but|short\ of)\b | (?:not-for|no)-(?!one\b|longer\b)(?=[^\W\d_])
        | nicht\ nur\b | non\ (?:seulement|solo)\b | no\ s[oó]lo\b | não\ só\b | не\ только\b )
    | 不[仅僅但过過断斷久管论論少锈] | 未[来來] | [无無][论論线線数數锡] | [沉淹埋出][没沒]
    | [少危]ない""",
    re.VERBOSE,
)
_NON = re.compile(r"\b(?:non-|never-|non (?=profit|fiction))([^\W\d_]+)")
# Never Let Me Go, No 1, Dr. No: capitalised in mid-sentence, it is part of a name.
_IN_A_NAME = re.compile(
    r"""(?:(?<=[a-z,] )|(?<=[a-z,] ["“'*]))(?:No|Not|Never|Nothing|Nobody|None)(?= [A-Z\d])|(?<=Dr\. )No\b"""
)
_CLAUSE_EDGE = re.compile(r"[,;()。—]| - |\b(?:and|but|although|though|while|whereas|because|which|who)\b")
# A clause of only these, such as "but that is not true", turns on the rest of its sentence.
ANAPHORIC = frozenset(
    re.findall(
        r"\S+",
        """it this that he she they we i you is was are were be do does did has have had can could will
        would so the in fact at all true correct right accurate case really actually anymore longer now
        yet s happen happened""",
    )
)

_COUNTS = {
    word: value
    for words, values in (
        ("one two three four five six seven eight nine ten eleven twelve thirteen", range(1, 14)),
        ("fourteen fifteen sixteen seventeen eighteen nineteen", range(14, 20)),
        ("twenty thirty forty fifty sixty seventy eighty ninety", range(20, 100, 10)),
    )
    for word, value in zip(words.split(), values, strict=True)
}
_COUNT, _SCALE = rf"(?:{'|'.join(_COUNTS)})\b", rf"(?:{'|'.join(maths.SCALES)})(?![a-z])"
_QUANTITY = re.compile(
    rf"""(?<![a-z]) (?: (?<!\d)(?P<digits>(?:(?<![\w)])-)?(?:\d+|(?=\.\d)(?<![\w.]))(?:[.,]\d+)*+(?<=\d))
        | \b{_COUNT} | \b(?=[a-z]){_SCALE} )
    (?P<words>(?: \ ?{_SCALE} | (?<=[a-z])(?:[-\ ]|(?<=hundred)\ and\ )(?<!\w){_COUNT} ){{0,8}})
    | [{spelling.VULGAR_FRACTIONS}]""",
    re.VERBOSE,
)
_NUMBER_WORD = re.compile(f"{_COUNT}|{_SCALE}")
_PLAIN_DIGITS = re.compile(r"-?\d{0,18}(?:\.\d{1,9})?")
_SHORT_YEAR = re.compile(r"\b((1\d|20)\d\d ?- ?)(\d\d)\b(?!-)")


def without_citations(folded: str) -> str:
    if not _CITATION_SIGN.search(folded):
        return folded
    return _CITATION.sub(lambda found: found["kept"] or " ", folded)


def _with_whole_years(folded: str) -> str:
    """Write 1990-95 as 1990-1995."""
    return _SHORT_YEAR.sub(r"\1\2\3", folded) if "-" in folded else folded


def terms(folded: str) -> list[Decimal | str]:
    """The words in order, with each number as its value however many words it takes.

    >>> terms("twenty-five of 1.5 thousand")
    [Decimal('25'), 'of', Decimal('1500.0')]
    """
    found: list[Decimal | str] = []
    text, position = _with_whole_years(folded), 0
    for quantity in _QUANTITY.finditer(text):
        found += [*spelling.word_list(text[position : quantity.start()]), _value(quantity)]
        position = quantity.end()
    return [*found, *spelling.word_list(text[position:])]


def quantities(folded: str) -> Iterator[tuple[Decimal | str, int, int]]:
    """Each number's value, and where it starts and ends."""
    return ((_value(quantity), *quantity.span()) for quantity in _QUANTITY.finditer(folded))


class Statement:
    """A sentence's words, and on demand what it denies and counts."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._folded = without_citations(spelling.fold(text))
        self.words = spelling.words(self._folded)

    @computed_once
    def numbers(self) -> frozenset[Decimal | str]:
        """By value, so that 5 million is 5,000,000. A lone "one" is as often a pronoun."""
        found = _QUANTITY.finditer(_with_whole_years(self._folded))
        return frozenset(_value(quantity) for quantity in found if quantity[0] != "one")

    @computed_once
    def clauses(self) -> list[frozenset[str]]:
        unnamed = self._text if self._text.istitle() else _IN_A_NAME.sub("", self._text)
        text = without_citations(spelling.fold(unnamed))
        return list(map(spelling.words, _CLAUSE_EDGE.split(_NON.sub(r"non\1", _NO_DENIAL.sub(" ", text)))))

    @computed_once
    def _may_deny(self) -> bool:
        """Whether its clauses need reading. In ASCII, every denial shows in the words alone."""
        text = self._folded
        return not text.isascii() or "n't" in text or "non" in text or not self.words.isdisjoint(_NEGATIONS)

    @computed_once
    def is_negated(self) -> bool:
        return self._may_deny and any(map(has_negation, self.clauses))

    def denies_by_prefix(self, other: "Statement") -> bool:
        """Whether it has "non-toxic" where the other has "toxic"."""
        if not self._may_deny:
            return False
        own, others = (frozenset().union(*each.clauses) for each in (self, other))
        return any(
            word.startswith("non") and word[3:] in others and word[3:] not in own for word in own - others
        )

    def contradicts(self, other: "Statement") -> bool:
        """Whether one alone denies what they share, or each has a number that the other lacks."""
        if self.flips(other, asides=False):
            return True
        return bool(self.numbers and self.numbers - other.numbers and other.numbers - self.numbers)

    def flips(self, other: "Statement", asides: bool = True) -> bool:
        """Whether their polarity differs. Without `asides`, a denial of something else does not count."""
        if not (self._may_deny or other._may_deny):
            return False
        own = self.is_negated and (asides or not self._denies_only_asides(other))
        others = other.is_negated and (asides or not other._denies_only_asides(self))
        # "Non-toxic" and "not toxic" agree.
        return (own != others) != (self.denies_by_prefix(other) or other.denies_by_prefix(self))

    def _denies_only_asides(self, other: "Statement") -> bool:
        """Whether its plain clauses say all that `other` does, and each negated one adds something new."""
        plain = frozenset().union(*(clause for clause in self.clauses if not has_negation(clause)))
        return all(clause <= plain for clause in other.clauses) and all(
            any(not has_negation(frozenset({word})) for word in clause - other.words - ANAPHORIC)
            for clause in self.clauses
            if has_negation(clause)
        )


def has_negation(words: frozenset[str]) -> bool:
    """Whether any of these folded words negates.

    >>> has_negation(frozenset({"isn't"}))
    True
    """
    return not words.isdisjoint(_NEGATIONS) or any(word.endswith("n't") for word in words)


def _value(quantity: re.Match[str]) -> Decimal | str:
    digits = spelling.plain_number(quantity["digits"] or "0")
    if quantity["words"] is None or not _PLAIN_DIGITS.fullmatch(digits):
        return quantity[0]
    total, group = Decimal(0), Decimal(digits)
    for word in _NUMBER_WORD.findall(quantity[0]):
        if word in _COUNTS:
            group += _COUNTS[word]
        elif word == "hundred":
            group = (group or Decimal(1)) * 100
        else:
            total, group = total + (group or 1) * maths.SCALES[word], Decimal(0)
    return total + group
