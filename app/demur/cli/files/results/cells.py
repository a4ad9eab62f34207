"""A column's cells as numbers or as names, however they are spelt."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.results.sheets import Sheet
from demur.errors import excerpt
from demur_core.arrays import Floats, Integers
from demur_core.checks import MAX_MAGNITUDE

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "\\n")
_PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_SHOWS_COMMAS = r"\d,(?:\d{1,2}|\d{4,})$|^-?0,"
_SHOWS_POINTS = r"\.\d|,\d{3},"


def _single(sheet: Sheet, column: str) -> "pd.Series[Any]":
    cells = sheet.columns[column]
    if not isinstance(cells, pd.Series):
        raise sheet.fault(column, None, "must have one value to a row; for one-hot labels, save their argmax")
    return cells


def is_missing(sheet: Sheet, column: str, words: bool) -> "np.ndarray[Any, Any]":
    """`words` such as NA count too. They do not for a name, which may be just that."""
    cells = sheet.columns[column]
    if not isinstance(cells, pd.Series):
        return np.asarray(pd.isna(cells).any(axis=1))
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna().to_numpy()
    return (cells.str.lower().isin(MISSING) if words else cells == "").to_numpy()


def uses_decimal_commas(sheet: Sheet, probability_columns: list[str]) -> bool:
    """A probability has no thousands, so its commas tell how the whole file is written."""
    columns = (sheet.columns[name] for name in probability_columns)
    return any(
        pd.api.types.is_string_dtype(cells) and cells.str.contains(",", regex=False).any()
        for cells in columns
    )


def infer_decimal_commas(sheet: Sheet, columns: list[str]) -> bool:
    """For amounts, where 1,234 may be either. Some other cell must then show how the file is written."""
    texts = {
        name: sheet.columns[name] for name in columns if pd.api.types.is_string_dtype(sheet.columns[name])
    }
    texts = {name: cells for name, cells in texts.items() if isinstance(cells, pd.Series)}
    with_commas = {name: cells[cells.str.contains(r"\d,\d")] for name, cells in texts.items()}
    doubtful = {name: cells.str.fullmatch(r"\D*[1-9]\d{0,2},\d{3}\D*") for name, cells in with_commas.items()}
    if any(
        cells[~doubtful[name]].str.fullmatch(r"[^,]*,[^,.]*").any() for name, cells in with_commas.items()
    ):
        return True
    for name, flags in doubtful.items():
        if flags.any() and not any(cells.str.contains(_SHOWS_POINTS).any() for cells in texts.values()):
            row = int(flags.idxmax())
            problem = "could have a thousands mark or a decimal comma; save the numbers without grouping"
            raise sheet.fault(name, row, f"{excerpt(texts[name][row], 40)!r} {problem}")
    for name, cells in texts.items():
        grouped, small = cells.str.fullmatch(_GROUPED["."]), cells.str.fullmatch(r"[-+]?\d{1,3}")
        if grouped.any() and small.any() and (grouped | small).all():  # as 987 stands beside 1.234
            row = int(grouped.idxmax())
            raise sheet.fault(name, row, f"{cells[row]!r} could have a thousands mark or a decimal point")
    return False


def numbers(
    sheet: Sheet, column: str, decimal_commas: bool, or_none: bool = False
) -> "pd.Series[Any] | None":
    """NaN where a cell is missing. With `or_none`, a column in which no cell is a number gives None."""
    cells = _single(sheet, column)
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        values, unread = _parsed(cells, decimal_commas)
        if len(unread):
            if or_none and np.isnan(values).all():
                return None
            text = cells.iloc[unread[0]]
            why = (
                "could have a thousands mark or a decimal point"
                if _GROUPED["."].fullmatch(text)
                else "is not a number"
            )
            raise sheet.fault(column, int(unread[0]), f"{excerpt(text, 40)!r} {why}")
    if (too_large := np.abs(values) > MAX_MAGNITUDE).any():
        raise sheet.fault(column, int(too_large.argmax()), "is infinite or too large")
    return pd.Series(values)


def numbers_or_nan(cells: "pd.Series[Any]") -> Floats:
    """Read a column before its rows are chosen, and so refuse nothing: NaN stands for any other cell."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan)
    return _parsed(cells, decimal_commas=bool(cells.str.contains(_SHOWS_COMMAS).any()))[0]


def _parsed(cells: "pd.Series[Any]", decimal_commas: bool) -> tuple[Floats, Integers]:
    """Give the numbers, and the rows whose cell is neither a number nor missing."""
    spelt = cells.str.replace(",", ".", regex=False) if decimal_commas else cells
    plain = spelt.str.fullmatch(_PLAIN) & ~(decimal_commas & cells.str.contains(".", regex=False))
    values = spelt.where(plain, "nan").astype(np.float64).to_numpy(copy=True)
    not_plain = np.flatnonzero(~plain)
    odd = not_plain[~cells.iloc[not_plain].str.lower().isin(MISSING)]
    codes, distinct = pd.factorize(cells.iloc[odd])
    values[odd] = np.array([_number(text, decimal_commas) for text in distinct], dtype=np.float64)[codes]
    return np.asarray(values, np.float64), odd[np.isnan(values[odd])].astype(np.int64)


def _number(text: str, decimal_commas: bool) -> float:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u200b", "").strip("'=\"")
    text = re.sub(r"(?<=\d)[ '](?=\d{3}\b)| (?=%)", "", text)
    digits, percent = text.removesuffix("%"), text.endswith("%")
    if "," in digits and "." in digits:
        grouping = "," if digits.rfind(",") < digits.rfind(".") else "."
        digits = digits.replace(grouping, "")
    elif _GROUPED[","].fullmatch(digits) and not decimal_commas:
        digits = digits.replace(",", "")
    elif _GROUPED["."].fullmatch(digits) and decimal_commas:
        return np.nan
    digits = digits.replace(",", ".")
    if not re.fullmatch(_PLAIN, digits):
        return np.nan
    return (
        float(f"{digits}e-2")
        if percent and "e" not in digits.lower()
        else float(digits) / (100 if percent else 1)
    )


def canonical(name: object) -> str:
    """One spelling for a name that a spreadsheet may have turned from 1 into 1.0."""
    text = " ".join(unicodedata.normalize("NFC", str(name)).replace("\u200b", "").split())
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", text)


def names(sheet: Sheet, column: str, fold_case: bool = False) -> "pd.Series[Any]":
    """None where a cell is empty. With `fold_case`, each name takes its commonest spelling."""
    codes, distinct = pd.factorize(_single(sheet, column), use_na_sentinel=False)
    spelt = [None if pd.isna(each) else canonical(each) or None for each in distinct]
    found = pd.Series(np.array(spelt, dtype=object)[codes], dtype=object)
    return in_commonest_case(found) if fold_case else found


def in_commonest_case(found: "pd.Series[Any]") -> "pd.Series[Any]":
    codes, distinct = pd.factorize(found, use_na_sentinel=False)
    spelt = np.full(len(distinct), None, dtype=object)
    commonest: dict[str, str] = {}
    for number in np.argsort(-np.bincount(codes), kind="stable"):
        if isinstance(name := distinct[number], str):
            spelt[number] = commonest.setdefault(name.casefold(), name)
    return pd.Series(spelt[codes], dtype=object)
