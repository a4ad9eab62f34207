"""Reads LangChain's messages, generations and results, which wrap the reply of any provider.

`replies` calls `recognises` and then `read`, and joins the parts. A "generation" here is LangChain's own
object, which holds a message and its metadata.
"""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.endings import (
    NULL_REASON,
    gravest_failure,
    stated_failure,
    stated_reason,
)
from demur.reading.formats.completions.generation import GenerationPart, unread_failure
from demur.reading.formats.completions.logprobs import Token, read_tokens
from demur.reading.formats.completions.openai import read_logprobs
from demur.reading.formats.completions.tool_calls import ToolCallPart, read_calls
from demur_core.errors import InputError

_MESSAGES = ("ai", "AIMessageChunk")
_GENERATIONS = ("Generation", "GenerationChunk", "ChatGeneration", "ChatGenerationChunk")
_GENERATION_KEYS = {"text", "generation_info", "type", "message"}
_MODEL_KEYS = ("model_name", "model", "model_id", "model_version")
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta")
_SERVERS_CALLS = ("server_tool_use", "server_tool_call", "server_tool_call_chunk", "mcp_tool_use")
_NOT_THE_ANSWER = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", *_SERVERS_CALLS)


def recognises(reply: Any) -> bool:
    """Say whether it is an `AIMessage`, a `Generation`, a chunk of either, or a result that lists some."""
    fields = _fields(reply)
    if fields.get("type") in _MESSAGES:
        is_wrapped = fields is not reply
        return "content" in fields and (is_wrapped or "response_metadata" in fields)
    if "text" in fields and fields.keys() <= _GENERATION_KEYS:
        return "generation_info" in fields or fields.get("type") in _GENERATIONS
    return isinstance(fields.get("generations"), list) and "llm_output" in fields


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield a part for each generation in the reply."""
    return map(_read_generation, _generations(reply))


def model_of(reply: Any) -> str | None:
    """Return the model that the provider named. Each of LangChain's integrations has its own key for it."""
    records = [*map(_metadata, _generations(reply)), _fields(reply).get("llm_output") or {}]
    names = (record.get(key) for record in records for key in _MODEL_KEYS)
    return next((name for name in names if isinstance(name, str) and name.strip()), None)


def run_of(reply: Any) -> str | None:
    """Return the id of the call that a chunk comes from, or None. Other ids may change within a stream."""
    name = str(_fields(reply).get("id"))
    return name if name.startswith(("lc_run-", "run-")) else None


def _fields(value: Any) -> Any:
    """Return an object's fields, less the wrapping that `dumpd` or `message_to_dict` puts around them."""
    if "lc" in value and isinstance(value.get("kwargs"), dict):
        return value["kwargs"]
    if value.get("type") in _MESSAGES and isinstance(value.get("data"), dict):
        return value["data"]
    return value


def _generations(reply: Any) -> list[Any]:
    """Return the fields of each generation. A bare message is given as the one that would hold it."""
    fields = _fields(reply)
    if fields.get("type") in _MESSAGES:
        return [{"message": fields}]
    listed = fields.get("generations", [fields])
    if listed and isinstance(listed[0], list):  # an `LLMResult` has a list for each prompt
        if len(listed) > 1:
            raise InputError((), f"holds the replies to {len(listed)} prompts; send a prompt for each")
        listed = listed[0]
    return [_fields(generation) for generation in listed] or [{"text": None}]


def _metadata(generation: Any) -> Any:
    """Merge the provider's metadata from the two places where a generation may keep it."""
    message = _fields(generation.get("message") or {})
    return (message.get("response_metadata") or {}) | (generation.get("generation_info") or {})


def _read_generation(generation: Any) -> GenerationPart:
    """Read one generation's message, with the ending and the log-probs in its metadata."""
    message = _fields(generation.get("message") or {"content": generation["text"]})
    metadata = _metadata(generation)
    extras = message.get("additional_kwargs") or {}
    is_chunk = message.get("type") == "AIMessageChunk"
    blocks = _blocks(message["content"])
    # What is said before the result of a tool that the server ran is a preamble.
    results = [number for number, block in enumerate(blocks) if block["type"].endswith("_tool_result")]
    answer_blocks = blocks[max(results, default=-1) + 1 :]
    text = "".join(block.get("text") or "" for block in answer_blocks if block["type"] == "text")
    calls = _read_calls(message, blocks, is_chunk)

    reason = stated_failure(metadata) or stated_reason(metadata)
    if reason is None and "finish_reason" in metadata and message.get("type") == "ai":
        reason = NULL_REASON
    failures: list[str | None] = []
    if extras.get("refusal"):
        failures.append("refusal")
    if message.get("invalid_tool_calls") and not is_chunk:
        failures.append("tool arguments that are not JSON")
    failures += [_failure_of_block(block["type"], bool(calls) or is_chunk) for block in answer_blocks]
    return GenerationPart(
        "chunk" if is_chunk else "whole",
        text,
        _read_tokens(metadata.get("logprobs"), text),
        calls,
        reason,
        failure=gravest_failure(*failures),
        ends_preamble=bool(results),
        reasoning=extras.get("reasoning_content"),
    )


def _blocks(content: Any) -> list[Any]:
    """Return a message's content as a list of typed blocks. Plain text becomes a block of text."""
    listed = content if isinstance(content, list) else [content or ""]
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in listed]


def _failure_of_block(kind: str, has_calls: bool) -> str | None:
    """Return the failure of a message with a block of this kind, if that block may hold the answer."""
    if kind == "text" or kind in _NOT_THE_ANSWER or (kind in _CALL_BLOCKS and has_calls):
        return None
    if kind == "refusal":
        return kind
    return unread_failure(kind)


def _read_calls(message: Any, blocks: list[Any], is_chunk: bool) -> list[ToolCallPart]:
    """Read a message's tool calls.

    LangChain mends arguments that were cut off, so that they parse. A chunk's own text is read instead.
    """
    if is_chunk and "tool_call_chunks" in message:
        chunks = message["tool_call_chunks"]
        return [
            ToolCallPart(chunk.get("name") or "", chunk["args"], chunk.get("index"), chunk.get("id"))
            for chunk in chunks
        ]
    if "tool_calls" in message:
        return [ToolCallPart(call["name"], call["args"], may_be_cut=True) for call in message["tool_calls"]]
    # Dumped inside a generation, a message loses its `tool_calls`. The provider's own form may be left.
    uses = [block for block in blocks if block["type"] == "tool_use" and not is_chunk]
    calls = [ToolCallPart(block["name"], block["input"], may_be_cut=True) for block in uses]
    return calls or read_calls(message.get("additional_kwargs") or {}, streamed=is_chunk)


def _read_tokens(logprobs: Any, text: str) -> list[Token]:
    if isinstance(logprobs, list):  # as Ollama lists them
        return read_tokens(logprobs)
    return read_logprobs(logprobs or {}, text, None)
