"""Finds where a text spells a known JSON value, and each part of it, so that their tokens can be scored.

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
    rf"""(?: [\s,] | <[^<>=]{{1,60}}> )*+                             # what ends the member before
    (?: (?P<quoted>{_QUOTED}) \s*+ :                                  # "key":
      | <[^<>=]{{1,60}}=\ ?"?(?P<attribute>[^"<>]++)[^<>]*+>          # <parameter=key>
      | (?P<bare>[\w.$@-]++) \s*+ (?: [:=] | </\w++>\s*+<\w++> )      # key= or key</arg_key><arg_value>
    )""",
    re.VERBOSE | re.DOTALL,
)
_SCALAR = re.compile(r"-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?|(?i:true|false|null|none)")
_END_OF_BARE_VALUE = re.compile(r"\s*+(?:[<,)}\]]|\Z)")
_SPACE = re.compile(r"\s*+")
_COMMA = re.compile(r"\s*+,?\s*+")


class Place(NamedTuple):
    """Says where one value stands in a text, and where each of its members does."""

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
        """The span of the value, from the start of its key if it has one."""
        if self.key_start is None:
            return self.start, self.end
        return self.key_start, self.end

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
    start = _skip(_SPACE, text, position)
    if isinstance(value, dict):
        members = place_of_members(value, text, _skip_mark("{", text, start))
        end = _skip_mark("}", text, _skip(_COMMA, text, members.end))
        return Place(start, end, (start, end), members.children)
    if isinstance(value, list):
        return _place_of_list(value, text, start)
    if isinstance(value, str):
        return _place_of_string(value, text, start)._replace(is_string=True)
    return _place_of_scalar(value, text, start)


def place_of_members(value: dict[str, Any], text: str, position: int) -> Place:
    """Find an object's members, in any order, with no braces around them.

    Raises ValueError if the text spells anything else from this position on.
    """
    children: dict[str, Place] = {}
    starts = []
    for _ in value:
        match = _KEY.match(text, position)
        if match is None or match.lastgroup is None:
            raise ValueError("a key is missing")
        key = _unquoted(match["quoted"]) if match["quoted"] else match[match.lastgroup]
        step = json_values.as_step(key)
        if key not in value or step in children:
            raise ValueError("another key stands here")
        starts.append(match.start(match.lastgroup))
        children[step] = place_of(value[key], text, match.end())._replace(key_start=starts[-1])
        position = children[step].end
    start = min(starts, default=position)
    return Place(start, position, (start, position), children)


def _place_of_list(value: list[Any], text: str, start: int) -> Place:
    """Find a list's members, in order, between square brackets. Raise ValueError if they are not there."""
    children = {}
    position = _skip_mark("[", text, start)
    for index, member in enumerate(value):
        children[str(index)] = child = place_of(member, text, position)
        position = _skip(_COMMA, text, child.end)
    end = _skip_mark("]", text, _skip(_SPACE, text, position))
    return Place(start, end, (start, end), children)


def _place_of_string(value: str, text: str, start: int) -> Place:
    """Find a string that is in quotes, between quoting tags, or bare. Raise ValueError if it is not there."""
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
    """Find a number, true, false or null. A server may have made a number of what the model put in quotes."""
    n_quotes = int(text.startswith(('"', "'"), start))
    match = _SCALAR.match(text, start + n_quotes)
    if match is None:
        raise ValueError("no value stands here")
    as_json = match[0].lower().replace("none", "null")  # Python writes True and None
    if json_values.parse(as_json) != value:
        raise ValueError("another value stands here")
    end = match.end() + n_quotes
    if not _END_OF_BARE_VALUE.match(text, end):
        raise ValueError("a longer value stands here")
    return Place(start, end, match.span(), {})


def _unquoted(literal: str) -> str:
    """Read a string in either kind of quotes. Raises ValueError if it has an escape that JSON lacks."""
    inside = literal[1:-1]
    if "\\" not in inside:
        return inside
    as_json = _QUOTE_OR_ESCAPE.sub(lambda match: _IN_JSON.get(match[0], match[0]), inside)
    return str(json.loads(f'"{as_json}"', strict=False))


def _skip(optional: re.Pattern[str], text: str, position: int) -> int:
    """Return the position after what the pattern matches here, if it matches anything."""
    match = optional.match(text, position)
    return match.end() if match else position


def _skip_mark(mark: str, text: str, position: int) -> int:
    """Return the position after a mark, such as a brace. Raise ValueError if it is not here."""
    if not text.startswith(mark, position):
        raise ValueError(f"{mark} is missing")
    return position + 1
