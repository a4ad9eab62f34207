"""OpenAI's chat completions and their chunks: checking them, taking parts out, and making new ones."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import orjson

from demur.server.gateway import parsing
from demur.server.gateway.chat import Chat, Json, text_in


async def read_completion(content: bytes) -> Json | None:
    """Read a completion whose choices each have a message, or give None."""
    reply = await read_chunk(content)
    if reply is None or not reply["choices"] or str(reply.get("object")).endswith("chunk"):
        return None
    return reply if all(_is_a_message(choice.get("message")) for choice in reply["choices"]) else None


async def read_chunk(content: bytes | str) -> Json | None:
    """Read an object that has a list of choices and no error, or give None."""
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
    """Split a completion. Only the first keeps the counts of tokens, which llama.cpp gives for that one."""
    first, *others = ({"choices": [choice | {"index": 0}]} for choice in completion["choices"])
    uncounted = {name: value for name, value in completion.items() if name not in ("usage", "timings")}
    return [completion | first, *(uncounted | other for other in others)]


def with_tops(reply: Json, n_tops: int | None) -> Json:
    """Keep only so many rivals of each token, in a completion or a chunk."""
    return reply if n_tops is None else with_rivals(reply, lambda rivals: rivals[:n_tops])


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


def as_asked(reply: Json, chat: Chat, n_tops_needed: int | None) -> Json:
    """Take out of a completion or a chunk the log-probs that only Demur asked for."""
    if not chat.wants_logprobs:
        choices = [
            choice | {"logprobs": None} if "logprobs" in choice else choice for choice in reply["choices"]
        ]
        return reply | {"choices": choices}
    if n_tops_needed is not None and n_tops_needed > (chat.n_tops or 0):
        return with_tops(reply, chat.n_tops or 0)
    return reply


def total_usage(usages: Iterable[object]) -> Json | None:
    """Add up the counts of several calls, at any depth. Nothing but numbers is kept."""
    total: Json = {}
    records = [usage for usage in usages if isinstance(usage, dict)]
    for name in dict.fromkeys(name for usage in records for name in usage):
        values = [usage.get(name) for usage in records]
        if numbers := [value for value in values if type(value) in (int, float)]:
            total[name] = sum(numbers)
        else:
            total[name] = total_usage(values)
    return total if records else None


def said_in(parts: Sequence[Json]) -> str:
    """Write out what a completion, or a stream's chunks, say: the text and any tool calls."""
    messages = (choice.get("message") or choice.get("delta") for part in parts for choice in part["choices"])
    pieces: list[str] = []
    for message in messages:
        if not isinstance(message, dict):
            continue
        pieces += text_in(message.get("content")), text_in(message.get("refusal"))
        calls = message.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
                arguments = function.get("arguments") or ""
                pieces.append(f"\n{function['name']} " if function.get("name") else "")
                pieces.append(arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode())
    return "".join(pieces).strip()


def abstention(chat: Chat, text: str) -> Json:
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
    """Give a completion of one choice as a stream would have."""
    (choice,) = completion["choices"]
    head = {name: value for name, value in completion.items() if name not in ("usage", "demur")}
    head["object"] = "chat.completion.chunk"
    delta = {name: value for name, value in choice["message"].items() if value is not None}
    if isinstance(calls := delta.get("tool_calls"), list):
        delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
    ending = {name: value for name, value in choice.items() if name not in ("message", "logprobs")}
    going_on = {"index": 0, "logprobs": None, "finish_reason": None}
    # The role comes alone, as OpenAI's does. npm's client counts a first chunk's log-probs twice.
    yield head | {"choices": [going_on | {"delta": {"role": delta.pop("role", "assistant")}}]}
    said = {"delta": delta, "logprobs": choice.get("logprobs")}
    if ending.get("finish_reason") == "content_filter":
        # Given the text before the reason, an SDK that expects JSON would fail on parsing it.
        yield head | {"choices": [ending | said]}
    else:
        yield head | {"choices": [going_on | said]}
        yield head | {"choices": [ending | {"delta": {}}]}
    if wants_usage and completion.get("usage"):
        yield head | {"choices": [], "usage": completion["usage"]}
