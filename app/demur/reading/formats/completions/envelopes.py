"""What wraps a reply: a line of a batch's results, or an event of OpenAI's `stream()` helper."""

from typing import Any

_FAILED = {"error": True}


def is_envelope(entry: Any) -> bool:
    is_line = "custom_id" in entry and ("response" in entry or "result" in entry)
    response = entry.get("response")
    is_geminis_line = isinstance(response, dict) and "candidates" in response
    return is_line or is_geminis_line or (entry.get("type") == "chunk" and "chunk" in entry)


def contents(envelope: Any) -> Any:
    """The reply, or an error where the request failed or expired."""
    if "chunk" in envelope:
        return envelope["chunk"]
    if "result" in envelope:  # Anthropic's
        result = envelope["result"]
        return result["message"] if result["type"] == "succeeded" else _FAILED
    response = envelope["response"]
    if envelope.get("error") or response is None:
        return _FAILED
    if "candidates" in response:
        return response
    return (response["body"] or _FAILED) if response.get("status_code", 200) == 200 else _FAILED
