"""Checks, trims and makes chat completions in OpenAI's format, and the chunks of their streams.

All are plain JSON objects, since what the gateway does not know must pass through it unchanged. A token's
*rivals*, or *tops*, are its `top_logprobs`: the likeliest tokens at its position.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import orjson

from demur.server.gateway import parsing
from demur.server.gateway.chat import ChatRequest, Json, text_in


async def read_completion(content: bytes) -> Json | None:
    """Parse a whole completion. Return None unless it has choices, each with a message."""
    reply = await read_chunk(content)
    if reply is None or not reply["choices"] or str(reply.get("object")).endswith("chunk"):
        return None
    if not all(_is_a_message(choice.get("message")) for choice in reply["choices"]):
        return None
    return reply


async def read_chunk(content: bytes | str) -> Json | None:
    """Parse a chunk. Return None unless it is an object with a list of choices and no error."""
    try:
        reply = await parsing.parse(content)
    except ValueError:
        return None
    if not isinstance(reply, dict) or reply.get("error") or not _are_objects(reply.get("choices")):
        return None
    return reply


def _are_objects(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, dict) for value in values)


def _is_a_message(message: object) -> bool:
    return isinstance(message, dict) and _are_objects(message.get("tool_calls") or [])


def one_for_each_choice(completion: Json) -> list[Json]:
    """Split a completion into completions of one choice each.

    Only the first keeps the counts of tokens, which llama.cpp gives for that one.
    """
    first, *others = ({"choices": [choice | {"index": 0}]} for choice in completion["choices"])
    uncounted = {name: value for name, value in completion.items() if name not in ("usage", "timings")}
    return [completion | first, *(uncounted | other for other in others)]


def with_tops(reply: Json, n_tops: int | None) -> Json:
    """Keep the first `n_tops` rivals of each token in a completion or a chunk. None keeps them all."""
    if n_tops is None:
        return reply
    return with_rivals(reply, lambda rivals: rivals[:n_tops])


def with_rivals(reply: Json, change: Callable[[list[Any]], list[Any]]) -> Json:
    """Change each token's list of rivals, in a copy of a completion or a chunk."""

    def in_token(token: Any) -> Any:
        if not isinstance(token, dict) or not isinstance(token.get("top_logprobs"), list):
            return token
        return token | {"top_logprobs": change(token["top_logprobs"])}

    def in_choice(choice: Json) -> Json:
        logprobs = choice.get("logprobs")
        if not isinstance(logprobs, dict) or not isinstance(logprobs.get("content"), list):
            return choice
        return choice | {"logprobs": logprobs | {"content": list(map(in_token, logprobs["content"]))}}

    return reply | {"choices": list(map(in_choice, reply["choices"]))}


def without_added_logprobs(reply: Json, chat: ChatRequest, n_tops_needed: int | None) -> Json:
    """Take out of a completion or a chunk the log-probs that only Demur asked for."""
    if not chat.wants_logprobs:
        return reply | {"choices": list(map(_without_logprobs, reply["choices"]))}
    if n_tops_needed is not None and n_tops_needed > (chat.n_tops or 0):
        return with_tops(reply, chat.n_tops or 0)
    return reply


def _without_logprobs(choice: Json) -> Json:
    if "logprobs" not in choice:
        return choice
    return choice | {"logprobs": None}


def total_usage(usages: Iterable[object]) -> Json | None:
    """Add up the `usage` of several calls, at any depth. Nothing but numbers is kept.

    >>> total_usage([{"total_tokens": 3}, None, {"total_tokens": 4}])
    {'total_tokens': 7}
    """
    records = [usage for usage in usages if isinstance(usage, dict)]
    if not records:
        return None
    total: Json = {}
    for name in dict.fromkeys(name for usage in records for name in usage):
        values = [usage.get(name) for usage in records]
        numbers = [value for value in values if type(value) in (int, float)]
        if numbers:
            total[name] = sum(numbers)
        else:
            total[name] = total_usage(values)
    return total


def written_text(parts: Sequence[Json]) -> str:
    """Return what the model wrote in a completion, or in a stream's chunks: its text and any tool calls."""
    messages = (choice.get("message") or choice.get("delta") for part in parts for choice in part["choices"])
    pieces: list[str] = []
    for message in messages:
        if not isinstance(message, dict):
            continue
        pieces += text_in(message.get("content")), text_in(message.get("refusal"))
        calls = message.get("tool_calls")
        if isinstance(calls, list):
            pieces += map(_text_of_tool_call, calls)
    return "".join(pieces).strip()


def _text_of_tool_call(call: object) -> str:
    """Write a call, or a chunk's piece of one. A name starts a new line, and the arguments follow it."""
    if not isinstance(call, dict) or not isinstance(call.get("function"), dict):
        return ""
    function = call["function"]
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = orjson.dumps(arguments).decode()
    if function.get("name"):
        return f"\n{function['name']} {arguments}"
    return arguments


def abstention(chat: ChatRequest, text: str) -> Json:
    """Make the completion that stands in for a withheld one. No part of that goes into it."""
    message = {"role": "assistant", "content": text}
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": chat.body.get("model") or "",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "content_filter"}],
    }


def as_chunks(completion: Json, wants_usage: bool) -> Iterator[Json]:
    """Yield the chunks in which a stream would have sent this completion of one choice."""
    (choice,) = completion["choices"]
    shared_fields = {name: value for name, value in completion.items() if name not in ("usage", "demur")}
    shared_fields["object"] = "chat.completion.chunk"
    delta = {name: value for name, value in choice["message"].items() if value is not None}
    if isinstance(calls := delta.get("tool_calls"), list):
        delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
    ending = {name: value for name, value in choice.items() if name not in ("message", "logprobs")}
    unfinished = {"index": 0, "logprobs": None, "finish_reason": None}
    # The role comes alone, as OpenAI's does. npm's client counts a first chunk's log-probs twice.
    yield shared_fields | {"choices": [unfinished | {"delta": {"role": delta.pop("role", "assistant")}}]}
    content = {"delta": delta, "logprobs": choice.get("logprobs")}
    if ending.get("finish_reason") == "content_filter":
        # Given the text before the reason, an SDK that expects JSON would fail on parsing it.
        yield shared_fields | {"choices": [ending | content]}
    else:
        yield shared_fields | {"choices": [unfinished | content]}
        yield shared_fields | {"choices": [ending | {"delta": {}}]}
    if wants_usage and completion.get("usage"):
        yield shared_fields | {"choices": [], "usage": completion["usage"]}
