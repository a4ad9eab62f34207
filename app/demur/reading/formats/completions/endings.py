"""Tells how a generation ended, from the words of any server.

A *failure* is a short text that says why a generation did not finish, such as "length" or "refusal". None
means that it finished. A reason that is not known here counts as a failure, so that it is abstained on.
"""

import re
from typing import Any

from demur.errors import excerpt

NO_END = "a stream with no end"
NULL_REASON = "a null finish_reason"
AT_LENGTH_LIMIT = frozenset(
    {"length", "limit", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
    | {"max_len", "max_length", "max_context", "max_completion_tokens", "token_limit", "truncated"}
)
_FINISHED = {"stop", "eos", "eos_token", "end_turn", "word", "stop_sequence", "tool_calls", "function_call"}
# These count only in records that people or proxies wrote, and not as a server's own reason.
_ALSO_FINISHED = {"tool_use", "tool_call", "completed", "complete", "finish"}
# A gateway passes on the words of every provider. Some write "null" until a stream ends.
_NATIVELY_FINISHED = (
    _ALSO_FINISHED
    | {"finished", "done", "normal", "success", "end", "eot", "endoftext", "end_of_text", "end_of_turn"}
    | {"stopped", "stop_word", "stop_token", "stop_criteria_met", "null", "none"}
)
_ENUM_PREFIX = re.compile(r"\A(?:finish_?)?reason[_.]")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[ -]")
_REASON_KEYS = (
    "finish_reason",
    "finishReason",
    "finish_details",
    "done_reason",
    "stop_type",
    "stopReason",
    "completionReason",
)
# A log's own `status` may mean anything, so only these count.
_UNFINISHED_STATUSES = ("incomplete", "in_progress", "failed", "cancelled", "error")
# Keys of objects in which a record may keep its ending.
_HOLDERS = ("details", "meta_info", "metadata", "response_metadata", "generation_info")
# A key whose value is true -> the failure that it stands for.
_FLAGS = {"stopped_limit": "limit", "error": "error", "refusal": "refusal"}
_NATIVE_KEYS = ("native_finish_reason", "provider_specific_fields")
_KEYS = frozenset(
    {*_REASON_KEYS, *_HOLDERS, *_FLAGS, *_NATIVE_KEYS, "stop_reason", "incomplete_details", "status"}
)


def failure_of(reason: object) -> str | None:
    """Return a server's reason for stopping as a failure, or None if it means finished or is missing.

    >>> failure_of("STOP"), failure_of("length")
    (None, 'length')
    """
    if isinstance(reason, dict):  # SGLang's own form
        reason = reason.get("type", reason)
    if reason is None:
        return None
    name = excerpt(reason, 40).lower()
    if not name or name in _FINISHED:
        return None
    return name


def stated_failure(record: Any) -> str | None:
    """Return the failure that a record states under whichever server's key, or None if it states none.

    People copy a text and its ending into records of their own, and proxies mix servers' keys.
    """
    if _KEYS.isdisjoint(record):
        return None
    failures = _failures(record)
    for key in _HOLDERS:
        if isinstance(record.get(key), dict):
            failures += _failures(record[key])
    return gravest_failure(*failures)


def stated_reason(record: Any) -> str | None:
    """Return how a record that did not fail ended: "tool_calls", "stop", or None if it does not say."""
    names = {str(record[key]).lower() for key in (*_REASON_KEYS, "stop_reason") if record.get(key)}
    if not names.isdisjoint({"tool_calls", "tool_call", "tool_use", "function_call"}):
        return "tool_calls"
    if names or record.get("status") == "completed":
        return "stop"
    return None


def gravest_failure(*failures: str | None) -> str | None:
    """Return the first failure that is not the length limit, or else the first of any kind, or None.

    `allow_truncated` must not let through a generation that also failed in another way.

    >>> gravest_failure(None, "length", "refusal")
    'refusal'
    """
    return min(filter(None, failures), key=lambda failure: failure in AT_LENGTH_LIMIT, default=None)


def hidden_failure(choice: Any) -> str | None:
    """Return the provider's own failure, where a gateway such as OpenRouter may say "stop"."""
    holders = (choice, choice.get("provider_specific_fields"))
    reasons = (holder.get("native_finish_reason") for holder in holders if isinstance(holder, dict))
    names = [failure_of(_in_plain_spelling(reason)) for reason in reasons if reason]
    if failure_of(choice.get("finish_reason")):  # it says why the reply is incomplete
        names = [name for name in names if name != "incomplete"]
    return gravest_failure(*(name for name in names if name not in _NATIVELY_FINISHED))


def _in_plain_spelling(reason: object) -> object:
    """Write maxTokens and FINISH_REASON_MAX_TOKENS as max_tokens."""
    if not isinstance(reason, str):
        return reason
    return _ENUM_PREFIX.sub("", _WORD_BREAK.sub("_", reason.strip()).lower())


def _failures(record: dict[str, Any]) -> list[str]:
    """List the failures that a record states under its own keys."""
    reasons = [record.get(key) for key in _REASON_KEYS]
    # Beside another reason, vLLM's `stop_reason` is the stop string or token.
    stop = record.get("stop_reason")
    if isinstance(stop, str) and (not any(reasons) or stop.lower() in AT_LENGTH_LIMIT):
        reasons.append(stop)
    details = record.get("incomplete_details")
    if isinstance(details, dict):
        reasons.append(details.get("reason") or "incomplete")
    elif record.get("status") in _UNFINISHED_STATUSES:
        reasons.append(record["status"])
    reasons += [reason for key, reason in _FLAGS.items() if record.get(key)]
    reasons.append(hidden_failure(record))
    return [name for name in map(failure_of, reasons) if name and name not in _ALSO_FINISHED]
