"""Finds the wanted columns in a CSV, TSV, xlsx, Parquet or npz file, and gives them as a `Sheet`.

Every reader of tables starts here. The wanted names show where the header is and what the separator is, so
titles above the header do no harm. Cells stay text; `cells.py` reads them as numbers or names.
"""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from demur.cli.files.independence import is_telling
from demur.cli.files.places import Places
from demur.cli.files.records import codec_for, decoding, refuse_other_formats
from demur.errors import FileError, excerpt

_HEADER_WITHIN = 100  # rows; what stands above the header is a title
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
# The fields of a request that have an entry for each row.
_REQUEST_LISTS = (
    *("probs", "logits", "values", "predictions", "variances", "lower", "upper"),
    *("labels", "correct", "segments", "subjects"),
)
_NumberedRows = Iterator[tuple[int, Sequence[str]]]  # each row's line, and its cells
_COMMENT_STARTS = ("#", "```")  # the second is the fence around a table that was copied from a chat
_SEPARATORS = ",;\t|"


@dataclass
class Sheet:
    """Holds the columns that were read from a table, and where in the file each row stands."""

    path: Path
    # By the names that were asked for: text, numbers, or from an array file perhaps a matrix.
    columns: dict[str, Any]
    lines: Sequence[int]  # of each row, in the file
    row_word: str = "line"  # what messages call a row
    notes: list[str] = field(default_factory=list)
    # The other columns that could show a subject, a split or a total. Plain measurements are left out.
    unused: dict[str, "pd.Series[Any]"] = field(default_factory=dict)

    def fault(self, column: str, row: int | None, problem: str) -> FileError:
        """Make the error for a problem with one cell or, where `row` is None, with a whole column."""
        where = "" if row is None else f", {self.row_word} {self.lines[row]}"
        return FileError(f"{self.path.name}{where}, column {column!r}: {problem}.")

    def places(self) -> Places:
        """Say where the entries of a request that is made from these rows stand in the file."""
        start = f"{self.path.name}, {self.row_word}"
        lines = self.lines  # so that the Places do not keep the columns alive
        return Places(self.path.name, _REQUEST_LISTS, lambda _, row, __: f"{start} {lines[row]}")


class _Header(NamedTuple):
    """A row that may be the header."""

    n_wanted: int  # how many of the wanted names it has
    line: int
    cells: Sequence[str]

    @property
    def fit(self) -> tuple[int, int]:
        """The row's rank as a header: first by the wanted names, then by its filled cells."""
        return self.n_wanted, sum(map(bool, self.cells))


def read_sheet(
    path: Path,
    wanted: Sequence[str],
    encoding: str = "utf-8",
    tab: str | None = None,
    optional: Sequence[str] = (),
) -> Sheet:
    """Read the wanted columns and, of a text file or a workbook, those of the optional ones that it has."""
    suffix = path.suffix.lower()
    if path.is_file() and path.stat().st_size == 0:
        raise FileError(f"{path.name} is empty.")
    if suffix == ".npz" and path.is_file() and not zipfile.is_zipfile(path):
        raise FileError(f"{path.name} is not an npz archive.")
    refuse_other_formats(path, "Save it as .xlsx or .csv.")
    if suffix in (".xlsx", ".xlsm"):
        sheet = _read_workbook(path, wanted, tab, optional)
    elif suffix in (".npz", ".parquet", ".pq"):
        sheet = _read_arrays(path, wanted)
    else:
        sheet = _read_text(path, wanted, encoding, optional)
    if len(sheet.lines) == 0:
        raise FileError(f"{path.name} has no rows under its header.")
    return sheet


def _folded(name: str) -> str:
    """Strip a heading of case and of the marks between its words."""
    return re.sub(r"[\s_\ufeff\u200b-]+", "", name).casefold()


def _places_of(header: Sequence[str], name: str) -> list[int]:
    """List the columns that have this name exactly or, if none does, but for case and spacing."""
    exact = [place for place, cell in enumerate(header) if cell.strip() == name]
    return exact or [place for place, cell in enumerate(header) if _folded(cell) == _folded(name)]


def _locate(path: Path, header: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """Return the place of each wanted column. Refuse one that is missing, or is there twice."""
    found = {name: _places_of(header, name) for name in wanted}
    for name, places in found.items():
        if len(places) > 1:
            raise FileError(f"{path.name} has {len(places)} columns called {name!r}. Rename all but one.")
        if not places:
            listed = excerpt(", ".join(cell.strip() for cell in header if cell.strip()), 300) or "none"
            raise FileError(f"{path.name} has no column {name!r}. Its columns are: {listed}.")
    return {name: places[0] for name, places in found.items()}


def _best_header(rows: _NumberedRows, wanted: Sequence[str]) -> _Header:
    """Find the first row with all the wanted names or, for an error to list, the one that fits best."""
    candidates = [
        _Header(sum(bool(_places_of(cells, name)) for name in wanted), line, cells)
        for line, cells in islice(rows, _HEADER_WITHIN)
    ]
    for candidate in candidates:
        if candidate.n_wanted == len(wanted):
            return candidate
    return max(candidates, key=lambda candidate: candidate.fit, default=_Header(0, 0, ()))


def _unused_places(
    header: Sequence[str], used: Iterable[int], holds_numbers: Sequence[bool]
) -> dict[str, int]:
    """Return the places of the unwanted columns that could show a subject, a split or a total.

    Those are the columns of text, those with a telling name, and the first, which may hold a total's caption.
    """
    places: dict[str, int] = {}
    taken = set(used)
    for place, (heading, is_numeric) in enumerate(zip(header, holds_numbers, strict=True)):
        name = heading.strip()
        if place not in taken and (place == 0 or not is_numeric or is_telling(name)):
            if name in places:
                name = f"{name} ({place + 1})"
            places[name] = place
    return places


def _sheet_under(
    path: Path,
    rows: _NumberedRows,
    header_line: int,
    header: Sequence[str],
    wanted: Sequence[str],
    optional: Sequence[str],
) -> Sheet:
    """Gather the wanted columns, and the others that are worth reading, from the rows under the header."""
    places = _locate(path, header, [*wanted, *(name for name in optional if _places_of(header, name))])
    rows = dropwhile(lambda row: row[0] <= header_line or _is_blank(row[1]), rows)
    first_line, first_cells = next(rows, (0, ()))
    first_row = _padded(first_cells, header)[: len(header)]
    holds_numbers = [bool(_NUMBER.fullmatch(cell)) for cell in first_row]
    unused = _unused_places(header, places.values(), holds_numbers)
    places_to_read = sorted({*places.values(), *unused.values()})
    width = max(place + 1 for place, cell in enumerate(header) if cell.strip())
    is_text = not path.suffix.lower().startswith(".xls")

    lines = []
    skipped = []
    in_row_order = []  # the cells that are read, of one row after another
    for line, cells in chain([(first_line, first_cells)], rows):
        if _is_blank(cells):
            continue
        is_comment = cells[0].startswith(_COMMENT_STARTS) and not any(cells[1:])
        if is_comment or cells == header:
            skipped.append(line)
            continue
        if not len(cells) == width == len(header):
            if is_text and (len(cells) <= max(places.values()) or not _is_blank(cells[width:])):
                raise FileError(
                    f"{path.name}, line {line}: it has {len(cells)} fields, and the header {width}. "
                    "Remove it if it is no data, put quotes around a value that holds the separator, "
                    "or give every column a heading."
                )
            cells = _padded(cells, header)
        lines.append(line)
        for place in places_to_read:
            in_row_order.append(cells[place])

    texts = {
        place: pd.Series(in_row_order[number :: len(places_to_read)], dtype="str").str.strip()
        for number, place in enumerate(places_to_read)
    }
    sheet = Sheet(path, {name: texts[place] for name, place in places.items()}, lines)
    sheet.row_word = "line" if is_text else "row"
    sheet.unused = {name: texts[place] for name, place in unused.items()}
    if skipped:
        sheet.notes.append(
            f"Comments or repeated headers were passed over: {len(skipped)}, the first on line {skipped[0]}."
        )
    return sheet


def _is_blank(cells: Sequence[str]) -> bool:
    for cell in cells:  # noqa: SIM110 (this runs for every row, and a generator takes three times as long)
        if cell.strip():
            return False
    return True


def _padded(cells: Sequence[str], header: Sequence[str]) -> list[str]:
    return [*cells, *[""] * (len(header) - len(cells))]


def _has_row_names(rows: _NumberedRows, header_line: int, header: Sequence[str], is_quoted: bool) -> bool:
    """Say whether each row starts with a name that has no heading, as R writes them.

    A decimal comma or a last column with no heading makes rows longer too. So the names must be 1, 2, 3
    and so on, or else in quotes.
    """
    names = []
    for line, cells in rows:
        if line > header_line and cells:
            if len(cells) != len(header) + 1:
                return False
            names.append(cells[0])
    are_counted = names == [str(number + 1) for number in range(len(names))]
    return len(set(names)) == len(names) > 1 and (are_counted or is_quoted)


def _read_text(path: Path, wanted: Sequence[str], encoding: str, optional: Sequence[str]) -> Sheet:
    """Read a text file, with whichever separator makes the wanted names appear as cells."""
    csv.field_size_limit(2**31 - 1)

    def opened() -> TextIO:
        return path.open(encoding=codec_for(path, encoding), newline="")

    def starts_as_in_r(header_line: int) -> bool:
        """Say whether the headings and the first row's name are quoted, and its numbers are not."""
        with opened() as file:
            lines = islice(file, header_line - 1, None)
            header = next(lines, "")
            row = next(lines, "")
        has_bare_number = bool(re.search(r"[\s,;][-\d.]+\b", row))
        return header.startswith('"') and row.startswith('"') and has_bare_number

    def rows(delimiter: str, strict: bool) -> _NumberedRows:
        """Read the file from its start. With `strict`, refuse quotes that do not pair up."""
        with opened() as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise FileError(f"{path.name}, line {line}: its quotes do not pair up ({error}).") from None

    with decoding(path.name, encoding, "Save it as CSV UTF-8, or give --encoding, such as cp1252."):
        headers = {mark: _best_header(rows(mark, strict=False), wanted) for mark in _SEPARATORS}
        delimiter = max(headers, key=lambda mark: headers[mark].fit)
        if headers[delimiter].n_wanted < len(wanted):  # R parts its quoted cells with spaces
            headers[" "] = _best_header(rows(" ", strict=False), wanted)
            if headers[" "].n_wanted == len(wanted) and starts_as_in_r(headers[" "].line):
                delimiter = " "
        _, line, headings = headers[delimiter]
        if line and _has_row_names(rows(delimiter, strict=True), line, headings, starts_as_in_r(line)):
            headings = ["", *headings]
        return _sheet_under(path, rows(delimiter, strict=True), line, headings, wanted, optional)


@contextmanager
def unreadable_as(path: Path, form: str) -> Iterator[None]:
    """Refuse a damaged file in plain words, whichever error its library raises."""
    try:
        yield
    except (FileError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise FileError(f"{path.name} cannot be read as {form}: {excerpt(error, 150)}") from None


def _read_workbook(path: Path, wanted: Sequence[str], tab: str | None, optional: Sequence[str]) -> Sheet:
    """Read the sheet that `tab` names, or else the only one that has the wanted columns."""
    import openpyxl

    def rows(worksheet: Any) -> _NumberedRows:
        worksheet.reset_dimensions()  # some writers state too few rows
        for number, row in enumerate(worksheet.iter_rows(values_only=True), 1):
            yield number, ["" if cell is None else str(cell) for cell in row]

    with (
        unreadable_as(path, "xlsx"),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        headers = {
            worksheet.title: _best_header(rows(worksheet), wanted)
            for worksheet in book.worksheets
            if tab in (None, worksheet.title)
        }
        fitting = [title for title, header in headers.items() if header.n_wanted == len(wanted)]
        if len(fitting) > 1 or not headers:
            raise FileError(
                f"{path.name}: choose one of the sheets {', '.join(fitting or book.sheetnames)} with --sheet."
            )
        title = max(headers, key=lambda title: headers[title].fit)
        header = headers[title]
        return _sheet_under(path, rows(book[title]), header.line, header.cells, wanted, optional)


def _read_arrays(path: Path, wanted: Sequence[str]) -> Sheet:
    """Read an npz or a Parquet file, in which a column may also be a matrix with a row for each item."""
    if path.suffix.lower() == ".npz":
        arrays, unused = _from_npz(path, wanted)
    else:
        arrays, unused = _from_parquet(path, wanted)
    first = next(iter(arrays.values()))
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or len(array) != len(first):
            raise FileError(
                f"{path.name}: {name!r} has shape {list(array.shape)}; each needs one row per item."
            )
    columns = {name: _as_column(array) for name, array in arrays.items()}
    others = {name: _as_column(array) for name, array in unused.items() if len(array) == len(first)}
    return Sheet(path, columns, range(1, len(first) + 1), "row", unused=others)


def _from_npz(path: Path, wanted: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the wanted arrays, and the other columns that are worth reading."""
    with unreadable_as(path, "npz"), np.load(path) as file:
        places = _locate(path, file.files, wanted)
        unused = {}
        for place, name in enumerate(file.files):
            shape, dtype = npy_header(file.zip, file.zip.namelist()[place])
            is_column = len(shape) == 1 or shape[1:] == (1,)
            may_matter = dtype.kind in "US" or is_telling(name)
            if place in places.values() or not is_column or not may_matter:
                continue
            if dtype.hasobject:
                raise FileError(
                    f"{path.name}: {name!r} may name subjects, but holds Python objects, which are not read. "
                    "Save it with .astype(str)."
                )
            unused[name] = file[name]
        return {name: file[file.files[place]] for name, place in places.items()}, unused


def npy_header(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], "np.dtype[Any]"]:
    """Give an array's shape and type without loading it, for it may be a whole set of images."""
    with archive.open(member) as file:
        if not member.endswith(".npy") or np.lib.format.read_magic(file) != (1, 0):
            return (), np.dtype(np.void)  # later versions are written only for tables of many fields
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return shape, dtype


def _from_parquet(path: Path, wanted: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the wanted columns, and the others that are worth reading."""
    with unreadable_as(path, "Parquet"):
        frame = pd.read_parquet(path)
        index_only_counts = frame.index.names == [None] and frame.index.dtype.kind in "iu"
        frame = frame.reset_index(drop=index_only_counts)
        frame = pd.concat([frame, *(_fields_of(column) for _, column in frame.items())], axis=1)
        header = list(map(str, frame.columns))
        places = _locate(path, header, wanted)
        holds_numbers = [dtype.kind in "fiuM" for dtype in frame.dtypes]
        unused = {}
        for name, place in _unused_places(header, places.values(), holds_numbers).items():
            column = frame.iloc[:, place]
            if column.dtype != object or column.map(_is_plain).all():
                unused[name] = column
        return {name: _unnested(frame.iloc[:, place]) for name, place in places.items()}, unused


def _fields_of(column: "pd.Series[Any]") -> pd.DataFrame:
    """Give a column of records' fields as columns, with names such as `meta.user`."""
    if column.dtype != object or not any(isinstance(value, dict) for value in column):
        return pd.DataFrame(index=column.index)
    return pd.json_normalize([value or {} for value in column]).add_prefix(f"{column.name}.")


def _is_plain(value: object) -> bool:
    return not isinstance(value, np.ndarray | dict | list | bytes)


def _as_column(array: Any) -> Any:
    """Return an array as a Series of numbers or of text. A matrix of several columns stays as it is."""
    if array.ndim == 2 and array.shape[1] != 1:
        return array
    if array.dtype.kind == "f":
        return pd.Series(np.ravel(array).astype(np.float64))
    if array.dtype.kind in "iu":
        return pd.Series(np.ravel(array))
    if not isinstance(array, pd.Series):
        array = pd.Series(array.ravel().astype(str))
    return array.astype("str").where(array.notna(), "").str.strip()


def _unnested(column: "pd.Series[Any]") -> Any:
    """Return a column that has a list in each row as a matrix, and any other as it is."""
    if len(column) and isinstance(column.iloc[0], np.ndarray):
        return np.stack(column.tolist())
    return column
