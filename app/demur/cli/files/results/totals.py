"""Finding a row that sums up other rows: a total, a subtotal or a mean, with or without a caption.

Such a row is no prediction. It shows in one of two ways. Its caption stands at an end of the table, or its
label and its output both match the sum or the mean of other rows more closely than chance would have it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from demur.cli.files.results import cells
from demur.cli.files.results.sheets import Sheet
from demur_core.arrays import Flags, Floats, Integers
from demur_core.checks import MAX_MAGNITUDE

_TOTAL = (
    r"(?:grand|sub|overall)?\W*(?:totals?|totale|totaal)|gesamt\w*|\w*summe|somme|suma|合计|总计|合計|итого"
)
_SUMMARY = rf"{_TOTAL}|sum|all|overall|mean|average|avg|median|mittelwert|durchschnitt|moyenne|promedio"
_CAPTION = rf"(?:\W*(?:{_SUMMARY})\W*(?:\(.*\))?|(?:\S+ ){{1,2}}(?:sub)?total:?)"  # or such as "North Total"
# These count only beside a caption, or with matching numbers.
_MENTION = rf"(?:^|[^a-z])(?:{_SUMMARY}|min|max|count|std|sd|stdev)(?:$|[^a-z])|^\d\d%$"
_LONGEST_CAPTION = 60  # characters
_BY_CHANCE = 0.003  # how seldom a table of true predictions may match in each of the ways
_BY_CHANCE_IF_CALLED_SO = 0.5
_MOST_DECIMALS, _FLOAT_ERROR = 8, 1e-6


class _Others(NamedTuple):
    """For each of some rows, the other rows that it may sum up."""

    rows: Integers
    sums: Floats  # `[rows, 2]`, of the label and the output
    counts: Floats  # likewise, of the cells that hold a number

    @property
    def means(self) -> Floats:
        return np.asarray(self.sums / self.counts.clip(1))


class _Marks(NamedTuple):
    """What the rows' text says of them."""

    has_caption: Flags  # at an end of the table
    says_total: Flags
    is_marked: Flags  # by any mention of a summary, or by a blank


def summary_rows(sheet: Sheet, label: str, output: str) -> Flags:
    """Flag the rows that are seen to sum up others. Where there are many, some may be missed."""
    marks = _marks(sheet)
    found = marks.has_caption.copy()
    if not all(isinstance(sheet.columns[name], pd.Series) for name in (label, output)):
        return found
    values = np.column_stack([cells.numbers_or_nan(sheet.columns[name]) for name in (label, output)])
    values[~(np.abs(values) <= MAX_MAGNITUDE)] = np.nan
    if np.isfinite(values).all(axis=1).sum() < 3:
        return found
    table, rows = _Numbers(values), np.arange(len(values))
    first, last, top = rows[:1], rows[-1:], np.zeros_like(rows)

    above_last = table.all_but(last)
    for others in (above_last, table.all_but(first), table.between(rows, top, rows)):
        found[table.summing(others)] = found[table.averaging(others)] = True
    found[table.summing(table.all_but(rows))] = True  # a total that was sorted into the table
    found[table.summing(table.between(top, top + 1, rows + 1))] = True  # a subtotal above its rows
    found[table.summing(above_last._replace(sums=above_last.sums / 2))] = True  # a total under subtotals

    for others in table.around(marks.is_marked):
        found[table.summing(others)] = found[table.averaging(others)] = True
    for others in table.around(marks.says_total):
        found[table.summing(others, by_chance=_BY_CHANCE_IF_CALLED_SO)] = True
    return found


def _marks(sheet: Sheet) -> _Marks:
    is_caption, says_total, is_mentioned, is_blank = np.zeros((4, len(sheet.lines)), np.bool_)
    for column in (*sheet.columns.values(), *sheet.unused.values()):
        if not isinstance(column, pd.Series) or pd.api.types.is_numeric_dtype(column):
            continue
        is_blank |= (column == "").to_numpy()
        texts = column[column.str.len() <= _LONGEST_CAPTION].str.lower()
        mentions = texts[texts.str.contains(_MENTION)]
        is_mentioned[mentions.index] = True
        captions = mentions[mentions.str.fullmatch(_CAPTION)]
        says_total[captions.index[captions.str.contains(_TOTAL)]] = True
        # One that recurs may be a class or a category, such as the rating "average".
        is_caption[captions.drop_duplicates(keep=False).index] = True
    is_at_an_end = np.logical_and.accumulate(is_mentioned[::-1])[::-1]
    is_at_an_end[0] = True
    return _Marks(is_caption & is_at_an_end, says_total, is_mentioned | is_blank)


class _Numbers:
    """A table's labels and outputs, as `[rows, 2]` numbers with NaN for any other cell."""

    def __init__(self, values: Floats) -> None:
        self._values = values
        self._sums = np.vstack([[0, 0], np.nancumsum(values, axis=0)])
        self._counts = np.vstack([[0, 0], np.isfinite(values).cumsum(axis=0)]).astype(np.float64)
        decimals = np.full(values.shape, _MOST_DECIMALS)
        for places in reversed(range(_MOST_DECIMALS)):
            decimals[values.round(places) == values] = places
        usual = np.quantile(decimals, 0.75, axis=0, method="lower")
        self._usual_step, self._steps = 10.0**-usual, 10.0 ** -np.maximum(decimals, usual)
        # A row that occurs twice is a prediction that does, and zeros are the sum of any symmetric series.
        self._can_sum_up = ~pd.DataFrame(values).duplicated(keep=False).to_numpy() & values.any(axis=1)
        self._grid_steps = np.column_stack([_grid_steps(column) for column in values.T])
        # An output follows its label. Once the label matches, only the rest of the output is left to chance.
        label, output = values.T
        self._n_as_far_out = (
            pd.Series(np.abs(label - np.nanmedian(label))).rank(method="max", ascending=False).to_numpy()
        )
        ratio = _spread(output) / (_spread(label) or 1)
        slope = min((0, 1, ratio, -ratio), key=lambda slope: _spread(output - slope * label))
        self._to_label_and_rest = np.array([[1, -slope], [0, 1]])
        self._spreads = np.array([_spread(label), _spread(output - slope * label)])

    def between(self, rows: Integers, starts: Integers, stops: Integers) -> _Others:
        sums = self._sums[stops] - self._sums[starts]
        return _Others(rows, sums, self._counts[stops] - self._counts[starts])

    def all_but(self, rows: Integers) -> _Others:
        return _Others(
            rows, self._sums[-1] - self._values[rows], np.tile(self._counts[-1] - 1, (len(rows), 1))
        )

    def around(self, is_marked: Flags) -> list[_Others]:
        """Give each marked row those up to the previous mark, those down to the next, and all others."""
        rows = np.flatnonzero(is_marked)
        bounds = np.concatenate([[-1], rows, [len(is_marked)]])
        above, below = self.between(rows, bounds[:-2] + 1, rows), self.between(rows, rows + 1, bounds[2:])
        return [above, below, self.all_but(rows)]

    def summing(self, others: _Others, by_chance: float = _BY_CHANCE) -> Integers:
        """Find the rows that hold the sum of their others, more closely than by chance."""
        rounding = self._usual_step * np.sqrt(others.counts)
        return self._matching(others, others.sums, rounding, by_chance)

    def averaging(self, others: _Others) -> Integers:
        """Find those that hold their mean."""
        return self._matching(others, others.means, self._usual_step / 2, _BY_CHANCE)

    def _matching(self, others: _Others, expected: Floats, rounding: Floats, by_chance: float) -> Integers:
        """Find the rows that lie nearer to `expected` than a prediction would by chance."""
        gap = np.abs(self._values[others.rows] - expected)
        is_near = gap <= self._steps[others.rows] / 2 + rounding + _FLOAT_ERROR * np.abs(expected)
        found = np.flatnonzero(is_near[:, 0] & is_near[:, 1])
        near = _Others(others.rows[found], others.sums[found], others.counts[found])
        chance = self._chance(near, expected[found], gap[found])
        can_be = (near.counts >= 2).all(axis=1) & self._can_sum_up[near.rows]
        n_tries = np.minimum(len(others.rows), self._n_as_far_out[near.rows])
        matched: Integers = near.rows[can_be & (chance * n_tries < by_chance)]
        return matched

    def _chance(self, near: _Others, expected: Floats, gap: Floats) -> Floats:
        """Estimate how often a prediction would lie within `gap` of what is expected."""
        window = np.maximum(np.maximum(2 * gap, self._steps[near.rows]), self._grid_steps[near.rows])
        reach = np.maximum(self._spreads, np.abs((expected - near.means) @ self._to_label_and_rest))
        return np.asarray((window / np.maximum(reach, window)).prod(axis=1))


def _grid_steps(values: Floats) -> Floats:
    """Give the step of an even series for the values that belong to it, and 0 for others.

    Such a value matches a sum of its series as easily as if it were rounded to that step.
    """
    distinct, place = np.unique(values, return_inverse=True)
    gaps = np.diff(distinct, prepend=np.nan, append=np.nan)
    if not np.isfinite(gaps).any():
        return np.zeros(len(values))
    step = np.nanmedian(gaps)
    is_step = np.isclose(gaps, step, rtol=0.01, atol=0)
    return np.where(is_step[place] | is_step[place + 1], step, 0)


def _spread(values: Floats) -> float:
    """Give the interquartile range, which a total among the values does not move."""
    lower, upper = np.nanquantile(values, [0.25, 0.75])
    return float(upper - lower)
