"""Reads what stands beside a number or a word and changes it: a currency, a unit, a bound or a sign.

`passages` uses these *marks* to see that "$5" is not "€5", nor "under 18" the same as "over 18". `marks_in`
reads those of a sentence, and `differ` compares two sentences' marks.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from demur_core.language import spelling
from demur_core.language.contradictions import quantities, without_citations
from demur_core.language.units import unit_beside


class Slot(NamedTuple):
    """One thing that a mark may say of one term, such as the unit of 5."""

    term: Decimal | str
    kind: Literal["unit", "bound", "sign", "grade"]


# A mark is the set of its possible meanings: "$" is any dollar, and "pounds" is money or weight.
# It is empty where the text gives none.
Mark = frozenset[str]
Marks = dict[Slot, set[Mark]]
UNSIGNED = Mark({"none"})


def _table(rows: str) -> dict[str, Mark]:
    """Map each spelling to its mark, from rows of `meaning meaning: spelling, spelling;`."""
    table = {}
    for row in rows.split(";"):
        meanings, spellings = row.split(":")
        for spelt in spellings.split(","):
            table[spelt.strip()] = Mark(meanings.split())
    return table


def _any_of(table: dict[str, Mark]) -> str:
    """Make a pattern for the longest of the spellings that stands here, and is no part of a word."""
    words, signs = [], []
    for spelt in sorted(table, key=len, reverse=True):
        pattern = re.escape(spelt)
        if spelt[-1].isalpha():
            pattern += "(?![a-z])"
        if spelt[0].isalpha():
            words.append(pattern)
        else:
            signs.append(pattern)
    return f"(?<![a-z])(?:{'|'.join(words)})|{'|'.join(signs)}"


_MONEY = _table(
    """usd cad aud nzd hkd sgd mxn: $, dollar, dollars, bucks; usd: usd, us$, us dollars, u.s. dollars;
    cad: cad, c$, ca$, canadian dollars; aud: aud, a$, au$, australian dollars; nzd: nzd, nz$; hkd: hkd, hk$;
    sgd: sgd, s$; mxn: mxn, mx$; brl: brl, r$; eur: €, eur, euro, euros; gbp: £, gbp, pounds sterling;
    jpy cny: ¥; jpy: jpy, yen, 円; cny: cny, rmb, yuan, 元; inr: ₹, inr, rupee, rupees; krw: ₩, krw;
    rub: ₽, rubles, roubles; chf: chf, francs; sek: sek; nok: nok; dkk: dkk; pln: pln; btc: ₿, btc;
    try: ₺; ils: ₪; uah: ₴; ngn: ₦; php mxn: ₱, pesos; vnd: ₫; thb: ฿"""
)
_UNITS = _MONEY | _table(
    """%: %, percent, per cent, pct; points: percentage point, percentage points; ‰: ‰; cent: ¢, cent, cents;
    gbp lb: pound, pounds; °c °f: °, degree, degrees; °c: °c, ° c, degrees c, degrees celsius;
    °f: °f, ° f, degrees f, degrees fahrenheit"""
)
# Words are looser than symbols about whether the bound itself is in.
_BOUNDS = _table(
    """<: <; ≤: ≤, <=, ⩽; >: >; ≥: ≥, >=, ⩾; =: =, ==, exactly; ≠: ≠, !=;
    < ≤: under, below, less than, fewer than, lower than, up to, at most, no more than, not more than,
        not over, not above;
    > ≥: over, above, more than, greater than, higher than, at least, no less than, not less than,
        no fewer than, not under, not below"""
)
_LATER_BOUNDS = _table("< ≤: or less, or fewer, or under, and under; > ≥: +, or more, or over, and over")
# What may come before a number, as in "under -$". It always matches, if only the empty text.
_BEFORE = re.compile(
    rf"""(?:(?<![-=])(?P<bound>{_any_of(_BOUNDS)})\ ?)?
    (?:(?P<minus>(?<![\w)])-)?(?P<money>{_any_of(_MONEY)})\ ?)?\Z""",
    re.VERBOSE,
)
_UNIT = re.compile(rf"[ -]?({_any_of(_UNITS)})(?! ?\d)|[ -]?([%‰])")
# A bound after a number, and perhaps after its unit: "18+", "18 years or more".
_LATER_BOUND = re.compile(rf"(?: ?%| [a-z]+)??(?:(\+)(?! ?\d)| (?!\+)({_any_of(_LATER_BOUNDS)}))")
# A bound on a word, as in "cost < price".
_RELATION = re.compile(r" ([<>]=?|[≤≥≠]|!=) (?=([^\W\d_]+))")
# A+, O negative and HER2-. Only a grade or a blood group says something by having no sign.
_SIGNED = re.compile(
    r"""(?<![\w+-]) (?: (?P<grade>[A-F]|AB|O|([A-C])\2\2?)
            (?: (?P<word>[-\ ](?:plus|minus|positive|negative)\b) | (?<!\AA)(?![\w+#'-]) )
        | (?P<name>[A-Z][A-Z\d]{0,5}|[A-Z][a-z]) (?P<sign>[-+]{1,3}) (?![\w+-]) )""",
    re.VERBOSE,
)
_REACH = 32  # the characters that are read on either side of a number


def marks_in(sentence: str) -> Marks:
    """Return the marks of each slot, one for each way in which the sentence gives its term.

    >>> marks_in("It fell 5 per cent.")[Slot(Decimal(5), "unit")]
    {frozenset({'%'})}
    """
    marks: Marks = {}
    folded = without_citations(spelling.fold(sentence))
    for slot, mark in (*_of_numbers(folded), *_of_grades(sentence)):
        marks.setdefault(slot, set()).add(mark)
    return marks


def _of_numbers(folded: str) -> Iterator[tuple[Slot, Mark]]:
    """Yield each number's bound and unit, and the sign of a sum of money."""
    last_end = 0
    for value, start, end in quantities(folded):
        before = _BEFORE.search(folded, max(last_end, start - _REACH), start)
        assert before is not None
        after = folded[end : end + _REACH]
        last_end = end
        yield Slot(value, "bound"), _BOUNDS.get(before["bound"]) or _later_bound(after)
        money = _MONEY.get(before["money"], Mark())
        if before["money"] == "$" and after.startswith("$"):  # $5$ is maths
            money = Mark()
        unit = _unit(after)
        yield Slot(value, "unit"), (money & unit) or money or unit  # "$5 CAD" says which dollar
        if money:
            yield Slot(value, "sign"), Mark("-" if before["minus"] else "+")
    for relation in _RELATION.finditer(folded):
        yield Slot(relation[2], "bound"), _BOUNDS[relation[1]]


def _later_bound(after: str) -> Mark:
    """Return the bound that the text after a number gives it, or an empty mark."""
    bound = _LATER_BOUND.match(after)
    if bound is None:
        return Mark()
    return _LATER_BOUNDS[bound[1] or bound[2]]


def _unit(after: str) -> Mark:
    """Return the unit that the text after a number gives it, or an empty mark."""
    listed = _UNIT.match(after)
    if listed and listed[1] != "$":
        return _UNITS[listed[1] or listed[2]]
    # A dollar sign before a unit only closes maths.
    if unit := unit_beside(after, 0, 0):
        without_rate = unit.partition("/")[0]  # "5 mg a day" is also said as "5 mg daily"
        return _UNITS.get(unit, Mark({without_rate}))
    if listed:
        return _UNITS["$"]
    return Mark()


def _of_grades(sentence: str) -> Iterator[tuple[Slot, Mark]]:
    """Yield the sign of each grade, blood group or name such as HER2-."""
    for match in _SIGNED.finditer(spelling.unify(sentence)):
        term = (match["grade"] or match["name"]).lower()
        if match["sign"]:
            mark = Mark({match["sign"]})
        elif not match["word"]:
            mark = UNSIGNED
        elif match["word"].endswith(("plus", "positive")):
            mark = Mark({"+"})
        else:
            mark = Mark({"-"})
        yield Slot(term, "grade"), mark


def has_unmatched(marks: set[Mark], others: set[Mark]) -> bool:
    """Say whether any mark that is not empty cannot mean the same as any of the others.

    >>> has_unmatched({_UNITS["$"]}, {_UNITS["usd"]}), has_unmatched({_UNITS["$"]}, {_UNITS["%"]})
    (False, True)
    """
    return any(mark and all(map(mark.isdisjoint, others)) for mark in marks)


def differ(one: Marks, other: Marks) -> bool:
    """Say whether, in some slot, each of two sentences has a mark that the other lacks.

    >>> differ(marks_in("$5"), marks_in("€5")), differ(marks_in("$5"), marks_in("5 dollars"))
    (True, False)
    """
    return any(
        has_unmatched(one[slot], other[slot]) and has_unmatched(other[slot], one[slot])
        for slot in one.keys() & other.keys()
    )
