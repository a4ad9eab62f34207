"""OpenAI's Responses API."""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.generation import Part, unread
from demur.reading.formats.completions.logprobs import read_tokens
from demur.reading.formats.completions.tool_calls import CallPart

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CALLS = ("function_call", "custom_tool_call")
_MODELS_OWN = ("message", "reasoning", "compaction", *_CALLS)


def recognises(reply: Any) -> bool:
    kind = str(reply.get("type"))
    return _is_whole(reply) or kind.startswith("response.") or kind in ("error", "keepalive")


def _is_whole(reply: Any) -> bool:
    has_output = "status" in reply and isinstance(reply.get("output"), list) and "type" not in reply
    return has_output or reply.get("object") == "response"


def read(reply: Any, listed: bool) -> Iterator[Part]:
    """A stream's last event holds the whole response, so the others show only that it had begun."""
    event = reply.get("type")
    if _is_whole(reply):
        yield _read_response(reply, is_streamed=False)
    elif event in _LAST_EVENTS:
        yield _read_response(reply["response"], is_streamed=True)
    elif event == "response.created":
        yield Part("first")
    elif event != "keepalive":
        yield Part("chunk", failure="error" if event == "error" else None)


def _read_response(response: Any, is_streamed: bool) -> Part:
    output = response.get("output") or ()
    # What is said before a tool that the server ran is a preamble.
    start = max((n for n, item in enumerate(output) if item["type"] not in _MODELS_OWN), default=0)
    texts = [content for content in _contents(output[start:]) if content["type"] == "output_text"]
    other = next((each["type"] for each in _contents(output) if each["type"] != "output_text"), None)
    return Part(
        "last" if is_streamed else "whole",
        "".join(content["text"] for content in texts),
        [token for content in texts for token in read_tokens(content.get("logprobs"))],
        [_read_call(item) for item in output if item["type"] in _CALLS],
        _reason(response, output),
        failure=other if other == "refusal" else unread(other) if other else _unread_item(output),
    )


def _contents(items: Any) -> list[Any]:
    messages = [item for item in items if item["type"] == "message" and item.get("phase") != "commentary"]
    return [content for message in messages for content in message["content"]]


def _reason(response: Any, output: Any) -> Any:
    status = response.get("status")
    if status == "incomplete":
        return (response.get("incomplete_details") or {}).get("reason") or status
    if status not in (None, "completed"):
        return status
    said = [item.get("status") for item in output if item["type"] in ("message", *_CALLS)]
    # Some servers call a reply completed though it ran into the limit.
    limit, used = response.get("max_output_tokens"), (response.get("usage") or {}).get("output_tokens")
    ending = "max_output_tokens" if limit and used == limit else "stop"
    return next((each for each in said if each not in (None, "completed")), ending)


def _read_call(item: Any) -> CallPart:
    name = ".".join(filter(None, (item.get("namespace"), item["name"])))
    if item["type"] == "custom_tool_call":
        return CallPart(name, item["input"], is_free_text=True)
    return CallPart(name, item["arguments"], may_be_cut=True)


def _unread_item(output: Any) -> str | None:
    """Tools that the server ran lead up to an answer. One left for the caller to run is the answer."""
    answered = {item.get("call_id") for item in output if item["type"].endswith("_output")} | {None}
    last = next((item for item in reversed(output) if item["type"] != "reasoning"), None)
    for item in output:
        is_pending = item.get("call_id") not in answered or item["type"] == "mcp_approval_request"
        if item["type"] not in ("message", *_CALLS) and (is_pending or item is last):
            return unread(item["type"])
    return None
