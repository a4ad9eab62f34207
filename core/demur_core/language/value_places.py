"""Where a text spells a known JSON value, and each part of it.

The value guides the reading, so one reader takes JSON, Python's literals, and the tags in which chat
templates write a call's arguments. Each character is read in turn, and no value is ever searched for.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from demur_core.language import json_values
from demur_core.language.excerpts import Span
from demur_core.language.transcripts import spells

_QUOTED = r""" "(?:[^"\\]++|\\.)*+" | '(?:[^'\\]++|\\.)*+' """
_STRING = re.compile(_QUOTED, re.VERBOSE | re.DOTALL)
_QUOTE_OR_ESCAPE = re.compile(r'"|\\.')
_IN_JSON = {'"': '\\"', "\\'": "'"}
_QUOTING_TAG = re.compile(r'<\|"\|>|<escape>')  # Gemma's
_KEY = re.compile(
    rf"""(?: [\s,] | <[^<>=]{{1,60}}> )*+
    (?: (?P<quoted>{_QUOTED}) \s*+ :
      | <[^<>=]{{1,60}}=\ ?"?(?P<attribute>[^"<>]++)[^<>]*+>
      | (?P<bare>[\w.$@-]++) \s*+ (?: [:=] | </\w++>\s*+<\w++> ) )""",
    re.VERBOSE | re.DOTALL,
)
_SCALAR = re.compile(r"-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?|(?i:true|false|null|none)")
_END_OF_BARE_VALUE = re.compile(r"\s*+(?:[<,)}\]]|\Z)")
_SPACE = re.compile(r"\s*+")
_COMMA = re.compile(r"\s*+,?\s*+")


class Place(NamedTuple):
    """Where one value stands."""

    start: int
    end: int
    inside: Span  # without a string's quotes, unless it is blank
    children: dict[str, "Place"]  # by the step of a pointer that leads to each
    key_start: int | None = None  # of a member of an object
    is_string: bool = False

    def at(self, pointer: str) -> "Place":
        """Give the part that a JSON pointer names. Raises LookupError if there is none."""
        place = self
        for step in pointer.split("/")[1:]:
            place = place.children[step]
        return place

    @property
    def with_key(self) -> Span:
        return self.start if self.key_start is None else self.key_start, self.end

    def leaves(self, pointer: str = "") -> Iterator[tuple[str, "Place"]]:
        """Give each leaf with its pointer. An empty container is a leaf."""
        if not self.children:
            yield pointer, self
        for step, child in self.children.items():
            yield from child.leaves(f"{pointer}/{step}")


def place_of(value: Any, text: str, position: int = 0) -> Place:
    """Find the parts of a parsed value that the text spells from this position on.

    Raises:
        ValueError: If the text spells anything else there.

    >>> place_of(json_values.parse('{"a": [7, 7]}'), "{'a': [7, 7.0]}").at("/a/1").inside
    (10, 13)
    """
    start = _after(_SPACE, text, position)
    if isinstance(value, dict):
        members = place_of_members(value, text, _after_mark("{", text, start))
        end = _after_mark("}", text, _after(_COMMA, text, members.end))
        return Place(start, end, (start, end), members.children)
    if isinstance(value, list):
        return _place_of_list(value, text, start)
    if isinstance(value, str):
        return _place_of_string(value, text, start)._replace(is_string=True)
    return _place_of_scalar(value, text, start)


def place_of_members(value: dict[str, Any], text: str, position: int) -> Place:
    """Find an object's members, in any order, with no braces around them. Raises ValueError likewise."""
    children: dict[str, Place] = {}
    starts = []
    for _ in value:
        found = _KEY.match(text, position)
        if found is None or found.lastgroup is None:
            raise ValueError("a key is missing")
        key = _unquoted(found["quoted"]) if found["quoted"] else found[found.lastgroup]
        step = json_values.as_step(key)
        if key not in value or step in children:
            raise ValueError("another key stands here")
        starts.append(found.start(found.lastgroup))
        children[step] = place_of(value[key], text, found.end())._replace(key_start=starts[-1])
        position = children[step].end
    start = min(starts, default=position)
    return Place(start, position, (start, position), children)


def _place_of_list(value: list[Any], text: str, start: int) -> Place:
    children = {}
    position = _after_mark("[", text, start)
    for index, member in enumerate(value):
        children[str(index)] = child = place_of(member, text, position)
        position = _after(_COMMA, text, child.end)
    end = _after_mark("]", text, _after(_SPACE, text, position))
    return Place(start, end, (start, end), children)


def _place_of_string(value: str, text: str, start: int) -> Place:
    if quoted := _STRING.match(text, start):
        with suppress(ValueError):
            if spells(_unquoted(quoted[0]), value):
                inside = (start + 1, quoted.end() - 1) if value.strip() else quoted.span()
                return Place(start, quoted.end(), inside, {})
    if tag := _QUOTING_TAG.match(text, start):
        closing = text.index(tag[0], tag.end())
        end = closing + len(tag[0])
        if spells(text[tag.end() : closing], value):
            return Place(start, end, (tag.end(), closing) if value else (start, end), {})
    bare = value.strip()
    end = start + len(bare)
    if not text.startswith(bare, start):  # unknown characters change its length
        end = start + len(text[start : text.index("</", start)].rstrip())
    if not spells(text[start:end], bare) or not _END_OF_BARE_VALUE.match(text, end):
        raise ValueError("another string stands here")
    return Place(start, end, (start, end), {})


def _place_of_scalar(value: Any, text: str, start: int) -> Place:
    """A server may have made a number of what the model put in quotes."""
    n_quotes = int(text.startswith(('"', "'"), start))
    found = _SCALAR.match(text, start + n_quotes)
    if found is None or json_values.parse(found[0].lower().replace("none", "null")) != value:
        raise ValueError("another value stands here")
    end = found.end() + n_quotes
    if not _END_OF_BARE_VALUE.match(text, end):
        raise ValueError("a longer value stands here")
    return Place(start, end, found.span(), {})


def _unquoted(literal: str) -> str:
    """Read a string in either kind of quotes. Raises ValueError if it has an escape that JSON lacks."""
    inside = literal[1:-1]
    if "\\" not in inside:
        return inside
    as_json = _QUOTE_OR_ESCAPE.sub(lambda found: _IN_JSON.get(found[0], found[0]), inside)
    return str(json.loads(f'"{as_json}"', strict=False))


def _after(optional: re.Pattern[str], text: str, position: int) -> int:
    found = optional.match(text, position)
    return found.end() if found else position


def _after_mark(mark: str, text: str, position: int) -> int:
    if not text.startswith(mark, position):
        raise ValueError(f"{mark} is missing")
    return position + 1
