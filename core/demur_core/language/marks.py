"""What stands beside a number or a word and changes it: a currency, a unit, a bound or a sign."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from demur_core.language import spelling
from demur_core.language.contradictions import quantities, without_citations
from demur_core.language.units import unit_beside


class Slot(NamedTuple):
    term: Decimal | str
    kind: Literal["unit", "bound", "sign", "grade"]


# A mark is all that it may mean: "$" is any dollar, and "pounds" money or weight. Empty where none is given.
Mark = frozenset[str]
Marks = dict[Slot, set[Mark]]
UNSIGNED = Mark({"none"})


def _table(rows: str) -> dict[str, Mark]:
    """From rows of `meanings: spelling, spelling`."""
    split = (row.split(":") for row in rows.split(";"))
    return {each.strip(): Mark(meant.split()) for meant, spelt in split for each in spelt.split(",")}


def _any_of(table: dict[str, Mark]) -> str:
    """Make a pattern for the longest of the spellings that stands here, and is no part of a word."""
    words, signs = list[str](), list[str]()
    for each in sorted(table, key=len, reverse=True):
        pattern = re.escape(each) + "(?![a-z])" * each[-1].isalpha()
        (words if each[0].isalpha() else signs).append(pattern)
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
_BEFORE = re.compile(
    rf"""(?:(?<![-=])(?P<bound>{_any_of(_BOUNDS)})\ ?)?
    (?:(?P<minus>(?<![\w)])-)?(?P<money>{_any_of(_MONEY)})\ ?)?\Z""",
    re.VERBOSE,
)
_UNIT = re.compile(rf"[ -]?({_any_of(_UNITS)})(?! ?\d)|[ -]?([%‰])")
_LATER_BOUND = re.compile(rf"(?: ?%| [a-z]+)??(?:(\+)(?! ?\d)| (?!\+)({_any_of(_LATER_BOUNDS)}))")
_RELATION = re.compile(r" ([<>]=?|[≤≥≠]|!=) (?=([^\W\d_]+))")
# A+, O negative and HER2-. Only a grade or a blood group says something by having no sign.
_SIGNED = re.compile(
    r"""(?<![\w+-]) (?: (?P<grade>[A-F]|AB|O|([A-C])\2\2?)
            (?: (?P<word>[-\ ](?:plus|minus|positive|negative)\b) | (?<!\AA)(?![\w+#'-]) )
        | (?P<name>[A-Z][A-Z\d]{0,5}|[A-Z][a-z]) (?P<sign>[-+]{1,3}) (?![\w+-]) )""",
    re.VERBOSE,
)
_REACH = 32


def marks_in(sentence: str) -> Marks:
    """Each slot's marks, one for each time that its term stands there.

    >>> marks_in("It fell 5 per cent.")[Slot(Decimal(5), "unit")]
    {frozenset({'%'})}
    """
    marks: Marks = {}
    for slot, mark in (*_of_numbers(without_citations(spelling.fold(sentence))), *_of_grades(sentence)):
        marks.setdefault(slot, set()).add(mark)
    return marks


def _of_numbers(folded: str) -> Iterator[tuple[Slot, Mark]]:
    last_end = 0
    for value, start, end in quantities(folded):
        before, after = (
            _BEFORE.search(folded, max(last_end, start - _REACH), start),
            folded[end : end + _REACH],
        )
        assert before is not None
        later, last_end = _LATER_BOUND.match(after), end
        bound = _BOUNDS.get(before["bound"]) or (later and _LATER_BOUNDS[later[1] or later[2]])
        yield Slot(value, "bound"), bound or Mark()
        is_maths = before["money"] == "$" and after.startswith("$")
        money, unit = Mark() if is_maths else _MONEY.get(before["money"], Mark()), _unit(after)
        yield Slot(value, "unit"), money & unit or money or unit  # "$5 CAD" says which dollar
        if money:
            yield Slot(value, "sign"), Mark("-" if before["minus"] else "+")
    for relation in _RELATION.finditer(folded):
        yield Slot(relation[2], "bound"), _BOUNDS[relation[1]]


def _unit(after: str) -> Mark:
    found = _UNIT.match(after)
    if found and found[1] != "$":
        return _UNITS[found[1] or found[2]]
    # "5 mg a day" is also said as "5 mg daily". A dollar sign before a unit only closes maths.
    unit = unit_beside(after, 0, 0)
    return _UNITS.get(unit, Mark({unit.partition("/")[0]})) if unit else _UNITS["$"] if found else Mark()


def _of_grades(sentence: str) -> Iterator[tuple[Slot, Mark]]:
    for found in _SIGNED.finditer(spelling.unify(sentence)):
        in_words = found["word"] and ("+" if found["word"][1] == "p" else "-")
        term = (found["grade"] or found["name"]).lower()
        yield Slot(term, "grade"), Mark({sign}) if (sign := found["sign"] or in_words) else UNSIGNED


def has_match(mark: Mark, others: set[Mark]) -> bool:
    """Whether any of the others may mean the same.

    >>> has_match(_UNITS["$"], {_UNITS["usd"]}), has_match(_UNITS["$"], {_UNITS["%"]})
    (True, False)
    """
    return any(mark & other for other in others)


def differ(one: Marks, other: Marks) -> bool:
    """Whether each gives some term a mark that the other does not.

    >>> differ(marks_in("$5"), marks_in("€5")), differ(marks_in("$5"), marks_in("5 dollars"))
    (True, False)
    """

    def has_more(own: set[Mark], others: set[Mark]) -> bool:
        return any(mark and not has_match(mark, others) for mark in own)

    return any(
        has_more(own, other[slot]) and has_more(other[slot], own)
        for slot, own in one.items()
        if slot in other
    )
