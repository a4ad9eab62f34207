"""A sample in Demur's own form: text, null, or an object with `text`."""

import math
from typing import Any, NamedTuple

from demur.reading.formats.completions import langchain
from demur.reading.formats.completions.endings import NO_END, gravest, stated_failure
from demur.reading.formats.completions.generation import Generation, Part, generation_of
from demur.reading.formats.completions.listings import Listing
from demur.reading.formats.completions.logprobs import (
    Token,
    Top,
    are_placeholders,
    read_top,
    total,
    with_tops,
)
from demur.reading.formats.completions.replies import is_reply, read_completions, refusing_other_shapes
from demur.reading.formats.completions.stored import parsed_if_reply
from demur.reading.formats.completions.tool_calls import read_calls
from demur.reading.wire.fields import at_path
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur_core.errors import InputError
from demur_core.language.reasoning import has_reasoning, without_end_tokens

_EXPECTED = "must be text, null or {text, logprob}; send a server's replies as completions"
_OWN_KEYS = {"text", "finish_reason", "tool_calls"}
_TEXT_AND_LOGPROBS = frozenset({"text", "logprob", "token_logprobs", "top_logprobs", "tokens"})


def read_answer(value: object) -> Generation:
    """The one generation that will be served: a sample, a reply or a stream."""
    value = parsed_if_reply(value)
    if is_sample(value):
        return _read_own_form(value)
    return _read_lone_reply(value, "send the one that is served, and others as completions")


def _read_lone_reply(reply: object, advice: str) -> Generation:
    generations = read_completions(reply)
    if len(generations) != 1:
        raise InputError((), f"holds {len(generations)} generations; {advice}")
    return generations[0]


def is_sample(value: object) -> bool:
    """As against a reply or a stream. A legacy choice and a Responses reply have a `text` too."""
    value = parsed_if_reply(value)
    if not isinstance(value, dict):
        return not isinstance(value, list)
    has_own_logprobs = "logprob" in value or "token_logprobs" in value
    return "text" in value and (has_own_logprobs or value.keys() <= _OWN_KEYS or not is_reply(value))


def read_sample(value: object) -> Generation:
    """Read one of `samples`. What looks like one may be a reply that was stored as text, or LangChain's."""
    parsed = parsed_if_reply(value)
    if parsed is not value or (isinstance(value, dict) and langchain.recognises(value)):
        return _read_lone_reply(parsed, "send it as completions")
    return _read_own_form(value)


def _read_own_form(value: object) -> Generation:
    if value is None or isinstance(value, str):
        return Generation(value)
    if not isinstance(value, dict):
        raise InputError((), _EXPECTED)
    generation = _read_text_and_ending(value)
    if (stored := parsed_if_reply(generation.text)) is not generation.text:
        reply = _read_lone_reply(stored, "send it as completions")
        generation = reply._replace(failure=gravest(generation.failure, reply.failure))
    whole, each = _read_logprobs(value, "logprob"), _read_logprobs(value, "token_logprobs")
    if (given := whole or each) is None:
        return generation
    if each is not None and (listing := _read_listing(value, each.terms, generation)):
        generation = generation._replace(listing=listing)
    if generation.tool_calls or has_reasoning(generation.text or ""):
        return generation._replace(logprob=math.nan)
    if each is None or math.isnan(each.total):
        return generation._replace(logprob=given.total)
    tops = _read_tops(value, len(each.terms))
    if are_placeholders(each.terms, tops):
        return generation._replace(logprob=math.nan)
    return generation._replace(
        logprob=given.total,
        token_logprobs=each.terms,
        tops=tops,
        first_token=_first_token(generation.text or "", each.terms, tops),
    )


def _read_text_and_ending(sample: dict[str, Any]) -> Generation:
    if isinstance(sample.get("text"), str) and _TEXT_AND_LOGPROBS.issuperset(sample):
        return Generation(without_end_tokens(sample["text"]))
    with refusing_other_shapes(_EXPECTED):
        failure = NO_END if sample.get("done") is False else stated_failure(sample)
        part = Part(
            "whole",
            sample["text"],
            calls=read_calls(sample),
            reason=sample.get("finish_reason"),
            failure=failure,
        )
        return generation_of([part])


def _read_listing(sample: dict[str, Any], logprobs: list[float], generation: Generation) -> Listing | None:
    """Pair each log-prob with its token's text. A log's `tokens` may also be a count, or ids."""
    texts = sample.get("tokens")
    if not isinstance(texts, list) or not texts or not all(isinstance(text, str) for text in texts):
        return None
    if len(texts) != len(logprobs):
        return None
    tokens = with_tops(list(map(Token, texts, logprobs)), sample.get("top_logprobs"))
    return Listing(tokens, preamble=(sample["text"] or "") if generation.tool_calls else "")


def _first_token(text: str, logprobs: list[float], tops: list[Top | None]) -> Token | None:
    """A sample does not name its tokens, so only a lone one's text is known."""
    if not tops:
        return None
    if len(tops) > 1:
        return Token("", None, top=tops[0])
    listed = zip(tops[0].texts, tops[0].trimmed, strict=True) if tops[0] else ()
    spelt = next((token for token, bare in listed if bare == text.strip()), text)
    return Token(spelt, logprobs[0], top=tops[0])


class _Logprobs(NamedTuple):
    terms: list[float]
    total: float


def _read_logprobs(sample: dict[str, Any], field: str) -> _Logprobs | None:
    if (given := sample.get(field)) is None:
        return None
    with at_path(field):
        if is_encoded(given):
            given = decode_tensor(given).flatten().tolist()
        terms = given if isinstance(given, list) else [given]
        return _Logprobs(terms, total(terms))


def _read_tops(sample: dict[str, Any], n_tokens: int) -> list[Top | None]:
    if not (listed := sample.get("top_logprobs")):
        return []
    tops = list(map(read_top, listed)) if isinstance(listed, list) else []
    if len(tops) != n_tokens or None in tops:
        raise InputError(("top_logprobs",), "must hold a {token: logprob} for each of token_logprobs")
    return tops
