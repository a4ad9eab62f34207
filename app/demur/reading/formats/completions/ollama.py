"""Reads Ollama's `/api/chat` and `/api/generate`, whole or as a chunk.

`replies` calls `recognises` and then `read`, and joins the parts into a generation.
"""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.endings import stated_failure
from demur.reading.formats.completions.generation import GenerationPart
from demur.reading.formats.completions.logprobs import read_tokens
from demur.reading.formats.completions.tool_calls import read_calls


def recognises(reply: Any) -> bool:
    """Say whether the reply has either route's key. Other servers use those too, so this is tried last."""
    return "message" in reply or "response" in reply


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield the one part that a reply or a chunk holds."""
    message = reply["message"] if "message" in reply else {"content": reply["response"]}
    yield GenerationPart(
        "chunk" if reply.get("done") is False else "last",
        message.get("content"),
        read_tokens(reply.get("logprobs")),
        read_calls(message),  # even a stream sends each call whole
        reply.get("done_reason"),
        failure=stated_failure(reply),
        n_generated=reply.get("eval_count"),
        reasoning=message.get("thinking") or reply.get("thinking"),
    )
