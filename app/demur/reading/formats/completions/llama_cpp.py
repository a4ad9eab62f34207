"""Reads llama.cpp's own `/completion`, whole or as a chunk. Its chat replies are in OpenAI's format.

`replies` calls `recognises` and then `read`, and joins the parts into a generation.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from demur.reading.formats.completions.endings import stated_failure
from demur.reading.formats.completions.generation import GenerationPart
from demur.reading.formats.completions.logprobs import read_tokens

_LLAMA_CPPS_KEYS = {"stop", "stop_type", "stopped_limit", "tokens_predicted", "completion_probabilities"}


def recognises(reply: Any) -> bool:
    """Say whether the reply has content beside a key that only llama.cpp writes."""
    return "content" in reply and not _LLAMA_CPPS_KEYS.isdisjoint(reply)


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield the one part that a reply or a chunk holds."""
    # With `post_sampling_probs` the entries hold no log-prob of the model's.
    entries = [entry for entry in reply.get("completion_probabilities") or () if "logprob" in entry]
    is_chunk = reply.get("stop") is False
    reason = "limit" if reply.get("stopped_limit") else reply.get("stop_type")  # older servers send the flag
    is_whole = (reply.get("generation_settings") or {}).get("stream") is False
    part = GenerationPart(
        "chunk",
        reply["content"],
        read_tokens(entries),
        stop=reply.get("stopping_word") or None,
        index=reply.get("index") or 0,
        n_generated=reply.get("tokens_predicted"),
    )
    if is_chunk:
        yield part
    else:
        yield replace(
            part, place="whole" if is_whole else "last", reason=reason, failure=stated_failure(reply)
        )
