"""Reads the unit or currency beside a number, in one spelling, so that 5 km and 5 m can be told apart.

Nothing is converted, and a word that is not listed here, such as "apples", is no unit.
"""

import re

# A unit's symbol, and its other spellings. Each may also take a plural s.
_SPELLINGS = """km kilometer kilometre 千米 公里 | m meter metre 米 | cm centimeter centimetre 厘米 | dm
    | mm millimeter millimetre | mi mile | yd yard | ft foot feet | in. inch inches
    | kg kilogram kilo 千克 公斤 | g gram 克 | mg milligram | lb pound | oz ounce | ton tonne | stone | 斤
    | l liter litre | ml milliliter millilitre | gal gallon | quart | pint | cup
    | yr year 年 | month 个月 | week | day 天 | h hr hour 小时 | min minute 分钟 | s sec second 秒
    | ms millisecond | $ usd dollar | cent | € eur euro | £ gbp | pence | ¥ yen yuan 元 块 | ₹ rupee
    | mi/h mph | km/h kph kmh | °c celsius | °f fahrenheit | kb kilobyte | mb megabyte | gb gigabyte
    | tb terabyte | hz hertz | khz | mhz | ghz | w watt | kw kilowatt | kwh | v volt | j joule | kj
    | n newton | cal calorie | kcal | mol mole"""
_SYMBOLS = {name: names.split()[0] for names in _SPELLINGS.split("|") for name in names.split()}
_CURRENCIES = frozenset({"$", "cent", "€", "£", "pence", "¥", "₹"})
_LONGEST_FIRST = sorted(_SYMBOLS.keys() - {"$"}, key=len, reverse=True)
_NAME = rf"(?:{'|'.join(map(re.escape, _LONGEST_FIRST))})"
_AFTER = re.compile(
    rf"""[\ $}}]* (?:\\\)\ *)? -?                               # the end of maths, or a hyphen
    (?:degrees?\ (?=celsius|fahrenheit))?
    (?P<area>(?:square|sq\.?|cubic)\ )?
    (?P<unit>{_NAME}) s? (?![a-z'])
    (?:\ ?\^?\ ?\{{?(?<![a-z]\ )(?P<power>[23])\}}?(?!\d))?     # m^2 or m2, and not "m 2"
    (?: (?:\ ?/\ ?|\ per\ |\ an?\ ) (?P<per>{_NAME}) s? (?![a-z]) )?""",
    re.VERBOSE | re.IGNORECASE,
)

_BEFORE = re.compile(r"(?:[€£¥₹]|\\\$|\b(?:USD|EUR|GBP)|(?P<bare>\$)) ?\Z")
_LONGEST_BEFORE = len("USD ")
_CLOSING_REACH = 12  # characters after a number, within which a dollar sign may close its maths


def unit_beside(text: str, start: int, end: int) -> str | None:
    """Return the unit of the number at `text[start:end]`, or None unless it is a known one.

    >>> unit_beside("60 miles per hour", 0, 2), unit_beside("60 mph", 0, 2), unit_beside("$18 a day", 1, 3)
    ('mi/h', 'mi/h', '$')
    """
    sign = _BEFORE.search(text, max(0, start - _LONGEST_BEFORE), start)
    if sign:
        # A dollar sign that another closes delimits maths.
        opens_maths = sign["bare"] and text.count("$") % 2 == 0 and "$" in text[end : end + _CLOSING_REACH]
        if not opens_maths:
            return _SYMBOLS[sign[0].strip("\\ ").lower()]
    after = _AFTER.match(text, end)
    if after is None:
        return None
    unit = _SYMBOLS.get(after["unit"].lower())
    if unit is None or unit in _CURRENCIES:  # a price is often said with and without its "a day"
        return unit
    if after["power"]:
        unit += f"^{after['power']}"
    elif after["area"]:
        unit += "^3" if after["area"].lower() == "cubic " else "^2"
    if per := _SYMBOLS.get((after["per"] or "").lower()):
        unit += f"/{per}"
    return unit
