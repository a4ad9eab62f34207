"""OpenAI's chat and legacy completions, which vLLM, SGLang, llama.cpp and others also write."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from demur.reading.formats.completions.endings import (
    NULL_REASON,
    failure_of,
    gravest,
    hidden_failure,
    stated_failure,
)
from demur.reading.formats.completions.generation import Part
from demur.reading.formats.completions.logprobs import Token, read_tokens, total, with_tops
from demur.reading.formats.completions.tool_calls import read_calls

_MESSAGE_KEYS = {
    "role",
    "content",
    "name",
    "refusal",
    "tool_calls",
    "function_call",
    "annotations",
    "audio",
} | {
    "reasoning",
    "reasoning_content",
    "parsed",
}
# Beside each chunk, the SDK's `stream()` gives events that repeat it.
_REPEATING_EVENTS = ("content.", "refusal.", "tool_calls.", "logprobs.")


def recognises(reply: Any) -> bool:
    """A reply, a chunk, or a choice or message taken out of one."""
    is_choice = "finish_reason" in reply and not {"message", "text"}.isdisjoint(reply)
    is_message = "content" in reply and reply.keys() <= _MESSAGE_KEYS
    return "choices" in reply or is_choice or is_message or _repeats_a_chunk(reply)


def _repeats_a_chunk(reply: Any) -> bool:
    return "choices" not in reply and str(reply.get("type")).startswith(_REPEATING_EVENTS)


def read(reply: Any, listed: bool) -> Iterator[Part]:
    if _repeats_a_chunk(reply):
        return
    if "choices" not in reply:
        yield _read_choice(reply if "finish_reason" in reply else {"message": reply}, "whole")
        return
    for choice in reply["choices"]:
        yield _read_choice(choice, _place(reply, choice, listed))


def _place(reply: Any, choice: Any, listed: bool) -> Literal["whole", "chunk", "last"]:
    if choice.get("message") is not None and not str(reply.get("object")).endswith("chunk"):
        return "whole"
    if choice.get("text") is None and ("delta" in choice or "text" not in choice):
        return "chunk"
    # A legacy chunk looks like a whole reply that gives no reason.
    may_go_on = listed and not choice.get("finish_reason") and ("finish_reason" in choice or "id" in reply)
    return "chunk" if may_go_on else "last"


def _read_choice(choice: Any, place: Literal["whole", "chunk", "last"]) -> Part:
    message = choice.get("delta" if place == "chunk" else "message") or {}
    text, refused = message.get("content", choice.get("text")), bool(message.get("refusal"))
    if isinstance(text, list):
        refused |= any(part["type"] == "refusal" for part in text)
        text = "".join(
            part["text"] for part in text if part["type"] not in ("thinking", "reasoning", "refusal")
        )
    stop = choice.get("stop_reason", choice.get("matched_stop"))  # vLLM's name, and SGLang's
    return Part(
        place,
        text,
        read_logprobs(choice.get("logprobs") or {}, text, stop),
        read_calls(message, streamed=place == "chunk"),
        _reason(choice, message, place),
        stop or None,
        "refusal" if refused else None if place == "chunk" else stated_failure(choice),
        choice.get("index") or 0,
        reasoning=message.get("reasoning_content") or message.get("reasoning"),
    )


def _reason(choice: Any, message: Any, place: str) -> Any:
    """Why the choice ended. The provider's own reason counts where a gateway's hides a failure."""
    if choice.get("error"):
        return "error"
    reason = choice.get("finish_reason")
    if hidden := gravest(hidden_failure(choice), hidden_failure(message)):
        return gravest(failure_of(reason), hidden)
    # Only a stream that was broken off, and then gathered into one reply, has a null here.
    if place == "whole" and "message" in choice and "finish_reason" in choice and not reason:
        return NULL_REASON
    return reason


def read_logprobs(logprobs: Any, text: Any, stop: object) -> list[Token]:
    """Read a choice's `logprobs`, in the form of chat or of legacy completions."""
    values = logprobs.get("token_logprobs")
    if logprobs.get("content") is not None or not values:
        return read_tokens(logprobs.get("content"))
    if not logprobs.get("tokens"):
        return [Token(text or "", None if stop else total(values), is_several=True)]
    tokens = [Token(token, value) for token, value in zip(logprobs["tokens"], values, strict=True)]
    return with_tops(tokens, logprobs.get("top_logprobs"))


def without_echo(choices: Sequence[list[Part]], usage: Any) -> Sequence[list[Part]]:
    """Each choice's parts less the prompt that `echo` repeats, where `usage` shows how long that is."""
    listed = [[token for part in parts for token in part.tokens] for parts in choices]
    # Nothing comes before a prompt's first token, so it has no log-prob.
    if not usage or not all(tokens and tokens[0].logprob is None for tokens in listed):
        return choices
    n_prompt = usage.get("prompt_tokens") or 0
    n_generated = sum(len(tokens) - n_prompt for tokens in listed)
    if (
        min(map(len, listed), default=0) < n_prompt
        or usage.get("completion_tokens", n_generated) != n_generated
    ):
        return choices
    return [_after_prompt(parts, tokens, n_prompt) for parts, tokens in zip(choices, listed, strict=True)]


def _after_prompt(parts: list[Part], tokens: list[Token], n_prompt: int) -> list[Part]:
    text = "".join(part.text or "" for part in parts)
    # The text may leave out a start token.
    for skipped in (0, 1):
        prompt = "".join(token.text for token in tokens[skipped:n_prompt]).strip()
        if prompt and text.lstrip().startswith(prompt):
            answer = text.lstrip()[len(prompt) :]
            emptied = [replace(part, text=None, tokens=()) for part in parts]
            return [replace(emptied[0], text=answer, tokens=tokens[n_prompt:]), *emptied[1:]]
    return parts
