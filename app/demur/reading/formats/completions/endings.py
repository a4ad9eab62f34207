"""How a generation ended, in the words of any server."""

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
_HOLDERS = ("details", "meta_info", "metadata", "response_metadata", "generation_info")
_FLAGS = {"stopped_limit": "limit", "error": "error", "refusal": "refusal"}
_NATIVE_KEYS = ("native_finish_reason", "provider_specific_fields")
_KEYS = frozenset(
    {*_REASON_KEYS, *_HOLDERS, *_FLAGS, *_NATIVE_KEYS, "stop_reason", "incomplete_details", "status"}
)


def failure_of(reason: object) -> str | None:
    """None for a reason that means finished, and for none at all."""
    if isinstance(reason, dict):  # SGLang's own form
        reason = reason.get("type", reason)
    name = excerpt("" if reason is None else reason, 40).lower()
    return name if name and name not in _FINISHED else None


def stated_failure(record: Any) -> str | None:
    """Why a record says that it did not finish, under whichever server's key.

    People copy a text and its ending into records of their own, and proxies mix servers' keys.
    """
    if _KEYS.isdisjoint(record):
        return None
    held = (record[key] for key in _HOLDERS if isinstance(record.get(key), dict))
    return gravest(*(failure for each in (record, *held) for failure in _failures(each)))


def stated_reason(record: Any) -> str | None:
    """How a record that did not fail says that it ended: "tool_calls", "stop", or None if it does not say."""
    names = {str(record[key]).lower() for key in (*_REASON_KEYS, "stop_reason") if record.get(key)}
    if not names.isdisjoint({"tool_calls", "tool_call", "tool_use", "function_call"}):
        return "tool_calls"
    return "stop" if names or record.get("status") == "completed" else None


def gravest(*failures: str | None) -> str | None:
    """The failure that counts: `allow_truncated` must not let through one that also failed in another way."""
    return min(filter(None, failures), key=AT_LENGTH_LIMIT.__contains__, default=None)


def hidden_failure(choice: Any) -> str | None:
    """Why the provider says that it did not finish, where a gateway such as OpenRouter may say "stop"."""
    holders = (choice, choice.get("provider_specific_fields"))
    reasons = (each.get("native_finish_reason") for each in holders if isinstance(each, dict))
    names = [failure_of(_in_plain_spelling(reason)) for reason in reasons if reason]
    if failure_of(choice.get("finish_reason")):  # it says why the reply is incomplete
        names = [name for name in names if name != "incomplete"]
    return gravest(*(name for name in names if name not in _NATIVELY_FINISHED))


def _in_plain_spelling(reason: object) -> object:
    """Write maxTokens and FINISH_REASON_MAX_TOKENS as max_tokens."""
    if not isinstance(reason, str):
        return reason
    return _ENUM_PREFIX.sub("", _WORD_BREAK.sub("_", reason.strip()).lower())


def _failures(record: dict[str, Any]) -> list[str]:
    reasons = [record.get(key) for key in _REASON_KEYS]
    # Beside another reason, vLLM's `stop_reason` is the stop string or token.
    stop = record.get("stop_reason")
    if isinstance(stop, str) and (not any(reasons) or stop.lower() in AT_LENGTH_LIMIT):
        reasons.append(stop)
    if isinstance(details := record.get("incomplete_details"), dict):
        reasons.append(details.get("reason") or "incomplete")
    elif record.get("status") in _UNFINISHED_STATUSES:
        reasons.append(record["status"])
    reasons += [reason for key, reason in _FLAGS.items() if record.get(key)]
    reasons.append(hidden_failure(record))
    return [name for name in map(failure_of, reasons) if name and name not in _ALSO_FINISHED]
