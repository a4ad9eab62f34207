"""Reading text in its encoding, and the records of a JSON Lines file."""

import codecs
import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pydantic_core

from demur.errors import FileError, excerpt

ABSENT: Any = object()


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]

    def get(self, key: str) -> Any:
        """`ABSENT` if it has none. Dots lead into nested objects and lists, as in `meta.tags.0`."""
        if key in self.fields:
            return self.fields[key]
        value: Any = self.fields
        for step in key.split("."):
            if isinstance(value, list) and step.isdecimal() and len(step) < 9 and int(step) < len(value):
                value = value[int(step)]
            elif isinstance(value, dict) and step in value:
                value = value[step]
            else:
                return ABSENT
        return value


@contextmanager
def decoding(path: Path, encoding: str, advice: str) -> Iterator[None]:
    """Name the cause if a file cannot be read in this encoding. `advice` says what to do then."""
    try:
        yield
    except LookupError:
        raise FileError(f"There is no encoding {encoding!r}.") from None
    except UnicodeError:
        raise FileError(f"{path.name} is not {encoding} text. {advice}") from None


def codec_for(path: Path, encoding: str) -> str:
    """Give the codec to open a file with. Where no other was asked for, its byte-order mark decides."""
    if encoding != "utf-8":
        return encoding
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file:
            if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                return "utf-16"
    return "utf-8-sig"


def is_json_lines(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def column_of(records: Sequence[Record], key: str) -> list[Any]:
    """Give each record's value under a key, or None where it has none."""
    return [None if (value := record.get(key)) is ABSENT else value for record in records]


def keys_in(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.fields))


def listing_of(keys: Iterable[str]) -> str:
    return f"Its keys are: {excerpt(', '.join(keys), 300) or 'none'}."


def require_key(name: str, records: Sequence[Record], key: str) -> None:
    if all(record.get(key) is ABSENT for record in records):
        raise FileError(f"{name} has no key {excerpt(key)!r}. {listing_of(keys_in(records))}")


def read_records(path: Path, encoding: str) -> list[Record]:
    try:
        with decoding(path, encoding, "Save it as UTF-8, or give --encoding, such as cp1252."):
            records = list(_records(path, codec_for(path, encoding)))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise FileError(f"{path.name} is not a whole gzip file.") from None
    if not records:
        raise FileError(f"{path.name} is empty.")
    return records


def _records(path: Path, encoding: str) -> Iterator[Record]:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding) as file:
        for line, text in enumerate(file, 1):
            # Files that were joined keep their byte-order marks.
            if text := text.strip().removeprefix("\ufeff"):
                yield Record(line, _parse(text, path.name, line))


def _parse(text: str, name: str, line: int) -> dict[str, Any]:
    where = f"{name}, line {line}"
    try:
        fields = pydantic_core.from_json(text, allow_inf_nan=True, cache_strings="keys")
    except ValueError:
        problem = _syntax_error(text, line)
        raise FileError(f"{where}: it is not JSON ({problem}). Each line must be one whole object.") from None
    if not isinstance(fields, dict):
        raise FileError(f"{where}: it must be one object, with no list around the lines.")
    return fields


def _syntax_error(text: str, line: int) -> str:
    """Parse a broken line again below blank ones, so that the parser counts lines as the file does."""
    try:
        pydantic_core.from_json("\n" * (line - 1) + text, allow_inf_nan=True)
    except ValueError as error:
        return str(error)
    raise AssertionError("The line was broken when it was first parsed.")
