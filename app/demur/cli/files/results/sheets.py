"""Finding the wanted columns in a CSV, TSV, xlsx, Parquet or npz file."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from demur.cli.files.independence import is_telling
from demur.cli.files.places import Places
from demur.cli.files.records import codec_for, decoding
from demur.errors import FileError, excerpt

_HEADER_WITHIN = 100  # rows; what stands above the header is a title
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_OF_ROWS = (
    *("probs", "logits", "values", "predictions", "variances", "lower", "upper"),
    *("labels", "correct", "segments", "subjects"),
)
Records = Iterator[tuple[int, Sequence[str]]]  # each with its line


@dataclass
class Sheet:
    path: Path
    # By the names that were asked for: text, numbers, or from an array file perhaps a matrix.
    columns: dict[str, Any]
    lines: Sequence[int]
    row_word: str = "line"
    notes: list[str] = field(default_factory=list)
    # The other columns that could show a subject, a split or a total. Plain measurements are left out.
    unused: dict[str, "pd.Series[Any]"] = field(default_factory=dict)

    def fault(self, column: str, row: int | None, problem: str) -> FileError:
        where = "" if row is None else f", {self.row_word} {self.lines[row]}"
        return FileError(f"{self.path.name}{where}, column {column!r}: {problem}.")

    def places(self) -> Places:
        """Say where the entries of a request that is made from these rows stand in the file."""
        name, row_word, lines = self.path.name, self.row_word, self.lines
        return Places(name, _OF_ROWS, lambda _, row, __: f"{name}, {row_word} {lines[row]}")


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
    if path.is_dir() and suffix not in (".parquet", ".pq"):
        raise FileError(
            f"{path.name} is a folder. Give one table of predictions, or a folder of npz files. In place of "
            "YOLO's text files, give COCO results, which Ultralytics writes with save_json=True, and "
            "--annotations."
        )
    if suffix == ".npy":
        raise FileError(
            f"{path.name}: a .npy file holds one array with no name. Save the outputs and the labels "
            "together, as with np.savez('results.npz', probs=probs, labels=labels)."
        )
    if suffix in (".xls", ".ods", ".numbers"):
        raise FileError(f"{path.name}: {suffix} files are not read. Save it as .xlsx or .csv.")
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
    return re.sub(r"[\s_\ufeff\u200b-]+", "", name).casefold()


def _places(header: Sequence[str], name: str) -> list[int]:
    exact = [place for place, cell in enumerate(header) if cell.strip() == name]
    return exact or [place for place, cell in enumerate(header) if _folded(cell) == _folded(name)]


def _fit(header: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    return sum(bool(_places(header, name)) for name in wanted), sum(map(bool, header))


def _locate(path: Path, header: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    found = {name: _places(header, name) for name in wanted}
    for name, places in found.items():
        if len(places) > 1:
            raise FileError(f"{path.name} has {len(places)} columns called {name!r}. Rename all but one.")
        if not places:
            listed = excerpt(", ".join(cell.strip() for cell in header if cell.strip()), 300) or "none"
            raise FileError(f"{path.name} has no column {name!r}. Its columns are: {listed}.")
    return {name: places[0] for name, places in found.items()}


def _best_header(records: Records, wanted: Sequence[str]) -> tuple[tuple[int, int], int, Sequence[str]]:
    """How well it fits, its line and its cells."""
    candidates = [(_fit(cells, wanted), line, cells) for line, cells in islice(records, _HEADER_WITHIN)]
    whole = [each for each in candidates if each[0][0] == len(wanted)]
    return whole[0] if whole else max(candidates, key=lambda each: each[0], default=((0, 0), 0, ()))


def _unused_places(
    header: Sequence[str], used: Iterable[int], holds_numbers: Sequence[bool]
) -> dict[str, int]:
    """Name the other columns that are worth reading. The first may hold a total's caption."""
    places: dict[str, int] = {}
    taken = set(used)
    for place, (heading, is_numeric) in enumerate(zip(header, holds_numbers, strict=True)):
        name = heading.strip()
        if place not in taken and (place == 0 or not is_numeric or is_telling(name)):
            places[f"{name} ({place + 1})" if name in places else name] = place
    return places


def _collect(
    path: Path,
    records: Records,
    header_line: int,
    header: Sequence[str],
    wanted: Sequence[str],
    optional: Sequence[str],
) -> Sheet:
    """Gather the wanted columns, and the others that are worth reading, from the rows under the header."""
    places = _locate(path, header, [*wanted, *(name for name in optional if _places(header, name))])
    records = dropwhile(lambda record: record[0] <= header_line or _is_blank(record[1]), records)
    start = list(islice(records, 1))
    first_row = _padded(start[0][1] if start else (), header)[: len(header)]
    unused = _unused_places(header, places.values(), [bool(_NUMBER.fullmatch(cell)) for cell in first_row])
    read = sorted({*places.values(), *unused.values()})
    width = max(place + 1 for place, cell in enumerate(header) if cell.strip())
    is_text = not path.suffix.lower().startswith(".xls")

    lines, skipped, in_row_order = [], [], []
    for line, cells in chain(start, records):
        if _is_blank(cells):
            continue
        if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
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
        for place in read:
            in_row_order.append(cells[place])

    texts = {
        place: pd.Series(in_row_order[number :: len(read)], dtype="str").str.strip()
        for number, place in enumerate(read)
    }
    sheet = Sheet(path, {name: texts[place] for name, place in places.items()}, lines)
    sheet.row_word = "line" if is_text else "row"
    sheet.unused = {name: texts[place] for name, place in unused.items()}
    if skipped:
        sheet.notes.append(
            f"{len(skipped)} comments or repeated headers were passed over, the first on line {skipped[0]}."
        )
    return sheet


def _is_blank(cells: Sequence[str]) -> bool:
    for cell in cells:  # noqa: SIM110 (this runs for every row, and a generator takes three times as long)
        if cell.strip():
            return False
    return True


def _padded(cells: Sequence[str], header: Sequence[str]) -> list[str]:
    return [*cells, *[""] * (len(header) - len(cells))]


def _has_row_names(records: Records, header_line: int, header: Sequence[str], is_quoted: bool) -> bool:
    """Say whether each row starts with a name that has no heading, as R writes them.

    A decimal comma or a last column with no heading makes rows longer too. So the names must be 1, 2, 3
    and so on, or else in quotes.
    """
    names = []
    for line, cells in records:
        if line > header_line and cells:
            if len(cells) != len(header) + 1:
                return False
            names.append(cells[0])
    are_counted = names == [str(number + 1) for number in range(len(names))]
    return len(set(names)) == len(names) > 1 and (are_counted or is_quoted)


def _read_text(path: Path, wanted: Sequence[str], encoding: str, optional: Sequence[str]) -> Sheet:
    csv.field_size_limit(2**31 - 1)

    def opened() -> TextIO:
        return path.open(encoding=codec_for(path, encoding), newline="")

    def starts_as_in_r(header_line: int) -> bool:
        """R quotes its headings and its row names, and not its numbers."""
        with opened() as file:
            header, row = ([*islice(file, header_line - 1, header_line + 1), "", ""])[:2]
        return header.startswith('"') and row.startswith('"') and bool(re.search(r"[\s,;][-\d.]+\b", row))

    def records(delimiter: str, strict: bool) -> Records:
        with opened() as file:
            reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise FileError(f"{path.name}, line {line}: its quotes do not pair up ({error}).") from None

    with decoding(path, encoding, "Save it as CSV UTF-8, or give --encoding, such as cp1252."):
        # The separator is the one that makes the wanted names appear as cells.
        headers = {delimiter: _best_header(records(delimiter, False), wanted) for delimiter in ",;\t|"}
        delimiter = max(headers, key=lambda each: headers[each][0])
        (n_found, _), line, header = headers[delimiter]
        if n_found < len(wanted):  # R parts its quoted cells with spaces
            spaced = _best_header(records(" ", False), wanted)
            if spaced[0][0] == len(wanted) and starts_as_in_r(spaced[1]):
                delimiter, (_, line, header) = " ", spaced
        if line and _has_row_names(records(delimiter, True), line, header, starts_as_in_r(line)):
            header = ["", *header]
        return _collect(path, records(delimiter, True), line, header, wanted, optional)


@contextmanager
def unreadable_as(path: Path, form: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file."""
    try:
        yield
    except (FileError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise FileError(f"{path.name} cannot be read as {form}: {excerpt(error, 150)}") from None


def _read_workbook(path: Path, wanted: Sequence[str], tab: str | None, optional: Sequence[str]) -> Sheet:
    import openpyxl

    def records(worksheet: Any) -> Records:
        worksheet.reset_dimensions()  # some writers state too few rows
        rows: Iterable[Sequence[object]] = worksheet.iter_rows(values_only=True)
        return enumerate((["" if cell is None else str(cell) for cell in row] for row in rows), 1)

    with (
        unreadable_as(path, "xlsx"),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        headers = {
            each.title: _best_header(records(each), wanted)
            for each in book.worksheets
            if tab in (None, each.title)
        }
        fitting = [title for title, header in headers.items() if header[0][0] == len(wanted)]
        if len(fitting) > 1 or not headers:
            raise FileError(
                f"{path.name}: choose one of the sheets {', '.join(fitting or book.sheetnames)} with --sheet."
            )
        title = max(headers, key=lambda each: headers[each][0])
        return _collect(path, records(book[title]), *headers[title][1:], wanted, optional)


def _read_arrays(path: Path, wanted: Sequence[str]) -> Sheet:
    arrays, unused = (_from_npz if path.suffix.lower() == ".npz" else _from_parquet)(path, wanted)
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
        places, unused = _locate(path, file.files, wanted), {}
        for place, name in enumerate(file.files):
            shape, dtype = npy_header(file.zip, file.zip.namelist()[place])
            is_column = len(shape) == 1 or shape[1:] == (1,)
            if place in places.values() or not is_column or not (dtype.kind in "US" or is_telling(name)):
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
        frame = frame.reset_index(drop=frame.index.names == [None] and frame.index.dtype.kind in "iu")
        frame = pd.concat([frame, *(_fields_of(column) for _, column in frame.items())], axis=1)
        header = list(map(str, frame.columns))
        places = _locate(path, header, wanted)
        holds_numbers = [dtype.kind in "fiuM" for dtype in frame.dtypes]
        others = _unused_places(header, places.values(), holds_numbers)
        unused = {name: frame.iloc[:, place] for name, place in others.items()}
        return (
            {name: _unnested(frame.iloc[:, place]) for name, place in places.items()},
            {
                name: each
                for name, each in unused.items()
                if each.dtype != object or each.map(_is_plain).all()
            },
        )


def _fields_of(column: "pd.Series[Any]") -> pd.DataFrame:
    """Give a column of records' fields as columns, with names such as `meta.user`."""
    if column.dtype != object or not any(isinstance(value, dict) for value in column):
        return pd.DataFrame(index=column.index)
    return pd.json_normalize([value or {} for value in column]).add_prefix(f"{column.name}.")


def _is_plain(value: object) -> bool:
    return not isinstance(value, np.ndarray | dict | list | bytes)


def _as_column(array: Any) -> Any:
    if array.ndim == 2 and array.shape[1] != 1:
        return array
    if array.dtype.kind in "fiu":
        return pd.Series(np.ravel(array).astype(np.float64) if array.dtype.kind == "f" else np.ravel(array))
    values = array if isinstance(array, pd.Series) else pd.Series(array.ravel().astype(str))
    return values.astype("str").where(values.notna(), "").str.strip()


def _unnested(column: "pd.Series[Any]") -> Any:
    return np.stack(column.tolist()) if len(column) and isinstance(column.iloc[0], np.ndarray) else column
