"""Takes a reply out of what wraps it, so that `replies` can read it as any other.

An *envelope* is a line of a batch's results, or an event of OpenAI's `stream()` helper.
"""

from typing import Any

_FAILED = {"error": True}


def is_envelope(entry: Any) -> bool:
    """Say whether an object wraps a reply, by its keys alone."""
    is_line = "custom_id" in entry and ("response" in entry or "result" in entry)
    response = entry.get("response")
    is_geminis_line = isinstance(response, dict) and "candidates" in response
    return is_line or is_geminis_line or (entry.get("type") == "chunk" and "chunk" in entry)


def contents(envelope: Any) -> Any:
    """Return the reply in an envelope, or an error if its request failed or expired."""
    if "chunk" in envelope:
        return envelope["chunk"]
    if "result" in envelope:  # Anthropic's
        result = envelope["result"]
        return result["message"] if result["type"] == "succeeded" else _FAILED
    response = envelope["response"]
    if envelope.get("error") or response is None:
        return _FAILED
    if "candidates" in response:  # Gemini's
        return response
    if response.get("status_code", 200) != 200:
        return _FAILED
    return response["body"] or _FAILED
