"""Answers that are JSON: read exactly, spelt one way, and compared leaf by leaf."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

MAX_DEPTH = 100

_FENCED = re.compile(r"(`{3,9}|~{3,9})(?:json[5c]?(?![a-z])|[a-z]{1,20}(?=[ \r]*\n))?", re.IGNORECASE)
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


class Number(NamedTuple):
    """Unlike a float it keeps every digit, and unlike an int it never equals true or false."""

    spelt: str


def without_fence(text: str) -> str:
    """Trimmed, and without a code fence around the whole of it.

    >>> without_fence("```json\\n[1]\\n```")
    '[1]'
    """
    start, end = span_in_fence(text)
    return text[start:end]


def span_in_fence(text: str) -> tuple[int, int]:
    """Give the start and the end of what `without_fence` keeps."""
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if fence := _FENCED.match(text, start, end):
        inside = text[fence.end() : end].removesuffix(fence[1])
        start, end = fence.end() + len(inside) - len(inside.lstrip()), fence.end() + len(inside.rstrip())
    return start, max(start, end)


def is_json(text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def parse(text: str) -> Any:
    """A value that equals another exactly when they are equal as JSON.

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
    if len(text) < 20 and text.isdigit():
        return Number(text)
    sign, digits, exponent = Decimal(text).as_tuple()
    spelt = "".join(map(str, digits)).rstrip("0")
    if not spelt:
        return Number("0")
    value = Decimal(f"{'-' * sign}{spelt}e{int(exponent) + len(digits) - len(spelt)}")
    return Number(format(value, "f" if abs(value.adjusted()) < 40 else "e"))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("parsers differ on which of two equal keys counts")
    return found


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(
    parse_float=_number, parse_int=_number, parse_constant=_no_constant, object_pairs_hook=_object
)
_encode = json.JSONEncoder(ensure_ascii=False).encode


def spell(value: Any, depth: int = 0) -> str:
    """The one JSON text of a parsed value.

    >>> spell(parse('{"b": 1.50, "a": [1e2]}'))
    '{"a": [100], "b": 1.5}'
    """
    if isinstance(value, Number):
        return value.spelt
    if depth > MAX_DEPTH:
        raise ValueError("the nesting is too deep")
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_encode(key)}: {spell(value[key], depth + 1)}' for key in sorted(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(spell(each, depth + 1) for each in value)}]"
    return _encode(value)


def is_pointer(text: str) -> bool:
    """Whether it is a JSON pointer. The empty one names the whole value.

    >>> is_pointer("/a/0"), is_pointer("a"), is_pointer("/a~b")
    (True, False, False)
    """
    return text[:1] in ("", "/") and not re.search("~(?![01])", text)


def at_pointer(value: Any, pointer: str) -> Any:
    """The part that a JSON pointer names (RFC 6901).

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
    kept = {key: without(child, own) for key, child, own in _with_pointers(value, pointers) if "" not in own}
    return kept if isinstance(value, dict) else [kept.get(index) for index in range(len(value))]


def is_all_within(value: Any, pointers: Sequence[str]) -> bool:
    """Say whether each leaf of a value lies in a part that one of the pointers names.

    >>> is_all_within(parse('{"a": {"b": 1}}'), ["/a/b"]), is_all_within(parse('{"a": 1, "b": []}'), ["/a"])
    (True, False)
    """
    if "" in pointers:
        return True
    if not (pointers and isinstance(value, dict | list) and value):
        return False
    return all(is_all_within(child, own) for _, child, own in _with_pointers(value, pointers))


def _with_pointers(value: Any, pointers: Sequence[str]) -> Iterator[tuple[Any, Any, list[str]]]:
    """Give each key and child of a container, with the rest of those pointers that lead to it."""
    by_step: dict[str, list[str]] = {}
    for pointer in pointers:
        step, slash, rest = pointer[1:].partition("/")
        by_step.setdefault(step, []).append(slash + rest)
    for key, child in _children(value):
        yield key, child, by_step.get(as_step(key), [])


def has_part(value: Any, pointer: str) -> bool:
    try:
        at_pointer(value, pointer)
    except LookupError:
        return False
    return True


def field_agreement(answer: Any, samples: Sequence[Any], n: int, room: int) -> dict[str, float] | None:
    """Each leaf's pointer -> the share of n samples that have the same there. An empty container is a leaf.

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
        if not (isinstance(value, dict | list) and value):
            shares[pointer] = others.count(value) / n
            continue
        children = dict(_children(value))
        if (room := room - sum(len(pointer) + len(str(key)) + 1 for key in children)) < 0:
            return None
        under: dict[str | int, list[Any]] = {key: [] for key in children}
        for key, child in (pair for other in others for pair in _children(other)):
            if key in under:
                under[key].append(child)
        waiting += [(f"{pointer}/{as_step(key)}", children[key], under[key]) for key in reversed(children)]
    return shares


def _children(value: Any) -> Any:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def as_step(key: str | int) -> str:
    """Write a key or an index as a step of a pointer."""
    return str(key).replace("~", "~0").replace("/", "~1")
