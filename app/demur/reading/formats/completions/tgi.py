"""Reads Text Generation Inference's `/generate` and `/generate_stream`.

`replies` calls `recognises` and then `read`, and joins the parts into generations.
"""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.endings import stated_failure
from demur.reading.formats.completions.generation import GenerationPart
from demur.reading.formats.completions.logprobs import Token, with_tops


def recognises(reply: Any) -> bool:
    """Say whether the reply has TGI's key for a whole text, or for a stream's token."""
    return "generated_text" in reply or "token" in reply


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield a chunk's one part, or a part for a whole reply and for each of its `best_of` sequences."""
    details = reply.get("details") or {}
    if "token" in reply:  # a stream's last chunk has the whole text
        text = reply.get("generated_text")
        tokens = with_tops(_read_tokens([reply["token"]]), [reply.get("top_tokens")], "text")
        yield GenerationPart(
            "chunk" if text is None else "last", text, tokens, reason=details.get("finish_reason")
        )
        return
    for sequence in (reply | details, *(details.get("best_of_sequences") or ())):
        tokens = with_tops(_read_tokens(sequence.get("tokens") or ()), sequence.get("top_tokens"), "text")
        yield GenerationPart(
            "whole",
            sequence["generated_text"],
            tokens,
            reason=sequence.get("finish_reason"),
            failure=stated_failure(sequence),
        )


def _read_tokens(entries: Any) -> list[Token]:
    return [Token("" if entry.get("special") else entry["text"], entry["logprob"]) for entry in entries]
