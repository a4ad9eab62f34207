"""LangChain's messages, generations and results, which wrap the reply of any provider."""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.endings import NULL_REASON, gravest, stated_failure, stated_reason
from demur.reading.formats.completions.generation import Part, unread
from demur.reading.formats.completions.logprobs import Token, read_tokens
from demur.reading.formats.completions.openai import read_logprobs
from demur.reading.formats.completions.tool_calls import CallPart, read_calls
from demur_core.errors import InputError

_MESSAGES = ("ai", "AIMessageChunk")
_GENERATIONS = ("Generation", "GenerationChunk", "ChatGeneration", "ChatGenerationChunk")
_GENERATION_KEYS = {"text", "generation_info", "type", "message"}
_MODEL_KEYS = ("model_name", "model", "model_id", "model_version")
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta")
_SERVERS_CALLS = ("server_tool_use", "server_tool_call", "server_tool_call_chunk", "mcp_tool_use")
_NOT_THE_ANSWER = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", *_SERVERS_CALLS)


def recognises(reply: Any) -> bool:
    """Whether it is an `AIMessage`, a `Generation`, a chunk of either, or a result that lists generations."""
    fields = _fields(reply)
    if fields.get("type") in _MESSAGES:
        return "content" in fields and (fields is not reply or "response_metadata" in fields)
    if "text" in fields and fields.keys() <= _GENERATION_KEYS:
        return "generation_info" in fields or fields.get("type") in _GENERATIONS
    return isinstance(fields.get("generations"), list) and "llm_output" in fields


def read(reply: Any, listed: bool) -> Iterator[Part]:
    return map(_read_generation, _generations(reply))


def model_of(reply: Any) -> str | None:
    """The model that the provider named, which each of LangChain's integrations keeps under its own key."""
    records = [*map(_metadata, _generations(reply)), _fields(reply).get("llm_output") or {}]
    names = (record.get(key) for record in records for key in _MODEL_KEYS)
    return next((name for name in names if isinstance(name, str) and name.strip()), None)


def run_of(reply: Any) -> str | None:
    """The id of the call that a chunk comes from. Other ids may change within one stream."""
    name = str(_fields(reply).get("id"))
    return name if name.startswith(("lc_run-", "run-")) else None


def _fields(value: Any) -> Any:
    """An object's fields, less the wrapping that `dumpd` or `message_to_dict` puts around them."""
    if "lc" in value and isinstance(value.get("kwargs"), dict):
        return value["kwargs"]
    if value.get("type") in _MESSAGES and isinstance(value.get("data"), dict):
        return value["data"]
    return value


def _generations(reply: Any) -> list[Any]:
    """The fields of each generation. A bare message is given as the generation that would hold it."""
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
    message = _fields(generation.get("message") or {})
    return (message.get("response_metadata") or {}) | (generation.get("generation_info") or {})


def _read_generation(generation: Any) -> Part:
    message = _fields(generation.get("message") or {"content": generation["text"]})
    metadata, extras = _metadata(generation), message.get("additional_kwargs") or {}
    is_chunk = message.get("type") == "AIMessageChunk"
    blocks = _blocks(message["content"])
    results = [number for number, block in enumerate(blocks) if block["type"].endswith("_tool_result")]
    answer_blocks = blocks[max(results, default=-1) + 1 :]
    text = "".join(block.get("text") or "" for block in answer_blocks if block["type"] == "text")
    calls = _read_calls(message, blocks, is_chunk)
    reason = stated_failure(metadata) or stated_reason(metadata)
    if reason is None and "finish_reason" in metadata and message.get("type") == "ai":
        reason = NULL_REASON
    failure = gravest(
        "refusal" if extras.get("refusal") else None,
        "tool arguments that are not JSON" if message.get("invalid_tool_calls") and not is_chunk else None,
        *(_unread(block["type"], bool(calls) or is_chunk) for block in answer_blocks),
    )
    return Part(
        "chunk" if is_chunk else "whole",
        text,
        _read_tokens(metadata.get("logprobs"), text),
        calls,
        reason,
        failure=failure,
        ends_preamble=bool(results),
        reasoning=extras.get("reasoning_content"),
    )


def _blocks(content: Any) -> list[Any]:
    listed = content if isinstance(content, list) else [content or ""]
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in listed]


def _unread(kind: str, has_calls: bool) -> str | None:
    """The failure of a message with a block of this kind, if that block may hold the answer."""
    if kind == "text" or kind in _NOT_THE_ANSWER or (kind in _CALL_BLOCKS and has_calls):
        return None
    return kind if kind == "refusal" else unread(kind)


def _read_calls(message: Any, blocks: list[Any], is_chunk: bool) -> list[CallPart]:
    """LangChain mends arguments that were cut off, so that they parse. A chunk's own text is read instead."""
    if is_chunk and "tool_call_chunks" in message:
        chunks = message["tool_call_chunks"]
        return [
            CallPart(each.get("name") or "", each["args"], each.get("index"), each.get("id"))
            for each in chunks
        ]
    if "tool_calls" in message:
        return [CallPart(call["name"], call["args"], may_be_cut=True) for call in message["tool_calls"]]
    # Dumped inside a generation, a message loses its `tool_calls`. The provider's own form may be left.
    uses = [block for block in blocks if block["type"] == "tool_use" and not is_chunk]
    calls = [CallPart(block["name"], block["input"], may_be_cut=True) for block in uses]
    return calls or read_calls(message.get("additional_kwargs") or {}, streamed=is_chunk)


def _read_tokens(logprobs: Any, text: str) -> list[Token]:
    if isinstance(logprobs, list):  # as Ollama lists them
        return read_tokens(logprobs)
    return read_logprobs(logprobs or {}, text, None)
