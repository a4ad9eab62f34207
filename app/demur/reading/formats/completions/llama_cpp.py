"""llama.cpp's own `/completion`."""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.endings import stated_failure
from demur.reading.formats.completions.generation import Part
from demur.reading.formats.completions.logprobs import read_tokens

_OWN_KEYS = {"stop", "stop_type", "stopped_limit", "tokens_predicted", "completion_probabilities"}


def recognises(reply: Any) -> bool:
    return "content" in reply and not _OWN_KEYS.isdisjoint(reply)


def read(reply: Any, listed: bool) -> Iterator[Part]:
    # With `post_sampling_probs` the entries hold no log-prob of the model's.
    entries = [entry for entry in reply.get("completion_probabilities") or () if "logprob" in entry]
    is_chunk = reply.get("stop") is False
    reason = "limit" if reply.get("stopped_limit") else reply.get("stop_type")  # older servers send the flag
    is_whole = (reply.get("generation_settings") or {}).get("stream") is False
    yield Part(
        "chunk" if is_chunk else "whole" if is_whole else "last",
        reply["content"],
        read_tokens(entries),
        reason=None if is_chunk else reason,
        stop=reply.get("stopping_word") or None,
        failure=None if is_chunk else stated_failure(reply),
        index=reply.get("index") or 0,
        n_generated=reply.get("tokens_predicted"),
    )
