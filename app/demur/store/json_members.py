"""Reads a JSON object one member at a time, where one member is a list that may not fit in memory.

`export_file.py` reads the versions of an export this way.
"""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

_LEAST_READ = 2**16
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder()


def read_members(path: Path, long_list: str) -> Iterator[tuple[str, Any]]:
    """Give each key of the file's object with its value. Raises ValueError if it is no such JSON.

    The list under `long_list` comes as an iterator, which must be used up before the next key is asked for.
    """
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        reader = _Reader(io.TextIOWrapper(file, encoding))
        for _ in reader.entries("{", "}"):
            key = reader.value()
            if not isinstance(key, str):
                raise ValueError("its JSON has a key that is no text")
            reader.skip(":")
            if key == long_list and reader.peek() == "[":
                yield key, (reader.value() for _ in reader.entries("[", "]"))
            else:
                yield key, reader.value()
        if reader.peek():
            raise ValueError("there is more text after its JSON")


class _Reader:
    """Holds the text from the next value on, and reads more whenever that value is not yet whole."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._place = 0  # in `_text`, of the first character that is not yet used

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end of the file."""
        while (match := _NOT_SPACE.search(self._text, self._place)) is None:
            if not self._read_more():
                return ""
        self._place = match.start()
        return match[0]

    def skip(self, mark: str) -> None:
        """Step over `mark`, and raise ValueError if something else comes next."""
        character = self.peek()
        if not character:
            raise ValueError("it ends too soon")
        if character != mark:
            raise ValueError(f"it has {character!r} where its JSON needs {mark!r}")
        self._place += 1

    def entries(self, opening: str, closing: str) -> Iterator[None]:
        """Step through a list or an object, stopping before each entry for the caller to read it."""
        self.skip(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self.skip(",")
                yield
        self.skip(closing)

    def value(self) -> Any:
        """Parse and return the next JSON value."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._place)
            except json.JSONDecodeError as error:
                fault = error.msg.removesuffix(" at").removesuffix(" starting")
            else:
                if end == len(self._text) and self._read_more():  # a number may go on
                    continue
                self._place = end
                return value
            if not self._read_more():
                raise ValueError(f"its JSON is broken or cut short ({fault})")

    def _read_more(self) -> bool:
        """Read more text, and return whether there was any.

        It doubles what is held, so that the tries at a long value take linear time in all.
        """
        more = self._file.read(max(_LEAST_READ, len(self._text) - self._place))
        if more:
            self._text = self._text[self._place :] + more
            self._place = 0
        return bool(more)
