"""Defines a generation, and joins it from the parts in which a server sends it.

Each server's module gives `GenerationPart`s, and `generation_of` joins those of one choice. It keeps the
log-probs as the answer's only if their tokens spell the answer and nothing else.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from demur.errors import excerpt
from demur.reading.formats.completions.endings import AT_LENGTH_LIMIT, NO_END, failure_of, gravest_failure
from demur.reading.formats.completions.listings import TokenListing
from demur.reading.formats.completions.logprobs import (
    Token,
    TopTokens,
    answer_tokens,
    are_placeholders,
    is_end_token,
    total_logprob,
    trimmed,
    without_drafts,
    without_merged,
)
from demur.reading.formats.completions.tool_calls import ToolCallPart, canonical_calls, joined_calls
from demur_core.language.reasoning import has_reasoning, without_end_tokens


class Generation(NamedTuple):
    """One thing that a model wrote: a text or tool calls, with its log-probs and how it ended."""

    text: str | None = None
    tool_calls: str | None = None  # as canonical JSON; they are the answer, and `text` is None
    logprob: float | None = None  # NaN where one was given that is no measure of this answer
    tokens: tuple[str, ...] | None = None  # those that `logprob` covers, where a server named them
    failure: str | None = None  # why it did not finish
    token_logprobs: Sequence[float] = ()  # the terms of `logprob`, where each is known
    tops: Sequence[TopTokens | None] = ()  # the likeliest tokens at each of those positions
    first_token: Token | None = None  # that is not blank: some tokenizers put a space before a digit
    model: str | None = None  # that the server's reply names
    listing: TokenListing | None = None  # every token that the server named, whatever it spells

    @property
    def is_truncated(self) -> bool:
        return self.failure in AT_LENGTH_LIMIT

    def if_finished(self, allow_truncated: bool) -> "Generation":
        """Return this generation if it finished, and else a blank that keeps its failure and its model."""
        if self.failure is None:
            return self
        if allow_truncated and self.is_truncated:
            return self._replace(failure=None)
        logprob = None if self.logprob is None else math.nan
        return Generation(logprob=logprob, failure=self.failure, model=self.model)


@dataclass(frozen=True)
class GenerationPart:
    """One choice of a reply, or what one chunk adds to it."""

    # A `chunk` belongs to a stream, and a `first` begins one. What is `last` ends a stream if one is open,
    # and else is a whole reply.
    place: Literal["whole", "first", "chunk", "last"]
    text: str | None = None
    tokens: Sequence[Token] = ()
    calls: Sequence[ToolCallPart] = ()
    reason: str | None = None  # for ending, in the server's word
    stop: str | int | None = None  # the stop string or token that ended it
    failure: str | None = None  # what voids the generation, however it ends
    index: int = 0  # of its choice, where a reply has several
    n_generated: int | None = None  # the tokens so far, where a server without ids counts them
    ends_preamble: bool = False  # a tool that the server ran has returned, and the answer begins here
    reasoning: object = None  # its text, where the server gives it apart

    def __post_init__(self) -> None:
        if not isinstance(self.text, str | None) or not isinstance(self.index, int):
            raise TypeError("not a generation")

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing but, perhaps, a reason or a count."""
        return not (self.text or self.tokens or self.calls or self.failure)


def generation_of(
    parts: Sequence[GenerationPart], has_drafts: bool = False, n_generated: int | None = None
) -> Generation:
    """Join the parts of one choice.

    `has_drafts` says that the server decoded speculatively, and `n_generated` is its count of the tokens.
    """
    listed = [token for part in parts for token in part.tokens]
    tokens = without_drafts(listed, has_drafts)
    stop = next((part.stop for part in parts if part.stop is not None), None)
    generation = _answer_in(parts, tokens, stop)
    names_each_token = all(isinstance(token.text, str) and not token.is_several for token in tokens)
    if not tokens or not names_each_token:
        return generation
    reasoning = "".join(part.reasoning for part in parts if isinstance(part.reasoning, str))
    preamble = text_of(parts) if generation.tool_calls else ""
    if any(token.may_be_merged for token in tokens):
        tokens = without_merged(tokens, _count_unlisted(tokens, generation, n_generated))
    return generation._replace(listing=TokenListing(tokens, stop, reasoning, preamble))


def _count_unlisted(tokens: list[Token], generation: Generation, n_generated: int | None) -> int | None:
    """Count the tokens that the server generated and did not list, other than the one that ended the text."""
    if n_generated is None or n_generated < len(tokens):
        return None
    # The end token has no text, unless it brings what the token before it held back.
    lists_its_end = any(is_end_token(token, generation.text or "") for token in tokens[-2:])
    if lists_its_end or generation.is_truncated:
        return n_generated - len(tokens)
    return n_generated - len(tokens) - 1


def _answer_in(parts: Sequence[GenerationPart], tokens: list[Token], stop: str | int | None) -> Generation:
    """Return the answer, with its log-probs if the tokens spell it and nothing else."""
    reasons = [part.reason for part in parts if part.reason]
    failure = gravest_failure(*(part.failure for part in parts), *map(failure_of, reasons))
    if not reasons and all(part.place in ("first", "chunk") for part in parts):
        failure = failure or NO_END

    unmeasured = math.nan if tokens else None
    calls = joined_calls(call for part in parts for call in part.calls)
    if calls:
        if failure in AT_LENGTH_LIMIT and any(call.may_be_cut for call in calls):
            return Generation(failure="a tool call that was cut off")
        as_json = canonical_calls(calls)
        if as_json is None:
            failure = failure or "tool arguments that are not JSON"
        return Generation(tool_calls=as_json, logprob=unmeasured, failure=failure)
    if "tool_calls" in reasons or "function_call" in reasons:
        return Generation(logprob=unmeasured, failure=failure or "a missing tool call")

    text = without_end_tokens(text_of(parts))
    # TGI leaves the stop string in the text, and does not say which it was.
    has_unknown_stop = stop is None and "stop_sequence" in reasons
    if not tokens or has_unknown_stop or has_reasoning(text):
        return Generation(text, logprob=unmeasured, failure=failure)
    return _measured_text(text, answer_tokens(tokens, text, stop), failure)


def _measured_text(text: str, tokens: list[Token] | None, failure: str | None) -> Generation:
    """Return a text with the log-probs of its own tokens. With no such tokens, its log-prob is NaN."""
    if not tokens:
        return Generation(text, logprob=math.nan, failure=failure)
    logprobs = [token.logprob for token in tokens]
    tops = [token.top for token in tokens]
    logprob = total_logprob(logprobs)
    if are_placeholders(logprobs, tops):
        return Generation(text, logprob=math.nan, failure=failure)
    measured = Generation(
        text, logprob=logprob, tokens=tuple(token.text for token in tokens), failure=failure
    )
    if any(token.is_several for token in tokens):
        return measured
    return measured._replace(
        token_logprobs=() if math.isnan(logprob) else logprobs,
        tops=tops,
        first_token=next((token for token in tokens if trimmed(token.text)), None),
    )


def text_of(parts: Sequence[GenerationPart]) -> str:
    """Join the parts' text, from the last result of a tool that the server itself ran.

    What comes before that, such as "Let me search.", is a preamble and no answer.
    """
    start = max((number for number, part in enumerate(parts) if part.ends_preamble), default=0)
    return "".join(part.text or "" for part in parts[start:])


def unread_failure(kind: object) -> str:
    """Return the failure of a generation whose answer may lie in a kind of output that is not read."""
    return f"output of the type {excerpt(kind, 40)}, which is not read"
