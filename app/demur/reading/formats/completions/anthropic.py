"""Reads Anthropic's Messages API: a whole message, or one event of its stream.

`replies` calls `recognises` and then `read`, and joins the parts into a generation.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from demur.reading.formats.completions.endings import NO_END
from demur.reading.formats.completions.generation import GenerationPart, text_of, unread_failure
from demur.reading.formats.completions.tool_calls import ToolCallPart

_EVENTS = ("message_start", "content_block_start", "content_block_delta", "message_delta")
_EMPTY_EVENTS = ("ping", "content_block_stop", "message_stop", "signature", "compaction")
# Beside each delta, the SDK's `stream()` gives one of these, which repeats it.
_REPEATING_EVENTS = ("text", "thinking", "citation", "input_json")
_SERVERS_CALLS = ("server_tool_use", "mcp_tool_use")
_NOT_THE_ANSWER = ("thinking", "redacted_thinking", "compaction", "container_upload", "mcp_tool_listing")


def recognises(reply: Any) -> bool:
    """Say whether the reply is a message of Anthropic's, or an event of its stream."""
    kind = reply.get("type")
    is_whole = kind == "message" or (isinstance(reply.get("content"), list) and "stop_reason" in reply)
    is_repeat = kind in _REPEATING_EVENTS and "snapshot" in reply
    return is_whole or kind in _EVENTS + _EMPTY_EVENTS or is_repeat


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield a message as one part, or what an event adds to its stream, which may be nothing."""
    event = reply.get("type", "message")
    if event == "message":
        # The reason is null only in a stream's snapshot, before its end.
        is_open = "stop_reason" in reply and reply["stop_reason"] is None
        part = _read_message(reply)
        yield replace(part, place="whole", failure=NO_END if is_open else part.failure)
    elif event == "message_start":
        yield _read_message(reply["message"])
    elif event == "content_block_start":
        yield _read_block(reply["content_block"], reply["index"])
    elif event == "content_block_delta":
        delta = reply["delta"]
        if delta["type"] == "text_delta":
            yield GenerationPart("chunk", delta["text"])
        elif delta["type"] == "input_json_delta":
            yield GenerationPart("chunk", calls=[ToolCallPart("", delta["partial_json"], reply["index"])])
    elif event == "message_delta":
        yield _ending(reply["delta"])


def _read_message(message: Any) -> GenerationPart:
    """Join a message's blocks into the part that begins a stream."""
    blocks = [_read_block(block, index) for index, block in enumerate(message["content"])]
    return replace(
        _ending(message),
        place="first",
        text=text_of(blocks),
        calls=[call for block in blocks for call in block.calls],
        failure=next((block.failure for block in blocks if block.failure), None),
    )


def _ending(message: Any) -> GenerationPart:
    """Return a part that has only the reason for stopping, with a tool call's named as OpenAI does."""
    reason = message.get("stop_reason")
    return GenerationPart("chunk", reason="tool_calls" if reason == "tool_use" else reason)


def _read_block(block: Any, index: int) -> GenerationPart:
    """Read one block of a message's content: text, a tool call, a tool's result or reasoning."""
    kind = block["type"]
    if kind == "text":
        return GenerationPart("chunk", block["text"])
    if kind == "tool_use" or kind in _SERVERS_CALLS:
        name = ".".join(filter(None, (block.get("toolset_name"), block["name"])))
        # In a stream the input begins empty, and its JSON follows in pieces.
        arguments = block["input"] or None
        call = ToolCallPart(name, arguments, index, may_be_cut=True, is_run_by_server=kind in _SERVERS_CALLS)
        return GenerationPart("chunk", calls=[call])
    if kind.endswith("_tool_result"):
        return GenerationPart("chunk", ends_preamble=True)
    if kind in _NOT_THE_ANSWER:
        return GenerationPart("chunk")
    return GenerationPart("chunk", failure=unread_failure(kind))
