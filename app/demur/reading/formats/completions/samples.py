"""Reads a request's `answer`, and each of its `samples`, as a generation.

A sample in Demur's own form is text, null, or an object with `text` and perhaps its log-probs and ending. An
answer may also be a server's reply or stream, which `replies` reads.
"""

import math
from typing import Any, NamedTuple

from demur.reading.formats.completions import langchain
from demur.reading.formats.completions.endings import NO_END, gravest_failure, stated_failure
from demur.reading.formats.completions.generation import Generation, GenerationPart, generation_of
from demur.reading.formats.completions.listings import TokenListing
from demur.reading.formats.completions.logprobs import (
    Token,
    TopTokens,
    are_placeholders,
    read_top,
    total_logprob,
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
_SAMPLES_KEYS = {"text", "finish_reason", "tool_calls"}
_TEXT_AND_LOGPROBS = frozenset({"text", "logprob", "token_logprobs", "top_logprobs", "tokens"})


def read_answer(value: object) -> Generation:
    """Read the one generation that will be served: a sample, a reply or a stream."""
    value = parsed_if_reply(value)
    if is_sample(value):
        return _read_own_form(value)
    return _read_lone_reply(value, "send the one that is served, and others as completions")


def _read_lone_reply(reply: object, advice: str) -> Generation:
    """Read a reply that must hold one generation. `advice` says what to do if it holds more."""
    generations = read_completions(reply)
    if len(generations) != 1:
        raise InputError((), f"holds {len(generations)} generations; {advice}")
    return generations[0]


def is_sample(value: object) -> bool:
    """Say whether a value is a sample in Demur's own form, and not a reply or a stream.

    A legacy choice and a Responses reply have a `text` too.
    """
    value = parsed_if_reply(value)
    if not isinstance(value, dict):
        return not isinstance(value, list)
    has_own_logprobs = "logprob" in value or "token_logprobs" in value
    return "text" in value and (has_own_logprobs or value.keys() <= _SAMPLES_KEYS or not is_reply(value))


def read_sample(value: object) -> Generation:
    """Read one of `samples`. What looks like one may be a reply that was stored as text, or LangChain's."""
    parsed = parsed_if_reply(value)
    if parsed is not value or (isinstance(value, dict) and langchain.recognises(value)):
        return _read_lone_reply(parsed, "send it as completions")
    return _read_own_form(value)


def _read_own_form(value: object) -> Generation:
    """Read text, null, or an object with `text` and perhaps its log-probs."""
    if value is None or isinstance(value, str):
        return Generation(value)
    if not isinstance(value, dict):
        raise InputError((), _EXPECTED)
    generation = _read_text_and_ending(value)
    stored = parsed_if_reply(generation.text)
    if stored is not generation.text:
        reply = _read_lone_reply(stored, "send it as completions")
        generation = reply._replace(failure=gravest_failure(generation.failure, reply.failure))
    return _with_logprobs(generation, value)


def _with_logprobs(generation: Generation, sample: dict[str, Any]) -> Generation:
    """Add a sample's log-probs. The total is NaN if they are placeholders, or cover more than an answer."""
    whole = _read_logprobs(sample, "logprob")
    by_token = _read_logprobs(sample, "token_logprobs")
    given = whole or by_token
    if given is None:
        return generation
    if by_token is not None and (listing := _read_listing(sample, by_token.terms, generation)):
        generation = generation._replace(listing=listing)
    if generation.tool_calls or has_reasoning(generation.text or ""):
        return generation._replace(logprob=math.nan)
    if by_token is None or math.isnan(by_token.total):
        return generation._replace(logprob=given.total)
    tops = _read_tops(sample, len(by_token.terms))
    if are_placeholders(by_token.terms, tops):
        return generation._replace(logprob=math.nan)
    return generation._replace(
        logprob=given.total,
        token_logprobs=by_token.terms,
        tops=tops,
        first_token=_first_token(generation.text or "", by_token.terms, tops),
    )


def _read_text_and_ending(sample: dict[str, Any]) -> Generation:
    """Read a sample's text or tool calls, and whatever it says of how it ended."""
    if isinstance(sample.get("text"), str) and _TEXT_AND_LOGPROBS.issuperset(sample):
        return Generation(without_end_tokens(sample["text"]))
    with refusing_other_shapes(_EXPECTED):
        failure = NO_END if sample.get("done") is False else stated_failure(sample)
        part = GenerationPart(
            "whole",
            sample["text"],
            calls=read_calls(sample),
            reason=sample.get("finish_reason"),
            failure=failure,
        )
        return generation_of([part])


def _read_listing(
    sample: dict[str, Any], logprobs: list[float], generation: Generation
) -> TokenListing | None:
    """Pair each log-prob with its token's text. A log's `tokens` may also be a count, or ids."""
    texts = sample.get("tokens")
    if not isinstance(texts, list) or not texts or not all(isinstance(text, str) for text in texts):
        return None
    if len(texts) != len(logprobs):
        return None
    tokens = with_tops(list(map(Token, texts, logprobs)), sample.get("top_logprobs"))
    if generation.tool_calls:
        return TokenListing(tokens, preamble=sample["text"] or "")
    return TokenListing(tokens)


def _first_token(text: str, logprobs: list[float], tops: list[TopTokens | None]) -> Token | None:
    """Return a sample's first token, with its top tokens, or None if it lists none.

    A sample need not name its tokens, so the token's text is taken as known only if it is the only one.
    """
    if not tops:
        return None
    top = tops[0]
    if len(tops) > 1:
        return Token("", None, top=top)
    if top and text.strip() in top.trimmed:  # spell it as the list does, which may be with a space
        text = top.texts[top.trimmed.index(text.strip())]
    return Token(text, logprobs[0], top=top)


class _Logprobs(NamedTuple):
    terms: list[float]
    total: float


def _read_logprobs(sample: dict[str, Any], field: str) -> _Logprobs | None:
    """Read a field that holds one log-prob, a list or a tensor of them. Return None if it is absent."""
    given = sample.get(field)
    if given is None:
        return None
    with at_path(field):
        if is_encoded(given):
            given = decode_tensor(given).flatten().tolist()
        terms = given if isinstance(given, list) else [given]
        return _Logprobs(terms, total_logprob(terms))


def _read_tops(sample: dict[str, Any], n_tokens: int) -> list[TopTokens | None]:
    """Read a sample's `top_logprobs`, which must have an entry for each token if it has any."""
    listed = sample.get("top_logprobs")
    if not listed:
        return []
    tops = list(map(read_top, listed)) if isinstance(listed, list) else []
    if len(tops) != n_tokens or None in tops:
        raise InputError(("top_logprobs",), "must hold a {token: logprob} for each of token_logprobs")
    return tops
