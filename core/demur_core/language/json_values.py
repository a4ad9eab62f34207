"""Reads answers that are JSON exactly, spells them one way, and compares them leaf by leaf.

A *parsed value* is what `parse` returns: plain dicts, lists and strings, with each number as a `Number`. A
*pointer* is a JSON pointer such as /items/0, and a *step* is one of its keys or indices.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

MAX_DEPTH = 100

_LONGEST_PLAIN_EXPONENT = 39  # a larger or smaller number is spelt as 1e+40
# The opening of a code fence, with the name of its language.
_FENCED = re.compile(r"(`{3,9}|~{3,9})(?:json[5c]?(?![a-z])|[a-z]{1,20}(?=[ \r]*\n))?", re.IGNORECASE)
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


class Number(NamedTuple):
    """A JSON number, in its one spelling.

    Unlike a float it keeps every digit, and unlike an int it never equals true or false.
    """

    spelt: str


def without_fence(text: str) -> str:
    """Return the text trimmed, and without a code fence around the whole of it.

    >>> without_fence("```json\\n[1]\\n```")
    '[1]'
    """
    start, end = span_in_fence(text)
    return text[start:end]


def span_in_fence(text: str) -> tuple[int, int]:
    """Give the start and the end of what `without_fence` keeps."""
    start = len(text) - len(text.lstrip())
    end = len(text.rstrip())
    if fence := _FENCED.match(text, start, end):
        inside = text[fence.end() : end].removesuffix(fence[1])
        start = fence.end() + len(inside) - len(inside.lstrip())
        end = fence.end() + len(inside.rstrip())
    return start, max(start, end)


def is_json(text: str) -> bool:
    """Say whether `parse` takes the text."""
    try:
        parse(text)
    except ValueError:
        return False
    return True


def parse(text: str) -> Any:
    """Parse JSON into a value that equals another exactly when the two are equal as JSON.

    Raises:
        ValueError: If it is not JSON, repeats a key, or is nested over `MAX_DEPTH` deep.

    >>> parse('{"a": 1, "b": [true]}') == parse('{"b":[true],"a":1.0}'), parse("1") == parse("true")
    (True, False)
    """
    try:
        value = _DECODER.decode(text)
    except (ArithmeticError, RecursionError):
        raise ValueError("a number or the nesting is too large") from None
    spell(value).encode()  # JSON can escape half a surrogate pair, which no reply could then hold
    return value


def _number(text: str) -> Number:
    """Spell a JSON number one way, so that 1.50, 1.5 and 15e-1 are equal."""
    if len(text) < 20 and text.isdigit():
        return Number(text)
    sign, digits, exponent = Decimal(text).as_tuple()
    significant = "".join(map(str, digits)).rstrip("0")
    if not significant:
        return Number("0")
    n_trailing_zeros = len(digits) - len(significant)
    value = Decimal(f"{'-' * sign}{significant}e{int(exponent) + n_trailing_zeros}")
    if abs(value.adjusted()) > _LONGEST_PLAIN_EXPONENT:
        return Number(format(value, "e"))
    return Number(format(value, "f"))


def object_of_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object of its members, as a parser's hook. Raise ValueError if a key is repeated."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("parsers differ on which of two equal keys counts")
    return members


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(
    parse_float=_number,
    parse_int=_number,
    parse_constant=_no_constant,
    object_pairs_hook=object_of_distinct_keys,
)
_encode = json.JSONEncoder(ensure_ascii=False).encode


def spell(value: Any, depth: int = 0) -> str:
    """Return the one JSON text of a parsed value, with its keys sorted.

    >>> spell(parse('{"b": 1.50, "a": [1e2]}'))
    '{"a": [100], "b": 1.5}'
    """
    if isinstance(value, Number):
        return value.spelt
    if depth > MAX_DEPTH:
        raise ValueError("the nesting is too deep")
    if isinstance(value, dict):
        members = [f"{_encode(key)}: {spell(value[key], depth + 1)}" for key in sorted(value)]
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        members = [spell(member, depth + 1) for member in value]
        return "[" + ", ".join(members) + "]"
    return _encode(value)


def is_pointer(text: str) -> bool:
    """Say whether a text is a JSON pointer. The empty one names the whole value.

    >>> is_pointer("/a/0"), is_pointer("a"), is_pointer("/a~b")
    (True, False, False)
    """
    return text[:1] in ("", "/") and not re.search("~(?![01])", text)


def at_pointer(value: Any, pointer: str) -> Any:
    """Return the part of a value that a JSON pointer names (RFC 6901).

    Raises:
        LookupError: If there is none.

    >>> at_pointer(parse('{"a/b": ["x", "y"]}'), "/a~1b/1")
    'y'
    """
    for step in pointer.split("/")[1:]:
        if isinstance(value, dict):
            value = value[step.replace("~1", "/").replace("~0", "~")]
        elif isinstance(value, list) and _INDEX.fullmatch(step):
            value = value[int(step)]
        else:
            raise LookupError(step)
    return value


def below(pointers: Iterable[str], parent: str) -> list[str]:
    """Give those pointers that lead into the part at `parent`, as pointers into that part.

    >>> below(["/a/b", "/ab", "/a"], "/a")
    ['/b']
    """
    return [pointer.removeprefix(parent) for pointer in pointers if pointer.startswith(f"{parent}/")]


def without(value: Any, pointers: Sequence[str]) -> Any:
    """Give a value less the parts at these pointers. In an array null stands in, so that no index moves.

    >>> spell(without(parse('{"a": [1, 2], "b": 3}'), ["/a/0", "/b", "/c"]))
    '{"a": [null, 2]}'
    """
    if not pointers or not isinstance(value, dict | list):
        return value
    kept = {}
    for key, child, into_child in _with_pointers(value, pointers):
        if "" not in into_child:  # the empty pointer names the child itself
            kept[key] = without(child, into_child)
    if isinstance(value, dict):
        return kept
    return [kept.get(index) for index in range(len(value))]


def is_all_within(value: Any, pointers: Sequence[str]) -> bool:
    """Say whether each leaf of a value lies in a part that one of the pointers names.

    >>> is_all_within(parse('{"a": {"b": 1}}'), ["/a/b"]), is_all_within(parse('{"a": 1, "b": []}'), ["/a"])
    (True, False)
    """
    if "" in pointers:
        return True
    if not pointers or _is_leaf(value):
        return False
    return all(is_all_within(child, into_child) for _, child, into_child in _with_pointers(value, pointers))


def _with_pointers(value: Any, pointers: Sequence[str]) -> Iterator[tuple[Any, Any, list[str]]]:
    """Give each key and child of a container, with the rest of those pointers that lead to it."""
    by_step: dict[str, list[str]] = {}
    for pointer in pointers:
        step, slash, rest = pointer[1:].partition("/")
        by_step.setdefault(step, []).append(slash + rest)
    for key, child in _children(value):
        yield key, child, by_step.get(as_step(key), [])


def has_part(value: Any, pointer: str) -> bool:
    """Say whether a value has a part at this pointer."""
    try:
        at_pointer(value, pointer)
    except LookupError:
        return False
    return True


def field_agreement(answer: Any, samples: Sequence[Any], n: int, room: int) -> dict[str, float] | None:
    """Map the pointer of each of an answer's leaves to the share of n samples that have the same there.

    An empty container is a leaf.

    Args:
        answer: A parsed value.
        samples: The values of those samples that have one; the rest of the n agree nowhere.
        room: The most characters that the pointers may take, since each repeats its parents' keys.

    Returns:
        None if they would take more.

    >>> field_agreement(parse('{"a": [1, 2]}'), [parse('{"a": [1]}'), parse('{"a": [1, 2]}')], 2, 99)
    {'/a/0': 1.0, '/a/1': 0.5}
    """
    shares: dict[str, float] = {}
    waiting = [("", answer, list(samples))]
    while waiting:
        pointer, value, others = waiting.pop()
        if _is_leaf(value):
            shares[pointer] = others.count(value) / n
            continue
        children = dict(_children(value))
        room -= sum(len(pointer) + len(str(key)) + 1 for key in children)
        if room < 0:
            return None
        others_by_key: dict[str | int, list[Any]] = {key: [] for key in children}
        for other in others:
            for key, child in _children(other):
                if key in others_by_key:
                    others_by_key[key].append(child)
        for key in reversed(children):  # so that they come off the stack in order
            waiting.append((f"{pointer}/{as_step(key)}", children[key], others_by_key[key]))
    return shares


def _is_leaf(value: Any) -> bool:
    return not isinstance(value, dict | list) or not value


def _children(value: Any) -> Any:
    """Return each key or index of a container with its child. Any other value has none."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list):
        return enumerate(value)
    return ()


def as_step(key: str | int) -> str:
    """Write a key or an index as a step of a pointer."""
    return str(key).replace("~", "~0").replace("/", "~1")
