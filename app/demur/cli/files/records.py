"""Reads what several kinds of file share: text in its encoding, a JSON document, and JSON Lines.

Each function refuses a file that it cannot read with a message that names the cause.
"""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pydantic_core

from demur.errors import FileError, excerpt

ABSENT: Any = object()  # stands for a key that is missing, since None may be a value
_MOST_INDEX_DIGITS = 8
_SHOWN_AROUND = 15  # characters on each side of a fault in JSON
# What models' outputs are often saved as, and no command reads.
OTHER_FORMATS = (
    *(".npy", ".pkl", ".pickle", ".joblib", ".pt", ".pth", ".safetensors", ".h5", ".hdf5", ".mat"),
    *(".rds", ".rdata", ".feather", ".arrow", ".zip", ".tar", ".xls", ".ods", ".numbers"),
)


class JsonLine(NamedTuple):
    """Holds one line of a JSON Lines file: its number, from 1, and its object."""

    line: int
    fields: dict[str, Any]

    def get(self, key: str) -> Any:
        """Return the value under a key, or `ABSENT`. Dots lead into nested values, as in `meta.tags.0`."""
        if key in self.fields:
            return self.fields[key]
        value: Any = self.fields
        for step in key.split("."):
            is_index = step.isdecimal() and len(step) <= _MOST_INDEX_DIGITS
            if isinstance(value, list) and is_index and int(step) < len(value):
                value = value[int(step)]
            elif isinstance(value, dict) and step in value:
                value = value[step]
            else:
                return ABSENT
        return value


def refuse_other_formats(path: Path, advice: str) -> None:
    """Refuse a folder, or a file of a format that is never read. `advice` says what is read in its place."""
    suffix = path.suffix.lower()
    if path.is_dir() and suffix not in (".parquet", ".pq"):  # Parquet may come as a folder of parts
        raise FileError(f"{path.name or path} is a folder. {advice}")
    if suffix in OTHER_FORMATS:
        raise FileError(f"{path.name}: {suffix} files are not read. {advice}")


@contextmanager
def decoding(name: str, encoding: str, advice: str) -> Iterator[None]:
    """Name the cause if a file cannot be read in this encoding. `advice` says what to do then."""
    try:
        yield
    except LookupError:
        raise FileError(f"There is no encoding {encoding!r}.") from None
    except UnicodeError:
        raise FileError(f"{name} is not {encoding} text. {advice}") from None


def codec_for(path: Path, encoding: str) -> str:
    """Give the codec to open a file with. Where no other was asked for, its byte-order mark decides."""
    if encoding != "utf-8":
        return encoding
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file:
            if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                return "utf-16"
    return "utf-8-sig"


def read_json(path: Path, name: str, encoding: str = "utf-8", advice: str = "Save it as UTF-8.") -> Any:
    """Read a file that holds one JSON document. Messages call it `name`, and give `advice` on encodings."""
    data = path.read_bytes()
    if not data.strip():
        raise FileError(f"{name} is empty.")
    try:
        with decoding(name, encoding, advice):
            return json.loads(data if encoding == "utf-8" else data.decode(encoding))
    except json.JSONDecodeError as error:
        # A comment or a stray comma is hard to find by its column alone.
        nearby = error.doc[max(error.pos - _SHOWN_AROUND, 0) : error.pos + _SHOWN_AROUND]
        place = f"line {error.lineno}, column {error.colno}, near {nearby!r}"
        raise FileError(f"{name} is not one JSON document: {error.msg} ({place}).") from None
    except (ValueError, RecursionError) as error:
        raise FileError(f"{name} is not one JSON document: {excerpt(error, 150)}.") from None


def is_json_lines(path: Path) -> bool:
    """Say whether a file's name is that of JSON Lines, gzipped or not."""
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def column_of(records: Sequence[JsonLine], key: str) -> list[Any]:
    """Give each record's value under a key, or None where it has none."""
    values = (record.get(key) for record in records)
    return [None if value is ABSENT else value for value in values]


def keys_in(records: Sequence[JsonLine]) -> list[str]:
    """List the top-level keys that any record has, in the order in which they first come."""
    return list(dict.fromkeys(key for record in records for key in record.fields))


def listing_of(keys: Iterable[str]) -> str:
    """Write the sentence that tells a user which keys there are to choose from."""
    return f"Its keys are: {excerpt(', '.join(keys), 300) or 'none'}."


def require_key(name: str, records: Sequence[JsonLine], key: str) -> None:
    """Refuse the file called `name` if none of its records has this key."""
    if all(record.get(key) is ABSENT for record in records):
        raise FileError(f"{name} has no key {excerpt(key)!r}. {listing_of(keys_in(records))}")


def read_records(path: Path, encoding: str) -> list[JsonLine]:
    """Read a JSON Lines file whole, passing over blank lines."""
    try:
        with decoding(path.name, encoding, "Save it as UTF-8, or give --encoding, such as cp1252."):
            records = list(_records(path, codec_for(path, encoding)))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise FileError(f"{path.name} is not a whole gzip file.") from None
    if not records:
        raise FileError(f"{path.name} is empty.")
    return records


def _records(path: Path, encoding: str) -> Iterator[JsonLine]:
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rt", encoding=encoding) as file:
        for line, text in enumerate(file, 1):
            text = text.strip().removeprefix("\ufeff")  # files that were joined keep their byte-order marks
            if text:
                yield JsonLine(line, _parse(text, path.name, line))


def _parse(text: str, name: str, line: int) -> dict[str, Any]:
    """Parse one line, which must hold one JSON object."""
    where = f"{name}, line {line}"
    if text.startswith("["):
        raise FileError(f"{where}: it must be one object, with no list around the lines.")
    try:
        fields = pydantic_core.from_json(text, allow_inf_nan=True, cache_strings="keys")
    except ValueError:
        problem = f"it starts with {excerpt(text, 20)!r}"
        if text.startswith("{"):
            problem = _syntax_error(text, line)
        raise FileError(f"{where}: it is not JSON ({problem}). Each line must be one whole object.") from None
    if not isinstance(fields, dict):
        raise FileError(f"{where}: it must be one object, and not {excerpt(text, 20)}.")
    return fields


def _syntax_error(text: str, line: int) -> str:
    """Parse a broken line again below blank ones, so that the parser counts lines as the file does."""
    try:
        pydantic_core.from_json("\n" * (line - 1) + text, allow_inf_nan=True)
    except ValueError as error:
        return str(error)
    raise AssertionError("The line was broken when it was first parsed.")
