"""Finds the rows of a table that sum up other rows: a total, a subtotal or a mean.

Such a row is no prediction, so `rows.py` refuses it. It shows in one of two ways. Its caption stands at an
end of the table, or its label and its output both match the sum or the mean of other rows more closely than
chance would have it.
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
_BY_CHANCE_IF_CALLED_SO = 0.5  # the same for a row whose text says "total", which needs less proof
_MOST_DECIMALS = 8
_FLOAT_ERROR = 1e-6  # relative
_LEAST_ROWS = 3  # a sum of two, and those two


class _Candidates(NamedTuple):
    """Holds rows that may be summaries and, for each, the sum of the rows that it would sum up."""

    rows: Integers
    sums: Floats  # `[rows, 2]`, of the label and the output
    counts: Floats  # likewise, of the cells that hold a number

    @property
    def means(self) -> Floats:
        return np.asarray(self.sums / self.counts.clip(1))


class _TextClues(NamedTuple):
    """Holds what each row's text says of its being a summary."""

    has_caption: Flags  # at an end of the table
    says_total: Flags
    is_marked: Flags  # by any mention of a summary, or by a blank


def summary_rows(sheet: Sheet, label: str, output: str) -> Flags:
    """Flag the rows that are seen to sum up others. Where there are many, some may be missed."""
    clues = _text_clues(sheet)
    is_summary = clues.has_caption.copy()
    if not all(isinstance(sheet.columns[name], pd.Series) for name in (label, output)):
        return is_summary
    values = np.column_stack([cells.numbers_or_nan(sheet.columns[name]) for name in (label, output)])
    values[~(np.abs(values) <= MAX_MAGNITUDE)] = np.nan
    if np.isfinite(values).all(axis=1).sum() < _LEAST_ROWS:
        return is_summary
    table = _Numbers(values)
    rows = np.arange(len(values))
    top = np.zeros_like(rows)

    above_last = table.all_but(rows[-1:])
    below_first = table.all_but(rows[:1])
    above_each = table.between(rows, top, rows)
    for candidates in (above_last, below_first, above_each):
        is_summary[table.rows_with_sum(candidates)] = is_summary[table.rows_with_mean(candidates)] = True
    is_summary[table.rows_with_sum(table.all_but(rows))] = True  # a total that was sorted into the table
    is_summary[table.rows_with_sum(table.between(top, top + 1, rows + 1))] = True  # a subtotal above its rows
    is_summary[table.rows_with_sum(above_last._replace(sums=above_last.sums / 2))] = (
        True  # a total under subtotals
    )

    for candidates in table.around(clues.is_marked):
        is_summary[table.rows_with_sum(candidates)] = is_summary[table.rows_with_mean(candidates)] = True
    for candidates in table.around(clues.says_total):
        is_summary[table.rows_with_sum(candidates, by_chance=_BY_CHANCE_IF_CALLED_SO)] = True
    return is_summary


def _text_clues(sheet: Sheet) -> _TextClues:
    """Look through every column of text for captions, mentions of a summary, and blanks."""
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
    # The ends are the first row, and the unbroken run of mentions at the bottom.
    is_at_an_end = np.logical_and.accumulate(is_mentioned[::-1])[::-1]
    is_at_an_end[0] = True
    return _TextClues(is_caption & is_at_an_end, says_total, is_mentioned | is_blank)


class _Numbers:
    """Holds a table's labels and outputs, and tests whether a row is the sum or the mean of others.

    The values are `[rows, 2]` numbers, with NaN for any other cell. A step is the unit of a number's last
    decimal, such as 0.01, and bounds how far rounding has moved it.
    """

    def __init__(self, values: Floats) -> None:
        self._values = values
        self._sums = np.vstack([[0, 0], np.nancumsum(values, axis=0)])
        self._counts = np.vstack([[0, 0], np.isfinite(values).cumsum(axis=0)]).astype(np.float64)
        decimals = np.full(values.shape, _MOST_DECIMALS)
        for places in reversed(range(_MOST_DECIMALS)):
            decimals[values.round(places) == values] = places
        usual = np.quantile(decimals, 0.75, axis=0, method="lower")
        self._usual_step = 10.0**-usual
        self._steps = 10.0 ** -np.maximum(decimals, usual)
        # A row that occurs twice is taken for a prediction. So are zeros, which any symmetric series sums to.
        self._can_sum_up = ~pd.DataFrame(values).duplicated(keep=False).to_numpy() & values.any(axis=1)
        self._grid_steps = np.column_stack([_grid_steps(column) for column in values.T])

        # A total lies far from the other labels, so few rows had the same chance to match as it had.
        label, output = values.T
        distances = pd.Series(np.abs(label - np.nanmedian(label)))
        self._n_as_far_out = distances.rank(method="max", ascending=False).to_numpy()

        # An output follows its label. Once the label matches, only the rest of the output is left to chance.
        ratio = _spread(output) / (_spread(label) or 1)
        slope = min((0, 1, ratio, -ratio), key=lambda slope: _spread(output - slope * label))
        self._to_label_and_rest = np.array([[1, -slope], [0, 1]])
        self._spreads = np.array([_spread(label), _spread(output - slope * label)])

    def between(self, rows: Integers, starts: Integers, stops: Integers) -> _Candidates:
        """Pair each of these rows with the rows from its start up to its stop."""
        sums = self._sums[stops] - self._sums[starts]
        return _Candidates(rows, sums, self._counts[stops] - self._counts[starts])

    def all_but(self, rows: Integers) -> _Candidates:
        """Pair each of these rows with all the other rows."""
        sums = self._sums[-1] - self._values[rows]
        counts = np.tile(self._counts[-1] - 1, (len(rows), 1))
        return _Candidates(rows, sums, counts)

    def around(self, is_marked: Flags) -> list[_Candidates]:
        """Pair each marked row in three ways: up to the last mark, down to the next, and with all."""
        rows = np.flatnonzero(is_marked)
        bounds = np.concatenate([[-1], rows, [len(is_marked)]])
        above = self.between(rows, bounds[:-2] + 1, rows)
        below = self.between(rows, rows + 1, bounds[2:])
        return [above, below, self.all_but(rows)]

    def rows_with_sum(self, candidates: _Candidates, by_chance: float = _BY_CHANCE) -> Integers:
        """Return the candidates that hold their sum, more closely than by chance."""
        rounding = self._usual_step * np.sqrt(candidates.counts)
        return self._matching(candidates, candidates.sums, rounding, by_chance)

    def rows_with_mean(self, candidates: _Candidates) -> Integers:
        """Return the candidates that hold their mean, more closely than by chance."""
        return self._matching(candidates, candidates.means, self._usual_step / 2, _BY_CHANCE)

    def _matching(
        self, candidates: _Candidates, expected: Floats, rounding: Floats, by_chance: float
    ) -> Integers:
        """Find the rows that lie nearer to `expected` than a prediction would by chance."""
        gap = np.abs(self._values[candidates.rows] - expected)
        is_near = gap <= self._steps[candidates.rows] / 2 + rounding + _FLOAT_ERROR * np.abs(expected)
        hits = np.flatnonzero(is_near[:, 0] & is_near[:, 1])
        near = _Candidates(candidates.rows[hits], candidates.sums[hits], candidates.counts[hits])
        chance = self._chance(near, expected[hits], gap[hits])
        is_possible = (near.counts >= 2).all(axis=1) & self._can_sum_up[near.rows]
        n_tries = np.minimum(len(candidates.rows), self._n_as_far_out[near.rows])
        matched: Integers = near.rows[is_possible & (chance * n_tries < by_chance)]
        return matched

    def _chance(self, near: _Candidates, expected: Floats, gap: Floats) -> Floats:
        """Estimate how often a prediction would lie within `gap` of what is expected.

        For each of the two columns, that is the width that counts as a match (`window`) over the width in
        which a prediction could have fallen (`reach`). The two chances are multiplied.
        """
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
