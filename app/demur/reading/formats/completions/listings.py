"""All the tokens that a server listed for a generation, and where its text or its calls lie among them."""

import codecs
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from demur.reading.formats.completions.logprobs import (
    ROUNDING,
    SPACE_MARKS,
    Token,
    are_placeholders,
    is_end_token,
    is_measured,
)
from demur_core.language.call_places import CallPlace, places_of_calls
from demur_core.language.reasoning import has_reasoning, without_reasoning
from demur_core.language.transcripts import UNKNOWN, Alignment, Transcript, squeezed

_ESCAPED_BYTES = re.compile(r"bytes:(?=.*\\x)[ -~]++|<0x[0-9A-F]{2}>")
_HEX_BYTE = re.compile(rb"\\x([0-9a-f]{2})|<0x([0-9A-F]{2})>")
_OPENING_FENCE = re.compile(r"```(?:json)?\Z")


class Listing(NamedTuple):
    """Beside the answer's own tokens, it may have those of reasoning, markup and a stop string."""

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
        if are_placeholders([each for each in logprobs if not math.isnan(each)], [t.top for t in tokens]):
            logprobs = [math.nan] * len(tokens)
        for number, token in enumerate(tokens):
            # The tokens whose text was held back should be listed before it, with none.
            if token.has_earlier_text and (number == 0 or tokens[number - 1].text):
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
            yield (spelt := spelt[: spelt.rindex(self.stop)])
        elif isinstance(self.stop, int):
            yield (spelt := spelt.removesuffix(self.tokens[-1].text))
        if spelt.rstrip().endswith("```"):
            yield spelt.rstrip().removesuffix("```")

    def _leads_to_answer(self, before: str) -> bool:
        before = _OPENING_FENCE.sub("", before.rstrip())
        if without_reasoning(f"{before}.") == ".":
            return True
        # A stream may leave out the token that ends the reasoning.
        return Alignment.at_end(self.reasoning, before) is not None


def _end_of(said: str, spelt: str, position: int) -> int:
    """Give the place after `said`, if the tokens spell it from this position on, and else the position."""
    wanted, rest = squeezed(said), spelt[position:]
    # Characters that the tokens show as unknown would hide all of it, so its last words are looked for too.
    for part in (wanted, re.split(r"[^\x00-\x7f]", wanted[::-1], maxsplit=1)[0][::-1]):
        start = squeezed(rest).find(part)
        if part and start >= 0:
            whole = Alignment.at_end(squeezed(rest), rest)
            assert whole is not None
            return position + whole.spans([(start, start + len(part))])[0][1]
        if UNKNOWN not in rest:
            break
    return position


def _known_logprob(token: Token) -> float:
    is_number = type(token.logprob) in (int, float)
    return (
        token.logprob if is_number and is_measured(token.logprob) and token.logprob <= ROUNDING else math.nan
    )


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
            leads_on[number] = bool(decoder.getstate()[0])
    for number in reversed(range(len(tokens) - 1)):
        if not pieces[number]:
            following = pieces[number + 1]
            was_held_back = tokens[number + 1].has_earlier_text or not following.isascii()
            leads_on[number] |= was_held_back or (not following and leads_on[number + 1])
    marks = {
        mark: space for mark, space in SPACE_MARKS.items() if chr(mark) in joined and chr(mark) not in text
    }
    return [piece.translate(marks) for piece in pieces] if marks else pieces, leads_on


def _bytes_of(token: Token) -> bytes:
    if _ESCAPED_BYTES.fullmatch(token.text) and token.utf8 in (None, token.text.encode()):
        escaped = token.text.removeprefix("bytes:").encode()
        return _HEX_BYTE.sub(lambda byte: bytes([int(byte[1] or byte[2], 16)]), escaped)
    return token.utf8 or token.text.encode(errors="replace")
