"""Text Generation Inference's `/generate` and `/generate_stream`."""

from collections.abc import Iterator
from typing import Any

from demur.reading.formats.completions.endings import stated_failure
from demur.reading.formats.completions.generation import Part
from demur.reading.formats.completions.logprobs import Token, with_tops


def recognises(reply: Any) -> bool:
    return "generated_text" in reply or "token" in reply


def read(reply: Any, listed: bool) -> Iterator[Part]:
    details = reply.get("details") or {}
    if "token" in reply:  # a stream's last chunk has the whole text
        text = reply.get("generated_text")
        tokens = with_tops(_read_tokens([reply["token"]]), [reply.get("top_tokens")], "text")
        yield Part("chunk" if text is None else "last", text, tokens, reason=details.get("finish_reason"))
        return
    for each in (reply | details, *(details.get("best_of_sequences") or ())):
        tokens = with_tops(_read_tokens(each.get("tokens") or ()), each.get("top_tokens"), "text")
        yield Part(
            "whole",
            each["generated_text"],
            tokens,
            reason=each.get("finish_reason"),
            failure=stated_failure(each),
        )


def _read_tokens(entries: Any) -> list[Token]:
    return [Token("" if entry.get("special") else entry["text"], entry["logprob"]) for entry in entries]
