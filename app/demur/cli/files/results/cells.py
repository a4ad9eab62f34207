"""Reads a column of a `Sheet` as numbers or as names, however its cells are spelt.

A column is text if it came from CSV or xlsx, and may already be numbers if it came from Parquet or npz. A
cell that could mean two numbers, such as 1,234, is refused unless other cells settle it.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.results.sheets import Sheet
from demur.errors import excerpt
from demur_core.arrays import Floats, Integers
from demur_core.checks import MAX_MAGNITUDE

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "\\n")
_PLAIN_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_THOUSANDS_MARKED_BY = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ",. '"}
# Cells that show which decimal mark a file uses: 1,5 or 0,123 a comma, and 1.5 or 1,234,567 a point.
_SHOWS_COMMAS = r"\d,(?:\d{1,2}|\d{4,})$|^-?0,"
_SHOWS_POINTS = r"\.\d|,\d{3},"
_DOUBTFUL_COMMA = r"\D*[1-9]\d{0,2},\d{3}\D*"  # 1,234 may be a thousand, or a little over one
_ZERO_DECIMALS = re.compile(r"(?P<whole>.+)(?P<decimal_mark>[.,])0+")
_ROUND_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]000")
_LAST_MARK_IS_ONLY_COMMA = r"[^,]*,[^,.]*"
_POINT_IS_AMBIGUOUS = "could have a thousands mark or a decimal point"


def _one_value_per_row(sheet: Sheet, column: str) -> "pd.Series[Any]":
    """Return a column, and refuse it if it is a matrix from an array file."""
    cells = sheet.columns[column]
    if not isinstance(cells, pd.Series):
        raise sheet.fault(column, None, "must have one value to a row; for one-hot labels, save their argmax")
    return cells


def is_missing(sheet: Sheet, column: str, words: bool) -> "np.ndarray[Any, Any]":
    """Flag the rows whose cell is empty.

    With `words`, a word such as NA counts as empty too. That does not suit names, as NA may be a region.
    """
    cells = sheet.columns[column]
    if not isinstance(cells, pd.Series):
        return np.asarray(pd.isna(cells).any(axis=1))
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna().to_numpy()
    if words:
        return cells.str.lower().isin(MISSING).to_numpy()
    return (cells == "").to_numpy()


def uses_decimal_commas(sheet: Sheet, probability_columns: list[str]) -> bool:
    """Say whether the file has decimal commas. Any comma in a probability must be one."""
    columns = (sheet.columns[name] for name in probability_columns)
    return any(
        pd.api.types.is_string_dtype(cells) and cells.str.contains(",", regex=False).any()
        for cells in columns
    )


def infer_decimal_commas(sheet: Sheet, columns: list[str]) -> bool:
    """Say whether columns of amounts have decimal commas, and refuse them if no cell settles that."""
    texts: dict[str, pd.Series[Any]] = {}
    for name in columns:
        cells = sheet.columns[name]
        if isinstance(cells, pd.Series) and pd.api.types.is_string_dtype(cells):
            texts[name] = cells

    first_doubtful_row = {}
    for name, cells in texts.items():
        with_commas = cells[cells.str.contains(r"\d,\d")]
        is_doubtful = with_commas.str.fullmatch(_DOUBTFUL_COMMA)
        if with_commas[~is_doubtful].str.fullmatch(_LAST_MARK_IS_ONLY_COMMA).any():
            return True
        if is_doubtful.any():
            first_doubtful_row[name] = int(with_commas.index[is_doubtful][0])

    if first_doubtful_row and not any(cells.str.contains(_SHOWS_POINTS).any() for cells in texts.values()):
        name, row = next(iter(first_doubtful_row.items()))
        problem = "could have a thousands mark or a decimal comma; save the numbers without grouping"
        raise sheet.fault(name, row, f"{excerpt(texts[name][row], 40)!r} {problem}")
    for name, cells in texts.items():
        _refuse_points_between_thousands(sheet, name, cells)
    return False


def _refuse_points_between_thousands(sheet: Sheet, column: str, cells: "pd.Series[Any]") -> None:
    """Refuse a column in which only cells such as 987 stand beside cells such as 1.234."""
    is_grouped = cells.str.fullmatch(_THOUSANDS_MARKED_BY["."])
    is_under_a_thousand = cells.str.fullmatch(r"[-+]?\d{1,3}")
    if is_grouped.any() and is_under_a_thousand.any() and (is_grouped | is_under_a_thousand).all():
        row = int(is_grouped.argmax())
        raise sheet.fault(column, row, f"{cells[row]!r} {_POINT_IS_AMBIGUOUS}")


def numbers(
    sheet: Sheet, column: str, decimal_commas: bool, or_none: bool = False
) -> "pd.Series[Any] | None":
    """Read a column as numbers, with NaN for a missing cell. Refuse any other cell that is no number.

    With `or_none`, a column of text in which no cell is a number gives None.
    """
    cells = _one_value_per_row(sheet, column)
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        values, unread_rows = _parsed(cells, decimal_commas)
        if len(unread_rows):
            if or_none and np.isnan(values).all():
                return None
            row = int(unread_rows[0])
            text = cells.iloc[row]
            problem = _POINT_IS_AMBIGUOUS if _THOUSANDS_MARKED_BY["."].fullmatch(text) else "is not a number"
            raise sheet.fault(column, row, f"{excerpt(text, 40)!r} {problem}")
    is_too_large = np.abs(values) > MAX_MAGNITUDE
    if is_too_large.any():
        raise sheet.fault(column, int(is_too_large.argmax()), "is infinite or too large")
    return pd.Series(values)


def numbers_or_nan(cells: "pd.Series[Any]") -> Floats:
    """Read a column before its rows are chosen, and so refuse nothing: NaN stands for any other cell."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan)
    return _parsed(cells, decimal_commas=bool(cells.str.contains(_SHOWS_COMMAS).any()))[0]


def _parsed(cells: "pd.Series[Any]", decimal_commas: bool) -> tuple[Floats, Integers]:
    """Return the cells' numbers, and the rows whose cell is neither a number nor missing."""
    with_points = cells
    if decimal_commas:
        with_points = cells.str.replace(",", ".", regex=False)
    is_plain = with_points.str.fullmatch(_PLAIN_NUMBER)
    if decimal_commas:
        is_plain &= ~cells.str.contains(".", regex=False)
    values = with_points.where(is_plain, "nan").astype(np.float64).to_numpy(copy=True)

    # The other cells are read one by one, which is slow, so each distinct text is read once.
    other_rows = np.flatnonzero(~is_plain)
    odd_rows = other_rows[~cells.iloc[other_rows].str.lower().isin(MISSING)]
    codes, distinct = pd.factorize(cells.iloc[odd_rows])
    odd_values = np.array([_number(text, decimal_commas) for text in distinct], dtype=np.float64)
    values[odd_rows] = odd_values[codes]
    unread_rows = odd_rows[np.isnan(values[odd_rows])]
    return np.asarray(values, np.float64), unread_rows.astype(np.int64)


def _number(text: str, decimal_commas: bool) -> float:
    """Read a cell such as 1 234,5 or 12 %. Return NaN if it is no number, or could be two."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u200b", "")
    text = text.strip("'=\"")  # a spreadsheet's ways to keep a number as text
    text = re.sub(r"(?<=\d)[ '](?=\d{3}\b)| (?=%)", "", text)  # between thousands, or before a % sign
    digits = text.removesuffix("%")
    if "," in digits and "." in digits:
        thousands_mark = min(",.", key=digits.rfind)
        digits = digits.replace(thousands_mark, "")
    elif _THOUSANDS_MARKED_BY[","].fullmatch(digits) and not decimal_commas:
        digits = digits.replace(",", "")
    elif _THOUSANDS_MARKED_BY["."].fullmatch(digits) and decimal_commas:
        return np.nan
    digits = digits.replace(",", ".")
    if not re.fullmatch(_PLAIN_NUMBER, digits):
        return np.nan
    if not text.endswith("%"):
        return float(digits)
    if "e" in digits.lower():
        return float(digits) / 100
    return float(f"{digits}e-2")  # dividing would round, and 12.3% would not equal 0.123


def canonical(name: object) -> str:
    """Return a name with plain spacing, and 1 for the 1.0 that a spreadsheet may have made of it."""
    text = " ".join(unicodedata.normalize("NFC", str(name)).replace("\u200b", "").split())
    number = _ZERO_DECIMALS.fullmatch(text)
    if number is None:
        return text
    whole = number["whole"]
    if re.fullmatch(r"[-+]?\d+", whole):
        return whole
    if number["decimal_mark"] in whole:  # as in 1,000,000, which has no decimals
        return text
    return _without_thousands_marks(whole) or text


def _without_thousands_marks(text: str) -> str | None:
    """Return 1001 for 1,001 or 1 001, or None if the text is no whole number with such marks."""
    for mark, pattern in _THOUSANDS_MARKED_BY.items():
        if mark in text and pattern.fullmatch(text):
            return text.replace(mark, "")
    return None


def names(sheet: Sheet, column: str, fold_case: bool = False) -> "pd.Series[Any]":
    """Read a column as names, with None for an empty cell. `fold_case` makes Cat and cat one name."""
    codes, distinct = pd.factorize(_one_value_per_row(sheet, column), use_na_sentinel=False)
    spellings = np.array([_name_or_none(cell) for cell in distinct], dtype=object)
    if doubtful := _doubtful_thousands(distinct, spellings):
        row = int((codes == doubtful[0]).argmax())
        problem = "could be a whole number with a thousands mark; if it is, write it as plain digits"
        raise sheet.fault(column, row, f"{distinct[doubtful[0]]!r} {problem}")
    column_names = pd.Series(spellings[codes], dtype=object)
    if fold_case:
        return in_commonest_case(column_names)
    return column_names


def _doubtful_thousands(distinct: Iterable[Any], spellings: Collection[str | None]) -> list[int]:
    """Find the cells whose thousands mark may make two names of one number, or one name of two numbers.

    1,001 is doubtful beside 1001. And 2,000, which is read as 2, is doubtful beside any plain digits, since a
    column that was saved with three decimals has them in every cell. `spellings` holds the cells' names.
    """
    texts = [str(cell) for cell in distinct]
    has_plain_digits = any(text.isdecimal() for text in texts)
    all_names = set(spellings)
    doubtful = []
    for place, (text, name) in enumerate(zip(texts, spellings, strict=True)):
        digits = _without_thousands_marks(name or "")
        is_written_both_ways = digits is not None and digits in all_names
        may_be_shortened_wrongly = has_plain_digits and _ROUND_THOUSANDS.fullmatch(text) is not None
        if is_written_both_ways or may_be_shortened_wrongly:
            doubtful.append(place)
    return doubtful


def _name_or_none(cell: Any) -> str | None:
    if pd.isna(cell):
        return None
    return canonical(cell) or None


def in_commonest_case(texts: "pd.Series[Any]") -> "pd.Series[Any]":
    """Give texts that differ only in case the spelling that is commonest among them."""
    codes, distinct = pd.factorize(texts, use_na_sentinel=False)
    spellings = np.full(len(distinct), None, dtype=object)
    commonest: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        text = distinct[code]
        if isinstance(text, str):
            spellings[code] = commonest.setdefault(text.casefold(), text)
    return pd.Series(spellings[codes], dtype=object)
