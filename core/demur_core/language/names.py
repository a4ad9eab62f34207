"""Tells which of an English sentence's words are names, as far as its capitals show.

`passages` gives no support to a claim with a name that no passage has. The hard case is a sentence's first
word, which has a capital whether or not it is a name.
"""

import re
from typing import NamedTuple

from demur_core.language import spelling

FUNCTION_WORDS = spelling.words(
    """a an the this that these those there here it its he his him she her they their them we our us you your
    i my me s is was are were be been being am do does did has have had can could will would may might must
    shall should and or but nor so yet if unless when whenever while where why how what which who whose
    as than because since although though whether in on at by for from of to with within without into onto
    over under about above below after before during between among against across through until up out off
    per via upon despite like unlike near around also too not no never yes all any both each either neither
    every few many more most much other others another several some such none nobody nothing someone anyone
    everyone one only just even still then now thus hence therefore however moreover furthermore meanwhile
    instead otherwise overall first next last later today sure sorry please note mr mrs ms dr"""
)
_WORD = re.compile(
    r"""(?P<opening>(?:\A|[:.!?\n"“])\W{0,9}+)?  # the start of a sentence or a quotation
    (?P<word>[^\W\d_]\w*+(?:\+\+|\#)?)
    (?=(?P<rest>.{0,12}))""",
    re.VERBOSE,
)
# Function words that are names when they are written so.
_ALSO_NAMES = ("US", "IT", "WHO", "May")
# A name is not followed by an object, so this is a verb.
_BEFORE_AN_OBJECT = re.compile(r" (?:the|an?|your|our|it|them|us|this)\b")
_ADVERB = re.compile(r"[a-z]{3,}(?:al|ous|[ae]nt|ive|ful|ing|ed|ab|ib)ly")
# The ending, or what follows, shows a participle, an abstract noun or a plural.
_LOOKS_ORDINARY = re.compile(
    r"""[A-Z][a-z]{2,}(?:ing|ed)\b(?!\ [A-Z]) | [A-Z][a-z]{4,}(?:er|or|ist)s\b
    | [A-Z][a-z]{3,}(?:ly|[st]ions?|ments?|ness|ity|ities|ances?|ences?|able|ible|ous|ful|ive|ship)\b
    | [A-Z][a-z]+s\ (?:are|were|have|do|can|cannot|may|must|should|of|who|that|with|get|need|say)\b""",
    re.VERBOSE,
)
_USUAL_OPENERS = spelling.words(
    """access actual additional annual approval available average certain children common cost costs current
    daily data delivery different due early example extra final free full further general given good great
    high items known large less little local long low made main making maximum minimum modern monthly multiple
    new normal official old orders original paid people previous price prices prior private public recent
    regular related research results sales second sent service short similar small special specific staff
    standard studies support taken third total typical unfortunately unlike used using usual various water
    weekly women work written"""
)


class Capitals(NamedTuple):
    """Holds a sentence's capitalised words, folded, by how likely each is to be a name."""

    names: frozenset[str]
    # Ordinary words that open a sentence. One may yet be a name, as Standard and Boeing are.
    openers: frozenset[str]


def capitals_in(sentence: str) -> Capitals:
    """Sort a sentence's capitalised words into names and ordinary openers.

    A first word is a name unless something shows that it is an ordinary word.

    >>> [sorted(each) for each in capitals_in("Alice met the CEO.")]
    [['alice', 'ceo'], []]
    >>> [sorted(each) for each in capitals_in("Customers can pay by iPhone.")]
    [['iphone'], ['customers']]
    """
    names, openers = [], []
    for match in _WORD.finditer(spelling.unify(sentence)):
        word, rest = match["word"], match["rest"]
        lower = word.lower()
        if word == lower or (lower in FUNCTION_WORDS and word not in _ALSO_NAMES):
            continue
        if match["opening"] is None or not word[1:].islower():  # its place does not explain its capitals
            names.append(word)
        elif _BEFORE_AN_OBJECT.match(rest) or _ADVERB.fullmatch(lower):
            continue
        elif lower not in _USUAL_OPENERS and not _LOOKS_ORDINARY.match(word + rest):
            names.append(word)
        elif not rest.startswith(","):
            openers.append(word)
    return Capitals(_folded(names), _folded(openers))


def _folded(words: list[str]) -> frozenset[str]:
    return frozenset(spelling.word_list(spelling.fold(" ".join(words))))
