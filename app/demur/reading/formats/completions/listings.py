"""Keeps all the tokens that a server listed for a generation, and finds its text or its calls among them.

`value_nll` scores only the tokens of the prediction, so it needs to know which those are even where the
server also listed reasoning or markup. `spelt` is always the text of the tokens, laid end to end.
"""

import codecs
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from demur.reading.formats.completions.logprobs import (
    ROUNDING,
    SPACE_MARKS,
    Token,
    after_unlisted_tokens,
    are_placeholders,
    is_end_token,
    is_measured,
)
from demur_core.language.call_places import CallPlace, places_of_calls
from demur_core.language.reasoning import has_reasoning, without_reasoning
from demur_core.language.transcripts import UNKNOWN, Alignment, Transcript, squeezed

# A token that is only bytes: OpenAI writes bytes:\xe5\x8c, and SentencePiece <0xE5>.
_ESCAPED_BYTES = re.compile(r"bytes:(?=.*\\x)[ -~]++|<0x[0-9A-F]{2}>")
_HEX_BYTE = re.compile(rb"\\x([0-9a-f]{2})|<0x([0-9A-F]{2})>")
_OPENING_FENCE = re.compile(r"```(?:json)?\Z")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class TokenListing(NamedTuple):
    """Holds every token that a server listed: the answer's, and any of reasoning, markup or a stop string."""

    tokens: Sequence[Token]
    stop: str | int | None = None  # the stop string or token that ended the generation
    reasoning: str = ""  # that the server gave apart from the text
    preamble: str = ""  # the text beside tool calls

    def transcript(self, text: str) -> Transcript:
        """Lay the tokens end to end, less those that only end this text."""
        tokens = list(self.tokens)
        while tokens and is_end_token(tokens[-1], text) and not has_reasoning(tokens[-1].text):
            tokens.pop()
        pieces, leads_on = _pieces(tokens, text)
        logprobs = [_known_logprob(token) for token in tokens]
        known = [logprob for logprob in logprobs if not math.isnan(logprob)]
        if are_placeholders(known, [token.top for token in tokens]):
            logprobs = [math.nan] * len(tokens)
        for number in after_unlisted_tokens(tokens):
            logprobs[number] = math.nan
        return Transcript(pieces, logprobs, leads_on)

    def align(self, text: str, spelt: str) -> Alignment:
        """Find the text at the end of what the tokens spell. Only reasoning may come before it.

        Raises:
            ValueError: If the tokens spell anything else.
        """
        for ending in self._endings(spelt):
            alignment = Alignment.at_end(text, ending)
            if alignment and self._leads_to_answer(spelt[: alignment.start]):
                return alignment
        raise ValueError("the tokens spell another text")

    def places_of(self, calls: Sequence[Any], spelt: str) -> list[CallPlace]:
        """Find parsed calls in what the tokens spell. Raises ValueError if they are not there."""
        position = 0
        for said in (self.reasoning, self.preamble):  # either may speak of a call, word for word
            position = _end_of(said, spelt, position)
        return places_of_calls(calls, spelt, position)

    def _endings(self, spelt: str) -> Iterator[str]:
        """Give what the tokens spell, and then that without each thing that a server may cut off."""
        yield spelt
        if isinstance(self.stop, str) and self.stop in spelt:
            spelt = spelt[: spelt.rindex(self.stop)]
            yield spelt
        elif isinstance(self.stop, int):
            spelt = spelt.removesuffix(self.tokens[-1].text)
            yield spelt
        if spelt.rstrip().endswith("```"):
            yield spelt.rstrip().removesuffix("```")

    def _leads_to_answer(self, before: str) -> bool:
        """Say whether what the tokens spell before the text is only reasoning, markup or a fence."""
        before = _OPENING_FENCE.sub("", before.rstrip())
        if without_reasoning(f"{before}.") == ".":  # the full stop stands in for an answer
            return True
        # A stream may leave out the token that ends the reasoning.
        return Alignment.at_end(self.reasoning, before) is not None


def _end_of(said: str, spelt: str, position: int) -> int:
    """Give the place after `said`, if the tokens spell it from this position on, and else the position."""
    rest = spelt[position:]
    sought = [squeezed(said)]
    if UNKNOWN in rest:
        # Characters that the tokens show as unknown would hide all of it, so its ASCII end is sought too.
        sought.append(_NOT_ASCII.split(squeezed(said))[-1])
    for part in filter(None, sought):
        start = squeezed(rest).find(part)
        if start >= 0:
            with_spaces = Alignment.at_end(squeezed(rest), rest)
            assert with_spaces is not None
            [(_, end)] = with_spaces.spans([(start, start + len(part))])
            return position + end
    return position


def _known_logprob(token: Token) -> float:
    """Return a token's log-prob, or NaN if the server gave none that can be one."""
    is_number = type(token.logprob) in (int, float)
    if is_number and is_measured(token.logprob) and token.logprob <= ROUNDING:
        return float(token.logprob)
    return math.nan


def _pieces(tokens: Sequence[Token], text: str) -> tuple[list[str], list[bool]]:
    """Give the characters that each token completes, and whether it begins one that the next goes on with."""
    pieces = [token.text for token in tokens]
    leads_on = [False] * len(tokens)
    joined = "".join(pieces)
    may_split_characters = not joined.isascii() or not text.isascii() or "" in pieces
    if may_split_characters or "bytes:" in joined or "<0x" in joined:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for number, token in enumerate(tokens):
            pieces[number] = decoder.decode(_bytes_of(token))
            pending_bytes, _ = decoder.getstate()
            leads_on[number] = bool(pending_bytes)
    # A token with no text may also lead on without showing its bytes.
    for number in reversed(range(len(tokens) - 1)):
        if not pieces[number]:
            following = pieces[number + 1]
            was_held_back = tokens[number + 1].has_earlier_text or not following.isascii()
            leads_on[number] |= was_held_back or (not following and leads_on[number + 1])
    # A tokenizer's mark for a space is a real letter if the text has it too.
    marks = {
        mark: space for mark, space in SPACE_MARKS.items() if chr(mark) in joined and chr(mark) not in text
    }
    if marks:
        pieces = [piece.translate(marks) for piece in pieces]
    return pieces, leads_on


def _bytes_of(token: Token) -> bytes:
    """Return a token's bytes: those that its text escapes, or that the server gave, or else its text's."""
    if _ESCAPED_BYTES.fullmatch(token.text) and token.utf8 in (None, token.text.encode()):
        escaped = token.text.removeprefix("bytes:").encode()
        return _HEX_BYTE.sub(lambda byte: bytes([int(byte[1] or byte[2], 16)]), escaped)
    return token.utf8 or token.text.encode(errors="replace")
