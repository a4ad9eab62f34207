"""Says when two like sentences disagree: one denies what the other says, or they give different numbers.

`Statement` is the way in. The modules that compare texts also take from here the reading of negations, of
numbers by value, and of citations. A *folded* text is one that has been through `spelling.fold`.
"""

import re
from collections.abc import Iterator
from decimal import Decimal

from demur_core.caching import computed_once
from demur_core.language import maths, spelling

# Brackets after "in" or "is" hold an interval or a list, and those after a lone letter an index.
_CITATION = re.compile(
    r"""(?P<kept> (?:\b(?:in|is|are|of|on|to|over|interval|range|list|array|returns)|[=∈])\ ?\[[\d,\ ]{1,40}\]
        | \b[a-z]\[\d+\] )
    | \[(?:\^|(?:doc|source|ref|cite|note):?\ ?)?\d{1,3}(?:\ ?[-,;]\ ?\d{1,3}){0,20}\]  # [1, 2] or [doc 3]
    | 【\d[^【】]{0,60}】
    | \((?:source|ref\.?|pp?\.)\ ?\d[-\d,\ ]{0,20}\)                # (p. 12)
    | \([^()]{1,60}\ et\ al\.?,?\ \d{4}[a-z]?\)                     # (lee et al., 2020)
    | (?<=\])\(https?://[^\s()]{1,500}\)                            # the address of a Markdown link
    | (?:(?<=[.,;])|(?<=[a-z]{4})|(?<=[12]\d{3}))\^\d{1,2}(?!\w)    # a footnote, and not a power""",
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
# non-toxic and never-ending, which are read as the single words nontoxic and nonending.
_NEGATING_PREFIX = re.compile(r"\b(?:non-|never-|non (?=profit|fiction))([^\W\d_]+)")
# Never Let Me Go, No 1, Dr. No: capitalised in mid-sentence, it is part of a name.
_IN_A_NAME = re.compile(
    r"""(?:(?<=[a-z,] )|(?<=[a-z,] ["“'*]))(?:No|Not|Never|Nothing|Nobody|None)(?= [A-Z\d])|(?<=Dr\. )No\b"""
)
_CLAUSE_EDGE = re.compile(r"[,;()。—]| - |\b(?:and|but|although|though|while|whereas|because|which|who)\b")
# Words that only point back. A negated clause of these alone, as in "that is not true", denies what precedes.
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
_COUNT = rf"(?:{'|'.join(_COUNTS)})\b"
_SCALE = rf"(?:{'|'.join(maths.SCALES)})(?![a-z])"
_SIGNED_DIGITS = r"(?:(?<![\w)])-)?(?:\d+|(?=\.\d)(?<![\w.]))(?:[.,]\d+)*+(?<=\d)"  # -1,200.5 or .5
# Digits or a number word, and then any words that go on with it: "1.5 million", "two hundred and five".
_QUANTITY = re.compile(
    rf"""(?<![a-z]) (?: (?<!\d)(?P<digits>{_SIGNED_DIGITS}) | \b{_COUNT} | \b(?=[a-z]){_SCALE} )
    (?P<words>(?: \ ?{_SCALE} | (?<=[a-z])(?:[-\ ]|(?<=hundred)\ and\ )(?<!\w){_COUNT} ){{0,8}})
    | [{spelling.VULGAR_FRACTIONS}]""",
    re.VERBOSE,
)
_NUMBER_WORD = re.compile(f"{_COUNT}|{_SCALE}")
_PLAIN_DIGITS = re.compile(r"-?\d{0,18}(?:\.\d{1,9})?")
_SHORT_YEAR = re.compile(r"\b((1\d|20)\d\d ?- ?)(\d\d)\b(?!-)")


def without_citations(folded: str) -> str:
    """Return the text with a space in place of each citation, whose numbers are no part of a claim.

    >>> without_citations("it rose[2] in [0, 1]")
    'it rose  in [0, 1]'
    """
    if not _CITATION_SIGN.search(folded):
        return folded
    return _CITATION.sub(lambda match: match["kept"] or " ", folded)


def _with_whole_years(folded: str) -> str:
    """Write 1990-95 as 1990-1995."""
    if "-" not in folded:
        return folded
    return _SHORT_YEAR.sub(r"\1\2\3", folded)


def terms(folded: str) -> list[Decimal | str]:
    """Return the words in order, with each number as its value however many words it takes.

    >>> terms("twenty-five of 1.5 thousand")
    [Decimal('25'), 'of', Decimal('1500.0')]
    """
    text = _with_whole_years(folded)
    listed: list[Decimal | str] = []
    position = 0
    for quantity in _QUANTITY.finditer(text):
        listed += spelling.word_list(text[position : quantity.start()])
        listed.append(_value(quantity))
        position = quantity.end()
    listed += spelling.word_list(text[position:])
    return listed


def quantities(folded: str) -> Iterator[tuple[Decimal | str, int, int]]:
    """Yield each number's value, with where it starts and ends."""
    return ((_value(quantity), *quantity.span()) for quantity in _QUANTITY.finditer(folded))


class Statement:
    """Holds a sentence's words, and works out on demand what it denies and which numbers it gives.

    >>> safe = Statement("It is safe.")
    >>> safe.contradicts(Statement("It isn't safe.")), safe.contradicts(Statement("It is safe, not cheap."))
    (True, False)
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._folded = without_citations(spelling.fold(text))
        self.words = spelling.words(self._folded)

    @computed_once
    def numbers(self) -> frozenset[Decimal | str]:
        """The values of its numbers, so that 5 million is 5,000,000.

        A lone "one" is left out, since it is as often a pronoun.
        """
        matches = _QUANTITY.finditer(_with_whole_years(self._folded))
        return frozenset(_value(quantity) for quantity in matches if quantity[0] != "one")

    @computed_once
    def clauses(self) -> list[frozenset[str]]:
        """The words of each clause, less those that look like a negation and deny nothing."""
        text = self._text
        if not text.istitle():  # in a title, a capital shows no name
            text = _IN_A_NAME.sub("", text)
        text = without_citations(spelling.fold(text))
        text = _NO_DENIAL.sub(" ", text)
        text = _NEGATING_PREFIX.sub(r"non\1", text)
        return list(map(spelling.words, _CLAUSE_EDGE.split(text)))

    @computed_once
    def _may_deny(self) -> bool:
        """Say whether its clauses need reading. In ASCII, every denial shows in the words alone."""
        text = self._folded
        return not text.isascii() or "n't" in text or "non" in text or not self.words.isdisjoint(_NEGATIONS)

    @computed_once
    def is_negated(self) -> bool:
        return self._may_deny and any(map(has_negation, self.clauses))

    def denies_by_prefix(self, other: "Statement") -> bool:
        """Say whether it has "non-toxic" where the other has "toxic"."""
        if not self._may_deny:
            return False
        words = frozenset().union(*self.clauses)
        other_words = frozenset().union(*other.clauses)
        stems = {word.removeprefix("non") for word in words - other_words if word.startswith("non")}
        return not stems.isdisjoint(other_words - words)

    def contradicts(self, other: "Statement") -> bool:
        """Say whether one alone denies what they share, or each has a number that the other lacks."""
        if self.flips(other, asides=False):
            return True
        return bool(self.numbers and self.numbers - other.numbers and other.numbers - self.numbers)

    def flips(self, other: "Statement", asides: bool = True) -> bool:
        """Say whether one is negated and the other is not.

        An *aside* denies something that the other does not speak of. It counts only with `asides`.
        """
        if not (self._may_deny or other._may_deny):
            return False
        this_denies = self.is_negated and (asides or not self._denies_only_asides(other))
        other_denies = other.is_negated and (asides or not other._denies_only_asides(self))
        if self.denies_by_prefix(other) or other.denies_by_prefix(self):
            return this_denies == other_denies  # "non-toxic" and "not toxic" agree
        return this_denies != other_denies

    def _denies_only_asides(self, other: "Statement") -> bool:
        """Say whether its plain clauses say all that `other` does, and each negated one adds something."""
        asserted = frozenset().union(*(clause for clause in self.clauses if not has_negation(clause)))
        if not all(clause <= asserted for clause in other.clauses):
            return False
        for clause in filter(has_negation, self.clauses):
            new_words = clause - other.words - ANAPHORIC
            if all(map(is_negation, new_words)):
                return False
        return True


def is_negation(word: str) -> bool:
    """Say whether one folded word negates."""
    return word in _NEGATIONS or word.endswith("n't")


def has_negation(words: frozenset[str]) -> bool:
    """Say whether any of these folded words negates.

    >>> has_negation(frozenset({"isn't"}))
    True
    """
    return not words.isdisjoint(_NEGATIONS) or any(word.endswith("n't") for word in words)


def _value(quantity: re.Match[str]) -> Decimal | str:
    """Return the value of a match of `_QUANTITY`, or its text if it has no plain one, as ½ and 1.2.3."""
    digits = spelling.plain_number(quantity["digits"] or "0")
    if quantity["words"] is None or not _PLAIN_DIGITS.fullmatch(digits):
        return quantity[0]
    total = Decimal(0)
    group = Decimal(digits)  # what a later "thousand" or "million" multiplies
    for word in _NUMBER_WORD.findall(quantity[0]):
        if word in _COUNTS:
            group += _COUNTS[word]
        elif word == "hundred":
            group = (group or Decimal(1)) * 100
        else:
            total += (group or 1) * maths.SCALES[word]
            group = Decimal(0)
    return total + group
