"""Writes the CSV tables of reports and of the mutation study, so that a spreadsheet can open them safely."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows under the first one's keys.

    NaN becomes an empty cell. Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, rows[0] if rows else ()))
        writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    if isinstance(value, float) and math.isnan(value):
        return None
    return value
