"""Says when two pieces of maths are certainly the same: they have one exact value, or differ in typesetting.

Extracted answers and their labels are compared by what `canonical` gives for each.

Nothing is simplified or rounded. `2\\sqrt{2}` and `\\sqrt{8}` stay apart, as do `0.333` and `1/3`.
"""

import re
import unicodedata
from fractions import Fraction

from demur_core.language import spelling

# A space parts thousands only where it cannot be parting a mixed number, or an exponent from what follows.
NUMBER = r"""(?: (?<![\^_/])(?<!\^-)[1-9]\d{0,2}(?:\ \d{3})++(?![\d/])(?:\.\d+)?  # 1 200 000
    | (?:(?<=[\^_])|(?<=\^-))\d+(?:\.\d+)?(?=,)                        # a power or an index, before a comma
    | (?:\d++|(?<![A-Za-z\d.)])(?=\.\d))(?:[.,\u066b\u066c]\d++)*+     # 1,200.5 or .5
    )"""
SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12} | {
    character: int(unicodedata.numeric(character)) for character in "百千万萬亿億"
}

# Each pattern is replaced, in this order.
_TYPESETTING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\{,\}|,\\! ?|(?<=\d)\\,(?=\d{3}(?![\d/]))", ","),  # what parts thousands
        # Sizes and styles. The line break \\ is matched so as to be kept.
        (r"(\\\\)|\\!|\\(?:(?:left|right|[bB]igg?[lr]?)\.?|(?:display|text)style)(?![A-Za-z])", r"\1"),
        (r"(?<!\\)\\[,;: ]|~(?=[A-Za-z\\])", " "),  # narrow spaces
        (r"\\q?quad(?![A-Za-z])", "\t"),  # wide ones, which never part thousands
        (r"(?<![\^_])\\(?:text(?:bf|it|rm|normal)?|mathrm|mbox) ?\{([^{}]*)\}", r" \1 "),
        (r"\\[dtc]frac(?![A-Za-z])", r"\\frac"),
        (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree(?![A-Za-z])", "°"),
        (r"\\%", "%"),
        (r" {2,}(?=\D)", " "),
    )
]
# $x$, \(x\), \[x\] or \boxed{x}
_DELIMITED = re.compile(r"\$\$?([^$]+)\$\$?|\\\((.+)\\\)|\\\[(.+)\\\]|\\boxed ?\{(.+)\}", re.DOTALL)
_CHOICE = re.compile(r"\(?([A-Z])\)")
_VULGAR_FRACTION = re.compile(f"[{spelling.VULGAR_FRACTIONS}]")
_TOKEN = re.compile(rf"(?P<number>{NUMBER})|\\[A-Za-z]+|\\.|[A-Za-z]+|\S", re.VERBOSE)
_SYNONYMS = {
    spelt: symbol
    for symbol, spellings in {
        "π": (r"\pi", "pi"),
        "√": (r"\sqrt",),
        "∞": (r"\infty",),
        "\u00d7": (r"\times",),
        "·": (r"\cdot", "\u22c5"),
        "±": (r"\pm",),
        "≤": (r"\le", r"\leq", r"\leqslant"),
        "≥": (r"\ge", r"\geq", r"\geqslant"),
        "≠": (r"\ne", r"\neq"),
        "%": ("percent",),
        "-": ("negative", "负"),
        "$": (r"\$",),
    }.items()
    for spelt in spellings
}
# Three letters that are no command, function or scale; or a letter beyond Latin and Greek.
_WORD = re.compile(
    rf"(?<![\\A-Za-z])(?!(?:{spelling.FUNCTIONS}|{'|'.join(SCALES)})\b)[A-Za-z]{{3}}|[^\x00-\u03ff\W]"
)
_MARK = re.compile(rf"[\d\\=^+π√∞{spelling.VULGAR_FRACTIONS}]")  # a character that shows maths

# These read the tokens joined by spaces. The bounds keep a value's arithmetic small.
_INTEGER = r"\d{1,60}"
_DECIMAL = r"(?:\d{1,60}(?:\.\d{1,60})?|\.\d{1,60})"
_BRACED_TOKEN = re.compile(r"(?<!\S)\{ (\d[\d.]*|\\[A-Za-z]+|[^\s{}]) \}")
_LONE_FRACTION = re.compile(
    rf"""(?P<sign>-\ )? (?P<whole>\d+\ )? \\frac\ (?:
        \{{\ (?P<inner_sign>-\ )? (?P<braced>(?:\d+\ )?(?:π|√\ \d+)|{_DECIMAL}) \ \}}
        | (?P<bare>π|{_DECIMAL})
    ) \ (?P<denominator>{_DECIMAL})""",
    re.VERBOSE,
)
# 3 1/4, 2.5 million, or 3 x 10^8
_VALUE = re.compile(
    rf"""(?:(?P<sign>[-+])\ )?
    (?: (?:(?P<whole>{_INTEGER})\ )? (?!0\d)(?P<numerator>{_DECIMAL})\ /\ (?!0\d)(?P<denominator>{_DECIMAL})
      | (?P<decimal>{_DECIMAL}) (?:\ (?P<scale>{"|".join(SCALES)}))?
      | (?:(?P<factor>{_DECIMAL})\ [\u00d7·*x]\ )? (?P<base>[1-9]\d{{0,2}})\ \^
        \ (?P<brace>\{{\ )?(?P<exponent>(?:-\ )?\d{{1,3}})(?(brace)\ \}})
    )""",
    re.VERBOSE,
)
_SCIENTIFIC = re.compile(rf"[-+]?{_DECIMAL}[eE][-+]?\d{{1,3}}")


def tidy(text: str) -> str:
    r"""Return the text in one Unicode form, and without the LaTeX that only spaces, sizes or sets type.

    >>> tidy(r"\left(\dfrac12\right)")
    '(\\frac{1}{2})'
    """
    text = spelling.unify(text)
    if "\\" in text or "{,}" in text:
        for pattern, replacement in _TYPESETTING:
            text = pattern.sub(replacement, text)
    return text


def is_maths(text: str) -> bool:
    """Say whether a text has numbers or symbols, and no words."""
    tidied = tidy(text)
    return bool(_MARK.search(tidied)) and not _WORD.search(tidied)


def canonical(text: str) -> Fraction | str:
    """Return the exact value of a lone number, and otherwise one spelling of the expression.

    >>> canonical(r"3\\tfrac{1}{4}"), canonical("7{,}200"), canonical(r"\\left( x^{2}, \\pi \\right)")
    (Fraction(13, 4), Fraction(7200, 1), '( x ^ 2 , π )')
    """
    text = _undelimited(tidy(text))
    if _SCIENTIFIC.fullmatch(text):
        return Fraction(text)
    text = _VULGAR_FRACTION.sub(_as_latex, text)
    spelt = " ".join(_tokens(text))
    spelt = _BRACED_TOKEN.sub(r"\1", spelt)
    spelt = _with_slash(spelt)
    value = _value(spelt)
    return spelt if value is None else value


def _with_slash(spelt: str) -> str:
    """Write a lone LaTeX fraction as `- 3 1 / 4`. Anything else is returned as it is."""
    fraction = _LONE_FRACTION.fullmatch(spelt)
    if fraction is None:
        return spelt
    whole = fraction["whole"] or ""
    numerator = fraction["braced"] or fraction["bare"]
    if whole and (fraction["inner_sign"] or not numerator.isdigit()):
        return spelt  # it is a product, and no mixed number
    sign = "" if fraction["sign"] == fraction["inner_sign"] else "- "
    return f"{sign}{whole}{numerator} / {fraction['denominator']}"


def _undelimited(text: str) -> str:
    """Strip the full stop, the delimiters of maths and a choice's brackets from around an answer."""
    for _ in range(3):  # as in $\boxed{5}$.
        text = text.strip()
        if not text.endswith(".."):
            text = text.removesuffix(".").rstrip()
        if wrapped := _DELIMITED.fullmatch(text) or _CHOICE.fullmatch(text):
            text = "".join(wrapped.groups(""))
    return text.strip()


def _as_latex(vulgar: re.Match[str]) -> str:
    numerator, denominator = unicodedata.normalize("NFKC", vulgar[0]).split("\u2044")
    return rf"\frac{{{numerator}}}{{{denominator}}}"


def _tokens(text: str) -> list[str]:
    """Split maths into its numbers, commands, words and signs, each in one spelling."""
    has_brackets = bool(re.search(r"[(\[]|\\\{|\\langle", text))
    tokens = []
    for token in _TOKEN.finditer(text):
        if not token["number"]:
            tokens.append(_SYNONYMS.get(token[0], token[0]))
        elif not has_brackets or "," not in token[0]:
            tokens.append(spelling.plain_number(token[0]))
        elif "," in spelling.plain_number(token[0]):  # (1,2) is a point
            tokens.append(token[0].replace(",", " , "))
        else:  # (1,200) may be a point or a number
            tokens.append(token[0])
    return tokens


def _value(spelt: str) -> Fraction | None:
    """Return the exact value of tokens that are one number, or None if they are anything else."""
    parts = _VALUE.fullmatch(spelt)
    if parts is None:
        return None
    if parts["decimal"]:
        value = Fraction(parts["decimal"]) * SCALES.get(parts["scale"], 1)
    elif parts["base"]:
        exponent = int(parts["exponent"].replace(" ", ""))
        value = Fraction(parts["factor"] or 1) * Fraction(parts["base"]) ** exponent
    else:
        numerator, denominator = Fraction(parts["numerator"]), Fraction(parts["denominator"])
        # Only a proper fraction makes a mixed number; 2\frac{5}{3} may be a product.
        if denominator == 0 or (parts["whole"] and (numerator >= denominator or "." in spelt)):
            return None
        value = int(parts["whole"] or 0) + numerator / denominator
    return -value if parts["sign"] == "-" else value
