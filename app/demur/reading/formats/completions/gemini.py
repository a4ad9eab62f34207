"""Reads Gemini's `generateContent`, in the camelCase of its API or the snake_case of its Python SDK.

`replies` calls `recognises` and then `read`, and joins the parts into generations. `listed` says that the
reply came in a list, and so may be a stream's chunk.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from demur.reading.formats.completions.generation import GenerationPart, unread_failure
from demur.reading.formats.completions.logprobs import Token, with_tops
from demur.reading.formats.completions.tool_calls import ToolCallPart

_GEMINIS_KEYS = {"candidates", "promptFeedback", "prompt_feedback", "usageMetadata"}
_MEDIA = ("inlineData", "fileData")
_SERVERS_RESULTS = ("codeExecutionResult", "toolResponse")


def recognises(reply: Any) -> bool:
    """Say whether the reply has any key that only Gemini writes."""
    return not _GEMINIS_KEYS.isdisjoint(reply)


def read(reply: Any, listed: bool) -> Iterator[GenerationPart]:
    """Yield a part for each candidate.

    A chunk has the shape of a whole reply. Only the last of a stream gives a reason.
    """
    if candidates := reply.get("candidates"):
        yield from map(_read_candidate, candidates)
    elif blocked := _get(_get(reply, "promptFeedback") or {}, "blockReason"):
        yield GenerationPart("whole", reason=f"a blocked prompt: {blocked}")
    elif listed and candidates is None:
        yield GenerationPart("chunk")  # usage may come in a chunk of its own
    else:
        yield GenerationPart("whole", failure="no candidates")


def _read_candidate(candidate: Any) -> GenerationPart:
    """Read one candidate's text, calls and log-probs, without its thoughts."""
    content = candidate.get("content") or {}
    blocks = [block for block in content.get("parts") or () if not block.get("thought")]
    calls = [call for block in blocks if (call := _get(block, "functionCall"))]
    # What is said before the result of a tool that the server ran is a preamble.
    results = [number for number, block in enumerate(blocks) if _is_servers_result(block)]
    answer_blocks = blocks[max(results, default=0) :]
    reason = _get(candidate, "finishReason")
    return GenerationPart(
        "chunk" if reason is None else "last",
        "".join(block.get("text") or "" for block in answer_blocks),
        _read_tokens(_get(candidate, "logprobsResult") or {}),
        [ToolCallPart(call.get("name") or "", call.get("args"), may_be_cut=True) for call in calls],
        reason=None if reason is None else str(reason),
        failure=_unread_output(blocks, calls),
        index=candidate.get("index") or 0,
        ends_preamble=bool(results),
    )


def _is_servers_result(block: Any) -> bool:
    return any(_get(block, name) is not None for name in _SERVERS_RESULTS)


def _unread_output(blocks: list[Any], calls: list[Any]) -> str | None:
    """Return the failure of a candidate that has media, or arguments that come in pieces."""
    partial_calls = [call for call in calls if _get(call, "partialArgs") or _get(call, "willContinue")]
    for block in blocks:
        for name in _MEDIA:
            if _get(block, name):
                return unread_failure(name)
    if partial_calls:
        return unread_failure("partialArgs")
    return None


def _read_tokens(result: Any) -> list[Token]:
    chosen = _get(result, "chosenCandidates") or ()
    tokens = [Token(entry.get("token") or "", _get(entry, "logProbability")) for entry in chosen]
    tops = [entry.get("candidates") for entry in _get(result, "topCandidates") or ()]
    logprob_key = "logProbability" if "topCandidates" in result else "log_probability"
    return with_tops(tokens, tops, "token", logprob_key)


def _get(record: Any, name: str) -> Any:
    """Return a field by its camelCase name, in whichever case it was written, or None."""
    return record[name] if name in record else record.get(_snake_case(name))


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", name).lower()
