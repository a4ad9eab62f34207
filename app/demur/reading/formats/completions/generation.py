"""One generation, and the parts in which a server sends it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from demur.errors import excerpt
from demur.reading.formats.completions.endings import AT_LENGTH_LIMIT, NO_END, failure_of, gravest
from demur.reading.formats.completions.listings import Listing
from demur.reading.formats.completions.logprobs import (
    Token,
    Top,
    are_placeholders,
    is_end_token,
    own_tokens,
    total,
    trimmed,
    without_drafts,
    without_merged,
)
from demur.reading.formats.completions.tool_calls import CallPart, canonical_calls, joined_calls
from demur_core.language.reasoning import has_reasoning, without_end_tokens


class Generation(NamedTuple):
    text: str | None = None
    tool_calls: str | None = None  # as canonical JSON; they are the answer, and `text` is None
    logprob: float | None = None  # NaN where one was given that is no measure of this answer
    tokens: tuple[str, ...] | None = None  # those that `logprob` covers, where a server named them
    failure: str | None = None  # why it did not finish
    token_logprobs: Sequence[float] = ()  # the terms of `logprob`, where each is known
    tops: Sequence[Top | None] = ()  # for each of those tokens
    first_token: Token | None = None  # that is not blank: some tokenizers put a space before a digit
    model: str | None = None  # that the server's reply names
    listing: Listing | None = None  # every token that the server named, whatever it spells

    @property
    def is_truncated(self) -> bool:
        return self.failure in AT_LENGTH_LIMIT

    def if_finished(self, allow_truncated: bool) -> "Generation":
        """Itself, or a blank that keeps only the reason and the model."""
        if self.failure is None:
            return self
        if allow_truncated and self.is_truncated:
            return self._replace(failure=None)
        logprob = None if self.logprob is None else math.nan
        return Generation(logprob=logprob, failure=self.failure, model=self.model)


@dataclass(frozen=True)
class Part:
    """One choice of a reply, or what one chunk adds to it."""

    # A `chunk` belongs to a stream, and a `first` begins one. What is `last` ends a stream if one is open,
    # and else is a whole reply.
    place: Literal["whole", "first", "chunk", "last"]
    text: str | None = None
    tokens: Sequence[Token] = ()
    calls: Sequence[CallPart] = ()
    reason: str | None = None  # for ending, in the server's word
    stop: str | int | None = None  # the stop string or token that ended it
    failure: str | None = None  # what voids the generation, however it ends
    index: int = 0
    n_generated: int | None = None  # the tokens so far, where a server without ids counts them
    ends_preamble: bool = False  # a tool that the server ran has returned, and the answer begins here
    reasoning: object = None  # its text, where the server gives it apart

    def __post_init__(self) -> None:
        if not isinstance(self.text, str | None) or not isinstance(self.index, int):
            raise TypeError("not a generation")

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.tokens or self.calls or self.failure)


def generation_of(
    parts: Sequence[Part], has_drafts: bool = False, n_generated: int | None = None
) -> Generation:
    """Join the parts of one choice.

    `has_drafts` says that the server decoded speculatively, and `n_generated` is its count of the tokens.
    """
    tokens = without_drafts([token for part in parts for token in part.tokens], has_drafts)
    stop = next((part.stop for part in parts if part.stop is not None), None)
    generation = _measured(parts, tokens, stop)
    if not tokens or any(token.is_several or not isinstance(token.text, str) for token in tokens):
        return generation
    reasoning = "".join(part.reasoning for part in parts if isinstance(part.reasoning, str))
    preamble = text_of(parts) if generation.tool_calls else ""
    if any(token.may_be_merged for token in tokens):
        tokens = without_merged(tokens, _count_unlisted(tokens, generation, n_generated))
    return generation._replace(listing=Listing(tokens, stop, reasoning, preamble))


def _count_unlisted(tokens: list[Token], generation: Generation, n_generated: int | None) -> int | None:
    """Count the tokens that the server generated and did not list, other than the one that ended the text."""
    if n_generated is None or n_generated < len(tokens):
        return None
    # The end token has no text, unless it brings what the token before it held back.
    lists_its_end = any(is_end_token(token, generation.text or "") for token in tokens[-2:])
    if lists_its_end or generation.is_truncated:
        return n_generated - len(tokens)
    return n_generated - len(tokens) - 1


def _measured(parts: Sequence[Part], tokens: list[Token], stop: str | int | None) -> Generation:
    """Give the answer, and its log-probs if the tokens spell it and nothing else."""
    reasons = [part.reason for part in parts if part.reason]
    failure = gravest(*(part.failure for part in parts), *map(failure_of, reasons))
    if not reasons and all(part.place in ("first", "chunk") for part in parts):
        failure = failure or NO_END

    unmeasured = math.nan if tokens else None
    if calls := joined_calls(call for part in parts for call in part.calls):
        if failure in AT_LENGTH_LIMIT and any(call.may_be_cut for call in calls):
            return Generation(failure="a tool call that was cut off")
        spelt = canonical_calls(calls)
        failure = failure or (None if spelt else "tool arguments that are not JSON")
        return Generation(tool_calls=spelt, logprob=unmeasured, failure=failure)
    if "tool_calls" in reasons or "function_call" in reasons:
        return Generation(logprob=unmeasured, failure=failure or "a missing tool call")

    text = without_end_tokens(text_of(parts))
    # TGI leaves the stop string in the text, and does not say which it was.
    is_mixed = has_reasoning(text) or (stop is None and "stop_sequence" in reasons)
    if not tokens or is_mixed or not (own := own_tokens(tokens, text, stop)):
        return Generation(text, logprob=unmeasured, failure=failure)
    logprobs, tops = [token.logprob for token in own], [token.top for token in own]
    logprob = total(logprobs)
    if are_placeholders(logprobs, tops):
        return Generation(text, logprob=math.nan, failure=failure)
    measured = Generation(text, logprob=logprob, tokens=tuple(token.text for token in own), failure=failure)
    if any(token.is_several for token in own):
        return measured
    return measured._replace(
        token_logprobs=() if math.isnan(logprob) else logprobs,
        tops=tops,
        first_token=next((token for token in own if trimmed(token.text)), None),
    )


def text_of(parts: Sequence[Part]) -> str:
    """What follows the last result of a server's own tool. "Let me search." before it is no answer."""
    start = max((number for number, part in enumerate(parts) if part.ends_preamble), default=0)
    return "".join(part.text or "" for part in parts[start:])


def unread(kind: object) -> str:
    """The failure of a generation whose answer is, or may lie in, a kind of output that Demur cannot read."""
    return f"output of the type {excerpt(kind, 40)}, which is not read"
