"""Tool calls, spelt one way so that calls which are equal as JSON are equal as text."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class CallPart:
    """A call, or what one chunk adds to it."""

    name: str
    arguments: Any  # JSON text, which may be a fragment, or its value
    index: int | None = None  # of the call that a chunk continues
    id: str | None = None
    is_free_text: bool = False  # a custom tool takes any text
    may_be_cut: bool = False  # at the length limit, its arguments may be incomplete and yet parse
    is_the_servers: bool = False  # it runs the tool itself, on the way to its answer


@dataclass
class Call:
    name: str = ""
    id: str | None = None
    arguments: list[Any] = field(default_factory=list)
    is_free_text: bool = False
    may_be_cut: bool = False


def read_calls(message: Any, streamed: bool = False) -> list[CallPart]:
    """From a message of OpenAI or Ollama, or a delta of one."""
    calls = message.get("tool_calls") or ([message["function_call"]] if message.get("function_call") else [])
    return [read_call(call, streamed) for call in calls]


def read_call(call: Any, streamed: bool = False) -> CallPart:
    custom = call.get("custom")
    function = custom or call.get("function") or call
    name, arguments = function.get("name") or "", function.get("input" if custom else "arguments")
    is_whole = name and (custom or "arguments" in function or function.keys() <= {"name", "index"})
    if not isinstance(name, str) or not (streamed or is_whole):
        raise TypeError("not a tool call")
    return CallPart(
        name, arguments, (call.get("index") or 0) if streamed else None, call.get("id"), bool(custom)
    )


def joined_calls(parts: Iterable[CallPart]) -> list[Call]:
    calls: list[tuple[int, Call]] = []
    by_index: dict[int | None, Call] = {}
    for part in parts:
        call = by_index.get(part.index)
        if call is None or part.index is None or _starts_another(part, call):
            call = by_index[part.index] = Call("", part.id, [], part.is_free_text, part.may_be_cut)
            calls += [] if part.is_the_servers else [(part.index or 0, call)]
        call.name += part.name if part.name != call.name else ""
        call.arguments += [] if part.arguments in (None, "") else [part.arguments]
    return [call for _, call in sorted(calls, key=lambda indexed: indexed[0])]


def _starts_another(part: CallPart, call: Call) -> bool:
    """Some servers give every call index 0, and only its id or name shows that it is a new one."""
    if not part.name:
        return False
    return part.id != call.id if part.id else bool(call.arguments) and part.name != call.name


def canonical_calls(calls: Sequence[Call]) -> str | None:
    """A JSON list of `{name, arguments}`, with sorted keys and 1.0 as 1. None if it would not be JSON."""
    try:
        listed = [f'{{"name": {_dump(call.name)}, "arguments": {_dump(_arguments(call))}}}' for call in calls]
        spelt = f"[{', '.join(listed)}]"
        spelt.encode()  # JSON can escape half a surrogate pair, which no reply could then hold
    except (RecursionError, TypeError, ValueError):
        return None
    return spelt if all(call.name for call in calls) else None


def _arguments(call: Call) -> Any:
    text = "".join(part if isinstance(part, str) else json.dumps(part) for part in call.arguments)
    if call.is_free_text:
        return text
    return json.loads(text.strip() or "{}", parse_float=_number, object_pairs_hook=_object)


def _number(text: str) -> float | int:
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < _EXACT_INTEGERS else value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("parsers differ on which of two equal keys counts")
    return found


def _dump(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False)
