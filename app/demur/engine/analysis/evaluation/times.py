"""Dates as people write them."""

import re
from typing import Any, Literal

import pandas as pd

from demur.errors import excerpt
from demur_core.errors import InputError

DateOrder = Literal["dmy", "mdy"]

MONTH_AND_YEAR = r"(?:0?[1-9]|1[0-2])[./](?:19|20)\d\d"
_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)(.*)", re.DOTALL)
_HAS_YEAR = re.compile(r"\d{4}|\d+\W+[^\W\d]{3,}\W+\d{2}|[^\W\d]{3,}\W+\d+\W+\d{2}")


def read_dates(texts: "pd.Series[Any]", order: DateOrder | None = None) -> "pd.Series[Any]":
    """In UTC. An error's path is the position of the first value at fault."""
    codes, distinct = pd.factorize(texts)

    def fault(number: int, problem: str) -> InputError:
        return InputError((int((codes == number).argmax()),), f"{excerpt(distinct[number], 40)!r} {problem}")

    numeric = {n: parts for n, text in enumerate(distinct) if (parts := _YEAR_LAST.fullmatch(text))}
    day_first = [n for n, parts in numeric.items() if int(parts[1]) > 12]
    month_first = [n for n, parts in numeric.items() if int(parts[3]) > 12]
    if order is None and bool(day_first) != bool(month_first):
        order = "dmy" if day_first else "mdy"
    spelt = [
        re.sub(r"(\d+)\D(\d+)", r"\2-\1-01", text) if re.fullmatch(MONTH_AND_YEAR, text) else text
        for text in distinct
    ]
    for number, parts in numeric.items():
        first, mark, second, year, rest = parts.groups()
        if order is None and mark != "." and int(first) != int(second):  # with dots, the day comes first
            raise fault(
                number, "could have the day or the month first; write year-month-day, or give --dates"
            )
        day, month = (second, first) if order == "mdy" else (first, second)
        century = "" if len(year) == 4 else "20" if int(year) < 69 else "19"
        spelt[number] = f"{century}{year}-{month:0>2}-{day:0>2}{rest}" if int(month) <= 12 else ""

    dated = [text if _HAS_YEAR.search(text) else "" for text in spelt]
    dates = pd.to_datetime(dated, format="mixed", utc=True, errors="coerce")
    if dates.isna().any():
        raise fault(int(dates.isna().argmax()), "is not a number or a date such as 2024-03-31")
    return pd.Series(dates.tz_localize(None)[codes])
