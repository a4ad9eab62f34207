"""Tells a server's reply that was stored as a JSON string from a model's own answer in JSON.

A model may well answer `{"response": "Oslo"}` or `{"choices": ["A", "B"]}`. So a text is a reply only if it
has the bookkeeping that a server adds. Every text that is read as a sample goes through `parsed_if_reply`.
"""

import json
import re
from typing import Any

from demur.reading.formats.completions import langchain
from demur_core.errors import InputError

# Every reply has one of these keys, and they are far quicker to look for than JSON is to parse.
_SIGN = re.compile(
    r'"(?:choices|object|stop_reason|candidates|prompt_?[fF]eedback|done|content|generated_text|custom_id|error'
    r'|output|generations|generation_info|lc)\\*+"'
)
# How JSON, a stream's events and a printed Python object begin, in any number of quotes.
_OPENING = re.compile(
    r"""[\s\ufeff]*+ (?:b(?=['"]))? [\\"'(]*+  # space, the b of bytes, and quotes
    (?: [{\[] | [\w.]++[(\[=] | (?:data|event): )""",
    re.VERBOSE,
)
_JSON_OPENING = re.compile(r"""[\s\ufeff\\"\[]*+(?:\{\s*+[\\n ]*+"|data:|event:)""")
# How an SDK's object begins when it is printed, as in ChatCompletion(id=.
_SDK_OBJECT = re.compile(
    r"""[\s\ufeff\\"'\[]*+(?:(?:Parsed)?ChatCompletion\w*+(?:\[\w++\])?|AIMessage(?:Chunk)?|ChatGeneration\w*+
    |ModelResponse\w*+|GenerateContentResponse|LLMResult|RequestOutput|CompletionOutput|TextBlock)\(\s*+\w++=""",
    re.VERBOSE,
)
_GAP = r"""(?:[\s\\"']|(?<=\\)n)*+"""  # space, quotes and escapes, however often the text was encoded
# What follows each of these keys tells a server's reply even from its first few letters.
_TELLING_VALUES = {
    "id": re.compile(r"(?:chatcmpl|cmpl|lc_run|gen(?=-\d{9}))-|(?:msg|resp|batch_req)_\w{20}"),
    "object": re.compile(r"chat\.completion|text_completion|response[\\'\"]"),
    "type": re.compile(r"output_text|message_start|response\.created"),
    "finish_reason": re.compile(r"(?:stop|length|tool_calls)\b"),
    "stop_reason": re.compile(r"end_turn|max_tokens|tool_use"),
    "stop_type": re.compile(r"(?:eos|limit|word)\b"),
    "choices": re.compile(rf"\[{_GAP}(?:\{{|\w*Choices?\(){_GAP}(?:finish_reason|delta|logprobs)\b"),
    "candidates": re.compile(
        rf"\[{_GAP}(?:\{{|Candidate\(){_GAP}content\W++(?:Content\W++)?(?:parts|role)\b"
    ),
    "model": re.compile(rf"[\w.:/-]++{_GAP},?{_GAP}created_at\b"),  # Ollama's
    "message": re.compile(rf"(?:\{{|\w*Message\(){_GAP}role\W++assistant\b"),
}
# Any two of these tell one too.
_BOOKKEEPING = {
    *("finish_reason", "finishReason", "stop_reason", "stop_sequence", "done_reason"),
    *("logprobs", "top_logprobs", "system_fingerprint", "modelVersion", "sdk_http_response", "id_slot"),
    *("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "generated_tokens"),
    *("usageMetadata", "usage_metadata", "eval_count", "tokens_predicted", "tokens_evaluated"),
    *("additional_kwargs", "response_metadata", "generation_info", "generated_text"),
}
_SERVERS_KEY = re.compile(
    rf"""\b(?P<key>{"|".join(sorted({*_TELLING_VALUES, *_BOOKKEEPING}))})(?:\\*+["']\s*+:|=){_GAP}"""
)
_NOT_WHOLE = (
    "looks like a server's reply in JSON that was clipped, or has more text around it; "
    "send the whole reply, or a list of a stream's chunks, or only the model's text"
)
_PRINTED = (
    "looks like a server's reply that str() or repr() turned into text; "
    "send the reply itself, or its JSON, as from json.dumps(reply) or reply.model_dump_json()"
)
_OPENAIS_OBJECTS = ("chat.completion", "chat.completion.chunk", "text_completion", "response")
_GEMINIS_KEYS = {"usageMetadata", "promptFeedback", "prompt_feedback", "modelVersion"}
_LLAMA_CPPS_KEYS = {"stop_type", "stopped_limit", "tokens_predicted", "completion_probabilities"}
_TGIS_KEYS = {"generated_text", "details", "token", "top_tokens", "index"}


def parsed_if_reply(value: object) -> object:
    """Return the reply or stream that a text spells in JSON. Any other value is returned as it is.

    A reply that was printed or clipped is refused, since it would be scored as what the model said.

    >>> parsed_if_reply('{"response": "Oslo"}')
    '{"response": "Oslo"}'
    >>> parsed_if_reply('{"response": "Oslo", "done": true, "model": "m"}')
    {'response': 'Oslo', 'done': True, 'model': 'm'}
    """
    if not isinstance(value, str) or not _OPENING.match(value):
        return value
    has_bookkeeping = _has_bookkeeping(value)
    if not has_bookkeeping and not _SIGN.search(value):
        return value
    try:
        parsed = _decoded(value)
    except (RecursionError, ValueError):
        if has_bookkeeping:
            raise InputError((), _NOT_WHOLE if _JSON_OPENING.match(value) else _PRINTED) from None
        return value
    try:
        if not _is_from_a_server(parsed):
            return value
        json.dumps(parsed, ensure_ascii=False).encode()  # only to see that it can be written again
    except UnicodeEncodeError:
        raise InputError((), "is a stored reply that holds half of a surrogate pair") from None
    except RecursionError:
        return value
    return parsed


def _decoded(text: str) -> Any:
    """Parse JSON, as many times over as it was encoded."""
    value: Any = text
    while isinstance(value, str):
        value = json.loads(value.strip().lstrip("\ufeff"))
    return value


def _has_bookkeeping(text: str) -> bool:
    """Say whether a text that may be no JSON shows what a server adds. One key may be a model's own."""
    if _SDK_OBJECT.match(text):
        return True
    keys = set()
    for match in _SERVERS_KEY.finditer(text):
        key = match["key"]
        if key in _TELLING_VALUES and _TELLING_VALUES[key].match(text, match.end()):
            return True
        keys.add(key)
    return len(keys & _BOOKKEEPING) > 1


def _is_from_a_server(value: Any) -> bool:
    """Say whether a parsed value is a reply, or a list that holds a reply or a chunk."""
    if isinstance(value, list):
        return any(map(_is_from_a_server, value))
    if isinstance(value, str):  # an entry of a list may be stored as text too
        return parsed_if_reply(value) is not value
    if not isinstance(value, dict):
        return False
    checks = (_is_openais, _is_anthropics, _is_geminis, _is_from_a_local_server, _is_envelope, _is_error)
    return langchain.recognises(value) or any(check(value) for check in checks)


def _is_openais(reply: dict[str, Any]) -> bool:
    """Say whether an object names itself as OpenAI's, or has a choice or an output of that shape."""
    if reply.get("object") in _OPENAIS_OBJECTS:
        return "choices" in reply or "output" in reply
    has_output = any(item.get("type") in ("message", "function_call") for item in _records(reply, "output"))
    is_lone_choice = "finish_reason" in reply and _has_message(reply)
    has_choice = any(
        _has_message(choice) or {"text", "finish_reason"} <= choice.keys()
        for choice in _records(reply, "choices")
    )
    return has_choice or is_lone_choice or (has_output and "status" in reply)


def _has_message(choice: dict[str, Any]) -> bool:
    message = _record(choice, "message") or _record(choice, "delta")
    return "content" in message or "tool_calls" in message


def _is_anthropics(reply: dict[str, Any]) -> bool:
    message = _record(reply, "message") if reply.get("type") == "message_start" else reply
    return isinstance(message.get("content"), list) and "stop_reason" in message


def _is_geminis(reply: dict[str, Any]) -> bool:
    """Say whether an object has Gemini's candidates, or its feedback on a blocked prompt."""
    if "candidates" not in reply:
        return not {"promptFeedback", "prompt_feedback"}.isdisjoint(reply)
    return not _GEMINIS_KEYS.isdisjoint(reply) or any(
        "parts" in _record(candidate, "content") or "finishReason" in candidate
        for candidate in _records(reply, "candidates")
    )


def _is_from_a_local_server(reply: dict[str, Any]) -> bool:
    """Say whether a reply is from Ollama, llama.cpp or TGI."""
    has_ollamas_ending = "done" in reply and not {"model", "done_reason", "eval_count"}.isdisjoint(reply)
    is_ollamas = has_ollamas_ending and ("message" in reply or "response" in reply)
    is_llama_cpps = "content" in reply and not _LLAMA_CPPS_KEYS.isdisjoint(reply)
    is_tgis = "generated_text" in reply and reply.keys() <= _TGIS_KEYS
    return is_ollamas or is_llama_cpps or is_tgis


def _is_envelope(entry: dict[str, Any]) -> bool:
    """Say whether it is a line of a batch's results, or an event of a stream, around a reply."""
    response = _record(entry, "response")
    if "custom_id" in entry:
        has_failed = "response" in entry and bool(entry.get("error"))
        return has_failed or "body" in response or "type" in _record(entry, "result") or _is_geminis(response)
    if entry.get("type") == "chunk":
        return _is_openais(_record(entry, "chunk"))
    return _is_geminis(response) or (str(entry.get("type")).startswith("response.") and _is_openais(response))


def _is_error(reply: dict[str, Any]) -> bool:
    """Say whether it is a server's error, which has more details than a model's own would."""
    error = _record(reply, "error")
    n_details = len(error.keys() & {"type", "param", "code", "status"})
    return "message" in error and (n_details > 1 or reply.get("type") == "error")


def _record(holder: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the object under a key, or an empty one if anything else is there."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _records(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the objects in the list under a key, or none if no list is there."""
    values = holder.get(key)
    if not isinstance(values, list):
        return []
    return [value for value in values if isinstance(value, dict)]
