"""Anthropic's Messages API."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from demur.reading.formats.completions.endings import NO_END
from demur.reading.formats.completions.generation import Part, text_of, unread
from demur.reading.formats.completions.tool_calls import CallPart

_EVENTS = ("message_start", "content_block_start", "content_block_delta", "message_delta")
_EMPTY_EVENTS = ("ping", "content_block_stop", "message_stop", "signature", "compaction")
# Beside each delta, the SDK's `stream()` gives one of these, which repeats it.
_REPEATING_EVENTS = ("text", "thinking", "citation", "input_json")
_SERVERS_CALLS = ("server_tool_use", "mcp_tool_use")
_NOT_THE_ANSWER = ("thinking", "redacted_thinking", "compaction", "container_upload", "mcp_tool_listing")


def recognises(reply: Any) -> bool:
    kind = reply.get("type")
    is_whole = kind == "message" or (isinstance(reply.get("content"), list) and "stop_reason" in reply)
    return is_whole or kind in _EVENTS + _EMPTY_EVENTS or (kind in _REPEATING_EVENTS and "snapshot" in reply)


def read(reply: Any, listed: bool) -> Iterator[Part]:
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
            yield Part("chunk", delta["text"])
        elif delta["type"] == "input_json_delta":
            yield Part("chunk", calls=[CallPart("", delta["partial_json"], reply["index"])])
    elif event == "message_delta":
        yield _ending(reply["delta"])


def _read_message(message: Any) -> Part:
    blocks = [_read_block(block, index) for index, block in enumerate(message["content"])]
    return replace(
        _ending(message),
        place="first",
        text=text_of(blocks),
        calls=[call for block in blocks for call in block.calls],
        failure=next((block.failure for block in blocks if block.failure), None),
    )


def _ending(message: Any) -> Part:
    reason = message.get("stop_reason")
    return Part("chunk", reason="tool_calls" if reason == "tool_use" else reason)


def _read_block(block: Any, index: int) -> Part:
    kind = block["type"]
    if kind == "text":
        return Part("chunk", block["text"])
    if kind == "tool_use" or kind in _SERVERS_CALLS:
        name = ".".join(filter(None, (block.get("toolset_name"), block["name"])))
        # In a stream the input begins empty, and its JSON follows in pieces.
        call = CallPart(
            name, block["input"] or None, index, may_be_cut=True, is_the_servers=kind != "tool_use"
        )
        return Part("chunk", calls=[call])
    if kind.endswith("_tool_result"):
        return Part("chunk", ends_preamble=True)
    return Part("chunk", failure=None if kind in _NOT_THE_ANSWER else unread(kind))
