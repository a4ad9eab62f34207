"""Folds how a text is spelt while keeping what it says, in any script.

There are three strengths. `unify` gives one Unicode form. `fold` also gives one case and spacing, and is for
comparing words. `normalize` is for comparing short answers whole: it drops the punctuation around them and
their articles, but keeps the case that matters in maths and units.
"""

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
# Other dashes, slashes and apostrophes, and characters that cannot be seen.
_VARIANTS = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2012\u2013\u02d7\u2796", "-")
    | dict.fromkeys("\u2044\u2215", "/")
    | {"\u2019": "'", "\u200b": "", "\ufeff": "", "\u00ad": ""}
)

_LONE_LETTER = r"(?<![^\W\d_])[A-Za-z\u0391-\u03c9](?![^\W\d_])"  # Latin or Greek, with no letter beside it
_OPERATOR = r"\ ?[-+*/_\u00b7\u00d7]\ ?"
_FORMULA = re.compile(
    rf"""\\[A-Za-z] | [=^<>\u221a\u2200-\u22ff] | \b(?:{FUNCTIONS})\b  # a command, a sign or a function
    | \d{_LONE_LETTER} | {_LONE_LETTER}\(                              # 2x or f(x)
    | (?:{_LONE_LETTER}|[\d)]) {_OPERATOR} (?:{_LONE_LETTER}|\()       # a + b
    | {_LONE_LETTER} {_OPERATOR} \d                                    # n - 1
    | \${_LONE_LETTER}
    | (?<!\w)[\u0391-\u03c9][A-Za-z]?(?!\w)(?!\ [\u0386-\u03ce])       # Greek, and not in Greek prose""",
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
# "(B)" or "**B)**" at the start of an answer.
_CHOICE = re.compile(r"\A(\**)\(?([A-Za-z])\)(?=\**(?: |\Z))")
# A dash or a star before a word, and not the sign of "- sin x".
_BULLET = re.compile(rf"[-*] (?!(?:{FUNCTIONS}|inf|infinity)\b)(?:[^\W\d_]{{3}}|[Aa]n? [^\W\d_]{{3}})")
_WRAPPERS = {"*": "*", "_": "_", "`": "`", "(": ")", "[": "]", "{": "}"}
# This is looked for in a character's Unicode name.
_SENTENCE_MARK = re.compile(
    "FULL STOP|COMMA|COLON|QUESTION|EXCLAMATION|QUOTATION|APOSTROPHE|DANDA|BULLET"
    "|CORNER BRACKET|LENTICULAR BRACKET|^(?:LEFT|RIGHT) DOUBLE ANGLE BRACKET"
)
# Marks that belong to what they end: 5!, (n-1)!, 0.33..., 1, 2, ..., and unless they close a quote 5" and f'.
_OWN_MARK = re.compile(rf"(?:(?:[\d)}}]|{_LONE_LETTER}) ?!{{1,3}}|[\d,+] ?\.\.\.)\Z")
_PRIME = re.compile(rf"""(?:[\d)]|{_LONE_LETTER})['"]{{1,3}}\Z""")
_LONGEST_OWN_MARK = 6  # characters, with what it ends

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_NUMBER = r"(?:(?<![\w)])-)?(?:\d+|(?<![\w.])(?=\.\d))(?:[.,]\d+)*+(?<=\d)"  # with its sign and point
_ENDING = r"(?:'t\b|\+\+|#)?"  # of isn't, c++ and c#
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
    """Return the text in one Unicode form, with its case and spacing as they are.

    >>> unify("x² + H₂O")
    'x^2 + H2O'
    """
    if text.isascii():
        return text
    text = _WIDE_COMMA.sub(", ", text)
    text = _SUPERSCRIPTS.sub(_raised, text)
    text = _SUBSCRIPTS.sub(_lowered, text)
    text = _FOLDABLE.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text)
    return text.translate(_VARIANTS)


def _raised(run: re.Match[str]) -> str:
    """Mark a run of superscripts as a power, in braces unless it is a whole number that ends there."""
    is_integer = run[0].lstrip("\u207b").isdigit()
    after = run.string[run.end() : run.end() + 1]
    if is_integer and not after.isalnum():
        return f"^{run[0]}"
    return f"^{{{run[0]}}}"


def _lowered(run: re.Match[str]) -> str:
    """Mark a run of subscripts as an index, unless it is a count in a chemical formula."""
    before = run.string[run.start() - 1 : run.start()]
    after = run.string[run.end() : run.end() + 1]
    if run[0].isdigit() and before.isupper() and not after.isdigit():
        return run[0]
    return f"_{{{run[0]}}}"


def fold(text: str) -> str:
    """Return the text in one case, Unicode form and spacing.

    >>> fold(" Die  STRAßE ")
    'die strasse'
    """
    return " ".join(unify(unify(text).casefold()).split())


def normalize(text: str) -> str:
    """Fold a short answer, and drop its outer punctuation and its English articles.

    Signs stay, as do the case and the marks of maths.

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
    # `split` puts each part that keeps its case between two that do not.
    parts[::2] = [unify(part.casefold()) for part in parts[::2]]
    return "".join(parts)


def _may_have_symbols(text: str) -> bool:
    """Say whether a capital or an "a" may have to stay. If not, it is no matter whether it is a formula."""
    if text.islower() and "a " not in text:
        return False
    return not text.isascii() or _MAY_BE_SYMBOL.search(text) is not None


def without_punctuation(text: str) -> str:
    """Return the text without the quotes, emphasis and sentence marks around it, unless it has nothing else.

    >>> without_punctuation('**"Oslo."**'), without_punctuation("(1, 2).")
    ('Oslo', '(1, 2)')
    """
    spaced = " ".join(unify(text).split())
    if ")" in spaced:
        spaced = _CHOICE.sub(r"\1\2.", spaced)
    return _strip(spaced) or spaced


def _strip(text: str) -> str:
    """Take loose marks, bullets and wrappers off both ends of a text, one at a time."""
    start, end = 0, len(text)
    kept_brackets = None  # found only if it is needed
    while start < end:
        first, last = text[start], text[end - 1]
        if first.isalnum() and last.isalnum():
            break
        if _is_loose(last) and not _last_mark_belongs(text, start, end):
            end -= 1
        elif (_is_loose(first) and not _first_mark_belongs(text, start)) or _BULLET.match(text, start, end):
            start += 1
        elif end - start > 2 and _WRAPPERS.get(first) == last:
            if kept_brackets is None:
                kept_brackets = _meaningful_brackets(text)
            if first in kept_brackets:
                break
            start += 1
            end -= 1
        else:
            break
    return text[start:end]


def _first_mark_belongs(text: str, start: int) -> bool:
    """Say whether the mark at `start` is part of what it begins, as in .5 and .NET."""
    return text[start] in ".,!" and text[start + 1 : start + 2].isalnum()


def _last_mark_belongs(text: str, start: int, end: int) -> bool:
    """Say whether the last mark of `text[start:end]` is part of what it ends, as in 5! and f'."""
    tail = max(start, end - _LONGEST_OWN_MARK)
    if _OWN_MARK.search(text, tail, end):
        return True
    closes_a_quote = text[start] in (text[end - 1], "\u2018")
    return not closes_a_quote and _PRIME.search(text, tail, end) is not None


def _meaningful_brackets(text: str) -> str:
    """List the opening brackets that would make this text an interval, a set or a number's floor."""
    if "," in text or ";" in text:
        return "([{"
    return "[{" if re.search(r"\d|\b[a-z]\b", text) else ""


def _is_loose(character: str) -> bool:
    """Say whether a character is a space, or a mark that punctuates sentences in some script."""
    is_punctuation = unicodedata.category(character)[0] == "P"
    return character == " " or (is_punctuation and bool(_SENTENCE_MARK.search(unicodedata.name(character))))


@cache
def _word_finder() -> Callable[[str], list[str]]:
    import regex  # it knows Unicode's scripts and marks, which re does not

    return regex.compile(_WORD, regex.VERSION1).findall


def words(folded: str) -> frozenset[str]:
    """Return the distinct words of a folded text, with each number in one spelling.

    >>> sorted(words("two of 1,200.50"))
    ['1200.5', '2', 'of']
    """
    listed = word_list(folded)
    if "".join(listed).isalpha() and _NUMBER_WORDS.keys().isdisjoint(listed):
        return frozenset(listed)
    return frozenset(
        [plain_number(word) if word[-1].isdigit() else _NUMBER_WORDS.get(word, word) for word in listed]
    )


def word_list(folded: str) -> list[str]:
    """Return the words of a folded text as they are written, in order.

    >>> word_list("c++ isn't 1,200.50")
    ['c++', "isn't", '1,200.50']
    """
    if folded.isascii():
        return _ASCII_WORD.findall(folded)
    return _word_finder()(folded)


def without_articles(text: str) -> str:
    """Return the text without its English articles. An A that may be a choice, a grade or a variable stays.

    >>> without_articles("A cat has the vitamin A")
    'cat has vitamin A'
    """
    return _ARTICLE.sub("", _ARTICLE_A.sub("", text))


def plain_number(number: str) -> str:
    """Write a number in ASCII digits, with no marks between thousands and no zeros at the end of a decimal.

    >>> plain_number("1,200.50"), plain_number("1,2")
    ('1200.5', '1,2')
    """
    if not number.isascii():
        number = "".join(str(unicodedata.decimal(character, character)) for character in number)
    if _THOUSANDS.fullmatch(number):
        number = number.replace(",", "").replace(" ", "")
    if _DECIMAL.fullmatch(number):
        number = number.rstrip("0").rstrip(".")
    return number
