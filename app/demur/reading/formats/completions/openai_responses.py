"""Reads OpenAI's Responses API: a whole response, or one event of its stream.

`replies` calls `recognises` and then `read`. A response's `output` is a list of *items*: messages, reasoning,
calls for the caller to run, and tools that the server ran itself.
"""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.generation import GenerationPart, unread_failure
from demur.reading.formats.completions.logprobs import read_tokens
from demur.reading.formats.completions.tool_calls import ToolCallPart

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CALLS = ("function_call", "custom_tool_call")
_WRITTEN_BY_THE_MODEL = ("message", "reasoning", "compaction", *_CALLS)


def recognises(reply: Any) -> bool:
    """Say whether the reply is a response, or an event of its stream."""
    kind = str(reply.get("type"))
    return _is_whole(reply) or kind.startswith("response.") or kind in ("error", "keepalive")


def _is_whole(reply: Any) -> bool:
    has_output = "status" in reply and isinstance(reply.get("output"), list) and "type" not in reply
    return has_output or reply.get("object") == "response"


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield a response as one part.

    A stream's last event holds the whole response, so the others show only that it had begun.
    """
    event = reply.get("type")
    if _is_whole(reply):
        yield _read_response(reply, is_streamed=False)
    elif event in _LAST_EVENTS:
        yield _read_response(reply["response"], is_streamed=True)
    elif event == "response.created":
        yield GenerationPart("first")
    elif event != "keepalive":
        yield GenerationPart("chunk", failure="error" if event == "error" else None)


def _read_response(response: Any, is_streamed: bool) -> GenerationPart:
    """Read a whole response's text, calls and log-probs as one part."""
    output = response.get("output") or ()
    # What is said before a tool that the server ran is a preamble.
    start = max(
        (number for number, item in enumerate(output) if item["type"] not in _WRITTEN_BY_THE_MODEL), default=0
    )
    texts = [content for content in _contents(output[start:]) if content["type"] == "output_text"]

    return GenerationPart(
        "last" if is_streamed else "whole",
        "".join(content["text"] for content in texts),
        [token for content in texts for token in read_tokens(content.get("logprobs"))],
        [_read_call(item) for item in output if item["type"] in _CALLS],
        _reason(response, output),
        failure=_failure_of_contents(output) or _unread_item(output),
    )


def _contents(items: Any) -> list[Any]:
    """List the contents of those items that are messages, less any commentary on the model's own work."""
    messages = [item for item in items if item["type"] == "message" and item.get("phase") != "commentary"]
    return [content for message in messages for content in message["content"]]


def _failure_of_contents(output: Any) -> str | None:
    """Return the failure of a response whose messages hold anything but text."""
    kinds = (content["type"] for content in _contents(output))
    other_kind = next((kind for kind in kinds if kind != "output_text"), None)
    if not other_kind:
        return None
    if other_kind == "refusal":
        return "refusal"
    return unread_failure(other_kind)


def _reason(response: Any, output: Any) -> Any:
    """Return why the response ended, from its own status or else from that of its items."""
    status = response.get("status")
    if status == "incomplete":
        return (response.get("incomplete_details") or {}).get("reason") or status
    if status not in (None, "completed"):
        return status
    limit = response.get("max_output_tokens")
    n_used = (response.get("usage") or {}).get("output_tokens")
    for item in output:
        if item["type"] in ("message", *_CALLS) and item.get("status") not in (None, "completed"):
            return item["status"]
    if limit and n_used == limit:  # some servers call such a reply completed
        return "max_output_tokens"
    return "stop"


def _read_call(item: Any) -> ToolCallPart:
    name = ".".join(filter(None, (item.get("namespace"), item["name"])))
    if item["type"] == "custom_tool_call":
        return ToolCallPart(name, item["input"], is_free_text=True)
    return ToolCallPart(name, item["arguments"], may_be_cut=True)


def _unread_item(output: Any) -> str | None:
    """Return the failure of a response whose answer is an item that is not read, such as a shell command.

    Tools that the server ran lead up to an answer. One that is left for the caller to run is the answer.
    """
    answered = {item.get("call_id") for item in output if item["type"].endswith("_output")} | {None}
    last = next((item for item in reversed(output) if item["type"] != "reasoning"), None)
    for item in output:
        is_pending = item.get("call_id") not in answered or item["type"] == "mcp_approval_request"
        if item["type"] not in ("message", *_CALLS) and (is_pending or item is last):
            return unread_failure(item["type"])
    return None
