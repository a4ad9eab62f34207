"""Folding how a text is spelt while keeping what it says, in any script."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

VULGAR_FRACTIONS = "\u00bc-\u00be\u2150-\u215e"
CIRCLED_NUMBERS = "\u2460-\u249b\u2776-\u2793"
FUNCTIONS = r"(?:arc)?(?:sin|cos|tan|cot|csc)h?|sqrt|cbrt|log|ln|lg|exp|abs|floor|ceil|gcd|lcm"

_SUPERSCRIPTS = re.compile(
    "[\u2070\u2071\u00b9\u00b2\u00b3\u2074-\u207f\u02b0-\u02b8\u02e1-\u02e3\u1d43-\u1d5b]+"
)
_SUBSCRIPTS = re.compile("[\u2080-\u209c\u1d62-\u1d65]+")
# NFKC would turn three and a half into 31/2, two circled choices into 12, and the reals into R. It is also
# quadratic in a run of combining marks, so it gets a few words at a time.
_UNFOLDED = f"{VULGAR_FRACTIONS}{CIRCLED_NUMBERS}\u2102\u2115\u211a\u211d\u2124"
_FOLDABLE = re.compile(rf"[^{_UNFOLDED}]{{1,128}}[^\s{_UNFOLDED}]{{0,128}}")
_WIDE_COMMA = re.compile("(?<=\\d)\uff0c(?=\\d)")  # it parts a list, and never thousands
_VARIANTS = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2012\u2013\u02d7\u2796", "-")
    | dict.fromkeys("\u2044\u2215", "/")
    | {"\u2019": "'", "\u200b": "", "\ufeff": "", "\u00ad": ""}
)

_LETTER = r"(?<![^\W\d_])[A-Za-z\u0391-\u03c9](?![^\W\d_])"
_FORMULA = re.compile(
    rf"""\\[A-Za-z] | [=^<>\u221a\u2200-\u22ff] | \b(?:{FUNCTIONS})\b | \d{_LETTER} | {_LETTER}\(
    | (?:{_LETTER}|[\d)]) \ ?[-+*/_\u00b7\u00d7]\ ? (?:{_LETTER}|\() | {_LETTER} \ ?[-+*/_\u00b7\u00d7]\ ? \d
    | \${_LETTER} | (?<!\w)[\u0391-\u03c9][A-Za-z]?(?!\w)(?!\ [\u0386-\u03ce])""",
    re.VERBOSE,
)
# Case tells mW from MW and 5 Mb from 5 MB; in a formula, R from r and \Delta from \delta.
_UNIT_SYMBOL = r"(?<![^\W\d_])(?:[a-z][A-Z\u03a9][a-zA-Z]?|(?:(?<=\d)|(?<=\d ))[MGT][a-z](?:ps)?)\b"
_CASED_IN_PROSE = re.compile(f"({_UNIT_SYMBOL})")
_CASED_IN_FORMULA = re.compile(rf"({_UNIT_SYMBOL}|\\[A-Za-z]+|(?<![^\W\d_])[^\W\d_]{{1,2}}(?![^\W\d_]))")
# In ASCII, a formula is spelt as prose is unless it has one of these. Most names and sentences have none.
_MAY_BE_SYMBOL = re.compile(r"[A-Z](?![a-z]{2})|[a-z][A-Z]|[MGT][a-z]ps|\\|a(?<!\Sa) ")
_ARTICLE = re.compile(r"(?=[TtAa])(?<!\S)(?i:the|an) (?=\w)")
# A is as often a choice, a grade, a note or a variable: A B, vitamin A, A minor, a plus b.
_ARTICLE_A = re.compile(
    r"""(?:^A|(?<!\S)a)\ (?=[^\W\d_]{2})(?![A-Z]{2,4}\b)
    (?!(?i:and|n?or|is|to|not|but|then|only|vs|if|positive|negative|plus|minus|times|over|mod|squared|cubed
        |major|minor|flat|sharp)\b)""",
    re.VERBOSE,
)
_CHOICE = re.compile(r"\A(\**)\(?([A-Za-z])\)(?=\**(?: |\Z))")
_BULLET = re.compile(rf"[-*] (?!(?:{FUNCTIONS}|inf|infinity)\b)(?:[^\W\d_]{{3}}|[Aa]n? [^\W\d_]{{3}})")
_WRAPPERS = {"*": "*", "_": "_", "`": "`", "(": ")", "[": "]", "{": "}"}
_SENTENCE_MARK = re.compile(
    "FULL STOP|COMMA|COLON|QUESTION|EXCLAMATION|QUOTATION|APOSTROPHE|DANDA|BULLET"
    "|CORNER BRACKET|LENTICULAR BRACKET|^(?:LEFT|RIGHT) DOUBLE ANGLE BRACKET"
)
# Marks that belong to what they end: 5!, (n-1)!, 0.33..., 1, 2, ..., and unless they close a quote 5" and f'.
_OWN_MARK = re.compile(rf"(?:(?:[\d)}}]|{_LETTER}) ?!{{1,3}}|[\d,+] ?\.\.\.)\Z")
_PRIME = re.compile(rf"""(?:[\d)]|{_LETTER})['"]{{1,3}}\Z""")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_NUMBER = r"(?:(?<![\w)])-)?(?:\d+|(?<![\w.])(?=\.\d))(?:[.,]\d+)*+(?<=\d)"  # with its sign and point
_ENDING = r"(?:'t\b|\+\+|#)?"
_WORD = (
    rf"{_NUMBER}|ない|ません|[{VULGAR_FRACTIONS}{CIRCLED_NUMBERS}]"
    rf"|[{_UNSPACED}]\p{{M}}*"  # scripts with no spaces count by the character
    rf"|\p{{L}}[[\p{{L}}\p{{M}}\d]--[{_UNSPACED}]]*{_ENDING}"
)
_ASCII_WORD = re.compile(rf"[A-Za-z][A-Za-z0-9]*+{_ENDING}|(?=[-.0-9]){_NUMBER}")  # the same, and quicker
_DECIMAL = re.compile(r"-?\d+\.\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([, ])\d{3}(?:\1\d{3})*(?:\.\d+)?")
_NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate("two three four five six seven eight nine ten eleven twelve".split(), 2)  # noqa: SIM905
} | {"hundred": "1e2", "thousand": "1e3", "million": "1e6", "billion": "1e9", "trillion": "1e12"}


def unify(text: str) -> str:
    """One Unicode form, with case and spacing as they are."""
    if text.isascii():
        return text
    text = _SUBSCRIPTS.sub(_lowered, _SUPERSCRIPTS.sub(_raised, _WIDE_COMMA.sub(", ", text)))
    return _FOLDABLE.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text).translate(_VARIANTS)


def _raised(run: re.Match[str]) -> str:
    is_bare = run[0].lstrip("\u207b").isdigit() and not run.string[run.end() : run.end() + 1].isalnum()
    return f"^{run[0]}" if is_bare else f"^{{{run[0]}}}"


def _lowered(run: re.Match[str]) -> str:
    """The digits of a chemical formula may stand in line; a base or an index may not."""
    before, after = run.string[run.start() - 1 : run.start()], run.string[run.end() : run.end() + 1]
    return run[0] if run[0].isdigit() and before.isupper() and not after.isdigit() else f"_{{{run[0]}}}"


def fold(text: str) -> str:
    """One case, Unicode form and spacing."""
    return " ".join(unify(unify(text).casefold()).split())


def normalize(text: str) -> str:
    """Also drop outer punctuation and English articles. Signs, and the case and marks of maths, stay.

    >>> [normalize(text) for text in (" The Hague.", "**-5**", "B)", "A B", "R-r", "5!")]
    ['hague', '-5', 'b', 'a b', 'R-r', '5!']
    """
    bare = without_punctuation(text)
    if not _may_have_symbols(bare):
        return unify(_ARTICLE.sub("", bare).casefold())
    if _FORMULA.search(bare):
        parts = _CASED_IN_FORMULA.split(_ARTICLE.sub("", bare))
    else:
        parts = _CASED_IN_PROSE.split(without_articles(bare))
    parts[::2] = [unify(part.casefold()) for part in parts[::2]]
    return "".join(parts)


def _may_have_symbols(text: str) -> bool:
    """Whether a capital or an "a" may have to stay. If not, it is no matter whether the text is a formula."""
    if text.islower() and "a " not in text:
        return False
    return not text.isascii() or _MAY_BE_SYMBOL.search(text) is not None


def without_punctuation(text: str) -> str:
    """Without the quotes, emphasis and sentence marks around it, unless nothing else is there."""
    spaced = " ".join(unify(text).split())
    if ")" in spaced:
        spaced = _CHOICE.sub(r"\1\2.", spaced)
    return _strip(spaced) or spaced


def _strip(text: str) -> str:
    start, end, kept = 0, len(text), None
    while start < end:
        first, last = text[start], text[end - 1]
        if first.isalnum() and last.isalnum():
            break
        tail = max(start, end - 6), end
        if _is_loose(last) and not (
            _OWN_MARK.search(text, *tail)
            or (first != last and first != "\u2018" and _PRIME.search(text, *tail))
        ):
            end -= 1
        elif (_is_loose(first) and not (first in ".,!" and text[start + 1 : start + 2].isalnum())) or (
            _BULLET.match(text, start, end)
        ):
            start += 1
        elif end - start > 2 and _WRAPPERS.get(first) == last:
            if kept is None:
                kept = _meaningful_brackets(text)
            if first in kept:
                break
            start, end = start + 1, end - 1
        else:
            break
    return text[start:end]


def _meaningful_brackets(text: str) -> str:
    """List those that make an interval of a list, or a set or a floor of a number."""
    if "," in text or ";" in text:
        return "([{"
    return "[{" if re.search(r"\d|\b[a-z]\b", text) else ""


def _is_loose(character: str) -> bool:
    is_punctuation = unicodedata.category(character)[0] == "P"
    return character == " " or (is_punctuation and bool(_SENTENCE_MARK.search(unicodedata.name(character))))


@cache
def _word_finder() -> Callable[[str], list[str]]:
    import regex  # it knows Unicode's scripts and marks, which re does not

    return regex.compile(_WORD, regex.VERSION1).findall


def words(folded: str) -> frozenset[str]:
    """Give the distinct words, with each number in one spelling."""
    found = word_list(folded)
    if "".join(found).isalpha() and _NUMBER_WORDS.keys().isdisjoint(found):
        return frozenset(found)
    return frozenset(
        [plain_number(word) if word[-1].isdigit() else _NUMBER_WORDS.get(word, word) for word in found]
    )


def word_list(folded: str) -> list[str]:
    """The words as they are written, in order.

    >>> word_list("c++ isn't 1,200.50")
    ['c++', "isn't", '1,200.50']
    """
    if folded.isascii():
        return _ASCII_WORD.findall(folded)
    return _word_finder()(folded)


def without_articles(text: str) -> str:
    """English ones. An A that may be a choice, a grade or a variable stays.

    >>> without_articles("A cat has the vitamin A")
    'cat has vitamin A'
    """
    return _ARTICLE.sub("", _ARTICLE_A.sub("", text))


def plain_number(number: str) -> str:
    """1,200.50 as 1200.5."""
    if not number.isascii():
        number = "".join(str(unicodedata.decimal(character, character)) for character in number)
    if _THOUSANDS.fullmatch(number):
        number = number.replace(",", "").replace(" ", "")
    return number.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(number) else number
