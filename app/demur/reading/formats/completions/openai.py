"""Reads OpenAI's chat and legacy completions, which vLLM, SGLang, llama.cpp and others also write.

`replies` calls `recognises` and then `read`, and joins the parts into generations. `listed` says that the
reply came in a list, and so may be a stream's chunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from demur.reading.formats.completions.endings import (
    NULL_REASON,
    failure_of,
    gravest_failure,
    hidden_failure,
    stated_failure,
)
from demur.reading.formats.completions.generation import GenerationPart
from demur.reading.formats.completions.logprobs import Token, read_tokens, total_logprob, with_tops
from demur.reading.formats.completions.tool_calls import read_calls

_MESSAGE_KEYS = {
    *("role", "content", "name", "refusal", "tool_calls", "function_call", "annotations", "audio"),
    *("reasoning", "reasoning_content", "parsed"),
}
_NOT_THE_ANSWER = ("thinking", "reasoning", "refusal")  # types of block, in content that is a list
# Beside each chunk, the SDK's `stream()` gives events that repeat it.
_REPEATING_EVENTS = ("content.", "refusal.", "tool_calls.", "logprobs.")


def recognises(reply: Any) -> bool:
    """Say whether it is a reply, a chunk, or a choice or a message that was taken out of one."""
    is_choice = "finish_reason" in reply and not {"message", "text"}.isdisjoint(reply)
    is_message = "content" in reply and reply.keys() <= _MESSAGE_KEYS
    return "choices" in reply or is_choice or is_message or _repeats_a_chunk(reply)


def _repeats_a_chunk(reply: Any) -> bool:
    return "choices" not in reply and str(reply.get("type")).startswith(_REPEATING_EVENTS)


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield a part for each choice."""
    if _repeats_a_chunk(reply):
        return
    if "choices" not in reply:
        is_choice = "finish_reason" in reply  # or else it is a bare message
        yield _read_choice(reply if is_choice else {"message": reply}, "whole")
        return
    for choice in reply["choices"]:
        yield _read_choice(choice, _place(reply, choice, listed))


def _place(reply: Any, choice: Any, listed: bool) -> Literal["whole", "chunk", "last"]:
    """Tell whether a choice is whole, a chunk, or "last": a stream's end if one is open, else whole."""
    if choice.get("message") is not None and not str(reply.get("object")).endswith("chunk"):
        return "whole"
    if choice.get("text") is None and ("delta" in choice or "text" not in choice):
        return "chunk"
    # A legacy chunk looks like a whole reply that gives no reason.
    may_go_on = listed and not choice.get("finish_reason") and ("finish_reason" in choice or "id" in reply)
    return "chunk" if may_go_on else "last"


def _read_choice(choice: Any, place: Literal["whole", "chunk", "last"]) -> GenerationPart:
    """Read one choice, whose text is in its `message`, its `delta` or, if it is legacy, its `text`."""
    is_chunk = place == "chunk"
    message = choice.get("delta" if is_chunk else "message") or {}
    text = message.get("content", choice.get("text"))
    is_refusal = bool(message.get("refusal"))
    if isinstance(text, list):
        blocks = text
        is_refusal |= any(block["type"] == "refusal" for block in blocks)
        text = "".join(block["text"] for block in blocks if block["type"] not in _NOT_THE_ANSWER)
    stop = choice.get("stop_reason", choice.get("matched_stop"))  # vLLM's name, and SGLang's
    tokens = read_logprobs(choice.get("logprobs") or {}, text, stop)
    failure = None
    if is_refusal:
        failure = "refusal"
    elif not is_chunk:
        failure = stated_failure(choice)
    return GenerationPart(
        place,
        text,
        tokens,
        read_calls(message, streamed=is_chunk),
        reason=_reason(choice, message, place),
        stop=stop or None,
        failure=failure,
        index=choice.get("index") or 0,
        reasoning=message.get("reasoning_content") or message.get("reasoning"),
    )


def _reason(choice: Any, message: Any, place: str) -> Any:
    """Return why the choice ended. The provider's own reason counts where a gateway's hides a failure."""
    if choice.get("error"):
        return "error"
    reason = choice.get("finish_reason")
    if hidden := gravest_failure(hidden_failure(choice), hidden_failure(message)):
        return gravest_failure(failure_of(reason), hidden)
    # Only a stream that was broken off, and then gathered into one reply, has a null here.
    if place == "whole" and "message" in choice and "finish_reason" in choice and not reason:
        return NULL_REASON
    return reason


def read_logprobs(logprobs: Any, text: Any, stop: object) -> list[Token]:
    """Read a choice's `logprobs`, in the form of chat or of legacy completions."""
    values = logprobs.get("token_logprobs")
    if logprobs.get("content") is not None or not values:
        return read_tokens(logprobs.get("content"))
    if not logprobs.get("tokens"):  # so those of a stop string could not be taken out
        return [Token(text or "", None if stop else total_logprob(values), is_several=True)]
    tokens = [Token(token, value) for token, value in zip(logprobs["tokens"], values, strict=True)]
    return with_tops(tokens, logprobs.get("top_logprobs"))


def without_echo(choices: Sequence[list[GenerationPart]], usage: Any) -> Sequence[list[GenerationPart]]:
    """Return each choice's parts less the prompt that `echo` repeats, if `usage` shows how long that is."""
    listed = [[token for part in parts for token in part.tokens] for parts in choices]
    # Nothing comes before a prompt's first token, so it has no log-prob.
    if not usage or not all(tokens and tokens[0].logprob is None for tokens in listed):
        return choices
    n_prompt = usage.get("prompt_tokens") or 0
    n_generated = sum(len(tokens) - n_prompt for tokens in listed)
    is_too_short = min(map(len, listed), default=0) < n_prompt
    counts_agree = usage.get("completion_tokens", n_generated) == n_generated
    if is_too_short or not counts_agree:
        return choices
    return [_after_prompt(parts, tokens, n_prompt) for parts, tokens in zip(choices, listed, strict=True)]


def _after_prompt(parts: list[GenerationPart], tokens: list[Token], n_prompt: int) -> list[GenerationPart]:
    """Cut the prompt's text and tokens from one choice, and put what is left in its first part."""
    text = "".join(part.text or "" for part in parts)
    # The text may leave out a start token.
    for skipped in (0, 1):
        prompt = "".join(token.text for token in tokens[skipped:n_prompt]).strip()
        if prompt and text.lstrip().startswith(prompt):
            answer = text.lstrip()[len(prompt) :]
            emptied = [replace(part, text=None, tokens=()) for part in parts]
            return [replace(emptied[0], text=answer, tokens=tokens[n_prompt:]), *emptied[1:]]
    return parts
