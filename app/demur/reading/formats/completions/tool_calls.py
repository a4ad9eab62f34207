"""Reads tool calls, and spells them one way, so that calls which are equal as JSON are equal as text.

Each server's module gives `ToolCallPart`s. `joined_calls` joins those that a stream sent in pieces, and
`canonical_calls` writes the calls as the text that is compared. Labels that are calls go the same way.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from demur_core.language.json_values import object_of_distinct_keys

_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class ToolCallPart:
    """A call, or what one chunk adds to it."""

    name: str
    arguments: Any  # JSON text, which may be a fragment, or its value
    index: int | None = None  # of the call that a chunk continues
    id: str | None = None
    is_free_text: bool = False  # a custom tool takes any text
    may_be_cut: bool = False  # at the length limit, its arguments may be incomplete and yet parse
    is_run_by_server: bool = False  # on the way to the answer, so it is no part of that


@dataclass
class ToolCall:
    """A whole call. Its `arguments` are the pieces in which they came."""

    name: str = ""
    id: str | None = None
    arguments: list[Any] = field(default_factory=list)
    is_free_text: bool = False
    may_be_cut: bool = False


def read_calls(message: Any, streamed: bool = False) -> list[ToolCallPart]:
    """Read the calls in a message of OpenAI's or Ollama's or, if `streamed`, in a delta of one."""
    calls = message.get("tool_calls") or []
    if not calls and message.get("function_call"):  # OpenAI's older form
        calls = [message["function_call"]]
    return [read_call(call, streamed) for call in calls]


def read_call(call: Any, streamed: bool = False) -> ToolCallPart:
    """Read one call, or if `streamed` a piece of one. Raise TypeError if it is neither."""
    custom = call.get("custom")
    function = custom or call.get("function") or call
    name = function.get("name") or ""
    arguments = function.get("input" if custom else "arguments")
    is_whole = name and (custom or "arguments" in function or function.keys() <= {"name", "index"})
    if not isinstance(name, str) or not (streamed or is_whole):
        raise TypeError("not a tool call")
    index = None
    if streamed:
        index = call.get("index") or 0
    return ToolCallPart(name, arguments, index, call.get("id"), is_free_text=bool(custom))


def joined_calls(parts: Iterable[ToolCallPart]) -> list[ToolCall]:
    """Join parts into whole calls, in the order of their indices, less those that the server ran."""
    calls: list[tuple[int, ToolCall]] = []
    by_index: dict[int | None, ToolCall] = {}
    for part in parts:
        call = by_index.get(part.index)
        if call is None or part.index is None or _starts_another(part, call):
            call = by_index[part.index] = ToolCall("", part.id, [], part.is_free_text, part.may_be_cut)
            if not part.is_run_by_server:
                calls.append((part.index or 0, call))
        if part.name != call.name:  # a name may come in pieces, or whole in every chunk
            call.name += part.name
        if part.arguments not in (None, ""):
            call.arguments.append(part.arguments)
    return [call for _, call in sorted(calls, key=lambda indexed: indexed[0])]


def _starts_another(part: ToolCallPart, call: ToolCall) -> bool:
    """Say whether a part begins a new call at the index of an earlier one.

    Some servers give every call index 0, and only its id or name shows that it is a new one.
    """
    if not part.name:
        return False
    if part.id:
        return part.id != call.id
    return bool(call.arguments) and part.name != call.name


def canonical_calls(calls: Sequence[ToolCall]) -> str | None:
    """Write calls as a JSON list of `{name, arguments}`, with sorted keys and with 1.0 as 1.

    Return None if a call has no name, or arguments that are not JSON.

    >>> canonical_calls([ToolCall("add", arguments=['{"b": 1.0,', '"a": 2}'])])
    '[{"name": "add", "arguments": {"a": 2, "b": 1}}]'
    """
    try:
        listed = [f'{{"name": {_dump(call.name)}, "arguments": {_dump(_arguments(call))}}}' for call in calls]
        spelt = f"[{', '.join(listed)}]"
        spelt.encode()  # JSON can escape half a surrogate pair, which no reply could then hold
    except (RecursionError, TypeError, ValueError):
        return None
    return spelt if all(call.name for call in calls) else None


def _arguments(call: ToolCall) -> Any:
    """Join and parse a call's arguments. None at all are an empty object."""
    text = "".join(part if isinstance(part, str) else json.dumps(part) for part in call.arguments)
    if call.is_free_text:
        return text
    return json.loads(text.strip() or "{}", parse_float=_number, object_pairs_hook=object_of_distinct_keys)


def _number(text: str) -> float | int:
    """Parse a JSON float, as an integer if it is exactly one."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < _EXACT_INTEGERS else value


def _dump(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False)
