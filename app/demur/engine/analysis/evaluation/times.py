"""Reads a column of dates as people write them, for /evaluate's `time` and a report's --time.

In a date such as 01/02/2024 the day or the month may come first. That is settled by --dates, by the column's
other dates, or by dots, which put the day first. Otherwise the date is refused.
"""

import re
from typing import Any, Literal

import pandas as pd

from demur.errors import excerpt
from demur_core.errors import InputError

DateOrder = Literal["dmy", "mdy"]

MONTH_AND_YEAR = r"(?:0?[1-9]|1[0-2])[./](?:19|20)\d\d"
_YEAR_LAST = re.compile(
    r"(?P<first>\d{1,2})(?P<mark>[./-]) ?(?P<second>\d{1,2})(?P=mark) ?"
    r"(?P<year>\d{4}|\d{2})(?!\d)(?P<rest>.*)",
    re.DOTALL,
)
# Four digits, or two in a date that names its month, such as 3 Mar 24 or Mar 3, 24.
_HAS_YEAR = re.compile(r"\d{4}|\d+\W+[^\W\d]{3,}\W+\d{2}|[^\W\d]{3,}\W+\d+\W+\d{2}")
_FIRST_OF_THE_1900S = 69  # among years of two digits, as POSIX has it


def read_dates(texts: "pd.Series[Any]", order: DateOrder | None = None) -> "pd.Series[Any]":
    """Return the dates in UTC. An error's path is the position of the first value at fault."""
    codes, distinct = pd.factorize(texts)

    def fault(place: int, problem: str) -> InputError:
        first_row = int((codes == place).argmax())
        return InputError((first_row,), f"{excerpt(distinct[place], 40)!r} {problem}")

    matches = [_YEAR_LAST.fullmatch(text) for text in distinct]
    order = order or _evident_order([match for match in matches if match])
    rewritten = []
    for place, (text, match) in enumerate(zip(distinct, matches, strict=True)):
        if match and order is None and _is_ambiguous(match):
            raise fault(place, "could have the day or the month first; write year-month-day, or give --dates")
        if match:
            rewritten.append(_with_year_first(match, order))
        elif re.fullmatch(MONTH_AND_YEAR, text):
            month, year = re.split(r"\D", text)
            rewritten.append(f"{year}-{month}-01")
        else:
            rewritten.append(text)

    with_years = [text if _HAS_YEAR.search(text) else "" for text in rewritten]  # pandas would guess one
    dates = pd.to_datetime(with_years, format="mixed", utc=True, errors="coerce")
    if dates.isna().any():
        raise fault(int(dates.isna().argmax()), "is not a number or a date such as 2024-03-31")
    return pd.Series(dates.tz_localize(None)[codes])


def _evident_order(dates: list[re.Match[str]]) -> DateOrder | None:
    """Return the order that a number over 12 shows, unless the dates show neither order or both."""
    shows_day_first = any(int(date["first"]) > 12 for date in dates)
    shows_month_first = any(int(date["second"]) > 12 for date in dates)
    if shows_day_first == shows_month_first:
        return None
    return "dmy" if shows_day_first else "mdy"


def _is_ambiguous(date: re.Match[str]) -> bool:
    return date["mark"] != "." and int(date["first"]) != int(date["second"])


def _with_year_first(date: re.Match[str], order: DateOrder | None) -> str:
    """Rewrite a date as year-month-day, or return nothing if its month cannot be one."""
    day, month, year = date.group("first", "second", "year")
    if order == "mdy":
        day, month = month, day
    if int(month) > 12:
        return ""  # pandas would swap it with the day
    if len(year) == 2:
        century = "20" if int(year) < _FIRST_OF_THE_1900S else "19"
        year = century + year
    return f"{year}-{month:0>2}-{day:0>2}{date['rest']}"
