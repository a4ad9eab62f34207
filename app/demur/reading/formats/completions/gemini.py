"""Gemini's `generateContent`, in the camelCase of its API or the snake_case of its Python SDK."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from demur.reading.formats.completions.generation import Part, unread
from demur.reading.formats.completions.logprobs import Token, with_tops
from demur.reading.formats.completions.tool_calls import CallPart

_OWN_KEYS = {"candidates", "promptFeedback", "prompt_feedback", "usageMetadata"}
_MEDIA = ("inlineData", "fileData")
_SERVERS_RESULTS = ("codeExecutionResult", "toolResponse")


def recognises(reply: Any) -> bool:
    return not _OWN_KEYS.isdisjoint(reply)


def read(reply: Any, listed: bool) -> Iterator[Part]:
    """A chunk has the shape of a whole reply. Only the last of a stream gives a reason."""
    if candidates := reply.get("candidates"):
        yield from map(_read_candidate, candidates)
    elif blocked := _get(_get(reply, "promptFeedback") or {}, "blockReason"):
        yield Part("whole", reason=f"a blocked prompt: {blocked}")
    elif listed and candidates is None:
        yield Part("chunk")  # usage may come in a chunk of its own
    else:
        yield Part("whole", failure="no candidates")


def _read_candidate(candidate: Any) -> Part:
    parts = [part for part in (candidate.get("content") or {}).get("parts") or () if not part.get("thought")]
    calls = [call for part in parts if (call := _get(part, "functionCall"))]
    other = [name for part in parts for name in _MEDIA if _get(part, name)]
    other += ["partialArgs" for call in calls if _get(call, "partialArgs") or _get(call, "willContinue")]
    reason = _get(candidate, "finishReason")
    results = [n for n, part in enumerate(parts) for name in _SERVERS_RESULTS if _get(part, name) is not None]
    return Part(
        "chunk" if reason is None else "last",
        "".join(part.get("text") or "" for part in parts[max(results, default=0) :]),
        _read_tokens(_get(candidate, "logprobsResult") or {}),
        [CallPart(call.get("name") or "", call.get("args"), may_be_cut=True) for call in calls],
        None if reason is None else str(reason),
        failure=unread(other[0]) if other else None,
        index=candidate.get("index") or 0,
        ends_preamble=bool(results),
    )


def _read_tokens(result: Any) -> list[Token]:
    chosen = _get(result, "chosenCandidates") or ()
    tokens = [Token(each.get("token") or "", _get(each, "logProbability")) for each in chosen]
    tops = [each.get("candidates") for each in _get(result, "topCandidates") or ()]
    return with_tops(
        tokens, tops, "token", "logProbability" if "topCandidates" in result else "log_probability"
    )


def _get(record: Any, name: str) -> Any:
    return record[name] if name in record else record.get(_snake_case(name))


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", name).lower()
