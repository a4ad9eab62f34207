"""Splits a text into lexemes, sorted by what each does to a number beside it, for `last_number`.

A lexeme is a number, a word, a phrase or a mark. It is no token of a model's. `_KINDS` lists the kinds.
"""

import re
import unicodedata
from typing import NamedTuple

from demur_core.language import maths, spelling

CONSTANT = (
    rf"[π∞{spelling.VULGAR_FRACTIONS}{spelling.CIRCLED_NUMBERS}]"
    r"|\\(?:pi|infty)(?![A-Za-z])|(?<![A-Za-z])pi\b"
)
COUNT_WORD = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    "|(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
)
HAN_NUMERAL = "[零\u3007一二两兩三四五六七八九十百千万萬亿億兆]"
# Currency signs and maths delimiters are read past.
SILENT = r"\\?[$€£¥₹]|\\[()\[\]]|(?:\\(?:boxed|fbox|mathbf|underline)|\b(?:USD|EUR|GBP))(?![A-Za-z])"

# Latin, Greek and Cyrillic. In other scripts, a letter may stand against a number and be no part of it.
_LETTER = "[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0370-\u04ff]"
_END = f"(?!{_LETTER})"
_PART = "(?:third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|twelfth|sixteenth|hundredth|thousandth)"
_MONTH = (
    "(?:Jan|Febr?)(?:uary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Oct(?:ober)?"
    "|(?:Sept?|Nov|Dec)(?:ember)?"
)
# Before a year, a month may be in lower case or in another language.
_MONTH_STEM = (
    "jan|ene|genn|f[eé][bv]|m[aä][riy]|magg|a[pvb]r|ju[nli]|giu|lug|aug|ago|aoû|sep|sett|o[ckt]t|nov|d[eé][cz]|dic"
    "|янв|фев|ма[ряй]|апр|ию[нл]|авг|сен|окт|ноя|дек"
)

# Words that make another value of the number beside them.
_FRACTIONS = rf"""(?:and\ )?(?:an?|{COUNT_WORD})[-\ ](?:half|halves|quarters?|{_PART}s?)(?:\ of)?
    | (?:half|quarters?|{_PART}s?)\ of | half | halves | {_PART}s | (?<=1[-\ ]){_PART}
    | per\ ?cent | per\ mille | point(?=\ \d) | repeating | recurring"""
_MULTIPLES = rf"""(?:{COUNT_WORD})(?!-[a-z]{{3}}) | twice | mil | [bm]l?n | mio | mrd | grand(?!\ [a-z])
    | (?:hundred|thousand|(?:m|b|tr|quadr)illion|dozen|lakh|crore)s?
    | mil(?:lion|liard|lon|lón|ion|iard|hõ|hã)\w* | (?:тыс|млн|млрд|миллио|миллиа)\w*"""
_FUNCTIONS = rf"""squared | cubed | factorial | (?:square|cube|reciprocal)\ of
    | (?:raised\ )?to\ the\ (?:second|{_PART})(?=\ power|[.,]|$)
    | power(?!\ [a-z]) | or\ (?:more|less|fewer)
    | (?:(?:square|cube|{_PART})\ )?root(?:\ of)?(?=\ [\d$\\(])
    | negative | minus | moins | menos | минус | below\ zero
    | (?:not?\ )?(?:less|fewer|more|greater)\ than(?:\ or\ equal\ to)?(?=\ [-\d$\\])
    | at\ (?:the\ )?(?:most|least)(?=\ ?[-\d$€£\\.]|$)
    | (?<!add\ )(?<!sum\ )(?<!round\ )(?<![dm]s\ )(?<![dm]ed\ )(?<![dm]ing\ )up\ to(?=\ [-\d$€£\\])"""
_TIMES = rf"""(?:of\ )?(?:{_MONTH})(?:\.(?=\ \d)|(?:,|\ of)(?=\ \d{{4}}))?
    | (?:(?<=\d)\.\ |de\ )?(?i:{_MONTH_STEM}){_LETTER}{{0,7}}(?:\ de)?(?=\ (?:\d\d?,\ )?[12]\d{{3}}\b)
    | (?i:[ap]\.m\.?|[ap]m|(?:half|quarter)\ (?:past|to)) | BCE? | B\.C\. | AD"""
_CJK_MODIFIERS = rf"""[十百千万]分之 | 零下 | (?!千[米克瓦卡]){HAN_NUMERAL} | [\u4e00-\u9fff]?半
    | [负負成折多余几] | 根号 | 的[平立]方根? | [上下]午 | 公元前 | 不?(?:[大小]于(?:等于)?|超过)
    | マイナス | 마이너스 | [십백천만억조]"""

# A unit is dropped from the end of a number, but 2 hours 30 minutes is one quantity.
# A lone letter such as m is a unit only after a number and a space, and outside maths.
_MEASURE = r"""(?i: (?: year|month|week|day|hour|hr|minute|min|second|sec|dollar|cent|euro
        |pound|lb|ounce|stone|mile|yard|yd|degree|unit|gallon|quart|pint|cup
        |(?:kilo|centi|milli)?(?:(?:met|lit)(?:er|re)|gram) )s?
    | feet|foot|ft|inch(?:es)?|pence|oz|mph|kph|[kcdm]m|[km]g|ml|ms|mol|k?cal|[km]?hz|kwh?|[kmgt]b )"""
_POWER = r"(?:\ ?\^\ ?(?:-?[1-4](?!\d)|\{\ ?-?[1-4]\ ?\})|[23](?![.,]\d|\w))?"
_UNITS = rf"""(?: {_MEASURE}{_END} | (?<=[\d}}]\ )[mgshlLNJWV\u03a9]{_END}(?![$}}(_]|\\\)) ) {_POWER}
        (?: \ ?[/·]\ ? (?:{_MEASURE}|[mgshlL]){_END} {_POWER} )*
    | (?<=\d)(?:st|nd|rd|th){_END} | °\ ?[CF]{_END} | ['"\u2032]
    | 小时|分钟|千米|千克|厘米|个月|分(?![之の])|[年月日号天时時点秒元块角毛斤米度岁년월일시분]"""

# The first kind that matches is taken. A "silent" lexeme is dropped.
_KINDS = {
    "silent": rf"[^\S\n]+ | {SILENT}",
    # A mixed number and scientific notation are one lexeme. A recurring decimal keeps its point.
    "number": rf"""\d+\ \d+/\d+(?![.,]?\d)
        | {maths.NUMBER} (?:[eE][-+]?\d+ | \.(?=\ ?\\(?:overline|bar|dot)|\(\d))?""",
    "constant": CONSTANT,
    # An arrow or "about" leads to a result, as an equals sign does.
    "equals": r"=> | -> | &?==? | [≈→⇒] | \\(?:approx|[Rr]ightarrow|Longrightarrow|implies)(?![A-Za-z])",
    "modifier": rf"(?:(?i:{_FRACTIONS}|{_MULTIPLES}|{_FUNCTIONS})|{_TIMES}){_END} | {_CJK_MODIFIERS}",
    "unit": _UNITS,
    "operator": r"""[<>!]= | \\not\ ?= | </?su[bp]> | x(?=\ \\?[$(\d]) | (?<=\d)x(?=\d)
        | \\(?:times|cdot|div|pm|mp|[lg]eq?(?:slant)?|[lg]t|neq?|equiv|in|cup|cap|over|choose|to|bmod)
          (?![A-Za-z])
        | 分[之の] | [除乘]以 | [加减乘除](?=\ ?\d)""",
    "operator_word": rf"""(?i: times | plus | over | (?:divided|multiplied)\ by | mod(?:ulo)?
        | (?:raised\ )?to\ the\ power(?:\ of)? | raised\ to(?:\ the)? ){_END}""",
    # These join two numbers into a range, a ratio or a list, and are nothing beside one.
    "link": rf"""(?: and|or|not|to(?:\ the)?|through|(?:out\ )?of|in|by|per|vs|past|choose|base
            | (?:with\ a\ )?remainder | et|ou|à|und|oder|bis|и|или|до|из
            | [aA](?=\ (?:[A-Za-z]{{2}}|[\d$])) ){_END}
        | 或者 | [,;&~@、到至和或与及比又\u301c] | \\\\ | \\sim(?![A-Za-z])
        | (?<=[\d}}π]): | (?<=[\d}}π]\ ): | (?<=\)):(?!\ )""",
    # Tags, names such as CO2, and words that look like variables.
    "prose": r"""</?[A-Za-z][\w:|-]{0,40}> | [A-Z]{2,}_?\d(?![\w.,]\d|\w) | H_?2O | I(?=\ [a-z]{2})
        | i\.e\. | e\.g\. | \\(?:therefore|qed|(?:black)?square|checkmark)(?![A-Za-z])""",
    "opening": r"\\begin\{[a-zA-Z*]+\} | \\\{ | [(\[{]",
    "closing": r"\\end\{[a-zA-Z*]+\} | \\\} | [)\]}]",
    "variable": rf"[A-Za-z\u0391-\u03c9](?!{_LETTER}|'[a-z]) | [a-z]{{2,3}}(?=\$(?!\d)|\ ?\\\))",
    # Any other part of maths: a command, a function, a root, a factorial, or dots that go on with a series.
    "symbol": rf"""\\[A-Za-z]+ | (?:{spelling.FUNCTIONS}){_END} | [°%‰‱\u066a|√∛∜]
        | (?:(?<=[\d)}}!])|(?<=\d\ )|(?<=[^A-Za-z][a-z]))! | (?:(?<=[\d,+*])|(?<=[,+*]\ ))\.\.\.""",
    "word": rf"{_LETTER}+(?:'[a-z]+)?",
    "other": r"[\s\S]",
}
_DEPTH = {"opening": 1, "closing": -1}
_LEXEME = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()), re.VERBOSE)


class Lexeme(NamedTuple):
    """One piece of a text, with its kind and its place."""

    kind: str  # a key of _KINDS
    text: str
    start: int
    end: int
    depth: int  # the brackets that are open before it

    @property
    def depth_after(self) -> int:
        return self.depth + _DEPTH.get(self.kind, 0)


def lexemes_of(text: str) -> list[Lexeme]:
    """Split a text into its lexemes, less the silent ones.

    >>> [lexeme.kind for lexeme in lexemes_of("So $3 million + 2 km")]
    ['word', 'number', 'modifier', 'operator', 'number', 'unit']
    """
    lexemes: list[Lexeme] = []
    for match in _LEXEME.finditer(text):
        kind = str(match.lastgroup)
        if kind == "other":
            kind = _kind_of_character(match[0])
        continues_line = match[0] == "\n" and lexemes and _expects_more(lexemes[-1])
        if kind != "silent" and not continues_line:
            depth = lexemes[-1].depth_after if lexemes else 0
            lexemes.append(Lexeme(kind, match[0], *match.span(), depth))
    return lexemes


def _expects_more(lexeme: Lexeme) -> bool:
    """Say whether an expression goes on over a line break that follows this lexeme."""
    return lexeme.kind in ("operator", "opening") or lexeme.text in (",", "\\\\")


def _kind_of_character(character: str) -> str:
    """Sort a character that no pattern names.

    A mark that may be maths is taken for maths, so that it is never cut off unseen.
    """
    category = unicodedata.category(character)
    if category in ("Sm", "Pd") or character in "*/^_·\\":  # signs of maths, and dashes
        return "operator"
    if category in ("Mn", "Me", "No", "Nl"):  # combining marks, and numerals that are no digits
        return "symbol"
    if category in ("Ps", "Pe") and character < "\u3000":  # brackets, but for those of East Asian prose
        return "symbol"
    return "other"
